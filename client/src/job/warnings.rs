//! What a job may say, but probably does not mean.

use std::path::Path;

use hearth_common::model::item::{FIELD_PREFIX, field_name, field_variable, placeholder};
use hearth_common::text::OsText;

use super::step::{Run, Source, Step};
use crate::plan::{self, Items};

pub(super) fn of_items(step: &Step, items: &Items) -> Option<String> {
    match (&step.source, items) {
        _ if items.count() == 0 => Some(format!("step `{}` has no items, so it runs no task", step.name.value)),
        (Source::EachLine(_), Items::List(lines)) => {
            let padded = lines.iter().find(|line| line.as_bytes().last().is_some_and(u8::is_ascii_whitespace))?;
            Some(format!("the item {padded:?} ends in white space, which its task gets too"))
        }
        _ => None,
    }
}

/// A command that opens `$HEARTH_INPUT` would read the whole file once for each of its pieces.
pub(super) fn of_pieces(step: &Step, source: &plan::Source) -> Option<String> {
    let is_cut = match source {
        plan::Source::Files(splits) => splits.iter().any(|split| split.piece.range.start > 0),
        plan::Source::Data(splits) => splits.iter().any(|split| split.piece.range.start > 0),
        _ => false,
    };
    let names_input = match &step.run.value {
        Run::Shell(script) => script.contains("HEARTH_INPUT"),
        Run::Arguments(arguments) => arguments.iter().any(|word| word.to_string().contains("HEARTH_INPUT")),
    };
    (is_cut && names_input).then(|| {
        let name = &step.name.value;
        format!("step `{name}` is split, and $HEARTH_INPUT names the whole file: read its piece from standard input")
    })
}

/// An item in a shell's script would be run as code, and a marker in a `run` string is left as it is.
pub(super) fn of_markers(step: &Step, marker: &str, fields: &[String]) -> Option<String> {
    let of_field = |name: &String| of_marker(step, &format!("{{{name}}}"), &field_variable(name));
    of_marker(step, marker, "HEARTH_ITEM").or_else(|| fields.iter().find_map(of_field))
}

/// A misspelt column would reach the command as it is written, or as nothing.
pub(super) fn of_unknown_field(step: &Step, fields: &[String]) -> Option<String> {
    let unknown = unknown_field(step, fields).filter(|_| !fields.is_empty())?;
    Some(format!("step `{}` names `{unknown}`, and its items have only {}", step.name.value, fields.join(", ")))
}

/// The first that the command names, in braces or by its variable.
pub(super) fn unknown_field(step: &Step, fields: &[String]) -> Option<String> {
    let in_variables = |text: &str| {
        let name = |rest: &str| rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().map(field_name);
        Vec::from_iter(text.split(FIELD_PREFIX).skip(1).filter_map(name))
    };
    let in_argument = |word: &OsText| {
        let text = word.as_bytes();
        Vec::from_iter((0..text.len()).filter_map(|at| placeholder(text, at)).chain(in_variables(&word.to_string())))
    };
    let named = match &step.run.value {
        Run::Shell(script) => in_variables(script),
        Run::Arguments(words) => words.iter().flat_map(in_argument).collect(),
    };
    named.into_iter().find(|name| !name.is_empty() && !fields.contains(name))
}

fn of_marker(step: &Step, marker: &str, variable: &str) -> Option<String> {
    const SHELLS: [&str; 6] = ["sh", "bash", "dash", "zsh", "ksh", "ash"];
    let is_shell =
        |word: &OsText| SHELLS.iter().any(|shell| word.as_path().file_name().map(Path::new) == Some(shell.as_ref()));
    let is_script_flag = |word: &str| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    let is_in = |script: &str| script.match_indices(marker).any(|(at, _)| !script[..at].ends_with('$'));
    let problem = match &step.run.value {
        _ if marker.is_empty() => None,
        Run::Shell(script) => (is_in(script) && !script.contains(variable))
            .then(|| format!("{marker} is not replaced in the `run` string of step `{}`", step.name.value)),
        Run::Arguments(arguments) => {
            let words = arguments.iter().skip_while(|word| !is_shell(word)).map(OsText::to_string);
            let script = words.skip_while(|word| !is_script_flag(word)).find(|word| !word.starts_with('-'))?;
            is_in(&script).then(|| format!("{marker} lands inside a shell script, where an item can run as code"))
        }
    };
    problem.map(|problem| format!("{problem}: write \"${variable}\" there instead"))
}
