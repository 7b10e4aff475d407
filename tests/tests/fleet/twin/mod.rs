//! The API of the recipe for signed-in users, on three nodes beside its uncached twin.

mod blog;
mod cached;
mod plain;

use std::sync::Arc;

use axum::Router;
use axum::body::to_bytes;
use cache_layer::{Cache, Reach};
use cache_layer_tests::{Redis, eventually};
use fastrand::Rng;
use http::{HeaderMap, Request, StatusCode};
use tokio::task::JoinSet;
use tower::ServiceExt;

use self::blog::Db;
use crate::rig::{Answer, settings};

const USERS: u8 = 3;
const SLUGS: [&str; 7] = ["axum", "Axum", "redis", "REDIS", "sql", "tokio", "tower"];

#[derive(Clone, Debug)]
struct Call {
    method: &'static str,
    path: String,
    user: Option<u8>,
    body: String,
}

impl Call {
    fn read(random: &mut Rng) -> Self {
        let slug = random.choice(SLUGS).filter(|_| random.bool());
        let path = slug.map_or("/articles".into(), |slug| format!("/articles/{slug}"));
        let user = Some(random.u8(..=USERS)).filter(|&id| id > 0);
        Self { method: "GET", path, user, body: String::new() }
    }

    fn write(random: &mut Rng) -> Self {
        let (slug, text) = (random.choice(SLUGS).unwrap(), random.u32(..).to_string());
        let (method, path, body) = match random.u8(..12) {
            0 => ("DELETE", "/articles".into(), String::new()),
            1..=2 => ("PUT", "/name".into(), text),
            3..=5 => ("POST", "/articles".into(), slug.into()),
            6..=8 => ("PUT", format!("/articles/{slug}"), text),
            _ => ("POST", format!("/articles/{slug}/favourite"), String::new()),
        };
        Self { method, path, user: Some(random.u8(1..=USERS)), body }
    }

    async fn send(&self, router: &Router, mut headers: HeaderMap) -> Answer {
        headers.extend(self.user.map(|id| (http::header::AUTHORIZATION, u16::from(id).into())));
        let request = Request::builder().method(self.method).uri(&self.path);
        let mut request = request.body(self.body.clone()).unwrap();
        *request.headers_mut() = headers;
        let (head, body) = router.clone().oneshot(request).await.unwrap().into_parts();
        let body = String::from_utf8(to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
        Answer { status: head.status, headers: head.headers, body }
    }
}

/// A node reads the log whenever it writes to it.
async fn until_purges_arrive(from: &Cache, caches: &[Cache]) {
    for cache in [from].into_iter().chain(caches) {
        let is_done = async || cache.invalidate_tag("probe").await == Reach::Everywhere;
        eventually("the node reaches Redis", is_done).await;
    }
}

/// Keeps loads in flight while the writes go on.
async fn read_for_ever(nodes: Arc<[Router]>, mut random: Rng) {
    loop {
        let read = Call::read(&mut random);
        let answer = read.send(random.choice(&*nodes).unwrap(), HeaderMap::new()).await;
        assert!(matches!(answer.status.as_u16(), 200 | 404), "{read:?}: {answer:?}");
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
    }
}

async fn run(seed: u64, writes: usize) {
    let (redis, db, mut random) = (Redis::start(), Db::default(), Rng::with_seed(seed));
    let caches = [(); 3].map(|()| settings(&redis.url()).build().unwrap());
    let nodes = Arc::from_iter(caches.iter().map(|it| cached::router(db.clone(), it.clone())));
    let twin = plain::router(Db::default());
    until_purges_arrive(&caches[0], &caches).await;
    let mut readers =
        JoinSet::from_iter([(); 2].map(|()| read_for_ever(Arc::clone(&nodes), random.fork())));

    let (mut compared, mut hits, mut missing) = (0, 0, 0);
    let mut compare = async |step: usize, call: &Call, node: usize, headers| {
        let answer = call.send(&nodes[node], headers).await;
        let expected = call.send(&twin, HeaderMap::new()).await;
        assert_eq!(
            (answer.status, &answer.body),
            (expected.status, &expected.body),
            "seed {seed}, step {step}, node {node}: {call:?} got {:?}",
            answer.headers
        );
        compared += 1;
        hits += usize::from(answer.is_hit());
        missing += usize::from(answer.is_hit() && answer.status == StatusCode::NOT_FOUND);
        answer
    };
    for step in 0..writes {
        let (write, node) = (Call::write(&mut random), random.usize(..3));
        let written = compare(step, &write, node, HeaderMap::new()).await;

        // The writer need not wait, on any node.
        let cookie = written.header("set-cookie").split(';').next().unwrap();
        let headers = HeaderMap::from_iter([(http::header::COOKIE, cookie.parse().unwrap())]);
        let own = Call { user: write.user, ..Call::read(&mut random) };
        compare(step, &own, random.usize(..3), headers).await;

        until_purges_arrive(&caches[node], &caches).await;
        for _ in 0..6 {
            compare(step, &Call::read(&mut random), random.usize(..3), HeaderMap::new()).await;
        }
    }
    assert!(readers.try_join_next().is_none(), "a reader has failed");
    println!("seed {seed}: {compared} answers agree, of which {hits} were hits");
    assert!(hits > writes / 2 && missing > 0, "too little was cached: {hits} and {missing}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_answer_differs_from_the_twins_once_its_purge_has_arrived() {
    run(1, 80).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it takes minutes"]
async fn nor_does_one_in_a_long_run() {
    for seed in 2..12 {
        run(seed, 500).await;
    }
}

#[test]
fn the_recipe_is_the_difference_between_the_twins_and_adds_under_30_lines() {
    let recipe = include_str!("../../../../docs/recipes/purging.md");
    let diff = recipe.lines().skip_while(|line| *line != "```diff").skip(1);
    let diff = Vec::from_iter(diff.take_while(|line| *line != "```"));
    for (source, other_side) in [(include_str!("plain.rs"), '+'), (include_str!("cached.rs"), '-')]
    {
        let side = diff.iter().filter(|line| !line.starts_with(other_side));
        let side = String::from_iter(side.map(|line| format!("{}\n", line.get(1..).unwrap_or(""))));
        let (_imports, code) = source.split_once("View};\n").unwrap();
        assert_eq!(side.trim(), code.trim());
    }
    assert!(diff.iter().filter(|line| line.starts_with('+')).count() < 30);
}
