//! The flags of `hearth run`: those of `submit` that mean something for one task which runs once.

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, FromArgMatches};

use crate::job::Layer;

const TAKEN: [&str; 20] = [
    "master",
    "name",
    "queue",
    "priority",
    "time_limit",
    "after",
    "after_any",
    "master_patience",
    "task_cores",
    "task_memory",
    "resource",
    "task_timeout",
    "signal",
    "env",
    "export_env",
    "cwd",
    "file",
    "assign",
    "require",
    "exclude_node",
];

/// For the flags whose help under `submit` speaks of job files or services.
const OWN_HELP: [(&str, &str); 2] = [
    ("name", "Stands for its id in other commands [default: the program's]"),
    ("resource", "A named resource, such as gpu=1; gpu=0.5 is half of one"),
];

pub(super) struct Flags(pub Layer);

/// The others are still known, so that each is refused with a reason and not as a misspelling.
fn others() -> impl Iterator<Item = &'static str> {
    Layer::keys().filter(|key| !TAKEN.contains(key))
}

impl Args for Flags {
    fn augment_args(command: Command) -> Command {
        let command =
            others().fold(Layer::augment_args(command), |command, key| command.mut_arg(key, |flag| flag.hide(true)));
        OWN_HELP.into_iter().fold(command, |command, (key, help)| command.mut_arg(key, |flag| flag.help(help)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        if let Some(key) = others().find(|key| matches.value_source(key) == Some(ValueSource::CommandLine)) {
            let flag = key.replace('_', "-");
            let problem =
                format!("`hearth run` is one task that runs once, so it has no --{flag}: use `hearth submit`");
            return Err(clap::Error::raw(clap::error::ErrorKind::UnknownArgument, problem));
        }
        Layer::from_arg_matches(matches).map(Self)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
