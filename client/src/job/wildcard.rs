//! Finds the files that a glob matches. The `glob` crate's own walk leaves out names that are not UTF-8 and
//! follows links in circles, so only its patterns are used.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use glob::{MatchOptions, Pattern};

/// As in a shell, a wildcard does not match a leading dot.
const OPTIONS: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

/// What matches `glob` under `base`, folders aside, in order of name.
pub(super) fn matching_files(base: &Path, glob: &str) -> Result<BTreeSet<PathBuf>, String> {
    let literal = base.join(glob);
    if literal.is_file() {
        return Ok([literal.components().collect()].into());
    }
    let mut found = BTreeSet::from([base.to_owned()]);
    let mut parts = glob.split('/').filter(|part| !["", "."].contains(part)).collect::<Vec<_>>();
    if parts.last() == Some(&"**") {
        parts.push("*");
    }
    for part in parts {
        found = match part {
            "**" => with_descendants(found)?,
            _ if part.contains(['*', '?', '[']) => matching_children(&found, part)?,
            _ => found.iter().map(|folder| folder.join(part)).filter(|path| path.symlink_metadata().is_ok()).collect(),
        };
    }
    found.retain(|path| !path.is_dir());
    Ok(found)
}

fn matching_children(folders: &BTreeSet<PathBuf>, part: &str) -> Result<BTreeSet<PathBuf>, String> {
    let pattern = Pattern::new(part).map_err(|error| format!("`{part}` is not a glob: {}", error.msg))?;
    let mut found = BTreeSet::new();
    for folder in folders {
        let matches = |entry: &fs::DirEntry| pattern.matches_with(&entry.file_name().to_string_lossy(), OPTIONS);
        found.extend(children(folder)?.into_iter().filter(matches).map(|entry| entry.path()));
    }
    Ok(found)
}

/// Hidden folders, and links to folders, are not entered.
fn with_descendants(folders: BTreeSet<PathBuf>) -> Result<BTreeSet<PathBuf>, String> {
    let is_entered = |entry: &fs::DirEntry| {
        entry.file_type().is_ok_and(|kind| kind.is_dir()) && !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let (mut unvisited, mut found) = (Vec::from_iter(folders), BTreeSet::new());
    while let Some(folder) = unvisited.pop() {
        if found.insert(folder.clone()) {
            unvisited.extend(children(&folder)?.into_iter().filter(is_entered).map(|entry| entry.path()));
        }
    }
    Ok(found)
}

/// A folder that cannot be listed is an error, since leaving out its files would give a wrong result in silence.
fn children(folder: &Path) -> Result<Vec<fs::DirEntry>, String> {
    match fs::read_dir(folder).and_then(Iterator::collect) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(Vec::new()),
        listed => listed.map_err(|error| format!("cannot list {}: {error}", folder.display())),
    }
}
