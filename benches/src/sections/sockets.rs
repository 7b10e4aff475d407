//! Requests a second over loopback, with the server on one core and wrk on another.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};
use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::http::Request;
use axum::http::header::{ACCEPT_ENCODING, CONTENT_TYPE};
use axum::routing::get;
use serde_json::json;
use tower::ServiceExt;
use tower_http::compression::CompressionLayer;

use crate::harness::{PATH, runtime};
use crate::loopback::{SERVER_CORE, Site, prime, wrk};
use crate::report::{row, table};
use crate::server::{Redis, Server};
use crate::subject::{Setup, Store, TTL_POLICY};
use crate::timing::{on_core, paired};
use crate::{Suite, origin};

pub(super) fn loopback(suite: Suite, rounds: u32) -> Result<()> {
    let (redis, mut sites) = (Redis::start()?, Vec::new());
    for name in suite.with_peers(&["bare", "ttl", "ttl-redis", "http"]) {
        let subject = suite.subject(name)?;
        let redis = (subject.store == Store::Redis).then(|| redis.url());
        let site = Site::start(move || (subject.router)(Setup { redis, ..Setup::default() }))?;
        sites.push((name, site));
    }
    let addresses = sites.iter().map(|(name, site)| (*name, site.address)).collect();
    race("A 2 KiB hit over loopback", rounds, addresses, &[])?;
    runtime().block_on(redis.await_entry())
}

pub(super) fn compression(rounds: u32) -> Result<()> {
    let document = catalogue();
    let size = document.len();
    let handler = get(async move || ([(CONTENT_TYPE, "application/json")], document));
    let compressing = Setup::new(handler.layer(CompressionLayer::new()));
    let (every_time, cached) = (compressing.origin.clone(), (TTL_POLICY.router)(compressing));

    let request = Request::get(PATH).header(ACCEPT_ENCODING, "gzip").body(Body::empty())?;
    let sent = runtime().block_on(async {
        anyhow::Ok(to_bytes(cached.clone().oneshot(request).await?.into_body(), size).await?)
    })?;
    ensure!(sent.starts_with(b"\x1f\x8b"), "the cache did not answer with gzip");

    let (every_time, cached) = (Site::start(|| every_time)?, Site::start(|| cached)?);
    let sites = vec![("compressed every time", every_time.address), ("cached", cached.address)];
    let title = format!("{size} bytes of JSON, {} as gzip", sent.len());
    // With many connections, much of the slow server's work would be unfinished when its turn ends.
    race(&title, rounds, sites, &["--connections=4", "--header=Accept-Encoding: gzip"])
}

/// About 100 KiB of JSON.
fn catalogue() -> Bytes {
    let mut random = fastrand::Rng::with_seed(1);
    let product = |id| {
        let code: String = (0..10).map(|_| random.alphanumeric()).collect();
        let (cents, stock) = (random.u32(100..100_000), random.u32(..500));
        json!({ "id": id, "name": format!("Product {id}"), "code": code, "cents": cents, "stock": stock })
    };
    serde_json::Value::from_iter((0..1313).map(product)).to_string().into()
}

pub(super) fn proxy(suite: Suite, rounds: u32) -> Result<()> {
    ensure!(
        !suite.peers.is_empty(),
        "the proxy example is built with the peers: use scripts/bench"
    );
    let upstream = Site::start(|| Router::new().route(PATH, get(origin::with_lifetime)))?;
    // Both nginx and Varnish advise a file system in memory for their working files.
    let folder = tempfile::tempdir_in("/dev/shm")?;
    let (upstream, folder) = (upstream.address, folder.path());

    let example = Server::start(|address| {
        let mut command = on_core(SERVER_CORE, env::current_exe()?.with_file_name("proxy"));
        command.args([format!("--listen={address}"), format!("--upstream=http://{upstream}")]);
        Ok(command)
    })?;
    let nginx = Server::start(|address| nginx(address, upstream, folder))?;
    let varnish = Server::start(|address| Ok(varnish(address, upstream, folder)))?;
    let servers = [("proxy example", &example), ("nginx", &nginx), ("Varnish", &varnish)];
    race("Caching proxies", rounds, servers.map(|(name, it)| (name, it.address)).into(), &[])
}

fn nginx(address: SocketAddr, upstream: SocketAddr, folder: &Path) -> Result<Command> {
    let settings = include_str!("nginx.conf")
        .replace("$LISTEN", &address.to_string())
        .replace("$UPSTREAM", &upstream.to_string());
    fs::write(folder.join("nginx.conf"), settings)?;
    let mut command = on_core(SERVER_CORE, "nginx");
    command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder);
    Ok(command)
}

fn varnish(address: SocketAddr, upstream: SocketAddr, folder: &Path) -> Command {
    let mut command = on_core(SERVER_CORE, "varnishd");
    command.args(["-F", "-j", "none", "-T", "none", "-s", "malloc,128m", "-p", "thread_pools=1"]);
    command.args(["-a", &address.to_string(), "-b", &upstream.to_string()]);
    command.arg("-n").arg(folder.join("varnish"));
    command
}

fn race(
    title: &str,
    rounds: u32,
    mut servers: Vec<(&str, SocketAddr)>,
    options: &[&str],
) -> Result<()> {
    for (_, address) in &servers {
        prime(*address)?;
    }
    let loads = origin::loads();
    let results = paired(rounds, &mut servers, |(_, address)| wrk(*address, options))?;
    ensure!(origin::loads() == loads, "a request missed");

    table(title, &["Server", "Requests a second", "Against the first"]);
    for ((name, _), result) in servers.iter().zip(results) {
        let (rate, ratios) = (result.values.median(), result.ratios);
        row!("{name}", "{rate:.0}", "{ratios}");
    }
    Ok(())
}
