//! A small shop behind `cache-layer`, and experiments that show what the layer does for it.
//!
//! `shop/` is the part to copy. `db/` is the origin it protects, and `lab/` holds the experiments.

mod db;
mod lab;
mod serve;
mod server;
mod shop;

use std::io::{IsTerminal, stderr};

use clap::Parser;
use tracing_subscriber::EnvFilter;

/// An experiment fails thousands of requests on purpose, and does not log each one.
const LAB_LOG: &str = "cache_layer=warn";

/// A shop with an expensive query, protected by cache-layer
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Serve the shop
    Serve(serve::Options),
    /// Send 800 requests at the moment of expiry, without and then with the layer
    Stampede(lab::stampede::Options),
    /// Run steady traffic across several expiries under each strategy
    Compare(lab::compare::Options),
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let command = Command::parse();
    let log = match command {
        Command::Serve(_) => "info,sqlx=error",
        Command::Stampede(_) | Command::Compare(_) => LAB_LOG,
    };
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| log.into()))
        .with_ansi(stderr().is_terminal())
        .with_writer(stderr)
        .init();

    match command {
        Command::Serve(options) => serve::run(options).await,
        Command::Stampede(options) => until_stopped(lab::stampede::run(options)).await,
        Command::Compare(options) => until_stopped(lab::compare::run(options)).await,
    }
}

/// Drops the experiment on a signal, which ends any process that it started.
async fn until_stopped(experiment: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    tokio::select! {
        () = serve::stop_signal()? => anyhow::bail!("interrupted"),
        outcome = experiment => outcome,
    }
}
