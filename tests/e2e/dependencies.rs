//! Jobs after jobs: `--after`, `--after-any`, `wait` for several, and `update` of what waits or runs.

use serde_json::json;

use crate::harness::{Cluster, Sandbox};
use crate::web::http::Web;

/// Ends once the file of its application's name is there, with the status that it holds.
const GATE: &str = r#"until test -s "$0"; do sleep 0.02; done; exit "$(cat "$0")""#;

fn gated(cluster: &Cluster, name: &str, flags: &[&str]) -> String {
    let arguments = [&["submit", "--detach", "--name", name], flags, &["--", "sh", "-c", GATE, name]].concat();
    cluster.run(&arguments).succeeds().stdout.trim().to_owned()
}

#[test]
fn update_changes_the_order_the_queue_and_the_time_limit() {
    let sandbox = Sandbox::new();
    let queues = sandbox.write("queues.toml", "[queues.small]\nmax = { cores = 1 }\n[queues.big]\n");
    let cluster = Cluster::start_master(sandbox, &["--queues", queues.to_str().unwrap()]).with_workers(1, 2);
    gated(&cluster, "wide", &["--task-cores", "2"]);
    cluster.wait_for_executors("wide", 1);
    for name in ["early", "late"] {
        gated(&cluster, name, &["--queue", "small"]);
    }
    cluster.run(&["update", "wide"]).exits(2, "--priority");
    cluster.run(&["update", "wide", "--queue", "bgi"]).exits(2, "big");
    cluster.run(&["update", "wide", "--queue", "small", "--priority", "9"]).exits(2, "`max` of cores");
    cluster.run(&["update", "wide", "--queue", "big"]).exits(0, "in queue big, with priority 0 and no time limit");
    let queues = cluster.json(&["queues"]);
    assert_eq!(queues.as_array().unwrap().iter().find(|queue| queue["name"] == "big").unwrap()["used"]["cores"], 2);

    cluster.run(&["update", "late", "--priority", "1"]).succeeds();
    cluster.run(&["update", "wide", "--time-limit", "1ms"]).succeeds();
    cluster.run(&["wait", "wide"]).exits(1, "timed out");
    cluster.run(&["update", "wide", "--priority", "1"]).exits(2, "has ended");
    cluster.wait_for_executors("late", 1);
    assert_eq!(cluster.json(&["status", "early"])["state"], "waiting");
    cluster.run(&["update", "early", "--queue", "big"]).succeeds();
    cluster.wait_for_executors("early", 1);
    for (name, status) in [("early", "0"), ("late", "0")] {
        cluster.write(name, status);
    }
    cluster.run(&["wait", "early", "late"]).succeeds();
    cluster.run(&["wait", "wide", "late"]).exits(1, "finished");
    cluster.run(&["wait", "late", "wdie"]).exits(2, "wdie");
}

#[test]
fn the_master_holds_a_chain_through_a_restart_and_a_resume_takes_it_up_again() {
    let mut cluster = Cluster::start(1, 4);
    let first = gated(&cluster, "first", &[]);
    gated(&cluster, "second", &["--after", "first"]);
    gated(&cluster, "tidy", &["--after-any", "first,second"]);
    let mut attached = cluster.spawn(&["submit", "--after-any", &first, "--", "echo", "attached"]);
    attached.wait_for_line(&format!("starts once {first} has ended"));
    cluster.run(&["submit", "--after", "frist", "--", "true"]).exits(2, "frist");
    cluster.run(&["wait", "first", "frist"]).exits(2, "frist");

    cluster.restart_master();
    cluster.wait_for_executors("first", 1);
    assert_eq!(cluster.json(&["status"])["workers"][0]["cores_used"], 1);
    assert!(cluster.run(&["why", "second"]).stdout.contains(&format!("starts once {first} has finished well")));
    for (name, status) in [("second", "0"), ("tidy", "0"), ("first", "1")] {
        cluster.write(name, status);
    }
    cluster.run(&["wait", "second", "tidy"]).exits(1, &format!("it never started, because {first} failed"));
    assert_eq!(cluster.json(&["status", "tidy"])["state"], "finished");
    assert_eq!(attached.wait().succeeds().stdout, "attached\n");

    cluster.write("first", "");
    for name in ["first", "second"] {
        cluster.run(&["resume", "--detach", name]).succeeds();
    }
    assert!(cluster.run(&["why", "second"]).stdout.contains("starts once"));
    cluster.write("first", "0");
    cluster.run(&["wait", "second", "first", "tidy"]).succeeds();
}

#[test]
fn a_job_reads_the_files_that_its_dependency_wrote_with_its_submitters_flags_and_variables() {
    let cluster = Cluster::start(1, 2);
    gated(&cluster, "writer", &[]);
    cluster.write("made/early", "early\n");
    cluster.write("jobs/reader.toml", "[steps.s]\ninput = '../made/*'\nrun = 'echo $(cat) $COLOUR $MY_TOKEN'");
    let submit = "COLOUR=red MY_TOKEN=t $HEARTH_BIN submit --after writer --env MY_TOKEN jobs/reader.toml";
    cluster.shell(&format!("HEARTH_SUBMIT_PRIORITY=3 {submit} --detach --output out")).succeeds();
    cluster.run(&["update", "reader", "--time-limit", "1h"]).succeeds();
    let mut attached =
        cluster.spawn_command(cluster.command("sh").args(["-c", &format!("{submit} --name x --keep-order")]));
    attached.wait_for_line("waiting for");

    cluster.write("made/late", "late\n");
    cluster.write("writer", "0");
    cluster.run(&["wait", "reader"]).succeeds();
    assert_eq!(cluster.read("out/part-00000") + &cluster.read("out/part-00001"), "early red t\nlate red t\n");
    assert_eq!(attached.wait().succeeds().stdout, "early red t\nlate red t\n");
    let status = cluster.json(&["status", "reader"]);
    assert_eq!((&status["priority"], &status["time_limit"]), (&json!(3), &json!(3_600.0)));
}

#[test]
fn an_embedded_run_follows_another() {
    let sandbox = Sandbox::new();
    sandbox.run(&["submit", "--", "false"]).exits(1, "");
    sandbox.run(&["submit", "--after", "false", "--", "true"]).exits(1, "never started");
    sandbox.run(&["submit", "--after-any", "false", "--", "true"]).succeeds();
    sandbox.run(&["wait", "true", "false", "true"]).exits(1, "failed");
}

#[test]
fn the_http_api_has_dependencies_updates_and_options() {
    let cluster = Cluster::start(1, 2);
    let (web, first) = (Web::of(&cluster), gated(&cluster, "first", &[]));
    let service = |after| json!({"kind": "service", "name": "s", "after": [after], "profiles": [{"command": ["true"], "total": 1}]});
    web.post("/applications", &service("nobody")).fails(404, "not_found", "nobody");
    let service = web.submit(&service("first"));
    let job = |options| json!({"kind": "tasks", "job": "priority = 1\n[steps.s]\nrun = 'echo $A'", "options": options});
    web.post("/applications", &job(json!({"task_core": 1}))).fails(400, "invalid", "task_cores");
    web.post("/applications", &job(json!({"priority": [1, 2]}))).fails(400, "invalid", "single value");
    let job = web.submit(&job(json!({"after_any": ["s"], "priority": 2, "env": {"A": 7}})));

    let why = web.get(&format!("{service}/why")).json();
    assert_eq!(
        why["waiting"][0]["reasons"],
        json!([{"after": {"dependencies": [{"app": first, "must_succeed": true}]}}])
    );
    let updated = web.post(&format!("{job}/update"), &json!({"time_limit": "90s"})).json();
    assert_eq!((&updated["time_limit"], &updated["priority"]), (&json!(90.0), &json!(2)));
    cluster.write("first", "0");
    cluster.run(&["wait", "job", "s"]).succeeds();
    assert_eq!(cluster.run(&["logs", "job"]).stdout, "7\n");
}
