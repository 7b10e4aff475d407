//! tower-sessions and tower-cookies pass a session in an extension, and set its cookie on the way out.

use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Router};
use cache_layer::{Cache, Policy, cached};
use cache_layer_tests::Logs;
use tower_cookies::{Cookie, CookieManagerLayer, Cookies};
use tower_sessions::{MemoryStore, Session, SessionManagerLayer};

use crate::shop::{Answer, ask, cache, exact, secs};

fn fresh() -> String {
    fastrand::u128(..).to_string()
}

/// A form with the session's CSRF token, which it makes on the first visit.
async fn form(session: Session) -> String {
    let token = session.get("csrf").await.unwrap().unwrap_or_else(fresh);
    session.insert("csrf", &token).await.unwrap();
    token
}

async fn greeting(session: Session) -> String {
    session.get("csrf").await.unwrap().unwrap_or_else(|| "stranger".into())
}

async fn logout(session: Session) {
    session.flush().await.unwrap();
}

#[derive(Clone)]
struct User(String);

/// An auth layer, for which a visitor with a token is signed in.
async fn verify(session: Session, mut request: Request, next: Next) -> Response {
    if let Some(token) = session.get("csrf").await.unwrap() {
        request.extensions_mut().insert(User(token));
    }
    next.run(request).await
}

fn sessions() -> SessionManagerLayer<MemoryStore> {
    SessionManagerLayer::new(MemoryStore::default())
}

fn with_credentials() -> Cache {
    let builder = Cache::builder().credential_extension::<Session>();
    builder.credential_extension::<Cookies>().build().unwrap()
}

/// Asks as the visitor who got the answer `first`.
async fn return_to(app: &Router, path: &str, first: &Answer) -> Answer {
    let cookie = first.header("set-cookie");
    ask(app, &format!("GET {path}\ncookie: {}", cookie.split(';').next().unwrap())).await
}

#[tokio::test(start_paused = true)]
async fn a_session_from_outside_is_not_shown_to_another_visitor() {
    let app = Router::new().route("/hello", get(greeting)).layer(cache().layer(exact(60).public()));
    let (app, logs) = (app.route("/form", get(form)).layer(sessions()), Logs::capture());
    let ann = ask(&app, "GET /form").await;
    assert_eq!(return_to(&app, "/hello", &ann).await.text, ann.text);
    let other = ask(&app, "GET /hello").await;
    assert!(other.is(200, "stranger") && other.cache_status().ends_with("session"), "{other:?}");
    assert_eq!((logs.count("credential_extension"), logs.count("::Session")), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_page_whose_cookie_is_set_outside_is_not_shared() {
    let jar = async |cookies: Cookies| {
        let token = fresh();
        cookies.add(Cookie::new("csrf", token.clone()));
        token
    };
    for policy in [exact(60), exact(60).public(), Policy::http()] {
        let layer = cache().layer(policy);
        let lasting = [("cache-control", "max-age=60")];
        let by_session = get(move |session| async move { (lasting, form(session).await) });
        let by_jar = get(move |cookies| async move { (lasting, jar(cookies).await) });
        let app = Router::new()
            .route("/session", by_session.layer((sessions(), layer.clone())))
            .route("/jar", by_jar.layer((CookieManagerLayer::new(), layer)));
        for head in ["GET /session", "GET /jar"] {
            let (ann, bob) = (ask(&app, head).await, ask(&app, head).await);
            assert!(ann.text != bob.text && !bob.header("set-cookie").is_empty(), "{head}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_with_a_session_does_not_refresh_a_shared_entry() {
    let policy = exact(10).stale_while_revalidate(secs(60)).public();
    let page = async |session: Option<Extension<Session>>| session.is_some().to_string();
    let bare = Router::new().route("/", get(page)).layer(cache().layer(policy));
    ask(&bare, "GET /").await;
    tokio::time::sleep(secs(11)).await;
    ask(&bare.clone().layer(sessions()), "GET /").await;
    tokio::time::sleep(secs(1)).await;
    assert_eq!(ask(&bare, "GET /").await.text, "false");
}

#[tokio::test(start_paused = true)]
async fn the_recipe_shares_public_pages_and_keeps_the_rest_apart() {
    let (cache, logs) = (with_credentials(), Logs::capture());
    let public = cache.layer(exact(60).public());
    let personal =
        cache.layer(exact(60).per_user(|it| Some(it.extensions.get::<User>()?.0.clone())));
    let app = Router::new()
        .route("/products", get(async || fresh()).layer(public.clone()))
        .route("/mistake", get(greeting).layer(public))
        .route("/hello", get(async |Extension(User(name))| name).layer(personal))
        .route("/form", get(form))
        .route("/logout", get(logout))
        .layer((sessions(), from_fn(verify)));

    let (ann, bob) = (ask(&app, "GET /form").await, ask(&app, "GET /form").await);
    let products = return_to(&app, "/products", &ann).await.text;
    assert_eq!(return_to(&app, "/products", &bob).await.text, products);
    assert_eq!(ask(&app, "GET /products").await.text, products);
    for (visitor, is_hit) in [(&ann, false), (&bob, false), (&ann, true), (&bob, true)] {
        let answer = return_to(&app, "/hello", visitor).await;
        assert_eq!((&answer.text, answer.cache_status().ends_with("hit")), (&visitor.text, is_hit));
    }
    return_to(&app, "/logout", &ann).await;
    assert_ne!(return_to(&app, "/hello", &ann).await.text, ann.text);
    assert_eq!(return_to(&app, "/mistake", &ann).await.status, 500);
    assert_eq!(logs.lines(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_page_keyed_by_the_sessions_id_does_not_outlive_a_logout() {
    for cache in [cache(), with_credentials()] {
        let personal = cache.layer(exact(60).per_user(|it| it.extensions.get::<Session>()?.id()));
        let app = Router::new().route("/hello", get(greeting).layer(personal));
        let app = app.route("/form", get(form)).route("/logout", get(logout)).layer(sessions());
        let ann = ask(&app, "GET /form").await;
        assert_eq!(return_to(&app, "/hello", &ann).await.text, ann.text);
        return_to(&app, "/logout", &ann).await;
        assert_eq!(return_to(&app, "/hello", &ann).await.text, "stranger");
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_writes_to_the_session_runs_every_time() {
    async fn count(session: Session) -> String {
        let visits = session.get("visits").await.unwrap().unwrap_or(0) + 1;
        session.insert("visits", visits).await.unwrap();
        visits.to_string()
    }
    #[cached(ttl = "1m")]
    async fn by_attribute(#[key] _user: Extension<u8>, #[unkeyed] session: Session) -> String {
        count(session).await
    }
    for cache in [cache(), with_credentials()] {
        let app = Router::new()
            .route("/layer", get(count).layer(cache.layer(exact(60).per_user(|_| Some(7)))))
            .route("/attribute", get(by_attribute))
            .route("/form", get(form))
            .layer((sessions(), Extension(cache), Extension(7_u8)));
        for path in ["/layer", "/attribute"] {
            let ann = ask(&app, "GET /form").await;
            for visits in ["1", "2", "3"] {
                assert_eq!(return_to(&app, path, &ann).await.text, visits, "{path}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_session_layer_inside_the_cache_needs_no_setting() {
    let app = Router::new().route("/hello", get(greeting)).route("/form", get(form));
    let app = app.layer(sessions()).layer(cache().layer(exact(60).public()));
    let ann = ask(&app, "GET /form").await;
    assert_ne!(ask(&app, "GET /form").await.text, ann.text);
    assert_eq!(return_to(&app, "/hello", &ann).await.text, "stranger");
    assert!(ask(&app, "GET /hello").await.cache_status().ends_with("hit"));
}

#[tokio::test(start_paused = true)]
async fn a_cached_handler_that_takes_no_session_needs_no_setting() {
    #[cached(ttl = "1m", public)]
    async fn products() -> String {
        fresh()
    }
    let app = Router::new().route("/", get(products)).layer((sessions(), Extension(cache())));
    assert_eq!(ask(&app, "GET /").await.text, ask(&app, "GET /").await.text);
}
