//! Jobs that cannot be planned until their `--after` dependencies have ended, since they read what those write.

use hearth_common::model::application::{ApplicationDescription, Workload};
use hearth_common::model::dependency::Dependency;
use hearth_common::model::ids::AppId;
use hearth_common::protocol::{JobFile, call};

use super::context::{Context, MasterFlag};
use super::output;
use crate::job::{Configured, JobError, Resolved};
use crate::link::Link;
use crate::submission;

/// A dependency has ended in a way that leaves the job no start.
#[derive(Debug, thiserror::Error)]
#[error("the job never started, because {0}")]
pub(super) struct NeverStarted(String);

pub(super) enum Planning {
    Done(Box<Resolved>),
    /// With its dependencies by id.
    Deferred(Box<ApplicationDescription>),
}

impl Planning {
    /// For a client that stays.
    pub(super) async fn finish(self, context: &Context, link: &mut Link, job: &Configured) -> anyhow::Result<Resolved> {
        match self {
            Self::Done(resolved) => Ok(*resolved),
            Self::Deferred(description) => {
                wait_here(context, job, &description.after).await?;
                let mut resolved = submission::resolve(link, job).await?;
                resolved.description.after = description.after;
                Ok(resolved)
            }
        }
    }
}

pub(super) async fn try_to_resolve(link: &mut Link, job: &Configured) -> anyhow::Result<Planning> {
    let mut description = Box::new(job.description());
    let may_defer = job.is_from_file() && !submission::look_up(link, &mut description.after).await?;
    if may_defer && job.has_input_files() {
        return Ok(Planning::Deferred(description));
    }
    match submission::resolve(link, job).await {
        Err(error) if may_defer && error.downcast_ref().is_some_and(JobError::lacks_a_file) => {
            Ok(Planning::Deferred(description))
        }
        resolved => Ok(Planning::Done(resolved?.into())),
    }
}

/// Has the master hold the job's text, and a worker plan it.
pub(super) async fn hand_over(
    link: &mut Link,
    mut description: ApplicationDescription,
    file: &JobFile,
) -> anyhow::Result<AppId> {
    description.workload = Workload::JobFile { kind: description.workload.kind(), nodes: [].into() };
    Ok(link.call(call::register_job_file(description, serde_json::to_vec(file)?.into())).await?.id)
}

/// Waits in this process, for applications of a master or of embedded runs.
pub(super) async fn wait_here(context: &Context, job: &Configured, dependencies: &[Dependency]) -> anyhow::Result<()> {
    let settings = &job.settings.application;
    let master = MasterFlag { master: settings.master.clone() };
    for dependency in dependencies {
        let (mut session, view) = context.application(&dependency.app, &master).await?;
        session.link.cluster.patience = settings.master_patience.0;
        if !view.state.is_over() {
            output::notice(&format!("waiting for {} to end, before the job is planned", view.id));
        }
        let view = session.link.wait_for_end(view).await?;
        if !dependency.is_met_by(view.state) {
            return Err(NeverStarted(format!("{} ended as {}", view.id, view.state)).into());
        }
    }
    Ok(())
}
