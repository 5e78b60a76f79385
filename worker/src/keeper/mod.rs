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
//! more than a short task, so once its tree is gone it waits for another order, until the worker kills it.

mod child;
mod cpu;
mod folders;
mod fork_server;
mod monitor;
mod output;
pub(crate) mod protocol;
mod tail;
mod tree;

use std::convert::Infallible;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use anyhow::Context;
use bytes::BytesMut;
use hearth_common::model::executor::ExitCause;
use hearth_common::protocol::{DialLocal, DriverAssignment};
use hearth_common::transport::{TransportError, codec};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, utimensat};

use self::cpu::CpuReports;
use self::monitor::Monitor;
use self::protocol::{Instruction, Order, Report};
use crate::storage::disk;
use crate::system::account::act_as;
use crate::system::memory::RecentKills;
use crate::system::process::start;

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
    let mut worker = fork_server::serve()?.ok_or(TransportError::Closed)?;

    let mut order = receive_order(&mut worker)?;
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
        keep(&order, &worker, drive)?;
        start::set_last_argument("nothing");
        order = receive_order(&mut worker)?;
    }
}

fn keep(order: &Order, worker: &UnixStream, drive: Drive) -> Result<(), TransportError> {
    let cpu = CpuReports::start();
    let cause = hold(order, worker, cpu, drive).unwrap_or_else(|error| ExitCause::LaunchFailed(format!("{error:#}")));
    _ = order.area.enter(|| {
        // Retention counts from this time.
        let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
        _ = utimensat(
            CWD,
            &order.folders.logs,
            &Timestamps { last_access: now, last_modification: now },
            AtFlags::SYMLINK_NOFOLLOW,
        );
        order.folders.remove_short_lived();
    });
    // Before the end, so that the master does not put a replacement on the same full disk.
    let problem = match cause {
        // A disk that refuses writes also fails the next launch, so these need not pay for a trial write.
        ExitCause::Done | ExitCause::Killed(_) => disk::lack_of_space(order.area.disk()),
        _ => disk::lack_of_room(order.area.disk()),
    };
    if let Some(problem) = problem {
        send(worker, &Report::DiskFull(problem))?;
    }
    send(worker, &Report::Ended { cause, cpu: cpu.of_reaped() })
}

/// Starts the child, and returns once its tree is gone. An error says why it did not start.
fn hold(order: &Order, worker: &UnixStream, cpu: CpuReports, drive: Drive) -> anyhow::Result<ExitCause> {
    let account = order.area.provide()?;
    if let Some(account) = &account {
        start::set_account_variables(account);
    }
    let rights = account.as_ref().map(|account| &account.rights);
    act_as(rights, || folders::create(order)).context("the worker cannot switch accounts")??;
    order.ownership_file.write(&order.ownership).context("cannot record whose the application is")?;
    let mut limit =
        order.memory.as_ref().map(|memory| memory.enforcer.limit(&memory.name, memory.bytes)).transpose()?;
    // Before the fork, so that an executor shares this look at the count.
    let kills = RecentKills::start();
    let mut child = child::start(order, rights, &mut limit, drive)?;
    let workspace = child.workspace.take();
    // If the worker is gone by now, the monitor finds that out and kills the tree.
    _ = send(worker, &Report::Started { pid: child.pid });
    act_as(rights, || {
        let cause = Monitor::new(order, child, limit.as_ref(), worker, kills, cpu)?.hold();
        if let Some(Err(error)) = workspace.map(|mut workspace| workspace.sweep(&order.folders.work)) {
            log::warn!("cannot keep the files that a service left: {error}");
        }
        Ok(cause)
    })?
}

/// Passes over the instructions that came too late for the last tree.
fn receive_order(worker: &mut UnixStream) -> Result<Box<Order>, TransportError> {
    loop {
        if let Instruction::Keep(order) = receive(worker)? {
            return Ok(order);
        }
    }
}

/// Reads nothing beyond one message, as another may follow at once.
fn receive(worker: &mut UnixStream) -> Result<Instruction, TransportError> {
    let mut header = [0; 4];
    worker.read_exact(&mut header)?;
    let mut frame = BytesMut::from(&header[..]);
    frame.resize(header.len() + u32::from_be_bytes(header) as usize, 0);
    worker.read_exact(&mut frame[header.len()..])?;
    codec::decode(&mut frame)?.ok_or(TransportError::Closed)
}

fn send(mut worker: &UnixStream, report: &Report) -> Result<(), TransportError> {
    let mut frame = Vec::new();
    codec::encode(report, &mut frame)?;
    Ok(worker.write_all(&frame)?)
}
