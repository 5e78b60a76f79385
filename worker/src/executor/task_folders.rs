//! The folders that one task has to itself: its `TMPDIR` and, unless it runs in the user's folder, a workspace.

use std::cell::{Cell, RefCell};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use hearth_common::model::history::LeftFiles;
use hearth_common::model::ids::AttemptId;
use tokio::task::spawn_blocking;

use crate::executor::assignment::{Folders, task_number};
use crate::storage::blocks::cannot;
use crate::storage::tree::{PRIVATE, entries, is_private_folder, remove_tree};
use crate::storage::workspace::Workspace;

/// Hands out an executor's task folders.
pub(super) struct FolderPool {
    folders: Folders,
    next_number: Cell<u64>,
    idle: RefCell<Vec<Workspace>>,
    /// Temporary folders that were left as they were made, under new names. To make and remove one can take a third of
    /// a short task's time.
    spare: RefCell<Vec<Temporary>>,
}

pub(super) struct TaskFolders {
    temporary: Temporary,
    workspace: Option<Workspace>,
}

struct Temporary(PathBuf);

impl Temporary {
    fn create(path: PathBuf) -> io::Result<Self> {
        fs::DirBuilder::new().mode(PRIVATE).create(&path).map_err(|error| cannot("create", &path, &error))?;
        Ok(Self(path))
    }

    fn is_as_made(&self) -> bool {
        self.0.symlink_metadata().is_ok_and(|found| is_private_folder(&found))
            && self.0.read_dir().is_ok_and(|mut entries| entries.next().is_none())
    }
}

impl TaskFolders {
    pub(super) fn temporary(&self) -> &Path {
        &self.temporary.0
    }

    pub(super) fn workspace(&self) -> Option<&Path> {
        self.workspace.as_ref().map(Workspace::path)
    }
}

impl FolderPool {
    /// It starts with the spare folders of the keeper's last executor.
    pub(super) fn new(folders: Folders) -> Self {
        let spare = Vec::from_iter(entries(&folders.temporary).map(|entry| Temporary(entry.path())));
        let next_number =
            spare.iter().filter_map(|folder| task_number(&folder.0)).max().map_or(0, |last| u64::from(last) + 1);
        Self { folders, next_number: next_number.into(), idle: RefCell::default(), spare: spare.into() }
    }

    fn fresh_number(&self) -> u64 {
        self.next_number.replace(self.next_number.get() + 1)
    }

    fn fresh_temporary_path(&self) -> PathBuf {
        self.folders.temporary.join(self.fresh_number().to_string())
    }

    pub(super) async fn take(&self, needs_workspace: bool) -> io::Result<TaskFolders> {
        let workspace = if needs_workspace { Some(self.filled_workspace(self.fresh_number()).await?) } else { None };
        let spare = self.spare.borrow_mut().pop();
        let temporary = spare.map_or_else(|| Temporary::create(self.fresh_temporary_path()), Ok)?;
        Ok(TaskFolders { temporary, workspace })
    }

    async fn filled_workspace(&self, number: u64) -> io::Result<Workspace> {
        let new = || Workspace::new(&self.folders.scratch.join(format!("work-{number}")), self.folders.files.clone());
        let mut workspace = self.idle.borrow_mut().pop().unwrap_or_else(new);
        spawn_blocking(move || workspace.fill().map(|()| workspace)).await?
    }

    /// Once the task's processes are gone: deletes its temporary files, and keeps what it left in its workspace.
    pub(super) async fn give_back(&self, task: TaskFolders, attempt: AttemptId) -> io::Result<Option<LeftFiles>> {
        let TaskFolders { temporary, workspace } = task;
        let path = self.fresh_temporary_path();
        if temporary.is_as_made() && fs::rename(&temporary.0, &path).is_ok() {
            self.spare.borrow_mut().push(Temporary(path));
        } else {
            spawn_blocking(move || remove_tree(&temporary.0)).await?;
        }
        let Some(mut workspace) = workspace else { return Ok(None) };
        let keep = Folders::left_by(&self.folders.logs, Some(attempt));
        let (left, workspace) = spawn_blocking(move || workspace.sweep(&keep).map(|left| (left, workspace))).await??;
        self.idle.borrow_mut().push(workspace);
        Ok(left)
    }
}
