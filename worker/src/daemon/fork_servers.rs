//! The worker's side of the fork servers, which make its keepers.

use std::collections::BTreeMap;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::rc::Rc;
use std::time::{Duration, Instant};

use hearth_common::model::user::Name;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use tokio::io::{AsyncReadExt, Interest};

use super::keeper::{FreeKeeper, Keeper};
use super::spares::SPARE_TIME;

/// For a server that somebody has frozen.
const PATIENCE: Duration = Duration::from_secs(30);

/// One for each account that has lately needed a keeper, with the time of that. Accounts share none, since its copies
/// have the same random addresses.
#[derive(Default)]
pub(super) struct ForkServers(BTreeMap<Option<Name>, (Rc<FreeKeeper>, Instant)>);

impl ForkServers {
    /// `command` starts that account's server.
    pub(super) fn fork(
        &mut self,
        account: Option<Name>,
        command: impl FnOnce() -> Command,
    ) -> impl Future<Output = io::Result<Keeper>> + 'static {
        let running = self.0.remove(&account).map(|(server, _)| server).filter(|server| server.is_ready());
        let server = running.map_or_else(|| Keeper::spawn(command()).map(FreeKeeper::new).map(Rc::new), Ok);
        if let Ok(server) = &server {
            self.0.insert(account, (server.clone(), Instant::now()));
        }
        async { tokio::time::timeout(PATIENCE, ask(server?)).await? }
    }

    /// A server ends once it has also made the keepers that were asked of it.
    pub(super) fn expire(&mut self) {
        self.0.retain(|_, (_, used)| used.elapsed() < SPARE_TIME);
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }
}

async fn ask(server: Rc<FreeKeeper>) -> io::Result<Keeper> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let mut socket = tokio::net::UnixStream::from_std(ours)?;
    server.socket().async_io(Interest::WRITABLE, || send_socket(server.socket(), &theirs)).await?;
    drop(theirs);
    let pid = socket.read_u32().await.map_err(|_| io::Error::other("no keeper came of it: see the worker's log"))?;
    Keeper::new(pid, socket)
}

fn send_socket(server: impl AsFd, socket: &UnixStream) -> io::Result<()> {
    let (mut space, sockets) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [socket.as_fd()]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&sockets));
    sendmsg(server, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}
