//! A keeper serves one job after another, as its executor or driver may, and no job is the worse for it.

use std::fs;

use rustix::process::{Pid, Signal, getpgid};
use serde_json::Value;

use super::{cluster_with, line_in, start_service};
use crate::harness::{Cluster, send_signal, wait_for, wait_until};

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

/// Runs `first`, and straight after it `second`, on a worker of one core. Gives each one's executor and output.
fn in_turn(cluster: &Cluster, first: &str, second: &str) -> [(u64, String); 2] {
    let holder = detach(cluster, "holder", "sleep 600");
    cluster.wait_for_executors(&holder, 1);
    let submitted = cluster.shell(&format!("umask 077; $HEARTH_BIN submit --detach {first}")).succeeds();
    let apps = [submitted.stdout.trim().to_owned(), detach(cluster, "second", second)];
    cluster.run(&["kill", &holder]).succeeds();
    apps.map(|app| {
        cluster.run(&["wait", &app]).succeeds();
        let output = cluster.run(&["logs", &app, "--task", "0"]).succeeds().stdout;
        let (executor, rest) = output.split_once('\n').unwrap();
        (executor.parse().unwrap(), rest.to_owned())
    })
}

/// Prints the executor's pid, and then all that could have come from another job.
const SURVEY: &str = r#"
    echo $PPID
    umask; nice; nproc; ulimit -f; echo ${ONLY_FIRST:-unset}; ls /proc/self/fd
    ionice; chrt -p $$ | cut -d : -f 2; cat /proc/self/oom_score_adj
    find "$TMPDIR/.." -mindepth 1 -printf '%y %m\n'; ls -A "$HEARTH_HOME/.." "$HEARTH_HOME/." | grep -v /
    [ "$(cut -d . -f 1 "$HEARTH_HOME/token")" = "$HEARTH_APP_ID" ] && wc -l < "$HEARTH_HOME/token"
    /proc/$PPID/exe whoami > /dev/null
"#;

#[test]
fn a_job_gets_nothing_of_the_one_that_its_executor_ran_before() {
    let cluster = Cluster::start(1, 1);
    let fresh = cluster.run(&["submit", "--", "sh", "-c", SURVEY]).succeeds().stdout;
    let fresh = fresh.split_once('\n').unwrap().1;
    let after = |script: &str| {
        cluster.write("first", format!("echo $PPID; {script}"));
        let [(first, _), (second, seen)] = in_turn(&cluster, "--env ONLY_FIRST=1 -- sh first", SURVEY);
        assert_eq!(seen, fresh, "after {script}");
        first == second
    };
    for script in [
        "true",
        r#"echo a much longer token than before | tee -a "$HEARTH_HOME/token" "$HEARTH_HOME/login""#,
        r#"touch "$TMPDIR/a" "$TMPDIR/../b" "$HEARTH_HOME/c""#,
        r#"mkdir -p "$TMPDIR/../7/8"; chmod 500 "$HEARTH_HOME""#,
    ] {
        // A slow machine can miss the moment for which an executor stays.
        wait_until("an executor to be used again", || after(script));
    }
    for script in [
        "renice -n 19 -p $PPID",
        "ionice -c idle -p $PPID",
        "chrt --idle -p 0 $PPID",
        "echo 999 > /proc/$PPID/oom_score_adj",
        "prlimit --pid $PPID --fsize=100000000",
        "setsid sleep 600 > /dev/null 2>&1 &",
    ] {
        assert!(!after(script), "{script}");
    }
    cluster.wait_for_no_process_but(&[cluster.master.pid(), cluster.workers[0].pid()]);
}

#[test]
fn an_executor_that_has_held_much_data_does_not_stay() {
    let cluster = Cluster::start(1, 1);
    let job = "[steps.make]\nrun = 'echo $PPID > made; head -c 6000000 /dev/urandom | base64 -w 1000'\n\
               [steps.count]\nshuffle = 'make'\npartitions = 1\nrun = 'wc -l'";
    cluster.write("job.toml", job);
    cluster.shell("$HEARTH_BIN submit job.toml && $HEARTH_BIN submit -- sh -c 'echo $PPID > next'").succeeds();
    assert_ne!(cluster.read("made"), cluster.read("next"));
}

#[test]
fn short_jobs_leave_no_process_and_no_short_lived_folder() {
    let mut cluster = Cluster::start(0, 1);
    let temporary = cluster.write("tmp/.keep", "").with_file_name("");
    cluster.add_worker(&["--cores", "2", "--tmp-dir", temporary.to_str().unwrap()]);
    let burst = "$HEARTH_BIN wait $(for _ in $(seq 10); do $HEARTH_BIN submit --detach -- true; done)";
    let leftovers = format!(
        "find tmp -mindepth 1 ! -name .keep; find '{}/work/workers' -mindepth 2 ! -name lock",
        cluster.home().display()
    );
    let children = format!("cat /proc/{}/task/*/children", cluster.workers[0].pid());
    for restarts in [false, true] {
        cluster.shell(burst).succeeds();
        if restarts {
            cluster.run(&["restart-worker", &cluster.workers[0].pid().to_string()]).succeeds();
        }
        wait_until("all to be cleared away", || cluster.shell(&format!("{leftovers}; {children}")).stdout.is_empty());
    }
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
