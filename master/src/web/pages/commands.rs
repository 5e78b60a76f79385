//! What an application runs, with its CPU and memory against what it asked for.

use askama::Template;
use askama::filters::HtmlSafe;
use hearth_common::text::count;
use hearth_common::units::Size;
use hearth_common::view::Amount;
use hearth_common::view::commands::CommandView;

use super::meter::Meter;

#[derive(Template)]
#[template(path = "parts/commands.html")]
pub(super) struct Commands {
    pub entries: Vec<(CommandView, [Gauge; 2])>,
}

impl HtmlSafe for Commands {}

/// One resource. It has a meter where both the use and the request are known.
pub(super) struct Gauge {
    resource: &'static str,
    words: String,
    meter: Option<Meter>,
}

impl Commands {
    pub(super) fn new(views: Vec<CommandView>) -> Self {
        let entry = |view: CommandView| {
            let gauges = [cpu(view.busy_cores, view.request), memory(view.peak_memory, view.request)];
            (view, gauges)
        };
        Self { entries: views.into_iter().map(entry).collect() }
    }
}

fn cpu(busy: Option<f64>, request: Option<Amount>) -> Gauge {
    let asked = request.map(|request| request.cores);
    let words = match (busy, asked) {
        (Some(busy), Some(asked)) => format!("{busy:.2} of {} on average", count(asked, "core")),
        (Some(busy), None) => format!("{busy:.2} cores on average"),
        (None, Some(asked)) => format!("{} asked for", count(asked, "core")),
        (None, None) => "not measured".to_owned(),
    };
    let hundredths = busy.zip(asked).map(|(busy, asked)| ((busy * 100.0).round() as u64, u64::from(asked) * 100));
    Gauge { resource: "CPU", words, meter: hundredths.map(meter) }
}

fn memory(peak: Option<u64>, request: Option<Amount>) -> Gauge {
    let asked = request.map(|request| request.memory).filter(|memory| *memory > 0);
    let words = match (peak.map(Size), asked.map(Size)) {
        (Some(peak), Some(asked)) => format!("{peak} of {asked} at the peak"),
        (Some(peak), None) => format!("{peak} at the peak, none asked for"),
        (None, Some(asked)) => format!("{asked} asked for"),
        (None, None) if request.is_some() => "none asked for".to_owned(),
        (None, None) => "not measured".to_owned(),
    };
    Gauge { resource: "Memory", words, meter: peak.zip(asked).map(meter) }
}

fn meter((used, asked): (u64, u64)) -> Meter {
    let within = Meter::new(used.max(asked)).with(used.min(asked), "used", "used".to_owned());
    within.with(used.saturating_sub(asked), "over", "used beyond what it asked for".to_owned())
}
