//! What processes have used: as reaping gives it, and as `/proc` shows it of those that still run.
#![expect(unsafe_code, reason = "wait4 and getrusage, which rustix lacks")]

use std::collections::{HashSet, VecDeque};
use std::time::Duration;
use std::{fs, io, mem};

use hearth_common::model::executor::ExitStatus;
use rustix::process::Pid;

use super::status::exit_status;
use super::table::Process;

/// Of a process, with the descendants that it has reaped.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ProcessUsage {
    pub cpu: Duration,
    /// In bytes, of the largest of them. A process that borrowed its parent's memory until `exec` starts with the
    /// parent's figure.
    pub max_resident: u64,
}

impl From<libc::rusage> for ProcessUsage {
    fn from(usage: libc::rusage) -> Self {
        let duration = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1_000);
        Self { cpu: duration(usage.ru_utime) + duration(usage.ru_stime), max_resident: (usage.ru_maxrss as u64) << 10 }
    }
}

/// Of a process that runs.
pub(crate) struct Footprint {
    pub threads: u64,
    /// Its peak resident memory, less the code and other files that it has mapped.
    pub peak_data: u64,
}

impl Footprint {
    pub(crate) fn read(pid: u32) -> Option<Self> {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let number = |key: &str| -> Option<u64> {
            status.lines().find_map(|line| line.strip_prefix(key))?.split_ascii_whitespace().next()?.parse().ok()
        };
        let peak_data = number("VmHWM:")?.saturating_sub(number("RssFile:")?) << 10;
        Some(Self { threads: number("Threads:")?, peak_data })
    }
}

/// Waits for a child to end.
pub(crate) fn reap(child: Pid) -> io::Result<(ExitStatus, ProcessUsage)> {
    let mut status = 0;
    loop {
        // SAFETY: `rusage` is plain numbers, and both pointers are to values that outlive the call.
        let (reaped, usage) = unsafe {
            let mut usage: libc::rusage = mem::zeroed();
            (libc::wait4(child.as_raw_pid(), &raw mut status, 0, &raw mut usage), usage)
        };
        if reaped > 0 {
            return Ok((exit_status(status), usage.into()));
        }
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
}

pub(crate) fn of_this_process() -> ProcessUsage {
    getrusage(libc::RUSAGE_SELF)
}

pub(crate) fn of_reaped_children() -> ProcessUsage {
    getrusage(libc::RUSAGE_CHILDREN)
}

fn getrusage(who: libc::c_int) -> ProcessUsage {
    // SAFETY: `rusage` is plain numbers, and the pointer is to a value that outlives the call.
    unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::getrusage(who, &raw mut usage);
        usage.into()
    }
}

/// `roots` and their descendants, at a cost that does not grow with the machine's other processes. A parent is read
/// before its children, so one that is reaped meanwhile is missed, and never counted both alone and in its parent.
pub(crate) fn running_trees(roots: impl IntoIterator<Item = u32>) -> Vec<Process> {
    let (mut pending, mut seen, mut members) = (VecDeque::from_iter(roots), HashSet::new(), Vec::new());
    while let Some(pid) = pending.pop_front() {
        if seen.insert(pid) {
            members.extend(Process::read(pid));
            pending.extend(children(pid));
        }
    }
    members
}

pub(crate) fn children(parent: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    let threads = threads.filter_map(|thread| thread.file_name().to_str()?.parse().ok());
    threads.flat_map(|thread| children_of_thread(parent, thread)).collect()
}

pub(crate) fn children_of_thread(process: u32, thread: u32) -> Vec<u32> {
    let list = fs::read_to_string(format!("/proc/{process}/task/{thread}/children")).unwrap_or_default();
    list.split_ascii_whitespace().filter_map(|pid| pid.parse().ok()).collect()
}

pub(crate) fn cpu_time(processes: &[Process]) -> Duration {
    let ticks: u64 = processes.iter().map(|process| process.cpu_ticks).sum();
    Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
}
