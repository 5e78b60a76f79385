//! The built-in executor: the process that runs a driver's tasks.
//!
//! The [`decider`] says what happens, and `shell` carries it out. One thread starts processes, waits for them and
//! reads what they print, so a silent task costs no file and no hand-off. Whatever sorts, unpacks or reads input runs
//! on other threads, which keeps that one free to hold the lease.

mod barrier;
mod cache;
mod capture;
mod control;
pub mod decider;
mod feed;
mod gather;
mod group;
mod input;
mod pipeline;
mod recipe;
mod remote;
mod shell;
mod site;
mod spawn;
mod store;
mod task;
pub(crate) mod task_log;

use std::os::unix::net::UnixListener;

pub(crate) use self::barrier::barrier;
use crate::assignment::{Assignment, Ending, Lifeline};

pub(crate) fn run(assignment: Assignment, listener: UnixListener, lifeline: Lifeline) -> anyhow::Result<Ending> {
    spawn::survive_broken_pipes();
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let serving = async { shell::serve(assignment, tokio::net::UnixListener::from_std(listener)?, lifeline).await };
    let ending = tokio::task::LocalSet::new().block_on(&runtime, serving);
    // A thread may still be sorting for a task that was stopped.
    runtime.shutdown_background();
    Ok(ending?)
}
