//! A job's `options` in JSON, as the flags that they stand for. Which there are is the client crate's business.

use hearth_common::text::OsText;
use serde::Deserialize;
use serde_json::{Map, Value};

#[derive(Default, Deserialize)]
#[serde(try_from = "Map<String, Value>")]
pub(super) struct Flags(pub Vec<(String, OsText)>);

impl TryFrom<Map<String, Value>> for Flags {
    type Error = String;

    /// A list repeats the flag, and so does an object, with `NAME=VALUE` or `NAME=VALUE,VALUE` for each entry.
    fn try_from(options: Map<String, Value>) -> Result<Self, String> {
        let mut flags = Vec::new();
        for (key, value) in options {
            let texts = match &value {
                Value::Object(entries) => {
                    entries.iter().map(|(name, value)| Some(format!("{name}={}", texts(value)?.join(",")))).collect()
                }
                other => texts(other),
            };
            let texts = texts.ok_or_else(|| {
                format!("option `{key}` takes text, numbers or booleans, or a list or an object of them")
            })?;
            flags.extend(texts.into_iter().map(|text| (key.clone(), OsText::from(text))));
        }
        Ok(Self(flags))
    }
}

fn texts(value: &Value) -> Option<Vec<String>> {
    let text = |value: &Value| match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    };
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(text).collect()
}
