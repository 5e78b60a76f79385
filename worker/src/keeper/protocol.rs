//! Between a worker and a keeper, over the socket that is the keeper's standard input. Both are the same binary.

use std::time::Duration;

use hearth_common::application::ServiceCommand;
use hearth_common::executor::ExitCause;
use serde::{Deserialize, Serialize};

use crate::assignment::{Assignment, Folders};
use crate::memory::Enforcer;

/// The first message.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Order {
    pub program: Program,
    /// The keeper makes them.
    pub folders: Folders,
    pub log_cap: u64,
    pub memory: Option<MemoryOrder>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Program {
    BuiltIn(Box<Assignment>),
    /// With its placeholders filled in.
    Command(ServiceCommand),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct MemoryOrder {
    pub enforcer: Enforcer,
    pub name: String,
    pub bytes: u64,
}

/// The later messages. The end of the connection counts as `Kill`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Instruction {
    Terminate,
    Kill,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    Started {
        pid: u32,
    },
    /// A built-in executor's lease has this long to run.
    Renewed(Duration),
    /// The last. The whole tree is gone.
    Ended(ExitCause),
}
