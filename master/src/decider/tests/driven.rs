//! Services whose driver is one of their executors.

use super::rig::*;

fn submit(rig: &mut Rig, supervise: bool) -> (PeerId, AppId) {
    let worker = rig.add_worker("a", 4);
    let description = ApplicationDescription { workload: Workload::DrivenService { supervise }, ..service() };
    let app = rig.ask(call::register(description, demand(ApplicationKind::Service, 1))).unwrap().id;
    rig.report(worker, &app, 0, RUNNING);
    ask_for(rig, &app, 0, "first", 2).unwrap();
    (worker, app)
}

fn ask_for(rig: &mut Rig, app: &AppId, driver: u32, command: &str, total: u32) -> Result<(), Refusal> {
    let program = Program::Service(ServiceCommand { arguments: vec![command.into()], ..Default::default() });
    let mut wanted = demand(ApplicationKind::Service, total);
    wanted[0].profile.program = program;
    rig.ask(call::driver_demand(app, ExecutorId(driver), Some(wanted), Vec::new())).map(drop)
}

/// The id and the profile of each executor that is neither dismissed nor ended.
fn active(rig: &mut Rig, app: &AppId) -> Vec<(u32, u32)> {
    let executors = rig.status(app).executors.into_iter();
    executors.filter(|it| it.kill_reason.is_none() && it.finished.is_none()).map(|it| (it.id.0, it.profile.0)).collect()
}

#[test]
fn it_ends_as_its_driver_does_unless_that_starts_again() {
    use ApplicationState::{Failed, Finished, Killed, Running};
    let killed = |reason| ProcessState::ended(ExitCause::Killed(reason));
    for (end, alone, supervised) in [
        (DONE, Finished, Finished),
        (crashed(), Failed, Running),
        (ProcessState::ended(ExitCause::WorkerLost), Failed, Running),
        (killed(KillReason::Drained), Failed, Running),
        (killed(KillReason::ByUser), Killed, Running),
        (killed(KillReason::Preempted), Running, Running),
    ] {
        for (supervise, state) in [(false, alone), (true, supervised)] {
            let mut rig = Rig::new();
            let (worker, app) = submit(&mut rig, supervise);
            rig.report(worker, &app, 0, end.clone());
            rig.pass(SECOND);
            rig.restart();
            assert_eq!(rig.status(&app).state, state, "{end:?}");
            assert_eq!(active(&mut rig, &app), Vec::from_iter((state == Running).then_some((3, 0))), "{end:?}");
        }
    }
}

#[test]
fn the_next_driver_brings_other_shapes_and_the_last_is_fenced_off() {
    let mut rig = Rig::new();
    let (worker, app) = submit(&mut rig, true);
    assert!(ask_for(&mut rig, &app, 0, "second", 1).unwrap_err().message.contains("cannot change its shape"));
    rig.report(worker, &app, 0, crashed());
    rig.pass(SECOND);
    assert_eq!(ask_for(&mut rig, &app, 0, "first", 1).unwrap_err().kind, RefusalKind::Conflict);
    ask_for(&mut rig, &app, 3, "second", 1).unwrap();
    assert_eq!(active(&mut rig, &app), [(3, 0), (4, 1)]);
}

#[test]
fn the_store_opens_at_each_step_after_the_driver_has_dropped_its_profiles() {
    let killed = |executor| (executor, KILLED);
    for ends in 0..=3 {
        let mut rig = Rig::new();
        let (worker, app) = submit(&mut rig, false);
        rig.ask(call::driver_demand(&app, ExecutorId(0), Some(Vec::new()), Vec::new())).unwrap();
        for (executor, end) in [killed(1), killed(2), (0, DONE)].into_iter().take(ends) {
            rig.report(worker, &app, executor, end);
        }
        rig.restart();
        assert_eq!(active(&mut rig, &app), Vec::from_iter((ends < 3).then_some((0, 0))));
    }
}

#[test]
fn neither_scaling_nor_a_drain_nor_a_restart_of_the_master_touches_the_driver() {
    let mut rig = Rig::new();
    let (_, app) = submit(&mut rig, false);
    rig.ask(call::scale(&app, 0)).unwrap();
    rig.ask(call::drain("a", None)).unwrap();
    rig.restart();
    rig.add_worker("b", 4);
    assert_eq!(active(&mut rig, &app), [(0, 0)]);
}

#[test]
fn executors_that_keep_failing_fail_it_beside_a_healthy_driver() {
    let mut rig = Rig::new();
    let (worker, app) = submit(&mut rig, false);
    ask_for(&mut rig, &app, 0, "first", 1).unwrap();
    for executor in 1..=10 {
        rig.pass(7 * SECOND);
        rig.report(worker, &app, executor, crashed());
    }
    assert!(rig.status(&app).error.unwrap().starts_with("10 executors failed in a row"));
}

#[test]
fn its_link_becomes_the_history_link_at_its_end() {
    let mut rig = Rig::new();
    let (worker, app) = submit(&mut rig, false);
    assert!(rig.ask(call::link(&app, None, Some("javascript:1".to_owned()))).is_err());
    let links = call::link(&app, Some("http://ui".to_owned()), Some("http://history".to_owned()));
    assert_eq!(rig.ask(links).unwrap().link.unwrap(), "http://ui");
    rig.report(worker, &app, 0, DONE);
    assert_eq!(rig.status(&app).link.unwrap(), "http://history");
}
