//! Runs the real deciders of master, workers, executors and drivers under a seeded clock and network, with crashes,
//! restarts, deposed leaders, freezes, partitions, delays and kills. Invariants are checked after every step. Once the faults have
//! healed, every job must finish with the right output, and every core must return.
//!
//! `SEEDS=0..10000` runs more seeds. `SEEDS=17` replays one, and prints all that happens in it.

mod folder;
mod job;
mod kernel;
mod names;
mod world;

use std::ops::Range;
use std::{env, panic, thread};

use crate::world::World;

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("SEEDS") else { return 0..200 };
    let number = |text: &str| text.parse::<u64>().expect("SEEDS is a number, or a range such as 0..10000");
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(start, end)| number(start)..number(end))
}

#[test]
fn every_job_survives_any_faults() {
    let seeds = seeds();
    let is_traced = seeds.end - seeds.start == 1;
    let fails = |&seed: &u64| panic::catch_unwind(|| World::new(seed, is_traced).run()).is_err();
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let mut failed: Vec<u64> = thread::scope(|scope| {
        let share = |first| seeds.clone().skip(first).step_by(threads).filter(fails);
        let running: Vec<_> = (0..threads).map(share).map(|share| scope.spawn(|| Vec::from_iter(share))).collect();
        running.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    failed.sort_unstable();
    assert!(failed.is_empty(), "{} seeds failed; replay one with SEEDS=N: {failed:?}", failed.len());
}

#[test]
fn a_seed_replays_exactly() {
    let [first, again, other] = [1, 1, 2].map(|seed| World::new(seed, false).run());
    assert_eq!(first, again);
    assert_ne!(first, other);
}
