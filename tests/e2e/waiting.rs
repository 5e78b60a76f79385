//! A job that waits costs no process.

use crate::harness::{Cluster, Process, wait_for, wait_until};

fn detach(cluster: &Cluster, arguments: &[&str]) -> String {
    cluster.run(&[&["submit", "--detach"], arguments].concat()).succeeds().stdout.trim().to_owned()
}

/// The processes that run for this application.
fn processes_of(cluster: &Cluster, app: &str) -> Vec<(u32, String)> {
    cluster.processes().into_iter().filter(|(_, command)| command.contains(app)).collect()
}

fn hold_every_core(cluster: &Cluster) -> String {
    let holder = detach(cluster, &["--", "sleep", "600"]);
    cluster.wait_for_executors(&holder, 1);
    holder
}

#[test]
fn waiting_jobs_have_no_process_and_outlive_the_master() {
    let mut cluster = Cluster::start(1, 1);
    let holder = hold_every_core(&cluster);
    let jobs = ["1-3", "4-5", "6"].map(|items| detach(&cluster, &["--array", items, "--", "echo", "{}"]));
    cluster.restart_master();

    let status = cluster.json(&["status", &jobs[0]]);
    assert!(status["driver"].is_null(), "{status}");
    assert_eq!([&status["target_executors"], &status["tasks"]["total"]], [3, 3]);
    let says_why = || cluster.run(&["why", &jobs[0]]).stdout.contains("wants 3 more executors");
    wait_until("the reason for the wait", says_why);
    cluster.run(&["kill", &jobs[1]]).succeeds();
    cluster.run(&["resume", "--detach", &jobs[1]]).succeeds();
    for job in &jobs {
        assert_eq!(processes_of(&cluster, job), []);
    }

    let mut following: Process = cluster.spawn(&["logs", "--follow", &jobs[0]]);
    cluster.run(&["kill", &holder]).succeeds();
    assert_eq!(following.wait().succeeds().sorted_lines(), ["1", "2", "3"]);
    for job in &jobs {
        cluster.run(&["wait", job]).succeeds();
    }
    cluster.wait_for_idle();
}

#[test]
fn a_job_that_needs_no_executor_or_can_never_have_its_gang_does_not_wait_in_line() {
    let cluster = Cluster::start(1, 1);
    hold_every_core(&cluster);
    cluster.write("none.txt", "");
    let empty = detach(&cluster, &["--each-line", "none.txt", "--", "false"]);
    cluster.run(&["wait", &empty]).succeeds();

    cluster.write("gang.toml", "barrier_wait = '10ms'\n[steps.gang]\neach = '1-2'\nbarrier = true\nrun = 'true'");
    let gang = detach(&cluster, &["gang.toml"]);
    cluster.run(&["wait", &gang]).exits(1, "its barrier needs 2 slots at once");
}

#[test]
fn an_executor_with_its_keeper_and_its_task_takes_twenty_descriptors() {
    let cluster = Cluster::start(1, 1);
    let open_files = |pid: u32| std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
    let (worker, idle) = (cluster.workers[0].pid(), open_files(cluster.workers[0].pid()));
    let client = cluster.spawn(&["submit", "--name", "one", "--", "sleep", "600"]);
    cluster.wait_for_json(&["status", "one"], |status| status["tasks"]["running"] == 1);
    let pids = wait_for("the fork server to go", || {
        let under_worker = cluster.processes().into_iter().filter(|(_, command)| command.starts_with("hearth keep"));
        Some(Vec::from_iter(under_worker.map(|(pid, _)| pid))).filter(|pids| pids.len() == 2)
    });
    // Whatever ran the tests may have left descriptors open, beyond the standard three, in every process.
    let inherited = cluster.shell("ls /proc/$$/fd; true").stdout.lines().count() - 3;
    let count = || pids.iter().map(|pid| open_files(*pid) - inherited).sum::<usize>() + open_files(worker) - idle;
    wait_until("at most twenty descriptors", || count() <= 20);
    drop(client);
}

#[test]
fn tasks_that_submit_and_wait_on_every_core_all_finish() {
    let cluster = Cluster::start(1, 2);
    // Each submits only once both hold a core.
    let meet = "touch $1; until [ -e one ] && [ -e two ]; do sleep 0.05; done";
    let jobs = [("one", "$0 submit -- true"), ("two", "$0 wait $($0 submit --detach -- true)")].map(|(name, waits)| {
        detach(&cluster, &["--", "sh", "-c", &format!("{meet}; {waits}"), env!("CARGO_BIN_EXE_hearth"), name])
    });
    for job in &jobs {
        cluster.run(&["wait", job]).succeeds();
    }
}
