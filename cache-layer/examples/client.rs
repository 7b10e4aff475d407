//! Protecting someone else's API: the same layer, around an outgoing hyper client.
//!
//!     cargo run --example client

use std::sync::atomic::{AtomicUsize, Ordering};

use axum::routing::get;
use axum::{Router, body::Bytes};
use cache_layer::{Cache, Policy};
use futures_util::future::try_join_all;
use http::Request;
use http_body_util::Empty;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tower::{BoxError, Layer, ServiceExt};

static CALLS: AtomicUsize = AtomicUsize::new(0);

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let url = start_api().await?;

    // The API allows four calls at once. `client_cache()` makes this one client's own cache, which may keep
    // private responses; leave it out when the client fetches on behalf of many users.
    let cache = Cache::builder().origin_limit(4).build()?;
    let client = Client::builder(TokioExecutor::new()).build_http();
    let client = cache.layer(Policy::http().client_cache()).layer(client);

    let fetch = async |_| -> Result<_, BoxError> {
        let request = Request::get(&url).header("authorization", "Bearer demo");
        Ok(client.clone().oneshot(request.body(Empty::<Bytes>::new())?).await?)
    };
    let responses = try_join_all((0..100).map(fetch)).await?;
    println!("{} responses, {} call to the API", responses.len(), CALLS.load(Ordering::Relaxed));
    Ok(())
}

/// Stands in for the third party.
async fn start_api() -> std::io::Result<String> {
    let rates = async || {
        CALLS.fetch_add(1, Ordering::Relaxed);
        ([("cache-control", "private, max-age=60")], r#"{"EUR": 0.92}"#)
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/rates", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, Router::new().route("/rates", get(rates))).into_future());
    Ok(url)
}
