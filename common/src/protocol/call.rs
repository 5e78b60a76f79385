//! What the command line, drivers and the HTTP API can ask of the master, each with the type of its reply.
//!
//! `app` is an id, or a name for the caller's latest application of that name. Another user's is found by name only to
//! read it. A call that changes something is answered once the change is stored.

use std::marker::PhantomData;
use std::time::Duration;

use bytes::Bytes;

use super::{
    Answer, ApplicationFilter, ApplicationRequest, Bearer, ClusterRequest, LogId, LogSource, Member, NewLogin,
    Obstacle, QueueOffer, Request, TaskFilter,
};
use crate::access::credential::Credential;
use crate::access::{Access, Principal, Privilege};
use crate::model::application::{Amendment, ApplicationDescription, ExecutorDemand, Outcome};
use crate::model::history::TaskRecord;
use crate::model::ids::{AppId, AttemptId, Epoch, ExecutorId, StageId};
use crate::model::usage::UsageFilter;
use crate::model::user::Name;
use crate::view::commands::CommandView;
use crate::view::masters::MasterView;
use crate::view::usage::{UsageReport, UsageSeries};
use crate::view::users::{CallerView, UserView};
use crate::view::{ApplicationView, ClusterView, ProgressView, QueueView, TaskView, TimelineView, WhyView, WorkerView};

/// A request whose reply is an `R`.
#[derive(Clone, Debug)]
pub struct Call<R>(Request, PhantomData<R>);

/// One kind of [`Answer`].
pub trait Reply: TryFrom<Answer> {}

impl<R: TryFrom<Answer>> Reply for R {}

impl<R> From<Call<R>> for Request {
    fn from(call: Call<R>) -> Self {
        call.0
    }
}

fn of_cluster<R>(request: ClusterRequest) -> Call<R> {
    Call(Request::Cluster(request), PhantomData)
}

fn of_application<R>(app: impl ToString, request: ApplicationRequest) -> Call<R> {
    Call(Request::Application(app.to_string(), request), PhantomData)
}

pub fn overview() -> Call<ClusterView> {
    of_cluster(ClusterRequest::Overview)
}

pub fn masters() -> Call<Vec<MasterView>> {
    of_cluster(ClusterRequest::Masters)
}

/// Those that are not lost.
pub fn workers() -> Call<Vec<Member>> {
    of_cluster(ClusterRequest::Workers)
}

pub fn queues() -> Call<Vec<QueueView>> {
    of_cluster(ClusterRequest::Queues)
}

/// Newest first, without their ended executors.
pub fn applications(filter: ApplicationFilter, offset: u32, limit: u32) -> Call<Vec<ApplicationView>> {
    of_cluster(ClusterRequest::Applications { filter, offset, limit })
}

/// For a service that is detached or polled, and that ships no files.
pub fn register(description: ApplicationDescription, demand: Vec<ExecutorDemand>) -> Call<ApplicationView> {
    of_cluster(ClusterRequest::Register { description: Box::new(description), demand })
}

/// `file` becomes its [`Attachment::JobFile`](super::Attachment).
pub fn register_job_file(description: ApplicationDescription, file: Bytes) -> Call<ApplicationView> {
    of_cluster(ClusterRequest::RegisterJobFile { description: Box::new(description), file })
}

/// `target` is a node, or a worker's id. Without `within`, running work may take as long as it needs.
pub fn drain(target: impl ToString, within: Option<Duration>) -> Call<()> {
    of_cluster(ClusterRequest::Drain { target: target.to_string(), within })
}

pub fn undrain(target: impl ToString) -> Call<()> {
    of_cluster(ClusterRequest::Undrain { target: target.to_string() })
}

/// The workers of a node, or the one of that id, with those that have gone lately.
pub fn node(target: impl ToString) -> Call<Vec<WorkerView>> {
    of_cluster(ClusterRequest::Node { target: target.to_string() })
}

/// Drops those of them that are gone from the lists.
pub fn forget(target: impl ToString) -> Call<()> {
    of_cluster(ClusterRequest::Forget { target: target.to_string() })
}

pub fn usage(filter: UsageFilter) -> Call<UsageReport> {
    of_cluster(ClusterRequest::Usage(filter))
}

/// The largest few, largest first, and then all others as one.
pub fn daily_usage(filter: UsageFilter) -> Call<Vec<UsageSeries>> {
    of_cluster(ClusterRequest::DailyUsage(filter))
}

pub fn who_am_i() -> Call<CallerView> {
    of_cluster(ClusterRequest::WhoAmI)
}

/// For a worker. It is refused unless that application is unfinished.
pub fn vouch(app: AppId) -> Call<()> {
    of_cluster(ClusterRequest::Vouch(app))
}

pub fn users() -> Call<Vec<UserView>> {
    of_cluster(ClusterRequest::Users)
}

pub fn add_login(login: NewLogin) -> Call<Credential> {
    of_cluster(ClusterRequest::AddLogin(login))
}

/// All the logins of that user.
pub fn revoke(name: Name) -> Call<()> {
    of_cluster(ClusterRequest::Revoke(name))
}

/// Does nothing but be refused, unless the caller has that privilege.
pub fn check_privilege(privilege: Privilege) -> Call<()> {
    of_cluster(ClusterRequest::Check(privilege))
}

/// For a master's web server. A bearer who is unknown or revoked is not found, and one who may not look is forbidden.
pub fn identify(bearer: Bearer) -> Call<Principal> {
    of_cluster(ClusterRequest::Identify(bearer))
}

/// For a master. The cluster takes the queues of a file that is new to it.
pub fn offer_queues(offer: QueueOffer) -> Call<()> {
    of_cluster(ClusterRequest::OfferQueues(offer))
}

/// Does nothing but be refused, unless the caller has that access.
pub fn check(app: impl ToString, access: Access) -> Call<()> {
    of_application(app, ApplicationRequest::Check(access))
}

pub fn application(app: impl ToString) -> Call<ApplicationView> {
    of_application(app, ApplicationRequest::Show)
}

/// The reply has only the executors that changed after revision `after`. It comes once there is a later revision, the
/// application is over, or `wait` has passed. With `renew`, the call also renews a poller's lease.
pub fn watch(app: impl ToString, after: u64, wait: Duration, renew: bool) -> Call<ApplicationView> {
    of_application(app, ApplicationRequest::Watch { after, wait, renew })
}

pub fn why(app: impl ToString) -> Call<WhyView> {
    of_application(app, ApplicationRequest::Why)
}

pub fn progress(app: impl ToString) -> Call<ProgressView> {
    of_application(app, ApplicationRequest::Progress)
}

pub fn timeline(app: impl ToString) -> Call<TimelineView> {
    of_application(app, ApplicationRequest::Timeline)
}

/// One for each stage of a job, or for each profile of a service.
pub fn commands(app: impl ToString) -> Call<Vec<CommandView>> {
    of_application(app, ApplicationRequest::Commands)
}

/// Attempts, ordered by stage, index and number, starting behind `after`.
pub fn tasks(app: impl ToString, filter: TaskFilter, after: Option<AttemptId>, limit: u32) -> Call<Vec<TaskView>> {
    of_application(app, ApplicationRequest::Tasks { filter, after, limit })
}

/// Ordered by stage and index, starting behind `after`. The last page is empty.
pub fn task_records(app: impl ToString, after: Option<(StageId, u32)>) -> Call<Vec<TaskRecord>> {
    of_application(app, ApplicationRequest::TaskRecords { after })
}

pub fn locate_log(app: impl ToString, log: LogId) -> Call<LogSource> {
    of_application(app, ApplicationRequest::LocateLog(log))
}

/// What was registered.
pub fn description(app: impl ToString) -> Call<Box<ApplicationDescription>> {
    of_application(app, ApplicationRequest::Description)
}

/// A poller's new demand and the executors that it gives back, in one step.
pub fn demand(
    app: impl ToString,
    demand: Option<Vec<ExecutorDemand>>,
    release: Vec<ExecutorId>,
) -> Call<ApplicationView> {
    of_application(app, ApplicationRequest::Demand { demand, release })
}

/// As [`demand`], from the executor that drives the service. `demand` has the profiles after the driver's own. An empty
/// one drops them and kills their executors, so that the next may have other shapes.
pub fn driver_demand(
    app: impl ToString,
    driver: ExecutorId,
    demand: Option<Vec<ExecutorDemand>>,
    release: Vec<ExecutorId>,
) -> Call<ApplicationView> {
    of_application(app, ApplicationRequest::DriverDemand { driver, demand, release })
}

/// Replaces the addresses of its own page: for while it runs, and for once it is over.
pub fn link(app: impl ToString, link: Option<String>, history_link: Option<String>) -> Call<ApplicationView> {
    of_application(app, ApplicationRequest::Link { link, history_link })
}

/// The caller is a task on that executor of its own application, and waits for the end of `app`. From any other caller,
/// and for another user's application, this does nothing.
pub fn awaited_by(app: impl ToString, executor: ExecutorId) -> Call<()> {
    of_application(app, ApplicationRequest::AwaitedBy(executor))
}

/// An application that is over stays as it is.
pub fn end(app: impl ToString, outcome: Outcome) -> Call<ApplicationView> {
    of_application(app, ApplicationRequest::End(outcome))
}

pub fn kill_executors(app: impl ToString, executors: Vec<ExecutorId>, replace: bool) -> Call<ApplicationView> {
    of_application(app, ApplicationRequest::KillExecutors { executors, replace })
}

pub fn scale(app: impl ToString, executors: u32) -> Call<ApplicationView> {
    of_application(app, ApplicationRequest::Scale(executors))
}

pub fn update(app: impl ToString, amendment: Amendment) -> Call<ApplicationView> {
    of_application(app, ApplicationRequest::Update(amendment))
}

/// Reopens a failed or killed job in a new epoch. `description` replaces the stored one. `demand` is as in
/// `RegisterApplication`.
pub fn resume(app: impl ToString, description: ApplicationDescription, demand: Vec<ExecutorDemand>) -> Call<Epoch> {
    of_application(app, ApplicationRequest::Resume { description: Box::new(description), demand })
}

pub fn decline_planning(app: impl ToString, obstacle: Obstacle) -> Call<()> {
    of_application(app, ApplicationRequest::DeclinePlanning(obstacle))
}
