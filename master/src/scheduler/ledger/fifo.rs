//! Priorities in a `fifo` queue. Each arrival gives its user one place in the queue, and the user's applications take
//! that user's places in the order of their priorities. So a priority costs other users nothing.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hearth_common::view::Policy;

use super::Ledger;
use crate::scheduler::app::Phase;
use crate::scheduler::keys::{AppKey, QueueKey, UserKey};

/// The applications of `fifo` queues. Among one user's in one queue, the places rise in this order.
pub(super) type FifoOrder = BTreeMap<Entry, AppKey>;
type Entry = (QueueKey, Option<UserKey>, Reverse<i32>, u64);

impl Ledger {
    /// For an application that has just arrived.
    pub(super) fn take_place(&mut self, key: AppKey) {
        self.apps[key].place = self.apps[key].arrival;
        let Some(entry) = self.fifo_entry(key) else { return };
        self.fifo_order.insert(entry, key);
        let own = self.fifo_order.range(entry..).take_while(|(other, _)| (other.0, other.1) == (entry.0, entry.1));
        let moved = Vec::from_iter(own.map(|(_, app)| *app));
        self.deal_places(&moved);
        for app in moved {
            self.refresh(app);
        }
    }

    /// For an application that gave its place up to change its priority. It may now go before or behind its user's others.
    pub(super) fn retake_place(&mut self, key: AppKey) {
        let Some(entry @ (queue, user, ..)) = self.fifo_entry(key) else { return };
        self.fifo_order.insert(entry, key);
        let own =
            self.fifo_order.range((queue, user, Reverse(i32::MAX), 0)..=(queue, user, Reverse(i32::MIN), u64::MAX));
        let own = Vec::from_iter(own.map(|(_, app)| *app));
        self.deal_places(&own);
        for app in own {
            self.refresh(app);
        }
    }

    pub(super) fn give_up_place(&mut self, key: AppKey) {
        if let Some(entry) = self.fifo_entry(key) {
            self.fifo_order.remove(&entry);
        }
    }

    /// For queues that were built afresh. Each application must be refreshed.
    pub(super) fn deal_all_places(&mut self) {
        self.fifo_order.clear();
        for key in self.app_keys() {
            match self.fifo_entry(key) {
                Some(entry) => _ = self.fifo_order.insert(entry, key),
                None => self.apps[key].place = self.apps[key].arrival,
            }
        }
        let entries = Vec::from_iter(self.fifo_order.iter().map(|((queue, user, ..), app)| ((*queue, *user), *app)));
        for own in entries.chunk_by(|a, b| a.0 == b.0) {
            self.deal_places(&Vec::from_iter(own.iter().map(|(_, app)| *app)));
        }
    }

    /// Gives the earliest of their places to the first, and so on.
    fn deal_places(&mut self, apps: &[AppKey]) {
        let mut places = Vec::from_iter(apps.iter().map(|app| self.apps[*app].place));
        places.sort_unstable();
        for (app, place) in apps.iter().zip(places) {
            self.apps[*app].place = place;
        }
    }

    fn fifo_entry(&self, key: AppKey) -> Option<Entry> {
        let app = &self.apps[key];
        let has_place = app.phase != Phase::Ended && self.queues[app.queue].policy == Policy::Fifo;
        has_place.then_some((app.queue, app.user, Reverse(app.priority), app.arrival))
    }

    pub(super) fn check_places(&self) {
        assert_eq!(self.fifo_order, self.apps().filter_map(|(key, _)| Some((self.fifo_entry(key)?, key))).collect());
        let places = self.fifo_order.iter().map(|((queue, user, ..), app)| (queue, user, self.apps[*app].place));
        assert!(places.is_sorted());
    }
}
