//! What clients see: a writer its own write, and everyone the stale pages in an outage.

use std::sync::atomic::AtomicUsize;

use axum::Router;
use axum::body::Body;
use axum::extract::Path;
use axum::routing::{get, post};
use cache_layer::CacheBuilder;
use cache_layer_tests::Redis;
use futures_util::future::{join_all, try_join_all};
use http::{Request, StatusCode};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;
use tower::ServiceExt;

use super::*;
use crate::rig::{self, settings};

struct Site {
    node: Node,
    site: rig::Node,
    loads: Arc<AtomicUsize>,
}

impl Site {
    /// No handler purges or waits.
    async fn start(settings: CacheBuilder, url: &str, bound: Duration) -> Self {
        let cache = settings.build().unwrap();
        let node = Node::start(cache.clone(), |it| following(it, url).max_staleness(bound)).await;
        let pool = PgPoolOptions::new().acquire_timeout(Duration::from_secs(1));
        let (pool, loads) = (pool.connect_lazy(url).unwrap(), Arc::<AtomicUsize>::default());
        let run = async |pool: PgPool, sql: &'static str, id: i64| {
            let price = sqlx::query_scalar::<_, i32>(sql).bind(id).fetch_one(&pool).await;
            price.map(|it| it.to_string()).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
        };
        let (reads, counted) = (pool.clone(), loads.clone());
        let read = get(move |Path(id)| {
            counted.fetch_add(1, SeqCst);
            run(reads, "SELECT price FROM products WHERE id = $1", id)
        });
        let raise = "UPDATE products SET price = price + 1 WHERE id = $1 RETURNING price";
        let policy = || Policy::ttl(HOUR).tag_template("product:{id}");
        let router = Router::new()
            .route("/{id}", read.clone().layer(cache.layer(policy().stale_if_error(HOUR))))
            .route("/strict/{id}", read.layer(cache.layer(policy())))
            .route("/raise", post(move || run(pool, raise, 1)))
            .layer(node.follower.layer());
        Self { node, site: rig::Node { cache, router }, loads }
    }

    /// Returns the new price, and the cookie that a browser would send from then on.
    async fn raise(&self) -> (String, String) {
        let request = Request::post("/raise").body(Body::empty()).unwrap();
        let (head, body) = self.site.router.clone().oneshot(request).await.unwrap().into_parts();
        let cookie = head.headers.get("set-cookie").map_or("", |it| it.to_str().unwrap());
        let body = axum::body::to_bytes(body, 100).await.unwrap();
        (String::from_utf8(body.into()).unwrap(), cookie.split(';').next().unwrap().into())
    }
}

/// Writes on each node in turn, and at once reads on the other two.
async fn assert_own_reads_are_new(sites: &[Site], writes: usize) {
    for turn in 0..writes {
        let (price, cookie) = sites[turn % 3].raise().await;
        let others = [1, 2].map(|step| &sites[(turn + step) % 3].site);
        let reads = others.iter().cycle().take(40).map(|it| it.send("/1", &[("cookie", &cookie)]));
        for answer in try_join_all(reads).await.unwrap() {
            assert_eq!(answer.body, price, "{answer:?}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn none_of_10_000_own_reads_is_old_and_others_keep_their_hits_without_redis() {
    let (postgres, mut redis) = (database(), Redis::start());
    let (url, mut sites) = (&postgres.url(), Vec::new());
    for _ in 0..3 {
        sites.push(Site::start(settings(&redis.url()), url, HOUR).await);
    }
    assert_own_reads_are_new(&sites, 250).await;

    join_all(sites.iter().map(|it| it.site.get("/2"))).await;
    redis.kill();
    assert_own_reads_are_new(&sites, 12).await;
    for site in &sites {
        assert!(site.site.get("/1").await.is_hit() && site.site.get("/2").await.is_hit());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_with_no_backend_give_a_writer_its_write_and_then_hits() {
    let postgres = database();
    let url = &postgres.url();
    let sites = join_all([(); 3].map(|()| Site::start(Cache::builder(), url, HOUR))).await;
    assert_own_reads_are_new(&sites, 30).await;

    let (price, cookie) = sites[0].raise().await;
    sites[1].node.up_to_date().await;
    sites[1].site.get("/1").await;
    let answer = sites[1].site.send("/1", &[("cookie", &cookie)]).await.unwrap();
    assert!(answer.is_hit() && answer.body == price, "{answer:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn pages_with_stale_if_error_outlast_an_outage_of_many_bounds() {
    let (mut postgres, redis) = (database(), Redis::start());
    let (url, bound) = (&postgres.url(), Duration::from_secs(1));
    let [first, second] = [
        Site::start(settings(&redis.url()), url, bound).await,
        Site::start(settings(&redis.url()), url, bound).await,
    ];
    for path in ["/1", "/strict/1"] {
        first.site.get(path).await;
    }
    postgres.kill();
    eventually("a page that allows no stale answer fails", async || {
        first.site.send("/strict/1", &[]).await.unwrap().status.is_server_error()
    })
    .await;
    let (_, cookie) = first.raise().await;
    // The second node has only Redis to take the page from.
    let mut fallbacks = 0;
    while first.node.stats().lag() < 6 * bound {
        for site in [&first, &second] {
            let answer = site.site.send("/1", &[("cookie", &cookie)]).await.unwrap();
            assert_eq!((answer.status, &*answer.body), (StatusCode::OK, "10"), "{answer:?}");
            fallbacks += usize::from(answer.header("cache-status").contains("stale-if-error"));
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert!(fallbacks > 0);
}

#[tokio::test]
async fn what_a_stalled_follower_doubted_is_fresh_again_if_no_write_touched_it() {
    let (postgres, redis) = (database(), Redis::start());
    let (url, link) = (&postgres.url(), rig::Link::to(&redis).await);
    let _reader = Site::start(settings(&redis.url()), url, HOUR).await;
    let deaf = Site::start(settings(&link.url()), url, Duration::from_secs(2)).await;
    for path in ["/1", "/2", "/strict/2"] {
        deaf.site.get(path).await;
    }
    link.cut().await;
    sql(url, "UPDATE products SET price = 11 WHERE id = 1").await;
    eventually("the bound has passed", async || !deaf.site.get("/strict/2").await.is_hit()).await;

    link.restore();
    deaf.node.up_to_date().await;
    tokio::task::yield_now().await;
    let loads = deaf.loads.load(SeqCst);
    assert!(deaf.site.get("/2").await.is_hit());
    assert_eq!(deaf.site.get("/1").await.body, "11");
    assert_eq!(deaf.loads.load(SeqCst), loads + 1);
}
