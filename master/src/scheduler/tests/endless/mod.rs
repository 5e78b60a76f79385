//! Applications that never end, of mixed sizes, on small full clusters. Nobody starves, no wait passes the bound that
//! `docs/scheduler-design.md` states, and executors stop moving once shares are met.

mod owner;

use std::fmt::Write;
use std::time::Duration;

use fastrand::Rng;
use hearth_common::model::application::Count;
use hearth_common::model::resources::Resources;
use hearth_common::time::Timestamp;

use self::owner::{MAX_DELAY, News, Owner};
use super::properties::{Users, seeds_and_users};
use super::rig::*;
use crate::scheduler::{Decision, SchedulerOptions};

const LEAVES: [&str; 5] = ["default", "a", "b.x", "b.y.p", "b.y.q"];
const PARENTS: [&str; 2] = ["b", "b.y"];
/// How many task lengths one promise takes at the most.
const TASKS_PER_PROMISE: u32 = 4;

struct Case {
    rig: Rig,
    random: Rng,
    users: Users,
    workers: Vec<Resources>,
    queues: Vec<Queue>,
    owners: Vec<Owner>,
    /// For each owner: since when it has been owed an executor, and has not begun a task.
    owed_since: Vec<Timestamp>,
    bound: Duration,
    /// The times of the last grant, and of the last to an application that could not work without it.
    last_grant: Timestamp,
    last_turn: Timestamp,
    story: String,
}

struct Queue {
    path: &'static str,
    min: Option<u32>,
    max: Option<u32>,
    max_per_user: Option<u32>,
}

impl Queue {
    fn holds(&self, leaf: &str) -> bool {
        leaf.strip_prefix(self.path).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }
}

impl Case {
    fn new(seed: u64, mut users: Users) -> Self {
        let mut random = Rng::with_seed(seed);
        let worker = |random: &mut Rng| Resources::new(random.u32(1..=8), random.u64(4..=8) * GB);
        let workers = Vec::from_iter((0..random.u32(1..=3)).map(|_| worker(&mut random)));
        let (mut file, mut queues) = (String::new(), Vec::new());
        for path in PARENTS.into_iter().chain(LEAVES) {
            let min = (random.u32(..6) == 0).then(|| random.u32(1..=4));
            let max = (random.u32(..4) == 0).then(|| random.u32(4..=10));
            let (weight, policy) = (random.choice([1, 1, 2, 3]).unwrap(), random.choice(["drf", "fair"]).unwrap());
            _ = writeln!(file, "[queues.{}]\nweight = {weight}\npolicy = '{policy}'", path.replace('.', ".queues."));
            let max_per_user = users.limit(6, 4..9);
            for (key, cores) in [("min", min), ("max", max), ("max_per_user", max_per_user)] {
                _ = cores.map(|cores| writeln!(file, "{key}.cores = {cores}"));
            }
            queues.push(Queue { path, min, max, max_per_user });
        }
        let mut rig = Rig::new(&file, &workers);
        users.give_a_past(&mut rig);
        let story = format!("{file}workers: {}\n", Vec::from_iter(workers.iter().map(ToString::to_string)).join("; "));
        let (last_grant, last_turn, bound) = (rig.now, rig.now, Duration::MAX);
        let (owners, owed_since) = Default::default();
        Self { rig, random, users, workers, queues, owners, owed_since, bound, last_grant, last_turn, story }
    }

    fn submit(&mut self, longest_task: Duration) {
        let random = &mut self.random;
        let (name, queue) = (format!("app{}", self.owners.len()), random.choice(LEAVES).unwrap());
        // Users compete only inside a queue, so they are made to meet there.
        let queue = self.owners.first().filter(|_| self.users.one_in(2)).map_or(queue, |first| first.queue);
        let user = self.users.any();
        let size =
            Resources::new(random.choice([1, 1, 1, 2, 2, 3, 4, 6]).unwrap(), random.choice([0, 0, 1, 3]).unwrap() * GB);
        let total = random.choice([ALL, ALL, ALL, 1, 2, 3]).unwrap();
        let task = longest_task / random.choice([1, 1, 4]).unwrap();
        let (description, mut demand, task) = match random.u32(..10) {
            0 => (service(queue), want(size, 1), None),
            // A service that gives back, as Spark does.
            1 => (service(queue), want(size, total), Some(task)),
            2 | 3 => {
                (tasks(queue), gang(Resources { cores: size.cores.min(2), ..size }, random.u32(2..=4)), Some(task))
            }
            _ => (tasks(queue), want(size, total), Some(task)),
        };
        if task.is_some() {
            demand.activity.keeps = Count::Exactly(0);
            demand.activity.task_limit = task.filter(|_| random.u32(..3) == 0);
        }
        let shape = demand.profile.sizing.least();
        _ = writeln!(
            self.story,
            "{name} of {} in {queue}: {:?} of {shape}, {} together, tasks of {task:?}, {:?}",
            user.name, demand.total, demand.together, demand.activity.task_limit
        );
        self.rig.admit_as(&user, &name, description, &[demand.clone()]);
        self.owners.push(Owner::new(app(&name), user.name, queue, demand, task));
        self.owed_since.push(self.rig.now);
    }

    fn run_for(&mut self, time: Duration) {
        let end = self.rig.now + time;
        while self.rig.now < end {
            self.step();
            let owners = self.owners.iter().filter_map(Owner::next_deadline);
            let next = owners.chain(self.rig.scheduler.next_deadline()).min().unwrap_or(end).min(end);
            self.rig.now = self.rig.now.max(next);
        }
    }

    fn step(&mut self) {
        let (now, scheduler) = (self.rig.now, &mut self.rig.scheduler);
        let mut has_changed = false;
        for owner in self.owners.iter_mut().filter(|owner| owner.next_deadline().is_some_and(|due| due <= now)) {
            for news in owner.advance(now, &mut self.random) {
                has_changed = true;
                match news {
                    News::Released(executor) => scheduler.mark_leaving(&owner.id, executor),
                    News::Gone(executor) => scheduler.release(&owner.id, executor),
                }
            }
        }
        for decision in scheduler.schedule(now) {
            has_changed = true;

            match decision {
                Decision::Grant(grant) => {
                    let owner = self.owners.iter_mut().find(|owner| owner.id == grant.app).unwrap();
                    self.last_grant = now;
                    if owner.active().count() < owner.at_once() {
                        self.last_turn = now;
                    }
                    owner.handle_grant(grant, now, &mut self.random);
                }
                Decision::GiveBack { app, quotas } => {
                    let owner = self.owners.iter_mut().find(|owner| owner.id == app).unwrap();
                    owner.handle_quotas(quotas, now, &mut self.random);
                }
                Decision::Preempt { .. } => panic!("no queue asks for preemption"),
            }
        }
        if has_changed && self.random.u32(..8) == 0 {
            scheduler.check_invariants();
        }
        if has_changed {
            self.check_waits();
        }
    }

    fn check_waits(&mut self) {
        let now = self.rig.now;
        for (index, owner) in self.owners.iter().enumerate() {
            let is_served = owner.longest_task.is_none() && !owner.executors.is_empty();
            let since = self.owed_since[index].max(owner.last_start.unwrap_or_default());
            if is_served || !self.is_owed(owner) {
                self.owed_since[index] = now;
            } else {
                let (waited, why) = (now.since(since), || self.rig.why(owner.id.as_str()));
                assert!(waited <= self.bound, "{} has waited {waited:?}: {}\n{}", owner.id, why(), self.story);
            }
        }
    }

    /// Whether it would fit beside the plain services, and beside other queues' minimums.
    fn is_owed(&self, waiter: &Owner) -> bool {
        let shape = waiter.demand.profile.sizing.least();
        let in_queue = |queue: &Queue| self.owners.iter().filter(|it| queue.holds(it.queue)).collect::<Vec<_>>();
        let cores_of = |owners: &[&Owner]| {
            owners.iter().flat_map(|it| &it.executors).map(|it| it.grant.resources.cores).sum::<u32>()
        };
        // A queue with so much that it could lose all that the waiter needs is not protected.
        let need = shape.cores * waiter.at_once() as u32;
        let is_guarded = |queue: &&Queue| queue.min.is_some_and(|min| cores_of(&in_queue(queue)) < min + need + 8);
        let guarded = Vec::from_iter(self.queues.iter().filter(|queue| !queue.holds(waiter.queue)).filter(is_guarded));
        let is_fixed = |owner: &&Owner| owner.longest_task.is_none() || guarded.iter().any(|it| it.holds(owner.queue));
        let fixed = Vec::from_iter(self.owners.iter().filter(is_fixed));
        let mut room = self.workers.clone();
        for grant in fixed.iter().flat_map(|owner| &owner.executors).map(|executor| &executor.grant) {
            room[(0..self.workers.len()).find(|number| worker(*number) == grant.worker).unwrap()] -= &grant.resources;
        }
        let has_room_under = |queue: &Queue| {
            let inside = Vec::from_iter(fixed.iter().copied().filter(|owner| queue.holds(owner.queue)));
            let own = Vec::from_iter(inside.iter().copied().filter(|owner| owner.user == waiter.user));
            queue.max.is_none_or(|max| cores_of(&inside) + need <= max)
                && queue.max_per_user.is_none_or(|max| cores_of(&own) + need <= max)
        };
        room.iter().map(|room| room.fits(&shape) as usize).sum::<usize>() >= waiter.at_once()
            && self.queues.iter().filter(|queue| queue.holds(waiter.queue)).all(has_room_under)
    }
}

#[test]
fn nobody_starves_and_executors_stop_moving_once_shares_are_met() {
    let (mut settled, mut cases) = (0, 0);
    for (seed, users) in seeds_and_users(40) {
        let mut case = Case::new(seed.0, users);
        let longest_task = Duration::from_millis(case.random.choice([400, 3_000, 20_000]).unwrap());
        let applications = case.random.u32(2..=7);
        let task_length = longest_task + SchedulerOptions::default().turn + MAX_DELAY * 3;
        case.bound = task_length * TASKS_PER_PROMISE * applications;
        for _ in 0..applications {
            case.submit(longest_task);
            let pause = longest_task.mul_f64(case.random.f64());
            case.run_for(pause);
        }
        case.run_for(case.bound * 2);
        let window = case.rig.now;
        case.run_for(case.bound);
        case.check_waits();
        assert!(case.last_turn >= window || case.last_grant < window, "executors go on moving\n{}", case.story);
        settled += u32::from(case.last_grant < window);
        cases += 1;
    }
    assert!(cases < 40 || (settled > cases / 5 && settled < cases * 4 / 5), "{settled} of {cases} cases settled");
}
