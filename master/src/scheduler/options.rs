//! The scheduler's settings.

use clap::Parser;
use hearth_common::application::Assign;
use hearth_common::units::Span;
use hearth_common::view::Policy;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Scheduling")]
pub struct SchedulerOptions {
    /// Where executors go unless an application says: spread over the workers, or pack one worker before the next
    #[arg(long, value_name = "spread|pack", default_value = "spread")]
    pub assign: Assign,

    /// How a queue shares its resources unless the queue file says: by cores, by dominant resource, or by arrival
    #[arg(long, value_name = "fair|drf|fifo", default_value = "fair")]
    pub policy: Policy,

    /// How long a request for an executor waits for a node that it names, and then for that node's rack
    #[arg(long, value_name = "DURATION", default_value = "500ms")]
    pub placement_wait: Span,

    /// Also end each placement wait after missed chances, as YARN does: this many grants for each worker
    #[arg(long, value_name = "FRACTION", value_parser = fraction)]
    pub placement_threshold: Option<f64>,

    /// Start at most this many executors on one worker in one scheduling pass [default: no limit]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub grants_per_pass: Option<u32>,

    /// The time between passes while --grants-per-pass holds executors back
    #[arg(long, value_name = "DURATION", default_value = "100ms")]
    pub pass_interval: Span,

    /// The fraction of the workers that one waiting application may reserve. It may always reserve one
    #[arg(long, value_name = "FRACTION", default_value = "0.05", value_parser = fraction)]
    pub reservable_workers: f64,

    /// A queue with `preempt_after` is starved below this fraction of its fair share
    #[arg(long, value_name = "FRACTION", default_value = "0.5", value_parser = fraction)]
    pub preemption_threshold: f64,

    /// The time from the warning of a preempted executor to its kill
    #[arg(long, value_name = "DURATION", default_value = "5s")]
    pub preemption_grace: Span,

    /// How long an executor may run before it makes way, as its task ends, for an application that has none
    #[arg(long, value_name = "DURATION", default_value = "1s")]
    pub turn: Span,

    /// The least time between two reviews of who is over or under their fair share, for each 128 applications
    #[arg(long, value_name = "DURATION", default_value = "50ms")]
    pub review_interval: Span,
}

impl Default for SchedulerOptions {
    fn default() -> Self {
        #[derive(Parser)]
        struct Defaults {
            #[command(flatten)]
            options: SchedulerOptions,
        }
        Defaults::parse_from(["hearth"]).options
    }
}

fn fraction(text: &str) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number| (0.0..=1.0).contains(number));
    number.ok_or_else(|| "write a number from 0 to 1, such as 0.5".to_owned())
}
