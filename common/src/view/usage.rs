//! Who has used how much.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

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
