//! `hearth tasks`

use std::time::Duration;

use hearth_common::model::history::AttemptState;
use hearth_common::protocol::TaskFilter;
use hearth_common::units::{Size, Span};
use hearth_common::view::TaskView;

use super::context::{AppArgument, Context};
use super::exit::Exit;
use super::output::{self, optional, table};
use super::status::elapsed;
use crate::link::Attempts;

const HEADER: [&str; 13] = [
    "STEP", "INDEX", "ATTEMPT", "STATE", "NODE", "EXECUTOR", "LOCALITY", "EXIT", "TIME", "CPU", "MEMORY", "ITEM",
    "ERROR",
];

#[derive(clap::Args)]
pub struct Tasks {
    #[command(flatten)]
    app: AppArgument,
    /// Only the attempts that failed
    #[arg(long)]
    failed: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Tasks {
    /// Prints page by page, so that a million attempts take no more memory than a few thousand.
    pub(super) async fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let (mut session, view) = context.application(&self.app.app, &self.app.master).await?;
        let filter = TaskFilter { state: self.failed.then_some(AttemptState::Failed), ..TaskFilter::default() };
        let mut attempts = Attempts { app: view.id, filter, after: None };
        let mut is_first = true;
        while let Some(page) = attempts.next_page(&mut session.link).await? {
            if self.json {
                let objects: Vec<_> = page.iter().map(serde_json::to_string).collect::<Result<_, _>>()?;
                output::write(format!("{}\n  {}", if is_first { "[" } else { "," }, objects.join(",\n  ")).as_bytes())?;
            } else {
                let header = is_first.then(|| HEADER.map(str::to_owned));
                output::print(&table(header.into_iter().chain(page.iter().map(row))))?;
            }
            is_first = false;
        }
        match (self.json, is_first) {
            (true, true) => output::print("[]")?,
            (true, false) => output::print("\n]")?,
            (false, true) => output::print(&table([HEADER.map(str::to_owned)]))?,
            (false, false) => {}
        }
        Ok(Exit::Success)
    }
}

fn row(attempt: &TaskView) -> [String; 13] {
    [
        attempt.step.clone(),
        attempt.index.to_string(),
        attempt.attempt.to_string(),
        attempt.state.to_string(),
        attempt.node.clone(),
        attempt.executor.to_string(),
        attempt.locality.to_string(),
        optional(attempt.exit_code),
        elapsed(attempt.started, attempt.finished),
        optional(attempt.cpu_seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).map(Span)),
        optional(attempt.peak_memory.map(Size)),
        optional(attempt.item.as_ref()),
        optional(attempt.error.as_ref()),
    ]
}
