//! The first seconds of a process whose handlers are slow and whose origin has room, on a paused clock.

use std::time::Duration;

use anyhow::Result;
use axum::body::Body;
use axum::http::Request;
use axum::{Router, routing::get};
use cache_layer::{Cache, Policy};
use tokio::runtime::Builder;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, sleep};
use tower::ServiceExt;

use crate::report::{row, table};
use crate::subject::TTL;

const HANDLER: Duration = Duration::from_secs(3);
const SECONDS: u32 = 8;

pub(super) fn run() -> Result<()> {
    let title = format!("The first {SECONDS} s of new URLs, with handlers that take {HANDLER:?}");
    table(&title, &["Requests a second", "Refused, %", "Slowest answer, s"]);
    for rate in [25, 50, 100, 200] {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build()?;
        let (refused, slowest) = runtime.block_on(start(rate))?;
        row!("{rate}", "{refused:.1}", "{slowest:.1}");
    }
    Ok(())
}

async fn start(rate: u32) -> Result<(f64, f64)> {
    let layer = Cache::builder().build()?.layer(Policy::ttl(TTL));
    let app = Router::new().route("/{id}", get(async || sleep(HANDLER).await)).route_layer(layer);
    let (mut clients, mut ticks) = (JoinSet::new(), interval(Duration::from_secs(1) / rate));
    for id in 0..rate * SECONDS {
        ticks.tick().await;
        let answer = app.clone().oneshot(Request::get(format!("/{id}")).body(Body::empty())?);
        let began = Instant::now();
        clients.spawn(
            async move { (answer.await.is_ok_and(|it| it.status() == 200), began.elapsed()) },
        );
    }
    let answers = clients.join_all().await;
    let refused = answers.iter().filter(|(is_served, _)| !is_served).count();
    let slowest = answers.iter().map(|(_, took)| *took).max().unwrap_or_default();
    Ok((100.0 * refused as f64 / answers.len() as f64, slowest.as_secs_f64()))
}
