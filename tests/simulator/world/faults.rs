//! What goes wrong. Each fault heals by itself, some within a lease and some long after.

use std::collections::BTreeSet;
use std::time::Duration;

use hearth_common::model::application::Outcome;
use hearth_common::protocol::call;
use hearth_worker::decider::WorkerDecider;

use super::worker::KILLED;
use super::{STORM, World};
use crate::kernel::{Host, Pid};
use crate::names::node_name;

const LONGEST_FAULT: Duration = Duration::from_secs(90);
const MAX_FAULTS: u32 = 16;

/// Each takes how long it lasts.
type Fault = (&'static str, fn(&mut World, Duration));

const FAULTS: [Fault; 20] = [
    ("the master crashes", World::crash_master),
    ("the leader is deposed", |world, duration| world.next_election = Some(duration)),
    ("the master's disk fills", |world, duration| world.store.full_until = world.kernel.now + duration),
    ("the master's store takes nothing", |world, duration| world.store.broken_until = world.kernel.now + duration),
    ("a worker crashes", |world, _| world.with_any_worker(World::end_worker)),
    ("a machine loses power", World::cut_power),
    ("a worker gets TERM", World::terminate_worker),
    ("a worker restarts in place", World::restart_any_worker),
    ("an executor or a driver is killed", World::kill_process),
    ("a driver or a client is killed", World::kill_driver),
    ("a driver or a client is suspended", World::suspend_driver),
    ("a process freezes", World::freeze_process),
    ("a machine freezes", World::freeze_machine),
    ("a host is cut off", |world, duration| _ = world.isolate_any_host(duration)),
    ("one direction of a link is cut", World::cut_link),
    ("a connection is reset", |world, _| world.kernel.reset_any_connection()),
    ("the network is slow", World::slow_down),
    ("a node is drained", World::drain),
    ("an executor is killed by hand", World::kill_executor_by_hand),
    ("an application is killed by hand", World::kill_application),
];

impl World {
    /// Each run draws from a few kinds of fault, since many of one kind reach states that a mixture does not.
    pub(super) fn plan_faults(&mut self) {
        let kinds = self.kernel.rng.usize(1..=FAULTS.len());
        let kinds = self.kernel.rng.choose_multiple(FAULTS, kinds);
        for _ in 0..self.kernel.rng.u32(1..=MAX_FAULTS) {
            let (name, strike) = *self.kernel.rng.choice(&kinds).unwrap();
            let duration = self.kernel.some_time(LONGEST_FAULT).max(self.kernel.some_time(LONGEST_FAULT));
            let delay = self.kernel.some_time(STORM).max(self.kernel.some_time(STORM));
            self.kernel.after(delay, self.user, move |world| {
                world.trace(format_args!("FAULT: {name}, for {duration:.1?}"));
                strike(world, duration);
            });
        }
    }

    fn pick<T: std::fmt::Debug>(&mut self, candidates: Vec<T>) -> Option<T> {
        let picked = self.kernel.rng.choice(candidates);
        self.trace(format_args!("FAULT strikes {picked:?}"));
        picked
    }

    fn with_any_worker(&mut self, strike: impl FnOnce(&mut Self, Pid)) {
        if let Some(worker) = self.pick(self.workers.keys().copied().collect()) {
            strike(self, worker);
        }
    }

    fn hosts(&self) -> Vec<Host> {
        (0..self.cores.len()).map(Host::Node).chain([Host::Master, Host::Laptop]).collect()
    }

    fn clients_and_children(&self) -> impl Iterator<Item = Pid> {
        let children = self.workers.values().flat_map(|worker| worker.children.values().map(|(child, _)| *child));
        BTreeSet::from_iter(children.chain(self.drivers.keys().copied())).into_iter()
    }

    fn crash_master(&mut self, duration: Duration) {
        if let Some(master) = self.master.take() {
            self.kernel.kill(master.pid);
            self.kernel.after(duration, self.user, Self::start_master);
        }
    }

    fn cut_power(&mut self, duration: Duration) {
        match self.isolate_any_host(duration) {
            Host::Master => self.crash_master(duration),
            host => self.kernel.listener(host).into_iter().for_each(|worker| self.end_worker(worker)),
        }
    }

    fn terminate_worker(&mut self, _: Duration) {
        self.with_any_worker(|world, worker| {
            world.kernel.soon(worker, move |world| world.in_worker(worker, WorkerDecider::handle_leave));
        });
    }

    fn restart_any_worker(&mut self, _: Duration) {
        self.with_any_worker(|world, worker| world.kernel.soon(worker, move |world| world.restart_worker(worker)));
    }

    fn kill_process(&mut self, _: Duration) {
        if let Some(pid) = self.pick(self.clients_and_children().collect()) {
            self.end_process(pid, KILLED);
        }
    }

    fn kill_driver(&mut self, _: Duration) {
        if let Some(pid) = self.pick(self.drivers.keys().copied().collect()) {
            self.end_process(pid, KILLED);
        }
    }

    fn suspend_driver(&mut self, duration: Duration) {
        if let Some(pid) = self.pick(self.drivers.keys().copied().collect()) {
            self.kernel.freeze(pid, duration);
        }
    }

    fn freeze_process(&mut self, duration: Duration) {
        let daemons = self.workers.keys().copied().chain(self.master.as_ref().map(|master| master.pid));
        if let Some(pid) = self.pick(self.clients_and_children().chain(daemons).collect()) {
            self.kernel.freeze(pid, duration);
        }
    }

    fn freeze_machine(&mut self, duration: Duration) {
        self.with_any_worker(|world, worker| {
            let children = world.workers[&worker].children.values().map(|(child, _)| *child);
            children.chain([worker]).for_each(|pid| world.kernel.freeze(pid, duration));
        });
    }

    fn isolate_any_host(&mut self, duration: Duration) -> Host {
        let host = self.pick(self.hosts()).unwrap();
        for other in self.hosts() {
            self.kernel.cut(host, other, duration);
            self.kernel.cut(other, host, duration);
        }
        host
    }

    fn cut_link(&mut self, duration: Duration) {
        let (from, to) = (self.pick(self.hosts()).unwrap(), self.pick(self.hosts()).unwrap());
        self.kernel.cut(from, to, duration);
    }

    fn slow_down(&mut self, duration: Duration) {
        self.kernel.max_latency = Duration::from_secs(3);
        self.kernel.after(duration, self.user, |world| world.kernel.max_latency = Duration::from_millis(2));
    }

    fn drain(&mut self, duration: Duration) {
        let node = node_name(self.kernel.rng.usize(..self.cores.len()));
        let deadline = self.kernel.rng.bool().then_some(duration / 2);
        self.request(call::drain(&node, deadline));
        self.undrain_in(duration, node);
    }

    /// Repeated, since the master may be down, or lose the request in a crash.
    fn undrain_in(&mut self, delay: Duration, node: String) {
        self.kernel.after(delay, self.user, |world| {
            world.request(call::undrain(&node));
            if world.elapsed() < STORM + 2 * LONGEST_FAULT {
                world.undrain_in(LONGEST_FAULT / 3, node);
            }
        });
    }

    fn kill_executor_by_hand(&mut self, _: Duration) {
        let live = self.store.executors.iter().filter(|(_, record)| record.end.is_none());
        if let Some((app, executor)) = self.pick(live.map(|(key, _)| key.clone()).collect()) {
            self.request(call::kill_executors(&app, vec![executor], true));
        }
    }

    fn kill_application(&mut self, _: Duration) {
        if let Some(app) = self.pick(self.store.applications.keys().map(ToString::to_string).collect()) {
            self.request(call::end(app, Outcome::Killed));
        }
    }
}
