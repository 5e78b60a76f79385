//! What a pass of the scheduler costs with 1,000 jobs waiting, with 10,000, and with 10,000 of 20 users.
//!
//! `cargo bench -p hearth-master --bench backlog`
//!
//! The jobs have 48 sizes and any time limit, and wait in ten queues of a full cluster. Before each pass a job ends and
//! a second goes by, so each pass is also a review. A job that starts is followed by another of its size and queue.
//! Otherwise the short backlog would run out of small jobs, and the two clusters would differ in what they run.

use std::collections::HashMap;
use std::fmt::Write;
use std::time::{Duration, Instant};

use fastrand::Rng;
use hearth_common::model::application::{
    ApplicationDescription, Count, ExecutorDemand, Profile, Program, Sizing, Workload,
};
use hearth_common::model::executor::{MemoryEnforcement, WorkerInfo};
use hearth_common::model::ids::{AppId, ExecutorId};
use hearth_common::model::resources::Resources;
use hearth_common::model::user::User;
use hearth_common::time::Timestamp;
use hearth_common::transport::address::Address;
use hearth_master::queue_file;
use hearth_master::scheduler::{Decision, Scheduler, SchedulerOptions};

const WORKERS: usize = 100;
const QUEUES: usize = 10;
const PASSES_PER_TRIAL: u32 = 1_000;
const TRIALS: usize = 5;
const GB: u64 = 1 << 30;

struct Cluster {
    scheduler: Scheduler,
    users: Vec<User>,
    random: Rng,
    now: Timestamp,
    submitted: usize,
    /// The queue and the size of each.
    waiting: HashMap<AppId, (String, Resources)>,
    running: Vec<AppId>,
}

impl Cluster {
    fn new(backlog: usize, users: usize) -> Self {
        let mut file = String::new();
        (0..QUEUES).for_each(|queue| _ = writeln!(file, "[queues.team{queue}]"));
        let queues = queue_file::parse(&file).expect("the queue file is valid").config;
        let mut scheduler = Scheduler::new(SchedulerOptions::default(), queues);
        for number in 0..WORKERS {
            scheduler.add_worker(&WorkerInfo {
                id: format!("worker-{number}").parse().expect("it is an id"),
                node: format!("node-{number}"),
                rack: None,
                address: Address { host: format!("host-{number}").into(), port: 1 },
                resources: Resources::new(16, 64 * GB),
                memory_enforcement: MemoryEnforcement::Watch,
                serves_users: true,
                labels: Default::default(),
            });
        }
        let (now, submitted, waiting, running) = Default::default();
        let user = |number| User::holder_of_secret(format!("user{number}").parse().expect("it is a name"));
        let users = (0..users).map(user).collect();
        let mut cluster = Self { scheduler, users, random: Rng::with_seed(1), now, submitted, waiting, running };
        for _ in 0..backlog {
            let queue = format!("team{}", cluster.random.usize(..QUEUES));
            let size = Resources::new(cluster.random.u32(1..=12), GB << cluster.random.u32(1..=4));
            cluster.submit(queue, size);
        }
        cluster
    }

    fn submit(&mut self, queue: String, size: Resources) {
        self.submitted += 1;
        let id: AppId = format!("app-{}", self.submitted).parse().expect("it is an id");
        let mut description = ApplicationDescription::new("", Workload::AttachedJob);
        description.time_limit = Some(Duration::from_mins(self.random.u64(60..1440)));

        let owner = &self.users[self.submitted % self.users.len()];
        self.scheduler.add_application(&id, owner, &queue, &description, ExecutorId(0), self.now);

        let profile = Profile::new(Sizing::Fixed(size.clone()), Program::BuiltIn);
        self.scheduler.set_demand(&id, &[ExecutorDemand::new(profile, Count::Exactly(1))], self.now);
        self.waiting.insert(id, (queue, size));
    }

    fn pass(&mut self) {
        if !self.running.is_empty() {
            let app = self.running.swap_remove(self.random.usize(..self.running.len()));
            self.scheduler.remove_application(&app);
            self.scheduler.release(&app, ExecutorId(0));
        }
        self.now = self.now + Duration::from_secs(1);
        for decision in self.scheduler.schedule(self.now) {
            if let Decision::Grant(grant) = decision {
                let (queue, size) = self.waiting.remove(&grant.app).expect("a job is granted once");
                self.running.push(grant.app);
                self.submit(queue, size);
            }
        }
    }

    /// The microseconds of one pass.
    fn trial(&mut self) -> f64 {
        let start = Instant::now();
        (0..PASSES_PER_TRIAL).for_each(|_| self.pass());
        start.elapsed().as_secs_f64() * 1e6 / f64::from(PASSES_PER_TRIAL)
    }

    fn report(&self, mut costs: Vec<f64>) {
        self.scheduler.check_invariants();
        costs.sort_by(f64::total_cmp);
        let (cost, running) = (costs[TRIALS / 2], self.running.len());
        println!(
            "{:>6} jobs of {} users wait, {running} run: {cost:.0} microseconds a pass (median of {TRIALS})",
            self.waiting.len(),
            self.users.len()
        );
    }
}

fn main() {
    let mut clusters = [(1_000, 1), (10_000, 1), (10_000, 20)].map(|(backlog, users)| Cluster::new(backlog, users));
    for cluster in &mut clusters {
        cluster.trial();
    }
    // The clusters alternate, so that other load on the machine falls on all.
    let trials = Vec::from_iter((0..TRIALS).map(|_| clusters.each_mut().map(Cluster::trial)));
    for (index, cluster) in clusters.iter().enumerate() {
        cluster.report(trials.iter().map(|costs| costs[index]).collect());
    }
}
