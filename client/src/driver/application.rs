//! One application's life at the master, from registering to the stored outcome.

use std::collections::VecDeque;
use std::time::Duration;

use hearth_common::model::application::{ApplicationDescription, ExecutorDemand, Outcome};
use hearth_common::model::history::TaskRecord;
use hearth_common::model::ids::{AppId, AttemptId, Epoch, ExecutorId, StageId};
use hearth_common::protocol::session::Frame;
use hearth_common::protocol::{ClientToMaster, ExecutorToDriver, MasterToClient, Registration};
use hearth_common::time::Timestamp;

use super::effect::{Abort, DeliveryError, Effect, LinkFailure};
use super::master_link::{MasterLink, MasterStep};
use super::report::{Report, Update};
use super::scheduler::Scheduler;
use super::{opening_demand, outline};
use crate::plan::{Plan, Printing};

/// The longest wait, once the outcome is settled, for the master to store the last events.
const CLOSING_WAIT: Duration = Duration::from_secs(2);
/// A master that is back within this time is not worth a word to the user.
const AWAY_NOTICE: Duration = Duration::from_millis(500);
const HISTORY_RETRY: Duration = Duration::from_millis(200);

/// How a driver comes by its application.
#[derive(Debug)]
pub enum Role {
    /// Registers a task application. `submission` is random.
    Submit { submission: String, description: ApplicationDescription, plan: Box<Plan> },
    /// Registers a service.
    Serve { submission: String, description: ApplicationDescription, demand: Vec<ExecutorDemand> },
    /// Drives a detached or resumed application, from its history and what its executors hold.
    TakeOver { app: AppId, epoch: Epoch, plan: Box<Plan>, is_detached: bool },
}

/// Feed it with `handle_*`, then call [`advance`](Self::advance) and drain [`poll_effect`](Self::poll_effect).
/// A burst of inputs can share one `advance`. Call that again at [`next_deadline`](Self::next_deadline).
#[derive(Debug)]
pub struct Driver {
    /// The first message on each connection to the master.
    greeting: ClientToMaster,
    identity: Option<(AppId, Epoch)>,
    phase: Phase,
    master: MasterLink,
    patience: Duration,
    /// Since when it has been unable to go on for want of the master.
    stuck_since: Option<Timestamp>,
    has_reported_away: bool,
    /// Present for a task application that this client drives.
    scheduler: Option<Box<Scheduler>>,
    load_history_at: Option<Timestamp>,
    /// Set once the user wants out, who must not be kept waiting for a master that is away.
    leave_at: Option<Timestamp>,
    effects: VecDeque<Effect>,
    last_effect: Option<Effect>,
}

#[derive(Clone, Debug, PartialEq)]
enum Phase {
    Running,
    Unregistering {
        outcome: Outcome,
        is_sent: bool,
    },
    /// The result is settled. What remains is to tidy up, and to let the master store what was cut short.
    Closing(Result<Outcome, Abort>),
    Done,
}

impl Driver {
    /// `patience` is how long to go on redialling a master that is needed. A detached driver does so for ever.
    pub fn new(role: Role, patience: Duration, now: Timestamp) -> Self {
        let register = |submission, description, demand, stages| ClientToMaster::RegisterApplication {
            submission,
            description: Box::new(description),
            demand,
            stages,
        };
        let (greeting, identity, scheduler) = match role {
            Role::Submit { submission, description, plan } if description.workload.is_detached() => {
                let (stages, demand) = (outline(&plan), opening_demand(*plan, Vec::new()));
                (register(submission, description, demand, stages), None, None)
            }
            Role::Submit { submission, description, plan } => {
                let scheduler = Box::new(Scheduler::new(*plan, false));
                (register(submission, description, scheduler.opening_demand(), Vec::new()), None, Some(scheduler))
            }
            Role::Serve { submission, description, demand } => {
                (register(submission, description, demand, Vec::new()), None, None)
            }
            Role::TakeOver { app, epoch, mut plan, is_detached } => {
                // The stored plan says how a client prints that resumes it.
                if is_detached {
                    plan.printing = Printing::Logged;
                }
                let greeting = ClientToMaster::AttachApplication { app: app.clone(), epoch };
                (greeting, Some((app, epoch)), Some(Box::new(Scheduler::new(*plan, is_detached))))
            }
        };
        Self {
            greeting,
            identity,
            phase: Phase::Running,
            master: MasterLink::new(now),
            patience,
            stuck_since: None,
            has_reported_away: false,
            scheduler,
            load_history_at: None,
            leave_at: None,
            effects: VecDeque::new(),
            last_effect: None,
        }
    }

    /// Known once the master has answered.
    pub fn identity(&self) -> Option<&(AppId, Epoch)> {
        self.identity.as_ref()
    }

    pub fn lease(&self) -> Duration {
        self.master.lease()
    }

    /// Whether it can have a successor, which may have to fetch the same output again.
    pub fn hands_over(&self) -> bool {
        self.scheduler.as_deref().is_some_and(Scheduler::hands_over)
    }

    pub fn handle_master_connected(&mut self, now: Timestamp) {
        self.master.handle_connected(now);
        self.effects.push_back(Effect::ToMaster(self.greeting.clone()));
    }

    /// A dial failed, or the connection dropped.
    pub fn handle_master_failure(&mut self, now: Timestamp) {
        self.master.handle_failure(now);
        if self.identity.is_none() && !self.master.was_connected() {
            self.finish(Effect::Done(Err(Abort::Unreachable)));
        }
    }

    pub fn handle_master_message(&mut self, message: MasterToClient, now: Timestamp) {
        if self.phase == Phase::Done {
            return;
        }
        self.master.handle_message(now);
        self.effects.extend(updates(&message).into_iter().map(Effect::Update));
        match message {
            MasterToClient::RegisteredApplication(registration) => self.handle_registration(registration, now),
            // Its successor adopts the tasks and the output folders, so it must not tidy them away.
            MasterToClient::Refused(refusal) if self.hands_over() => {
                self.finish(Effect::Done(Err(Abort::Refused(refusal))));
            }
            MasterToClient::Refused(refusal) => self.close(Err(Abort::Refused(refusal)), now),
            MasterToClient::ApplicationRemoved(outcome) => self.close(Ok(outcome), now),
            message => self.with_scheduler(|scheduler| scheduler.handle_master_message(message, now)),
        }
    }

    fn handle_registration(&mut self, registration: Registration, now: Timestamp) {
        let (app, epoch) = (registration.app.clone(), registration.epoch);
        let greeting = ClientToMaster::AttachApplication { app: app.clone(), epoch };
        let greeted = std::mem::replace(&mut self.greeting, greeting);
        self.identity = Some((app.clone(), epoch));
        if !self.master.was_attached() {
            self.effects.push_front(Effect::Update(Update::Registered(app)));
            let has_history = match greeted {
                ClientToMaster::RegisterApplication { description, .. } if description.workload.is_detached() => {
                    return self.finish(Effect::HandedOver);
                }
                ClientToMaster::RegisterApplication { .. } => false,
                _ => epoch > Epoch(0),
            };
            self.load_history_at = has_history.then_some(now);
            self.with_scheduler(|scheduler| scheduler.handle_attached(&registration, has_history, now));
        }
        if std::mem::take(&mut self.has_reported_away) {
            self.effects.push_back(Effect::Update(Update::MasterBack));
        }
        if let Phase::Unregistering { is_sent, .. } = &mut self.phase {
            *is_sent = false;
        }
        self.master.handle_attached(registration.timers.lease, now);
        self.with_scheduler(|scheduler| scheduler.handle_registration(registration, now));
    }

    pub fn handle_task_records(&mut self, page: Vec<TaskRecord>) {
        self.with_scheduler(|scheduler| scheduler.handle_task_records(page));
    }

    pub fn handle_history_failure(&mut self, now: Timestamp) {
        self.load_history_at = Some(now + HISTORY_RETRY);
    }

    pub fn handle_executor_connected(&mut self, executor: ExecutorId, now: Timestamp) {
        self.with_scheduler(|scheduler| scheduler.handle_executor_connected(executor, now));
    }

    pub fn handle_executor_failure(&mut self, executor: ExecutorId, failure: LinkFailure, now: Timestamp) {
        self.with_scheduler(|scheduler| scheduler.handle_executor_failure(executor, failure, now));
    }

    pub fn handle_executor_frame(&mut self, executor: ExecutorId, frame: Frame<ExecutorToDriver>, now: Timestamp) {
        self.with_scheduler(|scheduler| scheduler.handle_executor_frame(executor, frame, now));
    }

    /// The result is how many bytes were printed.
    pub fn handle_printed(&mut self, attempt: AttemptId, result: Result<u64, DeliveryError>, now: Timestamp) {
        self.with_scheduler(|scheduler| scheduler.handle_printed(attempt, result, now));
    }

    pub fn handle_delivered(&mut self, attempt: AttemptId, result: Result<(), DeliveryError>, now: Timestamp) {
        self.with_scheduler(|scheduler| scheduler.handle_delivered(attempt, result, now));
    }

    pub fn handle_folder_step(&mut self, stage: StageId, result: Result<(), String>, now: Timestamp) {
        self.with_scheduler(|scheduler| scheduler.handle_folder_step(stage, result, now));
    }

    pub fn handle_folder_sought(&mut self, is_seen: bool) {
        self.with_scheduler(|scheduler| scheduler.handle_folder_sought(is_seen));
    }

    pub(crate) fn handle_interrupt(&mut self, now: Timestamp) {
        self.leave_at.get_or_insert(now + CLOSING_WAIT);
        match &mut self.scheduler {
            _ if self.phase != Phase::Running => {}
            Some(scheduler) => scheduler.abandon(Outcome::Killed, now),
            None => self.phase = Phase::Unregistering { outcome: Outcome::Killed, is_sent: false },
        }
    }

    /// Acts on all that has come in, and on the timers that are due.
    pub fn advance(&mut self, now: Timestamp) {
        if self.phase == Phase::Done {
            return;
        }
        self.advance_link(now);
        if let Some(scheduler) = &mut self.scheduler {
            scheduler.advance(self.master.is_attached(), now);
            if let (Phase::Running, Some(outcome)) = (&self.phase, scheduler.conclusion()) {
                self.phase = Phase::Unregistering { outcome: outcome.clone(), is_sent: false };
            }
            if scheduler.is_output_closed() {
                self.leave_at.get_or_insert(now + CLOSING_WAIT);
            }
        }
        self.stuck_since = self.is_stuck().then(|| self.stuck_since.unwrap_or(now));
        self.advance_ending(now);
    }

    fn advance_link(&mut self, now: Timestamp) {
        match self.master.poll(now) {
            _ if matches!(self.phase, Phase::Closing(_)) => {}
            Some(MasterStep::Dial) => {
                self.effects.push_back(Effect::DialMaster { upload_attachments: self.identity.is_none() });
            }
            Some(MasterStep::Heartbeat) => self.effects.push_back(Effect::ToMaster(ClientToMaster::Heartbeat)),
            None => {}
        }
        if self.away_notice_at().is_some_and(|at| at <= now) {
            self.has_reported_away = true;
            self.effects.push_back(Effect::Update(Update::MasterAway));
        }
        if self.load_history_at.take_if(|at| *at <= now).is_some() {
            self.effects.push_back(Effect::LoadHistory);
        }
    }

    fn advance_ending(&mut self, now: Timestamp) {
        let scheduler = self.scheduler.as_deref();
        let must_leave = self.leave_at.is_some_and(|leave_at| leave_at <= now);
        match &mut self.phase {
            Phase::Closing(result) => {
                let may_store =
                    result.is_ok() && self.master.is_attached() && scheduler.is_some_and(Scheduler::has_more_to_store);
                if must_leave || (scheduler.is_none_or(|scheduler| scheduler.conclusion().is_some()) && !may_store) {
                    let result = result.clone();
                    self.conclude(result);
                }
            }
            _ if must_leave => self.conclude(Ok(Outcome::Killed)),
            Phase::Unregistering { outcome, is_sent: is_sent @ false }
                if self.master.is_attached() && scheduler.is_none_or(Scheduler::has_sent_all_events) =>
            {
                *is_sent = true;
                let unregister = Effect::ToMaster(ClientToMaster::UnregisterApplication(outcome.clone()));
                // The last events must reach the master first.
                while let Some(effect) = self.scheduler.as_mut().and_then(|scheduler| scheduler.poll_effect()) {
                    self.effects.push_back(effect);
                }
                self.effects.push_back(unregister);
            }
            _ => {
                if self.patience_ends().is_some_and(|ends| ends <= now) {
                    self.close(Err(Abort::MasterLost), now);
                    self.advance(now);
                }
            }
        }
    }

    fn close(&mut self, result: Result<Outcome, Abort>, now: Timestamp) {
        if !matches!(self.phase, Phase::Closing(_)) {
            self.with_scheduler(|scheduler| scheduler.abandon(Outcome::Killed, now));
            (self.phase, self.leave_at) = (Phase::Closing(result), Some(now + CLOSING_WAIT));
        }
    }

    fn conclude(&mut self, result: Result<Outcome, Abort>) {
        let scheduler = self.scheduler.as_deref();
        let result = match (result, &self.identity) {
            (Err(abort), _) => Err(abort),
            (Ok(_), None) => Err(Abort::Interrupted),
            (Ok(outcome), Some((app, _))) => Ok(Report {
                app: app.clone(),
                outcome,
                output_closed: scheduler.is_some_and(Scheduler::is_output_closed),
                summary: scheduler.map(Scheduler::summary).unwrap_or_default(),
            }),
        };
        self.finish(Effect::Done(result));
    }

    fn finish(&mut self, last_effect: Effect) {
        (self.phase, self.last_effect) = (Phase::Done, Some(last_effect));
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        (self.effects.pop_front())
            .or_else(|| self.scheduler.as_mut()?.poll_effect())
            .or_else(|| self.last_effect.take())
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        let scheduler = self.scheduler.as_ref().and_then(|scheduler| scheduler.next_deadline());
        let own = [self.leave_at, self.load_history_at, self.away_notice_at(), self.patience_ends()];
        own.into_iter().chain([self.master.deadline(), scheduler]).flatten().min().filter(|_| self.phase != Phase::Done)
    }

    /// Holds after each `advance`.
    pub fn check_invariants(&self) {
        if let Some(scheduler) = &self.scheduler {
            scheduler.check_invariants();
        }
    }

    fn away_notice_at(&self) -> Option<Timestamp> {
        self.master.away_since().filter(|_| !self.has_reported_away).map(|since| since + AWAY_NOTICE)
    }

    /// The master is not needed while tasks are running.
    fn is_stuck(&self) -> bool {
        let is_busy = self.scheduler.as_deref().is_some_and(Scheduler::is_busy);
        self.master.away_since().is_some() && !matches!(self.phase, Phase::Closing(_)) && !is_busy
    }

    fn patience_ends(&self) -> Option<Timestamp> {
        self.stuck_since.filter(|_| !self.hands_over()).map(|since| since + self.patience)
    }

    fn with_scheduler(&mut self, handle: impl FnOnce(&mut Scheduler)) {
        if let Some(scheduler) = self.scheduler.as_mut().filter(|_| self.phase != Phase::Done) {
            handle(scheduler);
        }
    }
}

/// What the user is told of a message from the master.
fn updates(message: &MasterToClient) -> Vec<Update> {
    let update = |executor, status: &_| Update::Executor { executor, status: Clone::clone(status) };
    match message {
        MasterToClient::RegisteredApplication(registration) => {
            registration.executors.iter().map(|executor| update(executor.id, &executor.status)).collect()
        }
        MasterToClient::ExecutorAdded(executor) => vec![update(executor.id, &executor.status)],
        MasterToClient::ExecutorUpdated { executor, status } => vec![update(*executor, status)],
        MasterToClient::Waiting(waiting) => vec![Update::Waiting(waiting.clone())],
        _ => Vec::new(),
    }
}
