//! What a revision keeps and what it runs, in words.

use hearth_common::text::{count, printable};

use super::comparison::{Reason, StageComparison};
use crate::plan::{Plan, Source};

const NAMED_TASKS: usize = 3;

/// A line for each stage that changes.
pub(super) fn of_stages(plan: &Plan, stages: &[StageComparison]) -> Vec<String> {
    let changed = stages.iter().filter(|stage| !stage.to_run.is_empty() || stage.dropped > 0 || stage.remade > 0);
    let line = |stage: &StageComparison| {
        let mut parts = vec![format!("keeps {}", stage.kept.len() - stage.remade)];
        parts.extend((stage.dropped > 0).then(|| format!("has {} fewer", stage.dropped)));
        for (reason, tasks) in &stage.to_run {
            let (which, why) = (examples(&plan.steps[stage.origin].source, tasks), why(plan, stage, *reason));
            parts.push(format!("runs {}{which}: {why}", tasks.len()));
        }
        parts.extend(
            (stage.remade > 0).then(|| format!("runs {} again, for data that a later step reads", stage.remade)),
        );
        printable(&format!("step {}: {}", plan.steps[stage.step].name, parts.join("; "))).into_owned()
    };
    changed.map(line).collect()
}

pub(super) fn totals(stages: &[StageComparison]) -> String {
    let kept: usize = stages.iter().map(|stage| stage.kept.len() - stage.remade).sum();
    let to_run: usize = stages.iter().flat_map(|stage| stage.to_run.values().map(Vec::len).chain([stage.remade])).sum();
    format!("keeps {} and runs {to_run}", count(kept as u64, "finished task"))
}

fn why(plan: &Plan, stage: &StageComparison, reason: Reason) -> String {
    let words = match reason {
        Reason::Unfinished => "not finished",
        Reason::NewStep => "a new step",
        Reason::NewInput if plan.steps[stage.origin].source.is_files() => "new or changed input",
        Reason::NewInput => "new or changed item",
        Reason::Command => "its command has changed",
        Reason::Variables => "its `env` has changed",
        Reason::Folder => "it runs in another folder",
        Reason::Links => "what it reads or waits for has changed",
        Reason::Position => "its $HEARTH_TASK_INDEX or $HEARTH_TASK_COUNT has changed",
        Reason::Output => "its output is not where it is wanted",
        Reason::Parent(parent) => return format!("depends on step {}", plan.steps[parent].name),
        Reason::Gang => "a barrier step runs whole",
    };
    words.to_owned()
}

/// The first items or files of these tasks, in brackets.
fn examples(source: &Source, tasks: &[u32]) -> String {
    let labels =
        Vec::from_iter(tasks.iter().take(NAMED_TASKS).filter_map(|index| Some(source.label(*index)?.to_string())));
    let more = if tasks.len() > NAMED_TASKS { ", ..." } else { "" };
    if labels.is_empty() { String::new() } else { format!(" ({}{more})", labels.join(", ")) }
}
