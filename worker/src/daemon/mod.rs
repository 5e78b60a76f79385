//! The long-lived process: the Worker actor, which carries out the decider's effects, and the port that peers dial.

mod actor;
mod fork_servers;
mod keeper;
mod launcher;
mod offer;
mod port;
pub(crate) mod restart;
mod running;
mod shared;
mod shipped_files;
mod shuffle_service;
mod spares;
mod standing;
mod startup;
mod supervisor;

pub use self::restart::{Predecessor, TRIAL_FLAG};
pub use self::running::RunningWorker;
pub use self::startup::{start, start_embedded, take_over, try_take_over};
