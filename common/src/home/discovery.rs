//! How a command finds the master that runs from its `HEARTH_HOME`.

use std::fs::{File, TryLockError};
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::home::{Home, create_private_dir};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Announcement {
    /// `hearth://host:port`
    pub master: String,
    /// The address of the web page, if there is one.
    pub web: Option<String>,
}

/// The announcement counts for as long as this lock is held, so a master that crashed leaves nothing stale.
pub struct Announced {
    _lock: File,
}

impl Announcement {
    pub fn publish(&self, home: &Home) -> io::Result<Announced> {
        create_private_dir(&home.run_dir())?;
        let file = tempfile::NamedTempFile::new_in(home.run_dir())?;
        file.as_file().lock()?;
        serde_json::to_writer(&file, self)?;
        Ok(Announced { _lock: file.persist(path(home))? })
    }

    /// That of the master which is running now.
    pub fn current(home: &Home) -> Option<Self> {
        let file = File::open(path(home)).ok()?;
        let is_running = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        is_running.then(|| serde_json::from_reader(io::BufReader::new(file)).ok())?
    }

    /// That of the master which started last, whether it still runs or not.
    pub(super) fn last(home: &Home) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(path(home)).ok()?).ok()
    }
}

fn path(home: &Home) -> PathBuf {
    home.run_dir().join("master.json")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_announcement_ends_with_its_master() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::at(folder.path()).unwrap();
        let announcement = Announcement { master: "hearth://a:1".into(), web: None };
        let announced = announcement.publish(&home).unwrap();
        assert_eq!(Announcement::current(&home), Some(announcement));
        drop(announced);
        assert_eq!(Announcement::current(&home), None);
    }
}
