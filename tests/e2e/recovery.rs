//! The master and its store: restarts, damage, a full disk and retention.

use std::fs;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::Value;

use crate::harness::{Cluster, Sandbox, Signal, wait_until};

/// Notes its start in `started`. From item 4 on, it then waits for the file `go`.
const GATED_TASK: &str =
    "echo $HEARTH_ITEM >> started; while [ $HEARTH_ITEM -ge 4 -a ! -e go ]; do sleep 0.05; done; echo $HEARTH_ITEM";

fn detach(cluster: &Cluster, arguments: &[&str]) -> String {
    cluster.run(&[&["submit", "--detach"], arguments].concat()).succeeds().stdout.trim().to_owned()
}

fn finished_attempts(tasks: &Value) -> usize {
    tasks.as_array().unwrap().iter().filter(|attempt| attempt["state"] == "finished").count()
}

#[test]
fn a_job_carries_on_through_a_crash_of_the_master_and_runs_no_task_twice() {
    let mut cluster = Cluster::start(1, 2);
    let mut client = cluster.spawn(&["submit", "--name", "job", "--array", "1-8", "--", "sh", "-c", GATED_TASK]);
    wait_until("two tasks to wait at the gate", || cluster.read("started").lines().count() == 5);
    cluster.master.kill();
    cluster.write("go", "");
    wait_until("the rest to run without a master", || cluster.read("started").lines().count() == 8);
    cluster.restart_master();

    assert_eq!(client.wait().succeeds().sorted_lines(), ["1", "2", "3", "4", "5", "6", "7", "8"]);
    assert_eq!(cluster.read("started").lines().count(), 8);
    assert_eq!(finished_attempts(&cluster.json(&["tasks", "job"])), 8);
    cluster.wait_for_idle();
}

#[test]
fn detached_work_keeps_its_processes_through_a_restart_and_loses_those_of_a_dead_worker() {
    let mut cluster = Cluster::start(2, 1);
    let service = detach(&cluster, &["--service", "--executors", "2", "--", "sleep", "600"]);
    let before = cluster.wait_for_executors(&service, 2);
    cluster.master.signal(Signal::TERM);
    cluster.master.wait().succeeds();
    cluster.workers[1].kill();
    cluster.restart_master();

    let after = cluster.wait_for_executors(&service, 1);
    assert_eq!(after[0]["pid"], before.iter().find(|executor| executor["node"] == "n0").unwrap()["pid"]);
    cluster.add_worker(&["--cores", "1"]);
    assert_eq!(cluster.wait_for_executors(&service, 2)[1]["id"], 2);
    cluster.run(&["kill", &service]).succeeds();
    cluster.run(&["wait", &service]).exits(1, "killed");
    cluster.wait_for_idle();
}

#[test]
fn a_detached_job_gets_a_new_driver_that_runs_only_what_is_left() {
    let mut cluster = Cluster::start(2, 1);
    let job = detach(&cluster, &["--array", "1-5", "--", "sh", "-c", GATED_TASK]);
    cluster.wait_for_json(&["tasks", &job], |tasks| finished_attempts(tasks) == 3);
    let host = usize::from(cluster.json(&["status", &job])["driver"]["node"] == "n1");
    cluster.workers[host].kill();
    cluster.wait_for_json(&["status", &job], |status| status["driver"]["epoch"] == 1);
    cluster.write("go", "");

    cluster.run(&["wait", &job]).succeeds();
    assert_eq!(cluster.read("started").lines().filter(|item| *item < "4").count(), 3);
    cluster.wait_for_idle();
}

#[test]
fn waiting_for_a_master_that_stays_away_ends_with_its_own_code() {
    let mut cluster = Cluster::start(1, 1);
    let arguments = ["submit", "--master-patience", "500ms", "--service", "--name", "s", "--", "sleep", "600"];
    let mut client = cluster.spawn(&arguments);
    cluster.wait_for_executors("s", 1);
    cluster.master.kill();
    client.wait().exits(3, "master");
}

#[test]
fn a_second_master_and_a_damaged_store_are_refused_in_one_line() {
    let mut cluster = Cluster::start(0, 0);
    let start_another = |sandbox: &Sandbox, message| {
        let run = sandbox.run(&["master", "--port", "0", "--webui-port", "0"]).exits(2, message);
        assert_eq!(run.stderr.lines().count(), 1, "{}", run.stderr);
    };
    start_another(&cluster, "another master is using");
    detach(&cluster, &["--service", "--", "true"]);

    cluster.master.kill();
    fs::write(cluster.home().join("state/master.db-wal"), "").unwrap();
    start_another(&cluster, "it has lost its last");
    fs::write(cluster.home().join("state/master.db"), "").unwrap();
    start_another(&cluster, "move it away to start empty");
}

/// A limit on the size of its files makes the master's writes fail as on a full disk, and needs no privilege.
pub(crate) fn limit_file_size(cluster: &Cluster, bytes: Option<u64>) {
    prlimit(Pid::from_raw(cluster.master.pid() as i32), Resource::Fsize, Rlimit { current: bytes, maximum: None })
        .unwrap();
}

#[test]
fn a_full_disk_refuses_submissions_and_harms_no_running_job() {
    let mut cluster = Cluster::start(1, 1);
    let mut client = cluster.spawn(&["submit", "--name", "job", "--array", "1-8", "--", "sh", "-c", GATED_TASK]);
    cluster.wait_for_json(&["tasks", "job"], |tasks| finished_attempts(tasks) == 3);
    limit_file_size(&cluster, Some(16 << 10));

    cluster.write("large", (0..1 << 20).map(|_| fastrand::u8(..)).collect::<Vec<_>>());
    for flags in [&[][..], &["--detach"], &["--file", "large"]] {
        let arguments = [&["submit"], flags, &["--", "touch", "ran"]].concat();
        cluster.run(&arguments).exits(3, "takes no new applications for now: cannot write to");
    }
    cluster.add_worker(&["--cores", "1"]);
    cluster.wait_for_executors("job", 2);
    cluster.write("go", "");
    assert_eq!(client.wait().succeeds().stdout.lines().count(), 8);
    assert!(!cluster.path("ran").exists());

    limit_file_size(&cluster, None);
    cluster.master.wait_for_line("the store works again");
    cluster.run(&["submit", "--", "true"]).succeeds();
    cluster.restart_master();
    assert_eq!(finished_attempts(&cluster.json(&["tasks", "job"])), 8);
}

#[test]
fn retention_takes_finished_applications_and_their_files_and_nothing_that_lives() {
    for limit in [["--retention-age", "1s"], ["--retention-size", "1k"]] {
        let flags = [&limit[..], &["--retention-interval", "100ms"]].concat();
        let cluster = Cluster::start_master(Sandbox::new(), &flags).with_workers(1, 2);
        cluster.write("large", (0..1 << 17).map(|_| fastrand::u8(..)).collect::<Vec<_>>());
        let live = detach(
            &cluster,
            &["--service", "--executor-cores=1", "--executors=1", "--file=large", "--", "sleep", "600"],
        );
        cluster.run(&["submit", "--name", "old", "--file", "large", "--", "true"]).succeeds();

        let status = cluster.wait_for_json(&["status"], |status| status["applications"].as_array().unwrap().len() == 1);
        assert_eq!((&status["applications"][0]["id"], &status["workers"][0]["state"]), (&live.into(), &"alive".into()));
        assert!(cluster.run(&["tasks", "old"]).stderr.contains("there is no application"));
        wait_until("its files to go", || fs::read_dir(cluster.home().join("state/attachments")).unwrap().count() == 1);
    }
}
