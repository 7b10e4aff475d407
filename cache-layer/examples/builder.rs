//! Builds a policy in code: one entry for each tenant, whatever campaign the link came from.
//!
//!     cargo run --example builder

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderName, Request};
use axum::routing::get;
use cache_layer::{Cache, Policy};
use tower::{BoxError, ServiceExt};

const TENANT: HeaderName = HeaderName::from_static("x-tenant");

async fn offers() -> &'static str {
    println!("  reading the offers");
    "two for one"
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let cache = Cache::builder().build()?;
    let policy =
        Policy::ttl(Duration::from_secs(30)).public().key_header(TENANT).ignore_query("utm_*");
    let app = Router::new().route("/offers", get(offers)).route_layer(cache.layer(policy));

    for (tenant, uri) in [("a", "/offers"), ("a", "/offers?utm_source=mail"), ("b", "/offers")] {
        println!("GET {uri} for tenant {tenant}");
        let request = Request::get(uri).header(TENANT, tenant).body(Body::empty())?;
        let response = app.clone().oneshot(request).await?;
        println!("  {}", response.headers()["cache-status"].to_str()?);
    }
    Ok(())
}
