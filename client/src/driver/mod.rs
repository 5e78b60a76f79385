//! The client's decisions, as state machines with no socket, clock or file inside.
//!
//! [`Driver`] keeps an application alive at the master. For a task application it also owns the scheduler in `tasks`,
//! which runs the stages of `dag`, sizes its executors by `allocation` and places tasks by `task_set`.

mod allocation;
mod application;
mod cluster;
mod dag;
mod effect;
mod executor_link;
mod journal;
mod master_link;
mod pool;
mod report;
mod stage;
mod stream;
mod task_set;
mod tasks;
#[cfg(test)]
mod tests;

pub use application::{Driver, Role};
pub use dag::outline;
pub(crate) use dag::output_folders;
pub use effect::{Abort, Delivery, DeliveryError, Effect, FolderStep, LinkFailure, OutputFolder};
pub use report::{Report, Summary, Update};
