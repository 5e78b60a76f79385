//! The keeper's fork that is a built-in executor or a driver. Its standard output is a socket to the keeper, over which
//! it gets one order at first, and more for as long as the keeper has it stay as a [`resident`](super::resident).

use std::env;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};
use hearth_common::protocol::{DialLocal, DriverAssignment};
use hearth_common::transport::TransportError;
use rustix::fs::Mode;
use rustix::process::Signal;
use tokio::time::sleep;

use super::protocol::{self, ChildReport, Order, Program};
use super::{Drive, IDLE_TITLE};
use crate::decider::ProcessId;
use crate::executor;
use crate::executor::assignment::{Assignment, Ending};
use crate::storage::area::Area;
use crate::system::memory::Enforcer;
use crate::system::process::allowances::Allowances;
use crate::system::process::{start, usage};
use crate::system::socket;

/// How a built-in executor's exit status says that it left for want of work.
pub(super) const LEFT_IDLE: i32 = 75;

/// Gives the exit status. `memory` makes limits within the one that this process has entered.
pub(super) fn serve(keeper: &UnixStream, memory: &Enforcer, drive: Drive) -> anyhow::Result<i32> {
    let (umask, allowances) = (rustix::process::umask(Mode::empty()), Allowances::of_this_process());
    loop {
        // TERM ends a process that waits. The last executor's handler would save it up for the next.
        let order = match start::with_default_action(Signal::TERM, || protocol::receive(keeper)) {
            Err(TransportError::Closed) => return Ok(0),
            order => order?,
        };
        // The last job has set its own.
        rustix::process::umask(umask);
        let status = carry_out(order, keeper, memory, drive)?;
        if status != 0 || Allowances::of_this_process() != allowances {
            return Ok(status);
        }
        ChildReport::Finished(usage::of_this_process().cpu + usage::of_reaped_children().cpu).send(keeper);
        start::set_last_argument(IDLE_TITLE);
    }
}

fn carry_out(order: Order, keeper: &UnixStream, memory: &Enforcer, drive: Drive) -> anyhow::Result<i32> {
    start::set_last_argument(&order.title);
    env::set_current_dir(&order.folders.logs)?;
    match order.program {
        Program::BuiltIn(assignment) => {
            let listener = socket::receive_descriptor(keeper)?.context("the executor was not given its socket")?;
            start::set_variables(order.variables.iter().map(|(name, value)| (name.as_str(), value.as_os_str())));
            let assignment = Assignment { memory: memory.clone(), ..*assignment };
            let renew_lease = |remaining| ChildReport::Renewed(remaining).send(keeper);
            Ok(match executor::run(assignment, listener.into(), &renew_lease)? {
                Ending::Stopped => 0,
                Ending::Idle => LEFT_IDLE,
            })
        }
        Program::Driver(assignment) => {
            let dial_local = dial_local(order.area, &assignment);
            Ok(drive(*assignment, dial_local).into())
        }
        Program::Service(_) => bail!("a service is not built in"),
    }
}

fn dial_local(area: Area, driver: &DriverAssignment) -> DialLocal {
    let (own_worker, app) = (driver.worker.clone(), driver.app.clone());
    Box::new(move |worker, executor| {
        let path = (*worker == own_worker).then(|| area.socket(&ProcessId::executor(app.clone(), executor)));
        Box::pin(async { await_socket(&path?).await })
    })
}

/// A job's first executor starts together with its driver, and may be a moment behind.
async fn await_socket(path: &Path) -> Option<UnixStream> {
    const TRIES: usize = 5;
    for _ in 0..TRIES {
        match socket::connect(path) {
            Ok(stream) => return Some(stream),
            Err(_) => sleep(Duration::from_millis(1)).await,
        }
    }
    None
}
