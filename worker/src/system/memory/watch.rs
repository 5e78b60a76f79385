//! Measuring a process tree's memory from `/proc`, where there is no cgroup to be had.

use std::collections::HashSet;
use std::fs;
use std::time::Duration;

use crate::system::process::table::{self, Process};

/// About the fastest that a process can touch new memory. The nearer the limit, the more often a tree is measured.
const GROWTH_BYTES_PER_SECOND: f64 = (2u64 << 30) as f64;
const MIN_PAUSE: Duration = Duration::from_millis(25);
const MAX_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Watcher {
    /// Processes outside the tree. None ever joins it, so later measurements skip them.
    outsiders: HashSet<u32>,
    last: u64,
    peak: u64,
    /// Measurements in a row that were over the limit.
    times_over: u32,
}

impl Watcher {
    /// The highest measurement, if one was over `limit`.
    pub(super) fn peak_over(&mut self, limit: u64, leaders: &[u32]) -> Option<u64> {
        let members = self.members(leaders, table::pids().collect(), Process::read);
        self.last = members.iter().map(resident_bytes).sum();
        if self.last > limit {
            // That sum counts mapped files, and shared pages once for each process. The true figure costs more.
            // Processes change while they are read, so it must come out over the limit twice.
            self.last = owned_by_all(&members);
            if self.last > limit {
                self.last = self.last.min(owned_by_all(&members));
            }
        }
        self.peak = self.peak.max(self.last);
        self.times_over = if self.last > limit { self.times_over.saturating_add(1) } else { 0 };
        (self.peak > limit).then_some(self.peak)
    }

    pub(super) fn is_long_over(&self) -> bool {
        MIN_PAUSE * self.times_over >= MAX_PAUSE
    }

    pub(super) fn pause(&self, limit: u64) -> Duration {
        let headroom = limit.saturating_sub(self.last) as f64;
        Duration::from_secs_f64(headroom / GROWTH_BYTES_PER_SECOND).clamp(MIN_PAUSE, MAX_PAUSE)
    }

    pub(super) fn members(
        &mut self,
        leaders: &[u32],
        listed: HashSet<u32>,
        read: impl Fn(u32) -> Option<Process>,
    ) -> Vec<Process> {
        self.outsiders.retain(|pid| listed.contains(pid));
        let candidates: Vec<Process> = listed.difference(&self.outsiders).copied().filter_map(read).collect();
        let members = table::trees(&candidates, |process| {
            let is_led = [process.pid, process.parent, process.group].iter().any(|pid| leaders.contains(pid));
            is_led && process.pid != std::process::id()
        });
        // One whose parent ended between two reads is neither in nor out, until it shows who adopted it.
        let outside =
            table::trees(&candidates, |process| process.parent == 0 || self.outsiders.contains(&process.parent));
        self.outsiders.extend(outside.iter().map(|process| process.pid));
        for member in &members {
            self.outsiders.remove(&member.pid);
        }
        members
    }
}

fn resident_bytes(process: &Process) -> u64 {
    process.resident_pages * rustix::param::page_size() as u64
}

pub(crate) fn owned_by_all(members: &[Process]) -> u64 {
    members.iter().filter(|member| !borrows_parents_memory(member.pid)).map(owned_bytes).sum()
}

/// Until a child of `vfork` runs its program, /proc shows all its parent's memory as its own. A child of `fork` differs
/// from its parent at once, since it does not get the pages of mapped files.
fn borrows_parents_memory(pid: u32) -> bool {
    let Some(child) = Process::read(pid).filter(|child| !child.has_run_a_program) else { return false };
    let is_alike = Process::read(child.parent).is_some_and(|parent| parent.resident_pages == child.resident_pages);
    // It may have gone on to its program between the two reads, which lets the parent go on too.
    is_alike || Process::read(pid).is_none_or(|child| child.has_run_a_program)
}

/// Its share of the memory that the kernel could not get back by dropping files from its cache.
fn owned_bytes(process: &Process) -> u64 {
    let sum = |file: &str, fields: [&str; 2]| -> Option<u64> {
        let text = fs::read_to_string(format!("/proc/{}/{file}", process.pid)).ok()?;
        let value = |field: &str| text.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
        fields.into_iter().map(|field| value(field)?.trim().parse::<u64>().ok()).sum()
    };
    let kibibytes =
        sum("smaps_rollup", ["Pss_Anon:", "Pss_Shmem:"]).or_else(|| sum("status", ["RssAnon:", "RssShmem:"]));
    kibibytes.unwrap_or(0) << 10
}
