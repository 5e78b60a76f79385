//! The client's side of a [`terminal`](hearth_common::protocol::terminal) conversation.

use std::io;
use std::time::Duration;

use hearth_common::model::task::{OutputStream, TaskFailure};
use hearth_common::protocol::heartbeat_interval;
use hearth_common::protocol::terminal::{FromTask, INPUT_WINDOW, Streams, ToTask};
use hearth_common::transport::{Connection, FrameReader, FrameWriter, TransportError};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::time::{sleep, timeout};

use super::local::{self, RawTerminal};

/// Why a conversation ended before its command had.
#[derive(Debug, thiserror::Error)]
pub(super) enum Break {
    #[error("{0}")]
    Connection(#[from] TransportError),
    #[error("the terminal is closed")]
    TerminalClosed,
    #[error("cannot read standard input: {0}")]
    Input(io::Error),
    #[error("cannot write the command's output: {0}")]
    Output(io::Error),
}

/// Returns how the command ended, once all its output is written. The terminal is then as it was before.
pub(super) async fn converse(
    Connection { reader, writer }: Connection,
    ctrl_c: mpsc::UnboundedReceiver<()>,
    lease: Duration,
) -> Result<Result<(), TaskFailure>, Break> {
    let terminal = RawTerminal::enter().map_err(Break::Input)?;
    let window = Semaphore::new(INPUT_WINDOW);
    let is_over = Notify::new();
    let listening = async { listen(reader, &window, lease).await.inspect(|_| is_over.notify_one()) };
    let speaking = async {
        match speak(writer, terminal.as_ref(), &window, ctrl_c, &is_over, lease).await {
            // The listener finds that out too, once it has written what had arrived.
            Err(Break::Connection(_)) => Ok(()),
            spoken => spoken,
        }
    };
    tokio::try_join!(listening, speaking).map(|(ending, ())| ending)
}

async fn listen(
    mut reader: FrameReader,
    window: &Semaphore,
    lease: Duration,
) -> Result<Result<(), TaskFailure>, Break> {
    let (mut stdout, mut stderr) = (tokio::io::stdout(), tokio::io::stderr());
    loop {
        match timeout(lease, reader.receive()).await.map_err(|_| TransportError::TimedOut)?? {
            FromTask::Output(OutputStream::Stdout, bytes) => print(&mut stdout, &bytes).await?,
            FromTask::Output(OutputStream::Stderr, bytes) => print(&mut stderr, &bytes).await?,
            FromTask::InputTaken => window.add_permits(1),
            FromTask::Heartbeat => {}
            FromTask::Ended(ending) => return Ok(ending),
        }
    }
}

async fn print(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> Result<(), Break> {
    stream.write_all(bytes).await.map_err(Break::Output)?;
    stream.flush().await.map_err(Break::Output)
}

async fn speak(
    mut writer: FrameWriter,
    terminal: Option<&RawTerminal>,
    window: &Semaphore,
    mut ctrl_c: mpsc::UnboundedReceiver<()>,
    is_over: &Notify,
    lease: Duration,
) -> Result<(), Break> {
    let mut resizes = signal(SignalKind::window_change()).map_err(Break::Input)?;
    writer.send(&terminal.map_or(Streams::Pipes, RawTerminal::streams)).await?;
    let (mut input, mut has_input) = (local::read_input().map_err(Break::Input)?, true);
    loop {
        let message = tokio::select! {
            () = is_over.notified() => return Ok(writer.send(&ToTask::Goodbye).await?),
            (permit, chunk) = async { (window.acquire().await, input.recv().await) }, if has_input => match chunk {
                Some(Ok(bytes)) => {
                    permit.into_iter().for_each(|permit| permit.forget());
                    ToTask::Input(bytes)
                }
                // A raw terminal has no end of input, but its own.
                _ if terminal.is_some() => return Err(Break::TerminalClosed),
                Some(Err(error)) => return Err(Break::Input(error)),
                None => {
                    has_input = false;
                    ToTask::EndOfInput
                }
            },
            Some(()) = resizes.recv(), if terminal.is_some() => ToTask::Resize(local::window()),
            Some(()) = ctrl_c.recv() => ToTask::Interrupt,
            () = sleep(heartbeat_interval(lease)) => ToTask::Heartbeat,
        };
        writer.send(&message).await?;
    }
}
