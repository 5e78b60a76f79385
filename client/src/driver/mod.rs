//! The client's decisions, as state machines with no socket, clock or file inside.

mod report;

use hearth_common::history::StageOutline;

pub use report::{Report, Summary, Update};

use crate::plan::Plan;

/// The stages that `plan` runs, parents first.
pub fn outline(_plan: &Plan) -> Vec<StageOutline> {
    Vec::new()
}
