//! All that a built-in executor decides: whom it obeys, which task starts when, when to stop one, and what to tell
//! the driver.
//!
//! A silent driver stops no task. The executor goes on, and hands what it holds to the driver that comes next.

mod interface;
mod results;
mod slots;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use hearth_common::model::ids::{AttemptId, Epoch, StageId};
use hearth_common::model::task::{
    Payload, STREAM_WINDOW_BYTES, StageSpec, TaskFailure, TaskProduct, TaskReport, TaskSpec,
};
use hearth_common::model::warning::{Threat, Warning};
use hearth_common::protocol::session::{Frame, Session};
use hearth_common::protocol::{DriverToExecutor, ExecutorToDriver, HeldState, TaskStatus, heartbeat_interval};
use hearth_common::time::Timestamp;

pub use self::interface::{Effect, Launch, Settings, StopSignal, TaskEvent};
use self::results::{Results, Run};
use self::slots::Slots;
pub use crate::executor::assignment::{Ending, ResourceIds};

/// The driver hears only the end of a task that is shorter than this.
const ANNOUNCE_AFTER: Duration = Duration::from_millis(10);
/// While enough tasks are queued, ends wait this long for others to share a frame with.
const REPORT_DELAY: Duration = Duration::from_millis(5);

/// After any `handle_*` call, drain [`poll_effect`](Self::poll_effect), then [`poll_frame`](Self::poll_frame).
#[derive(Debug)]
pub struct Executor {
    settings: Settings,
    /// Of the driver that the session is with.
    epoch: Epoch,
    session: Session<ExecutorToDriver>,
    has_heard_driver: bool,
    stages: BTreeMap<StageId, Arc<StageSpec>>,
    queue: VecDeque<(Arc<StageSpec>, Arc<TaskSpec>)>,
    running: BTreeMap<AttemptId, Running>,
    slots: Slots,
    results: Results,
    /// Ends that are not yet in the session, and when the first of them must be.
    held: Vec<ExecutorToDriver>,
    release_at: Option<Timestamp>,
    /// When to show the worker again that it is not frozen.
    renew_at: Timestamp,
    has_warned_of_folder: bool,
    life: Life,
    effects: VecDeque<Effect>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Life {
    Serving,
    /// It starts nothing and reports no end: its tasks are lost with it, which is not their fault.
    Stopping,
    Over,
}

#[derive(Debug)]
struct Running {
    stage: Arc<StageSpec>,
    resource_ids: ResourceIds,
    run: Run,
    is_announced: bool,
    /// How it ends, whatever its processes then do.
    verdict: Option<TaskFailure>,
    /// While it has had TERM but not KILL.
    kill_at: Option<Timestamp>,
    streamed: u64,
    taken: u64,
    is_at_barrier: bool,
    has_asked_for_input: bool,
    is_warned_of_timeout: bool,
    is_warned_of_eviction: bool,
}

impl Running {
    fn announce_at(&self) -> Option<Timestamp> {
        (!self.is_announced).then(|| self.run.started + ANNOUNCE_AFTER)
    }

    fn times_out_at(&self) -> Option<Timestamp> {
        self.stage.timeout.filter(|_| self.verdict.is_none()).map(|timeout| self.run.started + timeout)
    }

    fn warn_at(&self) -> Option<Timestamp> {
        let warning = self.stage.warning.filter(|_| !self.is_warned_of_timeout)?;
        Some(self.times_out_at()? - warning.lead_within(self.stage.timeout?))
    }

    /// A task that saves and gives up when it is told of an eviction has not failed.
    fn outcome(&self, result: Result<TaskProduct, TaskFailure>) -> Result<TaskProduct, TaskFailure> {
        match (&self.verdict, result) {
            (Some(verdict), _) => Err(verdict.clone()),
            (None, Err(TaskFailure::Exited { status, .. })) if self.is_warned_of_eviction => {
                Err(TaskFailure::MadeWay(status))
            }
            (None, result) => result,
        }
    }

    fn is_paused(&self) -> bool {
        self.streamed.saturating_sub(self.taken) >= STREAM_WINDOW_BYTES
    }
}

impl Executor {
    pub fn new(settings: Settings, now: Timestamp) -> Self {
        let mut session = Session::new(settings.lease, now);
        session.send(ExecutorToDriver::RegisterExecutor);
        Self {
            slots: Slots::new(settings.resources.clone(), settings.resource_ids.clone()),
            results: Results::default(),
            epoch: settings.epoch,
            has_heard_driver: false,
            renew_at: now + heartbeat_interval(settings.lease),
            settings,
            session,
            stages: BTreeMap::new(),
            queue: VecDeque::new(),
            running: BTreeMap::new(),
            held: Vec::new(),
            release_at: None,
            has_warned_of_folder: false,
            life: Life::Serving,
            effects: VecDeque::new(),
        }
    }

    /// Whether the connection is taken, in place of any before it.
    pub fn handle_connected(&mut self, epoch: Epoch, now: Timestamp) -> bool {
        // One that is stopping forgets its tasks, which a new driver would take for never having started.
        if epoch > self.epoch && self.life == Life::Serving {
            self.hand_over(epoch, now);
        }
        let is_current = epoch == self.epoch;
        if is_current {
            self.session.connect(now);
        }
        is_current
    }

    /// Fences the old driver off, and tells the new one all that the master may not know.
    fn hand_over(&mut self, epoch: Epoch, now: Timestamp) {
        (self.epoch, self.session) = (epoch, Session::new(self.settings.lease, now));
        (self.held, self.release_at) = (Vec::new(), None);
        self.stages.clear();
        self.queue.clear();
        for (id, task) in &mut self.running {
            task.is_announced = true;
            let state = if task.is_at_barrier { HeldState::AtBarrier } else { HeldState::Running };
            self.session.send(ExecutorToDriver::HandOver(task.run.held(*id, state, now).into()));
        }
        for ended in self.results.held(now) {
            self.session.send(ExecutorToDriver::HandOver(ended.into()));
        }
        self.session.send(ExecutorToDriver::RegisterExecutor);

        // The old driver may have left these questions unanswered.
        if self.has_warned_of_folder {
            self.session.send(ExecutorToDriver::WorkingDirectoryMissing);
        }
        for (&attempt, task) in &self.running {
            if task.has_asked_for_input {
                self.session.send(ExecutorToDriver::NeedInput(attempt));
            }
        }
    }

    /// Has tasks wait that this many open files could not serve.
    pub fn limit_open_files(&mut self, limit: u32) {
        self.slots.limit_open_files(limit);
    }

    pub fn handle_disconnected(&mut self) {
        self.session.disconnect();
    }

    pub fn handle_frame(&mut self, frame: Frame<DriverToExecutor>, now: Timestamp) {
        self.has_heard_driver = true;
        for message in self.session.handle_frame(frame, now) {
            self.obey(message, now);
        }
        self.advance(now);
    }

    pub fn handle_task(&mut self, attempt: AttemptId, event: TaskEvent, now: Timestamp) {
        let Some(task) = self.running.get_mut(&attempt) else { return };
        let message = match event {
            TaskEvent::Ended(report) => return self.end(attempt, report, now),
            TaskEvent::Output(stream, bytes) => {
                let was_paused = task.is_paused();
                task.streamed += bytes.len() as u64;
                if task.is_paused() && !was_paused {
                    self.effects.push_back(Effect::PauseOutput(attempt));
                }
                ExecutorToDriver::TaskOutput { attempt, stream, bytes }
            }
            TaskEvent::NeedInput => {
                task.has_asked_for_input = true;
                ExecutorToDriver::NeedInput(attempt)
            }
            TaskEvent::BarrierReached if task.is_at_barrier => return,
            TaskEvent::BarrierReached => {
                task.is_at_barrier = true;
                ExecutorToDriver::BarrierReached(attempt)
            }
            TaskEvent::WorkingDirectoryMissing if self.has_warned_of_folder => return,
            TaskEvent::WorkingDirectoryMissing => {
                self.has_warned_of_folder = true;
                ExecutorToDriver::WorkingDirectoryMissing
            }
        };
        self.announce(attempt);
        self.send(message);
    }

    /// The master says that this warning is due.
    pub fn handle_warning(&mut self, warning: Warning, threat: Threat) {
        for (attempt, task) in &mut self.running {
            if task.stage.warning == Some(warning) && task.verdict.is_none() {
                task.is_warned_of_eviction |= threat == Threat::Eviction;
                self.effects.push_back(Effect::Warn(*attempt, warning.signal));
            }
        }
    }

    /// The process got TERM.
    pub fn handle_terminate(&mut self, now: Timestamp) {
        if self.life == Life::Serving {
            self.life = Life::Stopping;
            for attempt in self.running_attempts() {
                self.announce(attempt);
                self.stop(attempt, TaskFailure::Killed, now);
            }
        }
        self.advance(now);
    }

    pub fn handle_deadline(&mut self, now: Timestamp) {
        let is_due = |deadline: Option<Timestamp>| deadline.is_some_and(|deadline| deadline <= now);
        for attempt in self.running_attempts() {
            let task = &self.running[&attempt];
            let timeout = task.stage.timeout.filter(|_| is_due(task.times_out_at()));
            if is_due(task.announce_at()) {
                self.announce(attempt);
            }
            if let Some(timeout) = timeout {
                self.stop(attempt, TaskFailure::TimedOut(timeout), now);
            }
            if is_due(self.running[&attempt].kill_at) {
                self.kill(attempt);
            }
        }
        for (attempt, task) in &mut self.running {
            if let Some(warning) = task.stage.warning.filter(|_| is_due(task.warn_at())) {
                task.is_warned_of_timeout = true;
                self.effects.push_back(Effect::Warn(*attempt, warning.signal));
            }
        }
        if self.renew_at <= now {
            self.renew_at = now + heartbeat_interval(self.settings.lease);
            self.effects.push_back(Effect::RenewLease(self.settings.lease / 2));
        }
        if is_due(self.leaves_at()) {
            self.leave();
        }
        self.advance(now);
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    pub fn poll_frame(&mut self, now: Timestamp) -> Option<Frame<ExecutorToDriver>> {
        self.session.poll_frame(now)
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        let tasks = self
            .running
            .values()
            .flat_map(|task| [task.announce_at(), task.warn_at(), task.times_out_at(), task.kill_at]);
        let own = [Some(self.renew_at), self.leaves_at(), self.session.heartbeat_at(), self.release_at];
        tasks.chain(own).flatten().min().filter(|_| self.life != Life::Over)
    }

    pub fn check_invariants(&self) {
        let shares = self.running.values().map(|task| (&task.stage.resources, &task.resource_ids));
        self.slots.check_invariants(shares, &self.settings.resources, &self.settings.resource_ids);
        assert_eq!(self.held.is_empty(), self.release_at.is_none(), "a held report has a deadline");
        match self.life {
            Life::Serving => {
                let next = self.queue.front();
                assert!(next.is_none_or(|(stage, _)| !self.slots.has_room(stage)), "a task waits in vain");
            }
            Life::Stopping => assert!(self.running.values().all(|task| task.verdict.is_some()), "a task runs on"),
            Life::Over => assert!(self.running.is_empty(), "a task outlives its executor"),
        }
    }

    fn obey(&mut self, message: DriverToExecutor, now: Timestamp) {
        match message {
            DriverToExecutor::KeepResults => self.results.keep_reports(),
            DriverToExecutor::ForgetResults(stored) => self.results.forget(&stored),
            DriverToExecutor::DescribeStage(stage) => _ = self.stages.insert(stage.id, stage),
            DriverToExecutor::ForgetStage(stage) => _ = self.stages.remove(&stage),
            DriverToExecutor::LaunchTask(task) => self.enqueue(task),
            DriverToExecutor::RecallTask(attempt) => {
                self.recall(attempt);
                self.announce(attempt);
            }
            DriverToExecutor::KillTask(attempt) => {
                self.recall(attempt);
                self.stop(attempt, TaskFailure::Killed, now);
            }
            DriverToExecutor::OutputTaken { attempt, bytes } => {
                let Some(task) = self.running.get_mut(&attempt) else { return };
                let was_paused = task.is_paused();
                task.taken = task.taken.max(bytes);
                if was_paused && !task.is_paused() {
                    self.effects.push_back(Effect::ResumeOutput(attempt));
                }
            }
            DriverToExecutor::BarrierPassed(attempt) => {
                let Some(task) = self.running.get_mut(&attempt) else { return };
                task.is_at_barrier = false;
                task.run.barriers_passed = task.run.barriers_passed.saturating_add(1);
                self.effects.push_back(Effect::PassBarrier(attempt));
            }
            DriverToExecutor::SubmitFolderSeen(is_seen) => self.effects.push_back(Effect::SubmitFolderSeen(is_seen)),
            DriverToExecutor::Uncache(stage) => {
                self.results.uncache(stage);
                self.effects.push_back(Effect::Uncache(stage));
            }
            DriverToExecutor::DropBlocks(blocks) => self.effects.push_back(Effect::DropBlocks(blocks)),
        }
    }

    fn enqueue(&mut self, task: Arc<TaskSpec>) {
        let cause = match self.stages.get(&task.id.stage) {
            Some(stage) if self.settings.resources.covers(&stage.resources) => {
                return self.queue.push_back((Arc::clone(stage), task));
            }
            Some(stage) => format!("it needs {}, and its executor has {}", stage.resources, self.settings.resources),
            None => format!("the driver has not described stage {}", task.id.stage),
        };
        let report = TaskReport {
            result: Err(TaskFailure::NotStarted(cause)),
            duration: Duration::ZERO,
            stdout: Payload::Empty,
            stderr: Payload::Empty,
            stderr_tail: String::new(),
            remote_bytes: 0,
            usage: None,
            left: None,
        };
        self.send(ExecutorToDriver::StatusUpdate { attempt: task.id, status: TaskStatus::Ended(report.into()) });
    }

    fn recall(&mut self, attempt: AttemptId) {
        if let Some(position) = self.queue.iter().rposition(|(_, task)| task.id == attempt) {
            self.queue.remove(position);
            self.send(ExecutorToDriver::StatusUpdate { attempt, status: TaskStatus::Recalled });
        }
    }

    fn announce(&mut self, attempt: AttemptId) {
        if let Some(task) = self.running.get_mut(&attempt).filter(|task| !task.is_announced) {
            task.is_announced = true;
            self.send(ExecutorToDriver::StatusUpdate { attempt, status: TaskStatus::Started });
        }
    }

    fn stop(&mut self, attempt: AttemptId, verdict: TaskFailure, now: Timestamp) {
        if let Some(task) = self.running.get_mut(&attempt).filter(|task| task.verdict.is_none()) {
            task.verdict = Some(verdict);
            task.kill_at = Some(now + self.settings.kill_grace);
            self.effects.push_back(Effect::Signal(attempt, StopSignal::Term));
        }
    }

    fn kill(&mut self, attempt: AttemptId) {
        let Some(task) = self.running.get_mut(&attempt) else { return };
        task.kill_at = None;
        self.effects.push_back(Effect::Signal(attempt, StopSignal::Kill));
    }

    fn end(&mut self, attempt: AttemptId, mut report: Box<TaskReport>, now: Timestamp) {
        let Some(task) = self.running.remove(&attempt) else { return };
        report.result = task.outcome(report.result);
        self.slots.give_back(&task.stage, task.resource_ids);
        if self.life == Life::Serving {
            self.results.add(attempt, task.run, &report);
            // A failure may call off the tasks that are queued.
            let delay = if report.result.is_ok() { REPORT_DELAY } else { Duration::ZERO };
            self.release_at = self.release_at.into_iter().chain([now + delay]).min();
            let is_disk_full = matches!(report.result, Err(TaskFailure::DiskFull(_)));
            self.held.push(ExecutorToDriver::StatusUpdate { attempt, status: TaskStatus::Ended(report) });
            // The queued tasks would all fail too, before the driver could take them back.
            while is_disk_full && let Some((_, queued)) = self.queue.back() {
                self.recall(queued.id);
            }
        } else {
            self.send(ExecutorToDriver::StatusUpdate { attempt, status: TaskStatus::Interrupted(report.usage) });
        }
        self.advance(now);
    }

    fn advance(&mut self, now: Timestamp) {
        if self.life == Life::Serving {
            self.start_queued(now);
        }
        // The driver refills the queue as it hears of ends, so it must hear before half the queue is gone.
        let may_wait = self.life == Life::Serving && self.queue.len() > self.held.len();
        if !may_wait || self.release_at.is_some_and(|deadline| deadline <= now) {
            self.release_held();
        }
        if self.life == Life::Stopping && self.running.is_empty() {
            self.life = Life::Over;
            self.effects.push_back(Effect::Exit(Ending::Stopped));
        }
    }

    fn start_queued(&mut self, now: Timestamp) {
        while let Some((stage, task)) = self.queue.pop_front_if(|(stage, _)| self.slots.has_room(stage)) {
            if self.running.contains_key(&task.id) {
                continue;
            }
            let resource_ids = self.slots.take(&stage);
            let running = Running {
                stage: Arc::clone(&stage),
                resource_ids: resource_ids.clone(),
                run: Run { provenance: task.provenance, started: now, barriers_passed: 0 },
                is_announced: false,
                verdict: None,
                kill_at: None,
                streamed: 0,
                taken: 0,
                is_at_barrier: false,
                has_asked_for_input: false,
                is_warned_of_timeout: false,
                is_warned_of_eviction: false,
            };
            self.running.insert(task.id, running);
            self.effects.push_back(Effect::Start(Launch { stage, task, resource_ids }));
        }
    }

    fn send(&mut self, message: ExecutorToDriver) {
        self.release_held();
        self.session.send(message);
    }

    fn release_held(&mut self) {
        self.held.drain(..).for_each(|message| self.session.send(message));
        self.release_at = None;
    }

    /// When an idle executor stops holding cores for a silent driver. One that was never reached waits longer, so that
    /// its driver can tell that its worker's address is wrong.
    fn leaves_at(&self) -> Option<Timestamp> {
        let is_idle = self.life == Life::Serving && self.running.is_empty() && !self.results.may_be_wanted();
        let leases = if self.has_heard_driver { 1 } else { 2 };
        is_idle.then(|| self.session.heard_at() + self.settings.lease.saturating_mul(leases))
    }

    fn leave(&mut self) {
        self.send(ExecutorToDriver::Farewell);
        self.life = Life::Over;
        self.effects.extend([Effect::LeaveFarewell(self.session.close()), Effect::Exit(Ending::Idle)]);
    }

    fn running_attempts(&self) -> Vec<AttemptId> {
        self.running.keys().copied().collect()
    }
}
