use super::*;

#[test]
fn it_dials_for_ever_with_pauses_that_grow_to_a_bound() {
    let mut bench = Bench::dialling();
    for millis in [25, 50, 100, 200, 400, 800, 1600].into_iter().chain([2000; 100]) {
        assert_eq!(bench.event(WorkerDecider::handle_disconnected), []);
        assert_eq!(bench.wait(), (Duration::from_millis(millis), vec![Effect::Dial]));
    }
}

#[test]
fn a_silent_master_is_dialled_again_well_within_its_timeout() {
    let mut bench = Bench::registered();
    let interval = TIMERS.worker_timeout / 8;
    let heartbeat = (interval, vec![Effect::Send(WorkerToMaster::Heartbeat)]);
    for _ in 0..10 {
        assert_eq!(bench.wait(), heartbeat);
        assert_eq!(bench.receive(MasterToWorker::Heartbeat), []);
    }
    for _ in 0..3 {
        assert_eq!(bench.wait(), heartbeat);
    }
    assert_eq!(bench.wait(), (interval, vec![Effect::HangUp]));
    assert_eq!(bench.wait().1, [Effect::Dial]);
}

#[test]
fn a_registration_tells_what_runs_and_what_ended_unacknowledged() {
    let mut bench = Bench::registered();
    (0..3).for_each(|executor| bench.run(built_in(executor)));
    bench.receive(MasterToWorker::LaunchDriver { app: app(), epoch: Epoch(2), tenant: tenant() });
    bench.exit(0);
    bench.store_end(0);
    assert_eq!(bench.event(WorkerDecider::handle_disconnected), []);
    assert_eq!(bench.exit(1), []);
    let (ago, effects) = bench.wait();
    assert_eq!(effects, [Effect::Dial]);

    let registration = WorkerToMaster::RegisterWorker {
        worker: Box::new(settings().worker),
        executors: vec![
            (app(), ExecutorId(1), ProcessState::Ended(ProcessEnd { ago, ..ProcessEnd::new(ExitCause::Done) })),
            (app(), ExecutorId(2), ProcessState::Running { pid: 7 }),
        ],
        drivers: vec![(app(), Epoch(2), ProcessState::Launching)],
        applications: vec![app()],
    };
    assert_eq!(bench.event(WorkerDecider::handle_connected), [Effect::Send(registration)]);
}

#[test]
fn a_wrong_secret_is_final_only_at_the_start() {
    let mismatch = |decider: &mut WorkerDecider, now| decider.handle_mismatch("wrong".to_owned(), now);
    assert_eq!(Bench::dialling().event(mismatch), [Effect::Exit(Err("wrong".to_owned()))]);

    let mut bench = Bench::registered();
    assert_eq!(bench.event(mismatch), []);
    assert_eq!(bench.wait().1, [Effect::Dial]);
}

#[test]
fn a_refused_worker_ends_its_executors_before_it_exits() {
    let mut bench = Bench::registered();
    bench.run(service(0));
    let refusal = MasterToWorker::RegisterWorkerFailed { reason: "no".to_owned() };
    assert_eq!(bench.receive(refusal), [Effect::HangUp, Effect::Terminate(id(0))]);
    assert_eq!(bench.wait(), (KILL_GRACE, vec![Effect::Kill(id(0))]));
    assert_eq!(bench.exit(0), [Effect::Delete(tenant().ownership.clone()), Effect::Exit(Err("no".to_owned()))]);
}
