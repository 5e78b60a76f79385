use std::time::Duration;

use hearth_common::view::ApplicationView;
use hearth_common::view::waiting::WaitReason;

use super::rig::*;

/// Lets time pass until the worker is sent a launch, and returns how long that took.
fn time_until_launch(rig: &mut Rig, worker: PeerId) -> Duration {
    let start = rig.now;
    while rig.orders(worker).is_empty() {
        rig.pass(rig.decider.next_deadline().unwrap().since(rig.now));
    }
    rig.now.since(start)
}

#[test]
fn failures_bring_growing_delays_and_the_tenth_fails_the_application_with_its_error() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 1);
    let (app, _) = rig.submit(service(), 1);
    let mut delays = Vec::new();
    for executor in 0..10 {
        delays.push(time_until_launch(&mut rig, a).as_millis());
        rig.report(a, &app, executor, RUNNING);
        rig.pass(2 * SECOND);
        rig.report(a, &app, executor, crashed());
    }
    assert_eq!(delays, [0, 25, 50, 100, 200, 400, 800, 1_600, 3_200, 6_400]);
    let status = rig.status(&app);
    assert_eq!(status.state, ApplicationState::Failed);
    assert_eq!(status.error.unwrap(), "10 executors failed in a row, the last on a: exit status 1: no licence");
}

#[test]
fn a_service_that_has_never_started_fails_without_the_growing_delays() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 1);
    let (app, _) = rig.submit(service(), 1);
    for executor in 0..10 {
        assert!(time_until_launch(&mut rig, a) <= 25 * MILLISECOND);
        rig.report(a, &app, executor, ProcessState::ended(ExitCause::LaunchFailed("x was not found".to_owned())));
    }
    assert_eq!(rig.status(&app).error.unwrap(), "it cannot be started on a: x was not found");
}

#[test]
fn a_failed_executor_is_replaced_on_another_worker_and_the_pause_is_explained() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 8);
    let (app, _) = rig.submit(service(), 1);
    let b = rig.add_worker("b", 1);
    rig.report(a, &app, 0, crashed());
    let why = rig.ask(call::why(&app)).unwrap();
    assert!(why.waiting[0].reasons.contains(&WaitReason::BackingOff { failures: 1 }), "{why:?}");
    assert_eq!(time_until_launch(&mut rig, b), 25 * MILLISECOND);
}

#[test]
fn an_executor_that_lived_a_while_clears_the_failures_and_kills_are_none() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 1);
    let (app, _) = rig.submit(service(), 1);
    for executor in 0..40 {
        time_until_launch(&mut rig, a);
        if executor % 8 == 7 {
            rig.pass(60 * SECOND);
        }
        if executor >= 24 {
            let executors = vec![ExecutorId(executor)];
            rig.ask(call::kill_executors(&app, executors, true)).unwrap();
            rig.worker_hears(a);
        }
        rig.report(a, &app, executor, crashed());
    }
    assert_eq!(rig.status(&app).state, ApplicationState::Running);
}

#[test]
fn ten_failures_beside_a_young_executor_wait_for_its_fate() {
    for (it_survives, expected) in [(true, ApplicationState::Running), (false, ApplicationState::Failed)] {
        let mut rig = Rig::new();
        let a = rig.add_worker("a", 11);
        let (app, _) = rig.submit(service(), 11);
        (1..11).for_each(|executor| rig.report(a, &app, executor, crashed()));
        rig.worker_hears(a);
        match it_survives {
            true => assert_eq!(time_until_launch(&mut rig, a), 60 * SECOND),
            false => rig.report(a, &app, 0, crashed()),
        }
        assert_eq!(rig.status(&app).state, expected);
    }
}

#[test]
fn executors_that_exit_0_are_not_replaced_and_the_service_ends_with_the_last() {
    for (total, runs) in [(1, 1), (5, 5), (u32::MAX, 2)] {
        let mut rig = Rig::new();
        let a = rig.add_worker("a", 2);
        let (app, _) = rig.submit(service(), total);
        for executor in 0..runs {
            assert_eq!(rig.status(&app).state, ApplicationState::Running);
            rig.report(a, &app, executor, DONE);
        }
        assert_eq!(rig.orders(a).len(), runs as usize);
        assert_eq!(rig.status(&app).state, ApplicationState::Finished);
    }
}

#[test]
fn scaling_and_killing_by_hand() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 8);
    let (app, _) = rig.submit(service(), 2);
    let scale = |executors| call::scale(&app, executors);
    let kill = |id, replace| call::kill_executors(&app, vec![ExecutorId(id)], replace);
    rig.worker_hears(a);
    let steps: [(_, &[&str]); 5] = [
        (scale(4), &["+2", "+3"]),
        (scale(3), &["-3"]),
        (kill(0, true), &["-0", "+4"]),
        (kill(1, false), &["-1"]),
        (scale(0), &["-2", "-4"]),
    ];
    for (request, orders) in steps {
        rig.ask(request.clone()).unwrap();
        assert_eq!(rig.orders(a), orders, "{request:?}");
    }
    assert_eq!(rig.status(&app).cores, 5, "cores return only when the processes are gone");
    (0..5).for_each(|executor| rig.report(a, &app, executor, KILLED));
    assert_eq!((rig.status(&app).cores, rig.status(&app).state), (0, ApplicationState::Running));
    assert_eq!(rig.ask(kill(0, true)).unwrap_err().kind, RefusalKind::Conflict);
    assert_eq!(rig.ask(kill(5, true)).unwrap_err().kind, RefusalKind::NotFound);
}

fn register_polled(rig: &mut Rig, total: u32) -> AppId {
    let description = ApplicationDescription { workload: Workload::PolledService, ..service() };
    rig.ask(call::register(description, demand(ApplicationKind::Service, total))).unwrap().id
}

fn watch(app: &AppId, after: u64) -> call::Call<ApplicationView> {
    call::watch(app, after, 3_600 * SECOND, true)
}

#[test]
fn a_watch_brings_only_what_changed_and_renews_the_lease() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 2);
    let app = register_polled(&mut rig, 2);
    let seen = rig.ask(watch(&app, 0)).unwrap().revision;
    let ticket = rig.request(watch(&app, seen));
    assert!(rig.answers.is_empty());
    rig.report(a, &app, 1, RUNNING);
    let news = application(rig.answers.remove(&ticket).unwrap());
    assert_eq!(news.executors.iter().map(|executor| executor.id.0).collect::<Vec<_>>(), [1]);

    for _ in 0..5 {
        let ticket = rig.request(watch(&app, news.revision));
        rig.pass(10 * SECOND);
        assert!(application(rig.answers.remove(&ticket).unwrap()).executors.is_empty());
    }
    assert_eq!(rig.status(&app).state, ApplicationState::Running);
    rig.pass(10 * SECOND);
    assert_eq!(rig.status(&app).error.unwrap(), "client lost");
}

#[test]
fn revisions_grow_across_a_restart_even_if_the_last_was_not_stored() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 1);
    let app = register_polled(&mut rig, 1);
    rig.report(a, &app, 0, RUNNING);
    let seen = rig.status(&app).revision;
    rig.restart();
    rig.connect_worker(worker_running(worker("a", 1), vec![(&app, 0, DONE)]));
    assert_eq!(rig.ask(watch(&app, seen)).unwrap().executors[0].state, ExecutorState::Exited);
}

#[test]
fn a_poller_releases_and_lowers_in_one_step_and_alone_ends_its_service() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 4);
    let app = register_polled(&mut rig, 2);
    let put = |total, release: &[u32]| {
        call::demand(
            &app,
            Some(demand(ApplicationKind::Service, total)),
            release.iter().copied().map(ExecutorId).collect(),
        )
    };
    rig.worker_hears(a);
    rig.ask(put(1, &[1, 99])).unwrap();
    rig.report(a, &app, 1, DONE);
    rig.report(a, &app, 0, DONE);
    assert_eq!(rig.orders(a), ["-1"]);
    let status = rig.status(&app);
    assert_eq!((status.state, status.executors[1].state), (ApplicationState::Running, ExecutorState::Killed));
    rig.ask(put(1, &[1])).unwrap();
    assert_eq!(rig.orders(a), ["+2"]);
}
