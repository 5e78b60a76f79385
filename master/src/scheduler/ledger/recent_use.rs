//! Keeps the users' places in line up to date with what they have used lately.

use std::mem;
use std::time::Duration;

use hearth_common::model::user::Name;
use hearth_common::time::Timestamp;

use super::Ledger;

/// The use of an executor that still runs counts with at most this delay.
const READING_INTERVAL: Duration = Duration::from_secs(1);

impl Ledger {
    pub(in crate::scheduler) fn note_past_use(&mut self, user: &Name, core_seconds: f64, age: Duration) {
        self.usage.add_past(user, core_seconds, age, self.now);
        self.next_reading = Timestamp::default();
    }

    /// Call it before a pass.
    pub(in crate::scheduler) fn update_recent_uses(&mut self) {
        self.usage.settle(self.now);
        let mut queues = mem::take(&mut self.dirty.recent_uses);
        if self.next_reading <= self.now {
            self.next_reading = self.now + READING_INTERVAL;
            self.usage.forget_idle_users(self.now);
            queues = self.queues.iter().map(|(key, _)| key).collect();
        }
        queues.dedup();
        for queue in queues {
            self.queues.update_recent_use(queue, |user| self.usage.recent(user, self.now));
        }
    }
}
