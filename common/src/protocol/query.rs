//! Requests to the master and its answers, as they go over the wire. [`call`](super::call) pairs them up.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{LogId, Member};
use crate::access::credential::{Credential, PublicKey};
use crate::access::{Access, Principal, Privilege};
use crate::model::application::{Amendment, ApplicationDescription, ApplicationState, ExecutorDemand, Outcome};
use crate::model::history::{AttemptState, TaskRecord};
use crate::model::ids::{AppId, AttemptId, Epoch, ExecutorId, MasterId, RequestId, StageId};
use crate::model::usage::UsageFilter;
use crate::model::user::{Name, Serial, User};
use crate::transport::address::Address;
use crate::view::commands::CommandView;
use crate::view::masters::MasterView;
use crate::view::usage::{UsageReport, UsageSeries};
use crate::view::users::{CallerView, UserView};
use crate::view::{ApplicationView, ClusterView, ProgressView, QueueView, TaskView, TimelineView, WhyView, WorkerView};

/// The most rows in one answer.
pub const MAX_PAGE: u32 = 5_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Envelope {
    /// A change that is sent again under the same id happens once, and is answered as it was.
    pub id: Option<RequestId>,
    pub request: Request,
}

impl Envelope {
    /// One that is safe to send again.
    pub fn new(request: impl Into<Request>) -> Self {
        let request = request.into();
        Self { id: request.is_change().then(RequestId::random), request }
    }
}

/// Sorted by what it is about, so that the master looks an application up once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    Cluster(ClusterRequest),
    /// With the application's id, or a name for the caller's latest application of that name.
    Application(String, ApplicationRequest),
}

impl Request {
    /// How long the master may keep it unanswered on purpose.
    pub(super) fn longest_hold(&self) -> Duration {
        if let Self::Application(_, ApplicationRequest::Watch { wait, .. }) = self { *wait } else { Duration::ZERO }
    }

    /// Whether it could do harm, or be refused, if it were served twice. A demand states a total, and is not.
    pub fn is_change(&self) -> bool {
        use ApplicationRequest as A;
        use ClusterRequest as C;
        match self {
            Self::Cluster(request) => match request {
                C::Register { .. }
                | C::RegisterJobFile { .. }
                | C::Drain { .. }
                | C::Undrain { .. }
                | C::Forget { .. }
                | C::AddLogin(_)
                | C::Revoke(_) => true,
                C::Overview
                | C::Masters
                | C::Workers
                | C::Queues
                | C::Applications { .. }
                | C::Node { .. }
                | C::Usage(_)
                | C::DailyUsage(_)
                | C::WhoAmI
                | C::Vouch(_)
                | C::Users
                | C::Check(_)
                | C::Identify(_)
                | C::OfferQueues(_) => false,
            },
            Self::Application(_, request) => match request {
                A::End(_)
                | A::KillExecutors { .. }
                | A::Scale(_)
                | A::Update(_)
                | A::Resume { .. }
                | A::DeclinePlanning(_) => true,
                A::Check(_)
                | A::Show
                | A::Watch { .. }
                | A::Why
                | A::Progress
                | A::Timeline
                | A::Commands
                | A::Tasks { .. }
                | A::TaskRecords { .. }
                | A::LocateLog(_)
                | A::Description
                | A::Demand { .. }
                | A::DriverDemand { .. }
                | A::Link { .. }
                | A::AwaitedBy(_) => false,
            },
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ClusterRequest {
    Overview,
    Masters,
    Workers,
    Queues,
    Applications { filter: ApplicationFilter, offset: u32, limit: u32 },
    Register { description: Box<ApplicationDescription>, demand: Vec<ExecutorDemand> },
    RegisterJobFile { description: Box<ApplicationDescription>, file: Bytes },
    Drain { target: String, within: Option<Duration> },
    Undrain { target: String },
    Node { target: String },
    Forget { target: String },
    Usage(UsageFilter),
    DailyUsage(UsageFilter),
    WhoAmI,
    Vouch(AppId),
    Users,
    AddLogin(NewLogin),
    Revoke(Name),
    Check(Privilege),
    Identify(Bearer),
    OfferQueues(QueueOffer),
}

/// What an HTTP caller shows, other than the secret's token.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Bearer {
    /// A login's or an application's.
    Token(String),
    /// A cookie that the web server has checked.
    Login(Serial),
}

/// What one master's queue file holds now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueOffer {
    pub from: MasterId,
    /// Its last sound text. `None` from a master that has no queue file.
    pub text: Option<String>,
    /// Why the file cannot be used as it is now.
    pub mistake: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ApplicationRequest {
    Check(Access),
    Show,
    Watch { after: u64, wait: Duration, renew: bool },
    Why,
    Progress,
    Timeline,
    Commands,
    Tasks { filter: TaskFilter, after: Option<AttemptId>, limit: u32 },
    TaskRecords { after: Option<(StageId, u32)> },
    LocateLog(LogId),
    Description,
    Demand { demand: Option<Vec<ExecutorDemand>>, release: Vec<ExecutorId> },
    DriverDemand { driver: ExecutorId, demand: Option<Vec<ExecutorDemand>>, release: Vec<ExecutorId> },
    Link { link: Option<String>, history_link: Option<String> },
    AwaitedBy(ExecutorId),
    End(Outcome),
    KillExecutors { executors: Vec<ExecutorId>, replace: bool },
    Scale(u32),
    Update(Amendment),
    Resume { description: Box<ApplicationDescription>, demand: Vec<ExecutorDemand> },
    DeclinePlanning(Obstacle),
}

/// Its private key and its token stay with whoever asks for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NewLogin {
    pub user: User,
    pub key: PublicKey,
    pub token_hash: String,
}

/// Why a planner cannot plan its job file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Obstacle {
    /// In the job or its files, so that another try would not help.
    Mistake(String),
    /// Its machine lacks a file of the job. These nodes are still to be tried.
    FilesMayBeOn(BTreeSet<String>),
}

/// It names only what everybody may see of an application, so that a search gives nothing away.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApplicationFilter {
    pub state: Option<ApplicationState>,
    /// A part of its name, with ASCII letters in any case, or its whole id.
    pub name: Option<String>,
    pub user: Option<String>,
    /// This queue, or one inside it.
    pub queue: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskFilter {
    pub stage: Option<StageId>,
    pub index: Option<u32>,
    pub item: Option<String>,
    /// With ASCII letters in any case.
    pub item_contains: Option<String>,
    pub state: Option<AttemptState>,
    /// Only the last attempt of each task that has failed for good.
    pub failed_for_good: bool,
    /// Only the attempts that left files.
    pub left_files: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, derive_more::TryInto)]
pub enum Answer {
    Done,
    Cluster(ClusterView),
    Masters(Vec<MasterView>),
    Workers(Vec<Member>),
    Node(Vec<WorkerView>),
    Queues(Vec<QueueView>),
    Applications(Vec<ApplicationView>),
    Application(Box<ApplicationView>),
    Why(WhyView),
    Progress(ProgressView),
    Tasks(Vec<TaskView>),
    Timeline(TimelineView),
    Commands(Vec<CommandView>),
    TaskRecords(Vec<TaskRecord>),
    LogSource(LogSource),
    Description(Box<ApplicationDescription>),
    Resumed(Epoch),
    Usage(UsageReport),
    DailyUsage(Vec<UsageSeries>),
    Caller(CallerView),
    Users(Vec<UserView>),
    Issued(Credential),
    Identified(Principal),
}

impl TryFrom<Answer> for ApplicationView {
    type Error = derive_more::TryIntoError<Answer>;

    fn try_from(answer: Answer) -> Result<Self, Self::Error> {
        Box::try_from(answer).map(|view| *view)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogSource {
    pub node: String,
    /// The worker that wrote the log or, where that one is lost, its node's live workers, which may share its folder.
    pub holders: Vec<Address>,
}

/// Why the master will not do something.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub kind: RefusalKind,
    /// One line with the cause and the fix.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RefusalKind {
    /// The request itself is wrong, such as an unknown queue.
    Invalid,
    /// No such application, executor or node.
    NotFound,
    /// Not for this user. The message names who could allow it.
    Forbidden,
    /// Not in the state that it is in.
    Conflict,
    /// The master cannot now: its disk is full, or it is at a limit.
    Unavailable,
}

impl RefusalKind {
    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { kind: self, message: message.into() }
    }
}
