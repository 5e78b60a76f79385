//! Makes every grant that can be made now: first to promises whose room is there, then in the fair order.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use hearth_common::time::Timestamp;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::amounts::Amounts;
use super::executor::{Executor, State, Victim};
use super::keys::{AskKey, ExecutorKey, PromiseKey, QueueKey, WorkerKey};
use super::ledger::{Ledger, Limit};
use super::order::Server;
use super::overtaking;
use super::placement::{Choice, Placer, Search};
use super::requests::{Mention, Moment, Node};
use super::waits::Site;

/// Keeps the master responsive however many cores the workers say that they have. The rest is left to the next pass.
const MAX_GRANTS: usize = 100_000;
/// An elastic executor grows a core at a time, or on a vast worker by this part of the room.
const GROWTH_STEPS: u128 = 1024;

pub(super) struct Pass<'a> {
    pub ledger: &'a mut Ledger,
    tally: Tally,
    searches: FxHashMap<AskKey, Search>,
    /// The asks that have elastic executors growing.
    growing: Vec<AskKey>,
}

/// Where a new executor goes, and what it has there.
pub(super) struct Placement {
    pub worker: WorkerKey,
    pub amounts: Arc<Amounts>,
    pub sharing_group: Option<u32>,
    /// Set if a promise will want the room back.
    pub victim: Option<Victim>,
}

/// What one call of `schedule` has granted.
#[derive(Debug, Default)]
struct Tally {
    granted: Vec<ExecutorKey>,
    /// The grants on each worker, counted only under `grants_per_pass`.
    by_worker: BTreeMap<WorkerKey, u32>,
    /// The workers that have had all that `grants_per_pass` allows.
    throttled: Vec<WorkerKey>,
}

impl Tally {
    fn is_full(&self) -> bool {
        self.granted.len() >= MAX_GRANTS
    }
}

impl<'a> Pass<'a> {
    pub(super) fn new(ledger: &'a mut Ledger) -> Self {
        let searches =
            FxHashMap::with_capacity_and_hasher(ledger.dirty.workers.len().min(ledger.apps.len()), FxBuildHasher);
        Self { ledger, tally: Tally::default(), searches, growing: Vec::new() }
    }

    pub(super) fn run(&mut self) {
        self.run_until(|_| false);
    }

    /// Stops early once `is_enough`, unless an elastic executor is still growing.
    pub(super) fn run_until(&mut self, is_enough: impl Fn(&Ledger) -> bool) {
        loop {
            let dirty_workers = self.begin_round();
            let is_done = |pass: &Self| pass.tally.is_full() || (pass.growing.is_empty() && is_enough(pass.ledger));
            while !is_done(self) && self.serve_next() {}
            // An ask with a growing executor does not begin to wait for its nodes, so it needs another round.
            let has_grown = self.stop_growth();
            // The round offered each worker to only one of the asks that wait for its rack. Room that is left goes to
            // the others.
            let mut woken = 0;
            for worker in dirty_workers {
                woken += self.wake_asks_near(worker, usize::MAX);
            }
            let ledger = &self.ledger;
            let has_expired = ledger.waits.expired(ledger.now, ledger.grants).is_some();
            if !has_grown && woken == 0 && !has_expired && ledger.dirty.workers.is_empty() {
                break;
            }
        }
    }

    pub(super) fn grants(&self) -> usize {
        self.tally.granted.len()
    }

    /// Whether only a cap on one pass keeps the ask from its room.
    pub(super) fn holds_back(&self, key: AskKey) -> bool {
        let has_room = |worker: &WorkerKey| {
            let host = &self.ledger.workers[*worker];
            host.claimed().room(&host.capacity).covers(&self.ledger[key].shape) && self.ledger.suits(key, *worker)
        };
        self.tally.is_full() || self.tally.throttled.iter().any(has_room)
    }

    /// Lifts this pass's caps. Returns what it granted and, where a cap may have held a grant back, when to go on.
    pub(super) fn close(self) -> (Vec<ExecutorKey>, Option<Timestamp>) {
        let Self { ledger, tally, .. } = self;
        for worker in &tally.throttled {
            ledger.workers.change(*worker, |worker| worker.throttled = false);
            ledger.dirty.workers.push(*worker);
        }
        let pause = if tally.is_full() { Duration::ZERO } else { ledger.options.pass_interval };
        let resume_at = (tally.is_full() || !tally.throttled.is_empty()).then(|| ledger.now + pause);
        (tally.granted, resume_at)
    }

    fn moment(&self) -> Moment {
        Moment { time: self.ledger.now, grants: self.ledger.grants }
    }

    /// Within a round no worker gains room, unless a promise is dropped, which calls for another round.
    /// Returns the workers that were dirty when the round began.
    fn begin_round(&mut self) -> Vec<WorkerKey> {
        self.searches.clear();
        // An elastic executor that a promise has started goes on growing.
        for ask in self.growing.clone() {
            for worker in Vec::from_iter(self.ledger[ask].growing.keys().copied()) {
                self.revisit(ask, worker);
            }
        }
        self.ledger.queues.start_round();
        for ask in mem::take(&mut self.ledger.dirty.asks) {
            self.plan_requests(ask);
        }
        while let Some(ask) = self.ledger.waits.expired(self.ledger.now, self.ledger.grants) {
            self.wake(ask);
        }
        self.start_promises();
        let mut dirty_workers = mem::take(&mut self.ledger.dirty.workers);
        dirty_workers.retain(|worker| self.ledger.workers.contains(*worker));

        for worker in &dirty_workers {
            self.wake_asks_near(*worker, 1);
        }
        dirty_workers
    }

    /// Fixes the size of the elastic executors. Returns whether there were any.
    fn stop_growth(&mut self) -> bool {
        let asks = mem::take(&mut self.growing);
        for ask in &asks {
            self.ledger[*ask].growing.clear();
            self.ledger.refresh(ask.app);
        }
        !asks.is_empty()
    }

    fn plan_requests(&mut self, key: AskKey) {
        let now = self.moment();
        let mut requests = mem::take(&mut self.ledger[key].requests);
        let held_on = |node: &Node| node.location.workers.iter().map(|worker| self.ledger.held_on(key, *worker)).sum();
        requests.plan(self.ledger[key].missing, held_on, now);
        self.ledger[key].requests = requests;
    }

    fn wake(&mut self, ask: AskKey) {
        self.ledger.waits.end(ask);
        self.ledger.refresh(ask.app);
    }

    /// Of the asks that could use the worker's room, wakes those that wait for it, and the `most_of_rack` that have
    /// waited longest for its rack. Returns how many asks it woke.
    fn wake_asks_near(&mut self, key: WorkerKey, most_of_rack: usize) -> usize {
        let (worker, waits) = (&self.ledger.workers[key], &self.ledger.waits);
        if worker.offered.cores == 0 || waits.next_deadline().is_none() {
            return 0;
        }
        let mut of_rack: SmallVec<[_; 16]> = SmallVec::new();
        if let Some(rack) = worker.rack {
            for (ask, wait) in waits.for_site(Site::Rack(rack)) {
                of_rack.push((wait.until, ask));
            }
        }
        of_rack.sort_unstable();
        let fits = |ask: &AskKey| worker.offered.covers(&self.ledger[*ask].shape);
        let of_rack = of_rack.into_iter().map(|(_, ask)| ask).filter(fits).take(most_of_rack);
        let asks: SmallVec<[AskKey; 4]> =
            waits.for_site(Site::Worker(key)).map(|(ask, _)| ask).filter(fits).chain(of_rack).collect();
        for ask in &asks {
            self.wake(*ask);
        }
        asks.len()
    }

    /// Starts the promises whose room is there, oldest first.
    pub(super) fn start_promises(&mut self) {
        while !self.ledger.promises.is_empty() && self.start_some_promises() {}
    }

    /// Returns whether any started or ended, which may have cleared the way for another.
    fn start_some_promises(&mut self) -> bool {
        let before = self.ledger.promises.len();
        let mut promises = mem::take(&mut self.ledger.dirty.promises);
        let (ledger, workers) = (&*self.ledger, &self.ledger.workers);
        for worker in &ledger.dirty.workers {
            if workers.contains(*worker) && workers[*worker].promised.sum().cores > 0 {
                promises.extend(ledger.executors_on(*worker).filter_map(Executor::promise));
            }
        }
        for key in promises {
            let Some(promise) = self.ledger.promises.get(&key) else { continue };
            let (ask, places) = (promise.ask, || promise.places.iter().map(|place| &self.ledger.executors[*place]));
            let obstacle = self.ledger.obstacle(key);
            if matches!(obstacle, Some(Limit::Worker(_))) {
                continue;
            }
            let cores = Amounts::of_cores(places().map(|place| place.amounts.cores).sum());
            let is_throttled = promise.places.len() == 1 && places().any(|it| self.ledger.workers[it.worker].throttled);
            let app = &self.ledger.apps[ask.app];
            if app.kept.cores + cores.cores > app.most_cores() {
                self.ledger.cancel_promise(key);
            } else if obstacle.is_some() || is_throttled || cores.cores > app.cores_left() {
                self.ledger.dirty.promises.insert(key);
            } else {
                self.start_promise(key, ask);
            }
        }
        self.ledger.promises.len() < before
    }

    fn start_promise(&mut self, key: PromiseKey, ask: AskKey) {
        let end_of_turn = self.ledger.now + self.ledger.options.turn;
        let heir = overtaking::heir_of(self.ledger, key);
        let heirs_shape = heir.map(|heir| Arc::clone(&self.ledger[heir].shape));
        let places = self.ledger.take_places(key).into_iter().map(|place| Placement {
            worker: place.worker,
            amounts: heirs_shape.clone().unwrap_or(place.amounts),
            sharing_group: place.sharing_group,
            victim: place.victim.map(|mark| Victim { recall_at: mark.recall_at.and(Some(end_of_turn)), ..mark }),
        });
        self.start_together(heir.unwrap_or(ask), places.collect());
        self.ledger.close_promise(key);
        if heir.is_some() {
            let now = self.ledger.now;
            self.ledger[ask].overtaken.note(now);
            self.ledger.refresh(ask.app);
        }
    }

    /// For room that is not on offer: that of a promise, or of a loan.
    pub(super) fn start_together(&mut self, ask: AskKey, placements: Vec<Placement>) {
        let granted = self.tally.granted.len();
        for placement in placements {
            self.start(ask, placement, None);
        }
        self.throttle_since(granted);
    }

    fn try_gang(&mut self, key: AskKey) -> bool {
        let size = self.ledger[key].gang_missing();
        let is_allowed = self.ledger.allows(key.app, &self.ledger[key].shape.times(size.into()));
        if !is_allowed || self.ledger.room_for(key, size) < size {
            return false;
        }
        // Its promise would go with the first grant, and offer room that the search has passed.
        for promise in self.ledger[key].promises.clone() {
            self.ledger.cancel_promise(promise);
        }
        let granted = self.tally.granted.len();
        self.searches.remove(&key);
        while self.ledger[key].gang_missing() > 0 {
            let worker = Placer::new(self.ledger, key).choose_at_once(self.searches.entry(key).or_default());
            self.start(key, self.offered_on(worker.expect("the gang's room was counted"), key), None);
        }
        self.throttle_since(granted);
        true
    }

    fn offered_on(&self, key: WorkerKey, ask: AskKey) -> Placement {
        let (worker, amounts) = (&self.ledger.workers[key], Arc::clone(&self.ledger[ask].shape));
        let is_shared = amounts.parts().next().is_some();
        let sharing_group = is_shared.then(|| worker.claimed().place(&amounts, &worker.capacity)).flatten().flatten();
        Placement { worker: key, amounts, sharing_group, victim: None }
    }

    fn start(&mut self, key: AskKey, placement: Placement, mention: Option<Mention>) {
        let Placement { worker, amounts, sharing_group, victim } = placement;
        let (id, started) = (self.ledger.apps[key.app].next_executor, self.ledger.now);
        let ask = &mut self.ledger[key];
        if let Some(mention) = mention.or_else(|| ask.requests.mention_of(worker)) {
            ask.requests.meet(mention);
        }
        // The search may have passed over the worker that was avoided.
        if ask.avoid.take().is_some() {
            self.searches.remove(&key);
        }
        let executor =
            Executor { ask: key, worker, amounts, sharing_group, id, started, state: State::Running, victim };
        let executor = self.ledger.grant(executor);
        self.tally.granted.push(executor);
        if self.ledger[key].elastic {
            if self.ledger[key].growing.is_empty() {
                self.growing.push(key);
            }
            self.ledger[key].growing.insert(worker, executor);
            self.ledger.refresh(key.app);
        } else if self.ledger.options.grants_per_pass.is_some() {
            *self.tally.by_worker.entry(worker).or_default() += 1;
        }
        self.revisit(key, worker);
    }

    fn grow(&mut self, key: AskKey, worker: WorkerKey, executor: ExecutorKey) {
        let mut cores = (self.ledger.workers[worker].offered.cores / GROWTH_STEPS).max(1);
        while cores > 1 && !self.ledger.allows(key.app, &Amounts::of_cores(cores)) {
            cores /= 2;
        }
        self.ledger.grow(executor, &Amounts::of_cores(cores));
        self.revisit(key, worker);
    }

    fn revisit(&mut self, key: AskKey, worker: WorkerKey) {
        if self.ledger[key].in_line_for.is_some() {
            Placer::new(self.ledger, key).revisit(self.searches.entry(key).or_default(), worker);
        }
    }

    /// Looks at the workers of the latest grants. A gang calls it only once it is whole, or the cap would split it.
    fn throttle_since(&mut self, granted: usize) {
        let Some(cap) = self.ledger.options.grants_per_pass else { return };
        for executor in &self.tally.granted[granted..] {
            let worker = self.ledger.executors[*executor].worker;
            let is_capped = self.tally.by_worker.get(&worker).is_some_and(|grants| *grants >= cap);
            if is_capped && !self.ledger.workers[worker].throttled {
                self.ledger.workers.change(worker, |worker| worker.throttled = true);
                self.tally.throttled.push(worker);
            }
        }
    }
}

impl Server for Pass<'_> {
    fn ledger(&mut self) -> &mut Ledger {
        self.ledger
    }

    fn could_serve(&self, queue: QueueKey) -> bool {
        let (queue, workers) = (&self.ledger.queues[queue], &self.ledger.workers);
        queue.shapes.keys().any(|shape| queue.admits(shape) && workers.have_room_for(shape))
    }

    fn serve_ask(&mut self, key: AskKey) -> bool {
        let ask = &self.ledger[key];
        let is_possible = |need| self.ledger.workers.have_room_for(need) && self.ledger.allows(key.app, need);
        if !ask.in_line_for.as_ref().is_some_and(is_possible) {
            return false;
        }
        if ask.missing > 0 && ask.gang_missing() > 0 {
            return self.try_gang(key);
        }
        let (now, granted) = (self.moment(), self.tally.granted.len());
        match Placer::new(self.ledger, key).choose(self.searches.entry(key).or_default(), now) {
            Choice::Worker(worker, mention) => match ask.growing.get(&worker) {
                Some(executor) => self.grow(key, worker, *executor),
                None => self.start(key, self.offered_on(worker, key), mention),
            },
            Choice::Wait(wait) => {
                self.ledger.waits.begin(key, wait);
                self.ledger.refresh(key.app);
                return false;
            }
            Choice::Nowhere => return false,
        }
        self.throttle_since(granted);
        true
    }
}
