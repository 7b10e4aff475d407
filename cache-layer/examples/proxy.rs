//! A caching reverse proxy: `Policy::http()` around an HTTP client.
//!
//!     cargo run --release --example proxy -- --listen 127.0.0.1:8080 --upstream http://127.0.0.1:3000
//!
//! It speaks plain HTTP/1.1, obeys `CDN-Cache-Control`, and joins a fleet with `--redis URL`.
//! On SIGTERM or Ctrl-C it stops accepting, finishes the requests in progress, and exits.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use cache_layer::{Cache, Policy, ResponseBody};
use clap::Parser;
use http::header::{CONNECTION, HOST, HeaderName};
use http::uri::{Authority, Scheme};
use http::{HeaderMap, Request, Response, StatusCode, Uri, Version};
use hyper::body::Incoming;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::{BoxError, Layer, Service, ServiceExt};

/// A `Uri` holds 65,534 bytes, and the upstream's address must fit in as well.
const MAX_TARGET: usize = 65_000;

/// The most that a connection buffers, which a slow reader fills. A message's head must fit.
const CLIENT_BUFFER: usize = 80 << 10;
const UPSTREAM_BUFFER: usize = 64 << 10;

/// How long requests in progress have to finish at shutdown.
const DRAIN: Duration = Duration::from_secs(10);

#[derive(Parser)]
struct Options {
    /// The address to serve on
    #[arg(long, default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// The origin, as http://host:port
    #[arg(long, value_parser = upstream)]
    upstream: Authority,
    /// Keep entries in this file, of up to 256 MiB, so that a restart is warm; needs the `disk` feature
    #[arg(long, value_name = "PATH")]
    disk: Option<std::path::PathBuf>,
    /// The Redis through which several proxies share loads and purges
    #[arg(long)]
    redis: Option<String>,
    /// The same through these Memcached servers; needs the `memcached` feature
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',')]
    memcached: Vec<String>,
    /// Take the locks for loads from this ZooKeeper; needs the `zookeeper` feature
    #[arg(long, value_name = "HOST:PORT[,…][/PATH]")]
    zookeeper: Option<String>,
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
        let uri = Uri::builder().scheme(Scheme::HTTP).authority(self.authority.clone());
        *request.uri_mut() = uri.path_and_query(target).build()?;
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

/// Runs outside the cache, so that the key is made from what the origin will see.
fn normalise(request: &mut Request<Incoming>) -> Result<(), StatusCode> {
    drop_listed(request.headers_mut());
    let uri = request.uri().clone();
    let Some(target) = uri.path_and_query() else { return Ok(()) };
    if target.as_str().len() > MAX_TARGET {
        return Err(StatusCode::URI_TOO_LONG);
    }
    // RFC 9112 §3.2.2: an absolute target names the host, whatever `Host` says.
    if let Some(authority) = uri.authority() {
        let host = authority.as_str().rsplit('@').next().and_then(|host| host.parse().ok());
        request.headers_mut().insert(HOST, host.ok_or(StatusCode::BAD_REQUEST)?);
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let origin_form = format!("{}{query}", uri.path()).parse();
        *request.uri_mut() = origin_form.map_err(|_| StatusCode::BAD_REQUEST)?;
    }
    Ok(())
}

fn empty<B: Default>(status: StatusCode) -> Response<B> {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

async fn serve_connection<S>(stream: TcpStream, proxy: S, stopping: CancellationToken)
where
    S: Service<Request<Body>, Response = Response<ResponseBody>, Error = Infallible> + Clone,
{
    let service = hyper::service::service_fn(move |mut request| {
        let proxy = proxy.clone();
        async move {
            match normalise(&mut request) {
                Ok(()) => proxy.oneshot(request.map(Body::new)).await,
                Err(status) => Ok(empty(status)),
            }
        }
    });
    let _ = stream.set_nodelay(true);
    let connection = hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .max_buf_size(CLIENT_BUFFER)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = pin!(connection);
    if stopping.run_until_cancelled(&mut connection).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

/// Listens from the call on, so that no signal is missed before the future is polled.
#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> std::io::Result<impl Future> {
    Ok(tokio::signal::ctrl_c())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let options = Options::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let builder =
        options.redis.into_iter().fold(Cache::builder(), |builder, url| builder.redis(url));
    let builder = match options.disk {
        None => builder,
        #[cfg(feature = "disk")]
        Some(path) => builder.disk(path, 256 << 20),
        #[cfg(not(feature = "disk"))]
        _ => return Err("--disk needs a build with `--features disk`".into()),
    };
    let builder = match options.memcached {
        servers if servers.is_empty() => builder,
        #[cfg(feature = "memcached")]
        servers => builder.memcached(servers),
        #[cfg(not(feature = "memcached"))]
        _ => return Err("--memcached needs a build with `--features memcached`".into()),
    };
    let builder = match options.zookeeper {
        None => builder,
        #[cfg(feature = "zookeeper")]
        Some(address) => builder.zookeeper(address),
        #[cfg(not(feature = "zookeeper"))]
        _ => return Err("--zookeeper needs a build with `--features zookeeper`".into()),
    };
    let cache = builder.build().map_err(|error| error.to_string())?;

    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let client =
        Client::builder(TokioExecutor::new()).http1_max_buf_size(UPSTREAM_BUFFER).build(connector);
    let upstream = Arc::new(Upstream { client, authority: options.upstream });
    let origin = tower::service_fn(move |request| {
        let upstream = upstream.clone();
        async move {
            let result = upstream.forward(request).await;
            Ok::<_, Infallible>(result.unwrap_or_else(|_| empty(StatusCode::BAD_GATEWAY)))
        }
    });
    let policy = Policy::http().targeted_field(HeaderName::from_static("cdn-cache-control"));
    let proxy = cache.layer(policy).layer(origin);

    let mut stop = pin!(stop_signal()?);
    let socket = if options.listen.is_ipv4() {
        tokio::net::TcpSocket::new_v4()?
    } else {
        tokio::net::TcpSocket::new_v6()?
    };
    socket.set_reuseaddr(true)?;
    socket.bind(options.listen)?;
    // A stampede is also a burst of connections.
    let listener = socket.listen(4096)?;
    let (connections, stopping) = (TaskTracker::new(), CancellationToken::new());
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = &mut stop => break,
        };
        let Ok((stream, _)) = accepted.inspect_err(|error| tracing::warn!(%error, "cannot accept"))
        else {
            // Most likely the process is out of files, until a connection ends.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        // A token of its own, so that connections do not contend for one lock.
        connections.spawn(serve_connection(stream, proxy.clone(), stopping.child_token()));
    }
    drop(listener);
    stopping.cancel();
    connections.close();
    let _ = tokio::time::timeout(DRAIN, connections.wait()).await;
    cache.shutdown().await;
    Ok(())
}
