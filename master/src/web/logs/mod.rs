//! Choosing logs as `hearth logs` does, and reading them from the workers that keep them.

mod choice;
mod gaps;
mod reader;
mod tail;
mod whole;

pub(super) use choice::{LogQuery, Stream};
pub(super) use tail::Tail;
pub(super) use whole::Whole;
