//! Sending the signal of `--signal` to a process tree.

use std::fs;

use rustix::process::Signal;

use super::table::{self, Process};

/// Signals those processes that handle the signal, in the process group `group` and below it. The others, such as the
/// shell above a program and the `tee` behind it, would only die of it. If none handles it, all get it.
pub(crate) fn warn(group: u32, signal: Signal) {
    let members = table::trees(&table::all(), |process| process.group == group);
    let handlers = Vec::from_iter(members.iter().copied().filter(|process| handles(process, signal)));
    for process in if handlers.is_empty() { members } else { handlers } {
        process.signal(signal);
    }
}

fn handles(process: &Process, signal: Signal) -> bool {
    let status = fs::read(format!("/proc/{}/status", process.pid)).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let caught = status.lines().find_map(|line| u128::from_str_radix(line.strip_prefix("SigCgt:")?.trim(), 16).ok());
    caught.is_some_and(|mask| mask & (1 << (signal.as_raw() - 1)) != 0)
}
