//! Giving up a connection whose peer may never say another word.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// One half of a stream. Once `signal` has come, whatever would wait for the peer fails as if that had hung up.
pub(super) struct Abandonable<S> {
    pub stream: S,
    /// `None` once it has come.
    pub signal: Option<Shared<BoxFuture<'static, ()>>>,
}

impl<S: Unpin> Abandonable<S> {
    fn poll<T>(
        &mut self,
        context: &mut Context<'_>,
        work: impl FnOnce(Pin<&mut S>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let outcome = work(Pin::new(&mut self.stream), context);
        if outcome.is_ready() || self.signal.as_mut().is_some_and(|signal| signal.poll_unpin(context).is_pending()) {
            return outcome;
        }
        self.signal = None;
        Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Abandonable<S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, to: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.poll(context, |stream, context| stream.poll_read(context, to))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Abandonable<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll(context, |stream, context| stream.poll_write(context, bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(context, S::poll_flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(context, S::poll_shutdown)
    }
}
