//! Tags and purges by what a handler knows: its arguments, its result, and what it returns.

use axum::extract::{Path, Query, State};
use axum::response::IntoResponse;
use axum::{Extension, Json, Router, routing};
use cache_layer::{Cache, Caching, Policy, Purging, cached, invalidates, memoize};
use cache_layer_tests::Logs;
use http::{Request, StatusCode};
use serde::{Deserialize, Serialize};

use crate::client::{Reply, cache, get, put, seconds, send, wait};
use crate::origin::Origin;

#[derive(Clone, Hash, Serialize)]
struct Auth {
    user_id: u64,
}

#[derive(Serialize, Deserialize)]
struct Order {
    lines: Vec<Line>,
    coupon: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Line {
    product: u64,
}

#[cached(ttl = "1h", stale = "1h", tags("{tag}"))]
async fn tagged() {}

/// A handler at `/it` and `/it/{id}`, beside pages that each have the tag in their path.
struct App {
    router: Router,
    cache: Cache,
    origin: Origin,
}

impl App {
    fn new(write: impl FnOnce(&Cache) -> routing::MethodRouter<Origin>) -> Self {
        let (cache, origin) = (cache(), Origin::default());
        let write = write(&cache);
        let router = Router::new()
            .route("/tagged/{tag}", routing::get(tagged))
            .route("/it", write.clone())
            .route("/it/{id}", write)
            .layer((Extension(cache.clone()), Extension(Auth { user_id: 7 })))
            .with_state(origin.clone());
        Self { router, cache, origin }
    }

    async fn post(&self, uri: &str, json: &str) -> Reply {
        let request = Request::post(uri).header("content-type", "application/json");
        send(&self.router, request.body(json.to_owned().into()).unwrap()).await
    }

    /// Which of `tags` the action purges. A soft one is marked with `~`.
    async fn purged(&self, tags: &str, action: impl Future<Output: Sized>) -> String {
        let read = async |tag| get(&self.router, &format!("/tagged/{tag}")).await;
        self.cache.invalidate_all().await;
        for tag in tags.split(' ') {
            read(tag).await;
        }
        wait(2).await;
        action.await;
        let mut purged = Vec::new();
        for tag in tags.split(' ') {
            match read(tag).await.header("cache-status") {
                status if status.contains("stored") => purged.push(tag.to_owned()),
                status if status.contains("stale") => purged.push(format!("~{tag}")),
                _ => {}
            }
        }
        purged.join(" ")
    }

    /// Which of `tags` the page has.
    async fn tags_of(&self, uri: &str, tags: &str) -> String {
        let mut found = Vec::new();
        for tag in tags.split(' ') {
            get(&self.router, uri).await;
            self.cache.invalidate_tag(tag).await;
            if get(&self.router, uri).await.header("cache-status").contains("stored") {
                found.push(tag);
            }
        }
        found.join(" ")
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_purges_by_the_fields_of_its_arguments_and_each_member_of_a_list() {
    #[invalidates(
        tags("user:{auth.user_id}", "product:{order.lines.product}", "coupon:{order.coupon}"),
        soft("list:{order.coupon?:lower}")
    )]
    async fn buy(_auth: Extension<Auth>, Json(mut order): Json<Order>) {
        order.lines.clear();
    }
    let app = App::new(|_| routing::post(buy));
    let tags = "user:7 user:8 product:1 product:2 product:3 coupon: coupon:A list: list:a";
    let order = r#"{"lines": [{"product": 1}, {"product": 3}]}"#;
    let purged = app.purged(tags, app.post("/it?auth.user_id=8", order)).await;
    assert_eq!(purged, "user:7 product:1 product:3 ~list:");
    let purged = app.purged(tags, app.post("/it", r#"{"lines": [], "coupon": "A"}"#)).await;
    assert_eq!(purged, "user:7 coupon:A ~list:a");
}

#[tokio::test(start_paused = true)]
async fn a_write_purges_by_its_result() {
    #[invalidates(tags("product:{result.1.lines.product}"))]
    async fn echo(order: Json<Option<Order>>) -> Result<(StatusCode, Json<Order>), StatusCode> {
        order.0.map(|order| (StatusCode::OK, Json(order))).ok_or(StatusCode::SEE_OTHER)
    }
    let (app, tags) = (App::new(|_| routing::post(echo)), "product: product:1 product:2");
    let order = r#"{"lines": [{"product": 2}]}"#;
    assert_eq!(app.purged(tags, app.post("/it", order)).await, "product:2");
    assert_eq!(app.purged(tags, app.post("/it", "null")).await, "");
}

#[tokio::test(start_paused = true)]
async fn a_name_still_means_the_url_parameter_whatever_the_argument_is() {
    #[derive(Deserialize)]
    struct Opaque {}
    #[invalidates(tags("item:{id}", "shelf:{shelf}", "page:{filter.page?}"))]
    async fn write(Path(id): Path<u64>, Query(shelf): Query<Opaque>) -> impl IntoResponse + use<> {
        let _ = (id, shelf);
    }
    let app = App::new(|_| routing::post(write));
    let post = app.post("/it/007?shelf=a&filter.page=2", "");
    let purged = app.purged("item:007 item:7 item:8 shelf:a shelf: page:2", post).await;
    assert_eq!(purged, "item:007 item:7 shelf:a page:2");
}

#[tokio::test(start_paused = true)]
async fn lists_that_multiply_past_the_bound_purge_everything() {
    #[invalidates(tags("{ids}:{ids}"))]
    async fn pairs(Json(_ids): Json<Vec<u32>>) {}
    let app = App::new(|_| routing::post(pairs));
    assert_eq!(app.purged("1:2 other", app.post("/it", "[1, 2]")).await, "1:2");
    let many = format!("{:?}", Vec::from_iter(0..300));
    assert_eq!(app.purged("1:2 other", app.post("/it", &many)).await, "1:2 other");
}

#[invalidates]
async fn returning(State(origin): State<Origin>) -> (StatusCode, Purging, Purging, ()) {
    origin.call().await;
    (origin.desk().status, Purging::new().tags(["a", "b"]), Purging::new().soft_tag("c"), ())
}

#[tokio::test(start_paused = true)]
async fn returned_tags_are_purged_whatever_the_status_and_after_a_hang_up() {
    let logs = Logs::capture();
    let layer = |cache: &Cache| cache.layer(Policy::ttl(seconds(60)));
    for app in [
        App::new(|_| routing::post(returning)),
        App::new(|cache| routing::post(returning_uncached).layer(layer(cache))),
        App::new(|cache| routing::post(returning).layer(layer(cache))),
    ] {
        assert_eq!(app.purged("a b c d", app.post("/it", "")).await, "a b ~c");
        app.origin.desk().status = StatusCode::CONFLICT;
        app.origin.desk().delay = seconds(2);
        let hang_up = async {
            tokio::time::timeout(seconds(1), app.post("/it", "")).await.unwrap_err();
            wait(2).await;
        };
        assert_eq!(app.purged("a b c d", hang_up).await, "a b ~c");
    }
    assert!(!logs.text().contains("nothing was purged"));
    let app = App::new(|_| routing::post(returning_uncached));
    assert_eq!(app.purged("a", app.post("/it", "")).await, "");
    assert!(logs.text().contains("put `#[invalidates]` on it"));
}

#[tokio::test(start_paused = true)]
async fn creating_something_clears_stored_404s_and_nothing_else() {
    #[cached(ttl = "1h", negative_ttl = "1h")]
    async fn missing() -> StatusCode {
        StatusCode::NOT_FOUND
    }
    #[invalidates(tags("items"))]
    async fn create(status: String) -> StatusCode {
        status.parse().unwrap()
    }
    let layer = |cache: &Cache| cache.layer(Policy::ttl(seconds(60)));
    for app in [
        App::new(|_| routing::put(create).get(missing)),
        App::new(|cache| routing::put(create_uncached).layer(layer(cache)).get(missing)),
    ] {
        for (status, how) in [("201", "stored"), ("303", "stored"), ("200", "hit"), ("409", "hit")]
        {
            let create = async {
                get(&app.router, "/it/new").await.is("", "stored");
                put(&app.router, "/it", status).await;
            };
            assert_eq!(app.purged("other", create).await, "");
            get(&app.router, "/it/new").await.is("", how);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn creating_something_clears_a_none_and_spares_the_page_that_did_without_it() {
    #[memoize(ttl = "1h", negative_ttl = "1h")]
    async fn row(cache: &Cache, #[unkeyed] origin: &Origin) -> Option<u8> {
        origin.call().await;
        None
    }
    #[cached(ttl = "1h")]
    async fn page(Extension(cache): Extension<Cache>, State(origin): State<Origin>) {
        row(&cache, &origin).await;
    }
    #[invalidates]
    async fn create() -> StatusCode {
        StatusCode::CREATED
    }
    let app = App::new(|_| routing::post(create).get(page));
    get(&app.router, "/it").await.is("", "stored");
    app.post("/it", "").await;
    get(&app.router, "/it").await.is("", "hit");
    row(&app.cache, &app.origin).await;
    assert_eq!(app.origin.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn spellings_of_a_name_share_a_tag_in_every_kind_of_template() {
    #[cached(ttl = "1h", tags("user:{id:lower}"))]
    async fn by_parameter() {}
    #[cached(ttl = "1h", tags("user:{name:lower}"))]
    async fn by_argument(Path(_name): Path<String>) {}
    #[memoize(ttl = "1h", tags("user:{name:lower}"))]
    async fn profile(cache: &Cache, name: &str) -> usize {
        let _ = cache;
        name.len()
    }
    #[cached(ttl = "1h")]
    async fn by_value(Extension(cache): Extension<Cache>, Path(name): Path<String>) {
        profile(&cache, &name).await;
    }
    let policy = Policy::ttl(seconds(60)).tag_template("user:{id:lower}");
    for app in [
        App::new(|_| routing::get(by_parameter)),
        App::new(|_| routing::get(by_argument)),
        App::new(|_| routing::get(by_value)),
        App::new(|cache| routing::get(async || ()).layer(cache.layer(policy))),
    ] {
        assert_eq!(app.tags_of("/it/%C3%89mile", "user:émile user:emile").await, "user:émile");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cached_handler_is_tagged_by_its_arguments_and_its_result() {
    #[cached(ttl = "1h", tags("user:{viewer.user_id}", "order:{id}", "product:{result.product}"))]
    async fn lines(
        #[key] _viewer: Option<Extension<Auth>>,
        Path(id): Path<u64>,
    ) -> Json<[Line; 2]> {
        Json([id, id + 1].map(|product| Line { product }))
    }
    let app = App::new(|_| routing::get(lines));
    let tags = app.tags_of("/it/01", "user:7 user:8 order:01 order:1 product:2 product:3").await;
    assert_eq!(tags, "user:7 order:01 order:1 product:2");
}

#[tokio::test(start_paused = true)]
async fn an_extractors_404_is_stored_only_with_its_tags() {
    struct Absent {
        owner: u64,
    }
    impl cache_layer::Covered for Absent {}
    impl<S: Sync> axum::extract::FromRequestParts<S> for Absent {
        type Rejection = StatusCode;

        async fn from_request_parts(
            _: &mut http::request::Parts,
            _: &S,
        ) -> Result<Self, StatusCode> {
            Err(StatusCode::NOT_FOUND)
        }
    }
    #[cached(ttl = "1h", tags("item:{id}"))]
    async fn by_url(_: Absent, Path(_id): Path<u64>) {}
    #[cached(ttl = "1h", tags("user:{item.owner}"))]
    async fn by_field(_item: Absent) {}

    assert_eq!(
        App::new(|_| routing::get(by_url)).tags_of("/it/1", "item:1 item:2").await,
        "item:1"
    );
    get(&App::new(|_| routing::get(by_field)).router, "/it/1").await.is("", "declined");
}

#[tokio::test(start_paused = true)]
async fn an_error_that_leaves_by_a_question_mark_has_its_tags() {
    #[cached(ttl = "1h")]
    async fn article(Path(id): Path<u64>) -> Result<String, StatusCode> {
        Caching::new().tags([id, id + 1].map(|id| format!("article:{id}"))).apply();
        let title: &str = None.ok_or(StatusCode::NOT_FOUND)?;
        Ok(title.into())
    }
    let app = App::new(|_| routing::get(article));
    assert_eq!(app.tags_of("/it/1", "article:1 article:2 article:3").await, "article:1 article:2");
}
