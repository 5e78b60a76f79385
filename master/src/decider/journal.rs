//! Store before acknowledging: changes gather here, and effects wait here for the facts that were noted before them.
//!
//! One batch is at the store at a time while the next gathers, so a burst shares one commit. A write that fails
//! releases nothing. Its batch is offered again at once for the reserve, and then each second until it is stored.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use hearth_common::model::history::Event;
use hearth_common::model::ids::{AppId, Epoch};
use hearth_common::time::Timestamp;
use hearth_common::view::problems::Problem;

use super::effect::Effect;
use crate::records::{Batch, Facts, TaskFact, Upload};

/// With this many rows waiting, drivers are slowed down or, if the disk is full, later history is dropped.
const MAX_PENDING_ROWS: usize = 10_000;
/// With this many waiting for a store that takes nothing, later ones are dropped, and those tasks may run again.
const MAX_PENDING_TASK_FACTS: usize = 100_000;
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Whether effects wait for a fact.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Urgency {
    /// Every later effect waits until the fact is stored.
    Binding,
    /// Only reads and the acknowledgement wait for it. Its source repeats it until that comes.
    Deferred,
    /// Nothing waits for it, because its source repeats it after a restart.
    Lazy,
}

/// Counts batches from 1.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BatchNumber(u64);

/// How the store is doing. The text is the cause.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) enum StoreHealth {
    #[default]
    Sound,
    /// The database takes nothing, so facts go to the reserve.
    OnReserve(String),
    /// The reserve takes nothing either.
    Stalled(String),
}

impl StoreHealth {
    pub(super) fn problem(&self) -> Option<Problem> {
        match self {
            Self::Sound => None,
            Self::OnReserve(cause) => Some(Problem::store_on_reserve(cause)),
            Self::Stalled(cause) => Some(Problem::store_stalled(cause)),
        }
    }
}

#[derive(Default)]
pub(super) struct Journal {
    gathering: Batch,
    /// When the gathering batch goes to the store even though nothing waits for it.
    due: Option<Timestamp>,
    /// When a store that has failed is tried again.
    retry_at: Option<Timestamp>,
    /// The latest batch that went to the store.
    sent: BatchNumber,
    is_writing: bool,
    /// The latest batch whose facts are stored.
    stored: BatchNumber,
    /// The latest batch with a binding fact.
    binding: BatchNumber,
    /// The latest batch with a deferred fact.
    deferred: BatchNumber,
    health: StoreHealth,
    held: VecDeque<(BatchNumber, Effect)>,
    /// Apart from `held`, whose effects must not wait behind them.
    acknowledgements: VecDeque<(BatchNumber, Effect)>,
    ready: VecDeque<Effect>,
}

impl Journal {
    /// Where to note a fact. Do so before emitting what depends on it.
    pub(super) fn facts(&mut self, urgency: Urgency) -> &mut Facts {
        match urgency {
            Urgency::Binding => self.binding = self.gathering_batch(),
            Urgency::Deferred => self.deferred = self.gathering_batch(),
            Urgency::Lazy => {}
        }
        &mut self.gathering.facts
    }

    pub(super) fn add_uploads(&mut self, app: &AppId, uploads: Vec<Upload>) {
        for (kind, content) in uploads {
            self.facts(Urgency::Binding).application(app).attachments.insert(kind, Some(content.hash()));
            self.gathering.blobs.push(content);
        }
    }

    pub(super) fn add_events(&mut self, app: &AppId, epoch: Epoch, events: Vec<Event>) {
        let mut added = Batch::default();
        added.add_events(app, epoch, events);
        if self.failure().is_some() && self.gathering.history.rows() >= MAX_PENDING_ROWS {
            added.history.drop_rows();
        }
        if self.is_stalled() && self.gathering.facts.task_facts() >= MAX_PENDING_TASK_FACTS {
            // Without its invalidations the record of tasks would be wrong, and not merely incomplete.
            added.facts.application(app).tasks.retain(|fact| matches!(fact, TaskFact::Invalidated { .. }));
        }
        self.gathering.append(added);
    }

    pub(super) fn gathering_batch(&self) -> BatchNumber {
        BatchNumber(self.sent.0 + 1)
    }

    pub(super) fn is_stored(&self, batch: BatchNumber) -> bool {
        batch <= self.stored
    }

    /// Whether drivers should wait for the disk. They never wait for one that stays full.
    pub(super) fn is_congested(&self) -> bool {
        match self.health {
            StoreHealth::Sound => self.gathering.history.rows() >= MAX_PENDING_ROWS,
            StoreHealth::OnReserve(_) => self.gathering.facts.task_facts() >= MAX_PENDING_ROWS,
            StoreHealth::Stalled(_) => false,
        }
    }

    pub(super) fn health(&self) -> &StoreHealth {
        &self.health
    }

    /// Why the database takes nothing.
    pub(super) fn failure(&self) -> Option<&str> {
        match &self.health {
            StoreHealth::Sound => None,
            StoreHealth::OnReserve(cause) | StoreHealth::Stalled(cause) => Some(cause),
        }
    }

    pub(super) fn is_stalled(&self) -> bool {
        matches!(self.health, StoreHealth::Stalled(_))
    }

    pub(super) fn emit(&mut self, effect: Effect) {
        if self.is_stored(self.binding) {
            self.ready.push_back(effect);
        } else {
            self.held.push_back((self.binding, effect));
        }
    }

    /// Makes the deferred facts binding.
    pub(super) fn hurry(&mut self) {
        self.binding = self.binding.max(self.deferred);
    }

    /// For the word that a fact is stored, which may have been deferred. Later effects can overtake it.
    pub(super) fn acknowledge(&mut self, effect: Effect) {
        if self.deferred <= self.binding.max(self.stored) {
            self.emit(effect);
        } else {
            self.acknowledgements.push_back((self.deferred, effect));
        }
    }

    /// For what promises nothing, and must not be late because the disk is slow.
    pub(super) fn emit_at_once(&mut self, effect: Effect) {
        self.ready.push_back(effect);
    }

    /// For a refusal, which keeps its place in line unless the store has failed and that line may never move.
    pub(super) fn emit_unless_failing(&mut self, effect: Effect) {
        match self.health {
            StoreHealth::Sound => self.emit(effect),
            StoreHealth::OnReserve(_) | StoreHealth::Stalled(_) => self.emit_at_once(effect),
        }
    }

    pub(super) fn withdraw(&mut self, is_void: impl Fn(&Effect) -> bool) {
        self.held.retain(|(_, effect)| !is_void(effect));
    }

    /// Sends the gathering batch to the store if that is free, and the batch is awaited, full or `delay` old.
    pub(super) fn flush(&mut self, delay: Duration, now: Timestamp) {
        let has_news = !self.is_stalled() && !self.gathering.facts.is_empty();
        let is_due = has_news && *self.due.get_or_insert(now + delay) <= now;
        let is_urgent = has_news && (self.is_congested() || !self.is_stored(self.binding));
        let is_retry = self.retry_at.is_some_and(|at| at <= now);
        if !self.is_writing && (is_due || is_urgent || is_retry) {
            let batch = self.take_batch();
            self.ready.push_front(Effect::Store(Box::new(batch)));
            (self.sent, self.is_writing) = (self.gathering_batch(), true);
            (self.due, self.retry_at) = (None, None);
        }
    }

    /// All that has not gone to the store. Only `flush` and a master that stops take it.
    pub(super) fn take_batch(&mut self) -> Batch {
        Batch { may_use_reserve: self.failure().is_some(), ..mem::take(&mut self.gathering) }
    }

    pub(super) fn handle_stored(&mut self) {
        self.release();
        self.set_health(StoreHealth::Sound);
    }

    /// The facts of `batch` are in the reserve. The rest of it waits for the database.
    pub(super) fn handle_reserved(&mut self, batch: Batch, cause: String, now: Timestamp) {
        self.release();
        self.put_back(Batch { facts: Facts::default(), ..batch });
        self.set_health(StoreHealth::OnReserve(cause));
        self.retry_at = Some(now + RETRY_DELAY);
    }

    pub(super) fn handle_failed(&mut self, batch: Batch, cause: String, now: Timestamp) {
        self.end_write();
        let (health, retry_at) = match batch.may_use_reserve {
            true => (StoreHealth::Stalled(cause), now + RETRY_DELAY),
            false => (StoreHealth::OnReserve(cause), now),
        };
        self.put_back(batch);
        self.set_health(health);
        (self.due, self.retry_at) = (None, Some(retry_at));
    }

    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        self.due.into_iter().chain(self.retry_at).min().filter(|_| !self.is_writing)
    }

    pub(super) fn poll(&mut self) -> Option<Effect> {
        self.ready.pop_front()
    }

    fn end_write(&mut self) {
        assert!(self.is_writing, "the store reported on a batch that it was not given");
        self.is_writing = false;
    }

    fn release(&mut self) {
        self.end_write();
        self.stored = self.sent;
        for waiting in [&mut self.held, &mut self.acknowledgements] {
            while let Some((_, effect)) = waiting.pop_front_if(|(batch, _)| *batch <= self.stored) {
                self.ready.push_back(effect);
            }
        }
    }

    /// Puts what was not stored ahead of what has gathered since.
    fn put_back(&mut self, unstored: Batch) {
        let mut later = mem::replace(&mut self.gathering, unstored);
        if self.failure().is_some() && self.gathering.history.rows() >= MAX_PENDING_ROWS {
            later.history.drop_rows();
        }
        self.gathering.append(later);
    }

    fn set_health(&mut self, health: StoreHealth) {
        if mem::discriminant(&health) != mem::discriminant(&self.health) {
            match health.problem() {
                Some(problem) => log::error!("{problem}"),
                None => log::info!("the store works again"),
            }
        }
        self.health = health;
    }
}
