//! What every transition works with: the time, and the ways in which it reaches the store, the peers, the timers and
//! the scheduler. It knows no worker and no application but by id.

use std::collections::BTreeSet;
use std::mem;

use hearth_common::model::ids::{AppId, WorkerId};
use hearth_common::protocol::{Answer, MasterToClient, MasterToWorker, Refusal};
use hearth_common::time::Timestamp;

use super::Identity;
use super::clock::Clock;
use super::effect::{Effect, PeerId, Ticket};
use super::journal::Journal;
use super::sessions::Sessions;
use super::settings::Settings;
use super::timers::TimerTable;
use crate::metrics::Metrics;
use crate::scheduler::Scheduler;

pub(super) struct Context {
    pub settings: Settings,
    pub identity: Identity,
    pub clock: Clock,
    pub journal: Journal,
    pub timers: TimerTable,
    pub sessions: Sessions,
    pub scheduler: Scheduler,
    pub metrics: Metrics,
    /// Applications whose watchers and reasons for waiting are looked at after the next scheduling pass.
    dirty: BTreeSet<AppId>,
}

impl Context {
    pub(super) fn new(settings: Settings, identity: Identity, scheduler: Scheduler, now: Timestamp) -> Self {
        Self {
            settings,
            identity,
            clock: Clock::new(now),
            journal: Journal::default(),
            timers: TimerTable::default(),
            sessions: Sessions::default(),
            scheduler,
            metrics: Metrics::default(),
            dirty: BTreeSet::new(),
        }
    }

    /// On the steady clock, for timers.
    pub(super) fn now(&self) -> Timestamp {
        self.clock.now()
    }

    /// On the wall clock, for records and views.
    pub(super) fn wall(&self) -> Timestamp {
        self.clock.wall(self.now())
    }

    /// A worker that is not connected learns what it missed when it registers again.
    pub(super) fn tell_worker(&mut self, worker: &WorkerId, message: MasterToWorker) {
        if let Some(peer) = self.sessions.of_worker(worker) {
            self.journal.emit(Effect::ToWorker(peer, message));
        }
    }

    /// Tells the worker that what it reported is stored, once it is.
    pub(super) fn acknowledge(&mut self, worker: &WorkerId, message: MasterToWorker) {
        if let Some(peer) = self.sessions.of_worker(worker) {
            self.journal.acknowledge(Effect::ToWorker(peer, message));
        }
    }

    /// A client that is not connected learns what it missed when it attaches again.
    pub(super) fn tell_client(&mut self, app: &AppId, message: MasterToClient) {
        if let Some(peer) = self.sessions.of_client(app) {
            self.journal.emit(Effect::ToClient(peer, message));
        }
    }

    pub(super) fn answer(&mut self, ticket: Ticket, answer: Answer) {
        self.journal.emit(Effect::Answer(ticket, Ok(answer)));
    }

    pub(super) fn refuse_request(&mut self, ticket: Ticket, refusal: Refusal) {
        self.journal.emit_unless_failing(Effect::Answer(ticket, Err(refusal)));
    }

    /// Turns away a connection that belongs to no application.
    pub(super) fn refuse_client(&mut self, peer: PeerId, refusal: Refusal) {
        self.sessions.unbind(peer);
        self.journal.emit_unless_failing(Effect::ToClient(peer, MasterToClient::Refused(refusal)));
        self.journal.emit_unless_failing(Effect::Close(peer));
    }

    /// Ends a connection from this side.
    pub(super) fn close(&mut self, peer: PeerId) {
        self.sessions.unbind(peer);
        self.journal.emit(Effect::Close(peer));
    }

    pub(super) fn mark_dirty(&mut self, app: &AppId) {
        self.dirty.insert(app.clone());
    }

    pub(super) fn take_dirty(&mut self) -> BTreeSet<AppId> {
        mem::take(&mut self.dirty)
    }
}
