//! `hearth submit`.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use anyhow::bail;
use hearth_common::protocol::DataQuery;

use super::attended::attend;
use super::context::{Context, Session};
use super::deferred::{self, Planning};
use super::embedded::RunFolder;
use super::exit::Exit;
use super::output;
use crate::finding::Master;
use crate::job::{self, Configured, DataListing, Job, Layer};
use crate::run::{self, Start};
use crate::submission;

const USAGE: &str = "hearth submit [OPTIONS] -- COMMAND [ARG]...\n       hearth submit [OPTIONS] JOB.toml";
const AFTER_HELP: &str = "\
Each option is also a top-level key of a job file and, unless it describes one job as --array does, a HEARTH_SUBMIT_* \
variable and a key under [submit] in $HEARTH_HOME/hearth.toml, in that order of precedence.

Examples:
  hearth submit --array 1-100 -- ./simulate --seed {}
  ls *.wav | hearth submit --each-line - -- flac {}
  hearth submit --detach pipeline.toml";
pub(super) const CANNOT_DETACH: &str =
    "an embedded cluster ends with this command, so it cannot --detach: start a master with `hearth master`";

#[derive(clap::Args)]
#[command(override_usage = USAGE, after_help = AFTER_HELP)]
pub struct Submit {
    /// A job file
    #[arg(value_name = "JOB.toml")]
    job: Vec<PathBuf>,
    /// Runs with no shell, exactly as given, except that {} becomes the item
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    flags: Layer,
}

impl Submit {
    pub(super) async fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let defaults = Layer::defaults(&context.config)?;
        let job = Configured::new(self.job()?, defaults.clone(), &self.flags)?;
        let settings = &job.settings.application;
        let (mut session, planning) = open(context, &job).await?;
        let resolved = match planning {
            Planning::Deferred(description) if settings.detach => {
                let file = job.to_job_file(&defaults, &self.flags)?;
                let app = deferred::hand_over(&mut session.link, *description, &file).await?;
                return output::print(app.as_str()).map(|()| Exit::Success);
            }
            planning => planning.finish(context, &mut session.link, &job).await?,
        };
        resolved.warnings.iter().for_each(|warning| output::notice(&format!("warning: {warning}")));
        let start = submission::prepare(&mut session.link, resolved, settings.detach).await?;
        let has_warned = warn_of_unread_input();
        let exit = if settings.detach {
            detach(&session, start).await
        } else {
            attend(context, session, start, job.settings.output.quiet).await
        };
        // What writes into the pipe may have been slower to start.
        if !has_warned {
            warn_of_unread_input();
        }
        exit
    }

    fn job(&self) -> anyhow::Result<Job> {
        match (self.job.as_slice(), self.command.first()) {
            ([file], None) => Ok(Job::from_file(file)?),
            ([], Some(_)) => Ok(Job::of_command(&self.command)),
            ([], None) => bail!("nothing to run: write `hearth submit -- COMMAND`, or `hearth submit JOB.toml`"),
            ([first, ..], None) => {
                bail!("give one job file, or put -- before a command: `hearth submit -- {} ...`", first.display())
            }
            ([stray, ..], Some(_)) => {
                bail!("{} stands before --: give a job file or a command, not both", stray.display())
            }
        }
    }
}

/// Reads none of it, since it may be for a `while read` loop around this command. Returns whether there was any.
fn warn_of_unread_input() -> bool {
    let is_waiting = !io::IsTerminal::is_terminal(&io::stdin())
        && rustix::io::ioctl_fionread(io::stdin()).is_ok_and(|bytes| bytes > 0);
    if is_waiting {
        output::notice("warning: tasks do not get this standard input: give a step `input`, or pipe into `hearth run`");
    }
    is_waiting
}

/// Finds the job's master or starts an embedded one, and plans the job if that can be done yet.
pub(super) async fn open(context: &Context, job: &Configured) -> anyhow::Result<(Session, Planning)> {
    let settings = &job.settings.application;
    let (mut session, planning) = match context.find_master(settings.master.as_deref())? {
        Some(Master::At(master)) => {
            let mut session = context.connect(master)?;
            let planning = deferred::try_to_resolve(&mut session.link, job).await?;
            (session, planning)
        }
        Some(Master::Embedded { cores }) => embed(context, job, cores).await?,
        None => {
            let embedded = embed(context, job, None).await?;
            output::notice("no master is running, so this job gets an embedded cluster");
            embedded
        }
    };
    session.link.cluster.patience = settings.master_patience.0;
    Ok((session, planning))
}

/// The job is resolved first, so that a mistake in it leaves no run behind.
async fn embed(context: &Context, job: &Configured, cores: Option<u32>) -> anyhow::Result<(Session, Planning)> {
    if job.settings.application.detach {
        bail!(CANNOT_DETACH);
    }
    if let Some(DataQuery { glob, .. }) = job.data_queries().first() {
        bail!("an embedded cluster has no data folders for `data:{glob}`: start workers with --data, and a master");
    }
    // Each embedded run has a master of its own, which knows of no other.
    deferred::wait_here(context, job, &job.description().after).await?;
    let mut resolved = job::resolve(job, &DataListing::new())?;
    resolved.description.after.clear();
    // It has only the default queue, and a queue in the settings is meant for a real cluster.
    resolved.description.queue = None;
    resolved.share_credentials();
    let mut session = context.embed(RunFolder::create(&context.home)?, cores)?;
    session.embedded.iter_mut().for_each(|run| run.prune_others(context.home.clone(), job.settings.retention.clone()));
    Ok((session, Planning::Done(resolved.into())))
}

pub(super) async fn detach(session: &Session, start: Start) -> anyhow::Result<Exit> {
    let app = run::detach(&session.link.cluster, start).await?;
    output::print(app.as_str()).map(|()| Exit::Success)
}
