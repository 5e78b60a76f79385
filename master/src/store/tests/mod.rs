mod blobs;
mod compatibility;
mod folder;
mod history;
mod reserve;
mod retention;
mod usage;
