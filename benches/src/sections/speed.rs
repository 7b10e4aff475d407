//! Hits against the clock, with no socket. Time shows what instructions hide, such as atomics.

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use axum::http::Uri;

use crate::harness::{Client, PATH, runtime};
use crate::report::{row, table};
use crate::subject::Setup;
use crate::timing::{paired, pin, rate};
use crate::{Suite, origin};

const TURN: Duration = Duration::from_millis(20);

pub(super) fn hit(suite: Suite, rounds: u32) -> Result<()> {
    let responses = suite.with_peers(&["bare", "ttl", "http"]);
    let values = suite.typed().map(|(name, _)| name).collect();
    for (title, names) in [("The time of a hit", responses), ("The time of a typed hit", values)] {
        let mut cases = names.iter().map(|name| suite.case(name)).collect::<Result<Vec<_>>>()?;
        let results = paired(rounds, &mut cases, |case| Ok(1e9 / rate(TURN, case)))?;
        table(title, &["Case", "Nanoseconds", "Against the first"]);
        for (name, result) in names.iter().zip(results) {
            let (time, ratios) = (result.values.median(), result.ratios);
            row!("{name}", "{time:.0}", "{ratios}");
        }
    }
    Ok(())
}

pub(super) fn threads(suite: Suite, rounds: u32) -> Result<()> {
    let (names, runtime) = (suite.with_peers(&["bare", "ttl", "http"]), runtime());
    let mut clients = Vec::new();
    for name in &names {
        let _inside = runtime.enter();
        let mut client = Client::new((suite.subject(name)?.router)(Setup::default()));
        runtime.block_on(client.get(&Uri::from_static(PATH)));
        clients.push(client);
    }
    let loads = origin::loads();
    let results = paired(rounds, &mut clients, |client| Ok(hits(client, 2)? / hits(client, 1)?))?;
    ensure!(origin::loads() == loads, "a request missed");

    table("Two threads on one key", &["Subject", "Two threads over one", "Against the first"]);
    for (name, result) in names.iter().zip(results) {
        let (gain, ratios) = (result.values, result.ratios);
        row!("{name}", "{gain}", "{ratios}");
    }
    Ok(())
}

/// Hits a second, from a thread on each of `cores`.
fn hits(client: &Client, cores: usize) -> Result<f64> {
    let ready = Barrier::new(cores);
    let work = |core| {
        let (mut client, runtime, uri) = (client.clone(), runtime(), Uri::from_static(PATH));
        let pinned = pin(core);
        ready.wait();
        pinned?;
        Ok(rate(TURN, |times| runtime.block_on(client.repeat(&uri, times))))
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..cores).map(|core| scope.spawn(move || work(core))).collect();
        threads.into_iter().map(|thread| thread.join().expect("the thread ends")).sum()
    })
}
