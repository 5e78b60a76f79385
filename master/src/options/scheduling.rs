//! The flags that set the scheduler's options.

use hearth_common::model::application::Assign;
use hearth_common::settings;
use hearth_common::settings::{number, parsed, text};
use hearth_common::units::Span;
use hearth_common::view::Policy;

use crate::scheduler::SchedulerOptions;

const DEFAULTS: SchedulerOptions = SchedulerOptions::DEFAULT;

settings! {
    pub(crate) struct SchedulerFlags under "Scheduling" {
        /// Where executors go unless an application says: spread over the workers, or pack one worker before the next
        assign: Assign = parsed("spread|pack").or(DEFAULTS.assign),
        /// How a queue shares its resources unless the queue file says: by cores, by dominant resource, or by arrival
        policy: Policy = parsed("fair|drf|fifo").or(DEFAULTS.policy),
        /// How long a request for an executor waits for a node that it names, and then for that node's rack
        placement_wait: Span = parsed("DURATION").or(Span(DEFAULTS.placement_wait)),
        /// Also end each placement wait after missed chances, as YARN does: this many grants for each worker
        placement_threshold: Option<f64> = text("FRACTION", fraction).optional(),
        /// Start at most this many executors on one worker in one scheduling pass [default: no limit]
        grants_per_pass: Option<u32> = number("N", 1..=u32::MAX).optional(),
        /// The time between passes while --grants-per-pass holds executors back
        pass_interval: Span = parsed("DURATION").or(Span(DEFAULTS.pass_interval)),
        /// The fraction of the workers that one waiting application may reserve. It may always reserve one
        reservable_workers: f64 = text("FRACTION", fraction).or(DEFAULTS.reservable_workers),
        /// A queue with `preempt_after` is starved below this fraction of its fair share
        preemption_threshold: f64 = text("FRACTION", fraction).or(DEFAULTS.preemption_threshold),
        /// The time from the warning of a preempted executor to its kill
        preemption_grace: Span = parsed("DURATION").or(Span(DEFAULTS.preemption_grace)),
        /// How long an executor may run before it makes way, as its task ends, for an application that has none
        turn: Span = parsed("DURATION").or(Span(DEFAULTS.turn)),
        /// How much later than a waiting job one with a shorter time limit may arrive, and still start first; and how long a job lets other users' jobs pass. 0 keeps each user's order of arrival
        overtake_window: Span = parsed("DURATION").or(Span(DEFAULTS.overtake_window)),
        /// How fast past use fades. Of two users who hold equally much, the one who has used less lately goes first
        usage_half_life: Span = parsed("DURATION").or(Span(DEFAULTS.usage_half_life)),
        /// The pause after a search for room, for each few thousand executors and applications that it looked at
        review_interval: Span = parsed("DURATION").or(Span(DEFAULTS.review_interval)),
    }
}

impl From<SchedulerFlags> for SchedulerOptions {
    fn from(flags: SchedulerFlags) -> Self {
        Self {
            assign: flags.assign,
            policy: flags.policy,
            placement_wait: flags.placement_wait.0,
            placement_threshold: flags.placement_threshold,
            grants_per_pass: flags.grants_per_pass,
            pass_interval: flags.pass_interval.0,
            reservable_workers: flags.reservable_workers,
            preemption_threshold: flags.preemption_threshold,
            preemption_grace: flags.preemption_grace.0,
            turn: flags.turn.0,
            overtake_window: flags.overtake_window.0,
            usage_half_life: flags.usage_half_life.0,
            review_interval: flags.review_interval.0,
        }
    }
}

fn fraction(text: &str) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number| (0.0..=1.0).contains(number));
    number.ok_or_else(|| "write a number from 0 to 1, such as 0.5".to_owned())
}

#[cfg(test)]
mod tests {
    use hearth_common::settings::Layer;

    use super::*;

    #[test]
    fn no_flags_give_the_default_options() {
        assert_eq!(SchedulerOptions::from(Layer::<SchedulerFlags>::default().resolve()), DEFAULTS);
    }
}
