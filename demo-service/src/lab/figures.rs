//! Percentiles, and figures as text.

use std::time::Duration;

use super::client::Sample;

/// Latencies in order. Failed requests count too, with the time they took to fail.
pub struct Latencies(Vec<Duration>);

impl Latencies {
    pub fn of<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> Self {
        let mut latencies: Vec<Duration> =
            samples.into_iter().map(|sample| sample.latency).collect();
        latencies.sort_unstable();
        Self(latencies)
    }

    /// The least latency that `per_mille` of the requests stayed within, in milliseconds.
    pub fn ms(&self, per_mille: usize) -> Option<f64> {
        let rank = (self.0.len() * per_mille).div_ceil(1000);
        Some(self.0.get(rank.checked_sub(1)?)?.as_micros() as f64 / 1000.0)
    }
}

/// `1234567` as `1,234,567`.
pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

pub fn ms(value: Option<f64>) -> String {
    match value {
        None => "-".to_owned(),
        Some(ms) if ms < 100.0 => format!("{ms:.1} ms"),
        Some(ms) => format!("{} ms", count(ms.round() as u64)),
    }
}

pub fn percent(value: Option<f64>) -> String {
    value.map_or_else(|| "-".to_owned(), |percent| format!("{percent:.1}%"))
}

/// Prints a table whose first column is text and whose others are figures.
pub fn print_table<const N: usize>(head: [&str; N], rows: impl Iterator<Item = [String; N]>) {
    let rows: Vec<[String; N]> = std::iter::once(head.map(String::from)).chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    for row in &rows {
        let cells =
            row.iter().zip(widths).enumerate().map(|(column, (cell, width))| match column {
                0 => format!("{cell:<width$}"),
                _ => format!("{cell:>width$}"),
            });
        println!("{}", cells.collect::<Vec<_>>().join("  "));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_the_nearest_rank() {
        let latencies = Latencies((1..=800).map(Duration::from_millis).collect());
        let found = [500, 990, 999, 1000].map(|per_mille| latencies.ms(per_mille));
        assert_eq!(found, [400.0, 792.0, 800.0, 800.0].map(Some));
        assert_eq!(Latencies(Vec::new()).ms(990), None);
    }
}
