//! Weights, limits, policies and reloads.

use hearth_common::model::resources::Resources;
use hearth_common::view::Policy;

use super::rig::*;
use crate::scheduler::SchedulerOptions;

/// An application in each of `queues`, named after it, that takes every core it can get.
fn saturate(file: &str, size: u32, queues: &[&str]) -> Rig {
    let mut rig = Rig::new(file, &[cores(size)]);
    queues.iter().for_each(|queue| rig.admit(queue, service(queue), &[want(cores(1), ALL)]));
    rig.settle();
    rig
}

#[test]
fn weights_apply_at_each_level() {
    let file = "[queues.a]\nweight = 3\n[queues.b.queues.x]\nweight = 2\n[queues.b.queues.y]";
    let rig = saturate(file, 12, &["a", "b.x", "b.y"]);
    assert_eq!(rig.cores(["a", "b.x", "b.y"]), [9, 2, 1]);
    let views: Vec<_> =
        rig.scheduler.queues().into_iter().map(|q| (q.name, q.used.cores, q.fair_share.cores)).collect();
    let expected = [("a", 9, 9), ("b", 3, 3), ("b.x", 2, 2), ("b.y", 1, 1), ("default", 0, 0)];
    assert_eq!(views, expected.map(|(name, used, share)| (name.to_owned(), used, share)));
}

#[test]
fn a_full_tie_goes_by_name() {
    assert_eq!(saturate("[queues.x]\n[queues.y]", 1, &["y", "x"]).cores(["x", "y"]), [1, 0]);
}

#[test]
fn minimums_are_met_first_and_in_proportion() {
    let file = "[queues.a]\nmin.cores = 12\n[queues.b]\nmin.cores = 4\n[queues.c]\nweight = 100";
    assert_eq!(saturate(file, 12, &["a", "b", "c"]).cores(["a", "b", "c"]), [9, 3, 0]);
    assert_eq!(saturate(file, 20, &["a", "b", "c"]).cores(["a", "b", "c"]), [12, 4, 4]);
}

#[test]
fn a_queue_below_its_minimum_gets_the_next_free_slot() {
    let mut rig = Rig::new("[queues.vip]\nmin.cores = 2\nweight = 0.1", &[cores(4)]);
    rig.submit("small", timed_service("default"), want(cores(1), 2));
    rig.submit("medium", timed_service("default"), want(cores(2), 1));
    rig.submit("large", service("default"), want(cores(3), 1));
    assert!(rig.why("large").contains("it has reserved 1 worker"));
    rig.submit("vip", service("vip"), want(cores(1), 2));
    rig.release_one("small");
    assert_eq!(rig.cores(["small", "large", "vip"]), [1, 0, 1]);
}

#[test]
fn a_maximum_counts_the_grant_being_made_at_every_level() {
    let mut rig =
        Rig::new("[queues.a]\nmax.cores = 5\n[queues.p]\nmax.cores = 5\nqueues = { x = {}, y = {} }", &[cores(32)]);
    ["a", "p.x", "p.y"].iter().for_each(|queue| rig.admit(queue, service(queue), &[want(cores(2), ALL)]));
    rig.settle();
    assert_eq!(rig.cores(["a", "p.x", "p.y"]), [4, 2, 2]);
    assert_eq!(rig.scheduler.queues().iter().find(|queue| queue.name == "p").unwrap().demand.cores, 5);
}

#[test]
fn a_maximum_binds_memory_named_resources_and_elastic_executors() {
    let file = "queues = { m.max.memory = '2g', g.max.gpu = 1, e.max.cores = 3 }";
    let mut rig = Rig::new(file, &[Resources { memory: 8 * GB, ..with_gpus(32, 4) }]);
    rig.submit("m", service("m"), want(Resources::new(1, GB), ALL));
    rig.submit("g", service("g"), want(with_gpus(1, 1), ALL));
    rig.submit("e", service("e"), elastic(0, ALL));
    assert_eq!(rig.cores(["m", "g", "e"]), [2, 1, 3]);
}

#[test]
fn a_percentage_follows_the_cluster() {
    let mut rig = saturate("[queues.a]\nmax.cores = '50%'", 4, &["a"]);
    assert_eq!(rig.cores(["a"]), [2]);
    rig.add_worker(cores(7), None);
    rig.pass();
    assert_eq!(rig.cores(["a"]), [5]);
}

#[test]
fn max_running_apps_binds_at_every_level_and_admits_by_arrival() {
    let mut rig =
        Rig::new("[queues.p]\nmax_running_apps = 2\nqueues = { x.max_running_apps = 1, y = {} }", &[cores(8)]);
    for (name, queue) in [("x1", "p.x"), ("x2", "p.x"), ("y1", "p.y"), ("y2", "p.y")] {
        rig.submit(name, service(queue), want(cores(1), 1));
    }
    assert_eq!(rig.cores(["x1", "x2", "y1", "y2"]), [1, 0, 1, 0]);
    assert_eq!(rig.why("y2"), "wants 1 more executor of 1 core; queue p runs at most 2 applications at a time");
    let parent = rig.scheduler.queues().into_iter().find(|queue| queue.name == "p").unwrap();
    assert_eq!((parent.running_apps, parent.waiting_apps, parent.demand.cores), (2, 2, 2));
    rig.finish("x1");
    assert_eq!(rig.cores(["x2", "y2"]), [1, 0]);
    rig.reload("[queues.p.queues.y]");
    rig.pass();
    assert_eq!(rig.cores(["y2"]), [1]);
}

#[test]
fn fifo_serves_by_arrival_and_passes_over_what_does_not_fit() {
    let options = SchedulerOptions { policy: Policy::Fifo, ..SchedulerOptions::default() };
    let mut rig = Rig::with_options(options, "", &[cores(7)]);
    rig.admit("first", service("default"), &[want(cores(2), 3)]);
    rig.admit("second", service("default"), &[want(cores(2), 3)]);
    rig.submit("third", service("default"), want(cores(1), 3));
    assert_eq!(rig.cores(["first", "second", "third"]), [6, 0, 1]);
}

/// The example of Ghodsi and others, "Dominant Resource Fairness" (2011).
#[test]
fn drf_evens_out_the_dominant_resources() {
    let mut rig = Rig::new("policy = 'drf'", &[Resources::new(9, 18 * GB)]);
    rig.admit("memory", tasks("default"), &[want(Resources::new(1, 4 * GB), ALL)]);
    rig.submit("cores", tasks("default"), want(Resources::new(3, GB), ALL));
    rig.run_tasks(30);
    assert_eq!((rig.cores(["memory", "cores"]), rig.grants), ([3, 6], 5));
}

#[test]
fn drf_counts_named_resources() {
    let mut rig = Rig::new("policy = 'drf'", &[with_gpus(8, 2)]);
    rig.admit("plain", service("default"), &[want(cores(1), ALL)]);
    rig.admit("gpu", service("default"), &[want(with_gpus(1, 1), ALL)]);
    rig.submit("more", service("default"), want(cores(1), ALL));
    assert_eq!(rig.cores(["plain", "gpu", "more"]), [4, 1, 3]);
}

#[test]
fn a_refusal_names_the_open_queues() {
    let rig = Rig::new(
        "queues = { default.closed = true, etl = {}, lab.queues.x = {}, old = { closed = true, queues.y = {} } }",
        &[],
    );
    assert_eq!(rig.scheduler.choose_queue(Some("root.lab.x"), &owner()).unwrap(), "lab.x");
    for (requested, problem) in [
        (None, "queue default is closed"),
        (Some("old.y"), "queue old.y is closed"),
        (Some("lab"), "queue \"lab\" holds other queues, not applications"),
        (Some("et\nl"), "there is no queue \"et\\nl\""),
    ] {
        let refusal = rig.scheduler.choose_queue(requested, &owner()).unwrap_err();
        assert_eq!(refusal.message, format!("{problem}; use one of: etl, lab.x"));
    }
}

#[test]
fn a_removed_queue_empties_first_under_its_old_rules() {
    let mut rig = saturate("[queues.old.queues.x]\nmax.cores = 2", 4, &["old.x"]);
    let names = |rig: &Rig| rig.scheduler.queues().into_iter().map(|queue| queue.name).collect::<Vec<_>>();
    rig.reload("");
    rig.release_one("old.x");
    assert_eq!(rig.cores(["old.x"]), [2]);
    assert_eq!(names(&rig), ["default", "old", "old.x"]);
    assert!(
        rig.scheduler
            .choose_queue(Some("old.x"), &owner())
            .unwrap_err()
            .message
            .contains("no longer in the queue file")
    );
    rig.finish("old.x");
    assert_eq!(names(&rig), ["default"]);
}

#[test]
fn a_leaf_that_becomes_a_parent_keeps_its_applications() {
    let mut rig = saturate("[queues.a]", 4, &["a"]);
    rig.reload("[queues.a.queues.x]");
    rig.submit("x", service("a.x"), want(cores(1), ALL));
    (0..4).for_each(|_| rig.release_one("a"));
    assert_eq!(rig.cores(["a", "x"]), [2, 2]);
}
