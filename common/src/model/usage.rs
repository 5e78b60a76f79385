//! What work has used, and the days by which that is added up.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::time::Timestamp;
use crate::units::Span;

/// How long usage is kept.
pub const KEPT_DAYS: u32 = 400;
const MICROS_PER_DAY: u64 = 86_400_000_000;
const SHORTEST_CPU_REPORT_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_CPU_REPORT_PAUSE: Duration = Duration::from_secs(300);

/// What the processes of one attempt used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AttemptUsage {
    /// User and system time.
    pub cpu: Duration,
    /// In bytes. `None` where it could not be told from the executor's own.
    pub peak_memory: Option<u64>,
}

/// How long after one report of its CPU time an executor of this age makes the next. Most executors are short, and
/// make none before their end.
pub fn cpu_report_pause(age: Duration) -> Duration {
    age.clamp(SHORTEST_CPU_REPORT_PAUSE, LONGEST_CPU_REPORT_PAUSE)
}

/// A day in UTC, counted from 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Day(pub u32);

impl Day {
    pub fn of(time: Timestamp) -> Self {
        Self((time.as_micros() / MICROS_PER_DAY) as u32)
    }

    pub fn start(self) -> Timestamp {
        Timestamp::from_micros(u64::from(self.0).saturating_mul(MICROS_PER_DAY))
    }

    /// The start of the next.
    pub fn end(self) -> Timestamp {
        self.start() + Duration::from_micros(MICROS_PER_DAY)
    }

    pub fn minus(self, days: u32) -> Self {
        Self(self.0.saturating_sub(days))
    }
}

impl fmt::Display for Day {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.start().format("%F"))
    }
}

/// A day as users name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum When {
    On(Day),
    Ago(Duration),
}

impl When {
    pub fn day(self, now: Timestamp) -> Day {
        match self {
            Self::On(day) => day,
            Self::Ago(duration) => Day::of(now - duration),
        }
    }
}

impl FromStr for When {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // A bare number such as 2027 or 20270131 would pass for seconds, and a time of day would be dropped in silence.
        let has_unit = text.ends_with(|last: char| last.is_ascii_alphabetic());
        if has_unit && let Ok(Span(duration)) = text.parse() {
            return Ok(Self::Ago(duration));
        }
        let date = jiff::civil::Date::strptime("%Y-%m-%d", text)
            .map_err(|_| "not a day: write a date such as 2027-01-31, or a time ago such as 30d".to_owned())?;
        let hours = date.duration_since(jiff::civil::date(1970, 1, 1)).as_hours();
        Ok(Self::On(Day(u32::try_from(hours / 24).unwrap_or(0))))
    }
}

impl TryFrom<String> for When {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// What each row of a report on usage stands for.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", parse_err_ty = String, parse_err_fn = crate::text::not_one_of::<Self>)]
pub enum Grouping {
    #[default]
    User,
    Queue,
    /// All applications of one name.
    Application,
}

/// Both days are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UsageFilter {
    pub by: Grouping,
    pub since: Day,
    pub until: Day,
}

impl UsageFilter {
    pub fn new(by: Grouping, since: Option<When>, until: Option<When>, now: Timestamp) -> Result<Self, String> {
        let since = since.map_or(Day(0), |when| when.day(now));
        let until = until.map_or(Day(u32::MAX), |when| when.day(now));
        if since > until {
            return Err(format!("`since` ({since}) is after `until` ({until}): swap them"));
        }
        Ok(Self { by, since, until })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_is_a_date_or_a_time_ago() {
        let now = "2027-03-01".parse::<When>().unwrap().day(Timestamp::default()).start() + Duration::from_secs(3_600);
        let cases = [
            ("2027-01-31", "2027-01-31"),
            ("1900-01-01", "1970-01-01"),
            ("0d", "2027-03-01"),
            ("30m", "2027-03-01"),
            ("2h", "2027-02-28"),
            ("30d", "2027-01-30"),
        ];
        for (text, day) in cases {
            assert_eq!(text.parse::<When>().unwrap().day(now).to_string(), day, "{text}");
        }
        for text in ["", "2027", "20270131", "2027-02-30", "2027-01-31T12:00", "31/01/2027", "-3d", "yesterday"] {
            assert!(text.parse::<When>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_period_cannot_end_before_it_starts() {
        let (early, late) = (Some(When::On(Day(1))), Some(When::On(Day(2))));
        let filter = |since, until| UsageFilter::new(Grouping::User, since, until, Timestamp::default());
        assert!(filter(late, late).is_ok());
        assert_eq!(filter(late, early).unwrap_err(), "`since` (1970-01-03) is after `until` (1970-01-02): swap them");
    }
}
