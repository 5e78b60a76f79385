//! Reads, on threads other than the actor's and the writer's.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tokio::sync::Semaphore;

use super::database::Database;
use super::image::Image;

const MAX_CONNECTIONS: usize = 4;

/// A pool of connections, each opened when it is first needed.
#[derive(Clone)]
pub(crate) struct Readers(Arc<Pool>);

struct Pool {
    path: PathBuf,
    turns: Semaphore,
    idle: Mutex<Vec<Database>>,
}

impl Readers {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self(Arc::new(Pool { path, turns: Semaphore::new(MAX_CONNECTIONS), idle: Mutex::default() }))
    }

    pub(crate) fn image(&self) -> rusqlite::Result<Image> {
        Image::of(&self.0.path)
    }

    /// The error is the cause in words.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Database) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, String> {
        let _turn = self.0.turns.acquire().await;
        let pool = self.0.clone();
        let reading = tokio::task::spawn_blocking(move || {
            let idle = || pool.idle.lock().expect("a panic ends the process");
            let reused = idle().pop();
            let database = reused.map_or_else(|| Database::open(&pool.path), Ok)?;
            let found = read(&database);
            idle().push(database);
            found
        });
        let found = reading.await.map_err(|_| "the master is stopping".to_owned())?;
        found.map_err(|error| format!("cannot read {}: {error}", self.0.path.display()))
    }
}
