//! Which application gets which worker's resources.
//!
//! The `ledger` keeps the books: workers, executors, and the tree of `queues` with a line of waiting members at each
//! level. An *ask* is one profile of one application. A `pass` walks the lines in the fair order, and `placement` picks
//! the worker for each grant. For asks that are left waiting, a review in `making_room` makes *promises*: it names
//! victims, which give their executors back or are preempted, and lends the promised room until it can be used.
//! The guard on `drivers` keeps those that only wait for executors from taking all the room.
//! `docs/scheduler-design.md` has the invariants and the bound on a wait.

mod access;
mod amounts;
mod app;
mod bounds;
mod cohorts;
mod config;
mod decision;
mod decision_log;
mod drivers;
mod executor;
mod explain;
mod keys;
mod ledger;
mod load;
mod making_room;
mod options;
mod order;
mod overtaking;
mod pass;
mod placement;
mod queue_placement;
mod queues;
mod rank;
mod requests;
mod room_index;
mod rules;
mod shares;
#[cfg(test)]
mod tests;
mod usage;
mod views;
mod waits;
mod worker;
mod workers;

use std::collections::BTreeMap;
use std::time::Duration;

use hearth_common::model::application::{ApplicationDescription, ApplicationKind, ExecutorDemand, Waiter};
use hearth_common::model::executor::WorkerInfo;
use hearth_common::model::ids::{AppId, ExecutorId, ProfileId, WorkerId};
use hearth_common::model::resources::Resources;
use hearth_common::model::user::{AccessList, Name, User};
use hearth_common::protocol::Refusal;
use hearth_common::time::Timestamp;
use hearth_common::view::QueueView;
use hearth_common::view::waiting::Waiting;

use self::access::Applicant;
use self::amounts::{Amounts, narrow_u32};
use self::app::{Drivers, Phase};
pub use self::config::QueueConfig;
pub(crate) use self::config::{DEFAULT_QUEUE, ROOT_PATH, check_path, child_path, parent_path, without_root};
pub use self::decision::{Decision, Grant};
use self::decision_log::log_decisions;
use self::drivers::DriverGuard;
use self::executor::{Executor, State};
use self::keys::{AskKey, ExecutorKey};
use self::ledger::Ledger;
use self::making_room::Reviewer;
pub use self::options::SchedulerOptions;
use self::pass::Pass;
pub(crate) use self::queue_placement::{NamedAfter, PlacementPolicy, PlacementRule};
pub use self::rules::{Limit, Limits, PreemptAfter, QueueRules, UserLimits};
pub(crate) use self::views::steady as steady_queues;

/// Bounds what a restored executor's profile number can make the scheduler allocate.
const MAX_PROFILES: usize = 1 << 16;

/// Tell it of changes, then call [`Self::schedule`]. A call that names an unknown worker, application or executor
/// does nothing.
#[derive(Debug)]
pub struct Scheduler {
    ledger: Ledger,
    reviewer: Reviewer,
    driver_guard: DriverGuard,
    /// When to go on with grants that a cap on one pass held back.
    resume_at: Option<Timestamp>,
}

impl Scheduler {
    pub fn new(options: SchedulerOptions, queues: QueueConfig) -> Self {
        Self {
            ledger: Ledger::new(options, queues),
            reviewer: Reviewer::default(),
            driver_guard: DriverGuard::default(),
            resume_at: None,
        }
    }

    /// A queue that is gone takes no new applications, and stays until it is empty.
    pub(crate) fn set_queues(&mut self, queues: QueueConfig) {
        self.ledger.config = queues;
        self.ledger.rebuild_queues(None);
    }

    /// Does nothing if the worker is there already.
    pub fn add_worker(&mut self, worker: &WorkerInfo) {
        if self.ledger.workers.key(&worker.id).is_none() {
            self.ledger.add_worker(worker);
        }
    }

    /// A draining worker keeps its executors and gets no more.
    pub(crate) fn set_draining(&mut self, worker: &WorkerId, draining: bool) {
        if let Some(worker) = self.ledger.workers.key(worker) {
            self.ledger.set_draining(worker, draining);
        }
    }

    /// Releases the worker's executors too.
    pub fn remove_worker(&mut self, worker: &WorkerId) {
        if let Some(worker) = self.ledger.workers.key(worker) {
            self.ledger.remove_worker(worker);
        }
    }

    /// The path of the queue that an application which asks for `requested` joins, if `user` may submit there.
    pub(crate) fn choose_queue(&self, requested: Option<&str>, user: &User) -> Result<String, Refusal> {
        Applicant { config: &self.ledger.config, queues: &self.ledger.queues, user }.choose(requested)
    }

    /// Who may read and steer others' applications, for each queue where anybody may, with those that the queues above
    /// it name. Parents are listed too, the root as "": a queue that is made on demand, or is gone, has the list of the
    /// nearest one above it.
    pub(crate) fn queue_admins(&self) -> BTreeMap<String, AccessList> {
        let queues = &self.ledger.queues;
        let lists = queues.named().map(|(key, queue)| (queue.path.clone(), access::admins(queues, key)));
        lists.filter(|(_, admins)| !admins.is_empty()).collect()
    }

    /// Counts what `user` used `age` ago, before the master started, towards their recent use.
    pub(crate) fn note_past_use(&mut self, user: &Name, core_seconds: f64, age: Duration, now: Timestamp) {
        self.ledger.now = self.ledger.now.max(now);
        self.ledger.note_past_use(user, core_seconds, age);
    }

    /// Never refuses, so that it also serves recovery: a `queue` that is gone comes back until it is empty.
    /// Applications arrive in the order of these calls. Grants are numbered from `next_executor`.
    pub fn add_application(
        &mut self,
        app: &AppId,
        owner: &User,
        queue: &str,
        description: &ApplicationDescription,
        next_executor: ExecutorId,
        now: Timestamp,
    ) {
        self.remove_application(app);
        let ledger = &mut self.ledger;
        ledger.now = ledger.now.max(now);
        let queue = ledger.provide_queue(queue);
        let key = ledger.find_or_enter(app);
        let app = &mut ledger.apps[key];
        app.is_job = description.workload.kind() == ApplicationKind::Tasks;
        (app.priority, app.time_limit) = (description.priority, description.time_limit);
        app.constraints.clone_from(&description.constraints);
        app.assign = description.assign.unwrap_or(ledger.options.assign);
        app.total_cores = description.total_cores;
        app.next_executor = app.next_executor.max(next_executor);
        ledger.begin(key, owner, queue);
        if description.workload.driver_profile().is_some() {
            ledger.count_as_drivers(key, Drivers::FirstProfile);
        }
        if let Some(waiter) = &description.waiter {
            ledger.set_waiter(key, waiter.clone());
        }
    }

    /// Follows a change of its queue, priority or time limit. `deadline` is when that limit runs out, if it has started.
    pub(crate) fn amend(
        &mut self,
        app: &AppId,
        queue: &str,
        description: &ApplicationDescription,
        deadline: Option<Timestamp>,
    ) {
        if let Some(key) = self.ledger.app_key(app).filter(|key| self.ledger.apps[*key].phase != Phase::Ended) {
            self.ledger.set_time_limit(key, description.time_limit, deadline);
            self.ledger.set_priority(key, description.priority);
            self.ledger.move_to(key, queue);
        }
    }

    /// In words, the limit that the application's executors would pass in that queue.
    pub(crate) fn obstacle_to_move(&self, app: &AppId, queue: &str) -> Option<String> {
        self.ledger.obstacle_to_move(self.ledger.app_key(app)?, queue)
    }

    /// A task of another application waits for this one, and so counts as a driver.
    pub(crate) fn set_waiter(&mut self, app: &AppId, waiter: Waiter) {
        if let Some(key) = self.ledger.app_key(app).filter(|key| self.ledger.apps[*key].phase != Phase::Ended) {
            self.ledger.set_waiter(key, waiter);
        }
    }

    /// The application's executors count as leaving, and hold their resources until each is released.
    pub fn remove_application(&mut self, app: &AppId) {
        if let Some(key) = self.ledger.app_key(app) {
            self.ledger.end(key);
        }
    }

    /// Replaces the application's whole demand.
    pub fn set_demand(&mut self, app: &AppId, demand: &[ExecutorDemand], now: Timestamp) {
        self.ledger.now = self.ledger.now.max(now);
        if let Some(app) = self.ledger.app_key(app) {
            self.ledger.set_demand(app, demand);
        }
    }

    /// When the application's time limit runs out. The scheduler works that out itself from a first grant, but cannot
    /// for one that began before the master restarted.
    pub(crate) fn set_deadline(&mut self, app: &AppId, deadline: Timestamp) {
        if let Some(app) = self.ledger.app_key(app) {
            self.ledger.apps[app].deadline = Some(deadline);
        }
    }

    /// A paused profile is granted and promised nothing.
    pub(crate) fn set_paused(&mut self, app: &AppId, profile: ProfileId, paused: bool) {
        if let Some(ask) = self.ask_key(app, profile) {
            self.ledger[ask].paused = paused;
            self.ledger.refresh(ask.app);
        }
    }

    /// The profile's next executor goes to `worker` only if no other has room.
    pub(crate) fn avoid(&mut self, app: &AppId, profile: ProfileId, worker: &WorkerId) {
        if let Some(ask) = self.ask_key(app, profile) {
            self.ledger[ask].avoid = Some(worker.clone());
        }
    }

    /// Counts an executor that was granted before the master restarted, or one of a removed application, whatever
    /// limits that passes.
    pub fn restore(&mut self, grant: &Grant) {
        let Some(worker) = self.ledger.workers.key(&grant.worker) else { return };
        if self.executor_key(&grant.app, grant.executor).is_some() {
            return;
        }
        // Promises count on the room that this executor turns out to have.
        self.ledger.cancel_promises();
        let app = self.ledger.find_or_enter(&grant.app);
        let leaving = self.ledger.apps[app].phase == Phase::Ended || grant.profile.index() >= MAX_PROFILES;
        if !leaving {
            self.ledger.provide_asks(app, grant.profile.index() + 1);
            self.ledger.start(app);
        }
        let ask = AskKey { app, profile: grant.profile.index() };
        let mut amounts = Amounts::from(&grant.resources);
        amounts.cores = amounts.cores.max(1);
        self.ledger.add_executor(Executor {
            ask,
            worker,
            amounts: amounts.into(),
            sharing_group: grant.sharing_group,
            id: grant.executor,
            started: Timestamp::default(),
            state: if leaving { State::Leaving } else { State::Running },
            victim: None,
        });
    }

    /// The executor no longer counts towards its application's total, but holds its resources until it is released.
    pub(crate) fn mark_leaving(&mut self, app: &AppId, executor: ExecutorId) {
        if let Some(executor) = self.executor_key(app, executor) {
            self.ledger.mark_leaving(executor);
        }
    }

    /// As [`Self::mark_leaving`], for an executor that may first finish its tasks.
    pub(crate) fn mark_finishing(&mut self, app: &AppId, executor: ExecutorId) {
        if let Some(executor) = self.executor_key(app, executor) {
            self.ledger.mark_finishing(executor);
        }
    }

    /// Frees an executor's resources, once its process tree is gone.
    pub fn release(&mut self, app: &AppId, executor: ExecutorId) {
        if let Some(executor) = self.executor_key(app, executor) {
            self.ledger.release(executor);
        }
    }

    /// One pass. Call it after each burst of changes, and at [`Self::next_deadline`]. With nothing to do it is cheap.
    pub fn schedule(&mut self, now: Timestamp) -> Vec<Decision> {
        let ledger = &mut self.ledger;
        ledger.now = ledger.now.max(now);
        if !ledger.dirty.membership.is_empty() {
            ledger.follow_workers();
        }
        ledger.update_recent_uses();
        let mut preempted = self.driver_guard.review(ledger);
        let is_resumed = self.resume_at.is_some_and(|time| time <= now);
        let has_changed = ledger.dirty.any || is_resumed || ledger.waits.expired(now, ledger.grants).is_some();
        if has_changed {
            self.resume_at = None;
            self.reviewer.note_change(ledger);
        }
        let mut pass = Pass::new(ledger);

        if self.resume_at.is_none() && self.reviewer.next_deadline().is_some_and(|due| due <= now) {
            preempted.extend(self.reviewer.review(&mut pass));
        } else if has_changed {
            pass.run();
        }
        let (granted, resume_at) = pass.close();
        self.resume_at = resume_at.or(self.resume_at);
        self.ledger.dirty.any = false;
        self.ledger.usage.settle(self.ledger.now);
        let mut decisions = Vec::from_iter(granted.into_iter().map(|executor| Decision::Grant(self.grant(executor))));
        decisions.extend(preempted.into_iter().map(|victim| self.preemption(victim)));
        decisions.extend(self.ledger.announce_quotas());
        log_decisions(&decisions);
        decisions
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        // A review makes grants, and so waits for the end of the pause between two passes.
        let review = self.resume_at.or(self.reviewer.next_deadline());
        let drivers = self.driver_guard.next_deadline(&self.ledger);
        [review, drivers, self.ledger.waits.next_deadline(), self.ledger.next_recall()].into_iter().flatten().min()
    }

    /// One entry for each profile that holds fewer executors than it wants. This looks at every worker.
    pub fn why(&self, app: &AppId) -> Vec<Waiting> {
        self.unmet(app).map(|ask| explain::why(&self.ledger, ask)).collect()
    }

    /// Whether `why` would have a hopeless entry. Cheap.
    pub fn is_hopeless(&self, app: &AppId) -> bool {
        self.unmet(app).any(|ask| explain::is_hopeless(&self.ledger, ask))
    }

    pub(crate) fn used_on(&self, worker: &WorkerId) -> Resources {
        self.ledger
            .workers
            .key(worker)
            .map(|worker| self.ledger.workers[worker].used.sum().to_resources())
            .unwrap_or_default()
    }

    pub fn queues(&self) -> Vec<QueueView> {
        views::live(&self.ledger)
    }

    /// Panics if the indexes and sums disagree with the executors.
    pub fn check_invariants(&self) {
        self.ledger.check_invariants();
    }

    fn unmet(&self, app: &AppId) -> impl Iterator<Item = AskKey> {
        self.ledger.app_key(app).into_iter().flat_map(|app| explain::unmet(&self.ledger, app))
    }

    fn ask_key(&self, app: &AppId, profile: ProfileId) -> Option<AskKey> {
        let app = self.ledger.app_key(app)?;
        self.ledger.apps[app].ask_keys(app).nth(profile.index())
    }

    fn executor_key(&self, app: &AppId, executor: ExecutorId) -> Option<ExecutorKey> {
        self.ledger.apps[self.ledger.app_key(app)?].executors.get(&executor).copied()
    }

    fn preemption(&self, key: ExecutorKey) -> Decision {
        let (victim, kill_at) = (&self.ledger.executors[key], self.ledger.now + self.ledger.options.preemption_grace);
        Decision::Preempt { app: self.ledger.apps[victim.ask.app].id.clone(), executor: victim.id, kill_at }
    }

    fn grant(&self, key: ExecutorKey) -> Grant {
        let executor = &self.ledger.executors[key];
        Grant {
            app: self.ledger.apps[executor.ask.app].id.clone(),
            executor: executor.id,
            profile: ProfileId(narrow_u32(executor.ask.profile)),
            worker: self.ledger.workers[executor.worker].id.clone(),
            resources: executor.amounts.to_resources(),
            sharing_group: executor.sharing_group,
        }
    }
}
