//! A scheduler with a clock, and a record of what it has decided. Its invariants are checked after every pass.

use std::collections::BTreeMap;
use std::time::Duration;

use hearth_common::model::application::{ApplicationDescription, ExecutorDemand, Profile, Program, Sizing, Workload};
use hearth_common::model::executor::{MemoryEnforcement, WorkerInfo};
use hearth_common::model::giving_back::Quota;
use hearth_common::model::ids::{AppId, ExecutorId, WorkerId};
use hearth_common::model::quantity::Quantity;
use hearth_common::model::resources::Resources;
use hearth_common::model::user::{Role, User};
use hearth_common::time::Timestamp;
use hearth_common::transport::address::Address;

use crate::queue_file;
use crate::scheduler::{Decision, Grant, Scheduler, SchedulerOptions};

pub(super) const ALL: u32 = u32::MAX;
pub(super) const GB: u64 = 1 << 30;

pub(super) struct Rig {
    pub scheduler: Scheduler,
    pub now: Timestamp,
    /// The executors that have not been released, oldest first.
    pub live: Vec<Grant>,
    /// Each victim, with the time of its kill.
    pub preempted: Vec<(Grant, Timestamp)>,
    pub allowances: BTreeMap<AppId, Vec<Quota>>,
    pub grants: usize,
    workers: usize,
}

pub(super) fn app(name: &str) -> AppId {
    name.parse().unwrap()
}

/// Whose applications are where a test has only one user.
pub(super) fn owner() -> User {
    User::holder_of_secret("owner".parse().unwrap())
}

/// "loader", or with groups, "loader data ops".
pub(super) fn user(words: &str) -> User {
    let mut names = words.split(' ').map(|name| name.parse().unwrap());
    let user = User::new(names.next().unwrap(), Role::User);
    User { groups: names.collect(), ..user }
}

pub(super) fn worker(number: usize) -> WorkerId {
    format!("w{number}").parse().unwrap()
}

pub(super) fn cores(cores: u32) -> Resources {
    Resources::new(cores, 0)
}

pub(super) fn with_gpus(cores: u32, gpus: u32) -> Resources {
    Resources { named: [("gpu".to_owned(), gpus.into())].into(), ..Resources::new(cores, 0) }
}

pub(super) fn with_part_of_a_gpu(cores: u32, thousandths: u64) -> Resources {
    Resources {
        named: [("gpu".to_owned(), Quantity::from_thousandths(thousandths))].into(),
        ..Resources::new(cores, 0)
    }
}

pub(super) fn want(resources: Resources, total: u32) -> ExecutorDemand {
    ExecutorDemand::new(Profile::new(Sizing::Fixed(resources), Program::BuiltIn), total.into())
}

pub(super) fn elastic(memory: u64, total: u32) -> ExecutorDemand {
    ExecutorDemand::new(Profile::new(Sizing::new(None, memory, [].into()), Program::BuiltIn), total.into())
}

pub(super) fn gang(resources: Resources, size: u32) -> ExecutorDemand {
    ExecutorDemand { together: size, ..want(resources, size) }
}

pub(super) fn service(queue: &str) -> ApplicationDescription {
    ApplicationDescription {
        queue: Some(queue.to_owned()),
        ..ApplicationDescription::new("", Workload::AttachedService)
    }
}

/// A service that can be waited for, since it ends by a known time.
pub(super) fn timed_service(queue: &str) -> ApplicationDescription {
    ApplicationDescription { time_limit: Some(Duration::from_hours(1)), ..service(queue) }
}

pub(super) fn tasks(queue: &str) -> ApplicationDescription {
    ApplicationDescription { workload: Workload::AttachedJob, ..service(queue) }
}

impl Rig {
    /// `queues` is a queue file.
    pub(super) fn new(queues: &str, workers: &[Resources]) -> Self {
        Self::with_options(SchedulerOptions::default(), queues, workers)
    }

    pub(super) fn with_options(options: SchedulerOptions, queues: &str, workers: &[Resources]) -> Self {
        let mut rig = Self {
            scheduler: Scheduler::new(options, queue_file::parse(queues).unwrap().config),
            now: Timestamp::from_micros(1 << 40),
            live: Vec::new(),
            preempted: Vec::new(),
            allowances: BTreeMap::new(),
            grants: 0,
            workers: 0,
        };
        workers.iter().for_each(|resources| rig.add_worker(resources.clone(), None));
        rig
    }

    /// Worker `w3` is on node `n3`, and advertises the host `h3`.
    pub(super) fn add_worker(&mut self, resources: Resources, rack: Option<&str>) {
        self.add_worker_that(resources, rack, true);
    }

    pub(super) fn add_worker_for_administrators(&mut self, resources: Resources) {
        self.add_worker_that(resources, None, false);
    }

    fn add_worker_that(&mut self, resources: Resources, rack: Option<&str>, serves_users: bool) {
        self.scheduler.add_worker(&WorkerInfo {
            id: worker(self.workers),
            node: format!("n{}", self.workers),
            rack: rack.map(str::to_owned),
            address: Address::parse(&format!("h{}", self.workers), 1).unwrap(),
            resources,
            memory_enforcement: MemoryEnforcement::Watch,
            serves_users,
            labels: Default::default(),
        });
        self.workers += 1;
    }

    pub(super) fn remove_worker(&mut self, number: usize) {
        self.scheduler.remove_worker(&worker(number));
        self.live.retain(|grant| grant.worker != worker(number));
    }

    pub(super) fn reload(&mut self, queues: &str) {
        self.scheduler.set_queues(queue_file::parse(queues).unwrap().config);
    }

    /// Without a pass, so that several can arrive together.
    pub(super) fn admit(&mut self, name: &str, description: ApplicationDescription, demand: &[ExecutorDemand]) {
        self.admit_as(&owner(), name, description, demand);
    }

    pub(super) fn admit_as(
        &mut self,
        user: &User,
        name: &str,
        description: ApplicationDescription,
        demand: &[ExecutorDemand],
    ) {
        let queue = self.scheduler.choose_queue(description.queue.as_deref(), user).unwrap();
        self.scheduler.add_application(&app(name), user, &queue, &description, ExecutorId(0), self.now);
        self.scheduler.set_demand(&app(name), demand, self.now);
    }

    pub(super) fn submit(&mut self, name: &str, description: ApplicationDescription, demand: ExecutorDemand) {
        self.admit(name, description, &[demand]);
        self.settle();
    }

    pub(super) fn demand(&mut self, name: &str, demand: ExecutorDemand) {
        self.scheduler.set_demand(&app(name), &[demand], self.now);
        self.settle();
    }

    pub(super) fn finish(&mut self, name: &str) {
        self.scheduler.remove_application(&app(name));
        self.allowances.remove(&app(name));
        self.release_where(|grant| grant.app == app(name));
        self.settle();
    }

    pub(super) fn pass(&mut self) -> Vec<Decision> {
        let decisions = self.scheduler.schedule(self.now);
        self.scheduler.check_invariants();

        for decision in decisions.clone() {
            match decision {
                Decision::Grant(grant) => {
                    self.live.push(grant);
                    self.grants += 1;
                }
                Decision::Preempt { app, executor, kill_at } => {
                    let victim = self.live.iter().find(|grant| grant.app == app && grant.executor == executor);
                    self.preempted.push((victim.unwrap().clone(), kill_at));
                }
                Decision::GiveBack { app, quotas } if quotas.is_empty() => {
                    self.allowances.remove(&app);
                }
                Decision::GiveBack { app, quotas } => drop(self.allowances.insert(app, quotas)),
            }
        }
        decisions
    }

    /// A pass, and the review that follows it.
    pub(super) fn settle(&mut self) {
        self.wait_ms(50);
    }

    /// Passes now and at each deadline on the way. Preempted executors die when their grace is over.
    pub(super) fn wait_ms(&mut self, milliseconds: u64) {
        let end = self.now + Duration::from_millis(milliseconds);
        for _ in 0..10_000 {
            self.pass();
            let pending = self.preempted.iter().filter(|(victim, _)| self.live.contains(victim));
            let next = pending.map(|(_, kill_at)| *kill_at).chain(self.scheduler.next_deadline()).min();
            let Some(next) = next.filter(|next| *next <= end) else {
                self.now = end;
                return;
            };
            self.now = self.now.max(next);
            let due: Vec<_> = self.preempted.iter().filter(|(_, kill_at)| *kill_at <= self.now).cloned().collect();
            self.release_where(|grant| due.iter().any(|(victim, _)| victim == grant));
        }
        panic!("the scheduler's deadlines never end");
    }

    pub(super) fn release_where(&mut self, mut ends: impl FnMut(&Grant) -> bool) {
        for grant in self.live.extract_if(.., |grant| ends(grant)) {
            self.scheduler.release(&grant.app, grant.executor);
        }
    }

    /// Its oldest executor ends.
    pub(super) fn release_one(&mut self, name: &str) {
        let oldest = self.of(name).next().unwrap().clone();
        self.release_where(|grant| *grant == oldest);
        self.settle();
    }

    /// Every running task ends, so the drivers return what they were asked to. Then 100ms pass.
    pub(super) fn end_tasks(&mut self) {
        for (id, mut quotas) in self.allowances.clone() {
            self.release_where(|grant| {
                let applies = |quota: &&mut Quota| {
                    quota.profile == grant.profile && quota.worker.as_ref().is_none_or(|it| *it == grant.worker)
                };
                let Some(quota) = quotas.iter_mut().find(applies).filter(|_| grant.app == id) else { return false };
                let is_surplus = quota.keep == 0;
                quota.keep = quota.keep.saturating_sub(1);
                is_surplus
            });
        }
        self.wait_ms(100);
    }

    pub(super) fn run_tasks(&mut self, rounds: u32) {
        (0..rounds).for_each(|_| self.end_tasks());
    }

    pub(super) fn of(&self, name: &str) -> impl Iterator<Item = &Grant> {
        let id = app(name);
        self.live.iter().filter(move |grant| grant.app == id)
    }

    pub(super) fn cores<const N: usize>(&self, names: [&str; N]) -> [u32; N] {
        names.map(|name| self.of(name).map(|grant| grant.resources.cores).sum())
    }

    pub(super) fn cores_by_worker(&self, name: &str) -> Vec<u32> {
        let on = |number| self.of(name).filter(|grant| grant.worker == worker(number)).map(|g| g.resources.cores).sum();
        (0..self.workers).map(on).collect()
    }

    /// The application and number of each victim.
    pub(super) fn victims(&self) -> Vec<String> {
        let mut victims: Vec<_> = self.preempted.iter().map(|(v, _)| format!("{}/{}", v.app, v.executor)).collect();
        victims.sort();
        victims
    }

    pub(super) fn why(&self, name: &str) -> String {
        let waiting = self.scheduler.why(&app(name));
        assert_eq!(self.scheduler.is_hopeless(&app(name)), waiting.iter().any(|waiting| waiting.is_hopeless()));
        waiting.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
    }
}
