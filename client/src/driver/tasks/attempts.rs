//! Attempts: their start, their end, and what each kind of end means for the task.

use hearth_common::executor::ExitStatus;
use hearth_common::history::{AttemptRecord, AttemptState, Event, Locality};
use hearth_common::ids::{AttemptId, ExecutorId, StageId};
use hearth_common::protocol::{DriverToExecutor, TaskStatus};
use hearth_common::task::{BlockId, BlockKind, Keep, Payload, TaskFailure, TaskProduct, TaskReport};
use hearth_common::time::Timestamp;

use super::Scheduler;
use crate::driver::cluster::WorkerKey;
use crate::driver::pool::Executor;
use crate::driver::stage::Phase;

/// An item is cut to this in the history. The task gets all of it.
const MAX_RECORDED_ITEM_BYTES: usize = 4 << 10;

#[derive(Clone, Copy, Debug)]
pub(super) struct Attempt {
    pub executor: ExecutorId,
    pub worker: WorkerKey,
    pub locality: Locality,
    pub speculative: bool,
    /// Whether its output is printed or committed.
    pub delivers: bool,
    pub stage_attempt: u32,
    pub launched: Timestamp,
    /// A short attempt ends with no word of its start.
    pub started: Option<Timestamp>,
    /// Set once it has been told to stop. Its result then does not count.
    pub dismissal: Option<Dismissal>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dismissal {
    Outrun,
    StaleInput,
    GangBroken,
    StageFailed,
    WorkerLost,
}

/// An attempt that has left its executor, with its record as far as that is known.
#[derive(Debug)]
pub(super) struct Ended {
    pub attempt: Attempt,
    pub record: AttemptRecord,
    /// Present if its command succeeded.
    pub product: Option<TaskProduct>,
    pub stdout: Payload,
    pub stderr: Payload,
}

/// What an attempt that did not finish costs its task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Charge {
    Nothing,
    Loss,
    Failure,
}

impl Ended {
    pub(super) fn mark(&mut self, state: AttemptState, error: impl ToString) {
        (self.record.state, self.record.error) = (state, Some(error.to_string()));
    }
}

impl Dismissal {
    pub(super) fn mark(self, ended: &mut Ended) {
        match self {
            Self::Outrun => ended.mark(AttemptState::Killed, "another attempt finished first"),
            Self::StaleInput => ended.mark(AttemptState::Killed, "its input was made again"),
            Self::GangBroken => ended.mark(AttemptState::Killed, "another task of its barrier stage did not finish"),
            Self::StageFailed => ended.mark(AttemptState::Killed, "its stage failed"),
            Self::WorkerLost => ended.mark(AttemptState::Lost, "its worker was lost"),
        }
    }
}

impl Scheduler {
    pub(super) fn attempts_of_stage(&self, stage: StageId) -> impl Iterator<Item = AttemptId> {
        let first = AttemptId { stage, index: 0, attempt: 0 };
        self.attempts.range(first..).map(|(id, _)| *id).take_while(move |id| id.stage == stage)
    }

    /// The attempts on whose end the task waits.
    pub(super) fn contenders(&self, stage: StageId, index: u32) -> impl Iterator<Item = AttemptId> {
        let range = AttemptId { stage, index, attempt: 0 }..=AttemptId { stage, index, attempt: u32::MAX };
        let attempts = self.attempts.range(range);
        attempts.filter(|(_, attempt)| attempt.dismissal != Some(Dismissal::Outrun)).map(|(id, _)| *id)
    }

    pub(super) fn dismiss(&mut self, id: AttemptId, dismissal: Dismissal) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        if attempt.dismissal.is_none() {
            self.pool.send(attempt.executor, DriverToExecutor::KillTask(id));
        }
        if attempt.dismissal.is_none() || dismissal == Dismissal::Outrun {
            attempt.dismissal = Some(dismissal);
        }
    }

    pub(super) fn handle_status(&mut self, id: AttemptId, status: TaskStatus, now: Timestamp) {
        match status {
            TaskStatus::Started => self.handle_started(id, now),
            TaskStatus::Recalled => {
                let Some(attempt) = self.remove_attempt(id, now) else { return };
                let task = self.stages[id.stage].task_mut(id.index);
                if task.attempts == id.attempt.saturating_add(1) {
                    task.attempts = id.attempt;
                }
                self.withdraw(id, &attempt, now);
            }
            TaskStatus::Ended(report) => self.handle_ended(id, *report, now),
        }
    }

    fn handle_started(&mut self, id: AttemptId, now: Timestamp) {
        let Some(attempt) = self.attempts.get_mut(&id).filter(|attempt| attempt.started.is_none()) else { return };
        attempt.started = Some(now);
        let attempt = *attempt;
        let activity = &mut self.stages[id.stage].activity;
        activity.started += 1;
        if self.plan.scheduling.speculate && !attempt.speculative {
            activity.without_copy.insert((now, id.index));
        }
        self.out.note_progress(id.stage);
        self.out.record(Event::Attempt(self.running_record(id, &attempt, now)), now);
    }

    fn running_record(&self, id: AttemptId, attempt: &Attempt, started: Timestamp) -> AttemptRecord {
        let (item, input_name) = self.labels(id.stage, id.index);
        let shorten = |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_RECORDED_ITEM_BYTES)]).into();
        let worker = &self.cluster.worker(attempt.worker).info;
        AttemptRecord {
            id,
            item: item.or(input_name).map(|label| shorten(label.as_bytes())),
            state: AttemptState::Running,
            executor: attempt.executor,
            worker: worker.id.clone(),
            node: worker.node.clone(),
            locality: attempt.locality,
            speculative: attempt.speculative,
            started,
            finished: None,
            exit_code: None,
            error: None,
            stderr_tail: String::new(),
            remote_bytes: 0,
            blocks: None,
        }
    }

    /// Frees its slot.
    fn remove_attempt(&mut self, id: AttemptId, now: Timestamp) -> Option<Attempt> {
        let attempt = self.attempts.remove(&id)?;
        let stage = &mut self.stages[id.stage];
        stage.activity.launched -= 1;
        stage.activity.distant -= u32::from(attempt.locality > Locality::NoPref);
        if let Some(started) = attempt.started {
            stage.activity.started -= 1;
            stage.activity.without_copy.remove(&(started, id.index));
            self.out.note_progress(id.stage);
        }
        self.profiles[stage.plan.profile.index()].fresh.insert(attempt.executor);
        self.pool.update(attempt.executor, |executor| {
            executor.attempts.retain(|other| *other != id);
            if executor.attempts.is_empty() {
                executor.idle_since = now;
            }
        });
        Some(attempt)
    }

    /// For an attempt that ends with no report.
    pub(super) fn cut_off(&self, id: AttemptId, attempt: Attempt, now: Timestamp) -> Ended {
        let mut record = self.running_record(id, &attempt, attempt.started.unwrap_or(attempt.launched));
        record.finished = Some(now);
        Ended { attempt, record, product: None, stdout: Payload::Empty, stderr: Payload::Empty }
    }

    fn handle_ended(&mut self, id: AttemptId, report: TaskReport, now: Timestamp) {
        let Some(attempt) = self.remove_attempt(id, now) else { return };
        let TaskReport { result, duration, stdout, stderr, stderr_tail, remote_bytes } = report;
        let running = self.running_record(id, &attempt, (now - duration).max(attempt.launched));
        let record = AttemptRecord { finished: Some(now), stderr_tail, remote_bytes, ..running };
        let (product, failure) = result.map_or_else(|failure| (None, Some(failure)), |made| (Some(made), None));
        let mut ended = Ended { attempt, record, product, stdout, stderr };
        self.summary.remote_bytes = self.summary.remote_bytes.saturating_add(remote_bytes);
        match (attempt.dismissal, failure) {
            (Some(dismissal), _) => {
                dismissal.mark(&mut ended);
                self.discard(ended, Charge::Nothing, now);
            }
            (None, Some(failure)) => self.handle_failure(ended, failure, now),
            (None, None) => {
                (ended.record.state, ended.record.exit_code) = (AttemptState::Finished, Some(0));
                let stage = &mut self.stages[id.stage];
                let typical = stage.activity.typical_duration.unwrap_or(duration);
                stage.activity.typical_duration = Some(typical - typical / 8 + duration / 8);
                if self.plan.scheduling.speculate {
                    stage.activity.durations.push(duration);
                }
                if stage.plan.barrier { self.hold_for_gang(ended, now) } else { self.commit(ended, now) }
            }
        }
    }

    fn handle_failure(&mut self, mut ended: Ended, failure: TaskFailure, now: Timestamp) {
        let (id, attempt) = (ended.record.id, ended.attempt);
        let is_being_killed = self.pool.get(attempt.executor).is_some_and(Executor::is_being_killed);
        let (state, charge) = match &failure {
            TaskFailure::Exited { status: ExitStatus::Signal(_), .. } if is_being_killed => {
                (AttemptState::Killed, Charge::Nothing)
            }
            TaskFailure::FetchFailed { .. } => (AttemptState::Lost, Charge::Nothing),
            TaskFailure::InputUnavailable(_) | TaskFailure::Killed => (AttemptState::Lost, Charge::Loss),
            _ => (AttemptState::Failed, Charge::Failure),
        };
        ended.mark(state, &failure);
        if let TaskFailure::Exited { step, status } = &failure {
            ended.record.exit_code = Some(status.code());
            if step != self.stage_name(id.stage) {
                ended.mark(state, format_args!("{status} in step {step}"));
            }
        }
        self.discard(ended, charge, now);
        if let TaskFailure::FetchFailed { worker, block, .. } = &failure
            && attempt.stage_attempt == self.stages[id.stage].attempt
        {
            self.handle_fetch_failure(id.stage, (worker, *block), &failure.to_string(), now);
        }
    }

    /// The one attempt that may deliver its task's output. Any other is stopped.
    pub(super) fn commit(&mut self, ended: Ended, now: Timestamp) {
        let id = ended.record.id;
        let rivals: Vec<_> = self.contenders(id.stage, id.index).collect();
        rivals.into_iter().for_each(|rival| self.dismiss(rival, Dismissal::Outrun));
        self.begin_delivery(ended, now);
    }

    /// An attempt did not finish. Its task runs again, unless another attempt is on it or it has used up its chances.
    pub(super) fn discard(&mut self, mut ended: Ended, charge: Charge, now: Timestamp) {
        let (id, attempt) = (ended.record.id, ended.attempt);
        let has_failed = matches!(charge, Charge::Failure);
        if self.is_last_contender(id, &attempt) && self.charge(&mut ended, charge) {
            let outcome = self.plan.scheduling.fail_fast.then(|| self.failed_tasks_outcome(1));
            self.begin_delivery(ended, now);
            self.break_gang(id.stage, now);
            return outcome.into_iter().for_each(|outcome| self.stop(outcome, now));
        }
        self.drop_blocks(&ended);
        self.out.record(Event::Attempt(ended.record), now);
        if has_failed && self.streamed == Some(id.stage) && self.stream.start_afresh() {
            self.out.notice(format!("attempt {} failed after it had printed; the next prints afresh", id.attempt), now);
        }
        self.withdraw(id, &attempt, now);
    }

    fn is_last_contender(&self, id: AttemptId, attempt: &Attempt) -> bool {
        attempt.dismissal != Some(Dismissal::Outrun) && self.contenders(id.stage, id.index).next().is_none()
    }

    /// Gives the task back, as if this attempt had never been launched.
    pub(super) fn withdraw(&mut self, id: AttemptId, attempt: &Attempt, now: Timestamp) {
        if self.is_last_contender(id, attempt) {
            self.requeue(id.stage, id.index, now);
            self.break_gang(id.stage, now);
        }
    }

    fn drop_blocks(&mut self, ended: &Ended) {
        let id = ended.record.id;
        let mut kinds = Vec::new();
        if let Some(product) = &ended.product {
            kinds.extend(self.stages[id.stage].plan.shuffle_readers.iter().copied().map(BlockKind::Shuffle));
            kinds.extend(product.kept.map(|kept| if kept == Keep::Disk { BlockKind::Kept } else { BlockKind::Cached }));
        }
        for (payload, kind) in [(&ended.stdout, BlockKind::Stdout), (&ended.stderr, BlockKind::Stderr)] {
            kinds.extend(matches!(payload, Payload::Block { .. }).then_some(kind));
        }
        if !kinds.is_empty() {
            let executor = ended.attempt.executor;
            let blocks = kinds.into_iter().map(|kind| BlockId { attempt: id, executor, kind }).collect();
            self.pool.send(executor, DriverToExecutor::DropBlocks(blocks));
        }
    }

    /// The master ends the executors in any case, but may be away, or have to wait for output to be printed.
    pub(super) fn kill_all_attempts(&mut self, now: Timestamp) {
        for executor in self.pool.select(|executor| !executor.attempts.is_empty()) {
            for (id, attempt, has_started) in self.evict_attempts(executor, now) {
                self.pool.send(executor, DriverToExecutor::KillTask(id));
                if has_started {
                    let mut ended = self.cut_off(id, attempt, now);
                    match attempt.dismissal {
                        Some(dismissal) => dismissal.mark(&mut ended),
                        None => ended.mark(AttemptState::Killed, "its application ended"),
                    }
                    self.out.record(Event::Attempt(ended.record), now);
                }
                if self.stages[id.stage].task(id.index).phase() == Phase::Running {
                    self.rest(id.stage, id.index, Phase::Resting);
                }
            }
        }
    }

    /// Takes all attempts off an executor, the queued ones first. Each comes with whether it has had a slot.
    pub(super) fn evict_attempts(&mut self, id: ExecutorId, now: Timestamp) -> Vec<(AttemptId, Attempt, bool)> {
        let Some(executor) = self.pool.get(id) else { return Vec::new() };
        let (slots, ids) = (self.pool.group(executor.profile).slots as usize, executor.attempts.clone());
        let evict = |(position, id)| {
            let attempt = self.remove_attempt(id, now)?;
            Some((id, attempt, position < slots || attempt.started.is_some()))
        };
        ids.into_iter().enumerate().rev().filter_map(evict).collect()
    }
}
