//! What comes in from the master, the executors and the shell, and which part hears of it.

use std::time::Duration;

use bytes::Bytes;
use hearth_common::model::application::{Outcome, WorkingDirectory};
use hearth_common::model::history::{Event, TaskRecord};
use hearth_common::model::ids::{AttemptId, ExecutorId, StageId};
use hearth_common::model::task::{OutputStream, TaskInput};
use hearth_common::protocol::session::Frame;
use hearth_common::protocol::{DriverToExecutor, ExecutorToDriver, MasterToClient, Registration, TaskStatus};
use hearth_common::time::Timestamp;

use super::{Scheduler, State};
use crate::driver::Update;
use crate::driver::attempts::{Attempt, Cancellation, Charge};
use crate::driver::effect::{DeliveryError, Effect, LinkFailure};
use crate::driver::fleet::FleetEvent;
use crate::driver::output::Delivered;
use crate::driver::takeover::Takeover;

impl Scheduler {
    /// The master's first answer. After an earlier driver, no task is launched until what that one left is known.
    pub(crate) fn handle_attached(&mut self, registration: &Registration, has_history: bool, now: Timestamp) {
        let Registration { app, epoch, timers, workers, executors, .. } = registration;
        self.fleet.set_timers(*timers);
        match self.state {
            State::AwaitingMaster if has_history => {
                self.fleet.inherit(workers, executors, now);
                let inherited = self.fleet.executors().map(|executor| executor.place().executor).collect();
                self.state = State::Restoring(app.clone(), *epoch, Takeover::new(inherited).into());
            }
            State::AwaitingMaster => self.start(app, *epoch, now),
            _ => {}
        }
    }

    /// The empty page is the last.
    pub(crate) fn handle_task_records(&mut self, page: Vec<TaskRecord>) {
        let State::Restoring(_, _, takeover) = &mut self.state else { return };
        if page.is_empty() || takeover.has_history() {
            return takeover.end_history();
        }
        for record in page {
            if let Some(executor) = self.graph.restore(&record, &self.fleet) {
                self.fleet.add_cache(executor, record.stage);
            }
            takeover.add_unended(record.stage, record.index, record.unended);
        }
    }

    /// The master's whole state, which replaces what was known before the connection dropped.
    pub(crate) fn handle_registration(&mut self, registration: Registration, now: Timestamp) {
        let Registration { workers, constraints, executors, scaled, events_stored, .. } = registration;
        self.fleet.set_constraints(constraints);
        self.history.handle_reconnection(events_stored, now);
        self.follow_store(events_stored);
        self.fleet.reconcile(workers, executors, now);
        if let Some(executors) = scaled {
            self.fleet.handle_scaled(executors);
        }
        self.follow_fleet(now);
    }

    pub(crate) fn handle_master_message(&mut self, message: MasterToClient, now: Timestamp) {
        match message {
            MasterToClient::ExecutorAdded(executor) => self.fleet.handle_executor(executor, now),
            MasterToClient::ExecutorUpdated { executor, status } => {
                self.fleet.handle_executor_status(executor, status, now);
            }
            MasterToClient::WorkerUpdated(member) => self.fleet.handle_worker(member),
            MasterToClient::WorkerRemoved(worker) => self.fleet.handle_worker_lost(&worker),
            MasterToClient::GiveBack(quotas) => self.fleet.handle_give_back(&quotas),
            MasterToClient::Scaled { executors } => self.fleet.handle_scaled(executors),
            MasterToClient::Waiting(waiting) => self.fleet.handle_waiting(&waiting, now),
            MasterToClient::EventsStored { count } => {
                self.history.handle_stored(count, now);
                self.follow_store(count);
            }
            MasterToClient::RegisteredApplication(_)
            | MasterToClient::Refused(_)
            | MasterToClient::ApplicationRemoved(_)
            | MasterToClient::Heartbeat => {}
        }
        self.follow_fleet(now);
    }

    /// Tells the executors of what has waited for the master to store so many events.
    fn follow_store(&mut self, events: u64) {
        if self.records_ahead() {
            self.fleet.handle_stored(events);
        }
        for (executor, receipt) in self.receipts.handle_stored(events) {
            if !receipt.blocks.is_empty() {
                self.fleet.send(executor, DriverToExecutor::DropBlocks(receipt.blocks));
            }
            self.fleet.forget_results(executor, receipt.attempts);
        }
    }

    pub(super) fn follow_fleet(&mut self, now: Timestamp) {
        while let Some(event) = self.fleet.poll_event() {
            match event {
                FleetEvent::ExecutorRemoved { id, cause, occupants, caches } => {
                    self.effects.push_back(Effect::HangUp(id));
                    if let State::Restoring(_, _, takeover) = &mut self.state {
                        takeover.handle_executor_ended(id, &cause, now);
                    }
                    for stage in caches {
                        self.graph.lose_cache(stage, id);
                    }
                    self.follow_graph(now);
                    self.end_with_executor(occupants, &cause, now);
                }
                FleetEvent::ExecutorDisowned { id, occupants } => {
                    let attempts = occupants.iter().map(|occupant| occupant.attempt).collect();
                    self.cancel(attempts, Cancellation::WorkerLost);
                    self.fleet.retire(id);
                }
                FleetEvent::Unreachable { worker, cause } => {
                    if self.outcome().is_none()
                        && let Err(problem) = self.fleet.blame_worker(worker, &cause, now)
                    {
                        self.stop(Outcome::Failed(problem), now);
                    }
                }
                FleetEvent::WorkerLost(worker) => {
                    self.graph.lose_worker(worker);
                    self.follow_graph(now);
                }
                FleetEvent::GangTooLarge { stage, cause } => self.fail_stage(stage, &cause, now),
                FleetEvent::Notice(text) => self.notice(text, now),
            }
        }
    }

    pub(crate) fn handle_executor_connected(&mut self, id: ExecutorId, now: Timestamp) {
        self.fleet.handle_connected(id, now);
    }

    pub(crate) fn handle_executor_failure(&mut self, id: ExecutorId, failure: LinkFailure, now: Timestamp) {
        self.fleet.handle_link_failure(id, failure, now);
        self.follow_fleet(now);
    }

    pub(crate) fn handle_executor_frame(&mut self, id: ExecutorId, frame: Frame<ExecutorToDriver>, now: Timestamp) {
        for message in self.fleet.handle_frame(id, frame, now) {
            match &mut self.state {
                State::Restoring(_, _, takeover) => takeover.handle_message(id, message, now),
                _ => self.handle_executor_message(id, message, now),
            }
            self.follow_fleet(now);
        }
    }

    /// An executor is heard only about its own attempts, and about a cancelled one only for its status.
    pub(super) fn handle_executor_message(&mut self, executor: ExecutorId, message: ExecutorToDriver, now: Timestamp) {
        let own = |id| self.attempts.get(id).filter(|attempt| attempt.executor == executor);
        let wanted = |id| own(id).filter(|attempt| attempt.cancellation.is_none());
        match message {
            // Only a driver that is taking over is handed anything.
            ExecutorToDriver::HandOver(_) => {}
            ExecutorToDriver::Farewell => self.handle_farewell(executor, now),
            ExecutorToDriver::RegisterExecutor => self.fleet.handle_registered(executor, now),
            ExecutorToDriver::StatusUpdate { attempt, status } => {
                if own(attempt).is_some() {
                    self.handle_status(attempt, status, now);
                } else {
                    self.handle_late_status(attempt, executor, status, now);
                }
            }
            ExecutorToDriver::TaskOutput { attempt, stream, bytes } => {
                if wanted(attempt).is_some() {
                    self.handle_task_output(attempt, stream, bytes, now);
                }
            }
            ExecutorToDriver::BarrierReached(attempt) => {
                if own(attempt).is_some() {
                    self.handle_barrier_reached(attempt, now);
                }
            }
            ExecutorToDriver::NeedInput(attempt) => {
                let Some(Attempt { worker, .. }) = wanted(attempt) else { return };
                let worker = self.fleet.workers().info(worker).address.clone();
                self.effects.push_back(match self.specs().source_input(attempt) {
                    Some(TaskInput::File { file, piece }) => {
                        Effect::PushInput { executor, worker, attempt, file, piece }
                    }
                    Some(TaskInput::Terminal) => Effect::Update(Update::TerminalWanted { attempt, executor, worker }),
                    _ => return,
                });
            }
            ExecutorToDriver::WorkingDirectoryMissing => {
                if let WorkingDirectory::Preferred(folder) = &self.graph.plan().cwd {
                    self.fleet.handle_missing_folder(executor, folder, &mut self.effects);
                }
            }
        }
    }

    pub(super) fn handle_barrier_reached(&mut self, id: AttemptId, now: Timestamp) {
        if self.attempts.get(id).is_some_and(|attempt| attempt.cancellation.is_none())
            && let Some(event) = self.attempts.reach_barrier(id)
        {
            self.follow_gang(id.stage, event, now);
        }
    }

    fn handle_farewell(&mut self, executor: ExecutorId, now: Timestamp) {
        let unreported = self.fleet.executor(executor).into_iter().flat_map(|executor| executor.occupants());
        for occupant in Vec::from_iter(unreported) {
            self.end_unstarted(occupant.attempt, now);
        }
        self.fleet.handle_farewell(executor);
    }

    fn handle_status(&mut self, id: AttemptId, status: TaskStatus, now: Timestamp) {
        match status {
            TaskStatus::Started => {
                if let Some(attempt) = self.attempts.mark_started(id, now) {
                    self.history.note_progress(id.stage);
                    self.record(Event::Attempt(self.running_record(id, &attempt)), now);
                }
            }
            TaskStatus::Recalled => self.end_unstarted(id, now),
            TaskStatus::Ended(report) => self.end_with_report(id, *report, now),
            TaskStatus::Interrupted(usage) => {
                self.attempts.note_usage(id, usage);
                self.count_usage(id.stage, usage, Duration::ZERO);
            }
        }
    }

    /// Of an attempt that its application's end may have cut short.
    fn handle_late_status(&mut self, id: AttemptId, executor: ExecutorId, status: TaskStatus, now: Timestamp) {
        let usage = match status {
            TaskStatus::Started => return,
            TaskStatus::Recalled => None,
            TaskStatus::Ended(report) => report.usage,
            TaskStatus::Interrupted(usage) => usage,
        };
        if self.last_reports.take(id, executor)
            && let Some(usage) = usage
        {
            self.count_usage(id.stage, Some(usage), Duration::ZERO);
            self.record(Event::LateUsage { attempt: id, usage }, now);
        }
    }

    fn handle_task_output(&mut self, id: AttemptId, stream: OutputStream, bytes: Bytes, now: Timestamp) {
        match self.output.print(id, stream, bytes, &mut self.effects) {
            Ok(0) => {}
            Ok(repeated) => self.handle_printed(id, Ok(repeated), now),
            Err(contradiction) => self.fail_stage(id.stage, &contradiction.to_string(), now),
        }
    }

    pub(crate) fn handle_printed(&mut self, id: AttemptId, result: Result<u64, DeliveryError>, now: Timestamp) {
        match (result, self.attempts.get(id)) {
            (Err(error), _) => self.handle_output_failure(error, now),
            (Ok(bytes), Some(attempt)) => {
                let taken = DriverToExecutor::OutputTaken { attempt: id, bytes: self.output.acknowledge(bytes) };
                self.fleet.send(attempt.executor, taken);
            }
            (Ok(_), None) => {}
        }
    }

    pub(crate) fn handle_delivered(&mut self, id: AttemptId, result: Result<(), DeliveryError>, now: Timestamp) {
        let fetch_error = match result {
            Ok(()) => None,
            Err(DeliveryError::Unreachable(_)) if self.deliver_again(id, now) => return,
            Err(DeliveryError::Unavailable(cause) | DeliveryError::Unreachable(cause)) => Some(cause),
            Err(error) => return self.handle_output_failure(error, now),
        };
        match self.output.handle_delivered(id, fetch_error) {
            None => return,
            Some(Delivered::Done(ended)) => self.complete(ended, now),
            Some(Delivered::Stale(mut ended)) => {
                ended.mark_cancelled(Cancellation::StaleInput);
                self.discard(ended, Charge::Nothing, now);
            }
            Some(Delivered::Lost(ended)) => self.discard(ended, Charge::Loss, now),
        }
        self.release_in_order(id.stage);
        self.follow_fleet(now);
    }

    /// Output is waited for as a running task is, for as long as its worker is not lost. Returns whether it still is.
    fn deliver_again(&mut self, id: AttemptId, now: Timestamp) -> bool {
        let Some((ended, delivery)) = self.output.deliveries().in_flight(id) else { return false };
        let is_overdue = ended.record.finished.is_some_and(|at| at + self.fleet.patience() <= now);
        let is_awaited = self.is_running() && !is_overdue && !self.fleet.workers().is_lost(ended.attempt.worker);
        if is_awaited {
            self.effects.push_back(Effect::Deliver(delivery.clone()));
        }
        is_awaited
    }

    fn handle_output_failure(&mut self, error: DeliveryError, now: Timestamp) {
        match error {
            DeliveryError::Failed(cause) | DeliveryError::Unavailable(cause) | DeliveryError::Unreachable(cause) => {
                self.abandon(Outcome::Failed(cause), now);
            }
            DeliveryError::OutputClosed => {
                let was_running = self.is_running();
                self.abandon(Outcome::Killed, now);
                if was_running {
                    self.state = State::Stopping { outcome: Outcome::Killed, is_output_closed: true };
                }
            }
        }
    }

    pub(crate) fn handle_folder_step(&mut self, stage: StageId, result: Result<(), String>, now: Timestamp) {
        if let Err(cause) = result {
            self.abandon(Outcome::Failed(cause), now);
        }
        if self.output.handle_folder_step(stage) {
            self.graph.handle_folder_closed(stage);
        }
    }

    pub(crate) fn handle_folder_sought(&mut self, is_seen: bool) {
        self.fleet.handle_folder_sought(is_seen);
    }
}
