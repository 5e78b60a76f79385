//! Input files: telling that two machines see the same one, and cutting it at line ends.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::text::OsText;
use crate::time::Timestamp;

/// Enough about a file to tell it from another at the same path, without reading all of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    /// Absolute.
    pub path: OsText,
    pub size: u64,
    pub modified: Timestamp,
    /// A hash of the first and the last bytes.
    pub sample: u64,
}

impl Fingerprint {
    const SAMPLE_BYTES: u64 = 4096;

    pub fn of(path: &Path) -> io::Result<Self> {
        // Checked first, because opening a named pipe would block.
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
        }
        let (file, size) = (File::open(path)?, metadata.len());
        let length = size.min(Self::SAMPLE_BYTES);
        let mut sample = vec![0; 2 * length as usize];
        let (head, tail) = sample.split_at_mut(length as usize);
        file.read_exact_at(head, 0)?;
        file.read_exact_at(tail, size - length)?;
        let [a, b, c, d, e, f, g, h, ..] = *blake3::hash(&sample).as_bytes();
        let sample = u64::from_le_bytes([a, b, c, d, e, f, g, h]);
        Ok(Self { path: path.to_owned().into(), size, modified: metadata.modified()?.into(), sample })
    }

    /// Whether this machine sees that very file.
    pub fn matches(&self) -> bool {
        Self::of(self.path.as_path()).is_ok_and(|here| here == *self)
    }
}

/// Whether a file is unpacked as it is read, and so never split.
pub fn is_compressed(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "gz")
}

/// The lines that start within `range`. Ranges that tile a file so read each line exactly once.
pub fn read_lines<F: Read + Seek>(mut file: F, range: Range<u64>) -> io::Result<io::Take<F>> {
    let end = next_line_start(&mut file, range.end)?;
    let start = next_line_start(&mut file, range.start)?;
    file.seek(SeekFrom::Start(start))?;
    Ok(file.take(end.saturating_sub(start)))
}

fn next_line_start(file: &mut (impl Read + Seek), offset: u64) -> io::Result<u64> {
    let Some(before) = offset.checked_sub(1) else { return Ok(0) };
    file.seek(SeekFrom::Start(before))?;
    Ok(before + BufReader::new(file).skip_until(b'\n')? as u64)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn splits_are_whole_lines_and_add_up_to_the_file(
            data in prop::collection::vec(prop::sample::select(&b"a\r\n\xff"[..]), 0..200),
            split in 1..40u64,
        ) {
            let mut joined = Vec::new();
            for start in (0..data.len() as u64).step_by(split as usize) {
                read_lines(io::Cursor::new(&data), start..start + split)?.read_to_end(&mut joined)?;
                prop_assert!(joined.len() == data.len() || joined.ends_with(b"\n"));
            }
            prop_assert_eq!(joined, data);
        }
    }

    #[test]
    fn a_file_of_the_same_size_and_age_is_still_another_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "one").unwrap();
        let modified = file.as_file().metadata().unwrap().modified().unwrap();
        let original = Fingerprint::of(file.path()).unwrap();
        assert!(original.matches());
        std::fs::write(&file, "two").unwrap();
        file.as_file().set_modified(modified).unwrap();
        assert!(!original.matches());
    }
}
