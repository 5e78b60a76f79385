//! Users' text: kept exactly on its way to a command, and made harmless on its way to a terminal.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use encoding_rs::Encoding;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::units::Size;

/// An argument, item, path or variable. Linux lets these be any bytes, so JSON holds a string where
/// they are UTF-8 and a list of numbers where they are not.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OsText(Bytes);

impl OsText {
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_os_str(&self) -> &OsStr {
        OsStr::from_bytes(&self.0)
    }

    pub fn as_path(&self) -> &Path {
        Path::new(self.as_os_str())
    }
}

impl From<Bytes> for OsText {
    fn from(bytes: Bytes) -> Self {
        Self(bytes)
    }
}

impl From<Vec<u8>> for OsText {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes.into())
    }
}

impl From<String> for OsText {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl From<&str> for OsText {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<OsString> for OsText {
    fn from(text: OsString) -> Self {
        text.into_vec().into()
    }
}

impl From<PathBuf> for OsText {
    fn from(path: PathBuf) -> Self {
        path.into_os_string().into()
    }
}

impl fmt::Display for OsText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        String::from_utf8_lossy(&self.0).fmt(f)
    }
}

impl fmt::Debug for OsText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_os_str().fmt(f)
    }
}

impl Serialize for OsText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) if serializer.is_human_readable() => serializer.serialize_str(text),
            _ => serializer.serialize_bytes(&self.0),
        }
    }
}

impl<'de> Deserialize<'de> for OsText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Bytes::deserialize(deserializer).map(Self)
    }
}

/// `text` on one line, with control characters escaped so that they cannot steer a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// "1 core", "2 cores".
pub fn count(number: impl Into<u64>, noun: &str) -> String {
    let number = number.into();
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The known name that `typed` was most likely meant to be.
pub fn closest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LEAST_SIMILARITY: f64 = 0.8;
    const LONGEST_TYPO: usize = 256;
    known
        .into_iter()
        .filter(|name| name.len().max(typed.len()) <= LONGEST_TYPO)
        .map(|name| (strsim::jaro_winkler(typed, name), name))
        .filter(|(similarity, _)| *similarity >= LEAST_SIMILARITY)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// All of `source`, unless it has more than `max_bytes`.
pub fn read_bounded(source: impl Read, max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if source.take(max_bytes + 1).read_to_end(&mut bytes)? as u64 > max_bytes {
        let problem = format!("it is larger than the limit of {}", Size(max_bytes));
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, problem));
    }
    Ok(bytes)
}

/// Reads a job, queue or config file of at most `max_bytes`. See [`decode_document`].
pub fn read_document(path: &Path, max_bytes: u64) -> io::Result<String> {
    decode_document(read_bounded(File::open(path)?, max_bytes)?)
}

/// The text of a job, queue or config file, however an editor saved it: with no byte order mark and no CRLF.
pub fn decode_document(bytes: Vec<u8>) -> io::Result<String> {
    let bytes = apply_byte_order_mark(bytes);
    let text = str::from_utf8(&bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
        io::Error::new(io::ErrorKind::InvalidData, format!("line {line} is not UTF-8: save the file as UTF-8"))
    })?;
    Ok(text.replace("\r\n", "\n"))
}

/// Drops a byte order mark, and turns the UTF-16 that it announces into UTF-8. Any other bytes stay as they are.
pub fn apply_byte_order_mark(mut bytes: Vec<u8>) -> Vec<u8> {
    let Some((encoding, mark)) = Encoding::for_bom(&bytes) else { return bytes };
    match encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]) {
        Some(text) => text.into_owned().into_bytes(),
        None => bytes.split_off(mark),
    }
}

/// Why `text` names no variant of `T`.
pub(crate) fn not_one_of<T: strum::VariantArray + fmt::Display>(text: &str) -> String {
    format!("{text:?} is not one of: {}", Vec::from_iter(T::VARIANTS.iter().map(T::to_string)).join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_survive_json() {
        for (text, json) in [(OsText::from("a b"), r#""a b""#), (OsText::from(vec![255, 0]), "[255,0]")] {
            assert_eq!(serde_json::to_string(&text).unwrap(), json);
            assert_eq!(serde_json::from_str::<OsText>(json).unwrap(), text);
        }
    }

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(printable("é\x1b[2J\n"), "é\\u{1b}[2J\\n");
    }

    #[test]
    fn documents_read_alike_however_they_were_saved() {
        let read = |bytes: &[u8]| {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, bytes).unwrap();
            read_document(file.path(), 12).map_err(|error| error.to_string())
        };
        for saved in [&b"a\nb"[..], b"a\r\nb", b"\xef\xbb\xbfa\nb", b"\xff\xfea\0\r\0\n\0b\0"] {
            assert_eq!(read(saved).unwrap(), "a\nb");
        }
        assert!(read(b"a\n\xe9").unwrap_err().contains("line 2"));
        assert!(read(&[b'a'; 13]).unwrap_err().contains("limit of 12b"));
    }
}
