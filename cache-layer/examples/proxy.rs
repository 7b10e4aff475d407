//! A caching reverse proxy: `Policy::http()` around an HTTP client.
//!
//!     cargo run --release --example proxy -- --listen 127.0.0.1:8080 --upstream http://127.0.0.1:3000

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use cache_layer::{Cache, Policy};
use clap::Parser;
use http::header::{CONNECTION, HeaderName};
use http::uri::{Authority, Scheme};
use http::{HeaderMap, Request, Response, StatusCode, Uri, Version};
use hyper::body::Incoming;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tower::{BoxError, Layer, Service};

#[derive(Parser)]
struct Options {
    /// The address to serve on
    #[arg(long, default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// The origin, as http://host:port
    #[arg(long, value_parser = upstream)]
    upstream: Authority,
    /// The Redis through which several proxies share loads and purges
    #[arg(long)]
    redis: Option<String>,
}

fn upstream(text: &str) -> Result<Authority, &'static str> {
    let uri = text
        .parse::<Uri>()
        .ok()
        .filter(|uri| uri.scheme() == Some(&Scheme::HTTP) && uri.path() == "/");
    uri.and_then(|uri| uri.into_parts().authority).ok_or("expected http://host:port, with no path")
}

struct Upstream {
    client: Client<HttpConnector, Body>,
    authority: Authority,
}

impl Upstream {
    async fn forward(&self, mut request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
        *request.uri_mut() = format!("http://{}{target}", self.authority).parse()?;
        *request.version_mut() = Version::HTTP_11;
        drop_hop_by_hop(request.headers_mut());
        let mut response = self.client.request(request).await?;
        *response.version_mut() = Version::HTTP_11;
        drop_hop_by_hop(response.headers_mut());
        Ok(response.map(Body::new))
    }
}

fn drop_hop_by_hop(headers: &mut HeaderMap) {
    drop_listed(headers);
    for name in ["keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"] {
        headers.remove(name);
    }
}

/// Drops `Connection`, and the headers that it names.
fn drop_listed(headers: &mut HeaderMap) {
    let lines: Vec<_> = headers.get_all(CONNECTION).iter().cloned().collect();
    for name in lines.iter().flat_map(|line| line.to_str()).flat_map(|line| line.split(',')) {
        headers.remove(name.trim());
    }
    headers.remove(CONNECTION);
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let options = Options::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let builder =
        options.redis.into_iter().fold(Cache::builder(), |builder, url| builder.redis(url));
    let cache = builder.build().map_err(|error| error.to_string())?;

    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let client = Client::builder(TokioExecutor::new()).build(connector);
    let upstream = Arc::new(Upstream { client, authority: options.upstream });
    let origin = tower::service_fn(move |request| {
        let upstream = upstream.clone();
        async move {
            let mut unreachable = Response::new(Body::empty());
            *unreachable.status_mut() = StatusCode::BAD_GATEWAY;
            Ok::<_, Infallible>(upstream.forward(request).await.unwrap_or(unreachable))
        }
    });
    let policy = Policy::http().targeted_field(HeaderName::from_static("cdn-cache-control"));
    let proxy = cache.layer(policy).layer(origin);

    let socket = if options.listen.is_ipv4() {
        tokio::net::TcpSocket::new_v4()?
    } else {
        tokio::net::TcpSocket::new_v6()?
    };
    socket.set_reuseaddr(true)?;
    socket.bind(options.listen)?;
    // A stampede is also a burst of connections.
    let listener = socket.listen(4096)?;
    let mut interrupted = std::pin::pin!(tokio::signal::ctrl_c());
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = &mut interrupted => break,
        };
        let Ok((stream, _)) = accepted.inspect_err(|error| tracing::warn!(%error, "cannot accept"))
        else {
            // Most likely the process is out of files, until a connection ends.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        // The layer is always ready, so it can be called as it is.
        let proxy = std::cell::RefCell::new(proxy.clone());
        let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
            // Outside the cache, so that the key is made from what the origin will see.
            drop_listed(request.headers_mut());
            proxy.borrow_mut().call(request.map(Body::new))
        });
        tokio::spawn(
            hyper::server::conn::http1::Builder::new()
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(stream), service),
        );
    }
    cache.shutdown().await;
    Ok(())
}
