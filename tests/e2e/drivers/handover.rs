//! A detached job's next driver adopts what runs, and nothing starts twice.

use serde_json::Value;

use crate::harness::{Cluster, Sandbox, Signal, send_signal, wait_until};

/// Notes its start, and prints its item once there is a file `go`.
const HELD: &str = "echo $HEARTH_ITEM >> ran; until [ -e go ]; do sleep 0.01; done; echo $HEARTH_ITEM";

fn submit(cluster: &Cluster, flags: &[&str]) {
    let job = ["submit", "--detach", "--name", "job", "--output", "out"];
    cluster.run(&[&job, flags, &["--", "sh", "-c", HELD]].concat()).succeeds();
}

#[track_caller]
fn wait_for_lines(cluster: &Cluster, file: &str, count: usize) {
    wait_until(&format!("{count} lines in {file}"), || cluster.read(file).lines().count() == count);
}

/// Waits for a driver other than that process.
fn driver_after(cluster: &Cluster, earlier: u32) -> u32 {
    let pid = |status: &Value| status["driver"]["pid"].as_u64().map(|pid| pid as u32);
    let status = cluster.wait_for_json(&["status", "job"], |status| pid(status).is_some_and(|pid| pid != earlier));
    pid(&status).unwrap()
}

fn kill_driver(cluster: &Cluster) {
    let pid = driver_after(cluster, 0);
    send_signal(pid, Signal::KILL);
    driver_after(cluster, pid);
}

fn attempts(cluster: &Cluster) -> Vec<Value> {
    cluster.wait_for_json(&["tasks", "job"], |_| true).as_array().unwrap().clone()
}

#[test]
fn tasks_outlive_killed_drivers_and_a_drain_moves_the_driver_at_once() {
    let mut cluster = Cluster::start(3, 1);
    submit(&cluster, &["--array", "1-2"]);
    wait_for_lines(&cluster, "ran", 2);
    kill_driver(&cluster);
    cluster.wait_for_json(&["status", "job"], |status| status["target_executors"] == 2);
    let busy = Vec::from_iter(cluster.wait_for_executors("job", 2).iter().map(|it| it["node"].clone()));
    let idle = (0..3).find(|number| !busy.contains(&format!("n{number}").into())).unwrap();
    let idle_node = format!("n{idle}");
    for node in &busy {
        cluster.run(&["drain", node.as_str().unwrap()]).succeeds();
    }
    cluster.wait_for_json(&["status", "job"], |status| status["driver"]["node"] == idle_node.as_str());
    cluster.workers[idle].kill();
    cluster.write("go", "");
    cluster.add_worker(&["--cores", "1", "--node", &idle_node]);

    cluster.run(&["wait", "job"]).succeeds();
    assert_eq!(cluster.shell("sort ran; cat out/*; ls -A out | wc -l").stdout, "1\n2\n1\n2\n3\n");
    assert_eq!(Vec::from_iter(attempts(&cluster).iter().map(|it| it["state"].clone())), ["finished", "finished"]);
}

#[test]
fn a_driver_reaches_an_executor_beside_it_without_their_worker() {
    let cluster = Cluster::start(1, 1);
    submit(&cluster, &["--array", "1-3"]);
    wait_for_lines(&cluster, "ran", 1);
    // The first driver may have dialled before the executor listened.
    kill_driver(&cluster);
    cluster.workers[0].signal(Signal::STOP);
    cluster.write("go", "");
    wait_for_lines(&cluster, "ran", 3);
    cluster.workers[0].signal(Signal::CONT);
    cluster.run(&["wait", "job"]).succeeds();
    assert_eq!(cluster.shell("cat ran out/*").stdout, "1\n2\n3\n".repeat(2));
}

#[test]
fn results_that_only_an_executor_knows_survive_the_master_and_the_driver_together() {
    let mut cluster = Cluster::start(1, 2);
    let job = r#"
        name = "job"
        executors = 2
        steps.map = { each = "1-4", run = "echo map >> ran; until [ -e go ]; do sleep 0.01; done; echo $HEARTH_ITEM" }
        [steps.reduce]
        shuffle = "map"
        partitions = 2
        run = "echo reduce >> ran; until [ -e end ]; do sleep 0.01; done; cat"
        output = "out"
    "#;
    cluster.write("job.toml", job);
    cluster.run(&["submit", "--detach", "job.toml"]).succeeds();
    wait_for_lines(&cluster, "ran", 2);
    let driver = driver_after(&cluster, 0);
    cluster.master.kill();
    cluster.write("go", "");
    wait_for_lines(&cluster, "ran", 6);
    cluster.write("end", "");
    wait_until("_SUCCESS", || cluster.path("out/_SUCCESS").exists());
    send_signal(driver, Signal::KILL);
    cluster.restart_master();

    cluster.run(&["wait", "job"]).succeeds();
    assert_eq!(cluster.read("ran"), "map\n".repeat(4) + &"reduce\n".repeat(2));
    assert_eq!(cluster.shell("sort out/part-*; ls -A out | wc -l").stdout, "1\n2\n3\n4\n3\n");
}

#[test]
fn a_gang_is_adopted_while_half_of_it_waits_at_the_barrier() {
    let cluster = Cluster::start(2, 1);
    let script = "echo >> ran; $HEARTH_BIN barrier; echo >> met; \
                  until [ $HEARTH_ITEM = 1 -o -e go ]; do sleep 0.01; done; $HEARTH_BIN barrier";
    let job = format!("name = 'job'\nsteps.gang = {{ each = '1-2', barrier = true, run = '{script}' }}");
    cluster.write("job.toml", job.replace("$HEARTH_BIN", env!("CARGO_BIN_EXE_hearth")));
    cluster.run(&["submit", "--detach", "job.toml"]).succeeds();
    wait_for_lines(&cluster, "met", 2);
    kill_driver(&cluster);
    cluster.write("go", "");
    cluster.run(&["wait", "job"]).succeeds();
    assert_eq!(cluster.read("ran"), "\n\n");
}

#[test]
fn with_no_losses_allowed_a_task_outlives_its_driver_and_fails_with_its_worker() {
    let mut cluster = Cluster::start(1, 1);
    submit(&cluster, &["--array", "1", "--max-losses", "0", "--retries", "3"]);
    wait_for_lines(&cluster, "ran", 1);
    kill_driver(&cluster);
    cluster.workers[0].kill();
    cluster.add_worker(&["--cores", "1", "--node", "n0"]);

    cluster.run(&["wait", "job"]).exits(1, "1 of 1 task failed");
    assert_eq!(cluster.read("ran"), "1\n");
    let [attempt] = &attempts(&cluster)[..] else { panic!("there was more than one attempt") };
    assert!(attempt["finished"].is_string() && attempt["error"].as_str().unwrap().contains("worker was lost"));

    cluster.write("go", "");
    cluster.run(&["resume", "job"]).succeeds();
}

#[test]
fn an_attempt_whose_end_no_driver_saw_has_an_end_and_a_cause() {
    let cluster = Cluster::start_master(Sandbox::new(), &["--lease", "2s"]).with_workers(1, 1);
    let mut client = cluster.spawn(&["submit", "--name", "job", "--array", "1", "--", "sh", "-c", HELD]);
    cluster.wait_for_json(&["tasks", "job"], |attempts| attempts[0]["state"] == "running");
    client.kill();
    cluster.run(&["wait", "job"]).exits(1, "client lost");
    cluster.wait_for_idle();
    let attempt = attempts(&cluster).remove(0);
    assert!(attempt["state"] == "lost" && attempt["finished"].is_string(), "{attempt}");
    assert_eq!(attempt["error"], "executor 0 ended: its application ended");
}
