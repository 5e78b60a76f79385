//! The master: its decider, and a real store in memory that outlives it.

use std::collections::BTreeMap;

use hearth_common::address::Address;
use hearth_common::ids::{AppId, ExecutorId, WorkerId};
use hearth_common::protocol::{Answer, MasterToClient, MasterToWorker, Redial, Refusal, Request};
use hearth_master::cluster::{Cluster, ClusterOptions, Effect, Identity, PeerId, Ticket};
use hearth_master::queue_file;
use hearth_master::records::{ApplicationRecord, Changes, ExecutorRecord};
use hearth_master::scheduler::{Scheduler, SchedulerOptions};
use hearth_master::store::Database;

use super::World;
use crate::kernel::{DialError, Host, Pid, Socket};
use crate::names::{host_at, peer_id};

const QUEUE_FILE: &str = "[queues.urgent]\nweight = 3\nmin = { cores = 2 }\npreempt_after = '3s'";

type OnAnswer = Box<dyn FnOnce(&mut World, Result<Answer, Refusal>)>;

pub(super) struct MasterProcess {
    pub pid: Pid,
    cluster: Cluster,
    /// Who is at the other end of each connection.
    peers: BTreeMap<PeerId, Pid>,
    askers: BTreeMap<Ticket, OnAnswer>,
}

pub(super) struct Store {
    database: Database,
    /// Copies of what is stored, to hold acknowledgements against.
    pub applications: BTreeMap<AppId, ApplicationRecord>,
    pub executors: BTreeMap<(AppId, ExecutorId), ExecutorRecord>,
}

impl Store {
    pub(super) fn new() -> Self {
        Self { database: Database::in_memory().unwrap(), applications: BTreeMap::new(), executors: BTreeMap::new() }
    }

    fn apply(&mut self, changes: &Changes) {
        self.database.apply(changes).unwrap();
        let applications = changes.applications.values().flatten();
        self.applications.extend(applications.map(|record| (record.id.clone(), record.clone())));
        self.executors.extend(changes.executors.clone());
    }

    fn check_order(&self, order: &MasterToWorker) {
        let stored = |app: &AppId, executor: ExecutorId| self.executors.get(&(app.clone(), executor));
        let is_stored = match order {
            MasterToWorker::LaunchExecutor(launch) => stored(&launch.app, launch.executor).is_some(),
            MasterToWorker::ExecutorEndStored { app, executor } => {
                stored(app, *executor).is_none_or(|record| record.end.is_some())
            }
            MasterToWorker::LaunchDriver { app, epoch } => self.applications[app].epoch >= *epoch,
            _ => true,
        };
        assert!(is_stored, "the master sent {order:?} before storing it");
    }
}

impl World {
    pub(super) fn start_master(&mut self) {
        let pid = self.kernel.spawn(Host::Master);
        self.kernel.listen(pid);
        let address = Address { host: "master".into(), port: 1 };
        let identity = Identity { address, web: None, salt: self.kernel.rng.u32(..) };
        let scheduler = Scheduler::new(SchedulerOptions::default(), queue_file::parse(QUEUE_FILE).unwrap().config);
        // A storm may kill any number of executors in a row, and that must not excuse a failed job.
        let options = ClusterOptions { max_executor_failures: u32::MAX, ..ClusterOptions::default() };
        let snapshot = self.store.database.snapshot().unwrap();
        let mut cluster = Cluster::new(options, identity, scheduler, snapshot, self.kernel.now);
        cluster.call_workers();
        self.master = Some(MasterProcess { pid, cluster, peers: BTreeMap::new(), askers: BTreeMap::new() });
    }

    /// For an action that runs in the master, which is therefore alive.
    pub(super) fn cluster(&mut self) -> &mut Cluster {
        &mut self.master.as_mut().unwrap().cluster
    }

    /// Returns the dialler's socket.
    pub(super) fn connect_to_master(&mut self, pid: Pid) -> Socket {
        let master = self.master.as_mut().unwrap();
        let socket = self.kernel.connect(pid, master.pid, None);
        master.peers.insert(peer_id(socket), pid);
        self.kernel.on_close(socket.peer(), move |world| world.cluster().handle_disconnect(peer_id(socket)));
        socket
    }

    /// Call it in the master. `on_answer` runs there too.
    pub(super) fn ask(
        &mut self,
        request: Request,
        on_answer: impl FnOnce(&mut World, Result<Answer, Refusal>) + 'static,
    ) {
        let (ticket, master) = (Ticket(self.kernel.unique()), self.master.as_mut().unwrap());
        master.askers.insert(ticket, Box::new(on_answer));
        master.cluster.handle_request(ticket, request, self.kernel.now);
    }

    pub(super) fn step_master(&mut self, pid: Pid) {
        let Some(master) = self.master.as_mut().filter(|master| master.pid == pid) else { return };
        master.cluster.advance(self.kernel.now);
        master.cluster.check_invariants();
        self.kernel.wake_by(pid, master.cluster.next_deadline());
        while let Some(effect) = self.cluster().poll_effect() {
            self.carry_out_for_master(pid, effect);
        }
    }

    fn carry_out_for_master(&mut self, pid: Pid, effect: Effect) {
        use Effect::{ToClient, ToWorker};
        if !matches!(effect, ToWorker(_, MasterToWorker::Heartbeat) | ToClient(_, MasterToClient::Heartbeat)) {
            self.trace(format_args!("master: {effect:?}"));
        }
        let master = self.master.as_mut().unwrap();
        match effect {
            ToWorker(peer, order) => {
                self.store.check_order(&order);
                let worker = master.peers[&peer];
                self.kernel.send(Socket(peer.0), move |world| {
                    world.in_worker(worker, |decider, now| decider.handle_message(order, now));
                });
            }
            ToClient(peer, message) => {
                let client = master.peers[&peer];
                self.check_acknowledgement(client, &message);
                self.kernel.send(Socket(peer.0), move |world| {
                    world.in_driver(client, |driver, now| driver.handle_master_message(message, now));
                });
            }
            Effect::Close(peer) => {
                self.kernel.close(Socket(peer.0));
                self.kernel.soon(pid, move |world| world.cluster().handle_disconnect(peer));
            }
            Effect::Answer(ticket, answer) => {
                let on_answer = master.askers.remove(&ticket).expect("one answer each");
                self.kernel.soon(pid, |world| on_answer(world, answer));
            }
            Effect::Redial(worker, address) => self.redial(pid, worker, &address),
            // In two steps, so that a crash can fall between the commit and the master's hearing of it.
            Effect::Store(changes) => self.kernel.soon(pid, move |world| {
                world.store.apply(&changes);
                world.kernel.soon(pid, move |world| world.cluster().handle_stored(&changes));
            }),
            Effect::Read(read, query) => self.kernel.soon(pid, move |world| {
                let (found, now) = (world.store.database.read(&query).unwrap(), world.kernel.now);
                world.cluster().handle_read(read, Ok(found), now);
            }),
            Effect::Discard(_) => {}
        }
    }

    fn redial(&mut self, pid: Pid, worker: WorkerId, address: &Address) {
        self.kernel.dial(pid, host_at(address), move |world, listener| {
            let found = match listener {
                Ok(listener) => Redial::Answered(world.workers[&listener].id.clone()),
                Err(DialError::Refused) => Redial::Refused,
                Err(DialError::TimedOut) => Redial::Silent,
            };
            let now = world.kernel.now;
            world.cluster().handle_redial(&worker, found, now);
        });
    }

    /// Nothing that is acknowledged may be lost, so it must be in the store already.
    fn check_acknowledgement(&self, client: Pid, message: &MasterToClient) {
        let identity = self.drivers.get(&client).and_then(|process| process.driver.identity());
        let stored = identity.and_then(|(app, epoch)| self.store.applications.get(app).filter(|it| it.epoch == *epoch));
        let is_stored = match message {
            MasterToClient::RegisteredApplication(it) => self.store.applications.contains_key(&it.app),
            MasterToClient::EventsStored { count } => stored.is_none_or(|record| record.events >= *count),
            MasterToClient::ApplicationRemoved(_) => stored.is_none_or(|record| record.end.is_some()),
            _ => true,
        };
        assert!(is_stored, "the master sent {message:?} before storing it");
    }
}
