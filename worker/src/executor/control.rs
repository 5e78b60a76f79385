//! How the executor steers a running task, and what the task says back.

use std::io;
use std::time::Duration;

use hearth_common::model::ids::AttemptId;
use hearth_common::model::task::TaskFailure;
use hearth_common::transport::Connection;
use hearth_common::transport::backoff::Backoff;
use rustix::process::Signal;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use super::decider::{StopSignal, TaskEvent};
use crate::storage::disk;

/// The longest wait for the driver before it is asked again, in leases.
const MAX_DRIVER_WAIT: u32 = 8;

#[derive(Clone, Copy, Default)]
pub(super) struct Orders {
    pub signal: Option<StopSignal>,
    pub is_output_paused: bool,
    /// The latest signal that is only to be passed on, with a number that tells it from the one before.
    pub relayed: Option<(u64, Relay)>,
}

impl Orders {
    pub(super) fn relay(&mut self, relay: Relay) {
        self.relayed = Some((self.relayed.map_or(0, |(number, _)| number + 1), relay));
    }
}

/// A signal whose consequences are the task's own business.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Relay {
    /// To its whole process group, as a terminal sends them.
    ToGroup(Signal),
    /// To those of its processes that handle it.
    Warning(Signal),
}

pub(super) enum Notice {
    Event(TaskEvent),
    /// Where to hand the connection on which the driver will send the input.
    AwaitsInput(oneshot::Sender<Connection>),
    Relay(Relay),
}

/// A task's end of both channels.
#[derive(Clone)]
pub(super) struct Control {
    pub attempt: AttemptId,
    /// Closed once the task has ended.
    pub orders: watch::Receiver<Orders>,
    /// Bounded in effect: a task says a few things, and its output waits for credit.
    pub notices: mpsc::UnboundedSender<(AttemptId, Notice)>,
}

impl Control {
    pub(super) fn notify(&self, notice: Notice) {
        _ = self.notices.send((self.attempt, notice));
    }

    pub(super) fn signal(&self) -> Option<StopSignal> {
        self.orders.borrow().signal
    }

    /// Returns once the orders are as wanted. After the task's end, it never does.
    pub(super) async fn wait_for(&self, wanted: impl FnMut(&Orders) -> bool) {
        if self.orders.clone().wait_for(wanted).await.is_err() {
            std::future::pending().await
        }
    }

    /// Asks until the driver dials in, since the request or the dial can be lost, and the driver can be replaced. `None`
    /// once the task has ended.
    pub(super) async fn call_driver(&self, lease: Duration) -> Option<Connection> {
        let (sender, mut connection) = oneshot::channel();
        self.notify(Notice::AwaitsInput(sender));
        let mut waits = Backoff::new(lease / 8);
        loop {
            self.notify(Notice::Event(TaskEvent::NeedInput));
            if let Ok(dialled) = timeout(waits.fail(lease.saturating_mul(MAX_DRIVER_WAIT)), &mut connection).await {
                return dialled.ok();
            }
        }
    }

    /// Runs `work` on a thread that may block. A task that is told to stop does not wait for it.
    pub(super) async fn offload<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, TaskFailure> + Send + 'static,
    ) -> Result<T, TaskFailure> {
        tokio::select! {
            biased;
            () = self.wait_for(|orders| orders.signal.is_some()) => Err(TaskFailure::Killed),
            done = async { tokio::task::spawn_blocking(work).await } => done.map_err(io_failure)?,
        }
    }

    /// For work that was left behind on another thread.
    pub(super) async fn ended(&self) {
        _ = self.orders.clone().wait_for(|_| false).await;
    }
}

pub(super) fn io_failure(error: impl Into<io::Error>) -> TaskFailure {
    let error = error.into();
    if disk::is_full(&error) { TaskFailure::DiskFull(error.to_string()) } else { TaskFailure::Io(error.to_string()) }
}
