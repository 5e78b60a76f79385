//! All that a worker keeps on disk, and for how long.

pub(crate) mod area;
pub(crate) mod blocks;
pub(crate) mod data;
pub(crate) mod disk;
pub(crate) mod logs;
pub(crate) mod ownership;
pub(crate) mod retention;
pub(crate) mod shuffle;
pub(crate) mod task_log;
pub(crate) mod tree;
pub(crate) mod work_folder;
pub(crate) mod workspace;
