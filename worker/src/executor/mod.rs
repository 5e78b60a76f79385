//! The built-in executor: the process that runs a driver's tasks.
//!
//! The [`decider`] says what happens, and `main_loop` carries it out. One thread starts processes, waits for them and
//! reads what they print, so a silent task costs no file and no hand-off. Whatever sorts, unpacks or reads input runs
//! on other threads, which keeps that one free to hold the lease.

pub(crate) mod assignment;
mod barrier;
mod control;
pub mod decider;
mod input;
mod main_loop;
mod output;
mod processes;
mod rendezvous;
mod shared;
mod task;
mod task_folders;
mod terminal;

use std::os::unix::net::UnixListener;
use std::time::Duration;

pub(crate) use self::barrier::barrier;
use crate::executor::assignment::{Assignment, Ending, RenewLease};

/// Enough for idle threads to end. Another may still be sorting for a task that was stopped.
const THREAD_PATIENCE: Duration = Duration::from_millis(1);

pub(crate) fn run(assignment: Assignment, listener: UnixListener, renew_lease: RenewLease) -> anyhow::Result<Ending> {
    processes::spawn::survive_broken_pipes();
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let serving =
        async { main_loop::serve(assignment, tokio::net::UnixListener::from_std(listener)?, renew_lease).await };
    let ending = tokio::task::LocalSet::new().block_on(&runtime, serving);
    runtime.shutdown_timeout(THREAD_PATIENCE);
    Ok(ending?)
}
