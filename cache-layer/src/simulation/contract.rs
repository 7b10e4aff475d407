//! The same random calls go to the model and to the real scripts, which must answer alike.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{sleep, timeout};

use super::redis::{Model, Notice};
use crate::backend::redis::{Location, PAGE, Redis};
use crate::backend::{
    Backend, Claim, Claimed, Fence, Notifier, Page, Position, Record, ReleaseReason, Slot, Urgency,
};
use crate::core::{Millis, Purge, PurgeKind, Tag};
use crate::purge::CAPACITY;

/// The two clocks differ, so a span is either over by the next call or outlasts the test.
const SPANS: [Millis; 3] = [1, HOUR, 2 * HOUR];
const HOUR: Millis = 3_600_000;
const PATIENCE: Duration = Duration::from_secs(60);

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

struct Pair {
    model: Model,
    real: Redis,
    notifier: Arc<Notifier>,
    /// Where a reader of the log stands, in the model and in Redis.
    positions: [Position; 2],
    _server: Server,
}

impl Pair {
    async fn start() -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let server = Command::new("redis-server")
            .args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""])
            .stdout(Stdio::null())
            .spawn();
        let server = Server(server.expect("redis-server, which scripts/test installs"));
        let location =
            Location { url: Some(format!("redis://127.0.0.1:{port}")), ..Location::default() };
        let (real, notifier) =
            (Redis::new(location, "contract", "").unwrap(), Arc::new(Notifier::new()));
        let connected = async {
            while real.connect(&notifier).await.is_err() {
                sleep(Duration::from_millis(20)).await;
            }
        };
        timeout(PATIENCE, connected).await.expect("Redis answers");
        let (model, positions) = (Model::new(CAPACITY, PAGE), Default::default());
        Self { model, real, notifier, positions, _server: server }
    }

    /// Returns the model's page.
    async fn exchange(&mut self, purges: &[Purge], spare_epoch: u64) -> Page {
        let pages = [
            self.model.exchange(self.positions[0], purges, spare_epoch),
            self.real.exchange(self.positions[1], purges, spare_epoch).await.unwrap(),
        ];
        let [modelled, real] = [0, 1].map(|side| {
            let (page, from) = (&pages[side], self.positions[side]);
            let number = if from.epoch == page.epoch { from.number } else { 0 };
            let last = page.purges.last().map_or(number, |logged| logged.number);
            self.positions[side] = Position { epoch: page.epoch, number: last.max(page.floor) };
            let purges: Vec<Purge> = page.purges.iter().map(|logged| logged.purge).collect();
            (page.epoch, page.floor > number, page.more, purges)
        });
        assert_eq!(modelled, real);
        pages[0].clone()
    }
}

fn in_hours(claimed: Claimed) -> Claimed {
    let hours = |span: Millis| (span + HOUR / 2) / HOUR;
    match claimed {
        Claimed::Entry { id, age, bytes, checked } => {
            Claimed::Entry { id, age: hours(age), bytes, checked }
        }
        Claimed::Busy { holder, left } => Claimed::Busy { holder, left: hours(left) },
        claimed => claimed,
    }
}

#[tokio::test]
async fn the_model_answers_as_the_scripts_do() {
    let (mut pair, mut random) = (Pair::start().await, fastrand::Rng::with_seed(1));
    let (notifier, mut kinds) = (pair.notifier.clone(), std::collections::HashSet::new());
    for step in 1..3000 {
        let base = Slot { base: 1 + step as u128 / 40, variant: None, lasting: false };
        let slot = Slot { variant: random.bool().then_some(7), ..base };
        let (token, span) = (random.u64(1..4), random.choice(SPANS).unwrap());
        let notified =
            [notifier.lease(slot.bucket()).notified().boxed(), notifier.log.notified().boxed()];
        let Pair { model, real, .. } = &mut pair;
        match random.u8(..10) {
            0..4 => {
                use Urgency::*;
                let urgency =
                    random.choice([Miss, Miss, Miss, Refresh, Read, Write, Seize]).unwrap();
                let (known, awaited) = (random.u64(0..4), random.u64(0..4));
                let held = Fence::Held(random.choice([9, 10, 1 << 62, (1 << 62) + 1]).unwrap());
                let fence = random.choice([Fence::None, Fence::Pending, held, held]).unwrap();
                let claim = Claim { slot, token, lease: span, urgency, known, awaited, fence };
                let claimed = in_hours(real.claim(&claim).await.unwrap());
                assert_eq!(in_hours(model.claim(&claim)), claimed, "step {step}: {claim:?}");
                kinds.insert(std::mem::discriminant(&claimed));
            }
            4 => {
                let held = real.renew(slot, token, span).await.unwrap();
                assert_eq!(model.renew(slot, token, span), held, "step {step}");
            }
            5 => {
                let record =
                    |slot| Record { slot, ttl: span, age: 0, bytes: vec![step as u8, 0, 255] };
                let records = &[slot, base].map(record)[..random.usize(1..=2)];
                let held = real.commit(slot, token, records).await.unwrap();
                assert_eq!(model.commit(slot, token, records), held, "step {step}");
            }
            6 => {
                let reason = random.choice([None, Some(ReleaseReason::ALONE), Some(503)]).unwrap();
                let reason = reason.map(|code| ReleaseReason { code, ttl: span });
                real.release(slot, token, reason).await.unwrap();
                model.release(slot, token, reason);
            }
            7 if random.bool() => {
                let position = Position { epoch: token, number: step };
                real.mark_checked(slot, token, position).await.unwrap();
                model.mark_checked(slot, token, position);
            }
            7 => {
                real.extend(slot, token, span).await.unwrap();
                model.extend(slot, token, span);
            }
            _ => {
                match random.u8(..10) {
                    0 => pair.positions = Default::default(),
                    // Past the head, as a reader is after a failover that lost purges.
                    1 => pair.positions.iter_mut().for_each(|position| position.number = 1 << 52),
                    _ => {}
                }
                let kind = random.choice([PurgeKind::Hard, PurgeKind::Soft, PurgeKind::Added]);
                let purge = |n| Purge { tag: Tag(token + n), kind: kind.unwrap() };
                pair.exchange(&Vec::from_iter((0..random.u64(..3)).map(purge)), step).await;
            }
        }
        let [lease, log] = notified;
        if let Some(notice) = std::mem::take(&mut pair.model.notices).pop() {
            let notified = if notice == Notice::Log { log } else { lease };
            timeout(PATIENCE, notified).await.expect("Redis sends the notice too");
        }
        if span == 1 {
            sleep(Duration::from_millis(2)).await;
            pair.model.now += 2;
        }
    }
    assert_eq!(kinds.len(), 5, "every kind of answer to a claim was compared");
}

#[tokio::test]
async fn the_model_trims_and_pages_the_log_as_the_script_does() {
    let mut pair = Pair::start().await;
    let purges: Vec<Purge> = (1..CAPACITY as u64 + 10).map(|tag| Purge::hard(Tag(tag))).collect();
    for batch in purges.chunks(PAGE / 2) {
        pair.exchange(batch, 1).await;
    }
    pair.positions = Default::default();
    let page = pair.exchange(&[], 2).await;
    assert!(page.more && page.floor > 0 && page.purges[0].purge == purges[9]);
}
