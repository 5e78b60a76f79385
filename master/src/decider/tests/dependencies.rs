//! Applications that are held for others.

use hearth_common::model::dependency::Dependency;
use hearth_common::view::waiting::WaitReason;

use super::rig::*;
use crate::records::RECENT_APPLICATIONS;

fn after(app: &impl ToString, must_succeed: bool) -> ApplicationDescription {
    ApplicationDescription { after: vec![Dependency { app: app.to_string(), must_succeed }], ..service() }
}

fn register(rig: &mut Rig, description: ApplicationDescription) -> AppId {
    rig.ask(call::register(description, demand(ApplicationKind::Service, 1))).unwrap().id
}

#[test]
fn each_end_of_a_dependency_starts_or_fails_what_waits_for_it() {
    use ApplicationState::{Failed, Running};
    let failed = Outcome::Failed("no".to_owned());
    let cases = [
        (Outcome::Finished, true, Running),
        (Outcome::Finished, false, Running),
        (failed.clone(), true, Failed),
        (failed, false, Running),
        (Outcome::Killed, true, Failed),
        (Outcome::Killed, false, Running),
    ];
    for (outcome, must_succeed, expected) in cases {
        let mut rig = Rig::new();
        let first = register(&mut rig, service());
        let early = register(&mut rig, after(&first, must_succeed));
        rig.restart();
        rig.add_worker("a", 4);
        assert_eq!(rig.status(&early).held_executors, 0);
        let why = rig.ask(call::why(&early)).unwrap().waiting;
        assert_eq!(why[0].reasons, [WaitReason::After { dependencies: after(&first, must_succeed).after }]);

        rig.ask(call::end(&first, outcome.clone())).unwrap();
        let late = register(&mut rig, after(&first, must_succeed));
        assert_eq!([early, late].map(|app| rig.status(&app).state), [expected; 2], "{outcome}, {must_succeed}");
    }
}

#[test]
fn a_failure_runs_down_a_chain_and_the_store_remembers_it() {
    let mut rig = Rig::new();
    let mut chain = vec![register(&mut rig, service())];
    for link in 0..RECENT_APPLICATIONS + 5 {
        chain.push(register(&mut rig, after(&chain[link], true)));
    }
    rig.kill(&chain[0]);
    let last = rig.status(chain.last().unwrap());
    assert_eq!(last.error.unwrap(), format!("it never started, because {} failed", chain[chain.len() - 2]));

    rig.add_worker("a", 4);
    for (dependency, must_succeed, error) in [
        (chain[0].to_string(), false, None),
        (chain[0].to_string(), true, Some(format!("{} was killed", chain[0]))),
        ("job".to_owned(), false, Some("the master has no record of job".to_owned())),
    ] {
        let app = register(&mut rig, after(&dependency, must_succeed));
        let view = rig.status(&app);
        assert_eq!(view.held_executors, u32::from(error.is_none()));
        assert_eq!(view.error, error.map(|cause| format!("it never started, because {cause}")));
    }
}

#[test]
fn a_job_file_is_planned_only_once_its_dependencies_are_met() {
    let mut rig = Rig::new();
    let worker = rig.add_worker("a", 1);
    let first = register(&mut rig, service());
    let workload = Workload::JobFile { kind: ApplicationKind::Tasks, nodes: [].into() };
    let description = ApplicationDescription { workload, ..after(&first, true) };
    rig.ask(call::register_job_file(description, "{}".into())).unwrap();
    rig.pass(5 * SECOND);
    assert_eq!(rig.orders(worker), ["+0"]);
    rig.report(worker, &first, 0, DONE);
    assert_eq!(rig.orders(worker), ["+driver 0"]);
}

#[test]
fn a_new_time_limit_counts_from_the_start_and_outlives_the_master() {
    let limit = |seconds| Amendment { time_limit: Some(SECOND * seconds), ..Amendment::default() };
    for (seconds, ends_at) in [(0, None), (1, Some(2)), (8, Some(8))] {
        let mut rig = Rig::new();
        rig.add_worker("a", 1);
        let app = register(&mut rig, ApplicationDescription { time_limit: Some(4 * SECOND), ..service() });
        rig.pass(2 * SECOND);
        rig.ask(call::update(&app, limit(seconds))).unwrap();
        rig.restart();
        let ended = (2..12).find(|_| {
            let is_over = rig.status(&app).state.is_over();
            rig.pass(SECOND);
            is_over
        });
        assert_eq!(ended, ends_at, "{seconds}");
    }
}
