//! `--signal`, before each kind of end.

use crate::harness::{Cluster, Sandbox, wait_until};

/// Saves at the signal, and gives up. A run that finds its save finishes.
const TRAINER: &str = r#"
test -e saved && { echo resumed; exit; }
trap 'echo "$HEARTH_NODE" >saved; exit 3' USR1
touch started
sleep 600 & wait
"#;

fn start_trainer(cluster: &Cluster, flags: &[&str]) {
    cluster
        .run(
            &[
                &["submit", "--detach", "--name", "t"],
                flags,
                &["--", "sh", "-c", &format!("trap 'kill $!' EXIT; {TRAINER}")],
            ]
            .concat(),
        )
        .succeeds();
    wait_until("the trainer to start", || cluster.path("started").exists());
}

#[test]
fn a_steps_signal_comes_before_its_timeout_and_spares_the_shell_and_the_pipe() {
    let sandbox = Sandbox::new();
    sandbox.write("program", "trap 'echo saved; kill $!; exit 0' USR2; sleep 600 & wait");
    let job = "[steps.s]\nsignal = 'USR2@9m57s'\ntimeout = '10m'\nrun = 'sh program | cat; echo after'";
    assert_eq!(sandbox.submit_job(job, &[]).succeeds().stdout, "saved\nafter\n");
    sandbox.run(&["submit", "--signal", "KILL@1s", "--", "true"]).exits(2, "USR1");
}

#[test]
fn a_task_and_a_service_are_warned_of_their_time_limit() {
    for kind in [&[][..], &["--service", "--executors", "1"]] {
        let cluster = Cluster::start(1, 1);
        start_trainer(&cluster, &[&["--signal", "USR1@90s", "--time-limit", "1h"], kind].concat());
        assert_eq!(cluster.read("saved"), "");
        cluster.run(&["update", "t", "--time-limit", "90100ms"]).succeeds();
        wait_until("the save", || cluster.read("saved") == "n0\n");
    }
}

#[test]
fn a_task_that_saves_before_a_drains_deadline_goes_on_elsewhere() {
    let mut cluster = Cluster::start(1, 1);
    start_trainer(&cluster, &["--signal", "USR1@1h"]);
    cluster.add_worker(&["--cores", "1"]);
    cluster.run(&["drain", "n0", "--deadline", "1h"]).succeeds();
    cluster.run(&["wait", "t"]).succeeds();
    assert_eq!((cluster.read("saved"), cluster.run(&["logs", "t"]).stdout), ("n0\n".into(), "resumed\n".into()));
}

#[test]
fn a_task_that_saves_when_preemption_warns_makes_way_and_goes_on_later() {
    let sandbox = Sandbox::new();
    let queues = sandbox.write("queues.toml", "[queues.urgent]\nmin = { cores = 1 }\npreempt_after = '1ms'\n");
    let flags = ["--queues", queues.to_str().unwrap(), "--preemption-grace", "1h"];
    let cluster = Cluster::start_master(sandbox, &flags).with_workers(1, 1);
    start_trainer(&cluster, &["--signal", "USR1@1s"]);
    assert_eq!(cluster.run(&["submit", "--queue", "urgent", "--", "cat", "saved"]).succeeds().stdout, "n0\n");
    cluster.run(&["wait", "t"]).succeeds();
    assert_eq!(cluster.run(&["logs", "t"]).stdout, "resumed\n");
}
