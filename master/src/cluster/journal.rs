//! Store before acknowledging: changes gather here, and effects wait here for the changes made before them.
//!
//! One batch of changes is at the store at a time while the next gathers, so a burst shares one commit. When the
//! store fails, nothing waits: running work goes on from memory, and the changes are offered again until they stick.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use hearth_common::history::Event;
use hearth_common::ids::{AppId, Epoch};
use hearth_common::protocol::{MasterToClient, MasterToWorker};
use hearth_common::time::Timestamp;

use super::effect::{Effect, PeerId};
use crate::records::Changes;

/// Beyond this many, drivers are slowed down or, if the store has failed, their events are dropped.
const MAX_GATHERED_EVENTS: usize = 10_000;
const RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    /// Every later effect waits until the change is stored.
    Binding,
    /// Nothing waits for it, because its source repeats it after a restart.
    Lazy,
}

/// Counts batches from 1.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BatchNumber(u64);

#[derive(Default)]
pub(super) struct Journal {
    gathering: Changes,
    gathered_events: usize,
    /// When the gathering batch goes to the store even though nothing waits for it.
    due: Option<Timestamp>,
    /// The latest batch that went to the store.
    sent: BatchNumber,
    is_writing: bool,
    stored: BatchNumber,
    /// The latest batch with a binding change.
    binding: BatchNumber,
    failure: Option<String>,
    held: VecDeque<(BatchNumber, Effect)>,
    ready: VecDeque<Effect>,
}

impl Journal {
    /// The batch to put a change in. Do so before emitting what depends on it.
    pub(super) fn changes(&mut self, pace: Pace) -> &mut Changes {
        if pace == Pace::Binding {
            self.binding = self.gathering_batch();
        }
        &mut self.gathering
    }

    pub(super) fn record_events(&mut self, app: &AppId, epoch: Epoch, mut events: Vec<Event>) {
        if self.failure.is_some() && self.gathered_events >= MAX_GATHERED_EVENTS {
            // Without these two, the rest of the history would be wrong and not merely incomplete.
            events.retain(|event| matches!(event, Event::Planned(_) | Event::Invalidated { .. }));
        }
        if !events.is_empty() {
            self.gathered_events += events.len();
            self.gathering.events.push((app.clone(), epoch, events));
        }
    }

    pub(super) fn gathering_batch(&self) -> BatchNumber {
        BatchNumber(self.sent.0 + 1)
    }

    pub(super) fn is_stored(&self, batch: BatchNumber) -> bool {
        batch <= self.stored
    }

    pub(super) fn is_congested(&self) -> bool {
        self.failure.is_none() && self.gathered_events >= MAX_GATHERED_EVENTS
    }

    pub(super) fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    pub(super) fn emit(&mut self, effect: Effect) {
        if self.is_stored(self.binding) || self.failure.is_some() {
            self.ready.push_back(effect);
        } else {
            self.held.push_back((self.binding, effect));
        }
    }

    /// For what promises nothing, and must not be late because the disk is slow.
    pub(super) fn emit_at_once(&mut self, effect: Effect) {
        self.ready.push_back(effect);
    }

    /// A peer that is not connected learns what it missed when it comes back.
    pub(super) fn tell_worker(&mut self, peer: Option<PeerId>, message: MasterToWorker) {
        if let Some(peer) = peer {
            self.emit(Effect::ToWorker(peer, message));
        }
    }

    pub(super) fn tell_client(&mut self, peer: Option<PeerId>, message: MasterToClient) {
        if let Some(peer) = peer {
            self.emit(Effect::ToClient(peer, message));
        }
    }

    pub(super) fn withdraw(&mut self, is_void: impl Fn(&Effect) -> bool) {
        self.held.retain(|(_, effect)| !is_void(effect));
    }

    /// Sends the gathering batch to the store if that is free, and the batch is awaited, full or `delay` old.
    pub(super) fn flush(&mut self, delay: Duration, now: Timestamp) {
        if self.gathering.is_empty() {
            return;
        }
        let is_urgent = self.is_congested() || (self.failure.is_none() && self.binding > self.sent);
        let is_due = *self.due.get_or_insert(now + delay) <= now;
        if !self.is_writing && (is_urgent || is_due) {
            self.ready.push_front(Effect::Store(Box::new(mem::take(&mut self.gathering))));
            (self.sent, self.is_writing) = (self.gathering_batch(), true);
            (self.due, self.gathered_events) = (None, 0);
        }
    }

    /// For a master that stops: all that has not gone to the store.
    pub(super) fn take_remainder(&mut self) -> Changes {
        mem::take(&mut self.gathering)
    }

    pub(super) fn handle_stored(&mut self) {
        (self.stored, self.is_writing, self.failure) = (self.sent, false, None);
        while let Some((_, effect)) = self.held.pop_front_if(|(batch, _)| *batch <= self.stored) {
            self.ready.push_back(effect);
        }
    }

    pub(super) fn handle_failed(&mut self, changes: Changes, cause: String, now: Timestamp) {
        let later = mem::replace(&mut self.gathering, changes);
        self.gathering.append(later);
        self.gathered_events = self.gathering.events.iter().map(|(_, _, events)| events.len()).sum();
        (self.is_writing, self.failure, self.due) = (false, Some(cause), Some(now + RETRY_DELAY));
        self.ready.extend(self.held.drain(..).map(|(_, effect)| effect));
    }

    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        self.due.filter(|_| !self.is_writing)
    }

    pub(super) fn poll(&mut self) -> Option<Effect> {
        self.ready.pop_front()
    }
}
