//! A crowd of requests on one cold key.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::Result;
use axum::http::Uri;
use axum::routing::get;
use tokio::task::{JoinSet, yield_now};

use crate::harness::{Client, PATH, runtime};
use crate::heap::Meter;
use crate::origin::{self, BODY};
use crate::report::{row, table};
use crate::subject::{Setup, TTL_POLICY};
use crate::timing::paired;

const CROWDS: [u32; 2] = [1000, 10_000];

pub(super) fn memory(meter: Meter) -> Result<()> {
    table("Waiters on one key", &["Waiters", "Loads", "Peak bytes for each, with its task"]);
    for size in CROWDS {
        let before = origin::loads();
        let each = meter(&mut || _ = crowd(size)).peak / u64::from(size);
        let loads = origin::loads() - before;
        row!("{size}", "{loads}", "{each}");
    }
    Ok(())
}

pub(super) fn time(rounds: u32) -> Result<()> {
    let results =
        paired(rounds, &mut { CROWDS }, |size| Ok(crowd(*size) * 1e6 / f64::from(*size)))?;
    table("The time of waiters", &["Waiters", "Microseconds for each", "Against the first"]);
    for (size, result) in CROWDS.iter().zip(results) {
        let (time, ratios) = (result.values.median(), result.ratios);
        row!("{size}", "{time:.2}", "{ratios}");
    }
    Ok(())
}

/// The seconds from the first request to the last answer. The load ends once all are waiting.
fn crowd(size: u32) -> f64 {
    let arrived = Arc::new(AtomicU32::new(0));
    let seen = arrived.clone();
    let handler = get(async move || {
        while seen.load(Relaxed) < size {
            yield_now().await;
        }
        origin::counted::<BODY>().await
    });
    let client = Client::new((TTL_POLICY.router)(Setup::new(handler)));
    runtime().block_on(async {
        let (began, mut requests) = (Instant::now(), JoinSet::new());
        for _ in 0..size {
            let (mut client, arrived) = (client.clone(), arrived.clone());
            requests.spawn(async move {
                arrived.fetch_add(1, Relaxed);
                assert_eq!(client.get(&Uri::from_static(PATH)).await.len(), BODY);
            });
        }
        requests.join_all().await;
        began.elapsed().as_secs_f64()
    })
}
