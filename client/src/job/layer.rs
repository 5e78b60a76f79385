//! The settings of a submission that one source gives: the config file, the environment, a job file or the flags.
//!
//! [`hearth_common::settings`] reads and merges them. This adds what is particular to jobs: problems become
//! [`Mistake`]s, and a path that does not come from the job starts from the current folder.

use std::ffi::OsStr;
use std::path::{self, Path};

use anyhow::{anyhow, bail};
use clap::{ArgMatches, Args, Command, FromArgMatches};
use hearth_common::home::config::Config;
use hearth_common::model::application::ApplicationDescription;
use hearth_common::model::dependency::Dependency;
use hearth_common::settings::{self, SourceError};
use hearth_common::text::OsText;
use hearth_common::units::Span;

use super::mistake::{Mistake, Place};
use super::settings::{Settings, time_limit};

const COMMAND: &str = "submit";

type Given = settings::Layer<Settings>;

#[derive(Clone, Debug, Default)]
pub(crate) struct Layer(Given);

impl Layer {
    pub(crate) fn keys() -> impl Iterator<Item = &'static str> {
        Given::keys()
    }

    pub(super) fn is_list(key: &str) -> bool {
        Given::is_list(key)
    }

    /// The config file's `[submit]`, with `HEARTH_SUBMIT_*` variables on top.
    pub(crate) fn defaults(config: &Config) -> anyhow::Result<Self> {
        if config.section(COMMAND).contains_key("master") {
            bail!("{}: `master` does not belong here: put it at the top of the file", config.location(COMMAND));
        }
        match Given::beneath_flags(COMMAND, config) {
            Ok(given) => Ok(Self::with_absolute_paths(given)),
            Err(SourceError { location, problem }) => Err(anyhow!("{location}: {}", Mistake::from(problem))),
        }
    }

    /// A relative path would later be taken to start from the job file's folder.
    fn with_absolute_paths(layer: Given) -> Self {
        Self(layer).with_paths_from(Path::new(""))
    }

    /// `folder` may itself be relative to the current one.
    pub(super) fn with_paths_from(self, folder: &Path) -> Self {
        let Self(mut layer) = self;
        let given = layer.given_mut();
        let items = given
            .work
            .each_line
            .iter_mut()
            .chain(&mut given.work.each_row)
            .flatten()
            .filter(|path| path.as_os_str() != "-");
        let files = given.surroundings.file.iter_mut().flatten();
        let folders = given.surroundings.cwd.iter_mut().chain(&mut given.output.output).flatten();
        for path in items.chain(files).chain(folders) {
            if let Ok(absolute) = path::absolute(folder.join(&path)) {
                *path = absolute;
            }
        }
        Self(layer)
    }

    pub(super) fn set(&mut self, key: &str, value: &OsStr, place: Place) -> Result<(), Mistake> {
        self.0.set(COMMAND, key, value, place.clone()).map_err(|problem| Mistake::from(problem).at(&place))
    }

    pub(super) fn to_texts(&self) -> Vec<(String, OsText)> {
        self.0.texts().iter().map(|(key, value)| (key.to_string(), value.clone().into())).collect()
    }

    /// The same, with paths that mean the same from any folder.
    pub(super) fn to_absolute_texts(&self) -> Vec<(String, OsText)> {
        let Settings { work, surroundings, output, .. } = self.settings();
        let paths = [
            ("each_line", Vec::from_iter(work.each_line)),
            ("each_row", Vec::from_iter(work.each_row)),
            ("file", surroundings.file),
            ("cwd", Vec::from_iter(surroundings.cwd)),
            ("output", Vec::from_iter(output.output)),
        ];
        let mut texts = self.to_texts();
        for (key, paths) in paths {
            texts.retain(|(other, _)| other != key);
            texts.extend(paths.into_iter().map(|path| (key.to_owned(), path.into())));
        }
        texts
    }

    pub(super) fn from_texts(texts: &[(String, OsText)]) -> Result<Self, Mistake> {
        let mut layer = Self::default();
        for (key, value) in texts {
            let bad = |cause| Mistake::new(format!("bad `{key}`")).fix(cause);
            if !Self::is_list(key) && layer.0.first_of(&[key]).is_some() {
                return Err(bad("it takes a single value"));
            }
            if value.as_bytes().contains(&0) && Self::keys().any(|known| known == key) {
                return Err(bad("a value cannot hold a NUL byte"));
            }
            layer.set(key, value.as_os_str(), None)?;
        }
        Ok(layer)
    }

    /// This layer, with `upper` on top of it.
    pub(crate) fn under(self, upper: &Self) -> Self {
        Self(self.0.under(&upper.0))
    }

    /// Which settings were given, and where.
    pub(super) fn given(&self) -> &Given {
        &self.0
    }

    pub(crate) fn has_any(&self, keys: &[&str]) -> bool {
        self.0.first_of(keys).is_some()
    }

    /// Changes an application's description by what this layer gives. A label's values replace those that it had.
    pub(crate) fn amend(&self, description: &mut ApplicationDescription) {
        let settings = self.settings();
        let (given, constraints) = (settings.constraints(), &mut description.constraints);
        let Settings { application, executors, .. } = settings;
        constraints.require.extend(given.require);
        constraints.excluded_nodes.extend(given.excluded_nodes);
        constraints.per_node = executors.per_node.or(constraints.per_node).filter(|most| *most > 0);
        description.name = application.name.unwrap_or_else(|| description.name.clone());
        description.queue = application.queue.or(description.queue.take());
        description.time_limit = time_limit(application.time_limit.or(description.time_limit.map(Span)));
        description.assign = executors.assign.or(description.assign);
        description.total_cores = executors.total_cores.or(description.total_cores);
        description.after.extend(Dependency::list(&application.after, &application.after_any));
        if self.has_any(&["priority"]) {
            description.priority = application.priority;
        }
    }

    pub(crate) fn settings(&self) -> Settings {
        self.0.resolve()
    }
}

/// As part of a command line, a layer is the flags that were typed.
impl Args for Layer {
    fn augment_args(command: Command) -> Command {
        Given::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Given::augment_args_for_update(command)
    }
}

impl FromArgMatches for Layer {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Given::from_arg_matches(matches).map(Self::with_absolute_paths)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = std::mem::take(self).under(&Self::from_arg_matches(matches)?);
        Ok(())
    }
}
