//! The guard on drivers.
//!
//! A *driver* here is an executor that holds resources only to wait for other executors: that of a driven service, or
//! one whose task waits for an application. If drivers took everything, nothing would ever end. So a known driver starts
//! only with a permit, within its queue's `share`. A task is not known for a driver until it waits, and drivers within
//! their share can still stand where an executor needs the room, so a `deadlock` is also found and broken.

mod deadlock;
mod share;

use std::time::Duration;

use hearth_common::time::Timestamp;

use super::keys::ExecutorKey;
use super::ledger::Ledger;

/// How long a deadlock must last. After a restart of the master, the worker that has room may be the last to register.
const DEADLOCK_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(super) struct DriverGuard {
    /// Set while there is a deadlock.
    evict_at: Option<Timestamp>,
}

impl DriverGuard {
    pub(super) fn next_deadline(&self, ledger: &Ledger) -> Option<Timestamp> {
        if ledger.dirty.drivers { Some(ledger.now) } else { self.evict_at }
    }

    /// Call it before a pass. Returns the drivers to preempt, which count as leaving.
    pub(super) fn review(&mut self, ledger: &mut Ledger) -> Vec<ExecutorKey> {
        let mut victims = Vec::new();
        if self.next_deadline(ledger).is_none_or(|due| due > ledger.now) {
            return victims;
        }
        ledger.update_waiters();
        // A driver that gets its permit may be the one that finds no room.
        for (ask, permits) in share::permits(ledger) {
            ledger.set_permits(ask, permits);
        }
        let evict_at = self.evict_at.take().unwrap_or(ledger.now + DEADLOCK_PATIENCE);
        while let Some(victim) = deadlock::victim(ledger) {
            if ledger.now < evict_at {
                self.evict_at = Some(evict_at);
                break;
            }
            ledger.evict(victim);
            victims.push(victim);
        }
        ledger.dirty.drivers = false;
        victims
    }
}
