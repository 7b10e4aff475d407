//! Filling the cache before traffic does, by sending the application's own router plain requests.

use std::collections::HashSet;
use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::ConnectInfo;
use futures_util::{FutureExt, StreamExt, stream};
use http::header::HOST;
use http::{Request, Uri};
use serde::{Deserialize, Serialize};
use tokio::time::{MissedTickBehavior, interval, sleep};
use tokio_util::sync::{CancellationToken, DropGuard};
use tower::ServiceExt;

use crate::backend::{Fleet, Health};
use crate::core::{Key, LASTING};
use crate::http::request::key::read_url;
use crate::http::response::cached::CachedResponse;
use crate::{Cache, Policy};

const RATE: NonZeroU32 = NonZeroU32::new(50).unwrap();

/// Few enough to leave most of the origin limit to real requests.
const AT_ONCE: usize = 8;

/// Between looks at which URLs are popular, and how long their list is kept.
const REMEMBER_EVERY: Duration = Duration::from_secs(10);
const REMEMBER_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

/// How long readiness waits for a backend that has failed, which leaves time for two more
/// attempts to join it.
const LIST_WAIT: Duration = Duration::from_secs(3);
const LIST_POLL: Duration = Duration::from_millis(50);

/// Not the loopback address, which handlers may trust.
const NO_CLIENT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

/// The only headers that are remembered. They choose a variant, and cannot be credentials.
const NEGOTIATION: [&str; 3] = ["accept", "accept-encoding", "accept-language"];

impl Cache {
    /// Prepares a warm-up, which sends `GET` requests for `host` through the finished `router`.
    ///
    /// `host` is part of every key, so it must be what clients send, with its port if any.
    ///
    /// The requests have a `ConnectInfo<SocketAddr>` of `0.0.0.0:0`. For another address, or another
    /// type, pass `router.layer(Extension(ConnectInfo(yours)))`.
    ///
    /// ```
    /// # use {axum::Router, cache_layer::Cache};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let (cache, app) = (Cache::builder().build()?, Router::new());
    /// let warm_up = cache
    ///     .warm_up(app.clone(), "shop.example")
    ///     .urls(["/products/top".parse()?])
    ///     .popular(1000)
    ///     .start();
    /// warm_up.ready().await;
    /// # Ok(()) }
    /// ```
    pub fn warm_up(&self, router: Router, host: impl Into<String>) -> WarmUpBuilder {
        WarmUpBuilder {
            cache: self.clone(),
            router,
            host: host.into(),
            listed: Vec::new(),
            popular: 0,
            rate: RATE,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Visitor {
    target: String,
    headers: Vec<(String, String)>,
}

/// A warm-up that [`Cache::warm_up`] has prepared.
#[derive(Debug)]
#[must_use = "a warm-up does nothing until it is started"]
pub struct WarmUpBuilder {
    cache: Cache,
    router: Router,
    host: String,
    listed: Vec<Visitor>,
    popular: usize,
    rate: NonZeroU32,
}

impl WarmUpBuilder {
    /// Requests these URLs first, in this order.
    ///
    /// They have no header but `Host`, so only the plain variant of a compressed response is warmed.
    pub fn urls(mut self, urls: impl IntoIterator<Item = Uri>) -> Self {
        let visit = |url: Uri| Visitor {
            target: crate::http::request::target::path_and_query(&url).into(),
            headers: Vec::new(),
        };
        self.listed.extend(urls.into_iter().map(visit));
        self
    }

    /// Remembers up to this many of the most popular URLs in Redis or on disk, and requests them,
    /// hottest first, after the listed ones. The list is saved every ten seconds and at
    /// [shutdown](Cache::shutdown), and outlives a new [version](crate::CacheBuilder::version).
    ///
    /// The warm-up waits until the list can be read. If the backend is still away after three
    /// seconds, it goes ahead without, and requests the popular URLs when that returns.
    ///
    /// Only responses that are keyed by URL alone are remembered, and no credential header is. A secret
    /// in a query string would be, so keep secrets out of those.
    ///
    /// The list holds this host's URLs that answered 200, with `Accept`, `Accept-Encoding` and
    /// `Accept-Language` where they vary, and no URL over 1 KiB. The latest node's list wins, and is kept
    /// for a week or until [`invalidate_all`](Cache::invalidate_all).
    pub fn popular(mut self, urls: usize) -> Self {
        self.popular = urls;
        self
    }

    /// The most requests a second. The default is 50, and no more than eight run at once.
    pub fn rate(mut self, per_second: NonZeroU32) -> Self {
        self.rate = per_second;
        self
    }

    /// Starts it in the background. With Redis it runs again whenever Redis comes back empty.
    ///
    /// With the backend, the task holds the router, and so the cache, until [`Cache::shutdown`].
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn start(self) -> WarmUp {
        let warm_up = WarmUp(Arc::default());
        // Also released if the task ends early, so that nobody waits for ever.
        let ready = warm_up.0.ready.clone().drop_guard();
        let (progress, engine) = (warm_up.0.clone(), self.cache.engine().clone());
        engine.start();
        engine.spawn_graceful(|stopping| async move {
            let mut popular = None;
            stopping.run_until_cancelled(self.run(&mut popular, &progress, ready)).await;
            if let Some(popular) = popular.filter(|_| self.popular > 0) {
                self.remember_at_shutdown(popular).await;
            }
        });
        warm_up
    }

    /// Sets `popular` once the saved list is known, and keeps it current.
    async fn run(&self, popular: &mut Option<Vec<Visitor>>, progress: &Progress, ready: DropGuard) {
        let Some(fleet) = &self.cache.engine().fleet else {
            return self.replay(&[], progress).await;
        };
        let popular = popular.insert(tokio::select! {
            biased;
            popular = self.recall(fleet) => popular,
            () = stays_away(fleet) => {
                self.replay(&[], progress).await;
                progress.ready.cancel();
                self.recall(fleet).await
            }
        });
        self.replay(popular, progress).await;
        drop(ready);
        loop {
            let emptied = fleet.emptied.notified();
            tokio::select! {
                biased;
                () = emptied => self.replay(popular, progress).await,
                never = self.keep_remembering(popular) => match never {},
            }
        }
    }

    fn list(&self) -> (String, Policy) {
        (format!("{LASTING}popular:{}", self.host), Policy::ttl(REMEMBER_FOR).name("warm-up"))
    }

    /// Waits until the backend has given the saved list, or said that there is none.
    async fn recall(&self, fleet: &Fleet) -> Vec<Visitor> {
        let ((key, policy), engine) = (self.list(), self.cache.engine().clone());
        // This also runs when the backend could not be asked, and then no empty list may be kept.
        let none = async move || match engine.fleet.as_deref().map(Fleet::health) {
            Some(Health::Up) => Ok(Vec::<Visitor>::new()),
            _ => Err(()),
        };
        while self.popular > 0 && fleet.health() != Health::Gone {
            if fleet.health() == Health::Up
                && let Ok(mut visits) = self.cache.get_or_load(&key, &policy, none.clone()).await
            {
                visits.truncate(self.popular);
                return visits;
            }
            sleep(LIST_POLL).await;
        }
        Vec::new()
    }

    async fn keep_remembering(&self, popular: &mut Vec<Visitor>) -> Infallible {
        if self.popular == 0 {
            return std::future::pending().await;
        }
        let mut saved = false;
        loop {
            sleep(REMEMBER_EVERY).await;
            let hottest = self.hottest().await;
            let is_news = !saved || hottest != *popular;
            if is_news && !hottest.is_empty() {
                let (key, policy) = self.list();
                *popular = hottest;
                saved =
                    self.cache.set(key, &policy, popular.clone()).await == crate::Reach::Everywhere;
            }
        }
    }

    /// A node that ran only briefly has seen few URLs, so the earlier ones fill the rest of the list.
    async fn remember_at_shutdown(&self, earlier: Vec<Visitor>) {
        let mut list = self.hottest().await;
        // While the backend is away, this would only queue a purge of the list that it has.
        let is_up = self.cache.engine().fleet.as_deref().map(Fleet::health) == Some(Health::Up);
        if is_up && !list.is_empty() {
            let listed: HashSet<_> = list.iter().cloned().collect();
            list.extend(earlier.into_iter().filter(|visit| !listed.contains(visit)));
            list.truncate(self.popular);
            let (key, policy) = self.list();
            self.cache.set(key, &policy, list).await;
        }
    }

    async fn hottest(&self) -> Vec<Visitor> {
        let mut ranked = Vec::new();
        let keep_hottest = |ranked: &mut Vec<(u32, Key)>| {
            ranked.sort_by(|a, b| b.0.cmp(&a.0).then_with(|| a.1.bytes().cmp(b.1.bytes())));
            ranked.truncate(self.popular);
        };
        for entry in self.cache.engine().store.iter() {
            if entry.popularity() > 0
                && entry.value::<CachedResponse>().is_some_and(|stored| stored.replayable)
                && self.visit(&entry.key).is_some()
            {
                ranked.push((entry.popularity(), entry.key.clone()));
            }
            if ranked.len() > self.popular.saturating_mul(2) {
                keep_hottest(&mut ranked);
            }
            tokio::task::consume_budget().await;
        }
        keep_hottest(&mut ranked);
        ranked.iter().filter_map(|(_, key)| self.visit(key)).collect()
    }

    /// The request that leads to `key`, if it is for this host and needs no other header than those of
    /// negotiation.
    fn visit(&self, key: &Key) -> Option<Visitor> {
        let is_here = |(host, _): &(&str, _)| host.is_empty() || *host == self.host;
        let (_, target) = read_url(key.bytes()).filter(is_here)?;
        let text = |field: Option<&[u8]>| String::from_utf8(field?.to_vec()).ok();
        let (mut variant, mut headers) =
            (Key::fields(&key.bytes()[key.base_bytes().len()..]), Vec::new());
        while let (Some(name), Some(value)) = (variant.next(), variant.next()) {
            if let Some(value) = text(value) {
                headers.push((text(name).filter(|name| NEGOTIATION.contains(&&**name))?, value));
            }
        }
        Some(Visitor { target: target.into(), headers })
    }

    async fn replay(&self, popular: &[Visitor], progress: &Progress) {
        let visits: Vec<&Visitor> = self
            .listed
            .iter()
            .chain(popular.iter().filter(|visit| !self.listed.contains(visit)))
            .filter(|_| self.cache.mode() != crate::Mode::Off)
            .collect();
        progress.done.store(0, Relaxed);
        progress.total.store(visits.len(), Relaxed);
        let mut pace =
            interval((Duration::from_secs(1) / self.rate.get()).max(Duration::from_nanos(1)));
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (pace, failed) = (tokio::sync::Mutex::new(pace), AtomicUsize::new(0));
        let visiting = stream::iter(visits).for_each_concurrent(AT_ONCE, |visit| async {
            pace.lock().await.tick().await;
            failed.fetch_add((!self.request(visit).await).into(), Relaxed);
            progress.done.fetch_add(1, Relaxed);
        });
        visiting.await;
        if let failed @ 1.. = failed.into_inner() {
            tracing::warn!(
                failed,
                host = self.host,
                "some requests of the warm-up failed or got an error status"
            );
        }
    }

    /// Returns whether it was served.
    async fn request(&self, visit: &Visitor) -> bool {
        let request =
            Request::get(&visit.target).header(HOST, &self.host).extension(ConnectInfo(NO_CLIENT));
        let request = visit
            .headers
            .iter()
            .fold(request, |request, (name, value)| request.header(name, value));
        let Ok(request) = request.body(Body::empty()) else { return false };
        let asking = AssertUnwindSafe(self.router.clone().oneshot(request)).catch_unwind();
        matches!(asking.await, Ok(Ok(response)) if response.status().as_u16() < 400)
    }
}

async fn stays_away(fleet: &Fleet) {
    sleep(LIST_WAIT).await;
    // The first attempt to join has deadlines of its own.
    while fleet.health() == Health::Starting {
        sleep(LIST_POLL).await;
    }
}

/// A running warm-up, for a readiness probe. Dropping it does not stop the warm-up.
#[derive(Clone, Debug)]
pub struct WarmUp(Arc<Progress>);

#[derive(Debug, Default)]
struct Progress {
    done: AtomicUsize,
    total: AtomicUsize,
    ready: CancellationToken,
}

impl WarmUp {
    /// Waits until every request of the first run has been answered, well or not.
    pub async fn ready(&self) {
        self.0.ready.cancelled().await;
    }

    /// Whether [`ready`](Self::ready) would return at once. Once true, it stays so.
    pub fn is_ready(&self) -> bool {
        self.0.ready.is_cancelled()
    }

    /// How many requests of the latest run have been answered, and how many it has in all.
    pub fn progress(&self) -> (usize, usize) {
        (self.0.done.load(Relaxed), self.0.total.load(Relaxed))
    }
}
