use hearth_common::model::history::{FinishedAttempt, TaskRecord};
use hearth_common::model::ids::{ExecutorId, StageId};

use super::{account, comparison};
use crate::driver::outline;
use crate::job::{self, Configured, DataListing, Job, Layer};
use crate::plan::Plan;
use crate::run::Work;

const PIPELINE: &str = r#"
[steps.a]
each = ["x", "y"]
run = "a"
[steps.b]
after_each = "a"
run = "b"
[steps.c]
from = "b"
run = "c"
output = "/nonexistent/c"
[steps.sum]
after = "c"
run = "sum"
"#;

fn resolve(job: &Configured) -> Plan {
    let Work::Tasks(plan) = job::resolve(job, &DataListing::new()).unwrap().work else { panic!("it is a service") };
    *plan
}

fn plan(text: &str) -> Plan {
    resolve(&Configured::new(Job::parse(text).unwrap(), Layer::default(), &Layer::default()).unwrap())
}

/// Of a run in which every task but those of `unfinished` finished.
fn records(plan: &Plan, unfinished: &[(u32, u32)]) -> Vec<TaskRecord> {
    let tasks = outline(plan).into_iter().zip(0..).flat_map(|(stage, id)| (0..stage.tasks).map(move |task| (id, task)));
    let (executor, worker) = (ExecutorId(0), "w".parse().unwrap());
    let attempt = FinishedAttempt { attempt: 0, executor, worker, blocks: None, released: true };
    let record = |task: (u32, u32)| TaskRecord {
        stage: StageId(task.0),
        index: task.1,
        attempts: 1,
        failures: 0,
        finished: Some(attempt.clone()).filter(|_| !unfinished.contains(&task)),
        has_failed: false,
        unended: Vec::new(),
    };
    tasks.map(record).collect()
}

fn changes(old: &str, unfinished: &[(u32, u32)], new: &str) -> String {
    let (old, new) = (plan(old), plan(new));
    account::of_stages(&new, &comparison::compare((&old, &records(&old, unfinished)), &new, |_, _| true)).join("\n")
}

#[test]
fn a_change_reruns_its_tasks_and_what_depends_on_them() {
    let sum = "step sum: keeps 0; runs 1: depends on step c";
    let all_of_c = |why| format!("step c: keeps 0; runs 2 (x, y): {why}\n{sum}");
    for (before, after, expected) in [
        ("run = \"b\"", "run = \"b\"\nmemory = \"1g\"\ntimeout = \"1h\"\nretries = 2", String::new()),
        (r#""x", "y""#, r#""y", "x""#, String::new()),
        (
            r#""x", "y""#,
            r#""w", "x", "y""#,
            format!(
                "step a: keeps 2; runs 1 (w): new or changed item\nstep c: keeps 2; runs 1 (w): depends on step a\n{sum}"
            ),
        ),
        (r#""x", "y""#, r#""y""#, format!("step a: keeps 1; has 1 fewer\nstep c: keeps 1; has 1 fewer\n{sum}")),
        ("run = \"b\"", "run = \"B\"", all_of_c("its command has changed")),
        ("run = \"c\"", "run = \"c\"\nenv = { A = 1 }", all_of_c("its `env` has changed")),
        ("run = \"c\"", "run = \"c\"\nenv = { LC_ALL = 'C' }", all_of_c("its `env` has changed")),
        ("/nonexistent/c", "/nonexistent/d", all_of_c("its output is not where it is wanted")),
        ("after_each = \"a\"", "each = [\"x\", \"y\"]", all_of_c("what it reads or waits for has changed")),
        ("steps.sum", "steps.total", "step total: keeps 0; runs 1: a new step".to_owned()),
    ] {
        assert_eq!(changes(PIPELINE, &[], &PIPELINE.replace(before, after)), expected, "{after}");
    }
}

#[test]
fn what_did_not_finish_runs() {
    let expected = "step c: keeps 1; runs 1 (y): not finished\nstep sum: keeps 0; runs 1: not finished";
    assert_eq!(changes(PIPELINE, &[(1, 1), (2, 0)], PIPELINE), expected);
}

#[test]
fn tasks_that_hang_together_run_together() {
    for (rest, expected) in [
        ("run = 'a'\nbarrier = true", "runs 2 (2, 3): a barrier step runs whole"),
        ("run = 'a > $HEARTH_TASK_INDEX'", "runs 2 (2, 3): its $HEARTH_TASK_INDEX"),
        (
            "run = 'a'\n[steps.r]\nshuffle = 'a'\npartitions = 2\nrun = 'r'",
            "step r: keeps 0; runs 2: depends on step a",
        ),
    ] {
        let job = |items| format!("[steps.a]\neach = '{items}'\n{rest}");
        let changes = changes(&job("2-3"), &[], &job("1-3"));
        assert!(changes.contains(expected), "{changes}");
    }
}

#[test]
fn a_stored_plan_is_planned_again_as_it_was() {
    let more =
        "[steps.r]\nshuffle = ['a', 'c']\ncombine = 'x'\nrun = ['r', '%']\nshell = 'sh -c'\nresources = { gpu = 0.5 }";
    let original = plan(&format!("replace = '%'\nfair = true\nretries = 2\nenv = {{ A = 1 }}\n{PIPELINE}{more}"));
    assert_eq!(resolve(&Configured::of_plan(&original, &Layer::default()).unwrap()), original);
}
