//! The machine's processes, as `/proc` shows them.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::Read;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal};

/// `PF_FORKNOEXEC`
const FORKED_WITHOUT_EXEC: u32 = 0x40;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Process {
    pub pid: u32,
    pub parent: u32,
    pub group: u32,
    pub session: u32,
    /// In clock ticks since boot. With the pid, it tells a process from a later one of the same number.
    pub started: u64,
    pub resident_pages: u64,
    /// The kernel's letter, such as `R` for one that can run.
    pub state: u8,
    /// With that of the children that it has reaped.
    pub cpu_ticks: u64,
    /// False from its birth until it calls `exec`.
    pub has_run_a_program: bool,
}

impl Process {
    pub(crate) fn read(pid: u32) -> Option<Self> {
        let mut stat = [0; 1024];
        let length = File::open(format!("/proc/{pid}/stat")).ok()?.read(&mut stat).ok()?;
        Self::parse(pid, &stat[..length])
    }

    fn parse(pid: u32, stat: &[u8]) -> Option<Self> {
        // The name before this is the process's own choice, and may hold anything.
        let after_name = str::from_utf8(&stat[memchr::memrchr(b')', stat)? + 1..]).ok()?;
        let fields: Vec<&str> = after_name.split_ascii_whitespace().collect();
        let field = |number: usize| fields.get(number - 3);
        Some(Self {
            pid,
            parent: field(4)?.parse().ok()?,
            group: field(5)?.parse().ok()?,
            session: field(6)?.parse().ok()?,
            started: field(22)?.parse().ok()?,
            resident_pages: field(24)?.parse().ok()?,
            state: *field(3)?.as_bytes().first()?,
            cpu_ticks: (14..=17).map(|number| field(number)?.parse::<u64>().ok()).sum::<Option<u64>>()?,
            has_run_a_program: field(9)?.parse::<u32>().ok()? & FORKED_WITHOUT_EXEC == 0,
        })
    }

    /// Signals this very process, and not another that has since been given its number.
    pub(crate) fn signal(&self, signal: Signal) {
        let Some(pid) = to_pid(self.pid) else { return };
        let handle = rustix::process::pidfd_open(pid, PidfdFlags::empty());
        if Self::read(self.pid).is_none_or(|now| now.started != self.started) {
            return;
        }
        _ = match handle {
            Ok(handle) => rustix::process::pidfd_send_signal(handle, signal),
            Err(Errno::SRCH) => Ok(()),
            // Kernels before 5.3, and some sandboxes, have no such handles.
            Err(_) => rustix::process::kill_process(pid, signal),
        };
    }

    /// Whether it was started with this `NAME=value` in its environment.
    pub(crate) fn has_variable(&self, variable: &str) -> bool {
        let environment = fs::read(format!("/proc/{}/environ", self.pid)).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|entry| entry == variable.as_bytes())
    }
}

pub(crate) fn to_pid(pid: u32) -> Option<Pid> {
    Pid::from_raw(pid.try_into().ok()?)
}

pub(crate) fn pids() -> impl Iterator<Item = u32> {
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub(crate) fn all() -> Vec<Process> {
    pids().filter_map(Process::read).collect()
}

/// The roots among `processes`, and all their descendants.
pub(crate) fn trees(processes: &[Process], is_root: impl Fn(&Process) -> bool) -> Vec<Process> {
    let mut children = HashMap::<u32, Vec<Process>>::new();
    for process in processes {
        children.entry(process.parent).or_default().push(*process);
    }
    let mut pending: Vec<Process> = processes.iter().copied().filter(is_root).collect();
    let (mut members, mut seen) = (Vec::new(), HashSet::new());
    while let Some(process) = pending.pop() {
        if seen.insert(process.pid) {
            // The table is not read in one instant, so a parent's number may have passed to a younger process.
            let younger = |child: &Process| child.started >= process.started;
            pending.extend(children.remove(&process.pid).into_iter().flatten().filter(younger));
            members.push(process);
        }
    }
    members
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_other_fields() {
        let stat = b"7 (a) S 1 \xff) R 2 3 4 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 99 1000 5 0";
        let expected = Process {
            pid: 7,
            parent: 2,
            group: 3,
            session: 4,
            started: 99,
            resident_pages: 5,
            state: b'R',
            cpu_ticks: 0,
            has_run_a_program: true,
        };
        assert_eq!(Process::parse(7, stat), Some(expected));
    }

    #[test]
    fn a_tree_holds_descendants_alone() {
        let process = |(pid, parent, started)| Process { pid, parent, started, ..Process::default() };
        let table = [(1, 0, 0), (2, 1, 5), (3, 2, 6), (4, 3, 6), (5, 1, 7), (6, 2, 4)].map(process);
        let members: Vec<u32> = trees(&table, |process| process.pid == 2).iter().map(|member| member.pid).collect();
        assert_eq!(members, [2, 3, 4]);
    }

    #[test]
    fn a_process_that_only_shares_the_number_is_not_signalled() {
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let process = Process::read(child.id()).unwrap();
        Process { started: process.started - 1, ..process }.signal(Signal::KILL);
        process.signal(Signal::TERM);
        assert_eq!(std::os::unix::process::ExitStatusExt::signal(&child.wait().unwrap()), Some(libc::SIGTERM));
    }
}
