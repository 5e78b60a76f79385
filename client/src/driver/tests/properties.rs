//! Random jobs under random faults. A seed replays a case.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use hearth_common::model::executor::{ExecutorStatus, ExitCause, KillReason};
use hearth_common::protocol::MasterToClient;

use super::executor::{Behaviour, takes};
use super::plans::*;
use super::world::World;
use crate::plan::{Plan, Printing, Source};

const CORES: u32 = 4;

pub(super) fn random_plan(rng: &mut Rng) -> Plan {
    let mut plan = plan([]);
    for at in 0..rng.usize(1..6) {
        let name = format!("s{at}");
        let mut step = match rng.u8(..6) {
            kind if at == 0 || kind == 0 => each(&name, rng.u32(..=CORES)),
            1 | 2 => from(&name, rng.usize(..at)),
            3 => after_each(&name, rng.usize(..at)),
            _ => shuffle(&name, &[rng.usize(..at), rng.usize(..at)], rng.u32(1..=CORES)),
        };
        step.after.extend((at > 0 && rng.u8(..5) == 0).then(|| rng.usize(..at)));
        step.prefer.extend((rng.u8(..5) == 0).then(|| format!("n{}", rng.u8(..4))));
        (step.cache, step.barrier, step.retries) = (rng.u8(..4) == 0, rng.u8(..6) == 0, 100);
        step.resources.cores += u32::from(rng.u8(..5) == 0);
        plan.steps.push(if rng.bool() { stored(step) } else { step });
    }
    plan.printing = Printing::Logged;
    plan.allocation.executor_cores = rng.bool().then_some(2);
    plan.allocation.fixed = (rng.u8(..4) == 0).then_some(CORES);
    plan.allocation.idle_timeout = Duration::from_millis(rng.u64(50..2000));
    (plan.scheduling.speculate, plan.scheduling.fair) = (rng.bool(), rng.bool());
    (plan.scheduling.max_losses, plan.scheduling.max_stage_attempts) = (100, 100);
    plan
}

fn inject_fault(world: &mut World, rng: &mut Rng) {
    let executor = rng.choice(world.master.executors.keys().copied());
    match (rng.u8(..9), executor) {
        (0 | 1, _) => {
            world.kill_worker(rng.usize(..world.master.workers.len()));
            world.add_worker(CORES);
        }
        (2, Some(executor)) => world.master.end(executor, ExitCause::Killed(KillReason::ByUser)),
        (3, Some(executor)) => _ = world.silenced.insert(executor),
        (4, Some(executor)) => {
            let status = ExecutorStatus::Leaving(KillReason::Drained);
            world.master.outbox.push_back(MasterToClient::ExecutorUpdated { executor, status });
        }
        (5, _) => _ = world.blocks.pop_first(),
        (6, _) => world.replace_driver(),
        (7, _) if world.driver.identity().is_some() => world.stop_master(),
        _ => world.is_master_up = true,
    }
}

fn run_with_faults(plan: &Plan, rng: &mut Rng, is_repeatable: bool) -> World {
    let mut tasks = rng.fork();
    let mut world = World::new(plan.clone(), &[CORES; 3], move |_| Behaviour {
        fails: tasks.u8(..20) == 0,
        salt: if is_repeatable { 0 } else { tasks.u32(..) },
        ..takes(tasks.choice([1, 1, 30, 30, 200, 900]).unwrap())
    });
    for _ in 0..rng.u8(..10) {
        world.run_for(rng.u64(5..400));
        if world.result.is_none() {
            inject_fault(&mut world, rng);
        }
    }
    world.is_master_up = true;
    world.succeed();
    assert_eq!(world.sealed.len(), plan.steps.iter().filter(|step| step.output.is_some()).count());
    world
}

fn check(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let plan = random_plan(&mut rng);
    let mut calm = World::new(plan.clone(), &[CORES; 3], |_| takes(1));
    calm.succeed();
    assert_eq!(run_with_faults(&plan, &mut rng, true).parts, calm.parts);

    // Where reruns differ, all parts of a shuffle's reader must still come from one and the same input.
    let world = run_with_faults(&plan, &mut rng, false);
    let mut inputs = BTreeMap::<&str, BTreeSet<&str>>::new();
    world
        .parts
        .iter()
        .for_each(|((folder, _), part)| _ = inputs.entry(folder).or_default().insert(part.split_once(' ').unwrap().1));
    for step in plan.steps.iter().filter(|step| matches!(step.source, Source::Shuffle { .. })) {
        assert!(step.output.as_ref().is_none_or(|folder| inputs[&*folder.to_string()].len() == 1));
    }
}

fn check_seeds(seeds: std::ops::Range<u64>) {
    for seed in seeds {
        assert!(std::panic::catch_unwind(|| check(seed)).is_ok(), "seed {seed} failed");
    }
}

#[test]
fn every_job_finishes_with_the_output_of_a_run_without_faults() {
    check_seeds(0..100);
}

#[test]
#[ignore = "takes minutes"]
fn the_same_over_many_more_seeds() {
    check_seeds(100..3_000);
}
