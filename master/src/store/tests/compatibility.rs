//! `version-1.sql` is a dump of a store that holds [`contents`]. It must stay readable, so never change it.

use std::time::Duration;

use hearth_common::model::application::{Count, Sizing, Workload, *};
use hearth_common::model::executor::{ExitCause, ExitStatus, KillReason, MemoryEnforcement, WorkerInfo};
use hearth_common::model::history::{
    AttemptRecord, AttemptState, BlocksRecord, Event, Locality, StageProgress, StageState,
};
use hearth_common::model::ids::{AppId, Epoch, ExecutorId, ProfileId, StageId};
use hearth_common::model::resources::Resources;
use hearth_common::model::task::Keep;
use hearth_common::protocol::{Attachment, TaskFilter};
use hearth_common::transport::address::Address;
use hearth_common::view::TaskCounts;
use strum::VariantArray;

use crate::records::*;
use crate::store::blobs::BlobFolder;
use crate::store::samples::{START, Sample, application, attempt, batch, batch_with, planned};
use crate::store::{Database, migration};

/// It has ended, so the migration erases its variables.
fn service() -> Sample {
    let Sample { mut spec, mut status } = application("service");
    let command = ServiceCommand {
        arguments: vec!["serve".into(), vec![0xff].into()],
        cwd: WorkingDirectory::Preferred("/srv".into()),
        ..ServiceCommand::default()
    };
    let description = ApplicationDescription { workload: Workload::PolledService, ..(*spec.description).clone() };
    spec.description = description.into();
    spec.profiles = [Profile::new(Sizing::new(None, 0, [].into()), Program::Service(command))].into();
    status.demand.requests = [ExecutorRequest { total: Count::All, ..ExecutorRequest::default() }].into();
    status.demand.tallies = vec![Tally { done: 0, peak: 2 }];
    status.life.end = Some((START, Outcome::TimedOut(Duration::from_secs(60))));
    Sample { spec, status }
}

fn events() -> Vec<Event> {
    let attempts =
        (0..).zip(AttemptState::VARIANTS.iter().zip(Locality::VARIANTS)).map(|(index, (state, locality))| {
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

fn contents() -> Batch {
    let worker = WorkerInfo {
        id: "worker-1".parse().unwrap(),
        node: "node".to_owned(),
        rack: Some("rack".to_owned()),
        address: Address { host: "node.example".into(), port: 7078 },
        resources: Resources { named: [("gpu".to_owned(), 2.into())].into(), ..Resources::new(8, 1 << 30) },
        memory_enforcement: MemoryEnforcement::CgroupV2,
        serves_users: false,
        labels: Default::default(),
    };
    let driver = DriverRecord { epoch: Epoch(0), worker: worker.id.clone(), node: "node".to_owned(), pid: Some(41) };
    let mut job = application("job");
    job.status.drivers = vec![driver];
    job.status.progress.stages = vec![TaskCounts { total: 5, running: 1, finished: 1, failed: 1 }];
    let warned = ExecutorRecord {
        is_retired: false,
        metering: Metering { queue: "etl".to_owned(), ..Metering::default() },
        sharing_group: None,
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

    let mut contents = batch(&job, events());
    contents.append(batch(&service(), []));
    contents.append(batch_with(&job, Attachment::Plan, Content::Inline("{}".into())));
    contents
        .facts
        .application(&job.spec.id)
        .executors
        .extend([warned, crashed].map(|executor| (executor.id, executor)));
    contents.facts.drains.insert("node".to_owned(), Some(DrainRecord { deadline: Some(START) }));
    contents.facts.workers.insert(worker.id.clone(), Some(worker));
    contents
}

fn migrated() -> Database {
    let database = Database(rusqlite::Connection::open_in_memory().unwrap());
    database.0.execute_batch(include_str!("version-1.sql")).unwrap();
    migration::from_version_1(&database, &BlobFolder("/nowhere".into())).unwrap();
    database
}

#[test]
fn a_migrated_store_has_the_columns_and_indexes_of_a_new_one() {
    let sql = "SELECT concat_ws(' ', object.name, col.name, col.type, col.\"notnull\", col.pk)
               FROM sqlite_schema AS object LEFT JOIN pragma_table_info(object.name) AS col
               ORDER BY object.name, col.cid";
    let shape = |database: Database| database.all(sql, [], |row| row.get::<_, String>(0)).unwrap();
    assert_eq!(shape(migrated()), shape(Database::in_memory().unwrap()));
}

#[test]
fn facts_name_their_fields_and_can_be_applied_twice() {
    let (database, contents) = (Database::in_memory().unwrap(), contents());
    let json = serde_json::to_value(&contents.facts).unwrap();
    assert_eq!(json["applications"]["job"]["status"]["life"]["revision"], 9);
    assert_eq!(serde_json::from_value::<Facts>(json).unwrap(), contents.facts);

    let tasks = Query::TaskRecords { app: "job".parse().unwrap(), after: None };
    let apply = || database.apply(&contents).and_then(|_| Ok((database.snapshot()?, database.read(&tasks)?))).unwrap();
    assert_eq!(apply(), apply());
}

#[test]
fn a_store_of_version_1_reads_as_it_was_written() {
    let (old, new) = (migrated(), Database::in_memory().unwrap());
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
