//! A keeper's process, as its worker holds it.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hearth_common::model::executor::ExitStatus;
use rustix::io::retry_on_intr;
use rustix::process::{Signal, WaitOptions, waitpid};
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};

use crate::executor::assignment::Folders;
use crate::storage::area::Area;
use crate::system::process::status::{exit_status, is_undisturbed};
use crate::system::process::table::{Process, to_pid};
use crate::system::process::{orphans, replace};

const FIRST_SWEEP_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_SWEEP_PAUSE: Duration = Duration::from_secs(1);

/// The keepers that have not been reaped. Children belong to the process, whichever of its workers started them.
fn keepers() -> MutexGuard<'static, BTreeSet<u32>> {
    static KEEPERS: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());
    KEEPERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Dropping it closes the socket, upon which the keeper kills its tree and exits.
pub(crate) struct Keeper {
    process: Process,
    socket: tokio::net::UnixStream,
    belongings: Option<Belongings>,
}

/// What a keeper has kept for its next order, and its worker clears away if there is none.
pub(super) struct Belongings {
    pub resident: Option<u32>,
    pub area: Area,
    /// Of its last order.
    pub folders: Folders,
}

impl Belongings {
    fn remove_folders_later(self) {
        self.area.in_background(move || self.folders.remove_spares());
    }
}

impl Keeper {
    /// In a process group of its own, which the terminal's Ctrl-C does not reach.
    pub(super) fn spawn(mut command: Command) -> io::Result<Self> {
        let (socket, theirs) = socket_pair()?;
        let child = command.stdin(theirs).stdout(Stdio::null()).process_group(0).spawn()?;
        Self::new(child.id(), socket)
    }

    pub(super) fn inherit(pid: u32, socket: RawFd) -> io::Result<Self> {
        let socket = UnixStream::from(replace::inherit(socket)?);
        Self::new(pid, tokio::net::UnixStream::from_std(socket)?)
    }

    /// `pid` is of a child of this process.
    pub(super) fn new(pid: u32, socket: tokio::net::UnixStream) -> io::Result<Self> {
        let process = Process::read(pid).ok_or_else(|| io::Error::other("/proc cannot be read"))?;
        keepers().insert(pid);
        Ok(Self { process, socket, belongings: None })
    }

    pub(super) fn process(&self) -> Process {
        self.process
    }

    pub(super) fn socket(&mut self) -> &mut tokio::net::UnixStream {
        &mut self.socket
    }

    /// For a keeper that has hung up: reaps it, kills what it leaves, and returns its status. The worker is a subreaper
    /// too, so a dead keeper's descendants are its own.
    pub(super) async fn kill_orphans(self) -> Option<ExitStatus> {
        let status = reap(self.process.pid).await;
        keepers().remove(&self.process.pid);
        let mut pause = FIRST_SWEEP_PAUSE;
        while orphans::kill_adopted(&self.process, &keepers()) {
            tokio::time::sleep(pause).await;
            pause = LONGEST_SWEEP_PAUSE.min(2 * pause);
        }
        // It may have died before it took them into use.
        if let Some(belongings) = self.belongings {
            belongings.remove_folders_later();
        }
        status
    }
}

/// The worker's end of a keeper's socket, and the keeper's, which blocks.
pub(super) fn socket_pair() -> io::Result<(tokio::net::UnixStream, OwnedFd)> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((tokio::net::UnixStream::from_std(ours)?, theirs.into()))
}

/// By its pid alone, since no handle on a child outlives a restart in place.
async fn reap(child: u32) -> Option<ExitStatus> {
    let mut deaths = signal(SignalKind::child()).ok()?;
    loop {
        if let Some((_, status)) = waitpid(Some(to_pid(child)?), WaitOptions::NOHANG).ok()? {
            return Some(exit_status(status.as_raw()));
        }
        deaths.recv().await?;
    }
}

/// A keeper that has no order, or a fork server. Dropping it kills and reaps it, and clears its belongings away.
pub(super) struct FreeKeeper(Option<Keeper>);

impl FreeKeeper {
    pub(super) fn new(keeper: Keeper) -> Self {
        Self(Some(keeper))
    }

    pub(super) fn with(keeper: Keeper, belongings: Belongings) -> Self {
        Self::new(Keeper { belongings: Some(belongings), ..keeper })
    }

    /// False if somebody has killed or stopped it meanwhile.
    pub(super) fn is_ready(&self) -> bool {
        is_undisturbed(self.keeper().process.pid)
    }

    /// `None` unless it [is ready](Self::is_ready).
    pub(super) fn engage(mut self) -> Option<Keeper> {
        if self.is_ready() { self.0.take() } else { None }
    }

    pub(super) fn kill(&self) {
        self.keeper().process.signal(Signal::KILL);
    }

    pub(super) fn socket(&self) -> &tokio::net::UnixStream {
        &self.keeper().socket
    }

    /// Like dropping it, but its folders are gone by the time that this returns.
    pub(super) fn dismiss(mut self) {
        if let Some(Belongings { area, folders, .. }) = self.end() {
            _ = area.enter(|| folders.remove_spares());
        }
    }

    fn keeper(&self) -> &Keeper {
        self.0.as_ref().expect("it is taken only at the end")
    }

    /// Returns what is left to delete.
    fn end(&mut self) -> Option<Belongings> {
        let Keeper { process, socket: _socket, belongings } = self.0.take()?;
        process.signal(Signal::KILL);
        _ = retry_on_intr(|| to_pid(process.pid).map(|pid| waitpid(Some(pid), WaitOptions::empty())).transpose());
        keepers().remove(&process.pid);
        let belongings = belongings?;
        if let Some(resident) = belongings.resident
            && !orphans::kill_resident(resident)
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(reap(resident));
        }
        Some(belongings)
    }
}

impl Drop for FreeKeeper {
    fn drop(&mut self) {
        if let Some(belongings) = self.end() {
            belongings.remove_folders_later();
        }
    }
}
