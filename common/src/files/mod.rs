//! What clients and workers must do alike with files: finding, cutting, locking and naming them.

pub mod folder_lock;
pub mod open_files;
pub mod output_folder;
pub mod socket;
pub mod split;
pub mod wildcard;
