//! What goes into a run, and what comes out of it.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use hearth_common::model::application::{ApplicationDescription, ExecutorDemand, Program};
use hearth_common::model::environment::Inheritance;
use hearth_common::model::ids::AppId;
use hearth_common::model::task::OutputStream;
use hearth_common::protocol::{Refusal, RefusalKind};
use hearth_common::transport::{Endpoint, Masters, TransportError};
use hearth_common::units::Span;
use tokio::sync::Notify;

pub(crate) use crate::driver::{Report, Update};
use crate::plan::Plan;

#[derive(Clone)]
pub(crate) struct Cluster {
    pub endpoint: Endpoint,
    pub master: Masters,
    /// How long to go on redialling a master that is needed. A first connection fails at once.
    pub patience: Duration,
}

impl Cluster {
    pub(crate) fn unreachable(&self, cause: TransportError) -> RunError {
        match cause {
            TransportError::Forbidden(words) => RefusalKind::Forbidden.because(words).into(),
            cause => RunError::Unreachable { master: self.master.clone(), cause },
        }
    }
}

pub(crate) enum Start {
    New {
        /// Makes a repeat after a dropped connection find the same application.
        submission: String,
        description: ApplicationDescription,
        work: Work,
        /// A tar archive, which is sent from its start. Present exactly if the description `ships_files`.
        files: Option<File>,
    },
    /// Reopens a failed or killed task application. `description` replaces the stored one.
    Resume { app: AppId, description: ApplicationDescription, plan: Box<Plan> },
}

pub(crate) enum Work {
    Tasks(Box<Plan>),
    Service(Vec<ExecutorDemand>),
}

impl Work {
    pub(crate) fn inheritance_mut(&mut self) -> Option<&mut Inheritance> {
        match self {
            Self::Tasks(plan) => Some(&mut plan.inheritance),
            Self::Service(demand) => match &mut demand.first_mut()?.profile.program {
                Program::Service(command) => Some(&mut command.inheritance),
                Program::BuiltIn => None,
            },
        }
    }
}

/// Whoever watches an attached run.
pub(crate) struct Observer {
    /// Called on the actor's thread. It must not block, or the leases run out.
    pub on_update: Box<dyn FnMut(Update)>,
    pub console: Box<dyn Console>,
    pub interrupt: Interrupt,
}

/// Where tasks' output is printed. It is called on a thread of its own and may block, which slows the job.
pub(crate) trait Console: Send {
    /// Writes all of `bytes`, unbuffered. `BrokenPipe` on standard output ends the run quietly.
    fn write(&mut self, stream: OutputStream, bytes: &[u8]) -> io::Result<()>;
}

/// Ends a run as killed, from any thread, even before the run has begun.
#[derive(Clone, Debug, Default)]
pub(crate) struct Interrupt(Arc<Notify>);

impl Interrupt {
    pub(crate) fn interrupt(&self) {
        self.0.notify_one();
    }

    pub(crate) async fn interrupted(&self) {
        self.0.notified().await;
    }
}

/// Why a run has no outcome.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RunError {
    #[error("cannot reach the master at {master}: {cause}")]
    Unreachable { master: Masters, cause: TransportError },
    #[error("lost the master at {master}, and could not reach it again for {}", Span(*waited))]
    MasterLost { master: Masters, waited: Duration },
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// Something on this machine, or a stored plan, cannot be used. One line with the cause and the fix.
    #[error("{0}")]
    Unusable(String),
}
