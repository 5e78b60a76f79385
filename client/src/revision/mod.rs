//! Resuming a job with changes. The changed job is a new application, whose plan names the tasks that it keeps, so
//! the history of the old one stays true, and the master needs to know nothing of either plan.

mod account;
mod comparison;
#[cfg(test)]
mod tests;

use std::io::Write;
use std::path::Path;

use anyhow::{anyhow, bail};
use hearth_common::files::split::Fingerprint;
use hearth_common::model::application::{ApplicationDescription, Workload};
use hearth_common::model::ids::AppId;
use hearth_common::protocol::Attachment;
use hearth_common::view::ApplicationView;

use crate::job::{Configured, Layer, Resolved};
use crate::link::Link;
use crate::plan::{Plan, Recipe, Source, Step};
use crate::run::{self, Start, Work, folder};
use crate::submission;

/// An application that has ended, as the master keeps it.
pub(crate) struct Original {
    pub app: AppId,
    pub description: ApplicationDescription,
    pub plan: Plan,
    /// False once it has finished, which erases them.
    pub has_variables: bool,
}

pub(crate) struct Revision {
    pub resolved: Resolved,
    /// What is kept in all, and then what runs and why.
    pub totals: String,
    pub steps: Vec<String>,
    /// Whether its tasks run in copies of the files that the original shipped.
    pub reuses_files: bool,
    /// Whether kept tasks stand in another order, which their output folders must follow.
    pub moves_parts: bool,
}

/// The application as which this one last went on, if it did. It is the caller's latest of that name.
pub(crate) async fn successor(link: &mut Link, view: &ApplicationView) -> Option<ApplicationView> {
    let latest = link.application(&view.name).await.ok().filter(|latest| latest.id != view.id)?;
    let (plan, _) = run::plan_as_stored(&link.cluster, &latest.id).await.ok()?;
    plan.descent.predecessors.contains(&view.id).then_some(latest)
}

impl Original {
    pub(crate) async fn fetch(link: &mut Link, app: &AppId, has_finished: bool) -> anyhow::Result<Self> {
        let description = submission::resumable_description(link, app).await?;
        let (plan, has_variables) = match has_finished {
            true => run::plan_as_stored(&link.cluster, app).await?,
            false => (run::stored_plan(&link.cluster, app).await?.plan, true),
        };
        if plan.is_interactive {
            bail!("{app} was a `hearth run`, which never runs twice: start another");
        }
        Ok(Self { app: app.clone(), description, plan, has_variables })
    }

    /// For each file that it was planned from and that has changed since: what to say of that.
    pub(crate) fn changed_files(&self) -> Vec<String> {
        let Some(Recipe { job_file, item_files, flags, .. }) = &self.plan.recipe else { return Vec::new() };
        let changed = job_file.iter().chain(item_files).filter(|file| file.path.as_path().exists() && !file.matches());
        let notice = |file: &Fingerprint| {
            let flag = flags.iter().find(|(_, value)| *value == file.path);
            let flag = flag.map(|(key, path)| format!("--{} {path}", key.replace('_', "-")));
            let fix = job_file.as_ref().map(|file| file.path.to_string()).or(flag);
            let fix = fix.map(|fix| format!(": `hearth resume {} {fix}` would use it", self.app)).unwrap_or_default();
            format!("{} has changed since {} was planned{fix}", file.path, self.app)
        };
        changed.map(notice).collect()
    }

    /// Plans it again, from `file` or else from its stored plan.
    pub(crate) async fn revise(
        &self,
        link: &mut Link,
        file: Option<&Path>,
        defaults: Layer,
        flags: &Layer,
    ) -> anyhow::Result<Revision> {
        let Self { app, description, plan: old, .. } = self;
        let mut job = match file {
            Some(file) => Configured::replacing(old, &description.name, file, defaults, flags)?,
            None => {
                submission::check_inputs(link, app, old).await?;
                Configured::of_plan(old, flags)?
            }
        };
        job.predecessors = old.descent.predecessors.iter().chain([app]).cloned().collect();
        let mut resolved = submission::resolve(link, &job).await?;
        let Work::Tasks(plan) = &mut resolved.work else { bail!("a service has no tasks to keep: submit it instead") };
        let export = |plan: &Plan| plan.recipe.as_ref().and_then(|recipe| recipe.setting("export_env")).cloned();
        if self.has_variables && !flags.has_any(&["export_env"]) && export(old) == export(plan) {
            plan.inheritance = old.inheritance.clone();
        }
        if file.is_none() {
            self.carry_over(plan, flags)?;
            let ApplicationDescription { ships_files, warnings, .. } = resolved.description;
            let (workload, after) = (Workload::AttachedJob, Vec::new());
            resolved.description =
                ApplicationDescription { workload, ships_files, warnings, after, waiter: None, ..description.clone() };
            flags.amend(&mut resolved.description);
        }
        let records = run::task_records(link, app).await?;
        let stages = comparison::compare((old, &records), plan, |path, index| {
            folder::find_part(path.as_path(), app, index).is_some()
        });
        let (totals, steps) = (account::totals(&stages), account::of_stages(plan, &stages));
        let moves_parts = stages.iter().any(|stage| {
            plan.steps[stage.step].output.is_some() && stage.kept.iter().any(|task| task.was != task.index)
        });
        plan.descent.kept = stages.into_iter().map(|stage| (stage.step, stage.kept)).collect();
        let reuses_files = file.is_none() && description.ships_files && !resolved.description.ships_files;
        Ok(Revision { resolved, totals, steps, reuses_files, moves_parts })
    }

    /// Gives a plan that was made from the stored one what a job cannot say.
    fn carry_over(&self, plan: &mut Plan, flags: &Layer) -> anyhow::Result<()> {
        let Self { app, plan: old, .. } = self;
        let differs = |step| comparison::variables(old, step) != comparison::variables(plan, step);
        let is_command = old.recipe.as_ref().is_some_and(|recipe| recipe.job_file.is_none());
        if !self.has_variables && (0..plan.steps.len()).any(differs) && !(is_command && flags.has_any(&["env"])) {
            bail!("the `env` of {app} was erased when it finished: give its job file, or its --env flags, again");
        }
        if !flags.has_any(&["cwd", "file"]) {
            plan.cwd = old.cwd.clone();
        }
        let has_same_items =
            |(new, old): (&Step, &Step)| !matches!(new.source, Source::Items(_)) || new.source == old.source;
        match (&mut plan.recipe, &old.recipe) {
            (Some(recipe), Some(earlier))
                if recipe.item_files.is_empty() && plan.steps.iter().zip(&old.steps).all(has_same_items) =>
            {
                recipe.item_files.clone_from(&earlier.item_files);
            }
            (_, Some(_)) => {}
            (_, None) => bail!(
                "{app} was submitted by an earlier version, which kept too little to change it by flags: give a job file, or submit it again"
            ),
        }
        Ok(())
    }

    /// What starts the revision.
    pub(crate) async fn prepare(&self, link: &mut Link, revision: Revision, detached: bool) -> anyhow::Result<Start> {
        let mut start = submission::prepare(link, revision.resolved, detached).await?;
        if let Start::New { description, files, .. } = &mut start
            && revision.reuses_files
        {
            let archive = run::download(&link.cluster, &self.app, Attachment::Files).await?;
            let archive =
                archive.map_err(|cause| anyhow!("the files of {} are gone: {cause}; give --file again", self.app))?;
            files.insert(tempfile::tempfile()?).write_all(&archive)?;
            description.ships_files = true;
        }
        Ok(start)
    }
}
