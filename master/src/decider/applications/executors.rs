//! An application's executors. Each is launched, runs, is perhaps dismissed, and ends. An *active* one is neither
//! dismissed nor ended, and counts towards the application's total.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use hearth_common::model::executor::{ExecutorInfo, ExecutorState, ExecutorStatus, ExitCause, KillReason};
use hearth_common::model::ids::{ExecutorId, ProfileId};
use hearth_common::protocol::ProcessEnd;
use hearth_common::time::Timestamp;

use crate::decider::clock::Jump;
use crate::decider::timers::earliest;
use crate::records::{Dismissal, ExecutorRecord, RECENT_EXECUTORS};

const MAX_ENDED_EXECUTORS: usize = 10_000;

pub(crate) struct Executors {
    live: BTreeMap<ExecutorId, ExecutorRecord>,
    /// The latest, in the order in which they ended.
    ended: VecDeque<ExecutorRecord>,
    active: BTreeMap<ProfileId, u32>,
    next_id: ExecutorId,
    /// Of all that have ended.
    core_seconds: f64,
}

impl Executors {
    pub(super) fn new(mut stored: Vec<ExecutorRecord>, next_id: ExecutorId, core_seconds: f64) -> Self {
        let (live, ended, active) = Default::default();
        let mut executors = Self { live, ended, active, next_id, core_seconds };
        stored.sort_by_key(|executor| executor.revision);
        for executor in stored {
            match executor.end {
                Some(_) => executors.ended.push_back(executor),
                None => executors.insert(executor),
            }
        }
        executors
    }

    pub(crate) fn live(&self, id: ExecutorId) -> Option<&ExecutorRecord> {
        self.live.get(&id)
    }

    /// Live, or among the latest that ended.
    pub(crate) fn find(&self, id: ExecutorId) -> Option<&ExecutorRecord> {
        self.live(id).or_else(|| self.ended.iter().rfind(|executor| executor.id == id))
    }

    pub(crate) fn has_had(&self, id: ExecutorId) -> bool {
        id < self.next_id
    }

    pub(crate) fn all_live(&self) -> impl ExactSizeIterator<Item = &ExecutorRecord> {
        self.live.values()
    }

    pub(super) fn all_active(&self) -> impl Iterator<Item = &ExecutorRecord> {
        self.all_live().filter(|executor| executor.dismissal.is_none())
    }

    /// Oldest first.
    pub(super) fn latest_ended(&self) -> impl DoubleEndedIterator<Item = &ExecutorRecord> {
        self.ended.iter()
    }

    pub(crate) fn active(&self, profile: ProfileId) -> u32 {
        self.active.get(&profile).copied().unwrap_or(0)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.live.is_empty()
    }

    pub(super) fn next_id(&self) -> ExecutorId {
        self.next_id
    }

    pub(super) fn ended_core_seconds(&self) -> f64 {
        self.core_seconds
    }

    /// The youngest active executors of each profile that has more than `most`.
    pub(super) fn surplus(&self, most: u32, is_scalable: impl Fn(ProfileId) -> bool) -> Vec<ExecutorId> {
        let mut seen: BTreeMap<ProfileId, u32> = BTreeMap::new();
        let mut surplus = Vec::new();
        for executor in self.all_active().filter(|executor| is_scalable(executor.profile)) {
            let count = seen.entry(executor.profile).or_default();
            *count += 1;
            if *count > most {
                surplus.push(executor.id);
            }
        }
        surplus
    }

    pub(super) fn add(&mut self, executor: ExecutorRecord) {
        assert!(!self.has_had(executor.id), "executor id {} is used again", executor.id);
        self.next_id = ExecutorId(executor.id.0 + 1);
        self.insert(executor);
    }

    /// Returns whether that is news.
    pub(super) fn set_pid(&mut self, id: ExecutorId, pid: u32) -> bool {
        self.live.get_mut(&id).is_some_and(|executor| executor.pid.replace(pid) != Some(pid))
    }

    pub(super) fn meter(&mut self, id: ExecutorId, cpu: Duration, wall: Timestamp) -> Option<&ExecutorRecord> {
        let executor = self.live.get_mut(&id)?;
        executor.meter(cpu, wall);
        Some(executor)
    }

    /// The first reason and the earliest kill count. Returns whether that is news.
    pub(super) fn dismiss(&mut self, id: ExecutorId, reason: KillReason, kill_at: Option<Timestamp>) -> bool {
        let Some(executor) = self.live.get_mut(&id) else { return false };
        let dismissal = match executor.dismissal {
            Some(earlier) => Dismissal { kill_at: earliest(earlier.kill_at, kill_at), ..earlier },
            None => {
                deactivate(&mut self.active, executor.profile);
                Dismissal { reason, kill_at }
            }
        };
        executor.dismissal.replace(dismissal) != Some(dismissal)
    }

    pub(super) fn end(
        &mut self,
        id: ExecutorId,
        cause: ExitCause,
        is_retired: bool,
        reported: &ProcessEnd,
        wall: Timestamp,
    ) -> Option<&ExecutorRecord> {
        let mut executor = self.live.remove(&id)?;
        if executor.dismissal.is_none() {
            deactivate(&mut self.active, executor.profile);
        }
        executor.meter_end(reported, wall);
        (executor.end, executor.is_retired) = (Some((wall, cause)), is_retired);
        self.core_seconds += executor.core_seconds(wall);
        self.ended.push_back(executor);
        self.ended.back()
    }

    /// Marks a live executor, or the one that has just ended, as changed in this revision of its application.
    pub(super) fn stamp(&mut self, id: ExecutorId, revision: u64) -> Option<&ExecutorRecord> {
        let executor = self.live.get_mut(&id).or(self.ended.back_mut().filter(|executor| executor.id == id))?;
        executor.revision = revision;
        Some(executor)
    }

    /// Keeps the latest ended executors. Those that ended within `keep_for` stay too, up to a limit, since their
    /// owner may not know yet.
    pub(super) fn trim(&mut self, keep_for: Option<Duration>, wall: Timestamp) {
        while self.ended.len() > RECENT_EXECUTORS {
            let oldest_end = self.ended.front().and_then(|oldest| oldest.end.as_ref());
            let is_recent = oldest_end.zip(keep_for).is_some_and(|((at, _), keep_for)| *at + keep_for >= wall);
            if is_recent && self.ended.len() <= MAX_ENDED_EXECUTORS {
                break;
            }
            self.ended.pop_front();
        }
        if keep_for.is_none() && self.is_empty() {
            self.ended.shrink_to_fit();
        }
    }

    /// Moves the times of the pending kills, and returns the executors that have one.
    pub(super) fn follow_clock(&mut self, jump: Jump) -> Vec<ExecutorRecord> {
        let mut moved = Vec::new();
        for executor in self.live.values_mut() {
            if let Some(Dismissal { kill_at: Some(kill_at), .. }) = &mut executor.dismissal {
                *kill_at = jump.apply(*kill_at);
                moved.push(executor.clone());
            }
        }
        moved
    }

    pub(super) fn check_invariants(&self) {
        assert!(self.all_live().all(|executor| executor.end.is_none() && self.has_had(executor.id)));
        for (profile, count) in &self.active {
            assert_eq!(self.all_active().filter(|executor| executor.profile == *profile).count(), *count as usize);
        }
    }

    fn insert(&mut self, executor: ExecutorRecord) {
        if executor.dismissal.is_none() {
            *self.active.entry(executor.profile).or_default() += 1;
        }
        self.live.insert(executor.id, executor);
    }
}

fn deactivate(active: &mut BTreeMap<ProfileId, u32>, profile: ProfileId) {
    let count = active.entry(profile).or_default();
    assert!(*count > 0, "an executor of profile {profile} stopped being active twice");
    *count -= 1;
}

impl ExecutorRecord {
    /// A dismissed executor is not to blame for how it goes. Only one that hears no warning can still be done before
    /// its kill: the others exit 0 because they were told to.
    pub(super) fn true_cause(&self, reported: ExitCause, hears_warnings: bool, wall: Timestamp) -> ExitCause {
        let Some(Dismissal { reason, kill_at }) = self.dismissal else { return reported };
        let was_done_in_time = reported == ExitCause::Done && !hears_warnings && kill_at.is_none_or(|at| wall < at);
        // The driver must learn that an executor left by itself, to fetch the results that it left behind.
        let stands = matches!(reported, ExitCause::WorkerLost | ExitCause::Killed(KillReason::Released));
        if was_done_in_time || stands { reported } else { ExitCause::Killed(reason) }
    }

    pub(super) fn status(&self) -> ExecutorStatus {
        match (&self.end, self.dismissal, self.pid) {
            (Some((_, cause)), ..) => ExecutorStatus::Ended(cause.clone()),
            (None, Some(dismissal), _) => ExecutorStatus::Leaving(dismissal.reason),
            (None, None, Some(_)) => ExecutorStatus::Running,
            (None, None, None) => ExecutorStatus::Launching,
        }
    }

    pub(crate) fn state(&self) -> ExecutorState {
        match (&self.end, self.pid) {
            (Some(_), _) if self.is_retired => ExecutorState::Exited,
            (Some((_, cause)), _) => cause.state(),
            (None, Some(_)) => ExecutorState::Running,
            (None, None) => ExecutorState::Launching,
        }
    }

    pub(super) fn info(&self) -> ExecutorInfo {
        let (worker, resources) = (self.worker.clone(), self.resources.clone());
        ExecutorInfo { id: self.id, profile: self.profile, worker, resources, status: self.status() }
    }
}
