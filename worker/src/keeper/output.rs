//! One of the child's two streams, on its way from a pipe to a log.

use std::io::Write;
use std::os::fd::BorrowedFd;

use rustix::buffer::spare_capacity;
use rustix::io::Errno;

use super::tail::Tail;
use crate::storage::logs::CappedLog;

const CHUNK_BYTES: usize = 64 << 10;
/// The most that a pipe holds, unless the machine allows more.
const PIPE_CHUNKS: usize = 16;

pub(super) struct Output<'a> {
    pipe: BorrowedFd<'a>,
    has_ended: bool,
    log: CappedLog,
    chunk: Vec<u8>,
    tail: Tail,
}

impl<'a> Output<'a> {
    /// `pipe` does not block.
    pub(super) fn new(pipe: BorrowedFd<'a>, log: CappedLog) -> Self {
        Self { pipe, has_ended: false, log, chunk: Vec::new(), tail: Tail::default() }
    }

    pub(super) fn pipe(&self) -> Option<BorrowedFd<'_>> {
        (!self.has_ended).then_some(self.pipe)
    }

    /// Logs the next piece. Returns whether there was one.
    pub(super) fn pump(&mut self) -> bool {
        self.chunk.reserve(CHUNK_BYTES);
        match rustix::io::read(self.pipe, spare_capacity(&mut self.chunk)) {
            Ok(1..) => {
                self.log_chunk();
                return true;
            }
            Err(Errno::AGAIN | Errno::INTR) => {}
            Ok(0) | Err(_) => self.has_ended = true,
        }
        false
    }

    /// Logs what the dead tree left in the pipe, and returns the end of the stream. It does not wait for the pipe to
    /// close, as the tree may have passed it to a process outside.
    pub(super) fn finish(&mut self) -> &mut Tail {
        for _ in 0..PIPE_CHUNKS {
            if !self.pump() {
                break;
            }
        }
        &mut self.tail
    }

    fn log_chunk(&mut self) {
        // A full disk costs this piece of the log, and not the process.
        _ = self.log.write_all(&self.chunk);
        self.tail.push(&self.chunk);
        self.chunk.clear();
    }
}
