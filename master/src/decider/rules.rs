//! The one place where what users and clients ask for is allowed or refused. It reads the state and changes nothing,
//! so a refused request has no effect. It asks the policy who may, and says itself what can be done now.
//! [`validation`](super::validation) has the limits on sizes and names.

use std::sync::Arc;

use hearth_common::access::{Access, Action, Principal, Privilege};
use hearth_common::model::application::{
    Amendment, ApplicationDescription, ApplicationKind, ApplicationState, Count, ExecutorDemand, Outcome, Waiter,
    Workload,
};
use hearth_common::model::ids::{AppId, Epoch, ExecutorId};
use hearth_common::model::user::{MAX_GROUPS, User};
use hearth_common::protocol::{
    ApplicationRequest, Attachment, ClusterRequest, NewLogin, Refusal, RefusalKind, Request,
};
use hearth_common::text::closest;

use super::applications::{Application, Applications};
use super::context::Context;
use super::effect::PeerId;
use super::journal::StoreHealth;
use super::users::Users;
use super::validation::{check_demand, check_description, check_links};
use super::workers::Workers;

const MAX_SUBMISSION_BYTES: usize = 256;
const MAX_WATCHERS: usize = 1_000;
/// Each worker holds the list of those that are not revoked.
const MAX_LOGINS: usize = 10_000;

pub(super) struct Rules<'a> {
    pub users: &'a Users,
    pub workers: &'a Workers,
    pub applications: &'a Applications,
    pub cx: &'a Context,
}

impl Rules<'_> {
    /// The policy does not know which applications are over. Their credentials act for nobody.
    pub(super) fn permit(&self, caller: &Principal, action: Action) -> Result<(), Refusal> {
        self.users.policy().permit(caller, action)?;
        let Principal::Application { app, .. } = caller else { return Ok(()) };
        let is_own_business = matches!(action, Action::Application(_, of) if of.app == *app);
        if is_own_business { Ok(()) } else { self.check_unfinished(app) }
    }

    fn check_unfinished(&self, app: &AppId) -> Result<(), Refusal> {
        if self.applications.get(app).is_some_and(|app| !app.is_over()) {
            return Ok(());
        }
        Err(RefusalKind::Forbidden.because(format!("{app} is over, and so is its login: use one of your own")))
    }

    /// The path of the queue that `caller` may put such an application in.
    pub(super) fn choose_queue(
        &self,
        caller: &Principal,
        description: &ApplicationDescription,
    ) -> Result<String, Refusal> {
        self.cx.scheduler.choose_queue(description.queue.as_deref(), submitter(caller)?)
    }

    /// Most answers wait for the store, so while that takes nothing their requests would hang.
    pub(super) fn check_store(&self, request: &Request) -> Result<(), Refusal> {
        use ClusterRequest::{Check, Identify, Masters, Overview, Queues, WhoAmI};
        let is_answered_at_once = matches!(
            request,
            Request::Cluster(Overview | Masters | Queues | WhoAmI | Check(_) | Identify(_))
                | Request::Application(_, ApplicationRequest::Check(_))
        );
        match self.cx.journal.health() {
            StoreHealth::Stalled(cause) if !is_answered_at_once => {
                Err(RefusalKind::Unavailable.because(format!("the master takes no requests for now: {cause}")))
            }
            StoreHealth::Sound | StoreHealth::OnReserve(_) | StoreHealth::Stalled(_) => Ok(()),
        }
    }

    pub(super) fn check_cluster_request(&self, caller: &Principal, request: &ClusterRequest) -> Result<(), Refusal> {
        self.permit(caller, Action::Cluster(request.need()))?;
        match request {
            ClusterRequest::Overview
            | ClusterRequest::Masters
            | ClusterRequest::Check(_)
            | ClusterRequest::Identify(_)
            | ClusterRequest::OfferQueues(_)
            | ClusterRequest::WhoAmI
            | ClusterRequest::Users
            | ClusterRequest::Workers
            | ClusterRequest::Node { .. }
            | ClusterRequest::Queues
            | ClusterRequest::Usage(_)
            | ClusterRequest::DailyUsage(_)
            | ClusterRequest::Applications { .. } => Ok(()),
            ClusterRequest::Register { description, demand } => match description.workload {
                Workload::DetachedService | Workload::DrivenService { .. } | Workload::PolledService
                    if !description.ships_files =>
                {
                    check_work(description, demand)?;
                    self.check_admission(caller, description)
                }
                _ => Err(invalid(
                    "only a detached or polled service that ships no files can be registered in one request",
                )),
            },
            ClusterRequest::RegisterJobFile { description, .. } => match description.workload {
                Workload::JobFile { .. } => self.check_admission(caller, description),
                _ => Err(invalid("the description is not that of a job file")),
            },
            ClusterRequest::Vouch(app) => self.check_unfinished(app),
            ClusterRequest::AddLogin(login) => self.check_new_login(login),
            ClusterRequest::Revoke(name) => match self.users.logins_of(name).next() {
                Some(_) => Ok(()),
                None => Err(RefusalKind::NotFound.because(format!(
                    "{name} has no login: `hearth user list` shows who has. To shut out a holder of the secret, \
                     change the secret"
                ))),
            },
            ClusterRequest::Drain { target, .. } => self.check_drain_target(target),
            ClusterRequest::Forget { target } => {
                self.check_drain_target(target)?;
                if self.workers.has_nothing_to_forget(target) {
                    return Err(conflict(format!("{target} is still in the cluster: drain it and stop it first")));
                }
                Ok(())
            }
            ClusterRequest::Undrain { target } => {
                self.check_drain_target(target)?;
                match self.workers.drained_node_of(target) {
                    Some(node) => Err(conflict(format!("all of node {node} is drained: undrain the node"))),
                    None => Ok(()),
                }
            }
        }
    }

    /// `name` is what the caller called it.
    pub(super) fn check_application_request(
        &self,
        caller: &Principal,
        name: &str,
        app: &Application,
        request: &ApplicationRequest,
    ) -> Result<(), Refusal> {
        let id = app.id();
        self.permit(caller, Action::Application(request.need(), &app.ownership()))?;
        check_naming(caller, name, app, request.need())?;
        match request {
            ApplicationRequest::Check(_)
            | ApplicationRequest::Show
            | ApplicationRequest::Why
            | ApplicationRequest::Progress
            | ApplicationRequest::Timeline
            | ApplicationRequest::Commands
            | ApplicationRequest::Tasks { .. }
            | ApplicationRequest::TaskRecords { .. }
            | ApplicationRequest::LocateLog(_)
            | ApplicationRequest::AwaitedBy(_)
            | ApplicationRequest::Description => Ok(()),
            ApplicationRequest::Link { link, history_link } => check_links(link.iter().chain(history_link)),
            ApplicationRequest::DriverDemand { driver, demand, .. } => {
                check_driver_demand(app, *driver, demand.as_deref())
            }
            ApplicationRequest::Watch { after, wait, .. } => {
                if app.must_wait(*after, *wait) && app.watchers() >= MAX_WATCHERS {
                    let message = format!("{MAX_WATCHERS} others are watching {id}: try later");
                    return Err(RefusalKind::Unavailable.because(message));
                }
                Ok(())
            }
            ApplicationRequest::Demand { demand, .. } => {
                if !app.workload().is_polled() {
                    let fix = "use `scale` or `kill` to change its executors";
                    return Err(conflict(format!("{id} sets its own demand: {fix}")));
                }
                check_new_demand(app, demand.as_deref())
            }
            ApplicationRequest::End(outcome) => {
                if app.spec().description.workload.kind() == ApplicationKind::Tasks && *outcome != Outcome::Killed {
                    return Err(conflict(format!("{id} is a job, which ends by itself: use `kill`")));
                }
                Ok(())
            }
            ApplicationRequest::KillExecutors { executors, .. } => check_executors_live(app, executors),
            ApplicationRequest::Scale(_) => {
                if app.is_over() {
                    return Err(conflict(format!("{id} has ended, so it cannot be scaled")));
                }
                Ok(())
            }
            ApplicationRequest::Update(amendment) => self.check_amendment(caller, app, amendment),
            ApplicationRequest::DeclinePlanning(_) => {
                if !app.workload().is_job_file() || app.is_over() {
                    return Err(conflict(format!("{id} needs no planning")));
                }
                Ok(())
            }
            ApplicationRequest::Resume { description, demand } => {
                self.permit(caller, Action::Cluster(Privilege::Submit))?;
                check_resumable(app, description)?;
                if !description.workload.is_detached() {
                    check_own_driver(caller, app)?;
                }
                check_demand(ApplicationKind::Tasks, &app.spec().profiles, demand)?;
                self.check_admission(caller, description)
            }
        }
    }

    fn check_amendment(&self, caller: &Principal, app: &Application, amendment: &Amendment) -> Result<(), Refusal> {
        let id = app.id();
        if app.is_over() {
            return Err(conflict(format!("{id} has ended: `hearth resume` takes the same flags")));
        }
        let Some(queue) = &amendment.queue else { return Ok(()) };
        let queue = self.cx.scheduler.choose_queue(Some(queue), submitter(caller)?)?;
        match self.cx.scheduler.obstacle_to_move(id, &queue) {
            Some(reason) => Err(conflict(format!("{id} cannot move to queue {queue} with what it holds: {reason}"))),
            None => Ok(()),
        }
    }

    /// A client's `RegisterApplication` that is not a repeat.
    pub(super) fn check_registration(
        &self,
        peer: PeerId,
        caller: &Principal,
        submission: &str,
        description: &ApplicationDescription,
        demand: &[ExecutorDemand],
    ) -> Result<(), Refusal> {
        self.permit(caller, Action::Cluster(Privilege::Submit))?;
        if submission.len() > MAX_SUBMISSION_BYTES {
            return Err(malformed());
        }
        self.check_uploads(peer, description)?;
        check_work(description, demand)?;
        self.check_admission(caller, description)
    }

    /// The `RegisterApplication` of a job file's planner. The application counts against the limit already.
    pub(super) fn check_plan(
        &self,
        peer: PeerId,
        caller: &Principal,
        description: &ApplicationDescription,
        demand: &[ExecutorDemand],
    ) -> Result<(), Refusal> {
        if !description.workload.is_detached() {
            return Err(malformed());
        }
        self.check_uploads(peer, description)?;
        check_work(description, demand)?;
        self.check_storable(caller, description)
    }

    /// While the store fails, an application that is over may be one whose first registration was refused.
    pub(super) fn check_repeated_registration(&self, app: &Application) -> Result<(), Refusal> {
        match self.cx.journal.failure() {
            Some(cause) if app.is_over() => Err(unstorable(cause)),
            Some(_) | None => Ok(()),
        }
    }

    fn check_uploads(&self, peer: PeerId, description: &ApplicationDescription) -> Result<(), Refusal> {
        let lacks_files = description.ships_files && !self.cx.sessions.has_uploaded(peer, Attachment::Files);
        if lacks_files || matches!(description.workload, Workload::JobFile { .. }) { Err(malformed()) } else { Ok(()) }
    }

    fn check_storable(&self, caller: &Principal, description: &ApplicationDescription) -> Result<(), Refusal> {
        check_description(description)?;
        self.choose_queue(caller, description)?;
        self.cx.journal.failure().map_or(Ok(()), |cause| Err(unstorable(cause)))
    }

    fn check_admission(&self, caller: &Principal, description: &ApplicationDescription) -> Result<(), Refusal> {
        self.check_storable(caller, description)?;
        let most = self.cx.settings.max_applications;
        if self.applications.unfinished() >= most {
            let message = format!("the master is at its --max-applications of {most}: wait for some to end");
            return Err(RefusalKind::Unavailable.because(message));
        }
        Ok(())
    }

    fn check_new_login(&self, NewLogin { user, token_hash, .. }: &NewLogin) -> Result<(), Refusal> {
        let name = &user.name;
        let membership = user.membership.as_ref().filter(|it| self.users.by_serial(it.serial).is_none());
        if membership.is_none()
            || blake3::Hash::from_hex(token_hash).is_err()
            || self.users.by_token(token_hash).is_some()
        {
            return Err(invalid("the login is malformed: use `hearth user add`"));
        }
        if user.groups.len() > MAX_GROUPS {
            return Err(invalid(&format!("a user may be in at most {MAX_GROUPS} groups")));
        }
        if self.users.policy().logins.len() >= MAX_LOGINS {
            return Err(conflict(format!("there are {MAX_LOGINS} logins, which is the most: revoke some")));
        }
        let differs =
            |other: &User| (other.role, &other.groups, other.account()) != (user.role, &user.groups, user.account());
        if self.users.logins_of(name).any(|login| login.revoked.is_none() && differs(&login.user)) {
            return Err(conflict(format!(
                "{name} has a login with another role, other groups or another account: run `hearth user revoke {name}` \
             first, or give no flags for one more of the same"
            )));
        }
        Ok(())
    }

    fn check_drain_target(&self, target: &str) -> Result<(), Refusal> {
        if self.workers.knows(target) {
            return Ok(());
        }
        let hint = match closest(target, self.workers.iter().map(|worker| worker.info().node.as_str())) {
            Some(node) => format!("did you mean {node}?"),
            None => "`hearth status` lists them".to_owned(),
        };
        Err(RefusalKind::NotFound.because(format!("there is no node or worker {target:?}: {hint}")))
    }
}

/// Whose an application will be that `caller` submits.
pub(super) fn submitter(caller: &Principal) -> Result<&Arc<User>, Refusal> {
    caller.user().ok_or_else(|| invalid("only a user can submit"))
}

/// Only a task's own word counts for what it waits for, since the guard on drivers may preempt it for that.
pub(super) fn with_own_waiter(description: ApplicationDescription, caller: &Principal) -> ApplicationDescription {
    let is_callers = |waiter: &Waiter| matches!(caller, Principal::Application { app, .. } if *app == waiter.app);
    ApplicationDescription { waiter: description.waiter.filter(is_callers), ..description }
}

/// People give their jobs the same names, so not even an administrator changes another's by its name.
fn check_naming(caller: &Principal, name: &str, app: &Application, access: Access) -> Result<(), Refusal> {
    let (id, owner) = (app.id(), &app.spec().owner.name);
    let is_own = caller.user().is_some_and(|user| user.name == *owner);
    if is_own || name == id.as_str() || matches!(access, Access::See | Access::Read) {
        return Ok(());
    }
    let message = format!("you have no application called {name:?}: to change that of {owner}, give its id, {id}");
    Err(RefusalKind::Forbidden.because(message))
}

/// A client reads and writes the files that the plan names, with its own user's rights. So only an administrator's plan
/// may run in somebody else's.
fn check_own_driver(caller: &Principal, app: &Application) -> Result<(), Refusal> {
    let (id, owner) = (app.id(), &app.spec().owner);
    let is_own = caller.user().is_some_and(|user| user.account() == owner.account());
    if is_own || owner.is_admin() {
        return Ok(());
    }
    let message =
        format!("{id} is {}'s, and here its files would be read and written as you: add --detach", owner.name);
    Err(RefusalKind::Forbidden.because(message))
}

fn check_work(description: &ApplicationDescription, demand: &[ExecutorDemand]) -> Result<(), Refusal> {
    if description.workload == Workload::DetachedService && demand.is_empty() {
        return Err(invalid("a detached service needs a profile: give one, or set \"detached\": false"));
    }
    if description.workload == Workload::DetachedService && demand.iter().any(|it| it.activity.keeps != Count::All) {
        return Err(invalid("only a client can give executors back: leave out `keeps`, or set \"detached\": false"));
    }
    let is_one_driver =
        matches!(demand, [ExecutorDemand { total: Count::Exactly(1), activity, .. }] if activity.keeps == Count::All);
    if description.workload.driver_profile().is_some() && !is_one_driver {
        return Err(malformed());
    }
    check_demand(description.workload.kind(), &[], demand)
}

pub(super) fn check_attach(app: &Application, epoch: Epoch) -> Result<(), Refusal> {
    if !app.workload().has_client() {
        return Err(conflict(format!("{} runs without a client", app.id())));
    }
    if epoch != app.epoch() {
        return Err(superseded(app.id()));
    }
    Ok(())
}

/// The demand of an application that is over is ignored, and so never refused.
pub(super) fn check_new_demand(app: &Application, demand: Option<&[ExecutorDemand]>) -> Result<(), Refusal> {
    match demand {
        Some(demand) if !app.is_over() => {
            check_demand(app.spec().description.workload.kind(), &app.spec().profiles, demand)
        }
        Some(_) | None => Ok(()),
    }
}

/// A driver whose worker was lost may run on beside its successor, and must not steer that one's executors.
fn check_driver_demand(
    app: &Application,
    driver: ExecutorId,
    demand: Option<&[ExecutorDemand]>,
) -> Result<(), Refusal> {
    if !app.executors().live(driver).is_some_and(|executor| app.workload().is_driven_by(executor)) {
        return Err(conflict(format!("executor {driver} is not the driver of {}, or no longer", app.id())));
    }
    match demand.filter(|_| !app.is_over()) {
        Some(demand) => check_demand(ApplicationKind::Service, &app.spec().profiles[1..], demand),
        None => Ok(()),
    }
}

fn check_executors_live(app: &Application, executors: &[ExecutorId]) -> Result<(), Refusal> {
    let Some(absent) = executors.iter().find(|executor| app.executors().live(**executor).is_none()) else {
        return Ok(());
    };
    let id = app.id();
    let (kind, problem) = match app.executors().has_had(*absent) {
        true => (RefusalKind::Conflict, format!("executor {absent} of {id} has ended already")),
        false => (RefusalKind::NotFound, format!("{id} has no executor {absent}")),
    };
    Err(kind.because(format!("{problem}: `hearth status {id}` lists its executors")))
}

fn check_resumable(app: &Application, description: &ApplicationDescription) -> Result<(), Refusal> {
    let id = app.id();
    if app.workload().is_job_file() {
        return Err(conflict(format!("{id} was never planned, so there is nothing to resume: submit it again")));
    }
    if !app.workload().is_job() || !matches!(description.workload, Workload::AttachedJob | Workload::DetachedJob { .. })
    {
        return Err(conflict(format!("{id} is a service, which has no tasks to resume: submit it again")));
    }
    match app.state() {
        ApplicationState::Waiting | ApplicationState::Running => {
            Err(conflict(format!("{id} has not ended: wait for it, or kill it")))
        }
        ApplicationState::Finished => Err(conflict(format!("{id} has finished, so nothing is left to run"))),
        ApplicationState::Failed | ApplicationState::Killed => Ok(()),
    }
}

fn invalid(message: &str) -> Refusal {
    RefusalKind::Invalid.because(message)
}

fn malformed() -> Refusal {
    invalid("the registration is malformed: use `hearth submit`")
}

fn conflict(message: String) -> Refusal {
    RefusalKind::Conflict.because(message)
}

/// The refusal of a driver whose epoch is over.
pub(super) fn superseded(app: &AppId) -> Refusal {
    conflict(format!("another driver has taken over {app}"))
}

pub(super) fn no_application(name: &str) -> Refusal {
    RefusalKind::NotFound.because(format!("there is no application {name:?}: `hearth status` lists the latest ones"))
}

/// The refusal of a submission that the master cannot keep.
pub(crate) fn unstorable(cause: &str) -> Refusal {
    RefusalKind::Unavailable.because(format!("the master takes no new applications for now: {cause}"))
}
