//! The chart: a row for each strategy, with latency and database load on the same scales in all.

use std::fmt::{Error, Result, Write};
use std::time::Duration;

use tokio::time::Instant;

use super::report::{Recording, Report};
use crate::db::CONNECTIONS;
use crate::lab::figures::{self, Latencies};

const WIDTH: f64 = 1000.0;
const MARGIN: f64 = 24.0;
const HEAD: f64 = 108.0;
const ROW: f64 = 116.0;
const PANEL_HEIGHT: f64 = 98.0;
/// Each point of the latency line is the p99 of the requests due within this time.
const STEP: Duration = Duration::from_millis(200);

/// A plot's place on the page, and its scales.
struct Panel {
    left: f64,
    width: f64,
    /// Maps a value to a height between 0 and 1.
    scale: fn(f64) -> f64,
    grid: &'static [(f64, &'static str)],
    title: &'static str,
    unit: &'static str,
}

const LATENCY: Panel = Panel {
    left: 304.0,
    width: 368.0,
    scale: |ms| (ms.max(0.3).log10() + 0.5) / 4.8,
    grid: &[(1.0, "1 ms"), (10.0, "10 ms"), (100.0, "100 ms"), (1e3, "1 s"), (1e4, "10 s")],
    title: "Latency",
    unit: "p99, log scale; ▲ a refresh begins",
};

const DATABASE: Panel = Panel {
    left: 712.0,
    width: 260.0,
    scale: |busy| busy / (f64::from(CONNECTIONS) + 0.6),
    grid: &[(1.0, "1"), (4.0, "4"), (8.0, "8")],
    title: "Database load",
    unit: "busy connections",
};

/// `conditions` is text that this program wrote, so it needs no escaping.
pub fn draw(
    conditions: &str,
    seconds: u32,
    runs: &[(Report, Recording)],
) -> std::result::Result<String, Error> {
    let seconds = f64::from(seconds);
    let bottom = HEAD + ROW * runs.len() as f64;
    let height = bottom + 26.0;
    let mut svg = String::new();
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" height="{height}" role="img">
<title>Latency and database load under each strategy: {conditions}</title>
<style>{}</style>
<rect class="page" x="0.5" y="0.5" width="{}" height="{}" rx="8"/>"#,
        include_str!("chart.css"),
        WIDTH - 1.0,
        height - 1.0,
    )?;
    text(&mut svg, "title", (MARGIN, 40.0), "What happens when a popular response expires")?;
    text(&mut svg, "note", (MARGIN, 62.0), conditions)?;
    for panel in [LATENCY, DATABASE] {
        let label = format!(
            r#"<tspan class="head">{}</tspan><tspan class="note" dx="8">{}</tspan>"#,
            panel.title, panel.unit
        );
        text(&mut svg, "", (panel.left, HEAD - 10.0), &label)?;
        for second in (0..=seconds as usize).step_by((seconds / 6.0).ceil() as usize) {
            let at = (panel.x(second as f64 / seconds), bottom + 4.0);
            text(&mut svg, "tick middle", at, &format!("{second} s"))?;
        }
    }
    for (index, (report, recording)) in runs.iter().enumerate() {
        let top = HEAD + ROW * index as f64;
        writeln!(svg, r#"<g class="{}" transform="translate(0 {top})">"#, report.strategy)?;
        summary(&mut svg, report)?;
        LATENCY.plot(&mut svg, seconds, latency(recording))?;
        DATABASE.plot(&mut svg, seconds, load(recording))?;
        for refresh in recording.refreshes() {
            let x = LATENCY.x(refresh.as_secs_f64() / seconds);
            writeln!(svg, r#"<path class="refresh" d="M{x:.1} {PANEL_HEIGHT}l4 7h-8z"/>"#)?;
        }
        writeln!(svg, "</g>")?;
    }
    writeln!(svg, "</svg>")?;
    Ok(svg)
}

fn summary(svg: &mut String, report: &Report) -> Result {
    text(svg, "name", (MARGIN, 16.0), &report.strategy.to_string())?;
    let lines = [
        ("p99 around expiry", figures::ms(report.expiry_p99_ms)),
        (
            "queries / refreshes",
            format!("{} / {}", figures::count(report.queries), report.refreshes),
        ),
        ("errors", figures::count(report.errors as u64)),
        ("database CPU", figures::percent(report.database_cpu_percent)),
    ];
    for (line, (label, figure)) in (0..).zip(lines) {
        let y = 38.0 + 18.0 * f64::from(line);
        text(svg, "note", (MARGIN, y), label)?;
        text(svg, "figure end", (LATENCY.left - 62.0, y), &figure)?;
    }
    Ok(())
}

fn latency(recording: &Recording) -> impl Iterator<Item = (Duration, f64)> {
    let step = |due: Instant| (due - recording.start).div_duration_f64(STEP) as u32;
    recording.samples.chunk_by(move |a, b| step(a.due) == step(b.due)).filter_map(move |samples| {
        Some((STEP * step(samples.first()?.due) + STEP / 2, Latencies::of(samples).ms(990)?))
    })
}

/// The corners of a step line.
fn load(recording: &Recording) -> impl Iterator<Item = (Duration, f64)> {
    let levels =
        recording.readings.chunk_by(|a, b| a.usage.busy_connections == b.usage.busy_connections);
    levels
        .flat_map(|level| level.first().into_iter().chain(level.last()))
        .map(|reading| (reading.at, reading.usage.busy_connections.into()))
}

impl Panel {
    fn x(&self, share: f64) -> f64 {
        self.left + self.width * share.min(1.0)
    }

    fn y(&self, value: f64) -> f64 {
        PANEL_HEIGHT * (1.0 - (self.scale)(value).clamp(0.0, 1.0))
    }

    /// Draws the points up to the end of the traffic, and the first one after it.
    fn plot(
        &self,
        svg: &mut String,
        seconds: f64,
        points: impl Iterator<Item = (Duration, f64)>,
    ) -> Result {
        let Self { left, width, .. } = self;
        writeln!(
            svg,
            r#"<rect class="panel" x="{left}" width="{width}" height="{PANEL_HEIGHT}"/>"#
        )?;
        for &(value, label) in self.grid {
            let y = self.y(value);
            writeln!(svg, r#"<path class="grid" d="M{left} {y:.1}h{width}"/>"#)?;
            text(svg, "tick end", (left - 6.0, y + 4.0), label)?;
        }
        let (mut line, mut last) = (String::new(), *left);
        for (at, value) in points {
            last = self.x(at.as_secs_f64() / seconds);
            write!(line, "{last:.1},{:.1} ", self.y(value))?;
            if at.as_secs_f64() >= seconds {
                break;
            }
        }
        writeln!(
            svg,
            r#"<polygon class="area" points="{left},{PANEL_HEIGHT} {line}{last:.1},{PANEL_HEIGHT}"/>
<polyline class="line" points="{line}"/>"#
        )
    }
}

fn text(svg: &mut String, class: &str, (x, y): (f64, f64), content: &str) -> Result {
    writeln!(svg, r#"<text class="{class}" x="{x:.1}" y="{y:.1}">{content}</text>"#)
}
