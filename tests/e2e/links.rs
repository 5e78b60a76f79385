//! Links that break while every process lives.

use std::fs;

use crate::harness::{Cluster, Proxy, Sandbox, dials_from, free_port, wait_until};

/// Whether a built-in executor has the TCP connection that starts at this port.
fn is_an_executors(port: u16) -> bool {
    let pids = fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let is_executor = |pid: &u32| fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"hearth-executor\n");
    dials_from(pids.filter(is_executor), port)
}

#[test]
fn a_shuffle_between_workers_that_cannot_reach_each_other_goes_by_way_of_the_master() {
    let mut cluster = Cluster::start(0, 0);
    let _proxies = [free_port(), free_port()].map(|port| {
        let proxy = Proxy::start_for(&format!("127.0.0.1:{port}"), |from| !is_an_executors(from));
        cluster.add_worker(&["--cores", "1", "--port", &port.to_string(), "--advertise", &proxy.address]);
        proxy
    });
    let job = r#"
        [steps.map]
        each = "1-2"
        run = "touch on.$HEARTH_NODE; until [ -e on.n0 -a -e on.n1 ]; do sleep 0.02; done; seq 50000"
        [steps.reduce]
        shuffle = "map"
        partitions = 4
        run = "wc -l"
    "#;
    let counts = cluster.submit_job(job, &["--name", "job"]).succeeds().stdout;
    assert_eq!(counts.lines().map(|count| count.parse::<u32>().unwrap()).sum::<u32>(), 100_000);
    assert_eq!(cluster.json(&["tasks", "job"]).as_array().unwrap().len(), 6);
    let said = cluster.shell("cat $HEARTH_HOME/work-*/apps/*/executor-*/stderr").stdout;
    assert!(said.contains("asks the master to relay"), "{said}");
}

#[test]
fn a_master_that_is_cut_off_for_longer_than_its_timeouts_loses_nothing() {
    let cluster = Cluster::start_master(Sandbox::new(), &["--lease", "3s", "--worker-timeout", "4s"]);
    let proxy = Proxy::start(&cluster.address);
    let _workers = ["a", "b"].map(|node| {
        let worker = cluster.spawn(&["worker", &proxy.address, "--node", node, "--port", "0", "--cores", "2"]);
        worker.wait_for_line("is ready");
        worker
    });
    let task = "echo $HEARTH_APP_ID $HEARTH_ITEM >>runs; until [ -e go ]; do sleep 0.05; done; echo $HEARTH_ITEM";
    let job = ["--master", &proxy.address, "--array", "1-2", "--", "sh", "-c", task];
    let detached = cluster.run(&[&["submit", "--detach"], &job[..]].concat()).succeeds().stdout;
    let mut client = cluster.spawn(&[&["submit"], &job[..]].concat());
    wait_until("all tasks", || cluster.read("runs").lines().count() == 4);

    proxy.cut();
    cluster.master.wait_for_line("may be cut off itself");
    assert!(cluster.run(&["status"]).stdout.contains("has been silent for"));
    proxy.heal();
    let is_heard = |worker: &serde_json::Value| worker["state"] == "alive" && worker["silent_since"].is_null();
    cluster.wait_for_json(&["status"], |status| status["workers"].as_array().unwrap().iter().all(is_heard));
    cluster.write("go", "");

    assert_eq!(client.wait().succeeds().sorted_lines(), ["1", "2"]);
    cluster.run(&["wait", detached.trim()]).succeeds();
    assert_eq!(cluster.read("runs").lines().count(), 4);
    assert!(!cluster.master.stderr().contains("lost worker"));
}
