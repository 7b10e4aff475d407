//! The other caches, each set up for speed as its documentation advises.

mod by_hand;

use axum::Router;
use axum::body::{Bytes, to_bytes};
use axum::error_handling::HandleErrorLayer;
use axum::http::{Method, StatusCode};
use axum::response::Response;
use cache_layer_benches::Suite;
use cache_layer_benches::harness::PATH;
use cache_layer_benches::origin::BODY;
use cache_layer_benches::subject::{Setup, Store, Subject, TTL};
use http_body_util::Full;
use tower::{BoxError, ServiceBuilder};

/// cache-layer and its peers.
pub const SUITE: Suite = Suite {
    peers: &[
        Subject { name: "axum-response-cache", store: Store::Memory, router: axum_response_cache },
        Subject { name: "moka", store: Store::Memory, router: by_hand::middleware },
        Subject { name: "hitbox", store: Store::Memory, router: hitbox },
        Subject { name: "tower-http-cache", store: Store::Memory, router: tower_http_cache },
    ],
    typed_peers: &[("moka-get_with", by_hand::get_with)],
};

fn axum_response_cache(setup: Setup) -> Router {
    setup.origin.route_layer(axum_response_cache::CacheLayer::with_lifespan(TTL))
}

fn tower_http_cache(setup: Setup) -> Router {
    use tower_http_cache::prelude::{CacheLayer, InMemoryBackend};

    let backend = InMemoryBackend::new((setup.memory / BODY) as u64);
    let failed = HandleErrorLayer::new(async |_: BoxError| StatusCode::INTERNAL_SERVER_ERROR);
    let cache = CacheLayer::builder(backend).ttl(TTL).build();
    setup.origin.route_layer(ServiceBuilder::new().layer(failed).layer(cache).and_then(buffer))
}

/// tower-http-cache needs a body that is `Sync`, which axum's is not. This copies no bytes.
async fn buffer(response: Response) -> Result<Response<Full<Bytes>>, BoxError> {
    let (head, body) = response.into_parts();
    Ok(Response::from_parts(head, Full::new(to_bytes(body, usize::MAX).await?)))
}

fn hitbox(setup: Setup) -> Router {
    use hitbox::concurrency::BroadcastConcurrencyManager;
    use hitbox::policy::{ConcurrencyLimit, PolicyConfig};
    use hitbox_backend::format::RkyvFormat;
    use hitbox_http::extractors::{Path, query::QueryExtractor};
    use hitbox_http::predicates::{request, response};

    let backend = hitbox_moka::MokaBackend::builder().max_bytes(setup.memory as u64);
    let config = hitbox::Config::builder()
        .request_predicate(request::Method::new(Method::GET).expect("GET is a method"))
        .response_predicate(response::StatusCode::new(StatusCode::OK))
        .extractor(Path::new(PATH).query("id".into()))
        .policy(PolicyConfig::builder().ttl(TTL).concurrency(ConcurrencyLimit::MIN).build());
    let cache = hitbox_tower::Cache::builder()
        .backend(backend.value_format(RkyvFormat::default()).build())
        .config(config.build())
        .concurrency_manager(BroadcastConcurrencyManager::new());
    setup.origin.route_layer(cache.build())
}
