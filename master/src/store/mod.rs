//! The master's store: one SQLite database in the state folder, written by one thread and read by others.
//! Large blobs are files beside it, and a reserve takes the control facts while the disk is full.

mod blobs;
mod columns;
mod database;
mod folder;
mod history;
mod load;
mod migration;
mod readers;
mod reserve;
mod retention;
#[cfg(test)]
pub(crate) mod samples;
#[cfg(test)]
mod tests;
mod usage;
mod write_facts;
mod write_history;
mod writer;

pub(crate) use self::blobs::{BlobFolder, UploadError};
pub use self::database::Database;
pub(crate) use self::folder::{Durability, StateFolder};
pub(crate) use self::readers::Readers;
pub use self::retention::Retention;
pub(crate) use self::writer::{StoreReport, Writer};
