//! The commands that users type. The `hearth` binary calls [`run`], and lends it what other crates provide.

use std::path::Path;
use std::process::ExitCode;

use hearth_common::address::Address;
use hearth_common::home::Home;
use hearth_common::ids::AppId;
use hearth_common::protocol::{Refusal, RefusalKind};
use hearth_common::view::{Amount, QueueView};

/// Starts a master and a worker on a thread of their own, with their files in `folder`, and blocks until both are up.
pub type Embedder = fn(&Home, folder: &Path, cores: Option<u32>) -> anyhow::Result<Embedded>;

/// A running embedded cluster.
pub struct Embedded {
    pub master: Address,
    /// Blocks until its processes are gone and its store is flushed.
    pub stop: Box<dyn FnOnce() + Send>,
}

/// Reads a queue file as it would apply to an idle cluster of this size. Gives the queues, and any warnings.
pub type QueueReader = fn(&Path, cluster: Amount) -> anyhow::Result<(Vec<QueueView>, Vec<String>)>;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the cluster
    Status,
}

/// Runs a command to its end, and reports any error. It must be called outside of any runtime.
pub fn run(_: Command, _: Embedder, _: QueueReader) -> ExitCode {
    ExitCode::from(2)
}

/// Submits the text of a job file as a detached application. It blocks.
pub fn submit_detached(_: &Home, _: &Address, _job: &str, _folder: Option<&Path>) -> Result<AppId, Refusal> {
    Err(RefusalKind::Unavailable.because("this build reads no job files"))
}
