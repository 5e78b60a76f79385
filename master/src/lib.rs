//! Hearth's master: it owns the cluster's resources and grants them to applications as executors.
//!
//! This crate serves the `hearth` binary, and can change in any release. Programs use `hearth-client`.

mod actor;

mod entry;
mod file_budget;
mod handle;
mod lead;
mod metrics;
mod options;
mod port;
mod queue_watch;
mod replication;
mod running;
mod seat;
mod timeline;
mod web;

pub use options::MasterOptions;
pub use queue_file::describe_queue_file;
pub use running::{RunningMaster, recover, start, start_embedded};
pub use web::JobChecker;

// For the simulator and the benchmarks.
#[doc(hidden)]
pub mod decider;
#[doc(hidden)]
pub mod queue_file;
#[doc(hidden)]
pub mod records;
#[doc(hidden)]
pub mod scheduler;
#[doc(hidden)]
pub mod store;
