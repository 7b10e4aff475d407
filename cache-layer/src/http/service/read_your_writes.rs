//! The layer that gives a writer its position in the purge log, and catches up to one that comes back.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::{BoxFuture, Either, join_all};
use http::header::SET_COOKIE;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use tokio::time::Instant;
use tower::{Layer, Service};

use crate::Cache;
use crate::backend::Position;
use crate::core::Mode;
use crate::engine::Engine;
use crate::guard::Outside;
use crate::http::request::position;
use crate::modes::Modes;
use crate::purge::FollowerState;

/// Nodes follow within 250 ms, so this is for outages. A CDN may pass requests with a cookie meanwhile.
const COOKIE_SECONDS: u32 = 300;

/// # Reading your own writes
impl Cache {
    /// A layer that keeps a client who has written from getting an older answer on another node. Put it
    /// around the whole router, outside every cache layer.
    ///
    /// The response to a request with an unsafe method, such as `POST`, gets a `Cache-Position` header.
    /// When a request brings that back, in the same header or a [cookie](ReadYourWritesLayer::cookie),
    /// a node that is behind first reads the purge log. That covers responses and values alike.
    ///
    /// ```
    /// # use {axum::Router, cache_layer::Cache};
    /// # let (cache, routes) = (Cache::builder().build()?, Router::new());
    /// let app: Router = routes.layer(cache.read_your_writes().cookie("cache-position"));
    /// # Ok::<(), cache_layer::BuildError>(())
    /// ```
    ///
    /// The position covers the hard purges and [`set`](Self::set)s that were made before the response. A
    /// soft purge allows old answers, to the writer too. A client that writes in parallel should send all
    /// their positions, separated by commas; a browser keeps the cookie that arrives last.
    ///
    /// A position is not secret and not signed. One that is forged, or from a log that has been lost,
    /// costs its request one shared round trip. Other text is ignored. While the log cannot be read, a
    /// request that is ahead of the node loads what it asks for, and other clients keep their hits.
    ///
    /// If the cache follows PostgreSQL, the position covers the commits before the response too. With no
    /// follower and no fleet, nothing can be behind, and no position is sent.
    pub fn read_your_writes(&self) -> ReadYourWritesLayer {
        ReadYourWritesLayer::new(self.engine().clone(), self.modes().clone())
    }
}

/// The layer that [`Cache::read_your_writes`] makes.
#[derive(Clone)]
#[must_use]
pub struct ReadYourWritesLayer {
    engine: Arc<Engine>,
    modes: Arc<Modes>,
    cookie: Option<Arc<str>>,
}

impl ReadYourWritesLayer {
    pub(crate) fn new(engine: Arc<Engine>, modes: Arc<Modes>) -> Self {
        Self { engine, modes, cookie: None }
    }

    /// Also sends the position as a cookie of this name, which a browser returns by itself.
    ///
    /// The layer takes it off each request, so it is never a credential or part of a key. It lasts five
    /// minutes, with `Path=/`, `HttpOnly` and `SameSite=Lax`. A name that starts with `__Host-` or
    /// `__Secure-` adds `Secure`. Services on one host need different names.
    ///
    /// # Panics
    ///
    /// If `name` is not a valid name for a cookie.
    #[track_caller]
    pub fn cookie(mut self, name: &str) -> Self {
        // Both kinds of name are HTTP's tokens.
        let is_token = http::HeaderName::from_bytes(name.as_bytes()).is_ok();
        assert!(is_token, "{name:?} is not a valid name for a cookie");
        self.cookie = Some(name.into());
        self
    }

    /// Whether this node now has the purges up to each of `unread`.
    async fn catch_up(&self, unread: &[Position]) -> bool {
        let (engine, followers) = (&self.engine, self.engine.purge_log.followers());
        let is_in_database =
            |position: &Position| followers.iter().any(|it| it.log == position.epoch);
        for follower in followers.iter().filter(|it| unread.iter().any(|p| p.epoch == it.log)) {
            if !engine.catch_up_with(follower).await {
                return false;
            }
        }
        unread.iter().all(is_in_database) || engine.check_purges().await
    }

    /// What a client must carry after a write. `unread` is what it brought that this node has not reached.
    async fn positions(&self, status: StatusCode, unread: &[Position]) -> Vec<Position> {
        let (engine, followers) = (&self.engine, self.engine.purge_log.followers());
        let in_databases = followers.iter().map(|it| self.position_in(it, status, unread));
        let mut positions = Vec::from_iter(join_all(in_databases).await.into_iter().flatten());
        if let Some(fleet) = engine.shared_fleet() {
            let is_in_fleet =
                |position: &Position| followers.iter().all(|it| it.log != position.epoch);
            let delivered = if unread.iter().any(is_in_fleet) {
                None
            } else {
                fleet.delivered_position().await
            };
            positions.push(delivered.unwrap_or(Position::UNREACHABLE));
        }
        positions
    }

    /// Waits for the write's purges, which serves a client that carries nothing on this node at least.
    async fn position_in(
        &self,
        follower: &FollowerState,
        status: StatusCode,
        unread: &[Position],
    ) -> Option<Position> {
        let (now, epoch) = (Instant::now(), follower.log);
        if self.engine.catch_up_with(follower).await && self.engine.shared_fleet().is_some() {
            // The fleet's position covers them, and is cheaper for another node to reach.
            return None;
        }
        match follower.end_after(now).await {
            Some(number) => Some(Position { epoch, number }),
            // A write that failed with the database down must not cost its client the stale pages.
            None if status.as_u16() >= 400 => {
                unread.iter().copied().filter(|it| it.epoch == epoch).max_by_key(|it| it.number)
            }
            None => Some(Position { epoch, number: u64::MAX }),
        }
    }

    fn send(&self, positions: &[Position], headers: &mut HeaderMap) {
        if positions.is_empty() {
            return;
        }
        let text = position::text(positions);
        let cookie = self.cookie.as_deref().map(|name| {
            let is_secure = name.starts_with("__Host-") || name.starts_with("__Secure-");
            let secure = if is_secure { "; Secure" } else { "" };
            format!(
                "{name}={text}; Max-Age={COOKIE_SECONDS}; Path=/; HttpOnly; SameSite=Lax{secure}"
            )
        });
        if let Some(Ok(cookie)) = cookie.map(HeaderValue::try_from) {
            headers.append(SET_COOKIE, cookie);
        }
        if let Ok(text) = HeaderValue::try_from(text) {
            headers.insert(&position::HEADER, text);
        }
    }
}

impl fmt::Debug for ReadYourWritesLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadYourWritesLayer").field("cookie", &self.cookie).finish_non_exhaustive()
    }
}

/// A `POST` that was answered from the cache, as a search may be, has written nothing.
fn is_hit(headers: &HeaderMap) -> bool {
    let mut lines = headers.get_all("cache-status").iter().filter_map(|line| line.to_str().ok());
    lines.any(|line| line.split([';', ',']).any(|parameter| parameter.trim() == "hit"))
}

impl<S> Layer<S> for ReadYourWritesLayer {
    type Service = ReadYourWritesService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        ReadYourWritesService { inner, layer: Arc::new(self.clone()) }
    }
}

/// The service that [`ReadYourWritesLayer`] makes.
#[derive(Clone, Debug)]
pub struct ReadYourWritesService<S> {
    inner: S,
    layer: Arc<ReadYourWritesLayer>,
}

impl<S, ReqBody, ResBody> Service<Request<ReqBody>> for ReadYourWritesService<S>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    ReqBody: Send + 'static,
    ResBody: Send,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = ReadYourWritesFuture<S::Future>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<ReqBody>) -> Self::Future {
        let (engine, cookie) = (&self.layer.engine, self.layer.cookie.as_deref());
        let is_unread =
            |it: &Position| !engine.has_read(*it) && self.layer.modes.cache_mode() == Mode::On;
        let mut unread =
            Vec::from_iter(position::carried(request.headers(), cookie).filter(is_unread));
        if let Some(name) = cookie {
            position::remove_cookie(request.headers_mut(), name);
        }
        let is_write = !request.method().is_safe();
        // A request is no load, so a tracked pool charges its statements only to the loads that it begins.
        let mark = engine.limit.running.mark(!is_write);
        if unread.is_empty() && !is_write {
            let inner = Outside::new(mark, Either::Left(self.inner.call(request)));
            return ReadYourWritesFuture { inner };
        }

        // The clone stays here, since it is the original that is ready.
        let (clone, layer) = (self.inner.clone(), self.layer.clone());
        let mut inner = std::mem::replace(&mut self.inner, clone);
        let future = async move {
            let answer = async move { inner.call(request).await };
            let mut response = if unread.is_empty() || layer.catch_up(&unread).await {
                unread.clear();
                answer.await?
            } else {
                layer.engine.behind.scope(answer).await?
            };
            if is_write && !is_hit(response.headers()) {
                let positions = layer.positions(response.status(), &unread).await;
                layer.send(&positions, response.headers_mut());
            }
            Ok(response)
        };
        ReadYourWritesFuture { inner: Outside::new(mark, Either::Right(Box::pin(future))) }
    }
}

pin_project_lite::pin_project! {
    /// The future of a [`ReadYourWritesService`]. It is not boxed for a read that need not wait.
    #[must_use = "futures do nothing unless polled"]
    pub struct ReadYourWritesFuture<F: Future> {
        #[pin]
        inner: Outside<Either<F, BoxFuture<'static, F::Output>>>,
    }
}

impl<F: Future> Future for ReadYourWritesFuture<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        self.project().inner.poll(cx)
    }
}

impl<F: Future> fmt::Debug for ReadYourWritesFuture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadYourWritesFuture").finish_non_exhaustive()
    }
}
