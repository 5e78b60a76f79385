//! Shuffle jobs run without pause while processes are killed and frozen and links are cut at random.
//!
//! `CHAOS_SEED` chooses the faults and their lengths. Where in a job each one lands depends on timing too.

mod remains;
mod storm;
mod testbed;
mod users;

use std::sync::atomic::AtomicBool;
use std::{env, thread};

use self::storm::Storm;
use self::testbed::Testbed;
use self::users::{Style, User, Workload};
use crate::harness::Sandbox;

#[test]
fn jobs_survive_a_few_faults() {
    survive(8);
}

#[test]
#[ignore = "takes about two minutes"]
fn jobs_survive_over_a_hundred_faults() {
    survive(8 * storm::FAULTS.len());
}

fn survive(faults: usize) {
    let seed = env::var("CHAOS_SEED").map_or(1, |seed| seed.parse().expect("CHAOS_SEED is a number"));
    let sandbox = Sandbox::new();
    let mut testbed = Testbed::start(&sandbox);
    let workload = Workload::prepare(&sandbox, &testbed.client_link.address);

    let is_calm = AtomicBool::new(false);
    let users = Style::ALL.map(|style| User { style, workload: &workload, is_calm: &is_calm });
    let jobs = thread::scope(|scope| {
        let users = users.each_ref().map(|user| scope.spawn(|| user.run_jobs()));
        let mut storm = Storm::new(&mut testbed, seed, &is_calm);
        // A user stops early only by failing.
        for _ in (0..faults).take_while(|_| !users.iter().any(|user| user.is_finished())) {
            storm.strike();
        }
        drop(storm);
        users.map(|user| user.join().expect("a job went wrong"))
    });
    println!("seed {seed}: {faults} faults, and jobs that were {:?}: {jobs:?}", Style::ALL);

    testbed.wait_for_idle();
    remains::assert_none(&sandbox, &testbed);
    workload.assert_folders_hold_only_their_output();
}
