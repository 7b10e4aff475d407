//! Clients that send requests at a set rate, or as fast as they are answered.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep_until};

use super::database::Server;
use crate::timing::Samples;

pub(super) trait Visitor: Send + 'static {
    /// Makes one random request, and says whether it succeeded.
    fn visit(&mut self, rng: &mut Rng) -> impl Future<Output = Result<Visit>> + Send;
}

pub(super) enum Visit {
    Read,
    Write,
    Failed,
}

pub(super) struct Measured {
    pub(super) rate: f64,
    pub(super) failed: usize,
    /// In milliseconds.
    pub(super) reads: Samples,
    pub(super) writes: Samples,
    pub(super) database_us_a_request: f64,
}

/// From 1 to `count`, with the nth drawn about in proportion to 1/n.
pub(super) fn popular(rng: &mut Rng, count: i64) -> i64 {
    (((count + 1) as f64).powf(rng.f64()) as i64).min(count)
}

/// With a `rate`, a request that a slow answer has put off is timed from when it was due. Every run
/// with as many visitors draws the same requests.
pub(super) async fn measure(
    server: &Server,
    visitors: Vec<impl Visitor>,
    rate: Option<u32>,
    length: Duration,
) -> Result<Measured> {
    let (count, cpu, began) = (visitors.len() as u32, server.cpu_ms(), Instant::now());
    let pause = rate.map(|rate| Duration::from_secs(1) / rate);
    let tasks = (0..).zip(visitors).map(|(number, mut visitor)| {
        tokio::spawn(async move {
            let mut rng = Rng::with_seed(u64::from(number) << 32 | u64::from(rate.unwrap_or(0)));
            let mut visits = Vec::new();
            for turn in (number..).step_by(count as usize) {
                let mut due = pause.map_or_else(Instant::now, |pause| began + pause * turn);
                if due.max(Instant::now()) >= began + length {
                    break;
                } else if due > Instant::now() {
                    sleep_until(due).await;
                    // The timer's own lateness is not the server's.
                    due = Instant::now();
                }
                visits.push((visitor.visit(&mut rng).await?, due.elapsed().as_secs_f64() * 1e3));
            }
            anyhow::Ok(visits)
        })
    });
    let visits = try_join_all(tasks).await?.into_iter().collect::<Result<Vec<_>>>()?;
    let (seconds, cpu) = (began.elapsed().as_secs_f64(), server.cpu_ms() - cpu);
    let mut visits = Vec::from_iter(visits.into_iter().flatten());
    visits.sort_by(|a, b| a.1.total_cmp(&b.1));
    let (mut reads, mut writes, mut failed) = (Samples::default(), Samples::default(), 0);
    for &(ref visit, ms) in &visits {
        match visit {
            Visit::Read => reads.push(ms),
            Visit::Write => writes.push(ms),
            Visit::Failed => failed += 1,
        }
    }
    let served = (visits.len() - failed) as f64;
    let database_us_a_request = cpu * 1e3 / served;
    Ok(Measured { rate: served / seconds, failed, reads, writes, database_us_a_request })
}
