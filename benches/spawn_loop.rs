//! The ceiling for short tasks: two threads that do nothing but spawn `/bin/true` and wait for it.
//!
//! Usage: `spawn_loop COUNT`

use std::process::Command;
use std::{env, thread};

fn main() {
    let count: u32 = env::args().nth(1).and_then(|count| count.parse().ok()).unwrap_or(10_000);
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| (0..count / 2).for_each(|_| assert!(Command::new("/bin/true").status().unwrap().success())));
        }
    });
}
