//! The attributes among other crates: `#[debug_handler]` and tower-http.

use axum::body::{Body, to_bytes};
use axum::extract::{FromRef, Path, Request, State};
use axum::response::Response;
use axum::{Extension, Router, debug_handler, routing};
use cache_layer::{Cache, cached, invalidates};
use http::{HeaderMap, StatusCode};
use tower::ServiceExt;
use tower_http::compression::CompressionLayer;

use crate::client::{cache, get, put};
use crate::origin::Origin;

#[tokio::test(start_paused = true)]
async fn debug_handler_goes_above_or_below() {
    #[derive(Clone)]
    struct App(Origin);
    impl FromRef<App> for Origin {
        fn from_ref(app: &App) -> Self {
            app.0.clone()
        }
    }

    /// A comment may stand above,
    #[debug_handler]
    // or between.
    #[cached(ttl = "1h", tags("item:{id}"))]
    async fn above(
        State(origin): State<Origin>,
        #[key] Extension(user): Extension<u8>,
        #[check] _: HeaderMap,
        Path(id): Path<u64>,
        #[unkeyed] _body: String,
    ) -> Result<String, StatusCode> {
        Ok(format!("{user} {id} {}", origin.call().await))
    }
    #[cached(ttl = "1h", tags("item:{id}"))]
    #[debug_handler]
    async fn below(State(origin): State<Origin>, Path(id): Path<u64>) -> String {
        format!("3 {id} {}", origin.call().await)
    }
    #[debug_handler]
    #[invalidates(tags("item:{id}"))]
    async fn write_above(_body: String) {}
    #[invalidates(tags("item:{id}"))]
    #[debug_handler]
    async fn write_below() {}

    for routes in [routing::get(above).put(write_above), routing::get(below).put(write_below)] {
        let app = Router::new().route("/{id}", routes).with_state(App(Origin::default()));
        let app = app.layer((Extension(3_u8), Extension(cache())));
        get(&app, "/7").await.is("3 7 1", "stored");
        get(&app, "/7").await.is("3 7 1", "hit");
        put(&app, "/7", "").await;
        get(&app, "/7").await.is("3 7 2", "stored");
    }
}

#[tokio::test(start_paused = true)]
async fn debug_handler_goes_above_a_handler_with_no_arguments() {
    #[debug_handler]
    #[cached(ttl = "1h")]
    async fn bare() -> &'static str {
        "top"
    }
    let app = Router::new().route("/", routing::get(bare)).layer(Extension(cache()));
    get(&app, "/").await.is("top", "stored");
    get(&app, "/").await.is("top", "hit");
}

#[tokio::test]
async fn each_encoding_is_made_once_and_purged_with_the_others() {
    #[cached(ttl = "1h", tags("page:{id}"))]
    async fn page(Path(id): Path<u64>) -> String {
        id.to_string().repeat(1000)
    }
    // It runs only where compression has just run.
    let made = Origin::default();
    let counter = made.clone();
    let count = axum::middleware::map_response(move |response: Response| {
        counter.desk().calls += usize::from(response.headers().contains_key("content-encoding"));
        async { response }
    });
    let builder = Cache::builder().handler_layer(CompressionLayer::new()).handler_layer(count);
    let cache = builder.build().unwrap();
    let app = Router::new().route("/{id}", routing::get(page));
    let app = app.layer(Extension(cache.clone())).layer(CompressionLayer::new());

    for round in 1..=2 {
        for coding in ["gzip", "br", "identity"].repeat(3) {
            let request = Request::get("/7").header("accept-encoding", coding);
            let response = app.clone().oneshot(request.body(Body::empty()).unwrap()).await.unwrap();
            let (head, body) = response.into_parts();
            let sent = head.headers.get("content-encoding").map(|it| it.to_str().unwrap());
            assert_eq!(sent.unwrap_or("identity"), coding);
            // A layer that compresses takes the length off, so this one came from the store.
            let length = to_bytes(body, usize::MAX).await.unwrap().len();
            assert_eq!(head.headers["content-length"], length.to_string());
            assert_eq!(length == 1000, coding == "identity");
        }
        assert_eq!(made.calls(), 2 * round);
        cache.invalidate_tag("page:7").await;
    }
}
