//! The task of `hearth run`: a command whose streams are its client's, over one connection.
//!
//! If that connection ends first, the command is hung up on: it gets HUP, and KILL after the grace.

mod ends;

use std::convert::Infallible;
use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use hearth_common::model::task::{OutputStream, TaskFailure};
use hearth_common::protocol::heartbeat_interval;
use hearth_common::protocol::terminal::{FromTask, INPUT_WINDOW, Streams, ToTask};
use hearth_common::transport::{Connection, FrameReader, FrameWriter, TransportError};
use rustix::process::Signal;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use self::ends::{Ends, Inlet, Outlet, PseudoTerminal};
use super::assignment::Assignment;
use super::control::{Control, Notice, Relay};
use super::decider::StopSignal;
use super::processes::pipeline::Runner;
use super::processes::setup::Step;

/// More reads than empty any pipe or terminal. A process that left the task's group may write for ever.
const LAST_READS: usize = 256;

type Ending = Result<(), TaskFailure>;

pub(super) async fn run(mut runner: Runner<'_>, steps: &[Step], assignment: &Assignment) -> Ending {
    let (control, lease) = (runner.control, assignment.lease);
    let (connection, streams) = tokio::select! {
        answered = await_client(control, lease) => answered.ok_or(TaskFailure::TerminalLost)?,
        () = control.wait_for(|orders| orders.signal.is_some()) => return Err(TaskFailure::Killed),
    };
    let (mut ends, theirs) = Ends::open(streams)
        .map_err(|error| TaskFailure::Io(format!("cannot open a terminal for the task: {error}")))?;
    runner.setup.has_terminal = ends.terminal.is_some();

    let (ending, ended) = oneshot::channel();
    let (hanging_up, hung_up) = oneshot::channel();
    let overdue = async {
        if hung_up.await.is_err() {
            return pending().await;
        }
        sleep(assignment.kill_grace).await;
        TaskFailure::TerminalLost
    };
    let running = async {
        let result = runner.supervise(steps, theirs, overdue).await.map(drop);
        _ = ending.send(result.clone());
        result
    };
    let talking = async move {
        let is_complete = tokio::select! {
            talked = converse(connection, &mut ends, ended, control, lease) => talked.is_ok(),
            () = last_words_overdue(control, lease) => false,
        };
        if !is_complete {
            control.notify(Notice::Relay(Relay::ToGroup(Signal::HUP)));
            _ = hanging_up.send(());
        }
        // A pipe stays open, so that a command which outlives HUP does not take a part of its input for the whole.
        (is_complete, ends.terminal.is_none().then_some(ends.stdin))
    };
    let (result, (is_complete, _stdin)) = tokio::join!(biased; running, talking);
    if is_complete { result } else { Err(TaskFailure::TerminalLost) }
}

async fn await_client(control: &Control, lease: Duration) -> Option<(Connection, Streams)> {
    let mut connection = control.call_driver(lease).await?;
    let streams = timeout(lease, connection.call(&lease)).await.ok()?.ok()?;
    Some((connection, streams))
}

/// A task that was killed does not wait for a slow reader of its output.
async fn last_words_overdue(control: &Control, lease: Duration) {
    control.wait_for(|orders| orders.signal == Some(StopSignal::Kill)).await;
    sleep(heartbeat_interval(lease)).await;
}

/// Returns once the client has all the output, and knows how the command ended.
async fn converse(
    Connection { reader, writer }: Connection,
    Ends { stdin, stdout, stderr, terminal }: &mut Ends,
    ended: oneshot::Receiver<Ending>,
    control: &Control,
    lease: Duration,
) -> Result<(), TransportError> {
    let (input, unwritten) = mpsc::channel(INPUT_WINDOW);
    let (taken, untold) = mpsc::channel(INPUT_WINDOW);
    let mut listening = pin!(listen(reader, input, terminal.as_ref(), control, lease));
    let outlets = [(OutputStream::Stdout, &*stdout), (OutputStream::Stderr, &*stderr)];
    tokio::select! {
        heard = &mut listening => return heard.and(Err(TransportError::Closed)),
        spoken = speak(writer, outlets, untold, ended, lease) => spoken?,
        never = feed(stdin, unwritten, taken) => match never {},
    }
    listening.await
}

/// Until the client's goodbye.
async fn listen(
    mut reader: FrameReader,
    input: mpsc::Sender<Bytes>,
    terminal: Option<&PseudoTerminal>,
    control: &Control,
    lease: Duration,
) -> Result<(), TransportError> {
    // Dropping it is the end of the input, which only the client may declare.
    let mut input = Some(input);
    loop {
        match timeout(lease, reader.receive()).await.map_err(|_| TransportError::TimedOut)?? {
            ToTask::Input(bytes) => {
                if let Some(Err(mpsc::error::TrySendError::Full(_))) = input.as_ref().map(|it| it.try_send(bytes)) {
                    return Err(TransportError::Malformed("more input than the window allows".to_owned()));
                }
            }
            ToTask::EndOfInput => input = None,
            ToTask::Resize(window) => terminal.iter().for_each(|terminal| terminal.resize(window)),
            ToTask::Interrupt => control.notify(Notice::Relay(Relay::ToGroup(Signal::INT))),
            ToTask::Heartbeat => {}
            ToTask::Goodbye => return Ok(()),
        }
    }
}

/// Input that the command does not take is never acknowledged, so the client stops reading more.
async fn feed(stdin: &mut Inlet, mut unwritten: mpsc::Receiver<Bytes>, taken: mpsc::Sender<()>) -> Infallible {
    while let Some(bytes) = unwritten.recv().await {
        if stdin.write_all(&bytes).await.is_err() || taken.send(()).await.is_err() {
            break;
        }
    }
    stdin.close();
    pending().await
}

async fn speak(
    mut writer: FrameWriter,
    outlets: [(OutputStream, &Outlet); 2],
    mut untold: mpsc::Receiver<()>,
    mut ended: oneshot::Receiver<Ending>,
    lease: Duration,
) -> Result<(), TransportError> {
    let [(first, stdout), (second, stderr)] = outlets;
    let ending = loop {
        let message = tokio::select! {
            ending = &mut ended => break ending.map_err(|_| TransportError::Closed)?,
            bytes = stdout.read() => FromTask::Output(first, bytes),
            bytes = stderr.read() => FromTask::Output(second, bytes),
            Some(()) = untold.recv() => FromTask::InputTaken,
            () = sleep(heartbeat_interval(lease)) => FromTask::Heartbeat,
        };
        writer.send(&message).await?;
    };
    for (stream, outlet) in outlets {
        for bytes in std::iter::from_fn(|| outlet.read_now()).take(LAST_READS) {
            writer.send(&FromTask::Output(stream, bytes)).await?;
        }
    }
    writer.send(&FromTask::Ended(ending)).await
}
