//! Spark's settings.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::str::FromStr;

/// Values can be secrets, so it has no `Debug`.
#[derive(Clone, Default)]
pub struct Properties(pub BTreeMap<String, String>);

impl Properties {
    /// An empty value counts as none.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub fn set(&mut self, key: &str, value: impl Into<String>) {
        self.0.insert(key.to_owned(), value.into());
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>, String> {
        self.read(key, "true or false", |text| text.to_lowercase().parse().ok())
    }

    pub(super) fn number<T: FromStr>(&self, key: &str) -> Result<Option<T>, String> {
        self.read(key, "a number", |text| text.parse().ok())
    }

    /// In bytes. As in Spark, a bare number is MiB.
    pub(super) fn size(&self, key: &str) -> Result<Option<u64>, String> {
        self.read(key, "a size such as 512m or 2g", |text| {
            let text = text.to_lowercase();
            let (digits, unit) = text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
            let power = match unit {
                "b" => 0,
                "k" | "kb" => 1,
                "" | "m" | "mb" => 2,
                "g" | "gb" => 3,
                "t" | "tb" => 4,
                _ => return None,
            };
            digits.parse::<u64>().ok()?.checked_mul(1024_u64.pow(power))
        })
    }

    /// The rest of each key that starts so, with its value.
    pub(super) fn below(&self, prefix: &str) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?, value.as_str())))
    }

    /// The text of a properties file, in ASCII.
    pub(super) fn to_file(&self) -> String {
        self.0.iter().map(|(key, value)| format!("{}={}\n", escaped(key), escaped(value))).collect()
    }

    fn read<T>(&self, key: &str, form: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>, String> {
        self.get(key).map(|text| parse(text).ok_or_else(|| format!("{key} is {text:?}: write {form}"))).transpose()
    }
}

fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for unit in text.encode_utf16() {
        match u8::try_from(unit).ok().filter(|byte| byte.is_ascii_graphic() && !b"\\=:#!".contains(byte)) {
            Some(byte) => escaped.push(byte.into()),
            None => _ = write!(escaped, "\\u{unit:04x}"),
        }
    }
    escaped
}
