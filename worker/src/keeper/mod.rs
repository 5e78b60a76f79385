//! The keeper: a small process between the worker and each executor or driver, which makes sure that nothing
//! outlives it.
//!
//! It is a subreaper, so every descendant stays beneath it whatever `setsid` or double fork it makes, and having no
//! child left proves that the tree is gone. It outlives a worker that is killed, sees their socket close, and kills
//! the tree. It also writes the logs and enforces the memory limit, which keeps both off the worker's thread.
//!
//! Under a worker that is root it stays root, so that its tree can neither stop nor trace it. It has its child's rights
//! alone for all but the memory limit and the record of the owner. It never sees the secret, or the worker's login.
//!
//! There is one for each executor, so it has no runtime, no second thread and only four descriptors. Starting it costs
//! more than a short task, so once its tree is gone it waits for another order, until the worker kills it. A child that
//! is built in may wait with it, as its `resident`.

mod built_in;
mod child;
mod cpu;
mod folders;
mod fork_server;
mod monitor;
mod output;
pub(crate) mod protocol;
mod resident;
mod tail;
mod tree;

use std::convert::Infallible;
use std::io;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use hearth_common::model::executor::ExitCause;
use hearth_common::protocol::{DialLocal, DriverAssignment};
use hearth_common::transport::TransportError;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, utimensat};

use self::child::Start;
use self::cpu::CpuReports;
use self::folders::Housekeeping;
use self::monitor::{Fate, Monitor};
use self::protocol::{End, Instruction, Order, Report, receive, send};
use self::resident::Resident;
use crate::storage::disk;
use crate::system::account::act_as;
use crate::system::memory::RecentKills;
use crate::system::process::start;

/// What `ps` shows between orders.
const IDLE_TITLE: &str = "nothing";

/// Is the driver of a detached application, and gives the exit status. Drivers are the client's, so the binary supplies it.
pub type Drive = fn(DriverAssignment, DialLocal) -> u8;

pub(crate) fn run(drive: Drive) -> ExitCode {
    match serve(drive) {
        // The worker is gone, so there is nobody to tell.
        Err(TransportError::Closed) => {}
        Err(error) => log::error!("a keeper failed: {error}"),
    }
    ExitCode::FAILURE
}

fn serve(drive: Drive) -> Result<Infallible, TransportError> {
    _ = rustix::thread::set_name(c"hearth-keeper");
    start::restore_default_signals();
    let worker = fork_server::serve()?.ok_or(TransportError::Closed)?;
    let mut keeper = Keeper { worker, drive, housekeeping: Housekeeping::default(), resident: None };

    let mut order = keeper.receive_order()?;
    // In a session of its own, the tree is out of reach of the terminal. Before the first order the worker may not know
    // this keeper yet, and would take it for an orphan there.
    rustix::process::setsid().map_err(io::Error::from)?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).map_err(io::Error::from)?;
    // All of a keeper's orders are of one owner.
    if order.area.account().is_some() {
        start::close_inherited_descriptors()?;
    }
    loop {
        start::set_last_argument(&order.title);
        let next = keeper.keep(&order).and_then(|()| {
            start::set_last_argument(IDLE_TITLE);
            keeper.receive_order()
        });
        // The worker is gone, and cannot clear them away.
        order = next.inspect_err(|_| _ = order.area.enter(|| order.folders.remove_spares()))?;
    }
}

struct Keeper {
    worker: UnixStream,
    drive: Drive,
    housekeeping: Housekeeping,
    resident: Option<Resident>,
}

impl Keeper {
    /// Passes over the instructions that came too late for the last tree.
    fn receive_order(&self) -> Result<Box<Order>, TransportError> {
        loop {
            if let Instruction::Keep(order) = receive(&self.worker)? {
                return Ok(order);
            }
        }
    }

    fn keep(&mut self, order: &Order) -> Result<(), TransportError> {
        let cpu = CpuReports::start(self.resident_cpu());
        let cause = self.hold(order, cpu).unwrap_or_else(|error| ExitCause::LaunchFailed(format!("{error:#}")));
        _ = order.area.enter(|| {
            // Retention counts from this time.
            let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
            let times = Timestamps { last_access: now, last_modification: now };
            _ = utimensat(CWD, &order.folders.logs, &times, AtFlags::SYMLINK_NOFOLLOW);
            self.housekeeping.clear_up(order);
        });
        // Before the end, so that the master does not put a replacement on the same full disk.
        let problem = match cause {
            // A disk that refuses writes also fails the next launch, so these need not pay for a trial write.
            ExitCause::Done | ExitCause::Killed(_) => disk::lack_of_space(order.area.disk()),
            _ => disk::lack_of_room(order.area.disk()),
        };
        if let Some(problem) = problem {
            send(&self.worker, &Report::DiskFull(problem))?;
        }
        let (cpu, resident) = (cpu.total(self.resident_cpu()), self.resident.as_ref().map(Resident::pid));
        send(&self.worker, &Report::Ended(End { cause, cpu, resident }))
    }

    /// Starts the child, and returns once its tree is gone. An error says why it did not start.
    fn hold(&mut self, order: &Order, cpu: CpuReports) -> anyhow::Result<ExitCause> {
        let account = order.area.provide()?;
        if let Some(account) = &account {
            start::set_account_variables(account);
        }
        let rights = account.as_ref().map(|account| &account.rights);
        let listener =
            act_as(rights, || self.housekeeping.prepare(order)).context("the worker cannot switch accounts")??;
        order.ownership_file.write(&order.ownership).context("cannot record whose the application is")?;
        let mut limit =
            order.memory.as_ref().map(|memory| memory.enforcer.limit(&memory.name, memory.bytes)).transpose()?;
        // Before the fork, so that an executor shares this look at the count.
        let kills = RecentKills::start();
        let mut child =
            Start { order, rights, limit: &mut limit, listener, drive: self.drive }.child(self.resident.take())?;
        // If the worker is gone by now, the monitor finds that out and kills the tree.
        _ = send(&self.worker, &Report::Started { pid: child.pid });
        let (cause, fate) = act_as(rights, || {
            let ended = Monitor::new(order, &child, limit.as_ref(), &self.worker, kills, cpu).hold();
            if let Some(Err(error)) = child.workspace.as_mut().map(|workspace| workspace.sweep(&order.folders.work)) {
                log::warn!("cannot keep the files that a service left: {error}");
            }
            ended
        })?;
        if let Fate::Stays { cpu } = fate {
            self.resident = Some(Resident::new(child, order.program.kind(), rights.cloned(), cpu));
        }
        Ok(cause)
    }

    fn resident_cpu(&self) -> Duration {
        self.resident.as_ref().map(Resident::cpu).unwrap_or_default()
    }
}
