//! `hearth wait`, `kill`, `scale` and `update`.

use std::time::Duration;

use anyhow::bail;
use hearth_common::access::Access;
use hearth_common::model::application::{Amendment, ApplicationState, Outcome};
use hearth_common::model::history::{AttemptState, LeftFiles};
use hearth_common::model::ids::ExecutorId;
use hearth_common::protocol::{TaskFilter, call};
use hearth_common::text::count;
use hearth_common::units::Span;
use hearth_common::view::{ApplicationView, TaskView};

use super::context::{AppArgument, Context, MasterFlag, PatienceFlag};
use super::exit::Exit;
use super::output;
use super::summary::{self, Failure, MAX_FAILURES_SHOWN};
use crate::link::{Attempts, Link};

#[derive(clap::Args)]
pub struct Wait {
    /// Applications' ids or names
    #[arg(value_name = "APP", required = true)]
    apps: Vec<String>,
    #[command(flatten)]
    master: MasterFlag,
    #[command(flatten)]
    patience: PatienceFlag,
}

impl Wait {
    pub(super) async fn run(self, context: &Context) -> anyhow::Result<Exit> {
        // The later ones are looked up now, so that a misspelt name is told at once, and none comes to mean another.
        let mut apps = self.apps.clone();
        for app in apps.iter_mut().skip(1) {
            *app = context.application(app, &self.master).await?.1.id.to_string();
        }
        let mut worst = Exit::Success;
        for app in apps {
            worst = worst.max(self.wait(context, &app).await?);
        }
        Ok(worst)
    }

    async fn wait(&self, context: &Context, app: &str) -> anyhow::Result<Exit> {
        let (mut session, view) = context.application(app, &self.master).await?;
        session.link.cluster.patience = context.patience(&self.patience)?;
        if !view.state.is_over() {
            output::notice(&format!("waiting for {} to end", view.id));
        }
        let view = session.link.wait_for_end(view).await?;
        let ending = summary::ending_lines(&match (view.state, &view.error, &view.ended_by) {
            (ApplicationState::Killed, _, Some(name)) if *name != view.user => {
                format!("{} was killed by {name}", view.id)
            }
            (ApplicationState::Killed, ..) => format!("{} was killed", view.id),
            (state, Some(error), _) => format!("{} {state}: {error}", view.id),
            (state, None, _) => format!("{} {state}", view.id),
        });
        if !session.link.may_read(&view.id).await? {
            output::tell(&Vec::from_iter(ending).join("\n"));
            return Ok(Exit::after(view.state));
        }
        let failures = failed_tasks(&mut session.link, &view).await?;
        let mut lines = Vec::new();
        // Nobody has seen a detached job's notices, and they may explain its failure.
        if view.state == ApplicationState::Failed {
            lines.extend(
                session.link.progress(&view.id).await?.notices.iter().map(|notice| output::as_notice(&notice.text)),
            );
        }
        lines.extend(summary::failure_lines(&view.id, failures.iter().map(Failure::of_view), view.tasks.failed));
        lines.extend(ending);
        lines.extend(summary::left_line(&view.id, &left_files(&mut session.link, &view).await?));
        output::tell(&lines.join("\n"));
        Ok(Exit::after(view.state))
    }
}

/// Of each task, those of the latest attempt that left any.
async fn left_files(link: &mut Link, view: &ApplicationView) -> anyhow::Result<LeftFiles> {
    let filter = TaskFilter { left_files: true, ..TaskFilter::default() };
    let (mut attempts, mut all) = (Attempts { app: view.id.clone(), filter, after: None }, LeftFiles::default());
    while let Some(page) = attempts.next_page(link).await? {
        for of_task in page.chunk_by(|one, other| (one.stage, one.index) == (other.stage, other.index)) {
            if let Some(left) = of_task.last().and_then(|attempt| attempt.left_files.as_ref()) {
                all.add(left);
            }
        }
    }
    Ok(all)
}

/// The first tasks whose last attempt failed.
async fn failed_tasks(link: &mut Link, view: &ApplicationView) -> anyhow::Result<Vec<TaskView>> {
    let mut failures = Vec::<TaskView>::new();
    let mut attempts = Attempts { app: view.id.clone(), filter: TaskFilter::default(), after: None };
    while view.tasks.failed > 0
        && failures.len() <= MAX_FAILURES_SHOWN
        && let Some(page) = attempts.next_page(link).await?
    {
        for attempt in page {
            failures.pop_if(|earlier| (earlier.stage, earlier.index) == (attempt.stage, attempt.index));
            failures.extend((attempt.state == AttemptState::Failed).then_some(attempt));
        }
    }
    Ok(failures)
}

#[derive(clap::Args)]
pub struct Kill {
    /// Applications' ids or names
    #[arg(value_name = "APP", required = true)]
    apps: Vec<String>,
    /// Kill just these executors; their tasks run again
    #[arg(long = "executor", value_name = "N", num_args = 1.., value_delimiter = ',')]
    executors: Vec<u32>,
    /// Start no others in their place
    #[arg(long, requires = "executors")]
    no_replace: bool,
    #[command(flatten)]
    master: MasterFlag,
}

impl Kill {
    pub(super) async fn run(self, context: &Context) -> anyhow::Result<Exit> {
        if !self.executors.is_empty() && self.apps.len() > 1 {
            bail!("--executor goes with one application, and {} are named", self.apps.len());
        }
        let mut worst = Exit::Success;
        for app in &self.apps {
            worst = worst.max(self.kill(context, app).await.map_or_else(Exit::report, |()| Exit::Success));
        }
        Ok(worst)
    }

    async fn kill(&self, context: &Context, app: &str) -> anyhow::Result<()> {
        let (mut session, view) = context.application(app, &self.master).await?;
        // The master gets the name as it was given, since another user's application must be given by its id.
        session.link.call(call::check(app, Access::Steer)).await?;
        let app = view.id.to_string();
        let done = if !self.executors.is_empty() {
            let executors = self.executors.iter().copied().map(ExecutorId).collect();
            session.link.call(call::kill_executors(app, executors, !self.no_replace)).await?;
            format!("killed {} of {}", count(self.executors.len() as u64, "executor"), view.id)
        } else if view.state.is_over() {
            format!("{app} had already ended: it is {}", view.state)
        } else {
            format!("{} is {}", view.id, session.link.call(call::end(app, Outcome::Killed)).await?.state)
        };
        output::notice(&done);
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Scale {
    #[command(flatten)]
    app: AppArgument,
    /// How many executors it should have from now on
    #[arg(value_name = "N")]
    executors: u32,
}

impl Scale {
    pub(super) async fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let (mut session, view) = context.application(&self.app.app, &self.app.master).await?;
        session.link.call(call::scale(&self.app.app, self.executors)).await?;
        output::notice(&format!("{} is scaled to {}", view.id, count(self.executors, "executor")));
        Ok(Exit::Success)
    }
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct Update {
    #[command(flatten)]
    app: AppArgument,
    /// Its whole time limit, counted from its first executor; 0 is none
    #[arg(long, value_name = "DURATION", group = "change")]
    time_limit: Option<Span>,
    /// Among its user's applications in its queue, higher goes first
    #[arg(long, value_name = "N", allow_negative_numbers = true, group = "change")]
    priority: Option<i32>,
    /// Move it to this queue, with all that it holds
    #[arg(long, group = "change")]
    queue: Option<String>,
}

impl Update {
    pub(super) async fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let (mut session, _) = context.application(&self.app.app, &self.app.master).await?;
        let amendment =
            Amendment { time_limit: self.time_limit.map(|limit| limit.0), priority: self.priority, queue: self.queue };
        let ApplicationView { id, queue, priority, time_limit, .. } =
            session.link.call(call::update(&self.app.app, amendment)).await?;
        let limit = match time_limit.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()) {
            Some(limit) => format!("a time limit of {}", Span(limit)),
            None => "no time limit".to_owned(),
        };
        output::notice(&format!("{id} is in queue {queue}, with priority {priority} and {limit}"));
        Ok(Exit::Success)
    }
}
