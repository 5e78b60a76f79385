//! Whether the work folder's disk has room.

use std::io::{self, Write};
use std::path::Path;

/// Less than this is no room, unless the whole disk is so small that a twentieth of it is less.
const MIN_FREE_BYTES: u64 = 16 << 20;

pub(crate) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// What is wrong, if the folder has no room. Blocks the thread.
pub(crate) fn lack_of_room(folder: &Path) -> Option<String> {
    lack_of_space(folder).or_else(|| refuses_writes(folder).then(|| no_room_in(folder)))
}

/// The cheap half of [`lack_of_room`].
pub(crate) fn lack_of_space(folder: &Path) -> Option<String> {
    let disk = rustix::fs::statvfs(folder).ok()?;
    let [free, all] = [disk.f_bavail, disk.f_blocks].map(|blocks| blocks.saturating_mul(disk.f_frsize));
    (free < MIN_FREE_BYTES.min(all / 20)).then(|| no_room_in(folder))
}

/// Only a write shows a quota, or that the disk can take no more files.
fn refuses_writes(folder: &Path) -> bool {
    tempfile::tempfile_in(folder).and_then(|mut probe| probe.write_all(b"probe")).is_err_and(|error| is_full(&error))
}

fn no_room_in(folder: &Path) -> String {
    format!("there is no room in {}", folder.display())
}
