//! Every message on the wire. Each direction of each conversation is its own enum.
//!
//! The encoding is positional: append variants, never reorder them or change their fields, and use none of serde's
//! `flatten`, `skip`, `tag` or `untagged`. Any other change needs a new [`VERSION`].

mod client;
mod executor;
mod peer;
mod query;
mod worker;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use client::*;
pub use executor::*;
pub use peer::*;
pub use query::*;
pub use worker::*;

use crate::ids::AppId;

pub const VERSION: u32 = 1;

/// The first frame on a connection to the master, which says what conversation follows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum MasterHello {
    /// [`WorkerToMaster`] and [`MasterToWorker`].
    Worker,
    /// First one byte stream for each attachment listed, which belong to the `RegisterApplication` that follows.
    /// Then [`ClientToMaster`] and [`MasterToClient`], about one application.
    Client { attachments: Vec<Attachment> },
    /// Any number of [`Request`]s, each answered in turn by a `Result<Answer, Refusal>`.
    Requests,
    /// Answered by one byte stream.
    Download { app: AppId, attachment: Attachment },
}

/// Bulk data that the master keeps with an application, and never looks into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Attachment {
    /// The driver's plan, with its items.
    Plan,
    /// The shipped files, as a tar archive.
    Files,
}

/// The most that the master accepts of one attachment.
pub const MAX_ATTACHMENT_BYTES: u64 = 2 << 30;

/// The timers that all of a cluster must agree on. The master sets them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timers {
    /// How long a driver waits for a silent executor, and the master for a silent client.
    pub lease: Duration,
    /// How long the master waits for a silent worker.
    pub worker_timeout: Duration,
}

impl Default for Timers {
    fn default() -> Self {
        Self { lease: Duration::from_secs(20), worker_timeout: Duration::from_secs(30) }
    }
}

/// How often to speak so that a peer which waits for `timeout` can miss several heartbeats.
pub fn heartbeat_interval(timeout: Duration) -> Duration {
    timeout / 8
}
