use hearth_common::model::history::{AttemptState, Event, StageProgress, StageState};

use super::rig::*;
use crate::records::Content;
use crate::store::samples::{attempt, planned};

fn finished(tasks: std::ops::Range<u32>) -> ClientToMaster {
    let first = tasks.start.into();
    let events = tasks.map(|index| Event::Attempt(attempt(index, 0, AttemptState::Finished))).collect();
    ClientToMaster::RecordEvents { first, events }
}

fn stored_tasks(rig: &mut Rig, app: &AppId) -> usize {
    let records = rig.ask(call::task_records(app, None)).unwrap();
    records.len()
}

fn listed_attempts(rig: &mut Rig, app: &AppId) -> usize {
    let request = call::tasks(app, TaskFilter::default(), None, MAX_PAGE);
    let attempts = rig.ask(request).unwrap();
    attempts.len()
}

#[test]
fn nothing_is_acknowledged_or_launched_before_it_is_stored() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 1);
    rig.set_disk(Disk::Slow);
    let client = rig.apply(tasks(), 1);
    rig.pass(60 * SECOND);
    assert_eq!((rig.client_hears(client), rig.orders(a)), (vec![], vec![]));
    rig.set_disk(Disk::Working);
    assert!(matches!(
        rig.client_hears(client)[..],
        [MasterToClient::RegisteredApplication(_), MasterToClient::ExecutorAdded(_)]
    ));
    assert_eq!(rig.orders(a), ["+0"]);
}

#[test]
fn the_overview_does_not_wait_for_the_disk() {
    let mut rig = Rig::new();
    rig.add_worker("a", 1);
    rig.set_disk(Disk::Slow);
    rig.apply(tasks(), 1);
    assert_eq!(rig.overview().workers[0].cores_used, 1);
}

#[test]
fn a_job_of_one_task_waits_for_two_commits() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 1);
    let (app, client) = rig.submit(tasks(), 1);
    rig.report(a, &app, 0, RUNNING);
    rig.client_says(client, finished(0..1));
    rig.client_says(client, ClientToMaster::UnregisterApplication(Outcome::Finished));
    assert!(rig.client_hears(client).contains(&MasterToClient::ApplicationRemoved(Outcome::Finished)));
    assert_eq!((rig.commits, stored_tasks(&mut rig, &app)), (2, 1));
}

#[test]
fn the_end_of_a_finished_jobs_executor_waits_for_a_reason_to_commit() {
    let triggers: [fn(&mut Rig, &AppId, PeerId); 4] = [
        |rig, _, _| _ = rig.submit(tasks(), 0),
        |rig, app, _| _ = listed_attempts(rig, app),
        |rig, _, worker| rig.worker_says(worker, WorkerToMaster::Leaving { within: SECOND }),
        |rig, _, _| rig.pass(25 * MILLISECOND),
    ];
    for trigger in triggers {
        let mut rig = Rig::new();
        let a = rig.add_worker("a", 1);
        let (app, client) = rig.submit(tasks(), 1);
        rig.client_says(client, ClientToMaster::UnregisterApplication(Outcome::Finished));
        let is_acknowledged =
            |rig: &mut Rig| rig.worker_hears(a).iter().any(|it| matches!(it, MasterToWorker::ExecutorEndStored { .. }));
        rig.report(a, &app, 0, ProcessState::ended(ExitCause::Done));
        assert_eq!((rig.commits, is_acknowledged(&mut rig)), (2, false));
        trigger(&mut rig, &app, a);
        assert_eq!((rig.commits, is_acknowledged(&mut rig)), (3, true));
    }
}

#[test]
fn events_share_a_commit_soon_and_repeats_after_a_restart_count_once() {
    let mut rig = Rig::new();
    let (app, client) = rig.submit(tasks(), 0);
    rig.client_says(client, finished(0..2));
    rig.pass(20 * MILLISECOND);
    rig.client_says(client, finished(2..3));
    rig.pass(5 * MILLISECOND);
    assert_eq!(rig.client_hears(client), [MasterToClient::EventsStored { count: 3 }]);

    rig.client_says(client, finished(3..5));
    rig.restart();
    let client = rig.attach(&app, 0);
    assert!(
        matches!(&rig.client_hears(client)[..], [MasterToClient::RegisteredApplication(it)] if it.events_stored == 3)
    );
    rig.client_says(client, finished(1..6));
    rig.client_says(client, finished(2..4));
    rig.pass(25 * MILLISECOND);
    assert_eq!(rig.client_hears(client), [MasterToClient::EventsStored { count: 6 }]);
    assert_eq!((stored_tasks(&mut rig, &app), rig.decider.metrics().attempts[&AttemptState::Finished]), (6, 3));
}

#[test]
fn a_restart_disturbs_no_executor_and_drops_the_workers_that_stay_silent() {
    let mut rig = Rig::new();
    let (a, _) = (rig.add_worker("a", 2), rig.add_worker("b", 1));
    let (app, _) = rig.submit(service(), 2);
    assert_eq!(rig.orders(a), ["+0"]);
    rig.restart();
    assert_eq!(rig.redials.len(), 2);

    let stranger = "unknown".parse().unwrap();
    let a = rig.connect_worker(worker_running(worker("a", 2), vec![(&app, 0, RUNNING), (&stranger, 9, RUNNING)]));
    assert_eq!(rig.orders(a), ["-9"]);
    rig.report(a, &stranger, 9, KILLED);
    rig.pass(29 * SECOND);
    assert_eq!(rig.orders(a), NOTHING);
    rig.pass(SECOND);
    assert_eq!(rig.orders(a), ["+2"]);
    assert_eq!(rig.worker_states(), [WorkerState::Alive, WorkerState::Lost]);
}

#[test]
fn a_full_disk_refuses_new_applications_and_harms_no_running_one() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 4);
    let (app, client) = rig.submit(tasks(), 1);
    rig.set_disk(Disk::Full);
    // The first finds out by failing, and the second is turned away at the door.
    for newcomer in [rig.apply(service(), 1), rig.apply(tasks(), 1)] {
        let [MasterToClient::Refused(refusal)] = &rig.client_hears(newcomer)[..] else { panic!() };
        assert_eq!(refusal.message, "the master takes no new applications for now: the disk is full");
    }
    rig.client_says(client, ClientToMaster::RequestExecutors(demand(ApplicationKind::Tasks, 2)));
    assert_eq!(rig.orders(a), ["+0", "-0", "+1"], "the refused service never started");
    rig.client_says(client, finished(0..5));
    rig.pass(5 * SECOND);
    rig.client_says(client, ClientToMaster::UnregisterApplication(Outcome::Finished));
    let heard = rig.client_hears(client);
    assert_eq!(heard.last(), Some(&MasterToClient::ApplicationRemoved(Outcome::Finished)));
    assert!(heard.contains(&MasterToClient::EventsStored { count: 5 }));
    assert_eq!((stored_tasks(&mut rig, &app), listed_attempts(&mut rig, &app)), (5, 0));

    rig.set_disk(Disk::Working);
    rig.pass(SECOND);
    rig.submit(service(), 1);
    rig.restart();
    assert_eq!((rig.status(&app).state, stored_tasks(&mut rig, &app)), (ApplicationState::Finished, 5));
    assert_eq!(listed_attempts(&mut rig, &app), 5);
}

#[test]
fn events_cannot_pile_up_behind_a_slow_or_a_full_disk() {
    let mut rig = Rig::new();
    let (app, client) = rig.submit(tasks(), 0);
    rig.set_disk(Disk::Slow);
    rig.client_says(client, finished(0..10_000));
    assert!(!rig.decider.is_congested(), "they have gone to the store");
    rig.client_says(client, finished(10_000..20_000));
    assert!(rig.decider.is_congested());

    rig.set_disk(Disk::Full);
    assert!(!rig.decider.is_congested(), "a job must not wait for a disk that stays full");
    rig.client_says(client, finished(20_000..30_000));
    rig.pass(SECOND);
    assert_eq!(rig.decider.take_remainder().history.rows(), 20_000);
    let last = call::task_records(app, Some((StageId(0), 29_998)));
    assert_eq!(rig.ask(last).unwrap().len(), 1, "no fact gives way");
}

#[test]
fn a_failed_write_releases_nothing_and_the_wait_ends_no_application() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 4);
    let (app, client) = rig.submit(tasks(), 0);
    let (detached, _) = rig.submit(detached_tasks(), 0);
    rig.worker_hears(a);
    rig.set_disk(Disk::Broken);
    rig.client_says(client, ClientToMaster::RequestExecutors(demand(ApplicationKind::Tasks, 1)));
    rig.worker_says(a, WorkerToMaster::DriverStateChanged { app: detached, epoch: Epoch(0), state: KILLED });
    rig.pass(600 * SECOND);
    assert_eq!((rig.worker_hears(a), rig.client_hears(client)), (vec![], vec![]));
    let refusal = rig.ask(call::end(&app, Outcome::Killed)).unwrap_err();
    assert_eq!(refusal.message, "the master takes no requests for now: the disk is full");
    assert!(rig.overview().applications.iter().all(|app| !app.state.is_over()));

    rig.set_disk(Disk::Working);
    rig.pass(SECOND);
    assert_eq!(rig.orders(a), ["+0", "-driver 0", "+driver 1"]);
}

#[test]
fn the_counts_of_tasks_stay_true_when_a_master_dies_with_history_unstored() {
    let mut rig = Rig::new();
    let (app, client) = rig.submit(tasks(), 0);
    rig.set_disk(Disk::Full);
    let progress = StageProgress { state: StageState::Finished, running: 0, finished: 3, failed: 0 };
    let events = vec![planned(3), Event::StageChanged { stage: StageId(0), progress }];
    rig.client_says(client, finished(0..3));
    rig.client_says(client, ClientToMaster::RecordEvents { first: 3, events });
    rig.client_says(client, ClientToMaster::UnregisterApplication(Outcome::Finished));
    rig.restart();
    let status = rig.status(&app);
    assert_eq!((status.state, status.tasks.total, status.tasks.finished), (ApplicationState::Finished, 3, 3));
    assert_eq!((stored_tasks(&mut rig, &app), listed_attempts(&mut rig, &app)), (3, 0));
}

#[test]
fn a_job_keeps_its_environment_only_while_it_can_be_resumed() {
    for (outcome, is_kept) in [(Outcome::Finished, false), (Outcome::Killed, true), (Outcome::ClientLost, true)] {
        let mut rig = Rig::new();
        let client = PeerId(rig.number());
        let upload = |kind, text: &'static str| (kind, Content::Inline(text.into()));
        rig.decider.handle_uploads(client, vec![upload(Attachment::Plan, "{}"), upload(Attachment::Environment, "x")]);
        let (submission, description) = ("s".to_owned(), tasks());
        rig.client_says(
            client,
            ClientToMaster::RegisterApplication {
                submission,
                description: Box::new(description),
                demand: vec![],
                stages: vec![],
            },
        );
        rig.client_says(client, ClientToMaster::UnregisterApplication(outcome));
        let app = rig.status(&"job").id;
        let has = |kind| rig.database.attachment(&app, kind).unwrap().is_some();
        assert_eq!((has(Attachment::Plan), has(Attachment::Environment)), (true, is_kept));
    }
}

#[test]
fn a_spec_is_written_once() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 1);
    let (app, client) = rig.submit(tasks(), 1);
    rig.decider.handle_client(
        client,
        &rig.caller,
        ClientToMaster::RequestExecutors(demand(ApplicationKind::Tasks, 2)),
        rig.now,
    );
    rig.decider.handle_client(client, &rig.caller, finished(0..1), rig.now);
    let report = WorkerToMaster::ExecutorStateChanged { app: app.clone(), executor: ExecutorId(0), state: DONE };
    rig.decider.handle_worker(a, report, rig.now);
    let facts = rig.decider.take_remainder().facts.applications.remove(&app).unwrap();
    assert!(facts.spec.is_none() && facts.status.is_some());
}
