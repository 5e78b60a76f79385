//! The cluster that `submit` starts for itself, and its runs afterwards.

use std::fs;

use crate::harness::{Cluster, Sandbox, wait_until};

#[test]
fn a_run_can_be_read_and_resumed_after_it_has_ended() {
    let sandbox = Sandbox::new();
    let script = "echo $HEARTH_ITEM >> ran; test $HEARTH_ITEM != 2 -o -e mended && echo got $HEARTH_ITEM";
    sandbox.run(&["submit", "--name", "first", "--array", "1-3", "--", "sh", "-c", script]).exits(1, "embedded");
    sandbox.run(&["submit", "--name", "second", "--master", "local:1", "--", "true"]).succeeds();

    let (first, second) = (sandbox.json(&["status", "first"]), sandbox.json(&["status", "second"]));
    assert_eq!((&first["state"], &second["state"]), (&"failed".into(), &"finished".into()));
    assert_ne!(first["id"], second["id"]);
    let id = first["id"].as_str().unwrap();
    assert_eq!(sandbox.json(&["tasks", id, "--failed"])[0]["item"], "2");

    sandbox.write("mended", "");
    assert_eq!(sandbox.run(&["resume", id]).succeeds().stdout, "got 2\n");
    assert_eq!(sandbox.read("ran").lines().count(), 4);
    assert_eq!(sandbox.run(&["logs", "first"]).succeeds().stdout, "got 1\ngot 2\ngot 3\n");
    sandbox.run(&["resume", id]).exits(2, "nothing to resume");
    assert_eq!(sandbox.json(&["status", "--master", "local"])["applications"][0]["name"], "second");
    sandbox.wait_for_no_process_but(&[]);
}

#[test]
fn a_live_run_answers_to_its_name_and_is_never_the_running_master() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.spawn(&["submit", "--master", "local:3", "--", "sh", "-c", "echo up; exec sleep 600"]);
    run.wait_for_line("up");
    sandbox.run(&["status"]).exits(3, "no master runs");
    assert_eq!(sandbox.json(&["status", "--master", "local"])["workers"][0]["cores"], 3);
    sandbox.run(&["submit", "--", "true"]).exits(0, "embedded");
    sandbox.run(&["kill", "sh"]).succeeds();
    run.wait().exits(1, "killed");
    sandbox.wait_for_no_process_but(&[]);
}

#[test]
fn a_run_whose_client_was_killed_resumes_at_once() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.spawn(&["submit", "--", "sh", "-c", "test -e ran && exit; touch ran; exec sleep 600"]);
    wait_until("the task", || sandbox.path("ran").exists());
    run.kill();
    sandbox.wait_for_no_process_but(&[]);
    let resumed = sandbox.run(&["resume", "sh"]).succeeds();
    assert!(!resumed.stderr.contains("lost worker"), "{}", resumed.stderr);
}

#[test]
fn what_it_cannot_do_is_refused_and_leaves_no_run() {
    let sandbox = Sandbox::new();
    sandbox.write("data.toml", "[steps.s]\nrun = 'cat'\ninput = 'data:*'");
    sandbox.run(&["submit", "--detach", "--", "true"]).exits(2, "cannot --detach");
    sandbox.run(&["submit", "data.toml"]).exits(2, "no data folders");
    sandbox.run(&["submit", "--each-line", "missing", "--", "true"]).exits(2, "cannot read items");
    sandbox.run(&["submit", "--master", "local:0", "--", "true"]).exits(2, "local:4");
    assert!(!sandbox.home().join("embedded").exists());
}

#[test]
fn old_runs_are_deleted_and_the_rest_are_found_beside_a_master() {
    let sandbox = Sandbox::new();
    let runs = |sandbox: &Sandbox| fs::read_dir(sandbox.home().join("embedded")).unwrap().count();
    for name in ["a", "b", "c", "d"] {
        sandbox.run(&["submit", "--keep-runs", "2", "--name", name, "--", "true"]).succeeds();
    }
    assert_eq!(runs(&sandbox), 3);
    sandbox.run(&["submit", "--keep-runs-size", "1b", "--name", "e", "--", "true"]).succeeds();
    assert_eq!(runs(&sandbox), 2);

    let cluster = Cluster::start_master(sandbox, &[]);
    assert_eq!(cluster.json(&["status", "d"])["state"], "finished");
    cluster.run(&["status", "c"]).exits(2, "c");
    cluster.run(&["submit", "--master", "local", "--keep-runs-for", "0", "--", "true"]).succeeds();
    assert_eq!(runs(&cluster), 1);
}

#[test]
fn a_queue_in_the_settings_is_ignored() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.home().join("hearth.toml"), "[submit]\nqueue = 'etl'").unwrap();
    sandbox.run(&["submit", "--", "true"]).succeeds();
    assert_eq!(sandbox.json(&["status", "true"])["queue"], "default");
}

#[test]
fn what_its_worker_could_never_hold_ends_at_once_with_a_way_on() {
    let sandbox = Sandbox::new();
    let submit = |flags: &[&str]| sandbox.run(&[&["submit", "--master", "local:1"], flags, &["--", "true"]].concat());
    submit(&["--task-cores", "3"])
        .exits(1, "the largest worker has 1 core; ask for less, or offer more with --master local:3");
    submit(&["--service", "--resource", "gpu=1"]).exits(1, "under [worker]");
    fs::write(sandbox.home().join("hearth.toml"), "[worker]\nresource = ['gpu=[0]']").unwrap();
    submit(&["--service", "--resource", "gpu=1"]).succeeds();
}
