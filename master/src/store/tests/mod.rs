mod compatibility;
mod folder;
mod history;
mod retention;
