use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use hearth_common::model::usage::{Day, Grouping, UsageFilter};
use hearth_common::view::usage::UsageView;

use super::rig::*;

fn usage(rig: &mut Rig, since: Day, until: Day) -> UsageView {
    let rows = rig.ask(call::usage(UsageFilter { by: Grouping::User, since, until })).unwrap().rows;
    assert!(rows.len() <= 1, "{rows:?}");
    rows.into_iter().next().unwrap_or_default()
}

fn core_and_cpu_seconds(rig: &mut Rig) -> (f64, f64) {
    let usage = usage(rig, Day(0), Day(u32::MAX));
    (usage.core_seconds, usage.cpu_seconds)
}

fn report_cpu(rig: &mut Rig, worker: PeerId, app: &AppId, executor: u32, cpu: Duration) {
    rig.worker_says(worker, WorkerToMaster::ExecutorCpu { app: app.clone(), executor: ExecutorId(executor), cpu });
}

#[test]
fn an_executor_that_ended_while_the_master_was_away_is_charged_until_it_ended() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 1);
    let (app, _) = rig.submit(service(), 1);
    rig.pass(10 * SECOND);
    report_cpu(&mut rig, a, &app, 0, 4 * SECOND);
    rig.pass(SECOND);
    assert_eq!(core_and_cpu_seconds(&mut rig), (11.0, 4.0));

    rig.now = rig.now + 989 * SECOND;
    rig.restart();
    let end = ProcessState::Ended(ProcessEnd { cause: ExitCause::Done, cpu: 7 * SECOND, ago: 980 * SECOND });
    rig.connect_worker(worker_running(worker("a", 1), vec![(&app, 0, end)]));
    assert_eq!(core_and_cpu_seconds(&mut rig), (20.0, 7.0));
    assert_eq!(rig.status(&app).core_seconds, 20.0);
}

#[test]
fn an_executor_that_went_down_with_the_master_is_charged_until_its_next_report_was_due() {
    let mut rig = Rig::new();
    let a = rig.add_worker("a", 1);
    let (app, _) = rig.submit(service(), 1);
    rig.pass(16 * SECOND);
    report_cpu(&mut rig, a, &app, 0, 4 * SECOND);
    rig.pass(SECOND);

    rig.now = rig.now + 86_400 * SECOND;
    rig.restart();
    rig.redial_finds("a", Redial::Refused);
    assert_eq!(core_and_cpu_seconds(&mut rig), (32.0, 4.0));
}

#[test]
fn only_its_own_worker_reports_an_executors_cpu_time() {
    let mut rig = Rig::new();
    rig.add_worker("a", 1);
    let (app, _) = rig.submit(service(), 1);
    let b = rig.add_worker("b", 1);
    report_cpu(&mut rig, b, &app, 0, 4 * SECOND);
    rig.pass(SECOND);
    assert_eq!(core_and_cpu_seconds(&mut rig), (1.0, 0.0));
}

/// One worker, which keeps its own account of what it ran.
struct Books {
    rig: Rig,
    worker: PeerId,
    /// The CPU time of each executor that runs.
    running: BTreeMap<(AppId, u32), Duration>,
    held: BTreeMap<Day, Duration>,
    cpu_of_ended: Duration,
}

impl Books {
    const CORES: u32 = 4;

    fn take_orders(&mut self) {
        let orders = self.rig.worker_hears(self.worker);
        if orders.is_empty() {
            return;
        }
        for order in orders {
            match order {
                MasterToWorker::LaunchExecutor(launch) => {
                    self.running.insert((launch.app, launch.executor.0), Duration::ZERO);
                }
                MasterToWorker::KillExecutor { app, executor, reason } => {
                    self.end((app, executor.0), ExitCause::Killed(reason));
                }
                _ => {}
            }
        }
        self.take_orders();
    }

    /// Second by second, so that no launch and no midnight falls within a step.
    fn pass(&mut self, seconds: u32) {
        for _ in 0..seconds {
            self.take_orders();
            *self.held.entry(Day::of(self.rig.now)).or_default() += self.running.len() as u32 * SECOND;
            self.running.values_mut().for_each(|cpu| *cpu += SECOND / 4);
            self.rig.pass(SECOND);
        }
    }

    fn end(&mut self, (app, executor): (AppId, u32), cause: ExitCause) {
        let cpu = self.running.remove(&(app.clone(), executor)).unwrap_or_default();
        self.cpu_of_ended += cpu;
        // The second stands for a report that is repeated.
        for _ in 0..2 {
            let end = ProcessEnd { cpu, ..ProcessEnd::new(cause.clone()) };
            self.rig.report(self.worker, &app, executor, ProcessState::Ended(end));
        }
    }

    fn restart_master(&mut self) {
        self.rig.restart();
        let running = self.running.keys().map(|(app, executor)| (app, *executor, RUNNING)).collect();
        self.worker = self.rig.connect_worker(worker_running(worker("a", Self::CORES), running));
    }

    fn report_cpu(&mut self) {
        for ((app, executor), cpu) in &self.running {
            report_cpu(&mut self.rig, self.worker, app, *executor, *cpu);
        }
    }
}

#[test]
fn usage_adds_up_to_what_ran_across_midnight_restarts_and_a_full_disk() {
    for seed in 0..40 {
        let (mut rig, mut random) = (Rig::new(), Rng::with_seed(seed));
        rig.now = Day::of(rig.now).end() - random.u32(1..40) * SECOND;
        let worker = rig.add_worker("a", Books::CORES);
        let mut books =
            Books { rig, worker, running: BTreeMap::new(), held: BTreeMap::new(), cpu_of_ended: Duration::ZERO };
        books.rig.submit(service(), 2);
        for _ in 0..80 {
            books.take_orders();
            match (random.u32(0..10), random.choice(books.running.keys()).cloned()) {
                (0, _) => _ = books.rig.apply(service(), random.u32(1..3)),
                (1, _) => books.restart_master(),
                (2, _) => books.rig.set_disk(if random.bool() { Disk::Full } else { Disk::Working }),
                (3, Some(executor)) => books.end(executor, ExitCause::Done),
                (4, Some(executor)) => books.end(executor, ExitCause::Killed(KillReason::ByUser)),
                (5, _) => books.report_cpu(),
                _ => books.pass(random.u32(1..4)),
            }
        }
        books.pass(1);
        books.report_cpu();
        let cpu = books.cpu_of_ended + books.running.values().sum::<Duration>();
        // The reports are stored with the next batch.
        books.pass(1);

        assert_eq!(books.held.len(), 2, "seed {seed}");
        for (day, held) in books.held {
            assert_eq!(usage(&mut books.rig, day, day).core_seconds, held.as_secs_f64(), "seed {seed}");
        }
        let (_, cpu_seconds) = core_and_cpu_seconds(&mut books.rig);
        assert!((cpu_seconds - cpu.as_secs_f64()).abs() < 1e-6, "seed {seed}: {cpu_seconds} for {cpu:?}");
    }
}
