//! The worker's side of the fork servers, which make its keepers.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::pin::pin;
use std::process::Command;
use std::rc::Rc;
use std::time::{Duration, Instant};

use hearth_common::model::user::Name;
use tokio::io::{AsyncReadExt, Interest};
use tokio::time::timeout;

use super::keeper::{FreeKeeper, Keeper, socket_pair};
use super::spares::SPARE_TIME;
use crate::system::socket::send_descriptor;

/// How often a server that has not answered is looked at, in case somebody has frozen it.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// One for each account that has lately needed a keeper, with the time of that. Accounts share none, since its copies
/// have the same random addresses.
#[derive(Default)]
pub(super) struct ForkServers(BTreeMap<Option<Name>, (Rc<FreeKeeper>, Instant)>);

impl ForkServers {
    /// `command` starts that account's server.
    pub(super) fn fork(
        &mut self,
        account: Option<Name>,
        command: impl Fn() -> Command + 'static,
    ) -> impl Future<Output = io::Result<Keeper>> + 'static {
        let start = move || Keeper::spawn(command()).map(FreeKeeper::new).map(Rc::new);
        let running = self.0.remove(&account).map(|(server, _)| server).filter(|server| server.is_ready());
        let server = running.map_or_else(&start, Ok);
        if let Ok(server) = &server {
            self.0.insert(account, (server.clone(), Instant::now()));
        }
        async move {
            match ask(server?).await {
                // One process that is killed must not fail all the launches that waited for it.
                Err(_) => ask(start()?).await,
                keeper => keeper,
            }
        }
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
    let mut requesting = pin!(request(&server));
    loop {
        match timeout(CHECK_INTERVAL, &mut requesting).await {
            Ok(keeper) => return keeper,
            Err(_) if server.is_ready() => {}
            Err(_) => {
                server.kill();
                return Err(no_keeper());
            }
        }
    }
}

async fn request(server: &FreeKeeper) -> io::Result<Keeper> {
    let (mut socket, theirs) = socket_pair()?;
    server.socket().async_io(Interest::WRITABLE, || send_descriptor(server.socket(), theirs.as_fd())).await?;
    drop(theirs);
    let pid = socket.read_u32().await.map_err(|_| no_keeper())?;
    Keeper::new(pid, socket)
}

fn no_keeper() -> io::Error {
    io::Error::other("its fork server was killed or frozen, or has logged why it cannot fork")
}
