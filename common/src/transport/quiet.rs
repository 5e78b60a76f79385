//! A Unix stream that wakes its task only for what that waits for.
//!
//! tokio's own always listens for room to write, and Linux reports that whenever the peer reads. So each message would
//! wake its sender too.

use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustix::io::Errno;
use rustix::net::Shutdown;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::unix::pipe::{Receiver, Sender};

/// tokio watches the end of a pipe in one direction alone, and only reads or writes it.
pub struct QuietStream {
    socket: Receiver,
    /// A copy of the socket, while a write waits for room.
    blocked: Option<Sender>,
}

impl QuietStream {
    /// `stream` does not block.
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        Ok(Self { socket: Receiver::from_owned_fd_unchecked(stream.into())?, blocked: None })
    }
}

impl AsyncRead for QuietStream {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, to: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(context, to)
    }
}

impl AsyncWrite for QuietStream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { socket, blocked } = &mut *self;
        let sender = match blocked {
            Some(sender) => sender,
            None => match rustix::io::writev(&*socket, pieces) {
                Err(Errno::AGAIN) => {
                    blocked.insert(Sender::from_owned_fd_unchecked(socket.as_fd().try_clone_to_owned()?)?)
                }
                written => return Poll::Ready(Ok(written?)),
            },
        };
        let written = ready!(Pin::new(sender).poll_write_vectored(context, pieces));
        *blocked = None;
        Poll::Ready(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(rustix::net::shutdown(&self.socket, Shutdown::Write)?))
    }
}
