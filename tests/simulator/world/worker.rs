//! A worker: its decider, the blocks on its disk, and the processes beneath it.

use std::collections::BTreeMap;
use std::time::Duration;

use hearth_common::access::Ownership;
use hearth_common::model::executor::{ExitCause, ExitStatus, MemoryEnforcement, WorkerInfo};
use hearth_common::model::ids::{AppId, ExecutorId, WorkerId};
use hearth_common::model::resources::Resources;
use hearth_common::model::task::{BlockId, BlockKind};
use hearth_common::protocol::session::Frame;
use hearth_common::protocol::{ExecutorToDriver, WorkerToMaster};
use hearth_common::time::Timestamp;
use hearth_common::transport::address::Address;
use hearth_worker::decider::{Effect, Launch, ProcessId, ResourceIds, Role, Settings, WorkerDecider};

use super::World;
use crate::kernel::{Host, Pid, Socket};
use crate::names::{node_name, peer_id};

pub(super) const KILL_GRACE: Duration = Duration::from_secs(5);
pub(super) const KILLED: ExitCause = ExitCause::Crashed { status: ExitStatus::Signal(9), stderr_tail: String::new() };
/// How long a worker that has exited may stay away.
const LONGEST_ABSENCE: Duration = Duration::from_secs(40);

pub(super) struct WorkerProcess {
    pub id: WorkerId,
    pub node: usize,
    pub decider: WorkerDecider,
    pub children: BTreeMap<ProcessId, (Pid, Resources)>,
    pub blocks: BTreeMap<(AppId, BlockId), u64>,
    pub farewells: BTreeMap<(AppId, ExecutorId), Vec<Frame<ExecutorToDriver>>>,
    master: Option<Socket>,
}

impl World {
    pub(super) fn start_worker(&mut self, node: usize) {
        let pid = self.kernel.spawn(Host::Node(node));
        self.kernel.listen(pid);
        let id: WorkerId = format!("n{node}-{}", pid.0).parse().unwrap();
        let decider = WorkerDecider::new(self.worker_settings(&id, node));
        let (children, blocks, farewells) = Default::default();
        self.workers.insert(pid, WorkerProcess { id, node, decider, children, blocks, farewells, master: None });
    }

    fn worker_settings(&self, id: &WorkerId, node: usize) -> Settings {
        let worker = WorkerInfo {
            id: id.clone(),
            node: node_name(node),
            rack: Some(format!("r{}", node % 2)),
            address: Address { host: node_name(node).into(), port: node as u16 },
            resources: Resources::new(self.cores[node], 1 << 30),
            memory_enforcement: MemoryEnforcement::Watch,
            serves_users: true,
            labels: Default::default(),
        };
        Settings {
            worker,
            resource_ids: ResourceIds::new(),
            kill_grace: KILL_GRACE,
            drain_deadline: Duration::from_secs(10),
            reconnect_interval: Duration::from_secs(2),
        }
    }

    /// Its processes and blocks stay, and its connections go. One that is dialling is left alone, since the answer
    /// would reach the next program.
    pub(super) fn restart_worker(&mut self, pid: Pid) {
        let (worker, now) = (&self.workers[&pid], self.kernel.now);
        let (Some(socket), Ok(handover)) = (worker.master, worker.decider.hand_over(now)) else { return };
        let decider = WorkerDecider::take_over(self.worker_settings(&worker.id, worker.node), handover, now).unwrap();
        let worker = self.workers.get_mut(&pid).unwrap();
        (worker.decider, worker.master) = (decider, None);
        self.kernel.close(socket);
        self.kernel.reset_connections_through(pid);
    }

    /// All beneath it die with it. Another starts in its place.
    pub(super) fn end_worker(&mut self, pid: Pid) {
        let worker = self.workers.remove(&pid).unwrap();
        self.kernel.kill(pid);
        worker.children.into_values().for_each(|(child, _)| self.remove_process(child));
        let absence = self.kernel.some_time(LONGEST_ABSENCE);
        self.kernel.after(absence, self.user, move |world| world.start_worker(worker.node));
    }

    /// Ends an executor or a driver, and tells its worker if it has one.
    pub(super) fn end_process(&mut self, pid: Pid, cause: ExitCause) {
        self.remove_process(pid);
        for (&parent, worker) in &mut self.workers {
            if let Some((id, _)) = worker.children.extract_if(.., |_, (child, _)| *child == pid).next() {
                return self.kernel.soon(parent, move |world| {
                    world.in_worker(parent, |decider, now| decider.handle_ended(&id, cause, Duration::ZERO, now));
                });
            }
        }
    }

    fn remove_process(&mut self, pid: Pid) {
        self.kernel.kill(pid);
        self.executors.remove(&pid);
        self.drivers.remove(&pid);
    }

    pub(super) fn in_worker(&mut self, pid: Pid, handle: impl FnOnce(&mut WorkerDecider, Timestamp)) {
        handle(&mut self.workers.get_mut(&pid).unwrap().decider, self.kernel.now);
    }

    pub(super) fn step_worker(&mut self, pid: Pid) {
        let Some(WorkerProcess { decider, .. }) = self.workers.get_mut(&pid) else { return };
        if decider.next_deadline().is_some_and(|deadline| deadline <= self.kernel.now) {
            decider.handle_timeout(self.kernel.now);
        }
        decider.check_invariants();
        self.kernel.wake_by(pid, decider.next_deadline());
        while let Some(effect) = self.workers.get_mut(&pid).and_then(|worker| worker.decider.poll_effect()) {
            self.carry_out_for_worker(pid, effect);
        }
    }

    fn carry_out_for_worker(&mut self, pid: Pid, effect: Effect) {
        if effect != Effect::Send(WorkerToMaster::Heartbeat) {
            self.trace(format_args!("worker {}: {effect:?}", self.workers[&pid].id));
        }
        let worker = self.workers.get_mut(&pid).unwrap();
        match effect {
            Effect::Dial => self.dial_master_for_worker(pid),
            Effect::HangUp => worker.master.take().into_iter().for_each(|socket| self.kernel.close(socket)),
            Effect::Send(message) => {
                let Some(socket) = worker.master else { return };
                self.kernel.send(socket, move |world| {
                    let now = world.kernel.now;
                    world.master_decider().handle_worker(peer_id(socket), message, now);
                });
            }
            Effect::Launch(launch) => self.launch(pid, *launch),
            Effect::Terminate(id) => {
                let Some(&(child, _)) = worker.children.get(&id) else { return };
                self.kernel.soon(child, move |world| match world.executors.get_mut(&child) {
                    Some(process) => {
                        process.is_terminated = true;
                        process.executor.handle_terminate(world.kernel.now);
                    }
                    None => world.end_process(child, KILLED),
                });
            }
            Effect::Kill(id) => {
                let Some(&(child, _)) = worker.children.get(&id) else { return };
                self.end_process(child, KILLED);
            }
            Effect::Download(tenant) => {
                let delay = self.kernel.some_time(Duration::from_secs(5));
                self.kernel.after(delay, pid, move |world| {
                    world.in_worker(pid, |decider, now| decider.handle_downloaded(&tenant.ownership.app, Ok(()), now));
                });
            }
            Effect::Delete(Ownership { app, .. }) => {
                worker.blocks.retain(|(owner, _), _| *owner != app);
                worker.farewells.retain(|(owner, _), _| *owner != app);
            }
            Effect::WarnService { .. } | Effect::WarnTasks { .. } => unreachable!("no simulated job has a signal"),
            Effect::InspectBlocks => {
                let holds_any = worker.blocks.keys().any(|(_, block)| block.kind != BlockKind::Stderr);
                self.kernel.soon(pid, move |world| {
                    world.in_worker(pid, |decider, now| decider.handle_blocks_inspected(holds_any, now));
                });
            }
            Effect::Exit(outcome) => {
                assert_eq!(outcome, Ok(()), "the master refused a worker");
                assert!(worker.children.is_empty(), "a worker left its processes behind");
                self.end_worker(pid);
            }
        }
    }

    fn dial_master_for_worker(&mut self, pid: Pid) {
        self.kernel.dial(pid, Host::Master, move |world, master| {
            if master.is_err() {
                return world.in_worker(pid, WorkerDecider::handle_disconnected);
            }
            let socket = world.connect_to_master(pid);
            world.kernel.on_close(socket, move |world| {
                if world.workers.get_mut(&pid).unwrap().master.take_if(|current| *current == socket).is_some() {
                    world.in_worker(pid, WorkerDecider::handle_disconnected);
                }
            });
            world.workers.get_mut(&pid).unwrap().master = Some(socket);
            world.in_worker(pid, WorkerDecider::handle_connected);
        });
    }

    fn launch(&mut self, pid: Pid, launch: Launch) {
        let child = self.kernel.spawn(self.kernel.host(pid));
        match launch.id.role {
            Role::Executor(_) if self.service_of(&launch.id.app).is_some() => {
                self.start_service_executor(child, &launch.id.app);
            }
            Role::Executor(executor) => self.start_executor(child, pid, executor, &launch),
            Role::Driver(epoch) => self.start_detached_driver(child, &launch.id.app, epoch),
        }
        let worker = self.workers.get_mut(&pid).unwrap();
        worker.children.insert(launch.id.clone(), (child, launch.resources));
        let used: u32 = worker.children.values().map(|(_, resources)| resources.cores).sum();
        assert!(used <= self.cores[worker.node], "{} is overcommitted", worker.id);
        self.kernel.after(Duration::ZERO, pid, move |world| {
            world.in_worker(pid, |decider, now| decider.handle_started(&launch.id, child.0, now));
        });
    }
}
