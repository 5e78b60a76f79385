//! An application as the scheduler sees it: what it holds, and what it asks for.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hearth_common::model::application::{Assign, Count, DRIVER_PROFILE, LocalityHints, Waiter};
use hearth_common::model::constraints::Constraints;
use hearth_common::model::giving_back::{Activity, Quota};
use hearth_common::model::ids::{AppId, ExecutorId, WorkerId};
use hearth_common::time::Timestamp;
use hearth_common::view::Policy;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::amounts::{Amounts, narrow_u32};
use super::cohorts::Position;
use super::keys::{AppKey, AskKey, ExecutorKey, PromiseKey, QueueKey, ROOT, UserKey, WorkerKey};
use super::overtaking::Overtaken;
use super::queues::UserLimitKeys;
use super::rank::{Contender, Seniority};
use super::requests::Requests;
use super::usage::RecentUse;
use super::worker::Worker;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// A limit on running applications, of a queue or for each user, keeps the application from asking.
    HeldBack,
    Running,
    /// The application is forgotten when its last executor is released.
    Ended,
}

/// Which of an application's executors count as drivers, whatever they do at the moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Drivers {
    None,
    /// The one executor of its first profile.
    FirstProfile,
    /// Its tasks submit and wait, and one has been in a deadlock for that.
    All,
}

impl Drivers {
    pub(super) fn include(self, profile: usize) -> bool {
        self == Self::All || (self == Self::FirstProfile && profile == DRIVER_PROFILE.index())
    }
}

/// A priority, or under `fifo` a place. The applications of a tier have what the earlier tiers of their queue leave.
pub(super) type Tier = (Reverse<i32>, u64);

#[derive(Debug)]
pub(super) struct App {
    pub id: AppId,
    /// Unknown where only executors are.
    pub user: Option<UserKey>,
    /// Its user is an administrator.
    pub is_privileged: bool,
    /// The queue in whose line it stands, which is its user's own unless the named queue is `fifo`.
    pub queue: QueueKey,
    pub user_limits: UserLimitKeys,
    pub arrival: u64,
    /// Its arrival. In a `fifo` queue one user's applications trade places, so that higher priorities have the earlier.
    pub place: u64,
    /// While it is held back.
    pub overtaken: Overtaken,
    pub arrived: Timestamp,
    pub priority: i32,
    pub phase: Phase,
    /// The application has a driver, which returns any executor when asked.
    pub is_job: bool,
    pub drivers: Drivers,
    /// The task that waits for its end.
    pub waiter: Option<Waiter>,
    /// It lost a driver to end a deadlock, and gets no other until something has changed for the better.
    pub is_evicted: bool,
    pub constraints: Constraints,
    pub time_limit: Option<Duration>,
    /// When its time limit runs out, which is known once it has had an executor.
    pub deadline: Option<Timestamp>,
    pub last_grant: Option<Timestamp>,
    pub assign: Assign,
    pub total_cores: Option<u32>,
    pub next_executor: ExecutorId,
    /// By profile.
    pub asks: SmallVec<[Ask; 1]>,
    pub executors: FxHashMap<ExecutorId, ExecutorKey>,
    pub used: Amounts,
    /// What is used, less the executors that are leaving.
    pub kept: Amounts,
    /// What it keeps on each worker where it keeps anything.
    pub kept_on: FxHashMap<WorkerKey, Presence>,
    /// What it keeps and what it asks for.
    pub demand: Amounts,
    pub promised: Amounts,
    /// The part of what is used that is leaving, or that a promise waits for.
    pub going: Amounts,
    /// What it was last told to keep.
    pub quotas: Vec<Quota>,
    /// Set while it could use a grant.
    pub position: Option<Position>,
}

/// An application's executors on one worker, apart from those that are leaving.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Presence {
    pub executors: u32,
    pub cores: u64,
}

/// One profile's demand.
#[derive(Debug, Default)]
pub(super) struct Ask {
    /// What one executor needs, which is at least one core.
    pub shape: Arc<Amounts>,
    /// Each executor grows to the cores that its worker can give, and a worker has at most one.
    pub elastic: bool,
    /// The executors wanted in all.
    pub total: Count,
    /// How many executors must start at once, as a gang.
    pub together: u32,
    pub hints: LocalityHints,
    /// Those of the profile and of the application together, but for the application's `per_node`.
    pub constraints: Constraints,
    /// As [`App::is_privileged`].
    pub is_privileged: bool,
    /// The nodes that its owner avoids for the time being.
    pub excluded_nodes: BTreeSet<String>,
    pub work: Work,
    /// False until its owner has stated a demand: an ask can also come of a restored executor.
    pub is_stated: bool,
    pub paused: bool,
    /// Set where its executors are drivers: how many more the guard lets start.
    pub permits: Option<u32>,
    /// The next executor goes to this worker only if no other has room.
    pub avoid: Option<WorkerId>,
    /// The most executors that an idle cluster and the limits would allow.
    pub capacity: u32,
    /// The most cores that one executor could have.
    pub most_cores: u128,
    /// The executors that are running.
    pub held: u32,
    /// How many of those are victims that it is asked for, or will be.
    pub named: u32,
    /// The victims that it is asked for now.
    pub recalled: BTreeSet<ExecutorKey>,
    /// The executors that it may still be granted.
    pub missing: u32,
    /// How many of those are promised.
    pub promised: u32,
    pub promises: BTreeSet<PromiseKey>,
    pub requests: Requests,
    /// Set while it [cannot begin](Self::cannot_begin).
    pub waiting: Option<Seniority>,
    /// In this wait.
    pub overtaken: Overtaken,
    /// The elastic executors granted in this pass, which can still take more cores.
    pub growing: BTreeMap<WorkerKey, ExecutorKey>,
    /// The least room that would serve it, while it stands in line.
    pub in_line_for: Option<Amounts>,
}

/// An ask's [`Activity`], on the scheduler's clock.
#[derive(Debug, Default)]
pub(super) struct Work {
    pub keeps: Count,
    pub idle: BTreeSet<ExecutorId>,
    pub task_limit: Option<Duration>,
    /// Set while no task waits, and so while the executors are about to end by themselves.
    pub last_start: Option<Timestamp>,
}

impl Work {
    pub(super) fn new(activity: &Activity, is_job: bool, now: Timestamp) -> Self {
        Self {
            keeps: if is_job { Count::Exactly(0) } else { activity.keeps },
            idle: activity.idle.clone(),
            task_limit: activity.task_limit,
            last_start: activity.last_start.map(|ago| now - ago),
        }
    }
}

impl App {
    /// An application of which only executors are known.
    pub(super) fn ended(id: AppId) -> Self {
        Self {
            id,
            user: None,
            is_privileged: false,
            queue: ROOT,
            user_limits: UserLimitKeys::new(),
            arrival: 0,
            place: 0,
            overtaken: Overtaken::default(),
            phase: Phase::Ended,
            arrived: Timestamp::default(),
            priority: 0,
            is_job: false,
            drivers: Drivers::None,
            waiter: None,
            is_evicted: false,
            constraints: Constraints::default(),
            time_limit: None,
            deadline: None,
            last_grant: None,
            assign: Assign::default(),
            total_cores: None,
            next_executor: ExecutorId(0),
            asks: SmallVec::new(),
            executors: FxHashMap::default(),
            used: Amounts::default(),
            kept: Amounts::default(),
            kept_on: FxHashMap::default(),
            demand: Amounts::default(),
            promised: Amounts::default(),
            going: Amounts::default(),
            quotas: Vec::new(),
            position: None,
        }
    }

    pub(super) fn ask_keys(&self, app: AppKey) -> impl Iterator<Item = AskKey> + use<> {
        (0..self.asks.len()).map(move |profile| AskKey { app, profile })
    }

    pub(super) fn contender<'a>(&'a self, usage: &'a Amounts) -> Contender<'a> {
        let waiting = self.asks.iter().filter_map(|ask| ask.waiting).min().filter(|_| self.executors.is_empty());
        let seniority = waiting.unwrap_or(Seniority { due: Timestamp::default(), arrival: self.arrival });
        Contender {
            usage,
            demand: &self.demand,
            min: None,
            weight: 1.0,
            priority: self.priority,
            place: self.place,
            recent_use: RecentUse::NONE,
            seniority,
        }
    }

    pub(super) fn tier(&self, policy: Policy) -> Tier {
        if policy == Policy::Fifo { (Reverse(0), self.place) } else { (Reverse(self.priority), 0) }
    }

    /// What is used or promised. It is ranked by this.
    pub(super) fn claimed(&self) -> Cow<'_, Amounts> {
        self.used.plus(&self.promised)
    }

    pub(super) fn most_cores(&self) -> u128 {
        self.total_cores.map_or(u128::MAX, u128::from)
    }

    /// The cores that `total_cores` still allows.
    pub(super) fn cores_left(&self) -> u128 {
        self.most_cores().saturating_sub(self.used.cores)
    }

    pub(super) fn compute_missing(&self, ask: &Ask) -> u32 {
        if self.phase != Phase::Running || ask.paused || ask.gang_size() > ask.capacity {
            return 0;
        }
        let affordable = narrow_u32(self.most_cores().saturating_sub(self.kept.cores) / ask.shape.cores);
        let missing = ask.total.at_most(ask.capacity).saturating_sub(ask.held).min(affordable);
        let missing = ask.permits.map_or(missing, |permits| missing.min(permits));
        if missing < ask.gang_missing() { 0 } else { missing }
    }

    pub(super) fn compute_demand(&self) -> Amounts {
        let mut demand = self.kept.clone();
        for ask in &self.asks {
            demand += &ask.shape.times(ask.missing.into());
            // An elastic executor would take all the cores of the largest worker.
            demand.cores += u128::from(ask.missing) * ask.most_cores.saturating_sub(ask.shape.cores);
        }
        demand.cores = demand.cores.min(self.most_cores().max(self.kept.cores));
        demand
    }
}

impl Ask {
    pub(super) fn gang_size(&self) -> u32 {
        self.total.at_most(self.together)
    }

    /// The executors that must be granted at once, or 0.
    pub(super) fn gang_missing(&self) -> u32 {
        self.gang_size().saturating_sub(self.held)
    }

    pub(super) fn is_gang(&self) -> bool {
        self.gang_missing() > 1
    }

    /// How many executors its next grant must bring.
    pub(super) fn at_once(&self) -> u32 {
        self.gang_missing().max(1)
    }

    /// Whether it wants to work, and lacks its first executor or its gang.
    pub(super) fn cannot_begin(&self) -> bool {
        self.missing > 0 && self.held < self.gang_size().max(1)
    }

    /// Whether it would give back `more` executors, beside those that are victims already.
    pub(super) fn can_spare(&self, more: u32) -> bool {
        (self.held - self.named).checked_sub(more).is_some_and(|left| !self.work.keeps.exceeds(left))
    }

    pub(super) fn excludes(&self, worker: &Worker) -> bool {
        worker.is_among(&self.excluded_nodes) || worker.is_among(&self.constraints.excluded_nodes)
    }

    pub(super) fn could_run_on(&self, worker: &Worker) -> bool {
        !worker.draining
            && worker.serves(self.is_privileged)
            && worker.capacity.covers(&self.shape)
            && worker.meets(&self.constraints)
            && !worker.is_among(&self.excluded_nodes)
    }
}
