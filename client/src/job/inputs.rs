//! Turns a step's globs into partitions: of the client's files, or of those in the workers' data folders.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use hearth_common::protocol::DataFile;
use hearth_common::split::{Fingerprint, is_compressed};
use hearth_common::text::OsText;

use super::mistake::{Mistake, Placed};
use super::origin::Origin;
use super::values::too_many_tasks;
use super::wildcard::matching_files;
use crate::plan::{DataSplit, FileSplit, Source, Step};

const DEFAULT_SPLIT_BYTES: u64 = 64 << 20;
pub(super) const DATA_PREFIX: &str = "data:";

/// For each `data:` glob, what each node answered. A glob without an entry was not looked up, and gives no files.
pub(crate) type DataListing = BTreeMap<String, Vec<(String, Result<Vec<DataFile>, String>)>>;

/// Each of the client's files that a planned step reads.
pub(crate) fn input_files(step: &Step) -> impl Iterator<Item = &Fingerprint> {
    let splits = match &step.source {
        Source::Files(splits) => splits.as_slice(),
        _ => &[],
    };
    splits.iter().filter(|split| split.range.start == 0).map(|split| &split.file)
}

pub(super) struct Inputs<'a> {
    pub(super) origin: &'a Origin,
    pub(super) data: &'a DataListing,
    pub(super) split_bytes: Option<u64>,
    /// How many more tasks the job may have.
    pub(super) room: u64,
}

impl Inputs<'_> {
    pub(super) fn source(mut self, globs: &[Placed<String>]) -> Result<Source, Mistake> {
        match globs.iter().partition::<Vec<_>, _>(|glob| glob.value.starts_with(DATA_PREFIX)) {
            (data, files) if data.is_empty() => self.files(&files).map(Source::Files),
            (data, files) if files.is_empty() => self.data_files(&data).map(Source::Data),
            (data, _) => Err(Mistake::new("one step cannot read both `data:` files and others")
                .fix("read them in two steps; a `shuffle` can bring them together")
                .at(&data[0].place)),
        }
    }

    fn files(&mut self, globs: &[&Placed<String>]) -> Result<Vec<FileSplit>, Mistake> {
        let (mut splits, mut seen) = (Vec::new(), HashSet::new());
        for Placed { value: glob, place } in globs {
            for path in self.matches(glob).map_err(|mistake| mistake.at(place))? {
                if seen.insert(path.clone()) {
                    splits.extend(self.file_splits(&path).map_err(|mistake| mistake.at(place))?);
                }
            }
        }
        Ok(splits)
    }

    fn matches(&self, glob: &str) -> Result<Vec<PathBuf>, Mistake> {
        let located = self.origin.locate(glob.as_ref())?;
        let base = self.origin.folder()?.filter(|_| !glob.starts_with('/')).unwrap_or_else(|| "/".into());
        let found = matching_files(&base, glob).map_err(Mistake::new)?;
        if !found.is_empty() {
            return Ok(found.into_iter().collect());
        }
        let fix = if located.is_dir() {
            format!("it is a folder; for its files, write \"{}/*\"", glob.trim_end_matches('/'))
        } else if glob.starts_with('~') || glob.contains(['$', '{']) {
            "`~`, variables and braces are not expanded; `*`, `?`, `[...]` and `**` are".to_owned()
        } else {
            format!("there is no {}, and inputs are found before any step runs", located.display())
        };
        Err(Mistake::new(format!("no file matches `{glob}`")).fix(fix))
    }

    fn file_splits(&mut self, path: &Path) -> Result<Vec<FileSplit>, Mistake> {
        self.origin.admit(path)?;
        let unreadable = |error| Mistake::new(format!("cannot read {}: {error}", path.display()));
        let file = Fingerprint::of(path).map_err(unreadable)?;
        Ok(self.ranges(path, file.size)?.map(|range| FileSplit { file: file.clone(), range }).collect())
    }

    fn data_files(&mut self, globs: &[&Placed<String>]) -> Result<Vec<DataSplit>, Mistake> {
        let (mut splits, mut seen) = (Vec::new(), HashSet::new());
        for Placed { value: glob, place } in globs {
            for (path, (size, nodes)) in self.replicas(glob).map_err(|mistake| mistake.at(place))? {
                if seen.insert(path.clone()) {
                    let ranges = self.ranges(path.as_path(), size).map_err(|mistake| mistake.at(place))?;
                    splits.extend(ranges.map(|range| DataSplit {
                        path: path.clone(),
                        size,
                        range,
                        nodes: nodes.clone(),
                    }));
                }
            }
        }
        Ok(splits)
    }

    /// The size of each file that matches, and the nodes that hold it.
    fn replicas(&self, glob: &str) -> Result<BTreeMap<OsText, (u64, Vec<String>)>, Mistake> {
        let mut files = BTreeMap::<OsText, (u64, Vec<String>)>::new();
        let Some(answers) = self.data.get(&glob[DATA_PREFIX.len()..]) else { return Ok(files) };
        for (node, answer) in answers {
            let listed =
                answer.as_ref().map_err(|cause| Mistake::new(format!("{node} cannot list `{glob}`: {cause}")))?;
            for DataFile { path, size } in listed {
                let (first_size, nodes) = files.entry(path.clone()).or_insert((*size, Vec::new()));
                if first_size != size {
                    let problem = format!("{path} has {first_size} bytes on {} and {size} bytes on {node}", nodes[0]);
                    return Err(Mistake::new(problem).fix("one path is one file, so mend or remove a copy"));
                }
                if !nodes.contains(node) {
                    nodes.push(node.clone());
                }
            }
        }
        if files.is_empty() {
            let fix = "the glob starts from the folders that workers were given with --data";
            return Err(Mistake::new(format!("no file on any worker matches `{glob}`")).fix(fix));
        }
        Ok(files)
    }

    /// An empty file is still one partition.
    fn ranges(&mut self, path: &Path, size: u64) -> Result<impl Iterator<Item = Range<u64>> + use<>, Mistake> {
        let length = if is_compressed(path) { size.max(1) } else { self.split_bytes.unwrap_or(even_split(size)) };
        let count = size.div_ceil(length).max(1);
        let too_many = || Mistake::new(too_many_tasks()).fix("raise `split`, or read fewer files");
        self.room = self.room.checked_sub(count).ok_or_else(too_many)?;
        Ok((0..count).map(move |index| index * length..size.min((index + 1).saturating_mul(length))))
    }
}

/// Cuts a large file into an even number of equal parts. Most clusters have an even number of cores, and would
/// spend their last round on an odd part or a short remainder.
fn even_split(size: u64) -> u64 {
    match size.div_ceil(DEFAULT_SPLIT_BYTES) {
        0 | 1 => DEFAULT_SPLIT_BYTES,
        parts => size.div_ceil(parts.next_multiple_of(2)),
    }
}
