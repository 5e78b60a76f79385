//! What each request takes. No match here has a wildcard, so a new request does not compile without its rule.

use super::{Access, Privilege};
use crate::model::application::Outcome;
use crate::model::ids::AppId;
use crate::protocol::{ApplicationRequest, ClusterRequest, MasterHello, WorkerRequest};

/// An [`Action`](super::Action) whose application is still to be looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need<'a> {
    Cluster(Privilege),
    Application(Access, &'a AppId),
}

impl MasterHello {
    /// To be heard at all. Each request, registration or attaching that follows has a rule of its own.
    pub fn need(&self) -> Need<'_> {
        match self {
            Self::Worker => Need::Cluster(Privilege::Join),
            Self::Client { attachments } if attachments.is_empty() => Need::Cluster(Privilege::Connect),
            Self::Client { .. } => Need::Cluster(Privilege::Submit),
            // The master dials the worker in the caller's name, so the worker's rules hold.
            Self::Requests | Self::Relay { .. } | Self::Await => Need::Cluster(Privilege::Connect),
            Self::ChangeMasters(_) | Self::Backup => Need::Cluster(Privilege::ManageMasters),
            Self::Fellow => Need::Cluster(Privilege::ActAsMaster),
            Self::Download { app, .. } => Need::Application(Access::Drive, app),
        }
    }
}

impl ClusterRequest {
    pub fn need(&self) -> Privilege {
        match self {
            Self::WhoAmI => Privilege::Connect,
            Self::Check(privilege) => *privilege,
            Self::Identify(_) | Self::OfferQueues(_) => Privilege::ActAsMaster,
            Self::Vouch(_) => Privilege::Join,
            Self::Overview
            | Self::Masters
            | Self::Workers
            | Self::Queues
            | Self::Applications { .. }
            | Self::Node { .. }
            | Self::Usage(_)
            | Self::DailyUsage(_) => Privilege::Look,
            Self::Register { .. } | Self::RegisterJobFile { .. } => Privilege::Submit,
            Self::Drain { .. } | Self::Undrain { .. } | Self::Forget { .. } => Privilege::Operate,
            Self::Users | Self::AddLogin(_) | Self::Revoke(_) => Privilege::ManageUsers,
        }
    }
}

impl ApplicationRequest {
    pub fn need(&self) -> Access {
        match self {
            Self::Check(access) => *access,
            Self::Show | Self::Watch { renew: false, .. } | Self::Why | Self::AwaitedBy(_) => Access::See,
            Self::Progress
            | Self::Timeline
            | Self::Commands
            | Self::Tasks { .. }
            | Self::LocateLog(_)
            | Self::Description => Access::Read,
            Self::End(Outcome::Killed) | Self::KillExecutors { .. } | Self::Scale(_) | Self::Update(_) => Access::Steer,
            Self::End(Outcome::Finished | Outcome::Failed(_) | Outcome::TimedOut(_) | Outcome::ClientLost)
            | Self::Watch { renew: true, .. }
            | Self::TaskRecords { .. }
            | Self::Demand { .. }
            | Self::DriverDemand { .. }
            | Self::Link { .. }
            | Self::Resume { .. }
            | Self::DeclinePlanning(_) => Access::Drive,
        }
    }
}

impl WorkerRequest {
    pub fn need(&self) -> Need<'_> {
        match self {
            Self::Identify => Need::Cluster(Privilege::Connect),
            Self::ListData(_) | Self::ReadData { .. } | Self::Sees { .. } => Need::Cluster(Privilege::ReadData),
            Self::ReadLogs { app, .. } | Self::ReadLeft { app, .. } => Need::Application(Access::Read, app),
            Self::Executor { app, .. }
            | Self::ReadBlock { app, .. }
            | Self::ReadShuffle { app, .. }
            | Self::DropStages { app, .. } => Need::Application(Access::Drive, app),
        }
    }
}
