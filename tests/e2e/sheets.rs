//! Sheets, grids, items that go through steps at their own pace, and `resume` with changes.

use std::fs;

use crate::harness::{Cluster, Sandbox, wait_until};

/// Each task adds a line to `ran`. A sample's first step fails if its `fate` says so.
const PIPELINE: &str = r#"
name = "lab"
[steps.first]
each_row = "samples.csv"
run = 'echo "first $HEARTH_ITEM" >> ran; test "$HEARTH_ITEM_FATE" != fail'
[steps.second]
after_each = "first"
memory = "64m"
run = 'echo "second $HEARTH_ITEM" >> ran; echo "$HEARTH_ITEM_SAMPLE"'
output = "out"
[steps.report]
after = "second"
run = 'echo report >> ran; cat out/part-*'
"#;

/// The tasks that have run since this was last asked.
fn ran(sandbox: &Sandbox) -> String {
    let text = fs::read_to_string(sandbox.path("ran")).unwrap_or_default();
    sandbox.write("ran", "");
    let mut lines = Vec::from_iter(text.lines());
    lines.sort_unstable();
    lines.join(", ")
}

#[test]
fn values_reach_the_command_as_text() {
    let sandbox = Sandbox::new();
    sandbox.write("s.csv", "\u{feff}Sample;Read 1\r\n007;\"$(touch x); {sample}\"\r\n;\r\n");
    let submit = |arguments: &[&str]| sandbox.run(&[&["submit", "--keep-order"], arguments].concat());
    let rows =
        submit(&["--each-row", "s.csv", "--", "echo", "{}", "{SAMPLE}", "{read_1}", "{raed}"]).exits(0, "names `raed`");
    assert_eq!(rows.stdout, "007 007 $(touch x); {sample} {raed}\n");
    let script = "echo $HEARTH_ITEM $HEARTH_ITEM_LR";
    let grid = submit(&["--each", "lr=0.10,1e-3", "--each", "seed=1-2", "--", "sh", "-c", script]).succeeds();
    assert_eq!(grid.stdout, "lr=0.10,seed=1 0.10\nlr=0.10,seed=2 0.10\nlr=1e-3,seed=1 1e-3\nlr=1e-3,seed=2 1e-3\n");
    sandbox.write("s.csv", "Run 3\nsample,read\na,b\n");
    submit(&["--each-row", "s.csv", "--", "true"]).exits(2, "line 2 has 2 values");
    sandbox.write("s.csv", "Run 3, March\nsample,read\na,b\n");
    submit(&["--each-row", "s.csv", "--", "echo", "{read}"]).exits(2, "delete the 1 row above it");
}

#[test]
fn an_item_goes_on_while_another_is_still_in_its_first_step() {
    let cluster = Cluster::start(1, 4);
    let job = r#"
        [steps.a]
        each = ["slow", "quick"]
        run = 'test "$HEARTH_ITEM" = quick || until test -e go; do sleep 0.02; done'
        [steps.b]
        after_each = "a"
        cores = 2
        run = 'test "$HEARTH_CORES" = 2'
        [steps.c]
        after_each = "b"
        run = ["touch", "{}"]
    "#;
    cluster.write("paced.toml", job);
    cluster.run(&["submit", "--detach", "paced.toml"]).succeeds();
    wait_until("the quick item to get through", || cluster.path("quick").exists());
    assert!(!cluster.path("slow").exists());
    cluster.write("go", "");
    cluster.run(&["wait", "paced"]).succeeds();
    assert!(cluster.path("slow").exists());
}

#[test]
fn resume_runs_what_a_mended_sheet_changes_and_nothing_else() {
    let cluster = Cluster::start(1, 4);
    cluster.write("job.toml", PIPELINE);
    cluster.write("samples.csv", "sample,fate\na,ok\nb,fail\nc,ok\n");
    cluster.run(&["submit", "job.toml"]).exits(1, "1 of 7 tasks failed");
    assert_eq!(ran(&cluster), "first a, first b, first c, second a, second c");

    cluster.write("samples.csv", "sample,fate\na,ok\nb,mended\nc,ok\n");
    cluster.run(&["resume", "lab"]).exits(1, "samples.csv has changed");
    assert_eq!(ran(&cluster), "first b");
    cluster.run(&["resume", "lab", "--task-memory", "128m"]).exits(1, "keeps 4 finished tasks and runs 3");
    assert_eq!(ran(&cluster), "first b");
    let mended =
        cluster.run(&["resume", "lab", "job.toml"]).exits(0, "step first: keeps 2; runs 1 (b): new or changed");
    assert_eq!((&*mended.stdout, &*ran(&cluster)), ("a\nb\nc\n", "first b, report, second b"));

    cluster.write("job.toml", PIPELINE.replace("64m", "96m"));
    cluster.run(&["resume", "lab", "job.toml"]).exits(0, "none of its tasks has changed");
    cluster.write("samples.csv", "sample,fate\nnew,fail\nc,ok\na,ok\n");
    cluster.run(&["resume", "lab", "job.toml"]).exits(1, "this shell's");
    assert_eq!(ran(&cluster), "first new");
    assert_eq!(cluster.shell("cat out/_SUCCESS out/part-*").succeeds().stdout, "a\nb\nc\n");
    cluster.write("samples.csv", "sample,fate\nc,ok\nnew,ok\n");
    cluster.run(&["resume", "--detach", "lab", "job.toml"]).succeeds();
    cluster.run(&["wait", "lab"]).succeeds();
    assert_eq!(ran(&cluster), "first new, report, second new");
    assert_eq!(
        cluster.shell("ls -A out | grep -v application; cat out/part-*").stdout,
        "_SUCCESS\npart-00000\npart-00001\nc\nnew\n"
    );
}

#[test]
fn an_embedded_command_is_resumed_with_more_items_and_its_files() {
    let sandbox = Sandbox::new();
    sandbox.write("say.sh", "echo \"$1 $WORD\"");
    let first =
        sandbox.run(&["submit", "--array", "1-2", "--file", "say.sh", "--env", "WORD=hi", "--", "sh", "say.sh", "{}"]);
    assert_eq!(first.succeeds().sorted_lines(), ["1 hi", "2 hi"]);
    let id = sandbox.json(&["status", "sh"])["id"].as_str().unwrap().to_owned();
    fs::remove_file(sandbox.path("say.sh")).unwrap();
    sandbox.run(&["resume", "sh", "--array", "1-3"]).exits(2, "WORD");
    assert_eq!(sandbox.run(&["resume", "sh", "--array", "1-3", "--env", "WORD=hi"]).succeeds().stdout, "3 hi\n");
    assert_eq!(sandbox.run(&["logs", &id]).succeeds().sorted_lines(), ["1 hi", "2 hi"]);
}

#[test]
fn a_kept_task_runs_again_for_a_reader_that_needs_its_data() {
    let cluster = Cluster::start(1, 2);
    let job = "[steps.read]\ninput = 'in/*'\nrun = 'cat'\n[steps.sum]\nshuffle = 'read'\npartitions = 1\nrun = 'cat'";
    cluster.write("sum.toml", job);
    cluster.write("in/b", "b\n");
    cluster.run(&["submit", "sum.toml"]).succeeds();
    cluster.write("in/a", "a\n");
    let resumed = cluster.run(&["resume", "sum", "sum.toml"]).exits(0, "in/a): new or changed input");
    assert_eq!(resumed.exits(0, "runs 1 again, for data that a later step reads").stdout, "a\nb\n");
}

#[test]
fn an_old_id_and_a_dependent_job_follow_a_resume() {
    let cluster = Cluster::start(1, 2);
    let command = ["--", "sh", "-c", "test $HEARTH_ITEM_B != bad && echo $HEARTH_ITEM"];
    let grid =
        [&["submit", "--detach", "--name", "grid", "--each", "a=1", "--each", "b=ok,bad"][..], &command].concat();
    let id = cluster.run(&grid).succeeds().stdout.trim().to_owned();
    cluster.run(&["submit", "--name", "next", "--after", "grid", "--", "echo", "next"]).exits(1, "never started");
    assert_eq!(cluster.run(&["resume", &id, "--each", "b=ok,2"]).succeeds().stdout, "a=1,b=2\n");
    assert_eq!(cluster.run(&["logs", "grid"]).exits(0, &format!("see `hearth logs {id}`")).stdout, "a=1,b=2\n");
    assert_eq!(cluster.run(&["resume", &id, "--each", "b=ok,2,3"]).exits(0, "went on as").stdout, "a=1,b=3\n");
    assert_eq!(cluster.run(&["resume", "next"]).succeeds().stdout, "next\n");
}

#[test]
fn a_job_file_that_stops_exporting_gets_no_credential_from_the_store() {
    let cluster = Cluster::start(1, 1);
    let run = |export: bool, arguments: &[&str]| {
        cluster.write("e.toml", format!("export_env = {export}\nsteps.s.run = 'echo ${{MY_TOKEN:-none}}; false'"));
        cluster.spawn_command(cluster.hearth(arguments).env("MY_TOKEN", "given")).wait().stdout
    };
    assert_eq!(run(true, &["submit", "e.toml"]), "given\n");
    assert_eq!(run(false, &["resume", "e", "e.toml"]), "none\n");
}
