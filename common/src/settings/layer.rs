//! The settings that one source gives, and how those of several sources merge.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::{env, iter};

use clap::{ArgMatches, Args, Command, FromArgMatches};
use toml::Value;

use super::Settings;
use super::setting::Rules;
use crate::home::config::Config;
use crate::text::closest;

const MAX_VALUES: usize = 10_000;

/// The bytes of a job file that hold a value. `None` for a value from any other source.
pub type Place = Option<Range<usize>>;

/// Why a layer refuses a key or its value.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("unknown key `{key}`: {advice}")]
    UnknownKey { key: String, advice: String },
    #[error("`{key}`: {cause}")]
    BadValue { key: String, cause: String },
    #[error("`{0}` belongs to one job")]
    OfOneJob(String),
    #[error("there are more than {MAX_VALUES} settings")]
    TooMany,
}

#[derive(Debug, thiserror::Error)]
#[error("{location}: {problem}")]
pub struct SourceError {
    /// A variable, or a section of the config file.
    pub location: String,
    pub problem: Problem,
}

/// What one source says about the settings `S`, or several sources once they are merged. As part of a command line,
/// it is the flags that were typed.
#[derive(Clone, Debug)]
pub struct Layer<S: Settings> {
    given: S::Given,
    /// The key and the place of each value, in the order of reading.
    places: Vec<(&'static str, Place)>,
    /// Each value as it was written, from which another process can build the same layer.
    texts: Vec<(&'static str, OsString)>,
}

impl<S: Settings> Default for Layer<S> {
    fn default() -> Self {
        Self { given: S::Given::default(), places: Vec::new(), texts: Vec::new() }
    }
}

impl<S: Settings> Layer<S> {
    pub fn keys() -> impl Iterator<Item = &'static str> {
        Self::rules().into_iter().map(|(key, _)| key)
    }

    pub fn is_list(key: &str) -> bool {
        Self::rules().iter().any(|(known, rules)| *known == key && rules.is_list)
    }

    fn rules() -> Vec<(&'static str, Rules)> {
        S::fields(&mut S::Given::default()).iter().map(|field| (field.key(), field.rules())).collect()
    }

    /// What lies beneath the flags of `hearth COMMAND`: the config file's `[COMMAND]`, with this process's
    /// `HEARTH_COMMAND_*` variables on top.
    pub fn beneath_flags(command: &str, config: &Config) -> Result<Self, SourceError> {
        let variables = Self::from_variables(command, |name| env::var_os(name))?;
        Ok(Self::from_config(command, config)?.under(&variables))
    }

    /// An empty variable counts as unset.
    pub(super) fn from_variables(
        command: &str,
        variable: impl Fn(&str) -> Option<OsString>,
    ) -> Result<Self, SourceError> {
        let mut layer = Self::default();
        for (key, _) in Self::rules().into_iter().filter(|(_, rules)| !rules.is_of_one_job) {
            let name = format!("HEARTH_{command}_{key}").to_uppercase();
            if let Some(value) = variable(&name).filter(|value| !value.is_empty()) {
                layer.set(command, key, &value, None).map_err(|problem| SourceError { location: name, problem })?;
            }
        }
        Ok(layer)
    }

    pub(super) fn from_config(command: &str, config: &Config) -> Result<Self, SourceError> {
        let mut layer = Self::default();
        for (key, value) in &config.section(command) {
            let read = layer.read_config_key(command, key, value);
            read.map_err(|problem| SourceError { location: config.location(command), problem })?;
        }
        Ok(layer)
    }

    fn read_config_key(&mut self, command: &str, key: &str, value: &Value) -> Result<(), Problem> {
        let known = Self::rules().into_iter().find(|(known, _)| *known == key);
        let (_, rules) = known.ok_or_else(|| Self::unknown(command, key))?;
        if rules.is_of_one_job {
            return Err(Problem::OfOneJob(key.to_owned()));
        }
        let texts = as_texts(value, rules.is_list);
        for text in texts.map_err(|cause| Problem::BadValue { key: key.to_owned(), cause: cause.to_owned() })? {
            self.set(command, key, text.as_ref(), None)?;
        }
        Ok(())
    }

    /// Gives `key` the value that would follow its flag in `hearth COMMAND`. A list gains one more item.
    pub fn set(&mut self, command: &str, key: &str, value: &OsStr, place: Place) -> Result<(), Problem> {
        if self.places.len() >= MAX_VALUES {
            return Err(Problem::TooMany);
        }
        let field = S::fields(&mut self.given).into_iter().find(|field| field.key() == key);
        let mut field = field.ok_or_else(|| Self::unknown(command, key))?;
        field.read(value).map_err(|cause| Problem::BadValue { key: key.to_owned(), cause })?;
        self.places.push((field.key(), place));
        self.texts.push((field.key(), value.to_owned()));
        Ok(())
    }

    fn unknown(command: &str, key: &str) -> Problem {
        let advice = match closest(key, Self::keys()) {
            Some(known) => format!("did you mean `{known}`?"),
            None => format!("`hearth {command} --help` lists the settings"),
        };
        Problem::UnknownKey { key: key.to_owned(), advice }
    }

    /// This layer, with `upper` on top of it.
    pub fn under(mut self, upper: &Self) -> Self {
        if upper.places.is_empty() {
            return self;
        }
        let mut set_aside = Vec::new();
        for (key, rules) in Self::rules() {
            let is_given = upper.first_of(&[key]).is_some();
            if is_given {
                set_aside.extend(rules.rivals);
            }
            let is_replaced = is_given && !rules.adds_up;
            if is_replaced || upper.first_of(rules.rivals).is_some() {
                set_aside.push(key);
            }
        }
        for mut field in S::fields(&mut self.given) {
            if set_aside.contains(&field.key()) {
                field.clear();
            }
        }
        self.places.retain(|(key, _)| !set_aside.contains(key));
        self.places.extend_from_slice(&upper.places);
        self.texts.retain(|(key, _)| !set_aside.contains(key));
        self.texts.extend_from_slice(&upper.texts);
        S::merge(&mut self.given, &upper.given);
        self
    }

    /// The settings, with the default for each that no source gave.
    pub fn resolve(&self) -> S {
        S::with_defaults(&self.given)
    }

    /// For changing values that were given. A value that is added or removed here would be out of step with its place.
    pub fn given_mut(&mut self) -> &mut S::Given {
        &mut self.given
    }

    /// Which of `keys` was given first, if any was.
    pub fn first_of(&self, keys: &[&str]) -> Option<&'static str> {
        self.places.iter().map(|(key, _)| *key).find(|key| keys.contains(key))
    }

    /// Two settings that rule each other out, and that one source gave together.
    pub fn rivals(&self) -> Option<(&'static str, &'static str)> {
        Self::rules().iter().find_map(|(key, rules)| self.first_of(&[key]).zip(self.first_of(rules.rivals)))
    }

    /// What to [`set`](Self::set), in order, for a layer like this one.
    pub fn texts(&self) -> &[(&'static str, OsString)] {
        &self.texts
    }

    /// Where each value of `key` was written, in order.
    pub fn places(&self, key: &str) -> impl Iterator<Item = &Place> {
        self.places.iter().filter(move |(given, _)| *given == key).map(|(_, place)| place)
    }
}

/// A value of the config file, as it would be typed after its flag once or, for a list, many times. The entries of a
/// table stand for `NAME=VALUE`.
fn as_texts(value: &Value, is_list: bool) -> Result<Vec<String>, &'static str> {
    match value {
        Value::Array(items) if is_list => items.iter().map(as_text).collect(),
        Value::Table(entries) if is_list => {
            entries.iter().map(|(name, value)| Ok(format!("{name}={}", as_text(value)?))).collect()
        }
        single => Ok(vec![as_text(single)?]),
    }
}

fn as_text(value: &Value) -> Result<String, &'static str> {
    match value {
        Value::String(text) if text.contains('\0') => Err("a value cannot hold a NUL byte"),
        Value::String(text) => Ok(text.clone()),
        Value::Datetime(time) => Ok(time.to_string()),
        Value::Array(_) | Value::Table(_) => Err("it takes a single value"),
        Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => Ok(value.to_string()),
    }
}

impl<S: Settings> Args for Layer<S> {
    fn augment_args(command: Command) -> Command {
        command.args(S::fields(&mut S::Given::default()).iter().map(|field| field.flag()))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<S: Settings> FromArgMatches for Layer<S> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut layer = Self::default();
        for mut field in S::fields(&mut layer.given) {
            let count = field.read_flag(matches);
            layer.places.extend(iter::repeat_n((field.key(), None), count));
            let typed = matches.get_raw(field.key()).into_iter().flatten().take(count);
            layer.texts.extend(typed.map(|value| (field.key(), value.to_owned())));
        }
        Ok(layer)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = std::mem::take(self).under(&Self::from_arg_matches(matches)?);
        Ok(())
    }
}
