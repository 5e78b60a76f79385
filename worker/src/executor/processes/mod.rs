//! A task's processes: what they are started with, and how they are piped together, watched and ended.

mod group;
pub(super) mod meter;
pub(super) mod pipeline;
pub(super) mod setup;
pub(super) mod spawn;
