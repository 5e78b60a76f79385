//! The start and stop scripts.

use std::fs;
use std::net::TcpListener;

use crate::harness::{Run, Sandbox, Signal, free_port, send_signal, wait_for, wait_until};

fn script(sandbox: &Sandbox, line: &str) -> Run {
    sandbox.shell(&format!("PATH='{}/scripts':$PATH; {line}", env!("CARGO_MANIFEST_DIR")))
}

fn alive_nodes(sandbox: &Sandbox) -> Vec<String> {
    let status = sandbox.json(&["status"]);
    let alive = status["workers"].as_array().unwrap().iter().filter(|worker| worker["state"] == "alive");
    let mut nodes: Vec<_> = alive.map(|worker| worker["node"].as_str().unwrap().to_owned()).collect();
    nodes.sort();
    nodes
}

#[test]
fn a_thousand_tasks_outlive_a_killed_executor_and_a_killed_worker() {
    let sandbox = Sandbox::new();
    let port = free_port();
    script(&sandbox, &format!("start-master.sh --port {port} --webui-port 0")).succeeds();
    for node in ["a", "b"] {
        let flags = format!("--port {} --cores 2 --node {node}", free_port());
        script(&sandbox, &format!("start-worker.sh 127.0.0.1:{port} {flags}")).succeeds();
    }

    // From task 300 on, tasks wait for one gate, and from 600 on for another.
    let task = r#"gate=gate$((HEARTH_ITEM / 300)); [ -e $gate ] || touch $gate.$HEARTH_NODE
                  until [ -e $gate ]; do sleep 0.05; done; echo $HEARTH_ITEM"#;
    sandbox.write("gate0", "");
    let mut job = sandbox.spawn(&["submit", "--name", "many", "--array", "1-1000", "--", "sh", "-c", task]);

    wait_until("tasks at the first gate", || sandbox.path("gate1.a").exists());
    sandbox.run(&["kill", "many", "--executor", "0"]).succeeds();
    sandbox.write("gate1", "");
    wait_until("tasks at the second gate", || sandbox.path("gate2.a").exists());
    let is_worker_a = |line: &str| line.contains(" worker ") && line.contains("--node a");
    let (pid, _) = wait_for("worker a", || sandbox.processes().into_iter().find(|(_, line)| is_worker_a(line)));
    send_signal(pid, Signal::KILL);
    wait_until("the worker's loss", || alive_nodes(&sandbox) == ["b"]);
    sandbox.write("gate2", "");
    sandbox.write("gate3", "");

    let mut printed: Vec<u32> = job.wait().succeeds().stdout.lines().map(|line| line.parse().unwrap()).collect();
    printed.sort_unstable();
    assert_eq!(printed, (1..=1000).collect::<Vec<_>>());
    script(&sandbox, "stop-worker.sh && stop-master.sh").succeeds();
    sandbox.wait_for_no_process_but(&[]);
}

#[test]
fn starting_and_stopping_twice_is_harmless() {
    let sandbox = Sandbox::new();
    let start = "start-master.sh --port 0 --webui-port 0 && start-worker.sh --port 0 --node only";
    assert!(script(&sandbox, start).succeeds().stdout.contains("spark+hearth://127.0.0.1:"));
    assert_eq!(script(&sandbox, start).succeeds().stdout.matches("running already").count(), 2);
    assert!(script(&sandbox, "stop-all.sh --help").succeeds().stdout.starts_with("Stops all"));
    script(&sandbox, "stop-master.sh only").exits(2, "takes no arguments");
    assert_eq!(alive_nodes(&sandbox), ["only"]);
    for _ in 0..2 {
        script(&sandbox, "stop-worker.sh && stop-master.sh").succeeds();
    }
    sandbox.wait_for_no_process_but(&[]);
}

#[test]
fn a_start_with_other_flags_says_so_and_changes_nothing() {
    let sandbox = Sandbox::new();
    let start =
        "start-master.sh --port 0 --webui-port 0 && start-worker.sh --port 0 --node 'a b' --label k=v --cores 1";
    script(&sandbox, start).succeeds();
    script(&sandbox, "restart-worker.sh").succeeds();
    let offered_cores = || {
        let workers = sandbox.json(&["status"])["workers"].as_array().unwrap().clone();
        Vec::from_iter(workers.iter().filter(|it| it["state"] == "alive").map(|it| it["cores"].as_u64().unwrap()))
    };

    let master = script(&sandbox, "start-master.sh --port 0 --webui-port 0 --lease 1m").exits(2, "run stop-master.sh");
    let both = "  it has: --port 0 --webui-port 0\n  given:  --lease 1m --port 0 --webui-port 0\n";
    assert!(master.stderr.contains(both), "{}", master.stderr);
    let larger = "start-worker.sh --port 0 --node 'a b' --label k=v --cores 2";
    script(&sandbox, larger).exits(2, r"with other flags").exits(2, r"run stop-worker.sh a\ b on");
    assert_eq!(offered_cores(), [1]);

    let reworded = "start-worker.sh --cores=1 --label=k=v --node='a b' --port 0";
    assert!(script(&sandbox, reworded).succeeds().stdout.contains("running already"));
    assert!(script(&sandbox, "start-master.sh").succeeds().stdout.contains("with --port 0 --webui-port 0."));

    script(&sandbox, &format!(r"stop-worker.sh a\ b && {larger}")).succeeds();
    assert_eq!(offered_cores(), [2]);
    script(&sandbox, "stop-all.sh").succeeds();
    sandbox.wait_for_no_process_but(&[]);
}

#[test]
fn one_worker_of_several_is_stopped_by_its_node_wherever_that_was_set() {
    let sandbox = Sandbox::new();
    script(&sandbox, "start-master.sh --port 0 --webui-port 0").succeeds();
    fs::write(sandbox.home().join("hearth.toml"), "[worker]\nport = 0\nnode = 'file'").unwrap();
    let start = "start-worker.sh && start-worker.sh --node flag && HEARTH_WORKER_NODE=variable start-worker.sh";
    script(&sandbox, start).succeeds();
    script(&sandbox, "start-worker.sh --node file --cores 1").exits(2, "run stop-worker.sh file on");
    assert!(script(&sandbox, "start-worker.sh --node flag localhost").succeeds().stdout.contains("running already"));
    script(&sandbox, "stop-worker.sh fla")
        .exits(2, "no worker of this machine has the node 'fla'")
        .exits(2, "variable");
    script(&sandbox, "stop-worker.sh flag file").exits(2, "takes one node");
    assert!(script(&sandbox, "stop-worker.sh --help").succeeds().stdout.contains("[NODE]"));
    assert_eq!(alive_nodes(&sandbox), ["file", "flag", "variable"]);

    for (node, left) in [("file", &["flag", "variable"][..]), ("flag", &["variable"]), ("variable", &[])] {
        script(&sandbox, &format!("stop-worker.sh {node}")).succeeds();
        wait_until("that worker to have left", || alive_nodes(&sandbox) == left);
    }
    script(&sandbox, "stop-worker.sh flag && stop-master.sh").succeeds();
    sandbox.wait_for_no_process_but(&[]);
}

#[test]
fn a_failed_start_shows_the_end_of_the_log() {
    let sandbox = Sandbox::new();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    script(&sandbox, &format!("start-master.sh --port {port} --webui-port 0")).exits(2, &port.to_string());

    fs::write(sandbox.home().join("hearth.toml"), "[worker]\nport = 0").unwrap();
    let nowhere = format!("127.0.0.1:{}", free_port());
    script(&sandbox, &format!("HEARTH_START_TIMEOUT=2 start-worker.sh {nowhere}")).exits(3, "was not ready");
    sandbox.wait_for_no_process_but(&[]);
}

#[test]
fn a_stale_pid_file_never_stops_another_process() {
    let sandbox = Sandbox::new();
    script(&sandbox, "start-master.sh --port 0 --webui-port 0").succeeds();
    let mut bystander = sandbox.spawn_command(sandbox.command("sleep").arg("600"));
    let swap = format!(r#"for file in "$HEARTH_HOME"/run/master-*.pid; do echo {} > "$file"; done"#, bystander.pid());
    assert!(script(&sandbox, &format!("{swap}; stop-master.sh")).succeeds().stdout.contains("not running"));
    assert!(!bystander.has_exited());
}

#[test]
fn start_all_reaches_each_host_of_the_workers_file() {
    let sandbox = Sandbox::new();
    sandbox.write("ssh", "echo $1 >> hosts\n[ $1 != down ] && exec sh -c \"$2\"\n");
    let hosts = "\u{feff}one --node one --port 0\r\n\r\n# spare\r\ndown\r\ntwo --node it's --port 0 # big";
    fs::write(sandbox.home().join("workers"), hosts).unwrap();

    let start = "HEARTH_SSH='sh ./ssh' start-all.sh --port 0 --webui-port 0";
    script(&sandbox, start).exits(1, "failed on 1 of the hosts: down\n");
    assert_eq!(alive_nodes(&sandbox), ["it's", "one"]);
    assert_eq!(sandbox.shell("sort hosts").stdout, "down\none\ntwo\n");

    fs::write(sandbox.home().join("workers"), "one\none\n").unwrap();
    let restart = "HEARTH_SSH='sh ./ssh' restart-workers.sh";
    assert_eq!(script(&sandbox, restart).succeeds().stdout.matches("has restarted in place").count(), 2);
    fs::write(sandbox.home().join("hearth.toml"), "[worker]\nwork_dir = '/elsewhere'").unwrap();
    assert!(script(&sandbox, restart).exits(1, "hosts: one").stdout.contains("work folder would change"));
    assert_eq!(alive_nodes(&sandbox), ["it's", "one"]);
    script(&sandbox, "HEARTH_SSH='sh ./ssh' stop-all.sh").succeeds();
    sandbox.wait_for_no_process_but(&[]);
}

#[test]
fn a_host_is_given_the_timeouts_though_ssh_passes_no_environment() {
    let sandbox = Sandbox::new();
    sandbox.write("ssh", "unset HEARTH_START_TIMEOUT\nexec sh -c \"$2\"\n");
    fs::write(sandbox.home().join("workers"), "far --port 0").unwrap();
    let start = format!("HEARTH_SSH='sh ./ssh' HEARTH_START_TIMEOUT=1 start-workers.sh 127.0.0.1:{}", free_port());
    let said = script(&sandbox, &start).exits(1, "hosts: far").stdout;
    assert!(said.contains("not ready after 1s") && said.contains("the master's --host"), "{said}");
    sandbox.wait_for_no_process_but(&[]);
}

#[test]
fn start_all_and_stop_all_take_in_the_masters_file() {
    let sandbox = Sandbox::new();
    sandbox.write("ssh", "exec sh -c \"$2\"\n");
    let line = |folder| format!("standby --state-dir {folder} --port {} --webui-port 0\r\n", free_port());
    fs::write(sandbox.home().join("masters"), line("second") + &line("third")).unwrap();
    fs::write(sandbox.home().join("workers"), "one --node one --port 0").unwrap();
    let start =
        format!("HEARTH_SSH='sh ./ssh' start-all.sh --port {} --webui-port 0 --election-timeout 1200ms", free_port());
    for _ in 0..2 {
        script(&sandbox, &start).succeeds();
        let is_up = |master: &&serde_json::Value| master["votes"] == true && master["role"] != "unreachable";
        wait_until("three masters", || {
            sandbox.json(&["masters"]).as_array().unwrap().iter().filter(is_up).count() == 3
        });
        assert_eq!(alive_nodes(&sandbox), ["one"]);
        for master in sandbox.json(&["masters"]).as_array().unwrap() {
            let again = format!("HEARTH_SSH='sh ./ssh' start-workers.sh {}", master["address"].as_str().unwrap());
            assert!(script(&sandbox, &again).succeeds().stdout.contains("running already"));
        }
        script(&sandbox, "HEARTH_SSH='sh ./ssh' stop-all.sh").succeeds();
        sandbox.wait_for_no_process_but(&[]);
    }

    fs::remove_dir_all(sandbox.home().join("state")).unwrap();
    script(&sandbox, &start).exits(1, "this state folder is not that one's");
    script(&sandbox, "HEARTH_SSH='sh ./ssh' stop-all.sh").succeeds();
}
