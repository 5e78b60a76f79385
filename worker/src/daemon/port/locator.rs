//! How the port learns from the actor which processes are there, and whose.

use std::time::Duration;

use actix::{Addr, Message};
use hearth_common::access::Ownership;
use hearth_common::model::ids::AppId;
use tokio::sync::watch;

use crate::daemon::actor::Worker;
use crate::decider::{Presence, ProcessId};

pub(crate) struct Locate(pub ProcessId);

impl Message for Locate {
    type Result = Presence;
}

pub(crate) struct FindOwner(pub AppId);

impl Message for FindOwner {
    type Result = Option<Ownership>;
}

#[derive(Clone)]
pub(crate) struct Locator {
    pub worker: Addr<Worker>,
    /// Changes whenever an answer may have.
    pub changes: watch::Receiver<()>,
}

impl Locator {
    pub(super) async fn locate(&self, id: &ProcessId) -> Presence {
        self.worker.send(Locate(id.clone())).await.unwrap_or(Presence::Gone)
    }

    pub(super) async fn owner_of(&self, app: &AppId) -> Option<Ownership> {
        self.worker.send(FindOwner(app.clone())).await.ok()?
    }

    /// Returns once `holds` is true of the process, or the worker has stopped.
    pub(super) async fn wait_until(&self, id: &ProcessId, holds: impl Fn(Presence) -> bool) -> Presence {
        let mut changes = self.changes.clone();
        loop {
            changes.mark_unchanged();
            let presence = self.locate(id).await;
            if holds(presence) || changes.changed().await.is_err() {
                return presence;
            }
        }
    }

    /// Waits out its launch. A peer can hear of a process before this worker does, so one that is unknown is given
    /// `patience` to appear.
    pub(super) async fn settle(&self, id: &ProcessId, patience: Duration) -> Presence {
        _ = tokio::time::timeout(patience, self.wait_until(id, |presence| presence != Presence::Unknown)).await;
        self.wait_until(id, |presence| presence != Presence::Launching).await
    }
}
