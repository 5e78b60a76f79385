//! Executors follow the load, and tasks follow the data.

use serde_json::Value;

use crate::harness::{Cluster, Sandbox};

const FILES: usize = 48;

fn share_of(tasks: &Value, locality: &str) -> f64 {
    let tasks = tasks.as_array().unwrap();
    tasks.iter().filter(|task| task["locality"] == locality).count() as f64 / tasks.len() as f64
}

/// Eight workers in two racks. Each file is on two of only four nodes, and there are executors for four.
#[test]
fn tasks_run_where_their_files_are() {
    let mut cluster = Cluster::start_master(Sandbox::new(), &[]);
    let holders = [1, 3, 4, 6];
    for file in 0..FILES {
        for node in [holders[file % 4], holders[(file + 1 + file / 4 % 3) % 4]] {
            cluster.write(format!("n{node}/{file:02}.txt"), format!("{file}\n"));
        }
    }
    for node in 0..8 {
        std::fs::create_dir_all(cluster.path(format!("n{node}"))).unwrap();
        cluster.add_worker(&["--cores", "1", "--rack", &format!("r{}", node / 4), "--data", &format!("n{node}")]);
    }
    cluster.write("job.toml", "steps.read = { input = 'data:*.txt', run = 'sleep 0.02; cat' }");
    let [on, off] = [("on", "500ms"), ("off", "0")].map(|(name, wait)| {
        let flags = ["--name", name, "--max-executors", "4", "--locality-wait", wait, "--keep-order"];
        let run = cluster.run(&[&["submit", "job.toml"], &flags[..]].concat()).succeeds();
        assert!(run.stdout.lines().eq((0..FILES).map(|file| file.to_string())));
        cluster.wait_for_idle();
        share_of(&cluster.json(&["tasks", name]), "node_local")
    });
    println!("node-local: {:.0}%, and {:.0}% with locality off", on * 100.0, off * 100.0);
    assert!(on >= 0.95 && off < on, "{on} {off}");
}

#[test]
fn executors_come_with_a_backlog_and_go_when_idle_without_losing_shuffle_output() {
    let cluster = Cluster::start(2, 2);
    let job = r#"
        steps.map = { each = "1-100", run = "until [ -e wide ]; do sleep 0.01; done; echo $HEARTH_ITEM" }
        steps.reduce = { shuffle = "map", partitions = 1, run = "until [ -e narrow ]; do sleep 0.01; done; wc -l" }
    "#;
    cluster.write("job.toml", job);
    let mut job = cluster.spawn(&["submit", "--name", "burst", "--idle-timeout", "100ms", "job.toml"]);
    cluster.wait_for_executors("burst", 4);
    cluster.write("wide", "");
    cluster.wait_for_json(&["status", "burst"], |it| it["target_executors"] == 1 && it["held_executors"] == 1);
    cluster.write("narrow", "");
    assert_eq!(job.wait().exits(0, "peak of 4 executors").stdout, "100\n");
    assert_eq!(cluster.json(&["tasks", "burst"]).as_array().unwrap().len(), 101);
}

#[test]
fn a_straggler_whose_node_holds_every_executor_is_copied_to_another() {
    let cluster = Cluster::start(2, 4);
    let task = "[ $HEARTH_TASK_INDEX$HEARTH_ATTEMPT != 00 ] || sleep 600; echo $HEARTH_NODE";
    let flags = ["submit", "--array", "1-4", "--assign", "pack", "--speculate", "--keep-order", "--", "sh", "-c", task];
    let run = cluster.run(&flags).succeeds();
    let nodes: Vec<_> = run.stdout.lines().collect();
    assert!(nodes[1..].iter().all(|node| *node != nodes[0]), "{nodes:?}");
}

#[test]
fn a_step_of_another_size_gets_the_cores_of_a_fixed_allocation() {
    let cluster = Cluster::start(1, 2);
    let job = r#"
        steps.small = { each = "1-2", run = "echo $HEARTH_CORES" }
        steps.large = { from = "small", cores = 2, run = "cat; echo $HEARTH_CORES" }
    "#;
    cluster.write("job.toml", job);
    assert_eq!(cluster.run(&["submit", "--executors", "2", "job.toml"]).succeeds().stdout, "1\n2\n1\n2\n");
}
