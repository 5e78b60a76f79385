use std::time::Duration;

use hearth_common::model::constraints::Constraints;
use hearth_common::model::resources::Resources;

use super::rig::*;
use crate::records::RECENT_APPLICATIONS;
use crate::scheduler::{Limit, Limits, PreemptAfter, QueueConfig, QueueRules};

#[test]
fn a_bad_registration_is_refused_with_the_cause() {
    let (job, one) = (tasks(), demand(ApplicationKind::Tasks, 1));
    let shaped = |resources| {
        vec![ExecutorDemand::new(Profile { sizing: Sizing::Fixed(resources), ..one[0].profile.clone() }, 1.into())]
    };
    let command = |argument: &str| {
        let program = Program::Service(ServiceCommand { arguments: vec![argument.into()], ..Default::default() });
        vec![ExecutorDemand::new(Profile { program, ..one[0].profile.clone() }, 1.into())]
    };
    let requiring = |key: &str, values: &[&str]| {
        let require = [(key.to_owned(), values.iter().map(|value| value.to_string()).collect())].into();
        Constraints { require, ..Constraints::default() }
    };
    let constrained = |constraints| ApplicationDescription { constraints, ..job.clone() };
    let badly_required = Profile { constraints: requiring("a b", &["c"]), ..one[0].profile.clone() };
    let gpus = [("gpu".to_owned(), "1.5".parse().unwrap())].into();
    let cases = [
        (constrained(requiring("disk", &[])), one.clone(), "1 to 256 values"),
        (constrained(requiring("disk", &["a\nb"])), one.clone(), "no control character"),
        (constrained(Constraints { per_node: Some(0), ..Constraints::default() }), one.clone(), "at least 1"),
        (job.clone(), vec![ExecutorDemand::new(badly_required, 1.into())], "a label's key"),
        (job.clone(), shaped(Resources { named: gpus, ..Resources::new(1, 0) }), "neither whole nor below 1"),
        (ApplicationDescription { name: "n".repeat(257), ..job.clone() }, one.clone(), "name must be"),
        (ApplicationDescription { queue: Some("nope".to_owned()), ..job.clone() }, one.clone(), "default"),
        (ApplicationDescription { total_cores: Some(0), ..job.clone() }, one.clone(), "0 cores"),
        (ApplicationDescription { ships_files: true, ..job.clone() }, one.clone(), "malformed"),
        (job.clone(), shaped(Resources::new(0, 0)), "must have 1 to"),
        (
            job.clone(),
            shaped(Resources { named: [("a=b".to_owned(), 1.into())].into(), ..Resources::new(1, 0) }),
            "name",
        ),
        (job, vec![one[0].clone(); 1_025], "1024 shapes"),
        (service(), one.clone(), "needs a command"),
        (service(), command("a\0b"), "NUL"),
        (service(), command(&"a".repeat(3 << 20)), "over 2m"),
    ];
    let mut rig = Rig::new();
    for (description, demand, expected) in cases {
        let peer = rig.connect_client(ClientToMaster::RegisterApplication {
            submission: "s".to_owned(),
            description: Box::new(description),
            demand,
            stages: Vec::new(),
        });
        let [MasterToClient::Refused(refusal)] = &rig.client_hears(peer)[..] else { panic!("{expected}") };
        assert!(refusal.message.contains(expected), "{refusal}");
    }
    assert_eq!(rig.overview().applications, []);
}

#[test]
fn a_repeated_registration_finds_the_same_application_even_after_a_restart() {
    let mut rig = Rig::new();
    let registration = ClientToMaster::RegisterApplication {
        submission: "s".to_owned(),
        description: Box::new(tasks()),
        demand: Vec::new(),
        stages: Vec::new(),
    };
    let first = rig.connect_client(registration.clone());
    rig.restart();
    let second = rig.connect_client(registration);
    assert_eq!(rig.client_hears(first), rig.client_hears(second));
    assert_eq!(rig.overview().applications.len(), 1);
}

#[test]
fn a_dropped_client_has_a_lease_in_which_to_come_back() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 1);
    let (app, client) = rig.submit(tasks(), 1);
    rig.disconnect(client);
    rig.report(a, &app, 0, RUNNING);
    rig.pass(19 * SECOND);
    let client = rig.attach(&app, 0);
    let [MasterToClient::RegisteredApplication(state)] = &rig.client_hears(client)[..] else { panic!() };
    assert_eq!((state.workers.len(), &state.executors[0].status), (1, &ExecutorStatus::Running));

    rig.disconnect(client);
    rig.worker_hears(a);
    rig.pass(20 * SECOND);
    let reason = KillReason::ApplicationEnded;
    let kill = MasterToWorker::KillExecutor { app: app.clone(), executor: ExecutorId(0), reason };
    assert_eq!(rig.worker_hears(a), [kill, MasterToWorker::ReleaseApplication { app: app.clone() }]);
    let late = rig.attach(&app, 0);
    assert_eq!(rig.client_hears(late), [MasterToClient::ApplicationRemoved(Outcome::ClientLost)]);
}

#[test]
fn the_time_limit_counts_from_the_first_executor_and_through_a_restart() {
    let mut rig = Rig::new();
    let (app, _) = rig.submit(ApplicationDescription { time_limit: Some(10 * SECOND), ..service() }, 1);
    rig.pass(60 * SECOND);
    rig.add_worker("a", 1);
    rig.pass(5 * SECOND);
    rig.restart();
    let wait = rig.request(call::watch("job", u64::MAX, Duration::MAX, false));
    rig.pass(5 * SECOND - MILLISECOND);
    assert_eq!(rig.status(&app).state, ApplicationState::Running);
    rig.pass(MILLISECOND);
    let ended = application(rig.answers.remove(&wait).unwrap());
    assert_eq!((ended.state, ended.error.unwrap().as_str()), (ApplicationState::Failed, "timed out after 10s"));
}

#[test]
fn a_client_hears_at_once_of_a_hopeless_wait_and_after_a_while_of_another() {
    let mut rig = Rig::new();
    let reasons = |rig: &mut Rig, client| -> Vec<usize> {
        let explanation = |message| if let MasterToClient::Waiting(all) = message { Some(all.len()) } else { None };
        rig.client_hears(client).into_iter().filter_map(explanation).collect()
    };
    let (_, first) = rig.submit(tasks(), 1);
    assert_eq!(reasons(&mut rig, first), [1]);
    rig.add_worker("a", 1);
    assert_eq!(reasons(&mut rig, first), [0]);

    let (_, second) = rig.submit(tasks(), 1);
    assert_eq!(reasons(&mut rig, second), [0; 0]);
    rig.pass(10 * SECOND);
    assert_eq!(reasons(&mut rig, second), [1]);
}

#[test]
fn a_scaled_task_application_cannot_ask_for_more() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 8);
    let (app, client) = rig.submit(tasks(), 1);
    rig.ask(call::scale(&app, 2)).unwrap();
    assert!(rig.client_hears(client).contains(&MasterToClient::Scaled { executors: 2 }));
    rig.client_says(client, ClientToMaster::RequestExecutors(demand(ApplicationKind::Tasks, 8)));
    assert_eq!(rig.orders(a), ["+0", "+1"]);
    let why = rig.ask(call::why(&app)).unwrap();
    assert!(why.waiting[0].to_string().ends_with("it was scaled to 2 executors"), "{why:?}");
}

#[test]
fn a_preempted_executor_is_warned_and_killed_after_the_grace_even_across_a_restart() {
    let mut rig = Rig::new();
    let min = Limits([(hearth_common::model::resources::ResourceKind::Cores, Limit::Amount(1))].into());
    let urgent = QueueRules { min, preempt_after: PreemptAfter::both(Some(SECOND)), ..QueueRules::default() };
    rig.decider.set_queues(QueueConfig::new([("urgent".to_owned(), urgent)]));
    let a = rig.add_worker("a", 2);
    let (victim, _) = rig.submit(service(), 2);
    rig.submit(ApplicationDescription { queue: Some("urgent".to_owned()), ..service() }, 1);
    rig.worker_hears(a);
    rig.pass(2 * SECOND);
    assert_eq!(rig.status(&victim).executors[1].kill_reason, Some(KillReason::Preempted));
    assert_eq!((rig.orders(a).len(), rig.decider.metrics().preemptions), (0, 1));

    rig.restart();
    let a = rig.connect_worker(worker_running(worker("a", 2), vec![(&victim, 0, RUNNING), (&victim, 1, RUNNING)]));
    assert_eq!(rig.orders(a), NOTHING);
    rig.pass(5 * SECOND);
    assert_eq!(rig.orders(a), ["-1"]);
}

#[test]
fn old_applications_leave_memory_and_are_still_found_and_resumed() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 1);
    let mut ids = Vec::new();
    for number in 0..RECENT_APPLICATIONS + 20 {
        let (app, client) = rig.submit(ApplicationDescription { name: format!("job{}", number / 2), ..tasks() }, 1);
        rig.client_says(client, ClientToMaster::UnregisterApplication(Outcome::Killed));
        rig.disconnect(client);
        rig.report(a, &app, 0, KILLED);
        rig.now = rig.now + MILLISECOND;
        ids.push(app);
    }
    assert_eq!(rig.decider.applications.iter().count(), RECENT_APPLICATIONS);
    assert_eq!(rig.overview().applications.last().unwrap().id, *ids.last().unwrap());
    assert_eq!(rig.status(&"job0").id, ids[1]);
    assert_eq!(rig.status(&ids[0]).executors.len(), 1);
    let page = rig
        .ask(call::applications(
            ApplicationFilter { state: Some(ApplicationState::Killed), ..Default::default() },
            146,
            5,
        ))
        .unwrap();
    assert_eq!(page.iter().map(|app| &app.id).collect::<Vec<_>>(), [&ids[1], &ids[0]]);

    let resumed = rig.ask(call::resume(&ids[0], tasks(), Vec::new()));
    assert_eq!(resumed, Ok(Epoch(1)));
    rig.decider.handle_expired(ids[..2].to_vec());
    assert_eq!(rig.status(&ids[0]).state, ApplicationState::Waiting);
    assert_eq!(rig.ask(call::why(&ids[1])).unwrap_err().kind, RefusalKind::NotFound);
}

#[test]
fn resuming_goes_on_with_the_executor_ids_and_shuts_out_the_old_client() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 2);
    let (app, old) = rig.submit(tasks(), 1);
    let resume = call::resume(&app, tasks(), Vec::new());
    assert!(rig.ask(resume.clone()).unwrap_err().message.contains("has not ended"));
    rig.kill(&app);
    rig.ask(resume.clone()).unwrap();
    assert!(matches!(rig.client_hears(old).pop(), Some(MasterToClient::Refused(_))));

    let new = rig.attach(&app, 1);
    rig.client_says(new, ClientToMaster::RequestExecutors(demand(ApplicationKind::Tasks, 1)));
    assert_eq!(rig.orders(a), ["+0", "-0", "+1"]);
    rig.report(a, &app, 0, KILLED);
    rig.client_says(new, ClientToMaster::UnregisterApplication(Outcome::Finished));
    assert_eq!(rig.client_hears(new).len(), 3, "it registered, got executor 1 and ended");
    assert!(rig.ask(resume).unwrap_err().message.contains("has finished"));
}

#[test]
fn the_log_of_an_executor_long_gone_is_sought_on_its_node() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 1);
    let (app, _) = rig.submit(service(), 150);
    (0..150).for_each(|executor| rig.report(a, &app, executor, DONE));
    assert_eq!(rig.status(&app).executors.len(), 100);
    rig.disconnect(a);
    rig.redial_finds("a", Redial::Refused);
    rig.connect_worker(worker_running(WorkerInfo { node: "a".to_owned(), ..worker("b", 1) }, Vec::new()));

    let locate = |executor| call::locate_log(&app, LogId::Executor(ExecutorId(executor)));
    let source = LogSource { node: "a".to_owned(), holders: vec![worker("b", 1).address] };
    assert_eq!(rig.ask(locate(0)), Ok(source));
    assert_eq!(rig.ask(locate(150)).unwrap_err().kind, RefusalKind::NotFound);
}

#[test]
fn a_request_can_kill_a_job_but_not_say_how_it_went() {
    let mut rig = Rig::new();
    let (app, _) = rig.submit(tasks(), 0);
    let refusal = rig.ask(call::end(&app, Outcome::Finished)).unwrap_err();
    assert!(refusal.message.ends_with("is a job, which ends by itself: use `kill`"), "{refusal}");
    assert_eq!(rig.status(&app).state, ApplicationState::Waiting);
}
