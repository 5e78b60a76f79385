//! When `--signal` is sent.

use hearth_common::model::warning::Threat;

use super::rig::*;

/// A running service with a time limit of 20 s and a lead of 5 s.
fn start() -> (Rig, PeerId, AppId) {
    let mut rig = Rig::new();
    let worker = rig.add_worker("a", 1);
    let warnings = ["USR1@5s".parse().unwrap()].into();
    let (app, _) = rig.submit(ApplicationDescription { warnings, time_limit: Some(20 * SECOND), ..service() }, 1);
    rig.report(worker, &app, 0, RUNNING);
    (rig, worker, app)
}

/// Each with the second, from now, by which it had come.
fn warnings_within(rig: &mut Rig, worker: PeerId, seconds: u32) -> Vec<(u32, Threat)> {
    let mut heard = Vec::new();
    for second in 0..=seconds {
        for message in rig.worker_hears(worker) {
            if let MasterToWorker::WarnExecutor { threat, .. } = message {
                heard.push((second, threat));
            }
        }
        rig.pass(SECOND);
    }
    heard
}

#[test]
fn a_time_limit_is_warned_of_once_and_again_if_it_is_extended() {
    let (mut rig, worker, app) = start();
    assert_eq!(warnings_within(&mut rig, worker, 17), [(15, Threat::TimeLimit)]);
    rig.ask(call::update(&app, Amendment { time_limit: Some(30 * SECOND), ..Amendment::default() })).unwrap();
    assert_eq!(warnings_within(&mut rig, worker, 20), [(7, Threat::TimeLimit)]);
}

#[test]
fn only_a_drain_with_a_deadline_is_warned_of() {
    for (within, expected) in [(None, None), (Some(8), Some(3)), (Some(2), Some(0))] {
        let (mut rig, worker, _) = start();
        rig.ask(call::drain("a", within.map(|seconds| SECOND * seconds))).unwrap();
        assert_eq!(warnings_within(&mut rig, worker, 7), Vec::from_iter(expected.map(|at| (at, Threat::Eviction))));
    }
}

#[test]
fn a_worker_that_was_away_is_warned_when_it_is_back() {
    let (mut rig, away, app) = start();
    rig.pass(14 * SECOND);
    rig.disconnect(away);
    rig.pass(2 * SECOND);
    let back = rig.connect_worker(worker_running(worker("a", 1), vec![(&app, 0, RUNNING)]));
    assert_eq!(warnings_within(&mut rig, back, 2), [(0, Threat::TimeLimit)]);
}
