//! What attempts and executors used, and `hearth usage`.
//!
//! The work here spins until the kernel has counted so much CPU time for it, so no figure depends on the machine's speed.

use std::fs;

use serde_json::Value;

use crate::harness::{Cluster, Sandbox, wait_until};

const MIB: f64 = (1 << 20) as f64;
/// Uses half a second of CPU. Field 14 of `stat` is the user time and 15 the system time, in hundredths.
const SPIN: &str = "until read -a stat < /proc/$$/stat; ((stat[13] + stat[14] >= 50)); do :; done";

fn figure(object: &Value, key: &str) -> f64 {
    object[key].as_f64().unwrap_or_else(|| panic!("no {key} in {object}"))
}

#[track_caller]
fn assert_within(object: &Value, key: &str, least: f64, most: f64) {
    assert!((least..most).contains(&figure(object, key)), "{key} is not from {least} to {most}: {object}");
}

fn to_millis(seconds: f64) -> f64 {
    (seconds * 1e3).round() / 1e3
}

/// A report has three decimals. Within a microsecond of a half, a sum may round either way.
#[track_caller]
pub(crate) fn assert_is_rounded(row: &Value, key: &str, seconds: f64) {
    let expected = [seconds - 1e-6, seconds + 1e-6].map(to_millis);
    assert!(expected.contains(&figure(row, key)), "{key} is not {seconds}: {row}");
}

fn cluster_with_spin(cores: u32) -> Cluster {
    let cluster = Cluster::start(1, cores);
    cluster.write("spin", SPIN);
    cluster
}

/// Its executors have ended too.
fn only_attempt(cluster: &Cluster, app: &str) -> Value {
    cluster.wait_for_idle();
    let attempts = cluster.json(&["tasks", app]);
    assert_eq!(attempts.as_array().unwrap().len(), 1, "{attempts}");
    attempts[0].clone()
}

#[test]
fn a_failed_attempt_shows_what_its_processes_used() {
    let cluster = cluster_with_spin(1);
    let script = "bash spin; dd if=/dev/zero of=/dev/null bs=80M count=1 status=none; exit 3";
    cluster.run(&["submit", "--name", "job", "--retries", "0", "--", "sh", "-c", script]).exits(1, "exit status 3");
    let attempt = only_attempt(&cluster, "job");
    assert_within(&attempt, "cpu_seconds", 0.5, 1.5);
    assert_within(&attempt, "peak_memory", 78.0 * MIB, 100.0 * MIB);
    let table = cluster.run(&["tasks", "job"]).succeeds().stdout;
    assert!(table.contains("  CPU  ") && table.contains("  MEMORY  "), "{table}");
}

#[test]
fn an_attempt_that_is_killed_counts_the_children_that_it_never_reaped() {
    let cluster = cluster_with_spin(1);
    cluster.write("stay", format!("{SPIN}; touch spun-$1; sleep 600"));
    // Their parent does not live to reap them.
    let command = ["--", "sh", "-c", "bash stay 1 | bash stay 2"];
    for (app, flags) in [("detached", &["--detach"][..]), ("attached", &[])] {
        let mut submit = cluster.spawn(&[&["submit", "--name", app], flags, &command].concat());
        for file in ["spun-1", "spun-2"] {
            wait_until("it to have spun", || fs::remove_file(cluster.path(file)).is_ok());
        }
        cluster.run(&["kill", app]).succeeds();
        submit.wait();
        assert_within(&only_attempt(&cluster, app), "cpu_seconds", 1.0, 1.9);
    }
    assert_within(&cluster.json(&["usage"])[0], "cpu_seconds", 2.0, 3.8);
}

#[test]
fn an_attempt_that_goes_with_its_executor_counts() {
    let cluster = cluster_with_spin(1);
    let script = "[ $HEARTH_ATTEMPT = 1 ] || { bash spin; touch spun; sleep 600; }";
    let mut job = cluster.spawn(&["submit", "--name", "job", "--", "sh", "-c", script]);
    wait_until("it to have spun", || cluster.path("spun").exists());
    cluster.run(&["kill", "job", "--executor", "0"]).succeeds();
    job.wait().succeeds();
    let first = &cluster.json(&["tasks", "job"])[0];
    assert_eq!(first["state"], "killed");
    assert_within(first, "cpu_seconds", 0.5, 0.99);
}

#[test]
fn the_summary_names_a_request_that_was_far_too_large() {
    let sandbox = Sandbox::new();
    let submit =
        |flags: &[&str]| sandbox.run(&[&["submit", "--master", "local:4"], flags, &["--", "sleep", "1"]].concat());
    let modest = submit(&[]).exits(0, " of CPU, largest task ");
    assert!(!modest.stderr.contains("asked for"), "{}", modest.stderr);
    submit(&["--task-cores", "4", "--task-memory", "1g"])
        .exits(0, "asked for 4 cores a task and kept at most 0.")
        .exits(0, "asked for 1g a task and used at most ");
}

#[test]
fn usage_adds_up_to_what_ran_across_a_restart_of_the_master() {
    let mut cluster = Cluster::start_master(Sandbox::new(), &[]);
    cluster.add_worker(&["--cores", "3", "--resource", "licence=2"]);
    cluster.write("spin", SPIN);
    let service = ["submit", "--service", "--detach", "--name", "=serve", "--executors", "1", "--executor-cores", "2"];
    let command = ["--executor-memory", "256m", "--resource", "licence=1", "--", "sh", "-c", "bash spin; sleep 600"];
    cluster.run(&[&service[..], &command].concat()).succeeds();
    let by_application = ["usage", "--by", "application"];
    // It shows its CPU time while it runs.
    cluster.wait_for_json(&by_application, |rows| rows[0]["cpu_seconds"].as_f64() >= Some(0.5));

    let job =
        ["submit", "--name", "job", "--", "sh", "-c", "touch began; until [ -e go ]; do sleep .1; done; bash spin"];
    let mut job = cluster.spawn(&job);
    wait_until("the task to begin", || cluster.path("began").exists());
    cluster.restart_master();
    cluster.write("go", "");
    job.wait().succeeds();
    cluster.run(&["kill", "=serve"]).succeeds();
    cluster.wait_for_idle();
    cluster.restart_master();

    let rows = cluster.json(&by_application);
    let [serve, job] = &rows.as_array().unwrap()[..] else { panic!("{rows}") };
    for row in [serve, job] {
        let held = figure(&cluster.json(&["status", row["name"].as_str().unwrap()]), "core_seconds");
        assert_is_rounded(row, "core_seconds", held);
    }
    assert_within(serve, "cpu_seconds", 0.5, 0.99);
    let of_task = figure(&only_attempt(&cluster, "job"), "cpu_seconds");
    assert_within(job, "cpu_seconds", to_millis(of_task.max(0.5)), of_task + 0.49);
    let seconds = figure(&cluster.json(&["status", "=serve"]), "core_seconds") / 2.0;
    assert_within(serve, "memory_byte_seconds", 255.9 * MIB * seconds, 256.1 * MIB * seconds);
    assert_is_rounded(&serve["resource_seconds"], "licence", seconds);

    let total = 2.0 * seconds + figure(&cluster.json(&["status", "job"]), "core_seconds");
    for (by, name) in [("user", &cluster.json(&["status", "job"])["user"]), ("queue", &"default".into())] {
        let row = &cluster.json(&["usage", "--by", by, "--since", "2d"])[0];
        assert_eq!((&row["name"], &row["applications"]), (name, &2.into()));
        assert_is_rounded(row, "core_seconds", total);
    }
    let csv = cluster.run(&["usage", "--by", "application", "--csv"]).succeeds().stdout;
    let header = "name,applications,core_seconds,cpu_seconds,memory_byte_seconds,resource_seconds.licence";
    assert!(csv.starts_with(&format!("{header}\n'=serve,1,")), "{csv}");
}

#[test]
fn a_resumed_job_is_one_application_with_the_usage_of_both_runs() {
    let cluster = cluster_with_spin(1);
    let script = "bash spin; test -e go";
    cluster.run(&["submit", "--name", "job", "--retries", "0", "--", "sh", "-c", script]).exits(1, "exit status 1");
    cluster.write("go", "");
    cluster.run(&["resume", "job"]).succeeds();
    cluster.wait_for_idle();
    let (row, held) = (&cluster.json(&["usage"])[0], figure(&cluster.json(&["status", "job"]), "core_seconds"));
    assert_eq!(row["applications"], 1);
    assert_is_rounded(row, "core_seconds", held);
    assert_within(row, "cpu_seconds", 1.0, 1.49);
}

#[test]
fn usage_outlives_retention() {
    let flags = ["--retention-age", "1ms", "--retention-interval", "100ms"];
    let cluster = Cluster::start_master(Sandbox::new(), &flags).with_workers(1, 1);
    cluster.run(&["submit", "--name", "brief", "--", "true"]).succeeds();
    wait_until("it to expire", || cluster.run(&["status", "brief"]).stdout.is_empty());
    let row = &cluster.json(&["usage", "--by", "application"])[0];
    assert!(row["name"] == "brief" && figure(row, "core_seconds") > 0.0, "{row}");
}

#[test]
fn a_period_that_makes_no_sense_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.run(&["usage", "--since", "20270131"]).exits(2, "a date such as 2027-01-31");
    sandbox.run(&["usage", "--since", "2027-02-01", "--until", "2027-01-01"]).exits(2, "swap them");
    sandbox.run(&["usage", "--by", "node"]).exits(2, "application");
}
