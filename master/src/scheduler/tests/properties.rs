//! Random trees of queues and random workloads. `HEARTH_TEST_SEEDS` sets how many, or which, as in `7..8`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use hearth_common::model::application::{ApplicationDescription, Assign, ExecutorDemand, LocalityHints};
use hearth_common::model::ids::{AppId, ProfileId, WorkerId};
use hearth_common::model::resources::{ResourceKind, Resources};
use hearth_common::model::user::User;

use super::rig::*;
use crate::scheduler::amounts::{Amounts, WHOLE};
use crate::scheduler::config::lineage;
use crate::scheduler::keys::AskKey;
use crate::scheduler::{Decision, Grant, Limit, SchedulerOptions};

const LEAVES: [&str; 6] = ["default", "a", "b.x", "b.y", "c.x.p", "c.x.q"];
const PARENTS: [&str; 3] = ["b", "c", "c.x"];

/// Names the seed if a test panics.
pub(super) struct Seed(pub u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the seed was {}", self.0);
        }
    }
}

pub(super) fn seeds(usual: u64) -> impl Iterator<Item = Seed> {
    seed_numbers(usual).map(Seed)
}

fn seed_numbers(usual: u64) -> Range<u64> {
    let wanted = std::env::var("HEARTH_TEST_SEEDS").unwrap_or(usual.to_string());
    let (first, end) = wanted.split_once("..").unwrap_or(("0", &wanted));
    first.parse().unwrap()..end.parse().unwrap()
}

/// Each seed with one user, and again with several.
pub(super) fn seeds_and_users(usual: u64) -> impl Iterator<Item = (Seed, Users)> {
    seed_numbers(usual).flat_map(with_one_user_and_several)
}

fn with_one_user_and_several(seed: u64) -> impl Iterator<Item = (Seed, Users)> {
    [1, 2 + seed % 3].into_iter().map(move |count| (Seed(seed), Users { count, random: Rng::with_seed(!seed) }))
}

/// Draws from numbers of its own, so that a seed's cluster and workload are the same with any count of users.
#[derive(Clone)]
pub(super) struct Users {
    count: u64,
    random: Rng,
}

impl Users {
    /// The first is an administrator.
    pub(super) fn any(&mut self) -> User {
        match self.random.u64(..self.count) {
            0 => owner(),
            number => user(&format!("user{number}")),
        }
    }

    /// Never, where there is only one user.
    pub(super) fn one_in(&mut self, chances: u32) -> bool {
        self.count > 1 && self.random.u32(..chances) == 0
    }

    pub(super) fn limit(&mut self, chances: u32, range: Range<u32>) -> Option<u32> {
        self.one_in(chances).then(|| self.random.u32(range))
    }

    /// Makes some of them far heavier than the others.
    pub(super) fn give_a_past(&mut self, rig: &mut Rig) {
        if self.one_in(2) {
            rig.scheduler.note_past_use(&self.any().name, 1e7, Duration::ZERO, rig.now);
        }
    }
}

struct World {
    rig: Rig,
    random: Rng,
    users: Users,
    /// The user and the queue of each application that was ever submitted.
    origins: BTreeMap<AppId, (User, String)>,
    for_administrators: BTreeSet<WorkerId>,
    workers: usize,
    apps: Vec<String>,
    submitted: usize,
}

impl World {
    fn new(seed: &Seed, users: Users, options: SchedulerOptions) -> Self {
        let mut world = Self {
            rig: Rig::with_options(options, "", &[]),
            random: Rng::with_seed(seed.0),
            users,
            origins: BTreeMap::new(),
            for_administrators: BTreeSet::new(),
            workers: 0,
            apps: Vec::new(),
            submitted: 0,
        };
        world.reload();
        world.users.give_a_past(&mut world.rig);
        (0..world.random.u32(1..6)).for_each(|_| world.add_worker());
        world
    }

    fn one_in(&mut self, chances: u32) -> bool {
        self.random.u32(..chances) == 0
    }

    fn reload(&mut self) {
        let mut file = String::new();
        for path in PARENTS.iter().chain(&LEAVES) {
            let weight = self.random.choice([0.0, 0.5, 1.0, 1.0, 1.0, 3.0]).unwrap();
            let policy = self.random.choice(["fair", "fair", "drf", "fifo"]).unwrap();
            _ = writeln!(file, "[queues.{}]\nweight = {weight}\npolicy = '{policy}'", path.replace('.', ".queues."));
            let settings = [
                (3, format!("min.cores = {}", self.random.u32(1..10))),
                (8, format!("min.memory = '{}g'", self.random.u32(1..10))),
                (5, format!("max.cores = '{}%'", self.random.u32(20..=100))),
                (8, format!("max.memory = '{}g'", self.random.u32(4..20))),
                (8, format!("max_running_apps = {}", self.random.u32(1..4))),
                (2, format!("preempt_after = '{}s'", self.random.u32(0..3))),
            ];
            settings
                .iter()
                .filter(|(chances, _)| self.one_in(*chances))
                .for_each(|(_, line)| _ = writeln!(file, "{line}"));
            file.extend(self.users.limit(5, 2..12).map(|cores| format!("max_per_user.cores = {cores}\n")));
            file.extend(self.users.limit(8, 1..4).map(|most| format!("max_running_apps_per_user = {most}\n")));
        }
        self.rig.reload(&file);
    }

    fn add_worker(&mut self) {
        let gpus = if self.one_in(3) { self.random.u32(1..4) } else { 0 };
        let resources = Resources { memory: self.random.u64(4..17) * GB, ..with_gpus(self.random.u32(2..9), gpus) };
        let rack = self.random.choice([None, Some("left"), Some("right")]).unwrap();
        if self.users.one_in(5) {
            self.for_administrators.insert(worker(self.workers));
            self.rig.add_worker_for_administrators(resources);
        } else {
            self.rig.add_worker(resources, rack);
        }
        self.workers += 1;
    }

    fn node(&mut self) -> String {
        format!("n{}", self.random.usize(..=self.workers))
    }

    fn demand(&mut self) -> ExecutorDemand {
        let gpus = u32::from(self.one_in(8));
        let size = self.random.choice([1, 1, 1, 2, 3, 4, 8]).unwrap();
        let mut resources = Resources { memory: self.random.u64(0..4) * GB, ..with_gpus(size, gpus) };
        if self.one_in(8) {
            resources.named = with_part_of_a_gpu(size, self.random.choice([250, 500, 600]).unwrap()).named;
        }
        let total = if self.one_in(3) { ALL } else { self.random.u32(0..8) };
        let mut demand = if self.one_in(8) { elastic(resources.memory, total) } else { want(resources, total) };
        demand.profile.constraints.per_node = self.one_in(8).then(|| self.random.u32(1..3));
        demand.activity.keeps = self.random.choice([0, 1, ALL, ALL]).unwrap().into();
        demand.activity.task_limit = self.one_in(3).then(|| Duration::from_millis(self.random.u64(..5_000)));
        demand.activity.last_start = self.one_in(4).then_some(Duration::ZERO);
        if self.one_in(8) {
            demand.together = self.random.u32(2..6);
        }
        if self.one_in(8) {
            demand.excluded_nodes.insert(self.node());
        }
        if self.one_in(4) {
            let tasks_by_node = (0..3).map(|_| (self.node(), self.random.u32(0..9))).collect();
            demand.hints =
                LocalityHints { tasks: self.random.u32(1..9), tasks_per_executor: 1, tasks_by_node, wait: None };
        }
        demand
    }

    fn submit(&mut self, kind: fn(&str) -> ApplicationDescription, profiles: usize) {
        let name = format!("app{}", self.submitted);
        let description = ApplicationDescription {
            assign: self.one_in(3).then_some(Assign::Pack),
            priority: self.random.choice([0, 0, 0, 0, 1, -1]).unwrap(),
            time_limit: self.one_in(4).then(|| Duration::from_secs(self.random.u64(1..60))),
            total_cores: self.one_in(6).then(|| self.random.u32(1..12)),
            ..kind(self.random.choice(LEAVES).unwrap())
        };
        let demand: Vec<_> = (0..profiles).map(|_| self.demand()).collect();
        let user = self.users.any();
        self.origins.insert(app(&name), (user.clone(), description.queue.clone().unwrap()));
        self.rig.admit_as(&user, &name, description, &demand);
        self.apps.push(name);
        self.submitted += 1;
    }

    fn submit_any(&mut self, profiles: usize) {
        let kind = if self.random.bool() { tasks } else { service };
        self.submit(kind, profiles);
    }

    fn submit_services(&mut self) {
        for _ in 0..8 {
            self.submit(service, 1);
            self.rig.wait_ms(self.random.u64(..3_000));
        }
    }

    fn amend(&mut self, app: &AppId) {
        let (wanted, now) = (self.random.choice(LEAVES).unwrap(), self.rig.now);
        let description = ApplicationDescription {
            priority: self.random.i32(-1..2),
            time_limit: self.one_in(2).then(|| Duration::from_secs(self.random.u64(1..60))),
            ..tasks(wanted)
        };
        let (_, queue) = self.origins.get_mut(app).unwrap();
        if self.rig.scheduler.obstacle_to_move(app, wanted).is_none() {
            *queue = wanted.to_owned();
        }
        self.rig.scheduler.amend(app, queue, &description, description.time_limit.map(|limit| now + limit));
    }

    fn change_something(&mut self) {
        let some_app = self.random.choice(&self.apps).map_or(app("none"), |name| app(name));
        let some_worker = self.random.usize(..self.workers);
        let some_executor = self.random.choice(&self.rig.live).cloned();
        match self.random.u32(..23) {
            0..4 => {
                let profiles = self.random.usize(1..3);
                self.submit_any(profiles);
            }
            4..6 => {
                self.rig.scheduler.remove_application(&some_app);
                self.apps.retain(|name| name != some_app.as_str());
            }
            6..8 if self.apps.iter().any(|name| name == some_app.as_str()) => {
                let demand = [self.demand()];
                self.rig.scheduler.set_demand(&some_app, &demand, self.rig.now);
            }
            21 | 22 if self.apps.iter().any(|name| name == some_app.as_str()) => self.amend(&some_app),
            8 => self.add_worker(),
            9 => self.rig.remove_worker(some_worker),
            10 => self.rig.scheduler.set_draining(&worker(some_worker), self.random.bool()),
            11 => self.reload(),
            12 => self.rig.scheduler.set_paused(&some_app, ProfileId(0), self.random.bool()),
            13 => self.rig.scheduler.avoid(&some_app, ProfileId(0), &worker(some_worker)),
            14 => some_executor.iter().for_each(|grant| self.rig.scheduler.mark_leaving(&grant.app, grant.executor)),
            15 => some_executor.iter().for_each(|grant| self.rig.scheduler.mark_finishing(&grant.app, grant.executor)),
            _ => self.rig.release_where(|grant| Some(grant) == some_executor.as_ref()),
        }
    }

    /// No grant passes a worker's capacity, a maximum or the application's own limit.
    fn check_grants(&self, decisions: &[Decision]) {
        let ledger = &self.rig.scheduler.ledger;
        for decision in decisions {
            let Decision::Grant(grant) = decision else { continue };
            let (app, amounts) = (&ledger.apps[ledger.app_key(&grant.app).unwrap()], Amounts::from(&grant.resources));
            let worker = &ledger.workers[ledger.workers.key(&grant.worker).unwrap()];
            assert!(worker.capacity.covers(worker.used.sum()) && !worker.draining);
            assert!(!app.asks[grant.profile.index()].excludes(worker));
            assert!(app.used.cores <= app.most_cores());
            let (per_node, profile) = (app.asks[grant.profile.index()].constraints.per_node, grant.profile);
            let there = self
                .rig
                .live
                .iter()
                .filter(|it| (&it.app, it.profile, &it.worker) == (&grant.app, profile, &grant.worker));
            assert!(per_node.is_none_or(|most| there.count() <= most as usize));
            self.check_user(grant);
            self.check_gpus(&grant.worker, worker.capacity.named_count("gpu"));
            for queue in ledger.queues.lineage(app.queue).map(|queue| &ledger.queues[queue]) {
                assert!(queue.max.iter().all(|(kind, max)| amounts.get(kind) == 0 || queue.used.get(kind) <= max));
            }
        }
    }

    /// From the grants alone: the worker serves the user, who stays within each `max_per_user`.
    fn check_user(&self, grant: &Grant) {
        let (user, queue) = &self.origins[&grant.app];
        assert!(user.is_admin() || !self.for_administrators.contains(&grant.worker));
        for path in lineage(queue) {
            let max = self.rig.scheduler.ledger.config.queues()[path].per_user.max.0.get(&ResourceKind::Cores);
            let Some(Limit::Amount(max)) = max else { continue };
            let counts = |(other, queue): &(User, String)| other == user && lineage(queue).any(|it| it == path);
            let own = self.rig.live.iter().filter(|grant| counts(&self.origins[&grant.app]));
            assert!(own.map(|grant| u64::from(grant.resources.cores)).sum::<u64>() <= *max, "{user:?} in {path}");
        }
    }

    /// No shared id is overfull, and the worker has an id for each.
    fn check_gpus(&self, worker: &WorkerId, capacity: u128) {
        let (mut whole, mut shared) = (0, BTreeMap::new());
        for grant in self.rig.live.iter().filter(|grant| grant.worker == *worker) {
            let amount = Amounts::from(&grant.resources).named_count("gpu");
            assert_eq!(grant.sharing_group.is_some(), grant.resources.has_part());
            *grant.sharing_group.map_or(&mut whole, |group| shared.entry(group).or_insert(0)) += amount;
        }
        assert!(shared.values().all(|parts| *parts <= WHOLE) && whole + WHOLE * shared.len() as u128 <= capacity);
    }

    /// Whatever is missing fits nowhere, apart from promised room, or is held up by a limit or a wait for locality.
    fn check_that_nothing_idles(&self) {
        let ledger = &self.rig.scheduler.ledger;
        for key in ledger.apps().flat_map(|(key, app)| app.ask_keys(key)) {
            let ask = &ledger[key];
            let needed = ask.gang_missing().max(1);
            let is_allowed = ledger.allows(key.app, &ask.shape.times(needed.into()));
            if ask.missing > 0 && ledger.waits.of(key).is_none() && is_allowed {
                assert!(ledger.room_for(key, needed) < needed, "{ask:?} has room");
            }
        }
        assert!(
            ledger
                .promises
                .keys()
                .all(|promise| ledger.obstacle(*promise).is_some() || ledger.dirty.promises.contains(promise))
        );
    }
}

#[test]
fn nothing_is_overcommitted_and_nothing_idles() {
    for (seed, users) in seeds_and_users(25) {
        let grants_per_pass = (seed.0 % 5 == 4).then_some(1);
        let placement_threshold = (seed.0 % 3 == 2).then_some(0.5);
        let mut world =
            World::new(&seed, users, SchedulerOptions { grants_per_pass, placement_threshold, ..Default::default() });
        for _ in 0..80 {
            (0..world.random.u32(1..4)).for_each(|_| world.change_something());
            let decisions = world.rig.pass();
            world.check_grants(&decisions);
            if grants_per_pass.is_none() {
                world.check_that_nothing_idles();
            }
            world.apps.iter().for_each(|name| drop(world.rig.why(name)));
            world.rig.wait_ms(world.random.choice([0, 10, 60, 700]).unwrap());
            if world.one_in(4) {
                world.rig.end_tasks();
            }
        }
        world.apps.clone().iter().for_each(|name| world.rig.finish(name));
        world.rig.release_where(|_| true);
        world.rig.wait_ms(10_000);
        assert!(world.rig.scheduler.ledger.apps.is_empty() && world.rig.scheduler.next_deadline().is_none());
    }
}

/// An application ends some time after it first runs, so every other gets its turn unless the scheduler is stuck.
#[test]
fn every_feasible_request_is_granted_in_the_end() {
    for (seed, users) in seeds_and_users(25) {
        let mut world = World::new(&seed, users, SchedulerOptions::default());
        (0..10).for_each(|_| world.submit_any(1));
        for _ in 0..300 {
            world.rig.end_tasks();
            let ledger = &world.rig.scheduler.ledger;
            let is_feasible = |name: &str| {
                let key = AskKey { app: ledger.app_key(&app(name)).unwrap(), profile: 0 };
                let ask = &ledger[key];
                let suited = ledger.workers.iter().filter(|(_, worker)| ask.could_run_on(worker));
                let room: u32 = suited
                    .map(|(_, worker)| if ask.elastic { 1 } else { worker.capacity.fits(&ask.shape) as u32 })
                    .map(|room| room.min(ask.constraints.per_node.unwrap_or(u32::MAX)))
                    .sum();
                ask.total.exceeds(0) && room.min(ask.capacity) >= ask.gang_size().max(1)
            };
            let is_done = |name: &&String| world.rig.of(name).count() > 0 || !is_feasible(name);
            if let Some(name) = world.apps.iter().find(is_done).cloned().filter(|_| world.random.u32(..3) == 0) {
                world.rig.finish(&name);
                world.apps.retain(|other| *other != name);
            }
        }
        let reasons = Vec::from_iter(world.apps.iter().map(|name| (name, world.rig.why(name))));
        assert!(reasons.is_empty(), "{reasons:?}");
    }
}

#[test]
fn endless_task_applications_all_get_to_run_where_only_a_maximum_stops_them() {
    for seed in seeds(25) {
        let mut random = Rng::with_seed(seed.0);
        let workers: Vec<_> = (0..random.u32(4..8)).map(|_| cores(random.u32(4..9))).collect();
        let queues = format!("[queues.capped]\nmax.cores = {}", random.u32(4..12));
        let mut rig = Rig::new(&queues, &workers);
        let mut waiting: Vec<_> = (0..random.u32(2..6)).map(|number| format!("app{number}")).collect();
        waiting.iter().for_each(|name| rig.submit(name, tasks("capped"), want(cores(random.u32(1..5)), ALL)));
        for _ in 0..200 {
            waiting.retain(|name| rig.of(name).count() == 0);
            rig.end_tasks();
        }
        assert_eq!(waiting, [""; 0]);
    }
}

#[test]
fn preemption_settles_and_does_not_swing_back() {
    let mut victims = 0;
    for (seed, users) in seeds_and_users(40) {
        let mut world = World::new(&seed, users, SchedulerOptions::default());
        world.submit_services();
        world.rig.wait_ms(120_000);
        victims += world.rig.preempted.len();
        let settled = (world.rig.preempted.len(), world.rig.grants);
        for _ in 0..5 {
            // A change of nothing, so that the scheduler looks again.
            world.rig.scheduler.set_paused(&app("app0"), ProfileId(0), false);
            world.rig.wait_ms(10_000);
        }
        assert_eq!((world.rig.preempted.len(), world.rig.grants), settled);
    }
    assert!(victims > seeds_and_users(40).count(), "only {victims} were preempted");
}

/// In these clusters the turn outranks another promise, whose room would serve it no sooner.
#[test]
fn the_turn_and_a_promise_that_it_outranks_do_not_trade_places_for_ever() {
    for (seed, users) in [1505, 1833].into_iter().flat_map(with_one_user_and_several) {
        let mut world = World::new(&seed, users, SchedulerOptions::default());
        world.submit_services();
        world.rig.wait_ms(120_000);
        let promises = |world: &World| Vec::from_iter(world.rig.scheduler.ledger.promises.keys().copied());
        let settled = promises(&world);
        world.rig.wait_ms(10_000);
        assert_eq!(promises(&world), settled);
    }
}

#[test]
fn the_same_events_give_the_same_decisions() {
    for (seed, users) in seeds_and_users(3) {
        let [first, second] = [users.clone(), users].map(|users| {
            let mut world = World::new(&seed, users, SchedulerOptions::default());
            let step = |_| {
                world.change_something();
                let decisions = world.rig.pass();
                world.rig.end_tasks();
                decisions
            };
            (0..100).map(step).collect::<Vec<_>>()
        });
        assert_eq!(first, second);
    }
}

#[test]
fn users_of_endless_jobs_settle_at_equal_shares_however_many_jobs_each_has() {
    for seed in seeds(15) {
        let mut random = Rng::with_seed(seed.0);
        let workers = Vec::from_iter((0..random.u32(2..5)).map(|_| cores(random.u32(8..13))));
        let (mut rig, mut owners) = (Rig::new("", &workers), BTreeMap::new());
        for number in 0..random.u32(3..7) {
            let (name, owner) = (format!("app{number}"), format!("user{}", random.u32(..3)));
            let description = ApplicationDescription { priority: random.i32(0..2), ..tasks("default") };
            rig.admit_as(&user(&owner), &name, description, &[want(cores(1), ALL)]);
            owners.insert(app(&name), owner);
            rig.run_tasks(random.u32(..5));
        }
        rig.run_tasks(40);
        let held = |owner: &String| rig.live.iter().filter(|grant| owners[&grant.app] == *owner).count();
        let shares = BTreeSet::from_iter(owners.values().map(held));
        assert!(shares.last().unwrap() - shares.first().unwrap() <= 1, "{shares:?} for {owners:?}");
    }
}
