//! The sending half of a connection, for an actor, which must never wait for a peer.

use std::marker::PhantomData;
use std::time::Duration;

use serde::Serialize;
use tokio::sync::watch;

use super::{FrameWriter, TransportError, codec};

/// A peer that falls this far behind is cut off. Every conversation recovers from that by reconnecting.
const MAX_BACKLOG_BYTES: usize = 2 * codec::MAX_FRAME_BYTES;
/// How long the last messages may take once the outbox is dropped.
const LINGER: Duration = Duration::from_secs(5);

/// A bounded queue with a task behind it that writes whatever has gathered in one go.
/// Dropping it closes the connection, after what is queued.
pub struct Outbox<M> {
    backlog: watch::Sender<Backlog>,
    /// Dropped with the outbox, which tells the task so.
    _alive: watch::Sender<()>,
    messages: PhantomData<fn(M)>,
}

#[derive(Default)]
struct Backlog {
    frames: Vec<u8>,
    broken: bool,
}

impl<M: Serialize> Outbox<M> {
    pub fn spawn(writer: FrameWriter) -> Self {
        let backlog = watch::Sender::new(Backlog::default());
        let (alive, dropped) = watch::channel(());
        let writing = write_backlog(writer, backlog.clone(), dropped.clone());
        let mut breakage = backlog.subscribe();
        tokio::spawn(async move {
            tokio::select! {
                written = writing => written.unwrap_or_else(|error| log::debug!("a write failed: {error}")),
                () = linger(dropped) => {}
                _ = breakage.wait_for(|backlog| backlog.broken) => {}
            }
        });
        Self { backlog, _alive: alive, messages: PhantomData }
    }

    /// Queues a message. If that fails, nothing more is ever written, so the peer never sees a gap: it sees
    /// silence, and reconnects.
    pub fn send(&self, message: &M) {
        self.backlog.send_modify(|backlog| {
            if backlog.broken {
                return;
            }
            let problem = match codec::encode(message, &mut backlog.frames) {
                Ok(()) if backlog.frames.len() <= MAX_BACKLOG_BYTES => return,
                Ok(()) => "it does not read".to_owned(),
                Err(error) => error.to_string(),
            };
            log::warn!("cutting off a peer: {problem}");
            *backlog = Backlog { frames: Vec::new(), broken: true };
        });
    }
}

async fn write_backlog(
    mut writer: FrameWriter,
    backlog: watch::Sender<Backlog>,
    mut dropped: watch::Receiver<()>,
) -> Result<(), TransportError> {
    let mut additions = backlog.subscribe();
    loop {
        let is_last = dropped.has_changed().is_err();
        let mut frames = Vec::new();
        backlog.send_if_modified(|backlog| {
            frames = std::mem::take(&mut backlog.frames);
            false
        });
        writer.write(&frames).await?;
        if is_last {
            return writer.close().await;
        }
        tokio::select! {
            _ = additions.changed() => {}
            _ = dropped.changed() => {}
        }
    }
}

async fn linger(mut dropped: watch::Receiver<()>) {
    // Nothing is ever sent, so this returns only when the outbox is gone.
    _ = dropped.changed().await;
    tokio::time::sleep(LINGER).await;
}
