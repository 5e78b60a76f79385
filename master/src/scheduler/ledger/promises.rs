//! Promises and their victims. On every limit, what runs and what is promised fit once the victims have gone.

use std::collections::BTreeSet;
use std::sync::Arc;

use hearth_common::model::ids::ExecutorId;
use log::debug;

use super::Ledger;
use crate::scheduler::amounts::Amounts;
use crate::scheduler::executor::{Executor, NOT_YET, Role, State, Victim};
use crate::scheduler::keys::{AskKey, ExecutorKey, PromiseKey, WorkerKey};
use crate::scheduler::load::Load;

/// One executor that has not started yet, or a whole gang.
#[derive(Debug)]
pub(in crate::scheduler) struct Promise {
    pub ask: AskKey,
    pub kind: Kind,
    /// Its executors. Those of one worker stand together.
    pub places: Vec<ExecutorKey>,
    pub victims: BTreeSet<ExecutorKey>,
    /// Its room comes free piece by piece, so that some of it may have stood idle.
    pub gathers_room: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::scheduler) enum Kind {
    /// The fair order puts its ask before the victims.
    Share,
    /// Its ask has waited longest. There is one such promise at a time.
    Turn,
    /// Its victims are being killed, and so count as leaving.
    Preemption,
}

/// A promise, as a search proposes it.
#[derive(Debug)]
pub(in crate::scheduler) struct Plan {
    pub ask: AskKey,
    pub kind: Kind,
    pub shape: Arc<Amounts>,
    /// The worker and the sharing group of each executor.
    pub places: Vec<(WorkerKey, Option<u32>)>,
    /// The promise of each mark is filled in when the plan is kept.
    pub victims: Vec<(ExecutorKey, Victim)>,
    /// The promises that end with this one's making: the one that it improves on, and those that it outranks.
    pub cancels: BTreeSet<PromiseKey>,
}

/// An executor has stopped counting towards its application's total.
#[derive(Clone, Copy)]
pub(super) struct Departure {
    ask: AskKey,
    worker: WorkerKey,
    awaited_by: Option<PromiseKey>,
    /// Its application was being asked for it, or for its twin.
    was_asked_for: bool,
}

impl Ledger {
    pub(in crate::scheduler) fn promise(&mut self, plan: Plan) {
        let Plan { ask, kind, shape, places, victims, cancels } = plan;
        let key = self.next_promise();
        debug!("promising {} room for {} executors ({kind:?}, {key:?})", self.apps[ask.app].id, places.len());
        let gathers_room = places.len() > 1
            || victims.len() > 1
            || victims.iter().any(|(victim, _)| self.executors[*victim].amounts.cores < shape.cores)
            || cancels.iter().map(|old| &self.promises[old]).any(|old| old.ask == ask && old.gathers_room);
        self.promises.insert(key, Promise { ask, kind, places: Vec::new(), victims: BTreeSet::new(), gathers_room });
        self[ask].promises.insert(key);
        for (worker, sharing_group) in places {
            self.add_place(key, worker, Arc::clone(&shape), sharing_group);
        }
        let (killed, asked) = if kind == Kind::Preemption { (victims, Vec::new()) } else { (Vec::new(), victims) };
        for (executor, victim) in asked {
            self.set_victim(executor, Some(Victim { promise: key, ..victim }));
        }
        let mut owners = BTreeSet::from([ask.app]);
        for other in cancels {
            owners.insert(self.promises[&other].ask.app);
            self.drop_promise(other);
        }
        if kind == Kind::Turn {
            assert!(self.turn.replace(key).is_none(), "two promises have the turn");
        }
        self.call_in_loans(key);
        for (executor, _) in killed {
            self.mark_leaving(executor);
        }
        for owner in owners {
            self.refresh(owner);
        }
    }

    fn next_promise(&mut self) -> PromiseKey {
        self.arrivals += 1;
        PromiseKey(self.arrivals)
    }

    fn add_place(&mut self, promise: PromiseKey, worker: WorkerKey, amounts: Arc<Amounts>, group: Option<u32>) {
        assert!(!self.workers[worker].draining, "room on a draining worker is promised");
        let place = Executor {
            ask: self.promises[&promise].ask,
            worker,
            amounts,
            sharing_group: group,
            id: ExecutorId(0),
            started: self.now,
            state: State::Promised(promise),
            victim: None,
        };
        let key = ExecutorKey::new(self.executors.insert(place));
        self.workers.change(worker, |worker| worker.executors.push(key));
        self.promises.get_mut(&promise).expect("it was just read").places.push(key);
        self.count_plans(key);
        self.dirty.workers.push(worker);
    }

    /// Does nothing if it is gone already.
    pub(in crate::scheduler) fn cancel_promise(&mut self, key: PromiseKey) {
        let Some(ask) = self.promises.get(&key).map(|promise| promise.ask) else { return };
        self.drop_promise(key);
        self.refresh(ask.app);
    }

    pub(in crate::scheduler) fn cancel_promises(&mut self) {
        while let Some((&promise, _)) = self.promises.last_key_value() {
            self.cancel_promise(promise);
        }
    }

    /// As [`Self::cancel_promise`], but leaves it to the caller to refresh the application.
    pub(super) fn drop_promise(&mut self, key: PromiseKey) {
        debug!("no longer promising {} room ({key:?})", self.apps[self.promises[&key].ask.app].id);
        self.take_places(key);
        self.close_promise(key);
    }

    /// The first half of starting a promise. Once these executors run, call [`Self::close_promise`].
    pub(in crate::scheduler) fn take_places(&mut self, key: PromiseKey) -> Vec<Executor> {
        let promise = self.promises.get_mut(&key).expect("the promise is kept");
        let (ask, keys) = (promise.ask, std::mem::take(&mut promise.places));
        self[ask].promises.remove(&key);
        let mut places = Vec::with_capacity(keys.len());
        for key in keys {
            self.uncount_plans(key);
            let place = self.executors.remove(key.position());
            self.workers.change(place.worker, |worker| worker.executors.retain(|other| *other != key));
            self.dirty.workers.push(place.worker);
            places.push(place);
        }
        places
    }

    /// Spares the victims that are left, but for those that another promise has come to count on.
    pub(in crate::scheduler) fn close_promise(&mut self, key: PromiseKey) {
        while let Some(&victim) = self.promises[&key].victims.first() {
            self.spare_or_hand_over(victim);
        }
        self.promises.remove(&key);
        self.dirty.promises.remove(&key);
        self.turn.take_if(|turn| *turn == key);
    }

    fn spare_or_hand_over(&mut self, key: ExecutorKey) {
        let (heir, old) = (self.needed_by(key), self.executors[key].victim.expect("a victim has its mark"));

        self.set_victim(key, heir.map(|promise| Victim { promise, ..old }));
        if let Some(heir) = heir {
            self.call_in_loans(heir);
        }
    }

    /// The latest promise on a limit that would be overfull if this victim stayed.
    fn needed_by(&self, key: ExecutorKey) -> Option<PromiseKey> {
        let victim = &self.executors[key];
        let staying = Load::of([victim]);
        self.limits_of(victim.ask.app, victim.worker).find_map(|limit| {
            let mut planned = self.planned(limit);
            if victim.state != State::Running {
                planned.count_out(victim);
            }
            if self.admits(limit, &planned, &staying) {
                return None;
            }
            // A promise cannot wait for one that is younger, which may itself wait for it.
            let latest = self.plans_on(limit).filter_map(Executor::promise).max();
            latest.filter(|latest| victim.promise().is_none_or(|own| own < *latest))
        })
    }

    pub(in crate::scheduler) fn set_victim(&mut self, key: ExecutorKey, victim: Option<Victim>) {
        self.uncount_plans(key);
        self.executors[key].victim = victim;
        self.count_plans(key);
        self.recheck_promises_beside(key);
    }

    /// A promise that had to leave the room to an older one may start once that has other room to count on.
    pub(super) fn recheck_promises_beside(&mut self, key: ExecutorKey) {
        let worker = &self.workers[self.executors[key].worker];
        if worker.promised.sum().cores > 0 {
            self.dirty.promises.extend(worker.executors.iter().filter_map(|key| self.executors[*key].promise()));
        }
    }

    /// Whether an executor that stood in the promise's way before it was made still runs.
    pub(in crate::scheduler) fn awaits_original_victim(&self, key: PromiseKey) -> bool {
        let mut victims = self.promises[&key].victims.iter().map(|victim| &self.executors[*victim]);
        victims.any(|victim| victim.state == State::Running && !victim.has_role(Role::Loan))
    }

    /// Once only borrowers keep the promise waiting, they are asked to go.
    pub(in crate::scheduler) fn call_in_loans(&mut self, key: PromiseKey) {
        if self.promises.contains_key(&key) && !self.awaits_original_victim(key) {
            for loan in self.promises[&key].victims.clone() {
                self.recall_after_turn(loan);
            }
        }
    }

    /// Brings a running victim's recall forward to the end of its turn.
    pub(in crate::scheduler) fn recall_after_turn(&mut self, key: ExecutorKey) {
        let executor = &self.executors[key];
        let end_of_turn = self.now.max(executor.started + self.options.turn);
        if let Some(victim) = executor.victim.filter(|_| executor.state == State::Running)
            && victim.recall_at.is_some_and(|recall_at| recall_at > end_of_turn)
        {
            self.set_victim(key, Some(Victim { recall_at: Some(end_of_turn), ..victim }));
        }
    }

    /// Takes the mark off an executor that is about to stop running. Its application chooses which of its executors on
    /// a worker go, so one that goes unasked stands in for one that was asked for.
    pub(super) fn note_departure(&mut self, key: ExecutorKey) -> Departure {
        let executor = &self.executors[key];
        let (ask, worker, mut mark) = (executor.ask, executor.worker, executor.victim);
        let recalled = &self[ask].recalled;
        let mut was_asked_for = recalled.contains(&key);
        if !recalled.is_empty() && !was_asked_for {
            let is_twin = |other: &&ExecutorKey| {
                let twin = &self.executors[**other];
                recalled.contains(other)
                    && (&twin.amounts, twin.sharing_group) == (&executor.amounts, executor.sharing_group)
            };
            if let Some(&twin) = self.workers[worker].executors.iter().find(is_twin) {
                let twins_mark = self.executors[twin].victim;
                self.set_victim(twin, mark);
                (mark, was_asked_for) = (twins_mark, true);
            }
        }
        if self.executors[key].victim.is_some() {
            self.set_victim(key, None);
        }
        Departure { ask, worker, awaited_by: mark.map(|mark| mark.promise), was_asked_for }
    }

    /// Call it once the books no longer count the executor as staying.
    pub(super) fn follow_departure(&mut self, departure: Departure) {
        if let Some(promise) = departure.awaited_by {
            self.call_in_loans(promise);
        }
        if departure.was_asked_for {
            return;
        }
        let mut recalled = self[departure.ask].recalled.iter().copied();
        let Some(key) = recalled.find(|key| self.executors[*key].has_role(Role::Floating)) else { return };
        let victim = self.executors[key].victim.expect("it has a role");
        let is_spared = self.needed_by(key).is_none();
        if is_spared {
            self.set_victim(key, None);
            self.call_in_loans(victim.promise);
        } else if !self.move_promise(victim.promise, departure.worker) {
            // The wrong worker was freed. Pinning the victim keeps that from happening twice.
            self.set_victim(key, Some(Victim { role: Role::Pinned, ..victim }));
        }
    }

    /// Moves a promise of one executor for its share to a worker on which it needs no victim, if this is one.
    pub(in crate::scheduler) fn move_promise(&mut self, key: PromiseKey, worker: WorkerKey) -> bool {
        let Promise { ask, kind, places, .. } = &self.promises[&key];
        let (ask, place) = (*ask, &self.executors[places[0]]);
        if *kind != Kind::Share || place.victim.is_some() || place.worker == worker || !self.suits(ask, worker) {
            return false;
        }
        let shape = Arc::clone(&place.amounts);
        let there = self.workers[worker].executors.iter().map(|key| &self.executors[*key]);
        let staying = Load::of(there.filter(|executor| executor.state != State::Leaving));
        let Some(group) = staying.place(&shape, &self.workers[worker].capacity) else { return false };
        let (places, cancels) = (vec![(worker, group)], [key].into());
        self.promise(Plan { ask, kind: Kind::Share, shape, places, victims: Vec::new(), cancels });
        true
    }

    /// Enters what is planned for an executor in the sums and indexes.
    pub(super) fn count_plans(&mut self, key: ExecutorKey) {
        let executor = &self.executors[key];
        let (app, amounts) = (&mut self.apps[executor.ask.app], &*executor.amounts);
        if executor.promise().is_some() {
            app.promised += amounts;
            app.asks[executor.ask.profile].promised += 1;
            self.workers.change(executor.worker, |worker| worker.promised.count_in(executor));
            self.queues.edit_sums(app, |queue| queue.promised += amounts);
        } else if executor.is_going() {
            app.going += amounts;
            self.queues.edit_sums(app, |queue| queue.going += amounts);
        }
        if executor.promise().is_some() || executor.victim.is_some() {
            self.queues.edit_sums(app, |queue| queue.note_plan(key));
        }
        let Some(victim) = executor.victim else { return };
        self.promises.get_mut(&victim.promise).expect("a victim's promise is kept").victims.insert(key);
        if let Some(recall_at) = victim.recall_at.filter(|_| executor.state == State::Running) {
            let ask = &mut app.asks[executor.ask.profile];
            ask.named += 1;
            if recall_at <= self.now {
                ask.recalled.insert(key);
                self.dirty.quotas.insert(executor.ask.app);
            } else if recall_at < NOT_YET {
                self.recalls.insert((recall_at, key));
            }
        }
    }

    /// Undoes [`Self::count_plans`].
    pub(super) fn uncount_plans(&mut self, key: ExecutorKey) {
        let executor = &self.executors[key];
        let (app, amounts) = (&mut self.apps[executor.ask.app], &*executor.amounts);
        if executor.promise().is_some() {
            app.promised -= amounts;
            app.asks[executor.ask.profile].promised -= 1;
            self.workers.change(executor.worker, |worker| worker.promised.count_out(executor));
            self.queues.edit_sums(app, |queue| queue.promised -= amounts);
        } else if executor.is_going() {
            app.going -= amounts;
            self.queues.edit_sums(app, |queue| queue.going -= amounts);
        }
        if executor.promise().is_some() || executor.victim.is_some() {
            self.queues.edit_sums(app, |queue| queue.forget_plan(key));
        }
        let Some(victim) = executor.victim else { return };
        self.promises.get_mut(&victim.promise).expect("a victim's promise is kept").victims.remove(&key);
        if let Some(recall_at) = victim.recall_at.filter(|_| executor.state == State::Running) {
            let ask = &mut app.asks[executor.ask.profile];
            ask.named -= 1;
            ask.recalled.remove(&key);
            self.recalls.remove(&(recall_at, key));
            self.dirty.quotas.insert(executor.ask.app);
        }
    }
}
