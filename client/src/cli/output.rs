//! Results for standard output and notices for standard error. Text that users or peers chose is escaped here.

use std::env;
use std::io::{self, IsTerminal, Write};

use hearth_common::text::printable;
use serde::Serialize;
use tabwriter::TabWriter;

/// The reader of standard output has all that it wants.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub(super) struct OutputClosed;

pub(super) fn write(bytes: &[u8]) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => OutputClosed.into(),
        _ => anyhow::anyhow!("cannot write to standard output: {error}"),
    })
}

/// Prints text that is already harmless, and ends its line.
pub(super) fn print(text: &str) -> anyhow::Result<()> {
    write(format!("{text}\n").as_bytes())
}

pub(super) fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print(&serde_json::to_string_pretty(value)?)
}

/// Writes text that is already harmless to standard error, where a failure has nobody left to be reported to.
pub(super) fn tell(text: &str) {
    _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

pub(super) fn notice(text: &str) {
    tell(&as_notice(text));
}

pub(super) fn as_notice(text: &str) -> String {
    format!("hearth: {}", printable(text))
}

/// Whether standard error is a terminal that can be drawn on.
pub(super) fn has_terminal() -> bool {
    io::stderr().is_terminal() && env::var_os("TERM").is_none_or(|kind| kind != "dumb")
}

pub(super) fn has_colour() -> bool {
    has_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Aligned columns with no borders, so that `awk` and `grep` can read them too.
pub(super) fn table(rows: impl IntoIterator<Item = impl AsRef<[String]>>) -> String {
    let lines = rows.into_iter().map(|row| {
        let cells = row.as_ref().iter().map(|cell| if cell.is_empty() { "-".into() } else { printable(cell) });
        Vec::from_iter(cells).join("\t")
    });
    let mut table = TabWriter::new(Vec::new()).minwidth(0).padding(2);
    table.write_all(Vec::from_iter(lines).join("\n").as_bytes()).expect("a vector takes all");
    String::from_utf8(table.into_inner().expect("a vector takes all")).expect("it has only added spaces")
}

pub(super) fn headed_table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    table([header.map(str::to_owned)].into_iter().chain(rows))
}

/// The last column is for something that few use, and is left out unless a row has it.
pub(super) fn table_with_rare_column<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let width = if rows.iter().all(|row| row[N - 1].is_empty()) { N - 1 } else { N };
    table([header.map(str::to_owned)].iter().chain(&rows).map(|row| &row[..width]))
}

/// A cell's text, or nothing.
pub(super) fn optional(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_cannot_steer_the_terminal_or_start_a_row() {
        let rows = [["a\x1b[2J\nb".to_owned(), String::new()]];
        assert_eq!(headed_table(["NAME", "RACK"], rows), "NAME           RACK\na\\u{1b}[2J\\nb  -");
    }
}
