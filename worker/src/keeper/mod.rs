//! The keeper: a small process between the worker and each executor or driver, which makes sure that nothing
//! outlives it.
//!
//! It is a subreaper, so every descendant stays beneath it whatever `setsid` or double fork it makes, and having no
//! child left proves that the tree is gone. It outlives a worker that is killed, sees their socket close, and kills
//! the tree. It also writes the logs and enforces the memory limit, which keeps both off the worker's thread.
//!
//! There is one for each executor, so it has no runtime, no second thread and only four descriptors.

mod child;
mod cpu;
mod monitor;
mod output;
pub(crate) mod protocol;
mod tree;

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::time::SystemTime;

use bytes::BytesMut;
use hearth_common::model::executor::ExitCause;
use hearth_common::transport::{TransportError, codec};

use self::monitor::Monitor;
use self::protocol::{Order, Report};
use crate::storage::disk;
use crate::system::process::start;

pub(crate) fn run() -> ExitCode {
    match keep() {
        Ok(()) => ExitCode::SUCCESS,
        // The worker is gone, so there is nobody to tell.
        Err(TransportError::Closed) => ExitCode::FAILURE,
        Err(error) => {
            log::error!("a keeper failed: {error}");
            ExitCode::FAILURE
        }
    }
}

fn keep() -> Result<(), TransportError> {
    // In a session of its own, the tree is out of reach of the terminal's Ctrl-C.
    rustix::process::setsid().map_err(io::Error::from)?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).map_err(io::Error::from)?;
    _ = rustix::thread::set_name(c"hearth-keeper");
    start::restore_default_signals();

    let mut worker = UnixStream::from(start::take_stdin());
    let order = receive_order(&mut worker)?;
    let cause = match child::start(&order) {
        Ok(mut child) => {
            let workspace = child.workspace.take();
            // If the worker is gone by now, the monitor finds that out and kills the tree.
            _ = send(&worker, &Report::Started { pid: child.pid });
            let cause = Monitor::new(&order, child, &worker)?.hold();
            if let Some(Err(error)) = workspace.map(|mut workspace| workspace.sweep(&order.folders.work)) {
                log::warn!("cannot keep the files that a service left: {error}");
            }
            cause
        }
        Err(error) => ExitCause::LaunchFailed(format!("{error:#}")),
    };
    // Retention counts from this time.
    _ = File::open(&order.folders.logs).and_then(|logs| logs.set_modified(SystemTime::now()));
    order.folders.remove_short_lived();
    // Before the end, so that the master does not put a replacement on the same full disk.
    if let Some(problem) = disk::lack_of_room(&order.work_folder) {
        send(&worker, &Report::DiskFull(problem))?;
    }
    send(&worker, &Report::Ended { cause, cpu: cpu::of_reaped() })
}

/// Reads nothing beyond the order, as an instruction may follow at once.
fn receive_order(worker: &mut UnixStream) -> Result<Order, TransportError> {
    let mut header = [0; 4];
    worker.read_exact(&mut header)?;
    let mut frame = header.to_vec();
    worker.take(u32::from_be_bytes(header).into()).read_to_end(&mut frame)?;
    codec::decode(&mut BytesMut::from(&frame[..]))?.ok_or(TransportError::Closed)
}

fn send(mut worker: &UnixStream, report: &Report) -> Result<(), TransportError> {
    let mut frame = Vec::new();
    codec::encode(report, &mut frame)?;
    Ok(worker.write_all(&frame)?)
}
