//! Finding drivers that wait for executors which only the end of one of those drivers can make room for.

use std::collections::{BTreeMap, BTreeSet};

use crate::scheduler::amounts::Amounts;
use crate::scheduler::app::{Ask, Drivers, Phase};
use crate::scheduler::executor::State;
use crate::scheduler::keys::{AppKey, AskKey, ExecutorKey, Member, QueueKey, WorkerKey};
use crate::scheduler::ledger::Ledger;

/// The room that some drivers hold, as if nothing else ran.
struct Held<'a> {
    ledger: &'a Ledger,
    drivers: BTreeSet<ExecutorKey>,
    by_worker: BTreeMap<WorkerKey, Amounts>,
    by_maximum: BTreeMap<QueueKey, Amounts>,
}

/// The youngest driver in the way of the oldest application that is in a deadlock, and that others' going would free.
pub(super) fn victim(ledger: &Ledger) -> Option<ExecutorKey> {
    let (mut blocked, held) = blocked_for_good(ledger);
    blocked.sort_by_key(|app| (ledger.apps[*app].arrived, ledger.apps[*app].arrival));
    blocked.into_iter().flat_map(|app| unmet(ledger, app)).find_map(|ask| held.youngest_in_the_way(ask))
}

/// Starts from all that are watched, and drops each application that can go on beside the drivers of the rest.
fn blocked_for_good(ledger: &Ledger) -> (Vec<AppKey>, Held<'_>) {
    let is_waited_for = |app: &AppKey| !drivers_of(ledger, *app).is_empty();
    let mut blocked = Vec::from_iter(ledger.guarded.iter().copied().filter(is_waited_for));
    loop {
        let held = Held::by(ledger, blocked.iter().flat_map(|app| drivers_of(ledger, *app)).collect());
        let before = blocked.len();
        blocked.retain(|app| held.blocks(*app));
        if blocked.len() == before {
            return (blocked, held);
        }
    }
}

/// The executors that wait for the application: its own driver, and its waiter.
fn drivers_of(ledger: &Ledger, app: AppKey) -> Vec<ExecutorKey> {
    let own = running(ledger, app).filter(|executor| is_own_driver(ledger, *executor));
    own.chain(ledger.waiter_of(app)).collect()
}

fn is_own_driver(ledger: &Ledger, executor: ExecutorKey) -> bool {
    let AskKey { app, profile } = ledger.executors[executor].ask;
    ledger.apps[app].drivers == Drivers::FirstProfile && Drivers::FirstProfile.include(profile)
}

fn running(ledger: &Ledger, app: AppKey) -> impl Iterator<Item = ExecutorKey> {
    ledger.apps[app].executors.values().copied().filter(|executor| ledger.executors[*executor].state == State::Running)
}

fn unmet(ledger: &Ledger, app: AppKey) -> impl Iterator<Item = AskKey> {
    ledger.apps[app].ask_keys(app).filter(|ask| ledger[*ask].missing > 0)
}

impl<'a> Held<'a> {
    fn by(ledger: &'a Ledger, drivers: BTreeSet<ExecutorKey>) -> Self {
        let (mut by_worker, mut by_maximum) = (BTreeMap::<_, Amounts>::new(), BTreeMap::<_, Amounts>::new());
        for driver in drivers.iter().map(|key| &ledger.executors[*key]) {
            *by_worker.entry(driver.worker).or_default() += &driver.amounts;
            for queue in ledger.maximums_of(driver.ask.app) {
                *by_maximum.entry(queue).or_default() += &driver.amounts;
            }
        }
        Self { ledger, drivers, by_worker, by_maximum }
    }

    /// Whether the application can do nothing while these drivers stay.
    fn blocks(&self, app: AppKey) -> bool {
        let ledger = self.ledger;
        let executors = || running(ledger, app).filter(|executor| !is_own_driver(ledger, *executor));
        // It waits for a permit or for its place among the running, and so for some other driver to end.
        let is_kept_out = |ask: &Ask| {
            ask.total.exceeds(0)
                && ask.capacity > 0
                && (ask.permits == Some(0) || ledger.apps[app].phase == Phase::HeldBack)
        };
        let is_kept_out = ledger.apps[app].executors.is_empty() && ledger.apps[app].asks.iter().any(is_kept_out);
        let needs_executors = is_kept_out || executors().next().is_some() || unmet(ledger, app).next().is_some();
        needs_executors
            && executors().all(|executor| self.drivers.contains(&executor))
            && !unmet(ledger, app).any(|ask| self.leaves_room_for(ask))
    }

    fn leaves_room_for(&self, ask: AskKey) -> bool {
        self.full_maximum(ask).is_none() && self.workers_for(ask).is_some()
    }

    fn full_maximum(&self, ask: AskKey) -> Option<QueueKey> {
        let need = self.ledger[ask].shape.times(self.ledger[ask].at_once().into());
        let is_full = |queue: &QueueKey| {
            self.by_maximum
                .get(queue)
                .is_some_and(|used| self.ledger.queues[*queue].max.passed_by(used, &need).is_some())
        };
        self.ledger.maximums_of(ask.app).find(is_full)
    }

    /// The first workers that together have room for the ask's next grant.
    fn workers_for(&self, key: AskKey) -> Option<Vec<WorkerKey>> {
        let (ask, mut workers) = (&self.ledger[key], Vec::new());
        let mut lacking = u128::from(ask.at_once());
        for (key, worker) in self.ledger.workers.iter().filter(|(_, worker)| ask.could_run_on(worker)) {
            let room = self.by_worker.get(&key).map_or_else(
                || worker.capacity.fits(&ask.shape),
                |held| worker.capacity.saturating_sub(held).fits(&ask.shape),
            );
            workers.extend((room > 0).then_some(key));
            lacking = lacking.saturating_sub(room);
            if lacking == 0 {
                return Some(workers);
            }
        }
        None
    }

    fn youngest_in_the_way(&self, ask: AskKey) -> Option<ExecutorKey> {
        let ledger = self.ledger;
        let may_go = |key: &ExecutorKey| ledger.queues[ledger.apps[ledger.executors[*key].ask.app].queue].preemptible;
        let mut staying = drivers_above(ledger, ask.app);
        staying.extend(self.drivers.iter().filter(|driver| !may_go(driver)));
        let staying = Held::by(ledger, staying);
        let workers = staying.workers_for(ask).filter(|_| staying.full_maximum(ask).is_none())?;
        let is_in_the_way = |key: &&ExecutorKey| match self.full_maximum(ask) {
            Some(queue) => ledger.is_within(ledger.executors[**key].ask.app, Member::Queue(queue)),
            None => workers.contains(&ledger.executors[**key].worker),
        };
        let age = |key: &&ExecutorKey| {
            let driver = &ledger.executors[**key];
            (driver.started, ledger.apps[driver.ask.app].arrival, driver.id)
        };
        self.drivers.difference(&staying.drivers).filter(is_in_the_way).max_by_key(age).copied()
    }
}

/// The application's drivers, those of their applications, and so on. Without them it would be of no use.
fn drivers_above(ledger: &Ledger, app: AppKey) -> BTreeSet<ExecutorKey> {
    let (mut drivers, mut pending) = (BTreeSet::new(), drivers_of(ledger, app));
    while let Some(driver) = pending.pop() {
        if drivers.insert(driver) {
            pending.extend(drivers_of(ledger, ledger.executors[driver].ask.app));
        }
    }
    drivers
}
