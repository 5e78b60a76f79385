//! The client's decisions, as state machines with no socket, clock or file inside.
//!
//! [`Driver`] keeps an application alive at the master. For a task application it also owns a `scheduler`, which
//! carries events between its parts. Each part changes only its own state:
//!
//! | part | owns |
//! | --- | --- |
//! | `graph` | the stages that `dag` cut: which tasks are needed, their retries, and where their blocks are |
//! | `placement` | the pending tasks of the stages that may run, and which slot each gets |
//! | `attempts` | the attempts in flight, and the gangs of barrier stages |
//! | `fleet` | workers, executors, and how many executors to ask for |
//! | `output` | what is being printed or committed, and the output folders |
//! | `history` | the events that the master is to store, and the run's summary |
//! | `receipts` | the results that executors hold until the master has stored them |
//! | `takeover` | what a driver gathers from the master and the executors before it adopts them |

mod alarm;
mod application;
mod attempts;
mod counter;
mod dag;
mod effect;
mod executor_link;
mod fleet;
mod graph;
mod history;
mod last_reports;
mod master_link;
mod opening;
mod output;
mod placement;
mod receipts;
mod report;
mod scheduler;
mod takeover;
#[cfg(test)]
mod tests;
mod usage;

pub use application::{Driver, Role};
pub use dag::outline;
pub(crate) use dag::{Dag, Input, Sink, StagePlan, output_folders};
pub use effect::{Abort, Delivery, DeliveryError, Effect, FolderStep, LinkFailure, OutputFolder};
pub use opening::opening_demand;
pub use report::{Report, Summary, Update};
pub(crate) use usage::Excess;
pub use usage::StageUsage;
