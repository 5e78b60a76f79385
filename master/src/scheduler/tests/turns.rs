//! Endless task applications with executors of several sizes, on a cluster too small for all of them.

use super::rig::*;

/// An application's queue, the cores of each executor, and how many it wants.
type Wish = (&'static str, u32, u32);

/// The queues are `default`, `c.x` and `c.y`, and `max` is that of `c`. Application `a0` has the first wish.
fn crowded(workers: &[u32], max: u32, wishes: &[Wish]) -> Rig {
    let queues = format!("[queues.c]\nmax.cores = {max}\n[queues.c.queues.x]\n[queues.c.queues.y]");
    let mut rig = Rig::new(&queues, &workers.iter().copied().map(cores).collect::<Vec<_>>());
    for (number, (queue, size, total)) in wishes.iter().enumerate() {
        rig.submit(&format!("a{number}"), tasks(queue), want(cores(*size), *total));
    }
    rig.run_tasks(50);
    rig
}

#[test]
fn each_gets_its_turn_whether_tasks_are_shorter_or_longer_than_one() {
    let cases: [(&str, &[u32], u32, &[Wish]); 7] = [
        ("a sibling goes, and then another queue", &[4], 99, &[("c.x", 2, ALL), ("c.y", 2, ALL), ("c.x", 3, 3)]),
        ("the same under a maximum", &[8], 5, &[("c.y", 2, 2), ("c.x", 3, ALL), ("c.x", 4, 3)]),
        ("two that swap", &[7], 99, &[("c.x", 4, ALL), ("c.x", 4, ALL), ("c.x", 3, 2), ("default", 3, 2)]),
        ("a younger reservation", &[7], 99, &[("c.x", 2, 3), ("default", 4, ALL), ("c.y", 4, ALL), ("c.y", 4, 1)]),
        ("a holder's reservation", &[8, 7], 4, &[("c.x", 4, ALL), ("c.y", 4, ALL), ("default", 4, 3), ("c.y", 1, ALL)]),
        ("the longest wait", &[7], 6, &[("c.x", 4, ALL), ("c.x", 1, 2), ("c.y", 3, ALL), ("c.y", 4, 1)]),
        ("a giver that ties", &[8, 8], 9, &[("c.x", 4, ALL), ("c.x", 4, ALL), ("c.x", 3, ALL), ("c.y", 4, ALL)]),
    ];
    for (case, workers, max, wishes) in cases {
        for pause in [0, 1_500] {
            let mut rig = crowded(workers, max, wishes);
            let mut waiting: Vec<_> = (0..wishes.len()).map(|number| format!("a{number}")).collect();
            for _ in 0..100 {
                waiting.retain(|name| rig.of(name).count() == 0);
                rig.end_tasks();
                rig.wait_ms(pause);
            }
            assert_eq!(waiting, [""; 0], "{case}, with {pause}ms more for each task");
        }
    }
}

#[test]
fn an_only_executor_has_its_whole_turn_though_it_is_over_the_share() {
    let mut rig = Rig::new("", &[cores(4)]);
    rig.submit("large", tasks("default"), want(cores(4), 1));
    rig.submit("small", tasks("default"), want(cores(1), 1));
    rig.run_tasks(8);
    assert_eq!(rig.cores(["large", "small"]), [4, 0]);
    rig.run_tasks(3);
    assert_eq!(rig.cores(["large", "small"]), [0, 1]);
}

#[test]
fn a_queue_gives_nothing_up_for_room_that_it_only_waits_for() {
    let mut rig = crowded(&[7, 8], 11, &[("c.x", 3, 3), ("default", 2, 3), ("default", 4, 1), ("c.x", 2, ALL)]);
    let grants = rig.grants;
    rig.run_tasks(50);
    assert_eq!(rig.grants, grants, "executors go on moving");
}
