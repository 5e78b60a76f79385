//! The worker's side of the task log, which it reads while the executor writes it.

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

use hearth_common::ids::AttemptId;
use hearth_common::task::OutputStream;

use super::index::TaskLogIndex;
use super::record::{self, Header, Kind};
use super::scanner::Scanner;
use crate::logs::{CappedReader, LogSource};

/// One stream of one attempt, or of all of them. Reading it blocks the thread.
pub(crate) struct TaskLogReader {
    folder: PathBuf,
    attempt: Option<AttemptId>,
    stream: OutputStream,
    records: Scanner,
    /// What comes before the next record.
    pending: Box<dyn Read + Send>,
    /// The streams that have moved to their own logs, and have not ended.
    moved: BTreeMap<AttemptId, CappedReader>,
    has_ended: bool,
}

impl TaskLogReader {
    pub(crate) fn of_all(folder: &Path, stream: OutputStream) -> Self {
        Self::new(folder, None, stream, 0)
    }

    pub(crate) fn of_attempt(
        folder: &Path,
        attempt: AttemptId,
        stream: OutputStream,
        index: &mut TaskLogIndex,
    ) -> io::Result<Self> {
        Ok(Self::new(folder, Some(attempt), stream, index.start_of(folder, attempt)?))
    }

    fn new(folder: &Path, attempt: Option<AttemptId>, stream: OutputStream, offset: u64) -> Self {
        Self {
            folder: folder.to_owned(),
            attempt,
            stream,
            records: Scanner::new(folder, offset),
            pending: Box::new(io::empty()),
            moved: BTreeMap::new(),
            has_ended: false,
        }
    }

    /// False if no whole record is there yet.
    fn take_record(&mut self) -> io::Result<bool> {
        let is_ours = |attempt| self.attempt.is_none_or(|wanted| wanted == attempt);
        let record =
            self.records.next(|header| is_ours(header.attempt) && header.kind == Kind::Printed(self.stream))?;
        let Some((Header { attempt, kind, .. }, bytes)) = record else { return Ok(false) };
        if !is_ours(attempt) {
            return Ok(true);
        }
        match kind {
            Kind::Printed(stream) if stream == self.stream => self.pending = Box::new(Cursor::new(bytes)),
            Kind::Moved(stream) if stream == self.stream => {
                self.moved.insert(attempt, CappedReader::new(record::own_path(&self.folder, attempt, stream)));
            }
            Kind::Printed(_) | Kind::Moved(_) => {}
            Kind::Ended => {
                self.has_ended = self.attempt.is_some();
                if let Some(rest) = self.moved.remove(&attempt) {
                    self.pending = Box::new(rest);
                }
            }
        }
        Ok(true)
    }
}

impl Read for TaskLogReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.pending.read(buffer)?;
            if length > 0 || buffer.is_empty() || self.has_ended {
                return Ok(length);
            }
            if !self.take_record()? {
                let mut reads = self.moved.values_mut().map(|own| own.read(buffer));
                return reads.find(|read| !matches!(read, Ok(0))).unwrap_or(Ok(0));
            }
        }
    }
}

impl LogSource for TaskLogReader {
    fn is_complete(&mut self) -> bool {
        self.has_ended
    }
}
