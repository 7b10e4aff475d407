//! The clients, which check every answer.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use http::{Request, StatusCode};
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::time::{sleep, timeout};

use crate::service::{USER, page};
use crate::{ITEMS, NODES};

const HUNG: Duration = Duration::from_secs(30);

/// Far more than the promised 250 ms, since a busy machine can starve a node for a while.
const FOLLOW: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Notes {
    pub counts: BTreeMap<&'static str, u64>,
    pub violations: u64,
    pub slowest: Duration,
    /// For each node, how often it has been killed or started. It is up while that is even.
    pub lives: [u32; NODES],
    /// When the latest fault ended. `None` during one.
    pub calm_since: Option<Instant>,
    /// By node, life and item: the version whose purge has returned there.
    purged: HashMap<(usize, u32, u32), i64>,
    /// By item: versions whose purge reached Redis, and when their writes began and ended.
    delivered: HashMap<u32, Vec<(i64, Instant, Instant)>>,
}

impl Notes {
    pub fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }
}

#[derive(Clone)]
pub struct Clients {
    http: Client<HttpConnector, String>,
    ports: [u16; NODES],
    notes: Arc<Mutex<Notes>>,
}

impl Clients {
    pub fn new(ports: [u16; NODES]) -> Self {
        let http = Client::builder(TokioExecutor::new()).pool_max_idle_per_host(4).build_http();
        Self { http, ports, notes: Arc::default() }
    }

    pub fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().expect("no client has panicked")
    }

    pub async fn send(&self, node: usize, path: &str, user: &str) -> Result<String, String> {
        let method = if path.starts_with("/write") { "POST" } else { "GET" };
        let uri = format!("http://127.0.0.1:{}{path}", self.ports[node]);
        let request = Request::builder().method(method).uri(uri).header(USER, user);
        let response = self.http.request(request.body(String::new()).expect("a request")).await;
        let (head, body) = response.map_err(|error| format!("{error:?}"))?.into_parts();
        let body = body.collect().await.map_err(|error| format!("{error:?}"))?.to_bytes();
        match head.status {
            StatusCode::OK => Ok(String::from_utf8_lossy(&body).into()),
            _ => Err(format!("{head:?}")),
        }
    }

    pub async fn run(self, until: Instant) {
        while Instant::now() < until {
            sleep(Duration::from_millis(fastrand::u64(..400))).await;
            let (node, item) = (fastrand::usize(..NODES), fastrand::u32(..ITEMS));
            let path = match fastrand::u8(..100) {
                0..2 => format!("/write/{item}"),
                2..40 => format!("/lasting/{item}"),
                40..60 => format!("/brief/{item}"),
                60..75 => format!("/mine/{item}"),
                _ => format!("/brief/{item}?tail={}", fastrand::u64(..)),
            };
            // A writer reads its own write at once, which is when an old value is likeliest.
            let next = path.starts_with("/write").then(|| format!("/lasting/{item}"));
            for path in [path].into_iter().chain(next) {
                if let Err(why) = self.visit(node, item, &path).await {
                    eprintln!("node {node}, {path}: {why}");
                    self.notes().violations += 1;
                }
            }
        }
    }

    async fn visit(&self, node: usize, item: u32, path: &str) -> Result<(), String> {
        let (life, purged) = {
            let notes = self.notes();
            let life = notes.lives[node];
            (life, notes.purged.get(&(node, life, item)).copied().unwrap_or(0))
        };
        let (began, user) = (Instant::now(), format!("user{}", fastrand::u8(..4)));
        let hangs_up = fastrand::u8(..50) == 0;
        let patience = if hangs_up { Duration::from_millis(20) } else { HUNG };
        let answer = timeout(patience, self.send(node, path, &user)).await;

        let mut notes = self.notes();
        notes.slowest = notes.slowest.max(began.elapsed());
        let was_killed = life % 2 == 1 || life != notes.lives[node];
        notes.count(match &answer {
            Err(_) => "hang-ups",
            Ok(Err(_)) => "requests to a killed node",
            Ok(Ok(_)) if path.starts_with("/write") => "writes",
            Ok(Ok(_)) => "reads",
        });
        let body = match answer {
            Err(_) if hangs_up => return Ok(()),
            Err(_) => return Err("the request hung".into()),
            Ok(Err(_)) if was_killed => return Ok(()),
            Ok(body) => body?,
        };
        let version = body.split(' ').next().and_then(|version| version.parse().ok());
        let version: i64 = version.ok_or_else(|| format!("a wrong body: {body}"))?;

        if path.starts_with("/write") {
            let known = notes.purged.entry((node, life, item)).or_default();
            *known = version.max(*known);
            if body.ends_with("true") {
                notes.delivered.entry(item).or_default().push((version, began, Instant::now()));
            }
            return Ok(());
        }
        if body != page(path, if path.starts_with("/mine") { &user } else { "" }, version) {
            return Err(format!("a wrong body for {user}: {body}"));
        }
        let binds = |&&(_, from, until): &&(i64, Instant, Instant)| {
            notes.calm_since.is_some_and(|calm| calm < from) && until + FOLLOW < began
        };
        let elsewhere = notes.delivered.get(&item).and_then(|writes| writes.iter().rfind(binds));
        match purged.max(elsewhere.map_or(0, |write| write.0)) {
            least if version < least => Err(format!("version {version} after {least}'s purge")),
            _ => Ok(()),
        }
    }
}
