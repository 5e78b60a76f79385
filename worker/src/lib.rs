//! Hearth's worker: launches executors, supervises their process trees, and serves their blocks and logs.

mod assignment;
mod blocks;
mod cgroup;
mod data;
#[doc(hidden)]
pub mod executor;
mod logs;
mod memory;
mod options;
mod process;
mod shuffle;
mod socket;

use std::path::Path;
use std::process::ExitCode;

use hearth_common::address::Address;
use hearth_common::home::Home;

pub use crate::options::WorkerOptions;

/// The subcommands that run inside an executor's process tree.
#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// In a task of a barrier step: wait until all its tasks have got this far
    Barrier,
}

impl Command {
    pub fn run(self) -> ExitCode {
        ExitCode::FAILURE
    }
}

pub struct RunningWorker;

impl RunningWorker {
    pub async fn registered(&self) {}

    pub fn leave(&self) {}

    pub async fn ended(&self) -> anyhow::Result<()> {
        Ok(())
    }

    pub async fn stop(self) {}
}

pub async fn start(_master: Address, _options: WorkerOptions, _home: &Home) -> anyhow::Result<RunningWorker> {
    anyhow::bail!("the worker cannot start yet")
}

pub async fn start_embedded(
    master: Address,
    work_dir: &Path,
    cores: Option<u32>,
    home: &Home,
) -> anyhow::Result<RunningWorker> {
    let options = WorkerOptions { port: 0, cores, work_dir: Some(work_dir.to_owned()), ..WorkerOptions::default() };
    start(master, options, home).await
}
