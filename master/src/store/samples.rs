//! Records for tests.

use std::time::Duration;

use hearth_common::application::{
    ApplicationDescription, ApplicationKind, Assign, ExecutorDemand, Owner, Profile, Program,
};
use hearth_common::history::{AttemptRecord, AttemptState, Event, Locality, StageOutline};
use hearth_common::ids::{AttemptId, Epoch, ExecutorId, StageId};
use hearth_common::resources::Resources;
use hearth_common::time::Timestamp;

use crate::records::{ApplicationRecord, Changes, Tally};

pub(crate) const START: Timestamp = Timestamp::from_micros(1_800_000_000_000_000);

pub(crate) fn attempt(index: u32, attempt: u32, state: AttemptState) -> AttemptRecord {
    let has_ended = state != AttemptState::Running;
    AttemptRecord {
        id: AttemptId { stage: StageId(0), index, attempt },
        item: Some(format!("item{index}")),
        state,
        executor: ExecutorId(0),
        worker: "worker-1".parse().unwrap(),
        node: "node".to_owned(),
        locality: Locality::NoPref,
        speculative: false,
        started: START,
        finished: has_ended.then(|| START + Duration::from_millis(5)),
        exit_code: has_ended.then_some(i32::from(state != AttemptState::Finished)),
        error: None,
        stderr_tail: String::new(),
        remote_bytes: 0,
        blocks: None,
    }
}

/// A running task application with one profile.
pub(crate) fn application(id: &str) -> ApplicationRecord {
    let description = ApplicationDescription {
        name: "job".to_owned(),
        queue: Some("etl".to_owned()),
        kind: ApplicationKind::Tasks,
        owner: Owner::Detached { driver_nodes: ["node".to_owned()].into() },
        assign: Some(Assign::Pack),
        total_cores: Some(8),
        time_limit: Some(Duration::from_secs(60)),
        ships_files: false,
        link: None,
    };
    let profile = Profile { resources: Resources::new(1, 1 << 20), elastic: false, program: Program::BuiltIn };
    ApplicationRecord {
        id: id.parse().unwrap(),
        submission: Some("random".into()),
        description: description.into(),
        queue: "etl".to_owned(),
        demand: [ExecutorDemand::new(profile, 2)].into(),
        tallies: vec![Tally { done: 0, peak: 2 }],
        scaled: None,
        epoch: Epoch(0),
        resumed_in: Epoch(0),
        events: 0,
        drivers: Vec::new(),
        next_executor: ExecutorId(2),
        core_seconds: 1.5,
        revision: 9,
        submitted: START,
        started: Some(START),
        end: None,
    }
}

pub(crate) fn planned(tasks: u32) -> Event {
    Event::Planned(vec![StageOutline {
        steps: vec!["a".to_owned(), "b".to_owned()],
        parents: vec![],
        tasks,
        prints: true,
    }])
}

/// Saves the application, with events of its present epoch.
pub(crate) fn changes(app: &ApplicationRecord, events: impl IntoIterator<Item = Event>) -> Changes {
    Changes {
        applications: [(app.id.clone(), Some(app.clone()))].into(),
        events: vec![(app.id.clone(), app.epoch, events.into_iter().collect())],
        ..Changes::default()
    }
}
