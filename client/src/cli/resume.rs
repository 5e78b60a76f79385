//! `hearth resume`.

use std::path::PathBuf;

use anyhow::bail;
use hearth_common::access::Access;
use hearth_common::model::application::ApplicationState;
use hearth_common::protocol::call;

use super::attended::attend;
use super::context::{Context, MasterFlag, Session};
use super::exit::Exit;
use super::output;
use super::submit::{CANNOT_DETACH, detach};
use crate::job::Layer;
use crate::revision::Original;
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
        let (mut session, view) = context.application(&self.app, &master).await?;
        session.link.call(call::check(&self.app, Access::Drive)).await?;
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
        let mut start = if self.job.is_some() || changes_plan {
            match self.revise(&mut session, &original, defaults, has_finished).await? {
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
        has_finished: bool,
    ) -> anyhow::Result<Option<Start>> {
        let mut revision = original.revise(&mut session.link, self.job.as_deref(), defaults, &self.flags).await?;
        if has_finished && revision.steps.is_empty() && !revision.moves_parts {
            output::notice(&format!("{} has finished, and none of its tasks has changed", original.app));
            return Ok(None);
        }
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
