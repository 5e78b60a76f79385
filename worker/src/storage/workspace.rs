//! A folder of Hearth's for one task at a time: where tasks run that have shipped files, or no folder of their own.
//!
//! Each task finds just the shipped files there, as they were shipped. What it adds or changes is moved out when it
//! ends, and kept for `hearth fetch`. So the next task needs new copies of those files alone.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use hearth_common::model::history::LeftFiles;
use hearth_common::protocol::LeftFile;
use walkdir::{DirEntry, WalkDir};

use crate::storage::blocks::cannot;
use crate::storage::tree::remove_tree;
use crate::system::account::{create_plain_file, is_another_account, open_plain_file};

/// A larger file is shared and made read-only, since a copy for each core could fill the disk.
const MAX_COPIED_BYTES: u64 = 32 << 20;
/// Stands for `..` among the files that a task has left.
const ABOVE: &str = "parent-folder";
/// What programs make again by themselves.
const CACHES: [&str; 5] = ["__pycache__", ".ipynb_checkpoints", ".mypy_cache", ".pytest_cache", ".ruff_cache"];

/// Its methods block the thread.
pub(crate) struct Workspace {
    root: PathBuf,
    shipped: Option<PathBuf>,
    /// The shipped files and folders that are in place, by relative path.
    placed: BTreeMap<PathBuf, Stamp>,
    is_filled: bool,
}

/// A copy has its original's time, in whole seconds, so any write shows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stamp {
    Folder { mode: u32 },
    File { inode: u64, size: u64, modified: (i64, i64), mode: u32 },
}

impl Stamp {
    fn of(entry: &Metadata) -> Self {
        let (mode, modified) = (entry.mode(), (entry.mtime(), entry.mtime_nsec()));
        if entry.is_dir() {
            Self::Folder { mode }
        } else {
            Self::File { inode: entry.ino(), size: entry.size(), modified, mode }
        }
    }

    /// Whether a file that all workspaces share has been written to, as root can whatever its mode.
    fn is_damaged(self, now: Self) -> bool {
        let (Self::File { inode, size, modified, .. }, Self::File { inode: same, size: new_size, modified: time, .. }) =
            (self, now)
        else {
            return false;
        };
        size > MAX_COPIED_BYTES && inode == same && (size, modified) != (new_size, time)
    }
}

impl Workspace {
    /// It takes all of the folder `above`, so that what a task writes to `..` is its own too.
    pub(crate) fn new(above: &Path, shipped: Option<PathBuf>) -> Self {
        Self { root: above.join("task"), shipped, placed: BTreeMap::new(), is_filled: false }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.root
    }

    /// Puts in place whatever the last task has taken away or changed.
    pub(crate) fn fill(&mut self) -> io::Result<()> {
        if let Some(damage) =
            self.damage_mark().and_then(|mark| open_plain_file(&mark).and_then(io::read_to_string).ok())
        {
            return Err(io::Error::other(damage));
        }
        if self.is_filled {
            return Ok(());
        }
        fs::create_dir_all(&self.root).map_err(|error| cannot("create", &self.root, &error))?;
        for entry in self.shipped.iter().flat_map(|shipped| WalkDir::new(shipped).min_depth(1)) {
            let entry = entry?;
            let relative = relative_path(&entry);
            if !self.placed.contains_key(&relative) {
                let copy = self.root.join(&relative);
                let placed = place(&entry, &copy).map_err(|error| cannot("write", &copy, &error))?;
                self.placed.insert(relative, Stamp::of(&placed));
            }
        }
        self.is_filled = true;
        Ok(())
    }

    /// Moves the files that were added or changed into `keep`.
    pub(crate) fn sweep(&mut self, keep: &Path) -> io::Result<Option<LeftFiles>> {
        self.take_in_files_above()?;
        let (mut unchanged, mut new_folders, mut left) = (BTreeMap::new(), Vec::new(), LeftFiles::default());
        for entry in contents(&self.root) {
            let entry = entry?;
            let (relative, stamp) = (relative_path(&entry), Stamp::of(&entry.metadata()?));
            match self.placed.get(&relative) {
                Some(placed) if *placed == stamp => _ = unchanged.insert(relative, stamp),
                Some(placed) if placed.is_damaged(stamp) => return Err(self.mark_damaged(&relative)),
                // It must be writable for its files to be moved out.
                placed if entry.file_type().is_dir() => {
                    fs::set_permissions(entry.path(), Permissions::from_mode(0o700))?;
                    if !matches!(placed, Some(Stamp::Folder { .. })) {
                        new_folders.push(entry.into_path());
                    }
                }
                _ if entry.file_type().is_file() || entry.path_is_symlink() => {
                    let kept = keep.join(&relative);
                    let moved = fs::create_dir_all(kept.parent().unwrap_or(keep))
                        .and_then(|()| fs::rename(entry.path(), &kept));
                    moved.map_err(|error| cannot("write", &kept, &error))?;
                    left.add(&LeftFiles { count: 1, names: vec![relative.to_string_lossy().into_owned()] });
                }
                _ => fs::remove_file(entry.path())?,
            }
        }
        for folder in new_folders {
            remove_tree(&folder);
        }
        self.is_filled = self.placed.keys().all(|path| unchanged.contains_key(path) || is_in_cache(path));
        self.placed = unchanged;
        Ok((left.count > 0).then_some(left))
    }

    fn take_in_files_above(&self) -> io::Result<()> {
        for entry in fs::read_dir(self.root.with_file_name(""))? {
            let entry = entry?;
            if entry.path() != self.root {
                fs::create_dir_all(self.root.join(ABOVE))?;
                fs::rename(entry.path(), self.root.join(ABOVE).join(entry.file_name()))?;
            }
        }
        Ok(())
    }

    fn damage_mark(&self) -> Option<PathBuf> {
        self.shipped.as_ref().map(|shipped| shipped.with_added_extension("damaged"))
    }

    /// No task on this worker can trust that file any more.
    fn mark_damaged(&self, file: &Path) -> io::Error {
        let limit = hearth_common::units::Size(MAX_COPIED_BYTES);
        let damage = format!(
            "a task has changed the shipped file {}, which all tasks share as it is over {limit}: have it work on a copy",
            file.display()
        );
        if let Some(mark) = self.damage_mark() {
            _ = create_plain_file(&mark).and_then(|mut file| file.write_all(damage.as_bytes()));
        }
        io::Error::other(damage)
    }
}

fn place(original: &DirEntry, copy: &Path) -> io::Result<Metadata> {
    let metadata = original.metadata()?;
    if metadata.is_dir() {
        fs::create_dir_all(copy)?;
        fs::set_permissions(copy, Permissions::from_mode(metadata.mode() | 0o700))?;
    } else if metadata.size() > MAX_COPIED_BYTES {
        fs::set_permissions(original.path(), Permissions::from_mode(metadata.mode() & !0o222))?;
        fs::hard_link(original.path(), copy)?;
    } else if !(is_in_cache(&relative_path(original)) && copy.exists()) {
        fs::copy(original.path(), copy)?;
        File::open(copy)?.set_modified(metadata.modified()?)?;
    }
    copy.symlink_metadata()
}

/// All that a folder holds but caches, each folder before its files.
fn contents(root: &Path) -> impl Iterator<Item = walkdir::Result<DirEntry>> {
    let is_wanted = |entry: &DirEntry| !CACHES.iter().any(|cache| entry.file_name() == *cache);
    WalkDir::new(root).follow_root_links(false).min_depth(1).sort_by_file_name().into_iter().filter_entry(is_wanted)
}

fn is_in_cache(relative: &Path) -> bool {
    relative.iter().any(|name| CACHES.iter().any(|cache| name == *cache))
}

fn relative_path(entry: &DirEntry) -> PathBuf {
    entry.path().iter().skip(entry.path().iter().count() - entry.depth()).collect()
}

/// The files and links in a folder that `sweep` has filled, or that a service ran in.
pub(crate) fn left_in(folder: &Path) -> io::Result<Vec<LeftFile>> {
    let mut files = Vec::new();
    for entry in contents(folder) {
        let entry = entry?;
        if (entry.file_type().is_file() || entry.path_is_symlink()) && !is_another_account(entry.metadata()?.uid()) {
            let link = entry.path_is_symlink().then(|| fs::read_link(entry.path())).transpose()?;
            let (path, mode) = (relative_path(&entry).into(), entry.metadata()?.mode() & 0o777);
            files.push(LeftFile { path, mode, link: link.map(Into::into) });
        }
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn run(folder: &Path, script: &str) -> String {
        let output = Command::new("sh").args(["-ec", script]).current_dir(folder).output().unwrap();
        assert!(output.status.success(), "{script}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn workspace(root: &Path, shipping: &str) -> Workspace {
        run(root, &format!("mkdir files; cd files; {shipping}; find . -exec touch -d 2020-01-01 {{}} +"));
        let mut workspace = Workspace::new(&root.join("work"), Some(root.join("files")));
        workspace.fill().unwrap();
        workspace
    }

    #[test]
    fn whatever_a_task_does_the_next_finds_the_shipped_files_alone() {
        let root = tempfile::tempdir().unwrap();
        let mut workspace = workspace(root.path(), "mkdir lib; echo a > a; echo b > lib/b");
        let look = "find . -name __pycache__ -prune -o -printf '%p %m\n' | sort; cat a lib/b";
        let shipped = run(workspace.path(), look);
        for (nth, (script, left)) in [
            ("cat a; mkdir __pycache__; touch __pycache__/x.pyc", ""),
            ("echo A > a", "a"),
            ("sed -i s/b/B/ lib/b; rm a; mkfifo pipe", "lib/b"),
            ("rm -r lib; echo file > lib; mkdir -p new/empty; ln -s /etc new/link", "lib, new/link"),
            ("echo up > ../up", "parent-folder/up"),
            ("rm a; mkdir a; touch a/x; chmod 500 a lib", "a/x"),
        ]
        .into_iter()
        .enumerate()
        {
            run(workspace.path(), script);
            let keep = root.path().join(nth.to_string());
            assert_eq!(workspace.sweep(&keep).unwrap().unwrap_or_default().to_string(), left, "{script}");
            workspace.fill().unwrap();
            assert_eq!(run(workspace.path(), look), shipped, "{script}");
        }
        assert_eq!(run(root.path(), "cat 1/a 2/lib/b"), "A\nB\n");
    }

    #[test]
    fn a_write_to_a_large_shared_file_fails_every_later_task() {
        let root = tempfile::tempdir().unwrap();
        let mut first = workspace(root.path(), "truncate -s 33M large");
        run(first.path(), "chmod u+w large; echo more >> large");
        assert!(first.sweep(&root.path().join("kept")).unwrap_err().to_string().contains("shipped file large"));
        assert!(Workspace::new(&root.path().join("second"), Some(root.path().join("files"))).fill().is_err());
    }
}
