//! Hearth's own queue file.

use std::fmt::Display;
use std::time::Duration;

use hearth_common::model::quantity::Quantity;
use hearth_common::model::resources::{ResourceKind, is_resource_name};
use hearth_common::model::user::AccessList;
use hearth_common::text::closest;
use hearth_common::units::{Size, Span};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::draft::{self, Draft, Problem, quoted, shortened};
use super::resource_names;
use crate::scheduler::{Limit, Limits, PreemptAfter, ROOT_PATH};

const QUEUE_KEYS: [&str; 14] = [
    "weight",
    "policy",
    "min",
    "max",
    "max_running_apps",
    "max_driver_share",
    "max_per_user",
    "max_running_apps_per_user",
    "submit",
    "admin",
    "preempt_after",
    "preemptible",
    "closed",
    "queues",
];
const TOP_KEYS: [&str; 11] = [
    "policy",
    "max",
    "max_running_apps",
    "max_driver_share",
    "max_per_user",
    "max_running_apps_per_user",
    "submit",
    "admin",
    "preempt_after",
    "preemptible",
    "queues",
];

type Value<'a> = Spanned<DeValue<'a>>;

pub(super) fn read(text: &str, draft: &mut Draft) -> Result<(), Problem> {
    let file =
        DeTable::parse(text).map_err(|error| Problem::new(error.span().unwrap_or_default().start, error.message()))?;
    read_queue(ROOT_PATH, file.get_ref(), draft)?;
    let default_policy = draft.rules(ROOT_PATH).policy.take();
    draft.settle_policies(default_policy);
    Ok(())
}

fn read_queue(path: &str, table: &DeTable, draft: &mut Draft) -> Result<(), Problem> {
    let known: &[&str] = if path == ROOT_PATH { &TOP_KEYS } else { &QUEUE_KEYS };
    for (key, value) in table {
        let (at, key) = (key.span().start, key.get_ref().as_ref());
        if !known.contains(&key) {
            return Err(Problem::new(at, unknown_key(path, key, value, known)));
        }
        let invalid = |fix: String| Problem::new(at, format!("`{key}`: {fix}"));
        match key {
            "weight" => draft.rules(path).weight = draft::weight(number(value)).map_err(invalid)?,
            "policy" => {
                draft.rules(path).policy = Some(parse_text(value, "\"fair\", \"drf\" or \"fifo\"").map_err(invalid)?);
            }
            "min" => draft.rules(path).min = limits(key, value, draft)?,
            "max" => draft.rules(path).max = limits(key, value, draft)?,
            "max_running_apps" => {
                draft.rules(path).max_running_apps = Some(whole_number(value, "10").map_err(invalid)?)
            }
            "max_driver_share" => draft.rules(path).max_driver_share = Some(share(value).map_err(invalid)?),
            "max_per_user" => draft.rules(path).per_user.max = limits(key, value, draft)?,
            "max_running_apps_per_user" => {
                draft.rules(path).per_user.max_running_apps = Some(whole_number(value, "10").map_err(invalid)?)
            }
            "submit" => draft.rules(path).submit = Some(access_list(value).map_err(invalid)?),
            "admin" => draft.rules(path).admin = access_list(value).map_err(invalid)?,
            "preempt_after" => {
                draft.rules(path).preempt_after = PreemptAfter::both(Some(wait(value).map_err(invalid)?))
            }
            "preemptible" => draft.rules(path).preemptible = switch(value).map_err(invalid)?,
            "closed" => draft.rules(path).closed = switch(value).map_err(invalid)?,
            _ => read_children(path, value, draft)?,
        }
    }
    Ok(())
}

fn read_children(parent: &str, queues: &Value, draft: &mut Draft) -> Result<(), Problem> {
    let no_table = |value: &Value| {
        Problem::new(value.span().start, format!("each queue is a table: write {}", header(parent, "NAME")))
    };
    for (name, queue) in queues.get_ref().as_table().ok_or_else(|| no_table(queues))? {
        let table = queue.get_ref().as_table().ok_or_else(|| no_table(queue))?;
        if parent == ROOT_PATH && name.get_ref() == "root" {
            let problem = "\"root\" cannot name a queue: the file itself is the root, so move what it holds up a level";
            return Err(Problem::new(name.span().start, problem));
        }
        let path = draft.add(parent, name.get_ref(), name.span().start)?;
        read_queue(&path, table, draft)?;
    }
    Ok(())
}

fn header(parent: &str, name: &str) -> String {
    let names: Vec<&str> = parent.split_terminator('.').chain([name]).collect();
    format!("[queues.{}]", names.join(".queues."))
}

fn unknown_key(path: &str, key: &str, value: &Value, known: &[&str]) -> String {
    let key = shortened(key);
    let fix = if QUEUE_KEYS.contains(&key.as_str()) {
        format!("it belongs under a queue, such as {}", header(path, "NAME"))
    } else if let Some(meant) = closest(&key, known.iter().copied()) {
        format!("did you mean `{meant}`?")
    } else if value.get_ref().is_table() {
        format!("for a queue, write {}", header(path, &key))
    } else {
        format!("the keys here are {}", known.join(", "))
    };
    format!("unknown key `{key}`: {fix}")
}

fn limits(key: &str, value: &Value, draft: &mut Draft) -> Result<Limits, Problem> {
    let example = || format!("`{key}`: write a table, such as {key} = {{ cores = 8, memory = \"50%\" }}");
    let table = value.get_ref().as_table().ok_or_else(|| Problem::new(value.span().start, example()))?;
    let mut limits = Limits::default();
    for (name, value) in table {
        let invalid = |fix| Problem::new(name.span().start, format!("`{key}.{}`: {fix}", shortened(name.get_ref())));
        let kind = resource(name.get_ref()).map_err(invalid)?;
        if let Some(meant) = resource_names::meant_by(name.get_ref()).filter(|meant| *meant != kind) {
            draft.warn(name.span().start, resource_names::warning(name.get_ref(), &meant.to_string()));
        }
        let limit = match (value.get_ref().as_str().and_then(|text| text.trim().strip_suffix('%')), &kind) {
            (Some(percent), _) => draft::percent(percent),
            (None, ResourceKind::Memory) => {
                parse_text(value, "\"256g\" or \"50%\"").map(|Size(bytes)| Limit::Amount(bytes))
            }
            (None, ResourceKind::Named(_)) => number(value)
                .ok_or_else(|| "write a number, such as 2 or 0.5, or a percentage such as \"50%\"".to_owned())
                .and_then(Quantity::try_from)
                .map(|amount| Limit::Amount(amount.thousandths())),
            (None, ResourceKind::Cores) => {
                whole_number(value, "8, or a percentage such as \"50%\"").map(|count| Limit::Amount(count.into()))
            }
        };
        limits.0.insert(kind, limit.map_err(invalid)?);
    }
    Ok(limits)
}

fn resource(name: &str) -> Result<ResourceKind, String> {
    match (name, resource_names::meant_by(name)) {
        ("cores", _) => Ok(ResourceKind::Cores),
        ("memory", _) => Ok(ResourceKind::Memory),
        (_, Some(meant @ (ResourceKind::Cores | ResourceKind::Memory))) => Err(format!("did you mean `{meant}`?")),
        _ if is_resource_name(name) => Ok(ResourceKind::Named(name.to_owned())),
        _ => Err("write cores, memory, or the name of a resource such as gpu".to_owned()),
    }
}

fn access_list(value: &Value) -> Result<AccessList, String> {
    let example =
        || "write a list of users and groups, such as [\"loader\", \"@data\"], or [\"*\"] for everybody".to_owned();
    let mut list = AccessList::default();
    for entry in value.get_ref().as_array().ok_or_else(example)? {
        let entry = entry.get_ref().as_str().ok_or_else(example)?.trim();
        let parse = |name: &str| name.parse().map_err(|error| format!("{} is {error}", quoted(entry)));
        if entry == "*" {
            list.everybody = true;
        } else if let Some(group) = entry.strip_prefix('@') {
            list.groups.insert(parse(group)?);
        } else {
            list.users.insert(parse(entry)?);
        }
    }
    draft::bounded(list)
}

fn share(value: &Value) -> Result<f64, String> {
    let percent = value.get_ref().as_str().and_then(|text| text.trim().strip_suffix('%')?.trim().parse::<f64>().ok());
    let share = percent.map(|percent| percent / 100.0).or_else(|| number(value));
    share
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or_else(|| "write a part from 0 to 1, such as 0.5 or \"50%\"".to_owned())
}

fn switch(value: &Value) -> Result<bool, String> {
    value.get_ref().as_bool().ok_or_else(|| "write true or false".to_owned())
}

fn wait(value: &Value) -> Result<Duration, String> {
    if value.get_ref().as_str().is_some_and(|text| text.trim().eq_ignore_ascii_case("never")) {
        return Ok(Duration::MAX);
    }
    parse_text(value, "\"30s\" or \"never\"").map(|Span(wait)| wait)
}

/// Also a number in quotes.
fn number(value: &Value) -> Option<f64> {
    match value.get_ref() {
        DeValue::Integer(integer) => {
            i64::from_str_radix(integer.as_str(), integer.radix()).ok().map(|whole| whole as f64)
        }
        DeValue::Float(float) => float.as_str().parse().ok(),
        DeValue::String(text) => text.trim().parse().ok(),
        _ => None,
    }
}

fn whole_number(value: &Value, example: &str) -> Result<u32, String> {
    let whole = number(value).filter(|number| number.fract() == 0.0 && (0.0..=f64::from(u32::MAX)).contains(number));
    whole.map(|number| number as u32).ok_or_else(|| format!("write a whole number, such as {example}"))
}

/// A bare number goes to the parser too, which refuses it with an example unless it is 0.
fn parse_text<T: std::str::FromStr<Err: Display>>(value: &Value, example: &str) -> Result<T, String> {
    let text = match value.get_ref() {
        DeValue::String(text) => text.trim(),
        DeValue::Integer(integer) => integer.as_str(),
        _ => return Err(format!("write {example}")),
    };
    if shortened(text) != text {
        return Err(format!("{} is too long: write {example}", quoted(text)));
    }
    text.to_lowercase().parse().map_err(|error: T::Err| error.to_string())
}
