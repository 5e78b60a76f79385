//! What the master knows of one application.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use hearth_common::application::{ApplicationKind, ExecutorDemand, Owner};
use hearth_common::ids::{ExecutorId, ProfileId, WorkerId};
use hearth_common::protocol::MasterToClient;
use hearth_common::time::Timestamp;
use hearth_common::view::TaskCounts;
use hearth_common::waiting::Waiting;

use super::effect::{PeerId, Ticket};
use super::journal::{BatchNumber, Journal, Pace};
use super::timers::Silence;
use crate::records::{ApplicationRecord, DriverRecord, ExecutorRecord, RECENT_EXECUTORS, StoredApplication, Tally};

const MAX_ENDED_EXECUTORS: usize = 10_000;

pub(super) struct Application {
    pub record: ApplicationRecord,
    saved_in: BatchNumber,
    /// Those that have not ended.
    pub executors: BTreeMap<ExecutorId, ExecutorRecord>,
    /// In the order in which they ended.
    pub ended: VecDeque<ExecutorRecord>,
    /// For each profile, the executors that are neither dismissed nor ended.
    pub active: Vec<u32>,
    /// Where it may have blocks or shipped files.
    pub workers: BTreeSet<WorkerId>,
    pub stages: Vec<TaskCounts>,
    pub events_stored: u64,

    pub client: Option<PeerId>,
    pub silence: Silence,
    /// Each with the revision that it has seen.
    pub watchers: BTreeMap<Ticket, u64>,
    /// The scheduler's latest `GiveBack`, to repeat when the driver comes back.
    pub give_back: Option<MasterToClient>,
    /// What its client was last told.
    pub explained: Vec<Waiting>,
    pub wanting_since: Option<Timestamp>,

    pub executor_failures: u32,
    pub failed_at: Timestamp,
    pub driver_failures: u32,
}

impl Application {
    pub(super) fn new(stored: StoredApplication, now: Timestamp) -> Self {
        let StoredApplication { record, mut executors, stages } = stored;
        executors.sort_by_key(|executor| executor.revision);
        let (ended, live): (Vec<_>, Vec<_>) = executors.into_iter().partition(|executor| executor.end.is_some());
        let mut active = vec![0; record.demand.len()];
        for executor in live.iter().filter(|executor| executor.dismissal.is_none()) {
            active[executor.profile.index()] += 1;
        }
        Self {
            saved_in: BatchNumber::default(),
            workers: live.iter().map(|executor| executor.worker.clone()).collect(),
            executors: live.into_iter().map(|executor| (executor.id, executor)).collect(),
            ended: ended.into(),
            active,
            stages,
            events_stored: record.events,
            client: None,
            silence: Silence::Since(now),
            watchers: BTreeMap::new(),
            give_back: None,
            explained: Vec::new(),
            wanting_since: None,
            executor_failures: 0,
            failed_at: now,
            driver_failures: 0,
            record,
        }
    }

    pub(super) fn save(&mut self, journal: &mut Journal, pace: Pace) {
        journal.changes(pace).applications.insert(self.record.id.clone(), Some(self.record.clone()));
        self.saved_in = journal.gathering_batch();
    }

    /// Whether the store knows all there is to know of it, and nothing more will happen.
    pub(super) fn is_settled(&self, journal: &Journal) -> bool {
        self.is_over()
            && self.executors.is_empty()
            && self.client.is_none()
            && self.watchers.is_empty()
            && journal.is_stored(self.saved_in)
    }

    pub(super) fn kind(&self) -> ApplicationKind {
        self.record.description.kind
    }

    pub(super) fn is_over(&self) -> bool {
        self.record.end.is_some()
    }

    pub(super) fn is_polled(&self) -> bool {
        self.record.description.owner == Owner::Poller
    }

    pub(super) fn is_detached(&self) -> bool {
        matches!(self.record.description.owner, Owner::Detached { .. })
    }

    /// A service with no program behind it that steers its executors.
    pub(super) fn is_plain_service(&self) -> bool {
        self.kind() == ApplicationKind::Service && !self.is_polled()
    }

    pub(super) fn needs_driver(&self) -> bool {
        self.is_detached() && self.kind() == ApplicationKind::Tasks && !self.is_over()
    }

    pub(super) fn driver(&self) -> Option<&DriverRecord> {
        self.record.drivers.last().filter(|driver| driver.epoch == self.record.epoch && !self.is_over())
    }

    pub(super) fn profiles(&self) -> impl Iterator<Item = ProfileId> + use<> {
        (0..).map(ProfileId).take(self.record.demand.len())
    }

    /// How many executors of a profile it should have: its own total, as scaled, less those that are done.
    pub(super) fn wanted(&self, profile: ProfileId) -> u32 {
        let asked = self.record.demand[profile.index()].total;
        let Tally { done, peak } = self.record.tallies[profile.index()];
        let total = match self.record.scaled {
            Some(scaled) if self.is_plain_service() => scaled,
            Some(scaled) => scaled.min(asked),
            // Otherwise "all that it can get" would start a new executor in the place of each that is done.
            None if asked == u32::MAX && done > 0 => peak,
            None => asked,
        };
        total.saturating_sub(done)
    }

    pub(super) fn effective_demand(&self) -> Vec<ExecutorDemand> {
        let demands = self.profiles().zip(self.record.demand.iter());
        demands
            .map(|(profile, demand)| {
                let total = self.wanted(profile);
                ExecutorDemand { total, together: demand.together.min(total), ..demand.clone() }
            })
            .collect()
    }

    /// Whether it lacks executors. One that takes all that it can get is content with any.
    pub(super) fn is_short(&self) -> bool {
        !self.is_over()
            && self.profiles().any(|profile| match (self.active[profile.index()], self.wanted(profile)) {
                (active, u32::MAX) => active == 0,
                (active, wanted) => active < wanted,
            })
    }

    /// Whether it is a plain service whose executors have all exited 0.
    pub(super) fn is_done(&self) -> bool {
        self.is_plain_service()
            && self.executors.is_empty()
            && self.record.tallies.iter().any(|tally| tally.done > 0)
            && self.profiles().all(|profile| self.wanted(profile) == 0)
    }

    pub(super) fn active_executors(&self) -> impl DoubleEndedIterator<Item = &ExecutorRecord> {
        self.executors.values().filter(|executor| executor.dismissal.is_none())
    }

    pub(super) fn find_executor(&self, id: ExecutorId) -> Option<&ExecutorRecord> {
        self.executors.get(&id).or_else(|| self.ended.iter().find(|executor| executor.id == id))
    }

    /// Keeps the latest ended executors, and for a `lease` all that its owner may not have heard of yet.
    pub(super) fn trim_ended(&mut self, lease: Duration, now: Timestamp) {
        let is_heard_of = |executor: &ExecutorRecord| executor.end.as_ref().is_some_and(|(at, _)| *at + lease < now);
        while self.ended.len() > RECENT_EXECUTORS
            && (self.is_over() || self.ended.len() > MAX_ENDED_EXECUTORS || is_heard_of(&self.ended[0]))
        {
            self.ended.pop_front();
        }
        if self.is_over() && self.executors.is_empty() {
            self.ended.shrink_to_fit();
        }
    }
}
