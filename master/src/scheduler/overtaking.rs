//! Users' shares where room is promised. Promises for a first executor go by the length of the wait, so one user's
//! backlog would have them all. These rules let another user of the queue go first, within bounds that keep every
//! wait finite.

use hearth_common::time::Timestamp;

use super::keys::{AppKey, AskKey, Member, PromiseKey, QueueKey};
use super::ledger::{Kind, Ledger};
use super::options::SchedulerOptions;

/// How many users, from the head of a queue's line, are looked at.
const MAX_RIVALS: usize = 8;

/// When another user's application first went ahead of a waiter.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Overtaken(Option<Timestamp>);

impl Overtaken {
    pub(super) fn note(&mut self, now: Timestamp) {
        self.0.get_or_insert(now);
    }

    pub(super) fn allows_more(self, now: Timestamp, options: &SchedulerOptions) -> bool {
        self.0.is_none_or(|first| now < first + options.overtake_window)
    }
}

/// The asks that may be promised room before the longest waiter is: those of the users ahead of its own. A waiter
/// lets only one of them pass.
pub(super) fn asks_ahead_of(ledger: &Ledger, waiter: AskKey) -> Vec<AskKey> {
    if ledger[waiter].overtaken.0.is_some() {
        return Vec::new();
    }
    let own = ledger.apps[waiter.app].queue;
    let ahead = users_in_line(ledger, waiter.app).take_while(|user| *user != own);
    ahead.filter_map(|user| first_waiter(ledger, user)).filter(|ask| ledger[*ask].promised == 0).collect()
}

/// The ask that is to have the room of a promise which can start now: a new application's, whose user the fair order
/// puts first. Room that was gathered is not handed over, since a wide job would never get past small ones.
pub(super) fn heir_of(ledger: &Ledger, key: PromiseKey) -> Option<AskKey> {
    let promise = &ledger.promises[&key];
    let (holder, own) = (&ledger[promise.ask], ledger.apps[promise.ask.app].queue);
    let may_yield = promise.kind != Kind::Preemption && !promise.gathers_room && holder.cannot_begin();
    if !may_yield || !holder.overtaken.allows_more(ledger.now, &ledger.options) {
        return None;
    }
    // By what each holds, since the promise itself must not count against its user.
    let standing = |user: QueueKey| {
        let user = &ledger.queues[user];
        let rank = user.contender(&user.used).rank(user.policy, ledger.queues.cluster());
        (rank.merit, rank.recent_use)
    };
    let ahead = users_in_line(ledger, promise.ask.app).filter(|user| standing(*user) < standing(own));
    let heirs = ahead.filter_map(|user| first_waiter(ledger, user)).filter(|ask| could_inherit(ledger, *ask, key));
    heirs.min_by_key(|ask| standing(ledger.apps[ask.app].queue))
}

fn could_inherit(ledger: &Ledger, heir: AskKey, key: PromiseKey) -> bool {
    let (app, ask) = (&ledger.apps[heir.app], &ledger[heir]);
    let place = &ledger.executors[ledger.promises[&key].places[0]];
    let shares_an_id = place.sharing_group.is_some() || ask.shape.parts().next().is_some();
    let fits = if shares_an_id { place.amounts == ask.shape } else { place.amounts.covers(&ask.shape) };
    // A later promise may count on the place's executor to go when it is asked.
    let would_go = place.victim.is_none_or(|mark| mark.recall_at.is_some() && app.is_job);
    let mut own_limits = ledger.maximums_of(heir.app).filter(|it| !ledger.is_within(place.ask.app, Member::Queue(*it)));
    app.last_grant.is_none()
        && !ask.is_gang()
        && fits
        && would_go
        && ledger.suits(heir, place.worker)
        && own_limits.all(|limit| ledger.queues[limit].admits(&ask.shape))
}

/// The first users in the line of the application's named queue. There are none where it has only one user.
fn users_in_line(ledger: &Ledger, app: AppKey) -> impl Iterator<Item = QueueKey> {
    let own = ledger.apps[app].queue;
    let count = if ledger.queues.has_rival_users(own) { MAX_RIVALS } else { 0 };
    ledger.queues[ledger.queues.named_of(own)].line.iter().take(count).filter_map(|(_, member)| match *member {
        Member::Queue(queue) => ledger.queues[queue].user().map(|_| queue),
        Member::App(_) => None,
    })
}

/// An ask of the user's first application in line, if that has not begun.
fn first_waiter(ledger: &Ledger, user: QueueKey) -> Option<AskKey> {
    let &(_, Member::App(app)) = ledger.queues[user].line.first()? else { return None };
    ledger.apps[app].ask_keys(app).find(|ask| ledger[*ask].cannot_begin() && ledger[*ask].in_line_for.is_some())
}
