//! The master's store: one SQLite database in the state folder, written by one thread and read by others.

mod attachments;
mod columns;
mod database;
mod folder;
mod history;
mod load;
mod readers;
mod retention;
#[cfg(test)]
pub(crate) mod samples;
#[cfg(test)]
mod tests;
mod write;
mod writer;

pub(crate) use self::attachments::{Attachments, UploadError};
pub use self::database::Database;
pub(crate) use self::folder::{Durability, StateFolder};
pub(crate) use self::readers::Readers;
pub use self::retention::Retention;
pub(crate) use self::writer::{StoreReport, Writer};
