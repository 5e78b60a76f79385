//! Every message on the wire. Each direction of each conversation is its own enum.
//!
//! The encoding is positional, so none of serde's `flatten`, `skip`, `tag` or `untagged` may be used. Peers of two
//! versions refuse each other: a release that changes any message raises [`VERSION`].

pub mod call;
mod client;
mod executor;
mod masters;
mod peer;
mod query;
pub mod remote;
pub mod session;
pub mod terminal;
mod worker;

use std::path::PathBuf;
use std::time::Duration;

pub use client::*;
pub use executor::*;
pub use masters::*;
pub use peer::*;
pub use query::*;
use serde::{Deserialize, Serialize};
pub use worker::*;

use crate::model::environment::{Environment, Surroundings};
use crate::model::ids::{AppId, WorkerId};
use crate::text::OsText;

pub const VERSION: u32 = 2;

/// What answers a master's [`Standing`], and says which conversation follows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum MasterHello {
    /// [`WorkerToMaster`] and [`MasterToWorker`].
    Worker,
    /// First one byte stream for each attachment listed, which belong to the `RegisterApplication` that follows.
    /// Then [`ClientToMaster`] and [`MasterToClient`], about one application.
    Client {
        attachments: Vec<Attachment>,
    },
    /// Any number of [`Envelope`]s, each answered in turn by a `Result<Answer, Refusal>`.
    Requests,
    /// Answered by one byte stream. Another hello may follow, which saves a driver that starts three handshakes.
    Download {
        app: AppId,
        attachment: Attachment,
    },
    /// Answered by a `Result<(), String>`. From then on the master relays the connection to that worker's port, which
    /// expects a [`WorkerRequest`].
    Relay {
        worker: WorkerId,
    },
    /// Answered by the master's [`Standing`] each time that changes, until it leads. Another hello may then follow.
    Await,
    ChangeMasters(MastersChange),
    /// Answered by a `Result<Vec<String>, Refusal>` with the paths in a state folder, and then one byte stream for each.
    Backup,
    /// From another master. The conversation is the master crate's own.
    Fellow,
}

/// Bulk data that the master keeps with an application, and never looks into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Attachment {
    /// The driver's plan, with its items.
    Plan,
    /// The shipped files, as a tar archive.
    Files,
    /// The variables that go with the plan. The master erases them once the application has finished well.
    Environment,
    /// A [`JobFile`] as JSON, until it is planned.
    JobFile,
}

/// A job that a worker is to plan: one that came over HTTP, or one that reads what its dependencies write.
#[derive(Debug, Serialize, Deserialize)]
pub struct JobFile {
    pub text: String,
    /// Where its relative paths start.
    pub folder: Option<PathBuf>,
    /// Keys of `submit`, each with a value as it would follow the flag.
    #[serde(default)]
    pub flags: Vec<(String, OsText)>,
    /// `None` over HTTP.
    #[serde(default)]
    pub submitter: Option<Submitter>,
}

/// What a job takes from the `hearth submit` that left its planning for later.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Submitter {
    /// Where the relative paths of its flags and defaults start.
    pub folder: OsText,
    pub defaults: Vec<(String, OsText)>,
    pub surroundings: Surroundings,
    /// The variables that the job names without a value.
    pub named: Environment,
}

/// The most that the master accepts of one attachment.
pub const MAX_ATTACHMENT_BYTES: u64 = 2 << 30;

/// The timers that all of a cluster must agree on. The master sets them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timers {
    /// How long an executor, a driver or a client may be silent before others stop counting on it.
    pub lease: Duration,
    /// How long running work is kept for a client that is suspended, or a driver that cannot reach it.
    pub client_patience: Duration,
    /// How long the master waits for a silent worker.
    pub worker_timeout: Duration,
}

impl Default for Timers {
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(20),
            client_patience: Duration::from_secs(3_600),
            worker_timeout: Duration::from_secs(30),
        }
    }
}

/// How often to speak so that a peer which waits for `timeout` can miss several heartbeats.
pub fn heartbeat_interval(timeout: Duration) -> Duration {
    timeout / 8
}
