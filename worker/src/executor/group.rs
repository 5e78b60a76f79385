//! The processes of one task: its steps, and the process group that they share with all they start.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use hearth_common::executor::ExitStatus;
use rustix::process::{self, Pid, Signal, WaitOptions};
use tokio::io::unix::AsyncFd;
use tokio::time::{Instant, sleep};

use super::spawn;
use crate::process::status::exit_status;

/// Nothing tells when a group has become empty, so that is asked this often.
const PROBE_INTERVAL: Duration = Duration::from_millis(2);
/// A process that is stuck in the kernel, or a zombie whose parent left the group, is left to die with the executor.
const PATIENCE_AFTER_KILL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct ProcessGroup {
    steps: Vec<(Pid, AsyncFd<OwnedFd>)>,
}

impl ProcessGroup {
    pub(super) fn leader(&self) -> Option<Pid> {
        self.steps.first().map(|(pid, _)| *pid)
    }

    pub(super) fn pids(&self) -> Vec<u32> {
        self.steps.iter().map(|(pid, _)| pid.as_raw_pid().unsigned_abs()).collect()
    }

    pub(super) fn add(&mut self, pid: Pid, pidfd: OwnedFd) -> io::Result<()> {
        let pidfd = spawn::register(pidfd).inspect_err(|_| {
            _ = process::kill_process(pid, Signal::KILL);
            reap(pid);
        })?;
        self.steps.push((pid, pidfd));
        Ok(())
    }

    pub(super) fn terminate(&self) {
        if let Some(leader) = self.leader() {
            _ = process::kill_process_group(leader, Signal::TERM);
        }
    }

    pub(super) fn kill(&self) {
        // A step may have left the group.
        for (pid, _) in &self.steps {
            _ = process::kill_process_group(*pid, Signal::KILL);
            _ = process::kill_process(*pid, Signal::KILL);
        }
    }

    /// Waits for every step to end. None is reaped, so their ids stay theirs and signals cannot go astray.
    pub(super) async fn exited(&self) {
        for (_, pidfd) in &self.steps {
            _ = pidfd.readable().await;
        }
    }

    /// Once the steps have [exited](Self::exited): ends the rest of the group, as soon as it is no longer
    /// `in_grace`, and waits for it to be gone.
    pub(super) async fn finish(self, in_grace: impl Fn() -> bool) -> Vec<ExitStatus> {
        let statuses = self.steps.iter().map(|(pid, _)| reap(*pid)).collect();
        let Some(leader) = self.leader() else { return statuses };
        // The group's id is in use for as long as it has a member, and the first probe that finds none is the last.
        while in_grace() && process::test_kill_process_group(leader).is_ok() {
            sleep(PROBE_INTERVAL).await;
        }
        let deadline = Instant::now() + PATIENCE_AFTER_KILL;
        while process::kill_process_group(leader, Signal::KILL).is_ok() && Instant::now() < deadline {
            sleep(PROBE_INTERVAL).await;
        }
        statuses
    }
}

fn reap(pid: Pid) -> ExitStatus {
    let waited = rustix::io::retry_on_intr(|| process::waitpid(Some(pid), WaitOptions::empty()));
    let (_, status) = waited.ok().flatten().expect("nothing else waits for the executor's children");
    exit_status(status.as_raw())
}
