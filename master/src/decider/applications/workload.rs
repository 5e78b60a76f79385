//! What the master keeps for each [`Workload`]. Each variant carries the state that only it has.

use std::collections::BTreeSet;

use hearth_common::model::application::{DRIVER_PROFILE, Outcome, Workload};
use hearth_common::model::executor::{ExitCause, KillReason};
use hearth_common::time::Timestamp;
use hearth_common::view::waiting::Waiting;

use super::demand::Scaling;
use crate::decider::timers::Silence;
use crate::records::{DriverRecord, ExecutorRecord};

/// The logs of this many drivers can be found.
const MAX_DRIVER_RECORDS: usize = 16;

pub(crate) enum WorkloadState {
    /// Its driver runs in the client.
    AttachedJob {
        job: Job,
        client: Client,
    },
    /// The master runs its driver on one of `nodes`, or anywhere if there are none. The driver is its client.
    DetachedJob {
        job: Job,
        client: Client,
        nodes: BTreeSet<String>,
        driver_failures: u32,
    },
    AttachedService {
        client: Client,
    },
    /// A program steers it through the HTTP API.
    PolledService {
        lease: Silence,
    },
    DetachedService,
    /// Its driver is one of its executors, so it has no lease.
    DrivenService {
        supervise: bool,
    },
    /// Its planner is supervised as a driver is, but never attaches, and so has no lease.
    JobFile {
        job: Job,
        nodes: BTreeSet<String>,
        driver_failures: u32,
    },
}

pub(crate) struct Job {
    /// Its latest detached drivers, oldest first. A job that is resumed in a client keeps them, for their logs.
    drivers: Vec<DriverRecord>,
}

pub(crate) struct Client {
    lease: Silence,
    /// Why the application waits, as the client was last told.
    pub(super) explained: Vec<Waiting>,
}

impl WorkloadState {
    pub(super) fn new(workload: &Workload, drivers: Vec<DriverRecord>, now: Timestamp) -> Self {
        let client = Client { lease: Silence::Since(now), explained: Vec::new() };
        let job = Job { drivers };
        match workload.clone() {
            Workload::AttachedJob => Self::AttachedJob { job, client },
            Workload::DetachedJob { nodes } => Self::DetachedJob { job, client, nodes, driver_failures: 0 },
            Workload::AttachedService => Self::AttachedService { client },
            Workload::PolledService => Self::PolledService { lease: Silence::Since(now) },
            Workload::DetachedService => Self::DetachedService,
            Workload::DrivenService { supervise } => Self::DrivenService { supervise },
            Workload::JobFile { nodes, .. } => Self::JobFile { job, nodes, driver_failures: 0 },
        }
    }

    pub(crate) fn is_job(&self) -> bool {
        self.job().is_some()
    }

    pub(crate) fn is_polled(&self) -> bool {
        matches!(self, Self::PolledService { .. })
    }

    pub(crate) fn is_driven(&self) -> bool {
        matches!(self, Self::DrivenService { .. })
    }

    /// Whether the executor is its driver.
    pub(crate) fn is_driven_by(&self, executor: &ExecutorRecord) -> bool {
        self.is_driven() && executor.profile == DRIVER_PROFILE
    }

    /// How the application ends with its driver, unless that starts again. As for any work, preemption is no failure.
    pub(super) fn outcome_after_driver(&self, node: &str, cause: &ExitCause) -> Option<Outcome> {
        match cause {
            ExitCause::Done => Some(Outcome::Finished),
            ExitCause::Killed(KillReason::Preempted) => None,
            _ if matches!(self, Self::DrivenService { supervise: true }) => None,
            ExitCause::Killed(KillReason::ByUser) => Some(Outcome::Killed),
            _ => Some(Outcome::Failed(format!("its driver ended on {node}: {cause}"))),
        }
    }

    pub(crate) fn is_detached(&self) -> bool {
        matches!(
            self,
            Self::DetachedJob { .. } | Self::DetachedService | Self::DrivenService { .. } | Self::JobFile { .. }
        )
    }

    pub(super) fn is_detached_job(&self) -> bool {
        matches!(self, Self::DetachedJob { .. })
    }

    pub(crate) fn is_job_file(&self) -> bool {
        matches!(self, Self::JobFile { .. })
    }

    /// A service with no program behind it that steers its executors.
    pub(crate) fn is_plain_service(&self) -> bool {
        matches!(self, Self::AttachedService { .. } | Self::DetachedService)
    }

    pub(crate) fn has_client(&self) -> bool {
        self.client().is_some()
    }

    /// Where the master may run its driver, if it is the master that runs it.
    pub(crate) fn driver_nodes(&self) -> Option<&BTreeSet<String>> {
        if let Self::DetachedJob { nodes, .. } | Self::JobFile { nodes, .. } = self { Some(nodes) } else { None }
    }

    pub(crate) fn drivers(&self) -> &[DriverRecord] {
        self.job().map_or(&[], |job| &job.drivers)
    }

    pub(super) fn scaling(&self) -> Scaling {
        match self {
            Self::DrivenService { .. } => Scaling::CapsAllButDriver,
            _ if self.is_plain_service() => Scaling::SetsTotal,
            _ => Scaling::CapsTotal,
        }
    }

    pub(super) fn job(&self) -> Option<&Job> {
        match self {
            Self::AttachedJob { job, .. } | Self::DetachedJob { job, .. } | Self::JobFile { job, .. } => Some(job),
            Self::AttachedService { .. }
            | Self::PolledService { .. }
            | Self::DetachedService
            | Self::DrivenService { .. } => None,
        }
    }

    pub(super) fn job_mut(&mut self) -> Option<&mut Job> {
        match self {
            Self::AttachedJob { job, .. } | Self::DetachedJob { job, .. } | Self::JobFile { job, .. } => Some(job),
            Self::AttachedService { .. }
            | Self::PolledService { .. }
            | Self::DetachedService
            | Self::DrivenService { .. } => None,
        }
    }

    pub(super) fn client(&self) -> Option<&Client> {
        match self {
            Self::AttachedJob { client, .. } | Self::DetachedJob { client, .. } | Self::AttachedService { client } => {
                Some(client)
            }
            Self::PolledService { .. } | Self::DetachedService | Self::DrivenService { .. } | Self::JobFile { .. } => {
                None
            }
        }
    }

    pub(super) fn client_mut(&mut self) -> Option<&mut Client> {
        match self {
            Self::AttachedJob { client, .. } | Self::DetachedJob { client, .. } | Self::AttachedService { client } => {
                Some(client)
            }
            Self::PolledService { .. } | Self::DetachedService | Self::DrivenService { .. } | Self::JobFile { .. } => {
                None
            }
        }
    }

    pub(super) fn lease_mut(&mut self) -> Option<&mut Silence> {
        match self {
            Self::AttachedJob { client, .. } | Self::DetachedJob { client, .. } | Self::AttachedService { client } => {
                Some(&mut client.lease)
            }
            Self::PolledService { lease } => Some(lease),
            Self::DetachedService | Self::DrivenService { .. } | Self::JobFile { .. } => None,
        }
    }

    /// Counts one more detached driver that failed, and returns how many have in a row.
    pub(super) fn count_driver_failure(&mut self) -> u32 {
        let (Self::DetachedJob { driver_failures, .. } | Self::JobFile { driver_failures, .. }) = self else {
            return 0;
        };
        *driver_failures = driver_failures.saturating_add(1);
        *driver_failures
    }

    pub(super) fn clear_driver_failures(&mut self) {
        if let Self::DetachedJob { driver_failures, .. } = self {
            *driver_failures = 0;
        }
    }
}

impl Job {
    pub(super) fn add_driver(&mut self, driver: DriverRecord) {
        if self.drivers.len() >= MAX_DRIVER_RECORDS {
            self.drivers.remove(0);
        }
        self.drivers.push(driver);
    }

    pub(super) fn set_driver_pid(&mut self, pid: u32) {
        if let Some(driver) = self.drivers.last_mut() {
            driver.pid = Some(pid);
        }
    }
}
