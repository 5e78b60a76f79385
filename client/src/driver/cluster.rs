//! The workers as a driver knows them, their nodes and racks, and the nodes that it keeps away from.

use std::collections::{BTreeMap, BTreeSet};

use hearth_common::executor::WorkerInfo;
use hearth_common::ids::WorkerId;
use hearth_common::protocol::Member;
use hearth_common::resources::Resources;
use hearth_common::task::Holder;
use hearth_common::time::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct NodeKey(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RackKey(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct WorkerKey(u32);

#[derive(Debug, Default)]
pub(super) struct Cluster {
    /// Lost ones stay, as attempts and blocks still name them.
    workers: Vec<Worker>,
    nodes: Vec<Node>,
    live: BTreeMap<WorkerId, WorkerKey>,
    node_keys: BTreeMap<String, NodeKey>,
    rack_keys: BTreeMap<String, RackKey>,
    /// Until when.
    excluded: BTreeMap<NodeKey, Timestamp>,
}

#[derive(Debug)]
pub(super) struct Worker {
    pub info: WorkerInfo,
    pub node: NodeKey,
    pub is_lost: bool,
    pub is_draining: bool,
    /// Executors in a row that ran there and could not be reached.
    pub unreachable: u32,
}

#[derive(Debug)]
pub(super) struct Node {
    pub name: String,
    pub rack: Option<RackKey>,
    /// Those that are not lost.
    pub workers: BTreeSet<WorkerKey>,
    /// Tasks that failed here and then succeeded elsewhere.
    pub strikes: u32,
}

impl Cluster {
    pub(super) fn worker(&self, key: WorkerKey) -> &Worker {
        &self.workers[key.0 as usize]
    }

    pub(super) fn worker_mut(&mut self, key: WorkerKey) -> &mut Worker {
        &mut self.workers[key.0 as usize]
    }

    pub(super) fn node(&self, key: NodeKey) -> &Node {
        &self.nodes[key.0 as usize]
    }

    pub(super) fn node_mut(&mut self, key: NodeKey) -> &mut Node {
        &mut self.nodes[key.0 as usize]
    }

    pub(super) fn find(&self, id: &WorkerId) -> Option<WorkerKey> {
        self.live.get(id).copied()
    }

    pub(super) fn live_ids(&self) -> impl Iterator<Item = &WorkerId> {
        self.live.keys()
    }

    pub(super) fn holder(&self, key: WorkerKey) -> Holder {
        let info = &self.worker(key).info;
        Holder { worker: info.id.clone(), address: info.address.clone() }
    }

    /// The live workers of the node of that name.
    pub(super) fn holders_on(&self, node: &str) -> impl Iterator<Item = Holder> {
        let workers = self.node_keys.get(node).into_iter().flat_map(|key| &self.node(*key).workers);
        workers.map(|worker| self.holder(*worker))
    }

    /// A name gets a key even while no worker has it, since one may join.
    pub(super) fn node_key(&mut self, name: &str) -> NodeKey {
        if let Some(key) = self.node_keys.get(name) {
            return *key;
        }
        let key = NodeKey(self.nodes.len() as u32);
        self.nodes.push(Node { name: name.to_owned(), rack: None, workers: BTreeSet::new(), strikes: 0 });
        self.node_keys.insert(name.to_owned(), key);
        key
    }

    pub(super) fn update(&mut self, Member { worker: info, draining }: Member) -> WorkerKey {
        if let Some(key) = self.find(&info.id) {
            self.worker_mut(key).is_draining = draining;
            return key;
        }
        let (key, node) = (WorkerKey(self.workers.len() as u32), self.node_key(&info.node));
        let next_rack = RackKey(self.rack_keys.len() as u32);
        let rack = info.rack.clone().map(|rack| *self.rack_keys.entry(rack).or_insert(next_rack));
        self.node_mut(node).rack = rack;
        self.node_mut(node).workers.insert(key);
        // A restarted worker has often been mended.
        self.excluded.remove(&node);
        self.live.insert(info.id.clone(), key);
        self.workers.push(Worker { info, node, is_lost: false, is_draining: draining, unreachable: 0 });
        key
    }

    pub(super) fn remove(&mut self, id: &WorkerId) -> Option<WorkerKey> {
        let key = self.live.remove(id)?;
        self.worker_mut(key).is_lost = true;
        self.node_mut(self.worker(key).node).workers.remove(&key);
        Some(key)
    }

    pub(super) fn takes_work(&self, key: WorkerKey) -> bool {
        let worker = self.worker(key);
        !worker.is_lost && !worker.is_draining && !self.excluded.contains_key(&worker.node)
    }

    /// Whether a new executor of this size could be used on that node.
    pub(super) fn can_host(&self, node: NodeKey, executor: &Resources) -> bool {
        self.node(node).workers.iter().any(|key| self.worker_can_host(*key, executor))
    }

    pub(super) fn can_host_outside(&self, avoided: &[NodeKey], executor: &Resources) -> bool {
        self.live.values().any(|key| !avoided.contains(&self.worker(*key).node) && self.worker_can_host(*key, executor))
    }

    fn worker_can_host(&self, key: WorkerKey, executor: &Resources) -> bool {
        self.takes_work(key) && self.worker(key).info.resources.covers(executor)
    }

    pub(super) fn excluded(&self) -> impl Iterator<Item = NodeKey> {
        self.excluded.keys().copied()
    }

    /// Whether the node was not excluded already.
    pub(super) fn exclude(&mut self, node: NodeKey, until: Timestamp) -> bool {
        self.node_mut(node).strikes = 0;
        self.excluded.insert(node, until).is_none()
    }

    pub(super) fn lift_exclusions(&mut self) {
        self.excluded.clear();
    }

    /// Returns when the next one runs out.
    pub(super) fn expire_exclusions(&mut self, now: Timestamp) -> Option<Timestamp> {
        self.excluded.retain(|_, until| now < *until);
        self.excluded.values().min().copied()
    }
}
