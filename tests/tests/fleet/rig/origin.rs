//! The database that a fleet protects.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use cache_layer_tests::eventually;
use http::{HeaderMap, StatusCode, Uri};
use tokio::sync::watch;

#[derive(Default)]
struct State {
    version: u32,
    status: StatusCode,
    headers: HeaderMap,
    delay: Duration,
    loads: HashMap<String, usize>,
    running: usize,
    peak: usize,
}

/// Answers every path with `v` and the version that it had when the load began, then the
/// request's language if it has one.
#[derive(Clone, Default)]
pub struct Origin {
    state: Arc<Mutex<State>>,
    held: watch::Sender<bool>,
}

impl Origin {
    pub async fn answer(self, uri: Uri, request: HeaderMap) -> Response {
        let (mut body, delay) = self.with(|state| {
            *state.loads.entry(uri.path().to_owned()).or_default() += 1;
            state.running += 1;
            state.peak = state.peak.max(state.running);
            (format!("v{}", state.version), state.delay)
        });
        let _running = Running(&self);
        self.held.subscribe().wait_for(|held| !held).await.unwrap();
        tokio::time::sleep(delay).await;
        if let Some(language) = request.get("accept-language") {
            body = format!("{body} {}", language.to_str().unwrap());
        }
        self.with(|state| (state.status, state.headers.clone(), body).into_response())
    }

    /// Commits a change, and returns the body that loads now give.
    pub fn write(&self) -> String {
        self.with(|state| {
            state.version += 1;
            format!("v{}", state.version)
        })
    }

    /// Makes loads wait for [`Origin::release`].
    pub fn hold(&self) {
        self.held.send_replace(true);
    }

    pub fn release(&self) {
        self.held.send_replace(false);
    }

    pub fn set_status(&self, status: StatusCode) {
        self.with(|state| state.status = status);
    }

    pub fn set_header(&self, name: &'static str, value: &str) {
        self.with(|state| state.headers.insert(name, value.parse().unwrap()));
    }

    pub fn set_delay(&self, delay: Duration) {
        self.with(|state| state.delay = delay);
    }

    pub fn loads(&self, path: &str) -> usize {
        self.with(|state| state.loads.get(path).copied().unwrap_or(0))
    }

    pub fn all_loads(&self) -> usize {
        self.with(|state| state.loads.values().sum())
    }

    pub fn running(&self) -> usize {
        self.with(|state| state.running)
    }

    pub async fn until_running(&self, loads: usize) {
        eventually(&format!("{loads} loads run"), async || self.running() >= loads).await;
    }

    /// The most loads that ran at once since the last call.
    pub fn take_peak(&self) -> usize {
        self.with(|state| std::mem::replace(&mut state.peak, state.running))
    }

    fn with<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        change(&mut self.state.lock().unwrap())
    }
}

struct Running<'a>(&'a Origin);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.with(|state| state.running -= 1);
    }
}
