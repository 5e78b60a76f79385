//! Submits applications to Hearth, drives their tasks and follows them.

#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod driver;
#[doc(hidden)]
pub mod plan;
#[doc(hidden)]
pub mod run;
