//! The files that tasks leave with their worker. Executors write them, and the worker serves them, so they outlive
//! their executor.

mod pending_file;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::PathBuf;

use hearth_common::model::ids::{AttemptId, ExecutorId, StageId};
use hearth_common::model::task::{BlockId, BlockKind};
use hearth_common::protocol::ExecutorToDriver;
use hearth_common::protocol::session::Frame;
use hearth_common::text::read_bounded;
use hearth_common::transport::{Chunk, codec};
pub(crate) use pending_file::{PendingFile, cannot};

use crate::storage::shuffle::map_file;
use crate::system::account::open_plain_file;

/// Small segments are read and sent together, up to about this much.
const BATCH_BYTES: usize = 256 << 10;
/// Far more than a session leaves unacknowledged. A task could put a file of any size in its place.
const MAX_FAREWELL_BYTES: u64 = 256 << 20;

/// The blocks of one application on one worker.
#[derive(Clone, Debug)]
pub(crate) struct BlockFolder(PathBuf);

impl BlockFolder {
    /// The folder is created with the first block.
    pub(crate) fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub(crate) fn create(&self, block: BlockId) -> io::Result<PendingFile> {
        let folder = self.folder_of(block);
        fs::create_dir_all(&folder).map_err(|error| cannot("create", &folder, &error))?;
        PendingFile::create(self.path_of(block))
    }

    pub(crate) fn open(&self, block: BlockId) -> io::Result<File> {
        let path = self.path_of(block);
        open_plain_file(&path).map_err(|error| cannot("read", &path, &error))
    }

    pub(crate) fn remove(&self, block: BlockId) {
        _ = fs::remove_file(self.path_of(block));
    }

    /// Deletes the shuffle and kept blocks that these stages wrote. Blocks the thread.
    pub(crate) fn drop_stages(&self, stages: &[StageId]) {
        for stage in stages {
            _ = fs::remove_dir_all(self.stage_folder(*stage));
        }
    }

    /// Keeps the last frames of an executor that exits while its driver is silent.
    pub(crate) fn write_farewell(&self, executor: ExecutorId, frames: &[Frame<ExecutorToDriver>]) -> io::Result<()> {
        let mut encoded = Vec::new();
        for frame in frames {
            codec::encode(frame, &mut encoded).map_err(io::Error::other)?;
        }
        let path = self.farewell_path(executor);
        fs::create_dir_all(self.output_folder()).map_err(|error| cannot("write", &path, &error))?;
        let mut file = PendingFile::create(path)?;
        file.write_all(&encoded)?;
        file.commit()
    }

    /// Those frames, as the executor would have sent them. Blocks the thread.
    pub(crate) fn read_farewell(&self, executor: ExecutorId) -> Option<Vec<u8>> {
        read_bounded(open_plain_file(&self.farewell_path(executor)).ok()?, MAX_FAREWELL_BYTES).ok()
    }

    /// One partition of each of these shuffle blocks.
    pub(crate) fn read_shuffle(&self, blocks: Vec<BlockId>, partition: u32) -> ShuffleSegments {
        ShuffleSegments { folder: self.clone(), blocks: blocks.into(), partition, segment: None }
    }

    fn output_folder(&self) -> PathBuf {
        self.0.join("output")
    }

    fn farewell_path(&self, executor: ExecutorId) -> PathBuf {
        self.output_folder().join(format!("{executor}.farewell"))
    }

    fn stage_folder(&self, stage: StageId) -> PathBuf {
        self.0.join(format!("stage-{stage}"))
    }

    /// Output on its way to the driver lives apart, since it may still be wanted when its stage is dropped.
    fn folder_of(&self, block: BlockId) -> PathBuf {
        match block.kind {
            BlockKind::Stdout | BlockKind::Stderr => self.output_folder(),
            BlockKind::Shuffle(_) | BlockKind::Kept | BlockKind::Cached => self.stage_folder(block.attempt.stage),
        }
    }

    fn path_of(&self, block: BlockId) -> PathBuf {
        let BlockId { attempt: AttemptId { stage, index, attempt }, executor, kind } = block;
        let kind = match kind {
            BlockKind::Shuffle(reader) => &format!("shuffle-{reader}"),
            BlockKind::Kept => "kept",
            BlockKind::Cached => "cached",
            BlockKind::Stdout => "stdout",
            BlockKind::Stderr => "stderr",
        };
        self.folder_of(block).join(format!("{stage}-{index}-{attempt}-{executor}.{kind}"))
    }
}

/// One byte stream for each block, with one file open at a time. Reading it blocks the thread.
pub(crate) struct ShuffleSegments {
    folder: BlockFolder,
    /// The one being read, and those after it.
    blocks: VecDeque<BlockId>,
    partition: u32,
    segment: Option<io::Take<File>>,
}

impl ShuffleSegments {
    pub(crate) fn is_finished(&self) -> bool {
        self.blocks.is_empty()
    }

    pub(crate) fn next_batch(&mut self) -> Vec<Chunk> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES
            && let Some(chunk) = self.next()
        {
            bytes += size_of::<Chunk>() + if let Chunk::Data(data) = &chunk { data.len() } else { 0 };
            batch.push(chunk);
        }
        batch
    }

    fn read_chunk(&mut self, block: BlockId) -> io::Result<Chunk> {
        let mut segment = match self.segment.take() {
            Some(segment) => segment,
            None => map_file::read_partition(open_plain_file(&self.folder.path_of(block))?, self.partition)?,
        };
        if segment.limit() == 0 {
            return Ok(Chunk::End);
        }
        let mut bytes = vec![0; segment.limit().min(BATCH_BYTES as u64) as usize];
        segment.read_exact(&mut bytes)?;
        self.segment = Some(segment);
        Ok(Chunk::Data(bytes.into()))
    }
}

impl Iterator for ShuffleSegments {
    type Item = Chunk;

    fn next(&mut self) -> Option<Chunk> {
        let block = *self.blocks.front()?;
        let chunk = self.read_chunk(block);
        if !matches!(chunk, Ok(Chunk::Data(_))) {
            self.blocks.pop_front();
        }
        Some(
            chunk
                .unwrap_or_else(|error| Chunk::Failed(cannot("read", &self.folder.path_of(block), &error).to_string())),
        )
    }
}
