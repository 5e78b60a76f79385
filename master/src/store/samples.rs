//! Records for tests.

use std::time::Duration;

use hearth_common::model::application::{ApplicationDescription, Assign, Profile, Program, Sizing, Workload};
use hearth_common::model::history::{AttemptRecord, AttemptState, Event, Locality, StageOutline};
use hearth_common::model::ids::{AttemptId, ExecutorId, StageId};
use hearth_common::model::resources::Resources;
use hearth_common::model::user::{Name, User};
use hearth_common::protocol::Attachment;
use hearth_common::time::Timestamp;
use hearth_common::view::Amount;

use crate::records::{ApplicationSpec, ApplicationStatus, Batch, Content, LifeRecord};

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
        usage: None,
        left: None,
        was_last_chance: false,
        blocks: None,
    }
}

/// An application's spec and status.
#[derive(Clone)]
pub(crate) struct Sample {
    pub spec: ApplicationSpec,
    pub status: ApplicationStatus,
}

/// A running task application with one profile.
pub(crate) fn application(id: &str) -> Sample {
    let description = ApplicationDescription {
        script: None,
        name: "job".to_owned(),
        queue: Some("etl".to_owned()),
        workload: Workload::DetachedJob { nodes: ["node".to_owned()].into() },
        assign: Some(Assign::Pack),
        total_cores: Some(8),
        time_limit: Some(Duration::from_secs(60)),
        ships_files: false,
        link: None,
        history_link: None,
        waiter: None,
        lease: None,
        constraints: Default::default(),
        priority: 0,
        after: Vec::new(),
        warnings: Default::default(),
    };
    let profile = Profile::new(Sizing::Fixed(Resources::new(1, 1 << 20)), Program::BuiltIn);
    let spec = ApplicationSpec {
        id: id.parse().unwrap(),
        submission: Some("random".into()),
        owner: User::holder_of_secret(Name::of_caller()).into(),
        description: description.into(),
        queue: "etl".to_owned(),
        profiles: [profile].into(),
        submitted: START,
    };
    let life = LifeRecord {
        revision: 9,
        started: Some(START),
        deadline: Some(START + Duration::from_secs(60)),
        ..LifeRecord::default()
    };
    Sample {
        spec,
        status: ApplicationStatus { life, next_executor: ExecutorId(2), core_seconds: 1.5, ..Default::default() },
    }
}

pub(crate) fn planned(tasks: u32) -> Event {
    Event::Planned(vec![StageOutline {
        steps: vec!["a".to_owned(), "b".to_owned()],
        parents: vec![],
        tasks,
        prints: true,
        kept: None,
        commands: vec!["echo".to_owned(), "cat".to_owned()],
        request: Some(Amount { cores: 2, memory: 0 }),
    }])
}

/// Saves the application, with events of its present epoch.
pub(crate) fn batch(app: &Sample, events: impl IntoIterator<Item = Event>) -> Batch {
    let mut batch = Batch::default();
    let facts = batch.facts.application(&app.spec.id);
    (facts.spec, facts.status) = (Some(app.spec.clone()), Some(app.status.clone()));
    batch.add_events(&app.spec.id, app.status.progress.epoch, events.into_iter().collect());
    batch
}

/// Saves the application, with one attachment.
pub(crate) fn batch_with(app: &Sample, kind: Attachment, content: Content) -> Batch {
    let mut batch = batch(app, []);
    batch.facts.application(&app.spec.id).attachments.insert(kind, Some(content.hash()));
    batch.blobs.push(content);
    batch
}
