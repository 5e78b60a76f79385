//! Positions in the scheduler's tables. Each is reused once its entry is gone, so none leaves the scheduler.

use std::ops::{Index, IndexMut};

use slab::Slab;

/// The keys are 32 bits wide, since the indexes of a large cluster hold very many.
macro_rules! slab_keys {
    ($($key:ident),+) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(super) struct $key(u32);

        impl $key {
            pub(super) fn new(position: usize) -> Self {
                Self(position.try_into().expect("memory runs out before keys do"))
            }

            pub(super) fn position(self) -> usize {
                self.0 as usize
            }
        }

        impl<T> Index<$key> for Slab<T> {
            type Output = T;

            fn index(&self, key: $key) -> &T {
                &self[key.position()]
            }
        }

        impl<T> IndexMut<$key> for Slab<T> {
            fn index_mut(&mut self, key: $key) -> &mut T {
                &mut self[key.position()]
            }
        }
    )+};
}
slab_keys!(WorkerKey, RackKey, AppKey, ExecutorKey, UserKey);

impl WorkerKey {
    pub(super) const FIRST: Self = Self(0);
    pub(super) const LAST: Self = Self(u32::MAX);
}

/// Named queues are numbered in the order of their paths, and users' queues after them. So a parent's key is below its
/// children's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct QueueKey(pub usize);

pub(super) const ROOT: QueueKey = QueueKey(0);

/// Promises are numbered in the order of their making, and a number is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct PromiseKey(pub u64);

impl PromiseKey {
    /// Stands for a promise that has not been made yet.
    pub(super) const NEXT: Self = Self(u64::MAX);
}

/// One profile of one application.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct AskKey {
    pub app: AppKey,
    pub profile: usize,
}

/// What stands directly inside a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Member {
    Queue(QueueKey),
    App(AppKey),
}
