//! The leader goes, and everybody follows the next.

use std::fs;

use serde_json::{Value, json};

use super::Group;
use crate::harness::{Signal, wait_until};
use crate::web::http::{Response, Web};

/// Its timers are so long that only the standbys' word can move the worker and the waiting client.
#[test]
fn peers_leave_a_leader_that_is_frozen_or_cut_off() {
    let group = Group::of_three(&["--worker-timeout", "1h", "--lease", "1h"]);
    for (name, freezes) in [("frozen", true), ("cut-off", false)] {
        let (leader, client) = (group.settle(3), group.start_long_task(name, &["--task-cores", "2"]));
        let mut waiting = group.spawn(&["submit", "--name", &format!("after-{name}"), "--", "true"]);
        wait_until("the waiting job", || group.run(&["status", &format!("after-{name}")]).code == 0);
        if freezes {
            group.masters[leader].process.signal(Signal::STOP)
        } else {
            group.isolate(leader)
        }
        group.finish_long_task(name, client);
        waiting.wait().succeeds();
        assert_ne!(group.leader(), leader);
        group.masters[leader].process.signal(Signal::CONT);
        group.end_isolation(leader);
    }
    group.settle(3);
}

#[test]
fn every_master_serves_http_and_a_repeat_happens_once() {
    let mut group = Group::of_three(&[]);
    let leader = group.settle(3);
    let follower = group.web((leader + 1) % 3);
    let masters = follower.get("/masters").json();
    assert!(masters.as_array().unwrap().iter().any(|master| master["url"] == format!("http://{}", follower.address)));
    let [leading, following] = [&group.web(leader), &follower].map(|web| web.page("/metrics").is(200).text());
    assert!(
        leading.contains("hearth_master_is_leader 1") && leading.contains("hearth_masters_to_spare 1"),
        "{leading}"
    );
    assert!(following.contains("hearth_master_is_leader 0") && !following.contains("hearth_cores"), "{following}");

    let submit = |web: &Web, key: &str| {
        let body = json!({"kind": "tasks", "job": "name = 'once'\n[steps.only]\nrun = 'true'"}).to_string();
        let headers = [&web.bearer(), "Content-Type: application/json", &format!("Idempotency-Key: {key}")];
        web.send("POST /api/v1/applications", &headers, &body)
    };
    let id_of = |response: Response| serde_json::from_slice::<Value>(&response.is(201).body).unwrap()["id"].clone();
    let id = id_of(submit(&follower, "first"));
    group.masters[leader].process.kill();
    group.leader();
    assert_eq!(id_of(submit(&follower, "first")), id);
    assert_ne!(id_of(submit(&follower, "second")), id);
    submit(&follower, &"k".repeat(65)).fails(400, "invalid", "Idempotency-Key");
    assert_eq!(follower.get("/applications").json().as_array().unwrap().len(), 2);
    group.run(&["wait", id.as_str().unwrap()]).succeeds();
    wait_until("the page's warning", || follower.page("/").is(200).text().contains("1 of 3 masters is missing"));
}

#[test]
fn queues_logins_and_revocations_outlive_the_master_that_had_them() {
    let mut group = Group::single(&[]);
    group.write("queues.toml", "[queues.first]");
    group.restart(0, &["--queues", "queues.toml"]);
    let logins =
        ["kept", "revoked"].map(|name| group.run(&["user", "add", name, "--role", "viewer"]).succeeds().stdout);
    group.add_master(&[]);
    group.add_master(&[]);
    group.settle(3);
    group.run(&["user", "revoke", "revoked"]).succeeds();

    // A standby's file counts too, and the log then holds it.
    group.run(&["masters", "hand-over", &group.id(1)]).succeeds();
    assert!(group.run(&["queues"]).stdout.contains("first"));
    group.write("queues.toml", "[queues.second]");
    wait_until("the new queue", || group.run(&["queues"]).stdout.contains("second"));
    group.run(&["masters", "hand-over", &group.id(0)]).succeeds();
    group.lose_with_its_disk(0);
    group.run(&["submit", "--queue", "second", "--", "true"]).succeeds();
    let token = |login: &str| serde_json::from_str::<Value>(login).unwrap()["token"].as_str().unwrap().to_owned();
    for master in [1, 2] {
        Web { token: token(&logins[0]), ..group.web(master) }.get("/workers").is(200);
        Web { token: token(&logins[1]), ..group.web(master) }.get("/workers").fails(401, "unauthorized", "revoked");
    }
}

#[test]
fn a_job_with_100_mb_of_shipped_files_outlives_the_disk_of_the_leader_that_accepted_it() {
    let mut group = Group::of_three(&[]);
    let leader = group.settle(3);
    let mut bytes = vec![0; 100_000_000];
    bytes.chunks_mut(4_096).for_each(|page| page[..8].copy_from_slice(&fastrand::u64(..).to_le_bytes()));
    let original = group.write("shipped", bytes);
    // Drained, so that the worker fetches nothing from this leader.
    group.run(&["drain", "n0"]).succeeds();
    let kept = group.path("kept");
    let task = ["--", "cmp", "shipped", kept.to_str().unwrap()];
    group.run(&[&["submit", "--detach", "--name", "large", "--file", "shipped"], &task[..]].concat()).succeeds();
    group.lose_with_its_disk(leader);
    fs::rename(original, &kept).unwrap();
    group.leader();
    group.run(&["undrain", "n0"]).succeeds();
    group.run(&["wait", "large"]).succeeds();
}
