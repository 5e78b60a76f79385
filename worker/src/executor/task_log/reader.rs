//! The worker's side of the task log, which it reads while the executor writes it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use hearth_common::ids::AttemptId;
use hearth_common::task::OutputStream;

use super::record::{self, Header, HeaderBytes, Kind};
use crate::logs::{CappedReader, LogSource};

/// One stream of one attempt, or of all of them. Reading it blocks the thread.
pub(crate) struct TaskLogReader {
    folder: PathBuf,
    attempt: Option<AttemptId>,
    stream: OutputStream,
    records: Option<BufReader<File>>,
    /// Where the next record starts.
    offset: u64,
    /// What comes before the next record.
    pending: Box<dyn Read + Send>,
    /// The streams that have moved to their own logs, and have not ended.
    moved: BTreeMap<AttemptId, CappedReader>,
    has_ended: bool,
}

impl TaskLogReader {
    /// With no `attempt`, it reads what all the tasks printed.
    pub(crate) fn new(folder: &Path, attempt: Option<AttemptId>, stream: OutputStream) -> Self {
        Self {
            folder: folder.to_owned(),
            attempt,
            stream,
            records: None,
            offset: 0,
            pending: Box::new(io::empty()),
            moved: BTreeMap::new(),
            has_ended: false,
        }
    }

    /// False if no whole record is there yet.
    fn take_record(&mut self) -> io::Result<bool> {
        let Some((Header { attempt, kind, .. }, bytes)) = self.read_record()? else { return Ok(false) };
        if self.attempt.is_some_and(|wanted| wanted != attempt) {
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

    fn read_record(&mut self) -> io::Result<Option<(Header, Vec<u8>)>> {
        let records = match &mut self.records {
            Some(records) => records,
            None => match File::open(record::shared_path(&self.folder)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                file => self.records.insert(BufReader::with_capacity(64 << 10, file?)),
            },
        };
        match read_whole_record(records) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                records.seek(SeekFrom::Start(self.offset)).map(|_| None)
            }
            record => {
                let (header, bytes) = record?;
                self.offset += (size_of::<HeaderBytes>() + bytes.len()) as u64;
                Ok(Some((header, bytes)))
            }
        }
    }
}

fn read_whole_record(records: &mut impl Read) -> io::Result<(Header, Vec<u8>)> {
    let mut header = HeaderBytes::default();
    records.read_exact(header.as_flattened_mut())?;
    let header = Header::decode(header).ok_or_else(|| io::Error::other("the tasks' log is damaged"))?;
    let mut bytes = Vec::new();
    if records.take(header.length.into()).read_to_end(&mut bytes)? < header.length as usize {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok((header, bytes))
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
