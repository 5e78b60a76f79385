use hearth_common::model::resources::Resources;

use super::rig::*;

#[test]
fn a_worker_that_could_not_work_is_refused_with_the_reason() {
    let mut rig = Rig::new();
    rig.add_worker("a", 1);
    let cases = [
        (worker("b", 0), "must have 1 to"),
        (WorkerInfo { node: "two\nlines".to_owned(), ..worker("b", 1) }, "--node"),
        (WorkerInfo { rack: Some(String::new()), ..worker("b", 1) }, "--rack"),
        (WorkerInfo { resources: Resources::new(1, u64::MAX), ..worker("b", 1) }, "memory"),
        (WorkerInfo { node: "b".to_owned(), ..worker("a", 1) }, "another worker has the id"),
    ];
    for (info, expected) in cases {
        let peer = rig.connect_worker(worker_running(info, Vec::new()));
        let [MasterToWorker::RegisterWorkerFailed { reason }] = &rig.worker_hears(peer)[..] else {
            panic!("{expected}")
        };
        assert!(reason.contains(expected) && rig.closed.contains(&peer), "{reason}");
    }
    assert_eq!(rig.worker_states(), [WorkerState::Alive]);
}

#[test]
fn a_refused_redial_moves_the_executor_with_no_further_event() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 1);
    let (app, client) = rig.submit(tasks(), 1);
    let b = rig.add_worker("b", 1);
    rig.client_hears(client);

    rig.disconnect(a);
    assert_eq!(rig.redials, ["a".parse().unwrap()]);
    assert_eq!(rig.orders(b), NOTHING);
    rig.redial_finds("a", Redial::Refused);
    assert_eq!(rig.orders(b), ["+1"]);
    let lost = MasterToClient::ExecutorUpdated {
        executor: ExecutorId(0),
        status: ExecutorStatus::Ended(ExitCause::WorkerLost),
    };
    assert_eq!(rig.client_hears(client)[..2], [lost, MasterToClient::WorkerRemoved("a".parse().unwrap())]);
    assert_eq!(rig.worker_states(), [WorkerState::Lost, WorkerState::Alive]);
    assert_eq!(rig.status(&app).cores, 1);
}

#[test]
fn a_silent_worker_is_lost_at_its_timeout_and_takes_work_again_once_its_strays_are_gone() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 1);
    let (app, _) = rig.submit(service(), 1);
    rig.add_worker("witness", 1);
    rig.ask(call::drain("witness", None)).unwrap();
    rig.workers.remove(&a);
    rig.pass(30 * SECOND - MILLISECOND);
    assert_eq!(rig.worker_states()[0], WorkerState::Alive);
    rig.pass(MILLISECOND);
    assert_eq!(rig.worker_states()[0], WorkerState::Lost);
    assert!(rig.closed.contains(&a));

    let a = rig.connect_worker(worker_running(worker("a", 1), vec![(&app, 0, RUNNING)]));
    assert_eq!(rig.orders(a), ["-0"]);
    rig.report(a, &app, 0, KILLED);
    assert_eq!(rig.orders(a), ["+1"]);
    assert_eq!(rig.worker_states()[0], WorkerState::Alive);
}

#[test]
fn a_worker_that_has_been_silent_for_half_its_timeout_gets_no_work_until_it_speaks() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 1);
    rig.workers.remove(&a);
    rig.pass(15 * SECOND);
    rig.submit(service(), 1);
    assert_eq!(rig.orders(a), NOTHING);
    rig.worker_says(a, WorkerToMaster::Heartbeat);
    assert_eq!(rig.orders(a), ["+0"]);
}

#[test]
fn a_master_that_wakes_from_a_freeze_blames_nobody() {
    let mut rig = Rig::new();
    rig.add_worker("a", 1);
    let (app, _) = rig.submit(tasks(), 1);
    rig.now = rig.now + 600 * SECOND;
    rig.settle();
    rig.pass(60 * SECOND);
    assert_eq!(rig.worker_states(), [WorkerState::Alive]);
    assert_eq!(rig.status(&app).state, ApplicationState::Running);
}

#[test]
fn a_worker_that_comes_back_is_sent_what_it_missed() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 5);
    let (app, _) = rig.submit(service(), 5);
    (0..3).for_each(|executor| rig.report(a, &app, executor, RUNNING));
    rig.disconnect(a);
    rig.redial_finds("a", Redial::Silent);
    let executors = vec![ExecutorId(1), ExecutorId(4)];
    rig.ask(call::kill_executors(&app, executors, true)).unwrap();

    // 0 runs on, 1 missed its kill, 2 has ended, 3 missed its launch, and 4 missed both.
    let a = rig
        .connect_worker(worker_running(worker("a", 5), vec![(&app, 0, RUNNING), (&app, 1, RUNNING), (&app, 2, DONE)]));
    assert_eq!(rig.orders(a), ["-1", "+3", "+5", "+6"]);
    let states: Vec<_> = rig.status(&app).executors.iter().map(|executor| executor.state.into_str()).collect();
    assert_eq!(states, ["running", "running", "exited", "launching", "killed", "launching", "launching"]);
}

#[test]
fn of_two_workers_with_one_address_the_one_that_answers_stays() {
    let mut rig = Rig::new();
    let impostor = rig.add_worker("a", 1);
    rig.connect_worker(worker_running(WorkerInfo { address: worker("a", 1).address, ..worker("b", 1) }, Vec::new()));
    assert_eq!(rig.redials.len(), 2);
    for dialled in ["a", "b"] {
        rig.redial_finds(dialled, Redial::Answered("b".parse().unwrap()));
    }
    assert!(matches!(rig.worker_hears(impostor).pop(), Some(MasterToWorker::RegisterWorkerFailed { .. })));
    assert_eq!(rig.worker_states(), [WorkerState::Lost, WorkerState::Alive]);
}

#[test]
fn a_drain_warns_task_executors_at_once_and_kills_everything_at_the_deadline() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 2);
    let ((job, client), (plain, _)) = (rig.submit(tasks(), 1), rig.submit(service(), 1));
    let b = rig.add_worker("b", 2);
    rig.worker_hears(a);
    rig.client_hears(client);

    assert_eq!(rig.ask(call::drain("a", Some(10 * SECOND))), Ok(()));
    let warning = MasterToClient::ExecutorUpdated {
        executor: ExecutorId(0),
        status: ExecutorStatus::Leaving(KillReason::Drained),
    };
    let news = MasterToClient::WorkerUpdated(Member { worker: worker("a", 2), draining: true });
    assert_eq!(rig.client_hears(client)[..2], [news, warning]);
    assert_eq!((rig.status(&job).held_executors, rig.status(&plain).held_executors), (2, 1));
    rig.pass(10 * SECOND - MILLISECOND);
    assert_eq!(rig.orders(a), NOTHING);
    rig.pass(MILLISECOND);
    assert_eq!(rig.orders(a), ["-0", "-0"]);
    assert_eq!(rig.orders(b), ["+1", "+1"]);
    assert_eq!(rig.worker_states(), [WorkerState::Draining, WorkerState::Alive]);
}

#[test]
fn a_drained_node_stays_so_through_restarts_of_the_master_and_of_its_worker() {
    let mut rig = Rig::new();
    rig.connect_worker(worker_running(WorkerInfo { id: "first".parse().unwrap(), ..worker("node", 1) }, Vec::new()));
    let refusal = rig.ask(call::drain("nod", None)).unwrap_err();
    assert!(refusal.message.contains("did you mean node?"), "{refusal}");
    rig.ask(call::drain("node", None)).unwrap();
    rig.restart();
    rig.redial_finds("first", Redial::Refused);

    let successor = WorkerInfo { id: "second".parse().unwrap(), ..worker("node", 1) };
    let successor = rig.connect_worker(worker_running(successor, Vec::new()));
    rig.submit(service(), 1);
    assert_eq!(rig.orders(successor), NOTHING);
    assert_eq!(rig.worker_states(), [WorkerState::Draining]);
    assert_eq!(rig.ask(call::undrain("second")).unwrap_err().kind, RefusalKind::Conflict);
    rig.ask(call::undrain("node")).unwrap();
    assert_eq!(rig.orders(successor), ["+0"]);
}

#[test]
fn a_worker_that_is_leaving_drains_alone() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 1);
    let neighbour =
        rig.connect_worker(worker_running(WorkerInfo { node: "a".to_owned(), ..worker("b", 1) }, Vec::new()));
    rig.worker_says(a, WorkerToMaster::Leaving { within: SECOND });
    rig.submit(service(), 2);
    assert_eq!((rig.orders(a), rig.orders(neighbour)), (vec![], vec!["+0".to_owned()]));
}

fn disk_full() -> WorkerToMaster {
    WorkerToMaster::DiskFull { problem: Some("cannot write /work".to_owned()) }
}

#[test]
fn a_worker_with_a_full_disk_keeps_its_work_and_gets_no_more_until_it_has_room() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 4);
    let (_, client) = rig.submit(tasks(), 1);
    rig.worker_hears(a);
    rig.client_hears(client);
    rig.worker_says(a, disk_full());
    let news = |draining| MasterToClient::WorkerUpdated(Member { worker: worker("a", 4), draining });
    assert_eq!(rig.client_hears(client), [news(true)]);
    let view = rig.overview().workers.remove(0);
    assert_eq!((view.state, view.disk_full.as_deref()), (WorkerState::Alive, Some("cannot write /work")));

    let ((plain, _), (job, _)) = (rig.submit(service(), 1), rig.submit(detached_tasks(), 0));
    assert_eq!(rig.orders(a), NOTHING);
    let why = rig.ask(call::why(&plain)).unwrap();
    let words = why.waiting[0].to_string();
    assert!(words.ends_with("1 worker has a full disk (on a: cannot write /work)") && !words.contains("drain"));
    let why = rig.ask(call::why(&job)).unwrap();
    assert!(why.lacks_driver.unwrap().to_string().ends_with("on a is full (cannot write /work)"));

    rig.worker_says(a, WorkerToMaster::DiskFull { problem: None });
    assert_eq!(rig.client_hears(client), [news(false)]);
    assert_eq!(rig.orders(a), ["+driver 0", "+0"]);
}

#[test]
fn a_full_disk_is_forgotten_at_each_registration() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 1);
    rig.worker_says(a, disk_full());
    rig.submit(service(), 1);
    let a = rig.add_worker("a", 1);
    assert_eq!(rig.orders(a), ["+0"]);
}

#[test]
fn launches_that_fail_on_a_full_disk_are_no_fault_of_the_application() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 1);
    let ((plain, _), (job, _)) = (rig.submit(service(), 1), rig.submit(detached_tasks(), 0));
    let state = ProcessState::ended(ExitCause::LaunchFailed("no space".to_owned()));
    for number in 0..20 {
        rig.worker_says(a, disk_full());
        rig.report(a, &plain, number, state.clone());
        let (app, epoch, state) = (job.clone(), Epoch(number), state.clone());
        rig.worker_says(a, WorkerToMaster::DriverStateChanged { app, epoch, state });
        rig.worker_hears(a);
        rig.worker_says(a, WorkerToMaster::DiskFull { problem: None });
        assert_eq!(rig.orders(a), [format!("+driver {}", number + 1), format!("+{}", number + 1)]);
    }
}
