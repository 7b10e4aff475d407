//! An origin that numbers its answers, and that a test can slow down or break.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use axum::extract::State;
use axum::response::{AppendHeaders, IntoResponse, Response};
use http::{HeaderMap, StatusCode, Uri};

#[derive(Clone, Default)]
pub struct Origin(Arc<Mutex<Desk>>);

#[derive(Default)]
pub struct Desk {
    pub calls: usize,
    pub status: StatusCode,
    pub headers: Vec<(&'static str, &'static str)>,
    pub delay: Duration,
    pub last_uri: String,
    pub last_headers: HeaderMap,
}

impl Origin {
    pub fn desk(&self) -> MutexGuard<'_, Desk> {
        self.0.lock().unwrap()
    }

    pub fn calls(&self) -> usize {
        self.desk().calls
    }

    /// Counts a call, takes the delay, and returns the call's number.
    pub async fn call(&self) -> usize {
        let (number, delay) = {
            let mut desk = self.desk();
            desk.calls += 1;
            (desk.calls, desk.delay)
        };
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        number
    }
}

/// A handler whose body is the number of the call.
pub async fn page(State(origin): State<Origin>, uri: Uri, headers: HeaderMap) -> Response {
    let number = origin.call().await;
    let mut desk = origin.desk();
    (desk.last_uri, desk.last_headers) = (uri.to_string(), headers);
    (desk.status, AppendHeaders(desk.headers.clone()), number.to_string()).into_response()
}
