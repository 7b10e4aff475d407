//! What one would write with moka alone.

use std::hint::black_box;

use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use cache_layer_benches::case::{self, Case, KEY, Value};
use cache_layer_benches::origin::BODY;
use cache_layer_benches::subject::{Setup, TTL};
use moka::future::Cache;

/// Cloning a moka cache bumps several reference counts, which a leaked one spares every request.
type Responses = &'static Cache<Uri, (HeaderMap, Bytes)>;

pub(crate) fn middleware(setup: Setup) -> Router {
    let cache = Cache::builder().max_capacity((setup.memory / BODY) as u64).time_to_live(TTL);
    let cache: Responses = Box::leak(Box::new(cache.build()));
    setup.origin.route_layer(from_fn_with_state(cache, serve))
}

async fn serve(State(cache): State<Responses>, request: Request, next: Next) -> Response {
    if request.method() != Method::GET {
        return next.run(request).await;
    }
    let uri = request.uri().clone();
    let found = match cache.get(&uri).await {
        Some(found) => Ok(found),
        // Boxed, so that a hit does not pay to move the large future of a miss.
        None => Box::pin(cache.try_get_with(uri, load(request, next))).await,
    };
    match found {
        Ok((headers, body)) => {
            let mut response = Response::new(Body::from(body));
            *response.headers_mut() = headers;
            response
        }
        Err(status) => status.into_response(),
    }
}

async fn load(request: Request, next: Next) -> Result<(HeaderMap, Bytes), StatusCode> {
    let (head, body) = next.run(request).await.into_parts();
    if head.status != StatusCode::OK {
        return Err(head.status);
    }
    Ok((head.headers, to_bytes(body, 4 << 20).await.map_err(|_| StatusCode::BAD_GATEWAY)?))
}

/// The form of `get_with` that borrows its key, and so allocates none for a hit.
pub(crate) fn get_with() -> Case {
    let cache = Cache::<String, Value>::builder().max_capacity(10_000).time_to_live(TTL).build();
    case::typed(async move |load| cache.get_with_by_ref(black_box(KEY), async { load() }).await)
}
