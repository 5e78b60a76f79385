//! The life of each executor and detached driver, from the order to launch it until its end is stored.

use std::time::Duration;

use hearth_common::files::open_files::processes_within;
use hearth_common::model::executor::{ExitCause, KillReason};
use hearth_common::model::warning::{Threat, Warning};
use hearth_common::protocol::{ProcessEnd, ProcessState, WorkerToMaster};
use hearth_common::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::applications::Application;
use super::inventory::Holding;
use super::{Effect, Launch, ProcessId, Role, WorkerDecider};

#[derive(Debug)]
pub(super) enum Process {
    /// For its files, for descriptors, or for the resources of a process that the master wrote off while this worker
    /// was cut off.
    Waiting(Box<Launch>),
    Launched(Tree),
    /// With its end as it was told then.
    Ended(Timestamp, ProcessEnd),
}

#[derive(Debug)]
pub(super) struct Tree {
    /// Known once it has started.
    pid: Option<u32>,
    holding: Holding,
    has_lease: bool,
    /// When it should have shown again that it is not frozen.
    lease_ends: Option<Timestamp>,
    /// It has missed that once.
    is_suspected: bool,
    grace_ends: Option<Timestamp>,
    /// Why the worker is ending it. That counts for more than how it then exits.
    verdict: Option<ExitCause>,
    is_killed: bool,
}

/// A [`Tree`] for the worker's next program, whose clock reads otherwise.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct TreeRecord {
    pid: Option<u32>,
    pub holding: Holding,
    has_lease: bool,
    lease_left: Option<Duration>,
    grace_left: Option<Duration>,
    verdict: Option<ExitCause>,
    is_killed: bool,
}

impl Tree {
    pub(super) fn record(&self, now: Timestamp) -> TreeRecord {
        TreeRecord {
            pid: self.pid,
            holding: self.holding.clone(),
            has_lease: self.has_lease,
            lease_left: self.lease_ends.map(|end| end.since(now)),
            grace_left: self.grace_ends.map(|end| end.since(now)),
            verdict: self.verdict.clone(),
            is_killed: self.is_killed,
        }
    }

    pub(super) fn from_record(record: TreeRecord, now: Timestamp) -> Self {
        Self {
            pid: record.pid,
            holding: record.holding,
            has_lease: record.has_lease,
            lease_ends: record.lease_left.map(|left| now + left),
            is_suspected: false,
            grace_ends: record.grace_left.map(|left| now + left),
            verdict: record.verdict,
            is_killed: record.is_killed,
        }
    }

    pub(super) fn last_signal(&self, id: &ProcessId) -> Option<Effect> {
        let signal = if self.is_killed { Effect::Kill } else { Effect::Terminate };
        self.verdict.is_some().then(|| signal(id.clone()))
    }
}

/// Whether an executor or a driver can be reached here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// The order to launch it may still be on its way.
    Unknown,
    Launching,
    Running,
    /// Its whole tree is gone.
    Gone,
}

impl Process {
    pub(super) fn state(&self, now: Timestamp) -> ProcessState {
        match self {
            Self::Launched(Tree { pid: Some(pid), .. }) => ProcessState::Running { pid: *pid },
            Self::Waiting(_) | Self::Launched(_) => ProcessState::Launching,
            Self::Ended(at, end) => ProcessState::Ended(aged(end, *at, now)),
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(self, Self::Ended(..))
    }

    pub(super) fn holding(&self) -> Option<&Holding> {
        if let Self::Launched(tree) = self { Some(&tree.holding) } else { None }
    }

    pub(super) fn deadline(&self) -> Option<Timestamp> {
        match self {
            Self::Launched(tree) if !tree.is_killed => tree.lease_ends.into_iter().chain(tree.grace_ends).min(),
            _ => None,
        }
    }
}

/// An end that was told `at` some time, as it is told `now`.
pub(super) fn aged(end: &ProcessEnd, at: Timestamp, now: Timestamp) -> ProcessEnd {
    ProcessEnd { ago: end.ago + now.since(at), ..end.clone() }
}

impl WorkerDecider {
    pub fn presence(&self, id: &ProcessId) -> Presence {
        match self.processes.get(id) {
            Some(Process::Launched(Tree { pid: Some(_), .. })) => Presence::Running,
            Some(Process::Waiting(_) | Process::Launched(_)) => Presence::Launching,
            Some(Process::Ended(..)) => Presence::Gone,
            None if self.applications.get(&id.app).is_some_and(|app| app.has_seen_end(id.role)) => Presence::Gone,
            None => Presence::Unknown,
        }
    }

    /// Known until the master has stored it.
    pub(crate) fn cause_of_end(&self, id: &ProcessId) -> Option<&ExitCause> {
        if let Process::Ended(_, end) = self.processes.get(id)? { Some(&end.cause) } else { None }
    }

    pub fn handle_started(&mut self, id: &ProcessId, pid: u32, now: Timestamp) {
        let Some(Process::Launched(tree)) = self.processes.get_mut(id) else { return };
        tree.pid = Some(pid);
        tree.lease_ends = tree.has_lease.then_some(now + self.timers.lease / 2);
        self.report(id, ProcessState::Running { pid });
    }

    /// A built-in executor says that it is not frozen, and will say so again within `remaining`.
    pub fn handle_renewal(&mut self, id: &ProcessId, remaining: Duration, now: Timestamp) {
        if let Some(Process::Launched(tree)) = self.processes.get_mut(id) {
            (tree.lease_ends, tree.is_suspected) = (Some(now + remaining), false);
        }
    }

    /// The CPU time of its tree so far. A report that cannot be sent is made up for by the next.
    pub fn handle_cpu(&mut self, id: &ProcessId, cpu: Duration) {
        if let Role::Executor(executor) = id.role {
            self.send(WorkerToMaster::ExecutorCpu { app: id.app.clone(), executor, cpu });
        }
    }

    /// Its whole tree is gone.
    pub fn handle_ended(&mut self, id: &ProcessId, cause: ExitCause, cpu: Duration, now: Timestamp) {
        let Some(Process::Launched(tree)) = self.processes.get_mut(id) else { return };
        self.inventory.give_back(&tree.holding);
        let cause = tree.verdict.take().unwrap_or(cause);
        self.end(id, ProcessEnd { cpu, ..ProcessEnd::new(cause) }, now);
        self.settle(now);
    }

    pub(super) fn accept(&mut self, launch: Launch, now: Timestamp) {
        let id = launch.id.clone();
        if self.presence(&id) != Presence::Unknown {
            return;
        }
        match self
            .check_tenant(&launch)
            .and_then(|()| self.inventory.check_request(&launch.resources, launch.sharing_group))
        {
            Ok(()) => {
                let new = || Application::new(launch.tenant.ownership.clone());
                self.applications.entry(id.app.clone()).or_insert_with(new).admit(&launch);
                self.processes.insert(id, Process::Waiting(launch.into()));
            }
            Err(problem) => self.end(&id, ProcessEnd::new(ExitCause::LaunchFailed(problem)), now),
        }
    }

    /// The master sends no such launch, unless this worker has just restarted with other settings.
    fn check_tenant(&self, launch: &Launch) -> Result<(), String> {
        let (worker, owner) = (&self.settings.worker, &launch.tenant.ownership.owner);
        if worker.serves(owner) { Ok(()) } else { Err(format!("{} runs administrators' work alone", worker.node)) }
    }

    pub(super) fn launch_ready(&mut self) {
        // The master keeps the drivers within their own share of the open files.
        let is_executor = |id: &ProcessId| matches!(id.role, Role::Executor(_));
        let running = self.processes.iter().filter(|(id, process)| is_executor(id) && process.holding().is_some());
        let mut room = self.open_files.map_or(usize::MAX, processes_within).saturating_sub(running.count());
        for (id, process) in &mut self.processes {
            if let Process::Waiting(launch) = process
                && (room > 0 || !is_executor(id))
                && (!launch.ships_files || self.applications[&id.app].has_files())
                && let Some(holding) = self.inventory.take(&launch.resources, launch.sharing_group)
            {
                room -= usize::from(is_executor(id));
                let launch = Launch { resource_ids: self.inventory.ids_of(&holding), ..Launch::clone(launch) };
                *process = Process::Launched(Tree {
                    pid: None,
                    holding,
                    has_lease: launch.is_built_in_executor(),
                    lease_ends: None,
                    is_suspected: false,
                    grace_ends: None,
                    verdict: None,
                    is_killed: false,
                });
                self.effects.push_back(Effect::Launch(launch.into()));
            }
        }
    }

    /// One that is being ended has had its TERM, and needs no warning.
    pub(super) fn warn(&mut self, id: ProcessId, warning: Warning, threat: Threat) {
        let Some(&Process::Launched(Tree { pid: Some(group), verdict: None, has_lease, .. })) = self.processes.get(&id)
        else {
            return;
        };
        let effect = match self.ownership(&id.app) {
            Some(ownership) if has_lease => Effect::WarnTasks { ownership: ownership.clone(), id, warning, threat },
            _ => Effect::WarnService { group, signal: warning.signal },
        };
        self.effects.push_back(effect);
    }

    /// TERM now, and KILL after the grace.
    pub(super) fn terminate(&mut self, id: &ProcessId, reason: KillReason, now: Timestamp) {
        let cause = ExitCause::Killed(reason);
        match self.processes.get_mut(id) {
            None => self.report(id, ProcessState::ended(cause)),
            Some(Process::Waiting(_)) => self.end(id, ProcessEnd::new(cause), now),
            Some(Process::Launched(tree)) if tree.verdict.is_none() => {
                (tree.verdict, tree.grace_ends) = (Some(cause), Some(now + self.settings.kill_grace));
                self.effects.push_back(Effect::Terminate(id.clone()));
            }
            Some(Process::Launched(_) | Process::Ended(..)) => {}
        }
    }

    pub(super) fn end_all(&mut self, reason: KillReason, now: Timestamp) {
        for id in self.processes.keys().cloned().collect::<Vec<_>>() {
            self.terminate(&id, reason, now);
        }
    }

    /// The second half of a lease starts only when the worker has seen the first run out. So a worker that was itself
    /// suspended reads what its executors said meanwhile, before it takes them for frozen.
    pub(super) fn kill_overdue(&mut self, now: Timestamp) {
        for process in self.processes.values_mut() {
            if let Process::Launched(tree) = process
                && !tree.is_suspected
                && tree.lease_ends.is_some_and(|ends| ends <= now)
            {
                (tree.lease_ends, tree.is_suspected) = (Some(now + self.timers.lease / 2), true);
            }
        }
        self.kill(ExitCause::LeaseExpired, |process| process.deadline().is_some_and(|deadline| deadline <= now));
    }

    /// KILL with no grace. `cause` is for those that were not being ended already.
    pub(super) fn kill(&mut self, cause: ExitCause, is_chosen: impl Fn(&Process) -> bool) {
        for (id, process) in self.processes.iter_mut().filter(|(_, process)| is_chosen(process)) {
            if let Process::Launched(tree) = process
                && !tree.is_killed
            {
                tree.is_killed = true;
                tree.verdict.get_or_insert_with(|| cause.clone());
                self.effects.push_back(Effect::Kill(id.clone()));
            }
        }
    }

    pub(super) fn end(&mut self, id: &ProcessId, end: ProcessEnd, now: Timestamp) {
        if let Some(application) = self.applications.get_mut(&id.app) {
            application.note_end(id.role);
        }
        self.report(id, ProcessState::Ended(end.clone()));
        self.processes.insert(id.clone(), Process::Ended(now, end));
    }

    pub(super) fn forget(&mut self, id: &ProcessId) {
        if self.processes.get(id).is_some_and(Process::has_ended) {
            self.processes.remove(id);
        }
    }

    fn report(&mut self, id: &ProcessId, state: ProcessState) {
        let app = id.app.clone();
        self.send(match id.role {
            Role::Executor(executor) => WorkerToMaster::ExecutorStateChanged { app, executor, state },
            Role::Driver(epoch) => WorkerToMaster::DriverStateChanged { app, epoch, state },
        });
    }
}
