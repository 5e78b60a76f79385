//! Bringing a store of version 1 to version 2, in one transaction.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use hearth_common::model::application::{
    ApplicationDescription, ApplicationKind, Assign, Outcome, Profile, Program, Sizing, Workload,
};
use hearth_common::model::ids::{AppId, Epoch, ExecutorId};
use hearth_common::model::resources::Resources;
use hearth_common::model::user::{Name, User};
use hearth_common::time::Timestamp;
use hearth_common::view::TaskCounts;
use rusqlite::Result;
use serde::Deserialize;

use super::blobs::BlobFolder;
use super::columns::{json, unsigned};
use super::database::{Database, SCHEMA};
use super::history::task_counts;
use crate::records::{
    ApplicationSpec, ApplicationStatus, BlobFile, BlobHash, Content, DemandRecord, DriverRecord, ExecutorRequest,
    LifeRecord, ProgressRecord, Tally,
};

/// An application as version 1 kept it: the spec and the status in one.
#[derive(Deserialize)]
struct WholeRecord {
    id: AppId,
    submission: Option<Arc<str>>,
    description: OldDescription,
    queue: String,
    demand: Vec<OldDemand>,
    tallies: Vec<Tally>,
    scaled: Option<u32>,
    epoch: Epoch,
    resumed_in: Epoch,
    events: u64,
    drivers: Vec<DriverRecord>,
    next_executor: ExecutorId,
    core_seconds: f64,
    revision: u64,
    submitted: Timestamp,
    started: Option<Timestamp>,
    end: Option<(Timestamp, Outcome)>,
}

/// Version 1 had a kind and an owner in place of the workload.
#[derive(Deserialize)]
struct OldDescription {
    name: String,
    queue: Option<String>,
    kind: ApplicationKind,
    owner: Owner,
    assign: Option<Assign>,
    total_cores: Option<u32>,
    time_limit: Option<Duration>,
    ships_files: bool,
    link: Option<String>,
}

#[derive(Deserialize)]
enum Owner {
    Client,
    Poller,
    Detached { driver_nodes: BTreeSet<String> },
}

impl From<OldDescription> for ApplicationDescription {
    fn from(old: OldDescription) -> Self {
        let OldDescription { name, queue, kind, owner, assign, total_cores, time_limit, ships_files, link } = old;
        let workload = match (kind, owner) {
            (ApplicationKind::Tasks, Owner::Client | Owner::Poller) => Workload::AttachedJob,
            (ApplicationKind::Tasks, Owner::Detached { driver_nodes }) => Workload::DetachedJob { nodes: driver_nodes },
            (ApplicationKind::Service, Owner::Client) => Workload::AttachedService,
            (ApplicationKind::Service, Owner::Poller) => Workload::PolledService,
            (ApplicationKind::Service, Owner::Detached { .. }) => Workload::DetachedService,
        };
        Self {
            script: None,
            name,
            queue,
            workload,
            assign,
            total_cores,
            time_limit,
            ships_files,
            link,
            lease: None,
            history_link: None,
            waiter: None,
            constraints: Default::default(),
            priority: 0,
            after: Vec::new(),
            warnings: Default::default(),
        }
    }
}

#[derive(Deserialize)]
struct OldDemand {
    profile: OldProfile,
    #[serde(flatten)]
    request: ExecutorRequest,
}

#[derive(Deserialize)]
struct OldProfile {
    resources: Resources,
    elastic: bool,
    program: Program,
}

impl From<OldProfile> for Profile {
    fn from(OldProfile { resources, elastic, program }: OldProfile) -> Self {
        let Resources { cores, memory, named } = resources;
        Self {
            sizing: Sizing::new((!elastic).then_some(cores), memory, named),
            program,
            constraints: Default::default(),
        }
    }
}

impl WholeRecord {
    fn split(self, owner: Arc<User>, stages: Vec<TaskCounts>) -> (ApplicationSpec, ApplicationStatus) {
        let Self { id, submission, description, queue, submitted, tallies, scaled, .. } = self;
        let Self { epoch, resumed_in, events, drivers, next_executor, core_seconds, revision, started, end, .. } = self;
        let (profiles, requests): (Vec<_>, Vec<_>) =
            self.demand.into_iter().map(|old| (Profile::from(old.profile), old.request)).unzip();
        let description = Arc::new(ApplicationDescription::from(description));
        // A detached job that has not begun waits on with the demand that its driver had stated.
        let is_queued = description.workload.is_detached() && started.is_none();
        let demand = match description.workload.kind() == ApplicationKind::Service || is_queued {
            true => DemandRecord { requests: requests.into(), tallies, scaled },
            false => DemandRecord { scaled, ..DemandRecord::default() },
        };
        let deadline = started.zip(description.time_limit).map(|(started, limit)| started + limit);
        let mut spec =
            ApplicationSpec { id, submission, owner, description, queue, profiles: profiles.into(), submitted };
        if end.is_some() {
            spec.erase_variables();
        }
        let life = LifeRecord { revision, started, deadline, end, ..LifeRecord::default() };
        let progress = ProgressRecord { epoch, resumed_in, events, stages };
        (spec, ApplicationStatus { life, demand, progress, drivers, next_executor, core_seconds })
    }
}

pub(super) fn from_version_1(database: &Database, files: &BlobFolder) -> Result<()> {
    let transaction = database.0.unchecked_transaction()?;
    database.0.execute_batch(
        "ALTER TABLE applications RENAME record TO status; ALTER TABLE applications ADD user TEXT NOT NULL DEFAULT '';
         ALTER TABLE applications ADD submitted INTEGER NOT NULL DEFAULT 0;
         ALTER TABLE attachments RENAME TO old_attachments",
    )?;
    database.0.execute_batch(SCHEMA)?;
    // Version 1 knew no users. Its applications go to the one whose master this is.
    let owner = Arc::new(User::holder_of_secret(Name::of_caller()));
    for app in database.all("SELECT number FROM applications", [], |row| row.get(0))? {
        split_application(database, app, &owner)?;
    }
    for row in database.all("SELECT rowid FROM old_attachments", [], |row| row.get(0))? {
        hash_attachment(database, files, row)?;
    }
    database.0.execute_batch(include_str!("migration.sql"))?;
    database.0.pragma_update(None, "user_version", 2)?;
    transaction.commit()
}

fn split_application(database: &Database, app: i64, owner: &Arc<User>) -> Result<()> {
    let sql = "SELECT status FROM applications WHERE number = ?1";
    let record: WholeRecord = database.0.query_row(sql, [app], |row| json(row, 0))?;
    let sql = "SELECT tasks, running, finished, failed FROM stages WHERE app = ?1 ORDER BY id";
    let (spec, status) = record.split(owner.clone(), database.all(sql, [app], task_counts)?);
    super::write_facts::put_spec(database, app, &spec)?;
    super::write_facts::put_status(database, app, &status)?;
    meter_executors(database, app, &spec.queue)
}

/// Version 1 measured no CPU time, so its executors count by what they held.
fn meter_executors(database: &Database, app: i64, queue: &str) -> Result<()> {
    let sql = "UPDATE executors SET record = json_set(record, '$.metering.queue', ?2) WHERE app = ?1";
    database.execute(sql, (app, queue))?;
    let sql = "SELECT record FROM executors WHERE app = ?1 AND ended IS NOT NULL";
    database.all(sql, [app], |row| database.charge(app, None, &json(row, 0)?)).map(drop)
}

/// A file whose bytes another attachment has too is left to the sweep that follows each start.
fn hash_attachment(database: &Database, files: &BlobFolder, row: i64) -> Result<()> {
    let sql = "SELECT app, kind, file, file_bytes, content FROM old_attachments WHERE rowid = ?1";
    let (app, kind, content) = database.0.query_row(sql, [row], |row| {
        let content = match row.get::<_, Option<String>>(2)? {
            Some(name) => {
                // A file that cannot be read must not stop the master. Its download fails, as it did before.
                let hash = files.hash(&name).unwrap_or_else(|_| BlobHash(name.clone()));
                Content::File(BlobFile { name, bytes: unsigned(row, 3)?, hash })
            }
            None => Content::Inline(row.get::<_, Vec<u8>>(4)?.into()),
        };
        Ok((row.get::<_, i64>(0)?, row.get::<_, String>(1)?, content))
    })?;
    database.execute("INSERT INTO attachments VALUES (?1, ?2, ?3)", (app, kind, content.hash().0))?;
    super::blobs::put_blob(database, &content).map(drop)
}
