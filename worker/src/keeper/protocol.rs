//! Between a worker and a keeper, over the socket that is the keeper's standard input.
//!
//! An order goes to the worker's own binary. The other messages outlast a restart in place, and so count as part of
//! the wire: a release that changes one raises `protocol::VERSION`.

use std::path::PathBuf;
use std::time::Duration;

use hearth_common::access::Ownership;
use hearth_common::access::login::Login;
use hearth_common::model::application::ServiceCommand;
use hearth_common::model::executor::ExitCause;
use hearth_common::protocol::DriverAssignment;
use hearth_common::text::OsText;
use serde::{Deserialize, Serialize};

use crate::executor::assignment::{Assignment, Folders};
use crate::storage::area::Area;
use crate::storage::ownership::OwnershipFile;
use crate::system::environment::Passing;
use crate::system::memory::Enforcer;

/// One executor or driver to start and to keep.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Order {
    /// For `ps`.
    pub title: String,
    pub program: Program,
    /// What the child gets on top of the keeper's own.
    pub variables: Vec<(String, OsText)>,
    pub area: Area,
    pub ownership: Ownership,
    pub ownership_file: OwnershipFile,
    /// `None` for a driver, and in an embedded cluster, whose tasks have the submitter's own `HEARTH_HOME`.
    pub home: Option<HomeOrder>,
    /// The keeper makes them.
    pub folders: Folders,
    pub log_cap: u64,
    pub memory: Option<MemoryOrder>,
    pub passing: Passing,
    /// The soft limit that the worker was given.
    pub open_files: Option<u64>,
}

/// What tasks find in their `HEARTH_HOME`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct HomeOrder {
    pub login: Login,
    /// The worker's config file, for work under the worker's own account.
    pub config: Option<PathBuf>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Program {
    BuiltIn(Box<Assignment>),
    /// With its placeholders filled in.
    Service(ServiceCommand),
    Driver(Box<DriverAssignment>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct MemoryOrder {
    pub enforcer: Enforcer,
    pub name: String,
    pub bytes: u64,
}

/// The end of the connection counts as `Kill`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Instruction {
    Terminate,
    Kill,
    /// The first message, and the only one that counts after [`Report::Ended`].
    Keep(Box<Order>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    Started {
        pid: u32,
    },
    /// A built-in executor's lease has this long to run.
    Renewed(Duration),
    /// The work folder has no room, in these words.
    DiskFull(String),
    /// The CPU time of the tree so far.
    Cpu(Duration),
    /// The last about an order. The whole tree is gone.
    Ended {
        cause: ExitCause,
        cpu: Duration,
    },
}
