//! Which application gets which worker's resources.

mod config;
mod options;
mod rules;

use hearth_common::application::{ApplicationDescription, ExecutorDemand};
use hearth_common::executor::WorkerInfo;
use hearth_common::ids::{AppId, ExecutorId, ProfileId, WorkerId};
use hearth_common::protocol::Refusal;
use hearth_common::resources::Resources;
use hearth_common::time::Timestamp;
use hearth_common::view::QueueView;
use hearth_common::waiting::Waiting;

pub use self::config::QueueConfig;
pub use self::options::SchedulerOptions;
pub use self::rules::{Limit, Limits, QueueRules};

/// One executor's resources on one worker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    pub app: AppId,
    pub executor: ExecutorId,
    pub profile: ProfileId,
    pub worker: WorkerId,
    pub resources: Resources,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Launch this executor. Its resources are taken until it is released.
    Grant(Grant),
    /// Warn this executor now, and kill it at `kill_at`. It already counts as leaving.
    Preempt { app: AppId, executor: ExecutorId, kill_at: Timestamp },
    /// For each profile, the most executors that a task application should keep. An empty list lifts the request.
    GiveBack { app: AppId, keep: Vec<u32>, vacate: Vec<ExecutorId> },
}

/// A call that names an unknown worker, application or executor does nothing.
pub struct Scheduler {}

impl Scheduler {
    pub fn new(_options: SchedulerOptions, _queues: QueueConfig) -> Self {
        Self {}
    }

    /// A queue that is gone takes no new applications, and stays until it is empty.
    pub fn set_queues(&mut self, _queues: QueueConfig) {}

    pub fn add_worker(&mut self, _worker: &WorkerInfo) {}

    /// A draining worker keeps its executors and gets no more.
    pub fn set_draining(&mut self, _worker: &WorkerId, _draining: bool) {}

    /// Releases its executors too.
    pub fn remove_worker(&mut self, _worker: &WorkerId) {}

    /// The path of the queue that an application which asks for `requested` joins.
    pub fn choose_queue(&self, _requested: Option<&str>) -> Result<String, Refusal> {
        Ok(config::DEFAULT_QUEUE.to_owned())
    }

    /// Never refuses, so that it also serves recovery: where `queue` is gone, it returns until it is empty.
    /// Applications arrive in the order of these calls. Grants are numbered from `next_executor`.
    pub fn add_application(
        &mut self,
        _app: &AppId,
        _queue: &str,
        _description: &ApplicationDescription,
        _next_executor: ExecutorId,
    ) {
    }

    /// Its executors count as leaving, and hold their resources until each is released.
    pub fn remove_application(&mut self, _app: &AppId) {}

    /// Replaces its whole demand.
    pub fn set_demand(&mut self, _app: &AppId, _demand: &[ExecutorDemand]) {}

    /// A paused profile gets and reserves nothing.
    pub fn set_paused(&mut self, _app: &AppId, _profile: ProfileId, _paused: bool) {}

    /// The profile's next executor goes to `worker` only if no other has room.
    pub fn avoid(&mut self, _app: &AppId, _profile: ProfileId, _worker: &WorkerId) {}

    /// Counts an executor that was granted before the master restarted, or one of a removed application.
    pub fn restore(&mut self, _grant: &Grant) {}

    /// It no longer counts towards its application's total, but holds its resources until it is released.
    pub fn mark_leaving(&mut self, _app: &AppId, _executor: ExecutorId) {}

    /// Its process tree is gone.
    pub fn release(&mut self, _app: &AppId, _executor: ExecutorId) {}

    /// One pass. Call it after each burst of changes, and at [`Self::next_deadline`]. With nothing to do it is cheap.
    pub fn schedule(&mut self, _now: Timestamp) -> Vec<Decision> {
        Vec::new()
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        None
    }

    /// One entry for each profile that holds fewer executors than it wants. This looks at every worker.
    pub fn why(&self, _app: &AppId) -> Vec<Waiting> {
        Vec::new()
    }

    /// Whether `why` would have an entry. Cheap.
    pub fn is_waiting(&self, _app: &AppId) -> bool {
        false
    }

    /// Whether `why` would have a hopeless entry. Cheap.
    pub fn is_hopeless(&self, _app: &AppId) -> bool {
        false
    }

    pub fn used_on(&self, _worker: &WorkerId) -> Resources {
        Resources::default()
    }

    pub fn queues(&self) -> Vec<QueueView> {
        Vec::new()
    }

    /// Panics if the indexes and sums disagree with the executors.
    pub fn check_invariants(&self) {}
}
