//! An attempt that has left its executor: what the history says of each kind of end, and what that costs the task.

use hearth_common::model::executor::{ExitCause, ExitStatus};
use hearth_common::model::history::{AttemptRecord, AttemptState};
use hearth_common::model::ids::StageId;
use hearth_common::model::task::{BlockId, BlockKind, Keep, Payload, TaskFailure, TaskProduct, TaskReport};
use hearth_common::time::Timestamp;

use super::Attempt;

/// A value that passes from part to part, until its record goes into the history.
#[derive(Debug)]
pub(crate) struct EndedAttempt {
    pub attempt: Attempt,
    pub record: AttemptRecord,
    /// Present if its command succeeded.
    pub product: Option<TaskProduct>,
    pub stdout: Payload,
    pub stderr: Payload,
}

/// Why the driver told an attempt to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cancellation {
    /// Another attempt of its task finished first.
    Superseded,
    StaleInput,
    GangBroken,
    /// An earlier driver left it without the rest of its gang.
    GangIncomplete,
    StageFailed,
    WorkerLost,
}

/// What an attempt that did not finish costs its task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Charge {
    Nothing,
    /// One of `--max-losses`.
    Loss,
    /// One of `--retries`.
    Failure,
}

impl Charge {
    /// An executor that runs out of memory is the task's fault only if the task `ran_alone` there.
    pub(crate) fn for_executor_end(cause: &ExitCause, ran_alone: bool) -> (AttemptState, Self) {
        match cause {
            ExitCause::Killed(_) => (AttemptState::Killed, Self::Nothing),
            ExitCause::OutOfMemory { .. } if ran_alone => (AttemptState::Failed, Self::Failure),
            _ => (AttemptState::Lost, Self::Loss),
        }
    }
}

impl EndedAttempt {
    /// `running` is the attempt's record so far.
    pub(crate) fn unreported(attempt: Attempt, running: AttemptRecord, now: Timestamp) -> Self {
        let record = AttemptRecord { finished: Some(now), ..running };
        Self { attempt, record, product: None, stdout: Payload::Empty, stderr: Payload::Empty }
    }

    /// Also returns how the attempt failed, if it did.
    pub(crate) fn reported(
        attempt: Attempt,
        running: AttemptRecord,
        report: TaskReport,
        now: Timestamp,
    ) -> (Self, Option<TaskFailure>) {
        let TaskReport { result, duration, stdout, stderr, stderr_tail, remote_bytes, left, usage } = report;
        // A report can have waited for its driver, so a start that is known counts for more than the time of this.
        let started = (now - duration).min(attempt.started.unwrap_or(now)).max(attempt.launched);
        let finished = (started + duration).min(now);
        let record =
            AttemptRecord { started, finished: Some(finished), stderr_tail, remote_bytes, left, usage, ..running };
        match result {
            Ok(product) => (Self { attempt, record, product: Some(product), stdout, stderr }, None),
            Err(failure) => (Self { attempt, record, product: None, stdout, stderr }, Some(failure)),
        }
    }

    pub(crate) fn mark(&mut self, state: AttemptState, error: impl ToString) {
        (self.record.state, self.record.error) = (state, Some(error.to_string()));
    }

    pub(crate) fn mark_finished(&mut self) {
        (self.record.state, self.record.exit_code) = (AttemptState::Finished, Some(0));
    }

    pub(crate) fn mark_cancelled(&mut self, cancellation: Cancellation) {
        let (state, error) = match cancellation {
            Cancellation::Superseded => (AttemptState::Killed, "another attempt finished first"),
            Cancellation::StaleInput => (AttemptState::Killed, "its input was made again"),
            Cancellation::GangBroken | Cancellation::GangIncomplete => {
                (AttemptState::Killed, "another task of its barrier stage did not finish")
            }
            Cancellation::StageFailed => (AttemptState::Killed, "its stage failed"),
            Cancellation::WorkerLost => (AttemptState::Lost, "its worker was lost"),
        };
        self.attempt.cancellation = Some(cancellation);
        self.mark(state, error);
    }

    /// While its executor `is_being_killed`, a signal is taken to be Hearth's own and costs nothing.
    pub(crate) fn mark_failed(&mut self, failure: &TaskFailure, last_step: &str, is_being_killed: bool) -> Charge {
        let (state, charge) = match failure {
            TaskFailure::Exited { status: ExitStatus::Signal(_), .. } if is_being_killed => {
                (AttemptState::Killed, Charge::Nothing)
            }
            TaskFailure::MadeWay(_) => (AttemptState::Killed, Charge::Nothing),
            TaskFailure::FetchFailed { .. } => (AttemptState::Lost, Charge::Nothing),
            TaskFailure::InputUnavailable(_) | TaskFailure::Killed => (AttemptState::Lost, Charge::Loss),
            _ => (AttemptState::Failed, Charge::Failure),
        };
        self.mark(state, failure);
        if let TaskFailure::Exited { step, status } = failure {
            self.record.exit_code = Some(status.code());
            if step != last_step {
                self.mark(state, format_args!("{status} in step {step}"));
            }
        }
        charge
    }

    pub(crate) fn mark_executor_ended(&mut self, cause: &ExitCause, ran_alone: bool) -> Charge {
        let (state, charge) = Charge::for_executor_end(cause, ran_alone);
        let executor = self.attempt.executor;
        self.mark(state, format_args!("executor {executor} ended: {cause}"));
        match self.attempt.cancellation {
            None | Some(Cancellation::WorkerLost) => charge,
            Some(_) => Charge::Nothing,
        }
    }

    /// The blocks that it left on its worker.
    pub(crate) fn blocks(&self, shuffle_readers: &[StageId]) -> Vec<BlockId> {
        let mut kinds = Vec::new();
        if let Some(product) = &self.product {
            kinds.extend(shuffle_readers.iter().copied().map(BlockKind::Shuffle));
            kinds.extend(product.kept.map(|kept| if kept == Keep::Disk { BlockKind::Kept } else { BlockKind::Cached }));
        }
        for (payload, kind) in [(&self.stdout, BlockKind::Stdout), (&self.stderr, BlockKind::Stderr)] {
            if let Payload::Block { .. } = payload {
                kinds.push(kind);
            }
        }
        let (attempt, executor) = (self.record.id, self.attempt.executor);
        kinds.into_iter().map(|kind| BlockId { attempt, executor, kind }).collect()
    }
}
