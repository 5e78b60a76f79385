//! A built-in executor or driver that has finished a short order, and stays for the keeper's next.
//!
//! A new process must map this program's code again, which costs more than all else that a short job has it do.

use std::time::{Duration, Instant};

use rustix::io::retry_on_intr;
use rustix::process::{Signal, WaitOptions, kill_process, waitpid};

use super::child::Child;
use super::protocol::{Kind, Order};
use crate::system::account::Rights;
use crate::system::process::table::to_pid;
use crate::system::process::usage::Footprint;
use crate::system::process::{status, usage};

/// Longer work loses next to nothing by a new process.
const LONGEST_ORDER: Duration = Duration::from_secs(1);
/// A task's peak memory starts at its executor's, so an earlier job's data would show in it.
const MAX_PEAK_DATA_BYTES: u64 = 2 << 20;
/// Bounds whatever builds up in a process from one order to the next.
const MAX_ORDERS: u32 = 256;

pub(super) struct Resident {
    child: Child,
    kind: Kind,
    rights: Option<Rights>,
    /// Of all its orders, which the keeper's own count lacks until it is reaped.
    cpu: Duration,
}

impl Resident {
    /// Whether a child that has finished `order`, which it was given at `since`, may stay.
    pub(super) fn admits(child: &Child, order: &Order, since: Instant) -> bool {
        let is_light = |footprint: Footprint| footprint.threads == 1 && footprint.peak_data <= MAX_PEAK_DATA_BYTES;
        order.memory.is_none()
            && child.orders < MAX_ORDERS
            && since.elapsed() < LONGEST_ORDER
            && Footprint::read(child.pid).is_some_and(is_light)
            && is_alone(child.pid)
    }

    pub(super) fn new(child: Child, kind: Kind, rights: Option<Rights>, cpu: Duration) -> Self {
        Self { child, kind, rights, cpu }
    }

    pub(super) fn pid(&self) -> u32 {
        self.child.pid
    }

    pub(super) fn cpu(&self) -> Duration {
        self.cpu
    }

    /// Ends it, unless it can carry out `order`. A memory limit takes a new process, which enters it while it is root.
    pub(super) fn engage(self, order: &Order, rights: Option<&Rights>) -> Option<Child> {
        let fits = self.kind == order.program.kind() && self.rights.as_ref() == rights && order.memory.is_none();
        if fits && status::is_undisturbed(self.pid()) {
            return Some(self.child);
        }
        let pid = to_pid(self.pid())?;
        _ = kill_process(pid, Signal::KILL);
        _ = retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()));
        None
    }
}

/// Whether a child of one thread is all that is left of the keeper's tree. The child comes first: a process that it loses
/// meanwhile falls to the keeper.
fn is_alone(child: u32) -> bool {
    let keeper = std::process::id();
    usage::children_of_thread(child, child).is_empty() && usage::children_of_thread(keeper, keeper) == [child]
}
