//! The problems that only a cluster of several masters has.

use serde_json::Value;

use super::Group;
use crate::harness::wait_until;
use crate::problems::{expect_no_problem, expect_problem, problems_of_kind};

#[test]
fn two_masters_a_missing_one_and_no_leader_each_show() {
    let mut group = Group::single(&[]);
    group.add_master(&[]);
    expect_problem(&group, &group.web(group.settle(2)), "two_masters", "add a third");
    group.add_master(&[]);
    let leader = group.settle(3);
    let (web, [second, third]) = (group.web(leader), [1, 2].map(|step| (leader + step) % 3));
    expect_no_problem(&group, &web, "master_missing");
    assert_eq!(problems_of_kind(&group.web(second), "no_leader"), Some(0.0));

    group.masters[second].process.kill();
    expect_problem(&group, &web, "master_missing", group.address(second));

    group.masters[third].process.kill();
    wait_until("the lease to end", || String::from_utf8_lossy(&web.page("/metrics").body).contains("has_leader 0"));
    assert_eq!(problems_of_kind(&web, "no_leader"), Some(1.0));
    let mut commands = [&["status"][..], &["status", "--json"]].map(|words| group.spawn(words));
    let [text, json] = commands.each_mut().map(|command| command.wait().exits(3, "2 of 3 masters are missing").stdout);
    assert_eq!(text.matches("unreachable").count(), 2, "{text}");
    let known: Value = serde_json::from_str(&json).unwrap();
    assert_eq!((&known["problems"][0]["kind"], known["masters"].as_array().unwrap().len()), (&"no_leader".into(), 3));
}

#[test]
fn a_bad_queue_file_of_any_master_shows_under_every_leader() {
    let mut group = Group::single(&[]);
    group.write("queues.toml", "[queues.a]");
    group.add_master(&["--queues", "queues.toml", "--queues-interval", "50ms"]);
    group.add_master(&[]);
    group.write("queues.toml", "[queues.a");
    let words = format!("the master at {} is mended: queues.toml: line 1", group.address(1));
    expect_problem(&group, &group.web(group.settle(3)), "bad_queue_file", &words);
    group.run(&["masters", "hand-over"]).succeeds();
    let web = group.web(group.settle(3));
    expect_problem(&group, &web, "bad_queue_file", &words);
    group.write("queues.toml", "[queues.a]");
    expect_no_problem(&group, &web, "bad_queue_file");
}
