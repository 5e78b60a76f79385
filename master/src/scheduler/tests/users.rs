//! Shares between the users of a queue, and the limits on each.

use std::time::Duration;

use hearth_common::model::application::{ApplicationDescription, ExecutorDemand};

use super::rig::*;
use crate::scheduler::SchedulerOptions;

const DAY: Duration = Duration::from_hours(24);

/// The part of the name before a dash is the user's.
fn submit(rig: &mut Rig, name: &str, description: ApplicationDescription, demand: ExecutorDemand) {
    rig.admit_as(&user(name.split('-').next().unwrap()), name, description, &[demand]);
    rig.settle();
}

/// Jobs of one task, named `loader-0` and so on.
fn submit_jobs(rig: &mut Rig, user: &str, count: usize, size: u32) {
    for number in 0..count {
        submit(rig, &format!("{user}-{number}"), tasks("default"), want(cores(size), 1));
    }
}

fn with_priority(priority: i32) -> ApplicationDescription {
    ApplicationDescription { priority, ..tasks("default") }
}

fn note_use(rig: &mut Rig, name: &str, core_seconds: f64, age: Duration) {
    rig.scheduler.note_past_use(&user(name).name, core_seconds, age, rig.now);
}

/// Ends the oldest running job after 10 seconds, `count` times. Returns their names.
fn run_jobs(rig: &mut Rig, count: usize) -> Vec<String> {
    let mut names = Vec::new();
    for _ in 0..count {
        let name = rig.live[0].app.to_string();
        rig.wait_ms(10_000);
        rig.finish(&name);
        names.push(name);
    }
    names
}

fn cores_of(rig: &Rig, user: &str) -> u32 {
    rig.live.iter().filter(|grant| grant.app.as_str().starts_with(user)).map(|grant| grant.resources.cores).sum()
}

#[test]
fn users_share_a_queue_equally_and_then_each_users_applications() {
    let mut rig = Rig::new("", &[cores(12)]);
    let names = ["loader-0", "loader-1", "loader-2", "analyst-0"];
    for name in names {
        submit(&mut rig, name, tasks("default"), want(cores(1), ALL));
    }
    rig.run_tasks(30);
    assert_eq!((rig.cores(names), rig.preempted.len()), ([2, 2, 2, 6], 0));
    let grants = rig.grants;
    rig.run_tasks(100);
    assert_eq!(rig.grants, grants, "executors go on moving");
    let views = Vec::from_iter(rig.scheduler.queues().into_iter().map(|it| (it.name, it.used.cores, it.running_apps)));
    assert_eq!(views, [("default".to_owned(), 12, 4)]);
}

#[test]
fn after_fifty_jobs_of_one_user_the_only_job_of_another_is_next() {
    // The file, the worker's cores, and those of each of the fifty and of the one.
    let cases =
        [("", 1, 1, 1), ("", 4, 1, 1), ("", 4, 4, 1), ("max_running_apps = 1", 4, 1, 1), ("max.cores = 1", 4, 1, 1)];
    for (file, size, theirs, ours) in cases {
        let mut rig = Rig::new(file, &[cores(size)]);
        submit_jobs(&mut rig, "loader", 50, theirs);
        rig.wait_ms(5_000);
        submit_jobs(&mut rig, "analyst", 1, ours);
        run_jobs(&mut rig, 1);
        assert_eq!(rig.cores(["analyst-0"]), [ours], "{file} {size} {theirs}");
        let rest = run_jobs(&mut rig, 50).into_iter().filter(|name| name != "analyst-0");
        assert!(rest.eq((1..50).map(|number| format!("loader-{number}"))), "{file} {size} {theirs}");
    }
}

#[test]
fn a_wide_job_does_not_wait_for_another_users_backlog() {
    let mut rig = Rig::new("", &[cores(4)]);
    submit_jobs(&mut rig, "loader", 50, 1);
    submit_jobs(&mut rig, "analyst", 1, 4);
    let order = run_jobs(&mut rig, 12);
    assert!(order.contains(&"analyst-0".to_owned()), "{order:?}");
}

#[test]
fn on_one_core_whoever_has_used_less_lately_goes_first() {
    // The loader's past core-seconds and their age in days, the half-life in days, and who then runs.
    let cases = [(35.0, 0, 7, "aaaalala"), (60.0, 14, 7, "aalalala"), (60.0, 14, 700, "aaaaaala")];
    for (past, age, half_life, expected) in cases {
        let options = SchedulerOptions { usage_half_life: DAY * half_life, ..SchedulerOptions::default() };
        let mut rig = Rig::with_options(options, "", &[cores(1)]);
        note_use(&mut rig, "loader", past, DAY * age);
        submit_jobs(&mut rig, "other", 1, 1);
        submit_jobs(&mut rig, "loader", 8, 1);
        submit_jobs(&mut rig, "analyst", 8, 1);
        let order: String = run_jobs(&mut rig, 9)[1..].iter().map(|name| &name[..1]).collect();
        assert_eq!(order, expected, "{past} {age} {half_life}");
    }
}

#[test]
fn use_counts_while_it_lasts_and_in_any_queue() {
    let mut rig = Rig::new("queues = { default.max.cores = 1, other = {} }", &[cores(2)]);
    submit(&mut rig, "loader-service", service("other"), want(cores(1), 1));
    submit(&mut rig, "blocker", service("default"), want(cores(1), 1));
    note_use(&mut rig, "analyst", 100.0, Duration::ZERO);
    submit_jobs(&mut rig, "loader", 1, 1);
    submit_jobs(&mut rig, "analyst", 1, 1);
    assert!(rig.why("analyst-0").contains("it is behind 1 user of its queue"), "{}", rig.why("analyst-0"));
    rig.wait_ms(200_000);
    rig.finish("blocker");
    assert_eq!(rig.cores(["loader-0", "analyst-0"]), [0, 1]);
}

#[test]
fn a_heavy_user_is_overtaken_only_within_the_window() {
    for file in ["", "max_running_apps = 1"] {
        let options = SchedulerOptions { overtake_window: Duration::from_secs(35), ..SchedulerOptions::default() };
        let mut rig = Rig::with_options(options, file, &[cores(1)]);
        note_use(&mut rig, "loader", 1e9, Duration::ZERO);
        submit_jobs(&mut rig, "other", 1, 1);
        submit_jobs(&mut rig, "loader", 1, 1);
        submit_jobs(&mut rig, "analyst", 20, 1);
        assert_eq!(run_jobs(&mut rig, 8).iter().position(|name| name == "loader-0"), Some(5), "{file}");
    }
}

#[test]
fn a_heavy_users_wide_job_keeps_the_room_that_it_has_gathered() {
    let mut rig = Rig::new("", &[cores(4)]);
    note_use(&mut rig, "loader", 1e9, Duration::ZERO);
    submit_jobs(&mut rig, "other", 4, 1);
    submit_jobs(&mut rig, "loader", 1, 4);
    submit_jobs(&mut rig, "analyst", 40, 1);
    let order = run_jobs(&mut rig, 10);
    assert!(order.contains(&"loader-0".to_owned()), "{order:?}");
}

#[test]
fn endless_jobs_on_one_core_take_turns_by_user() {
    let mut rig = Rig::new("", &[cores(1)]);
    for name in (0..9).map(|number| format!("loader-{number}")).chain(["analyst-0".to_owned()]) {
        submit(&mut rig, &name, tasks("default"), want(cores(1), ALL));
    }
    let (mut analysts, mut served) = (0, std::collections::BTreeSet::new());
    for _ in 0..600 {
        rig.end_tasks();
        analysts += cores_of(&rig, "analyst");
        served.extend(rig.live.iter().map(|grant| grant.app.clone()));
    }
    assert!((270..=330).contains(&analysts), "the analyst had {analysts} of 600");
    assert_eq!(served.len(), 10);
}

#[test]
fn a_priority_orders_only_one_users_applications() {
    let mut rig = Rig::new("", &[cores(8)]);
    for (name, priority) in [("analyst-0", -5), ("loader-low", 0), ("loader-high", 9)] {
        submit(&mut rig, name, with_priority(priority), want(cores(1), ALL));
    }
    rig.run_tasks(40);
    assert_eq!(rig.cores(["analyst-0", "loader-low", "loader-high"]), [4, 0, 4]);
    assert!(!rig.why("analyst-0").contains("priority") && rig.why("loader-low").contains("by a higher priority"));
}

#[test]
fn fifo_stays_by_arrival_and_a_priority_trades_only_its_users_places() {
    let jobs = [("other-0", 0), ("loader-0", 0), ("loader-1", 0), ("analyst-0", 0), ("loader-2", 9), ("analyst-1", -1)];
    for (first_file, later_file) in [("policy = 'fifo'", None), ("", Some("policy = 'fifo'"))] {
        let mut rig = Rig::new(first_file, &[]);
        note_use(&mut rig, "loader", 1e9, Duration::ZERO);
        for (name, priority) in jobs {
            submit(&mut rig, name, with_priority(priority), want(cores(1), 1));
        }
        later_file.inspect(|file| rig.reload(file));
        rig.add_worker(cores(1), None);
        rig.settle();
        assert_eq!(run_jobs(&mut rig, 6), ["other-0", "loader-2", "loader-0", "analyst-0", "loader-1", "analyst-1"]);
    }
}

#[test]
fn a_starved_user_preempts_for_a_whole_share_however_many_applications_the_other_has() {
    for (applications, each) in [(1, 8), (4, 2), (8, 1)] {
        let mut rig = Rig::new("preempt_after = '1s'", &[cores(8)]);
        for number in 0..applications {
            submit(&mut rig, &format!("loader-{number}"), service("default"), want(cores(1), each));
        }
        submit(&mut rig, "analyst-0", service("default"), want(cores(1), ALL));
        rig.wait_ms(60_000);
        assert_eq!((cores_of(&rig, "analyst"), rig.preempted.len()), (4, 4), "{applications}");
    }
}

#[test]
fn more_applications_give_a_user_no_right_to_preempt() {
    let mut rig = Rig::new("preempt_after = '1s'", &[cores(8)]);
    submit(&mut rig, "analyst-0", service("default"), want(cores(1), 4));
    for name in ["loader-0", "loader-1"] {
        submit(&mut rig, name, service("default"), want(cores(1), ALL));
    }
    rig.wait_ms(60_000);
    assert_eq!(rig.cores(["analyst-0", "loader-0", "loader-1"]), [4, 2, 2]);
    assert!(rig.victims().iter().all(|victim| victim.starts_with("loader-0/")));
}

#[test]
fn another_queue_preempts_the_user_who_is_over_their_share() {
    let mut rig = Rig::new("[queues.urgent]\nmin.cores = 4\npreempt_after = '1s'", &[cores(8)]);
    submit(&mut rig, "loader-0", service("default"), want(cores(1), 6));
    for name in ["analyst-0", "analyst-1"] {
        submit(&mut rig, name, service("default"), want(cores(1), 2));
    }
    submit(&mut rig, "other-0", service("urgent"), want(cores(1), 4));
    rig.wait_ms(60_000);
    assert_eq!(["loader", "analyst", "other"].map(|user| cores_of(&rig, user)), [2, 2, 4]);
}

#[test]
fn a_maximum_for_each_user_counts_all_that_they_have_in_and_below_the_queue() {
    // The file, and the queue of the loader's second application.
    let cases = [
        ("[queues.p.queues.x]\nmax_per_user.cores = '25%'", "p.x", "p.x"),
        ("[queues.p.queues.x]\nmax_per_user.cores = 4\npolicy = 'fifo'", "p.x", "p.x"),
        ("[queues.p]\nmax_per_user.cores = 4\nqueues = { x = {}, y = {} }", "p.y", "p"),
        ("max_per_user.cores = 4\n[queues.p.queues.x]", "default", "root"),
    ];
    for (file, second, limited) in cases {
        let mut rig = Rig::new(file, &[cores(16)]);
        for (name, queue) in [("loader-0", "p.x"), ("loader-1", second), ("analyst-0", "p.x")] {
            submit(&mut rig, name, service(queue), want(cores(1), 3));
        }
        assert_eq!(rig.cores(["loader-0", "loader-1", "analyst-0"]), [3, 1, 3], "{file}");
        let reason = format!("; loader has 4 cores in queue {limited}, where a user may have 4 cores; loader-0 holds");
        assert!(rig.why("loader-1").contains(&reason), "{}", rig.why("loader-1"));
        submit(&mut rig, "other-0", service("p.x"), want(cores(5), 1));
        assert!(rig.why("other-0").ends_with(&format!("; a user may have only 4 cores in queue {limited}")));
        rig.finish("loader-0");
        assert_eq!(rig.cores(["loader-1"]), [3]);
    }
}

#[test]
fn a_users_jobs_share_their_maximum() {
    for (file, second) in
        [("[queues.a]\nmax_per_user.cores = 4", "a"), ("max_per_user.cores = 4\n[queues.a]", "default")]
    {
        let mut rig = Rig::new(file, &[cores(16)]);
        submit(&mut rig, "loader-0", tasks("a"), want(cores(1), ALL));
        submit(&mut rig, "loader-1", tasks(second), want(cores(1), ALL));
        rig.run_tasks(30);
        assert_eq!(rig.cores(["loader-0", "loader-1"]), [2, 2], "{file}");
    }
}

#[test]
fn running_applications_are_limited_for_each_user_across_queues() {
    let yarn = "<allocations><queue name='a'/><userMaxAppsDefault>1</userMaxAppsDefault>\
                <user name='analyst'><maxRunningApps>2</maxRunningApps></user></allocations>";
    for (file, analysts) in [("max_running_apps_per_user = 1\n[queues.a]", 1), (yarn, 2)] {
        let mut rig = Rig::new(file, &[cores(8)]);
        for user in ["loader", "analyst"] {
            for (number, queue) in ["a", "default", "a"].into_iter().enumerate() {
                submit(&mut rig, &format!("{user}-{number}"), service(queue), want(cores(1), 1));
            }
        }
        assert_eq!([cores_of(&rig, "loader"), cores_of(&rig, "analyst")], [1, analysts]);
        assert!(rig.why("loader-1").ends_with("; loader may run at most 1 application at a time in queue root"));
        rig.finish("loader-0");
        assert_eq!(rig.cores(["loader-1", "loader-2"]), [1, 0]);
        rig.reload("[queues.a]");
        rig.settle();
        assert_eq!(rig.live.len(), 5);
    }
}

#[test]
fn a_worker_for_administrators_gets_no_users_executor_and_why_says_so() {
    let mut rig = Rig::new("", &[]);
    rig.add_worker_for_administrators(cores(4));
    submit(&mut rig, "loader-0", tasks("default"), want(cores(1), 3));
    assert!(rig.why("loader-0").ends_with("; the only worker that could host it runs administrators' work alone"));
    let waiting = rig.scheduler.why(&app("loader-0")).remove(0);
    assert!(waiting.is_hopeless() && waiting.remedies()[0].ends_with("as root, or with --shared-account"));
    rig.submit("admin", tasks("default"), want(cores(1), 3));
    rig.add_worker(cores(2), None);
    rig.run_tasks(30);
    assert_eq!([rig.cores_by_worker("loader-0"), rig.cores_by_worker("admin")], [[0, 2], [3, 0]]);
    assert!(rig.why("loader-0").contains(", 1 runs administrators' work alone"), "{}", rig.why("loader-0"));
}
