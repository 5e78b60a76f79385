//! What the books hold for the [guard on drivers](crate::scheduler::drivers).

use hearth_common::model::application::Waiter;

use super::Ledger;
use crate::scheduler::app::{Drivers, Phase};
use crate::scheduler::executor::{Executor, State};
use crate::scheduler::keys::{AppKey, AskKey, ExecutorKey, Member};

impl Ledger {
    /// From now on each of those executors needs a permit.
    pub(in crate::scheduler) fn count_as_drivers(&mut self, key: AppKey, drivers: Drivers) {
        let app = &mut self.apps[key];
        app.drivers = drivers;
        for (profile, ask) in app.asks.iter_mut().enumerate() {
            ask.permits = drivers.include(profile).then_some(0);
        }
        self.guarded.insert(key);
        self.refresh(key);
    }

    pub(in crate::scheduler) fn set_permits(&mut self, key: AskKey, permits: u32) {
        if self[key].permits.replace(permits) != Some(permits) {
            self.refresh(key.app);
        }
    }

    /// Takes a driver's executor away, and keeps its application from taking the room back.
    pub(in crate::scheduler) fn evict(&mut self, victim: ExecutorKey) {
        let key = self.executors[victim].ask.app;
        self.apps[key].is_evicted = true;
        let drivers =
            if self.apps[key].drivers == Drivers::FirstProfile { Drivers::FirstProfile } else { Drivers::All };
        self.count_as_drivers(key, drivers);
        self.mark_leaving(victim);
    }

    /// The application takes over its waiter's place in line, or those that came after that would all go first.
    pub(in crate::scheduler) fn set_waiter(&mut self, key: AppKey, waiter: Waiter) {
        let parent = self.app_key(&waiter.app);
        self.apps[key].waiter = Some(waiter);
        self.guarded.insert(key);
        if let Some(parent) = parent {
            self.apps[key].arrived = self.apps[key].arrived.min(self.apps[parent].arrived);
            if self.is_held_back_by(key, parent) {
                self.start(key);
            }
        }
        self.refresh(key);
    }

    /// Whether each limit on running applications that holds `key` back also counts `parent`, which waits for it. Only
    /// one application at a time may share its waiter's place.
    fn is_held_back_by(&self, key: AppKey, parent: AppKey) -> bool {
        let mut full = self.queues_over(key).filter(|queue| self.queues[*queue].is_full_of_apps());
        let mut others = self.guarded.iter().map(|other| &self.apps[*other]);
        self.apps[key].phase == Phase::HeldBack
            && full.all(|queue| self.is_within(parent, Member::Queue(queue)))
            && !others.any(|other| other.phase == Phase::Running && other.waiter == self.apps[key].waiter)
    }

    /// The running executor whose task waits for the application.
    pub(in crate::scheduler) fn waiter_of(&self, key: AppKey) -> Option<ExecutorKey> {
        let waiter = self.apps[key].waiter.as_ref()?;
        let executor = *self.apps[self.app_key(&waiter.app)?].executors.get(&waiter.executor)?;
        (self.executors[executor].state == State::Running).then_some(executor)
    }

    /// Whether it does nothing but wait for other executors.
    pub(in crate::scheduler) fn is_driver(&self, executor: &Executor) -> bool {
        let AskKey { app, profile } = executor.ask;
        let is_waiter = executor.state == State::Running && self.waiters.contains(&(app, executor.id));
        is_waiter || (self.apps[app].drivers == Drivers::FirstProfile && Drivers::FirstProfile.include(profile))
    }

    /// A task that waits may never end, so no promise can count on its room.
    pub(in crate::scheduler) fn update_waiters(&mut self) {
        let waiters = Vec::from_iter(self.guarded.iter().filter_map(|app| self.waiter_of(*app)));
        self.waiters = waiters.iter().map(|key| (self.executors[*key].ask.app, self.executors[*key].id)).collect();
        for key in waiters {
            while let Some(mark) = self.executors[key].victim {
                self.cancel_promise(mark.promise);
            }
        }
    }

    /// The application is ending.
    pub(super) fn stop_guarding(&mut self, key: AppKey) {
        if !self.guarded.remove(&key) {
            return;
        }
        // What an evicted task had submitted ends with it, which is no progress.
        if self.apps[key].waiter.is_none() || self.waiter_of(key).is_some() {
            self.end_evictions();
        }
        let app = &mut self.apps[key];
        (app.drivers, app.waiter, app.is_evicted) = (Drivers::None, None, false);
        self.dirty.drivers = true;
        let held_back = self.guarded.iter().filter(|other| self.apps[**other].phase == Phase::HeldBack);
        for other in Vec::from_iter(held_back.copied()) {
            let parent = self.waiter_of(other).map(|waiter| self.executors[waiter].ask.app);
            if parent.is_some_and(|parent| self.is_held_back_by(other, parent)) {
                self.start(other);
            }
        }
    }

    pub(super) fn end_evictions(&mut self) {
        for key in &self.guarded {
            self.apps[*key].is_evicted = false;
        }
    }
}
