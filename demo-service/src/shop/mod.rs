//! The shop's cache, routes and middleware.

mod customers;
mod error;
mod favourites;
mod follow;
mod options;
mod orders;
pub mod products;
mod staff;

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::Context;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, Uri, header};
use axum::middleware::map_response;
use axum::routing::{MethodRouter, get, post, put};
use axum::{Extension, Json, Router};
use cache_layer::{Cache, KnownIds, Policies, Policy, WarmUp};
use serde_json::{Value, json};
use tower::ServiceBuilder;
use tower_http::request_id::{MakeRequestUuid, PropagateRequestIdLayer, SetRequestIdLayer};
use tower_http::timeout::TimeoutLayer;
use tower_http::trace::TraceLayer;

pub use self::customers::new_token;
pub use self::error::Error;
pub use self::options::{Options, Strategy, parse_duration};
pub use self::staff::Staff;
use crate::db::{self, Db};

/// A request that takes longer is answered with 504, as a gateway in front would do.
pub const GATEWAY_TIMEOUT: Duration = Duration::from_secs(10);
/// The host is part of every key. The shop is one site under all its names, so it uses this one.
const HOST: &str = "shop";
const DISK_BYTES: u64 = 256 << 20;

#[derive(Clone)]
pub struct Shop {
    db: Db,
    cache: Cache,
    product_ids: KnownIds,
}

pub fn cache(options: &Options) -> anyhow::Result<Cache> {
    let mut builder = Cache::builder()
        .namespace("shop")
        .version(&options.release)
        .mode(options.mode)
        .verify(options.verify)
        .verify_rate(options.verify_rate)
        // Writes skip the guard, so two of the pool's connections are left for them.
        .origin_limit(db::CONNECTIONS as usize - 2);
    if let Some(url) = &options.redis {
        builder = builder.redis(url).redis_deadline(options.redis_deadline);
    }
    if !options.memcached.is_empty() {
        builder = builder.memcached(&options.memcached).memcached_deadline(options.redis_deadline);
    }
    if let Some(address) = &options.zookeeper {
        builder = builder.zookeeper(address).zookeeper_deadline(options.redis_deadline);
    }
    if let Some(path) = &options.disk {
        builder = builder.disk(path, DISK_BYTES);
    }
    if !options.strategy.is_guarded() {
        builder = builder.origin_limit(None).breaker(false);
    }
    Ok(builder.build()?)
}

pub async fn router(
    db: Db,
    cache: &Cache,
    options: &Options,
    staff: Option<Staff>,
) -> anyhow::Result<Router> {
    let catalogue = db.clone();
    let product_ids =
        cache.known_ids("products", 100_000, move || async move { catalogue.product_ids().await });
    let mut shop = Shop { db, cache: cache.clone(), product_ids };
    // Before the warm-up, whose entries would otherwise be loaded again.
    let follower = match options.follow {
        true => Some(follow::start(&mut shop, options.max_staleness).await?),
        false => None,
    };
    let writes = writes(options);

    let pages = product_pages(&shop, options)?
        .route("/products/search", post(products::search))
        .route("/categories", get(products::categories))
        .route("/me/orders", get(orders::mine))
        .route("/me/top", get(favourites::top))
        .with_state(shop.clone())
        .layer(Extension(cache.clone()));
    let warm_up = cache
        .warm_up(pages.clone(), HOST)
        .urls(["/categories", "/products/top"].map(Uri::from_static))
        .popular(100)
        .rate(const { NonZeroU32::new(20).unwrap() })
        .start();

    let mut actions = Router::new()
        .route("/customers", post(customers::sign_up))
        .route("/orders", writes.place_order)
        .route("/me/favourites/{id}", writes.favourite)
        .route("/stats", get(stats))
        .route("/ready", get(ready).with_state(warm_up));
    if let Some(staff) = staff {
        actions = actions.merge(staff.router(&shop, writes.add_product)?);
    }

    // All of these are outside the cache: hits are traced too, and no request id is stored.
    let middleware = ServiceBuilder::new()
        .layer(SetRequestIdLayer::x_request_id(MakeRequestUuid))
        .layer(TraceLayer::new_for_http().make_span_with(span))
        .layer(PropagateRequestIdLayer::x_request_id())
        .layer(map_response(error::as_json))
        .layer(TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, GATEWAY_TIMEOUT))
        .map_request(with_one_host);
    let actions = actions.with_state(shop).layer(Extension(cache.clone()));
    let mut app = pages.merge(actions);
    if let Some(follower) = follower {
        app = app.layer(follower.layer());
    }
    Ok(app.layer(middleware))
}

/// The handlers that change what is cached.
struct Writes {
    place_order: MethodRouter<Shop>,
    add_product: MethodRouter<Shop>,
    favourite: MethodRouter<Shop>,
}

/// Either the follower purges, or each handler has to.
fn writes(options: &Options) -> Writes {
    if options.follow {
        return Writes {
            place_order: post(orders::place),
            add_product: post(products::add),
            favourite: put(favourites::add).delete(favourites::remove),
        };
    }
    Writes {
        place_order: post(orders::place_and_purge),
        add_product: post(products::add_and_purge),
        favourite: put(favourites::add_and_purge).delete(favourites::remove_and_purge),
    }
}

/// The routes whose policies are only known at run time, so that an attribute cannot give them.
fn product_pages(shop: &Shop, options: &Options) -> anyhow::Result<Router<Shop>> {
    let (top, product) = (get(products::top), get(products::one));
    if let Some(path) = &options.policies {
        let policies = Policies::from_file(path).context("cannot use --policies")?;
        let (layer, policies) = shop.cache.reloadable_layer(policies);
        policies.watch(path);
        return Ok(Router::new()
            .route("/products/top", top)
            .route("/products/{id}", product)
            .route_layer(layer));
    }
    let top = match options.strategy.policy(options.ttl) {
        Some(policy) => top.route_layer(shop.cache.layer(policy)),
        None => top,
    };
    // Without the follower, only expiry mends a write that went round the handlers.
    let ttl = if options.follow { Duration::from_hours(1) } else { Duration::from_mins(1) };
    let product_policy = Policy::ttl(ttl)
        .stale_if_error(Duration::from_hours(1))
        .public()
        .only_known(&shop.product_ids, "{id}");
    Ok(Router::new()
        .route("/products/top", top)
        .route("/products/{id}", product.route_layer(shop.cache.layer(product_policy))))
}

/// `GET /stats`, never cached.
async fn stats(State(shop): State<Shop>) -> Json<Value> {
    let usage = shop.db.usage();
    Json(json!({
        "top_products_queries": usage.top_products_queries,
        "search_queries": usage.search_queries,
        "busy_connections": usage.busy_connections,
        "second_tier_up": shop.cache.stats().second_tier_up(),
        "lock_service_up": shop.cache.stats().lock_service_up(),
    }))
}

/// `GET /ready`, for a load balancer: 503 until the warm-up is over.
async fn ready(State(warm_up): State<WarmUp>) -> (StatusCode, Json<Value>) {
    let ready = warm_up.is_ready();
    let (done, total) = warm_up.progress();
    let status = if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, Json(json!({ "ready": ready, "done": done, "total": total })))
}

fn with_one_host(mut request: Request) -> Request {
    request.headers_mut().insert(header::HOST, HeaderValue::from_static(HOST));
    request
}

fn span(request: &Request) -> tracing::Span {
    let id = request.headers().get("x-request-id").and_then(|id| id.to_str().ok());
    tracing::info_span!("request", method = %request.method(), path = request.uri().path(), id)
}
