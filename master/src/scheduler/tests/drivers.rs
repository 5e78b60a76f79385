//! The guard on drivers: their share, deadlocks, and preemption.

use fastrand::Rng;
use hearth_common::model::application::{ApplicationDescription, Waiter, Workload};
use hearth_common::model::ids::ExecutorId;
use hearth_common::model::resources::Resources;

use super::properties::seeds;
use super::rig::*;

const FOUR: [&str; 4] = ["a", "b", "c", "d"];

fn driven(queue: &str) -> ApplicationDescription {
    ApplicationDescription { workload: Workload::DrivenService { supervise: false }, ..service(queue) }
}

fn await_in(rig: &mut Rig, task: &str, executor: ExecutorId, name: &str) {
    rig.scheduler.set_waiter(&app(name), Waiter { app: app(task), executor });
    rig.settle();
}

fn ask_for_executors(rig: &mut Rig, name: &str, shape: Resources, total: u32) {
    rig.scheduler.set_demand(&app(name), &[want(cores(1), 1), want(shape, total)], rig.now);
    rig.settle();
}

#[test]
fn drivers_start_within_their_share_and_the_first_always_does() {
    let yarn = |share| format!("<allocations><queue name='q'><maxAMShare>{share}</maxAMShare></queue></allocations>");
    for (file, worker, driver, started) in [
        ("[queues.q]".to_owned(), cores(4), cores(1), 2),
        ("[queues.q]".to_owned(), cores(4), cores(3), 1),
        ("[queues.q]".to_owned(), Resources::new(64, 8 * GB), Resources::new(1, 2 * GB), 2),
        ("[queues.q]\nmax.cores = 6".to_owned(), cores(64), cores(1), 3),
        ("[queues.q]\nmax_per_user.cores = 2".to_owned(), cores(64), cores(1), 1),
        ("[queues.q]\nmax_driver_share = 0".to_owned(), cores(4), cores(1), 1),
        ("max_driver_share = '75%'\n[queues.q]".to_owned(), cores(4), cores(1), 3),
        (yarn("0.25"), cores(8), cores(1), 2),
        (yarn("-1.0f"), cores(4), cores(1), 4),
    ] {
        let mut rig = Rig::new(&file, &[worker]);
        for name in FOUR {
            rig.submit(name, driven("q"), want(driver.clone(), 1));
        }
        assert_eq!(rig.live.len(), started, "{file}");
    }
}

#[test]
fn a_driver_that_waits_is_told_why_and_starts_when_another_ends() {
    let mut rig = Rig::new("", &[cores(4)]);
    rig.submit("too-large", driven("default"), want(cores(5), 1));
    for name in FOUR {
        rig.submit(name, driven("default"), want(cores(1), 1));
    }
    assert!(rig.why("c").contains("queue default lets drivers have 50%"), "{}", rig.why("c"));
    rig.finish("a");
    assert_eq!(rig.cores(FOUR), [0, 1, 1, 0]);
}

#[test]
fn each_queue_has_a_first_driver_while_that_leaves_a_core() {
    let mut rig = Rig::new("[queues.a]\n[queues.b]\n[queues.c]\n[queues.d]", &[cores(4)]);
    for name in FOUR {
        rig.submit(name, driven(name), want(cores(1), 1));
    }
    assert_eq!(rig.cores(FOUR), [1, 1, 1, 0]);
}

#[test]
fn the_next_driver_waits_until_the_last_is_gone_and_keeps_its_place() {
    let mut rig = Rig::new("max_driver_share = 0", &[cores(4)]);
    rig.submit("a", driven("default"), want(cores(1), 1));
    rig.admit_as(&user("other"), "b", driven("default"), &[want(cores(1), 1)]);
    rig.scheduler.mark_leaving(&app("a"), ExecutorId(0));
    rig.settle();
    assert_eq!(rig.grants, 1);
    rig.release_one("a");
    assert_eq!(rig.cores(["a", "b"]), [1, 0]);
}

#[test]
fn a_driver_is_preempted_after_its_executors() {
    let mut rig = Rig::new("[queues.vip]\nmin.cores = 3\npreempt_after = '1s'", &[cores(4)]);
    rig.submit("a", driven("default"), want(cores(1), 1));
    ask_for_executors(&mut rig, "a", cores(1), 3);
    // Its second driver is the youngest of its executors, which would otherwise go first.
    rig.release_one("a");
    rig.submit("vip", service("vip"), want(cores(1), 3));
    rig.wait_ms(10_000);
    assert_eq!(rig.victims(), ["a/1", "a/2", "a/3"]);
}

#[test]
fn drivers_within_their_share_make_way_for_an_executor_that_fits_nowhere_else() {
    let mut rig = Rig::new("", &[cores(4), cores(4)]);
    for name in ["a", "b"] {
        rig.submit(name, driven("default"), want(cores(1), 1));
    }
    ask_for_executors(&mut rig, "a", cores(4), 1);
    rig.wait_ms(100_000);
    assert!(rig.preempted.is_empty(), "b may yet end by itself");
    ask_for_executors(&mut rig, "b", cores(4), 1);
    rig.wait_ms(5_000);
    assert_eq!(rig.victims(), ["b/0"]);
    ask_for_executors(&mut rig, "b", cores(4), 0);
    rig.wait_ms(10_000);
    assert_eq!(rig.cores(["a", "b"]), [5, 0]);
    rig.finish("a");
    assert_eq!(rig.cores(["b"]), [1]);
}

#[test]
fn tasks_that_all_wait_lose_the_youngest_and_one_that_works_loses_nothing() {
    let mut rig = Rig::new("", &[cores(4)]);
    rig.submit("job", tasks("default"), want(cores(1), 4));
    for (executor, name) in (0..).zip(FOUR) {
        rig.wait_ms(100_000);
        assert!(rig.preempted.is_empty());
        rig.submit(name, service("default"), want(cores(1), 1));
        await_in(&mut rig, "job", ExecutorId(executor), name);
    }
    rig.wait_ms(20_000);
    assert_eq!((rig.victims(), rig.cores(["job"])), (vec!["job/3".to_owned()], [3]));
    assert_eq!(rig.cores(FOUR), [1, 0, 0, 0]);
}

#[test]
fn nobody_is_preempted_for_a_worker_that_is_late_to_register() {
    let mut rig = Rig::new("", &[cores(2)]);
    rig.submit("job", tasks("default"), want(cores(1), 2));
    for (executor, name) in (0..).zip(["a", "b"]) {
        rig.submit(name, service("default"), want(cores(1), 1));
        await_in(&mut rig, "job", ExecutorId(executor), name);
    }
    rig.wait_ms(3_000);
    rig.add_worker(cores(1), None);
    rig.wait_ms(100_000);
    assert!(rig.preempted.is_empty());
}

#[test]
fn the_only_driver_is_never_preempted() {
    let mut rig = Rig::new("", &[cores(1)]);
    rig.submit("job", tasks("default"), want(cores(1), 1));
    rig.submit("a", service("default"), want(cores(1), 1));
    await_in(&mut rig, "job", ExecutorId(0), "a");
    rig.wait_ms(100_000);
    assert!(rig.preempted.is_empty());
}

#[test]
fn what_a_task_waits_for_shares_its_place_among_the_running_applications() {
    let mut rig = Rig::new("[queues.q]\nmax_running_apps = 1", &[cores(4)]);
    rig.submit("job", tasks("q"), want(cores(1), 1));
    for name in ["a", "b"] {
        rig.submit(name, service("q"), want(cores(1), 1));
        await_in(&mut rig, "job", ExecutorId(0), name);
    }
    assert_eq!(rig.cores(["a", "b"]), [1, 0]);
    rig.finish("a");
    assert_eq!(rig.cores(["b"]), [1]);
}

/// Driven services, and tasks that wait for a service or a driven one. Each ends once its executor has started.
#[test]
fn everything_ends_that_could_run_alone() {
    for seed in seeds(200) {
        let mut random = Rng::with_seed(seed.0);
        let workers = Vec::from_iter((0..random.u32(1..4)).map(|_| cores(random.u32(4..6))));
        let share = random.choice([0.0, 0.5, 1.0]).unwrap();
        let mut rig = Rig::new(&format!("max_driver_share = {share}\n[queues.q]\nmax.cores = 4"), &workers);
        let mut chains = Vec::from_iter((0..random.u32(1..12)).map(|number| Chain::new(number, &mut rig, &mut random)));
        for _ in 0..200 {
            random.shuffle(&mut chains);
            chains.retain_mut(|chain| random.bool() || !chain.step(&mut rig));
            rig.wait_ms(3_000);
        }
        assert!(chains.is_empty(), "{}", rig.why(&chains[0].name));
    }
}

struct Chain {
    name: String,
    task: Option<String>,
    /// The executor of that task which has submitted the application.
    submitter: Option<ExecutorId>,
    description: ApplicationDescription,
    shape: Resources,
}

impl Chain {
    fn new(number: u32, rig: &mut Rig, random: &mut Rng) -> Self {
        let (queue, task) = (random.choice(["default", "q"]).unwrap(), random.bool().then(|| format!("task{number}")));
        let description = if task.is_none() || random.bool() { driven(queue) } else { service(queue) };
        let chain =
            Self { name: format!("app{number}"), task, submitter: None, description, shape: cores(random.u32(1..3)) };
        match &chain.task {
            Some(task) => rig.admit(task, tasks(queue), &[want(cores(1), 1)]),
            None => rig.admit(&chain.name, chain.description.clone(), &[want(cores(1), 1)]),
        }
        chain
    }

    /// Returns whether it has ended.
    fn step(&mut self, rig: &mut Rig) -> bool {
        let is_driven = self.description.workload.driver_profile().is_some();
        if let Some(task) = &self.task {
            let executor = rig.of(task).next().map(|grant| grant.executor);
            if executor != self.submitter {
                rig.finish(&self.name);
                if let Some(executor) = executor {
                    let first = want(if is_driven { cores(1) } else { self.shape.clone() }, 1);
                    rig.submit(&self.name, self.description.clone(), first);
                    await_in(rig, task, executor, &self.name);
                }
                self.submitter = executor;
            }
        }
        if rig.of(&self.name).any(|grant| grant.profile.0 == u32::from(is_driven)) {
            [&self.name].into_iter().chain(&self.task).for_each(|name| rig.finish(name));
            return true;
        }
        if is_driven && (self.task.is_none() || self.submitter.is_some()) {
            let has_driver = rig.of(&self.name).next().is_some();
            ask_for_executors(rig, &self.name, self.shape.clone(), has_driver.into());
        }
        false
    }
}
