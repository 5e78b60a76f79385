//! No process outlives its executor, and no other is signalled.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use rustix::process::{Pid, kill_process_group};

use super::{cgroups_of, cluster_with, line_in, pid_in, start_service};
use crate::harness::{Cluster, Sandbox, Signal, is_alive, send_signal, session_of, wait_until};

/// Starts four children that each write their pid to a file of their name. Only the first run does so.
const FAMILY: &str = r#"
    mkdir once || exec sleep 600
    sh -c 'echo $$ >background; exec sleep 600' &
    (setsid sh -c 'echo $$ >detached; exec sleep 600' &)
    (setsid sh -c 'echo $$ >unmarked; exec env -i sleep 600' &)
    setsid sh -c 'trap "" TERM; echo $$ >stubborn; exec sleep 600' &
    wait
"#;

fn family(sandbox: &Sandbox) -> [u32; 4] {
    let pids = ["background", "detached", "unmarked", "stubborn"].map(|name| pid_in(sandbox, name));
    let has_started = |pid: &u32| fs::read_to_string(format!("/proc/{pid}/comm")).unwrap() == "sleep\n";
    wait_until("the family to start", || pids.iter().all(has_started));
    fs::remove_file(sandbox.path("background")).unwrap();
    pids
}

fn executor_pid(cluster: &Cluster, app: &str) -> u32 {
    cluster.wait_for_executors(app, 1)[0]["pid"].as_u64().unwrap() as u32
}

fn parent_of(pid: u32) -> u32 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap().trim().parse().unwrap()
}

#[test]
fn cores_return_only_when_the_whole_tree_is_gone() {
    let cluster = cluster_with(&["--kill-grace", "1h"]);
    let mut client = cluster.spawn(&["submit", "--name", "job", "--", "sh", "-c", FAMILY]);
    let [obedient @ .., stubborn] = family(&cluster);
    cluster.run(&["kill", "job"]).succeeds();
    wait_until("TERM to reach all", || !obedient.into_iter().any(is_alive));
    assert!(is_alive(stubborn));
    assert_eq!(cluster.json(&["status"])["workers"][0]["cores_used"], 1);

    send_signal(stubborn, Signal::KILL);
    assert_eq!(client.wait().code, 1);
    cluster.wait_for_idle();
}

#[test]
fn what_ignores_term_is_killed_after_the_grace_even_if_its_keeper_is_frozen() {
    let cluster = cluster_with(&["--kill-grace", "100ms"]);
    let app = start_service(&cluster, &[], FAMILY);
    let pids = family(&cluster);
    send_signal(parent_of(executor_pid(&cluster, &app)), Signal::STOP);
    cluster.run(&["kill", &app]).succeeds();
    cluster.wait_for_json(&["status"], |status| status["workers"][0]["cores_used"] == 0);
    assert!(!pids.into_iter().any(is_alive));
}

#[test]
fn killing_the_executor_its_keeper_or_its_worker_leaves_no_orphan_and_spares_bystanders() {
    let cluster = Cluster::start_master(Sandbox::new(), &[]);
    // The worker inherits a child that is none of its business.
    let script = r#"setsid sleep 600 & echo $! >bystander; exec "$HEARTH_BIN" worker "$0" --port 0"#;
    let worker = cluster.spawn_command(cluster.command("sh").args(["-c", script, &cluster.address]));
    worker.wait_for_line("is ready");

    for generations_up in 0..3 {
        let name = format!("job{generations_up}");
        let _client = cluster.spawn(&["submit", "--name", &name, "--task-memory", "64m", "--", "sh", "-c", FAMILY]);
        let (pids, executor) = (family(&cluster), executor_pid(&cluster, &name));
        send_signal((0..generations_up).fold(executor, |pid, _| parent_of(pid)), Signal::KILL);
        let status = cluster.wait_for_json(&["status", &name], |status| status["executors"][0]["state"] != "running");
        if generations_up < 2 {
            assert!(!pids.into_iter().any(is_alive), "reported as ended too soon");
        }
        wait_until("the tree to go", || !pids.into_iter().chain([executor]).any(is_alive));

        cluster.run(&["kill", &name]).succeeds();
        cluster.wait_for_json(&["status"], |status| status["workers"][0]["cores_used"] == 0);
        wait_until("its cgroups to go", || cgroups_of(status["id"].as_str().unwrap()).is_empty());
        for file in ["detached", "unmarked", "stubborn"] {
            fs::remove_file(cluster.path(file)).unwrap();
        }
        fs::remove_dir(cluster.path("once")).unwrap();
    }
    let bystander = pid_in(&cluster, "bystander");
    cluster.wait_for_no_process_but(&[cluster.master.pid(), bystander]);
    assert!(is_alive(bystander));
}

#[test]
fn a_successor_clears_up_after_a_worker_that_was_killed_with_its_keepers() {
    let mut cluster = cluster_with(&[]);
    let script = "(setsid sh -c 'echo $$ >stray; exec sleep 600' &); echo {scratch_dir} >scratch; exec sleep 600";
    let app = start_service(&cluster, &["--executor-memory", "64m"], script);
    let (stray, scratch) = (pid_in(&cluster, "stray"), PathBuf::from(line_in(&cluster, "scratch")));
    let keeper = parent_of(executor_pid(&cluster, &app));
    send_signal(keeper, Signal::STOP);
    cluster.workers[0].kill();
    send_signal(keeper, Signal::KILL);
    cluster.run(&["kill", &app]).succeeds();
    assert!(is_alive(stray) && scratch.exists());

    let work_dir = cluster.home().join("work-n0");
    cluster.add_worker(&["--work-dir", work_dir.to_str().unwrap()]);
    assert!(!is_alive(stray));
    wait_until("its folder and cgroup to go", || !scratch.exists() && cgroups_of(&app).is_empty());
}

#[test]
fn a_frozen_executor_and_its_task_are_killed_before_the_task_runs_again() {
    let cluster = Cluster::start_master(Sandbox::new(), &["--lease", "3s"]).with_workers(1, 2);
    let script = "mkdir once && { echo $$ >first; exec sleep 600; }; ! kill -0 $(cat first) && echo alone";
    let mut client = cluster.spawn(&["submit", "--name", "job", "--", "sh", "-c", script]);
    pid_in(&cluster, "first");
    send_signal(executor_pid(&cluster, "job"), Signal::STOP);
    assert_eq!(client.wait().succeeds().stdout, "alone\n");
    assert_eq!(cluster.json(&["status", "job"])["executors"][0]["state"], "lost");
    cluster.wait_for_idle();
}

#[test]
fn ctrl_c_reaches_the_client_and_not_its_embedded_tasks() {
    let sandbox = Sandbox::new();
    let script = "trap 'touch interrupted' INT; echo $$ >task; sleep 600 & wait";
    let mut client = sandbox.spawn_command(sandbox.hearth(&["submit", "--", "sh", "-c", script]).process_group(0));
    assert_ne!(session_of(pid_in(&sandbox, "task")), session_of(client.pid()));
    kill_process_group(Pid::from_raw(client.pid() as i32).unwrap(), Signal::INT).unwrap();
    assert_eq!(client.wait().code, 130);
    sandbox.wait_for_no_process_but(&[]);
    assert!(!sandbox.path("interrupted").exists());
}
