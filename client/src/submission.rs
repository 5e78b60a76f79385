//! The last steps before a job starts, which the command line, the Rust API and the HTTP API share.

use std::time::Duration;

use anyhow::bail;
use hearth_common::access::credential::Keys;
use hearth_common::model::application::{ApplicationDescription, ApplicationKind, Waiter, Workload};
use hearth_common::model::dependency::Dependency;
use hearth_common::model::ids::{AppId, random_hex};
use hearth_common::protocol::call;
use hearth_common::transport::{Endpoint, Masters};

use crate::job::{self, Configured, Resolved, input_files};
use crate::link::Link;
use crate::plan::Plan;
use crate::revision::Original;
use crate::run::{self, Cluster, Start, Work};
use crate::survey;

const SUBMISSION_BYTES: usize = 16;

pub(crate) fn cluster_at(master: Masters, keys: &Keys, patience: Duration) -> Cluster {
    Cluster { endpoint: Endpoint::new(keys), master, patience }
}

/// Resolves a job, asking the workers for its `data:` inputs if it has any.
pub(crate) async fn resolve(link: &mut Link, job: &Configured) -> anyhow::Result<Resolved> {
    let data = survey::list_data(link, &job.data_queries()).await?;
    Ok(job::resolve(job, &data)?)
}

pub(crate) async fn prepare(link: &mut Link, job: Resolved, detached: bool) -> anyhow::Result<Start> {
    let Resolved { mut description, work, shipment, .. } = job;
    let reads_files = matches!(&work, Work::Tasks(plan) if plan.steps.iter().any(|step| step.source.is_files()));
    if !look_up(link, &mut description.after).await? && reads_files {
        bail!("the job's `input` may change until its dependencies have ended: wait for them, and then submit it");
    }
    if detached {
        description.workload = match &work {
            Work::Tasks(plan) => Workload::DetachedJob { nodes: survey::driver_nodes(link, plan).await? },
            Work::Service(_) => Workload::DetachedService,
        };
    } else {
        description.waiter = Waiter::of_this_process();
    }
    let files = description.ships_files.then(|| job::pack(&shipment)).transpose()?;
    Ok(Start::New { submission: random_hex(SUBMISSION_BYTES), description, work, files })
}

/// Puts ids in the place of names. Returns whether all those applications have ended.
pub(crate) async fn look_up(link: &mut Link, dependencies: &mut [Dependency]) -> anyhow::Result<bool> {
    let mut have_ended = true;
    for dependency in dependencies {
        let view = link.application(&dependency.app).await?;
        dependency.app = view.id.to_string();
        have_ended &= view.state.is_over();
    }
    Ok(have_ended)
}

/// Submits a job to run without its client.
pub(crate) async fn detach(cluster: Cluster, job: &Configured) -> anyhow::Result<AppId> {
    let mut link = Link::new(cluster);
    let resolved = resolve(&mut link, job).await?;
    let start = prepare(&mut link, resolved, true).await?;
    Ok(run::detach(&link.cluster, start).await?)
}

/// The description of an application that has a plan.
pub(crate) async fn resumable_description(link: &mut Link, app: &AppId) -> anyhow::Result<ApplicationDescription> {
    let description = *link.call(call::description(app)).await?;
    if description.workload.kind() == ApplicationKind::Service {
        bail!("{app} is a service, which has no tasks to resume: submit it again");
    }
    if let Workload::JobFile { .. } = description.workload {
        bail!("{app} was never planned, so there is nothing to resume: submit it again");
    }
    Ok(description)
}

/// A stored plan is of use only while its input files are the same.
pub(crate) async fn check_inputs(link: &mut Link, app: &AppId, plan: &Plan) -> anyhow::Result<()> {
    let fix = "give its job file too, to plan it again";
    if let Some(file) = plan.steps.iter().flat_map(input_files).find(|file| !file.matches()) {
        let change = if file.path.as_path().exists() { "has changed" } else { "is gone" };
        bail!("cannot resume {app}, because its input {} {change}: {fix}", file.path);
    }
    if let Some((path, node)) = survey::changed_data(link, plan).await? {
        bail!("cannot resume {app}, because its input data:{path} has changed on {node}: {fix}");
    }
    Ok(())
}

/// Takes up a stored plan again, as it is.
pub(crate) async fn prepare_resumption(link: &mut Link, original: Original, detached: bool) -> anyhow::Result<Start> {
    let Original { app, mut description, plan, .. } = original;
    check_inputs(link, &app, &plan).await?;
    description.workload = if detached {
        Workload::DetachedJob { nodes: survey::driver_nodes(link, &plan).await? }
    } else {
        Workload::AttachedJob
    };
    description.waiter = Waiter::of_this_process().filter(|_| !detached);
    Ok(Start::Resume { app, description, plan: Box::new(plan) })
}
