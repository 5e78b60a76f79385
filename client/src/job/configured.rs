//! A job under its flags and over its defaults, checked as far as that takes no file and no cluster.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use hearth_common::model::application::{ApplicationDescription, Workload};
use hearth_common::model::dependency::Dependency;
use hearth_common::model::ids::AppId;
use hearth_common::protocol::DataQuery;
use hearth_common::units::Size;

use super::definition::Job;
use super::inputs::DATA_PREFIX;
use super::layer::Layer;
use super::mistake::{JobError, Mistake, Mistakes, Place, Placed};
use super::settings::{Settings, time_limit};
use super::step::{Source, Step};
use super::{graph, values};
use crate::plan::Items;

/// The settings that a service has no use for.
const OF_TASKS: [&str; 10] = [
    "array",
    "each",
    "each_row",
    "each_line",
    "only",
    "output",
    "task_cores",
    "task_memory",
    "retries",
    "task_timeout",
];

pub(crate) struct Configured {
    /// The job, with its steps in an order that can run.
    pub(super) job: Job,
    pub(crate) settings: Settings,
    /// The flags alone, which also beat a step's own keys.
    pub(super) flags: Settings,
    /// The defaults, the job and the flags together, for the places of their values.
    pub(super) merged: Layer,
    /// The flags, as they were typed.
    pub(super) typed: Layer,
    /// The applications that it revises, oldest first, whose output it may replace.
    pub(crate) predecessors: Vec<AppId>,
}

impl Configured {
    pub(crate) fn new(job: Job, defaults: Layer, flags: &Layer) -> Result<Self, JobError> {
        let merged = defaults.under(&job.settings).under(flags);
        let mut this = Self {
            job,
            settings: merged.settings(),
            flags: flags.settings(),
            merged,
            typed: flags.clone(),
            predecessors: Vec::new(),
        };
        let mut mistakes = Mistakes::default();
        let checks = [
            this.check_sizes(),
            this.check_shell(),
            this.check_constraints(),
            this.check_service(flags),
            this.apply_items(),
            this.apply_output(),
        ];
        for mistake in checks.into_iter().filter_map(Result::err) {
            mistakes.add(mistake);
        }
        let order = graph::order(&this.job.steps, &mut mistakes);
        if !mistakes.is_empty() {
            return Err(mistakes.into_error(this.job.document.as_ref()));
        }
        let mut steps: Vec<_> = this.job.steps.into_iter().map(Some).collect();
        this.job.steps = order.into_iter().filter_map(|position| steps[position].take()).collect();
        Ok(this)
    }

    /// As an attached application that ships no files.
    pub(crate) fn description(&self) -> ApplicationDescription {
        let Settings { application, executors, work, .. } = &self.settings;
        let workload = if work.service { Workload::AttachedService } else { Workload::AttachedJob };
        ApplicationDescription {
            queue: application.queue.clone(),
            assign: executors.assign,
            total_cores: executors.total_cores,
            time_limit: time_limit(application.time_limit),
            priority: application.priority,
            after: Dependency::list(&application.after, &application.after_any),
            constraints: self.settings.constraints(),
            ..ApplicationDescription::new(application.name.as_ref().unwrap_or(&self.job.name), workload)
        }
    }

    /// The `data:` inputs that the workers must list, without that prefix.
    pub(crate) fn data_queries(&self) -> BTreeSet<DataQuery> {
        let mut queries = BTreeSet::new();
        for step in &self.job.steps {
            let Source::Input(globs) = &step.source else { continue };
            let globs = globs.iter().filter_map(|glob| glob.value.strip_prefix(DATA_PREFIX));
            queries.extend(globs.map(|glob| DataQuery { glob: glob.to_owned(), splitting: step.splitting() }));
        }
        queries
    }

    fn check_shell(&self) -> Result<(), Mistake> {
        match self.settings.tasks.shell.as_slice() {
            [] => Ok(()),
            words => values::shell(words).map(drop).map_err(|cause| {
                Mistake::new(format!("bad {}", self.spelled("shell"))).fix(cause).at(&self.place("shell"))
            }),
        }
    }

    /// The job's constraints and a step's both hold, so they must leave a value that a worker could have.
    fn check_constraints(&self) -> Result<(), Mistake> {
        let of_job = self.settings.constraints();
        of_job.check().map_err(Mistake::new)?;
        for step in &self.job.steps {
            for (key, values) in &step.constraints.require {
                if of_job.require.get(key).is_some_and(|allowed| allowed.is_disjoint(values)) {
                    let (name, setting) = (&step.name.value, self.spelled("require"));
                    let problem = format!("step `{name}` and the job's {setting} agree on no value of `{key}`");
                    let fix = "a worker must meet both, so require that label only in the steps";
                    return Err(Mistake::new(problem).fix(fix).at(&step.name.place));
                }
            }
        }
        Ok(())
    }

    /// Where the value of `key` that counts was written.
    pub(super) fn place(&self, key: &str) -> Place {
        self.merged.given().places(key).last().cloned().flatten()
    }

    /// A setting's name, as its author would have written it.
    fn spelled(&self, key: &str) -> String {
        if self.place(key).is_some() { format!("`{key}`") } else { format!("--{}", key.replace('_', "-")) }
    }

    fn check_sizes(&self) -> Result<(), Mistake> {
        if let Some((one, other)) = self.merged.given().rivals() {
            let problem = format!("{} and {} rule each other out", self.spelled(one), self.spelled(other));
            return Err(Mistake::new(problem).fix("keep one of them").at(&self.place(other)));
        }
        let (executors, tasks) = (&self.settings.executors, &self.settings.tasks);
        let bytes = |size: Option<Size>| size.filter(|size| size.0 > 0);
        self.at_most(("min_executors", Some(executors.min_executors)), ("max_executors", executors.max_executors))?;
        let initial = Some(executors.initial_executors);
        self.at_most(("initial_executors", initial), ("max_executors", executors.max_executors))?;
        self.at_most(("task_cores", tasks.task_cores), ("executor_cores", executors.executor_cores))?;
        self.at_most(("task_cores", tasks.task_cores), ("total_cores", executors.total_cores))?;
        self.at_most(("executor_cores", executors.executor_cores), ("total_cores", executors.total_cores))?;
        self.at_most(("task_memory", tasks.task_memory), ("executor_memory", bytes(executors.executor_memory)))
    }

    fn at_most<T>(&self, small: (&str, Option<T>), large: (&str, Option<T>)) -> Result<(), Mistake>
    where
        T: Ord + std::fmt::Display,
    {
        let Some((value, limit)) = small.1.zip(large.1).filter(|(value, limit)| value > limit) else { return Ok(()) };
        let problem =
            format!("{} is {value}, more than the {limit} of {}", self.spelled(small.0), self.spelled(large.0));
        Err(Mistake::new(problem).fix("lower the one, or raise the other").at(&self.place(small.0)))
    }

    fn check_service(&self, flags: &Layer) -> Result<(), Mistake> {
        if !self.settings.work.service {
            return Ok(());
        }
        if let Some(key) = flags.given().first_of(&OF_TASKS).or_else(|| self.job.settings.given().first_of(&OF_TASKS)) {
            let problem = format!("{} is for tasks, and a service has none", self.spelled(key));
            return Err(Mistake::new(problem).at(&self.place(key)));
        }
        match self.job.steps.as_slice() {
            [Step { source: Source::Nothing, output: None, cores: None, memory: None, timeout: None, .. }] => Ok(()),
            _ => Err(Mistake::new(
                "a service is one step, with only `run`, `env`, `resources`, `require` and `per_node`",
            )
            .fix("size it with `executor_cores` and `executor_memory`")
            .at(&self.place("service"))),
        }
    }

    /// `--array`, `--each`, `--each-line` and `--each-row` are the source of a job's only step, or of the only one
    /// that has items of its own.
    fn apply_items(&mut self) -> Result<(), Mistake> {
        let work = &self.settings.work;
        let file = |key, path: &PathBuf| Placed { value: path.clone(), place: self.place(key) };
        let (key, source) = match (&work.array, &work.each_line, &work.each_row) {
            (Some(numbers), ..) => ("array", Source::Each(Items::Numbers(numbers.0.clone()))),
            (_, Some(path), _) => ("each_line", Source::EachLine(file("each_line", path))),
            (.., Some(path)) => ("each_row", Source::EachRow(file("each_row", path))),
            _ if !work.each.is_empty() => ("each", Source::Each(Items::Grid(work.each.clone()))),
            _ => return Ok(()),
        };
        let is_alone = self.job.steps.len() == 1;
        let mut takers = self.job.steps.iter_mut().filter(|step| match step.source {
            Source::Each(_) | Source::EachLine(_) | Source::EachRow(_) => true,
            Source::Nothing => is_alone,
            _ => false,
        });
        let (Some(step), None) = (takers.next(), takers.next()) else {
            let problem = format!(
                "{} needs a job of one step that reads no files, or with one that has items",
                self.spelled(key)
            );
            return Err(Mistake::new(problem).fix("give a step `each` or `each_line`").at(&self.place(key)));
        };
        step.source = source;
        Ok(())
    }

    /// `--output` is that of the step chosen with `--only`, or else of the job's last step.
    fn apply_output(&mut self) -> Result<(), Mistake> {
        let Some(folder) = self.settings.output.output.clone() else { return Ok(()) };
        let (place, steps) = (self.place("output"), &self.job.steps);
        let mut last: Vec<usize> = (0..steps.len()).collect();
        if let Some(only) = &self.settings.work.only {
            last.retain(|position| steps[*position].name.value == only.step);
        } else {
            let needed: HashSet<_> = steps
                .iter()
                .flat_map(|step| step.parents().iter().chain(&step.after))
                .map(|name| &name.value)
                .collect();
            last.retain(|position| !needed.contains(&steps[*position].name.value));
        }
        match last[..] {
            [] => {}
            [position] => self.job.steps[position].output = Some(Placed { value: folder, place }),
            _ => {
                let problem = format!("{} is for a job with one last step, not {}", self.spelled("output"), last.len());
                return Err(Mistake::new(problem).fix("give each step its own `output`").at(&place));
            }
        }
        Ok(())
    }
}

/// Checks the text of a job file as far as that touches nothing outside it. Gives the mistakes as a user sees them.
pub fn check_text(text: &str) -> Result<(), String> {
    let configure = |job| Configured::new(job, Layer::default(), &Layer::default());
    Job::from_text("job.toml", text).and_then(configure).map(drop).map_err(|error| error.render(false))
}
