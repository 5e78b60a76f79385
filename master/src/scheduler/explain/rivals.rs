//! Who has the room that an ask waits for, who is ahead of it, and when that room frees.

use std::cmp::Reverse;

use hearth_common::model::application::Count;
use hearth_common::model::resources::ResourceKind;
use hearth_common::time::Timestamp;
use hearth_common::view::waiting::{Holder, WaitReason};

use crate::scheduler::amounts::narrow_u32;
use crate::scheduler::executor::{Executor, State};
use crate::scheduler::keys::{AppKey, AskKey, Member, ROOT};
use crate::scheduler::ledger::Ledger;
use crate::scheduler::shares::{SLACK, Shares};

const MAX_HOLDERS_NAMED: usize = 3;

pub(super) fn reasons(ledger: &Ledger, key: AskKey) -> Vec<WaitReason> {
    if ledger[key].in_line_for.is_none() {
        return Vec::new();
    }
    [users_ahead(ledger, key), ahead(ledger, key), holders(ledger, key), room_frees(ledger, key)]
        .into_iter()
        .flatten()
        .collect()
}

fn users_ahead(ledger: &Ledger, key: AskKey) -> Option<WaitReason> {
    let own = ledger.apps[key.app].queue;
    if !ledger.queues.has_rival_users(own) || !ledger[key].cannot_begin() || ledger[key].promised > 0 {
        return None;
    }
    let line = ledger.queues[ledger.queues.named_of(own)].line.iter().map(|(_, member)| *member);
    let is_user = |member: &Member| matches!(member, Member::Queue(queue) if ledger.queues[*queue].user().is_some());
    let users = narrow_u32(line.take_while(|member| *member != Member::Queue(own)).filter(is_user).count());
    (users > 0).then_some(WaitReason::BehindUsers { users })
}

fn ahead(ledger: &Ledger, key: AskKey) -> Option<WaitReason> {
    let (app, ask) = (&ledger.apps[key.app], &ledger[key]);
    let rank = app.position.as_ref().filter(|_| ask.cannot_begin() && ask.promised == 0)?.rank;
    let others = ledger.queues[app.queue].apps.iter().map(|other| &ledger.apps[*other]);
    let (mut applications, mut by_priority) = (0, 0);
    for other in others.filter(|other| other.position.as_ref().is_some_and(|position| position.rank < rank)) {
        applications += 1;
        by_priority += u32::from(other.user == app.user && other.priority > app.priority);
    }
    (applications > 0).then_some(WaitReason::Behind { applications, by_priority })
}

/// The largest of those that stand in its way: under the maximum that stops it, or else on workers that would suit it.
fn holders(ledger: &Ledger, key: AskKey) -> Option<WaitReason> {
    let ask = &ledger[key];
    let full = ledger
        .maximums_of(key.app)
        .find(|it| ledger.queues[*it].max.passed_by(&ledger.queues[*it].used, &ask.shape).is_some());
    let resource = scarcest(ledger, key);
    let is_in_the_way = |app: &AppKey| match full {
        Some(queue) => ledger.is_within(*app, Member::Queue(queue)),
        None => ledger.apps[*app].kept_on.keys().any(|worker| ledger.suits(key, *worker)),
    };
    let held = |app: &AppKey| ledger.apps[*app].kept.get(&resource);
    let mut apps = Vec::from_iter(
        ledger.holders.iter().copied().filter(|it| *it != key.app && held(it) > 0).filter(is_in_the_way),
    );
    if apps.is_empty() {
        return None;
    }
    apps.sort_by_key(|app| (Reverse(held(app)), ledger.apps[*app].arrival));
    let others = narrow_u32(apps.len().saturating_sub(MAX_HOLDERS_NAMED));
    let shares = Shares::new(ledger);
    let waiter = &ledger.apps[key.app];
    let holder = |key: &AppKey| {
        let (app, share) = (&ledger.apps[*key], shares.of(Member::App(*key), &resource));
        Holder {
            app: app.id.clone(),
            held: resource.quantity(held(key)),
            share: resource.quantity((share + SLACK) as u64),
            gives_back: app.asks.iter().any(|ask| ask.work.keeps < Count::All),
            preemptible: ledger.queues[app.queue].preemptible,
            higher_priority: (app.queue, app.user) == (waiter.queue, waiter.user) && app.priority > waiter.priority,
        }
    };
    let holders = apps.iter().take(MAX_HOLDERS_NAMED).map(holder).collect();
    Some(WaitReason::HeldBy { resource, holders, others })
}

/// Of the resources that the ask needs, the one of which the cluster has the least left.
fn scarcest(ledger: &Ledger, key: AskKey) -> ResourceKind {
    let (used, total) = (&ledger.queues[ROOT].used, ledger.workers.total());
    let left = |kind: &ResourceKind| total.get(kind).saturating_sub(used.get(kind)) / ledger[key].shape.get(kind);
    // Of two that are used up, the named one is the harder to come by.
    Vec::from_iter(ledger[key].shape.kinds()).into_iter().rev().min_by_key(left).unwrap_or(ResourceKind::Cores)
}

/// For an ask with no promise: when time limits will have ended enough of what runs now. Others may take that room.
fn room_frees(ledger: &Ledger, key: AskKey) -> Option<WaitReason> {
    let (ask, count) = (&ledger[key], ledger[key].at_once());
    if ask.promised > 0 || !ask.cannot_begin() || !ledger.allows(key.app, &ask.shape.times(count.into())) {
        return None;
    }
    let end = |it: &Executor| match it.state {
        State::Running => {
            let is_ending = ledger[it.ask].work.last_start.is_some().then_some(ledger.now);
            ledger.latest_end(it, it.victim.and_then(|mark| mark.recall_at).or(is_ending))
        }
        State::Leaving => Some(ledger.now),
        State::Promised(_) | State::Finishing => None,
    };
    let mut times: Vec<Timestamp> = Vec::new();
    for (worker_key, worker) in ledger.workers.iter().filter(|(worker, _)| ledger.suits(key, *worker)) {
        let mut ends = Vec::from_iter(ledger.executors_on(worker_key).filter_map(|it| Some((end(it)?, it))));
        ends.sort_by_key(|(end, _)| *end);
        let (mut load, first) = (worker.used.clone(), times.len());
        times.resize(first + load.fitting(&ask.shape, &worker.capacity, count) as usize, ledger.now);
        for (end, executor) in ends {
            load.count_out(executor);
            times.resize(first + load.fitting(&ask.shape, &worker.capacity, count) as usize, end);
        }
    }
    times.sort_unstable();
    times.get(count as usize - 1).filter(|by| **by > ledger.now).map(|by| WaitReason::RoomFrees { by: *by })
}
