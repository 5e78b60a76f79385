//! One executor as its driver sees it: its status, its link, and what has been sent to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hearth_common::model::executor::KillReason;
use hearth_common::model::ids::{AttemptId, ExecutorId, ProfileId, StageId};
use hearth_common::model::task::{StageSpec, TaskSpec};
use hearth_common::protocol::DriverToExecutor;
use hearth_common::time::Timestamp;

use super::workers::{NodeKey, RackKey, WorkerKey};
use crate::driver::executor_link::ExecutorLink;

/// Where an executor is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub executor: ExecutorId,
    pub node: NodeKey,
    pub rack: Option<RackKey>,
}

#[derive(Debug)]
pub(crate) struct Executor {
    profile: ProfileId,
    slots: u32,
    worker: WorkerKey,
    place: Place,
    link: ExecutorLink,
    status: Status,
    /// In the order launched, so those beyond its slots are queued.
    attempts: Vec<AttemptId>,
    /// Whether all that are queued have been asked back.
    is_recalled: bool,
    /// It has not had a task yet.
    is_unused: bool,
    idle_since: Timestamp,
    described: BTreeMap<StageId, Arc<StageSpec>>,
    /// The stages of which it caches a partition.
    caches: BTreeSet<StageId>,
    /// Ended attempts of which only the executor could tell a later driver.
    unstored_results: BTreeSet<AttemptId>,
    /// It may hold an earlier driver's attempts, which have yet to be adopted.
    awaits_adoption: bool,
}

/// In any status but the first, an executor gets no new task and is released once it is idle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    Active,
    /// The driver means to give it back.
    Retiring,
    /// The master means to end it.
    Condemned(KillReason),
    /// The master counts it as ended, perhaps after condemning it. It may yet be heard: from behind a partition, or
    /// through the farewell that it left with its worker.
    Disowned(Option<KillReason>),
}

/// An attempt that is on an executor.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Occupant {
    pub attempt: AttemptId,
    /// False while it is queued behind others.
    pub has_slot: bool,
}

impl Executor {
    pub(super) fn new(
        profile: ProfileId,
        slots: u32,
        worker: WorkerKey,
        place: Place,
        link: ExecutorLink,
        now: Timestamp,
    ) -> Self {
        Self {
            profile,
            slots,
            worker,
            place,
            awaits_adoption: link.is_inherited(),
            link,
            status: Status::Active,
            attempts: Vec::new(),
            is_recalled: false,
            is_unused: true,
            idle_since: now,
            described: BTreeMap::new(),
            caches: BTreeSet::new(),
            unstored_results: BTreeSet::new(),
        }
    }

    pub(super) fn profile(&self) -> ProfileId {
        self.profile
    }

    pub(crate) fn worker(&self) -> WorkerKey {
        self.worker
    }

    pub(crate) fn place(&self) -> Place {
        self.place
    }

    pub(super) fn link(&self) -> &ExecutorLink {
        &self.link
    }

    pub(super) fn link_mut(&mut self) -> &mut ExecutorLink {
        &mut self.link
    }

    pub(crate) fn is_active(&self) -> bool {
        self.status == Status::Active
    }

    pub(crate) fn takes_tasks(&self) -> bool {
        self.is_active() && self.link.is_up()
    }

    pub(super) fn is_unused(&self) -> bool {
        self.is_unused
    }

    pub(super) fn is_disowned(&self) -> bool {
        matches!(self.status, Status::Disowned(_))
    }

    pub(super) fn is_ready_for_release(&self) -> bool {
        !self.is_active() && self.attempts.is_empty() && (self.is_disowned() || !self.holds_unknown_work())
    }

    /// Whether it may know of attempts that the master does not.
    pub(super) fn holds_unknown_work(&self) -> bool {
        self.awaits_adoption || !self.unstored_results.is_empty()
    }

    pub(super) fn awaits_adoption(&self) -> bool {
        self.awaits_adoption
    }

    pub(crate) fn kill_reason(&self) -> Option<KillReason> {
        match self.status {
            Status::Active | Status::Retiring => None,
            Status::Condemned(reason) => Some(reason),
            Status::Disowned(reason) => reason,
        }
    }

    /// Whether a signal that ends one of its tasks is likely to be Hearth's own.
    pub(crate) fn is_being_killed(&self) -> bool {
        self.kill_reason().is_some_and(|reason| reason != KillReason::Drained)
    }

    /// How many attempts it has, the queued ones too.
    pub(crate) fn load(&self) -> u32 {
        self.attempts.len() as u32
    }

    pub(crate) fn free_slots(&self) -> u32 {
        self.slots.saturating_sub(self.load())
    }

    pub(super) fn queued(&self) -> u32 {
        self.load().saturating_sub(self.slots)
    }

    pub(super) fn has_recallable(&self) -> bool {
        self.queued() > 0 && !self.is_recalled
    }

    pub(super) fn idle_since(&self) -> Timestamp {
        self.idle_since
    }

    pub(super) fn caches(&self) -> &BTreeSet<StageId> {
        &self.caches
    }

    pub(super) fn knows_stage(&self, stage: StageId) -> bool {
        self.described.contains_key(&stage)
    }

    /// Last first, so that no queued attempt moves up and starts in place of one that is taken away.
    pub(crate) fn occupants(&self) -> impl Iterator<Item = Occupant> {
        let occupant = |(position, attempt): (usize, &AttemptId)| Occupant {
            attempt: *attempt,
            has_slot: position < self.slots as usize,
        };
        self.attempts.iter().enumerate().rev().map(occupant)
    }

    /// It finishes the tasks that it has started, and is then released.
    pub(super) fn retire(&mut self) {
        if self.is_active() {
            self.status = Status::Retiring;
        }
        self.recall();
    }

    pub(super) fn condemn(&mut self, reason: KillReason) {
        self.status = if self.is_disowned() { Status::Disowned(Some(reason)) } else { Status::Condemned(reason) };
        self.recall();
    }

    pub(super) fn disown(&mut self) {
        self.status = Status::Disowned(self.kill_reason());
    }

    /// Asks for all its queued attempts back, last first.
    pub(super) fn recall(&mut self) {
        if !self.is_recalled {
            self.is_recalled = true;
            for attempt in self.attempts.iter().skip(self.slots as usize).rev() {
                self.link.send(DriverToExecutor::RecallTask(*attempt));
            }
        }
    }

    /// The task is sent once the master has stored so many `events`.
    pub(super) fn launch(&mut self, stage: Arc<StageSpec>, task: TaskSpec, events: u64) {
        if self.described.get(&stage.id).is_none_or(|described| !Arc::ptr_eq(described, &stage)) {
            self.described.insert(stage.id, stage.clone());
            self.link.send(DriverToExecutor::DescribeStage(stage));
        }
        self.attempts.push(task.id);
        self.is_unused = false;
        self.is_recalled = false;
        self.link.send_once_stored(events, DriverToExecutor::LaunchTask(Arc::new(task)));
    }

    pub(super) fn adopt(&mut self, attempt: AttemptId) {
        self.attempts.push(attempt);
    }

    pub(super) fn end_adoption(&mut self) {
        self.awaits_adoption = false;
    }

    pub(super) fn note_result(&mut self, attempt: AttemptId) {
        self.unstored_results.insert(attempt);
    }

    pub(super) fn forget_results(&mut self, stored: Vec<AttemptId>) {
        for attempt in &stored {
            self.unstored_results.remove(attempt);
        }
        self.link.send(DriverToExecutor::ForgetResults(stored));
    }

    pub(super) fn remove_attempt(&mut self, attempt: AttemptId, now: Timestamp) {
        self.attempts.retain(|other| *other != attempt);
        if self.attempts.is_empty() {
            self.idle_since = now;
        }
    }

    /// The time that it took to start does not count as idle.
    pub(super) fn handle_registered(&mut self, now: Timestamp) {
        self.idle_since = now;
    }

    pub(super) fn add_cache(&mut self, stage: StageId) {
        self.caches.insert(stage);
    }

    pub(super) fn drop_cache(&mut self, stage: StageId) {
        self.caches.remove(&stage);
        self.link.send(DriverToExecutor::Uncache(stage));
    }

    pub(super) fn forget_stage(&mut self, stage: StageId) {
        self.described.remove(&stage);
        self.link.send(DriverToExecutor::ForgetStage(stage));
    }
}
