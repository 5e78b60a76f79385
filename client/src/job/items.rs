//! Files that give a step its items.

use std::fs::File;
use std::io;
use std::path::Path;

use bytes::Bytes;
use hearth_common::files::split::Fingerprint;
use hearth_common::text::{OsText, apply_byte_order_mark, read_bounded};
use hearth_common::units::Size;

use super::mistake::Mistake;
use super::origin::Origin;
use super::sheet;
use super::values::{MAX_TASKS, too_many_tasks};
use crate::plan::Items;

const MAX_FILE_BYTES: u64 = 512 << 20;
/// Linux starts no program with a variable or an argument of 128k.
const MAX_ITEM_BYTES: usize = 120 << 10;

/// Reads lists and sheets, and notes their files.
pub(super) struct ItemFiles<'a> {
    origin: &'a Origin,
    read: Vec<Fingerprint>,
}

impl<'a> ItemFiles<'a> {
    pub(super) fn new(origin: &'a Origin) -> Self {
        Self { origin, read: Vec::new() }
    }

    pub(super) fn lines(&mut self, path: &Path) -> Result<Items, Mistake> {
        self.read(path, MAX_FILE_BYTES, |bytes| parse(bytes).map(Items::List))
    }

    pub(super) fn rows(&mut self, path: &Path) -> Result<Items, Mistake> {
        self.read(path, sheet::MAX_BYTES, sheet::parse)
    }

    /// Those that can be read again, which a pipe cannot.
    pub(super) fn files(&self) -> Vec<Fingerprint> {
        self.read.clone()
    }

    /// `-` is standard input.
    fn read(&mut self, path: &Path, limit: u64, parse: fn(Vec<u8>) -> Result<Items, String>) -> Result<Items, Mistake> {
        let (name, read) = if path == "-" {
            self.origin.require_user("standard input")?;
            ("standard input".to_owned(), read_bounded(io::stdin(), limit))
        } else {
            let path = self.origin.locate(path)?;
            if path.exists() && !path.is_file() {
                self.origin.require_user("a pipe or device")?;
            }
            self.read.extend(Fingerprint::of(&path).ok());
            (path.display().to_string(), File::open(path).and_then(|file| read_bounded(file, limit)))
        };
        let items = read.map_err(|error| error.to_string()).and_then(parse);
        items.map_err(|cause| Mistake::missing_file(format!("cannot read items from {name}: {cause}")))
    }
}

/// Drops what an editor adds: a byte order mark, line ends of any kind, and blank lines. Other bytes stay.
pub(super) fn parse(bytes: Vec<u8>) -> Result<Vec<OsText>, String> {
    let text = Bytes::from(apply_byte_order_mark(bytes));
    let line_end = line_end(&text);
    let mut items = Vec::new();
    for (line, number) in text.split(|byte| *byte == line_end).zip(1u64..) {
        if line.trim_ascii().is_empty() {
            continue;
        }
        let item = &line[..line.iter().rposition(|byte| *byte != b'\r').map_or(0, |last| last + 1)];
        check(item).map_err(|cause| format!("line {number} {cause}"))?;
        if items.len() == MAX_TASKS as usize {
            return Err(too_many_tasks());
        }
        items.push(text.slice_ref(item).into());
    }
    Ok(items)
}

pub(super) fn line_end(text: &[u8]) -> u8 {
    if text.contains(&b'\n') { b'\n' } else { b'\r' }
}

pub(super) fn check(item: &[u8]) -> Result<(), String> {
    if item.contains(&0) {
        return Err("holds a NUL byte, which no command can be given: save it as UTF-8 text".to_owned());
    }
    if item.len() > MAX_ITEM_BYTES {
        return Err(format!("is longer than the limit of {}: pass such data as `input`", Size(MAX_ITEM_BYTES as u64)));
    }
    Ok(())
}
