//! The last words about an application: its failed tasks, and how it ended.

use std::time::Duration;

use hearth_common::model::application::Outcome;
use hearth_common::model::history::{AttemptRecord, LeftFiles, StageOutline};
use hearth_common::model::ids::AppId;
use hearth_common::text::{count, printable};
use hearth_common::units::{Size, Span};
use hearth_common::view::TaskView;

use super::output::as_notice;
use crate::driver::{Excess, Report, StageUsage, Summary};

/// `hearth tasks --failed` has the rest.
pub(super) const MAX_FAILURES_SHOWN: usize = 100;
const STDERR_LINES: usize = 5;
const MAX_HINTS: usize = 4;

/// The last attempt of a task that failed for good.
pub(super) struct Failure<'a> {
    step: &'a str,
    index: u32,
    item: Option<&'a str>,
    node: &'a str,
    error: Option<&'a str>,
    stderr_tail: &'a str,
}

impl<'a> Failure<'a> {
    pub(super) fn of_view(view: &'a TaskView) -> Self {
        let TaskView { step, index, item, node, error, stderr_tail, .. } = view;
        Self { step, index: *index, item: item.as_deref(), node, error: error.as_deref(), stderr_tail }
    }

    fn of_record(record: &'a AttemptRecord, stages: &'a [StageOutline]) -> Self {
        let AttemptRecord { id, item, node, error, stderr_tail, .. } = record;
        let step = stages.get(id.stage.index()).map_or("", StageOutline::name);
        Self { step, index: id.index, item: item.as_deref(), node, error: error.as_deref(), stderr_tail }
    }

    fn lines(&self) -> Vec<String> {
        let Self { step, index, node, .. } = self;
        let item = self.item.map(|item| format!(" ({item})")).unwrap_or_default();
        let cause = self.error.map(|error| format!(": {error}")).unwrap_or_default();
        let tail: Vec<_> = self.stderr_tail.lines().filter(|line| !line.trim().is_empty()).collect();
        let tail = tail[tail.len().saturating_sub(STDERR_LINES)..].iter();
        let tail = tail.map(|line| format!("    | {}", printable(&line.replace('\t', "    "))));
        [as_notice(&format!("task {step}:{index}{item} failed on {node}{cause}"))].into_iter().chain(tail).collect()
    }
}

/// Names the first of `total` failures.
pub(super) fn failure_lines<'a>(app: &AppId, failures: impl Iterator<Item = Failure<'a>>, total: u64) -> Vec<String> {
    let shown: Vec<_> = failures.take(MAX_FAILURES_SHOWN).collect();
    let more = total.checked_sub(shown.len() as u64).filter(|more| *more > 0);
    let more = more.map(|more| as_notice(&format!("and {more} more, which `hearth tasks {app} --failed` lists")));
    shown.iter().flat_map(Failure::lines).chain(more).collect()
}

/// An application's end, where the cause may run over several lines.
pub(super) fn ending_lines(ending: &str) -> Vec<String> {
    let mut lines = ending.lines();
    lines.next().map(as_notice).into_iter().chain(lines.map(|line| format!("    | {}", printable(line)))).collect()
}

pub(super) fn of_run(Report { app, outcome, summary, .. }: &Report, stages: &[StageOutline], took: Duration) -> String {
    let mut failures: Vec<_> = summary.failures.iter().collect();
    failures.sort_by_key(|record| record.id);
    let failures = failures.into_iter().map(|record| Failure::of_record(record, stages));
    let mut lines = failure_lines(app, failures, summary.failed_tasks);
    let (took, has_tasks) = (Span(took), !stages.is_empty());
    match outcome {
        Outcome::Finished if has_tasks => {
            lines.extend(hints(summary, stages));
            lines.push(as_notice(&format!("{app} finished in {took}: {}", figures(summary))));
        }
        Outcome::Finished => lines.push(as_notice(&format!("{app} finished in {took}"))),
        Outcome::Killed => lines.push(as_notice(&format!("{app} was killed after {took}"))),
        failed => lines.extend(ending_lines(&format!("{app} {failed}"))),
    }
    lines.extend(left_line(app, &summary.left));
    let can_go_on = summary.failed_tasks > 0 || !matches!(outcome, Outcome::Finished | Outcome::Failed(_));
    if can_go_on && summary.finished_tasks > 0 {
        lines.push(as_notice(&format!("done so far: {}; `hearth resume {app}` runs the rest", figures(summary))));
    }
    lines.join("\n")
}

pub(super) fn left_line(app: &AppId, left: &LeftFiles) -> Option<String> {
    let line = || {
        format!(
            "tasks left {} on the workers ({left}): `hearth fetch {app}` brings {} here",
            count(left.count, "file"),
            if left.count == 1 { "it" } else { "them" }
        )
    };
    (left.count > 0).then(|| as_notice(&line()))
}

/// Only for a job that has finished, since the tasks that did not might have needed more.
fn hints(summary: &Summary, stages: &[StageOutline]) -> Vec<String> {
    let excesses = summary.usage.iter().flat_map(|(stage, usage)| usage.excesses().map(move |excess| (stage, excess)));
    let hints = excesses.take(MAX_HINTS).map(|(stage, excess)| {
        let step = stages.get(stage.index()).map_or("", StageOutline::name);
        let (asked, used, key) = match excess {
            Excess::Cores { asked, used } => (count(asked, "core"), format!("kept at most {used:.1} busy"), "cores"),
            Excess::Memory { asked, used } => {
                (Size(asked).to_string(), format!("used at most {}", Size(used)), "memory")
            }
        };
        let fix = format!("lower --task-{key}, or the step's `{key}`, and more can run at once");
        as_notice(&format!("hint: step {step} asked for {asked} a task and {used}: {fix}"))
    });
    hints.collect()
}

fn figures(summary: &Summary) -> String {
    let mut figures = vec![count(summary.finished_tasks, "task")];
    if let Some(percent) = (summary.local_tasks * 100).checked_div(summary.located_tasks) {
        figures.push(format!("{percent}% local"));
    }
    if summary.located_tasks > 0 || summary.remote_bytes > 0 {
        figures.push(format!(
            "{} read remotely",
            if summary.remote_bytes == 0 { "0b".to_owned() } else { Size(summary.remote_bytes).to_string() }
        ));
    }
    figures.push(format!("peak of {}", count(summary.peak_executors, "executor")));
    if let Some(cpu) = summary.usage.values().map(StageUsage::cpu).reduce(Duration::saturating_add) {
        figures.push(format!("{} of CPU", Span(cpu)));
    }
    if let Some(peak) = summary.usage.values().filter_map(StageUsage::peak_memory).max() {
        figures.push(format!("largest task {}", Size(peak)));
    }
    figures.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_shows_the_end_of_its_standard_error_as_plain_text() {
        let stderr_tail = "1\n2\n3\n\n4\n5\n\x1b[31m6\n";
        let failure =
            Failure { step: "s", index: 2, item: Some("a\nb"), node: "n", error: Some("exit status 7"), stderr_tail };
        insta::assert_snapshot!(failure_lines(&"app-1".parse().unwrap(), [failure].into_iter(), 3).join("\n"), @r"
        hearth: task s:2 (a\nb) failed on n: exit status 7
            | 2
            | 3
            | 4
            | 5
            | \u{1b}[31m6
        hearth: and 2 more, which `hearth tasks app-1 --failed` lists
        ");
    }

    #[test]
    fn the_local_share_is_of_the_tasks_that_had_a_preference() {
        let mut summary = Summary { finished_tasks: 10, peak_executors: 1, ..Summary::default() };
        assert_eq!(figures(&summary), "10 tasks, peak of 1 executor");
        (summary.located_tasks, summary.local_tasks, summary.remote_bytes) = (4, 3, 2048);
        assert_eq!(figures(&summary), "10 tasks, 75% local, 2k read remotely, peak of 1 executor");
    }
}
