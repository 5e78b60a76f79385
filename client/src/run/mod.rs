//! Runs one application from its client's side. All of it must be called inside an actix `System`.

mod client;
mod delivery;
mod folder;
mod input;
mod interface;
mod links;

use std::io;
use std::rc::Rc;

use hearth_common::application::{ApplicationDescription, Owner};
use hearth_common::history::Event;
use hearth_common::ids::{AppId, Epoch, random_hex};
use hearth_common::protocol::{Answer, Attachment, MAX_ATTACHMENT_BYTES, Request};
use hearth_common::remote::{self, Requests};
use hearth_common::task::OutputStream;
use hearth_common::transport::TransportError;
use hearth_common::units::Size;

use self::client::{Client, Ending};
pub(crate) use self::interface::*;
use self::links::Attachments;
use crate::driver::Role;
use crate::plan::{PLAN_VERSION, Plan};

const SUBMISSION_BYTES: usize = 16;

/// Registers or resumes an application, and sees it to its end.
pub(crate) async fn attached(cluster: &Cluster, start: Start, observer: Observer) -> Result<Report, RunError> {
    let (role, attachments) = match start {
        Start::New { description, work, files } => registration(description, work, files)?,
        Start::Resume { app, description, plan } => {
            let epoch = resume(cluster, &app, description).await?;
            (Role::TakeOver { app, epoch, plan, is_detached: false }, Attachments::default())
        }
    };
    match Client::run(cluster.clone(), role, Rc::new(attachments), observer).await? {
        Ending::Over(report) => Ok(report),
        Ending::HandedOver(app) => Err(RunError::Unusable(format!("{app} is detached: follow it with `hearth wait`"))),
    }
}

/// Hands an application whose owner is `Detached` to the master, or has the master resume one.
pub(crate) async fn detach(cluster: &Cluster, start: Start) -> Result<AppId, RunError> {
    let (role, attachments) = match start {
        Start::New { description: ApplicationDescription { owner: Owner::Client | Owner::Poller, .. }, .. } => {
            return Err(RunError::Unusable("only an application that the master owns can be detached".to_owned()));
        }
        Start::New { description, work, files } => registration(description, work, files)?,
        Start::Resume { app, description, .. } => return resume(cluster, &app, description).await.map(|_| app),
    };
    match Client::run(cluster.clone(), role, Rc::new(attachments), unobserved()).await? {
        Ending::HandedOver(app) | Ending::Over(Report { app, .. }) => Ok(app),
    }
}

/// Is a detached application's driver, until the application or the epoch is over.
pub(crate) async fn drive_detached(cluster: &Cluster, app: AppId, epoch: Epoch) -> Result<(), RunError> {
    let plan = Box::new(links::download_patiently(cluster, || stored_plan(cluster, &app)).await?);
    let role = Role::TakeOver { app, epoch, plan, is_detached: true };
    match Client::run(cluster.clone(), role, Rc::default(), unobserved()).await {
        Ok(_) | Err(RunError::Refused(_)) => Ok(()),
        Err(error) => Err(error),
    }
}

/// The plan that the master keeps for a task application.
pub(crate) async fn stored_plan(cluster: &Cluster, app: &AppId) -> Result<Plan, RunError> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }

    let unusable = |cause: &dyn std::fmt::Display| {
        RunError::Unusable(format!("the stored plan of {app} cannot be used: {cause}; submit the job again"))
    };
    let mut json = Vec::new();
    let downloading = async {
        let mut connection =
            remote::download(&cluster.endpoint, &cluster.master, app.clone(), Attachment::Plan).await?;
        connection.reader.receive_stream(&mut json).await
    };
    downloading.await.map_err(|error| match error {
        TransportError::StreamFailed(cause) => unusable(&cause),
        error => cluster.unreachable(error),
    })?;
    let Versioned { version } = serde_json::from_slice(&json).map_err(|error| unusable(&error))?;
    if version != PLAN_VERSION {
        return Err(unusable(&format_args!("it has version {version}, and this program reads {PLAN_VERSION}")));
    }
    serde_json::from_slice(&json).map_err(|error| unusable(&error))
}

fn registration(
    description: ApplicationDescription,
    work: Work,
    files: Option<std::fs::File>,
) -> Result<(Role, Attachments), RunError> {
    let submission = random_hex(SUBMISSION_BYTES);
    let (role, plan) = match work {
        Work::Service(demand) => (Role::Serve { submission, description, demand }, None),
        Work::Tasks(plan) => {
            let json = serde_json::to_vec(&plan).map_err(|error| RunError::Unusable(error.to_string()))?;
            (Role::Submit { submission, description, plan }, Some(json))
        }
    };
    let file_bytes = files.as_ref().and_then(|files| files.metadata().ok()).map(|metadata| metadata.len());
    for (what, bytes) in [("items", plan.as_ref().map(|plan| plan.len() as u64)), ("shipped files", file_bytes)] {
        if let Some(bytes) = bytes.filter(|bytes| *bytes > MAX_ATTACHMENT_BYTES) {
            let (size, limit) = (Size(bytes), Size(MAX_ATTACHMENT_BYTES));
            return Err(RunError::Unusable(format!("the job's {what} take {size}, and the limit is {limit}")));
        }
    }
    Ok((role, Attachments { plan: plan.map(Into::into), files }))
}

async fn resume(cluster: &Cluster, app: &AppId, description: ApplicationDescription) -> Result<Epoch, RunError> {
    let request = Request::Resume { app: app.clone(), description };
    let asking = async { Requests::dial(&cluster.endpoint, &cluster.master).await?.ask(&request).await };
    match asking.await.map_err(|error| cluster.unreachable(error))?? {
        Answer::Resumed { epoch } => Ok(epoch),
        _ => Err(cluster.unreachable(TransportError::Malformed("an answer to another request".to_owned()))),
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
