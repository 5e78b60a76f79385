//! The one stream of events that a driver emits. The progress display reads it, the master keeps it,
//! and the next driver resumes from it.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::executor::ExitCause;
use crate::model::ids::{AppId, AttemptId, ExecutorId, StageId, WorkerId};
use crate::model::task::Keep;
use crate::model::usage::AttemptUsage;
use crate::time::Timestamp;
use crate::view::Amount;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "nearly all are attempts, so a box would only add an allocation")]
pub enum Event {
    /// A driver's first event. A stage's id is its position, and parents come before their readers.
    Planned(Vec<StageOutline>),
    /// A stage's state or counts changed. Counts are reported at most a few times a second.
    StageChanged { stage: StageId, progress: StageProgress },
    /// An attempt started or ended. A later record replaces an earlier one with the same id. Of a short attempt
    /// there may be only the end. It is `finished` once its output is delivered.
    Attempt(AttemptRecord),
    /// What an attempt used that was recorded as killed before its processes had gone.
    LateUsage { attempt: AttemptId, usage: AttemptUsage },
    /// What these finished tasks made no longer counts, because a parent ran again and gave other data.
    Invalidated { stage: StageId, indices: Vec<u32> },
    /// Over all profiles.
    Allocation { at: Timestamp, target: u32, held: u32 },
    /// Something that the user should know, such as an excluded node and the reason.
    Notice { at: Timestamp, text: String },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct StageOutline {
    /// Piped into one another. The last names the stage.
    pub steps: Vec<String>,
    /// The stages that it reads or waits for.
    pub parents: Vec<StageId>,
    /// How many of its tasks are needed.
    pub tasks: u32,
    /// Whether its output is printed, as opposed to stored or read by another stage.
    pub prints: bool,
    #[serde(default)]
    pub kept: Option<KeptTasks>,
    /// Of each step, to be shown.
    #[serde(default)]
    pub commands: Vec<String>,
    /// What each task asks for.
    #[serde(default)]
    pub request: Option<Amount>,
}

/// The tasks of a stage that had finished before `resume` made their application. They have no attempts in it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct KeptTasks {
    pub count: u32,
    /// The application that was resumed.
    pub from: AppId,
}

impl StageOutline {
    pub fn name(&self) -> &str {
        self.steps.last().map_or("", String::as_str)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct StageProgress {
    pub state: StageState,
    pub running: u32,
    pub finished: u32,
    /// Tasks that have no retry left.
    pub failed: u32,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str, parse_err_ty = String, parse_err_fn = crate::text::not_one_of::<Self>)]
pub enum StageState {
    #[default]
    Waiting,
    Running,
    Finished,
    Failed,
    /// It will not run: a parent failed, or nothing needs it.
    Skipped,
    /// It was running when its application was killed.
    Killed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptRecord {
    pub id: AttemptId,
    /// The item, or else the input file. Bytes that are not UTF-8 are replaced.
    pub item: Option<String>,
    pub state: AttemptState,
    pub executor: ExecutorId,
    pub worker: WorkerId,
    pub node: String,
    pub locality: Locality,
    pub speculative: bool,
    pub started: Timestamp,
    pub finished: Option<Timestamp>,
    /// 128 plus the signal, if one ended it.
    pub exit_code: Option<i32>,
    /// Why it did not finish, in words.
    pub error: Option<String>,
    pub stderr_tail: String,
    pub remote_bytes: u64,
    pub usage: Option<AttemptUsage>,
    /// What it left on its worker for other stages.
    pub blocks: Option<BlocksRecord>,
    pub left: Option<LeftFiles>,
    /// It did not finish, and its task gets no other attempt.
    pub was_last_chance: bool,
}

/// The files that an attempt wrote in a folder of Hearth's. Its worker keeps them as it keeps logs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct LeftFiles {
    pub count: u64,
    /// The first few, relative to the task's folder.
    pub names: Vec<String>,
}

impl fmt::Display for LeftFiles {
    /// "a.txt, b.txt and 3 more"
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.names.join(", "))?;
        match self.count.saturating_sub(self.names.len() as u64) {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}

impl LeftFiles {
    pub const MAX_NAMES: usize = 5;

    pub fn add(&mut self, more: &Self) {
        self.count = self.count.saturating_add(more.count);
        for name in &more.names {
            if self.names.len() < Self::MAX_NAMES && !self.names.contains(name) {
                self.names.push(name.clone());
            }
        }
    }
}

impl AttemptRecord {
    pub fn duration(&self) -> Option<Duration> {
        self.finished.map(|finished| finished.since(self.started))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlocksRecord {
    pub checksum: u64,
    pub kept: Option<Keep>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str, parse_err_ty = String, parse_err_fn = crate::text::not_one_of::<Self>)]
pub enum AttemptState {
    Running,
    Finished,
    Failed,
    Killed,
    Lost,
}

/// How near a task ran to its data, best first.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Locality {
    ProcessLocal,
    NodeLocal,
    #[default]
    NoPref,
    RackLocal,
    Any,
}

/// What the history knows of one task, for the driver that takes over.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskRecord {
    pub stage: StageId,
    pub index: u32,
    /// One more than its highest attempt number.
    pub attempts: u32,
    /// How many of its attempts failed since the application was submitted or last resumed.
    pub failures: u32,
    /// Its latest finished attempt, unless that was invalidated.
    pub finished: Option<FinishedAttempt>,
    /// It has failed for good, since the application was submitted or last resumed.
    pub has_failed: bool,
    /// Its attempts since then whose end is not recorded.
    pub unended: Vec<UnendedAttempt>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnendedAttempt {
    pub attempt: u32,
    pub executor: ExecutorId,
    pub worker: WorkerId,
    pub node: String,
    pub locality: Locality,
    pub speculative: bool,
    pub started: Timestamp,
    /// When and why its executor ended, if it has.
    pub executor_end: Option<(Timestamp, ExitCause)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FinishedAttempt {
    pub attempt: u32,
    pub executor: ExecutorId,
    pub worker: WorkerId,
    pub blocks: Option<BlocksRecord>,
    /// The application has ended since, so the worker has deleted the blocks.
    pub released: bool,
}
