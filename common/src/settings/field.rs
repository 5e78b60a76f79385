//! One field of a struct of settings, seen without its type, so that a layer can find it by its key.

use std::ffi::OsStr;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches};

use super::setting::{Rules, Setting};

/// What a field is called, and what `--help` says about it.
pub struct Label {
    pub key: &'static str,
    pub help: &'static str,
    /// Empty for a flag that is listed under `Options`.
    pub heading: &'static str,
}

pub trait Field {
    fn key(&self) -> &'static str;

    fn rules(&self) -> Rules;

    fn flag(&self) -> Arg;

    /// Takes in a value, as it would be written after the flag.
    fn read(&mut self, value: &OsStr) -> Result<(), String>;

    /// Takes in the values that were typed after the flag, and says how many there were.
    fn read_flag(&mut self, matches: &ArgMatches) -> usize;

    fn clear(&mut self);
}

struct Typed<'a, V> {
    label: Label,
    setting: &'a Setting<V>,
    given: &'a mut Option<V>,
}

impl<V: Clone + Send + Sync + 'static> Setting<V> {
    #[doc(hidden)]
    pub fn field<'a>(&'a self, label: Label, given: &'a mut Option<V>) -> Box<dyn Field + 'a> {
        Box::new(Typed { label, setting: self, given })
    }
}

impl<V: Clone + Send + Sync + 'static> Field for Typed<'_, V> {
    fn key(&self) -> &'static str {
        self.label.key
    }

    fn rules(&self) -> Rules {
        self.setting.rules()
    }

    fn flag(&self) -> Arg {
        let Label { key, help, heading } = self.label;
        let flag = self.setting.flag(key).help(help.trim());
        if heading.is_empty() { flag } else { flag.help_heading(heading) }
    }

    fn read(&mut self, value: &OsStr) -> Result<(), String> {
        self.setting.add(self.given, self.setting.read(value)?);
        Ok(())
    }

    fn read_flag(&mut self, matches: &ArgMatches) -> usize {
        // clap knows the default only to show it. Taken as typed, it would beat the lower layers.
        if matches.value_source(self.label.key) != Some(ValueSource::CommandLine) {
            return 0;
        }
        let mut count = 0;
        for value in matches.get_many::<V>(self.label.key).into_iter().flatten() {
            self.setting.add(self.given, value.clone());
            count += 1;
        }
        count
    }

    fn clear(&mut self) {
        *self.given = None;
    }
}
