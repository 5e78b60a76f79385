//! The executors that applications hold, and where more may go.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Ledger;
use super::promises::Departure;
use crate::scheduler::amounts::{Amounts, narrow_u32, narrow_u64};
use crate::scheduler::app::Phase;
use crate::scheduler::executor::{Executor, State};
use crate::scheduler::keys::{AskKey, ExecutorKey, WorkerKey};
use crate::scheduler::load::Load;

/// How many executors a plan that is being made has on each worker.
pub(in crate::scheduler) type Chosen = FxHashMap<WorkerKey, u32>;

impl Ledger {
    /// The ask's running executors on the worker.
    pub(in crate::scheduler) fn held_on(&self, ask: AskKey, worker: WorkerKey) -> u32 {
        let app = &self.apps[ask.app];
        let Some(presence) = app.kept_on.get(&worker) else { return 0 };
        if app.asks.len() == 1 {
            return presence.executors;
        }
        narrow_u32(self.executors_on(worker).filter(|it| it.ask == ask && it.state == State::Running).count())
    }

    /// Whether a new executor of the ask could go to the worker, once there is room.
    pub(in crate::scheduler) fn suits(&self, ask: AskKey, worker: WorkerKey) -> bool {
        self.most_on(ask, worker, &Chosen::default(), |_| true) > 0
    }

    /// How many more executors of the ask could go to the worker if room were no matter, beside those `chosen` and
    /// those in the books that `count`.
    pub(in crate::scheduler) fn most_on(
        &self,
        key: AskKey,
        worker: WorkerKey,
        chosen: &Chosen,
        counts: impl Fn(&Executor) -> bool,
    ) -> u32 {
        let (app, ask) = (&self.apps[key.app], &self[key]);
        if !ask.could_run_on(&self.workers[worker]) {
            return 0;
        }
        let left = |most: u32, workers: &[WorkerKey], is_own: &dyn Fn(&Executor) -> bool| {
            let booked = workers.iter().flat_map(|key| self.executors_on(*key)).filter(|it| is_own(it) && counts(it));
            let chosen: u32 = workers.iter().filter_map(|worker| chosen.get(worker)).sum();
            most.saturating_sub(narrow_u32(booked.count())).saturating_sub(chosen)
        };
        let node = || self.workers.named(&self.workers[worker].node);
        let limits = [
            ask.elastic.then(|| {
                left(1, &[worker], &|it| it.ask == key && matches!(it.state, State::Running | State::Promised(_)))
            }),
            ask.constraints.per_node.map(|most| left(most, node(), &|it| it.ask == key)),
            app.constraints.per_node.map(|most| left(most, node(), &|it| it.ask.app == key.app)),
        ];
        limits.into_iter().flatten().min().unwrap_or(u32::MAX)
    }

    /// How many executors of the ask the offered room could start now, counting no further than `most`.
    pub(in crate::scheduler) fn room_for(&self, key: AskKey, most: u32) -> u32 {
        let (shape, mut chosen, mut room) = (&self[key].shape, Chosen::default(), 0);
        for worker_key in self.workers.offering(shape, None).map(|room| room.worker) {
            let (worker, allowed) = (&self.workers[worker_key], self.most_on(key, worker_key, &chosen, |_| true));
            let fitting = worker.claimed().fitting(shape, &worker.capacity, allowed.min(most - room));
            chosen.insert(worker_key, fitting);
            room += fitting;
            if room == most {
                break;
            }
        }
        room
    }

    /// Books a new executor, for which the worker must have room.
    pub(in crate::scheduler) fn grant(&mut self, executor: Executor) -> ExecutorKey {
        let app = &mut self.apps[executor.ask.app];
        assert_eq!(app.phase, Phase::Running, "a grant goes to a running application");
        app.deadline = app.deadline.or(app.time_limit.map(|limit| self.now + limit));
        self.assert_room(executor.worker, &Load::of([&executor]));
        self.grants += 1;
        self.add_executor(executor)
    }

    fn assert_room(&self, worker: WorkerKey, need: &Load) {
        let worker = &self.workers[worker];
        let has_room = !worker.draining && worker.used.admits(need, &worker.capacity);
        assert!(has_room, "there is no room for {need:?} on {worker:?}");
    }

    /// Books an executor whether or not it fits, since one from before a restart may pass the limits of today.
    pub(in crate::scheduler) fn add_executor(&mut self, executor: Executor) -> ExecutorKey {
        let (id, ask, worker, state) = (executor.id, executor.ask, executor.worker, executor.state);
        let key = ExecutorKey::new(self.executors.insert(executor));
        let executor = &self.executors[key];
        let app = &mut self.apps[ask.app];
        let namesake = app.executors.insert(id, key);
        assert!(namesake.is_none(), "executor {id} of {} is booked twice", app.id);
        app.next_executor.0 = app.next_executor.0.max(id.0.saturating_add(1));
        app.last_grant = Some(self.now);
        if app.executors.len() == 1 {
            self.holders.insert(ask.app);
        }
        if state == State::Running {
            app.kept_on.entry(worker).or_default().executors += 1;
            let ask = &mut app.asks[ask.profile];
            ask.held += 1;
            ask.permits = ask.permits.map(|permits| permits.saturating_sub(1));
        }
        self.workers.change(worker, |worker| {
            worker.executors.push(key);
            worker.used.count_in(executor);
        });
        let amounts = Arc::clone(&executor.amounts);
        self.count_plans(key);
        self.charge(key, &amounts);
        key
    }

    pub(in crate::scheduler) fn grow(&mut self, key: ExecutorKey, more: &Amounts) {
        let worker = self.executors[key].worker;
        self.assert_room(worker, &more.clone().into());
        self.uncount_plans(key);
        *Arc::make_mut(&mut self.executors[key].amounts) += more;
        self.count_plans(key);
        self.workers.change(worker, |worker| worker.used.add(more, None));
        self.charge(key, more);
    }

    fn charge(&mut self, key: ExecutorKey, more: &Amounts) {
        let executor = &self.executors[key];
        let app_key = executor.ask.app;
        let app = &mut self.apps[app_key];
        app.used += more;
        if let Some(user) = app.user {
            self.usage.add_cores(user, more.cores);
        }
        if executor.state == State::Running {
            app.kept += more;
            app.kept_on.entry(executor.worker).or_default().cores += narrow_u64(more.cores);
        }
        if !app.quotas.is_empty() {
            self.dirty.quotas.insert(app_key);
        }
        self.queues.edit_sums(app, |queue| queue.used += more);
        self.refresh(app_key);
    }

    pub(in crate::scheduler) fn mark_leaving(&mut self, key: ExecutorKey) {
        if self.executors[key].state != State::Leaving {
            let departure = self.depart(key);
            self.executors[key].state = State::Leaving;
            self.count_plans(key);
            self.recheck_promises_beside(key);
            if let Some(departure) = departure {
                self.follow_departure(departure);
            }
            self.refresh(self.executors[key].ask.app);
        }
    }

    pub(in crate::scheduler) fn mark_finishing(&mut self, key: ExecutorKey) {
        if self.executors[key].state == State::Running {
            while let Some(mark) = self.executors[key].victim {
                self.cancel_promise(mark.promise);
            }
            self.stop_keeping(key);
            self.executors[key].state = State::Finishing;
            self.refresh(self.executors[key].ask.app);
        }
    }

    /// Does nothing for an executor that has stopped running already.
    fn depart(&mut self, key: ExecutorKey) -> Option<Departure> {
        (self.executors[key].state == State::Running).then(|| {
            let departure = self.note_departure(key);
            self.stop_keeping(key);
            departure
        })
    }

    /// Takes a running executor out of what counts towards its application's total. Its resources stay in use.
    fn stop_keeping(&mut self, key: ExecutorKey) {
        let executor = &self.executors[key];
        let app = &mut self.apps[executor.ask.app];
        app.kept -= &executor.amounts;
        let ask = &mut app.asks[executor.ask.profile];
        ask.held = ask.held.strict_sub(1);
        let presence = app.kept_on.get_mut(&executor.worker).expect("a kept executor is counted on its worker");
        presence.cores = presence.cores.strict_sub(narrow_u64(executor.amounts.cores));
        presence.executors = presence.executors.strict_sub(1);
        if presence.executors == 0 {
            app.kept_on.remove(&executor.worker);
        }
        if !app.quotas.is_empty() {
            self.dirty.quotas.insert(executor.ask.app);
        }
    }

    pub(in crate::scheduler) fn release(&mut self, key: ExecutorKey) {
        let departure = self.depart(key);
        self.uncount_plans(key);
        let executor = self.executors.remove(key.position());
        let app = &mut self.apps[executor.ask.app];
        app.executors.remove(&executor.id);
        if app.executors.is_empty() {
            self.holders.remove(&executor.ask.app);
        }
        app.used -= &executor.amounts;
        if let Some(user) = app.user {
            self.usage.remove_cores(user, executor.amounts.cores);
            self.dirty.recent_uses.push(app.queue);
        }
        self.queues.edit_sums(app, |queue| queue.used -= &executor.amounts);
        self.workers.change(executor.worker, |worker| {
            worker.executors.retain(|other| *other != key);
            worker.used.count_out(&executor);
        });
        self.dirty.workers.push(executor.worker);
        // It may have been a waiter, which counts towards the drivers' share.
        self.dirty.drivers |= !self.guarded.is_empty();

        if let Some(departure) = departure {
            self.follow_departure(departure);
        }
        self.refresh(executor.ask.app);
        self.forget_if_gone(executor.ask.app);
    }
}
