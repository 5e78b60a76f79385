//! How a process ended.

use std::os::unix::process::ExitStatusExt;

use hearth_common::model::executor::ExitStatus;
use rustix::process::{WaitId, WaitIdOptions, waitid};

use super::table::to_pid;

/// Reads what `wait` gave for a process that has ended, and not merely stopped.
pub(crate) fn exit_status(raw: i32) -> ExitStatus {
    let status = std::process::ExitStatus::from_raw(raw);
    status.signal().map_or(ExitStatus::Code(status.code().unwrap_or(1)), ExitStatus::Signal)
}

/// Whether that is a child of this process which nobody has killed or stopped.
pub(crate) fn is_undisturbed(child: u32) -> bool {
    let changed = WaitIdOptions::EXITED | WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    to_pid(child).is_some_and(|pid| matches!(waitid(WaitId::Pid(pid), changed), Ok(None)))
}
