//! The words with which a setting is declared: how its value is written, its default, and how it merges.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use clap::builder::{BoolishValueParser, EnumValueParser, OsStringValueParser, TypedValueParser};
use clap::{Arg, ArgAction, ValueEnum, ValueHint};

type Reader<T> = Arc<dyn Fn(&OsStr) -> Result<T, String> + Send + Sync>;

/// How one value is written. Its methods say how many of them a [`Setting`] holds.
pub struct Syntax<T> {
    /// What stands for the value in `--help`.
    placeholder: &'static str,
    read: Reader<T>,
    /// Adds what the flag needs beyond the usual. A parser that it sets must give the type of the setting's field.
    adjust_flag: fn(Arg) -> Arg,
}

/// A value that need not be UTF-8.
pub fn bytes<T: 'static>(placeholder: &'static str, read: fn(OsString) -> Result<T, String>) -> Syntax<T> {
    Syntax { placeholder, read: Arc::new(move |value| read(value.to_owned())), adjust_flag: |flag| flag }
}

/// A value that `read` makes from its text.
pub fn text<T>(
    placeholder: &'static str,
    read: impl Fn(&str) -> Result<T, String> + Send + Sync + 'static,
) -> Syntax<T> {
    let read = move |value: &OsStr| read(value.to_str().ok_or_else(|| format!("{value:?} is not valid"))?);
    Syntax { placeholder, read: Arc::new(read), adjust_flag: |flag| flag }
}

/// A value that [`FromStr`] makes from its text.
pub fn parsed<T: FromStr<Err: Display>>(placeholder: &'static str) -> Syntax<T> {
    text(placeholder, |value| value.parse().map_err(|error: T::Err| error.to_string()))
}

pub fn number<T>(placeholder: &'static str, range: RangeInclusive<T>) -> Syntax<T>
where
    T: TryFrom<i64> + PartialOrd + Display + Send + Sync + 'static,
{
    text(placeholder, move |value| {
        let number = value.parse::<i64>().map_err(|error| error.to_string())?;
        let within = T::try_from(number).ok().filter(|number| range.contains(number));
        within.ok_or_else(|| format!("{number} is not in {}..={}", range.start(), range.end()))
    })
}

pub fn path(placeholder: &'static str) -> Syntax<PathBuf> {
    let read = |value: OsString| if value.is_empty() { Err("the path is empty".to_owned()) } else { Ok(value.into()) };
    Syntax { adjust_flag: |flag| flag.value_hint(ValueHint::AnyPath), ..bytes(placeholder, read) }
}

/// A flag with no value, which is off by default. It also takes `=false`, to turn off what a file turns on.
pub fn switch() -> Setting<bool> {
    let adjust_flag = |flag| without_value(flag).value_parser(BoolishValueParser::new());
    Setting::new(Syntax { adjust_flag, ..text("BOOL", truth) }, false)
}

/// A [`switch`] for which off and unset mean different things.
pub fn optional_switch() -> Setting<Option<bool>> {
    let adjust_flag = |flag| without_value(flag).value_parser(BoolishValueParser::new().map(Some));
    Syntax { adjust_flag, ..text("BOOL", truth) }.optional()
}

fn without_value(flag: Arg) -> Arg {
    flag.num_args(0..=1).require_equals(true).default_missing_value("true").hide_possible_values(true)
}

/// Takes the words that clap takes after a switch.
fn truth(value: &str) -> Result<bool, String> {
    match value.to_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Ok(false),
        _ => Err("write true or false".to_owned()),
    }
}

/// A variant of an enum. `--help` lists the variants.
pub fn choice<T: ValueEnum + Send + Sync + 'static>(placeholder: &'static str, default: T) -> Setting<T> {
    let read = |value: &str| T::from_str(value, false).map_err(|_| format!("{value:?} is not valid here"));
    let syntax =
        Syntax { adjust_flag: |flag| flag.value_parser(EnumValueParser::<T>::new()), ..text(placeholder, read) };
    let shown_default = default.to_possible_value().map(|variant| variant.get_name().to_owned());
    Setting { shown_default, ..Setting::new(syntax, default) }
}

impl<T: 'static> Syntax<T> {
    /// The value may start with `-`, even as a word of its own after the flag.
    pub fn with_hyphens(self) -> Self {
        Self { adjust_flag: |flag| flag.allow_hyphen_values(true), ..self }
    }

    /// One value, with a default that `--help` shows.
    pub fn or(self, default: T) -> Setting<T>
    where
        T: Display,
    {
        Setting { shown_default: Some(default.to_string()), ..Setting::new(self, default) }
    }

    /// One value, or none.
    pub fn optional(self) -> Setting<Option<T>> {
        Setting::new(self.wrap(|read, value| read(value).map(Some)), None)
    }

    /// A list, with one item for each time that it is given.
    pub fn repeated(self) -> Setting<Vec<T>> {
        Setting::list(self.wrap(|read, value| Ok(vec![read(value)?])))
    }

    /// A list, whose items may also be given at once with commas between them.
    pub fn comma_separated(self) -> Setting<Vec<T>> {
        Setting::list(self.wrap(|read, value| {
            value.as_bytes().split(|byte| *byte == b',').map(|item| read(OsStr::from_bytes(item))).collect()
        }))
    }

    fn wrap<V: 'static>(self, outer: fn(&Reader<T>, &OsStr) -> Result<V, String>) -> Syntax<V> {
        let Self { placeholder, read, adjust_flag } = self;
        Syntax { placeholder, read: Arc::new(move |value| outer(&read, value)), adjust_flag }
    }
}

/// The declaration of a field of type `V`.
pub struct Setting<V> {
    syntax: Syntax<V>,
    default: V,
    shown_default: Option<String>,
    /// Joins a later value to an earlier one: a list grows, and anything else is replaced.
    join: fn(&mut V, V),
    rules: Rules,
}

/// What a layer must know of a setting, whatever its type.
#[derive(Clone, Copy, Default)]
pub struct Rules {
    pub(super) is_list: bool,
    pub(super) adds_up: bool,
    pub(super) is_of_one_job: bool,
    pub(super) rivals: &'static [&'static str],
}

impl<T> Setting<Vec<T>> {
    fn list(syntax: Syntax<Vec<T>>) -> Self {
        let rules = Rules { is_list: true, ..Rules::default() };
        Self { join: |list, later| list.extend(later), rules, ..Self::new(syntax, Vec::new()) }
    }

    /// A layer's list is added to that of the layers below. Without this it replaces theirs.
    pub fn adding_up(mut self) -> Self {
        self.rules.adds_up = true;
        self
    }
}

impl<V> Setting<V> {
    fn new(syntax: Syntax<V>, default: V) -> Self {
        Self { syntax, default, shown_default: None, join: |value, later| *value = later, rules: Rules::default() }
    }

    /// The setting describes one job, so no variable or config file gives it. Its flag is refused the second time,
    /// because the last of two `--array` flags would drop work in silence.
    pub fn of_one_job(mut self) -> Self {
        self.rules.is_of_one_job = true;
        self
    }

    /// A layer that gives this setting sets aside what lower layers say about `rivals`, and the other way round.
    pub fn ruling_out(mut self, rivals: &'static [&'static str]) -> Self {
        self.rules.rivals = rivals;
        self
    }

    pub(super) fn rules(&self) -> Rules {
        self.rules
    }

    pub(super) fn read(&self, value: &OsStr) -> Result<V, String> {
        (self.syntax.read)(value)
    }

    /// Takes in one more value from the same source.
    pub(super) fn add(&self, given: &mut Option<V>, later: V) {
        match given {
            Some(earlier) => (self.join)(earlier, later),
            None => *given = Some(later),
        }
    }
}

impl<V: Clone + Send + Sync + 'static> Setting<V> {
    #[doc(hidden)]
    pub fn merge(&self, lower: &mut Option<V>, upper: &Option<V>) {
        match upper.clone() {
            Some(upper) if self.rules.adds_up => self.add(lower, upper),
            Some(upper) => *lower = Some(upper),
            None => {}
        }
    }

    #[doc(hidden)]
    pub fn resolve(&self, given: &Option<V>) -> V {
        given.as_ref().unwrap_or(&self.default).clone()
    }

    /// The flag for `key`. clap gives its values as `V`s.
    pub(super) fn flag(&self, key: &'static str) -> Arg {
        let read = self.syntax.read.clone();
        let mut flag = Arg::new(key)
            .long(key.replace('_', "-"))
            .value_name(self.syntax.placeholder)
            .value_parser(OsStringValueParser::new().try_map(move |value| read(&value)));
        if let Some(default) = &self.shown_default {
            flag = flag.default_value(default.clone());
        }
        if self.rules.is_list {
            flag = flag.action(ArgAction::Append);
        } else if !self.rules.is_of_one_job {
            // The last of a repeated flag counts, as after a shell's alias.
            flag = flag.overrides_with(key);
        }
        (self.syntax.adjust_flag)(flag)
    }
}
