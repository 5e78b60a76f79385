//! Pipelines give the same output whatever happens to the machines that run them.

use crate::harness::{Cluster, wait_for};

/// Each step's last task stops, on its first attempt, if `$HOLD` names the step.
const PIPELINE: &str = r#"
[steps.numbers]
each = "1-4"
run = ". ./hold; seq $HEARTH_ITEM 3 600 | sed 's/^.\\(.\\)/\\1/'"

[steps.counts]
shuffle = "numbers"
partitions = 4
run = ". ./hold; uniq -c | sed 's/^ *//'"

[steps.sorted]
shuffle = "counts"
partitions = 4
run = ". ./hold; cat"
output = "out"
"#;
const LOCAL: &str =
    r"for n in 1 2 3 4; do seq $n 3 600; done | sed 's/^.\(.\)/\1/' | sort | uniq -c | sed 's/^ *//' | sort";

#[track_caller]
fn assert_output_is_right(cluster: &Cluster) {
    assert_eq!(cluster.shell("cat out/part-* | sort").stdout, cluster.shell(LOCAL).stdout);
    assert_eq!(
        cluster.shell("LC_ALL=C ls -A out").stdout,
        "_SUCCESS\npart-00000\npart-00001\npart-00002\npart-00003\n"
    );
}

#[test]
fn the_output_is_the_same_when_a_worker_is_killed_at_any_stage() {
    let mut cluster = Cluster::start(2, 1);
    cluster.write("job.toml", PIPELINE);
    cluster.write("hold", r#"[ "$HEARTH_STEP $HEARTH_TASK_INDEX $HEARTH_ATTEMPT" != "$HOLD 3 0" ] || { echo $HEARTH_NODE > $HOLD; sleep 600; }"#);
    for step in ["numbers", "counts", "sorted"] {
        let mut job = cluster.spawn(&["submit", "--overwrite", "--env", &format!("HOLD={step}"), "job.toml"]);
        let node: usize = wait_for("the held task", || cluster.read(step).trim().strip_prefix('n')?.parse().ok());
        cluster.workers[node].kill();
        job.wait().succeeds();
        assert_output_is_right(&cluster);
        cluster.add_worker(&["--cores", "1"]);
    }
    cluster.wait_for_idle();
}

#[test]
fn the_output_is_the_same_when_speculative_copies_race() {
    let cluster = Cluster::start(2, 2);
    cluster.write("job.toml", PIPELINE);
    // The straggler goes on the moment that its copy starts.
    let race = r#"case "$HEARTH_TASK_INDEX $HEARTH_ATTEMPT" in
        "3 0") until [ -e $HEARTH_STEP ]; do sleep 0.01; done ;;
        "3 1") touch $HEARTH_STEP ;;
    esac"#;
    cluster.write("hold", race);
    cluster.run(&["submit", "--name", "race", "--speculate", "job.toml"]).succeeds();
    assert_output_is_right(&cluster);
    let tasks = cluster.json(&["tasks", "race"]);
    for step in ["numbers", "counts", "sorted"] {
        let rivals: Vec<_> =
            tasks.as_array().unwrap().iter().filter(|it| it["step"] == step && it["index"] == 3).collect();
        assert_eq!(rivals.iter().filter(|task| task["state"] == "finished").count(), 1);
        assert!(rivals[1]["speculative"] == true && rivals[0]["node"] != rivals[1]["node"], "{rivals:?}");
    }
}

#[test]
fn a_cache_is_read_in_place_and_made_again_when_its_executor_is_killed() {
    let cluster = Cluster::start(2, 1);
    let job = r#"
        executors = 2
        locality_wait = "1m"
        steps.base = { each = "1-4", run = "echo $HEARTH_ITEM | tee -a ran", cache = true }
        steps.first = { from = "base", run = "cat", output = "first" }
        steps.pause = { after = ["first"], run = "until [ -e go ]; do sleep 0.01; done" }
        steps.second = { from = "base", after = ["pause"], run = "cat", output = "second" }
    "#;
    cluster.write("job.toml", job);
    let mut job = cluster.spawn(&["submit", "--name", "cache", "job.toml"]);
    let tasks = cluster.wait_for_json(&["tasks", "cache"], |tasks| tasks.as_array().unwrap().len() == 9);
    let of = |step: &'static str| tasks.as_array().unwrap().iter().filter(move |task| task["step"] == step);
    assert!(of("first").all(|task| task["locality"] == "process_local"), "{tasks}");

    let executor = &tasks[0]["executor"];
    cluster.run(&["kill", "cache", "--executor", &executor.to_string()]).succeeds();
    let lost = of("base").filter(|task| task["executor"] == *executor).count();
    cluster.wait_for_json(&["status", "cache"], |status| status["executors"].as_array().unwrap().len() == 3);
    cluster.write("go", "");
    job.wait().succeeds();
    assert_eq!(cluster.shell("cat second/part-*").stdout, "1\n2\n3\n4\n");
    assert_eq!(cluster.read("ran").lines().count(), 4 + lost);
}

#[test]
fn barrier_jobs_that_each_need_the_whole_cluster_take_turns_and_restart_whole() {
    let cluster = Cluster::start(2, 2);
    let job = r#"
        idle_timeout = "100ms"
        steps.before = { each = "1-2", run = "true" }
        [steps.all]
        after = ["before"]
        each = "1-4"
        barrier = true
        retries = 1
        run = "hearth barrier; [ $HEARTH_ITEM$HEARTH_ATTEMPT != 20 ] && echo $HEARTH_ITEM $HEARTH_ATTEMPT"
    "#;
    cluster.write("job.toml", job);
    for mut job in [(); 2].map(|()| cluster.spawn(&["submit", "job.toml"])) {
        assert_eq!(job.wait().succeeds().sorted_lines(), ["1 1", "2 1", "3 1", "4 1"]);
    }
    cluster.write("large.toml", "steps.all = { each = '1-5', barrier = true, run = 'true' }");
    let run = cluster.run(&["submit", "--barrier-wait", "50ms", "large.toml"]);
    run.exits(1, "needs 5 slots at once, and there is room for 4");
}

#[test]
fn a_node_that_fails_every_task_is_excluded_and_the_job_succeeds() {
    let cluster = Cluster::start(3, 1);
    let task = "[ $HEARTH_NODE != n1 ] || { echo >> failed; exit 1; }; until [ -e failed ] && [ $(wc -l < failed) -ge 2 ]; do sleep 0.01; done";
    let run = cluster.run(&["submit", "--array", "1-30", "--retries", "2", "--", "sh", "-c", task]);
    run.exits(0, "node n1 is excluded for 10m: 2 tasks failed there and then succeeded elsewhere");
}
