//! Takes the policies of a whole router from a file.
//!
//!     cargo run --example file -- cache-layer/examples/policies.toml

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, Request};
use axum::routing::get;
use cache_layer::{Cache, Policies};
use tower::{BoxError, ServiceExt};

async fn product(Path(id): Path<String>) -> String {
    println!("  reading product {id}");
    format!("product {id}")
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let file = std::env::args_os().nth(1).ok_or("name a file of policies")?;
    let cache = Cache::builder().build()?;
    let app = Router::new()
        .route("/products/{id}", get(product))
        .layer(cache.layer_from(Policies::from_file(file)?));

    for uri in ["/products/7", "/products/7", "/products/random", "/products/random"] {
        println!("GET {uri}");
        let response = app.clone().oneshot(Request::get(uri).body(Body::empty())?).await?;
        if let Some(status) = response.headers().get("cache-status") {
            println!("  {}", status.to_str()?);
        }
    }
    Ok(())
}
