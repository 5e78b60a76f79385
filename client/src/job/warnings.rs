//! What a job may say, but probably does not mean.

use std::path::Path;

use hearth_common::model::item::{FIELD_PREFIX, field_variable, placeholder};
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
    let in_variables = |text: &str| {
        let ends = |rest: &str| rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(rest.len());
        let mut variables =
            text.split(FIELD_PREFIX).skip(1).map(|rest| format!("{FIELD_PREFIX}{}", &rest[..ends(rest)]));
        variables
            .find(|variable| fields.iter().all(|name| field_variable(name) != *variable))
            .map(|it| format!("${it}"))
    };
    let in_braces = |text: &[u8]| {
        let mut names = (0..text.len()).filter_map(|at| placeholder(text, at));
        names.find(|name| !fields.contains(name)).map(|name| format!("{{{name}}}"))
    };
    let unknown = match &step.run.value {
        _ if fields.is_empty() => None,
        Run::Shell(script) => in_variables(script),
        Run::Arguments(words) => {
            words.iter().find_map(|word| in_braces(word.as_bytes()).or(in_variables(&word.to_string())))
        }
    }?;
    Some(format!("step `{}` has {unknown}, and its items have only {}", step.name.value, fields.join(", ")))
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
