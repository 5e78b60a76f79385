//! A job file that came over HTTP, or that waited for its dependencies. A process on a worker reads its files and plans it.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, anyhow};
use hearth_common::model::application::{ApplicationDescription, Workload};
use hearth_common::model::ids::AppId;
use hearth_common::protocol::{Attachment, JobFile, Obstacle, call};

use crate::error::{Error, ErrorKind};
use crate::job::{Configured, JobError};
use crate::link::Link;
use crate::run::{self, Start};
use crate::{submission, survey};

/// A mount point is there even where nothing is mounted, so a node with the folder may still lack the files. This many
/// are tried, which bounds what a misspelt input costs on a large cluster.
const MAX_OTHER_NODES: usize = 16;

/// Describes the application that the job file will be, or gives its mistakes. It reads no other file.
pub fn check_job_file(file: &JobFile) -> Result<ApplicationDescription, String> {
    if file.folder.as_ref().is_some_and(|folder| folder.is_relative()) {
        return Err("folder must be an absolute path".to_owned());
    }
    let mut description = Configured::from_job_file(file).map_err(|error| Error::new(error).to_string())?.description();
    description.workload = Workload::JobFile { kind: description.workload.kind(), nodes: [].into() };
    Ok(description)
}

/// Registers what the job file of `app` says, or tells the master why not. After an error the master tries again.
///
/// `candidates` are the nodes that are still to be tried, this one among them. The first planner has none.
pub(crate) async fn plan(link: &mut Link, app: &AppId, mut candidates: BTreeSet<String>) -> anyhow::Result<()> {
    let json = run::download(&link.cluster, app, Attachment::JobFile).await?.map_err(|cause| anyhow!(cause))?;
    let file: JobFile = serde_json::from_slice(&json)?;
    let Err(error) = register(link, app, &file).await else { return Ok(()) };
    let lacks_a_file = error.downcast_ref().is_some_and(JobError::lacks_a_file);
    let error = Error::new(error);
    if error.kind() != ErrorKind::Invalid {
        return Err(error.into());
    }

    let here = link.call(call::application(app)).await?.driver.context("another planner has taken over")?.node;
    if lacks_a_file && candidates.is_empty() {
        let folder = file.folder.as_deref().unwrap_or(Path::new("/"));
        candidates = survey::other_nodes_with_folder(link, folder, &here).await?;
    }
    let others: BTreeSet<_> = candidates.into_iter().filter(|node| *node != here).take(MAX_OTHER_NODES).collect();
    let obstacle = if lacks_a_file && !others.is_empty() {
        Obstacle::FilesMayBeOn(others)
    } else {
        Obstacle::Mistake(format!("on {here}: {error}"))
    };
    Ok(link.call(call::decline_planning(app, obstacle)).await?)
}

async fn register(link: &mut Link, app: &AppId, file: &JobFile) -> anyhow::Result<()> {
    let mut resolved = submission::resolve(link, &Configured::from_job_file(file)?).await?;
    // They are met, and their names may since have passed to other applications.
    resolved.description.after.clear();
    let mut start = submission::prepare(link, resolved, true).await?;
    if let Start::New { submission, .. } = &mut start {
        *submission = app.to_string();
    }
    Ok(run::detach(&link.cluster, start).await.map(drop)?)
}
