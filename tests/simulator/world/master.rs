//! The master: its decider, and its connections.

use std::collections::BTreeMap;
use std::time::Duration;

use hearth_common::access::credential::Authority;
use hearth_common::access::secret::Secret;
use hearth_common::model::ids::{Epoch, RequestId, WorkerId};
use hearth_common::protocol::{Answer, Envelope, MasterToClient, MasterToWorker, Redial, Refusal, Request};
use hearth_common::transport::address::Address;
use hearth_master::decider::{Effect, Identity, MasterDecider, PeerId, Settings, Ticket};
use hearth_master::queue_file;
use hearth_master::records::Batch;
use hearth_master::scheduler::{Scheduler, SchedulerOptions};

use super::{TIME_LIMIT, World};
use crate::kernel::{DialError, Host, Pid, Socket};
use crate::names::{CAPPED_QUEUE, CAPPED_QUEUE_CORES, host_at, owner, peer_id};

type OnAnswer = Box<dyn FnOnce(&mut World, Result<Answer, Refusal>)>;

/// What the masters' log says to a leader that is being deposed. Otherwise it says that the batch is committed.
#[derive(Clone, Copy, Debug)]
enum LastAnswer {
    NotTheLeader,
    /// The next leader finds out.
    Unknown {
        is_committed: bool,
    },
}

pub(super) struct MasterProcess {
    pub pid: Pid,
    decider: MasterDecider,
    /// Who is at the other end of each connection.
    peers: BTreeMap<PeerId, Pid>,
    /// The job and the epoch of each that is a driver.
    drivers: BTreeMap<PeerId, (usize, Epoch)>,
    askers: BTreeMap<Ticket, (Envelope, OnAnswer)>,
}

impl World {
    pub(super) fn start_master(&mut self) {
        let pid = self.kernel.spawn(Host::Master);
        self.kernel.listen(pid);
        let address = Address { host: "master".into(), port: 1 };
        let authority = Authority::new(&Secret::from_text("the secret of the simulator").unwrap());
        let identity = Identity { address, web: None, salt: self.kernel.rng.u32(..), authority };
        let queues = format!(
            "[queues.urgent]\nweight = 3\nmin = {{ cores = 2 }}\npreempt_after = '3s'\n\
             [queues.{CAPPED_QUEUE}]\nmax = {{ cores = {CAPPED_QUEUE_CORES} }}"
        );
        let scheduler = Scheduler::new(SchedulerOptions::default(), queue_file::parse(&queues).unwrap().config);
        // A storm may kill any number of executors in a row, and that must not excuse a failed job.
        let max_executor_failures = u32::MAX;
        // A client that dies behind a partition passes for a suspended one, and its job must end within the run.
        let client_patience = TIME_LIMIT / 3;
        let settings = Settings { max_executor_failures, client_patience, ..Settings::default() };
        let snapshot = self.store.database.snapshot().unwrap();
        let mut decider = MasterDecider::new(settings, identity, scheduler, snapshot, self.kernel.now);
        decider.call_workers();
        let (peers, drivers, askers) = Default::default();
        self.master = Some(MasterProcess { pid, decider, peers, drivers, askers });
    }

    /// For an action that runs in the master, which is therefore alive.
    pub(super) fn master_decider(&mut self) -> &mut MasterDecider {
        &mut self.master.as_mut().unwrap().decider
    }

    /// Returns the dialler's socket.
    pub(super) fn connect_to_master(&mut self, pid: Pid) -> Socket {
        let master = self.master.as_mut().unwrap();
        let socket = self.kernel.connect(pid, master.pid, None);
        master.peers.insert(peer_id(socket), pid);
        if let Some(process) = self.drivers.get(&pid) {
            let epoch = process.driver.identity().map_or(Epoch(0), |(_, epoch)| *epoch);
            master.drivers.insert(peer_id(socket), (process.job, epoch));
        }
        self.kernel.on_close(socket.peer(), move |world| world.disconnect_from_master(peer_id(socket)));
        socket
    }

    fn disconnect_from_master(&mut self, peer: PeerId) {
        let now = self.kernel.now;
        self.master_decider().handle_disconnect(peer, now);
    }

    /// Call it in the master. `on_answer` runs there too.
    pub(super) fn ask(
        &mut self,
        envelope: Envelope,
        on_answer: impl FnOnce(&mut World, Result<Answer, Refusal>) + 'static,
    ) {
        let (ticket, master) = (Ticket(self.kernel.unique()), self.master.as_mut().unwrap());
        master.askers.insert(ticket, (envelope.clone(), Box::new(on_answer)));
        master.decider.handle_request(ticket, owner(), envelope, self.kernel.now);
    }

    /// With an id that the seed decides.
    pub(super) fn envelope(&mut self, request: impl Into<Request>) -> Envelope {
        Envelope { id: Some(RequestId(self.kernel.rng.u128(..).to_le_bytes())), request: request.into() }
    }

    /// Drops the decider with all that it holds back. After `election` another starts from the log, and is asked
    /// again whatever the last had not answered.
    fn depose_master(&mut self, batch: Box<Batch>, election: Duration) {
        use LastAnswer::{NotTheLeader, Unknown};
        let answers = [NotTheLeader, Unknown { is_committed: false }, Unknown { is_committed: true }];
        let (answer, deposed) = (self.kernel.rng.choice(answers).unwrap(), self.master.take().unwrap());
        self.trace(format_args!("the log answers {answer:?}"));
        if self.kernel.rng.bool() {
            self.kernel.kill(deposed.pid);
        } else {
            // Its peers hear nothing until a standby tells them of the next leader.
            self.kernel.stop_listening(deposed.pid);
            self.kernel.freeze(deposed.pid, 2 * election + Duration::from_secs(1));
        }
        self.kernel.after(election, self.user, move |world| {
            world.kernel.kill(deposed.pid);
            if let Unknown { is_committed: true } = answer {
                world.store.write(batch, world.kernel.now);
            }
            world.start_master();
            let successor = world.master.as_ref().unwrap().pid;
            for (envelope, on_answer) in deposed.askers.into_values() {
                world.kernel.soon(successor, |world| world.ask(envelope, on_answer));
            }
        });
    }

    pub(super) fn step_master(&mut self, pid: Pid) {
        let Some(master) = self.master.as_mut().filter(|master| master.pid == pid) else { return };
        master.decider.advance(self.kernel.now);
        master.decider.check_invariants();
        self.kernel.wake_by(pid, master.decider.next_deadline());
        while let Some(effect) = self.master_decider().poll_effect() {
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
                let (client, (job, epoch)) = (master.peers[&peer], master.drivers[&peer]);
                self.store.check_acknowledgement(job, epoch, &message);
                // If the worker came back while the store took nothing, its loss never reaches the store.
                if let MasterToClient::WorkerRemoved(worker) = &message {
                    self.store.lost_workers.insert(worker.clone());
                }
                self.kernel.send(Socket(peer.0), move |world| {
                    world.in_driver(client, |driver, now| driver.handle_master_message(message, now));
                });
            }
            Effect::Close(peer) => {
                self.kernel.close(Socket(peer.0));
                self.kernel.soon(pid, move |world| world.disconnect_from_master(peer));
            }
            Effect::Answer(ticket, answer) => {
                let (_, on_answer) = master.askers.remove(&ticket).expect("one answer each");
                self.kernel.soon(pid, |world| on_answer(world, answer));
            }
            Effect::Redial(worker, address) => self.redial(pid, worker, &address),
            Effect::Store(batch) if self.next_election.is_some() => self.kernel.soon(pid, |world| {
                let election = world.next_election.take().unwrap_or_default();
                world.depose_master(batch, election);
            }),
            // In two steps, so that a crash can fall between the commit and the master's hearing of it.
            Effect::Store(batch) => self.kernel.soon(pid, move |world| {
                let written = world.store.write(batch, world.kernel.now);
                world.kernel.soon(pid, move |world| {
                    let now = world.kernel.now;
                    world.master_decider().handle_written(written, now);
                });
            }),
            Effect::Read(read, query) => self.kernel.soon(pid, move |world| {
                let (found, now) = (world.store.database.read(&query).unwrap(), world.kernel.now);
                world.master_decider().handle_read(read, Ok(found), now);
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
            world.master_decider().handle_redial(&worker, found, now);
        });
    }
}
