//! The settings that one place gives: the config file, the environment, a job file or the command line.
//!
//! Wherever a setting is written, it is kept as the flag that it stands for. Layers are stacked by putting
//! their flags one after another, so the last value wins and lists add up.

use std::error::Error as _;
use std::ffi::{OsStr, OsString};
use std::sync::LazyLock;
use std::{env, path};

use clap::builder::BoolishValueParser;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use hearth_common::config::{Config, ConfigError};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::mistake::{Mistake, Place, Placed};
use super::settings::Settings;

const MAX_VALUES: usize = 10_000;
const PATHS: [&str; 4] = ["each_line", "cwd", "file", "output"];
/// These describe one job, so they make no sense as defaults.
const OF_ONE_JOB: [&str; 5] = ["array", "each_line", "service", "only", "output"];
/// A layer that takes one side of such a pair sets aside what the layers below say about the other.
const RIVALS: [(&[&str], &[&str]); 2] =
    [(&["executors"], &["min_executors", "initial_executors", "max_executors"]), (&["array"], &["each_line"])];

static FLAGS: LazyLock<Command> =
    LazyLock::new(|| Layer::augment_args(Command::new("submit").no_binary_name(true).disable_help_flag(true)));

#[derive(Clone, Debug, Default)]
pub(crate) struct Layer(Vec<Assignment>);

/// Its value has passed its flag's parser.
#[derive(Clone, Debug)]
struct Assignment {
    key: &'static str,
    value: OsString,
    place: Place,
}

impl Assignment {
    fn as_flag(&self) -> OsString {
        let mut flag = OsString::from(format!("--{}=", self.key.replace('_', "-")));
        flag.push(&self.value);
        flag
    }
}

impl Layer {
    pub(super) fn keys() -> impl Iterator<Item = &'static str> {
        FLAGS.get_arguments().map(|flag| flag.get_id().as_str())
    }

    /// The config file's `[submit]`, with `HEARTH_SUBMIT_*` variables on top.
    pub(crate) fn defaults(config: &Config) -> anyhow::Result<Self> {
        let mut variables = Self::default();
        for key in Self::keys().filter(|key| !OF_ONE_JOB.contains(key)) {
            let name = format!("HEARTH_SUBMIT_{}", key.to_uppercase());
            if let Some(value) = env::var_os(&name).filter(|value| !value.is_empty()) {
                variables.set(key, &value, None).map_err(|mistake| anyhow::anyhow!("{name}: {mistake}"))?;
            }
        }
        Ok(Self::from_config(config)?.under(&variables).anchored())
    }

    fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let text = config.section("submit").to_string();
        let section = DeTable::parse(&text).map_err(|error| config.error(error.message()))?;
        let mut layer = Self::default();
        for (key, value) in section.get_ref() {
            let key: &str = key.get_ref();
            let read = match key {
                "master" => Err(Mistake::new("`master` does not belong here").fix("put it at the top of the file")),
                _ if OF_ONE_JOB.contains(&key) => Err(Mistake::new(format!("`{key}` belongs to one job"))),
                _ => layer.read(key, value),
            };
            read.map_err(|mistake| config.error(format!("under [submit]: {mistake}")))?;
        }
        layer.0.iter_mut().for_each(|assignment| assignment.place = None);
        Ok(layer)
    }

    /// Takes in one key of a TOML table.
    pub(super) fn read(&mut self, key: &str, value: &Spanned<DeValue<'_>>) -> Result<(), Mistake> {
        let takes_several = matches!(flag(key)?.get_action(), ArgAction::Append);
        let values = if takes_several { several(value)? } else { vec![scalar(value)?] };
        values.into_iter().try_for_each(|Placed { value, place }| self.set(key, value.as_ref(), place))
    }

    pub(super) fn set(&mut self, key: &str, value: &OsStr, place: Place) -> Result<(), Mistake> {
        if self.0.len() == MAX_VALUES {
            return Err(Mistake::new(format!("there are more than {MAX_VALUES} settings")).at(&place));
        }
        let flag = flag(key)?;
        let assignment = Assignment { key: flag.get_id().as_str(), value: value.to_owned(), place };
        let alone = Command::new("submit").no_binary_name(true).arg(flag);
        if let Err(error) = alone.try_get_matches_from([assignment.as_flag()]) {
            let cause = error.source().map_or_else(|| format!("{value:?} is not valid"), ToString::to_string);
            let cause = if is_switch(flag) { "write true or false" } else { &cause };
            return Err(Mistake::new(format!("bad `{key}`")).fix(cause).at(&assignment.place));
        }
        self.0.push(assignment);
        Ok(())
    }

    /// This layer, with `upper` on top of it.
    pub(super) fn under(mut self, upper: &Self) -> Self {
        for (one, other) in RIVALS.into_iter().flat_map(|(one, other)| [(one, other), (other, one)]) {
            if upper.first_of(one).is_some() {
                self.0.retain(|assignment| !other.contains(&assignment.key));
            }
        }
        self.0.extend_from_slice(&upper.0);
        self
    }

    /// Makes its paths absolute, so that they are not taken as relative to a job file's folder.
    fn anchored(mut self) -> Self {
        for Assignment { key, value, .. } in &mut self.0 {
            if PATHS.contains(key)
                && (*key, value.to_str()) != ("each_line", Some("-"))
                && let Ok(absolute) = path::absolute(&value)
            {
                *value = absolute.into();
            }
        }
        self
    }

    pub(super) fn first_of(&self, keys: &[&str]) -> Option<&'static str> {
        self.0.iter().map(|assignment| assignment.key).find(|key| keys.contains(key))
    }

    /// Two settings that rule each other out.
    pub(super) fn rivals(&self) -> Option<(&'static str, &'static str)> {
        RIVALS.iter().find_map(|(one, other)| self.first_of(one).zip(self.first_of(other)))
    }

    /// Where each value of `key` was written, in order.
    pub(super) fn places(&self, key: &str) -> impl Iterator<Item = &Place> {
        self.0.iter().filter(move |assignment| assignment.key == key).map(|assignment| &assignment.place)
    }

    pub(crate) fn settings(&self) -> Settings {
        let matches = FLAGS.clone().try_get_matches_from(self.0.iter().map(Assignment::as_flag));
        matches.and_then(|mut matches| Settings::from_arg_matches_mut(&mut matches)).expect("each value was checked")
    }
}

fn flag(key: &str) -> Result<&'static Arg, Mistake> {
    let known = FLAGS.get_arguments().find(|flag| flag.get_id() == key);
    known.ok_or_else(|| Mistake::unknown("key", key, Layer::keys()).fix("`hearth submit --help` lists the settings"))
}

fn is_switch(flag: &Arg) -> bool {
    matches!(flag.get_action(), ArgAction::SetTrue)
}

/// A string, number or boolean, as it would be typed after a flag.
pub(super) fn scalar(value: &Spanned<DeValue<'_>>) -> Result<Placed<String>, Mistake> {
    let place = Some(value.span());
    let value = match value.get_ref() {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
            .map_or_else(|_| number.to_string(), |number| number.to_string()),
        DeValue::Float(number) => number.as_str().to_owned(),
        DeValue::Boolean(truth) => truth.to_string(),
        DeValue::Datetime(time) => time.to_string(),
        other => return Err(Mistake::new(format!("expected a single value, not this {}", other.type_str())).at(&place)),
    };
    if value.contains('\0') {
        return Err(Mistake::new("a value cannot hold a NUL byte").at(&place));
    }
    Ok(Placed { value, place })
}

/// One value, or a list of them.
pub(super) fn list(value: &Spanned<DeValue<'_>>) -> Result<Vec<Placed<String>>, Mistake> {
    match value.get_ref() {
        DeValue::Array(values) => values.iter().map(scalar).collect(),
        _ => Ok(vec![scalar(value)?]),
    }
}

/// A [`list`], or a table whose entries stand for `NAME=VALUE`.
pub(super) fn several(value: &Spanned<DeValue<'_>>) -> Result<Vec<Placed<String>>, Mistake> {
    let DeValue::Table(entries) = value.get_ref() else { return list(value) };
    let pairs = entries.iter().map(|(name, value)| {
        let Placed { value, place } = scalar(value)?;
        Ok(Placed { value: format!("{}={value}", name.get_ref()), place })
    });
    pairs.collect()
}

/// As part of a command line, a layer is the flags that were typed.
impl Args for Layer {
    fn augment_args(command: Command) -> Command {
        // A switch takes `=false`, so that a flag can turn off what a file turns on.
        let negatable = |flag: Arg| {
            let flag = flag.num_args(0..=1).require_equals(true).value_parser(BoolishValueParser::new());
            flag.value_name("BOOL").hide_possible_values(true).hide_default_value(true)
        };
        let command = Settings::augment_args(command).args_override_self(true);
        let is_setting = |flag: &Arg| flag.get_help_heading().is_some();
        command.mut_args(|flag| if is_setting(&flag) && is_switch(&flag) { negatable(flag) } else { flag })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Layer {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let typed = Self::keys().filter(|key| matches.value_source(key) == Some(ValueSource::CommandLine));
        let assignments = typed.flat_map(|key| {
            let values = matches.get_raw(key).into_iter().flatten();
            values.map(move |value| Assignment { key, value: value.to_owned(), place: None })
        });
        Ok(Self(assignments.collect()).anchored())
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = self.clone().under(&Self::from_arg_matches(matches)?);
        Ok(())
    }
}
