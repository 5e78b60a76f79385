//! Memory limits as control groups, always beneath the worker's own.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use rustix::fs::Access;
use serde::{Deserialize, Serialize};

use crate::system::account::Rights;
use crate::system::cgroup::{Cgroup, Version};

/// Version 2 lets a group hold processes or limited groups but not both, so processes move to a leaf of this name.
const LEAF: &str = "main";

/// The worker's right to make memory groups beneath its own. Dropping it undoes what taking it changed.
pub(crate) struct Delegation {
    pub group: Cgroup,
    has_moved: bool,
}

/// A [`Delegation`], for the worker's next program.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct DelegationRecord {
    group: Cgroup,
    has_moved: bool,
}

impl From<DelegationRecord> for Delegation {
    fn from(DelegationRecord { group, has_moved }: DelegationRecord) -> Self {
        Self { group, has_moved }
    }
}

impl Delegation {
    pub(crate) fn record(&self) -> DelegationRecord {
        DelegationRecord { group: self.group.clone(), has_moved: self.has_moved }
    }

    pub(crate) fn take() -> Option<Self> {
        let group = Cgroup::own("memory")?;
        rustix::fs::access(&group.path, Access::WRITE_OK).ok()?;
        let has_memory = |file| group.read(file).split_ascii_whitespace().any(|name| name == "memory");
        if group.version == Version::V1 || has_memory("cgroup.subtree_control") {
            return Some(Self { group, has_moved: false });
        }
        // Other programs' processes are not the worker's to move.
        if !has_memory("cgroup.controllers") || group.number("cgroup.procs") != Some(std::process::id().into()) {
            return None;
        }
        // systemd would stop the worker at the first task that the kernel kills, and undo the limits at a reload.
        if group.is_kept_by_systemd() {
            return None;
        }
        let delegation = Self { group, has_moved: true };
        make_room(&delegation.group).ok().map(|()| delegation)
    }
}

impl Drop for Delegation {
    fn drop(&mut self) {
        if self.has_moved {
            _ = self.group.write("cgroup.subtree_control", "-memory");
            _ = self.group.write("cgroup.procs", 0);
            self.group.child(LEAF).remove();
        }
    }
}

/// Moves this process to a leaf of a version 2 group, so that limited groups can stand beside it.
fn make_room(group: &Cgroup) -> io::Result<()> {
    let leaf = group.child(LEAF);
    fs::create_dir_all(&leaf.path)?;
    leaf.write("cgroup.procs", 0)?;
    group.write("cgroup.subtree_control", "+memory")
}

pub(super) struct MemoryGroup {
    group: Cgroup,
    /// A process joins by writing 0 to this.
    pub join_file: Arc<File>,
}

impl MemoryGroup {
    pub(super) fn create(group: Cgroup, bytes: u64) -> io::Result<Self> {
        let join_file = Self::configure(&group, bytes).map_err(|error| {
            group.remove();
            io::Error::new(error.kind(), format!("cannot make the cgroup {}: {error}", group.path.display()))
        })?;
        Ok(Self { group, join_file: join_file.into() })
    }

    fn configure(group: &Cgroup, bytes: u64) -> io::Result<File> {
        fs::create_dir_all(&group.path)?;
        // Swapping would let a tree crawl on past its limit. A kernel without swap accounting lacks those files.
        let join_file = match group.version {
            Version::V1 => {
                _ = group.write("memory.use_hierarchy", 1);
                group.write("memory.limit_in_bytes", bytes)?;
                _ = group.write("memory.memsw.limit_in_bytes", bytes).or_else(|_| group.write("memory.swappiness", 0));
                // Moving one thread spares the machine-wide lock that moving a process takes.
                "tasks"
            }
            Version::V2 => {
                group.write("memory.max", bytes)?;
                _ = group.write("memory.swap.max", 0);
                "cgroup.procs"
            }
        };
        File::options().write(true).open(group.path.join(join_file))
    }

    #[expect(unsafe_code, reason = "only the child can join before its program runs")]
    pub(super) fn confine(&self, command: &mut Command) {
        let join_file = Arc::clone(&self.join_file);
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(move || (&*join_file).write_all(b"0")) };
    }

    pub(super) fn enter(&self, account: Option<&Rights>) -> io::Result<Cgroup> {
        match self.group.version {
            Version::V1 => (&*self.join_file).write_all(b"0")?,
            Version::V2 => make_room(&self.group)?,
        }
        if let Some(Rights { uid, .. }) = account {
            // Enough to make groups beneath it and to move between them. Its own limit stays root's.
            for path in [&self.group.path, &self.group.path.join("cgroup.procs")] {
                rustix::fs::chown(path, Some(*uid), None)?;
            }
        }
        Ok(self.group.clone())
    }

    pub(super) fn has_killed(&self) -> bool {
        let events = self.read_either("memory.oom_control", "memory.events");
        events.lines().filter_map(|line| line.strip_prefix("oom_kill ")).any(|count| count != "0")
    }

    /// Whether it has met its own limit. Kills are counted also where it was the machine that ran out.
    pub(super) fn was_full(&self) -> bool {
        match self.group.version {
            Version::V1 => {
                ["memory.failcnt", "memory.memsw.failcnt"].iter().any(|file| self.group.number(file) > Some(0))
                    || self.peak() >= self.group.number("memory.limit_in_bytes")
            }
            Version::V2 => {
                self.group.read("memory.events").lines().any(|line| line.starts_with("oom ") && line != "oom 0")
            }
        }
    }

    /// Version 2 has kept this since Linux 5.19.
    pub(super) fn peak(&self) -> Option<u64> {
        self.read_either("memory.max_usage_in_bytes", "memory.peak").trim().parse().ok()
    }

    fn read_either(&self, v1: &str, v2: &str) -> String {
        self.group.read(if self.group.version == Version::V1 { v1 } else { v2 })
    }
}

impl Drop for MemoryGroup {
    fn drop(&mut self) {
        self.group.remove();
    }
}
