//! What the master knows of one worker.

use std::collections::BTreeSet;

use hearth_common::executor::WorkerInfo;
use hearth_common::ids::{AppId, ExecutorId};
use hearth_common::protocol::Member;
use hearth_common::time::Timestamp;

use super::effect::PeerId;
use super::timers::Silence;
use crate::records::DrainRecord;

pub(super) struct Worker {
    pub info: WorkerInfo,
    pub peer: Option<PeerId>,
    /// Whether it has registered with this run of the master.
    pub is_confirmed: bool,
    pub silence: Silence,
    /// How often it was dialled in vain since its connection dropped.
    pub redials: u32,
    pub executors: BTreeSet<(AppId, ExecutorId)>,
    /// Executors that it runs though the master has written them off. They hold resources of unknown size.
    pub strays: BTreeSet<(AppId, ExecutorId)>,
    /// The applications whose current driver it runs.
    pub drivers: BTreeSet<AppId>,
    /// When it will exit, if it was told to stop.
    pub leaves_at: Option<Timestamp>,
    /// The strictest of the drains that name it, and of its own leaving.
    pub drain: Option<DrainRecord>,
}

impl Worker {
    pub(super) fn new(info: WorkerInfo, now: Timestamp) -> Self {
        Self {
            info,
            peer: None,
            is_confirmed: false,
            silence: Silence::Since(now),
            redials: 0,
            executors: BTreeSet::new(),
            strays: BTreeSet::new(),
            drivers: BTreeSet::new(),
            leaves_at: None,
            drain: None,
        }
    }

    /// Whether it can be given new work.
    pub(super) fn is_open(&self) -> bool {
        self.peer.is_some() && !self.silence.is_suspected() && self.drain.is_none() && self.strays.is_empty()
    }

    /// An empty set stands for all nodes.
    pub(super) fn is_on_any(&self, nodes: &BTreeSet<String>) -> bool {
        nodes.is_empty() || nodes.contains(&self.info.node)
    }

    pub(super) fn answers_to(&self, target: &str) -> bool {
        self.info.node == target || self.info.id.as_str() == target
    }

    pub(super) fn member(&self) -> Member {
        Member { worker: self.info.clone(), draining: self.drain.is_some() }
    }
}
