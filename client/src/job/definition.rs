//! A job: its steps, its settings and its folder.

use std::ffi::{OsStr, OsString};
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use hearth_common::files::split::Fingerprint;
use hearth_common::text::{decode_document, printable, read_document};

use super::file;
use super::layer::Layer;
use super::mistake::{Document, JobError, Mistake};
use super::origin::Origin;
use super::step::Step;
use crate::error::Error;

/// What to run: the contents of a job file.
///
/// A job is only a description. Its inputs are found, and its steps checked against each other, when it is
/// given to a [`Cluster`](crate::Cluster).
#[derive(Clone, Debug)]
#[must_use]
pub struct Job {
    /// The application's name, unless the setting `name` gives another.
    pub(super) name: String,
    pub(super) settings: Layer,
    pub(super) steps: Vec<Step>,
    pub(super) origin: Origin,
    pub(super) document: Option<Arc<Document>>,
    /// Where the document was read from, if it can be read again.
    pub(super) file: Option<Fingerprint>,
}

impl Job {
    /// A job with no steps yet, in the current folder.
    pub fn new(name: impl Into<String>) -> Self {
        let origin = Origin::User { folder: PathBuf::new() };
        Self { name: name.into(), settings: Layer::default(), steps: Vec::new(), origin, document: None, file: None }
    }

    /// Reads a job file. The job's folder is the file's own.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::from_file(path.as_ref()).map_err(Error::new)
    }

    /// Reads the text of a job file. The job's folder is the current one.
    pub fn parse(text: &str) -> Result<Self, Error> {
        Self::from_text("the job", text).map_err(Error::new)
    }

    /// Adds a step. Steps may come in any order.
    pub fn step(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    /// Where its tasks run, and what its relative paths start from.
    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        self.with_origin(Origin::User { folder: folder.into() })
    }

    /// Sets a top-level key of the job file, to the value that would follow its flag: `set("retries", "2")`,
    /// `set("executor_memory", "2g")`, `set("fail_fast", "true")`. `env`, `file`, `resource`, `require` and
    /// `exclude_node` add up.
    pub fn set(mut self, key: &str, value: impl AsRef<OsStr>) -> Result<Self, Error> {
        self.settings.set(key, value.as_ref(), None).map_err(|mistake| Error::new(JobError::from(mistake)))?;
        Ok(self)
    }

    /// As `hearth submit -- COMMAND` has it.
    pub(crate) fn of_command(command: &[OsString]) -> Self {
        let name = command.first().and_then(|program| Path::new(program).file_name()).unwrap_or("job".as_ref());
        Self::new(name.to_string_lossy()).step(Step::command("main", command))
    }

    pub(crate) fn with_origin(self, origin: Origin) -> Self {
        Self { origin, ..self }
    }

    pub(crate) fn from_file(path: &Path) -> Result<Self, JobError> {
        let unreadable = |error| Mistake::new(format!("cannot read the job file {}: {error}", path.display())).into();
        let text = read_document(path, file::MAX_BYTES).map_err(unreadable);
        let job = text.and_then(|text| Self::from_text(&printable(&path.to_string_lossy()), &text));
        let is_toml = path.extension().is_some_and(|extension| extension == "toml");
        let job = job.map_err(|error| if is_toml { error } else { error.fix("to run a command, put -- before it") })?;
        let name = path.file_stem().map_or(job.name.clone(), |stem| stem.to_string_lossy().into_owned());
        // A pipe, such as a shell's <(...), has no folder worth running in.
        let folder = path.parent().filter(|_| path.is_file() && path != "/dev/stdin").unwrap_or(Path::new(""));
        let file = path::absolute(path).and_then(|path| Fingerprint::of(&path)).ok();
        Ok(Self { name, file, ..job }.folder(folder))
    }

    pub(crate) fn from_text(file_name: &str, text: &str) -> Result<Self, JobError> {
        let text = decode_document(text.into()).map_err(Mistake::new)?;
        let document = Arc::new(Document { name: file_name.to_owned(), text });
        let (settings, steps) = file::read(&document.text).map_err(|mistakes| mistakes.into_error(Some(&document)))?;
        Ok(Self { settings, steps, document: Some(document), ..Self::new("job") })
    }
}
