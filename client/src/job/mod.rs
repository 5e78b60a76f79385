//! A job as its author wrote it, and the way from there to a plan.
//!
//! A job file, a command line and a Rust program all make a [`Job`]. Its settings are merged with the flags and
//! the defaults into a [`Configured`] job, which reads its items, finds its inputs and becomes [`Resolved`].

mod configured;
mod definition;
mod file;
mod graph;
mod grid;
mod inputs;
mod items;
mod layer;
mod mistake;
mod origin;
mod outputs;
mod planner;
mod portable;
mod recipe;
mod settings;
mod sheet;
mod shipping;
mod step;
mod surroundings;
#[cfg(test)]
mod tests;
mod values;
mod warnings;

pub(crate) use configured::Configured;
pub use configured::check_text;
pub use definition::Job;
pub(crate) use inputs::{DataListing, input_files};
pub(crate) use layer::Layer;
pub(crate) use mistake::JobError;
pub(crate) use planner::{Resolved, resolve};
pub(crate) use settings::Retention;
pub(crate) use shipping::{Shipment, pack};
pub use step::Step;
