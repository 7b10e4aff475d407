//! A result that depends on the session goes only to those whose key covers that.

use std::sync::Arc;

use axum::extract::{Extension, Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::{Router, routing::get};
use cache_layer::{Cache, Policy};
use cache_layer_tests::{Postgres, eventually};
use futures_util::future::join_all;
use sqlx::postgres::PgPoolOptions;
use sqlx::{AssertSqlSafe, Executor, PgPool, PgTransaction};
use tokio::sync::Mutex;

use crate::rig::{BLOG, Node, Site, User, per_user, public, rows, tracking, visit};

const SECURITY: &str = "
    CREATE ROLE app; CREATE ROLE u1; CREATE ROLE u2;
    GRANT SELECT ON users, posts TO PUBLIC;
    CREATE FUNCTION me() RETURNS text STABLE LANGUAGE sql AS $$ SELECT current_setting('app.me', true) $$;
    CREATE FUNCTION enter(text) RETURNS text LANGUAGE sql AS $$ SELECT set_config('app.me', $1, true) $$;
    ALTER TABLE posts ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON posts
        USING (author::text = current_setting('app.id', true) OR 'u' || author = current_user);
    CREATE SCHEMA s1 CREATE VIEW home AS SELECT 'jam' AS title;
    CREATE SCHEMA s2 CREATE VIEW home AS SELECT 'oil' AS title;
    GRANT USAGE ON SCHEMA s1, s2 TO app; GRANT SELECT ON s1.home, s2.home TO app;";

const TITLE: &str = "SELECT min(title) FROM posts";
const OF_ME: &str = "SELECT (ARRAY['jam', 'oil'])[nullif(me(), '')::int]";

/// What makes a transaction user `#`'s, and a query that then gives 1 `jam` and 2 `oil`.
const WAYS: [(&str, &str); 7] = [
    ("SET LOCAL app.id = '#'", TITLE),
    ("SELECT set_config('app.id', '#', true)", TITLE),
    ("SET LOCAL ROLE u#", TITLE),
    ("SET LOCAL search_path = s#", "TABLE home"),
    ("SET LOCAL app.me = '#'", OF_ME),
    (
        "SET LOCAL TIME ZONE #",
        "SELECT (ARRAY['jam', 'oil'])[extract(timezone_hour FROM now())::int]",
    ),
    ("SELECT enter('#')", OF_ME),
];

fn as_app() -> PgPoolOptions {
    PgPoolOptions::new()
        .min_connections(2)
        .max_connections(2)
        .after_connect(|it, _| Box::pin(async { it.execute("SET ROLE app").await.map(drop) }))
}

/// Another pool, which has learnt nothing from the last.
async fn with_pool(site: &Site, options: PgPoolOptions) -> Node {
    let pool = site.follower.pool(options, site.postgres.url().parse().unwrap()).await.unwrap();
    Node { pool, ..(**site).clone() }
}

async fn site() -> Site {
    Site::start_with(&[BLOG, SECURITY], |cache, url| tracking(cache, url).pure_function("me")).await
}

type Shared = Arc<Mutex<PgTransaction<'static>>>;

/// Its middleware sets the session of each user but the one with no name.
fn app(node: &Node, policy: Policy, (set, query): (&'static str, &'static str)) -> Router {
    let begin = async move |State(pool): State<PgPool>, mut request: Request, next: Next| {
        let (mut transaction, User(user)) =
            (pool.begin().await.unwrap(), request.extensions().get().unwrap());
        if !user.is_empty() {
            rows(&mut *transaction, &set.replace('#', user)).await.unwrap();
        }
        request.extensions_mut().insert::<Shared>(Arc::new(transaction.into()));
        next.run(request).await
    };
    let handler = async move |Extension(transaction): Extension<Shared>| {
        rows(&mut **transaction.lock().await, query).await.unwrap()
    };
    Router::new()
        .route("/", get(handler))
        .route_layer(node.cache.layer(policy.scope(set).scope(query)))
        .layer(from_fn_with_state(node.pool.clone(), begin))
        .layer(node.follower.layer())
}

#[tokio::test]
async fn a_session_from_middleware_is_not_shared_between_users() {
    let site = site().await;
    for way in WAYS {
        let app = app(&with_pool(&site, as_app()).await, public(), way);
        for _ in 0..2 {
            let seen = tokio::join!(visit(&app, "/", "1"), visit(&app, "/", "2"));
            assert_eq!(seen, (("jam".into(), false), ("oil".into(), false)), "{way:?}");
        }
    }
    for setting in ["app.id", "app.me", "role", "search_path", "timezone"] {
        assert!(site.has_note(&format!("session's {setting},")), "{setting}");
    }
}

#[tokio::test]
async fn a_user_does_not_get_the_page_of_a_request_that_set_nothing() {
    let site = site().await;
    for way in [WAYS[0], WAYS[6]] {
        let app = app(&with_pool(&site, as_app()).await, public(), way);
        assert!(!visit(&app, "/", "").await.1 && visit(&app, "/", "").await.1);
        for (user, title) in [("1", "jam"), ("", "null"), ("2", "oil")] {
            assert_eq!(visit(&app, "/", user).await, (title.into(), false));
        }
    }
}

#[tokio::test]
async fn what_the_key_covers_is_cached() {
    let site = site().await;
    let node = with_pool(&site, as_app()).await;
    for way @ (set, _) in WAYS[..6].iter().copied() {
        let app = app(&node, per_user(), way);
        for (user, title) in [("1", "jam"), ("2", "oil")] {
            assert_eq!(visit(&app, "/", user).await, (title.into(), false), "{set}");
            assert_eq!(visit(&app, "/", user).await, (title.into(), true), "{set}");
        }
    }
    let node = with_pool(&site, as_app()).await;
    for (set, query) in WAYS[..6].iter().copied() {
        let own = async move |pool: PgPool| {
            let mut transaction = pool.begin().await?;
            rows(&mut *transaction, &set.replace('#', "1")).await?;
            rows(&mut *transaction, query).await
        };
        assert_eq!(node.get(set, own).await, ("jam".into(), true), "{set}");
        assert_eq!(node.get(set, own).await, ("jam".into(), false), "{set}");
    }
    let app = app(&node, public(), (WAYS[0].0, "SELECT min(name) FROM users"));
    assert!(!visit(&app, "/", "1").await.1 && visit(&app, "/", "2").await.1);
}

#[tokio::test]
async fn a_session_that_was_left_behind_is_covered_by_no_key() {
    let site = site().await;
    for (set, query) in
        [("SET app.id = '1'", TITLE), ("CREATE TEMP VIEW t AS SELECT 'jam'", "TABLE t")]
    {
        let node = with_pool(&site, as_app().min_connections(1).max_connections(1)).await;
        rows(&node.pool, set).await.unwrap();
        let app = app(&node, per_user(), ("SELECT", query));
        let undone = async move |pool: PgPool| {
            let mut connection = pool.acquire().await?;
            for sql in ["BEGIN", "SET LOCAL app.id = '2'", "COMMIT"] {
                connection.execute(sql).await?;
            }
            rows(&mut *connection, query).await
        };
        for _ in 0..2 {
            assert_eq!(visit(&app, "/", "2").await, ("jam".into(), false), "{set}");
            assert_eq!(node.get(set, undone).await, ("jam".into(), true), "{set}");
        }
    }
}

#[tokio::test]
async fn those_who_wait_for_a_value_do_not_get_anothers_session() {
    let site = site().await;
    let options = as_app().before_acquire(|connection, _| {
        let set = AssertSqlSafe(format!("SET app.id = '{}'", fastrand::u64(..)));
        Box::pin(async { connection.execute(set).await.map(|_| true) })
    });
    let node = with_pool(&site, options).await;
    let page = || {
        let inner = node.clone();
        node.get("page", async move |_| Ok(inner.read("SELECT current_setting('app.id')").await.0))
    };
    let mut seen = join_all((0..4).map(|_| page())).await;
    seen.push(page().await);
    seen.sort();
    seen.dedup_by(|one, other| one.0 == other.0);
    assert_eq!(seen.len(), 5);
}

#[tokio::test]
async fn a_hook_may_set_the_session_from_a_task_local_that_is_in_the_key() {
    tokio::task_local!(static TENANT: u8);
    let postgres = Postgres::start();
    postgres.query(&[BLOG, SECURITY].concat());
    let (cache, url) =
        (Cache::builder().propagate_task_local(&TENANT).build().unwrap(), postgres.url());
    let node = Node::start(cache.clone(), tracking(&cache, &url), &url).await;
    let options = as_app().before_acquire(|connection, _| {
        let set = AssertSqlSafe(format!("SET app.id = '{}'", TENANT.try_get().unwrap_or(0)));
        Box::pin(async { connection.execute(set).await.map(|_| true) })
    });
    let node =
        Node { pool: node.follower.pool(options, url.parse().unwrap()).await.unwrap(), ..node };
    for (tenant, title) in [(1, "jam"), (2, "oil")] {
        let is_hit = async || TENANT.scope(tenant, node.read(TITLE)).await == (title.into(), false);
        eventually(title, is_hit).await;
    }
}
