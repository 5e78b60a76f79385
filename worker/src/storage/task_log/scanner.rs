//! Reading the shared file record by record, while it grows.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::record::{self, Header, HeaderBytes};
use crate::system::account::open_plain_file;

pub(super) struct Scanner {
    path: PathBuf,
    /// `None` until the first read, and after one that met the present end.
    file: Option<BufReader<File>>,
    /// Where the next record starts.
    pub offset: u64,
}

impl Scanner {
    pub(super) fn new(folder: &Path, offset: u64) -> Self {
        Self { path: record::shared_path(folder), file: None, offset }
    }

    /// The next record, if it is there yet. It comes with its bytes only if they are wanted.
    pub(super) fn next(&mut self, is_wanted: impl Fn(&Header) -> bool) -> io::Result<Option<(Header, Vec<u8>)>> {
        match self.read(is_wanted) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof) => Ok(None),
            record => record.map(Some),
        }
    }

    fn read(&mut self, is_wanted: impl Fn(&Header) -> bool) -> io::Result<(Header, Vec<u8>)> {
        let mut file = match self.file.take() {
            Some(file) => file,
            None => {
                let mut file = open_plain_file(&self.path)?;
                file.seek(SeekFrom::Start(self.offset))?;
                BufReader::new(file)
            }
        };
        let (mut header, mut bytes) = (HeaderBytes::default(), Vec::new());
        file.read_exact(header.as_flattened_mut())?;
        let header = Header::decode(header).ok_or_else(|| io::Error::other("the tasks' log is damaged"))?;
        if !is_wanted(&header) {
            file.seek_relative(header.length.into())?;
        } else if file.by_ref().take(header.length.into()).read_to_end(&mut bytes)? < header.length as usize {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.offset += size_of::<HeaderBytes>() as u64 + u64::from(header.length);
        self.file = Some(file);
        Ok((header, bytes))
    }
}
