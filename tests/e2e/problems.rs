//! What is wrong with a cluster shows in `status`, over HTTP and as a metric, until it is mended.
//!
//! `masters::problems` has the problems of several masters, and `as_root` a worker's full disk.

use std::fs;

use serde_json::Value;

use crate::harness::{Cluster, Sandbox, wait_for, wait_until};
use crate::recovery::limit_file_size;
use crate::web::http::Web;

const ALERT_RULES: &str = include_str!("../../packaging/prometheus/alerts.yml");

/// `series` is a name with any labels.
pub(crate) fn metric(web: &Web, series: &str) -> Option<f64> {
    web.page("/metrics").text().lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

pub(crate) fn problems_of_kind(web: &Web, kind: &str) -> Option<f64> {
    metric(web, &format!("hearth_problems{{kind=\"{kind}\"}}"))
}

/// Waits for a problem of `kind` whose message holds `words`, and finds it wherever problems show. `web` is the leader's.
#[track_caller]
pub(crate) fn expect_problem(sandbox: &Sandbox, web: &Web, kind: &str, words: &str) {
    let is_it = |problem: &&Value| problem["kind"] == kind && problem["message"].as_str().unwrap().contains(words);
    let find = |cluster: Value| cluster["problems"].as_array().unwrap().iter().find(is_it).cloned();
    let problem = wait_for(kind, || find(sandbox.json(&["status"])));
    let text = sandbox.run(&["status"]).succeeds().stdout;
    assert!(text.contains(&format!("\nwarning: {}\n", problem["message"].as_str().unwrap())), "{text}");
    assert_eq!(find(web.get("/cluster").json()), Some(problem));
    assert_eq!(problems_of_kind(web, kind), Some(1.0));
    web.page("/").is(200);
}

#[track_caller]
pub(crate) fn expect_no_problem(sandbox: &Sandbox, web: &Web, kind: &str) {
    wait_until("the problems to end", || sandbox.json(&["status"])["problems"] == Value::Array(Vec::new()));
    assert!(!sandbox.run(&["status"]).succeeds().stdout.contains("warning"));
    assert_eq!(problems_of_kind(web, kind), Some(0.0));
}

#[test]
fn a_queue_file_that_is_wrong_blank_or_gone() {
    let sandbox = Sandbox::new();
    let file = sandbox.write("queues.toml", "[queues.a]");
    let mut cluster = Cluster::start_master(sandbox, &["--queues", "queues.toml", "--queues-interval", "50ms"]);
    let web = Web::of(&cluster);
    expect_no_problem(&cluster, &web, "bad_queue_file");

    cluster.write("queues.toml", "[queues.a]\nwieght = 2");
    expect_problem(&cluster, &web, "bad_queue_file", "queues.toml: line 2: unknown key `wieght`");
    cluster.write("queues.toml", "[queues.a]");
    expect_no_problem(&cluster, &web, "bad_queue_file");
    cluster.write("queues.toml", "");
    expect_problem(&cluster, &web, "bad_queue_file", "queues.toml is blank");
    fs::remove_file(file).unwrap();
    expect_problem(&cluster, &web, "bad_queue_file", "cannot read the queue file");

    cluster.master.kill();
    cluster.write("queues.toml", "[queues.a]");
    cluster.restart_master();
    expect_no_problem(&cluster, &web, "bad_queue_file");
}

#[test]
fn a_store_that_cannot_be_written_with_and_without_its_reserve() {
    for (limit, consequence) in [(16 << 10, "new ones are refused"), (0, "nothing is started")] {
        let cluster = Cluster::start(1, 1);
        let web = Web::of(&cluster);
        limit_file_size(&cluster, Some(limit));
        cluster.run(&["submit", "--detach", "--", "true"]).exits(3, "cannot write to");
        expect_problem(&cluster, &web, "store_unwritable", consequence);
        limit_file_size(&cluster, None);
        expect_no_problem(&cluster, &web, "store_unwritable");
    }
}

#[test]
fn the_oldest_wait_outlasts_a_restart_and_ends_with_an_executor() {
    let mut cluster = Cluster::start(0, 0);
    let web = Web::of(&cluster);
    let seconds = || metric(&web, "hearth_oldest_wait_seconds").unwrap();
    assert_eq!((&cluster.json(&["status"])["oldest_wait"], seconds()), (&Value::Null, 0.0));

    let submit = |name| cluster.run(&["submit", "--detach", "--name", name, "--", "true"]).succeeds().stdout;
    let [first, _] = ["first", "second"].map(submit);
    let wait = cluster.json(&["status"])["oldest_wait"].clone();
    assert_eq!(wait["application"], first.trim());
    let text = cluster.run(&["status"]).succeeds().stdout;
    assert!(text.contains(&format!("oldest wait: {} (first) has waited ", first.trim())), "{text}");

    cluster.restart_master();
    assert_eq!(cluster.json(&["status"])["oldest_wait"]["since"], wait["since"]);
    assert!(seconds() > wait["seconds"].as_f64().unwrap());
    cluster.add_worker(&["--cores", "1"]);
    cluster.run(&["wait", "first", "second"]).succeeds();
    assert_eq!((&cluster.json(&["status"])["oldest_wait"], seconds()), (&Value::Null, 0.0));
}

/// promtool's own tests cannot tell a series that no master serves.
#[test]
fn a_master_serves_each_series_of_the_alert_rules_and_each_problem_has_a_rule() {
    let cluster = Cluster::start(0, 0);
    let metrics = Web::of(&cluster).page("/metrics").text();
    let samples = metrics.lines().filter(|line| !line.starts_with('#'));
    let served = Vec::from_iter(samples.map(|line| line.rsplit_once(' ').unwrap().0));
    let words = ALERT_RULES.split([' ', '\n', '(', ')', '[']);
    let named = Vec::from_iter(words.filter(|word| word.starts_with("hearth_")));
    assert!(named.contains(&"hearth_oldest_wait_seconds"), "{named:?}");
    for series in &named {
        assert!(served.contains(series), "{series} is not in {metrics}");
    }
    for series in served.iter().filter(|series| series.starts_with("hearth_problems")) {
        assert!(named.contains(series), "{series} has no rule");
    }
}
