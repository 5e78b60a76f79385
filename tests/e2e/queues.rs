//! Sharing a cluster: weights, limits, giving back, reservation, preemption and reloading.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Cluster, Process, Sandbox};

fn start(queues: &str, workers: usize, cores: u32) -> Cluster {
    let sandbox = Sandbox::new();
    sandbox.write("queues", queues);
    let flags = "--queues queues --queues-interval 50ms --preemption-grace 200ms --turn 200ms --explain-after 100ms";
    Cluster::start_master(sandbox, &words(flags)).with_workers(workers, cores)
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

/// More short tasks than any test waits for.
fn endless_tasks(cluster: &Cluster, name: &str, queue: &str) -> Process {
    cluster.spawn(&words(&format!("submit --name {name} --queue {queue} --array 1-100000 -- sleep 0.2")))
}

fn service(cluster: &Cluster, name: &str, flags: &str) {
    cluster.run(&words(&format!("submit --detach --service --name {name} {flags} -- sleep 600"))).succeeds();
}

fn queue<'a>(queues: &'a Value, name: &str) -> &'a Value {
    queues.as_array().unwrap().iter().find(|queue| queue["name"] == name).unwrap_or(&Value::Null)
}

#[track_caller]
fn wait_for_cores(cluster: &Cluster, expected: &[(&str, u32)]) -> Value {
    let has = |queues: &Value, (name, cores): &(&str, u32)| queue(queues, name)["used"]["cores"] == *cores;
    cluster.wait_for_json(&["queues"], |queues| expected.iter().all(|each| has(queues, each)))
}

/// Replaces the file in one step, as an editor does.
fn rewrite(cluster: &Cluster, queues: &str) {
    fs::rename(cluster.write("queues.new", queues), cluster.path("queues")).unwrap();
}

#[test]
fn saturated_queues_settle_at_their_weights_with_nothing_killed() {
    let cluster = start("[queues.a]\nweight = 3\n[queues.b]\n", 2, 4);
    let _first = endless_tasks(&cluster, "first", "b");
    wait_for_cores(&cluster, &[("b", 8)]);
    let _second = endless_tasks(&cluster, "second", "a");
    let queues = wait_for_cores(&cluster, &[("a", 6), ("b", 2)]);
    assert_eq!(["a", "b"].map(|name| &queue(&queues, name)["fair_share"]["cores"]), [6, 2]);

    // Settled: through many more tasks, no executor comes or goes.
    let ids =
        |app: &str, count| cluster.wait_for_executors(app, count).iter().map(|e| e["id"].clone()).collect::<Vec<_>>();
    let before = (ids("first", 2), ids("second", 6));
    let finished = |status: &Value| status["tasks"]["finished"].as_u64().unwrap();
    let so_far = finished(&cluster.json(&["status", "second"]));
    cluster.wait_for_json(&["status", "second"], |status| finished(status) >= so_far + 30);
    assert_eq!((ids("first", 2), ids("second", 6)), before);

    rewrite(&cluster, "[queues.a]\n[queues.b]\n");
    wait_for_cores(&cluster, &[("a", 4), ("b", 4)]);
    for app in ["first", "second"] {
        let attempts = cluster.json(&["tasks", app]);
        let is_unharmed = |attempt: &Value| attempt["state"] == "running" || attempt["state"] == "finished";
        assert!(attempts.as_array().unwrap().iter().all(is_unharmed), "{attempts}");
    }
}

#[test]
fn a_large_task_gets_past_an_endless_stream_of_small_ones() {
    let cluster = start("", 1, 8);
    let _stream = endless_tasks(&cluster, "stream", "default");
    wait_for_cores(&cluster, &[("default", 8)]);
    assert_eq!(cluster.run(&words("submit --task-cores 8 -- printenv HEARTH_CORES")).succeeds().stdout, "8\n");
    cluster.wait_for_executors("stream", 8);
}

/// Waits until `why` says this.
#[track_caller]
fn wait_for_reason(cluster: &Cluster, app: &str, words: &str) -> Value {
    let says = |why: &Value| why["waiting"][0]["message"].as_str().is_some_and(|message| message.contains(words));
    cluster.wait_for_json(&["why", app], says)["waiting"][0].clone()
}

#[test]
fn a_short_job_runs_in_the_room_that_a_wide_one_waits_for() {
    let cluster = start("", 1, 4);
    cluster.run(&words("submit --detach --name long -- sleep 600")).succeeds();
    cluster.wait_for_executors("long", 1);
    cluster.run(&words("submit --detach --name wide --task-cores 4 -- true")).succeeds();
    wait_for_reason(&cluster, "wide", "it has reserved 1 worker");
    assert_eq!(cluster.run(&words("submit -- echo ran")).succeeds().stdout, "ran\n");

    let _stream = endless_tasks(&cluster, "stream", "default");
    wait_for_cores(&cluster, &[("default", 4)]);
    cluster.run(&["kill", "long"]).succeeds();
    cluster.wait_for_json(&["status", "wide"], |status| status["state"] == "finished");
}

#[test]
fn why_names_the_holder_its_share_the_latest_start_and_the_remedy() {
    let cluster = start("", 1, 2);
    cluster.run(&words("submit --detach --name hog --array 1-9 --task-timeout 1h -- sleep 600")).succeeds();
    let hog = cluster.json(&["status", "hog"])["id"].as_str().unwrap().to_owned();
    cluster.wait_for_executors("hog", 2);
    cluster.run(&words("submit --detach --name late -- true")).succeeds();
    let waiting = wait_for_reason(&cluster, "late", "UTC at the latest");
    assert!(
        waiting["message"].as_str().unwrap().contains(&format!("{hog} holds 2 cores (its share is 1 core)")),
        "{waiting}"
    );
    assert!(waiting["remedies"].to_string().contains(&format!("hearth scale {hog}")), "{waiting}");
}

#[test]
fn a_newcomer_preempts_for_its_share_within_the_one_queue() {
    let cluster = start("preempt_after = '200ms'\n", 1, 4);
    service(&cluster, "first", "--executor-cores 1 --executors 4");
    cluster.wait_for_executors("first", 4);
    service(&cluster, "second", "--executor-cores 1 --executors 4");
    cluster.wait_for_executors("second", 2);
    cluster.wait_for_executors("first", 2);
}

#[test]
fn a_queue_of_weight_0_uses_an_idle_cluster_and_yields() {
    let cluster = start("[queues.spare]\nweight = 0\n", 1, 2);
    let _spare = endless_tasks(&cluster, "spare", "spare");
    wait_for_cores(&cluster, &[("spare", 2)]);
    service(&cluster, "other", "--executor-cores 1");
    wait_for_cores(&cluster, &[("spare", 0), ("default", 2)]);
}

#[test]
fn preemption_takes_only_what_is_needed_and_only_from_the_large_application() {
    let cluster = start("[queues.vip]\nmin = { cores = 2 }\npreempt_after = '200ms'\n", 1, 6);
    service(&cluster, "large", "--executor-cores 1 --executors 5");
    cluster.wait_for_executors("large", 5);
    service(&cluster, "small", "--executor-cores 1 --executors 1");
    cluster.wait_for_executors("small", 1);
    service(&cluster, "vip", "--queue vip --executor-cores 1 --executors 2");
    cluster.wait_for_executors("vip", 2);
    let fates = |app: &str| {
        let executors = cluster.json(&["status", app])["executors"].as_array().unwrap().clone();
        executors.iter().map(|executor| executor["kill_reason"].as_str().unwrap_or("-").to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(fates("large"), ["-", "-", "-", "preempted", "preempted"]);
    assert_eq!(fates("small"), ["-"]);
}

#[test]
fn limits_bind_and_why_gives_the_figures() {
    let file = "<allocations><queue name='etl'><maxResources>8192 mb, 5 vcores</maxResources>\
                <maxRunningApps>1</maxRunningApps><aclSubmitApps>nobody</aclSubmitApps></queue></allocations>";
    let cluster = start(file, 2, 8);
    cluster.master.wait_for_line("<aclSubmitApps> keeps nobody out");
    cluster.run(&["drain", "n1"]).succeeds();
    service(&cluster, "capped", "--queue etl --executor-cores 2 --executors 5");
    cluster.wait_for_executors("capped", 2);
    let why = cluster.run(&["why", "capped"]).succeeds().stdout;
    assert!(
        why.contains("wants 3 more executors of 2 cores; 1 worker is draining; queue etl is at 4 of its 5 cores"),
        "{why}"
    );

    let mut next = cluster.spawn(&words("submit --queue etl -- echo ran"));
    next.wait_for_line("queue etl runs at most 1 application at a time");
    cluster.run(&["kill", "capped"]).succeeds();
    assert_eq!(next.wait().succeeds().stdout, "ran\n");
}

#[test]
fn limits_for_each_user_bind_and_are_shown_with_the_access_lists() {
    let file = "[queues.etl]\nsubmit = ['loader', '@data']\nadmin = ['@ops']\n\
                max_running_apps_per_user = 1\nmax_per_user = { cores = '50%' }";
    let cluster = start(file, 1, 4);
    service(&cluster, "capped", "--queue etl --executor-cores 1 --executors 4");
    cluster.wait_for_executors("capped", 2);
    wait_for_reason(&cluster, "capped", "has 2 cores in queue etl, where a user may have 2 cores");
    let mut next = cluster.spawn(&words("submit --queue etl -- echo ran"));
    next.wait_for_line("may run at most 1 application at a time in queue etl");

    let queues = wait_for_cores(&cluster, &[("etl", 2)]);
    assert_eq!(queues.as_array().unwrap().len(), 2, "{queues}");
    let shown = ["submit", "admin", "max_running_apps_per_user", "max_per_user"].map(|key| &queue(&queues, "etl")[key]);
    assert_eq!(json!(shown), json!([["loader", "@data"], ["@ops"], 1, {"cores": 2}]));
    let table = cluster.run(&["queues"]).succeeds().stdout;
    assert!(
        Vec::from_iter(table.split_whitespace()).ends_with(&["apps=1,cores=2", "loader,@data", "@ops", "50%"]),
        "{table}"
    );
    cluster.run(&["kill", "capped"]).succeeds();
    assert_eq!(next.wait().succeeds().stdout, "ran\n");
}

#[test]
fn queues_shows_named_resources() {
    let mut cluster = start("[queues.ml]\nmax.gpu = 2\n", 0, 0);
    cluster.add_worker(&words("--cores 4 --resource gpu=[0,1,2]"));
    service(&cluster, "training", "--queue ml --executor-cores 1 --executors 3 --resource gpu=1");
    let queues = wait_for_cores(&cluster, &[("ml", 2)]);
    assert_eq!(queue(&queues, "ml")["resources"], json!({"gpu": {"min": 0, "max": 2, "used": 2, "demand": 2}}));
    for (command, cells) in [("queues", 3), ("queues --file queues", 1)] {
        let table = cluster.run(&words(command)).succeeds().stdout;
        assert_eq!(table.matches(",gpu=2").count(), cells, "{table}");
    }
}

#[test]
fn a_bad_file_leaves_the_old_queues_and_a_removed_queue_empties_first() {
    let cluster = start("[queues.old]\n[queues.default]\nclosed = true\n", 1, 2);
    cluster.run(&words("submit -- true")).exits(2, "queue default is closed; use one of: old");
    service(&cluster, "stays", "--queue old --executor-cores 1 --executors 1");

    rewrite(&cluster, " \r\n");
    cluster.master.wait_for_line("is blank");
    assert_eq!(queue(&cluster.json(&["queues"]), "old")["open"], true);

    rewrite(&cluster, "[queues.new]\nwieght = 2\n");
    cluster.master.wait_for_line("line 2: unknown key `wieght`: did you mean `weight`?");
    cluster.run(&words("submit --queue new -- true")).exits(2, "there is no queue \"new\"; use one of: old");

    rewrite(&cluster, "[queues.new]\nweight = 2\n");
    let queues = cluster.wait_for_json(&["queues"], |queues| queue(queues, "new")["weight"] == 2.0);
    assert_eq!((&queue(&queues, "old")["open"], &queue(&queues, "old")["used"]["cores"]), (&false.into(), &1.into()));
    cluster.run(&words("submit --queue old -- true")).exits(2, "no longer in the queue file");
    cluster.run(&["kill", "stays"]).succeeds();
    cluster.wait_for_json(&["queues"], |queues| queue(queues, "old").is_null());
}

#[test]
fn a_master_does_not_start_on_a_bad_queue_file() {
    let sandbox = Sandbox::new();
    sandbox.write("queues.xml", "<allocations>\n<queue name='a'>\n</allocations>");
    let master = words("master --port 0 --webui-port 0 --queues queues.xml");
    sandbox.run(&master).exits(2, "queues.xml: line 3: this is not well-formed XML");
}

#[test]
fn the_table_leaves_out_amounts_of_nothing_and_shows_the_drivers_share() {
    let sandbox = Sandbox::new();
    sandbox.write("queues", "[queues.a]\nmin = { cores = 8, gpu = 1 }\nmax = { gpu = 2 }\nmax_driver_share = '12.5%'");
    let table = sandbox.run(&words("queues --file queues")).succeeds().stdout;
    let rows = Vec::from_iter(table.lines().map(|line| Vec::from_iter(line.split_whitespace())));
    let cell = |row: usize, column| rows[row][rows[0].iter().position(|name| *name == column).unwrap()];
    let columns = ["QUEUE", "MIN", "MAX", "USED", "DRIVER_SHARE"];
    assert_eq!(columns.map(|column| cell(1, column)), ["a", "8c,gpu=1", "100c/100g,gpu=2", "-", "12.5%"]);
    assert_eq!(columns.map(|column| cell(2, column)), ["default", "-", "100c/100g", "-", "50%"]);
}
