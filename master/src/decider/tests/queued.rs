//! Detached jobs that wait as records, with no driver.

use hearth_common::view::waiting::{DriverWait, WaitReason};

use super::rig::*;

fn gang(rig: &mut Rig, size: u32) -> AppId {
    let mut demand = demand(ApplicationKind::Tasks, size);
    demand[0].together = size;
    let (submission, description) = (rig.number().to_string(), detached_tasks());
    let client = rig.connect_client(ClientToMaster::RegisterApplication {
        submission,
        description: Box::new(description),
        demand,
        stages: Vec::new(),
    });
    let MasterToClient::RegisteredApplication(registration) = rig.client_hears(client).remove(0) else { panic!() };
    registration.app
}

/// A worker of one core, and the service that holds it.
fn busy_worker(rig: &mut Rig) -> (PeerId, AppId) {
    let worker = rig.add_worker("a", 1);
    let (holder, _) = rig.submit(service(), 1);
    assert_eq!(rig.orders(worker), ["+0"]);
    (worker, holder)
}

#[test]
fn a_driver_starts_with_the_first_grant_however_long_that_takes() {
    let mut rig = Rig::new();
    let (a, holder) = busy_worker(&mut rig);
    let [first, second] = [3, 1].map(|total| rig.submit(detached_tasks(), total).0);
    rig.pass(600 * SECOND);
    assert_eq!(rig.orders(a), NOTHING);
    let why = rig.ask(call::why(&first)).unwrap();
    assert_eq!((why.lacks_driver, why.waiting[0].missing), (None, Some(3)));

    rig.kill(&holder);
    rig.report(a, &holder, 0, KILLED);
    assert_eq!(rig.orders(a), ["-0", "+driver 0", "+0"]);
    assert_eq!([first, second].map(|app| rig.status(&app).driver.is_some()), [true, false]);
}

#[test]
fn a_submission_its_grant_and_its_driver_share_one_commit() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 1);
    let commits = rig.commits;
    rig.submit(detached_tasks(), 1);
    assert_eq!(rig.orders(a), ["+driver 0", "+0"]);
    assert_eq!(rig.commits, commits + 1);
}

#[test]
fn the_demand_and_the_scale_survive_a_restart() {
    let mut rig = Rig::new();
    let (app, _) = rig.submit(detached_tasks(), 1);
    for executors in [0, 2] {
        rig.ask(call::scale(&app, executors)).unwrap();
        rig.restart();
        assert_eq!(rig.status(&app).target_executors, Some(executors));
    }
    let a = rig.add_worker("a", 4);
    assert_eq!(rig.orders(a), ["+driver 0", "+0", "+1"]);
}

#[test]
fn a_job_is_killed_and_resumed_with_no_process() {
    let mut rig = Rig::new();
    let (a, _) = busy_worker(&mut rig);
    let (app, _) = rig.submit(detached_tasks(), 3);
    rig.kill(&app);
    rig.ask(call::resume(&app, detached_tasks(), demand(ApplicationKind::Tasks, 1))).unwrap();
    rig.pass(60 * SECOND);
    assert_eq!(rig.orders(a), NOTHING);
    let b = rig.add_worker("b", 4);
    assert_eq!(rig.orders(a), NOTHING);
    assert_eq!(rig.orders(b), ["+driver 1", "+0"]);
}

#[test]
fn a_first_driver_joins_its_executor_though_another_worker_has_fewer() {
    let mut rig = Rig::new();
    let (a, _) = busy_worker(&mut rig);
    let b = rig.add_worker("b", 2);
    for _ in 0..2 {
        rig.submit(detached_tasks(), 1);
        assert_eq!(rig.orders(b), ["+driver 0", "+0"]);
    }
    assert_eq!(rig.orders(a), NOTHING);
}

#[test]
fn a_job_whose_driver_could_run_nowhere_takes_no_core_from_others() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 1);
    let workload = Workload::DetachedJob { nodes: ["b".to_owned()].into() };
    let (app, _) = rig.submit(ApplicationDescription { workload, ..tasks() }, 1);
    let (other, _) = rig.submit(service(), 1);
    rig.pass(60 * SECOND);
    assert_eq!(rig.orders(a), ["+0"]);
    assert_eq!([&app, &other].map(|app| rig.status(app).state), [ApplicationState::Waiting, ApplicationState::Running]);
    assert_eq!(rig.ask(call::why(&app)).unwrap().lacks_driver, Some(DriverWait::NoSuitableNode));

    let b = rig.add_worker("b", 1);
    assert_eq!(rig.orders(b), ["+driver 0", "+1"]);
}

#[test]
fn only_a_gang_that_can_never_fit_gets_a_driver_to_say_so() {
    let mut rig = Rig::new();
    let app = gang(&mut rig, 2);
    rig.pass(60 * SECOND);
    let (a, b) = (rig.add_worker("a", 1), rig.add_worker("b", 1));
    assert_eq!(rig.status(&app).held_executors, 2);

    let waiting = gang(&mut rig, 2);
    rig.pass(10 * SECOND);
    assert_eq!(rig.status(&waiting).driver, None);
    rig.orders(a);
    rig.disconnect(b);
    rig.redial_finds("b", Redial::Refused);
    rig.pass(4 * SECOND);
    assert_eq!(rig.status(&waiting).driver.map(|driver| driver.node), Some("a".to_owned()));
    let reasons = rig.ask(call::why(&waiting)).unwrap().waiting.remove(0).reasons;
    assert_eq!(reasons, [WaitReason::GangTooLarge { wanted: 2, capacity: 1 }]);
}

#[test]
fn a_job_that_loses_its_driver_before_any_grant_waits_on_without_one() {
    let mut rig = Rig::new();
    let (a, _) = busy_worker(&mut rig);
    let (app, _) = rig.submit(detached_tasks(), 0);
    let driver = rig.attach(&app, 0);
    rig.client_says(driver, ClientToMaster::RequestExecutors(demand(ApplicationKind::Tasks, 2)));
    rig.worker_says(a, WorkerToMaster::DriverStateChanged { app: app.clone(), epoch: Epoch(0), state: crashed() });
    rig.pass(60 * SECOND);
    let status = rig.status(&app);
    assert_eq!((status.driver, status.target_executors), (None, Some(2)));
}

#[test]
fn jobs_wait_while_a_workers_open_files_allow_no_more_drivers() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 8);
    rig.worker_says(a, WorkerToMaster::OpenFiles { limit: 16 });
    let jobs = [(); 4].map(|()| rig.submit(detached_tasks(), 1).0);
    rig.pass(SECOND);
    let held = |rig: &mut Rig| jobs.each_ref().map(|job| rig.status(job).held_executors);
    assert_eq!(held(&mut rig), [1, 1, 0, 0]);
    assert_eq!(rig.ask(call::why(&jobs[2])).unwrap().lacks_driver, Some(DriverWait::OpenFiles));

    rig.kill(&jobs[0]);
    assert_eq!(held(&mut rig), [1, 1, 1, 0]);
    let reasons = rig.ask(call::why(&jobs[2])).unwrap().waiting.remove(0).reasons;
    assert_eq!(reasons, [WaitReason::OpenFiles { node: "a".to_owned(), limit: 16 }]);
}

#[test]
fn a_burst_of_job_files_is_planned_a_few_at_a_time() {
    let mut rig = Rig::new();
    let workload = Workload::JobFile { kind: ApplicationKind::Tasks, nodes: [].into() };
    let description = ApplicationDescription::new("job", workload);
    let jobs = [(); 20].map(|()| rig.ask(call::register_job_file(description.clone(), "{}".into())).unwrap().id);
    let a = rig.add_worker("a", 1);
    assert_eq!(rig.orders(a).len(), 8);
    rig.ask(call::decline_planning(&jobs[0], Obstacle::Mistake("no such input".to_owned()))).unwrap();
    assert_eq!(rig.orders(a), ["+driver 0"]);
    assert_eq!(rig.ask(call::why(&jobs[19])).unwrap().lacks_driver, Some(DriverWait::Planning));
}
