//! A keeper serves one job after another, and no job is the worse for it.

use std::fs;

use rustix::process::{Pid, Signal, getpgid};
use serde_json::Value;

use super::{cluster_with, line_in, start_service};
use crate::harness::{Cluster, send_signal, wait_for};

/// Prints the pid of the task's keeper, and then what the task sees of its job.
const REPORT: &str = r#"
    keeper=$(cut -d ' ' -f 4 /proc/$PPID/stat)
    echo $keeper $HEARTH_APP_ID $(tr '\0' ' ' < /proc/$keeper/cmdline) $(cut -d . -f 1 "$HEARTH_HOME/token")
"#;
/// Uses well over a second of CPU, as the kernel's ticks may count more than was used, and then waits for a file.
const HEAVY: &str = ". ./report > heavy; (ulimit -t 2; while :; do :; done); until [ -e go ]; do sleep 0.01; done";

fn detach(cluster: &Cluster, name: &str, script: &str) -> String {
    let submit = ["submit", "--detach", "--name", name, "--", "sh", "-c", script];
    cluster.run(&submit).succeeds().stdout.trim().to_owned()
}

#[test]
fn a_job_gets_nothing_of_the_one_that_its_keeper_kept_before() {
    let cluster = Cluster::start(1, 1);
    cluster.write("report", REPORT);
    // A slow machine can miss the moment for which a keeper stays.
    let (app, report) = wait_for("a keeper to be used again", || {
        cluster.shell("rm -f go heavy light").succeeds();
        detach(&cluster, "heavy", HEAVY);
        let keeper = line_in(&cluster, "heavy").split_inclusive(' ').next().unwrap().to_owned();
        // Several, since a driver may take that keeper first.
        let apps = Vec::from_iter((0..4).map(|_| detach(&cluster, "light", ". ./report >> light")));
        cluster.write("go", "");
        for app in &apps {
            cluster.run(&["wait", app]).succeeds();
        }
        let reports = cluster.read("light");
        apps.into_iter().find_map(|app| {
            let report = reports.lines().find_map(|line| line.strip_prefix(&format!("{keeper}{app} ")))?;
            Some((app, report.to_owned()))
        })
    });
    assert_eq!(report, format!("hearth keep executor 0 of {app} {app}"));
    cluster.wait_for_idle();
    let cpu =
        |rows: &Value, name: &str| rows.as_array()?.iter().find(|row| row["name"] == name)?["cpu_seconds"].as_f64();
    let usage = cluster.wait_for_json(&["usage", "--by", "application"], |rows| cpu(rows, "light") > Some(0.0));
    assert!(cpu(&usage, "light") < Some(0.9) && cpu(&usage, "heavy") > Some(0.9), "{usage}");
    cluster.wait_for_no_process_but(&[cluster.master.pid(), cluster.workers[0].pid()]);
}

#[test]
fn a_service_leaves_nothing_in_its_keeper_for_a_later_one() {
    let cluster = cluster_with(&[]);
    let own: i32 = fs::read_to_string("/proc/self/oom_score_adj").unwrap().trim().parse().unwrap();
    for file in ["first", "second"] {
        let service = start_service(&cluster, &[], &format!("cat /proc/self/oom_score_adj > {file}"));
        cluster.run(&["wait", &service]).succeeds();
        assert_eq!(line_in(&cluster, file), (own + 500).min(1000).to_string());
    }
}

#[test]
fn a_burst_of_launches_outlasts_a_fork_server_that_is_killed_or_frozen() {
    for signal in [Signal::KILL, Signal::STOP] {
        let cluster = Cluster::start(1, 40);
        let worker = cluster.workers[0].pid();
        // A slow machine can miss the moment for which the server stays.
        let service = wait_for("a fork server to be caught", || {
            let submit = ["submit", "--service", "--detach", "--executors", "40", "--executor-cores", "1"];
            let submitted = cluster.run(&[&submit[..], &["--", "sleep", "600"]].concat());
            let service = submitted.succeeds().stdout.trim().to_owned();
            // Its copies are nameless too until their first order, but they are younger and in its group.
            let nameless = cluster.processes().into_iter().filter(|(_, command)| command.trim() == "hearth keep");
            let leads_group = |pid: &u32| Pid::from_raw(*pid as i32).is_some_and(|pid| getpgid(Some(pid)) == Ok(pid));
            if let Some(server) = nameless.map(|(pid, _)| pid).min().filter(leads_group) {
                send_signal(server, signal);
                return Some(service);
            }
            cluster.run(&["kill", &service]).succeeds();
            cluster.wait_for_no_process_but(&[cluster.master.pid(), worker]);
            None
        });
        cluster.wait_for_executors(&service, 40);
        assert_eq!(cluster.json(&["status", &service])["executors"].as_array().unwrap().len(), 40);
    }
}
