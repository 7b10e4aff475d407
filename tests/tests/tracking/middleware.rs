//! A response depends on what its request read before it reached the cache.

use axum::extract::{Extension, Request};
use axum::middleware::{Next, from_fn};
use axum::{Router, routing::get};
use cache_layer::{Cache, Policy};
use cache_layer_tests::{Postgres, Redis, eventually};

use crate::rig::{BLOG, FULL, HOUR, Node, Site, User, per_user, public, rows, tracking, visit};

const NAME: &str = "SELECT name FROM users WHERE id = 1";
const SEEN: &str = "UPDATE users SET bio = clock_timestamp() WHERE id = 1";

/// Its page prints what `read` gave the middleware.
fn routes<F>(
    node: &Node,
    policy: Policy,
    read: impl Fn(Node, User) -> F + Clone + Send + Sync + 'static,
) -> Router
where
    F: Future<Output = String> + Send + 'static,
{
    let own = node.clone();
    let sign_in = move |Extension(user): Extension<User>, mut request: Request, next: Next| {
        let reading = read(own.clone(), user);
        async move {
            request.extensions_mut().insert(reading.await);
            next.run(request).await
        }
    };
    Router::new()
        .route("/", get(async |Extension(name): Extension<String>| name))
        .route_layer(node.cache.layer(policy))
        .layer(from_fn(sign_in))
}

async fn name(node: Node, _: User) -> String {
    rows(&node.pool, NAME).await.unwrap()
}

/// Checks that the page is cached past a write to another row, and not past one to its own.
async fn follows(site: &Site, routes: Router, way: &str) {
    let app = routes.layer(site.follower.layer());
    visit(&app, "/", "1").await;
    site.write("UPDATE users SET name = name || '!' WHERE id = 2").await;
    assert!(visit(&app, "/", "1").await.1, "{way} is not cached");
    site.write(&format!("UPDATE users SET name = '{way}' WHERE id = 1")).await;
    assert_eq!(visit(&app, "/", "1").await.0, way);
}

#[tokio::test]
async fn a_page_follows_the_row_that_middleware_read() {
    let site = Site::start(&[BLOG]).await;
    let policy = |scope| per_user().scope(scope);
    follows(&site, routes(&site, policy("plain"), name), "a query").await;
    assert_eq!(site.report().tables[0].table, "users");
    follows(&site, routes(&site, public(), name), "a public page").await;

    let value = async |node: Node, _| node.read(NAME).await.0;
    follows(&site, routes(&site, policy("miss"), value), "a value that is loaded").await;
    follows(&site, routes(&site, policy("hit"), value), "a value that is stored").await;

    let spawned = async |node, user| tokio::spawn(name(node, user)).await.unwrap();
    follows(&site, routes(&site, policy("spawned"), spawned), "a spawned task").await;

    let inner = routes(&site, policy("inner"), name);
    follows(&site, inner.layer(site.cache.layer(policy("outer"))), "two layers").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_between_the_middleware_and_the_load_is_not_missed_on_any_node() {
    let (postgres, redis) = (Postgres::start(), Redis::start());
    postgres.query(BLOG);
    let (url, mut apps) = (postgres.url(), Vec::new());
    let overtaken = async |node: Node, user| {
        let name = name(node.clone(), user).await;
        rows(&node.pool, "UPDATE users SET name = 'amy' WHERE name = 'ann'").await.unwrap();
        node.catch_up().await;
        name
    };
    for _ in 0..2 {
        let cache = Cache::builder().redis(redis.url()).build().unwrap();
        let node = Node::start(cache.clone(), tracking(&cache, &url), &url).await;
        apps.push(routes(&node, per_user(), overtaken).layer(node.follower.layer()));
    }
    assert_eq!(visit(&apps[0], "/", "1").await.0, "ann");
    assert_eq!(visit(&apps[1], "/", "1").await.0, "amy");
    assert_eq!(visit(&apps[0], "/", "1").await.0, "amy");
}

#[tokio::test]
async fn middleware_that_notes_each_visit_does_not_stop_caching() {
    let site = Site::start(&[BLOG, FULL]).await;
    let in_turn = async |node: Node, user| {
        let name = name(node.clone(), user).await;
        rows(&node.pool, SEEN).await.unwrap();
        node.catch_up().await;
        name
    };
    follows(&site, routes(&site, per_user(), in_turn), "two statements").await;
    let at_once =
        async |node: Node, _| rows(&node.pool, &format!("{SEEN} RETURNING name")).await.unwrap();
    follows(&site, routes(&site, public(), at_once), "one statement").await;
    assert!(site.report().notes.is_empty(), "{:?}", site.report());
}

#[tokio::test]
async fn a_public_page_outlasts_its_visitors_own_write_until_the_bound() {
    let follow = |cache: &_, url: &str| tracking(cache, url).max_staleness(HOUR / 1200);
    let site = Site::start_with(&[BLOG], follow).await;
    let visited = async |node: Node, user| {
        let name = name(node.clone(), user).await;
        rows(&node.pool, SEEN).await.unwrap();
        node.catch_up().await;
        name
    };
    let app = routes(&site, public(), visited).layer(site.follower.layer());
    eventually("it is cached", async || visit(&app, "/", "1").await.1).await;
    assert!(site.has_note("reads users and also writes"));
    site.write("UPDATE users SET name = 'amy' WHERE id = 1").await;
    eventually("it is new", async || visit(&app, "/", "1").await.0 == "amy").await;
}

#[tokio::test]
async fn a_page_is_not_stored_if_its_middleware_cannot_be_followed() {
    let site = Site::start(&[BLOG]).await;
    let raw = async |node: Node, _| {
        sqlx::raw_sql("BEGIN; TABLE users; COMMIT").execute(&node.pool).await.unwrap();
        String::new()
    };
    let many = async |node: Node, _| {
        for _ in 0..300 {
            node.read(NAME).await;
        }
        String::new()
    };
    for routes in [routes(&site, public(), raw), routes(&site, per_user(), many)] {
        let app = routes.layer(site.follower.layer());
        assert!(!visit(&app, "/", "1").await.1 && !visit(&app, "/", "1").await.1);
    }
    assert!(site.has_note("could not be followed"));
}
