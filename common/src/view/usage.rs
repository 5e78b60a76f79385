//! Who has used how much.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::usage::Day;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UsageReport {
    /// The most core-seconds first, and at most [`MAX_PAGE`](crate::protocol::MAX_PAGE).
    pub rows: Vec<UsageView>,
    /// How many smaller rows that limit has cut.
    pub omitted: u64,
}

/// What executors held and used within a period.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct UsageView {
    /// Of a user, of a queue, or of one or more applications.
    pub name: String,
    /// How many held an executor.
    pub applications: u64,
    /// Cores held times seconds held.
    pub core_seconds: f64,
    /// User and system time of their processes.
    pub cpu_seconds: f64,
    /// Bytes reserved times seconds held.
    pub memory_byte_seconds: f64,
    /// The same for each named resource, such as `gpu`.
    pub resource_seconds: BTreeMap<String, f64>,
}

/// Core-seconds by day, leaving out the days that have none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UsageSeries {
    /// As in [`UsageView`]. `None` is the sum of all that are too small for a series of their own.
    pub name: Option<String>,
    pub days: BTreeMap<Day, f64>,
}
