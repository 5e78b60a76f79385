//! The processes of one task: its steps, and the process group that they share with all they start.

use std::cell::OnceCell;
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use hearth_common::model::executor::ExitStatus;
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};
use tokio::io::unix::AsyncFd;
use tokio::time::{Instant, sleep};

use super::meter::Meter;
use super::spawn;
use crate::system::process::table;
use crate::system::process::usage::{self, ProcessUsage};

/// Nothing tells when a group has become empty, so that is asked this often at first.
const PROBE_INTERVAL: Duration = Duration::from_millis(2);
const LONGEST_PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// A process that is stuck in the kernel, or a zombie whose parent left the group, is left to die with the executor.
const PATIENCE_AFTER_KILL: Duration = Duration::from_secs(2);
/// What a task has left running counts as idle once it has used less than a twentieth of a core for this long.
const IDLE_AFTER: Duration = Duration::from_secs(2);

/// Steps join it one by one, while others wait on it.
pub(crate) struct ProcessGroup {
    steps: Vec<OnceCell<(Pid, AsyncFd<OwnedFd>)>>,
}

/// A group whose steps have been reaped.
pub(crate) struct Remainder(Option<Pid>);

impl ProcessGroup {
    pub(crate) fn new(steps: usize) -> Self {
        Self { steps: (0..steps).map(|_| OnceCell::new()).collect() }
    }

    fn started(&self) -> impl Iterator<Item = &(Pid, AsyncFd<OwnedFd>)> {
        self.steps.iter().map_while(OnceCell::get)
    }

    pub(crate) fn leader(&self) -> Option<Pid> {
        self.started().next().map(|(pid, _)| *pid)
    }

    pub(crate) fn pids(&self) -> Vec<u32> {
        self.started().map(|(pid, _)| pid.as_raw_pid().unsigned_abs()).collect()
    }

    pub(crate) fn add(&self, position: usize, pid: Pid, pidfd: OwnedFd) -> io::Result<()> {
        let pidfd = spawn::register(pidfd).inspect_err(|_| {
            _ = process::kill_process(pid, Signal::KILL);
            reap(pid);
        })?;
        assert!(self.steps[position].set((pid, pidfd)).is_ok(), "a step starts once");
        Ok(())
    }

    pub(crate) fn signal(&self, signal: Signal) {
        if let Some(leader) = self.leader() {
            _ = process::kill_process_group(leader, signal);
        }
    }

    pub(crate) fn kill(&self) {
        // A step may have left the group.
        for (pid, _) in self.started() {
            _ = process::kill_process_group(*pid, Signal::KILL);
            _ = process::kill_process(*pid, Signal::KILL);
        }
    }

    /// Waits for every step to end. None is reaped, so their ids stay theirs and signals cannot go astray.
    pub(crate) async fn exited(&self) {
        for (_, pidfd) in self.started() {
            _ = pidfd.readable().await;
        }
    }

    /// Waits for the latest step to end, and says whether it exited with 0.
    pub(crate) async fn last_succeeded(&self) -> bool {
        let Some((pid, pidfd)) = self.started().last() else { return false };
        _ = pidfd.readable().await;
        let peek = || process::waitid(WaitId::Pid(*pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
        rustix::io::retry_on_intr(peek).ok().flatten().and_then(|status| status.exit_status()) == Some(0)
    }

    /// Once the steps have [exited](Self::exited).
    pub(crate) fn reap(self, meter: &Meter) -> (Vec<ExitStatus>, Remainder) {
        let (statuses, usages): (_, Vec<_>) = self.started().map(|(pid, _)| reap(*pid)).unzip();
        meter.note_reaped(&usages);
        (statuses, Remainder(self.leader()))
    }
}

impl Remainder {
    /// The group's id is in use for as long as it has a member, and the first probe that finds none is the last.
    fn probe(&mut self) -> Option<Pid> {
        self.0 = self.0.filter(|group| process::test_kill_process_group(*group).is_ok());
        self.0
    }

    pub(crate) fn terminate(&mut self) {
        if let Some(group) = self.probe() {
            _ = process::kill_process_group(group, Signal::TERM);
        }
    }

    pub(crate) async fn gone(&mut self) {
        while self.probe().is_some() {
            sleep(PROBE_INTERVAL).await;
        }
    }

    /// Waits while what is left is at work, as behind `gzip a &` or `tee >(sort)`: the task's result may be in its
    /// hands. A server that waits for callers is not. Returns whether such idle processes are left.
    pub(crate) async fn idle(&mut self) -> bool {
        let enough_ticks = IDLE_AFTER.as_secs() * rustix::param::clock_ticks_per_second() / 20;
        let (mut pause, mut busy_at, mut ticks_then) = (PROBE_INTERVAL, Instant::now(), 0);
        while let Some(group) = self.probe() {
            let mut members = table::all();
            members.retain(|member| table::to_pid(member.group) == Some(group) && member.state != b'Z');
            if members.is_empty() {
                return false;
            }
            let ticks: u64 = members.iter().map(|member| member.cpu_ticks).sum();
            if ticks.abs_diff(ticks_then) >= enough_ticks {
                (busy_at, ticks_then) = (Instant::now(), ticks);
            }
            // One that waits for a core or for the disk is at work too.
            if busy_at.elapsed() >= IDLE_AFTER && members.iter().all(|member| !b"RD".contains(&member.state)) {
                return true;
            }
            sleep(pause).await;
            pause = LONGEST_PROBE_INTERVAL.min(2 * pause);
        }
        false
    }

    pub(crate) async fn kill(self) {
        let Some(group) = self.0 else { return };
        let deadline = Instant::now() + PATIENCE_AFTER_KILL;
        while process::kill_process_group(group, Signal::KILL).is_ok() && Instant::now() < deadline {
            sleep(PROBE_INTERVAL).await;
        }
    }
}

fn reap(pid: Pid) -> (ExitStatus, ProcessUsage) {
    usage::reap(pid).expect("nothing else waits for the executor's children")
}
