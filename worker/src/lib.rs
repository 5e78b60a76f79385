//! Hearth's worker: launches executors, supervises their process trees, and serves their blocks and logs.
//!
//! ```text
//! worker (actor, decider, port) -> keeper -> built-in executor -> tasks
//!                               -> keeper -> a service's command, or a detached driver
//! ```
//!
//! This crate serves the `hearth` binary, and can change in any release. Programs use `hearth-client`.

mod daemon;
#[doc(hidden)]
pub mod decider;
#[doc(hidden)]
pub mod executor;
mod keeper;
mod options;
mod storage;
mod system;

use std::process::ExitCode;

pub use crate::daemon::{Predecessor, RunningWorker, TRIAL_FLAG, start, start_embedded, take_over, try_take_over};
pub use crate::keeper::Drive;
pub use crate::options::WorkerOptions;

/// Has the worker of this process id restart in place, and returns its words once it has.
pub async fn request_restart(pid: u32) -> anyhow::Result<String> {
    daemon::restart::request(pid).await
}

/// The subcommands that run beneath a worker.
#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// In a task of a barrier step: wait until all its tasks have got this far
    Barrier,
    /// Keep one executor or driver at a time, as the worker on standard input says
    #[command(hide = true)]
    Keep {
        /// For `ps` alone
        title: String,
    },
}

impl Command {
    /// Call it before starting any thread.
    pub fn run(self, drive: Drive) -> ExitCode {
        match self {
            Self::Barrier => executor::barrier(),
            Self::Keep { .. } => keeper::run(drive),
        }
    }
}
