//! Taking over: each attempt that an earlier driver left goes through the parts as if this driver had launched it.

use hearth_common::model::executor::ExitCause;
use hearth_common::model::history::{AttemptState, Event, UnendedAttempt};
use hearth_common::model::ids::{AttemptId, StageId};
use hearth_common::model::task::Provenance;
use hearth_common::protocol::{DriverToExecutor, HeldAttempt, HeldState};
use hearth_common::text::count;
use hearth_common::time::Timestamp;

use super::Scheduler;
use super::endings::NEVER_STARTED;
use crate::driver::attempts::{Attempt, Cancellation, Charge, running_record};
use crate::driver::graph::Phase;
use crate::driver::takeover::{Findings, HandedOver};

impl Scheduler {
    /// Call it after the graph has started, and before any stage has opened.
    pub(super) fn adopt(&mut self, Findings { held, missing, backlog }: Findings, now: Timestamp) {
        // This is settled before anything is adopted, since adopting takes attempt numbers.
        let (open, closed): (Vec<_>, Vec<_>) = held.into_iter().partition(|handed| self.is_open(handed));
        for handed in closed {
            self.adopt_closed(handed, now);
        }
        for (id, unended) in missing {
            let has_rival = open.iter().any(|it| (it.held.id.stage, it.held.id.index) == (id.stage, id.index));
            self.end_missing(id, unended, has_rival, now);
        }
        let mut open = open.into_iter().peekable();
        for stage in self.graph.ids() {
            let of_stage = Vec::from_iter(std::iter::from_fn(|| open.next_if(|handed| handed.held.id.stage == stage)));
            if self.graph[stage].plan().barrier {
                self.adopt_gang(stage, of_stage, now);
            } else {
                for handed in of_stage {
                    let objection = self.objection_to(&handed.held);
                    self.adopt_alone(handed, objection, now);
                }
            }
            // Readers are checked against these, and come before the deliveries are through.
            for (index, checksum) in self.output.deliveries().checksums(stage) {
                self.graph.expect_checksum(stage, index, checksum);
            }
        }
        self.fleet.end_adoption();
        for (executor, message) in backlog {
            self.handle_executor_message(executor, message, now);
        }
        self.follow_fleet(now);
    }

    /// Whether the attempt fits the plan, and the history lacks its end.
    fn is_open(&self, handed: &HandedOver) -> bool {
        let id = handed.held.id;
        self.graph.wants(id) && (handed.is_unended || self.graph[id.stage].tasks().is_unused(id.index, id.attempt))
    }

    /// An earlier driver was done with the attempt, but did not get to tell its executor.
    fn adopt_closed(&mut self, handed: HandedOver, now: Timestamp) {
        let (executor, id) = (handed.executor, handed.held.id);
        match &handed.held.state {
            HeldState::Ended(report) => {
                self.hold_result(executor, id, report);
                self.receipts.note_recorded(executor, id, self.history.count());
            }
            _ if self.graph.wants(id) => self.adopt_alone(handed, Some(Cancellation::Superseded), now),
            _ => self.fleet.send(executor, DriverToExecutor::KillTask(id)),
        }
    }

    /// Why the attempt's result must not count.
    fn objection_to(&self, held: &HeldAttempt) -> Option<Cancellation> {
        let HeldAttempt { id, provenance, .. } = *held;
        let (stage, tasks) = (&self.graph[id.stage], self.graph[id.stage].tasks());
        let is_decided = matches!(tasks.phase(id.index), Phase::Delivering | Phase::Failed);
        let has_lost = tasks.is_finished(id.index) && (!provenance.is_rerun || self.graph.has_later_blocks(id));
        if is_decided || has_lost {
            Some(Cancellation::Superseded)
        } else if stage.is_ending() {
            Some(Cancellation::StageFailed)
        } else if provenance.input_checksum != self.graph.input_checksum(id.stage, id.index) {
            Some(Cancellation::StaleInput)
        } else {
            None
        }
    }

    fn adopt_alone(&mut self, handed: HandedOver, objection: Option<Cancellation>, now: Timestamp) {
        if self.take_in(&handed, objection, now)
            && let HeldState::Ended(report) = handed.held.state
        {
            self.end_with_report(handed.held.id, *report, now);
        }
    }

    /// Puts the attempt in flight, even if it has ended. Returns false if it cannot be.
    fn take_in(&mut self, handed: &HandedOver, objection: Option<Cancellation>, now: Timestamp) -> bool {
        let HandedOver { executor, held: HeldAttempt { id, provenance, .. }, started, .. } = *handed;
        let Provenance { locality, speculative, delivers, .. } = provenance;
        let Some(worker) = self.fleet.executor(executor).map(|executor| executor.worker()) else { return false };
        if !self.is_running() || self.attempts.get(id).is_some() {
            return false;
        }
        let attempt = Attempt {
            executor,
            worker,
            locality,
            speculative,
            delivers,
            // The earlier driver may have remade the blocks that it cannot fetch, so its word on those is stale.
            stage_attempt: self.graph[id.stage].attempt().wrapping_sub(1),
            launched: started,
            started: None,
            cancellation: None,
            usage: None,
        };
        self.attempts.insert(id, attempt);
        self.attempts.mark_started(id, started);
        self.fleet.adopt(executor, id);
        self.graph.adopt_attempt(id, objection != Some(Cancellation::Superseded));
        self.history.note_progress(id.stage);
        if !handed.is_unended && objection != Some(Cancellation::Superseded) {
            self.record(Event::Attempt(self.running_record(id, &attempt)), now);
        }
        if let Some(objection) = objection {
            self.cancel(vec![id], objection);
        }
        true
    }

    /// A gang goes on only if it is whole: each task has an attempt in it, or has had its result stored.
    fn adopt_gang(&mut self, stage: StageId, attempts: Vec<HandedOver>, now: Timestamp) {
        let mut members = Vec::new();
        let mut attempts = attempts.into_iter().peekable();
        while let Some(handed) = attempts.next() {
            if attempts.peek().is_some_and(|next| next.held.id.index == handed.held.id.index) {
                self.adopt_without_gang(handed, Cancellation::GangBroken, now);
            } else {
                members.push(handed);
            }
        }
        if !self.is_whole_gang(stage, &members) {
            for handed in members {
                self.adopt_without_gang(handed, Cancellation::GangIncomplete, now);
            }
            return;
        }
        self.attempts.form_gang(stage, members.len() as u32);
        for handed in &members {
            self.take_in(handed, None, now);
        }
        let barriers_passed = members.iter().map(|handed| handed.held.barriers_passed).max().unwrap_or(0);
        for HandedOver { executor, held, .. } in members {
            match held.state {
                HeldState::Running => {}
                HeldState::AtBarrier if held.barriers_passed < barriers_passed => {
                    self.fleet.send(executor, DriverToExecutor::BarrierPassed(held.id));
                }
                HeldState::AtBarrier => self.handle_barrier_reached(held.id, now),
                HeldState::Ended(report) => self.end_with_report(held.id, *report, now),
            }
        }
    }

    fn is_whole_gang(&self, stage: StageId, members: &[HandedOver]) -> bool {
        let Some(first) = members.first().filter(|_| self.is_running()) else { return false };
        let belongs = |HandedOver { held, .. }: &HandedOver| {
            held.provenance.launched == first.held.provenance.launched
                && self.objection_to(held).is_none()
                && self.attempts.get(held.id).is_none()
        };
        let (size, tasks) = (self.graph[stage].plan().partitions, self.graph[stage].tasks());
        let has_succeeded =
            |handed: &HandedOver| matches!(&handed.held.state, HeldState::Ended(report) if report.result.is_ok());
        let unfinished_members = members.iter().filter(|handed| !tasks.is_finished(handed.held.id.index)).count();
        let was_committing =
            members.iter().all(has_succeeded) && tasks.finished_count() + unfinished_members as u32 == size;
        members.iter().all(belongs) && (members.len() as u32 == size || was_committing)
    }

    /// Its failure counts against its task, but not its success.
    fn adopt_without_gang(&mut self, handed: HandedOver, reason: Cancellation, now: Timestamp) {
        let has_failed = matches!(&handed.held.state, HeldState::Ended(report) if report.result.is_err());
        let objection = self.objection_to(&handed.held).or((!has_failed).then_some(reason));
        self.adopt_alone(handed, objection, now);
    }

    /// Ends an attempt that the history has as running, and no executor holds. `has_rival` if one holds another
    /// attempt of its task.
    fn end_missing(&mut self, id: AttemptId, unended: UnendedAttempt, has_rival: bool, now: Timestamp) {
        if !self.graph.wants(id) {
            return;
        }
        let mut record = running_record(id, self.specs().label(id), unended.clone());
        let executor = unended.executor;
        let (at, cause) = unended.executor_end.unwrap_or((now, ExitCause::WorkerLost));
        record.finished = Some(at.max(record.started));
        // An executor that is still there would have handed it over.
        if self.fleet.executor(executor).is_some() {
            (record.state, record.error) = (AttemptState::Killed, Some(NEVER_STARTED.to_owned()));
            return self.record(Event::Attempt(record), now);
        }
        let (state, charge) = Charge::for_executor_end(&cause, false);
        (record.state, record.error) = (state, Some(format!("executor {executor} ended: {cause}")));
        let (tasks, at_most_once) = (self.graph[id.stage].tasks(), self.graph.runs_at_most_once());
        let is_owed = match tasks.phase(id.index) {
            Phase::Blocked | Phase::Pending => charge == Charge::Loss || at_most_once,
            // It finished before a resume, and this attempt was making its data again. A reader would start another.
            Phase::Idle => at_most_once && !tasks.has_run(id.index),
            Phase::Running | Phase::Delivering | Phase::Failed => false,
        };
        let is_charged = is_owed && !has_rival;
        match is_charged.then(|| self.graph.charge_loss(id.stage, id.index)).flatten() {
            Some(losses) => {
                record.state = AttemptState::Failed;
                record.error = record.error.map(|error| format!("{error} (lost {})", count(losses, "time")));
                self.fail_task(record, now);
            }
            None => self.record(Event::Attempt(record), now),
        }
    }
}
