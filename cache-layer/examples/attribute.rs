//! Caches a handler with one attribute, and purges it with another.
//!
//!     cargo run --example attribute

use axum::body::Body;
use axum::extract::{Path, Request};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Extension, Router};
use cache_layer::{Cache, cached, invalidates};
use tower::{BoxError, ServiceExt};

#[cached(ttl = "30s", stale = "5m", public, tags("product:{id}"))]
async fn product(Path(id): Path<u64>) -> String {
    println!("  reading product {id}");
    format!("product {id}")
}

#[invalidates(tags("product:{id}"))]
async fn update(Path(id): Path<u64>) -> StatusCode {
    println!("  writing product {id}");
    StatusCode::NO_CONTENT
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let cache = Cache::builder().build()?;
    let app =
        Router::new().route("/products/{id}", get(product).put(update)).layer(Extension(cache));

    for method in ["GET", "GET", "PUT", "GET"] {
        println!("{method} /products/7");
        let request = Request::builder().method(method).uri("/products/7").body(Body::empty())?;
        let response = app.clone().oneshot(request).await?;
        if let Some(status) = response.headers().get("cache-status") {
            println!("  {}", status.to_str()?);
        }
    }
    Ok(())
}
