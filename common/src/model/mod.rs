//! The things that Hearth manages, as all three crates speak of them.

pub mod application;
pub mod constraints;
pub mod dependency;
pub mod environment;
pub mod executor;
pub mod fair_order;
pub mod giving_back;
pub mod history;
pub mod ids;
pub mod item;
pub mod quantity;
pub mod resources;
pub mod task;
pub mod usage;
pub mod user;
pub mod warning;
