use hearth_common::view::waiting::DriverWait;

use super::rig::*;

fn driver_wait(rig: &mut Rig, app: &AppId) -> Option<DriverWait> {
    let why = rig.ask(call::why(app)).unwrap();
    why.lacks_driver
}

fn report_driver(rig: &mut Rig, worker: PeerId, app: &AppId, epoch: u32, state: ProcessState) {
    rig.worker_says(worker, WorkerToMaster::DriverStateChanged { app: app.clone(), epoch: Epoch(epoch), state });
}

#[test]
fn drivers_spread_over_the_workers_and_take_no_cores() {
    let mut rig = Rig::new();
    let workers = [rig.add_worker("a", 2), rig.add_worker("b", 2)];
    (0..10).for_each(|_| _ = rig.submit(detached_tasks(), 0));
    assert_eq!(workers.map(|worker| rig.orders(worker).len()), [5, 5]);
    assert!(rig.overview().workers.iter().all(|worker| worker.cores_used == 0));
}

#[test]
fn a_driver_goes_to_an_excluded_node_only_if_no_other_qualifies() {
    let mut rig = Rig::new();
    let workers = [rig.add_worker("a", 2), rig.add_worker("b", 2)];
    let mut job = detached_tasks();
    job.constraints.excluded_nodes.insert("a".to_owned());
    (0..3).for_each(|_| _ = rig.submit(job.clone(), 0));
    assert_eq!(workers.map(|worker| rig.orders(worker).len()), [0, 3]);
    rig.submit(ApplicationDescription { workload: Workload::DetachedJob { nodes: ["a".to_owned()].into() }, ..job }, 0);
    assert_eq!(workers.map(|worker| rig.orders(worker).len()), [1, 0]);
}

#[test]
fn a_driver_waits_for_a_node_that_qualifies() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 1);
    let workload = Workload::DetachedJob { nodes: ["b".to_owned()].into() };
    let (app, _) = rig.submit(ApplicationDescription { workload, ..tasks() }, 0);
    rig.pass(60 * SECOND);
    assert_eq!(driver_wait(&mut rig, &app), Some(DriverWait::NoSuitableNode));
    let b = rig.add_worker("b", 1);
    assert_eq!((rig.orders(a), rig.orders(b)), (vec![], vec!["+driver 0".to_owned()]));
}

#[test]
fn a_job_waits_for_its_driver_until_that_asks_for_executors() {
    let mut rig = Rig::new();
    let (app, _) = rig.submit(detached_tasks(), 0);
    assert_eq!(driver_wait(&mut rig, &app), Some(DriverWait::NoWorkers));
    rig.add_worker("a", 1);
    let driver = rig.attach(&app, 0);
    assert_eq!(driver_wait(&mut rig, &app), Some(DriverWait::Starting));
    rig.client_says(driver, ClientToMaster::RequestExecutors(demand(ApplicationKind::Tasks, 1)));
    assert_eq!(driver_wait(&mut rig, &app), None);
}

#[test]
fn a_silent_driver_is_fenced_off_and_another_elsewhere_gets_its_executors() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 1);
    let (app, _) = rig.submit(detached_tasks(), 0);
    let old = rig.attach(&app, 0);
    rig.client_says(old, ClientToMaster::RequestExecutors(demand(ApplicationKind::Tasks, 1)));
    let b = rig.add_worker("b", 1);
    rig.clients.remove(&old);
    rig.pass(21 * SECOND);
    assert_eq!(rig.orders(a), ["+driver 0", "+0", "-driver 0"]);
    assert_eq!(rig.orders(b), ["+driver 1"]);
    assert!(matches!(rig.client_hears(old).pop(), Some(MasterToClient::Refused(_))));

    rig.client_says(old, ClientToMaster::UnregisterApplication(Outcome::Finished));
    let zombie = rig.attach(&app, 0);
    assert!(matches!(rig.client_hears(zombie)[..], [MasterToClient::Refused(_)]));
    let new = rig.attach(&app, 1);
    assert!(
        matches!(&rig.client_hears(new)[..], [MasterToClient::RegisteredApplication(it)] if it.executors.len() == 1)
    );
}

#[test]
fn a_drain_moves_a_driver_as_soon_as_another_worker_can_take_it() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 1);
    rig.submit(detached_tasks(), 0);
    rig.ask(call::drain("a", None)).unwrap();
    assert_eq!(rig.orders(a), ["+driver 0"]);
    let b = rig.add_worker("b", 1);
    assert_eq!((rig.orders(a), rig.orders(b)), (vec!["-driver 0".to_owned()], vec!["+driver 1".to_owned()]));

    rig.ask(call::undrain("a")).unwrap();
    rig.ask(call::drain("b", None)).unwrap();
    assert_eq!((rig.orders(a), rig.orders(b)), (vec!["+driver 2".to_owned()], vec!["-driver 1".to_owned()]));
}

#[test]
fn drivers_that_lived_long_do_not_add_up_to_a_failure() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 1);
    let (app, _) = rig.submit(detached_tasks(), 0);
    for epoch in 0..12 {
        rig.attach(&app, epoch);
        rig.pass(61 * SECOND);
        report_driver(&mut rig, a, &app, epoch, crashed());
        rig.pass(SECOND);
    }
    assert_eq!(rig.status(&app).error, None);
}

#[test]
fn a_suspended_client_keeps_its_job_for_the_patience_and_a_dead_one_for_the_lease() {
    let suspended = || {
        let mut rig = Rig::new();
        rig.add_worker("a", 1);
        let (app, client) = rig.submit(tasks(), 2);
        rig.clients.remove(&client);
        rig.pass(3_500 * SECOND);
        let b = rig.add_worker("b", 1);
        assert_eq!((rig.status(&app).state, rig.orders(b)), (ApplicationState::Running, vec![]));
        (rig, app, client)
    };
    let (mut rig, app, _) = suspended();
    rig.pass(100 * SECOND);
    assert_eq!(rig.status(&app).state, ApplicationState::Failed);

    let (mut rig, app, client) = suspended();
    rig.disconnect(client);
    rig.pass(20 * SECOND);
    assert_eq!(rig.status(&app).state, ApplicationState::Failed);

    let (mut rig, app, _) = suspended();
    rig.restart();
    rig.pass(600 * SECOND);
    rig.attach(&app, 0);
    rig.pass(4_000 * SECOND);
    assert_eq!(rig.status(&app).state, ApplicationState::Running);
}

#[test]
fn an_executor_that_leaves_a_silent_client_just_before_the_lease_ends_is_not_replaced() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 1);
    let (app, client) = rig.submit(tasks(), 1);
    assert_eq!(rig.orders(a).len(), 1);
    rig.clients.remove(&client);
    rig.pass(18 * SECOND);
    rig.report(a, &app, 0, ProcessState::ended(ExitCause::Killed(KillReason::Released)));
    assert_eq!(rig.status(&app).held_executors, 0);
    assert_eq!(driver_wait(&mut rig, &app), Some(DriverWait::Suspended));
}

#[test]
fn a_driver_survives_a_restart_of_the_master_but_not_the_loss_of_its_worker() {
    let mut rig = Rig::new();
    rig.add_worker("a", 1);
    let (app, _) = rig.submit(detached_tasks(), 0);
    rig.restart();
    let drivers = vec![(app.clone(), Epoch(0), RUNNING)];
    let back = WorkerToMaster::RegisterWorker {
        worker: Box::new(worker("a", 1)),
        executors: vec![],
        drivers,
        applications: vec![],
    };
    let (a, b) = (rig.connect_worker(back), rig.add_worker("b", 1));
    assert_eq!((rig.orders(a).len(), rig.status(&app).driver.unwrap().pid), (0, Some(7)));

    rig.disconnect(a);
    rig.redial_finds("a", Redial::Refused);
    assert_eq!(rig.orders(b), ["+driver 1"]);
}

#[test]
fn ten_drivers_that_fail_with_no_task_finished_fail_the_application() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 1);
    let (app, _) = rig.submit(detached_tasks(), 0);
    for epoch in 0..10 {
        assert_eq!(rig.orders(a).last(), Some(&format!("+driver {epoch}")));
        report_driver(&mut rig, a, &app, epoch, crashed());
        rig.pass(10 * SECOND);
    }
    assert_eq!(rig.status(&app).error.unwrap(), "10 drivers failed in a row, the last: exit status 1: no licence");
}

#[test]
fn the_driver_of_a_killed_application_has_a_lease_in_which_to_exit() {
    for (exits, orders) in [(true, &[][..]), (false, &["-driver 0"])] {
        let mut rig = Rig::new();
        let a = rig.add_worker("a", 1);
        let (app, _) = rig.submit(detached_tasks(), 0);
        rig.kill(&app);
        assert_eq!(rig.orders(a), ["+driver 0"]);
        if exits {
            report_driver(&mut rig, a, &app, 0, DONE);
        }
        rig.pass(20 * SECOND);
        assert_eq!(rig.orders(a), orders);
    }
}

fn job_file(rig: &mut Rig, kind: ApplicationKind) -> AppId {
    let description = ApplicationDescription::new("job", Workload::JobFile { kind, nodes: [].into() });
    rig.ask(call::register_job_file(description, "{}".into())).unwrap().id
}

fn register_plan(rig: &mut Rig, app: &AppId, description: ApplicationDescription, total: u32) {
    let (submission, demand) = (app.to_string(), demand(description.workload.kind(), total));
    rig.connect_client(ClientToMaster::RegisterApplication {
        submission,
        description: Box::new(description),
        demand,
        stages: Vec::new(),
    });
}

#[test]
fn a_job_file_is_planned_where_its_folder_is_however_long_that_takes() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 1);
    let app = job_file(&mut rig, ApplicationKind::Tasks);
    let b = rig.add_worker("b", 1);
    assert_eq!(rig.orders(a), ["+driver 0"]);
    rig.ask(call::decline_planning(&app, Obstacle::FilesMayBeOn(["b".to_owned()].into()))).unwrap();
    report_driver(&mut rig, a, &app, 0, DONE);
    report_driver(&mut rig, b, &app, 1, RUNNING);
    rig.pass(600 * SECOND);
    assert_eq!(rig.orders(b), ["+driver 1"]);
    assert_eq!(driver_wait(&mut rig, &app), Some(DriverWait::Planning));

    let planned =
        ApplicationDescription { workload: Workload::DetachedJob { nodes: ["b".to_owned()].into() }, ..tasks() };
    for _repeat in 0..2 {
        register_plan(&mut rig, &app, planned.clone(), 0);
    }
    assert_eq!(rig.orders(b), ["+driver 2"]);
    assert_eq!(rig.overview().applications.len(), 1);
    assert_eq!(rig.ask(call::description(&app)), Ok(planned.into()));
}

#[test]
fn a_job_file_of_a_service_keeps_the_scale_that_it_was_given_before_it_was_planned() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 4);
    let app = job_file(&mut rig, ApplicationKind::Service);
    rig.ask(call::scale(&app, 2)).unwrap();
    register_plan(&mut rig, &app, service(), 1);
    assert_eq!(rig.orders(a), ["+driver 0", "+0", "+1"]);
}

#[test]
fn a_job_file_with_a_mistake_fails_and_cannot_be_resumed() {
    let mut rig = Rig::new();
    let app = job_file(&mut rig, ApplicationKind::Tasks);
    rig.ask(call::decline_planning(&app, Obstacle::Mistake("no such input".to_owned()))).unwrap();
    assert_eq!(rig.status(&app).error.unwrap(), "no such input");
    assert!(rig.ask(call::resume(&app, tasks(), Vec::new())).unwrap_err().message.contains("never planned"));
}
