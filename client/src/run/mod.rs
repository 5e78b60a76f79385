//! Runs one application from its client's side. All of it must be called inside an actix `System`.

mod client;
mod delivery;
pub(crate) mod folder;
mod input;
mod interface;
mod links;
mod wall_clock;

use std::cell::Cell;
use std::fmt::Display;
use std::io;
use std::rc::Rc;

use hearth_common::model::application::ApplicationDescription;
use hearth_common::model::history::{Event, TaskRecord};
use hearth_common::model::ids::{AppId, Epoch};
use hearth_common::model::task::OutputStream;
use hearth_common::protocol::{Attachment, DialLocal, MAX_ATTACHMENT_BYTES, MasterHello, call};
use hearth_common::transport::{Connection, TransportError};
use hearth_common::units::Size;

use self::client::{Client, Ending};
pub(crate) use self::interface::*;
use self::links::Attachments;
use crate::driver::{Role, opening_demand};
use crate::link::Link;
use crate::plan::{Plan, Stored};

/// Registers or resumes an application, and sees it to its end.
pub(crate) async fn attached(cluster: &Cluster, start: Start, observer: Observer) -> Result<Report, RunError> {
    let (role, attachments) = match start {
        Start::New { submission, description, work, files } => registration(submission, description, work, files)?,
        Start::Resume { app, description, plan } => {
            let epoch = Link::new(cluster.clone()).call(call::resume(&app, description, Vec::new())).await?;
            adopt_umask(&plan);
            (Role::TakeOver { app, epoch, plan, is_detached: false }, Attachments::default())
        }
    };
    match Client::run(cluster.clone(), role, Rc::new(attachments), None, observer).await? {
        Ending::Over(report) => Ok(report),
        Ending::HandedOver(app) => Err(RunError::Unusable(format!("{app} is detached: follow it with `hearth wait`"))),
    }
}

/// Hands a detached application to the master, or has the master resume one.
pub(crate) async fn detach(cluster: &Cluster, start: Start) -> Result<AppId, RunError> {
    let (role, attachments) = match start {
        Start::New { submission, description, work, files } => registration(submission, description, work, files)?,
        Start::Resume { app, description, plan } => {
            return resume_detached(cluster, &app, description, *plan).await.map(|()| app);
        }
    };
    match Client::run(cluster.clone(), role, Rc::new(attachments), None, unobserved()).await? {
        Ending::HandedOver(app) | Ending::Over(Report { app, .. }) => Ok(app),
    }
}

/// A stored plan, and the connection that brought it.
pub(crate) struct Fetched {
    pub plan: Plan,
    connection: Connection,
}

/// Is a detached application's driver, until the application or the epoch is over.
pub(crate) async fn drive_detached(
    cluster: &Cluster,
    app: AppId,
    epoch: Epoch,
    fetched: Fetched,
    dial_local: DialLocal,
) -> Result<(), RunError> {
    let plan = Box::new(fetched.plan);
    let attachments = Attachments { dialled: Cell::new(Some(fetched.connection)), ..Attachments::default() };
    adopt_umask(&plan);
    let role = Role::TakeOver { app, epoch, plan, is_detached: true };
    match Client::run(cluster.clone(), role, Rc::new(attachments), Some(dial_local), unobserved()).await {
        Ok(_) | Err(RunError::Refused(_)) => Ok(()),
        Err(error) => Err(error),
    }
}

/// For a process that drives a job which another submitted, so that its output has the submitter's modes.
fn adopt_umask(plan: &Plan) {
    if let Some(umask) = plan.inheritance.umask() {
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(umask & 0o077));
    }
}

/// The plan that the master keeps for a task application that has not finished well.
pub(crate) async fn stored_plan(cluster: &Cluster, app: &AppId) -> Result<Fetched, RunError> {
    let mut connection = dial(cluster).await?;
    let [json, variables] =
        download_over(&mut connection, cluster, app, [Attachment::Plan, Attachment::Environment]).await?;
    let plan = match read_plan(app, json)? {
        Stored::Whole(plan) => plan,
        Stored::WithoutVariables(plan) => {
            let variables = variables.map_err(|cause| unusable(app, cause))?;
            plan.with_variables(&variables).map_err(|error| unusable(app, error))?
        }
    };
    Ok(Fetched { plan, connection })
}

/// A plan without the variables that are stored apart, and whether it holds its own.
pub(crate) async fn plan_as_stored(cluster: &Cluster, app: &AppId) -> Result<(Plan, bool), RunError> {
    Ok(match read_plan(app, download(cluster, app, Attachment::Plan).await?)? {
        Stored::Whole(plan) => (plan, true),
        Stored::WithoutVariables(plan) => (plan, false),
    })
}

fn read_plan(app: &AppId, json: Downloaded) -> Result<Stored, RunError> {
    Plan::from_stored(&json.map_err(|cause| unusable(app, cause))?).map_err(|error| unusable(app, error))
}

fn unusable(app: &AppId, cause: impl Display) -> RunError {
    RunError::Unusable(format!("the stored plan of {app} cannot be used: {cause}; submit the job again"))
}

/// The error is the master's word that it cannot send the attachment.
type Downloaded = Result<Vec<u8>, String>;

pub(crate) async fn download(cluster: &Cluster, app: &AppId, attachment: Attachment) -> Result<Downloaded, RunError> {
    let [downloaded] = download_over(&mut dial(cluster).await?, cluster, app, [attachment]).await?;
    Ok(downloaded)
}

async fn dial(cluster: &Cluster) -> Result<Connection, RunError> {
    cluster.endpoint.dial_master(&cluster.master).await.map_err(|error| cluster.unreachable(error))
}

/// It asks for all at once.
async fn download_over<const N: usize>(
    Connection { reader, writer }: &mut Connection,
    cluster: &Cluster,
    app: &AppId,
    attachments: [Attachment; N],
) -> Result<[Downloaded; N], RunError> {
    let downloading = async {
        for attachment in attachments {
            writer.queue(&MasterHello::Download { app: app.clone(), attachment })?;
        }
        writer.flush().await?;
        let mut downloads = attachments.map(|_| Err("an earlier download failed".to_owned()));
        for download in &mut downloads {
            let mut bytes = Vec::new();
            match reader.receive_stream(&mut bytes).await {
                Ok(_) => *download = Ok(bytes),
                // If that was a refusal, the master has hung up.
                Err(TransportError::StreamFailed(cause)) => {
                    *download = Err(cause);
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(downloads)
    };
    downloading.await.map_err(|error| cluster.unreachable(error))
}

fn registration(
    submission: String,
    description: ApplicationDescription,
    work: Work,
    files: Option<std::fs::File>,
) -> Result<(Role, Attachments), RunError> {
    let (role, plan) = match work {
        Work::Service(demand) => (Role::Serve { submission, description, demand }, None),
        Work::Tasks(plan) => {
            let json = plan.to_stored().map_err(|error| RunError::Unusable(error.to_string()))?;
            (Role::Submit { submission, description, plan }, Some(json))
        }
    };
    let file_bytes = files.as_ref().and_then(|files| files.metadata().ok()).map(|metadata| metadata.len());
    for (what, bytes) in [("items", plan.as_ref().map(|[plan, _]| plan.len() as u64)), ("shipped files", file_bytes)] {
        if let Some(bytes) = bytes.filter(|bytes| *bytes > MAX_ATTACHMENT_BYTES) {
            let (size, limit) = (Size(bytes), Size(MAX_ATTACHMENT_BYTES));
            return Err(RunError::Unusable(format!("the job's {what} take {size}, and the limit is {limit}")));
        }
    }
    Ok((role, Attachments { plan: plan.map(|plan| plan.map(Into::into)), files, dialled: Cell::default() }))
}

/// The job goes back in line with the demand of the tasks that are left.
async fn resume_detached(
    cluster: &Cluster,
    app: &AppId,
    description: ApplicationDescription,
    plan: Plan,
) -> Result<(), RunError> {
    let mut link = Link::new(cluster.clone());
    // Resuming gives every task its retries anew.
    let afresh = |record| TaskRecord { failures: 0, has_failed: false, unended: Vec::new(), ..record };
    let history = task_records(&mut link, app).await?.into_iter().map(afresh).collect();
    link.call(call::resume(app, description, opening_demand(plan, history))).await.map(drop)
}

pub(crate) async fn task_records(link: &mut Link, app: &AppId) -> Result<Vec<TaskRecord>, RunError> {
    let mut records = Vec::<TaskRecord>::new();
    loop {
        let page = link.call(call::task_records(app, records.last().map(|last| (last.stage, last.index)))).await?;
        if page.is_empty() {
            return Ok(records);
        }
        records.extend(page);
    }
}

/// For an application whose tasks print only to their logs. Its notices go to the driver's own.
fn unobserved() -> Observer {
    struct Nowhere;
    impl Console for Nowhere {
        fn write(&mut self, _: OutputStream, _: &[u8]) -> io::Result<()> {
            Ok(())
        }
    }

    let on_update = Box::new(|update| {
        if let Update::Event(Event::Notice { text, .. }) = update {
            log::warn!("{text}");
        }
    });
    Observer { on_update, console: Box::new(Nowhere), interrupt: Interrupt::default() }
}
