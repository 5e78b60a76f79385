//! The workers, indexed by room, name, rack and size.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Index;
use std::sync::Arc;
use std::{iter, mem};

use hearth_common::model::constraints::Constraints;
use hearth_common::model::executor::WorkerInfo;
use hearth_common::model::ids::WorkerId;
use slab::Slab;

use super::amounts::Amounts;
use super::app::Ask;
use super::keys::{RackKey, WorkerKey};
use super::room_index::{Room, RoomIndex};
use super::worker::Worker;

#[derive(Debug, Default)]
pub(super) struct Workers {
    table: Slab<Worker>,
    by_id: HashMap<WorkerId, WorkerKey>,
    by_name: HashMap<Arc<str>, Vec<WorkerKey>>,
    racks: Slab<Rack>,
    rack_keys: HashMap<String, RackKey>,
    /// How many workers there are of each capacity, among those that serve users and among the others.
    sizes: BTreeMap<(Amounts, bool), u32>,
    rooms: RoomIndex,
    /// A copy of each worker's room, small enough to stay in the processor's cache, so that a search need not touch
    /// the workers that it rules out.
    room_by_key: Vec<Room>,
    total: Amounts,
    /// The part of the total that is not draining.
    active: Amounts,
}

#[derive(Debug, Default)]
struct Rack {
    members: BTreeSet<WorkerKey>,
    rooms: RoomIndex,
}

/// What the workers could hold of one shape of executor if they were idle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Hosting {
    pub executors: u128,
    pub workers: u128,
    /// The cores of the largest worker that could host such an executor.
    pub most_cores: u128,
}

impl Hosting {
    fn add(&mut self, executors: u128, workers: u128, most_cores: u128) {
        self.executors += executors;
        self.workers += workers;
        self.most_cores = self.most_cores.max(most_cores);
    }
}

impl Workers {
    pub(super) fn add(&mut self, info: &WorkerInfo) -> WorkerKey {
        let new_rack = || RackKey::new(self.racks.insert(Rack::default()));
        let rack = info.rack.clone().map(|name| *self.rack_keys.entry(name).or_insert_with(new_rack));
        let key = WorkerKey::new(self.table.insert(Worker::new(info, rack)));
        let worker = &self.table[key];
        self.by_id.insert(worker.id.clone(), key);
        for name in worker.names() {
            self.by_name.entry(name.clone()).or_default().push(key);
        }
        if let Some(rack) = rack {
            self.racks[rack].members.insert(key);
        }
        *self.sizes.entry((worker.capacity.clone(), worker.serves_users)).or_default() += 1;
        self.total += &worker.capacity;
        self.active += &worker.capacity;
        if key.position() == self.room_by_key.len() {
            self.room_by_key.push(Room::of(key, worker));
        } else {
            self.room_by_key[key.position()] = Room::of(key, worker);
        }
        // The empty edit enters the worker's room in the indexes.
        self.change(key, |_| {});
        key
    }

    pub(super) fn remove(&mut self, key: WorkerKey) {
        self.set_draining(key, true);
        let worker = self.table.remove(key.position());
        self.by_id.remove(&worker.id);
        for name in worker.names() {
            let namesakes = self.by_name.get_mut(name).expect("a worker is indexed by its names");
            namesakes.retain(|other| *other != key);
            if namesakes.is_empty() {
                self.by_name.remove(name);
            }
        }
        if let Some(rack) = worker.rack {
            self.racks[rack].members.remove(&key);
            if self.racks[rack].members.is_empty() {
                self.racks.remove(rack.position());
                self.rack_keys.retain(|_, other| *other != rack);
            }
        }
        let size = (worker.capacity.clone(), worker.serves_users);
        let alike = self.sizes.get_mut(&size).expect("a worker is counted by its size");
        *alike -= 1;
        if *alike == 0 {
            self.sizes.remove(&size);
        }
        self.total -= &worker.capacity;
    }

    pub(super) fn set_draining(&mut self, key: WorkerKey, draining: bool) {
        match (self.table[key].draining, draining) {
            (false, true) => self.active -= &self.table[key].capacity,
            (true, false) => self.active += &self.table[key].capacity,
            _ => {}
        }
        self.change(key, |worker| worker.draining = draining);
    }

    /// Edits a worker, and brings its offer and the indexes up to date.
    pub(super) fn change<T>(&mut self, key: WorkerKey, edit: impl FnOnce(&mut Worker) -> T) -> T {
        let worker = &mut self.table[key];
        let result = edit(worker);
        let offered = worker.room_to_offer();
        if offered == worker.offered {
            return result;
        }
        let old_offer = mem::replace(&mut worker.offered, offered);
        let room = Room::of(key, worker);
        let old_room = mem::replace(&mut self.room_by_key[key.position()], room);
        for rooms in iter::once(&mut self.rooms).chain(worker.rack.map(|rack| &mut self.racks[rack].rooms)) {
            rooms.remove(old_room, &old_offer);
            rooms.insert(room, &worker.offered);
        }
        result
    }

    pub(super) fn key(&self, id: &WorkerId) -> Option<WorkerKey> {
        self.by_id.get(id).copied()
    }

    pub(super) fn contains(&self, key: WorkerKey) -> bool {
        self.table.contains(key.position())
    }

    pub(super) fn count(&self) -> usize {
        self.table.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (WorkerKey, &Worker)> {
        self.table.iter().map(|(key, worker)| (WorkerKey::new(key), worker))
    }

    /// Every worker once, starting at a place that depends on `offset`.
    pub(super) fn rotated(&self, offset: usize) -> impl Iterator<Item = WorkerKey> {
        let end = self.table.iter().next_back().map_or(0, |(last, _)| last + 1);
        let start = offset.checked_rem(end).unwrap_or(0);
        (start..end).chain(0..start).map(WorkerKey::new).filter(|key| self.contains(*key))
    }

    /// The workers of a node, or those that advertise a host.
    pub(super) fn named(&self, name: &str) -> &[WorkerKey] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    pub(super) fn in_rack(&self, rack: RackKey) -> impl Iterator<Item = WorkerKey> {
        self.racks[rack].members.iter().copied()
    }

    /// The workers that offer `need`, roomiest first, starting behind `after`.
    pub(super) fn offering(&self, need: &Amounts, after: Option<Room>) -> impl Iterator<Item = Room> {
        self.rooms.fitting(need, after).filter(|room| self.offers_named(room.worker, need))
    }

    pub(super) fn offering_in_rack(&self, rack: RackKey, need: &Amounts) -> impl Iterator<Item = Room> {
        self.racks[rack].rooms.fitting(need, None).filter(|room| self.offers_named(room.worker, need))
    }

    pub(super) fn room(&self, worker: WorkerKey) -> Room {
        self.room_by_key[worker.position()]
    }

    pub(super) fn offers(&self, worker: WorkerKey, need: &Amounts) -> bool {
        self.room(worker).covers(need) && self.offers_named(worker, need)
    }

    fn offers_named(&self, worker: WorkerKey, need: &Amounts) -> bool {
        if need.named.is_empty() {
            return true;
        }
        let worker = &self.table[worker];
        worker.offered.covers_named(need) && worker.claimed().place(need, &worker.capacity).is_some()
    }

    pub(super) fn have_room_for(&self, need: &Amounts) -> bool {
        self.offering(need, None).next().is_some()
    }

    pub(super) fn hosting(&self, ask: &Ask, per_node: Option<u32>) -> Hosting {
        let (shape, constraints) = (&*ask.shape, &ask.constraints);
        if per_node.is_none() && *constraints == Constraints::default() {
            return self.hosting_by_size(shape, ask.is_privileged);
        }
        let mut by_node: HashMap<&str, Hosting> = HashMap::new();
        let could_host =
            |it: &Worker| it.capacity.covers(shape) && it.meets(constraints) && it.serves(ask.is_privileged);
        for (_, worker) in self.iter().filter(|(_, worker)| could_host(worker)) {
            by_node.entry(&worker.node).or_default().add(worker.capacity.fits(shape), 1, worker.capacity.cores);
        }
        let (mut hosting, most) = (Hosting::default(), per_node.map_or(u128::MAX, u128::from));
        for node in by_node.values() {
            hosting.add(node.executors.min(most), node.workers.min(most), node.most_cores);
        }
        hosting
    }

    pub(super) fn hosting_by_size(&self, shape: &Amounts, is_privileged: bool) -> Hosting {
        let mut hosting = Hosting::default();
        let serving = self.sizes.iter().filter(|((_, serves_users), _)| *serves_users || is_privileged);
        for ((capacity, _), alike) in serving.filter(|((capacity, _), _)| capacity.covers(shape)) {
            hosting.add(capacity.fits(shape) * u128::from(*alike), (*alike).into(), capacity.cores);
        }
        hosting
    }

    pub(super) fn sizes(&self) -> impl Iterator<Item = &Amounts> {
        self.sizes.keys().map(|(capacity, _)| capacity)
    }

    pub(super) fn all_serve_users(&self) -> bool {
        self.sizes.keys().all(|(_, serves_users)| *serves_users)
    }

    pub(super) fn total(&self) -> &Amounts {
        &self.total
    }

    pub(super) fn active(&self) -> &Amounts {
        &self.active
    }

    pub(super) fn check_invariants(&self) {
        let mut rooms = RoomIndex::default();
        let (mut total, mut active) = (Amounts::default(), Amounts::default());
        for (key, worker) in self.iter() {
            assert_eq!(self.key(&worker.id), Some(key));
            assert_eq!(worker.offered, worker.room_to_offer());
            assert_eq!(self.room(key), Room::of(key, worker));
            assert!(worker.names().all(|name| self.named(name).contains(&key)));
            assert!(!worker.throttled);
            assert!(worker.promised.sum().cores == 0 || !worker.draining);
            rooms.insert(self.room(key), &worker.offered);
            total += &worker.capacity;
            if !worker.draining {
                active += &worker.capacity;
            }
        }
        assert_eq!((&rooms, &total, &active), (&self.rooms, &self.total, &self.active));
        for (_, rack) in &self.racks {
            let mut rooms = RoomIndex::default();
            for key in &rack.members {
                rooms.insert(self.room(*key), &self[*key].offered);
            }
            assert_eq!(rooms, rack.rooms);
        }
        assert_eq!(self.sizes.values().sum::<u32>() as usize, self.count());
    }
}

impl Index<WorkerKey> for Workers {
    type Output = Worker;

    fn index(&self, key: WorkerKey) -> &Worker {
        &self.table[key]
    }
}
