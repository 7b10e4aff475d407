//! A scripted origin behind the layer, and a client for it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use cache_layer::{Cache, Policy};
use futures_util::future::join_all;
use http::request::Parts;
use http::{HeaderMap, HeaderName};
use http_body_util::BodyExt;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tower::ServiceExt;

pub const QUERY: Duration = ms(380);

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// A TTL that ends exactly when it says.
pub fn exact(seconds: u64) -> Policy {
    Policy::ttl(secs(seconds)).jitter(false).early_refresh(false)
}

pub fn cache() -> Cache {
    Cache::builder().build().unwrap()
}

pub fn headers(lines: &str) -> HeaderMap {
    let fields = lines.lines().filter_map(|line| line.split_once(": "));
    let mut headers = HeaderMap::new();
    for (name, value) in fields {
        headers.append(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
    }
    headers
}

pub fn reply(status: u16, lines: &str, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status.try_into().unwrap();
    *response.headers_mut() = headers(lines);
    response
}

/// One request as the origin saw it. `number` counts from 1.
#[derive(Clone)]
pub struct Call {
    pub number: usize,
    pub request: Parts,
}

impl Call {
    pub fn header(&self, name: &str) -> String {
        self.request.headers.get(name).map_or("-", |value| value.to_str().unwrap()).into()
    }

    pub fn version(&self) -> String {
        format!("v{}", self.number)
    }
}

#[derive(Default)]
struct Record {
    calls: Vec<Call>,
    peak: usize,
    running: Arc<()>,
}

#[derive(Clone)]
pub struct Shop {
    pub cache: Cache,
    pub app: Router,
    record: Arc<Mutex<Record>>,
}

impl Shop {
    /// An origin that takes `QUERY` to answer with the number of the call.
    pub fn versioned(policy: Policy) -> Self {
        Self::slow(policy, |call| call.version())
    }

    pub fn slow<R: IntoResponse + 'static>(policy: Policy, script: fn(Call) -> R) -> Self {
        Self::slow_on(cache(), policy, script)
    }

    pub fn slow_on<R: IntoResponse + 'static>(
        cache: Cache,
        policy: Policy,
        script: fn(Call) -> R,
    ) -> Self {
        Self::new(cache, policy, move |call| async move {
            sleep(QUERY).await;
            script(call)
        })
    }

    pub fn new<F, Fut>(cache: Cache, policy: Policy, script: F) -> Self
    where
        F: Fn(Call) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output: IntoResponse> + Send,
    {
        let record = Arc::<Mutex<Record>>::default();
        let noted = record.clone();
        let handler = any(move |request: Request| async move {
            let (call, _running) = {
                let mut record = noted.lock().unwrap();
                let call = Call { number: record.calls.len() + 1, request: request.into_parts().0 };
                record.calls.push(call.clone());
                record.peak = record.peak.max(Arc::strong_count(&record.running));
                (call, record.running.clone())
            };
            script(call).await.into_response()
        });
        let app = Router::new().route("/top", handler.clone()).route("/item/{id}", handler);
        Self { app: app.route_layer(cache.layer(policy)), cache, record }
    }

    pub fn calls(&self) -> usize {
        self.record.lock().unwrap().calls.len()
    }

    pub fn call(&self, number: usize) -> Call {
        self.record.lock().unwrap().calls[number - 1].clone()
    }

    /// The most calls that ran at once.
    pub fn peak(&self) -> usize {
        self.record.lock().unwrap().peak
    }

    /// Sends a request such as `"GET /top\naccept: */*"`.
    pub async fn ask(&self, head: &str) -> Answer {
        ask(&self.app, head).await
    }

    pub async fn get(&self, target: &str) -> Answer {
        self.ask(&format!("GET {target}")).await
    }

    pub async fn top(&self) -> String {
        self.get("/top").await.text
    }

    /// Sends a request from a task of its own, and lets it get as far as it can.
    pub async fn begin(&self, head: &str) -> JoinHandle<Answer> {
        let (shop, head) = (self.clone(), head.to_owned());
        let task = tokio::spawn(async move { shop.ask(&head).await });
        sleep(ms(1)).await;
        task
    }

    pub async fn herd(&self, size: usize, head: impl Fn(usize) -> String) -> Vec<Answer> {
        let ask = |index| {
            let (shop, head) = (self.clone(), head(index));
            tokio::spawn(async move { shop.ask(&head).await })
        };
        join_all((0..size).map(ask)).await.into_iter().map(Result::unwrap).collect()
    }

    pub async fn herd_on_top(&self, size: usize) -> Vec<Answer> {
        self.herd(size, |_| "GET /top".into()).await
    }
}

pub fn request(head: &str) -> Request {
    let (first, lines) = head.split_once('\n').unwrap_or((head, ""));
    let (method, target) = first.split_once(' ').unwrap();
    let mut request = Request::builder().method(method).uri(target).body(Body::empty()).unwrap();
    *request.headers_mut() = headers(lines);
    request.headers_mut().entry("host").or_insert("shop.test".parse().unwrap());
    request
}

pub async fn ask(app: &Router, head: &str) -> Answer {
    let began = Instant::now();
    let (head, body) = app.clone().oneshot(request(head)).await.unwrap().into_parts();
    let body = body.collect().await.map(|body| body.to_bytes());
    let text = body.map_or("(broken)".into(), |body| String::from_utf8_lossy(&body).into());
    Answer { status: head.status.as_u16(), headers: head.headers, text, took: began.elapsed() }
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    pub took: Duration,
}

impl Answer {
    pub fn header(&self, name: &str) -> String {
        let lines: Vec<_> =
            self.headers.get_all(name).iter().map(|line| line.to_str().unwrap()).collect();
        lines.join(", ")
    }

    pub fn cache_status(&self) -> String {
        self.header("cache-status")
    }

    pub fn is(&self, status: u16, text: &str) -> bool {
        self.status == status && self.text == text
    }
}
