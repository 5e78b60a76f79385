//! The applications that could give something up, ordered so that a taker soon finds those furthest behind it.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use hearth_common::time::Timestamp;
use rustc_hash::FxHashMap;

use super::budget::Budget;
use crate::scheduler::keys::{AppKey, AskKey, ExecutorKey, Member, QueueKey, WorkerKey};
use crate::scheduler::ledger::Ledger;
use crate::scheduler::rank::Merit;
use crate::scheduler::usage::RecentUse;

/// How many givers a taker tries at each level of the tree.
const GIVERS_PER_LEVEL: usize = 8;

/// The greatest gives first. Among equals that is the user who has used most lately, and the application whose only
/// executor has had the longest turn, or else the latest to arrive.
type Entry = (Merit, RecentUse, Reverse<Option<Timestamp>>, u64, Member);

/// Lasts for one review, and is filled in on first use.
pub(super) struct Givers {
    by_queue: Vec<BTreeSet<Entry>>,
    entries: FxHashMap<Member, Entry>,
    /// Each giver's workers, and how many of them have been tried.
    workers: FxHashMap<AppKey, (Vec<WorkerKey>, usize)>,
    review: usize,
}

impl Givers {
    pub(super) fn new(review: usize) -> Self {
        Self { by_queue: Vec::new(), entries: FxHashMap::default(), workers: FxHashMap::default(), review }
    }

    /// Those whose side of the tree ranks behind the taker's, from the highest level down. Where a maximum stops the
    /// taker, only those under it can help.
    pub(super) fn behind(
        &mut self,
        ledger: &Ledger,
        taker: AskKey,
        under: Option<QueueKey>,
        budget: &Budget,
    ) -> Vec<AppKey> {
        if self.by_queue.is_empty() {
            self.by_queue.resize_with(ledger.queues.end_of_keys(), BTreeSet::new);
            let promised = ledger.promises.values().map(|promise| promise.ask.app);
            for app in BTreeSet::from_iter(ledger.holders.iter().copied().chain(promised)) {
                self.update(ledger, app);
                budget.spend(1);
            }
        }
        let mut levels =
            Vec::from_iter(ledger.lineage(taker.app).zip(ledger.queues.lineage(ledger.apps[taker.app].queue)));
        // A limit on a user stands beside the tree. What is under it is part of what is under its named queue.
        let user_limit = under.filter(|under| ledger.apps[taker.app].user_limits.contains(under));
        let top = user_limit.map(|limit| ledger.queues.named_of(limit)).or(under);
        levels.retain(|(_, queue)| top.is_none_or(|top| *queue >= top));
        let is_under_limit = |app: &AppKey| {
            budget.spend(usize::from(user_limit.is_some()));
            user_limit.is_none_or(|limit| ledger.is_within(*app, Member::Queue(limit)))
        };
        // A named resource is contested by its own measure, of which this order knows nothing.
        let named = &ledger[taker].shape.named;
        let is_of_use =
            |app: &AppKey| named.is_empty() || ledger.apps[*app].used.named.keys().any(|it| named.contains_key(it));
        let mut givers = Vec::new();
        for (ours, queue) in levels.into_iter().rev() {
            let merit = ledger.contender(ours, &ledger.claimed_by(ours)).merit(
                ledger.queues[queue].policy,
                ledger.queues.cluster(),
                None,
            );
            let others = || self.by_queue[queue.0].iter().rev().filter(|(.., member)| *member != ours);
            let behind = others().take_while(|(theirs, ..)| merit < *theirs);
            givers.extend(
                behind.flat_map(|(.., member)| self.apps_within(*member)).filter(is_under_limit).take(GIVERS_PER_LEVEL),
            );
            if !named.is_empty() {
                let all = others().flat_map(|(.., member)| self.apps_within(*member)).inspect(|_| budget.spend(1));
                givers.extend(all.filter(is_of_use).filter(is_under_limit).take(GIVERS_PER_LEVEL));
            }
        }
        budget.spend(1 + givers.len());
        givers
    }

    fn apps_within(&self, member: Member) -> Box<dyn Iterator<Item = AppKey> + '_> {
        match member {
            Member::App(app) => Box::new([app].into_iter()),
            Member::Queue(queue) => {
                Box::new(self.by_queue[queue.0].iter().rev().flat_map(|(.., member)| self.apps_within(*member)))
            }
        }
    }

    /// Follows a change in what the application keeps.
    pub(super) fn update(&mut self, ledger: &Ledger, key: AppKey) {
        let app = &ledger.apps[key];
        if self.by_queue.is_empty() {
            return;
        }
        for (member, queue) in ledger.lineage(key).zip(ledger.queues.lineage(app.queue)) {
            if let Some(old) = self.entries.remove(&member) {
                self.by_queue[queue.0].remove(&old);
            }
            let (can_give, turn_began) = match member {
                Member::App(_) => (
                    app.asks.iter().any(|ask| ask.can_spare(1) || ask.promised > 0),
                    app.last_grant.filter(|_| app.executors.len() == 1),
                ),
                Member::Queue(own) => (!self.by_queue[own.0].is_empty(), None),
            };
            if can_give {
                let (policy, staying) = (ledger.queues[queue].policy, ledger.staying_with(member));
                let giver = ledger.contender(member, &staying);
                let entry = (
                    giver.merit(policy, ledger.queues.cluster(), None),
                    giver.recent_use,
                    Reverse(turn_began),
                    giver.place,
                    member,
                );
                self.entries.insert(member, entry);
                self.by_queue[queue.0].insert(entry);
            }
        }
    }

    /// How many workers the giver has something on. Call it before [`Self::next_worker`].
    pub(super) fn count_workers(&mut self, ledger: &Ledger, key: AppKey, budget: &Budget) -> usize {
        let list = || {
            let app = &ledger.apps[key];
            let idle = app.asks.iter().flat_map(|ask| &ask.work.idle).filter_map(|id| app.executors.get(id));
            let promises = app.asks.iter().flat_map(|ask| &ask.promises).map(|key| &ledger.promises[key]);
            let mut busy = Vec::from_iter(app.kept_on.keys().copied());
            let offset = self.review.checked_rem(busy.len()).unwrap_or(0);
            busy.rotate_left(offset);
            let worker_of = |executor: &ExecutorKey| ledger.executors[*executor].worker;
            let promised = promises.flat_map(|promise| &promise.places).map(worker_of);
            let workers = Vec::from_iter(idle.map(worker_of).chain(busy).chain(promised));
            budget.spend(workers.len() / 8);
            (workers, 0)
        };
        self.workers.entry(key).or_insert_with(list).0.len()
    }

    /// Those with an idle executor come first. Each call moves on, so that a search seldom meets a worker that an
    /// earlier one has used up.
    pub(super) fn next_worker(&mut self, key: AppKey) -> WorkerKey {
        let (workers, tried) = self.workers.get_mut(&key).expect("its workers were counted");
        *tried += 1;
        workers[(*tried - 1) % workers.len()]
    }
}
