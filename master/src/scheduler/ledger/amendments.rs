//! A new queue, priority or time limit for an application that is in the books.

use std::time::Duration;

use hearth_common::text::count;
use hearth_common::time::Timestamp;

use super::Ledger;
use crate::scheduler::amounts::Amounts;
use crate::scheduler::app::Phase;
use crate::scheduler::bounds::Bounds;
use crate::scheduler::config::lineage;
use crate::scheduler::keys::{AppKey, Member, QueueKey};

impl Ledger {
    /// The limit that the application's executors would pass in the queue at `path`. One with none can wait anywhere.
    pub(in crate::scheduler) fn obstacle_to_move(&self, key: AppKey, path: &str) -> Option<String> {
        if self.apps[key].executors.is_empty() {
            return None;
        }
        let above = lineage(path).filter_map(|path| self.queues.key(path));
        let mut entered = above.filter(|queue| !self.is_within(key, Member::Queue(*queue)));
        entered.find_map(|queue| self.limit_passed_in(key, queue))
    }

    fn limit_passed_in(&self, key: AppKey, within: QueueKey) -> Option<String> {
        let (app, queue) = (&self.apps[key], &self.queues[within]);
        let path = &queue.path;
        if let Some((kind, _)) = queue.max.passed_by(&queue.claimed(), &app.used) {
            return Some(format!("queue {path} would pass its `max` of {kind}"));
        }
        if queue.is_full_of_apps() {
            return Some(format!("queue {path} is at its `max_running_apps`"));
        }
        let (name, limits) = (self.usage.name(app.user?), &queue.rules.per_user);
        let (mut used, mut running) = (Amounts::default(), 0);
        for (_, own) in
            self.apps().filter(|(other, it)| it.user == app.user && self.is_within(*other, Member::Queue(within)))
        {
            used += &own.claimed();
            running += u32::from(own.phase == Phase::Running);
        }
        if let Some((kind, _)) = Bounds::new(&limits.max, self.queues.cluster()).passed_by(&used, &app.used) {
            return Some(format!("{name} would pass the `max_per_user` of {kind} in queue {path}"));
        }
        let most = limits.max_running_apps_of(name).filter(|most| running >= *most)?;
        Some(format!("{name} may run at most {} at a time in queue {path}", count(most, "application")))
    }

    /// One that holds nothing must pass the new queue's limits on running applications, as if it arrived there.
    pub(in crate::scheduler) fn move_to(&mut self, key: AppKey, path: &str) {
        if self.queues[self.apps[key].queue].path == path {
            return;
        }
        self.cancel_plans_of(key);
        let queue = self.provide_queue(path);
        let app = &mut self.apps[key];
        app.queue = queue;
        if app.executors.is_empty() {
            app.phase = Phase::HeldBack;
            self.held_back.insert(app.arrival, key);
        }
        self.rebuild_queues(Some(path));
    }

    pub(in crate::scheduler) fn set_priority(&mut self, key: AppKey, priority: i32) {
        if self.apps[key].priority != priority {
            self.give_up_place(key);
            self.apps[key].priority = priority;
            self.retake_place(key);
            self.refresh(key);
        }
    }

    pub(in crate::scheduler) fn set_time_limit(
        &mut self,
        key: AppKey,
        limit: Option<Duration>,
        deadline: Option<Timestamp>,
    ) {
        if self.apps[key].time_limit != limit {
            (self.apps[key].time_limit, self.apps[key].deadline) = (limit, deadline);
            self.cancel_plans_of(key);
            self.refresh(key);
        }
    }

    /// Its own promises, and those that wait for its executors, were made on terms that no longer hold.
    fn cancel_plans_of(&mut self, key: AppKey) {
        loop {
            let app = &self.apps[key];
            let own = app.asks.iter().flat_map(|ask| ask.promises.iter().copied());
            let waiting = app.executors.values().filter_map(|executor| self.executors[*executor].awaited_by());
            let Some(youngest) = own.chain(waiting).max() else { return };
            self.cancel_promise(youngest);
        }
    }
}
