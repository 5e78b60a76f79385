//! Where a job comes from, which decides what its paths and variables mean.

use std::env;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use hearth_common::model::environment::Surroundings;
use hearth_common::protocol::Submitter;
use hearth_common::text::OsText;

use super::mistake::Mistake;
use super::surroundings;
use super::values::Variable;

#[derive(Clone, Debug)]
pub(crate) enum Origin {
    /// Whoever runs this process. The folder may be relative to the current one.
    User { folder: PathBuf },
    /// A caller of the HTTP API, who is not this process and shares nothing with it. The folder is absolute.
    Caller { folder: Option<PathBuf> },
    /// A `hearth submit` that has left the planning to this process. The folder is absolute.
    Deferred { folder: Option<PathBuf>, submitter: Arc<Submitter> },
}

impl Origin {
    /// Where tasks run, and what relative paths start from.
    pub(super) fn folder(&self) -> Result<Option<PathBuf>, Mistake> {
        match self {
            Self::User { folder } => match path::absolute(Path::new(".").join(folder)) {
                Ok(folder) => Ok(Some(folder.components().collect())),
                Err(error) => Err(Mistake::new(format!("cannot find the current folder: {error}"))),
            },
            Self::Caller { folder } | Self::Deferred { folder, .. } => Ok(folder.clone()),
        }
    }

    /// The absolute form of `path`.
    pub(super) fn locate(&self, path: &Path) -> Result<PathBuf, Mistake> {
        if path.as_os_str().is_empty() {
            return Err(Mistake::new("the path is empty"));
        }
        let folder = if path.is_absolute() { Some(PathBuf::new()) } else { self.folder()? };
        let unanchored = || Mistake::new(format!("{} is relative, and the job has no folder", path.display()));
        let folder = folder.ok_or_else(|| unanchored().fix("give `folder` with the job, or an absolute path"))?;
        let located: PathBuf = folder.join(path).components().collect();
        self.admit(&located).map(|()| located)
    }

    /// Refuses a caller the files through which a process reads its own environment and input.
    pub(super) fn admit(&self, path: &Path) -> Result<(), Mistake> {
        let is_own =
            |path: &Path| path.starts_with("/proc") || path.starts_with("/dev") && !path.starts_with("/dev/shm");
        if !matches!(self, Self::User { .. }) && (is_own(path) || path.canonicalize().is_ok_and(|real| is_own(&real))) {
            return self.require_user(&path.display().to_string());
        }
        Ok(())
    }

    /// Refuses `what` to a caller of the API.
    pub(super) fn require_user(&self, what: &str) -> Result<(), Mistake> {
        match self {
            Self::User { .. } => Ok(()),
            Self::Caller { .. } | Self::Deferred { .. } => {
                Err(Mistake::new(format!("{what} would be the worker's own, not yours"))
                    .fix("write the values into the job"))
            }
        }
    }

    pub(super) fn value_of(&self, Variable { name, value }: &Variable) -> Result<OsText, Mistake> {
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err(Mistake::new(format!("{name:?} cannot be the name of a variable")));
        }
        if let Some(value) = value {
            return Ok(value.clone());
        }
        if let Self::Deferred { submitter, .. } = self
            && let Some(value) = submitter.named.0.get(name)
        {
            return Ok(value.clone());
        }
        self.require_user(&format!("the variable {name}"))?;
        let unset = || Mistake::new(format!("the variable {name} is not set here")).fix(format!("write {name}=VALUE"));
        env::var_os(name).map(OsText::from).ok_or_else(unset)
    }

    /// `export` is `--export-env`, if it was given.
    pub(super) fn surroundings(&self, export: Option<bool>) -> Result<Surroundings, Mistake> {
        match (self, export) {
            (Self::User { .. }, _) => Ok(surroundings::of_this_process(export)),
            (Self::Deferred { submitter, .. }, _) => Ok(submitter.surroundings.clone()),
            (Self::Caller { .. }, Some(true)) => {
                self.require_user("the exported environment").map(|()| Surroundings::default())
            }
            (Self::Caller { .. }, _) => Ok(Surroundings::default()),
        }
    }
}
