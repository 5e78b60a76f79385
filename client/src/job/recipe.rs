//! Writing down how a job was asked for, and configuring it again from that, with changes.

use std::path::Path;

use hearth_common::files::split::Fingerprint;
use hearth_common::model::environment::Environment;
use hearth_common::text::OsText;

use super::configured::Configured;
use super::definition::Job;
use super::grid;
use super::layer::Layer;
use super::mistake::{JobError, Mistake, Placed};
use super::step::{Run, Source, Step};
use super::values::Variable;
use crate::plan::{self, Command, Plan, Recipe, StepIndex};

type Texts = Vec<(String, OsText)>;

/// The settings of one submission, which do not pass to the next.
const OF_ONE_SUBMISSION: [&str; 5] = ["master", "master_patience", "detach", "after", "after_any"];
/// The settings that have gone into a plan's steps and its folder.
const SPELLED_OUT: [&str; 16] = [
    "array",
    "each",
    "each_line",
    "each_row",
    "replace",
    "shell",
    "task_cores",
    "task_memory",
    "resource",
    "retries",
    "task_timeout",
    "signal",
    "env",
    "cwd",
    "file",
    "output",
];

impl Configured {
    pub(super) fn recipe(&self, steps: &[plan::Step], item_files: Vec<Fingerprint>) -> Recipe {
        let mut settings = self.merged.to_texts();
        settings.retain(|(key, _)| !SPELLED_OUT.contains(&&**key) && !OF_ONE_SUBMISSION.contains(&&**key));
        let variables = steps.iter().map(|step| plan::digest(&step.env)).collect();
        Recipe { job_file: self.job.file.clone(), item_files, flags: lasting(&self.typed), settings, variables }
    }

    /// A job file in the place of the job that made `plan`. The flags of that job still hold beneath `flags`,
    /// but for `--only`.
    pub(crate) fn replacing(
        plan: &Plan,
        name: &str,
        file: &Path,
        defaults: Layer,
        flags: &Layer,
    ) -> Result<Self, JobError> {
        let job = Job { name: name.to_owned(), ..Job::from_file(file)? };
        let (flags, mut earlier) = (with_earlier_axes(plan, flags)?, earlier_flags(plan, flags)?);
        earlier.retain(|(key, _)| key != "only");
        Self::new(job, defaults, &Layer::from_texts(&earlier)?.under(&flags))
    }

    /// The job that made `plan`, with the items and input files that it had then, under `flags`.
    pub(crate) fn of_plan(plan: &Plan, flags: &Layer) -> Result<Self, JobError> {
        let mut settings = plan.recipe.iter().flat_map(|recipe| recipe.settings.clone()).collect::<Texts>();
        settings.extend(plan.steps.iter().find_map(marker).map(|marker| ("replace".to_owned(), marker.clone())));
        let (flags, earlier) = (&with_earlier_axes(plan, flags)?, earlier_flags(plan, flags)?);
        settings.extend(earlier.iter().filter(|(key, _)| key == "env").cloned());
        let steps = plan.steps.iter().map(|step| unplan(plan, step)).collect();
        let job = Job { settings: Layer::from_texts(&settings)?, steps, ..Job::new("job") };
        let file = plan.recipe.as_ref().and_then(|recipe| recipe.job_file.clone());
        Ok(Self {
            typed: Layer::from_texts(&earlier)?.under(flags),
            ..Self::new(Job { file, ..job }, Layer::default(), flags)?
        })
    }
}

/// The flags that pass to a later submission, with only the names of variables.
fn lasting(flags: &Layer) -> Texts {
    let mut texts = flags.to_absolute_texts();
    texts.retain(|(key, _)| key != "env" && !OF_ONE_SUBMISSION.contains(&&**key));
    let variables = flags.settings().surroundings.env;
    texts.extend(variables.into_iter().map(|variable| ("env".to_owned(), variable.name.into())));
    texts
}

/// A variable has the value that it had, unless that is erased, or `later` gives another.
fn earlier_flags(plan: &Plan, later: &Layer) -> Result<Texts, Mistake> {
    let (mut texts, given) = (Texts::new(), later.settings().surroundings.env);
    for (key, value) in plan.recipe.iter().flat_map(|recipe| &recipe.flags) {
        let name = value.to_string();
        match plan.steps.first().and_then(|step| step.env.0.get(&name)) {
            _ if key != "env" => texts.push((key.clone(), value.clone())),
            _ if given.iter().any(|variable| variable.name == name) => {}
            Some(known) => texts.push((key.clone(), [name.as_bytes(), known.as_bytes()].join(&b'=').into())),
            None if std::env::var_os(&name).is_some() => texts.push((key.clone(), value.clone())),
            None => {
                let problem = format!("the value of the job's --env {name} was erased when it finished");
                return Err(Mistake::new(problem).fix(format!("give --env {name}=VALUE again")));
            }
        }
    }
    Ok(texts)
}

/// `--each` changes the axes that it names, and leaves the others.
fn with_earlier_axes(plan: &Plan, later: &Layer) -> Result<Layer, Mistake> {
    let is_axis = |(key, _): &(String, OsText)| key == "each";
    let name = |(_, text): &(String, OsText)| grid::axis(&text.to_string()).map(|axis| axis.name);
    if !later.has_any(&["each"]) {
        return Ok(later.clone());
    }
    let mut axes: Texts = plan.recipe.iter().flat_map(|recipe| recipe.flags.clone()).filter(is_axis).collect();
    let earlier = axes.len();
    for axis in later.to_texts().into_iter().filter(is_axis) {
        match axes[..earlier].iter_mut().find(|other| name(other) == name(&axis)) {
            Some(other) => *other = axis,
            None => axes.push(axis),
        }
    }
    Ok(later.clone().under(&Layer::from_texts(&axes)?))
}

/// The job's `replace`, if the step shows it.
fn marker(step: &plan::Step) -> Option<&OsText> {
    match (&step.command, written(&step.command)) {
        (Command::Arguments { marker, .. }, (Run::Arguments(_), _)) => Some(marker),
        _ => None,
    }
}

/// A command as it could have been written, and the `shell` for it.
fn written(command: &Command) -> (Run, Option<Vec<String>>) {
    let (arguments, marker) = match command {
        Command::Script(script) => return (Run::Shell(script.clone()), None),
        Command::Arguments { arguments, marker } => (arguments, marker),
    };
    let words: Option<Vec<_>> = arguments.iter().map(|word| word.as_os_str().to_str().map(str::to_owned)).collect();
    match words.as_deref() {
        Some([shell @ .., script]) if shell.len() >= 2 && marker.as_bytes().is_empty() => {
            (Run::Shell(script.clone()), Some(shell.to_vec()))
        }
        _ => (Run::Arguments(arguments.clone()), None),
    }
}

/// A step that is planned as `step` again, but for what flags change.
fn unplan(plan: &Plan, step: &plan::Step) -> Step {
    let name = |index: &StepIndex| Placed::from(plan.steps[*index].name.clone());
    let (run, mut shell) = written(&step.command);
    let (mut partitions, mut combine) = (None, None);
    let source = match &step.source {
        plan::Source::Nothing => Source::Nothing,
        plan::Source::Items(items) => Source::Each(items.clone()),
        files @ (plan::Source::Files(_) | plan::Source::Data(_)) => Source::Found(files.clone()),
        plan::Source::From(parent) => Source::From(name(parent)),
        plan::Source::AfterEach(parent) => Source::AfterEach(name(parent)),
        plan::Source::Shuffle { parents, partitions: count, combine: command } => {
            partitions = Some(Placed::from(*count));
            if let Some((run, its_shell)) = command.as_ref().map(written) {
                (combine, shell) = (Some(run.into()), shell.or(its_shell));
            }
            Source::Shuffle(parents.iter().map(name).collect())
        }
    };
    let Environment(env) = step.env.clone();
    Step {
        source,
        shell: shell.map(Placed::from),
        partitions,
        combine,
        after: step.after.iter().map(name).collect(),
        output: step.output.as_ref().map(|folder| folder.as_path().to_owned().into()),
        cache: step.cache,
        barrier: step.barrier,
        prefer: step.prefer.clone(),
        cores: Some(step.resources.cores.into()),
        memory: Some(step.resources.memory),
        resources: step.resources.named.iter().map(|(name, amount)| (name.clone(), amount.to_f64())).collect(),
        constraints: step.constraints.clone(),
        retries: Some(step.retries),
        timeout: step.timeout,
        signal: step.warning,
        env: env.into_iter().map(|(name, value)| Variable { name, value: Some(value) }.into()).collect(),
        weight: step.weight,
        ..Step::new(step.name.clone().into(), run.into())
    }
}
