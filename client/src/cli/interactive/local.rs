//! This process's own terminal and standard input.

use std::io::{self, IsTerminal, Read};
use std::thread;

use bytes::Bytes;
use hearth_common::protocol::terminal::{CHUNK_BYTES, Streams, Window};
use rustix::termios::{self, OptionalActions, SpecialCodeIndex, Termios};
use tokio::sync::mpsc;

/// The terminal passes every key on as it is, until this is dropped.
pub(super) struct RawTerminal {
    before: Termios,
}

impl RawTerminal {
    /// `None` unless standard input and output are both a terminal. In `hearth run ... | less`, the keys are the pager's.
    pub(super) fn enter() -> io::Result<Option<Self>> {
        if !io::stdin().is_terminal() || !io::stdout().is_terminal() || is_in_background() {
            return Ok(None);
        }
        let before = termios::tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Drain, &raw)?;
        Ok(Some(Self { before }))
    }

    pub(super) fn streams(&self) -> Streams {
        let erase = self.before.special_codes[SpecialCodeIndex::VERASE];
        Streams::Terminal { window: window(), erase, has_stderr: io::stderr().is_terminal() }
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.before);
    }
}

pub(super) fn window() -> Window {
    let (rows, columns) = termios::tcgetwinsize(io::stdout()).map_or((0, 0), |size| (size.ws_row, size.ws_col));
    Window { rows, columns }
}

/// As after `hearth run ... &`, where touching the terminal would stop this process.
fn is_in_background() -> bool {
    termios::tcgetpgrp(io::stdin()).is_ok_and(|foreground| foreground != rustix::process::getpgrp())
}

/// Standard input, up to its end or its first error. A thread reads it, since no read of it can be cancelled.
pub(super) fn read_input() -> io::Result<mpsc::Receiver<io::Result<Bytes>>> {
    let (chunks, receiver) = mpsc::channel(1);
    if is_in_background() {
        return Ok(receiver);
    }
    thread::Builder::new().name("input".into()).spawn(move || {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            let chunk = match io::stdin().read(&mut buffer) {
                Ok(0) => return,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                read => read.map(|length| Bytes::copy_from_slice(&buffer[..length])),
            };
            let is_last = chunk.is_err();
            if chunks.blocking_send(chunk).is_err() || is_last {
                return;
            }
        }
    })?;
    Ok(receiver)
}
