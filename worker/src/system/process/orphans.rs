//! Ending the processes whose keeper was killed.

use std::collections::BTreeSet;
use std::time::Duration;

use hearth_common::model::ids::WorkerId;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{PidfdFlags, Signal, WaitOptions, pidfd_open};

use super::table::{self, Process, to_pid};

/// Every process under a keeper inherits this variable, which names the worker.
pub(crate) const MARK: &str = "HEARTH_KEEPER";
const ROUND: Duration = Duration::from_millis(10);
const MAX_ROUNDS: usize = 100;

/// Kills and reaps what this process has adopted from `keeper`, and says whether it found anything. Call it until it
/// finds nothing.
///
/// A process can also have children that it never started, from the shell that became it. A keeper's descendants
/// differ from those in that they are younger than the keeper and can never be in this process's session.
pub(crate) fn kill_adopted(keeper: &Process, other_keepers: &BTreeSet<u32>) -> bool {
    let Some(own) = Process::read(std::process::id()) else { return false };
    let orphans = table::trees(&table::all(), |process| {
        let is_adopted = process.parent == own.pid && !other_keepers.contains(&process.pid);
        is_adopted && process.session != own.session && process.started >= keeper.started
    });
    for orphan in &orphans {
        orphan.signal(Signal::KILL);
        if let Some(child) = to_pid(orphan.pid).filter(|_| orphan.parent == own.pid) {
            _ = rustix::process::waitpid(Some(child), WaitOptions::NOHANG);
        }
    }
    !orphans.is_empty()
}

/// Kills the child of a spare keeper that has been reaped. False if that is yet to be reaped itself: it is a user's process,
/// which that user can keep from ending, so this waits only for a moment.
pub(crate) fn kill_resident(pid: u32) -> bool {
    const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
    let adopted = Process::read(pid).filter(|process| process.parent == std::process::id());
    let Some((resident, pid)) = adopted.zip(to_pid(pid)) else { return true };
    resident.signal(Signal::KILL);
    if let Ok(handle) = pidfd_open(pid, PidfdFlags::empty()) {
        _ = rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&handle, PollFlags::IN)], Some(&PATIENCE)));
    }
    !matches!(rustix::process::waitpid(Some(pid), WaitOptions::NOHANG), Ok(None))
}

/// Kills the trees that carry the mark of a worker that has died. Blocks the thread, for a second at most.
pub(crate) fn kill_marked(worker: &WorkerId) {
    let mark = format!("{MARK}={worker}");
    for _ in 0..MAX_ROUNDS {
        let orphans = table::trees(&table::all(), |process| process.has_variable(&mark));
        // This worker may itself have been started from one of the dead worker's tasks.
        if orphans.is_empty() || orphans.iter().any(|orphan| orphan.pid == std::process::id()) {
            return;
        }
        orphans.iter().for_each(|orphan| orphan.signal(Signal::KILL));
        std::thread::sleep(ROUND);
    }
}
