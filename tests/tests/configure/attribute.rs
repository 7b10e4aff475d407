//! What only `#[cached]` has: marked arguments, and its place among other layers.

use std::collections::HashMap;

use axum::extract::{FromRef, FromRequestParts, Path, Query, Request, State};
use axum::response::IntoResponse;
use axum::{Extension, Router, routing};
use cache_layer::{Cache, Covered, KeyPart, Policy, cached};
use futures_util::future::join_all;
use http::request::Parts;
use http::{StatusCode, Uri};
use serde::{Serialize, Serializer};

use crate::client::{cache, get, get_with, put, seconds, wait};
use crate::origin::Origin;

const ANN: &[(&str, &str)] = &[("authorization", "ann")];
const BOB: &[(&str, &str)] = &[("authorization", "bob")];

#[derive(Clone)]
struct User(String);

impl<S: Sync> FromRequestParts<S> for User {
    type Rejection = StatusCode;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, StatusCode> {
        // As a service does that hides what exists. A cache would keep this status.
        let name = request.headers.get("authorization").ok_or(StatusCode::NOT_FOUND)?;
        Ok(Self(name.to_str().unwrap().into()))
    }
}

impl KeyPart for User {
    fn key_part(&self) -> impl Serialize {
        &self.0
    }
}

fn serve(handler: routing::MethodRouter<Origin>) -> (Router, Cache, Origin) {
    let (cache, origin) = (cache(), Origin::default());
    let routes = Router::new().route("/", handler.clone()).route("/{id}", handler);
    (routes.layer(Extension(cache.clone())).with_state(origin.clone()), cache, origin)
}

#[cached(ttl = "30s", stale = "1m")]
async fn account(State(origin): State<Origin>, #[key] User(name): User) -> String {
    format!("{name} {}", origin.call().await)
}

#[cached(ttl = "30s", public, advertise)]
async fn report(#[check] _: User, State(origin): State<Origin>) -> String {
    origin.call().await.to_string()
}

#[tokio::test(start_paused = true)]
async fn each_key_has_its_own_flight_entry_and_refresh() {
    let (app, _, origin) = serve(routing::get(account));
    origin.desk().delay = seconds(1);
    let replies = join_all([ANN, BOB, ANN, BOB].map(|user| get_with(&app, "/", user))).await;
    let bodies = Vec::from_iter(replies.iter().map(|reply| &reply.body));
    assert_eq!(bodies, ["ann 1", "bob 2", "ann 1", "bob 2"]);
    assert!(replies.iter().all(|reply| reply.header("cache-control") == "private"));

    wait(31).await;
    get_with(&app, "/", BOB).await.is("bob 2", "stale");
    wait(2).await;
    get_with(&app, "/", BOB).await.is("bob 3", "hit");
    assert_eq!(get(&app, "/").await.status, 404);
}

#[tokio::test(start_paused = true)]
async fn a_key_on_a_public_route_only_splits_entries() {
    #[cached(ttl = "30s", public)]
    async fn plan(#[key] User(name): User, #[unkeyed] headers: http::HeaderMap) -> String {
        format!("{name} {}", headers.len())
    }
    let (app, ..) = serve(routing::get(plan));
    get_with(&app, "/", ANN).await.is("ann 0", "stored");
    get_with(&app, "/", BOB).await.is("bob 0", "stored");
    assert_eq!(get_with(&app, "/", ANN).await.is("ann 0", "hit").header("cache-control"), "");
}

#[tokio::test(start_paused = true)]
async fn the_parts_of_a_key_never_run_together() {
    #[derive(Clone, Hash, Debug, Serialize)]
    struct First(Option<&'static str>);
    #[derive(Clone, Hash, Debug, Serialize)]
    struct Second(&'static str);

    #[cached(ttl = "30s")]
    async fn pair(#[key] a: Option<Extension<First>>, #[key] b: Extension<Second>) -> String {
        format!("{a:?} {b:?}")
    }
    let (app, ..) = serve(routing::get(pair));
    let firsts = [Some(Some("ab")), Some(Some("a")), Some(Some("")), Some(None), None];
    for how in ["stored", "hit"] {
        for (first, second) in firsts.into_iter().zip(["c", "bc", "c", "c", "c"]) {
            let (first, second) = (first.map(|it| Extension(First(it))), Extension(Second(second)));
            let expected = format!("{first:?} {second:?}");
            let app = first.into_iter().fold(app.clone().layer(second), Router::layer);
            get(&app, "/").await.is(&expected, how);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_cannot_be_serialized_bypasses() {
    #[derive(Clone, Hash)]
    struct Opaque;
    impl Serialize for Opaque {
        fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
            Err(serde::ser::Error::custom("opaque"))
        }
    }
    #[cached(ttl = "30s")]
    async fn opaque(State(origin): State<Origin>, #[key] _: Extension<Opaque>) -> String {
        origin.call().await.to_string()
    }
    let app = serve(routing::get(opaque)).0.layer(Extension(Opaque));
    get(&app, "/").await.is("1", "fwd=bypass");
    get(&app, "/").await.is("2", "fwd=bypass");
}

#[tokio::test(start_paused = true)]
async fn a_check_guards_hits_and_keeps_them_from_shared_caches() {
    let (app, ..) = serve(routing::get(report));
    get_with(&app, "/", ANN).await.is("1", "stored");
    let hit = get_with(&app, "/", BOB).await;
    assert!(hit.is("1", "hit").header("cache-control").contains("private"), "{hit:?}");
    let refused = get(&app, "/").await;
    assert_eq!((refused.status, &*refused.body), (404, ""));
}

#[tokio::test(start_paused = true)]
async fn a_check_alone_does_not_lift_the_bypass_for_credentials() {
    #[cached(ttl = "30s")]
    async fn wary(#[check] _user: User, State(origin): State<Origin>) -> String {
        origin.call().await.to_string()
    }
    let (app, ..) = serve(routing::get(wary));
    get_with(&app, "/", ANN).await.is("1", "credentials");
    get_with(&app, "/", ANN).await.is("2", "credentials");
}

#[tokio::test(start_paused = true)]
async fn a_public_layer_outside_defeats_neither_check_nor_key() {
    for (handler, ann, bob) in
        [(routing::get(report), "1", "1"), (routing::get(account), "ann 1", "bob 2")]
    {
        let (app, cache, _) = serve(handler);
        let app = app.layer(cache.layer(Policy::ttl(seconds(30)).public()));
        assert_eq!(get(&app, "/").await.status, 404);
        assert_eq!(get_with(&app, "/", ANN).await.body, ann);
        assert_eq!(get_with(&app, "/", BOB).await.body, bob);
        assert_eq!(get(&app, "/").await.status, 404);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hit_extracts_neither_covered_nor_unkeyed_arguments() {
    struct Counted;
    impl Covered for Counted {}
    impl FromRequestParts<Origin> for Counted {
        type Rejection = ();

        async fn from_request_parts(_: &mut Parts, origin: &Origin) -> Result<Self, ()> {
            origin.call().await;
            Ok(Self)
        }
    }
    #[cached(ttl = "30s")]
    async fn lazy(#[unkeyed] _: Counted, _: Counted) {}

    let (app, _, origin) = serve(routing::get(lazy));
    get(&app, "/").await.is("", "stored");
    get(&app, "/").await.is("", "hit");
    assert_eq!(origin.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_rejection_reaches_the_client_and_is_not_stored() {
    #[cached(ttl = "30s", ignore_query("utm_*"))]
    async fn item(
        Path(id): Path<u64>,
        Query(query): Query<HashMap<String, String>>,
    ) -> impl IntoResponse {
        format!("{id} {query:?}")
    }
    let (app, ..) = serve(routing::get(item));
    get(&app, "/7?utm_source=mail&a=1").await.is(r#"7 {"a": "1"}"#, "stored");
    for _ in 0..2 {
        let reply = get(&app, "/seven").await;
        assert_eq!(reply.status, 400);
        reply.is("Invalid URL: Cannot parse `seven` to a `u64`", "detail=status");
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_unkeyed_argument_may_take_the_body() {
    #[cached(ttl = "30s")]
    async fn echo(uri: Uri, #[unkeyed] body: String) -> String {
        format!("{uri} {body}")
    }
    #[cached(ttl = "30s")]
    async fn whole(#[unkeyed] request: Request) -> String {
        request.method().to_string()
    }
    let (app, ..) = serve(routing::get(whole).put(echo));
    get(&app, "/").await.is("GET", "stored");
    put(&app, "/", "text").await.is("/ text", "fwd=method");
}

#[tokio::test(start_paused = true)]
async fn handlers_work_without_state_with_a_substate_and_with_generics() {
    #[derive(Clone)]
    struct App(u8);
    impl FromRef<App> for u8 {
        fn from_ref(app: &App) -> u8 {
            app.0
        }
    }
    #[cached(ttl = "30s")]
    async fn bare() -> &'static str {
        "bare"
    }
    #[cached(ttl = "30s")]
    async fn shown<T>(State(call): State<T>, _: Extension<Cache>) -> String
    where
        T: ToString + Send + 'static,
    {
        call.to_string()
    }
    let stateful = Router::new().route("/", routing::get(shown::<u8, _>)).with_state(App(7));
    let stateless = Router::new().route("/", routing::get(bare));
    let app = Router::new().nest("/a", stateful).nest("/b", stateless).layer(Extension(cache()));
    for how in ["stored", "hit"] {
        get(&app, "/a").await.is("7", how);
        get(&app, "/b").await.is("bare", how);
    }
}

#[tokio::test(start_paused = true)]
async fn the_original_function_stays_callable_without_its_checks() {
    let origin = Origin::default();
    assert_eq!(account_uncached(State(origin.clone()), User("ann".into())).await, "ann 1");
    assert_eq!(report_uncached(State(origin)).await, "2");
}

#[tokio::test(start_paused = true)]
async fn a_router_without_the_cache_is_told_the_missing_line() {
    let logs = cache_layer_tests::Logs::capture();
    let app = Router::new().route("/", routing::get(account)).with_state(Origin::default());
    let reply = get_with(&app, "/", ANN).await;
    assert_eq!(reply.status, 500);
    for text in [reply.body, logs.text()] {
        assert!(text.contains(".layer(Extension(cache.clone()))"), "{text}");
    }
}
