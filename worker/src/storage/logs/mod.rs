//! Logs that keep their head and their tail within a cap, and that another process can read as they grow.
//!
//! The first half of the cap is the file itself. The rest goes into segments of a quarter each, named `FILE.OFFSET`
//! after their position in the whole stream, of which the last two stay. No file is ever rewritten, so a reader needs
//! no lock, and a writer that is killed leaves a log that reads like any other.

#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use hearth_common::model::task::OutputStream;

use crate::storage::blocks::cannot;
use crate::system::account::{create_plain_file, open_plain_file};

/// A log that may still grow: `read` returns 0 at its present end, and more later.
pub(crate) trait LogSource: Read + Send + 'static {
    /// Whether nothing more will be written. A log also ends with the process that writes it.
    fn is_complete(&self) -> bool;

    /// What is missing from all that has been read.
    fn gap(&self) -> Option<Gap>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Gap {
    #[error("{0} bytes of it were cut, as it is over the worker's --log-cap: write large results to an `output`")]
    Cut(u64),
    #[error("it was not kept, as its executor's tasks had printed 100 times the worker's --log-cap")]
    OverLimit,
    #[error("a part of it could not be written, as on a full disk")]
    Unwritten,
}

/// Where a process's own stream is logged, within its folder.
pub(crate) fn path_of(folder: &Path, stream: OutputStream) -> PathBuf {
    folder.join(match stream {
        OutputStream::Stdout => "stdout",
        OutputStream::Stderr => "stderr",
    })
}

/// What stands in a log for the bytes that were dropped.
pub(crate) fn cut_mark(bytes: u64) -> String {
    format!("\n[hearth: {bytes} bytes cut here, as the log is over the worker's --log-cap]\n")
}

/// Creates no file until there is something to write.
pub(crate) struct CappedLog {
    path: PathBuf,
    head_bytes: u64,
    segment_bytes: u64,
    written: u64,
    /// The file being written, and the offset at which it is full.
    current: Option<(File, u64)>,
}

impl CappedLog {
    pub(crate) fn new(path: PathBuf, cap: u64) -> Self {
        Self { path, head_bytes: (cap / 2).max(1), segment_bytes: (cap / 4).max(1), written: 0, current: None }
    }

    fn start_segment(&self) -> io::Result<(File, u64)> {
        let oldest = self.written.saturating_sub(2 * self.segment_bytes);
        if oldest >= self.head_bytes {
            _ = fs::remove_file(segment_path(&self.path, oldest));
        }
        let length = if self.written == 0 { self.head_bytes } else { self.segment_bytes };
        Ok((create_plain_file(&segment_path(&self.path, self.written))?, self.written + length))
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.is_empty() {
            return Ok(0);
        }
        let (file, full_at) = match &mut self.current {
            Some(current) if self.written < current.1 => current,
            _ => self.current.insert(self.start_segment()?),
        };
        let room = usize::try_from(*full_at - self.written).unwrap_or(usize::MAX);
        let written = file.write(&bytes[..bytes.len().min(room)])?;
        self.written += written as u64;
        Ok(written)
    }
}

impl Write for CappedLog {
    /// An error names the path.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes).map_err(|error| note_unwritten(&self.path, &error))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Reads a [`CappedLog`], with a [`cut_mark`] wherever something is missing. A log with no file yet is empty.
pub(crate) struct CappedReader {
    path: PathBuf,
    /// In the whole stream.
    position: u64,
    /// The file being read, and the offset at which it starts.
    current: Option<(File, u64)>,
    mark: io::Cursor<String>,
    cut_bytes: u64,
}

impl CappedReader {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path, position: 0, current: None, mark: io::Cursor::default(), cut_bytes: 0 }
    }

    fn read_current(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some((file, _)) = &mut self.current else { return Ok(0) };
        let length = file.read(buffer)?;
        self.position += length as u64;
        Ok(length)
    }

    /// The oldest segment behind the current one.
    fn open_next(&self) -> io::Result<Option<(File, u64)>> {
        loop {
            let next = match &self.current {
                None => Some(0),
                Some((_, start)) => segment_offsets(&self.path)?.into_iter().filter(|offset| offset > start).min(),
            };
            let Some(offset) = next else { return Ok(None) };
            match open_plain_file(&segment_path(&self.path, offset)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound && offset == 0 => return Ok(None),
                // The writer has dropped it since the listing.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                opened => return Ok(Some((opened?, offset))),
            }
        }
    }
}

impl Read for CappedReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = match self.mark.read(buffer)? {
                0 => self.read_current(buffer)?,
                length => length,
            };
            if length > 0 || buffer.is_empty() {
                return Ok(length);
            }
            let Some((file, offset)) = self.open_next()? else { return Ok(0) };
            // The writer may have filled this segment between the last read and the listing.
            if let length @ 1.. = self.read_current(buffer)? {
                return Ok(length);
            }
            if offset > self.position {
                self.mark = io::Cursor::new(cut_mark(offset - self.position));
                self.cut_bytes += offset - self.position;
            }
            self.position = offset;
            self.current = Some((file, offset));
        }
    }
}

impl LogSource for CappedReader {
    fn is_complete(&self) -> bool {
        false
    }

    fn gap(&self) -> Option<Gap> {
        if has_unwritten(&self.path) {
            Some(Gap::Unwritten)
        } else {
            (self.cut_bytes > 0).then_some(Gap::Cut(self.cut_bytes))
        }
    }
}

/// Marks a log as one that lacks something, with an empty file, which needs no room. The error names the path.
pub(crate) fn note_unwritten(log: &Path, error: &io::Error) -> io::Error {
    _ = create_plain_file(&unwritten_mark(log));
    cannot("write", log, error)
}

pub(crate) fn has_unwritten(log: &Path) -> bool {
    unwritten_mark(log).exists()
}

fn unwritten_mark(path: &Path) -> PathBuf {
    path.with_added_extension("incomplete")
}

fn segment_path(path: &Path, offset: u64) -> PathBuf {
    if offset == 0 { path.to_owned() } else { path.with_added_extension(offset.to_string()) }
}

fn segment_offsets(path: &Path) -> io::Result<Vec<u64>> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let prefix = format!("{}.", name.display());
    let files = fs::read_dir(folder)?.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
    let offsets = files.filter_map(|file| {
        let offset = file.file_name().to_str()?.strip_prefix(&prefix)?.parse().ok()?;
        (segment_path(path, offset) == file.path()).then_some(offset)
    });
    Ok(offsets.collect())
}
