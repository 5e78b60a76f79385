//! Core time as a stacked bar for each day, or for each run of days where those are many.

use askama::Template;
use askama::filters::HtmlSafe;
use hearth_common::model::usage::Day;
use hearth_common::view::usage::UsageSeries;

use super::words::TimeUnit;
use super::worker_card::COLOURS;

const MOST_BARS: u32 = 92;
const MOST_LABELS: usize = 7;
/// Of the room that a bar has.
const BAR_WIDTH: f64 = 0.8;
pub(super) const OTHERS_COLOUR: &str = "c7";

#[derive(Template)]
#[template(path = "parts/usage_chart.html")]
pub(super) struct UsageChart<'a> {
    /// Each series' name, with the class that colours it.
    pub legend: Vec<(Option<&'a str>, &'static str)>,
    days_per_bar: u32,
    unit: TimeUnit,
    /// In seconds.
    top: f64,
    blocks: Vec<Block>,
    ticks: Vec<(f64, String)>,
}

impl HtmlSafe for UsageChart<'_> {}

/// One series' part of a bar, in percentages.
struct Block {
    x: f64,
    y: f64,
    width: f64,
    height: f64,
    class: &'static str,
    title: String,
}

impl<'a> UsageChart<'a> {
    pub(super) fn new(series: &'a [UsageSeries], since: Day, until: Day, unit: TimeUnit) -> Self {
        let days_per_bar = if until.0 - since.0 < MOST_BARS { 1 } else { 7 };
        let firsts = (since.0..=until.0).step_by(days_per_bar as usize);
        let bars = Vec::from_iter(firsts.map(|first| Day(first)..=Day(first + days_per_bar - 1).min(until)));
        let stacks: Vec<Vec<f64>> = bars
            .iter()
            .map(|days| series.iter().map(|one| one.days.range(days.clone()).map(|(_, time)| time).sum()).collect())
            .collect();
        let top = stacks.iter().map(|stack| stack.iter().sum()).fold(0.0, f64::max);
        let colour = |(one, own): (&'a UsageSeries, _)| {
            (one.name.as_deref(), if one.name.is_some() { own } else { OTHERS_COLOUR })
        };
        let legend = Vec::from_iter(series.iter().zip(COLOURS).map(colour));

        let room = 100.0 / bars.len() as f64;
        let middle = |position: usize| room * (position as f64 + 0.5);
        let mut blocks = Vec::new();
        for (position, (days, stack)) in bars.iter().zip(stacks).enumerate() {
            let (first, last, width, mut y) = (days.start(), days.end(), (room * BAR_WIDTH).min(10.0), 100.0);
            let when = if first == last { first.to_string() } else { format!("{first} to {last}") };
            for (seconds, (name, class)) in stack.iter().zip(&legend).filter(|(seconds, _)| **seconds > 0.0) {
                let height = 100.0 * seconds / top;
                y -= height;
                let title = format!("{when} · {} · {} core-{unit}", name.unwrap_or("others"), unit.figure(seconds));
                blocks.push(Block { x: middle(position) - width / 2.0, y, width, height, class, title });
            }
        }
        let labelled = bars.iter().enumerate().rev().step_by(bars.len().div_ceil(MOST_LABELS));
        let ticks =
            labelled.map(|(position, days)| (middle(position), days.start().start().format("%b %-d"))).collect();
        Self { legend, days_per_bar, unit, top, blocks, ticks }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_period_has_a_bar_for_each_week_and_series_are_stacked() {
        let series = [
            UsageSeries { name: Some("a".to_owned()), days: [(Day(0), 1.0), (Day(6), 2.0), (Day(99), 2.0)].into() },
            UsageSeries { name: None, days: [(Day(3), 1.0)].into() },
        ];
        let chart = UsageChart::new(&series, Day(0), Day(99), TimeUnit::Seconds);
        let blocks = Vec::from_iter(chart.blocks.iter().map(|block| (block.title.as_str(), block.y, block.height)));
        let expected = [
            ("1970-01-01 to 1970-01-07 · a · 3.00 core-seconds", 25.0, 75.0),
            ("1970-01-01 to 1970-01-07 · others · 1.00 core-seconds", 0.0, 25.0),
            ("1970-04-09 to 1970-04-10 · a · 2.00 core-seconds", 50.0, 50.0),
        ];
        assert_eq!(blocks, expected);
    }
}
