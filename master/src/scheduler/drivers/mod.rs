//! The guard on drivers.
//!
//! A *driver* here is an executor that holds resources only to wait for other executors: that of a driven service, or
//! one whose task waits for an application. If drivers took everything, nothing would ever end. So a known driver starts
//! only with a permit, within its queue's `share`. A task is not known for a driver until it waits, and drivers within
//! their share can still stand where an executor needs the room, so a `deadlock` is also found and broken.

mod deadlock;
mod share;

use super::keys::ExecutorKey;
use super::ledger::Ledger;

/// Call it before a pass. Returns the drivers to preempt, which count as leaving.
pub(super) fn review(ledger: &mut Ledger) -> Vec<ExecutorKey> {
    let mut victims = Vec::new();
    if !ledger.dirty.drivers {
        return victims;
    }
    ledger.update_waiters();
    // A driver that gets its permit may be the one that finds no room.
    for (ask, permits) in share::permits(ledger) {
        ledger.set_permits(ask, permits);
    }
    while let Some(victim) = deadlock::victim(ledger) {
        ledger.evict(victim);
        victims.push(victim);
    }
    ledger.dirty.drivers = false;
    victims
}
