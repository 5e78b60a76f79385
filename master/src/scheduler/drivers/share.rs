//! Which drivers may start: `max_driver_share`, which is YARN's `maxAMShare`.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use hearth_common::model::resources::ResourceKind;

use crate::scheduler::amounts::Amounts;
use crate::scheduler::app::{Drivers, Phase};
use crate::scheduler::keys::{AppKey, AskKey, QueueKey, ROOT};
use crate::scheduler::ledger::Ledger;

/// What the drivers that run or have a permit take up.
struct Tally<'a> {
    ledger: &'a Ledger,
    used: BTreeMap<QueueKey, Amounts>,
    /// The named queues in which an application that a task waits for has a driver.
    with_awaited: BTreeSet<QueueKey>,
}

/// How many more executors each ask for drivers may be granted.
pub(super) fn permits(ledger: &Ledger) -> BTreeMap<AskKey, u32> {
    let mut tally = Tally::of_executors(ledger);
    let asks = ledger.guarded.iter().flat_map(|app| ledger.apps[*app].ask_keys(*app));
    // A permit is not taken back, or a promise that rests on it would never start.
    let mut permits =
        BTreeMap::from_iter(asks.filter_map(|key| Some((key, ledger[key].permits?.min(wanted(ledger, key))))));
    for (key, count) in permits.iter().filter(|(_, count)| **count > 0) {
        tally.add(key.app, &ledger[*key].shape.times((*count).into()));
    }
    let waiting = permits.iter().filter(|(key, count)| **count < wanted(ledger, **key)).map(|(key, _)| *key);
    // Behind a driver that does not fit, smaller ones of its queue wait too, or it might never fit.
    let mut stopped = BTreeSet::new();
    for key in tally.in_order(waiting.collect()) {
        let (app, ask) = (&ledger.apps[key.app], &ledger[key]);
        let (need, count) = (ask.shape.times(ask.at_once().into()), permits.entry(key).or_default());
        while *count < wanted(ledger, key) {
            let is_in_turn = !app.is_evicted && !stopped.contains(&app.queue);
            let may_start = tally.is_first(key.app, &need) || (is_in_turn && tally.has_room(key.app, &need));
            if !may_start {
                stopped.extend((!app.is_evicted).then_some(app.queue));
                break;
            }
            tally.add(key.app, &need);
            *count += ask.at_once();
        }
    }
    permits
}

/// It counts an ask that is paused after a failure, so that a supervised driver keeps its place.
fn wanted(ledger: &Ledger, key: AskKey) -> u32 {
    let (app, ask) = (&ledger.apps[key.app], &ledger[key]);
    // Two drivers of one application never run at once, so the next waits for the last to be gone.
    let has_driver = || app.executors.values().any(|executor| ledger.executors[*executor].ask == key);
    if app.phase != Phase::Running || (app.drivers == Drivers::FirstProfile && has_driver()) {
        return 0;
    }
    ask.total.at_most(ask.capacity).saturating_sub(ask.held)
}

impl<'a> Tally<'a> {
    fn of_executors(ledger: &'a Ledger) -> Self {
        let mut drivers = BTreeSet::new();
        for key in &ledger.guarded {
            let app = &ledger.apps[*key];
            drivers.extend(app.executors.values().filter(|it| app.drivers.include(ledger.executors[**it].ask.profile)));
            drivers.extend(ledger.waiter_of(*key));
        }
        let mut tally = Self { ledger, used: BTreeMap::new(), with_awaited: BTreeSet::new() };
        for driver in drivers.into_iter().map(|key| &ledger.executors[key]) {
            tally.add(driver.ask.app, &driver.amounts);
        }
        tally
    }

    fn add(&mut self, app: AppKey, amounts: &Amounts) {
        for queue in self.ledger.queues_over(app) {
            *self.used.entry(queue).or_default() += amounts;
        }
        if self.ledger.waiter_of(app).is_some() {
            self.with_awaited.insert(self.named_queue(app));
        }
    }

    fn named_queue(&self, app: AppKey) -> QueueKey {
        self.ledger.queues.named_of(self.ledger.apps[app].queue)
    }

    fn cores_in(&self, queue: QueueKey) -> u128 {
        self.used.get(&queue).map_or(0, |used| used.cores)
    }

    /// A driver that starts again comes first. Then the users take turns, the one with the fewest drivers first.
    fn in_order(&self, mut asks: Vec<AskKey>) -> Vec<AskKey> {
        let app = |key: &AskKey| &self.ledger.apps[key.app];
        asks.sort_by_key(|key| (Reverse(app(key).priority), app(key).arrival));
        let (mut cores, mut ranked) = (BTreeMap::new(), Vec::new());
        for key in asks {
            let app = app(&key);
            let ahead = cores.entry(app.queue).or_insert_with(|| self.cores_in(app.queue));
            let is_new = app.drivers != Drivers::FirstProfile || app.last_grant.is_none();
            ranked.push((is_new, *ahead, app.arrival, key));
            *ahead += self.ledger[key].shape.cores;
        }
        ranked.sort();
        ranked.into_iter().map(|(.., key)| key).collect()
    }

    /// The first driver runs whatever the share: of the cluster, of each queue while that leaves a core, and of those
    /// that a task waits for, since their waiters may be what fills the share.
    fn is_first(&self, app: AppKey, need: &Amounts) -> bool {
        let (queue, in_all) = (self.named_queue(app), self.cores_in(ROOT));
        let leaves_a_core = in_all + need.cores < self.ledger.queues.cluster().cores;
        let is_first_of_queue = self.cores_in(queue) == 0 && leaves_a_core;
        let is_first_awaited = self.ledger.waiter_of(app).is_some() && !self.with_awaited.contains(&queue);
        in_all == 0 || (!self.ledger.apps[app].is_evicted && (is_first_of_queue || is_first_awaited))
    }

    /// At each level, the share is of the maximum there, or else of the cluster.
    fn has_room(&self, app: AppKey, need: &Amounts) -> bool {
        let queues = &self.ledger.queues;
        let own_share = queues.driver_share(self.named_queue(app));
        self.ledger.queues_over(app).all(|queue| {
            let (share, whole) = (queues.driver_share(queue).max(own_share), queues[queue].max.cap(queues.cluster()));
            let used = self.used.get(&queue).map_or(Cow::Borrowed(need), |used| used.plus(need));
            let fits =
                |kind: ResourceKind| need.get(&kind) == 0 || used.get(&kind) as f64 <= whole.get(&kind) as f64 * share;
            fits(ResourceKind::Cores) && fits(ResourceKind::Memory)
        })
    }
}
