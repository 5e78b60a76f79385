//! Hearth's master: it owns the cluster's resources and grants them to applications as executors.

mod handle;
mod metrics;
mod options;
mod running;
mod timeline;
mod web;

pub use options::MasterOptions;
pub use running::{JobSubmission, JobSubmitter, RunningMaster, start, start_embedded};

#[doc(hidden)]
pub mod queue_file;
#[doc(hidden)]
pub mod scheduler;

pub use queue_file::describe_queue_file;
