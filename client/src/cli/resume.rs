//! `hearth resume`.

use std::path::PathBuf;

use anyhow::bail;
use hearth_common::access::Access;
use hearth_common::model::application::ApplicationState;
use hearth_common::model::dependency::Dependency;
use hearth_common::protocol::call;

use super::attended::attend;
use super::context::{Context, MasterFlag, Session};
use super::exit::Exit;
use super::output;
use super::submit::{CANNOT_DETACH, detach};
use crate::job::Layer;
use crate::revision::{self, Original};
use crate::run::Start;
use crate::submission;

/// The flags that leave the plan as it is, and so the application's id.
const OF_THE_APPLICATION: [&str; 9] =
    ["master", "master_patience", "detach", "queue", "time_limit", "priority", "require", "exclude_node", "per_node"];
const AS_SHIPPED: &str = "resuming with the --file files as they were shipped: give --file again to use changed ones";
const AFTER_HELP: &str = "\
The options are those of `hearth submit`, and change what the job had. With a job file, or an option that changes its \
tasks or executors, it goes on as a new application of the same name.

Examples:
  hearth resume align --task-memory 8g
  hearth resume align align.toml";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Resume {
    /// An application's id, or its name for your latest of that name
    app: String,
    /// Its job file as it is now, whose sheets and inputs are read again
    #[arg(value_name = "JOB.toml")]
    job: Option<PathBuf>,
    #[command(flatten)]
    flags: Layer,
}

impl Resume {
    pub(super) async fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let (given, defaults) = (self.flags.settings(), Layer::defaults(&context.config)?);
        let (detaches, master) = (given.application.detach, MasterFlag { master: given.application.master });
        let (mut session, mut view) = context.application(&self.app, &master).await?;
        session.link.call(call::check(&self.app, Access::Drive)).await?;
        // What the older one finished may have been overwritten since.
        if let Some(latest) = revision::successor(&mut session.link, &view).await {
            output::notice(&format!("{} went on as {}, so that is resumed", view.id, latest.id));
            view = latest;
        }
        if !view.state.is_over() {
            bail!("{} is still {}: only an application that has ended can be resumed", view.id, view.state);
        }
        if detaches && session.embedded.is_some() {
            bail!(CANNOT_DETACH);
        }
        session.link.cluster.patience = defaults.clone().under(&self.flags).settings().application.master_patience.0;
        let has_finished = view.state == ApplicationState::Finished;
        let original = Original::fetch(&mut session.link, &view.id, has_finished).await?;
        if self.job.is_none() && !self.flags.has_any(&["each_line", "each_row"]) {
            original.changed_files().iter().for_each(|change| output::notice(change));
        }
        let changes_plan = Layer::keys().any(|key| !OF_THE_APPLICATION.contains(&key) && self.flags.has_any(&[key]));
        // One that never started still has its dependencies to wait for.
        let mut after = if view.started.is_none() { original.description.after.clone() } else { Vec::new() };
        after.retain(|_| !has_finished && !self.flags.has_any(&["after", "after_any"]));
        let has_new_dependency = follow_successors(&mut session, &mut after).await;
        let mut start = if self.job.is_some() || changes_plan || has_new_dependency {
            match self.revise(&mut session, &original, defaults, after, has_finished).await? {
                Some(start) => start,
                None if detaches => return output::print(view.id.as_str()).map(|()| Exit::Success),
                None => return Ok(Exit::Success),
            }
        } else if has_finished {
            bail!("{} has finished, so there is nothing to resume: give a changed job file or flags", view.id);
        } else {
            self.reopen(&mut session, original).await?
        };
        let (Start::New { description, .. } | Start::Resume { description, .. }) = &mut start;
        description.queue.take_if(|_| session.embedded.is_some());
        if detaches { detach(&session, start).await } else { attend(context, session, start, given.output.quiet).await }
    }

    async fn reopen(&self, session: &mut Session, mut original: Original) -> anyhow::Result<Start> {
        self.flags.amend(&mut original.description);
        let ships_files = original.description.ships_files;
        let detaches = self.flags.settings().application.detach;
        let start = submission::prepare_resumption(&mut session.link, original, detaches).await?;
        if ships_files {
            output::notice(AS_SHIPPED);
        }
        Ok(start)
    }

    /// `None` if a job that has finished is still the same.
    async fn revise(
        &self,
        session: &mut Session,
        original: &Original,
        defaults: Layer,
        after: Vec<Dependency>,
        has_finished: bool,
    ) -> anyhow::Result<Option<Start>> {
        let mut revision = original.revise(&mut session.link, self.job.as_deref(), defaults, &self.flags).await?;
        if has_finished && revision.steps.is_empty() && !revision.moves_parts {
            output::notice(&format!(
                "{} has finished, and none of its tasks has changed; scripts and shipped files are not compared",
                original.app
            ));
            return Ok(None);
        }
        revision.resolved.description.after.extend(after);
        revision.resolved.warnings.iter().for_each(|warning| output::notice(&format!("warning: {warning}")));
        output::notice(&format!("{} goes on as a new application, which {}", original.app, revision.totals));
        revision.steps.iter().for_each(|step| output::notice(step));
        if !original.has_variables {
            output::notice("its variables were erased when it finished, so the tasks get this shell's");
        }
        if revision.reuses_files {
            output::notice(AS_SHIPPED);
        }
        if session.embedded.is_some() && !original.has_variables {
            revision.resolved.share_credentials();
        }
        original.prepare(&mut session.link, revision, self.flags.settings().application.detach).await.map(Some)
    }
}

/// Returns whether any of the dependencies has gone on as another application.
async fn follow_successors(session: &mut Session, dependencies: &mut [Dependency]) -> bool {
    let mut has_followed = false;
    for dependency in dependencies {
        if let Ok(view) = session.link.application(&dependency.app).await
            && let Some(latest) = revision::successor(&mut session.link, &view).await
        {
            (dependency.app, has_followed) = (latest.id.to_string(), true);
        }
    }
    has_followed
}
