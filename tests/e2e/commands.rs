//! The commands that watch and steer.

use serde_json::Value;

use crate::harness::{Cluster, Process, Sandbox, Signal};

const GATE: &str = "until test -e go; do sleep 0.05; done";

/// Submits with `--detach`, and gives the id.
fn detach(cluster: &Cluster, flags: &[&str], script: &str) -> String {
    let run = cluster.run(&[&["submit", "--detach"], flags, &["--", "sh", "-c", script]].concat()).succeeds();
    assert_eq!((run.stdout.lines().count(), run.stderr.as_str()), (1, ""));
    run.stdout.trim().to_owned()
}

#[track_caller]
fn assert_keys(object: &Value, keys: &str) {
    assert_eq!(keys.split(' ').find(|key| object.get(key).is_none()), None, "{object}");
}

#[test]
fn listings_have_their_keys_and_their_tables() {
    let cluster = Cluster::start(1, 2);
    cluster.run(&["submit", "--name", "pair", "--array", "7-8", "--", "test", "{}", "=", "7"]).exits(1, "");
    assert_keys(&cluster.json(&["status"])["workers"][0], "id node rack state cores cores_used memory memory_used");
    let status = cluster.json(&["status", "pair"]);
    assert_keys(&status, "id name user queue state ended_by cores");
    assert_keys(&status["executors"][0], "id node state cores memory pid");
    let tasks = cluster.json(&["tasks", "pair"]);
    assert_keys(&tasks[1], "step index item attempt state executor node locality exit_code started finished");
    assert_eq!(cluster.json(&["tasks", "pair", "--failed"]), Value::from(vec![tasks[1].clone()]));
    assert_keys(&cluster.json(&["queues"])[0], "name weight policy min max used demand fair_share");

    for (command, row) in [
        ("status", &*format!("pair {} default failed", status["user"].as_str().unwrap())),
        ("status pair", "0 main failed 1/2 0 1"),
        ("tasks pair", "main 1 0 failed n0"),
        ("queues", "default 1 drf"),
        ("why pair", "waits for nothing"),
    ] {
        let shown = cluster.shell(&format!("$HEARTH_BIN {command} | tr -s ' '")).succeeds().stdout;
        assert!(shown.contains(row), "{shown}");
    }
    cluster.run(&["status", "nobody"]).exits(2, "nobody");
    let token = std::fs::read_to_string(cluster.home().join("token")).unwrap();
    let link = format!("http://{}/login?token={}\n", cluster.web_address, token.trim());
    assert_eq!(cluster.run(&["ui"]).succeeds().stdout, link);
}

#[test]
fn logs_pick_the_job_a_task_an_item_an_attempt_or_an_executor() {
    let mut cluster = Cluster::start(2, 1);
    let script =
        "echo out $HEARTH_ITEM.$HEARTH_ATTEMPT; echo err $HEARTH_ITEM >&2; test $HEARTH_ITEM.$HEARTH_ATTEMPT != 6.0";
    let app = detach(&cluster, &["--array", "5-7", "--retries", "1"], script);
    cluster.run(&["wait", &app]).exits(0, "finished");
    let logs = |flags: &[&str]| cluster.run(&[&["logs", &app], flags].concat());
    for (flags, printed) in [
        (&[][..], "out 5.0\nout 6.1\nout 7.0\n"),
        (&["--follow"], "out 5.0\nout 6.1\nout 7.0\n"),
        (&["--stderr"], "err 5\nerr 6\nerr 7\n"),
        (&["--task", "2"], "out 7.0\n"),
        (&["--task", "main:1", "--attempt", "0"], "out 6.0\n"),
        (&["--item", "5", "--stderr"], "err 5\n"),
    ] {
        assert_eq!(logs(flags).succeeds().stdout, printed, "{flags:?}");
    }
    let executor = cluster.json(&["tasks", &app])[0]["executor"].to_string();
    assert!(logs(&["--executor", &executor]).succeeds().stdout.contains("out 5.0\n"));
    logs(&["--task", "3"]).exits(2, "no such task");
    logs(&["--task", "other:0"]).exits(2, "no step `other`: `hearth status app-");
    logs(&["--executor", "99"]).exits(2, "99");

    cluster.workers.iter_mut().for_each(Process::kill);
    cluster.run(&["logs", &app]).exits(3, "cannot read the log of task 0");
}

#[test]
fn wait_and_follow_ride_out_a_restart_of_the_master() {
    let mut cluster = Cluster::start(1, 2);
    let app =
        detach(&cluster, &["--array", "1-2"], &format!("test $HEARTH_ITEM = 1 || {GATE}; echo $HEARTH_ITEM done"));
    let (mut waiting, mut following) = (cluster.spawn(&["wait", &app]), cluster.spawn(&["logs", &app, "--follow"]));
    following.wait_for_line("1 done");
    waiting.wait_for_line("waiting for");
    cluster.restart_master();
    cluster.write("go", "");
    waiting.wait().succeeds();
    assert_eq!(following.wait().succeeds().stdout, "1 done\n2 done\n");
}

#[test]
fn wait_never_exits_0_for_what_did_not_finish() {
    let mut cluster = Cluster::start(1, 2);
    cluster.run(&["wait", &detach(&cluster, &[], "exit 3")]).exits(1, "exit status 3");
    cluster.run(&["wait", &detach(&cluster, &["--time-limit", "100ms"], "sleep 600")]).exits(1, "timed out");
    let killed = detach(&cluster, &[], "sleep 600");
    cluster.run(&["kill", "nobody", &killed]).exits(2, "nobody");
    cluster.run(&["wait", &killed]).exits(1, "killed");
    cluster.run(&["kill", &killed]).exits(0, "already ended");

    let app = detach(&cluster, &["--service"], "sleep 600");
    let [mut interrupted, mut deserted] =
        [(); 2].map(|()| cluster.spawn(&["wait", &app, "--master-patience", "300ms"]));
    interrupted.wait_for_line("waiting for");
    interrupted.signal(Signal::INT);
    interrupted.wait().exits(130, "");
    deserted.wait_for_line("waiting for");
    cluster.master.kill();
    deserted.wait().exits(3, "lost the master");
}

#[test]
fn a_service_is_scaled_thinned_drained_and_read() {
    let cluster = Cluster::start(1, 3);
    let flags = ["--service", "--executor-cores", "1", "--executors", "1"];
    let app = detach(&cluster, &flags, "echo I am {executor_id}; exec sleep 600");
    let mut following = cluster.spawn(&["logs", &app, "--follow"]);
    cluster.run(&["scale", &app, "2"]).succeeds();
    following.wait_for_line("I am 0");
    following.wait_for_line("I am 1");
    assert_eq!(cluster.run(&["logs", &app]).succeeds().stdout, "I am 0\nI am 1\n");

    cluster.run(&["kill", &app, "--executor", "0"]).succeeds();
    following.wait_for_line("I am 2");
    cluster.run(&["kill", &app, "--executor", "1", "--no-replace"]).succeeds();
    assert_eq!(cluster.wait_for_executors(&app, 1)[0]["id"], 2);
    assert_eq!(cluster.json(&["status", &app])["target_executors"], 1);

    cluster.run(&["drain", "n0", "--deadline", "0"]).succeeds();
    cluster.wait_for_executors(&app, 0);
    assert_eq!(cluster.json(&["status"])["workers"][0]["state"], "draining");
    cluster.run(&["drain", "n9"]).exits(2, "n9");
    cluster.run(&["undrain", "n0"]).succeeds();
    following.wait_for_line("I am 3");
    cluster.run(&["kill", &app]).succeeds();
    assert_eq!(following.wait().succeeds().sorted_lines(), ["I am 0", "I am 1", "I am 2", "I am 3"]);
    cluster.run(&["resume", &app]).exits(2, "is a service");
}

#[test]
fn an_attached_service_prints_all_that_its_executors_write() {
    let cluster = Cluster::start(2, 2);
    let run = cluster.run(&["submit", "--service", "--", "sh", "-c", "echo {node} has {cores}; echo aside >&2"]);
    assert_eq!(run.exits(0, "aside\n").sorted_lines(), ["n0 has 2", "n1 has 2"]);
}

#[test]
fn resume_refuses_changed_input_and_can_detach() {
    let cluster = Cluster::start(1, 1);
    cluster.write("in", "x\n");
    cluster.write("job.toml", "[steps.s]\ninput = 'in'\nrun = 'test -e mended && cat'\noutput = 'out'");
    cluster.run(&["submit", "job.toml"]).exits(1, "failed");
    cluster.shell("mv in kept; touch mended").succeeds();
    cluster.run(&["resume", "job"]).exits(2, "/in is gone");
    cluster.write("in", "other\n");
    cluster.run(&["resume", "job"]).exits(2, "/in has changed");
    cluster.shell("mv kept in").succeeds();
    let id = cluster.run(&["resume", "job", "--detach"]).succeeds().stdout;
    cluster.run(&["wait", id.trim()]).succeeds();
    assert_eq!(cluster.read("out/part-00000"), "x\n");
}

#[test]
fn check_draws_the_stages_and_queues_explains_a_file() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "x\n");
    let job = "[steps.a]\ninput = 'in'\nrun = 'touch ran'\n[steps.b]\nfrom = 'a'\nrun = 'x'\n\
        [steps.c]\nshuffle = 'b'\npartitions = 4\nmemory = '1g'\nrun = 'x'";
    sandbox.write("job.toml", job);
    let drawing = "job: 2 stages, 5 tasks\n
  ╭─ 1 file, 2b
  ● stage 0: a | b  (1 task of 1 core)\n
  ╭─ shuffle of b
  ● stage 1: c  (4 tasks of 1 core and 1g)
  ╰─▶ printed\n";
    assert_eq!(sandbox.run(&["check", "job.toml"]).succeeds().stdout, drawing);
    assert_eq!(sandbox.json(&["check", "job.toml"])[1]["parents"][0], 0);
    assert!(!sandbox.path("ran").exists());

    sandbox.write("queues.toml", "[queues.etl]\nweight = 3\nmax = { cores = '50%' }");
    let queues = sandbox.json(&["queues", "--file", "queues.toml"]);
    let etl = queues.as_array().unwrap().iter().find(|queue| queue["name"] == "etl").unwrap();
    assert_eq!((&etl["weight"], &etl["max"]["cores"]), (&3.0.into(), &50.into()));
    sandbox.write("queues.toml", "[queues.etl]\nwieght = 3");
    sandbox.run(&["queues", "--file", "queues.toml"]).exits(2, "weight");
}
