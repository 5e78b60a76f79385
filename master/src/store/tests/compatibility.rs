//! `version-1.sql` is a dump of a store that holds [`contents`]. It must stay readable, so never change it.

use std::time::Duration;

use hearth_common::address::Address;
use hearth_common::application::*;
use hearth_common::executor::{ExitCause, ExitStatus, KillReason, MemoryEnforcement, WorkerInfo};
use hearth_common::history::{AttemptRecord, AttemptState, BlocksRecord, Event, Locality, StageProgress, StageState};
use hearth_common::ids::{AppId, Epoch, ExecutorId, ProfileId, StageId};
use hearth_common::protocol::{Attachment, TaskFilter};
use hearth_common::resources::Resources;
use hearth_common::task::Keep;

use crate::records::*;
use crate::store::Database;
use crate::store::samples::{START, application, attempt, changes, planned};

fn service() -> ApplicationRecord {
    let job = application("service");
    let command = ServiceCommand {
        arguments: vec!["serve".into(), vec![0xff].into()],
        env: Environment([("KEY".to_owned(), "value".into())].into()),
        cwd: WorkingDirectory::Preferred("/srv".into()),
    };
    let profile = Profile { resources: Resources::new(1, 0), elastic: true, program: Program::Service(command) };
    let description =
        ApplicationDescription { kind: ApplicationKind::Service, owner: Owner::Poller, ..(*job.description).clone() };
    ApplicationRecord {
        description: description.into(),
        demand: [ExecutorDemand::new(profile, u32::MAX)].into(),
        end: Some((START, Outcome::TimedOut(Duration::from_secs(60)))),
        ..job
    }
}

fn events() -> Vec<Event> {
    let attempts = (0..).zip(AttemptState::ALL.iter().zip(Locality::ALL)).map(|(index, (state, locality))| {
        let blocks = Some(BlocksRecord { checksum: u64::MAX, kept: Some(Keep::Disk) });
        Event::Attempt(AttemptRecord { locality: *locality, blocks, ..attempt(index, 0, *state) })
    });
    let progress = StageProgress { state: StageState::Running, running: 1, finished: 1, failed: 1 };
    let others = [
        planned(5),
        Event::StageChanged { stage: StageId(0), progress },
        Event::Allocation { at: START, target: 2, held: 1 },
        Event::Notice { at: START, text: "a notice".to_owned() },
    ];
    others.into_iter().chain(attempts).collect()
}

fn contents() -> Changes {
    let worker = WorkerInfo {
        id: "worker-1".parse().unwrap(),
        node: "node".to_owned(),
        rack: Some("rack".to_owned()),
        address: Address { host: "node.example".into(), port: 7078 },
        resources: Resources { named: [("gpu".to_owned(), 2)].into(), ..Resources::new(8, 1 << 30) },
        memory_enforcement: MemoryEnforcement::CgroupV2,
    };
    let driver = DriverRecord { epoch: Epoch(0), worker: worker.id.clone(), node: "node".to_owned(), pid: Some(41) };
    let job = ApplicationRecord { drivers: vec![driver], ..application("job") };
    let warned = ExecutorRecord {
        id: ExecutorId(1),
        profile: ProfileId(0),
        epoch: Epoch(0),
        worker: worker.id.clone(),
        node: "node".to_owned(),
        rack: None,
        host: "node.example".into(),
        resources: Resources::new(1, 1 << 20),
        started: START,
        pid: Some(42),
        dismissal: Some(Dismissal { reason: KillReason::Preempted, kill_at: Some(START) }),
        end: None,
        revision: 9,
    };
    let crash = ExitCause::Crashed { status: ExitStatus::Signal(9), stderr_tail: "oh".to_owned() };
    let crashed = ExecutorRecord { id: ExecutorId(0), dismissal: None, end: Some((START, crash)), ..warned.clone() };

    let mut contents = changes(&job, events());
    contents.append(changes(&service(), []));
    contents.executors.extend([warned, crashed].map(|executor| ((job.id.clone(), executor.id), executor)));
    contents.uploads.push((job.id, (Attachment::Plan, Content::Inline("{}".into()))));
    contents.drains.insert("node".to_owned(), Some(DrainRecord { deadline: Some(START) }));
    contents.workers.insert(worker.id.clone(), Some(worker));
    contents
}

#[test]
fn a_store_of_version_1_reads_as_it_was_written() {
    let (old, new) = (Database(rusqlite::Connection::open_in_memory().unwrap()), Database::in_memory().unwrap());
    old.0.execute_batch(include_str!("version-1.sql")).unwrap();
    new.apply(&contents()).unwrap();

    assert_eq!(old.snapshot().unwrap().applications.len(), 2);
    assert_eq!(old.snapshot().unwrap(), new.snapshot().unwrap());
    let app: AppId = "job".parse().unwrap();
    assert_eq!(old.attachment(&app, Attachment::Plan).unwrap(), Some(Content::Inline("{}".into())));
    for query in [
        Query::Progress(app.clone()),
        Query::Timeline(app.clone()),
        Query::Tasks { app: app.clone(), filter: TaskFilter::default(), after: None, limit: 9 },
        Query::TaskRecords { app, after: None },
    ] {
        assert_eq!(old.read(&query).unwrap(), new.read(&query).unwrap());
    }
    old.apply(&contents()).unwrap();
}
