//! The overview's problems, and its oldest wait.

use hearth_common::model::dependency::Dependency;
use hearth_common::view::problems::ProblemKind;

use super::rig::*;

fn oldest_wait(rig: &mut Rig) -> Option<(AppId, f64)> {
    rig.overview().oldest_wait.map(|wait| (wait.application, wait.seconds))
}

fn register(rig: &mut Rig, description: ApplicationDescription, executors: u32) -> AppId {
    rig.ask(call::register(description, demand(ApplicationKind::Service, executors))).unwrap().id
}

#[test]
fn a_store_that_takes_nothing_is_a_problem_until_it_works_again() {
    for (disk, consequence) in [(Disk::Full, "new ones are refused"), (Disk::Broken, "nothing is started")] {
        let mut rig = Rig::new();
        rig.set_disk(disk);
        rig.apply(service(), 1);
        rig.pass(SECOND);
        let [problem] = &rig.overview().problems[..] else { panic!() };
        assert!(problem.kind == ProblemKind::StoreUnwritable && problem.message.contains(consequence), "{problem}");
        assert_eq!(rig.ask(call::queues()).unwrap().len(), 1);
        rig.set_disk(Disk::Working);
        rig.pass(SECOND);
        assert_eq!(rig.overview().problems, []);
    }
}

#[test]
fn a_wait_goes_on_across_a_restart_and_ends_with_any_executor() {
    for description in [tasks(), detached_tasks(), service()] {
        let mut rig = Rig::new();
        let (app, _) = rig.submit(description, 5);
        rig.pass(2 * SECOND);
        rig.restart();
        rig.pass(SECOND);
        assert_eq!(oldest_wait(&mut rig), Some((app.clone(), 3.0)));
        rig.kill(&app);
        assert_eq!(oldest_wait(&mut rig), None);
    }
    let mut rig = Rig::new();
    let first = register(&mut rig, service(), 5);
    rig.pass(SECOND);
    let second = register(&mut rig, service(), 5);
    rig.pass(SECOND);
    assert_eq!(oldest_wait(&mut rig), Some((first, 2.0)));
    rig.add_worker("a", 1);
    assert_eq!(oldest_wait(&mut rig), Some((second, 1.0)));
}

#[test]
fn time_in_which_an_application_could_not_have_run_is_no_wait() {
    let mut rig = Rig::new();
    let idle = register(&mut rig, service(), 0);
    let after = vec![Dependency { app: idle.to_string(), must_succeed: false }];
    let held = register(&mut rig, ApplicationDescription { after, ..service() }, 1);
    rig.pass(60 * SECOND);
    assert_eq!(oldest_wait(&mut rig), None);
    rig.kill(&idle);
    rig.pass(SECOND);
    assert_eq!(oldest_wait(&mut rig), Some((held, 1.0)));
}
