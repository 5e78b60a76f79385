//! A task's standard input, ready to be written to it.

use std::fs::File;
use std::io::{self, BufReader, PipeWriter, Read};

use flate2::read::MultiGzDecoder;
use hearth_common::task::TaskFailure;

const BUFFER_BYTES: usize = 64 << 10;

pub(super) struct Feed {
    /// What to call it when it cannot be read.
    name: String,
    source: Source,
}

enum Source {
    /// Kept apart so that the kernel moves it to the pipe with no copy.
    File(io::Take<File>),
    Other(Box<dyn Read + Send>),
}

/// The error of a reader that knows who is to blame. Any other is the fault of this machine or of the data.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Blamed(pub TaskFailure);

impl Feed {
    pub(super) fn file(name: impl ToString, file: io::Take<File>) -> Self {
        Self { name: name.to_string(), source: Source::File(file) }
    }

    pub(super) fn reader(name: impl ToString, reader: impl Read + Send + 'static) -> Self {
        Self { name: name.to_string(), source: Source::Other(Box::new(reader)) }
    }

    pub(super) fn unpacked(self) -> Self {
        match self.source {
            Source::File(file) => Self::reader(self.name, MultiGzDecoder::new(file)),
            Source::Other(reader) => Self::reader(self.name, MultiGzDecoder::new(reader)),
        }
    }

    /// Blocks the thread. A task that stops reading early is no failure.
    pub(super) fn write_to(self, mut pipe: PipeWriter) -> Result<(), TaskFailure> {
        let copied = match self.source {
            Source::File(mut file) => io::copy(&mut file, &mut pipe),
            Source::Other(reader) => io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, reader), &mut pipe),
        };
        match copied.map_err(io::Error::downcast) {
            Ok(_) => Ok(()),
            Err(Ok(Blamed(failure))) => Err(failure),
            Err(Err(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            Err(Err(error)) => Err(TaskFailure::Io(format!("cannot read {}: {error}", self.name))),
        }
    }
}
