//! Amounts over time, drawn as steps.

use std::fmt::Write;
use std::time::Duration;

use askama::Template;
use askama::filters::HtmlSafe;
use hearth_common::time::Timestamp;
use hearth_common::units::Span;

const MOST_TICKS: u64 = 8;
const TICK_MILLIS: [u64; 19] = [
    1, 5, 20, 50, 200, 500, 1_000, 2_000, 5_000, 10_000, 30_000, 60_000, 120_000, 300_000, 900_000, 1_800_000,
    3_600_000, 10_800_000, 43_200_000,
];

/// The stretch of time that a drawing's width stands for.
#[derive(Clone, Copy)]
pub(super) struct Period {
    start: Timestamp,
    length: Duration,
}

pub(super) struct Tick {
    pub percent: f64,
    pub label: String,
}

impl Period {
    pub(super) fn new(start: Timestamp, end: Timestamp) -> Self {
        Self { start, length: end.since(start).max(Duration::from_millis(1)) }
    }

    /// Times outside it land on its edges.
    pub(super) fn percent(&self, time: Timestamp) -> f64 {
        100.0 * time.since(self.start).div_duration_f64(self.length).min(1.0)
    }

    /// At round times since its start, leaving room for the last label.
    pub(super) fn ticks(&self) -> Vec<Tick> {
        let millis = self.length.as_millis() as u64;
        let mut steps = TICK_MILLIS.into_iter().chain((0..).map(|doublings| 86_400_000 << doublings));
        let step = steps.find(|step| millis / step < MOST_TICKS).expect("the steps grow without end");
        let tick = |since: Duration| Tick {
            percent: self.percent(self.start + since),
            label: if since.is_zero() { "0".to_owned() } else { Span(since).to_string() },
        };
        (0..MOST_TICKS).map(|n| tick(Duration::from_millis(n * step))).take_while(|tick| tick.percent < 95.0).collect()
    }
}

/// An area under a dashed limit: use against capacity, or held against wanted.
#[derive(Template)]
#[template(path = "parts/chart.html")]
pub(super) struct Chart {
    pub top: u64,
    amount: String,
    limit: String,
}

impl HtmlSafe for Chart {}

impl Chart {
    /// Each point holds until the next, and the last until the period ends.
    pub(super) fn new(period: Period, amount: &[(Timestamp, u64)], limit: &[(Timestamp, u64)]) -> Self {
        let top = amount.iter().chain(limit).map(|(_, value)| *value).max().unwrap_or(0).max(1);
        Self { top, amount: steps(period, amount, top), limit: steps(period, limit, top) }
    }
}

/// An SVG path in a box of 100 by 100.
fn steps(period: Period, points: &[(Timestamp, u64)], top: u64) -> String {
    let mut path = String::new();
    for (time, value) in points {
        let (x, y) = (period.percent(*time), 100.0 - 100.0 * *value as f64 / top as f64);
        let _ = if path.is_empty() { write!(path, "M{x:.2},{y:.1}") } else { write!(path, "H{x:.2}V{y:.1}") };
    }
    if path.is_empty() { path } else { path + "H100" }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Timestamp {
        Timestamp::from_micros(seconds * 1_000_000)
    }

    #[test]
    fn ticks_are_round_at_any_scale() {
        let labels = |seconds| Period::new(at(0), at(seconds)).ticks().into_iter().map(|t| t.label).collect::<Vec<_>>();
        assert_eq!(labels(0), ["0"]);
        assert_eq!(labels(100), ["0", "30s", "1m", "1m30s"]);
        assert_eq!(labels(20 * 86_400), ["0", "4d", "8d", "12d", "16d"]);
    }

    #[test]
    fn a_value_holds_until_the_next() {
        let chart = Chart::new(Period::new(at(10), at(20)), &[(at(0), 1), (at(15), 4)], &[]);
        assert_eq!((chart.amount.as_str(), chart.limit.as_str()), ("M0.00,75.0H50.00V0.0H100", ""));
    }
}
