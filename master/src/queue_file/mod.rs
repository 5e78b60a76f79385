//! The queue file, in Hearth's TOML or as YARN's `fair-scheduler.xml`.

mod draft;
mod resource_names;
#[cfg(test)]
mod tests;
mod toml_file;
mod xml;
mod yarn_access;
mod yarn_amounts;
mod yarn_file;
mod yarn_placement;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use hearth_common::model::resources::Resources;
use hearth_common::text::{decode_document, printable, read_bounded};
use hearth_common::view::QueueView;

use self::draft::{Draft, Lines};
use crate::scheduler::{QueueConfig, steady_queues};

const MAX_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct QueueFile {
    pub config: QueueConfig,
    /// What the file says that Hearth does not apply, each on one line.
    pub warnings: Vec<String>,
    pub text: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct QueueFileError {
    path: PathBuf,
    problem: String,
}

pub fn read(path: &Path) -> Result<QueueFile, QueueFileError> {
    let text = read_text(path).map_err(|error| format!("cannot read the queue file: {error}"));
    text.and_then(|text| parse(&text)).map_err(|problem| QueueFileError { path: path.to_owned(), problem })
}

fn read_text(path: &Path) -> io::Result<String> {
    decode_document(xml::apply_declared_encoding(read_bounded(File::open(path)?, MAX_BYTES)?))
}

/// The text tells the format, whatever the file is called. An error is one line, which starts with a line number.
pub fn parse(text: &str) -> Result<QueueFile, String> {
    let mut draft = Draft::default();
    let is_xml = text.trim_start().starts_with('<');
    let outcome = if is_xml { yarn_file::read(text, &mut draft) } else { toml_file::read(text, &mut draft) };
    let lines = Lines::new(text);
    outcome.map_err(|problem| format!("line {}: {}", lines.at(problem.at), printable(&problem.message)))?;
    let (config, warnings) = draft.finish(&lines);
    Ok(QueueFile { config, warnings, text: text.to_owned() })
}

/// The queues that the file at `path` would make on an idle cluster of that size, and the warnings about it.
/// Each fair share is what the queue gets when every open queue wants all that it may have.
pub fn describe_queue_file(path: &Path, cluster: &Resources) -> anyhow::Result<(Vec<QueueView>, Vec<String>)> {
    let file = read(path)?;
    Ok((steady_queues(&file.config, cluster), file.warnings))
}
