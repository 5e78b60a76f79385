//! Executors and workers coming and going, as the master and the connections tell of them.

use std::collections::BTreeSet;

use hearth_common::application::Outcome;
use hearth_common::executor::{ExecutorInfo, ExecutorStatus, ExitCause, KillReason};
use hearth_common::history::AttemptState;
use hearth_common::ids::{ExecutorId, WorkerId};
use hearth_common::protocol::{ExecutorToDriver, MasterToClient, Member, Registration};
use hearth_common::session::Frame;
use hearth_common::task::TaskInput;
use hearth_common::time::Timestamp;

use super::Scheduler;
use super::attempts::{Charge, Dismissal};
use crate::driver::dag::Input;
use crate::driver::effect::{Effect, LinkFailure};
use crate::driver::executor_link::{ExecutorLink, LinkStep};
use crate::driver::pool::Executor;
use crate::driver::task_set::Place;

/// One executor that cannot be reached may only show that the driver is busy. This many in a row blame the worker.
const SUSPECT_UNREACHABLE: u32 = 2;
/// With no executor to work with, this many in a row that cannot be reached fail the application.
const MAX_UNREACHABLE: u32 = 3;

impl Scheduler {
    /// The master's whole state, which replaces what was known before the connection dropped.
    pub(in crate::driver) fn handle_registration(&mut self, registration: Registration, now: Timestamp) {
        let Registration { workers, executors, scaled, events_stored, .. } = registration;
        self.out.journal.rewind();
        self.out.journal.handle_stored(events_stored, now);

        let listed: BTreeSet<_> = workers.iter().map(|member| &member.worker.id).collect();
        let lost: Vec<_> = self.cluster.live_ids().filter(|id| !listed.contains(id)).cloned().collect();
        workers.into_iter().for_each(|member| self.handle_worker(member));
        let listed: BTreeSet<_> = executors.iter().map(|executor| executor.id).collect();
        executors.into_iter().for_each(|executor| self.handle_executor(executor, now));
        lost.iter().for_each(|worker| self.handle_worker_lost(worker, now));
        for executor in self.pool.select(|executor| !listed.contains(&executor.place.executor)) {
            self.handle_executor_status(executor, ExecutorStatus::Ended(ExitCause::WorkerLost), now);
        }
        self.requests.start_over(&listed);
        self.handle_give_back(&[], &[]);
        scaled.into_iter().for_each(|executors| self.handle_scaled(executors));
    }

    pub(in crate::driver) fn handle_master_message(&mut self, message: MasterToClient, now: Timestamp) {
        match message {
            MasterToClient::ExecutorAdded(executor) => self.handle_executor(executor, now),
            MasterToClient::ExecutorUpdated { executor, status } => self.handle_executor_status(executor, status, now),
            MasterToClient::WorkerUpdated(member) => self.handle_worker(member),
            MasterToClient::WorkerRemoved(worker) => self.handle_worker_lost(&worker, now),
            MasterToClient::GiveBack { keep, vacate } => self.handle_give_back(&keep, &vacate),
            MasterToClient::Scaled { executors } => self.handle_scaled(executors),
            MasterToClient::Waiting(waiting) => self.handle_waiting(&waiting, now),
            MasterToClient::EventsStored { count } => self.out.journal.handle_stored(count, now),
            MasterToClient::RegisteredApplication(_)
            | MasterToClient::Refused(_)
            | MasterToClient::ApplicationRemoved(_)
            | MasterToClient::Heartbeat => {}
        }
    }

    fn handle_worker(&mut self, member: Member) {
        let is_draining = member.draining;
        let worker = self.cluster.update(member);
        if is_draining {
            self.pool.select(|executor| executor.worker == worker).into_iter().for_each(|id| self.retire(id));
            self.keep_a_usable_node();
        }
    }

    fn handle_worker_lost(&mut self, id: &WorkerId, now: Timestamp) {
        let Some(worker) = self.cluster.remove(id) else { return };
        for executor in self.pool.select(|executor| executor.worker == worker) {
            self.handle_executor_status(executor, ExecutorStatus::Ended(ExitCause::WorkerLost), now);
        }
        self.lose_blocks_on(worker);
        self.keep_a_usable_node();
    }

    fn handle_executor(&mut self, ExecutorInfo { id, profile, worker, status, .. }: ExecutorInfo, now: Timestamp) {
        let is_new = self.pool.get(id).is_none() && !self.requests.is_releasing(id);
        if let (Some(worker), Some(tenure)) = (self.cluster.find(&worker), &self.tenure)
            && is_new
            && profile.index() < self.profiles.len()
            && !matches!(status, ExecutorStatus::Ended(_))
        {
            let node = self.cluster.worker(worker).node;
            let place = Place { executor: id, node, rack: self.cluster.node(node).rack };
            self.pool.insert(Executor::new(profile, worker, place, ExecutorLink::new(tenure.lease, now), now));
            self.profiles[profile.index()].has_moved = true;
            self.summary.peak_executors = self.summary.peak_executors.max(self.pool.len());
            if !self.cluster.takes_work(worker) {
                self.retire(id);
            }
        }
        self.handle_executor_status(id, status, now);
    }

    fn handle_executor_status(&mut self, id: ExecutorId, status: ExecutorStatus, now: Timestamp) {
        match status {
            ExecutorStatus::Launching => {}
            ExecutorStatus::Running => _ = self.pool.update(id, |executor| executor.link.handle_running(now)),
            ExecutorStatus::Leaving(reason) => {
                self.pool.update(id, |executor| executor.kill_reason = Some(reason));
                self.retire(id);
            }
            // It may live on behind a partition, so its tasks go elsewhere only once they have stopped.
            ExecutorStatus::Ended(ExitCause::WorkerLost) if self.pool.get(id).is_some_and(|it| !it.link.is_gone()) => {
                let attempts = self.pool.get(id).map(|executor| executor.attempts.clone()).unwrap_or_default();
                attempts.into_iter().rev().for_each(|attempt| self.dismiss(attempt, Dismissal::WorkerLost));
                self.pool.update(id, |executor| executor.is_disowned = true);
                self.retire(id);
            }
            ExecutorStatus::Ended(cause) => {
                self.remove_executor(id, &cause, now);
                self.requests.handle_ended(id);
            }
        }
    }

    /// It finishes the tasks that it has started, and is then released.
    pub(super) fn retire(&mut self, id: ExecutorId) {
        self.pool.update(id, |executor| {
            executor.is_leaving = true;
            self.profiles[executor.profile.index()].has_moved = true;
        });
        self.recall(id);
    }

    /// Nothing is launched on it from here on, so no task can be caught in its end.
    pub(super) fn release_unused(&mut self, id: ExecutorId, now: Timestamp) {
        self.release(id, &ExitCause::Killed(KillReason::Released), now);
    }

    fn release(&mut self, id: ExecutorId, cause: &ExitCause, now: Timestamp) {
        if self.pool.get(id).is_some_and(|executor| !executor.is_disowned) {
            self.requests.release(id);
        }
        self.remove_executor(id, cause, now);
    }

    fn remove_executor(&mut self, id: ExecutorId, cause: &ExitCause, now: Timestamp) {
        let evicted = self.evict_attempts(id, now);
        let Some(executor) = self.pool.remove(id) else { return };
        self.out.emit(Effect::HangUp(id));
        self.profiles[executor.profile.index()].has_moved = true;
        executor.caches.iter().for_each(|stage| self.lose_cache(*stage, id));

        let cause = match executor.kill_reason {
            Some(reason) if !cause.blames_application() => &ExitCause::Killed(reason),
            _ => cause,
        };
        let is_alone = evicted.iter().filter(|(.., has_started)| *has_started).count() == 1;
        let (state, charge) = match cause {
            ExitCause::Killed(_) => (AttemptState::Killed, Charge::Nothing),
            ExitCause::OutOfMemory { .. } if is_alone => (AttemptState::Failed, Charge::Failure),
            _ => (AttemptState::Lost, Charge::Loss),
        };
        for (attempt_id, attempt, has_started) in evicted {
            // The number of a queued attempt is not used again: it may have started unseen, and may yet wake up.
            if !has_started {
                self.withdraw(attempt_id, &attempt, now);
                continue;
            }
            let mut ended = self.cut_off(attempt_id, attempt, now);
            ended.mark(state, format_args!("executor {id} ended: {cause}"));
            let is_excused = attempt.dismissal.is_some_and(|dismissal| dismissal != Dismissal::WorkerLost);
            self.discard(ended, if is_excused { Charge::Nothing } else { charge }, now);
        }
    }

    pub(in crate::driver) fn handle_executor_connected(&mut self, id: ExecutorId, now: Timestamp) {
        self.change_link(id, |link| link.handle_connected(now));
    }

    pub(in crate::driver) fn handle_executor_failure(&mut self, id: ExecutorId, failure: LinkFailure, now: Timestamp) {
        self.change_link(id, |link| link.handle_failure(failure, now));
        if self.pool.get(id).is_some_and(|executor| executor.is_disowned && executor.link.is_gone()) {
            self.remove_executor(id, &ExitCause::WorkerLost, now);
        }
    }

    fn change_link<T>(&mut self, id: ExecutorId, change: impl FnOnce(&mut ExecutorLink) -> T) -> Option<T> {
        self.pool.update(id, |executor| {
            let was_up = executor.link.is_up();
            let result = change(&mut executor.link);
            if !was_up && executor.link.is_up() {
                self.profiles[executor.profile.index()].fresh.insert(id);
                self.cluster.worker_mut(executor.worker).unreachable = 0;
            }
            result
        })
    }

    pub(in crate::driver) fn handle_executor_frame(
        &mut self,
        executor: ExecutorId,
        frame: Frame<ExecutorToDriver>,
        now: Timestamp,
    ) {
        for message in self.change_link(executor, |link| link.handle_frame(frame, now)).unwrap_or_default() {
            let find = |id| self.attempts.get(&id).filter(|attempt| attempt.executor == executor);
            let counts = |id| find(id).is_some_and(|attempt| attempt.dismissal.is_none());
            match message {
                ExecutorToDriver::RegisterExecutor => _ = self.pool.update(executor, |it| it.idle_since = now),
                ExecutorToDriver::StatusUpdate { attempt, status } if find(attempt).is_some() => {
                    self.handle_status(attempt, status, now);
                }
                ExecutorToDriver::TaskOutput { attempt, stream, bytes } if counts(attempt) => {
                    self.handle_task_output(attempt, stream, bytes, now);
                }
                ExecutorToDriver::BarrierReached(attempt) if counts(attempt) => {
                    self.handle_barrier_reached(attempt, now)
                }
                ExecutorToDriver::NeedInput(attempt) if counts(attempt) => {
                    if self.stages[attempt.stage].plan.input == Input::Source
                        && let TaskInput::File { file, range } = self.task_input(attempt.stage, attempt.index)
                    {
                        let worker = self.cluster.holder(self.attempts[&attempt].worker).address;
                        self.out.emit(Effect::PushInput { executor, worker, attempt, file, range });
                    }
                }
                ExecutorToDriver::WorkingDirectoryMissing => self.warn_of_missing_folder(executor, now),
                _ => {}
            }
        }
    }

    fn warn_of_missing_folder(&mut self, id: ExecutorId, now: Timestamp) {
        if let Some(executor) = self.pool.get(id)
            && !std::mem::replace(&mut self.has_warned_of_folder, true)
        {
            let node = &self.cluster.node(executor.place.node).name;
            let text = format!(
                "node {node} lacks the submit folder, so tasks there run in their executor's folder: \
                 ship what they need with --file"
            );
            self.out.notice(text, now);
        }
    }

    pub(super) fn poll_links(&mut self, now: Timestamp) {
        while let Some((id, parting)) = self.pool.poll_link(now, |executor| {
            let id = executor.place.executor;
            while !executor.has_left() {
                match executor.link.poll(now)? {
                    LinkStep::Write(frame) => self.out.emit(Effect::ToExecutor(id, frame)),
                    LinkStep::Dial => {
                        let worker = self.cluster.holder(executor.worker).address;
                        self.out.emit(Effect::DialExecutor { executor: id, worker });
                    }
                    LinkStep::Lost if executor.link.is_gone() => return Some(Parting::Lost(ExitCause::WorkerLost)),
                    LinkStep::Lost => return Some(Parting::Lost(ExitCause::LeaseExpired)),
                    LinkStep::Unreachable(cause) => return Some(Parting::Unreachable(cause)),
                }
            }
            Some(Parting::Left)
        }) {
            match parting {
                Some(Parting::Left) => self.release_unused(id, now),
                Some(Parting::Lost(cause)) => self.release(id, &cause, now),
                Some(Parting::Unreachable(cause)) => self.handle_unreachable(id, &cause, now),
                None => {}
            }
        }
    }

    fn handle_unreachable(&mut self, id: ExecutorId, cause: &str, now: Timestamp) {
        let Some(key) = self.pool.get(id).map(|executor| executor.worker) else { return };
        self.release_unused(id, now);
        let worker = self.cluster.worker_mut(key);
        worker.unreachable += 1;
        let (node, strikes, info) = (worker.node, worker.unreachable, &worker.info);
        let problem = format!(
            "cannot reach worker {} of node {} at {}: {cause}; check its --advertise",
            info.id, info.node, info.address
        );
        if strikes < SUSPECT_UNREACHABLE || self.outcome.is_some() || self.exclude(node, &problem, now) {
            return;
        }
        if strikes >= MAX_UNREACHABLE && self.pool.select(|executor| executor.link.is_up()).is_empty() {
            self.stop(Outcome::Failed(problem), now);
        } else if strikes == SUSPECT_UNREACHABLE {
            self.out.notice(problem, now);
        }
    }
}

/// Why the driver gives an executor up.
enum Parting {
    Left,
    Lost(ExitCause),
    Unreachable(String),
}
