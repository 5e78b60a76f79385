//! The `--data` folders. Whatever is listed or opened lies inside one of them once its links are followed.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, ensure};
use glob::{MatchOptions, Pattern};
use hearth_common::protocol::DataFile;
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

/// Keeps a listing within one frame.
const MAX_LISTING_BYTES: usize = 16 << 20;
const MAX_GLOB_BYTES: usize = 4096;
/// As in a shell, `*` matches neither a `/` nor the dot of a hidden file.
const MATCHING: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

/// Canonical paths. Where two hold the same relative path, the first counts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct DataFolders(Vec<PathBuf>);

impl DataFolders {
    pub(crate) fn new(folders: &[PathBuf]) -> anyhow::Result<Self> {
        let canonical = folders.iter().map(|folder| {
            let path = folder.canonicalize().with_context(|| format!("cannot use --data {}", folder.display()))?;
            ensure!(path.is_dir(), "cannot use --data {}: it is not a folder", folder.display());
            ensure!(path.to_str().is_some(), "cannot use --data {}: its path is not UTF-8", folder.display());
            Ok(path)
        });
        canonical.collect::<Result<_, _>>().map(Self)
    }

    /// The file at this relative path, if it still has this size.
    pub(crate) fn open(&self, path: &Path, size: u64) -> io::Result<File> {
        let missing = |why: String| io::Error::new(io::ErrorKind::NotFound, format!("data:{} {why}", path.display()));
        let mut folders = self.0.iter().filter(|_| stays_inside(path));
        let found = folders.find_map(|folder| self.locate(&folder.join(path)));
        match found.ok_or_else(|| missing("is not under this worker's --data folders".to_owned()))? {
            (handle, found) if found == size => File::open(descriptor_path(&handle)),
            (_, found) => Err(missing(format!("has changed: it had {size} bytes and now has {found}"))),
        }
    }

    /// The files that match, in order.
    pub(crate) fn list(&self, glob: &str) -> Result<Vec<DataFile>, String> {
        let parts = parse_glob(glob)?;
        let (mut files, mut listing_bytes) = (BTreeMap::new(), 0);
        for folder in &self.0 {
            let mut pending = vec![(PathBuf::new(), parts.as_slice())];
            while let Some((path, parts)) = pending.pop() {
                if !parts.is_empty() {
                    self.descend(folder, &path, parts, &mut pending);
                } else if let Some((_, size)) = self.locate(&folder.join(&path)) {
                    listing_bytes += path.as_os_str().len() + 2 * size_of::<u64>();
                    files.entry(path.into()).or_insert(size);
                }
                if listing_bytes > MAX_LISTING_BYTES {
                    return Err(format!("data:{glob} matches over {} files: use narrower patterns", files.len()));
                }
            }
        }
        Ok(files.into_iter().map(|(path, size)| DataFile { path, size }).collect())
    }

    /// Adds what the first of `parts` matches under `path`, each with the parts that remain to be matched.
    fn descend<'a>(&self, folder: &Path, path: &Path, parts: &'a [Pattern], found: &mut Vec<(PathBuf, &'a [Pattern])>) {
        let [part, rest @ ..] = parts else { return };
        let Some(place) = folder.join(path).canonicalize().ok().filter(|place| self.contains(place)) else { return };
        let entries = fs::read_dir(place).into_iter().flatten().flatten();
        if part.as_str() == "**" {
            // Links to folders are not followed here, so a cycle of them cannot trap the walk.
            let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            let visible = folders.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
            found.extend(visible.map(|entry| (path.join(entry.file_name()), parts)));
            found.push((path.to_owned(), rest));
        } else {
            let matching = entries.filter(|entry| part.matches_with(&entry.file_name().to_string_lossy(), MATCHING));
            found.extend(matching.map(|entry| (path.join(entry.file_name()), rest)));
        }
    }

    /// A handle on a regular file inside the folders, and its size. The check is made on the handle, so a link that
    /// changes meanwhile cannot lead outside, and nothing is opened for reading before it has passed.
    fn locate(&self, path: &Path) -> Option<(File, u64)> {
        let handle = File::from(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?);
        let metadata = handle.metadata().ok().filter(fs::Metadata::is_file)?;
        self.contains(&fs::read_link(descriptor_path(&handle)).ok()?).then_some((handle, metadata.len()))
    }

    fn contains(&self, canonical: &Path) -> bool {
        self.0.iter().any(|folder| canonical.starts_with(folder))
    }
}

fn descriptor_path(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

fn stays_inside(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// One pattern for each level of folders.
fn parse_glob(glob: &str) -> Result<Vec<Pattern>, String> {
    if glob.len() > MAX_GLOB_BYTES {
        return Err(format!("a data: pattern may have at most {MAX_GLOB_BYTES} bytes"));
    }
    if !stays_inside(Path::new(glob)) {
        return Err(format!("data:{glob} leaves the --data folders: write a relative path with no `..`"));
    }
    let mut parts: Vec<&str> = glob.split('/').filter(|part| !["", "."].contains(part)).collect();
    parts.dedup_by(|a, b| *a == "**" && *b == "**");
    if parts.last() == Some(&"**") {
        parts.push("*");
    }
    let patterns = parts.into_iter().map(Pattern::new).collect::<Result<_, _>>();
    patterns.map_err(|error| format!("data:{glob} is not a valid pattern: {}", error.msg))
}
