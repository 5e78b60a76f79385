//! What all of an executor's tasks share, on any thread.

use hearth_common::model::ids::AttemptId;
use hearth_common::model::task::{BlockId, BlockKind, StageSpec};
use hearth_common::transport::Endpoint;

use super::input::routes::Routes;
use super::output::cache::Cache;
use crate::executor::assignment::Assignment;
use crate::storage::blocks::BlockFolder;
use crate::storage::shuffle::MAX_BUDGET_BYTES;

/// The cache may take this part of the executor's memory, and the sorts as much again.
const MEMORY_SHARE: u64 = 4;
/// For an executor that was granted no memory.
const DEFAULT_CACHE_BYTES: u64 = 256 << 20;
const MIN_SORT_BYTES: u64 = 1 << 20;

pub(super) struct Shared {
    pub assignment: Assignment,
    pub blocks: BlockFolder,
    pub cache: Cache,
    pub routes: Routes,
    pub endpoint: Endpoint,
}

impl Shared {
    pub(super) fn new(assignment: Assignment) -> Self {
        let memory = assignment.resources.memory;
        Self {
            blocks: BlockFolder::new(assignment.folders.blocks.clone()),
            cache: Cache::new(if memory == 0 { DEFAULT_CACHE_BYTES } else { memory / MEMORY_SHARE }),
            routes: Routes::default(),
            endpoint: Endpoint::new(&assignment.keys),
            assignment,
        }
    }

    pub(super) fn block(&self, attempt: AttemptId, kind: BlockKind) -> BlockId {
        BlockId { attempt, executor: self.assignment.executor, kind }
    }

    /// The memory for each sort or merge of one of the stage's tasks.
    pub(super) fn sort_budget(&self, stage: &StageSpec) -> usize {
        let grant = &self.assignment.resources;
        let share = match grant.memory {
            0 => u64::MAX,
            memory => memory / u64::from(grant.fits(&stage.resources).max(1)) / MEMORY_SHARE,
        };
        let combines = stage.shuffles.iter().any(|shuffle| shuffle.combine.is_some());
        let users = stage.shuffles.len() + usize::from(combines) + usize::from(!stage.map_outputs.is_empty());
        (share.min(MAX_BUDGET_BYTES as u64) / users.max(1) as u64).max(MIN_SORT_BYTES) as usize
    }
}
