//! The end of an attempt, a stage or the application, taken through the parts in order.
//!
//! An attempt that succeeds goes `commit`, `deliver`, `complete`. One that does not goes to `discard`, and from there
//! to `withdraw` for another try or, if it was the last, to `deliver` and `complete` as a failure.

use std::time::Duration;

use hearth_common::model::application::Outcome;
use hearth_common::model::environment::Surroundings;
use hearth_common::model::executor::{ExitCause, KillReason};
use hearth_common::model::history::{AttemptRecord, AttemptState, BlocksRecord, Event};
use hearth_common::model::ids::{AttemptId, ExecutorId, StageId};
use hearth_common::model::task::{BlockKind, Keep, Payload, TaskFailure, TaskProduct, TaskReport};
use hearth_common::model::usage::AttemptUsage;
use hearth_common::protocol::DriverToExecutor;
use hearth_common::text::count;
use hearth_common::time::Timestamp;

use super::{Scheduler, State};
use crate::driver::attempts::{Attempt, Cancellation, Charge, EndedAttempt, GangEvent};
use crate::driver::fleet::{Executor, Occupant};
use crate::driver::graph::{Location, Phase};

pub(super) const NEVER_STARTED: &str = "it never started";

/// An attempt that was taken off its executor with no report.
struct Evicted {
    id: AttemptId,
    attempt: Attempt,
    may_have_run: bool,
}

impl Scheduler {
    pub(super) fn running_record(&self, id: AttemptId, attempt: &Attempt) -> AttemptRecord {
        attempt.record(id, self.specs().label(id), self.fleet.workers().info(attempt.worker))
    }

    pub(super) fn cancel(&mut self, attempts: Vec<AttemptId>, cancellation: Cancellation) {
        for id in attempts {
            if let Some(executor) = self.attempts.cancel(id, cancellation) {
                self.fleet.send(executor, DriverToExecutor::KillTask(id));
            }
        }
    }

    pub(super) fn remove_attempt(&mut self, id: AttemptId, now: Timestamp) -> Option<Attempt> {
        let attempt = self.attempts.remove(id)?;
        self.fleet.free_slot(attempt.executor, id, now);
        if attempt.started.is_some() {
            self.history.note_progress(id.stage);
        }
        Some(attempt)
    }

    fn evict(&mut self, occupants: Vec<Occupant>, now: Timestamp) -> Vec<Evicted> {
        let mut evicted = Vec::new();
        for Occupant { attempt: id, has_slot } in occupants {
            if let Some(attempt) = self.remove_attempt(id, now) {
                evicted.push(Evicted { id, attempt, may_have_run: has_slot || attempt.started.is_some() });
            }
        }
        evicted
    }

    pub(super) fn end_with_executor(&mut self, occupants: Vec<Occupant>, cause: &ExitCause, now: Timestamp) {
        let evicted = self.evict(occupants, now);
        let ran_alone = evicted.iter().filter(|evicted| evicted.may_have_run).count() == 1;
        for Evicted { id, attempt, may_have_run } in evicted {
            if may_have_run {
                let mut ended = EndedAttempt::unreported(attempt, self.running_record(id, &attempt), now);
                let charge = ended.mark_executor_ended(cause, ran_alone);
                self.discard(ended, charge, now);
            } else {
                // The number of a queued attempt is not used again: it may have started unseen, and may yet wake up.
                self.withdraw(id, &attempt, now);
            }
        }
    }

    /// Its executor vouches that the attempt never started.
    pub(super) fn end_unstarted(&mut self, id: AttemptId, now: Timestamp) {
        let Some(attempt) = self.remove_attempt(id, now) else { return };
        if self.records_ahead() {
            let mut ended = EndedAttempt::unreported(attempt, self.running_record(id, &attempt), now);
            ended.mark(AttemptState::Killed, NEVER_STARTED);
            self.record(Event::Attempt(ended.record), now);
        } else {
            self.graph.reuse_attempt_number(id);
        }
        self.withdraw(id, &attempt, now);
    }

    pub(super) fn hold_result(&mut self, executor: ExecutorId, id: AttemptId, report: &TaskReport) {
        if self.hands_over && self.receipts.hold(executor, id, report) {
            self.fleet.note_result(executor, id);
        }
    }

    pub(super) fn end_with_report(&mut self, id: AttemptId, report: TaskReport, now: Timestamp) {
        let Some(attempt) = self.remove_attempt(id, now) else { return };
        self.hold_result(attempt.executor, id, &report);
        self.history.count_remote_bytes(report.remote_bytes);
        self.count_usage(id.stage, report.usage, report.duration);
        let duration = report.duration;
        let (mut ended, failure) = EndedAttempt::reported(attempt, self.running_record(id, &attempt), report, now);
        if let Some(cancellation) = attempt.cancellation {
            ended.mark_cancelled(cancellation);
            return self.discard(ended, Charge::Nothing, now);
        }
        if let Some(failure) = failure {
            let failure = match failure {
                TaskFailure::Exited { status, .. } if self.is_gang_warned(id.stage) => TaskFailure::MadeWay(status),
                failure => failure,
            };
            return self.end_with_failure(ended, &failure, now);
        }
        ended.mark_finished();
        self.attempts.note_success(id.stage, duration);
        if !self.graph[id.stage].plan().barrier {
            self.commit(ended, now);
        } else if let Some(event) = self.attempts.hold_for_gang(ended) {
            self.follow_gang(id.stage, event, now);
        }
    }

    /// Only the tasks that are being evicted get the signal, but a gang saves and stops as one, in any order.
    fn is_gang_warned(&self, stage: StageId) -> bool {
        let plan = self.graph[stage].plan();
        let has_signal = || plan.steps.iter().any(|step| self.graph.plan().steps[*step].warning.is_some());
        let is_evicted = |id| {
            let executor = self.attempts.get(id).and_then(|attempt| self.fleet.executor(attempt.executor));
            matches!(executor.and_then(Executor::kill_reason), Some(KillReason::Drained | KillReason::Preempted))
        };
        plan.barrier && has_signal() && self.attempts.of_stage(stage).any(is_evicted)
    }

    /// A `duration` of zero, for an attempt that was cut short, keeps it out of the judgement of how busy cores were.
    pub(super) fn count_usage(&mut self, stage: StageId, usage: Option<AttemptUsage>, duration: Duration) {
        if let Some(usage) = usage {
            self.history.count_usage(stage, self.graph.task_resources(stage), usage, duration);
        }
    }

    fn end_with_failure(&mut self, mut ended: EndedAttempt, failure: &TaskFailure, now: Timestamp) {
        let (stage, attempt) = (ended.record.id.stage, ended.attempt);
        let is_being_killed = self.fleet.executor(attempt.executor).is_some_and(Executor::is_being_killed);
        let charge = ended.mark_failed(failure, self.graph.name(stage), is_being_killed);
        // A worker looks at its disk when an executor ends, and then takes no work until there is room.
        if let TaskFailure::DiskFull(_) = failure {
            self.fleet.retire(attempt.executor);
        }
        self.discard(ended, charge, now);

        // A report from an earlier attempt of the stage is about blocks that are known to be lost.
        if let TaskFailure::FetchFailed { worker, block, .. } = failure
            && attempt.stage_attempt == self.graph[stage].attempt()
        {
            let cache = block.filter(|block| block.kind == BlockKind::Cached).map(|block| block.executor);
            let too_many = self.graph.handle_fetch_failure(stage, cache, self.fleet.workers().find(worker));
            self.follow_graph(now);
            if let Some(failed) = too_many {
                let cause = format!("{failed} attempts in a row lost their input; the last {failure}");
                self.fail_stage(stage, &cause, now);
            }
        }
    }

    pub(super) fn follow_gang(&mut self, stage: StageId, event: GangEvent, now: Timestamp) {
        match event {
            GangEvent::BarrierPassed(members) => {
                for id in members {
                    if let Some(attempt) = self.attempts.get(id) {
                        self.fleet.send(attempt.executor, DriverToExecutor::BarrierPassed(id));
                    }
                }
            }
            GangEvent::Succeeded(members) => {
                for ended in members {
                    self.commit(ended, now);
                }
            }
            GangEvent::Deadlocked(cause) => self.fail_stage(stage, &cause, now),
        }
    }

    /// Stops the rest of the stage's gang, if it has one. Its tasks become pending as they end.
    fn break_gang(&mut self, stage: StageId, now: Timestamp) {
        let Some(succeeded) = self.attempts.disband_gang(stage) else { return };
        self.cancel(self.attempts.of_stage(stage).collect(), Cancellation::GangBroken);
        for mut ended in succeeded {
            ended.mark_cancelled(Cancellation::GangBroken);
            self.discard(ended, Charge::Nothing, now);
        }
    }

    /// Makes this the one attempt that may deliver its task's output, and stops any other.
    fn commit(&mut self, ended: EndedAttempt, now: Timestamp) {
        let id = ended.record.id;
        self.cancel(self.attempts.contenders(id.stage, id.index).collect(), Cancellation::Superseded);
        self.deliver(ended, now);
    }

    /// An attempt did not finish. Its task runs again, unless another attempt is on it or it has used up its chances.
    pub(super) fn discard(&mut self, mut ended: EndedAttempt, charge: Charge, now: Timestamp) {
        let (id, attempt) = (ended.record.id, ended.attempt);
        if self.attempts.was_last_contender(id, &attempt) && self.charge(&mut ended, charge) {
            // The task counts as failed only once its output is delivered, which may be now or later.
            let fails_fast = self.graph.plan().scheduling.fail_fast;
            let outcome = fails_fast.then(|| self.graph.outcome_with_failures(self.graph.failed_tasks() + 1));
            self.deliver(ended, now);
            self.break_gang(id.stage, now);
            if let Some(outcome) = outcome {
                self.stop(outcome, now);
            }
            return;
        }
        let blocks = ended.blocks(&self.graph[id.stage].plan().shuffle_readers);
        if !blocks.is_empty() {
            self.fleet.send(attempt.executor, DriverToExecutor::DropBlocks(blocks));
        }
        self.record(Event::Attempt(ended.record), now);
        if charge == Charge::Failure && self.output.restart_stream(id.stage) {
            self.notice(format!("attempt {} failed after it had printed; the next prints afresh", id.attempt), now);
        }
        self.withdraw(id, &attempt, now);
    }

    /// Returns whether that was the task's last chance.
    fn charge(&mut self, ended: &mut EndedAttempt, charge: Charge) -> bool {
        let AttemptId { stage, index, .. } = ended.record.id;
        match charge {
            Charge::Nothing if !self.forbids_rerun(ended) => false,
            Charge::Failure => {
                self.graph.charge_failure(stage, index, self.fleet.workers().node_of(ended.attempt.worker))
            }
            Charge::Loss | Charge::Nothing => {
                let Some(losses) = self.graph.charge_loss(stage, index) else { return false };
                if ended.product.take().is_some() {
                    ended.stdout = Payload::Empty;
                }
                let cause = ended.record.error.take().unwrap_or_default();
                ended.mark(AttemptState::Failed, format_args!("{cause} (lost {})", count(losses, "time")));
                true
            }
        }
    }

    /// Whether a task that runs at most once would start again, with no `--retries` to call for that.
    fn forbids_rerun(&self, ended: &EndedAttempt) -> bool {
        let stage = &self.graph[ended.record.id.stage];
        let follows_failure = stage.plan().retries > 0 || stage.tasks().count(Phase::Delivering) > 0;
        let shares_fate = ended.attempt.cancellation == Some(Cancellation::GangBroken) && follows_failure;
        self.graph.runs_at_most_once() && self.is_running() && !stage.is_ending() && !shares_fate
    }

    /// Gives the task back, as if this attempt had never been launched.
    pub(super) fn withdraw(&mut self, id: AttemptId, attempt: &Attempt, now: Timestamp) {
        if self.attempts.was_last_contender(id, attempt) {
            self.graph.requeue(id.stage, id.index);
            self.follow_graph(now);
            self.break_gang(id.stage, now);
        }
    }

    fn deliver(&mut self, ended: EndedAttempt, now: Timestamp) {
        let AttemptId { stage, index, .. } = ended.record.id;
        self.graph.begin_delivery(stage, index);
        self.placement.forget(stage, self.graph[stage].plan(), index);
        let worker = &self.fleet.workers().info(ended.attempt.worker).address;
        if let Some(ended) = self.output.deliver(ended, worker, &mut self.effects) {
            self.complete(ended, now);
        }
        self.release_in_order(stage);
    }

    pub(super) fn release_in_order(&mut self, id: StageId) {
        let (plan, tasks) = (self.graph[id].plan(), self.graph[id].tasks());
        let must_wait_for = |index| {
            index == plan.partitions || matches!(tasks.phase(index), Phase::Blocked | Phase::Pending | Phase::Running)
        };
        if self.output.release_in_order(id, must_wait_for, &mut self.effects) {
            self.placement.reoffer(plan.profile);
        }
    }

    /// The attempt's output is delivered, so its task has finished or failed.
    pub(super) fn complete(&mut self, mut ended: EndedAttempt, now: Timestamp) {
        let (id, attempt) = (ended.record.id, ended.attempt);
        self.history.count_left_files(&ended.record);
        let Some(made) = &ended.product else { return self.fail_task(ended.record, now) };
        if self.graph.has_changed(id.stage, id.index, made) {
            self.invalidate_dependents(id, now);
            // The part in the sealed folder is now the odd one out, and this attempt staged none to replace it.
            if !attempt.delivers && self.graph[id.stage].plan().folder().is_some() {
                self.invalidate(id.stage, &[id.index], now);
                ended.mark(AttemptState::Killed, "it gave other data than it had committed");
                return self.discard(ended, Charge::Nothing, now);
            }
        }
        if self.graph[id.stage].plan().is_read() {
            self.store_blocks(id, &attempt, made, now);
            ended.record.blocks = Some(BlocksRecord { checksum: made.checksum, kept: made.kept });
        }
        self.record(Event::Attempt(ended.record), now);
        let good_node = self.fleet.workers().node_of(attempt.worker);
        for &node in self.graph[id.stage].tasks().failed_on(id.index) {
            if node != good_node {
                self.fleet.blame_node(node, now);
            }
        }
        if self.graph.finish_task(id.stage, id.index, attempt.stage_attempt) {
            self.history.count_finished_task(attempt.locality);
        }
        self.follow_graph(now);
        self.history.note_progress(id.stage);
    }

    pub(super) fn fail_task(&mut self, mut last_attempt: AttemptRecord, now: Timestamp) {
        last_attempt.was_last_chance = true;
        // A variable that was withheld may be why, which is worth saying once.
        if self.history.summary().failed_tasks == 0
            && let Some(text) = self.graph.plan().inheritance.surroundings().and_then(Surroundings::withheld_notice)
        {
            self.notice(text, now);
        }
        self.graph.fail_task(last_attempt.id.stage, last_attempt.id.index);
        self.history.note_progress(last_attempt.id.stage);
        self.history.count_failed_task(&last_attempt);
        self.record(Event::Attempt(last_attempt), now);
    }

    /// The attempt's executor or worker may have gone while its output was delivered.
    fn store_blocks(&mut self, id: AttemptId, attempt: &Attempt, made: &TaskProduct, now: Timestamp) {
        let Attempt { executor, worker, .. } = *attempt;
        let mut location = Location { attempt: id.attempt, executor, worker, kept: made.kept };
        if made.kept == Some(Keep::Memory) && !self.fleet.add_cache(executor, id.stage) {
            location.kept = None;
        }
        let location = if self.fleet.workers().is_lost(worker) { None } else { Some(location) };
        self.graph.store_blocks(id.stage, id.index, made, location);
        self.follow_graph(now);
    }

    /// A rerun gave other data than was read before, so all that was made from it no longer counts (SPARK-23243).
    fn invalidate_dependents(&mut self, id: AttemptId, now: Timestamp) {
        for (stage, indices) in self.graph.dependents(id.stage, id.index) {
            let tasks = self.graph[stage].tasks();
            if tasks.finished_count() > 0 || tasks.any_in_flight() {
                self.invalidate(stage, &indices, now);
            }
        }
    }

    fn invalidate(&mut self, stage: StageId, indices: &[u32], now: Timestamp) {
        let tasks = self.graph[stage].tasks();
        let is_delivered = |index: &u32| tasks.is_finished(*index) || tasks.phase(*index) == Phase::Delivering;
        let contradicts_printed = self.output.has_printed(stage) && indices.iter().any(is_delivered);
        self.break_gang(stage, now);
        let invalidated = self.graph.invalidate(stage, indices);
        self.follow_graph(now);
        for &index in indices {
            match self.graph[stage].tasks().phase(index) {
                Phase::Running => {
                    self.cancel(self.attempts.contenders(stage, index).collect(), Cancellation::StaleInput)
                }
                Phase::Delivering => self.output.mark_stale(stage, index),
                Phase::Idle | Phase::Blocked | Phase::Pending | Phase::Failed => {}
            }
        }
        if !invalidated.is_empty() {
            self.record(Event::Invalidated { stage, indices: invalidated }, now);
            // Else a later driver could trust a part that was made from other data.
            self.history.fence();
            self.history.note_progress(stage);
            self.output.reopen_folder(stage, self.graph[stage].tasks().finished(), &mut self.effects);
        }
        if contradicts_printed {
            let cause = "its input was made again and came out different, but what it printed cannot be taken back; \
                         give it an `output`, or make the steps before it repeatable";
            self.fail_stage(stage, cause, now);
        }
    }

    /// Fails a stage for a reason that is no one task's. Other jobs go on.
    pub(super) fn fail_stage(&mut self, stage: StageId, cause: &str, now: Timestamp) {
        let cause = self.graph.fail_stage(stage, cause);
        self.follow_graph(now);
        self.cancel(self.attempts.of_stage(stage).collect(), Cancellation::StageFailed);
        self.break_gang(stage, now);
        if self.graph.plan().scheduling.fail_fast {
            self.stop(Outcome::Failed(cause), now);
        }
    }

    /// Ends the application, unless it has an outcome already. Output that is on its way is still delivered.
    pub(super) fn stop(&mut self, outcome: Outcome, now: Timestamp) {
        match self.state {
            State::AwaitingMaster | State::Restoring(..) => self.state = State::StoppedBeforeStart(outcome),
            State::Running => {
                self.graph.stop(&outcome);
                self.state = State::Stopping { outcome, is_output_closed: false };
                self.follow_graph(now);
                for stage in self.graph.ids() {
                    self.break_gang(stage, now);
                }
                self.kill_all_attempts(now);
            }
            State::Stopping { .. } | State::StoppedBeforeStart(_) => {}
        }
    }

    /// The master ends the executors in any case, but may be away, or have to wait for output to be printed.
    fn kill_all_attempts(&mut self, now: Timestamp) {
        let occupants = self.fleet.executors().flat_map(Executor::occupants).collect();
        for Evicted { id, attempt, may_have_run } in self.evict(occupants, now) {
            self.fleet.send(attempt.executor, DriverToExecutor::KillTask(id));
            if may_have_run {
                if attempt.usage.is_none() {
                    self.last_reports.expect(id, attempt.executor, now);
                }
                let mut ended = EndedAttempt::unreported(attempt, self.running_record(id, &attempt), now);
                match attempt.cancellation {
                    Some(cancellation) => ended.mark_cancelled(cancellation),
                    None => ended.mark(AttemptState::Killed, "its application ended"),
                }
                self.record(Event::Attempt(ended.record), now);
            }
            if self.graph[id.stage].tasks().phase(id.index) == Phase::Running {
                self.give_up_task(id);
            }
        }
    }

    /// Ends the application without waiting for its output to be delivered.
    pub(crate) fn abandon(&mut self, outcome: Outcome, now: Timestamp) {
        self.stop(outcome, now);
        for mut ended in self.output.abandon() {
            if ended.product.is_none() {
                self.complete(ended, now);
            } else {
                ended.mark(AttemptState::Killed, "its application ended before its output was delivered");
                self.give_up_task(ended.record.id);
                self.record(Event::Attempt(ended.record), now);
            }
        }
    }

    fn give_up_task(&mut self, id: AttemptId) {
        self.graph.give_up_task(id.stage, id.index);
        self.history.note_progress(id.stage);
    }
}
