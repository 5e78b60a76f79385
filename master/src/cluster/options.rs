//! The cluster decider's timers and limits.

use std::time::Duration;

use clap::Parser;
use hearth_common::protocol::Timers;
use hearth_common::units::Span;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Failures")]
pub struct ClusterOptions {
    /// How long a worker may be silent before it and its executors count as lost
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = timeout)]
    pub worker_timeout: Span,

    /// How long a client, a driver or an executor may be silent before its work is taken from it
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = timeout)]
    pub lease: Span,

    /// How long `status` goes on listing a lost worker
    #[arg(long, value_name = "DURATION", default_value = "1h")]
    pub show_lost_workers: Span,

    /// The wait before a failed executor or driver is replaced. It doubles with each failure in a row
    #[arg(long, value_name = "DURATION", default_value = "25ms")]
    pub restart_delay: Span,

    /// The most that the wait grows to
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    pub max_restart_delay: Span,

    /// This many failures in a row, with no healthy executor, fail an application
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    pub max_executor_failures: u32,

    /// An executor that has lived this long is healthy
    #[arg(long, value_name = "DURATION", default_value = "1m")]
    pub healthy_after: Span,

    /// How long an application waits for executors before its client is told why
    #[arg(long, value_name = "DURATION", default_value = "3s", value_parser = timeout)]
    pub explain_after: Span,

    /// The most unfinished applications. Further submissions are refused
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    pub max_applications: usize,

    /// How long drivers' events gather before they are stored together
    #[arg(long, value_name = "DURATION", default_value = "25ms")]
    pub history_delay: Span,
}

impl ClusterOptions {
    pub(super) fn timers(&self) -> Timers {
        Timers { lease: self.lease.0, worker_timeout: self.worker_timeout.0 }
    }
}

impl Default for ClusterOptions {
    fn default() -> Self {
        #[derive(Parser)]
        struct Defaults {
            #[command(flatten)]
            options: ClusterOptions,
        }
        Defaults::parse_from(["hearth"]).options
    }
}

/// A duration that sets the pace of something that repeats.
pub(crate) fn timeout(text: &str) -> Result<Span, String> {
    const SHORTEST: Span = Span(Duration::from_millis(10));
    match text.parse::<Span>() {
        Ok(span) if span < SHORTEST => Err(format!("it must be at least {SHORTEST}")),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}
