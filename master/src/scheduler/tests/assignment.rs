//! Spread and pack. The tables' figures are from Apache Spark's `MasterSuite`, or were confirmed against Spark 4.3.0.

use hearth_common::model::application::{ApplicationDescription, Assign};
use hearth_common::model::ids::{ExecutorId, ProfileId};
use hearth_common::model::resources::Resources;

use super::rig::*;
use crate::scheduler::{Grant, SchedulerOptions};

/// Cores and memory of an executor, the most cores in all, and the most executors. No cores means elastic.
type Wish = (Option<u32>, u64, Option<u32>, u32);

fn assign(workers: &[(u32, u64)], (size, memory, total_cores, total): Wish, assign: Assign) -> Vec<u32> {
    let workers: Vec<_> = workers.iter().map(|(cores, memory)| Resources::new(*cores, *memory)).collect();
    let mut rig = Rig::new("", &workers);
    let demand = size.map_or(elastic(memory, total), |cores| want(Resources::new(cores, memory), total));
    rig.submit("a", ApplicationDescription { total_cores, assign: Some(assign), ..service("default") }, demand);
    rig.cores_by_worker("a")
}

#[test]
fn three_equal_workers() {
    let cases = [
        ((None, 128, None, ALL), [10, 10, 10], [10, 10, 10]),
        ((None, 384, None, ALL), [10, 10, 10], [10, 10, 10]),
        ((None, 128, Some(8), ALL), [3, 3, 2], [8, 0, 0]),
        ((None, 128, Some(16), ALL), [6, 5, 5], [10, 6, 0]),
        ((Some(2), 32, None, ALL), [10, 10, 10], [10, 10, 10]),
        ((Some(3), 32, None, ALL), [9, 9, 9], [9, 9, 9]),
        ((Some(2), 32, Some(4), ALL), [2, 2, 0], [4, 0, 0]),
        ((None, 32, None, 0), [0, 0, 0], [0, 0, 0]),
        ((None, 32, None, 2), [10, 10, 0], [10, 10, 0]),
        ((None, 32, None, 5), [10, 10, 10], [10, 10, 10]),
        ((None, 32, Some(16), 0), [0, 0, 0], [0, 0, 0]),
        ((None, 32, Some(16), 5), [6, 5, 5], [10, 6, 0]),
        ((Some(4), 32, None, 0), [0, 0, 0], [0, 0, 0]),
        ((Some(4), 32, None, 2), [4, 4, 0], [8, 0, 0]),
        ((Some(4), 32, Some(18), 0), [0, 0, 0], [0, 0, 0]),
        ((Some(4), 32, Some(18), 2), [4, 4, 0], [8, 0, 0]),
        ((Some(4), 32, Some(3), ALL), [0, 0, 0], [0, 0, 0]),
    ];
    for (wish, spread, packed) in cases {
        assert_eq!(assign(&[(10, 512); 3], wish, Assign::Spread), spread, "{wish:?} spread");
        assert_eq!(assign(&[(10, 512); 3], wish, Assign::Pack), packed, "{wish:?} packed");
    }
}

#[test]
fn uneven_workers() {
    let workers = [(8, 4096), (8, 512), (3, 4096), (5, 1024)];
    assert_eq!(assign(&workers, (Some(2), 1024, None, ALL), Assign::Spread), [8, 0, 2, 2]);
    let workers = [(2, 1024), (8, 1024), (8, 1024)];
    assert_eq!(assign(&workers, (None, 1024, Some(13), ALL), Assign::Spread), [2, 6, 5]);
}

/// SPARK-8881: spreading a core at a time gave each worker 12, and so no executor at all.
#[test]
fn whole_machines_are_granted_whole() {
    for way in [Assign::Spread, Assign::Pack] {
        assert_eq!(assign(&[(16, 4096); 4], (Some(16), 1024, Some(48), ALL), way), [16, 16, 16, 0]);
    }
}

#[test]
fn an_elastic_executor_needs_its_memory_once() {
    let mut rig = Rig::new("", &[Resources::new(10, 4 * GB)]);
    rig.submit("a", service("default"), elastic(3 * GB, ALL));
    assert_eq!(rig.live.iter().map(|grant| &grant.resources).collect::<Vec<_>>(), [&Resources::new(10, 3 * GB)]);
    assert_eq!(rig.why("a"), "");
}

#[test]
fn elastic_executors_that_arrive_together_share_the_cores() {
    let mut rig = Rig::new("", &[cores(8)]);
    rig.admit("a", service("default"), &[elastic(0, ALL)]);
    rig.submit("b", service("default"), elastic(0, ALL));
    assert_eq!(rig.cores(["a", "b"]), [4, 4]);
    rig.finish("b");
    assert_eq!(rig.of("a").count(), 1, "one executor a worker");
}

#[test]
fn the_choice_survives_growing_one_at_a_time() {
    for (way, expected) in [(Assign::Spread, [2, 2, 2]), (Assign::Pack, [2, 0, 4])] {
        let mut rig = Rig::new("", &[cores(3), cores(2), cores(4)]);
        rig.submit("a", ApplicationDescription { assign: Some(way), ..tasks("default") }, want(cores(1), 1));
        (2..=6).for_each(|total| rig.demand("a", want(cores(1), total)));
        assert_eq!(rig.cores_by_worker("a"), expected, "{way}");
    }
}

#[test]
fn a_lost_executor_is_replaced_in_the_next_pass() {
    let mut rig = Rig::new("", &[cores(2), cores(2)]);
    rig.submit("a", service("default"), want(cores(2), 1));
    rig.remove_worker(0);
    rig.pass();
    assert_eq!(rig.cores_by_worker("a"), [0, 2]);
    assert_eq!(rig.live[0].executor, ExecutorId(1));
}

#[test]
fn a_replacement_waits_out_the_pause_and_goes_elsewhere_if_it_can() {
    for (other, expected) in [(1, [0, 1]), (0, [1, 0])] {
        let mut rig = Rig::new("", &[cores(8), cores(other)]);
        rig.submit("a", service("default"), want(cores(1), 1));
        rig.scheduler.set_paused(&app("a"), ProfileId(0), true);
        rig.scheduler.avoid(&app("a"), ProfileId(0), &worker(0));
        rig.release_one("a");
        assert_eq!(rig.cores(["a"]), [0]);
        rig.scheduler.set_paused(&app("a"), ProfileId(0), false);
        rig.pass();
        assert_eq!(rig.cores_by_worker("a"), expected);
    }
}

#[test]
fn a_leaving_executor_is_replaced_but_keeps_its_cores() {
    let mut rig = Rig::new("", &[cores(3)]);
    rig.submit("a", service("default"), want(cores(1), 2));
    (0..2).for_each(|executor| rig.scheduler.mark_leaving(&app("a"), ExecutorId(executor)));
    rig.settle();
    assert_eq!(rig.grants, 3);
    rig.release_one("a");
    assert_eq!((rig.grants, rig.scheduler.used_on(&worker(0))), (4, cores(3)));
}

#[test]
fn a_draining_worker_gets_nothing_until_it_is_back() {
    let mut rig = Rig::new("", &[cores(2), cores(2)]);
    rig.scheduler.set_draining(&worker(0), true);
    rig.submit("a", service("default"), want(cores(1), ALL));
    assert_eq!(rig.cores_by_worker("a"), [0, 2]);
    rig.scheduler.set_draining(&worker(0), false);
    rig.pass();
    assert_eq!(rig.cores_by_worker("a"), [2, 2]);
}

#[test]
fn restored_executors_count_whatever_limits_they_pass() {
    let mut rig = Rig::new("[queues.default]\nmax.cores = 1", &[cores(4)]);
    let restored = |name, executor| Grant {
        app: app(name),
        executor: ExecutorId(executor),
        profile: ProfileId(0),
        worker: worker(0),
        resources: cores(1),
        sharing_group: None,
    };
    rig.admit("a", service("default"), &[want(cores(1), 3)]);
    rig.scheduler.add_application(&app("b"), &owner(), "gone.too", &service("gone.too"), ExecutorId(5), rig.now);
    rig.scheduler.set_demand(&app("b"), &[want(cores(1), 2)], rig.now);
    [restored("a", 0), restored("a", 1), restored("orphan", 0)].iter().for_each(|grant| rig.scheduler.restore(grant));
    rig.settle();
    assert_eq!(rig.live, [restored("b", 5)]);
    rig.scheduler.release(&app("orphan"), ExecutorId(0));
    rig.settle();
    assert_eq!(rig.cores(["a", "b"]), [0, 2]);
}

#[test]
fn a_resumed_application_carries_on_beside_its_old_executors() {
    let mut rig = Rig::new("[queues.other]", &[cores(3)]);
    rig.submit("a", tasks("default"), want(cores(2), 1));
    rig.scheduler.remove_application(&app("a"));
    rig.submit("a", tasks("other"), want(cores(1), 3));
    rig.release_one("a");
    assert_eq!(rig.live.iter().map(|grant| grant.executor.0).collect::<Vec<_>>(), [1, 2, 3]);
}

#[test]
fn grants_to_a_worker_in_one_pass_can_be_capped() {
    let options = SchedulerOptions { grants_per_pass: Some(2), ..SchedulerOptions::default() };
    let mut rig = Rig::with_options(options, "", &[cores(5), cores(5)]);
    rig.submit("a", service("default"), want(cores(1), ALL));
    for expected in [2, 4, 5] {
        assert_eq!(rig.cores_by_worker("a"), [expected; 2]);
        rig.wait_ms(100);
    }
    assert_eq!(rig.scheduler.next_deadline(), None);
}

#[test]
fn the_largest_figures_neither_overflow_nor_take_long() {
    let vast = Resources::new(u32::MAX, u64::MAX);
    let mut rig = Rig::new("", &[vast.clone(), vast.clone()]);
    rig.submit("whole", service("default"), want(vast, 1));
    rig.submit("elastic", service("default"), elastic(u64::MAX, ALL));
    rig.submit("late", service("default"), want(Resources::new(0, u64::MAX), ALL));
    assert_eq!(rig.cores(["whole", "elastic", "late"]), [u32::MAX, u32::MAX, 0]);
    assert_eq!(rig.scheduler.queues()[0].used.cores, u32::MAX);
}
