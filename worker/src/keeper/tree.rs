//! Signalling and reaping a keeper's descendants.

use hearth_common::model::executor::ExitStatus;
use rustix::io::Errno;
use rustix::process::{Signal, WaitOptions};

use crate::system::process::status::exit_status;
use crate::system::process::table::{self, Process, to_pid};

pub(super) struct Tree {
    /// The keeper's own child, and the id of its process group.
    leader: u32,
    /// The leader's, once it is reaped. From then on its number may be another's.
    status: Option<ExitStatus>,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Running,
    /// The leader's group has had TERM. A leader that manages other groups passes it on in its own way.
    Terminating,
    Killing,
}

impl Tree {
    pub(super) fn new(leader: u32) -> Self {
        Self { leader, status: None, stage: Stage::Running }
    }

    pub(super) fn stage(&self) -> Stage {
        self.stage
    }

    pub(super) fn terminate(&mut self) {
        if self.stage == Stage::Running {
            self.stage = Stage::Terminating;
            self.signal_group(Signal::TERM);
            // A stopped process would not act on it.
            self.signal_group(Signal::CONT);
        }
    }

    /// Most trees are one group, so the first call spares the search for other members. Call it until all are gone.
    pub(super) fn kill(&mut self) {
        if self.stage != Stage::Killing && self.status.is_none() {
            self.signal_group(Signal::KILL);
        } else {
            descendants().for_each(|process| process.signal(Signal::KILL));
        }
        self.stage = Stage::Killing;
    }

    /// Collects the dead, and deals with what the leader leaves behind. Gives its status once nothing is left.
    pub(super) fn reap(&mut self) -> Option<ExitStatus> {
        let was_led = self.status.is_none();
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if Some(pid) == to_pid(self.leader) && self.status.is_none() => {
                    self.status = Some(exit_status(status.as_raw()));
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => break,
                Err(_no_children) => return self.status,
            }
        }
        if was_led && self.status.is_some() {
            self.end_leftovers();
        }
        None
    }

    /// If the leader was asked to end, they have the rest of its grace: a shell dies of TERM long before its child.
    fn end_leftovers(&mut self) {
        if self.stage != Stage::Terminating {
            return self.kill();
        }
        for process in descendants().filter(|process| process.group != self.leader) {
            process.signal(Signal::TERM);
            process.signal(Signal::CONT);
        }
    }

    fn signal_group(&self, signal: Signal) {
        if let Some(group) = to_pid(self.leader).filter(|_| self.status.is_none()) {
            _ = rustix::process::kill_process_group(group, signal);
        }
    }
}

fn descendants() -> impl Iterator<Item = Process> {
    let keeper = std::process::id();
    table::trees(&table::all(), |process| process.parent == keeper).into_iter()
}
