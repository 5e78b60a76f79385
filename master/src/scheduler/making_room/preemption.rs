//! Preemption: a queue, a user or an application that has starved for `preempt_after` has others' executors killed.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use hearth_common::model::resources::ResourceKind;
use hearth_common::time::Timestamp;

use super::budget::Budget;
use super::contest::Contest;
use super::ground::{Ground, Taking};
use super::search::{Search, Seeker};
use crate::scheduler::amounts::Amounts;
use crate::scheduler::app::Drivers;
use crate::scheduler::executor::{Executor, State};
use crate::scheduler::keys::{AppKey, AskKey, ExecutorKey, Member, QueueKey, UserKey, WorkerKey};
use crate::scheduler::ledger::{Kind, Ledger, Plan};
use crate::scheduler::shares::{ByMember, SLACK, Shares};

#[derive(Debug, Default)]
pub(super) struct Preemptor {
    /// When each that starves may preempt.
    due: BTreeMap<(Identity, Trigger), Timestamp>,
    /// The first of those times, apart from those whose search has just fallen short, and would again until something
    /// changes.
    next_deadline: Option<Timestamp>,
}

/// Names a member for longer than its key does.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Identity {
    Queue { path: String, user: Option<UserKey> },
    App { arrival: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Trigger {
    BelowMinimum,
    BelowShare,
}

/// How far a search may go for victims. Each is tried on all workers before the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reach {
    /// The victim's application stays at or above its share, and so does its user.
    Application,
    /// Its queue or its user does, where that parts from the starved one. Many small applications would shield each
    /// other otherwise.
    Queue,
    /// A minimum cannot be met otherwise.
    Anybody,
}

/// Everybody's share, and what each will have once the preempted have gone.
struct Standings {
    shares: Shares,
    kept: ByMember<Amounts>,
}

/// What one starved member may kill for.
pub(super) struct Deficit<'a> {
    standings: &'a Standings,
    starved: Member,
    reach: Reach,
}

impl Preemptor {
    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        self.next_deadline
    }

    pub(super) fn is_idle(&self) -> bool {
        self.due.is_empty()
    }

    /// Makes promises for each member whose time has come. Returns their victims, which count as leaving.
    pub(super) fn run(&mut self, ledger: &mut Ledger, budget: &Budget) -> Vec<ExecutorKey> {
        let (mut was_due, mut victims) = (mem::take(&mut self.due), Vec::new());
        self.next_deadline = None;
        let watched = watched(ledger, budget);
        if watched.is_empty() {
            return victims;
        }
        budget.spend(ledger.apps.len());
        let mut standings = Standings::new(ledger);
        // A search looks at every executor, so one that fell short is not repeated for a like member, or at each change.
        let mut failed = BTreeSet::new();
        for (member, trigger, patience) in watched {
            if !standings.is_starved(ledger, member, trigger) {
                continue;
            }
            let (now, turn) = (ledger.now, ledger.options.turn);
            let identity = match member {
                Member::Queue(queue) => {
                    Identity::Queue { path: ledger.queues[queue].path.clone(), user: ledger.queues[queue].user() }
                }
                Member::App(app) => Identity::App { arrival: ledger.apps[app].arrival },
            };
            let key = (identity, trigger);
            let mut due = was_due.remove(&key).map_or(now + patience, |due| due.min(now + patience.max(turn)));
            if due <= now {
                let like = ledger.cohort_of(member);
                if like.as_ref().is_none_or(|cohort| !failed.contains(cohort)) {
                    let relief = standings.relieve(ledger, member, trigger, budget);
                    failed.extend(like.filter(|_| relief.is_empty()));
                    victims.extend(relief);
                }
                due = now + turn;
            } else {
                self.next_deadline = Some(self.next_deadline.map_or(due, |other| other.min(due)));
            }
            if standings.is_starved(ledger, member, trigger) {
                self.due.insert(key, due);
            }
        }
        victims
    }
}

/// Those that wait and have a timeout, inner queues first, then users, and then applications.
fn watched(ledger: &Ledger, budget: &Budget) -> Vec<(Member, Trigger, Duration)> {
    let (mut queues, mut users, mut apps) = (Vec::new(), Vec::new(), Vec::new());
    for (key, queue) in ledger.queues.iter().rev().filter(|(_, it)| it.parent.is_some() && !it.line.is_empty()) {
        let finite = |timeout: Option<Duration>| timeout.filter(|timeout| *timeout < Duration::MAX);
        if let Some(patience) = finite(queue.preempt_after.below_minimum).filter(|_| queue.user().is_none()) {
            queues.push((Member::Queue(key), Trigger::BelowMinimum, patience));
        }
        let Some(patience) = finite(queue.preempt_after.below_share) else { continue };
        if queue.user().is_none() {
            queues.push((Member::Queue(key), Trigger::BelowShare, patience));
        } else if queue.preemptible && ledger.queues.has_rival_users(key) {
            users.push((Member::Queue(key), Trigger::BelowShare, patience));
        }
        if queue.preemptible && queue.apps.len() > 1 {
            budget.spend(queue.apps.len());
            let waiting = queue.apps.iter().filter_map(|app| Some((ledger.apps[*app].position.as_ref()?.rank, *app)));
            apps.extend(
                BTreeSet::from_iter(waiting)
                    .into_iter()
                    .map(|(_, app)| (Member::App(app), Trigger::BelowShare, patience)),
            );
        }
    }
    [queues, users, apps].concat()
}

/// The queue inside which a starved application or user preempts. A named queue preempts anywhere outside itself.
fn confines(ledger: &Ledger, starved: Member) -> Option<QueueKey> {
    match starved {
        Member::App(app) => Some(ledger.apps[app].queue),
        Member::Queue(queue) => ledger.queues[queue].user().map(|_| ledger.queues.named_of(queue)),
    }
}

impl Standings {
    fn new(ledger: &Ledger) -> Self {
        let mut kept = ByMember::<Amounts>::new(ledger);
        for app in &ledger.holders {
            kept.edit_lineage(ledger, *app, |kept| *kept += &ledger.apps[*app].kept);
        }
        for promise in ledger.promises.values().filter(|promise| promise.kind == Kind::Preemption) {
            for place in &promise.places {
                kept.edit_lineage(ledger, promise.ask.app, |kept| *kept += &ledger.executors[*place].amounts);
            }
        }
        Self { shares: Shares::new(ledger), kept }
    }

    fn level(&self, member: Member) -> f64 {
        self.shares.level(member, &self.kept[member])
    }

    /// A minimum counts only up to the share, which is less where the minimums add up to more than there is.
    fn is_starved(&self, ledger: &Ledger, member: Member, trigger: Trigger) -> bool {
        match (trigger, member) {
            (Trigger::BelowMinimum, Member::Queue(queue)) => {
                let (kept, unmet) = (&self.kept[member], ledger.queues.unmet_minimum(queue, &self.kept[member]));
                unmet.is_some_and(|kind| (kept.get(&kind) as f64) < self.shares.of(member, &kind) * (1.0 - SLACK))
            }
            _ => self.level(member) < ledger.options.preemption_threshold - SLACK,
        }
    }

    /// The cores that it lacks of its target, if it has not reached that. Within a queue the target is the whole share.
    fn cores_due(&self, ledger: &Ledger, member: Member, trigger: Trigger) -> Option<f64> {
        let share = self.shares.of(member, &ResourceKind::Cores);
        let (is_short, target) = match (member, trigger) {
            (Member::Queue(_), Trigger::BelowShare) if confines(ledger, member).is_none() => {
                (self.is_starved(ledger, member, trigger), share * ledger.options.preemption_threshold)
            }
            (Member::Queue(queue), Trigger::BelowMinimum) => {
                let minimum = ledger.queues[queue].min.get(&ResourceKind::Cores).unwrap_or(0);
                (self.is_starved(ledger, member, trigger), share.min(minimum as f64))
            }
            (Member::App(_) | Member::Queue(_), _) => (self.level(member) < 1.0 - SLACK, share),
        };
        is_short.then(|| target - self.kept[member].cores as f64)
    }

    /// Promises the member's asks one executor each in turn, until it has reached its target or nothing more can be done.
    fn relieve(&mut self, ledger: &mut Ledger, starved: Member, trigger: Trigger, budget: &Budget) -> Vec<ExecutorKey> {
        let reaches = match (starved, trigger) {
            (Member::App(_), _) => &[Reach::Application][..],
            (Member::Queue(_), Trigger::BelowShare) => &[Reach::Application, Reach::Queue],
            (Member::Queue(_), Trigger::BelowMinimum) => &[Reach::Application, Reach::Queue, Reach::Anybody],
        };
        let mut victims = Vec::new();
        for &reach in reaches {
            if self.cores_due(ledger, starved, trigger).is_none() {
                break;
            }
            let workers = Deficit { standings: self, starved, reach }.workers_to_search(ledger, budget);
            let (mut last, mut failed) = (None, BTreeSet::new());
            let mut takers = Vec::from_iter(takers(ledger, starved).into_iter().map(|ask| (ask, &workers[..])));
            while !takers.is_empty() {
                takers.retain_mut(|(ask, untried)| {
                    let Some(cores) = self.cores_due(ledger, starved, trigger) else { return false };
                    let cohort = ledger.cohort_of(Member::App(ask.app));
                    if cohort.as_ref().is_some_and(|cohort| failed.contains(cohort)) {
                        return false;
                    }
                    let deficit = Deficit { standings: self, starved, reach };
                    let Some(plan) = deficit.plan(ledger, *ask, cores, last, untried, budget) else {
                        failed.extend(cohort);
                        return false;
                    };
                    last = plan.places.last().map(|(worker, _)| *worker);
                    victims.extend(self.carry_out(ledger, plan));
                    true
                });
            }
        }
        victims
    }

    fn carry_out(&mut self, ledger: &mut Ledger, plan: Plan) -> Vec<ExecutorKey> {
        let gain = plan.shape.times(plan.places.len() as u128);
        self.kept.edit_lineage(ledger, plan.ask.app, |kept| *kept += &gain);
        let victims = Vec::from_iter(plan.victims.iter().map(|(victim, _)| *victim));
        for victim in victims.iter().map(|victim| &ledger.executors[*victim]) {
            self.kept.edit_lineage(ledger, victim.ask.app, |kept| *kept -= &victim.amounts);
        }
        ledger.promise(plan);
        victims
    }
}

/// The member's asks that stand in line, in the order of their applications, with the users taking turns.
fn takers(ledger: &Ledger, starved: Member) -> Vec<AskKey> {
    let apps = match starved {
        Member::App(app) => vec![app],
        Member::Queue(_) => {
            Vec::from_iter(ledger.apps().map(|(key, _)| key).filter(|app| ledger.is_within(*app, starved)))
        }
    };
    let ranked =
        BTreeSet::from_iter(apps.into_iter().filter_map(|app| Some((ledger.apps[app].position.as_ref()?.rank, app))));
    let (mut counts, mut in_turns) = (BTreeMap::new(), Vec::new());
    for (_, app) in ranked {
        let earlier = counts.entry(ledger.apps[app].user).or_insert(0);
        in_turns.push((*earlier, app));
        *earlier += 1;
    }
    in_turns.sort_by_key(|(earlier, _)| *earlier);
    let asks = in_turns.into_iter().flat_map(|(_, app)| ledger.apps[app].ask_keys(app));
    asks.filter(|ask| ledger[*ask].in_line_for.is_some()).collect()
}

impl Deficit<'_> {
    pub(super) fn is_over_share(&self, ledger: &Ledger, app: AppKey) -> bool {
        self.losers(ledger, app).all(|member| self.standings.level(member) > 1.0 + SLACK)
    }

    /// The application, and its user unless the room stays with that user.
    fn losers(&self, ledger: &Ledger, app: AppKey) -> impl Iterator<Item = Member> {
        [Member::App(app)].into_iter().chain(self.user_at_stake(ledger, app))
    }

    /// The queue of the application's user, if it competes with other users' for the room.
    fn user_at_stake(&self, ledger: &Ledger, app: AppKey) -> Option<Member> {
        let queue = ledger.apps[app].queue;
        (matches!(self.starved, Member::Queue(_)) && ledger.queues.has_rival_users(queue))
            .then_some(Member::Queue(queue))
    }

    pub(super) fn may_kill(&self, ledger: &Ledger, taking: &Taking, victim: &Executor) -> bool {
        let (owner, contest) = (victim.ask.app, Contest::new(ledger, taking.taker, victim.ask.app));
        let left = |member| taking.left(member, &self.standings.kept[member], &victim.amounts);
        let keeps_share = |member| self.standings.shares.level(member, &left(member)) >= 1.0 - SLACK;
        let is_in_reach = match self.reach {
            Reach::Application => self.losers(ledger, owner).all(keeps_share),
            Reach::Queue => self.losers(ledger, owner).all(keeps_share) || keeps_share(contest.theirs),
            Reach::Anybody => true,
        };
        // A driver takes its executors' work with it, so it goes only after them, or for a minimum.
        let is_driver_at_work = ledger.apps[owner].drivers == Drivers::FirstProfile
            && ledger.is_driver(victim)
            && left(Member::App(owner)).cores > 0;
        let is_in_reach = is_in_reach && (!is_driver_at_work || self.reach == Reach::Anybody);
        self.is_exposed(ledger, owner) && is_in_reach && contest.giver_keeps_minimums(left)
    }

    fn is_exposed(&self, ledger: &Ledger, app: AppKey) -> bool {
        let queue = ledger.apps[app].queue;
        let is_near = confines(ledger, self.starved).is_none_or(|it| ledger.is_within(app, Member::Queue(it)));
        is_near && ledger.queues[queue].preemptible && !ledger.is_within(app, self.starved)
    }

    /// The worker of each executor that might be a victim, best first, and then every worker, for room that needs none.
    fn workers_to_search(&self, ledger: &Ledger, budget: &Budget) -> Vec<WorkerKey> {
        let is_in_reach = |app: &&AppKey| self.reach != Reach::Application || self.is_over_share(ledger, **app);
        let apps = ledger.holders.iter().filter(|app| self.is_exposed(ledger, **app)).filter(is_in_reach);
        let mut candidates = Vec::from_iter(apps.flat_map(|app| ledger.apps[*app].executors.values().copied()));
        budget.spend(candidates.len() + ledger.workers.count());
        let (ground, taking) = (Ground::Preemption(self), Taking::new(AppKey::new(0), 0));
        candidates.sort_by_cached_key(|key| {
            let executor = &ledger.executors[*key];
            (executor.state == State::Running, ground.preference(ledger, &taking, executor, None), *key)
        });
        let workers = candidates.into_iter().map(|key| ledger.executors[key].worker);
        workers.chain(ledger.workers.iter().map(|(key, _)| key)).collect()
    }

    /// Room for one executor, or for a whole gang. `last` is the worker of the latest promise, whose victims may have
    /// left room for more.
    fn plan(
        &self,
        ledger: &Ledger,
        key: AskKey,
        cores_due: f64,
        last: Option<WorkerKey>,
        untried: &mut &[WorkerKey],
        budget: &Budget,
    ) -> Option<Plan> {
        let (app, ask) = (&ledger.apps[key.app], &ledger[key]);
        // A promise that only waits is replaced by one that kills.
        let replaces = ask.promises.iter().rev().copied().find(|it| ledger.promises[it].kind != Kind::Preemption);
        let is_affordable = self.standings.kept[Member::App(key.app)].cores
            + ask.shape.cores * u128::from(ask.at_once())
            <= app.most_cores();
        let has_share = if ask.is_gang() {
            self.standings.shares.level(Member::App(key.app), &Amounts::NOTHING)
        } else {
            self.standings.level(Member::App(key.app))
        } < 1.0 - SLACK;
        let is_met = replaces.is_none() && (ask.promised >= ask.missing || (ask.is_gang() && ask.promised > 0));
        let user = self.user_at_stake(ledger, key.app);
        let user_has_its_share = user.is_some_and(|user| self.standings.level(user) >= 1.0 - SLACK);
        if is_met || !has_share || user_has_its_share || !is_affordable {
            return None;
        }
        let seeker = Seeker { ledger, budget, ask: key, ground: Ground::Preemption(self), replaces };
        if ask.is_gang() {
            let mut search = Search::new(seeker, ask.shape.cores);
            for worker in *untried {
                while search.places() < ask.at_once() as usize && search.open(*worker, 1) {}
            }
            return (search.places() == ask.at_once() as usize).then(|| search.finish())?.map(|(plan, _)| plan);
        }
        let most_cores = (cores_due / f64::from(ask.missing) - SLACK).ceil() as u128;
        let again = last.and_then(|worker| seeker.plan_on(worker, most_cores));
        if again.as_ref().is_some_and(|plan| plan.victims.is_empty()) {
            return again;
        }
        let mut tried = BTreeSet::new();
        while let Some(worker) = untried.split_off_first() {
            if let Some(plan) = tried.insert(*worker).then(|| seeker.plan_on(*worker, most_cores)).flatten() {
                return Some(plan);
            }
        }
        again
    }
}
