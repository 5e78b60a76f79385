//! A change that is asked for twice under one id happens once.

use hearth_common::access::Principal;
use hearth_common::model::application::{ApplicationKind, ApplicationState, Outcome};
use hearth_common::protocol::{Answer, Envelope, Refusal, call};

use super::rig::{Disk, Rig, SECOND, application, demand, detached_tasks, service};

fn answer(rig: &mut Rig, envelope: &Envelope) -> Result<Answer, Refusal> {
    let ticket = rig.send(envelope.clone());
    rig.answers.remove(&ticket).unwrap()
}

fn registration() -> Envelope {
    Envelope::new(call::register(service(), demand(ApplicationKind::Service, 1)))
}

#[test]
fn the_next_master_answers_a_repeat_as_the_last_one_did() {
    let mut rig = Rig::new();
    let (job, _) = rig.submit(detached_tasks(), 1);
    rig.kill(&job);
    let (registration, resumption) = (registration(), Envelope::new(call::resume(&job, detached_tasks(), Vec::new())));
    let (registered, resumed) =
        (application(answer(&mut rig, &registration)).id, answer(&mut rig, &resumption).unwrap());
    rig.restart();
    assert_eq!(application(answer(&mut rig, &registration)).id, registered);
    assert_eq!(answer(&mut rig, &resumption), Ok(resumed));
    assert_eq!(rig.overview().applications.len(), 2);
}

#[test]
fn a_repeated_kill_by_name_spares_a_later_application_of_that_name() {
    let mut rig = Rig::new();
    let first = application(answer(&mut rig, &registration()));
    let kill = Envelope::new(call::end(&first.name, Outcome::Killed));
    answer(&mut rig, &kill).unwrap();
    let second = application(answer(&mut rig, &registration())).id;
    assert_eq!(application(answer(&mut rig, &kill)).id, first.id);
    assert_eq!(rig.status(&second).state, ApplicationState::Waiting);
}

#[test]
fn a_repeat_is_not_answered_before_the_first_is_stored() {
    let (mut rig, registration) = (Rig::new(), registration());
    rig.set_disk(Disk::Slow);
    let tickets = [(); 2].map(|()| rig.send(registration.clone()));
    assert!(rig.answers.is_empty());
    rig.set_disk(Disk::Broken);
    assert!(tickets.iter().all(|ticket| rig.answers[ticket].is_err()));
}

#[test]
fn an_id_is_one_users_and_lasts_an_hour() {
    let (mut rig, registration) = (Rig::new(), registration());
    let first = application(answer(&mut rig, &registration)).id;
    rig.caller = Principal::holder_of_secret("other".parse().unwrap());
    assert_ne!(application(answer(&mut rig, &registration)).id, first);
    rig.pass(3_601 * SECOND);
    answer(&mut rig, &Envelope::new(call::end(&first, Outcome::Killed))).unwrap();
    assert_eq!(rig.database.snapshot().unwrap().receipts.len(), 1);
}
