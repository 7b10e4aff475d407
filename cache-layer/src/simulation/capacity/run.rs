//! Clients that keep coming whether or not they are answered, and the handler that they reach.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;

use fastrand::Rng;
use http::header::COOKIE;
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::runtime::Builder;
use tokio::time::{sleep, timeout};
use tower::{Layer, ServiceExt, service_fn};

use super::database::Database;
use super::scenario::{Kind, OUTAGE, Scenario, Spread};
use crate::core::{Clock, Millis, SECOND, duration};
use crate::engine::Engine;
use crate::simulation::headers::{READ, number};
use crate::{Cache, Policy};

pub(super) const STEP: Millis = 10;
const PATIENCE: Millis = 15 * SECOND;

/// By then the layer has dropped every call that hangs.
const AFTERMATH: Millis = 70 * SECOND;

#[derive(Default, PartialEq)]
pub(super) struct History {
    pub(super) reads: Vec<Read>,
    /// The most queries that the database had at once.
    pub(super) peak: usize,
    /// The limit as the traffic ended.
    pub(super) limit: usize,
    /// Permits and places in the queue still held once all was quiet.
    pub(super) leftovers: usize,
}

#[derive(PartialEq)]
pub(super) struct Read {
    /// It asks for a bad key or the hung route.
    pub(super) is_hostile: bool,
    pub(super) began: Millis,
    /// When the handler got it.
    pub(super) handled: Option<Millis>,
    /// When it was answered with 200.
    pub(super) served: Option<Millis>,
}

struct World {
    scenario: Scenario,
    clock: Clock,
    random: Rng,
    database: Database,
    reads: Vec<Read>,
}

pub(super) fn run(scenario: &Scenario) -> History {
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(drive(scenario))
}

async fn drive(scenario: &Scenario) -> History {
    let (mut random, clock) = (Rng::with_seed(scenario.seed), Clock::start());
    // Early refresh draws from the thread's generator.
    fastrand::seed(random.u64(..));
    let settings = Cache::builder().checked_settings(random.u64(..)).unwrap();
    let cache = Cache::from_parts(
        Engine::new(settings, None),
        Default::default(),
        Default::default(),
        Default::default(),
    );
    let world = Arc::new(Mutex::new(World {
        scenario: scenario.clone(),
        clock,
        random: random.fork(),
        database: Database::default(),
        reads: Vec::new(),
    }));
    let route = |name| {
        let world = world.clone();
        let origin = service_fn(move |request| handle(world.clone(), request));
        cache.layer(Policy::ttl(duration(2 * SECOND)).name(name)).layer(origin)
    };
    let routes = [route("main"), route("hung")];

    let mut next =
        [(false, scenario.rate, 0.0), (true, scenario.hostile_rate, scenario.onset as f64)];
    let mut clients = tokio::task::JoinSet::new();
    let mut limit = None;
    while limit.is_none() || !clients.is_empty() {
        let began = clock.now();
        for (is_hostile, rate, at) in &mut next {
            while *rate > 0.0 && *at <= began as f64 && began < scenario.end {
                *at += Spread::Exponential.draw(&mut random) * SECOND as f64 / *rate;
                let (world, is_hostile) = (world.clone(), *is_hostile);
                let id = world.lock().reads.len();
                world.lock().reads.push(Read { is_hostile, began, handled: None, served: None });
                let url = scenario.urls.filter(|_| !is_hostile).map_or(id, |urls| id % urls);
                let mut request = Request::get(format!("/{is_hostile}/{url}")).header(READ, id);
                if scenario.signed_in {
                    request = request.header(COOKIE, format!("user={is_hostile}"));
                }
                let route = &routes[usize::from(is_hostile && scenario.kind == Kind::HungRoute)];
                let answer = route.clone().oneshot(request.body(String::new()).unwrap());
                clients.spawn(async move {
                    let answer = timeout(duration(PATIENCE), answer).await;
                    let is_served = matches!(answer, Ok(Ok(response)) if response.status() == 200);
                    world.lock().reads[id].served = is_served.then(|| clock.now());
                });
            }
        }
        limit = limit
            .or_else(|| (began >= scenario.end).then(|| cache.stats().origin_limit().unwrap()));
        sleep(duration(STEP)).await;
        world.lock().database.run_for(STEP, scenario);
        std::iter::from_fn(|| clients.try_join_next()).for_each(Result::unwrap);
    }
    sleep(duration(AFTERMATH)).await;
    let (stats, mut world) = (cache.stats(), world.lock());
    History {
        reads: std::mem::take(&mut world.reads),
        peak: world.database.peak,
        limit: limit.unwrap(),
        leftovers: stats.running() + stats.queued(),
    }
}

async fn handle(
    world: Arc<Mutex<World>>,
    request: Request<String>,
) -> Result<Response<String>, Infallible> {
    let id = number(request.headers(), READ).unwrap();
    let Some((status, query)) = world.lock().start(id) else { return pending().await };
    query.await;
    Ok(Response::builder().status(status).body(String::new()).unwrap())
}

impl World {
    /// The status that the read will get after its query. `None` if it hangs.
    fn start(&mut self, id: usize) -> Option<(u16, impl Future + use<>)> {
        let Self { scenario, random, database, .. } = self;
        let (read, now) = (&mut self.reads[id], self.clock.now());
        read.handled = Some(now);
        let status = match scenario.kind {
            Kind::HungRoute if read.is_hostile => return None,
            Kind::BadKeys { status } if read.is_hostile => status,
            Kind::Dies { hangs } if (0..OUTAGE).contains(&(now - scenario.onset)) => {
                (!hangs).then_some(503)?
            }
            _ => 200,
        };
        let speed = if scenario.kind == Kind::Slows && now < scenario.onset { 10.0 } else { 1.0 };
        let work = scenario.work as f64 * scenario.spread.draw(random) / speed;
        Some((status, database.query(id, work)))
    }
}
