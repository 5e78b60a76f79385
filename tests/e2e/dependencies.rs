//! Jobs after jobs: `--after`, `--after-any`, `wait` for several, and `update` of what waits or runs.

use crate::harness::{Cluster, Sandbox};

/// Ends once the file of its application's name is there, with the status that it holds.
const GATE: &str = r#"until test -s "$0"; do sleep 0.02; done; exit "$(cat "$0")""#;

fn gated(cluster: &Cluster, name: &str, flags: &[&str]) -> String {
    let arguments = [&["submit", "--detach", "--name", name], flags, &["--", "sh", "-c", GATE, name]].concat();
    cluster.run(&arguments).succeeds().stdout.trim().to_owned()
}

#[test]
fn update_changes_the_order_the_queue_and_the_time_limit() {
    let sandbox = Sandbox::new();
    let queues = sandbox.write("queues.toml", "[queues.small]\nmax = { cores = 1 }\n[queues.big]\n");
    let cluster = Cluster::start_master(sandbox, &["--queues", queues.to_str().unwrap()]).with_workers(1, 2);
    gated(&cluster, "wide", &["--task-cores", "2"]);
    cluster.wait_for_executors("wide", 1);
    for name in ["early", "late"] {
        gated(&cluster, name, &["--queue", "small"]);
    }
    cluster.run(&["update", "wide"]).exits(2, "--priority");
    cluster.run(&["update", "wide", "--queue", "bgi"]).exits(2, "big");
    cluster.run(&["update", "wide", "--queue", "small", "--priority", "9"]).exits(2, "`max` of cores");
    cluster.run(&["update", "wide", "--queue", "big"]).exits(0, "in queue big, with priority 0 and no time limit");
    let queues = cluster.json(&["queues"]);
    assert_eq!(queues.as_array().unwrap().iter().find(|queue| queue["name"] == "big").unwrap()["used"]["cores"], 2);

    cluster.run(&["update", "late", "--priority", "1"]).succeeds();
    cluster.run(&["update", "wide", "--time-limit", "1ms"]).succeeds();
    cluster.run(&["wait", "wide"]).exits(1, "timed out");
    cluster.run(&["update", "wide", "--priority", "1"]).exits(2, "has ended");
    cluster.wait_for_executors("late", 1);
    assert_eq!(cluster.json(&["status", "early"])["state"], "waiting");
    cluster.run(&["update", "early", "--queue", "big"]).succeeds();
    cluster.wait_for_executors("early", 1);
    for (name, status) in [("early", "0"), ("late", "0")] {
        cluster.write(name, status);
    }
    cluster.run(&["wait", "early", "late"]).succeeds();
    cluster.run(&["wait", "wide", "late"]).exits(1, "finished");
    cluster.run(&["wait", "late", "wdie"]).exits(2, "wdie");
}
