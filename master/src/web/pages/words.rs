//! Figures as the pages write them. They take references, which is what templates pass.

use std::collections::BTreeMap;
use std::time::Duration;

use hearth_common::model::executor::{ExitCause, KillReason};
use hearth_common::model::quantity::Quantity;
use hearth_common::time::Timestamp;
use hearth_common::units::{Size, Span};

const SECONDS_PER_HOUR: f64 = 3_600.0;

pub(super) fn size(bytes: &u64) -> Size {
    Size(*bytes)
}

/// "100,000"
pub(super) fn number(number: impl ToString) -> String {
    let digits: Vec<char> = number.to_string().chars().collect();
    digits.rchunks(3).rev().map(String::from_iter).collect::<Vec<_>>().join(",")
}

/// "2 gpu, 4 licence"
pub(super) fn named_resources(resources: &BTreeMap<String, Quantity>) -> String {
    resources.iter().map(|(name, count)| format!("{count} {name}")).collect::<Vec<_>>().join(", ")
}

/// How long something ran, or has run so far.
pub(super) fn lasted(started: &Timestamp, finished: &Option<Timestamp>) -> Span {
    match finished {
        Some(finished) => Span(finished.since(*started)),
        None => whole_seconds(Timestamp::wall().since(*started)),
    }
}

pub(super) fn ago(time: &Timestamp) -> String {
    match Timestamp::wall().since(*time).as_secs() {
        0 => "just now".to_owned(),
        seconds @ 1..60 => format!("{seconds}s ago"),
        seconds => format!("{} ago", Span(Duration::from_secs(seconds / 60 * 60))),
    }
}

pub(super) fn due(deadline: &Timestamp) -> String {
    let left = deadline.since(Timestamp::wall());
    if left.is_zero() { "has passed".to_owned() } else { format!("is in {}", whole_seconds(left)) }
}

pub(super) fn leaving(reason: &KillReason) -> String {
    format!("leaving: {}", ExitCause::Killed(*reason))
}

pub(super) fn seconds(seconds: &f64) -> Span {
    Span(Duration::try_from_secs_f64(*seconds).unwrap_or_default())
}

/// Of all the figures of a report on usage.
#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub(super) enum TimeUnit {
    Seconds,
    Hours,
}

impl TimeUnit {
    /// Hours, unless so little has run that all would read as zero.
    pub(super) fn for_at_most(seconds: f64) -> Self {
        if seconds < SECONDS_PER_HOUR { Self::Seconds } else { Self::Hours }
    }

    /// "1,234.50"
    pub(super) fn figure(self, seconds: &f64) -> String {
        let amount = match self {
            Self::Seconds => *seconds,
            Self::Hours => seconds / SECONDS_PER_HOUR,
        };
        let hundredths = (amount * 100.0).round() as u64;
        format!("{}.{:02}", number(hundredths / 100), hundredths % 100)
    }
}

fn whole_seconds(duration: Duration) -> Span {
    Span(if duration.as_secs() == 0 { duration } else { Duration::from_secs(duration.as_secs()) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_grouped_by_thousands() {
        assert_eq!([0, 999, 1_000, 1_234_567].map(number), ["0", "999", "1,000", "1,234,567"]);
    }
}
