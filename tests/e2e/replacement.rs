//! Executors that the master replaces: after failures, lost workers and drains.

use crate::harness::{Cluster, Sandbox, Signal, wait_until};

const ONE_SLEEPER: [&str; 9] =
    ["submit", "--detach", "--service", "--name=s", "--executors", "1", "--", "sleep", "600"];

#[test]
fn a_service_that_always_fails_is_tried_ten_times_and_shows_its_error() {
    let cluster = Cluster::start_master(Sandbox::new(), &["--restart-delay", "1ms"]).with_workers(1, 1);
    let script = "echo run >> runs; echo no licence >&2; exit 1";
    let run = cluster.run(&["submit", "--service", "--", "sh", "-c", script]).exits(1, "10 executors failed in a row");
    assert!(run.stderr.contains("exit status 1: no licence"), "{}", run.stderr);
    assert_eq!(cluster.read("runs").lines().count(), 10);
}

#[test]
fn a_service_that_cannot_be_started_fails_in_one_line_and_without_growing_delays() {
    // Delays that doubled from this one would outlast the test's patience.
    let flags = ["--restart-delay", "20ms", "--max-executor-failures", "20", "--max-restart-delay", "1h"];
    let cluster = Cluster::start_master(Sandbox::new(), &flags).with_workers(2, 1);
    for arguments in [&["--", "./absent"][..], &["--cwd", "/absent", "--", "true"]] {
        let run = cluster.run(&[&["submit", "--service"], arguments].concat()).exits(1, "cannot be started on n");
        assert_eq!(run.stderr.lines().filter(|line| line.contains("absent")).count(), 1, "{}", run.stderr);
    }
    cluster.wait_for_idle();
}

#[test]
fn the_only_executor_moves_when_its_worker_dies_or_freezes() {
    for (signal, timeout) in [(Signal::KILL, "1h"), (Signal::STOP, "3s")] {
        let mut cluster = Cluster::start_master(Sandbox::new(), &["--worker-timeout", timeout]).with_workers(1, 1);
        cluster.run(&ONE_SLEEPER).succeeds();
        cluster.wait_for_executors("s", 1);
        cluster.add_worker(&["--cores", "1"]);
        cluster.workers[0].signal(signal);

        let status = cluster.wait_for_json(&["status", "s"], |status| status["executors"][1]["state"] == "running");
        assert_eq!((&status["executors"][0]["state"], &status["executors"][1]["node"]), (&"lost".into(), &"n1".into()));
        cluster.workers[0].signal(Signal::CONT);
        let sleepers = || cluster.processes().iter().filter(|(_, command)| command.starts_with("sleep 600")).count();
        wait_until("the first executor to be gone", || sleepers() == 1);
    }
}

#[test]
fn a_drain_lets_running_tasks_finish_and_outlives_the_master() {
    let mut cluster = Cluster::start(1, 1);
    let script = "echo $HEARTH_NODE >> started; while [ ! -e go ]; do sleep 0.05; done; echo $HEARTH_NODE";
    let mut client = cluster.spawn(&["submit", "--keep-order", "--array", "1-3", "--", "sh", "-c", script]);
    wait_until("the first task", || cluster.read("started") == "n0\n");
    cluster.run(&["drain", "n0"]).succeeds();
    cluster.restart_master();
    assert_eq!(cluster.json(&["status"])["workers"][0]["state"], "draining");
    cluster.add_worker(&["--cores", "1"]);
    wait_until("the second task", || cluster.read("started") == "n0\nn1\n");
    cluster.write("go", "");
    assert_eq!(client.wait().succeeds().stdout, "n0\nn1\nn1\n");

    cluster.run(&["drain", "n1"]).succeeds();
    cluster.run(&["undrain", "n0"]).succeeds();
    assert_eq!(cluster.run(&["submit", "--", "sh", "-c", "echo $HEARTH_NODE"]).succeeds().stdout, "n0\n");
}

#[test]
fn at_a_drains_deadline_a_service_moves_and_the_worker_stays_up() {
    let mut cluster = Cluster::start(1, 1);
    cluster.run(&ONE_SLEEPER).succeeds();
    cluster.wait_for_executors("s", 1);
    cluster.add_worker(&["--cores", "1"]);
    cluster.run(&["drain", "n0", "--deadline", "100ms"]).succeeds();
    let status = cluster.wait_for_json(&["status", "s"], |status| {
        status["executors"][0]["state"] == "killed" && status["executors"][1]["state"] == "running"
    });
    assert_eq!(status["executors"][0]["kill_reason"], "drained");
    assert!(!cluster.workers[0].has_exited());
}
