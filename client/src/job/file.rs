//! Reads the TOML of a job file, and keeps the place of each value that a later check may object to.

use std::fmt::Display;

use hearth_common::model::item::field_name;
use hearth_common::units::{Size, Span};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::layer::Layer;
use super::mistake::{Mistake, Mistakes, Placed};
use super::step::{Run, Source, Step};
use super::{grid, values};
use crate::plan::{Axis, Items};

pub(super) const MAX_BYTES: u64 = 16 << 20;

const SOURCES: [&str; 7] = ["input", "each", "each_line", "each_row", "after_each", "from", "shuffle"];
pub(super) const STEP_KEYS: [&str; 30] = [
    "run",
    "shell",
    "input",
    "each",
    "each_line",
    "each_row",
    "after_each",
    "from",
    "shuffle",
    "split",
    "header",
    "record",
    "unpack",
    "partitions",
    "combine",
    "after",
    "output",
    "cache",
    "barrier",
    "prefer",
    "cores",
    "memory",
    "resources",
    "require",
    "per_node",
    "retries",
    "timeout",
    "signal",
    "env",
    "weight",
];
/// What other tools, and Hearth's own flags, call a step's keys.
const OTHER_WORDS: [(&str, &[&str]); 8] = [
    ("run", &["command", "cmd", "script"]),
    ("after", &["needs", "depends", "depends_on", "deps"]),
    ("each", &["array", "items", "grid", "matrix"]),
    ("cores", &["task_cores", "cpus"]),
    ("memory", &["task_memory"]),
    ("timeout", &["task_timeout", "time_limit"]),
    ("resources", &["gpu", "gpus"]),
    ("require", &["label", "labels", "constraint", "constraints"]),
];

type Value<'a> = Spanned<DeValue<'a>>;

pub(super) fn read(text: &str) -> Result<(Layer, Vec<Step>), Mistakes> {
    let mut mistakes = Mistakes::default();
    let (mut settings, mut steps) = (Layer::default(), Vec::new());
    let Some(top) = mistakes.keep(parse(text)) else { return Err(mistakes) };
    for (key, value) in entries(&top) {
        if mistakes.is_full() {
            break;
        }
        let read = match key.value {
            "steps" => read_steps(value, &mut steps, &mut mistakes),
            known if Layer::keys().any(|key| key == known) => read_setting(&mut settings, known, value),
            unknown => Err(unknown_top_key(unknown)),
        };
        mistakes.keep(read.map_err(|mistake| mistake.at(&key.place)));
    }
    if mistakes.is_empty() { Ok((settings, steps)) } else { Err(mistakes) }
}

fn read_setting(settings: &mut Layer, key: &str, value: &Value<'_>) -> Result<(), Mistake> {
    let values = match key {
        "require" => requirements(value)?,
        _ if Layer::is_list(key) => several(value)?,
        _ => vec![scalar(value)?],
    };
    for Placed { value, place } in values {
        settings.set(key, value.as_ref(), place)?;
    }
    Ok(())
}

fn parse(text: &str) -> Result<DeTable<'_>, Mistake> {
    if text.len() as u64 > MAX_BYTES {
        return Err(Mistake::new(format!("the job is larger than the limit of {}", Size(MAX_BYTES))));
    }
    DeTable::parse(text).map(Spanned::into_inner).map_err(|error| {
        let mistake = Mistake::new(error.message()).at(&error.span());
        let rest = error.span().and_then(|span| text.get(span.start..)).unwrap_or_default();
        if rest.starts_with(['“', '”', '‘', '’']) {
            mistake.fix("use straight quotes")
        } else if text.contains('\r') && !text.contains('\n') {
            mistake.fix("save the file with Unix or Windows line ends")
        } else if rest.lines().next().is_some_and(|line| line.contains('\u{a0}')) {
            mistake.fix("this line has a no-break space: type an ordinary one")
        } else if error.message().contains("escape") {
            mistake.fix("write a backslash twice, or put the text in 'single quotes'")
        } else {
            mistake
        }
    })
}

/// A table's keys and values, in the order of the file.
fn entries<'t, 'a>(table: &'t DeTable<'a>) -> Vec<(Placed<&'t str>, &'t Value<'a>)> {
    let mut entries: Vec<_> = table.iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    entries
        .into_iter()
        .map(|(key, value)| (Placed { value: &**key.get_ref(), place: Some(key.span()) }, value))
        .collect()
}

fn unknown_top_key(key: &str) -> Mistake {
    let setting = format!("task_{key}");
    let fix = if Layer::keys().any(|known| known == setting) {
        format!("at the top of the file, write `{setting}`")
    } else if STEP_KEYS.contains(&key) && key != "resources" {
        "it belongs to a step, under [steps.NAME]".to_owned()
    } else {
        let mistake = Mistake::unknown("key", key, Layer::keys().chain(["steps"]));
        return mistake.fix("the top of the file takes the flags of `hearth submit`, and steps go under [steps.NAME]");
    };
    Mistake::new(format!("unknown key `{key}`")).fix(fix)
}

fn unknown_step_key(key: &str) -> Mistake {
    let fix = match OTHER_WORDS.iter().find(|(_, others)| others.contains(&key)) {
        Some((ours, _)) => format!("did you mean `{ours}`?"),
        None if key != "resource" && Layer::keys().any(|setting| setting == key) => {
            "it applies to the whole job, so move it above the first step".to_owned()
        }
        None => return Mistake::unknown("key", key, STEP_KEYS).fix(format!("a step takes {}", STEP_KEYS.join(", "))),
    };
    Mistake::new(format!("unknown key `{key}`")).fix(fix)
}

fn table<'t, 'a>(value: &'t Value<'a>) -> Result<&'t DeTable<'a>, Mistake> {
    let mistake = || Mistake::new("a step is a table with a name").fix("start each with [steps.NAME]");
    value.get_ref().as_table().ok_or_else(mistake)
}

fn read_steps(value: &Value<'_>, steps: &mut Vec<Step>, mistakes: &mut Mistakes) -> Result<(), Mistake> {
    for (name, value) in entries(table(value)?) {
        let name = Placed { value: name.value.to_owned(), place: name.place };
        if let Some(keys) = mistakes.keep(table(value).map_err(|mistake| mistake.at(&name.place))) {
            steps.push(read_step(name, keys, mistakes));
        }
    }
    Ok(())
}

fn read_step(name: Placed<String>, keys: &DeTable<'_>, mistakes: &mut Mistakes) -> Step {
    let no_command = Placed { value: Run::Arguments(Vec::new()), place: name.place.clone() };
    let mut step = Step::new(name, no_command);
    let mut source = None;
    for (key, value) in entries(keys) {
        if mistakes.is_full() {
            break;
        }
        let earlier_source = if SOURCES.contains(&key.value) { source.replace(key.value) } else { None };
        let read = match earlier_source {
            Some(first) => Err(Mistake::new(format!("a step has one source, and this one has `{first}` already"))
                .fix("make two steps, or use `after` to wait for a step without reading it")),
            None => read_key(&mut step, key.value, value),
        };
        mistakes.keep(read.map_err(|mistake| mistake.at(&key.place)));
    }
    step
}

fn read_key(step: &mut Step, key: &str, value: &Value<'_>) -> Result<(), Mistake> {
    let path = || parsed(key, scalar(value)?, str::parse);
    match key {
        "run" => step.run = command(value)?,
        "input" => step.source = Source::Input(list(value)?),
        "each" => step.source = Source::Each(items(value)?),
        "each_line" => step.source = Source::EachLine(path()?),
        "each_row" => step.source = Source::EachRow(path()?),
        "after_each" => step.source = Source::AfterEach(scalar(value)?),
        "from" => {
            let parent = scalar(value).map_err(|mistake| mistake.fix("`shuffle` can read several steps"))?;
            step.source = Source::From(parent);
        }
        "shuffle" => step.source = Source::Shuffle(list(value)?),
        "split" => step.split = Some(parsed(key, scalar(value)?, |text| text.parse().map(|Size(bytes)| bytes))?),
        "shell" => {
            let words = list(value)?.into_iter().map(|word| word.value).collect();
            step.shell = Some(Placed { value: words, place: Some(value.span()) });
        }
        "header" => step.header = Some(parsed(key, scalar(value)?, values::header)?),
        "record" => step.record = Some(scalar(value)?),
        "unpack" => step.unpack = Some(Placed { value: switch(key, value)?, place: Some(value.span()) }),
        "partitions" => step.partitions = Some(parsed(key, scalar(value)?, values::at_least_one)?),
        "combine" => step.combine = Some(command(value)?),
        "after" => step.after = list(value)?,
        "output" => step.output = Some(path()?),
        "cache" => step.cache = switch(key, value)?,
        "barrier" => step.barrier = switch(key, value)?,
        "prefer" => step.prefer = list(value)?.into_iter().map(|node| node.value).collect(),
        "cores" => step.cores = Some(parsed(key, scalar(value)?, values::at_least_one)?),
        "memory" => step.memory = Some(parsed(key, scalar(value)?, str::parse::<Size>)?.value.0),
        "resources" => {
            for pair in several(value)? {
                let (name, amount) = parsed(key, pair, values::resource)?.value;
                step.resources.insert(name, amount.to_f64());
            }
        }
        "require" => {
            for requirement in requirements(value)? {
                let (label, values) = parsed(key, requirement, values::requirement)?.value;
                step.constraints.require.insert(label, values);
            }
        }
        "per_node" => step.constraints.per_node = Some(parsed(key, scalar(value)?, values::at_least_one)?.value),
        "retries" => step.retries = Some(parsed(key, scalar(value)?, values::whole)?.value),
        "timeout" => step.timeout = Some(parsed(key, scalar(value)?, str::parse::<Span>)?.value.0),
        "env" => {
            let pairs = several(value)?.into_iter().map(|pair| parsed(key, pair, |text| values::variable(text.into())));
            step.env = pairs.collect::<Result<_, _>>()?;
        }
        "signal" => step.signal = Some(parsed(key, scalar(value)?, str::parse)?.value),
        "weight" => step.weight = parsed(key, scalar(value)?, values::positive)?.value,
        unknown => return Err(unknown_step_key(unknown)),
    }
    Ok(())
}

fn parsed<T, E: Display>(
    key: &str,
    Placed { value, place }: Placed<String>,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<Placed<T>, Mistake> {
    let value =
        parse(&value).map_err(|cause| Mistake::new(format!("bad `{key}`")).fix(cause.to_string()).at(&place))?;
    Ok(Placed { value, place })
}

fn switch(key: &str, value: &Value<'_>) -> Result<bool, Mistake> {
    Ok(parsed(key, scalar(value)?, |text| text.parse().map_err(|_| "write true or false"))?.value)
}

fn command(value: &Value<'_>) -> Result<Placed<Run>, Mistake> {
    let run = match value.get_ref() {
        DeValue::Array(_) => Run::Arguments(list(value)?.into_iter().map(|argument| argument.value.into()).collect()),
        _ => Run::Shell(scalar(value)?.value),
    };
    Ok(Placed { value: run, place: Some(value.span()) })
}

fn items(value: &Value<'_>) -> Result<Items, Mistake> {
    match value.get_ref() {
        DeValue::Array(_) => Ok(Items::List(list(value)?.into_iter().map(|item| item.value.into()).collect())),
        DeValue::Table(axes) => entries(axes).into_iter().map(axis).collect::<Result<_, _>>().map(Items::Grid),
        DeValue::Integer(number) => Err(Mistake::new("`each` takes a range in quotes, or a list")
            .fix(format!("for {number} tasks, write \"1-{number}\""))
            .at(&Some(value.span()))),
        _ => Ok(Items::Numbers(parsed("each", scalar(value)?, values::numbers)?.value.0)),
    }
}

fn axis((name, value): (Placed<&str>, &Value<'_>)) -> Result<Axis, Mistake> {
    let values = match value.get_ref() {
        DeValue::Array(_) => items(value)?,
        _ => parsed("each", scalar(value)?, grid::axis_values)?.value,
    };
    Ok(Axis { name: field_name(name.value), values })
}

/// A string, number or boolean, as it would be typed after a flag.
fn scalar(value: &Value<'_>) -> Result<Placed<String>, Mistake> {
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
fn list(value: &Value<'_>) -> Result<Vec<Placed<String>>, Mistake> {
    match value.get_ref() {
        DeValue::Array(values) => values.iter().map(scalar).collect(),
        _ => Ok(vec![scalar(value)?]),
    }
}

/// A [`list`], or a table whose entries stand for `NAME=VALUE`.
fn several(value: &Value<'_>) -> Result<Vec<Placed<String>>, Mistake> {
    let DeValue::Table(entries) = value.get_ref() else { return list(value) };
    let pairs = entries.iter().map(|(name, value)| {
        let Placed { value, place } = scalar(value)?;
        Ok(Placed { value: format!("{}={value}", name.get_ref()), place })
    });
    pairs.collect()
}

/// As [`several`], but an entry of a table may have a list, which stands for `KEY=VALUE,VALUE`.
fn requirements(value: &Value<'_>) -> Result<Vec<Placed<String>>, Mistake> {
    let DeValue::Table(entries) = value.get_ref() else { return list(value) };
    let pairs = entries.iter().map(|(key, value)| {
        let values: Vec<_> = list(value)?.into_iter().map(|one| one.value).collect();
        Ok(Placed { value: format!("{}={}", key.get_ref(), values.join(",")), place: Some(value.span()) })
    });
    pairs.collect()
}
