//! The turn: one promise at a time, outside the fair order, for the longest waiter that has no other plan. One for
//! each waiter would idle the cluster, and none would starve the wide jobs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use hearth_common::time::Timestamp;
use rustc_hash::FxHashSet;

use super::budget::Budget;
use super::contest::Contest;
use super::givers::Givers;
use super::ground::Ground;
use super::search::{Opening, Search, Seeker};
use super::share;
use crate::scheduler::executor::NOT_YET;
use crate::scheduler::keys::{AskKey, Member, PromiseKey, WorkerKey};
use crate::scheduler::ledger::{Ledger, Plan};
use crate::scheduler::overtaking;
use crate::scheduler::pass::Pass;

/// The search stops once it has this many more openings than it needs to choose from.
const SPARE_OPENINGS: usize = 256;

/// Goes through the waiters, longest first, until one has the turn. One that fits is granted its executor, and one
/// that the fair order can make room for is promised that.
pub(super) fn give(pass: &mut Pass, review: usize, budget: &mut Budget) {
    let mut givers = Givers::new(review);
    let mut waiters = longest_waiters(pass.ledger, budget);
    let mut tried_to_overtake = FxHashSet::default();
    while let Some(key) = waiters.pop().filter(|_| !budget.is_spent()) {
        let ledger = &*pass.ledger;
        let holder = ledger.turn.map(|turn| ledger.promises[&turn].ask.app);
        let may_have_turn = |holder| holder != key.app && Contest::new(ledger, key.app, holder).taker_shuts_out();
        if !holder.is_none_or(may_have_turn) {
            continue;
        }
        let is_served = if fits_now(ledger, key) {
            let grants = pass.grants();
            pass.run_until(|ledger| !ledger[key].cannot_begin());
            givers = Givers::new(review);
            pass.grants() > grants
        } else if pass.holds_back(key) {
            false
        } else {
            promise_to_user_ahead(pass, key, &mut tried_to_overtake, &mut givers, review, budget)
                || promise(pass.ledger, key, &mut givers, review, budget)
        };
        if is_served {
            waiters = longest_waiters(pass.ledger, budget);
        } else {
            budget.note_failure(key);
        }
    }
}

fn fits_now(ledger: &Ledger, key: AskKey) -> bool {
    let count = ledger[key].at_once();
    ledger.allows(key.app, &ledger[key].shape.times(count.into())) && ledger.room_for(key, count) == count
}

/// Lets a user of the waiter's queue go first, whom the fair order puts ahead. Only a new application may take the
/// turn for that, so that none has the turn twice while another waits.
fn promise_to_user_ahead(
    pass: &mut Pass,
    waiter: AskKey,
    tried: &mut FxHashSet<AskKey>,
    givers: &mut Givers,
    review: usize,
    budget: &Budget,
) -> bool {
    for ask in overtaking::asks_ahead_of(pass.ledger, waiter) {
        if !tried.insert(ask) || fits_now(pass.ledger, ask) || pass.holds_back(ask) {
            continue;
        }
        let ledger = &mut *pass.ledger;
        let is_promised = if ledger.apps[ask.app].last_grant.is_none() && ledger.turn.is_none() {
            promise(ledger, ask, givers, review, budget)
        } else {
            share::try_promise(ledger, ask, givers, budget)
        };
        if is_promised {
            let now = ledger.now;
            ledger[waiter].overtaken.note(now);
            return true;
        }
    }
    false
}

fn promise(ledger: &mut Ledger, ask: AskKey, givers: &mut Givers, review: usize, budget: &Budget) -> bool {
    // What its user is owed goes to the higher priority first, when shares are promised in the fair order.
    if !ledger.is_behind_own_priority(ask.app) && share::try_promise(ledger, ask, givers, budget) {
        return true;
    }
    let Some((mut plan, _)) = plan(ledger, ask, None, review, budget) else { return false };

    plan.cancels.extend(ledger.turn);
    ledger.promise(plan);
    true
}

/// Work ends before its time limit, and elsewhere than expected. So the promise moves, but never to a later start.
pub(super) fn improve(ledger: &mut Ledger, review: usize, budget: &Budget) {
    let Some(key) = ledger.turn else { return };
    let (old, latest_start) = (&ledger.promises[&key], ledger.latest_start(key).unwrap_or(NOT_YET));
    let Some((new, ready)) = plan(ledger, old.ask, Some(key), review, budget) else { return };
    let has_no_new_victim = new.victims.iter().all(|(victim, _)| old.victims.contains(victim));
    let old_workers = old.places.iter().map(|place| ledger.executors[*place].worker);
    let is_same_room = old_workers.eq(new.places.iter().map(|(worker, _)| *worker));
    let has_fewer_victims = has_no_new_victim && new.victims.len() < old.victims.len();
    let cancels_another = new.cancels.iter().any(|other| *other != key);
    let is_better = match ready {
        // The other promise would be made again in the room that this one leaves, and so on at every review.
        ready if cancels_another => ready < latest_start,
        NOT_YET => latest_start == NOT_YET && has_fewer_victims,
        ready if is_same_room && has_no_new_victim => ready <= latest_start && has_fewer_victims,
        ready => ready <= latest_start,
    };
    if is_better {
        ledger.promise(new);
    }
}

/// The asks that cannot begin and have no promise, the longest waiter last. One user's priorities, and `fifo`, go first.
fn longest_waiters(ledger: &Ledger, budget: &Budget) -> Vec<AskKey> {
    let mut lines = Vec::new();
    for (key, queue) in ledger.queues.iter().filter(|(_, queue)| !queue.line.is_empty()) {
        budget.spend(1 + queue.line.len() / 8);
        let mut line = Vec::new();
        for (_, member) in &queue.line {
            let Member::App(app_key) = *member else { continue };
            let app = &ledger.apps[app_key];
            for (ask_key, ask) in app.ask_keys(app_key).zip(&app.asks) {
                let is_waiting = ask.promised == 0 && ask.in_line_for.is_some() && !budget.has_failed(ask_key);
                line.extend(ask.waiting.filter(|_| is_waiting).map(|it| (app.tier(queue.policy), it, ask_key)));
            }
        }
        line.sort_unstable_by(|a, b| b.cmp(a));
        let is_weightless = ledger.queues.lineage(key).any(|queue| ledger.queues[queue].rules.weight <= 0.0);
        lines.push((is_weightless, line));
    }
    let head = |(is_weightless, line): &mut (bool, Vec<_>), index| {
        line.pop().map(|(_, seniority, ask)| Reverse((*is_weightless, seniority, ask, index)))
    };
    let mut heads = BinaryHeap::from_iter(lines.iter_mut().enumerate().filter_map(|(index, line)| head(line, index)));
    let mut waiters = Vec::new();
    while let Some(Reverse((_, _, ask, index))) = heads.pop() {
        waiters.push(ask);
        heads.extend(head(&mut lines[index], index));
    }
    waiters.reverse();
    waiters
}

/// The room that is there soonest, and when that is.
fn plan(
    ledger: &Ledger,
    key: AskKey,
    replaces: Option<PromiseKey>,
    review: usize,
    budget: &Budget,
) -> Option<(Plan, Timestamp)> {
    let (ask, count) = (&ledger[key], ledger[key].at_once());
    let mut search = Search::new(Seeker { ledger, budget, ask: key, ground: Ground::Turn, replaces }, ask.shape.cores);
    let old_places = replaces.iter().flat_map(|old| &ledger.promises[old].places);
    let offering = ledger.workers.offering(&ask.shape, None).map(|room| room.worker);
    let others = ledger.workers.rotated(review.wrapping_mul(SPARE_OPENINGS));
    let (mut seen, mut openings) = (FxHashSet::default(), Vec::new());
    let mut workers_with_room = 0;
    for worker in old_places.map(|place| ledger.executors[*place].worker).chain(offering).chain(others) {
        if workers_with_room >= SPARE_OPENINGS + count as usize {
            break;
        }
        if seen.insert(worker) {
            let found = search.openings(worker, count);
            workers_with_room += usize::from(!found.is_empty());
            openings.extend(found);
        }
    }
    budget.spend(seen.len());
    sort_for_best_fit(&mut openings, count as usize)?;

    let (best, rest) = openings.split_at(count as usize);
    let mut by_worker: BTreeMap<WorkerKey, u32> = BTreeMap::new();
    for opening in best {
        *by_worker.entry(opening.worker).or_default() += 1;
    }
    // Each opening was sought alone. Together they may take more than an owner can spare, or a node may hold.
    let failed = Vec::from_iter(by_worker.into_iter().filter(|(worker, count)| !search.open(*worker, *count)));
    let again = failed.into_iter().flat_map(|(worker, count)| std::iter::repeat_n(worker, count as usize));
    for worker in again.chain(rest.iter().map(|opening| opening.worker)) {
        if search.places() == count as usize {
            break;
        }
        search.open(worker, 1);
    }
    if search.places() == count as usize { search.finish() } else { None }
}

/// Puts the openings to take first. A gang whose start is known takes those that come free last before it, which
/// leaves the earlier ones to other work.
fn sort_for_best_fit(openings: &mut [Opening], count: usize) -> Option<()> {
    openings.sort_unstable();
    let start = openings.get(count - 1)?.ready;
    if start < NOT_YET {
        let in_time = openings.partition_point(|opening| opening.ready <= start);
        openings[..in_time].sort_by_key(|opening| Reverse(opening.ready));
    }
    Some(())
}
