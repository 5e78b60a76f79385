//! What a driver asks its shell to do, and the ways in which that can fail.

use std::collections::VecDeque;
use std::path::Path;

use bytes::Bytes;
use hearth_common::files::split::{Fingerprint, Piece};
use hearth_common::model::ids::{AppId, AttemptId, Epoch, ExecutorId, StageId};
use hearth_common::model::task::{OutputStream, Payload};
use hearth_common::protocol::session::Frame;
use hearth_common::protocol::{ClientToMaster, DriverToExecutor, Refusal};
use hearth_common::text::OsText;
use hearth_common::transport::address::Address;

use super::report::{Report, Update};

/// Effects that the shell has yet to take, in the order in which they must happen.
pub(super) type Effects = VecDeque<Effect>;

/// Each names the method of [`Driver`](super::Driver) that takes its answer, if it has one.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Replaces any connection to the master. `handle_master_connected` or `handle_master_failure`.
    DialMaster {
        upload_attachments: bool,
    },
    ToMaster(ClientToMaster),
    /// `handle_task_records` for each page, the empty last one too, or `handle_history_failure`.
    LoadHistory,
    /// Replaces any connection to that executor. `handle_executor_connected` or `handle_executor_failure`.
    DialExecutor {
        executor: ExecutorId,
        worker: Address,
    },
    ToExecutor(ExecutorId, Frame<DriverToExecutor>),
    HangUp(ExecutorId),
    /// The executor reports a failure of this as its task's.
    PushInput {
        executor: ExecutorId,
        worker: Address,
        attempt: AttemptId,
        file: Fingerprint,
        piece: Piece,
    },
    /// Asks whether any of these workers sees the folder. `handle_folder_sought`
    SeekFolder {
        workers: Vec<Address>,
        folder: OsText,
    },
    DropStages {
        worker: Address,
        stages: Vec<StageId>,
    },
    /// `handle_printed`. Prints, and deliveries that fetch no block, reach the console in the order given.
    Print {
        attempt: AttemptId,
        stream: OutputStream,
        bytes: Bytes,
    },
    /// `handle_delivered`
    Deliver(Delivery),
    /// `handle_folder_step`. The steps, and the commits of later deliveries, happen in the order given.
    Folder {
        stage: StageId,
        folder: OutputFolder,
        step: FolderStep,
    },
    Update(Update),
    /// A detached application is the master's now. The last effect.
    HandedOver,
    /// The last effect.
    Done(Result<Report, Abort>),
}

/// An ended attempt's output, to be handed over whole or not at all.
#[derive(Clone, Debug, PartialEq)]
pub struct Delivery {
    pub attempt: AttemptId,
    pub executor: ExecutorId,
    /// Holds the payloads that are blocks.
    pub worker: Address,
    pub stdout: Payload,
    pub stderr: Payload,
    /// Where `stdout` is committed. Without one it is printed.
    pub folder: Option<OutputFolder>,
    /// Of `stdout`, if that is staged. It shows whether an earlier driver has committed it.
    pub checksum: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeliveryError {
    /// The bytes are gone, so the task must run again.
    Unavailable(String),
    /// Their worker did not answer. The shell pauses before it says so, since the driver tries again at once.
    Unreachable(String),
    /// The reader of standard output went away.
    OutputClosed,
    /// Writing failed on this machine, which no rerun would mend.
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutputFolder {
    pub path: OsText,
    /// This driver's own folder inside it. Everything is published by a rename from here.
    pub staging: OsText,
    /// Where executors write. It outlives a driver, as their attempts do.
    pub attempts: OsText,
}

impl OutputFolder {
    /// Hidden, so that `DIR/*` matches only what is committed.
    const STAGING_PREFIX: &str = ".staging-";
    pub const ATTEMPTS_PREFIX: &str = ".attempts-";

    pub fn new(path: OsText, app: &AppId, epoch: Epoch) -> Self {
        let staging = path.as_path().join(format!("{}{app}-{epoch}", Self::STAGING_PREFIX)).into();
        let attempts = path.as_path().join(format!("{}{app}", Self::ATTEMPTS_PREFIX)).into();
        Self { path, staging, attempts }
    }

    /// The application and epoch whose staging folder this is.
    pub fn owner(staging: &Path) -> Option<(AppId, Epoch)> {
        let (app, epoch) = staging.file_name()?.to_str()?.strip_prefix(Self::STAGING_PREFIX)?.rsplit_once('-')?;
        Some((app.parse().ok()?, Epoch(epoch.parse().ok()?)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FolderStep {
    /// If the folder holds the output of these applications, prepares to replace it, and takes over parts of the last
    /// of them: each by the index that it had, and the one that it gets.
    Inherit { predecessors: Vec<AppId>, parts: Vec<(u32, u32)> },
    /// Makes the staging folder and removes those of earlier epochs, which fences off their drivers.
    /// It fails if the `committed` parts are gone or replaced or, without `overwrite`, on another's output.
    Open { overwrite: bool, committed: Vec<u32> },
    /// Marks the folder as this application's and takes `_SUCCESS` away, before the first commit. Another's
    /// output is left whole instead, and the commits wait beside it.
    Unseal,
    /// Checks that this many parts are there, puts them in place of any old ones, and publishes `_SUCCESS`.
    /// It closes even if that fails.
    Seal { parts: u32 },
    /// The same for a run of only some parts, which earns no `_SUCCESS`.
    Publish,
    /// Removes the staging folder, and what attempts have written.
    Close,
}

/// Why a connection to an executor could not be made, or ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LinkFailure {
    /// Its worker says that it is gone.
    Gone,
    /// Nothing listens at its worker's address.
    Refused,
    /// This says nothing about the process.
    Broken(String),
}

/// Why a driver gave up with no outcome.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Abort {
    /// The first connection failed.
    Unreachable,
    MasterLost,
    Refused(Refusal),
    /// It was interrupted before the master had answered.
    Interrupted,
}
