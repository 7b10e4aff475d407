//! What only code can say: closures over the request, and a handler's word on one response. The
//! settings that are literals are in `agreement`.

use axum::extract::{Path, State};
use axum::response::IntoResponse;
use axum::{Extension, Router, routing};
use cache_layer::{Cache, Caching, Policy};
use http::StatusCode;
use http::request::Parts;

use crate::client::{cache, get, get_with, seconds, wait};
use crate::origin::{Origin, page};

fn policy() -> Policy {
    Policy::ttl(seconds(30))
}

fn serve(policy: Policy) -> (Router, Origin) {
    let origin = Origin::default();
    let routes = Router::new().route("/", routing::get(page)).route_layer(cache().layer(policy));
    (routes.with_state(origin.clone()), origin)
}

fn header(request: &Parts, name: &str) -> Option<String> {
    Some(request.headers.get(name)?.to_str().ok()?.into())
}

#[tokio::test(start_paused = true)]
async fn a_closure_keeps_tenants_apart() {
    #[derive(Clone)]
    struct Tenant(&'static str);
    let (app, _) = serve(policy().key_by(|request| request.extensions.get::<Tenant>().unwrap().0));
    let [a, b] = ["a", "b"].map(|name| app.clone().layer(Extension(Tenant(name))));
    get(&a, "/").await.is("1", "stored");
    get(&b, "/").await.is("2", "stored");
    get(&a, "/").await.is("1", "hit");
}

#[tokio::test(start_paused = true)]
async fn two_closures_never_run_together() {
    let part = |name| move |request: &Parts| header(request, name).unwrap();
    let (app, _) = serve(policy().key_by(part("a")).key_by(part("b")));
    get_with(&app, "/", &[("a", "xy"), ("b", "z")]).await.is("1", "stored");
    get_with(&app, "/", &[("a", "x"), ("b", "yz")]).await.is("2", "stored");
}

#[tokio::test(start_paused = true)]
async fn each_user_has_a_private_entry_and_nobody_bypasses() {
    let (app, _) = serve(policy().per_user(|request| header(request, "authorization")));
    get_with(&app, "/", &[("authorization", "ann")]).await.is("1", "stored");
    get_with(&app, "/", &[("authorization", "bob")]).await.is("2", "stored");
    let hit = get_with(&app, "/", &[("authorization", "ann")]).await;
    assert_eq!(hit.is("1", "hit").header("cache-control"), "private");
    get(&app, "/").await.is("3", "no-user");
}

#[tokio::test(start_paused = true)]
async fn a_bypassed_request_keeps_its_credentials_and_leaves_the_entry_alone() {
    let is_preview = |request: &Parts| request.headers.contains_key("x-preview");
    let (app, origin) = serve(policy().public().bypass_if(is_preview));
    get(&app, "/").await;
    get_with(&app, "/", &[("x-preview", "1"), ("cookie", "id=ann")]).await.is("2", "predicate");
    assert_eq!(origin.desk().last_headers["cookie"], "id=ann");
    get(&app, "/").await.is("1", "hit");
}

#[tokio::test(start_paused = true)]
async fn the_order_of_the_query_counts_unless_sorted_and_always_within_a_name() {
    let (app, _) = serve(policy());
    get(&app, "/?a=1&b=2").await;
    get(&app, "/?b=2&a=1").await.is("2", "stored");

    let (app, origin) = serve(policy().sort_query());
    get(&app, "/?b=1&a=2&a=1").await;
    assert_eq!(origin.desk().last_uri, "/?a=2&a=1&b=1");
    get(&app, "/?a=1&a=2&b=1").await.is("2", "stored");
}

#[test]
#[should_panic = "in the template \"item:{id\", a `{` is never closed"]
fn a_malformed_template_is_refused_when_the_policy_is_built() {
    let _ = policy().tag_template("item:{id");
}

fn opinionated() -> (Router, Cache) {
    async fn handler(Path(wish): Path<String>, State(origin): State<Origin>) -> impl IntoResponse {
        let (status, caching) = match &*wish {
            "tag" => (StatusCode::OK, Caching::new().tag("offer")),
            "brief" => (StatusCode::OK, Caching::new().ttl(seconds(2))),
            "teapot" => (StatusCode::IM_A_TEAPOT, Caching::new().ttl(seconds(2))),
            _ => (StatusCode::OK, Caching::never()),
        };
        (status, caching, Caching::new().tag("second"), origin.call().await.to_string())
    }
    let cache = cache();
    let routes = Router::new().route("/{wish}", routing::get(handler));
    (routes.route_layer(cache.layer(policy().tag("policy"))).with_state(Origin::default()), cache)
}

#[tokio::test(start_paused = true)]
async fn a_handlers_tags_add_to_those_of_the_policy() {
    let (app, cache) = opinionated();
    get(&app, "/tag").await;
    for (tag, body) in [("other", "1"), ("offer", "2"), ("second", "3"), ("policy", "4")] {
        cache.invalidate_tag(tag).await;
        assert_eq!(get(&app, "/tag").await.body, body);
    }
}

#[tokio::test(start_paused = true)]
async fn a_handlers_lifetime_beats_the_policy_for_any_status() {
    for uri in ["/brief", "/teapot"] {
        let (app, _) = opinionated();
        get(&app, uri).await.is("1", "stored; ttl=2");
        get(&app, uri).await.is("1", "hit");
        wait(3).await;
        get(&app, uri).await.is("2", "stored");
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_can_decline() {
    let (app, _) = opinionated();
    get(&app, "/never").await.is("1", "declined");
    get(&app, "/never").await.is("2", "declined");
}
