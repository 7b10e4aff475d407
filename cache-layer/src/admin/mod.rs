//! The admin router: a live page, and the JSON behind it.

mod access;
mod advice;
mod explain;
mod hottest;
mod input;
mod modes;
mod overview;
mod page;
mod purge;
mod reasons;

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use http::HeaderValue;
use http::header::{CACHE_CONTROL, X_CONTENT_TYPE_OPTIONS};
use serde::{Deserialize, Serialize};

pub use self::access::Access;
use self::explain::Explanation;
use self::input::Refusal;
use self::modes::{Switch, Switched};
use self::overview::Overview;
use self::purge::{Order, Receipt};
use crate::Cache;

impl Cache {
    /// Prepares the admin router: a live page, stats, the hottest keys, why a URL is or is not cached,
    /// and purges. It shows this node, and its purges reach the fleet.
    ///
    /// ```
    /// # use {axum::Router, cache_layer::{Access, Cache}};
    /// # let (cache, token) = (Cache::builder().build()?, "from-your-secret-store");
    /// let admin = cache.admin(Access::token(token)?).into_router();
    /// let app: Router = Router::new().nest_service("/admin", admin);
    /// # Ok::<(), cache_layer::BuildError>(())
    /// ```
    pub fn admin(&self, access: Access) -> Admin {
        Admin { cache: self.clone(), access, actions: Vec::new() }
    }
}

/// An admin router that [`Cache::admin`] has prepared.
#[derive(Debug)]
#[must_use = "it serves nothing until it is made a router"]
pub struct Admin {
    cache: Cache,
    access: Access,
    actions: Vec<Action>,
}

#[derive(Clone, Debug, Serialize)]
struct Action {
    label: String,
    url: String,
}

impl Admin {
    /// Adds a button to the page. It sends `POST` to `url`, a path on the page's own origin, with the
    /// token as a bearer token, and shows the text of the answer. Checking the token is up to that route.
    ///
    /// For work that takes long, answer 202 with a `Location`. The page then asks that for the result
    /// once a second, for as long as it too answers 202.
    pub fn action(mut self, label: impl Into<String>, url: impl Into<String>) -> Self {
        self.actions.push(Action { label: label.into(), url: url.into() });
        self
    }

    /// The router, to nest under any prefix. With `nest_service`, the page is found both with and
    /// without a final slash.
    ///
    /// | Request | Answer |
    /// | --- | --- |
    /// | `GET /` | The page. It holds no data, and asks for the token. |
    /// | `GET /stats` | [`Stats`](crate::Stats) as JSON |
    /// | `GET /overview` | What the page shows: the stats, time saved and advice |
    /// | `GET /hottest` | The 20 keys with the most hits since they entered memory |
    /// | `GET /explain?url=…` | Why that URL is or is not cached |
    /// | `POST /purge` | Purges `{"tag": "…"}`, `{"url": "…"}` or a value's `{"key": "…"}`, softly with `"soft": true` |
    /// | `POST /mode` | Switches the cache with `{"mode": "off"}`, or with `"route"` added one route |
    ///
    /// A URL without a host means every host; leave out the parameters that the policy ignores. `hottest`,
    /// `explain` and `purge` visit every entry in memory. Reasons are remembered for about 4,000 URLs, once
    /// this router exists.
    ///
    /// A URL and its tags are shown only for a 200 response that is keyed by nothing but its URL and
    /// `Vary`, so no user's identity appears. Any other response shows the tags that are plain text in a
    /// policy or that such a public response has too. Of the rest it shows the template, as in
    /// `orders:{user.id}`, or else only their number. The keys of values are shown as they are.
    ///
    /// The page loads nothing from elsewhere. Its advice comes from the counts since the process started,
    /// and its time saved is an estimate: the loads that were spared, at each route's median load time.
    pub fn into_router(self) -> Router {
        self.cache.keep_notes();
        Router::new()
            .route("/stats", get(async |admin: Shared| Json(admin.cache.stats())))
            .route("/overview", get(async |admin: Shared| Json(Overview::of(&admin))))
            .route("/hottest", get(async |admin: Shared| Json(hottest::list(&admin.cache).await)))
            .route("/explain", get(explain))
            .route("/purge", post(purge))
            .route("/mode", post(switch))
            .route_layer(from_fn_with_state(self.access.clone(), access::require))
            .route("/", get(page::serve))
            .route_layer(map_response(keep_private))
            .with_state(Arc::new(self))
    }
}

type Shared = State<Arc<Admin>>;

/// Also keeps a cache layer around the router from handing an answer to someone without the token.
async fn keep_private(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

#[derive(Deserialize)]
struct Question {
    url: String,
}

async fn explain(admin: Shared, question: Query<Question>) -> Result<Json<Explanation>, Refusal> {
    Ok(Json(Explanation::of(&admin.cache, &input::url(&question.url)?).await))
}

/// Only JSON is taken, which a form on another site cannot send even to an unprotected router.
async fn purge(admin: Shared, Json(order): Json<Order>) -> Result<Json<Receipt>, Refusal> {
    order.carry_out(&admin.cache).await.map(Json)
}

async fn switch(admin: Shared, Json(switch): Json<Switch>) -> Result<Json<Switched>, Refusal> {
    switch.carry_out(&admin.cache).await.map(Json)
}
