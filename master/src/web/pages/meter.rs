//! A horizontal bar of coloured parts.

use askama::Template;
use askama::filters::HtmlSafe;
use hearth_common::view::TaskCounts;

/// Beyond this, the gaps between cells would hide the cells.
const MAX_CELLS: u32 = 64;
/// Between two cells, as a fraction of the whole width.
const GAP: f64 = 0.007;

#[derive(Template)]
#[template(path = "parts/meter.html")]
pub(super) struct Meter {
    whole: u64,
    filled: u64,
    parts: Vec<Part>,
    mark: Option<f64>,
    cell_width: Option<f64>,
}

impl HtmlSafe for Meter {}

/// `start` and `width` are percentages.
struct Part {
    start: f64,
    width: f64,
    class: &'static str,
    title: String,
}

impl Meter {
    pub(super) fn new(whole: u64) -> Self {
        Self { whole, filled: 0, parts: Vec::new(), mark: None, cell_width: None }
    }

    /// One cell for each core.
    pub(super) fn of_cores(cores: u32) -> Self {
        let cell_width = (2..=MAX_CELLS).contains(&cores).then(|| 1.0 / f64::from(cores) - GAP);
        Self { cell_width, ..Self::new(cores.into()) }
    }

    pub(super) fn of_tasks(tasks: &TaskCounts) -> Self {
        Self::new(tasks.total)
            .with(tasks.finished, "finished", format!("{} finished", tasks.finished))
            .with(tasks.failed, "failed", format!("{} failed", tasks.failed))
            .with(tasks.running, "running", format!("{} running", tasks.running))
    }

    /// Adds a part behind the others, as far as it fits. `class` colours it.
    pub(super) fn with(mut self, amount: u64, class: &'static str, title: String) -> Self {
        let amount = amount.min(self.whole - self.filled);
        if amount > 0 {
            self.parts.push(Part { start: self.percent(self.filled), width: self.percent(amount), class, title });
            self.filled += amount;
        }
        self
    }

    /// Draws a line across it.
    pub(super) fn marked_at(self, amount: u64) -> Self {
        Self { mark: (amount > 0 && self.whole > 0).then(|| self.percent(amount.min(self.whole))), ..self }
    }

    fn percent(&self, amount: u64) -> f64 {
        100.0 * amount as f64 / self.whole as f64
    }
}
