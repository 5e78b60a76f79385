//! The one search for room. It reads the ledger, names victims until the executors would fit on each of their limits,
//! and proposes that as a [`Plan`].

use std::collections::BTreeSet;
use std::sync::Arc;

use hearth_common::time::Timestamp;
use rustc_hash::FxHashSet;

use super::budget::Budget;
use super::ground::{Ground, Taking};
use crate::scheduler::amounts::Amounts;
use crate::scheduler::executor::{Executor, NOT_YET, Role, State, Victim};
use crate::scheduler::keys::{AskKey, ExecutorKey, Member, PromiseKey, WorkerKey};
use crate::scheduler::ledger::{Chosen, Kind, Ledger, Limit, Plan};
use crate::scheduler::load::Load;

/// Who seeks room, and on what ground.
#[derive(Clone, Copy)]
pub(super) struct Seeker<'a> {
    pub ledger: &'a Ledger,
    pub budget: &'a Budget,
    pub ask: AskKey,
    pub ground: Ground<'a>,
    /// A promise of the ask that the new one is to take the place of. The search sees the books without it.
    pub replaces: Option<PromiseKey>,
}

pub(super) struct Search<'a> {
    seeker: Seeker<'a>,
    shape: Arc<Amounts>,
    places: Vec<(WorkerKey, Option<u32>)>,
    chosen: Chosen,
    victims: Vec<(ExecutorKey, Victim)>,
    named: FxHashSet<ExecutorKey>,
    taking: Taking,
}

/// What room for one more executor on a worker would cost. The least is the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Opening {
    /// When it is there at the latest, or [`NOT_YET`] where no time limits tell.
    pub ready: Timestamp,
    /// The victims that the replaced promise has not named already.
    pub new_victims: usize,
    pub victims: usize,
    pub worker: WorkerKey,
}

impl Seeker<'_> {
    /// Room for one executor on this worker. An elastic one cannot grow later, so it seeks up to `most_cores`.
    pub(super) fn plan_on(self, worker: WorkerKey, most_cores: u128) -> Option<Plan> {
        let (app, ask) = (&self.ledger.apps[self.ask.app], &self.ledger[self.ask]);
        let plan = |cores| {
            let mut search = Search::new(self, cores);
            if search.open(worker, 1) { search.finish().map(|(plan, _)| plan) } else { None }
        };
        let mut best = plan(ask.shape.cores)?;
        let affordable = app.most_cores().saturating_sub(app.kept.cores + app.promised.cores);
        let mut most =
            if ask.elastic { most_cores.min(self.ledger.workers[worker].capacity.cores).min(affordable) } else { 0 };
        while best.shape.cores < most {
            let cores = (best.shape.cores + most).div_ceil(2);
            match plan(cores) {
                Some(larger) => best = larger,
                None => most = cores - 1,
            }
        }
        Some(best)
    }
}

impl<'a> Search<'a> {
    /// For executors of this many `cores`.
    pub(super) fn new(seeker: Seeker<'a>, cores: u128) -> Self {
        let least = &seeker.ledger[seeker.ask].shape;
        let shape =
            if cores == least.cores { Arc::clone(least) } else { Arc::new(Amounts { cores, ..Amounts::clone(least) }) };
        let taking = Taking::new(seeker.ask.app, cores - least.cores);
        let (places, chosen, victims, named) = Default::default();
        Self { seeker, shape, places, chosen, victims, named, taking }
    }

    pub(super) fn places(&self) -> usize {
        self.places.len()
    }

    /// What the first, the second and so on of up to `most` executors on the worker would cost. Names nobody.
    pub(super) fn openings(&mut self, worker: WorkerKey, most: u32) -> Vec<Opening> {
        let (limit, first) = (Limit::Worker(worker), self.victims.len());
        let most = most.min(self.most_on(worker));
        if most == 0 {
            return Vec::new();
        }
        let needed = self.name_victims(limit, &mut self.load(limit), most);
        let mut opening = Opening { ready: self.seeker.ledger.now, new_victims: 0, victims: 0, worker };
        let mut openings = Vec::with_capacity(needed.len());
        let (others_gone, fitting_now) = self.wait_for_others(limit, most);
        for victims in needed {
            for (key, mark) in &self.victims[first + opening.victims..first + victims] {
                opening.ready = opening.ready.max(self.end_of(*key, *mark));
                opening.new_victims += usize::from(self.former_mark(*key).is_none());
            }
            opening.victims = victims;
            if openings.len() >= fitting_now as usize {
                opening.ready = opening.ready.max(others_gone);
            }
            openings.push(opening);
        }
        self.spare_from(first);
        openings
    }

    /// Makes room on the worker for `count` more executors, or changes nothing.
    pub(super) fn open(&mut self, worker: WorkerKey, count: u32) -> bool {
        let limit = Limit::Worker(worker);
        let Some(mut load) = (count <= self.most_on(worker)).then(|| self.clear(limit, count)).flatten() else {
            return false;
        };
        for _ in 0..count {
            let group = load.place(&self.shape, &self.seeker.ledger.workers[worker].capacity);
            let group = group.expect("the room was just cleared");
            load.add(&self.shape, group);
            self.places.push((worker, group));
        }
        *self.chosen.entry(worker).or_default() += count;
        true
    }

    /// Makes room under the maximums too. Returns the plan, and when it can start at the latest.
    pub(super) fn finish(mut self) -> Option<(Plan, Timestamp)> {
        let Seeker { ledger, ask, ground, replaces, .. } = self.seeker;
        let (count, for_workers) = (self.places.len() as u32, self.victims.len());
        let mut ready = ledger.now;
        for limit in ledger.maximums_of(ask.app).map(Limit::Maximum) {
            self.clear(limit, count)?;
        }
        if ground.kind() == Kind::Turn {
            let workers = self.chosen.iter().map(|(worker, count)| (Limit::Worker(*worker), *count));
            for (limit, count) in workers.chain(ledger.maximums_of(ask.app).map(|it| (Limit::Maximum(it), count))) {
                let (others_gone, fitting_now) = self.wait_for_others(limit, count);
                ready = ready.max(if fitting_now < count { others_gone } else { ready });
            }
            ready = self.victims.iter().map(|(key, mark)| self.end_of(*key, *mark)).fold(ready, Timestamp::max);
        }
        let floats_alone = for_workers == 1 && self.is_any_worker_as_good(&ledger.executors[self.victims[0].0]);
        let mut cancels = BTreeSet::from_iter(replaces);
        let mut victims = Vec::with_capacity(self.victims.len());
        for (index, (key, mut mark)) in self.victims.iter().copied().enumerate() {
            let victim = &ledger.executors[key];
            if ground.cancels(ledger, ask.app, victim) {
                cancels.extend(victim.promise());
                continue;
            }
            let is_like_its_others = !ledger[victim.ask].elastic && victim.sharing_group.is_none();
            if self.former_mark(key).is_none() && is_like_its_others && (floats_alone || index >= for_workers) {
                mark.role = Role::Floating;
            }
            victims.push((key, mark));
        }
        self.places.sort_by_key(|(worker, _)| *worker);
        Some((Plan { ask, kind: ground.kind(), shape: self.shape, places: self.places, victims, cancels }, ready))
    }

    /// Whether any executor like the victim would make the room alone, wherever it is.
    fn is_any_worker_as_good(&self, victim: &Executor) -> bool {
        let (ledger, ask) = (self.seeker.ledger, &self.seeker.ledger[self.seeker.ask]);
        let is_confined = !ask.constraints.require.is_empty()
            || ledger.most_per_node(self.seeker.ask).is_some()
            || !(ask.is_privileged || ledger.workers.all_serve_users());
        self.seeker.ground.kind() == Kind::Share
            && !ask.elastic
            && !is_confined
            && victim.amounts.cores >= self.shape.cores
            && victim.amounts.covers_named(&self.shape)
    }

    /// Names the fewest victims whose going lets `count` executors fit on the limit. Returns the load that is left.
    fn clear(&mut self, limit: Limit, count: u32) -> Option<Load> {
        let (ledger, first, mut load) = (self.seeker.ledger, self.victims.len(), self.load(limit));
        if self.name_victims(limit, &mut load, count).len() < count as usize {
            self.spare_from(first);
            return None;
        }
        // A large victim can make those named before it needless.
        for index in (first..self.victims.len().saturating_sub(1)).rev() {
            let victim = &ledger.executors[self.victims[index].0];
            if self.ends_by_itself(self.victims[index]) {
                continue;
            }

            load.count_in(victim);
            if self.fitting(limit, &load, count) == count {
                self.spare(index);
            } else {
                load.count_out(victim);
            }
        }
        Some(load)
    }

    /// Naming such a victim costs it nothing, and lets others have more of the room that is free now.
    fn ends_by_itself(&self, (key, mark): (ExecutorKey, Victim)) -> bool {
        let Seeker { ledger, ground, .. } = self.seeker;
        let is_unharmed = mark.recall_at.is_none() || ledger[ledger.executors[key].ask].work.last_start.is_some();
        ground.kind() == Kind::Turn && is_unharmed && self.end_of(key, mark) < NOT_YET
    }

    /// Names victims in the ground's order, and takes them off `load`, until `most` executors fit. Returns how many
    /// victims it took for the first executor to fit, for the second, and so on.
    fn name_victims(&mut self, limit: Limit, load: &mut Load, most: u32) -> Vec<usize> {
        let Seeker { ledger, ground, .. } = self.seeker;
        let first = self.victims.len();
        let mut needed = vec![0; self.fitting(limit, load, most) as usize];
        // Under a maximum the workers that were chosen are tried first, which mostly spares a look at the whole queue.
        for is_wide in [false, true] {
            if needed.len() == most as usize || (is_wide && matches!(limit, Limit::Worker(_))) {
                break;
            }
            for key in self.candidates(limit, is_wide) {
                let (victim, lack) = (&ledger.executors[key], self.lack(limit, load, most));
                let is_allowed =
                    || self.former_mark(key).is_some() || ground.allows(ledger, &self.taking, victim, &lack);
                if victim.amounts.overlaps(&lack) && is_allowed() {
                    self.name(key);
                    load.count_out(victim);
                    needed.resize(self.fitting(limit, load, most) as usize, self.victims.len() - first);
                }
                if needed.len() == most as usize {
                    break;
                }
            }
        }
        needed
    }

    fn candidates(&self, limit: Limit, is_wide: bool) -> Vec<ExecutorKey> {
        let Seeker { ledger, budget, ground, .. } = self.seeker;
        let on_worker = |worker: &WorkerKey| ledger.workers[*worker].executors.iter().copied();
        let mut keys = match limit {
            Limit::Worker(worker) => Vec::from_iter(on_worker(&worker)),
            Limit::Maximum(queue) => {
                let is_inside = |app: &_| ledger.is_within(*app, Member::Queue(queue));
                // Only a swap's or a surplus's victims are as good in one place as in another.
                if is_wide || ground.kind() != Kind::Share {
                    let running = ledger.holders.iter().copied().filter(is_inside);
                    let running = running.flat_map(|app| ledger.apps[app].executors.values());
                    let promised =
                        ledger.queues[queue].plans.iter().filter(|key| ledger.executors[**key].promise().is_some());
                    Vec::from_iter(running.chain(promised).copied())
                } else {
                    Vec::from_iter(
                        self.chosen.keys().flat_map(on_worker).filter(|key| is_inside(&ledger.executors[*key].ask.app)),
                    )
                }
            }
        };
        budget.spend(1 + keys.len());
        keys.retain(|key| ledger.executors[*key].state != State::Finishing);
        keys.retain(|key| self.stays(*key) && (ledger.executors[*key].victim.is_none() || self.may_rename(*key)));
        keys.sort_by_cached_key(|key| {
            let (victim, former) = (&ledger.executors[*key], self.former_mark(*key));
            let end = (ground.kind() == Kind::Turn).then(|| self.end_of(*key, self.mark_for(*key)));
            let (end, is_busy, is_spared, age) = ground.preference(ledger, &self.taking, victim, end);
            (end, former.is_none(), is_busy, is_spared, age, *key)
        });
        keys
    }

    /// A victim is named once, but preemption may hurry one that others only wait for.
    fn may_rename(&self, key: ExecutorKey) -> bool {
        self.former_mark(key).is_some() || self.seeker.ground.kind() == Kind::Preemption
    }

    /// The mark that the replaced promise gave a victim. It keeps that, and is not asked for afresh.
    fn former_mark(&self, key: ExecutorKey) -> Option<Victim> {
        let Seeker { ledger, ground, replaces, .. } = self.seeker;
        ledger.executors[key].victim.filter(|mark| Some(mark.promise) == replaces && ground.kind() != Kind::Preemption)
    }

    fn mark_for(&self, key: ExecutorKey) -> Victim {
        let Seeker { ledger, ground, .. } = self.seeker;
        self.former_mark(key).unwrap_or_else(|| Victim {
            promise: PromiseKey::NEXT,
            recall_at: ground.recall_at(ledger, &self.taking, &ledger.executors[key]),
            role: Role::Pinned,
        })
    }

    fn end_of(&self, key: ExecutorKey, mark: Victim) -> Timestamp {
        let Seeker { ledger, ask, ground, .. } = self.seeker;
        let victim = &ledger.executors[key];
        let end = if ground.cancels(ledger, ask.app, victim) {
            Some(ledger.now)
        } else {
            ledger.latest_end(victim, mark.recall_at)
        };
        end.unwrap_or(NOT_YET)
    }

    /// When the victims of other promises have left the limit, and how many of up to `most` executors fit before that.
    fn wait_for_others(&self, limit: Limit, most: u32) -> (Timestamp, u32) {
        let ledger = self.seeker.ledger;
        let (mut load, mut gone) = (self.load_without_places(limit), ledger.now);
        for victim in ledger.plans_on(limit).filter(|it| it.awaited_by().is_some() && self.counts_as_gone(it)) {
            load.count_in(victim);
            gone = gone.max(ledger.latest_end(victim, victim.victim.and_then(|it| it.recall_at)).unwrap_or(NOT_YET));
        }
        (gone, if gone == ledger.now { most } else { self.fitting(limit, &load, most) })
    }

    fn name(&mut self, key: ExecutorKey) {
        self.victims.push((key, self.mark_for(key)));
        self.named.insert(key);
        if self.is_new_loss(key) {
            self.taking.add(self.seeker.ledger, &self.seeker.ledger.executors[key]);
        }
    }

    fn spare(&mut self, index: usize) {
        let (key, _) = self.victims.remove(index);
        self.named.remove(&key);
        if self.is_new_loss(key) {
            self.taking.remove(self.seeker.ledger, &self.seeker.ledger.executors[key]);
        }
    }

    fn spare_from(&mut self, first: usize) {
        for index in (first..self.victims.len()).rev() {
            self.spare(index);
        }
    }

    /// The books do not count a promised executor or a former victim as staying with its owner.
    fn is_new_loss(&self, key: ExecutorKey) -> bool {
        self.seeker.ledger.executors[key].state == State::Running && self.former_mark(key).is_none()
    }

    /// Whether the books promise that the executor will be out of the way. Preemption does not wait for others' victims.
    fn counts_as_gone(&self, executor: &Executor) -> bool {
        let Seeker { ground, replaces, .. } = self.seeker;
        match executor.state {
            State::Promised(promise) => Some(promise) == replaces,
            State::Running => {
                executor.awaited_by().is_some_and(|it| Some(it) != replaces) && ground.kind() != Kind::Preemption
            }
            State::Finishing => false,
            State::Leaving => true,
        }
    }

    fn stays(&self, key: ExecutorKey) -> bool {
        !self.named.contains(&key) && !self.counts_as_gone(&self.seeker.ledger.executors[key])
    }

    /// What would be on the limit, with the places that this search has on a worker.
    fn load(&self, limit: Limit) -> Load {
        let mut load = self.load_without_places(limit);
        if let Limit::Worker(worker) = limit
            && self.chosen.contains_key(&worker)
        {
            for (_, group) in self.places.iter().filter(|(place, _)| *place == worker) {
                load.add(&self.shape, *group);
            }
        }
        load
    }

    fn load_without_places(&self, limit: Limit) -> Load {
        let Seeker { ledger, ground, replaces, .. } = self.seeker;
        let queue = match limit {
            Limit::Worker(worker) => {
                let staying = ledger.workers[worker].executors.iter().filter(|key| self.stays(**key));
                return Load::of(staying.map(|key| &ledger.executors[*key]));
            }
            Limit::Maximum(queue) => queue,
        };
        let mut sum = ledger.planned(limit).sum().clone();
        if replaces.is_some() || ground.kind() == Kind::Preemption {
            for executor in ledger.plans_on(limit) {
                match (executor.is_going(), self.counts_as_gone(executor)) {
                    (true, false) => sum += &executor.amounts,
                    (false, true) => sum -= &executor.amounts,
                    _ => {}
                }
            }
        }
        let victims = self.victims.iter().map(|(key, _)| &ledger.executors[*key]);
        for victim in victims.filter(|victim| ledger.is_within(victim.ask.app, Member::Queue(queue))) {
            sum -= &victim.amounts;
        }
        sum.into()
    }

    fn most_on(&self, worker: WorkerKey) -> u32 {
        let Seeker { ledger, ask, replaces, .. } = self.seeker;
        ledger.most_on(ask, worker, &self.chosen, |it| it.promise().is_none() || it.promise() != replaces)
    }

    /// How many of up to `most` executors fit on the limit beside `load`.
    fn fitting(&self, limit: Limit, load: &Load, most: u32) -> u32 {
        let ledger = self.seeker.ledger;
        match limit {
            Limit::Worker(worker) => load.fitting(&self.shape, &ledger.workers[worker].capacity, most),
            Limit::Maximum(queue) => {
                let room =
                    ledger.queues[queue].max.iter().map(|(kind, max)| (kind, max.saturating_sub(load.sum().get(kind))));
                let fitting = room.filter_map(|(kind, room)| room.checked_div(self.shape.get(kind)));
                fitting.fold(u128::from(most), u128::min) as u32
            }
        }
    }

    /// The resources of which the limit has too little for `count` executors, which do not all fit.
    fn lack(&self, limit: Limit, load: &Load, count: u32) -> Amounts {
        let (ledger, need) = (self.seeker.ledger, self.shape.times(count.into()));
        let lack = match limit {
            Limit::Worker(worker) => need.saturating_sub(&load.room(&ledger.workers[worker].capacity)),
            Limit::Maximum(queue) => {
                let all = load.sum().plus(&need);
                all.saturating_sub(&ledger.queues[queue].max.cap(&all))
            }
        };
        // Parts of ids can add up to enough and still not fit.
        if lack == Amounts::NOTHING { Amounts { cores: 0, memory: 0, ..need } } else { lack }
    }
}
