//! The client's files that a glob matches.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hearth_common::wildcard;

/// What matches `glob` under `base`, folders aside, in order of name.
pub(super) fn matching_files(base: &Path, glob: &str) -> Result<BTreeSet<PathBuf>, String> {
    let mut found = BTreeSet::new();
    let keep = |path: PathBuf| {
        found.extend((!path.is_dir()).then_some(path));
        Ok(())
    };
    wildcard::walk(base, glob, |_| true, keep).map(|()| found)
}
