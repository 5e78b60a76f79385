use super::*;

const BY_USER: ExitCause = ExitCause::Killed(KillReason::ByUser);

#[test]
fn term_becomes_kill_and_the_end_waits_for_the_tree() {
    let mut bench = Bench::registered();
    bench.run(service(0));
    assert_eq!(bench.kill(0, KillReason::ByUser), [Effect::Terminate(id(0))]);
    assert_eq!(bench.kill(0, KillReason::ApplicationEnded), []);
    assert_eq!(bench.wait(), (KILL_GRACE, vec![Effect::Kill(id(0))]));
    assert_eq!(bench.decider.presence(&id(0)), Presence::Running);
    assert_eq!(bench.exit(0), [ended(0, BY_USER), Effect::Delete(tenant().ownership.clone())]);
}

#[test]
fn repeated_and_stray_orders_do_no_harm() {
    let mut bench = Bench::registered();
    assert_eq!(bench.kill(9, KillReason::ByUser), [ended(9, BY_USER)]);
    bench.run(built_in(0));
    assert_eq!(bench.launch(built_in(0)), []);
    assert_eq!(bench.store_end(0), []);
    assert_eq!(bench.exit(0), [ended(0, ExitCause::Done)]);
    assert_eq!(bench.store_end(0), []);
    assert_eq!(bench.launch(built_in(0)), []);
    assert_eq!([0, 1].map(|executor| bench.decider.presence(&id(executor))), [Presence::Gone, Presence::Unknown]);
}

#[test]
fn ids_are_never_shared_even_if_the_master_overcommits() {
    let mut bench = Bench::registered();
    let with_gpus = |executor, gpus| ExecutorLaunch { resources: resources(1, gpus), ..service(executor) };
    let ids = |effects: Vec<Effect>| {
        let Some(Effect::Launch(launch)) = effects.last() else { panic!("{effects:?}") };
        launch.resource_ids["gpu"].join(",")
    };
    assert_eq!(ids(bench.launch(with_gpus(0, 1))), "x");
    assert_eq!(ids(bench.launch(with_gpus(1, 1))), "y");
    assert_eq!(bench.launch(with_gpus(2, 2)), []);
    assert_eq!(ids(bench.exit(0)), "x,z");

    let cause = "it needs 1 core and 4 gpu, and the worker has 4 cores and 3 gpu".to_owned();
    assert_eq!(bench.launch(with_gpus(3, 4)), [ended(3, ExitCause::LaunchFailed(cause))]);
}

#[test]
fn a_sharing_group_has_one_id_for_as_long_as_it_has_members() {
    let mut bench = Bench::registered();
    let with_gpu = |executor, amount: &str, sharing_group| {
        let named = [("gpu".to_owned(), amount.parse().unwrap())].into();
        ExecutorLaunch { resources: Resources { named, ..resources(1, 0) }, sharing_group, ..service(executor) }
    };
    let ids = |effects: Vec<Effect>| {
        let Some(Effect::Launch(launch)) = effects.last() else { panic!("{effects:?}") };
        launch.resource_ids["gpu"].join(",")
    };
    assert_eq!(ids(bench.launch(with_gpu(0, "0.5", Some(7)))), "x");
    assert_eq!(ids(bench.launch(with_gpu(1, "0.5", Some(0)))), "y");
    assert_eq!(ids(bench.launch(with_gpu(2, "0.4", Some(7)))), "x");
    assert_eq!(bench.launch(with_gpu(3, "0.2", Some(7))), [], "it would overfill x");
    assert_eq!(ids(bench.exit(0)), "x");
    assert_eq!(bench.launch(with_gpu(4, "2", None)), []);
    assert_eq!(ids(bench.exit(1)), "y,z");

    for (executor, amount, group, problem) in [(5, "0.5", None, "did not say"), (6, "1.5", Some(1), "neither whole")] {
        let effects = bench.launch(with_gpu(executor, amount, group));
        assert!(format!("{effects:?}").contains(problem), "{effects:?}");
        assert_eq!(bench.decider.presence(&id(executor)), Presence::Gone);
    }
}

#[test]
fn an_executor_that_stops_renewing_is_killed_but_not_by_a_worker_that_has_just_woken() {
    let mut bench = Bench::registered();
    bench.run(built_in(0));
    bench.run(service(1));
    bench.now = bench.now + TIMERS.lease * 10;
    assert_eq!(bench.event(WorkerDecider::handle_timeout), []);
    let renewed = bench.now;
    assert_eq!(bench.event(|decider, now| decider.handle_renewal(&id(0), TIMERS.lease / 2, now)), []);
    assert_eq!(bench.wait().1, []);
    assert_eq!(bench.wait().1, [Effect::Kill(id(0))]);
    assert_eq!(bench.now.since(renewed), TIMERS.lease);
    assert_eq!(bench.exit(0), [ended(0, ExitCause::LeaseExpired)]);
    assert_eq!(bench.wait().1, [Effect::Send(WorkerToMaster::Heartbeat)]);
}

#[test]
fn files_are_downloaded_once_however_many_wait_and_again_if_that_is_interrupted() {
    let mut bench = Bench::registered();
    let shipping = |executor| ExecutorLaunch { ships_files: true, ..service(executor) };
    let downloaded = |result| move |decider: &mut WorkerDecider, now| decider.handle_downloaded(&app(), result, now);
    assert_eq!(bench.launch(shipping(0)), [Effect::Download(tenant())]);
    let failure = downloaded(Err(DownloadError::Failed("full".to_owned())));
    assert_eq!(bench.event(failure), [ended(0, ExitCause::LaunchFailed("full".to_owned()))]);

    assert_eq!(bench.launch(shipping(1)), [Effect::Download(tenant())]);
    assert_eq!(bench.launch(shipping(2)), []);
    assert_eq!(bench.event(downloaded(Err(DownloadError::Interrupted))), []);
    assert_eq!(bench.wait(), (RECONNECT_INTERVAL, vec![Effect::Download(tenant())]));
    assert_eq!(bench.kill(1, KillReason::ByUser), [ended(1, BY_USER)]);
    assert_eq!(bench.event(downloaded(Ok(()))), [launched(shipping(2))]);
    assert_eq!(bench.launch(shipping(3)), [launched(shipping(3))]);
}

#[test]
fn blocks_outlive_their_executor_and_go_once_released_and_unused() {
    let mut bench = Bench::registered();
    let release = || MasterToWorker::ReleaseApplication { app: app() };
    bench.run(built_in(0));
    assert_eq!(bench.exit(0), [ended(0, ExitCause::Done)]);
    bench.run(built_in(1));
    assert_eq!(bench.receive(release()), []);
    assert_eq!(bench.exit(1), [ended(1, ExitCause::Done), Effect::Delete(tenant().ownership.clone())]);

    // Resumed before its last executor has gone.
    bench.run(built_in(2));
    assert_eq!(bench.receive(release()), []);
    bench.run(built_in(3));
    bench.exit(2);
    assert_eq!(bench.exit(3), [ended(3, ExitCause::Done)]);
    assert_eq!(bench.receive(release()), [Effect::Delete(tenant().ownership.clone())]);
}

#[test]
fn an_executor_waits_while_the_open_files_allow_no_more_and_a_driver_does_not() {
    let mut bench = Bench::registered();
    bench.decider.limit_open_files(8);
    let mut order = |executor| bench.receive(MasterToWorker::LaunchExecutor(built_in(executor).into()));
    assert_eq!([order(0), order(1)], [vec![launched(built_in(0))], vec![]]);
    let driver = bench.receive(MasterToWorker::LaunchDriver { app: app(), epoch: Epoch(0), tenant: tenant() });
    assert_eq!(driver, [Effect::Launch(Launch::of_driver(app(), Epoch(0), tenant()).into())]);

    bench.decider.handle_ended(&id(0), ExitCause::Done, Duration::ZERO, bench.now);
    assert_eq!(bench.effects(), [ended(0, ExitCause::Done), launched(built_in(1))]);
}
