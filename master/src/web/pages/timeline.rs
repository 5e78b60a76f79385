//! Attempts as bars in their executors' rows, coloured by locality.

use std::collections::{BTreeMap, BTreeSet};

use askama::Template;
use askama::filters::HtmlSafe;
use hearth_common::model::history::{AttemptState, Locality};
use hearth_common::time::Timestamp;
use hearth_common::view::{ApplicationView, StageView, TimelineBar, TimelineView};

use super::chart::{Period, Tick};
use super::{text, words};

/// As a percentage of the width, so that even an instant shows.
const NARROWEST: f64 = 0.12;

#[derive(Template)]
#[template(path = "parts/timeline.html")]
pub(super) struct Timeline {
    pub rows: Vec<Row>,
    ticks: Vec<Tick>,
    legend: Vec<&'static str>,
    is_merged: bool,
    row_height: usize,
}

impl HtmlSafe for Timeline {}

pub(super) struct Row {
    label: String,
    node: String,
    lanes: usize,
    bars: Vec<Bar>,
}

/// `start` and `width` are percentages.
struct Bar {
    start: f64,
    width: f64,
    lane: usize,
    class: &'static str,
    title: String,
}

/// What a bar's colour stands for. An attempt that came to nothing shows that instead of its locality.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Colour {
    Ran(Locality),
    Wasted(AttemptState),
}

impl Colour {
    fn of(bar: &TimelineBar) -> Self {
        match bar.state {
            AttemptState::Running | AttemptState::Finished => Self::Ran(bar.locality),
            state => Self::Wasted(state),
        }
    }

    fn class(self) -> &'static str {
        match self {
            Self::Ran(locality) => locality.into_str(),
            Self::Wasted(state) => state.into_str(),
        }
    }
}

impl Timeline {
    pub(super) fn new(
        view: &TimelineView,
        application: &ApplicationView,
        stages: &[StageView],
        period: Period,
    ) -> Self {
        let mut bars_by_row: BTreeMap<u32, Vec<&TimelineBar>> = BTreeMap::new();
        for bar in &view.bars {
            bars_by_row.entry(bar.executor.0 / view.executors_per_row).or_default().push(bar);
        }
        let row = |(number, mut bars): (u32, Vec<&TimelineBar>)| {
            bars.sort_by_key(|bar| bar.started);
            let lanes = if view.merged { lanes_by_colour(&bars) } else { lanes_by_overlap(&bars) };
            let first = number * view.executors_per_row;
            let executor = application.executors.iter().find(|executor| executor.id.0 == first);
            let (label, node) = match view.executors_per_row {
                1 => (first.to_string(), executor.map(|executor| executor.node.clone()).unwrap_or_default()),
                several => (format!("{first}–{}", first.saturating_add(several - 1)), String::new()),
            };
            let drawn = bars.iter().zip(&lanes).map(|(bar, lane)| draw(bar, *lane, stages, period)).collect();
            Row { label, node, lanes: lanes.iter().max().map_or(1, |last| last + 1), bars: drawn }
        };
        let rows: Vec<Row> = bars_by_row.into_iter().map(row).collect();
        let colours: BTreeSet<Colour> = view.bars.iter().map(Colour::of).collect();
        let most_lanes = rows.iter().map(|row| row.lanes).max().unwrap_or(1);
        Self {
            row_height: (8 * most_lanes).clamp(16, (480 / rows.len().max(1)).clamp(16, 64)),
            rows,
            ticks: period.ticks(),
            legend: colours.into_iter().map(Colour::class).collect(),
            is_merged: view.merged,
        }
    }
}

/// Attempts that run at once go side by side. `bars` are in the order of their start.
fn lanes_by_overlap(bars: &[&TimelineBar]) -> Vec<usize> {
    let mut busy_until: Vec<Option<Timestamp>> = Vec::new();
    let mut take_lane = |bar: &&TimelineBar| {
        let free = busy_until.iter().position(|until| until.is_some_and(|until| until <= bar.started));
        let lane = free.unwrap_or(busy_until.len());
        busy_until.resize(busy_until.len().max(lane + 1), None);
        busy_until[lane] = bar.finished;
        lane
    };
    bars.iter().map(&mut take_lane).collect()
}

/// Merged bars overlap, so each colour gets a lane where no other can hide it.
fn lanes_by_colour(bars: &[&TimelineBar]) -> Vec<usize> {
    let colours: BTreeSet<Colour> = bars.iter().map(|bar| Colour::of(bar)).collect();
    bars.iter().map(|bar| colours.range(..Colour::of(bar)).count()).collect()
}

fn draw(bar: &TimelineBar, lane: usize, stages: &[StageView], period: Period) -> Bar {
    let step = stages.get(bar.stage.index()).and_then(|stage| stage.steps.last()).map_or("", String::as_str);
    let title = match bar.attempts {
        1 => {
            let lasted = words::lasted(&bar.started, &bar.finished);
            format!("{step}:{} · {} · {lasted} · {}", bar.index, bar.state, bar.locality)
        }
        attempts => format!("{attempts} attempts · {} · {}", bar.state, bar.locality),
    };
    let start = period.percent(bar.started).min(100.0 - NARROWEST);
    let width = (bar.finished.map_or(100.0, |finished| period.percent(finished)) - start).max(NARROWEST);
    Bar { start, width, lane, class: Colour::of(bar).class(), title }
}
