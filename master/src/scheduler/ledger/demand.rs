//! From what an application asks for to its place in line.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use hearth_common::model::application::{Count, ExecutorDemand, LocalityHints, Sizing};

use super::{Kind, Ledger};
use crate::scheduler::amounts::{Amounts, narrow_u32};
use crate::scheduler::app::{App, Ask, Work};
use crate::scheduler::cohorts::{Position, Request};
use crate::scheduler::keys::{AppKey, AskKey, PromiseKey};
use crate::scheduler::overtaking::Overtaken;
use crate::scheduler::rank::Seniority;
use crate::scheduler::workers::Hosting;

impl Ledger {
    pub(in crate::scheduler) fn set_demand(&mut self, app: AppKey, demand: &[ExecutorDemand]) {
        self.provide_asks(app, demand.len());
        for key in self.apps[app].ask_keys(app) {
            self.waits.end(key);
            let Some(wanted) = demand.get(key.profile) else {
                self[key].total = Count::Exactly(0);
                self.set_hints(key, &LocalityHints::default());
                continue;
            };
            let suits_other_workers = self.set_shape(key, wanted);
            let work = Work::new(&wanted.activity, self.apps[app].is_job, self.now);
            let ask = &mut self[key];
            (ask.total, ask.together, ask.work) = (wanted.total, wanted.together, work);
            if suits_other_workers || wanted.hints != self[key].hints {
                self.set_hints(key, &wanted.hints);
            }
        }
        self.refresh(app);
    }

    /// Returns whether the workers that suit the ask may have changed.
    fn set_shape(&mut self, key: AskKey, wanted: &ExecutorDemand) -> bool {
        let mut shape = Amounts::from(&wanted.profile.sizing.least());
        shape.cores = shape.cores.max(1);
        let elastic = matches!(wanted.profile.sizing, Sizing::Elastic { .. });
        let constraints = wanted.profile.constraints.within(&self.apps[key.app].constraints);
        let ask = &mut self[key];
        let is_new = !ask.is_stated || shape != *ask.shape || elastic != ask.elastic || constraints != ask.constraints;
        if !is_new && wanted.excluded_nodes == ask.excluded_nodes {
            return false;
        }
        (ask.shape, ask.elastic, ask.constraints, ask.is_stated) = (shape.into(), elastic, constraints, true);
        ask.excluded_nodes.clone_from(&wanted.excluded_nodes);
        if is_new {
            self.update_capacity(key, self.hosting(key));
        }
        for promise in self[key].promises.clone() {
            let mut places = self.promises[&promise].places.iter().map(|place| &self.executors[*place]);
            if is_new || places.any(|place| self[key].excludes(&self.workers[place.worker])) {
                self.drop_promise(promise);
            }
        }
        true
    }

    fn set_hints(&mut self, key: AskKey, hints: &LocalityHints) {
        let ask = &mut self.apps[key.app].asks[key.profile];
        self.waits.unwatch(key, ask.requests.sites());
        ask.hints.clone_from(hints);
        ask.requests.set_hints(hints);
        self.locate_nodes(key);
        self.dirty.asks.insert(key);
    }

    /// Gives the application at least this many asks. A new ask wants nothing.
    pub(in crate::scheduler) fn provide_asks(&mut self, app: AppKey, count: usize) {
        let App { asks, is_privileged, drivers, .. } = &mut self.apps[app];
        asks.extend((asks.len()..count).map(|profile| Ask {
            shape: Amounts::of_cores(1).into(),
            is_privileged: *is_privileged,
            permits: drivers.include(profile).then_some(0),
            ..Ask::default()
        }));
    }

    pub(in crate::scheduler) fn hosting(&self, key: AskKey) -> Hosting {
        self.workers.hosting(&self[key], self.most_per_node(key))
    }

    pub(in crate::scheduler) fn most_per_node(&self, key: AskKey) -> Option<u32> {
        self[key].constraints.per_node.into_iter().chain(self.apps[key.app].constraints.per_node).min()
    }

    /// Works out the most that an ask could ever hold.
    pub(super) fn update_capacity(&mut self, key: AskKey, hosting: Hosting) {
        let (app, ask) = (&self.apps[key.app], &self[key]);
        let limits = self.queues_over(key.app).map(|queue| self.queues[queue].max.fits(&ask.shape));
        let (hosted, most_cores) =
            if ask.elastic { (hosting.workers, hosting.most_cores) } else { (hosting.executors, ask.shape.cores) };
        let capacity = limits.fold(hosted.min(app.most_cores() / ask.shape.cores), u128::min);
        (self[key].capacity, self[key].most_cores) = (narrow_u32(capacity), most_cores);
    }

    /// Brings all that follows from an application's holdings and wishes up to date.
    pub(in crate::scheduler) fn refresh(&mut self, key: AppKey) {
        for ask in self.apps[key].ask_keys(key) {
            self.refresh_ask(ask);
        }
        let app = &mut self.apps[key];
        let demand = app.compute_demand();
        if demand != app.demand {
            self.queues.replace_demand(app.queue, mem::replace(&mut app.demand, demand.clone()), demand);
        }
        self.set_position(key, self.compute_position(key));
        self.dirty.any = true;
        self.dirty.drivers |= self.guarded.contains(&key);
        for ask in self.apps[key].ask_keys(key) {
            while let Some(promise) = self.overdrawing_promise(ask) {
                self.cancel_promise(promise);
            }
        }
    }

    /// A promise that counts on an executor which the ask now says it will keep.
    fn overdrawing_promise(&self, key: AskKey) -> Option<PromiseKey> {
        let ask = &self[key];
        if ask.named == 0 || !ask.work.keeps.exceeds(ask.held - ask.named) {
            return None;
        }
        let executors = self.apps[key.app].executors.values().map(|executor| &self.executors[*executor]);
        let victims = executors.filter(|executor| executor.ask == key).filter_map(|executor| executor.victim);
        victims.filter(|victim| victim.recall_at.is_some()).map(|victim| victim.promise).max()
    }

    fn refresh_ask(&mut self, key: AskKey) {
        let missing = self.apps[key.app].compute_missing(&self[key]);
        let ask = &mut self.apps[key.app].asks[key.profile];
        if missing > ask.missing && ask.hints.tasks > 0 {
            self.dirty.asks.insert(key);
        }
        if missing != ask.missing {
            ask.missing = missing;
            ask.requests.keep_at_most(missing);
            self.waits.end(key);
        }
        if !ask.cannot_begin() {
            (ask.waiting, ask.overtaken) = (None, Overtaken::default());
        } else if ask.waiting.is_none() || self.apps[key.app].last_grant.is_none() {
            self[key].waiting = Some(self.begin_wait(key));
        }
        while let Some(promise) = self.unwanted_promise(key) {
            self.drop_promise(promise);
        }
        let need = self.compute_in_line_for(key);
        if need != self[key].in_line_for {
            let app = &mut self.apps[key.app];
            let old = mem::replace(&mut app.asks[key.profile].in_line_for, need);
            self.queues.replace_shape(app.queue, old.as_ref(), app.asks[key.profile].in_line_for.as_ref());
        }
    }

    /// A new application is due when it would have ended had it started at once, so short jobs go first, and none is
    /// overtaken for longer than the window. One that has had its turn goes to the back.
    fn begin_wait(&mut self, key: AskKey) -> Seniority {
        let (app, window) = (&self.apps[key.app], self.options.overtake_window);
        if app.last_grant.is_none() {
            return Seniority { due: app.arrived + self.time_limit(key).min(window), arrival: app.arrival };
        }
        self.arrivals += 1;
        Seniority { due: self.now + window, arrival: self.arrivals }
    }

    /// The longest that a new executor of the ask need run.
    fn time_limit(&self, key: AskKey) -> Duration {
        self.apps[key.app].time_limit.into_iter().chain(self[key].work.task_limit).min().unwrap_or(Duration::MAX)
    }

    fn unwanted_promise(&self, key: AskKey) -> Option<PromiseKey> {
        let ask = &self[key];
        let &latest = ask.promises.last()?;
        let is_spent_turn = |turn: &PromiseKey| ask.waiting.is_none() && self.promises[turn].kind == Kind::Turn;
        let splits_gang = |promise: &&PromiseKey| self.promises[*promise].places.len() != ask.gang_missing() as usize;
        if ask.promised > ask.missing {
            Some(latest)
        } else if ask.is_gang() {
            ask.promises.iter().find(splits_gang).copied()
        } else {
            self.turn.filter(|turn| ask.promises.contains(turn) && is_spent_turn(turn))
        }
    }

    /// The least room that would serve the ask, or `None` if it should not stand in line.
    pub(in crate::scheduler) fn compute_in_line_for(&self, key: AskKey) -> Option<Amounts> {
        let ask = &self[key];
        let need = match (ask.growing.is_empty(), ask.missing) {
            (true, 0) => return None,
            (true, _) => Amounts::clone(&ask.shape),
            (false, _) => Amounts::of_cores(1),
        };
        (need.cores <= self.apps[key.app].cores_left() && self.waits.of(key).is_none()).then_some(need)
    }

    pub(super) fn compute_position(&self, key: AppKey) -> Option<Position> {
        let app = &self.apps[key];
        let mut in_line = app.ask_keys(key).filter(|ask| self[*ask].in_line_for.is_some());
        let first = in_line.next()?;
        let rank = app.contender(&app.claimed()).rank(self.queues[app.queue].policy, self.queues.cluster());
        let ask = &self[first];
        let is_like_any_other =
            app.executors.is_empty() && app.promised.cores == 0 && ask.hints.tasks == 0 && in_line.next().is_none();
        let request = || Request {
            queue: app.queue,
            user_limits: app.user_limits.clone(),
            is_privileged: app.is_privileged,
            shape: Arc::clone(&ask.shape),
            together: ask.at_once(),
            is_elastic: ask.elastic,
            is_job: app.is_job,
            constraints: ask.constraints.clone(),
            excluded_nodes: ask.excluded_nodes.clone(),
            per_node: app.constraints.per_node,
        };
        Some(Position { rank, cohort: is_like_any_other.then(|| (Arc::new(request()), self.time_limit(first))) })
    }

    /// Moves the application in its queue's line or in its cohort, and each queue above it in its parent's line.
    pub(super) fn set_position(&mut self, key: AppKey, new: Option<Position>) {
        let queue = self.apps[key].queue;
        let old = mem::replace(&mut self.apps[key].position, new.clone());
        if old != new {
            for (position, is_entered) in [(old, false), (new, true)] {
                let Some(Position { rank, cohort }) = position else { continue };
                let Some((request, limit)) = cohort else {
                    self.queues.replace_app(
                        queue,
                        (!is_entered).then_some((rank, key)),
                        is_entered.then_some((rank, key)),
                    );
                    continue;
                };
                let first = self.cohorts.first(&request);
                if is_entered {
                    self.cohorts.insert(&request, key, rank, limit);
                } else {
                    self.cohorts.remove(&request, key, rank, limit);
                }
                self.queues.replace_app(queue, first, self.cohorts.first(&request));
            }
        }
        self.queues.rerank(queue);
    }

    /// Whether the application's own limit and the maximums over it leave room for `need`, behind all promises.
    pub(in crate::scheduler) fn allows(&self, app: AppKey, need: &Amounts) -> bool {
        need.cores <= self.apps[app].cores_left() && self.queues_over(app).all(|key| self.queues[key].admits(need))
    }
}
