use super::*;

const BY_USER: KillReason = KillReason::ByUser;

fn with_gpus(executor: u32, gpus: u32) -> ExecutorLaunch {
    ExecutorLaunch { resources: resources(1, gpus), ..service(executor) }
}

fn offering(cores: u32, gpus: &[&str]) -> Settings {
    let mut settings = settings();
    settings.worker.resources = resources(cores, gpus.len() as u32);
    settings.resource_ids = [("gpu".to_owned(), gpus.iter().map(|id| (*id).to_owned()).collect())].into();
    settings
}

impl Bench {
    /// Through JSON, and onto a clock that reads otherwise.
    pub(super) fn restart(&mut self, settings: Settings) -> Result<Vec<Effect>, String> {
        let json = serde_json::to_string(&self.decider.hand_over(self.now)?).unwrap();
        let now = self.now + Duration::from_secs(1_000_000);
        self.decider = WorkerDecider::take_over(settings, serde_json::from_str(&json).unwrap(), now)?;
        self.now = now;
        Ok(self.effects())
    }
}

#[test]
fn the_next_program_reports_all_but_what_had_not_been_launched() {
    let mut bench = Bench::registered();
    bench.run(service(0));
    bench.run(service(1));
    let end = ProcessEnd { cause: ExitCause::Done, cpu: Duration::from_secs(3), ago: Duration::from_secs(1) };
    bench.event(|decider, now| decider.handle_ended(&id(1), ExitCause::Done, end.cpu, now));
    bench.now = bench.now + end.ago;
    assert_eq!(bench.launch(ExecutorLaunch { ships_files: true, ..service(2) }), [Effect::Download(tenant())]);

    assert_eq!(bench.restart(settings()), Ok(vec![Effect::Dial]));
    let registration = bench.event(WorkerDecider::handle_connected);
    let [Effect::Send(WorkerToMaster::RegisterWorker { executors, applications, .. })] = &registration[..] else {
        panic!("{registration:?}")
    };
    let states = [(0, ProcessState::Running { pid: 7 }), (1, ProcessState::Ended(end))];
    assert_eq!(*executors, states.map(|(executor, state)| (app(), ExecutorId(executor), state)));
    assert_eq!(*applications, [app()]);
    assert_eq!(bench.launch(ExecutorLaunch { ships_files: true, ..service(2) }), [Effect::Download(tenant())]);
}

#[test]
fn a_kill_that_was_under_way_keeps_its_reason_and_the_rest_of_its_grace() {
    let mut bench = Bench::registered();
    bench.run(service(0));
    bench.kill(0, BY_USER);
    bench.now = bench.now + Duration::from_secs(2);

    assert_eq!(bench.restart(settings()), Ok(vec![Effect::Dial, Effect::Terminate(id(0))]));
    bench.event(WorkerDecider::handle_connected);
    assert_eq!(bench.wait(), (KILL_GRACE - Duration::from_secs(2), vec![Effect::Kill(id(0))]));
    assert_eq!(bench.exit(0)[0], ended(0, ExitCause::Killed(BY_USER)));
}

#[test]
fn the_new_offer_must_hold_what_runs_and_no_id_is_handed_out_twice() {
    let mut bench = Bench::registered();
    bench.run(with_gpus(0, 1));
    bench.run(with_gpus(1, 1));
    bench.run(service(2));
    bench.exit(0);

    for (offer, problem) in [(offering(1, &["y"]), "its executors use 2 cores"), (offering(4, &["x"]), "uses gpu y")] {
        let refusal = bench.restart(offer).unwrap_err();
        assert!(refusal.contains(problem), "{refusal}");
    }
    bench.restart(offering(3, &["w", "y", "x"])).unwrap();
    let effects = bench.launch(with_gpus(3, 2));
    let [Effect::Launch(launch)] = &effects[..] else { panic!("{effects:?}") };
    assert_eq!(launch.resource_ids["gpu"], ["w", "x"]);
}

#[test]
fn a_shared_id_stays_with_its_group() {
    let half = |executor| {
        let resources = Resources { named: [("gpu".to_owned(), "0.5".parse().unwrap())].into(), ..resources(1, 0) };
        ExecutorLaunch { resources, sharing_group: Some(7), ..service(executor) }
    };
    let mut bench = Bench::registered();
    bench.run(half(0));

    assert!(bench.restart(offering(4, &["y"])).unwrap_err().contains("uses gpu x"));
    bench.restart(offering(4, &["y", "x"])).unwrap();
    for (launch, id) in [(half(1), "x"), (with_gpus(2, 1), "y")] {
        let effects = bench.launch(launch);
        let [Effect::Launch(launch)] = &effects[..] else { panic!("{effects:?}") };
        assert_eq!(launch.resource_ids["gpu"], [id]);
    }
}

#[test]
fn a_worker_that_is_stopping_does_not_restart() {
    let mut bench = Bench::registered();
    bench.event(WorkerDecider::handle_leave);
    assert_eq!(bench.restart(settings()), Err("it is stopping".to_owned()));
}
