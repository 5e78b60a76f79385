//! One run: its machines, its processes, and the loop that steps them.

mod driver;
mod executor;
mod faults;
mod master;
mod runs;
mod service;
mod store;
mod user;
mod worker;

use std::collections::BTreeMap;
use std::fmt::Arguments;
use std::time::Duration;

use hearth_common::time::Timestamp;

use self::driver::DriverProcess;
use self::executor::ExecutorProcess;
use self::master::MasterProcess;
pub(crate) use self::runs::Runs;
use self::service::Service;
use self::store::Store;
use self::worker::WorkerProcess;
use crate::job::Job;
use crate::kernel::{Host, Kernel, Pid};

/// Faults begin within this time of the start, and each heals by itself.
const STORM: Duration = Duration::from_secs(60);
/// Far more than any job needs on a healthy cluster.
const TIME_LIMIT: Duration = Duration::from_secs(1_800);
/// So many steps at one instant mean that a decider spins.
const MAX_STEPS_AT_ONCE: u32 = 10_000;

pub(crate) struct World {
    kernel: Kernel<Self>,
    /// The person who submits, steers and resumes, and the source of all faults. Never frozen or killed.
    user: Pid,
    /// By node.
    cores: Vec<u32>,
    store: Store,
    master: Option<MasterProcess>,
    /// How long it takes. While it is set, the leader is deposed with its next write.
    next_election: Option<Duration>,
    workers: BTreeMap<Pid, WorkerProcess>,
    executors: BTreeMap<Pid, ExecutorProcess>,
    drivers: BTreeMap<Pid, DriverProcess>,
    jobs: Vec<Job>,
    services: Vec<Service>,
    is_settled: bool,
    start: Timestamp,
    is_traced: bool,
}

impl AsMut<Kernel<Self>> for World {
    fn as_mut(&mut self) -> &mut Kernel<Self> {
        &mut self.kernel
    }
}

impl World {
    pub(crate) fn new(seed: u64, is_traced: bool) -> Self {
        let mut kernel = Kernel::new(seed);
        let nodes = kernel.rng.usize(2..=4);
        Self {
            user: kernel.spawn(Host::Laptop),
            cores: (0..nodes).map(|_| kernel.rng.u32(2..=3)).collect(),
            store: Store::new(),
            master: None,
            next_election: None,
            workers: BTreeMap::new(),
            executors: BTreeMap::new(),
            drivers: BTreeMap::new(),
            jobs: Vec::new(),
            services: Vec::new(),
            is_settled: false,
            start: kernel.now,
            is_traced,
            kernel,
        }
    }

    /// Returns the number of steps and the time of the last, which tell one run from another.
    pub(crate) fn run(mut self) -> (u64, Timestamp) {
        self.start_master();
        (0..self.cores.len()).for_each(|node| self.start_worker(node));
        self.plan_submissions();
        self.plan_services();
        self.plan_faults();

        let (mut steps, mut steps_at_once) = (0, 0);
        while !self.is_settled {
            let before = self.kernel.now;
            let (pid, action) = self.kernel.next().expect("the user always looks again");
            action(&mut self);
            self.step_master(pid);
            self.step_worker(pid);
            self.step_executor(pid);
            self.step_driver(pid);

            (steps, steps_at_once) = (steps + 1, if self.kernel.now == before { steps_at_once + 1 } else { 0 });
            assert!(steps_at_once < MAX_STEPS_AT_ONCE, "{pid:?} spins");
            assert!(self.elapsed() < TIME_LIMIT, "it never settled: {}", self.unsettled().unwrap_or_default());
        }
        (steps, self.kernel.now)
    }

    fn elapsed(&self) -> Duration {
        self.kernel.now.since(self.start)
    }

    fn trace(&self, what: Arguments<'_>) {
        if self.is_traced {
            println!("{:9.4} {what}", self.elapsed().as_secs_f64());
        }
    }
}
