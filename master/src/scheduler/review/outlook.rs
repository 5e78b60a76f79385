//! The cluster as it will be once the executors that are to go have gone, and those promised have come.

use std::collections::BTreeSet;

use hearth_common::resources::ResourceKind;
use hearth_common::time::Timestamp;

use crate::scheduler::amounts::Amounts;
use crate::scheduler::keys::{AppKey, AskKey, ExecutorKey, Member, QueueKey, WorkerKey};
use crate::scheduler::ledger::Ledger;
use crate::scheduler::rank::Contender;
use crate::scheduler::shares::{ByMember, SLACK, Shares};
use crate::scheduler::worker::{Basis, Claim};

pub(super) struct Outlook<'a> {
    pub ledger: &'a mut Ledger,
    pub now: Timestamp,
    pub shares: Shares,
    /// The executors chosen in this review to make way.
    pub victims: BTreeSet<ExecutorKey>,
    /// When the passing of time alone would change the outcome.
    pub wake_at: Option<Timestamp>,
    planned: ByMember<Amounts>,
}

/// An ask that the pass could not serve.
#[derive(Debug)]
pub(super) struct Taker {
    pub ask: AskKey,
    /// The missing executors for which no room has been found yet.
    pub wanted: u32,
    /// Where it had claims before this review.
    pub previous: Vec<WorkerKey>,
    pub had_earmark: bool,
}

/// Room for one executor on one worker, once the victims are gone.
#[derive(Debug)]
pub(super) struct Opening {
    pub worker: WorkerKey,
    pub need: Amounts,
    pub victims: Vec<ExecutorKey>,
}

/// Whether an executor may be made a victim.
type Rule<'a> = &'a dyn Fn(&Outlook, ExecutorKey) -> bool;

impl<'a> Outlook<'a> {
    pub(super) fn new(ledger: &'a mut Ledger, now: Timestamp) -> Self {
        let (shares, planned) = (Shares::new(ledger), ByMember::new(ledger));
        let mut outlook = Self { ledger, now, shares, victims: BTreeSet::new(), wake_at: None, planned };
        for app in outlook.ledger.app_keys() {
            let mut planned = outlook.ledger.apps[app].kept.clone();
            for ask in outlook.ledger.apps[app].ask_keys(app) {
                outlook.ledger.claims_of(ask).for_each(|claim| planned += &claim.need);
            }
            outlook.gain(app, &planned);
        }
        outlook
    }

    pub(super) fn wake_by(&mut self, time: Timestamp) {
        self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
    }

    pub(super) fn planned(&self, member: Member) -> &Amounts {
        &self.planned[member]
    }

    pub(super) fn queues_of(&self, app: AppKey) -> impl Iterator<Item = QueueKey> {
        self.ledger.queues.lineage(self.ledger.apps[app].queue)
    }

    pub(super) fn is_under(&self, app: AppKey, queue: QueueKey) -> bool {
        self.queues_of(app).any(|key| key == queue)
    }

    pub(super) fn gain(&mut self, app: AppKey, amounts: &Amounts) {
        self.planned[Member::App(app)] += amounts;
        for queue in self.ledger.queues.lineage(self.ledger.apps[app].queue) {
            self.planned[Member::Queue(queue)] += amounts;
        }
    }

    pub(super) fn lose(&mut self, app: AppKey, amounts: &Amounts) {
        self.planned[Member::App(app)] -= amounts;
        for queue in self.ledger.queues.lineage(self.ledger.apps[app].queue) {
            self.planned[Member::Queue(queue)] -= amounts;
        }
    }

    pub(super) fn level(&self, member: Member) -> f64 {
        self.shares.level(member, &self.planned[member])
    }

    pub(super) fn is_under_share(&self, member: Member) -> bool {
        self.level(member) < 1.0 - SLACK
    }

    /// What it lacks of its share.
    pub(super) fn cores_due(&self, app: AppKey) -> f64 {
        self.shares.of(Member::App(app), &ResourceKind::Cores) - self.planned[Member::App(app)].cores as f64
    }

    pub(super) fn is_over_share(&self, app: AppKey) -> bool {
        self.level(Member::App(app)) > 1.0 + SLACK
    }

    /// Whether room should be found for another of the taker's executors. Part of a gang is of no use, so a gang
    /// needs only to have some share.
    pub(super) fn is_entitled(&self, taker: &Taker) -> bool {
        let app = Member::App(taker.ask.app);
        let is_gang_with_share =
            self.ledger[taker.ask].gang_arrival.is_some() && self.shares.level(app, &Amounts::NOTHING) < 1.0;
        taker.wanted > 0 && (is_gang_with_share || self.is_under_share(app))
    }

    /// The lowest queue whose maximum would refuse `need`.
    pub(super) fn refusing_queue(&self, app: AppKey, need: &Amounts) -> Option<QueueKey> {
        self.refusing_queues(app, need).next()
    }

    pub(super) fn refusing_queues(&self, app: AppKey, need: &Amounts) -> impl Iterator<Item = QueueKey> {
        self.queues_of(app).filter(|key| self.short_under(*key, need).is_some())
    }

    /// The resource in which the queue's maximum would refuse `need`.
    pub(super) fn short_under(&self, key: QueueKey, need: &Amounts) -> Option<&ResourceKind> {
        self.ledger.queues[key].max.passed_by(&self.planned[Member::Queue(key)], need).map(|(kind, _)| kind)
    }

    pub(super) fn allows(&self, app: AppKey, need: &Amounts) -> bool {
        self.is_within_total_cores(app, need) && self.refusing_queue(app, need).is_none()
    }

    pub(super) fn is_within_total_cores(&self, app: AppKey, need: &Amounts) -> bool {
        self.planned[Member::App(app)].cores + need.cores <= self.ledger.apps[app].most_cores()
    }

    pub(super) fn is_staying(&self, key: ExecutorKey) -> bool {
        !self.ledger.executors[key].leaving && !self.victims.contains(&key)
    }

    /// The resource in which the queue would be below its minimum, after losing `loss`.
    pub(super) fn unmet_minimum(&self, key: QueueKey, loss: &Amounts) -> Option<ResourceKind> {
        let queues = &self.ledger.queues;
        let usage = self.planned[Member::Queue(key)].less(loss);
        let unmet = queues[key].contender(&usage).unmet_guarantee(queues[queues[key].parent?].policy, queues.cluster());
        unmet.map(|guarantee| guarantee.kind.clone())
    }

    pub(super) fn is_below_a_minimum(&self, app: AppKey) -> bool {
        self.queues_of(app).any(|queue| self.unmet_minimum(queue, &Amounts::NOTHING).is_some())
    }

    /// Whether the giver's queues would all still have their minimum. Those that it shares with the taker lose nothing.
    pub(super) fn keeps_minimums(&self, taker: AppKey, giver: AppKey, loss: &Amounts) -> bool {
        let mut own = self.queues_of(giver).take_while(|queue| !self.queues_of(taker).any(|other| other == *queue));
        own.all(|queue| self.unmet_minimum(queue, loss).is_none())
    }

    /// Whether the fair order would serve the taker before the giver, even after the giver lost `loss`.
    /// What moves by this rule never moves back by it.
    pub(super) fn precedes(&self, taker: AppKey, giver: AppKey, loss: &Amounts) -> bool {
        let queues = &self.ledger.queues;
        let (mut ours, mut theirs) = (Member::App(taker), Member::App(giver));
        let (mut above_ours, mut above_theirs) = (self.ledger.apps[taker].queue, self.ledger.apps[giver].queue);
        while above_ours != above_theirs {
            let (member, above) =
                if above_ours > above_theirs { (&mut ours, &mut above_ours) } else { (&mut theirs, &mut above_theirs) };
            *member = Member::Queue(*above);
            *above = queues[*above].parent.expect("only the root has no parent, and its key is the least");
        }
        let merit =
            |member, usage| self.contender(member, usage).rank(queues[above_ours].policy, queues.cluster()).merit;
        merit(ours, &self.planned[ours]) < merit(theirs, &self.planned[theirs].less(loss))
    }

    fn contender<'b>(&'b self, member: Member, usage: &'b Amounts) -> Contender<'b> {
        match member {
            Member::Queue(queue) => self.ledger.queues[queue].contender(usage),
            Member::App(app) => self.ledger.apps[app].contender(usage),
        }
    }

    /// The sizes in which to seek room for one more executor, best first. An elastic executor cannot grow later, so it
    /// seeks its part of the `cores` that are due.
    pub(super) fn sizes(&self, taker: &Taker, worker: WorkerKey, cores: f64) -> Vec<Amounts> {
        let (ask, host) = (&self.ledger[taker.ask], &self.ledger.workers[worker]);
        if !self.ledger.suits(taker.ask, worker) || (ask.elastic && ask.claims.contains(&worker)) {
            return Vec::new();
        }
        let mut sizes = self.sizes_up_to(taker, host.capacity.cores, cores);
        sizes.retain(|need| self.allows(taker.ask.app, need));
        sizes
    }

    pub(super) fn sizes_up_to(&self, taker: &Taker, most_cores: u128, cores: f64) -> Vec<Amounts> {
        let (ask, mut sizes) = (&self.ledger[taker.ask], Vec::new());
        if ask.elastic && ask.gang_arrival.is_none() {
            let mut cores = ((cores / f64::from(taker.wanted) - SLACK).ceil() as u128).min(most_cores);
            while cores > ask.shape.cores {
                sizes.push(Amounts { cores, ..Amounts::clone(&ask.shape) });
                cores = cores * 3 / 4;
            }
        }
        sizes.push(Amounts::clone(&ask.shape));
        sizes
    }

    /// The fewest executors whose going makes room for `need`: youngest first among those that the first rule
    /// gives up, then among those of the next. Each rule sees the outlook without the victims chosen before.
    pub(super) fn find_opening(
        &mut self,
        worker: WorkerKey,
        need: Amounts,
        basis: Basis,
        rules: &[Rule],
    ) -> Option<Opening> {
        let mut staying = self.ledger.workers[worker].executors.clone();
        staying.retain(|key| self.is_staying(*key));
        let mut kept = Amounts::default();
        staying.iter().for_each(|key| kept += &self.ledger.executors[*key].amounts);
        let mut victims = Vec::new();
        let mut lack = self.lack(worker, &kept, &need, basis);
        for (may_go, key) in rules.iter().flat_map(|rule| staying.iter().rev().map(move |key| (rule, *key))) {
            let amounts = &self.ledger.executors[key].amounts;
            if lack.kinds().any(|kind| amounts.get(&kind) > 0) && !victims.contains(&key) && may_go(self, key) {
                kept -= amounts;
                lack = self.lack(worker, &kept, &need, basis);
                self.count_out(key);
                victims.push(key);
            }
        }
        victims.iter().for_each(|key| self.count_in(*key));
        if lack != Amounts::NOTHING {
            return None;
        }
        // A large victim can make those chosen before it needless.
        victims.reverse();
        victims.retain(|key| {
            let amounts = &self.ledger.executors[*key].amounts;
            kept += amounts;
            let is_needed = self.lack(worker, &kept, &need, basis) != Amounts::NOTHING;
            kept -= &amounts.times(is_needed.into());
            is_needed
        });
        Some(Opening { worker, need, victims })
    }

    /// What a new claim would lack on a worker where `kept` stays in use.
    fn lack(&self, worker: WorkerKey, kept: &Amounts, need: &Amounts, basis: Basis) -> Amounts {
        let worker = &self.ledger.workers[worker];
        let mut room = worker.capacity.less(kept);
        worker.claims.iter().take_while(|claim| claim.goes_before(basis)).for_each(|claim| claim.hold(&mut room));
        need.less(&room)
    }

    fn count_out(&mut self, key: ExecutorKey) {
        let executor = &self.ledger.executors[key];
        self.lose(executor.ask.app, &executor.amounts.clone());
    }

    fn count_in(&mut self, key: ExecutorKey) {
        let executor = &self.ledger.executors[key];
        self.gain(executor.ask.app, &executor.amounts.clone());
    }

    pub(super) fn condemn(&mut self, victims: &[ExecutorKey]) {
        for victim in victims {
            self.victims.insert(*victim);
            self.count_out(*victim);
        }
    }

    pub(super) fn spare(&mut self, victims: &[ExecutorKey]) {
        for victim in victims {
            self.victims.remove(victim);
            self.count_in(*victim);
        }
    }

    pub(super) fn claim(&mut self, taker: &mut Taker, opening: &Opening, basis: Basis) {
        self.condemn(&opening.victims);
        self.gain(taker.ask.app, &opening.need);
        self.ledger.add_claim(opening.worker, Claim { ask: taker.ask, need: opening.need.clone(), basis });
        taker.wanted -= 1;
    }

    /// Undoes the taker's latest claims, for a gang that did not find room for all.
    pub(super) fn retract(&mut self, taker: &mut Taker, openings: Vec<Opening>) {
        for opening in openings {
            self.spare(&opening.victims);
            self.lose(taker.ask.app, &opening.need);
            self.ledger.drop_claim(taker.ask, opening.worker);
            taker.wanted += 1;
        }
    }
}
