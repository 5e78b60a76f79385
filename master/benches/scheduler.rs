//! The scheduler's grants a second on a full cluster with churn and locality, at two sizes.
//!
//! `cargo bench -p hearth-master --bench scheduler`
//!
//! Every application wants more than it gets. In each burst some executors end, and one application changes its
//! demand and its preferred nodes. Now and then an application or a worker is replaced. The scheduler's clock moves
//! 10µs for each executor that ends, so that at both sizes its waits and reviews fall as they would at 100,000
//! grants a second. The time measured is that of all calls to the scheduler, and of the bookkeeping here.

use std::fmt::Write;
use std::time::{Duration, Instant};

use fastrand::Rng;
use hearth_common::model::application::{
    ApplicationDescription, Assign, Count, ExecutorDemand, LocalityHints, Profile, Program, Sizing, Workload,
};
use hearth_common::model::executor::{MemoryEnforcement, WorkerInfo};
use hearth_common::model::ids::{AppId, ExecutorId, WorkerId};
use hearth_common::model::resources::Resources;
use hearth_common::model::user::User;
use hearth_common::time::Timestamp;
use hearth_common::transport::address::Address;
use hearth_master::queue_file;
use hearth_master::scheduler::{Decision, Scheduler, SchedulerOptions};

const WORKERS_PER_APP: usize = 10;
const APPS_PER_QUEUE: usize = 10;
const QUEUES_PER_PARENT: usize = 10;
const WORKERS_PER_RACK: usize = 40;
const PREFERRED_NODES: usize = 8;
const ENDS_PER_BURST: u32 = 50;
const BURSTS_PER_NEW_APP: u32 = 20;
const BURSTS_PER_NEW_WORKER: u32 = 100;
const BURSTS_PER_TRIAL: u32 = 4_000;
const TRIALS: usize = 5;
const GB: u64 = 1 << 30;

struct Cluster {
    scheduler: Scheduler,
    owner: User,
    random: Rng,
    now: Timestamp,
    workers: Vec<WorkerId>,
    apps: Vec<(AppId, Resources)>,
    executors: Vec<(AppId, ExecutorId)>,
    serial: u64,
    grants: u64,
}

impl Cluster {
    fn full(workers: usize) -> Self {
        let apps = workers / WORKERS_PER_APP;
        let mut file = String::new();
        for queue in 0..apps / APPS_PER_QUEUE {
            let limit = ["min.cores = 100", "max.cores = '20%'", "policy = 'drf'", ""][queue % 4];
            let header = queue_path(queue).replace('.', ".queues.");
            _ = writeln!(file, "[queues.{header}]\nweight = {}\n{limit}", 1 + queue % 3);
        }
        let queues = queue_file::parse(&file).expect("the queue file is valid").config;
        let mut cluster = Self {
            scheduler: Scheduler::new(SchedulerOptions::default(), queues),
            owner: User::holder_of_secret("owner".parse().unwrap()),
            random: Rng::with_seed(1),
            now: Timestamp::default(),
            workers: Vec::new(),
            apps: Vec::new(),
            executors: Vec::new(),
            serial: 0,
            grants: 0,
        };
        cluster.workers = (0..workers).map(|node| cluster.add_worker(node)).collect();
        cluster.apps = (0..apps).map(|slot| cluster.add_app(slot)).collect();
        cluster.schedule();
        cluster
    }

    fn add_worker(&mut self, node: usize) -> WorkerId {
        self.serial += 1;
        let id: WorkerId = format!("worker-{}", self.serial).parse().expect("it is an id");
        let cores = [16, 32][node % 2];
        self.scheduler.add_worker(&WorkerInfo {
            id: id.clone(),
            node: format!("node-{node}"),
            rack: Some(format!("rack-{}", node / WORKERS_PER_RACK)),
            address: Address { host: format!("host-{node}").into(), port: 1 },
            resources: Resources::new(cores, u64::from(cores) * 4 * GB),
            memory_enforcement: MemoryEnforcement::Watch,
            serves_users: true,
            labels: Default::default(),
        });
        id
    }

    fn add_app(&mut self, slot: usize) -> (AppId, Resources) {
        self.serial += 1;
        let id: AppId = format!("app-{}", self.serial).parse().expect("it is an id");
        let kind = if self.random.u32(..4) == 0 { Workload::AttachedService } else { Workload::AttachedJob };
        let assign = Some(if self.random.u32(..4) == 0 { Assign::Pack } else { Assign::Spread });
        let description = ApplicationDescription { assign, ..ApplicationDescription::new("", kind) };
        self.scheduler.add_application(
            &id,
            &self.owner,
            &queue_path(slot / APPS_PER_QUEUE),
            &description,
            ExecutorId(0),
            self.now,
        );
        let cores = [1, 1, 2, 4][self.random.usize(..4)];
        let app = (id, Resources::new(cores, u64::from(cores) * self.random.u64(1..=5) * GB));
        self.set_demand(&app);
        app
    }

    /// Half of all demands prefer some nodes.
    fn set_demand(&mut self, (id, resources): &(AppId, Resources)) {
        let profile = Profile::new(Sizing::Fixed(resources.clone()), Program::BuiltIn);
        let total = self.random.u32(300..600) / resources.cores;
        let mut demand = ExecutorDemand::new(profile, Count::Exactly(total));
        if self.random.bool() {
            let mut tasks_on_node =
                |_| (format!("node-{}", self.random.usize(..self.workers.len())), self.random.u32(10..60));
            let tasks_by_node = (0..PREFERRED_NODES).map(&mut tasks_on_node).collect();
            demand.hints = LocalityHints { tasks: total, tasks_per_executor: 1, tasks_by_node, wait: None };
        }
        self.scheduler.set_demand(id, &[demand], self.now);
    }

    fn schedule(&mut self) {
        for decision in self.scheduler.schedule(self.now) {
            if let Decision::Grant(grant) = decision {
                self.executors.push((grant.app, grant.executor));
                self.grants += 1;
            }
        }
    }

    fn burst(&mut self, number: u32) {
        for _ in 0..ENDS_PER_BURST.min(self.executors.len() as u32) {
            let (app, executor) = self.executors.swap_remove(self.random.usize(..self.executors.len()));
            self.scheduler.release(&app, executor);
            self.now = self.now + Duration::from_micros(10);
        }
        let slot = self.random.usize(..self.apps.len());
        if number.is_multiple_of(BURSTS_PER_NEW_APP) {
            self.scheduler.remove_application(&self.apps[slot].0);
            self.apps[slot] = self.add_app(slot);
        } else {
            self.set_demand(&self.apps[slot].clone());
        }
        if number.is_multiple_of(BURSTS_PER_NEW_WORKER) {
            let node = self.random.usize(..self.workers.len());
            self.scheduler.remove_worker(&self.workers[node]);
            self.workers[node] = self.add_worker(node);
        }
        self.schedule();
    }

    /// Grants a second.
    fn trial(&mut self) -> f64 {
        let (start, grants) = (Instant::now(), self.grants);
        (0..BURSTS_PER_TRIAL).for_each(|number| self.burst(number));
        (self.grants - grants) as f64 / start.elapsed().as_secs_f64()
    }

    fn report(&self, mut rates: Vec<f64>) -> f64 {
        self.scheduler.check_invariants();
        rates.sort_by(f64::total_cmp);
        let (workers, apps, rate) = (self.workers.len(), self.apps.len(), rates[TRIALS / 2]);
        let queues = self.scheduler.queues();
        let used: u32 = queues.iter().filter(|queue| queue.open).map(|queue| queue.used.cores).sum();
        let in_use = 100.0 * f64::from(used) / f64::from(queues[0].max.cores);
        println!(
            "{workers:>6} workers, {apps:>5} applications, {:>4} queues: {rate:>7.0} grants a second \
             (median of {TRIALS}, from {:.0} to {:.0}; {in_use:.0}% of cores in use)",
            apps / APPS_PER_QUEUE,
            rates[0],
            rates[TRIALS - 1],
        );
        rate
    }
}

fn queue_path(queue: usize) -> String {
    format!("group{}.team{queue}", queue / QUEUES_PER_PARENT)
}

fn main() {
    let (mut small, mut large) = (Cluster::full(1_000), Cluster::full(10_000));
    let warm_up = [&mut small, &mut large];
    warm_up.into_iter().for_each(|cluster| _ = cluster.trial());
    // The sizes alternate, so that other load on the machine falls on both.
    let (small_rates, large_rates) = (0..TRIALS).map(|_| (small.trial(), large.trial())).unzip();
    let (small_rate, large_rate) = (small.report(small_rates), large.report(large_rates));
    println!("a grant costs {:.2} times as much at ten times the size", small_rate / large_rate);
}
