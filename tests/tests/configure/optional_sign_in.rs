//! Routes where signing in is optional.

use axum::extract::{FromRequestParts, State};
use axum::{Extension, Router, routing};
use cache_layer::{Cache, KeyPart, Policy, cached};
use http::request::Parts;
use http::{HeaderName, StatusCode};
use serde::Serialize;

use crate::client::{get, get_with, seconds};
use crate::origin::Origin;

const ANN: &[(&str, &str)] = &[("authorization", "ann")];
const EXPIRED: &[(&str, &str)] = &[("authorization", "expired")];

#[derive(Clone)]
struct Viewer(Option<String>);

fn user(request: &Parts) -> Option<String> {
    Some(request.headers.get("authorization").filter(|it| *it != "expired")?.to_str().ok()?.into())
}

impl<S: Sync> FromRequestParts<S> for Viewer {
    type Rejection = StatusCode;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, StatusCode> {
        Ok(Self(user(request)))
    }
}

impl KeyPart for Viewer {
    fn key_part(&self) -> impl Serialize {
        &self.0
    }
}

#[cached(ttl = "30s", advertise)]
async fn feed(
    #[key] viewer: Viewer,
    State(origin): State<Origin>,
) -> impl axum::response::IntoResponse {
    let name = viewer.0.unwrap_or("nobody".into());
    ([("vary", "Accept-Language")], format!("{name} {}", origin.call().await))
}

fn serve(handler: impl FnOnce(&Cache) -> routing::MethodRouter<Origin>) -> Router {
    let builder = Cache::builder().credential_header(HeaderName::from_static("x-token"));
    let cache = builder.jitter_share(0.0).build().unwrap();
    Router::new().route("/", handler(&cache)).layer(Extension(cache)).with_state(Origin::default())
}

fn optional() -> Policy {
    Policy::ttl(seconds(30)).advertise().per_user(user).allow_anonymous()
}

fn under(policy: Policy) -> Router {
    serve(|cache| routing::get(feed_uncached).layer(cache.layer(policy)))
}

#[tokio::test(start_paused = true)]
async fn the_anonymous_variant_is_public_and_varies_by_every_credential() {
    for app in [serve(|_| routing::get(feed)), under(optional())] {
        for how in ["stored", "hit"] {
            let signed_in = get_with(&app, "/", ANN).await;
            assert!(signed_in.is("ann 1", how).header("cache-control").contains("private"));
            let anonymous = get(&app, "/").await;
            assert_eq!(anonymous.is("nobody 2", how).header("cache-control"), "max-age=30");
            let vary = "accept-language, authorization, cookie, x-api-key, x-token";
            assert_eq!(anonymous.header("vary"), vary);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_is_loaded_with_credentials_is_never_public() {
    for (app, again) in
        [(serve(|_| routing::get(feed)), "nobody 1"), (under(optional()), "nobody 2")]
    {
        for body in ["nobody 1", again] {
            let reply = get_with(&app, "/", EXPIRED).await;
            assert!(reply.is(body, "").header("cache-control").contains("private"));
        }
        assert!(get(&app, "/").await.header("cache-status").contains("stored"));
    }
}

#[tokio::test(start_paused = true)]
async fn anything_else_in_the_key_or_a_check_keeps_it_private() {
    #[cached(ttl = "30s", advertise)]
    async fn tenant(#[key] _: Viewer, #[key] _: Extension<u8>) {}
    #[cached(ttl = "30s", advertise)]
    async fn marker(#[key] _: Extension<()>) {}
    #[cached(ttl = "30s", advertise)]
    async fn checked(#[key] _: Viewer, #[check] _: Extension<u8>) {}
    #[cached(ttl = "30s", advertise, key_headers("x-tenant"))]
    async fn header(#[key] _: Viewer) {}

    let handlers =
        [routing::get(tenant), routing::get(marker), routing::get(checked), routing::get(header)];
    let apps = handlers.map(|handler| serve(|_| handler)).into_iter();
    for app in
        apps.chain([under(optional().key_by(|_| 1)), under(optional().per_user(|_| Some(1)))])
    {
        let reply = get(&app.layer((Extension(1_u8), Extension(()))), "/").await;
        assert!(
            reply.status == 200 && reply.header("cache-control").contains("private"),
            "{reply:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_anonymous_visitors_session_is_not_shared() {
    let app = under(optional()).layer(tower_cookies::CookieManagerLayer::new());
    get(&app, "/").await.is("nobody 1", "session");
    get_with(&app, "/", ANN).await.is("ann 2", "session");
}
