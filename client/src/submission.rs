//! The last steps before a job starts, which the command line, the Rust API and the HTTP API share.

use std::time::Duration;

use anyhow::bail;
use hearth_common::address::Address;
use hearth_common::application::{ApplicationKind, Owner};
use hearth_common::home::Home;
use hearth_common::ids::AppId;
use hearth_common::protocol::{Answer, Request};
use hearth_common::transport::Endpoint;

use crate::job::{self, Configured, Resolved, input_files};
use crate::link::{Link, ask};
use crate::plan::Plan;
use crate::run::{self, Cluster, Start, Work};
use crate::survey;

pub(crate) fn cluster_at(master: Address, home: &Home, patience: Duration) -> anyhow::Result<Cluster> {
    Ok(Cluster { endpoint: Endpoint::new(&home.secret()?), master, patience })
}

/// Resolves a job, asking the workers for its `data:` inputs if it has any.
pub(crate) async fn resolve(link: &mut Link, job: &Configured) -> anyhow::Result<Resolved> {
    let data = survey::list_data(link, &job.data_globs()).await?;
    Ok(job::resolve(job, &data)?)
}

pub(crate) async fn prepare(link: &mut Link, job: Resolved, detached: bool) -> anyhow::Result<Start> {
    let Resolved { mut description, work, shipment, .. } = job;
    description.owner = match &work {
        Work::Tasks(plan) => owner(link, plan, detached).await?,
        Work::Service(_) if detached => Owner::Detached { driver_nodes: [].into() },
        Work::Service(_) => Owner::Client,
    };
    let files = description.ships_files.then(|| job::pack(&shipment)).transpose()?;
    Ok(Start::New { description, work, files })
}

/// Submits a job to run without its client.
pub(crate) async fn detach(cluster: Cluster, job: &Configured) -> anyhow::Result<AppId> {
    let mut link = Link::new(cluster);
    let resolved = resolve(&mut link, job).await?;
    let start = prepare(&mut link, resolved, true).await?;
    Ok(run::detach(&link.cluster, start).await?)
}

/// Takes up a stored plan again, provided that its input files are still the same.
pub(crate) async fn prepare_resumption(link: &mut Link, app: &AppId, detached: bool) -> anyhow::Result<Start> {
    let request = Request::Stored { app: app.to_string() };
    let mut description = ask!(link, request, Answer::Stored { description, .. } => description)?;
    if description.kind == ApplicationKind::Service {
        bail!("{app} is a service, which has no tasks to resume: submit it again");
    }
    let plan = run::stored_plan(&link.cluster, app).await?;
    if let Some(file) = plan.steps.iter().flat_map(input_files).find(|file| !file.matches()) {
        let change = if file.path.as_path().exists() { "has changed" } else { "is gone" };
        bail!("cannot resume {app}, because its input {} {change}: submit the job again", file.path);
    }
    if let Some((path, node)) = survey::changed_data(link, &plan).await? {
        bail!("cannot resume {app}, because its input data:{path} has changed on {node}: submit the job again");
    }
    description.owner = owner(link, &plan, detached).await?;
    Ok(Start::Resume { app: app.clone(), description, plan: Box::new(plan) })
}

async fn owner(link: &mut Link, plan: &Plan, detached: bool) -> anyhow::Result<Owner> {
    Ok(if detached { Owner::Detached { driver_nodes: survey::driver_nodes(link, plan).await? } } else { Owner::Client })
}
