//! Unix sockets at paths of any length. An address holds only 107 bytes, so the folder is named by a descriptor.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{Mode, OFlags};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::Uid;

use crate::home::create_private_dir;

pub fn bind(path: &Path) -> io::Result<UnixListener> {
    let (_folder, short) = shorten(path)?;
    UnixListener::bind(short)
}

/// For the runtime. It makes the folder, and replaces the socket of a process that was killed.
pub fn listen(path: &Path) -> io::Result<tokio::net::UnixListener> {
    path.parent().map(create_private_dir).transpose()?;
    _ = fs::remove_file(path);
    let listener = bind(path)?;
    listener.set_nonblocking(true)?;
    tokio::net::UnixListener::from_std(listener)
}

/// The stream does not block, and nor does connecting.
pub fn connect(path: &Path) -> io::Result<UnixStream> {
    let (_folder, short) = shorten(path)?;
    let socket =
        net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
    net::connect(&socket, &SocketAddrUnix::new(short)?)?;
    Ok(socket.into())
}

/// The account at the other end, as the kernel noted it.
pub fn peer_uid(stream: impl AsFd) -> io::Result<Uid> {
    Ok(net::sockopt::socket_peercred(stream)?.uid)
}

/// The short path holds for as long as the folder stays open.
fn shorten(path: &Path) -> io::Result<(OwnedFd, PathBuf)> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let folder = rustix::fs::open(folder, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    let short = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name);
    Ok((folder, short))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_too_long_for_an_address_works() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("x".repeat(200)).join("socket");
        std::fs::create_dir(path.parent().unwrap()).unwrap();
        let listener = super::bind(&path).unwrap();
        let _stream = super::connect(&path).unwrap();
        assert!(listener.accept().is_ok());
    }
}
