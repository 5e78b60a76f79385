//! Masters come and go under running work.

use std::fs;

use super::Group;
use crate::harness::{Sandbox, Signal, free_port, wait_until};

#[test]
fn one_master_becomes_three_and_three_become_one_under_a_running_task() {
    let mut group = Group::single(&[]);
    group.run(&["masters", "hand-over"]).exits(2, "is the only master");
    let (first_id, client) = (group.id(0), group.start_long_task("long", &[]));
    group.add_master(&[]);
    assert!(group.run(&["status"]).stdout.contains("warning: the loss of either of the 2 masters"));
    group.add_master(&[]);
    assert_eq!((group.settle(3), group.id(0)), (0, first_id));
    assert!(!group.run(&["status"]).stdout.contains("warning"));

    // The worker and the client were given only the first master's address.
    group.masters[0].process.kill();
    group.assert_runs_a_task();
    group.wait_for_masters(|masters| masters.iter().any(|master| master["role"] == "unreachable"));
    let status = group.run(&["status", "--master", group.address(0)]).succeeds().stdout;
    assert!(status.contains("the loss of one more would stop the cluster"), "{status}");
    group.run(&["masters", "remove", &group.id(group.leader())]).exits(2, "too few masters would answer");
    group.run(&["masters", "hand-over", &group.id(0)]).exits(2, "is unreachable");

    group.restart(0, &[]);
    group.settle(3);
    group.run(&["masters", "hand-over", &group.id(0)]).exits(0, "leads now");
    for leaving in [0, 1] {
        group.run(&["masters", "remove", &group.id(leaving)]).succeeds();
        group.masters[leaving].process.wait().exits(2, "has been removed");
    }
    assert_eq!(group.settle(1), 2);
    wait_until("the end of the log", || !group.path("state-2/log.db").exists());
    let first = group.address(0).to_owned();
    group.restart(2, &["--join", &first]);
    group.respawn(1, &[]);
    group.masters[1].process.wait().exits(2, "has been removed");
    group.assert_runs_a_task();
    group.finish_long_task("long", client);
}

#[test]
fn a_master_that_is_stopped_hands_over_first() {
    let mut group = Group::of_three(&[]);
    let leader = group.settle(3);
    group.masters[leader].process.signal(Signal::TERM);
    group.masters[leader].process.wait().succeeds();
    let said = |text| group.masters.iter().any(|master| master.process.stderr().contains(text));
    assert!(said("handing the lead over"));
    assert_ne!(group.leader(), leader);
}

#[test]
fn a_wiped_master_commands_nobody_until_it_has_joined_anew() {
    let mut group = Group::of_three(&[]);
    let (client, old_id) = (group.start_long_task("long", &["--detach"]), group.id(0));
    group.lose_with_its_disk(0);
    group.respawn(0, &[]);
    group.masters[0].process.wait().exits(2, "start with --join");

    let second = group.address(1).to_owned();
    group.restart(0, &["--join", &second]);
    group.settle(3);
    assert_ne!(group.id(0), old_id);
    group.run(&["masters", "hand-over", &group.id(0)]).succeeds();
    group.finish_long_task("long", client);
}

#[test]
fn a_master_that_was_away_for_long_catches_up_from_a_snapshot_and_no_log_keeps_variables() {
    let mut group = Group::of_three(&["--catch-up-window", "100ms"]);
    let away = (group.settle(3) + 1) % 3;
    group.masters[away].process.kill();
    group.run(&["submit", "--name", "missed", "--env", "KEY=variable-to-erase", "--", "true"]).succeeds();
    let holds_variable = |master: usize| {
        let files = fs::read_dir(group.path(format!("state-{master}"))).unwrap().flatten();
        let mut contents =
            files.flat_map(|file| fs::read(file.path())).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        // The log holds it in hexadecimal.
        contents.any(|text| text.contains("variable-to-erase") || text.contains("7661726961626c652d746f2d6572617365"))
    };
    wait_until("the variable's erasure", || !(0..3).any(holds_variable));

    group.restart(away, &[]);
    group.masters[away].process.wait_for_line("caught up from a copy");
    group.settle(3);
    group.run(&["masters", "hand-over", &group.id(away)]).succeeds();
    assert_eq!(group.json(&["tasks", "missed"])[0]["state"], "finished");
}

#[test]
fn a_join_that_cannot_work_says_why_and_changes_nothing() {
    let group = Group::single(&[]);
    group.assert_runs_a_task();
    group.run(&["backup", "used"]).succeeds();
    let join = |sandbox: &Sandbox, flags: &[&str]| {
        sandbox.run(&[&["master", "--port", "0", "--webui-port", "0", "--join", group.address(0)], flags].concat())
    };
    join(&group, &["--state-dir", "used"]).exits(2, "which joining would lose");
    let nowhere = format!("127.0.0.1:{}", free_port());
    join(&group, &["--state-dir", "new", "--advertise", &nowhere]).exits(2, "check its --host and --advertise");
    join(&group, &["--state-dir", "new", "--advertise", group.address(0)]).exits(2, "another master answers there");

    join(&group, &["--state-dir", "new", "--election-timeout", "2s"]).exits(2, "give this one --election-timeout 1s");

    let elsewhere = Sandbox::new();
    join(&elsewhere, &[]).exits(2, "needs the cluster's secret");
    elsewhere.run(&["submit", "--", "true"]).succeeds();
    join(&elsewhere, &[]).exits(3, "the secrets differ");
    group.settle(1);
    assert!(!group.path("state-0/log.db").exists());
}
