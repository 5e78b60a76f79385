//! Submits applications to Hearth, drives their tasks and follows them.

#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod plan;
