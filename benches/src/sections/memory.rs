//! The memory of the process as the kernel sees it, with the allocator's waste.

use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use axum::body::Body;
use axum::http::Request;
use axum::http::header::{CONTENT_TYPE, VARY};
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::{MethodRouter, get};
use cache_layer::Policy;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tower::ServiceExt;

use crate::case::fill;
use crate::harness::{Client, HOST_NAME, numbered, runtime};
use crate::origin::{self, BODY};
use crate::report::{row, table};
use crate::server::output;
use crate::subject::{Setup, TTL, TTL_POLICY};

const MIB: f64 = (1 << 20) as f64;

pub(super) fn entry() -> Result<()> {
    [false, true].into_iter().try_for_each(entries)
}

fn entries(varies: bool) -> Result<()> {
    let own = own_bytes(varies)?;
    let kind = if varies { " with `Vary`" } else { "" };
    table(
        &format!("Bytes for an entry{kind}, beyond the {own} of its key, headers and body"),
        &["Entries", "Resident", "Counted in the budget"],
    );
    // The index doubles as it grows, so an entry's share of it depends on their number.
    for urls in [100_000, 150_000, 200_000] {
        let flood = Flood { urls, smallest: BODY, largest: BODY, memory: 4 << 30, varies };
        let footprint = flood.apart()?;
        ensure!(footprint.entries >= urls, "an entry was evicted");
        let [resident, counted] =
            [footprint.resident, footprint.counted].map(|bytes| bytes / urls as f64 - own as f64);
        row!("{urls}", "{resident:.0}", "{counted:.0}");
    }
    Ok(())
}

/// The length of an entry's host, path and query, of its headers as served, and of its body.
fn own_bytes(varies: bool) -> Result<usize> {
    let router = (TTL_POLICY.router)(Setup::new(varying(sized(BODY, BODY), varies)));
    let request = || Request::get(numbered(0)).body(Body::empty());
    let hit = runtime().block_on(async {
        router.clone().oneshot(request()?).await?;
        anyhow::Ok(router.oneshot(request()?).await?)
    })?;
    let headers = hit.headers().iter().map(|(name, value)| name.as_str().len() + value.len());
    Ok(HOST_NAME.len() + numbered(0).to_string().len() + headers.sum::<usize>() + BODY)
}

pub(super) fn budget() -> Result<()> {
    let memory = Setup::default().memory;
    let columns = ["Bytes in a body", "Entries kept", "Peak above idle, MiB", "Against the budget"];
    table(&format!("A million distinct URLs in {} MiB", memory >> 20), &columns);
    for (smallest, largest) in [(16, 16), (BODY, BODY), (16, 16_384)] {
        let Footprint { entries, peak, .. } =
            Flood { urls: 1_000_000, smallest, largest, memory, varies: false }.apart()?;
        let (mib, ratio) = (peak / MIB, peak / memory as f64);
        row!("{smallest} to {largest}", "{entries}", "{mib:.0}", "{ratio:.2}");
    }
    Ok(())
}

/// A handler that allocates each body, as a real one does.
pub(super) fn sized(smallest: usize, largest: usize) -> MethodRouter {
    get(async move || {
        origin::count_load();
        ([(CONTENT_TYPE, "application/json")], vec![b'x'; fastrand::usize(smallest..=largest)])
    })
}

fn varying(handler: MethodRouter, varies: bool) -> MethodRouter {
    let vary = async |response: Response| ([(VARY, "accept-encoding")], response);
    if varies { handler.layer(map_response(vary)) } else { handler }
}

/// Distinct URLs, from eight clients on two threads.
#[derive(clap::Args)]
pub(crate) struct Flood {
    urls: u64,
    smallest: usize,
    largest: usize,
    memory: usize,
    #[arg(long)]
    varies: bool,
}

/// What a [`Flood`] left. Sizes are in bytes, above the idle process.
#[derive(Deserialize, Serialize)]
struct Footprint {
    entries: u64,
    counted: f64,
    resident: f64,
    peak: f64,
}

impl Flood {
    fn apart(&self) -> Result<Footprint> {
        let sizes = [self.smallest, self.largest, self.memory].map(|size| size.to_string());
        let mut command = Command::new(env::current_exe()?);
        command.args(["flood", &self.urls.to_string()]).args(sizes);
        let printed = output(command.args(self.varies.then_some("--varies")))?;
        Ok(serde_json::from_str(&printed)?)
    }

    pub(crate) fn run(self) -> Result<()> {
        const CLIENTS: usize = 8;
        let handler = varying(sized(self.smallest, self.largest), self.varies);
        let setup = Setup { memory: self.memory, ..Setup::new(handler) };
        let cache = setup.cache();
        let client = Client::new(setup.origin.route_layer(cache.layer(Policy::ttl(TTL))));
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        runtime.block_on(fill(&mut client.clone(), 0..1));
        let idle = status("VmRSS:")?;

        let mut clients = JoinSet::new();
        for first in 0..CLIENTS as u64 {
            let (mut client, ids) = (client.clone(), (first..self.urls).step_by(CLIENTS));
            clients.spawn_on(async move { fill(&mut client, ids).await }, runtime.handle());
        }
        runtime.block_on(clients.join_all());

        let (resident, peak) = (status("VmRSS:")? - idle, status("VmHWM:")? - idle);
        let (entries, counted) = (cache.stats().entries() as u64, cache.stats().bytes() as f64);
        println!("{}", serde_json::to_string(&Footprint { entries, counted, resident, peak })?);
        Ok(())
    }
}

pub(super) fn status(field: &str) -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
    Ok(kib.with_context(|| format!("Linux reports no {field}"))?.trim().parse::<f64>()? * 1024.0)
}
