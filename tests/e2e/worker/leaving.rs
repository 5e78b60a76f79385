//! TERM to a worker.

use std::fs;

use super::{cluster_with, pid_in, start_service};
use crate::harness::{Signal, is_alive};

#[test]
fn running_tasks_finish_and_their_shuffle_output_is_served_until_it_is_released() {
    let mut cluster = cluster_with(&["--drain-deadline", "1h"]);
    let job = r#"
        [steps.map]
        run = "echo $$ >>maps; until [ -e go ]; do sleep 0.01; done; echo from $HEARTH_NODE"
        [steps.reduce]
        shuffle = "map"
        partitions = 1
        run = "cat; echo on $HEARTH_NODE"
    "#;
    cluster.write("job.toml", job);
    let mut client = cluster.spawn(&["submit", "job.toml"]);
    pid_in(&cluster, "maps");
    cluster.workers[0].signal(Signal::TERM);
    cluster.wait_for_json(&["status"], |status| status["workers"][0]["state"] == "draining");
    cluster.write("go", "");
    cluster.wait_for_json(&["status"], |status| status["workers"][0]["cores_used"] == 0);
    assert!(!cluster.workers[0].has_exited());

    cluster.add_worker(&["--cores", "1"]);
    assert_eq!(client.wait().succeeds().stdout, "from n0\non n1\n");
    assert_eq!(cluster.read("maps").lines().count(), 1);
    cluster.workers[0].wait().succeeds();
    let left: Vec<_> = fs::read_dir(cluster.home().join("work-n0/workers")).unwrap().flatten().collect();
    assert!(left.iter().all(|entry| entry.file_name() == "lock"), "{left:?}");
}

#[test]
fn the_deadline_or_a_second_term_ends_what_still_runs() {
    for (deadline, is_repeated) in [("100ms", false), ("1h", true)] {
        let mut cluster = cluster_with(&["--drain-deadline", deadline, "--kill-grace", deadline]);
        let app = start_service(&cluster, &[], "trap '' TERM; echo $$ >pid; exec sleep 600");
        let pid = pid_in(&cluster, "pid");
        cluster.workers[0].signal(Signal::TERM);
        if is_repeated {
            cluster.wait_for_json(&["status"], |status| status["workers"][0]["state"] == "draining");
            cluster.workers[0].signal(Signal::TERM);
        }
        cluster.workers[0].wait().succeeds();
        assert!(!is_alive(pid));
        let status = cluster.wait_for_json(&["status", &app], |status| status["executors"][0]["state"] != "running");
        assert_eq!(status["executors"][0]["kill_reason"], "drained");
    }
}
