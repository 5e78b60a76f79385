//! Without a majority, and the ways back: from one survivor, or from a backup.

use serde_json::Value;

use super::Group;
use crate::harness::{Cluster, Sandbox};
use crate::web::http::Web;

#[test]
fn without_a_majority_work_goes_on_and_one_survivor_is_enough_to_recover() {
    let mut group = Group::of_three(&[]);
    let survivor = (group.settle(3) + 1) % 3;
    let client = group.start_long_task("long", &[]);
    let login: Value =
        serde_json::from_str(&group.run(&["user", "add", "watcher", "--role", "viewer"]).stdout).unwrap();
    let scraper = Web { token: login["token"].as_str().unwrap().to_owned(), ..group.web(survivor) };
    scraper.page("/metrics").is(200);
    let recover = |group: &Group| group.run(&["master", "--recover", "--state-dir", &format!("state-{survivor}")]);
    recover(&group).exits(2, "another master is using");
    group.masters[survivor].process.kill();
    recover(&group).exits(2, "still leads this cluster");
    group.restart(survivor, &[]);
    group.settle(3);
    scraper.page("/metrics").is(200);

    let lost = [1, 2].map(|step| (survivor + step) % 3);
    lost.into_iter().for_each(|master| group.masters[master].process.kill());
    let mut commands = [&["submit", "--detach", "--", "true"][..], &["masters"]].map(|words| group.spawn(words));
    assert!(scraper.page("/metrics").is(200).text().contains("hearth_master_has_leader 0"));
    group.web(survivor).get("/workers").fails(503, "unavailable", "2 of 3 masters are missing");
    let [_, listing] = commands.each_mut().map(|command| command.wait().exits(3, "2 of 3 masters are missing"));
    assert_eq!(listing.stdout.matches("unreachable").count(), 2);

    group.masters[survivor].process.kill();
    recover(&group).succeeds();
    recover(&group).exits(2, "nothing to recover");
    group.restart(survivor, &[]);
    group.assert_runs_a_task();
    group.respawn(lost[0], &[]);
    group.masters[lost[0]].process.wait().exits(2, "has been removed");
    group.finish_long_task("long", client);
}

#[test]
fn a_master_starts_from_a_backup_with_all_that_was_waiting() {
    let group = Group::of_three(&[]);
    group.run(&["submit", "--name", "done", "--", "true"]).succeeds();
    group.run(&["drain", "n0"]).succeeds();
    group.write("shipped", Vec::from_iter((0..200_000).map(|_| fastrand::u8(..))));
    let task = "[ $(wc -c < shipped) = 200000 ]";
    group.run(&["submit", "--detach", "--name", "waiting", "--file", "shipped", "--", "sh", "-c", task]).succeeds();
    group.run(&["user", "add", "watcher", "--role", "viewer"]).succeeds();

    let elsewhere = Sandbox::new();
    let backup = elsewhere.home().join("state");
    group.run(&["backup", backup.to_str().unwrap()]).exits(0, "holds a backup");
    group.run(&["backup", backup.to_str().unwrap()]).exits(2, "overwrites nothing");
    std::fs::copy(group.home().join("secret"), elsewhere.home().join("secret")).unwrap();
    drop(group);

    let restored = Cluster::start_master(elsewhere, &[]).with_workers(1, 2);
    assert_eq!(restored.json(&["masters"]).as_array().unwrap().len(), 1);
    assert_eq!(restored.json(&["tasks", "done"])[0]["state"], "finished");
    assert_eq!(restored.json(&["user", "list"])[0]["name"], "watcher");
    assert_eq!(restored.json(&["status", "waiting"])["state"], "waiting");
    restored.run(&["undrain", "n0"]).succeeds();
    restored.run(&["wait", "waiting"]).succeeds();
}
