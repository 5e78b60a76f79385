//! Sandboxes and clusters for the tests. Whatever a test starts is killed when its sandbox is dropped.

mod cluster;
mod network;
mod process;
mod sandbox;
mod terminal;

use std::thread;
use std::time::{Duration, Instant};

pub(crate) use cluster::Cluster;
pub(crate) use network::{Proxy, dials_from, free_port};
pub(crate) use process::{Process, Run, Signal, is_alive, send_signal, session_of};
pub(crate) use sandbox::Sandbox;
pub(crate) use terminal::Terminal;

/// Long enough for a busy machine. Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

/// Polls until `probe` gives a value.
#[track_caller]
pub(crate) fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    poll(probe).unwrap_or_else(|| panic!("gave up waiting for {what}"))
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        if let Some(value) = probe() {
            return Some(value);
        }
        thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(100)));
    }
    None
}
