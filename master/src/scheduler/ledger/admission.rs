//! Applications coming and going, and the limits on how many run.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;

use hearth_common::model::ids::AppId;
use hearth_common::model::user::User;

use super::Ledger;
use crate::scheduler::amounts::Amounts;
use crate::scheduler::app::{App, Phase};
use crate::scheduler::keys::{AppKey, AskKey, QueueKey, ROOT};
use crate::scheduler::overtaking::Overtaken;
use crate::scheduler::rank::Seniority;

impl Ledger {
    /// Counts the application in the named queue, in its user's queue there, and under the limits on its user.
    pub(super) fn enter_queue(&mut self, key: AppKey, named: QueueKey) {
        let app = &mut self.apps[key];
        app.queue = named;
        if let Some(user) = app.user {
            let seniority = Seniority { arrival: app.arrival, ..Seniority::default() };
            app.queue = self.queues.provide_user_queue(named, user, seniority);
            app.user_limits = self.queues.provide_user_limits(named, user, self.usage.name(user));
            self.dirty.recent_uses.push(app.queue);
        }
        for queue in app.user_limits.iter().chain([&app.queue]) {
            self.queues.add_app(*queue, key);
        }
        self.queues.edit_sums(app, |queue| {
            queue.used += &app.used;
            queue.going += &app.going;
            queue.promised += &app.promised;
            queue.present += 1;
            if app.phase == Phase::Running {
                queue.running_apps += 1;
            }
        });
    }

    /// Takes an application that has ended off the books of its queues and of its user.
    fn leave(&mut self, key: AppKey) {
        let app = &mut self.apps[key];
        self.queues.edit_sums(app, |queue| {
            queue.used -= &app.used;
            queue.going -= &app.going;
            queue.present = queue.present.strict_sub(1);
        });
        self.queues.rerank(app.queue);
        for queue in app.user_limits.drain(..).chain([app.queue]) {
            self.queues.remove_app(queue, key);
        }
        if let Some(user) = app.user.take() {
            self.usage.remove_cores(user, app.used.cores);
            self.usage.remove_app(user);
        }
    }

    /// The application with this id. An unknown id is entered as an ended application, to carry its executors.
    pub(in crate::scheduler) fn find_or_enter(&mut self, id: &AppId) -> AppKey {
        self.app_key(id).unwrap_or_else(|| {
            let key = AppKey::new(self.apps.insert(App::ended(id.clone())));
            self.app_keys.insert(id.clone(), key);
            self.enter_queue(key, ROOT);
            key
        })
    }

    /// Begins the life of an application that is new, or that has ended and is resumed.
    pub(in crate::scheduler) fn begin(&mut self, key: AppKey, owner: &User, queue: QueueKey) {
        assert_eq!(self.apps[key].phase, Phase::Ended, "{} begins twice", self.apps[key].id);
        self.leave(key);
        self.arrivals += 1;
        let (app, user) = (&mut self.apps[key], self.usage.add_app(&owner.name));
        self.usage.add_cores(user, app.used.cores);
        (app.user, app.is_privileged, app.overtaken) = (Some(user), owner.is_admin(), Overtaken::default());
        (app.arrival, app.phase) = (self.arrivals, Phase::HeldBack);
        (app.arrived, app.deadline, app.last_grant) = (self.now, None, None);
        self.held_back.insert(app.arrival, key);
        self.enter_queue(key, queue);
        self.take_place(key);
        if self.may_start(key) {
            self.start(key);
        }
        self.refresh(key);
    }

    fn may_start(&self, key: AppKey) -> bool {
        self.apps[key].phase == Phase::HeldBack && !self.queues_over(key).any(|it| self.queues[it].is_full_of_apps())
    }

    /// Lets an application that is held back ask for executors.
    pub(in crate::scheduler) fn start(&mut self, key: AppKey) {
        let app = &mut self.apps[key];
        if app.phase == Phase::HeldBack {
            app.phase = Phase::Running;
            self.held_back.remove(&app.arrival);
            self.queues.edit_sums(app, |queue| queue.running_apps += 1);
            self.refresh(key);
        }
    }

    /// Queues take turns by arrival. Inside one, the user who runs the fewest applications there goes first.
    pub(super) fn start_held_back(&mut self) {
        let held_back = Vec::from_iter(self.held_back.values().copied());
        let mut by_user: BTreeMap<QueueKey, VecDeque<AppKey>> = BTreeMap::new();
        for key in held_back.iter().filter(|key| self.queues.has_rival_users(self.apps[**key].queue)) {
            by_user.entry(self.apps[*key].queue).or_default().push_back(*key);
        }
        for key in held_back {
            while self.may_start(key) {
                let first = self.first_to_start(key, &by_user);
                if first != key {
                    self.apps[key].overtaken.note(self.now);
                }
                by_user.get_mut(&self.apps[first].queue).and_then(VecDeque::pop_front);
                self.start(first);
            }
        }
    }

    /// The application that has been held back longest, or another user's in its queue that goes before it.
    fn first_to_start(&self, oldest: AppKey, by_user: &BTreeMap<QueueKey, VecDeque<AppKey>>) -> AppKey {
        let app = &self.apps[oldest];
        if !self.queues.has_rival_users(app.queue) || !app.overtaken.allows_more(self.now, &self.options) {
            return oldest;
        }
        let users = &self.queues[self.queues.named_of(app.queue)].children;
        let firsts = users.iter().filter_map(|user| by_user.get(user)?.front().copied());
        let order = |key: &AppKey| {
            let app = &self.apps[*key];
            (self.queues[app.queue].running_apps, app.user.map(|user| self.usage.recent(user, self.now)), app.arrival)
        };
        firsts.filter(|key| self.may_start(*key)).min_by_key(order).unwrap_or(oldest)
    }

    pub(in crate::scheduler) fn end(&mut self, key: AppKey) {
        self.stop_guarding(key);
        self.give_up_place(key);
        self.set_demand(key, &[]);
        let executors: BTreeSet<_> = self.apps[key].executors.values().copied().collect();
        for executor in executors {
            self.mark_leaving(executor);
        }
        let app = &mut self.apps[key];
        let (profiles, mut was_full) = (app.asks.len(), false);
        match mem::replace(&mut app.phase, Phase::Ended) {
            Phase::HeldBack => {
                self.held_back.remove(&app.arrival);
            }
            Phase::Running => self.queues.edit_sums(app, |queue| {
                was_full |= queue.is_full_of_apps();
                queue.running_apps = queue.running_apps.strict_sub(1);
            }),
            Phase::Ended => {}
        }
        app.asks.clear();
        app.quotas.clear();
        self.dirty.quotas.remove(&key);
        for profile in 0..profiles {
            self.dirty.asks.remove(&AskKey { app: key, profile });
        }
        self.forget_if_gone(key);
        if was_full {
            self.start_held_back();
        }
    }

    pub(super) fn forget_if_gone(&mut self, key: AppKey) {
        if self.apps[key].phase == Phase::Ended && self.apps[key].executors.is_empty() {
            self.leave(key);
            let app = self.apps.remove(key.position());
            assert_eq!(app.used, Amounts::NOTHING, "{} has no executors, and so nothing in use", app.id);
            self.app_keys.remove(&app.id);
        }
    }
}
