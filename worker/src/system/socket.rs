//! Unix sockets: reaching one that a task could have replaced, and passing a descriptor over one.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use hearth_common::files::socket;
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};

use crate::system::account::is_another_account;

/// The stream does not block, and nor does connecting. A thread that acts for an account reaches no other's socket.
pub(crate) fn connect(path: &Path) -> io::Result<UnixStream> {
    let stream = socket::connect(path)?;
    if is_another_account(socket::peer_uid(&stream)?.as_raw()) {
        return Err(io::Error::other("a task has put another socket in the place of its executor's"));
    }
    Ok(stream)
}

/// Sends one byte, which carries the descriptor.
pub(crate) fn send_descriptor(stream: impl AsFd, descriptor: BorrowedFd) -> io::Result<()> {
    let (mut space, descriptors) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [descriptor]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    retry_on_intr(|| sendmsg(&stream, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL))?;
    Ok(())
}

/// `None` once the sender has hung up.
pub(crate) fn receive_descriptor(stream: impl AsFd) -> io::Result<Option<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    retry_on_intr(|| recvmsg(&stream, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC))?;
    Ok(control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    }))
}
