//! One step, as its author wrote it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use hearth_common::files::split::Splitting;
use hearth_common::model::constraints::Constraints;
use hearth_common::model::item::field_name;
use hearth_common::model::warning::Warning;
use hearth_common::text::OsText;

use super::mistake::{JobError, Mistake, Placed};
use super::values::Variable;
use crate::error::Error;
use crate::plan::{self, Axis, Items};

/// One step of a [`Job`](crate::Job): a command, and where its input comes from.
///
/// Each method stands for the job file's key of the same name. A step has at most one source, so of
/// [`input`](Self::input), [`each`](Self::each), [`each_line`](Self::each_line), [`each_row`](Self::each_row),
/// [`after_each`](Self::after_each), [`from`](Self::from) and [`shuffle`](Self::shuffle) the last call counts. With
/// none, it is a single task.
#[derive(Clone, Debug)]
#[must_use]
pub struct Step {
    pub(super) name: Placed<String>,
    pub(super) run: Placed<Run>,
    pub(super) source: Source,
    /// What runs its strings in place of bash, if it is not the job's.
    pub(super) shell: Option<Placed<Vec<String>>>,
    pub(super) split: Option<Placed<u64>>,
    pub(super) header: Option<Placed<u32>>,
    pub(super) record: Option<Placed<String>>,
    pub(super) unpack: Option<Placed<bool>>,
    pub(super) partitions: Option<Placed<u32>>,
    pub(super) combine: Option<Placed<Run>>,
    pub(super) after: Vec<Placed<String>>,
    pub(super) output: Option<Placed<PathBuf>>,
    pub(super) cache: bool,
    pub(super) barrier: bool,
    pub(super) prefer: Vec<String>,
    pub(super) cores: Option<Placed<u32>>,
    pub(super) memory: Option<u64>,
    pub(super) resources: BTreeMap<String, f64>,
    pub(super) constraints: Constraints,
    pub(super) retries: Option<u32>,
    pub(super) timeout: Option<Duration>,
    pub(super) signal: Option<Warning>,
    pub(super) env: Vec<Placed<Variable>>,
    pub(super) weight: f64,
}

#[derive(Clone, Debug)]
pub(super) enum Run {
    Shell(String),
    Arguments(Vec<OsText>),
}

#[derive(Clone, Debug)]
pub(super) enum Source {
    Nothing,
    Input(Vec<Placed<String>>),
    Each(Items),
    EachLine(Placed<PathBuf>),
    EachRow(Placed<PathBuf>),
    /// The input files of a stored plan.
    Found(plan::Source),
    From(Placed<String>),
    AfterEach(Placed<String>),
    Shuffle(Vec<Placed<String>>),
}

fn names(given: impl IntoIterator<Item = impl Into<String>>) -> Vec<Placed<String>> {
    given.into_iter().map(|name| Placed::from(name.into())).collect()
}

fn texts(given: impl IntoIterator<Item = impl Into<OsString>>) -> Vec<OsText> {
    given.into_iter().map(|text| OsText::from(text.into())).collect()
}

impl Step {
    /// Runs `script` with bash, up to the first command that fails. A task's item reaches it as `$HEARTH_ITEM`.
    pub fn shell(name: impl Into<String>, script: impl Into<String>) -> Self {
        Self::new(Placed::from(name.into()), Run::Shell(script.into()).into())
    }

    /// Runs a program with no shell. `{}` in an argument becomes the task's item.
    pub fn command(name: impl Into<String>, arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self::new(Placed::from(name.into()), Run::Arguments(texts(arguments)).into())
    }

    pub(super) fn new(name: Placed<String>, run: Placed<Run>) -> Self {
        Self {
            name,
            run,
            source: Source::Nothing,
            shell: None,
            split: None,
            header: None,
            record: None,
            unpack: None,
            partitions: None,
            combine: None,
            after: Vec::new(),
            output: None,
            cache: false,
            barrier: false,
            prefer: Vec::new(),
            cores: None,
            memory: None,
            resources: BTreeMap::new(),
            constraints: Constraints::default(),
            retries: None,
            timeout: None,
            signal: None,
            env: Vec::new(),
            weight: 1.0,
        }
    }

    /// Reads the files that these globs match. `data:GLOB` looks in the workers' data folders.
    pub fn input(self, globs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { source: Source::Input(names(globs)), ..self }
    }

    /// Cuts input files that are larger than this between their records. Without it, a file is one partition.
    pub fn split(self, bytes: u64) -> Self {
        Self { split: Some(bytes.into()), ..self }
    }

    /// With [`split`](Self::split): every piece starts with this many of the file's first lines.
    pub fn header(self, lines: u32) -> Self {
        Self { header: Some(lines.into()), ..self }
    }

    /// With [`split`](Self::split): `line`, `csv`, `fastq` or `fasta`. The default goes by each file's name.
    pub fn record(self, kind: impl Into<String>) -> Self {
        Self { record: Some(Placed::from(kind.into())), ..self }
    }

    /// Whether packed input files are unpacked, as they are by default.
    pub fn unpack(self, unpack: bool) -> Self {
        Self { unpack: Some(unpack.into()), ..self }
    }

    /// The key `shell`: runs its scripts as the last argument of this command, such as `["sh", "-c"]`.
    pub fn with_shell(self, shell: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { shell: Some(Placed::from(shell.into_iter().map(Into::into).collect::<Vec<_>>())), ..self }
    }

    /// Runs one task for each item.
    pub fn each(self, items: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self { source: Source::Each(Items::List(texts(items))), ..self }
    }

    /// Runs one task for each line of a file.
    pub fn each_line(self, file: impl Into<PathBuf>) -> Self {
        Self { source: Source::EachLine(Placed::from(file.into())), ..self }
    }

    /// Runs one task for each row of a CSV or TSV sheet with a header.
    pub fn each_row(self, file: impl Into<PathBuf>) -> Self {
        Self { source: Source::EachRow(Placed::from(file.into())), ..self }
    }

    /// Adds an axis to the grid that `each` is, with one task for each combination.
    pub fn axis(self, name: &str, values: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        let mut axes = if let Source::Each(Items::Grid(axes)) = &self.source { axes.clone() } else { Vec::new() };
        axes.push(Axis { name: field_name(name), values: Items::List(texts(values)) });
        Self { source: Source::Each(Items::Grid(axes)), ..self }
    }

    /// Has the items of another step. Each task waits for its own item's task there, and for no other.
    pub fn after_each(self, step: impl Into<String>) -> Self {
        Self { source: Source::AfterEach(Placed::from(step.into())), ..self }
    }

    /// Reads another step's output, partition by partition.
    pub fn from(self, step: impl Into<String>) -> Self {
        Self { source: Source::From(Placed::from(step.into())), ..self }
    }

    /// Reads the lines of other steps, grouped and sorted by their text up to the first tab.
    pub fn shuffle(self, steps: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { source: Source::Shuffle(names(steps)), ..self }
    }

    /// How many tasks read the shuffle. The default is as many as its largest parent has, up to 200.
    pub fn partitions(self, count: u32) -> Self {
        Self { partitions: Some(count.into()), ..self }
    }

    /// Runs `script` on each parent task's sorted lines before they are shuffled.
    pub fn combine(self, script: impl Into<String>) -> Self {
        Self { combine: Some(Run::Shell(script.into()).into()), ..self }
    }

    /// Waits for other steps. No data passes.
    pub fn after(self, steps: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { after: names(steps), ..self }
    }

    /// Writes `part-00000` and so on into `folder`, then `_SUCCESS`. A last step without it prints.
    pub fn output(self, folder: impl Into<PathBuf>) -> Self {
        Self { output: Some(Placed::from(folder.into())), ..self }
    }

    /// Whether its partitions stay in executors' memory for later steps.
    pub fn cache(self, cache: bool) -> Self {
        Self { cache, ..self }
    }

    /// Whether its tasks start together and fail together.
    pub fn barrier(self, barrier: bool) -> Self {
        Self { barrier, ..self }
    }

    /// The nodes on which its tasks would like to run.
    pub fn prefer(self, nodes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { prefer: nodes.into_iter().map(Into::into).collect(), ..self }
    }

    /// Cores for each task.
    pub fn cores(self, cores: u32) -> Self {
        Self { cores: Some(cores.into()), ..self }
    }

    /// Memory for each task, which is reserved and enforced.
    pub fn memory(self, bytes: u64) -> Self {
        Self { memory: Some(bytes), ..self }
    }

    /// Adds a named resource, such as `gpu`, for each task.
    pub fn resource(mut self, name: impl Into<String>, count: u32) -> Self {
        self.resources.insert(name.into(), count.into());
        self
    }

    /// Adds part of one id of a named resource for each task, such as 0.5 of a `gpu`.
    pub fn resource_part(mut self, name: impl Into<String>, part: f64) -> Self {
        self.resources.insert(name.into(), part);
        self
    }

    /// Runs only on workers whose label `key` has one of these values.
    pub fn require(mut self, key: impl Into<String>, values: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.constraints.require.insert(key.into(), values.into_iter().map(Into::into).collect());
        self
    }

    /// Has at most this many executors on a node.
    pub fn per_node(mut self, executors: u32) -> Self {
        self.constraints.per_node = Some(executors);
        self
    }

    /// How often a failed task runs again.
    pub fn retries(self, retries: u32) -> Self {
        Self { retries: Some(retries), ..self }
    }

    /// Fails a task that has run for this long.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Warns its tasks of their end with a signal, such as `"USR1@90s"`.
    pub fn signal(self, signal: &str) -> Result<Self, Error> {
        let bad = |cause| Error::new(JobError::from(Mistake::new("bad `signal`").fix(cause)));
        Ok(Self { signal: Some(signal.parse::<Warning>().map_err(bad)?), ..self })
    }

    /// Adds an environment variable.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<OsString>) -> Self {
        self.env.push(Variable { name: name.into(), value: Some(OsText::from(value.into())) }.into());
        self
    }

    /// Its share of the executors beside other steps, where the job is `fair`. The default is 1.
    pub fn weight(self, weight: f64) -> Self {
        Self { weight, ..self }
    }

    /// Once it has been checked.
    pub(super) fn splitting(&self) -> Option<Splitting> {
        Some(Splitting {
            bytes: self.split.as_ref()?.value,
            header: self.header.as_ref().map(|header| header.value),
            record: self.record.as_ref().and_then(|record| record.value.to_ascii_lowercase().parse().ok()),
        })
    }

    /// The steps whose output it reads, or whose items it has.
    pub(super) fn parents(&self) -> &[Placed<String>] {
        match &self.source {
            Source::From(parent) | Source::AfterEach(parent) => std::slice::from_ref(parent),
            Source::Shuffle(parents) => parents,
            _ => &[],
        }
    }
}
