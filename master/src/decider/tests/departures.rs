//! When a worker is safe to stop, how it is listed once it has gone, and forgetting it.

use std::time::Duration;

use super::rig::*;

const FAREWELL: WorkerToMaster = WorkerToMaster::Leaving { within: Duration::ZERO };

fn remaining(rig: &mut Rig) -> Option<String> {
    rig.ask(call::node("a")).unwrap()[0].remaining()
}

#[test]
fn a_drained_worker_is_safe_to_stop_only_on_its_own_word() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 1);
    let ((plain, _), (job, _)) = (rig.submit(service(), 1), rig.submit(detached_tasks(), 0));
    assert_eq!(remaining(&mut rig).unwrap(), "executors on 1 core, and 1 driver");
    rig.ask(call::drain("a", None)).unwrap();
    assert!(rig.worker_hears(a).contains(&MasterToWorker::Drained(true)));
    rig.kill(&job);
    rig.report(a, &plain, 0, DONE);
    assert_eq!(remaining(&mut rig).unwrap(), "data that a job may need");
    rig.worker_says(a, WorkerToMaster::Vacant(true));
    assert_eq!(remaining(&mut rig), None);

    rig.restart();
    assert!(remaining(&mut rig).is_some());
    let a = rig.add_worker("a", 1);
    assert!(rig.worker_hears(a).contains(&MasterToWorker::Drained(true)));
    rig.worker_says(a, WorkerToMaster::Vacant(true));
    rig.ask(call::undrain("a")).unwrap();
    assert_eq!(rig.worker_hears(a), [MasterToWorker::Drained(false)]);
    assert!(remaining(&mut rig).is_some());
}

#[test]
fn only_a_worker_that_wound_up_has_left() {
    let drains = WorkerToMaster::Leaving { within: 60 * SECOND };
    for (last_word, executors, state) in
        [(FAREWELL, 0, WorkerState::Left), (FAREWELL, 1, WorkerState::Lost), (drains, 0, WorkerState::Lost)]
    {
        let mut rig = Rig::new();
        let a = rig.add_worker("a", 1);
        rig.submit(service(), executors);
        rig.worker_says(a, last_word);
        rig.disconnect(a);
        if state == WorkerState::Lost {
            rig.redial_finds("a", Redial::Refused);
        }
        assert_eq!(rig.worker_states(), [state]);
        assert_eq!(rig.decider.metrics().workers_lost, u64::from(state == WorkerState::Lost));
    }
}

#[test]
fn forgetting_takes_the_gone_and_their_drain_and_never_a_live_worker() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 1);
    rig.ask(call::drain("a", None)).unwrap();
    assert_eq!(rig.ask(call::forget("a")).unwrap_err().kind, RefusalKind::Conflict);
    assert_eq!(rig.ask(call::forget("b")).unwrap_err().kind, RefusalKind::NotFound);
    rig.disconnect(a);
    rig.redial_finds("a", Redial::Refused);

    rig.ask(call::forget("a")).unwrap();
    assert_eq!(rig.worker_states(), []);
    rig.restart();
    rig.add_worker("a", 1);
    assert_eq!(rig.worker_states(), [WorkerState::Alive]);
}

#[test]
fn a_worker_that_restarts_at_another_port_is_listed_once() {
    for is_missed_first in [true, false] {
        let mut rig = Rig::new();
        let a = rig.add_worker("a", 1);
        rig.disconnect(a);
        if is_missed_first {
            rig.redial_finds("a", Redial::Refused);
        }
        rig.pass(SECOND);
        let mut restarted = WorkerInfo { id: "a-again".parse().unwrap(), ..worker("a", 1) };
        restarted.address.port += 1;
        rig.connect_worker(worker_running(restarted, Vec::new()));
        if !is_missed_first {
            rig.redial_finds("a", Redial::Refused);
        }
        assert_eq!(rig.worker_states(), [WorkerState::Alive], "{is_missed_first}");
    }
}
