//! The way to a master for its own account on its own machine: a Unix socket in its home, with no TLS.
//!
//! Such a process can read the secret, so a handshake would prove nothing more.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use tokio::net::UnixListener;

use super::QuietStream;
use super::address::Address;
use crate::files::socket;

/// A folder in which each master has a socket, named after the address that it advertises.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SocketFolder(pub PathBuf);

impl SocketFolder {
    /// `None` unless that master runs from here, under this account.
    pub(super) fn connect(&self, master: &Address) -> Option<QuietStream> {
        let stream = socket::connect(&path_in(&self.0, master)).ok().filter(is_own_account)?;
        QuietStream::new(stream).ok()
    }
}

/// Dropping it removes the socket.
pub(super) struct LocalListener {
    socket: UnixListener,
    path: PathBuf,
}

impl LocalListener {
    pub(super) fn bind(folder: &Path, master: &Address) -> io::Result<Self> {
        let path = path_in(folder, master);
        Ok(Self { socket: socket::listen(&path)?, path })
    }

    /// Loses nothing if it is cancelled.
    pub(super) async fn accept(&self) -> io::Result<QuietStream> {
        loop {
            let (stream, _) = self.socket.accept().await?;
            if is_own_account(&stream) {
                return QuietStream::new(stream.into_std()?);
            }
        }
    }
}

impl Drop for LocalListener {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

fn path_in(folder: &Path, master: &Address) -> PathBuf {
    folder.join(format!("{master}.socket"))
}

fn is_own_account(stream: &impl AsFd) -> bool {
    socket::peer_uid(stream).is_ok_and(|uid| uid == rustix::process::geteuid())
}
