//! Holding a process tree to a memory limit: by a cgroup where the worker may make one, else by watching it.

mod group;
mod machine;
#[cfg(test)]
mod tests;
mod watch;

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::process::Command;
use std::time::Duration;

use hearth_common::model::executor::MemoryEnforcement;
use hearth_common::model::ids::WorkerId;
use serde::{Deserialize, Serialize};

use self::group::MemoryGroup;
pub(crate) use self::group::{Delegation, DelegationRecord};
pub(crate) use self::machine::{RECOUNT_INTERVAL, RecentKills, oom_score, raise_oom_score};
use self::watch::Watcher;
pub(crate) use self::watch::owned_by_all;
use crate::system::account::Rights;
use crate::system::cgroup::{Cgroup, Version};

/// The kernel does the killing in a cgroup. Looking only ends the rest of a tree that has lost a member.
const CGROUP_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// What makes limits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Enforcer {
    /// Each limit is a group beneath this one.
    Cgroup(Cgroup),
    Watch,
}

impl Enforcer {
    pub(crate) fn kind(&self) -> MemoryEnforcement {
        match self {
            Self::Cgroup(Cgroup { version: Version::V1, .. }) => MemoryEnforcement::CgroupV1,
            Self::Cgroup(Cgroup { version: Version::V2, .. }) => MemoryEnforcement::CgroupV2,
            Self::Watch => MemoryEnforcement::Watch,
        }
    }

    /// How the names of a worker's limits begin, since workers can share a cgroup.
    pub(crate) fn prefix_of(worker: &WorkerId) -> String {
        format!("hearth-{worker}+")
    }

    /// `name` is a file name that none of this enforcer's other limits has.
    pub(crate) fn limit(&self, name: &str, bytes: u64) -> io::Result<MemoryLimit> {
        let means = match self {
            Self::Cgroup(parent) => Means::Group(MemoryGroup::create(parent.child(name), bytes)?),
            Self::Watch => Means::Watcher(RefCell::default()),
        };
        Ok(MemoryLimit { bytes, means })
    }

    /// Removes what is left of the limits whose owner was killed.
    pub(crate) fn remove_limits(&self, is_abandoned: impl Fn(&str) -> bool) {
        let Self::Cgroup(parent) = self else { return };
        for group in parent.children() {
            if group.path.file_name().and_then(|name| name.to_str()).is_some_and(&is_abandoned) {
                group.remove();
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Exceeded {
    pub peak: u64,
    pub limit: u64,
}

/// One limit. Drop it once its processes are gone.
pub(crate) struct MemoryLimit {
    bytes: u64,
    means: Means,
}

enum Means {
    Group(MemoryGroup),
    Watcher(RefCell<Watcher>),
}

impl MemoryLimit {
    /// Makes the command start under the limit.
    pub(crate) fn confine(&self, command: &mut Command) {
        if let Means::Group(group) = &self.means {
            group.confine(command);
        }
    }

    /// The file to which a new process writes `0` to come under the limit, for those that `confine` cannot start.
    pub(crate) fn join_file(&self) -> Option<BorrowedFd<'_>> {
        if let Means::Group(group) = &self.means { Some(group.join_file.as_fd()) } else { None }
    }

    /// Puts this process, which must have one thread, under the limit. Returns what makes limits within it, which the
    /// account that it is about to become may use.
    pub(crate) fn enter(&self, account: Option<&Rights>) -> io::Result<Enforcer> {
        match &self.means {
            Means::Group(group) => group.enter(account).map(Enforcer::Cgroup),
            Means::Watcher(_) => Ok(Enforcer::Watch),
        }
    }

    /// Whether the limit was passed, in which case the caller kills the tree. That is the children and process
    /// groups of `leaders`, and their descendants. Ask once more when it has ended badly, to learn if this was why.
    pub(crate) fn check(&self, leaders: &[u32]) -> Option<Exceeded> {
        let peak = match &self.means {
            Means::Group(group) => (group.has_killed() && group.was_full()).then(|| group.peak().unwrap_or(self.bytes)),
            Means::Watcher(watcher) => watcher.borrow_mut().peak_over(self.bytes, leaders),
        };
        peak.map(|peak| Exceeded { peak, limit: self.bytes })
    }

    /// Like `check`, for a tree that limits its own members: it has time to end one before all of it is killed.
    /// In a cgroup the kernel keeps the tree within the limit anyway.
    pub(crate) fn check_patiently(&self, leaders: &[u32]) -> Option<Exceeded> {
        let Means::Watcher(watcher) = &self.means else { return None };
        let mut watcher = watcher.borrow_mut();
        let peak = watcher.peak_over(self.bytes, leaders).filter(|_| watcher.is_long_over())?;
        Some(Exceeded { peak, limit: self.bytes })
    }

    /// Whether the kernel has killed a member for want of memory, this limit's or the machine's. Only a cgroup knows.
    pub(crate) fn has_lost_a_process(&self) -> bool {
        matches!(&self.means, Means::Group(group) if group.has_killed())
    }

    /// How long from one check to the next.
    pub(crate) fn next_check(&self) -> Duration {
        match &self.means {
            Means::Group(_) => CGROUP_CHECK_INTERVAL,
            Means::Watcher(watcher) => watcher.borrow().pause(self.bytes),
        }
    }
}
