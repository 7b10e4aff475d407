//! Runs one script against a route configured by attribute, by builder and by file, and compares
//! every response and count.

mod table;

use std::sync::Mutex;

use axum::routing::{self, MethodRouter};
use axum::{Extension, Router};
use cache_layer::{Cache, CacheBuilder, Policy};

use crate::client::{self, Reply};
use crate::origin::{Origin, page};

const PATTERN: &str = "/items/{id}";

struct Site {
    app: Router,
    cache: Cache,
    origin: Origin,
    replies: Mutex<Vec<Reply>>,
}

impl Site {
    fn new(builder: CacheBuilder, routes: impl FnOnce(&Cache) -> Router<Origin>) -> Self {
        let (cache, origin) = (builder.build().unwrap(), Origin::default());
        let app = routes(&cache).with_state(origin.clone());
        Self { app, cache, origin, replies: Mutex::default() }
    }

    async fn get(&self, uri: &str) -> Reply {
        self.get_with(uri, &[]).await
    }

    async fn get_with(&self, uri: &str, headers: &[(&str, &str)]) -> Reply {
        let reply = client::get_with(&self.app, uri, headers).await;
        let mut kept = reply.clone();
        // The only header that follows the wall clock.
        kept.headers.remove("date");
        self.replies.lock().unwrap().push(kept);
        reply
    }

    fn record(self) -> impl PartialEq + std::fmt::Debug {
        let stats = self.cache.stats();
        let counts = (stats.routes().iter())
            .map(|route| (route.name().to_owned(), Vec::from_iter(route.outcomes())));
        (self.replies.into_inner().unwrap(), self.origin.calls(), Vec::from_iter(counts))
    }
}

async fn agree(
    builder: impl Fn() -> CacheBuilder,
    (handler, policy, settings): (MethodRouter<Origin>, Policy, &str),
    script: impl AsyncFn(&Site),
) {
    let policies = format!("[{PATTERN:?}]\n{settings}").parse().unwrap();
    let plain = || Router::new().route(PATTERN, routing::get(page));
    let attribute = Site::new(builder(), |cache| {
        Router::new().route(PATTERN, handler).layer(Extension(cache.clone()))
    });
    let built = Site::new(builder(), |cache| plain().route_layer(cache.layer(policy)));
    let file = Site::new(builder(), |cache| plain().layer(cache.layer_from(policies)));
    for (way, site) in [("attribute", &attribute), ("builder", &built), ("file", &file)] {
        println!("by {way}");
        script(site).await;
    }
    let built = built.record();
    assert_eq!(attribute.record(), built, "the attribute differs from the builder");
    assert_eq!(file.record(), built, "the file differs from the builder");
}

/// A test for each case: its three spellings, any settings of the cache, and its script.
macro_rules! cases {
    ($(
        $name:ident: #[$attribute:meta], $policy:expr, $file:literal,
        $(Cache $(.$setting:ident($value:expr))+,)?
        |$site:ident| $script:block
    )+) => {$(
        #[tokio::test(start_paused = true)]
        async fn $name() {
            #[$attribute]
            async fn handler(
                origin: axum::extract::State<crate::origin::Origin>,
                uri: http::Uri,
                #[unkeyed] headers: http::HeaderMap,
            ) -> axum::response::Response {
                crate::origin::page(origin, uri, headers).await
            }
            let builder = || cache_layer::Cache::builder().jitter_share(0.0) $($(.$setting($value))+)?;
            let ways = (axum::routing::get(handler), $policy, $file);
            super::agree(builder, ways, async |$site: &super::Site| $script).await;
        }
    )+};
}

use cases;
