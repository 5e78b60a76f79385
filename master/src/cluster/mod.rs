//! The master's decider: workers, applications and executors as one synchronous state machine.
//!
//! Feed it any number of `handle_*` calls, call [`Cluster::advance`], then drain [`Cluster::poll_effect`]. Advance it
//! again at [`Cluster::next_deadline`]. Which executor goes where is the [`Scheduler`]'s business.

mod admission;
mod application;
mod clients;
mod drains;
mod drivers;
mod effect;
mod executors;
mod explaining;
mod failures;
mod invariants;
mod journal;
mod lifecycle;
mod options;
mod recovery;
mod requests;
mod steering;
#[cfg(test)]
mod tests;
mod timers;
mod validation;
mod views;
mod worker;
mod workers;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::sync::Arc;

use hearth_common::address::Address;
use hearth_common::application::Outcome;
use hearth_common::executor::{KillReason, WorkerInfo};
use hearth_common::ids::{AppId, WorkerId};
use hearth_common::protocol::MasterToClient;
use hearth_common::time::Timestamp;

use self::admission::Admission;
pub(crate) use self::admission::unstorable;
use self::application::Application;
pub use self::effect::{Effect, PeerId, ReadId, Ticket};
use self::journal::Journal;
pub use self::options::ClusterOptions;
pub(crate) use self::options::timeout;
use self::requests::Reader;
use self::timers::{Timer, TimerTable, earliest};
use self::worker::Worker;
use crate::metrics::Metrics;
use crate::records::{Changes, DrainRecord, Upload};
use crate::scheduler::{Decision, QueueConfig, Scheduler};

/// What tells this run of the master from others.
#[derive(Clone, Debug)]
pub struct Identity {
    pub address: Address,
    pub web: Option<String>,
    /// Random. It makes application ids unique across masters.
    pub salt: u32,
}

/// What a connection has turned out to be.
enum Peer {
    Worker(WorkerId),
    Client(AppId),
}

pub struct Cluster {
    options: ClusterOptions,
    identity: Identity,
    scheduler: Scheduler,
    journal: Journal,
    timers: TimerTable,
    metrics: Metrics,

    peers: BTreeMap<PeerId, Peer>,
    /// What clients sent ahead of their registration.
    uploads: BTreeMap<PeerId, Vec<Upload>>,
    reads: BTreeMap<ReadId, Reader>,
    reads_made: u64,

    workers: BTreeMap<WorkerId, Worker>,
    addresses: BTreeMap<Address, BTreeSet<WorkerId>>,
    lost_workers: VecDeque<(Timestamp, WorkerInfo)>,
    /// By node, or by worker id.
    drains: BTreeMap<String, DrainRecord>,

    /// The unfinished ones, and those in `finished`. The store has the rest.
    applications: BTreeMap<AppId, Application>,
    finished: BTreeSet<(Timestamp, AppId)>,
    submissions: BTreeMap<Arc<str>, AppId>,
    ids_made: u32,
    unstored_admissions: VecDeque<Admission>,
    /// Detached applications for whose driver no worker qualifies.
    driverless: BTreeSet<AppId>,
    /// Applications whose watchers and waiting reasons the next `advance` sees to.
    touched: BTreeSet<AppId>,
}

impl Cluster {
    pub fn handle_disconnect(&mut self, peer: PeerId) {
        self.discard_uploads(peer);
        self.reads.retain(|_, reader| !matches!(reader, Reader::Attach { peer: waiter, .. } if *waiter == peer));
        match self.peers.remove(&peer) {
            Some(Peer::Worker(worker)) => self.disconnect_worker(&worker),
            Some(Peer::Client(app)) => self.applications.get_mut(&app).expect("its client kept it").client = None,
            None => {}
        }
    }

    pub(crate) fn handle_queues(&mut self, queues: QueueConfig) {
        self.scheduler.set_queues(queues);
    }

    /// `changes` is what [`Effect::Store`] held. Its events are not looked at.
    pub fn handle_stored(&mut self, changes: &Changes) {
        if self.journal.failure().is_some() {
            log::info!("the store works again");
        }
        self.journal.handle_stored();
        self.unstored_admissions.retain(|admission| !self.journal.is_stored(admission.batch));
        for stored in changes.applications.values().flatten() {
            if let Some(app) = self.applications.get_mut(&stored.id)
                && app.record.epoch == stored.epoch
                && app.events_stored < stored.events
            {
                app.events_stored = stored.events;
                self.journal.tell_client(app.client, MasterToClient::EventsStored { count: stored.events });
            }
        }
        self.evict_finished();
    }

    pub(crate) fn handle_store_failed(&mut self, changes: Changes, cause: String, now: Timestamp) {
        if self.journal.failure().is_none() {
            log::error!("{cause}: running applications go on, and new ones are refused until that is mended");
        }
        let admissions = mem::take(&mut self.unstored_admissions);
        admissions.iter().for_each(|admission| self.journal.withdraw(|effect| admission.caused(effect)));
        self.journal.handle_failed(changes, cause.clone(), now);
        admissions.into_iter().for_each(|admission| self.revoke(admission, &cause, now));
    }

    /// Acts on the timers that are due, makes one scheduling pass, and sends the changes to the store.
    pub fn advance(&mut self, now: Timestamp) {
        while let Some(timer) = self.timers.pop_due(now) {
            self.fire(timer, now);
        }
        for decision in self.scheduler.schedule(now) {
            match decision {
                Decision::Grant(grant) => self.launch_executor(grant, now),
                Decision::Preempt { app, executor, kill_at } => {
                    self.metrics.preemptions += 1;
                    self.dismiss_executor(&app, executor, KillReason::Preempted, Some(kill_at), now);
                }
                Decision::GiveBack { app, keep, vacate } => self.ask_to_give_back(&app, keep, vacate),
            }
        }
        for app in mem::take(&mut self.touched) {
            self.review_waiting(&app, now);
            self.wake_watchers(&app, now);
        }
        self.journal.flush(self.options.history_delay.0, now);
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.journal.poll()
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        earliest(earliest(self.timers.next_deadline(), self.journal.next_deadline()), self.scheduler.next_deadline())
    }

    /// Whether the store is so far behind that drivers' events should be left unread for now.
    pub fn is_congested(&self) -> bool {
        self.journal.is_congested()
    }

    /// For a master that stops: the changes that have not gone to the store.
    pub(crate) fn take_remainder(&mut self) -> Changes {
        self.journal.take_remainder()
    }

    fn fire(&mut self, timer: Timer, now: Timestamp) {
        match timer {
            Timer::WorkerSilence(worker) => self.check_worker_silence(&worker, now),
            Timer::Redial(worker) => self.redial(&worker),
            Timer::DrainDeadline(worker) => self.evacuate(&worker, now),
            Timer::Lease(app) => self.check_lease(&app, now),
            Timer::TimeLimit(app) => {
                let limit = self.applications[&app].record.description.time_limit.unwrap_or_default();
                self.end_application(&app, Outcome::TimedOut(limit), now);
            }
            Timer::Explain(app) => self.explain(&app, now),
            Timer::Backoff(app, profile) => self.scheduler.set_paused(&app, profile, false),
            Timer::KillExecutor(app, executor) => self.enforce_dismissal(&app, executor, now),
            Timer::StartDriver(app) => self.start_driver(&app, now),
            Timer::KillDriver(worker, app, epoch) => {
                self.kill_driver(&worker, app, epoch, KillReason::ApplicationEnded)
            }
            Timer::Watch(app, ticket) => self.answer_watcher(&app, ticket, now),
        }
    }

    /// Ends a connection from this side. The caller forgets whose it was.
    fn close(&mut self, peer: Option<PeerId>) {
        if let Some(peer) = peer {
            self.peers.remove(&peer);
            self.journal.emit(Effect::Close(peer));
        }
    }
}
