//! The worker's decisions, as a state machine with no socket, clock or file in it.
//!
//! Feed it with `handle_*`, then drain [`WorkerDecider::poll_effect`]. Call [`WorkerDecider::handle_timeout`] at
//! [`WorkerDecider::next_deadline`].

mod applications;
mod effect;
mod handover;
mod inventory;
mod link;
mod processes;
mod shutdown;
#[cfg(test)]
mod tests;
mod vacancy;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use hearth_common::access::Policy;
use hearth_common::model::executor::{KillReason, WorkerInfo};
use hearth_common::model::ids::AppId;
use hearth_common::protocol::{MasterToWorker, Timers, WorkerToMaster};
use hearth_common::time::Timestamp;

use self::applications::Application;
pub use self::applications::DownloadError;
pub use self::effect::{Effect, Launch, ProcessId, Role};
pub use self::handover::Handover;
use self::inventory::Inventory;
use self::link::{Link, LinkAction};
pub use self::processes::Presence;
use self::processes::Process;
use self::shutdown::Shutdown;
use self::vacancy::Vacancy;
pub use crate::executor::assignment::ResourceIds;

#[derive(Clone, Debug)]
pub struct Settings {
    pub worker: WorkerInfo,
    /// Of those of the worker's named resources that have ids.
    pub resource_ids: ResourceIds,
    pub kill_grace: Duration,
    pub drain_deadline: Duration,
    pub reconnect_interval: Duration,
}

#[derive(Debug)]
pub struct WorkerDecider {
    settings: Settings,
    /// The master's, once it has answered.
    timers: Timers,
    /// The master's too. Until it has answered, no login is known.
    policy: Arc<Policy>,
    link: Link,
    inventory: Inventory,
    open_files: Option<u32>,
    /// Those that have not ended, and those whose end the master has yet to store.
    processes: BTreeMap<ProcessId, Process>,
    applications: BTreeMap<AppId, Application>,
    shutdown: Shutdown,
    vacancy: Vacancy,
    /// As the master has said on this connection.
    is_drained: bool,
    /// As the master has been told on this connection.
    is_reported_vacant: bool,
    /// What is wrong, while the work folder has no room.
    disk_problem: Option<String>,
    effects: VecDeque<Effect>,
}

impl WorkerDecider {
    /// Its first effect is to dial.
    pub fn new(settings: Settings) -> Self {
        Self {
            timers: Timers::default(),
            policy: Arc::default(),
            link: Link::new(settings.reconnect_interval),
            inventory: Inventory::new(settings.worker.resources.clone(), &settings.resource_ids),
            open_files: None,
            processes: BTreeMap::new(),
            applications: BTreeMap::new(),
            shutdown: Shutdown::NotAsked,
            vacancy: Vacancy::default(),
            is_drained: false,
            is_reported_vacant: false,
            disk_problem: None,
            effects: [Effect::Dial].into(),
            settings,
        }
    }

    /// Has executors wait that this many open files could not serve. Call it before the worker connects.
    pub fn limit_open_files(&mut self, limit: u32) {
        self.open_files = Some(limit);
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        if self.shutdown == Shutdown::Gone {
            return None;
        }
        let processes = self.processes.values().map(Process::deadline);
        let downloads = self.applications.values().map(Application::deadline);
        let own = [self.link.deadline(), self.shutdown.deadline(), self.vacancy.deadline()];
        processes.chain(downloads).chain(own).flatten().min()
    }

    pub fn timers(&self) -> Timers {
        self.timers
    }

    /// Another one after each change.
    pub(crate) fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    /// The answer to [`Effect::Dial`].
    pub fn handle_connected(&mut self, now: Timestamp) {
        self.link.connect(self.timers.worker_timeout, now);
        (self.is_drained, self.is_reported_vacant) = (false, false);
        let (mut executors, mut drivers) = (Vec::new(), Vec::new());
        for (ProcessId { app, role }, process) in &self.processes {
            match *role {
                Role::Executor(executor) => executors.push((app.clone(), executor, process.state(now))),
                Role::Driver(epoch) => drivers.push((app.clone(), epoch, process.state(now))),
            }
        }
        let (worker, applications) = (self.settings.worker.clone(), self.applications_held());
        self.send(WorkerToMaster::RegisterWorker { worker: Box::new(worker), executors, drivers, applications });
        if let Some(limit) = self.open_files {
            self.send(WorkerToMaster::OpenFiles { limit });
        }
        self.announce_shutdown(now);
        if self.disk_problem.is_some() {
            self.send(WorkerToMaster::DiskFull { problem: self.disk_problem.clone() });
        }
    }

    /// The work folder has no room, for this reason, or it has room again.
    pub fn handle_disk(&mut self, problem: Option<String>) {
        if self.disk_problem != problem {
            self.disk_problem.clone_from(&problem);
            self.send(WorkerToMaster::DiskFull { problem });
        }
    }

    pub(crate) fn is_disk_full(&self) -> bool {
        self.disk_problem.is_some()
    }

    /// Dialling failed, or the connection broke. Nothing that runs is affected.
    pub fn handle_disconnected(&mut self, now: Timestamp) {
        self.link.disconnect(now);
        self.settle(now);
    }

    /// Dialling reached a master with another secret or version. That is a mistake to report at the start. Later
    /// it may be an upgrade under way, and running work is worth more than a quick exit.
    pub(crate) fn handle_mismatch(&mut self, reason: String, now: Timestamp) {
        if !self.link.has_ever_registered() {
            self.shut_down_refused(reason, now);
        }
        self.handle_disconnected(now);
    }

    pub fn handle_message(&mut self, message: MasterToWorker, now: Timestamp) {
        self.link.hear(now);
        match message {
            MasterToWorker::Policy(policy) => self.policy = policy,
            MasterToWorker::RegisteredWorker { timers } => {
                self.timers = timers;
                self.link.register(timers.worker_timeout, now);
            }
            MasterToWorker::RegisterWorkerFailed { reason } => {
                self.effects.push_back(Effect::HangUp);
                self.link.close();
                self.shut_down_refused(reason, now);
            }
            MasterToWorker::Heartbeat => {}
            MasterToWorker::LaunchExecutor(launch) => self.accept(Launch::of_executor(*launch), now),
            MasterToWorker::LaunchDriver { app, epoch, tenant } => {
                self.accept(Launch::of_driver(app, epoch, tenant), now)
            }
            MasterToWorker::KillExecutor { app, executor, reason } => {
                self.terminate(&ProcessId::executor(app, executor), reason, now);
            }
            MasterToWorker::WarnExecutor { app, executor, warning, threat } => {
                self.warn(ProcessId::executor(app, executor), warning, threat);
            }
            MasterToWorker::KillDriver { app, epoch, reason } => {
                self.terminate(&ProcessId::driver(app, epoch), reason, now);
            }
            MasterToWorker::ExecutorEndStored { app, executor } => self.forget(&ProcessId::executor(app, executor)),
            MasterToWorker::DriverEndStored { app, epoch } => self.forget(&ProcessId::driver(app, epoch)),
            MasterToWorker::ReleaseApplication { app } => self.release(&app),
            MasterToWorker::Drained(is_drained) => self.is_drained = is_drained,
        }
        self.settle(now);
    }

    /// The answer to [`Effect::InspectBlocks`].
    pub fn handle_blocks_inspected(&mut self, holds_any: bool, now: Timestamp) {
        self.vacancy.handle_inspected(holds_any, now);
        self.settle(now);
    }

    pub fn handle_timeout(&mut self, now: Timestamp) {
        match self.link.poll(now) {
            Some(LinkAction::Dial) => self.effects.push_back(Effect::Dial),
            Some(LinkAction::HangUp) => self.effects.push_back(Effect::HangUp),
            Some(LinkAction::Heartbeat) => self.send(WorkerToMaster::Heartbeat),
            None => {}
        }
        self.kill_overdue(now);
        self.settle(now);
    }

    /// Does whatever the last event has made possible.
    fn settle(&mut self, now: Timestamp) {
        if self.shutdown.is_overdue(now) {
            self.end_all(KillReason::Drained, now);
        }
        self.download_missing_files(now);
        self.launch_ready();
        self.delete_unused_applications();
        self.advance_vacancy(now);
        self.advance_shutdown(now);
    }

    fn advance_vacancy(&mut self, now: Timestamp) {
        let is_wanted = (self.is_drained || self.shutdown.is_draining()) && !self.shutdown.is_overdue(now);
        if self.vacancy.advance(is_wanted && self.is_idle(), now) {
            self.effects.push_back(Effect::InspectBlocks);
        }
        let is_vacant = self.is_drained && self.vacancy == Vacancy::Vacant;
        if self.is_reported_vacant != is_vacant && !self.shutdown.is_overdue(now) {
            self.is_reported_vacant = is_vacant;
            self.send(WorkerToMaster::Vacant(is_vacant));
        }
    }

    /// What cannot be sent is made up for by the next registration.
    fn send(&mut self, message: WorkerToMaster) {
        if self.link.is_connected() {
            self.effects.push_back(Effect::Send(message));
        }
    }

    /// Panics if the state contradicts itself.
    pub fn check_invariants(&self) {
        self.inventory.check(self.processes.values().filter_map(Process::holding));
        for (id, process) in &self.processes {
            assert!(process.has_ended() || self.applications.contains_key(&id.app), "{id} runs without its folder");
        }
    }
}
