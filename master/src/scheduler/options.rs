//! The scheduler's settings.

use std::time::Duration;

use hearth_common::model::application::Assign;
use hearth_common::view::Policy;

#[derive(Clone, Debug, PartialEq)]
pub struct SchedulerOptions {
    /// For an application that does not say.
    pub assign: Assign,
    /// For a queue that does not say.
    pub policy: Policy,
    /// How long a request waits for a node that it names, and then again for that node's rack.
    pub placement_wait: Duration,
    /// Also ends a placement wait once the cluster has made this many grants for each worker.
    pub placement_threshold: Option<f64>,
    /// The most executors that one pass starts on one worker. Gangs and elastic executors are exempt.
    pub grants_per_pass: Option<u32>,
    /// The time to the next pass, after one in which a worker reached `grants_per_pass`.
    pub pass_interval: Duration,
    /// The fraction of the workers on which one application may wait for several executors to go. The room that the
    /// first of them leave may stand idle.
    pub reservable_workers: f64,
    /// A queue with `preempt_after` is starved below this fraction of its fair share.
    pub preemption_threshold: f64,
    /// From the warning of a preempted executor to its kill.
    pub preemption_grace: Duration,
    /// How long an executor may run before it makes way for an application that has none. A short turn spends the
    /// cluster on starting executors.
    pub turn: Duration,
    /// How much later than a waiting job a shorter one may arrive, and still go before it. Also for how long a
    /// waiting job lets other users' jobs go first.
    pub overtake_window: Duration,
    /// How fast users' past use fades. With 0 it breaks no ties.
    pub usage_half_life: Duration,
    /// The pause after a review, for each few thousand executors and applications that it has looked at.
    pub review_interval: Duration,
}

impl SchedulerOptions {
    pub(crate) const DEFAULT: Self = Self {
        assign: Assign::Spread,
        policy: Policy::Drf,
        placement_wait: Duration::from_millis(500),
        placement_threshold: None,
        grants_per_pass: None,
        pass_interval: Duration::from_millis(100),
        reservable_workers: 0.05,
        preemption_threshold: 0.5,
        preemption_grace: Duration::from_secs(5),
        turn: Duration::from_secs(1),
        overtake_window: Duration::from_hours(24),
        usage_half_life: Duration::from_hours(7 * 24),
        review_interval: Duration::from_millis(50),
    };
}

impl Default for SchedulerOptions {
    fn default() -> Self {
        Self::DEFAULT
    }
}
