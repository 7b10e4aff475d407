//! Values that are switched off, shadowed or verified.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use axum::{Router, routing};
use cache_layer::{Cache, LoadError, MismatchCause, Mode, Policy, memoize};

use crate::client::{cache, get, seconds, wait};

#[derive(Clone)]
struct Table {
    cache: Cache,
    row: Arc<AtomicU32>,
}

fn policy() -> Policy {
    Policy::ttl(seconds(300)).tag("row").name("row")
}

impl Table {
    fn new(cache: Cache) -> Self {
        Self { cache, row: Arc::default() }
    }

    #[memoize(cache = self.cache, ttl = "5m", tags("row"), name = "row")]
    async fn memoized(#[unkeyed] &self) -> Result<u32, LoadError> {
        Ok(self.row.load(SeqCst))
    }

    /// Reads the row in each of the three ways.
    async fn read(&self) -> [u32; 3] {
        let row = self.row.clone();
        let one = move || async move { Ok::<_, Infallible>(row.load(SeqCst)) };
        let alone = one.clone();
        let many =
            move |_| async move { Ok::<_, Infallible>(HashMap::from([(1, alone().await?)])) };
        let values = [
            self.cache.get_or_load("one", &policy(), one).await.unwrap(),
            self.cache.get_or_load_many("many", [1, 2], &policy(), many).await.unwrap()[&1],
            self.memoized().await.unwrap(),
        ];
        wait(10).await;
        values
    }
}

#[tokio::test(start_paused = true)]
async fn a_loader_is_simply_called_unless_the_cache_is_on() {
    for mode in [Mode::Off, Mode::Shadow] {
        let table = Table::new(cache());
        table.read().await;
        table.row.store(1, SeqCst);
        table.cache.set_route_mode("row", mode);
        assert_eq!(table.read().await, [1; 3]);
        assert_eq!(table.cache.get::<u32>("one", &policy()).await, None);
        let failed =
            table.cache.get_or_load("one", &policy(), async || Err::<u32, _>("down")).await;
        assert!(matches!(failed, Err(LoadError::Loader(error)) if *error == "down"));

        table.cache.set_route_mode("row", None);
        assert_eq!(table.read().await, [1; 3], "nothing from before the switch is served");
    }
}

#[tokio::test(start_paused = true)]
async fn a_forgotten_purge_of_a_value_is_found_and_a_purged_one_is_not() {
    for builder in [Cache::builder().verify(1.0), Cache::builder().mode(Mode::Shadow)] {
        let table = Table::new(builder.build().unwrap());
        let verdict = || table.cache.stats().route("row").unwrap().verification().clone();
        table.read().await;
        table.row.store(1, SeqCst);
        table.cache.invalidate_tag("row").await;
        table.read().await;
        table.read().await;
        assert!(verdict().compared() >= 3 && verdict().wrong() == 0, "{}", verdict());

        table.row.store(2, SeqCst);
        table.read().await;
        assert_eq!((verdict().mismatches(MismatchCause::MissingPurge), verdict().wrong()), (3, 3));
        assert_eq!(table.read().await, [2; 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_keeps_the_tags_of_its_values_whatever_their_modes() {
    let modes = [Mode::Off, Mode::Shadow, Mode::On];
    for (page, value) in [Mode::Shadow, Mode::On].into_iter().flat_map(|it| modes.map(|v| (it, v)))
    {
        let table = Table::new(Cache::builder().verify(1.0).build().unwrap());
        table.cache.set_route_mode("row", value);
        let inside = table.clone();
        let handler = routing::get(async move || inside.memoized().await.unwrap().to_string());
        let layer = table.cache.layer(Policy::ttl(seconds(300)).mode(page));
        let app = Router::new().route("/page", handler).route_layer(layer);
        for row in 0..2 {
            table.row.store(row, SeqCst);
            table.cache.invalidate_tag("row").await;
            for _ in 0..2 {
                assert_eq!(get(&app, "/page").await.body, row.to_string(), "{page} on {value}");
                wait(10).await;
            }
        }
        let verdict = table.cache.stats().route("/page").unwrap().verification().clone();
        assert_eq!((verdict.compared(), verdict.wrong()), (2, 0), "{page} on {value}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reload_changes_the_mode_and_lets_shadow_mode_see_a_new_tag_work() {
    let table = Table::new(cache());
    let policies = |settings| format!("['/page']\nttl = '5m'\n{settings}").parse().unwrap();
    let (layer, handle) = table.cache.reloadable_layer(policies("mode = 'shadow'"));
    let row = table.row.clone();
    let page = routing::get(async move || row.load(SeqCst).to_string());
    let app = Router::new().route("/page", page).layer(layer);
    let route = || table.cache.stats().route("/page").unwrap().clone();
    let write_and_read = async || {
        table.row.fetch_add(1, SeqCst);
        table.cache.invalidate_tag("row").await;
        get(&app, "/page").await;
        wait(10).await;
        route().verification().wrong()
    };
    assert_eq!([write_and_read().await, write_and_read().await], [0, 1]);
    handle.replace(policies("mode = 'shadow'\ntags = ['row']"));
    assert_eq!([write_and_read().await, write_and_read().await], [1, 1]);

    handle.replace(policies("tags = ['row']"));
    assert_eq!(route().mode(), Mode::On);
    get(&app, "/page").await.is("4", "stored");
    handle.replace(policies("mode = 'off'"));
    assert_eq!(get(&app, "/page").await.header("cache-status"), "");
}
