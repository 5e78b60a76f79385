//! Between `hearth run` and its task, on the connection that an [`ExecutorHello::Input`](super::ExecutorHello) opens.
//!
//! The executor states the lease, and the client answers with its [`Streams`]. Nothing here is repeated: the task ends
//! with the connection. Both ends send heartbeats, and give up on a peer that is silent for the lease.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::model::task::{OutputStream, TaskFailure};

pub const CHUNK_BYTES: usize = 64 << 10;
/// How many chunks of input may await their `InputTaken`. So a command that reads nothing still gets its Ctrl-C.
pub const INPUT_WINDOW: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Streams {
    Pipes,
    /// Standard input and output are a terminal.
    Terminal {
        window: Window,
        /// The character that the user's backspace key sends.
        erase: u8,
        /// Otherwise standard error is a pipe.
        has_stderr: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToTask {
    Input(Bytes),
    EndOfInput,
    Resize(Window),
    /// Ctrl-C, where there is no terminal to take it as a character.
    Interrupt,
    Heartbeat,
    /// Answers `Ended`. Only then does the task end, and with it the executor that holds this connection.
    Goodbye,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromTask {
    Output(OutputStream, Bytes),
    InputTaken,
    Heartbeat,
    /// Follows all the output.
    Ended(Result<(), TaskFailure>),
}
