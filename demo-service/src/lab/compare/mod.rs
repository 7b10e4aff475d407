//! `demo-service compare`: the same steady traffic, across several expiries, under each strategy.

mod chart;
mod cpu;
mod report;
mod traffic;

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::time::{Instant, MissedTickBehavior};

use self::cpu::Meter;
use self::report::{Reading, Recording, Report};
use super::figures;
use super::node::Node;
use crate::db::{self, Db};
use crate::shop::{self, Strategy};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    db: db::Options,
    /// Run the cache with this Redis behind it
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// Requests a second
    #[arg(long, value_name = "N", default_value_t = 4200)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=50_000))]
    rate: u32,
    /// Seconds of traffic for each strategy
    #[arg(long, value_name = "N", default_value_t = 30)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=300))]
    seconds: u32,
    /// How long the top list stays fresh
    #[arg(long, default_value = "6s", value_parser = shop::parse_duration)]
    ttl: Duration,
    /// The strategies to run
    #[arg(long, value_enum, value_delimiter = ',', value_name = "LIST")]
    #[arg(default_value = "ttl,single-flight,xfetch,swr,recommended")]
    strategies: Vec<Strategy>,
    /// Where to write the chart
    #[arg(long, value_name = "FILE", default_value = "compare.svg")]
    chart: PathBuf,
    /// Print JSON in place of the table
    #[arg(long)]
    json: bool,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    ensure!(
        options.ttl < Duration::from_secs(options.seconds.into()),
        "--seconds must be longer than --ttl, or nothing expires"
    );
    let connections = super::connection_limit()?;
    ensure!(connections > 0, "the hard limit on open files (ulimit -Hn) is too low; raise it");
    // Opened now, so that a bad path does not cost the whole run.
    let unwritable = || format!("cannot write the chart to {}", options.chart.display());
    File::options().append(true).create(true).open(&options.chart).with_context(unwritable)?;

    let db = Db::open(&options.db).await?;
    let conditions = format!(
        "{} requests a second for a query of {}, TTL {}, on {}{}",
        figures::count(options.rate.into()),
        figures::ms(Some(super::time_query(&db).await?.as_secs_f64() * 1000.0)),
        humantime::format_duration(options.ttl),
        db.dialect().name(),
        if options.redis.is_some() { " and Redis" } else { "" },
    );
    eprintln!("{conditions}.");

    let mut runs = Vec::new();
    for (index, &strategy) in options.strategies.iter().enumerate() {
        eprintln!("{}/{} {strategy}", index + 1, options.strategies.len());
        let recording = record(&db, strategy, &options, connections).await?;
        runs.push((Report::new(strategy, &recording), recording));
    }
    db.close().await;

    let reports: Vec<&Report> = runs.iter().map(|(report, _)| report).collect();
    if options.json {
        println!("{}", serde_json::to_string_pretty(&reports)?);
    } else {
        report::print(&reports);
    }
    let chart = chart::draw(&conditions, options.seconds, &runs)?;
    std::fs::write(&options.chart, chart).with_context(unwritable)?;
    eprintln!("\nThe chart is in {}.", options.chart.display());
    Ok(())
}

/// Runs one strategy on a new, warm shop, and leaves the database idle.
async fn record(
    db: &Db,
    strategy: Strategy,
    options: &Options,
    connections: usize,
) -> anyhow::Result<Recording> {
    let shop = super::new_shop(strategy, options.ttl, options.redis.clone());
    let node = Node::in_process(db.clone(), &shop).await?;
    node.ready().await?;
    let progress = ProgressBar::new(options.seconds.into())
        .with_style(ProgressStyle::with_template("{bar:40} {pos}/{len} s")?);

    let meter = Meter::start(db).await;
    let start = Instant::now();
    let read = || Reading { at: start.elapsed(), usage: db.usage() };
    let mut readings = vec![read()];
    let mut traffic = Box::pin(async {
        let plan =
            traffic::Plan { start, rate: options.rate, seconds: options.seconds, connections };
        let samples = traffic::send(node.address, plan).await;
        node.drained().await.map(|_| samples)
    });
    let mut ticks = tokio::time::interval(Duration::from_millis(10));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let samples = loop {
        tokio::select! {
            samples = &mut traffic => break samples?,
            _ = ticks.tick() => {
                readings.push(read());
                progress.set_position(start.elapsed().as_secs());
            }
        }
    };
    drop(traffic);
    readings.push(read());
    let cpu = meter.and_then(|meter| meter.used());
    progress.finish_and_clear();
    node.stop().await?;
    Ok(Recording { start, ttl: options.ttl, samples, readings, cpu })
}
