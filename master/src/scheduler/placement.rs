//! Which worker gets an ask's next grant: a node that a request names, then such a node's rack, then any worker.
//! Spread or pack chooses among equals.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;
use std::time::Duration;

use hearth_common::application::Assign;

use super::app::{App, Ask};
use super::keys::{AskKey, WorkerKey};
use super::ledger::Ledger;
use super::requests::{Batch, Mention, Moment};
use super::room_index::Room;
use super::waits::{Site, Wait};

#[derive(Debug)]
pub(super) enum Choice {
    /// With the request that this meets, if it is one that names nodes.
    Worker(WorkerKey, Option<Mention>),
    /// Its requests hold out for workers that have no room now.
    Wait(Wait),
    Nowhere,
}

/// The least is the best: by the cores that the application has there, then by room.
type Preference = (i128, Room);

/// How far one ask's search has come in this round, so that all its grants together look at each worker once.
#[derive(Debug, Default)]
pub(super) struct Search {
    /// The last worker taken from the index of room.
    after: Option<Room>,
    /// Workers on which the application has cores. Their preferences may be out of date.
    familiar: BinaryHeap<Reverse<Preference>>,
    has_begun: bool,
}

pub(super) struct Placer<'a> {
    ledger: &'a Ledger,
    app: &'a App,
    ask: &'a Ask,
    /// Whether limits allow another executor. An elastic one may be able to grow even so.
    may_start: bool,
    avoided: Option<WorkerKey>,
}

impl<'a> Placer<'a> {
    pub(super) fn new(ledger: &'a Ledger, key: AskKey) -> Self {
        let ask = &ledger[key];
        Self {
            ledger,
            app: &ledger.apps[key.app],
            ask,
            may_start: ask.missing > 0 && ledger.allows(key.app, &ask.shape),
            avoided: ask.avoid.as_ref().and_then(|worker| ledger.workers.key(worker)),
        }
    }

    pub(super) fn choose(&self, search: &mut Search, now: Moment) -> Choice {
        if !self.may_start {
            return self.grow(search);
        }
        if let Some((worker, mention)) = self.on_named_node() {
            return Choice::Worker(worker, Some(mention));
        }
        let mut wait = Wait { sites: Vec::new(), until: now.time + Duration::MAX, until_grants: u64::MAX };
        let mut impatient = None;
        for (index, batch) in self.ask.requests.batches().iter().enumerate() {
            match self.relax(index, batch, now, &mut wait) {
                Some(Relaxed::InRack(worker, mention)) => return Choice::Worker(worker, Some(mention)),
                Some(Relaxed::Anywhere) => impatient = impatient.or(Some(Mention { batch: index, position: 0 })),
                None => {}
            }
        }
        let has_unlocated = self.ask.missing > self.ask.requests.count();
        if !has_unlocated && impatient.is_none() {
            return if self.ask.growing.is_empty() { Choice::Wait(wait) } else { self.grow(search) };
        }
        let worker = self.anywhere(search).or(self.avoided.filter(|worker| self.has_room(*worker)));
        worker.map_or(Choice::Nowhere, |worker| Choice::Worker(worker, impatient.filter(|_| !has_unlocated)))
    }

    /// For a gang, which cannot wait for each of its members' nodes in turn.
    pub(super) fn choose_at_once(&self, search: &mut Search) -> Option<WorkerKey> {
        let named = self.on_named_node().map(|(worker, _)| worker);
        let new = || self.ledger.workers.offering(&self.ask.shape, None).find(|room| self.has_room(room.worker));
        named
            .or_else(|| if self.ask.elastic { None } else { self.anywhere(search) })
            .or_else(|| new().map(|room| room.worker))
    }

    /// Tells the search of a grant on `worker`.
    pub(super) fn revisit(&self, search: &mut Search, worker: WorkerKey) {
        search.familiar.push(Reverse(self.preference(worker)));
    }

    fn preference(&self, worker: WorkerKey) -> Preference {
        let held = self.app.cores_on.get(&worker).map_or(0, |cores| *cores as i128);
        let room = Room::new(worker, &self.ledger.workers[worker].offered);
        (if self.app.assign == Assign::Pack { -held } else { held }, room)
    }

    fn has_room(&self, key: WorkerKey) -> bool {
        let worker = &self.ledger.workers[key];
        worker.offered.covers(&self.ask.shape) && self.ask.suits(key, worker)
    }

    fn can_start_on(&self, worker: WorkerKey) -> bool {
        Some(worker) != self.avoided && self.has_room(worker)
    }

    fn can_grow_on(&self, worker: WorkerKey) -> bool {
        self.ask.growing.contains_key(&worker) && self.ledger.workers[worker].offered.cores > 0
    }

    fn is_worth_waiting_for(&self, worker: WorkerKey) -> bool {
        Some(worker) != self.avoided && self.ask.suits(worker, &self.ledger.workers[worker])
    }

    fn on_named_node(&self) -> Option<(WorkerKey, Mention)> {
        let named =
            self.ask.requests.mentions().flat_map(|(mention, node)| {
                self.ledger.workers.named(node).iter().map(move |worker| (*worker, mention))
            });
        named.filter(|(worker, _)| self.can_start_on(*worker)).min_by_key(|(worker, _)| self.preference(*worker))
    }

    /// What a batch whose nodes have no room settles for by now. While it holds out, that is added to `wait`.
    fn relax(&self, index: usize, batch: &Batch, now: Moment, wait: &mut Wait) -> Option<Relaxed> {
        let workers = &self.ledger.workers;
        let named = || batch.nodes.iter().flat_map(|node| workers.named(node)).copied();
        let mut holds_out = |levels: u32, racks: &BTreeMap<&Arc<str>, usize>| {
            let until = self.end_of_wait(batch.since, levels);
            let is_waiting = now.time < until.time && now.grants < until.grants;
            if is_waiting {
                wait.sites.extend(named().map(Site::Worker));
                wait.sites.extend(racks.keys().map(|rack| Site::Rack(Arc::clone(rack))));
                (wait.until, wait.until_grants) = (wait.until.min(until.time), wait.until_grants.min(until.grants));
            }
            is_waiting
        };
        let node_levels = u32::from(named().any(|worker| self.is_worth_waiting_for(worker)));
        if holds_out(node_levels, &BTreeMap::new()) {
            return None;
        }
        let mut racks = BTreeMap::new();
        for (position, node) in batch.nodes.iter().enumerate() {
            for rack in workers.named(node).iter().filter_map(|worker| workers[*worker].rack.as_ref()) {
                racks.entry(rack).or_insert(position);
            }
        }
        let nearby = racks.iter().flat_map(|(rack, position)| {
            workers.rack(rack).with_room.iter().map(|worker| (*worker, Mention { batch: index, position: *position }))
        });
        let nearby = nearby.filter(|(worker, _)| self.can_start_on(*worker));
        if let Some((worker, mention)) = nearby.min_by_key(|(worker, _)| self.preference(*worker)) {
            return Some(Relaxed::InRack(worker, mention));
        }
        let mut members = racks.keys().flat_map(|rack| &workers.rack(rack).members);
        let rack_levels = u32::from(members.any(|worker| self.is_worth_waiting_for(*worker)));
        (!holds_out(node_levels + rack_levels, &racks)).then_some(Relaxed::Anywhere)
    }

    fn end_of_wait(&self, since: Moment, levels: u32) -> Moment {
        let options = &self.ledger.options;
        let each = self.ask.hints.wait.unwrap_or(options.placement_wait.0);
        let chances = |threshold: f64| (threshold * self.ledger.workers.count() as f64).ceil() as u64;
        let grants = options.placement_threshold.map(|threshold| since.grants + chances(threshold) * u64::from(levels));
        Moment { time: since.time + each.saturating_mul(levels), grants: grants.unwrap_or(u64::MAX) }
    }

    fn grow(&self, search: &mut Search) -> Choice {
        let worker = self.best_familiar(search, |worker| self.can_grow_on(worker));
        worker.map_or(Choice::Nowhere, |worker| Choice::Worker(worker, None))
    }

    fn anywhere(&self, search: &mut Search) -> Option<WorkerKey> {
        let is_usable = |worker| self.can_grow_on(worker) || self.can_start_on(worker);
        match self.app.assign {
            Assign::Spread => self.roomiest_stranger(search).or_else(|| self.best_familiar(search, is_usable)),
            Assign::Pack => {
                if !std::mem::replace(&mut search.has_begun, true) {
                    let own = self.app.cores_on.keys().copied().filter(|worker| is_usable(*worker));
                    search.familiar.extend(own.map(|worker| Reverse(self.preference(worker))));
                }
                self.best_familiar(search, is_usable).or_else(|| self.roomiest_stranger(search))
            }
        }
    }

    /// The best worker on which the application has nothing. The familiar ones met on the way are noted.
    fn roomiest_stranger(&self, search: &mut Search) -> Option<WorkerKey> {
        for room in self.ledger.workers.offering(&self.ask.shape, search.after) {
            search.after = Some(room);
            if !self.can_start_on(room.worker) {
                continue;
            }
            if !self.app.cores_on.contains_key(&room.worker) {
                return Some(room.worker);
            }
            self.revisit(search, room.worker);
        }
        // Another profile may have made a worker familiar since a packing search began.
        (self.app.assign == Assign::Pack).then(|| self.best_familiar(search, |worker| self.can_start_on(worker)))?
    }

    fn best_familiar(&self, search: &mut Search, is_usable: impl Fn(WorkerKey) -> bool) -> Option<WorkerKey> {
        while let Some(Reverse(noted)) = search.familiar.pop() {
            let worker = noted.1.worker;
            if is_usable(worker) {
                if self.preference(worker) <= noted {
                    return Some(worker);
                }
                self.revisit(search, worker);
            }
        }
        None
    }
}

enum Relaxed {
    InRack(WorkerKey, Mention),
    Anywhere,
}
