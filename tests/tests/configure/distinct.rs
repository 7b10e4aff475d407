//! Calls that could give different results never share one, and equal calls do.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;

use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn};
use axum::{Extension, Router, routing};
use cache_layer::{Cache, Policy, cached, memoize};
use cache_layer_tests::Logs;
use serde::{Deserialize, Serialize};

use crate::client::{cache, get_with, seconds};
use crate::origin::{Origin, page};

/// Checks that a skipped id keeps two accounts apart, as an argument, as its own key part and as an
/// extension.
macro_rules! accounts_stay_apart {
    ($test:ident, $($derive:ident),*) => {
        #[tokio::test(start_paused = true)]
        async fn $test() {
            #[derive(Clone, Serialize, $($derive),*)]
            struct Account {
                #[serde(skip)]
                id: u32,
                name: String,
            }
            #[memoize(ttl = "1h")]
            async fn inbox(cache: &Cache, #[unkeyed] db: &Origin, account: &Account) -> (u32, usize) {
                (account.id, db.call().await)
            }
            impl cache_layer::KeyPart for Account {
                fn key_part(&self) -> impl Serialize {
                    self
                }
            }
            #[memoize(ttl = "1h")]
            async fn marked(cache: &Cache, #[key] account: Option<Account>) -> Option<u32> {
                account.map(|it| it.id)
            }
            #[cached(ttl = "1h")]
            async fn me(#[key] account: Extension<Account>, State(db): State<Origin>) -> String {
                format!("{} {}", account.id, db.call().await)
            }
            let (cache, db) = (cache(), Origin::default());
            let app = Router::new().route("/", routing::get(me)).with_state(Origin::default());
            for (id, load) in [(0, 1), (1, 2), (2, 3), (0, 1), (1, 2), (2, 3)] {
                let account = Account { id, name: "Sam".into() };
                assert_eq!(inbox(&cache, &db, &account).await, (id, load));
                assert_eq!(marked(&cache, Some(account.clone())).await, Some(id));
                let app = app.clone().layer((Extension(cache.clone()), Extension(account)));
                assert_eq!(get_with(&app, "/", &[]).await.body, format!("{id} {load}"));
            }
        }
    };
}

accounts_stay_apart!(a_skipped_field_counts_by_its_hash, Hash);
accounts_stay_apart!(a_skipped_field_counts_by_comparison, PartialEq);
accounts_stay_apart!(a_skipped_field_counts_when_it_does_not_read_back, PartialEq, Deserialize);

#[tokio::test(start_paused = true)]
#[expect(deprecated)]
async fn an_argument_that_can_only_be_serialized_is_a_key_if_it_hides_nothing() {
    #[derive(Clone, Serialize)]
    struct Account {
        #[serde(skip)]
        _id: u8,
        age: u32,
        name: String,
    }
    #[derive(Clone, Serialize)]
    struct Id {
        id: u64,
    }
    #[memoize(ttl = "1h")]
    async fn load<T: Serialize + Clone + Send + Sync + 'static>(
        cache: &Cache,
        #[unkeyed] db: &Origin,
        argument: T,
    ) -> usize {
        db.call().await
    }
    let (logs, cache, db) = (Logs::capture(), cache(), Origin::default());
    for (id, expected) in [(1, 1), (2, 2), (1, 1)] {
        assert_eq!(load(&cache, &db, Id { id }).await, expected);
    }
    for id in [3, 4] {
        let account = Account { _id: id, age: 30, name: "Sam".into() };
        assert_eq!(load(&cache, &db, account).await, usize::from(id));
    }
    assert_eq!(logs.count("neither `Hash` nor `PartialEq`"), 1);
}

#[tokio::test(start_paused = true)]
async fn equal_sets_and_maps_share_a_load_whatever_their_order() {
    #[memoize(ttl = "1h")]
    async fn total(
        cache: &Cache,
        #[unkeyed] db: &Origin,
        ids: &HashSet<u32>,
        weights: HashMap<String, f64>,
    ) -> usize {
        db.call().await
    }
    let (cache, db) = (cache(), Origin::default());
    let weights = || (0..20).map(|it| (it.to_string(), it.into())).collect();
    for _ in 0..100 {
        assert_eq!(total(&cache, &db, &(0..20).collect(), weights()).await, 1);
    }
    assert_eq!(total(&cache, &db, &(0..21).collect(), weights()).await, 2);
}

#[tokio::test(start_paused = true)]
async fn functions_with_one_path_stay_apart_even_under_a_version() {
    for cache in [cache(), Cache::builder().version("1").build().unwrap()] {
        let first = {
            const NUMBER: u32 = 1;
            #[memoize(ttl = "1h")]
            async fn load(cache: &Cache) -> u32 {
                NUMBER
            }
            load(&cache).await
        };
        let second = {
            const NUMBER: u32 = 2;
            #[memoize(ttl = "1h")]
            async fn load(cache: &Cache) -> u32 {
                NUMBER
            }
            load(&cache).await
        };
        assert_eq!((first, second), (1, 2));
    }
}

tokio::task_local! {
    static TENANT: String;
    static REQUEST_ID: u32;
}

fn with_tenants() -> Cache {
    let builder = Cache::builder().propagate_task_local(&TENANT);
    builder.propagate_task_local_unkeyed(&REQUEST_ID).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_value_is_keyed_by_task_locals_unless_they_make_no_difference() {
    fn whose() -> String {
        format!("{} {}", TENANT.get(), REQUEST_ID.get())
    }
    #[memoize(ttl = "1h", tags("all"))]
    async fn memoized(cache: &Cache) -> String {
        whose()
    }
    let (cache, policy) = (with_tenants(), Policy::ttl(seconds(60)));
    let read = async |tenant: &str, id| {
        let all = async {
            let one = cache.get_or_load("plan", &policy, async || Ok::<_, Infallible>(whose()));
            let load = async |_| Ok::<_, Infallible>(HashMap::from([(1, whose())]));
            let many = cache.get_or_load_many("plan", [1], &policy, load);
            [one.await.unwrap(), many.await.unwrap()[&1].clone(), memoized(&cache).await]
        };
        TENANT.scope(tenant.into(), REQUEST_ID.scope(id, all)).await
    };
    assert_eq!(read("north", 1).await, ["north 1"; 3]);
    assert_eq!(read("south", 2).await, ["south 2"; 3]);
    assert_eq!(read("north", 3).await, ["north 1"; 3]);

    cache.invalidate_key("plan").await;
    cache.invalidate_key("plan:1").await;
    cache.invalidate_tag("all").await;
    assert_eq!(read("south", 4).await, ["south 4"; 3], "a purge needs no tenant");
}

#[tokio::test(start_paused = true)]
async fn a_response_is_keyed_by_task_locals() {
    #[cached(ttl = "1h", public)]
    async fn marked(State(origin): State<Origin>) -> String {
        origin.call().await.to_string()
    }
    let set_tenant = async |request: Request, next: Next| {
        let tenant = request.headers()["x-tenant"].to_str().unwrap().to_owned();
        TENANT.scope(tenant, next.run(request)).await
    };
    let cache = with_tenants();
    let layer = cache.layer(Policy::ttl(seconds(60)).public());
    for route in [routing::get(page).layer(layer), routing::get(marked)] {
        let app = Router::new().route("/", route).with_state(Origin::default());
        let app = app.layer((Extension(cache.clone()), from_fn(set_tenant)));
        for (tenant, body) in [("north", "1"), ("south", "2"), ("north", "1")] {
            assert_eq!(get_with(&app, "/", &[("x-tenant", tenant)]).await.body, body);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_values_scope_is_in_its_key() {
    let (cache, db) = (cache(), Origin::default());
    for (scope, expected) in [("north", 1), ("south", 2), ("north", 1)] {
        let (policy, db) = (Policy::ttl(seconds(60)).scope(scope), db.clone());
        let load = async move || Ok::<_, Infallible>(db.call().await);
        assert_eq!(cache.get_or_load("plan", &policy, load).await.unwrap(), expected);
    }
}
