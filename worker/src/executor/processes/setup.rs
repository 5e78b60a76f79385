//! From a stage's description to programs, arguments and environments. What its tasks share is worked out once.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, io};

use hearth_common::model::application::WorkingDirectory;
use hearth_common::model::item::{self, Field};
use hearth_common::model::task::{StageSpec, StepSpec, TaskFailure};
use hearth_common::text::OsText;
use hearth_common::transport::address::Address;
use rustix::io::Errno;
use rustix::process::{Pid, Rlimit};

use super::spawn::{Spawn, SpawnError};
use crate::executor::assignment::{Assignment, resource_variables};
use crate::executor::barrier::{ATTEMPT_VARIABLE, SOCKET_VARIABLE};
use crate::executor::decider::Launch;
use crate::executor::task_folders::TaskFolders;
use crate::storage::tree::can_enter;
use crate::system::environment::{OF_THE_EXECUTOR, Variables, limit_threads};
use crate::system::process::{program, start};

const SHELL: &CStr = c"/bin/sh";
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const TMPDIR: &str = "TMPDIR";

pub(crate) struct StageSetup {
    pub stage: Arc<StageSpec>,
    pub steps: Vec<Step>,
    /// One for each of the stage's shuffles.
    pub combines: Vec<Option<Step>>,
    /// The user's folder that its tasks run in. With none, each runs in its workspace.
    folder: Option<PathBuf>,
    has_shipped_files: bool,
    open_files: Rlimit,
}

impl StageSetup {
    pub(crate) fn new(stage: Arc<StageSpec>, assignment: &Assignment) -> Result<Self, TaskFailure> {
        let folder = match &stage.cwd {
            WorkingDirectory::Executor | WorkingDirectory::Files => None,
            WorkingDirectory::Preferred(path) if !can_enter(path.as_path()) => None,
            WorkingDirectory::Preferred(path) | WorkingDirectory::Required(path) => Some(path.as_path().to_owned()),
        };
        let inherited = assignment.passing.inherit(&stage.inheritance, env::vars_os());
        let step = |spec: &StepSpec| Step::new(spec, step_variables(inherited.clone(), spec, &stage, assignment));
        let steps = stage.steps.iter().map(step).collect::<Result<_, _>>()?;
        let combines = stage.shuffles.iter().map(|shuffle| shuffle.combine.as_ref().map(step).transpose());
        let combines = combines.collect::<Result<_, _>>()?;
        let (has_shipped_files, open_files) =
            (assignment.folders.files.is_some(), start::open_files_limit(assignment.open_files));
        Ok(Self { stage, steps, combines, folder, has_shipped_files, open_files })
    }

    pub(crate) fn needs_workspace(&self) -> bool {
        self.folder.is_none() || self.has_shipped_files
    }

    /// The submit folder, if this worker lacks it.
    pub(crate) fn missing_folder(&self) -> Option<&OsText> {
        match &self.stage.cwd {
            WorkingDirectory::Preferred(path) if self.folder.is_none() => Some(path),
            _ => None,
        }
    }
}

fn step_variables(mut variables: Variables, step: &StepSpec, stage: &StageSpec, assignment: &Assignment) -> Variables {
    // Each task has its own, unless the job names one.
    variables.remove(OsStr::new(TMPDIR));
    let own = step.env.0.iter().filter(|(name, _)| !OF_THE_EXECUTOR.contains(&name.as_str()));
    variables.extend(own.map(|(name, value)| (name.into(), value.as_os_str().to_owned())));
    limit_threads(&mut variables, stage.resources.cores);
    variables.insert("HEARTH_STEP".into(), step.name.as_str().into());
    variables.insert("HEARTH_CORES".into(), stage.resources.cores.to_string().into());
    variables.insert("HEARTH_TASK_COUNT".into(), stage.task_count.to_string().into());
    if let Some(peers) = &stage.peers {
        variables.insert("HEARTH_PEERS".into(), peers.hosts.join(",").into());
        variables.insert(SOCKET_VARIABLE.into(), assignment.folders.socket.clone().into());
        // So that `hearth barrier` works where Hearth is not installed on the path.
        if let Some(own_folder) = env::current_exe().ok().as_deref().and_then(Path::parent) {
            let path = variables.entry("PATH".into()).or_insert(DEFAULT_PATH.into());
            path.extend([OsStr::new(":"), own_folder.as_os_str()]);
        }
    }
    variables
}

/// What sets one task apart from the others of its stage.
pub(crate) struct TaskSetup<'a> {
    item: Option<&'a OsText>,
    fields: &'a [Field],
    folder: CString,
    variables: Vec<Variable>,
    temporary: Variable,
    open_files: Rlimit,
    pub has_terminal: bool,
}

impl<'a> TaskSetup<'a> {
    pub(crate) fn of(
        Launch { stage, task, resource_ids }: &'a Launch,
        stage_setup: &StageSetup,
        folders: &TaskFolders,
    ) -> Result<Self, TaskFailure> {
        let folder =
            stage_setup.folder.as_deref().or(folders.workspace()).expect("a task without a folder has a workspace");
        let folder = folder.as_os_str().as_bytes();
        let mut variables = vec![
            Variable::new(b"PWD", folder)?,
            Variable::new(b"HEARTH_TASK_INDEX", task.id.index.to_string().as_bytes())?,
            Variable::new(b"HEARTH_ATTEMPT", task.id.attempt.to_string().as_bytes())?,
        ];
        let attempt = stage.peers.as_ref().map(|_| task.id.to_string().into());
        let files = folders.workspace().filter(|_| stage_setup.has_shipped_files).map(|path| path.to_owned().into());
        for (name, value) in [
            ("HEARTH_ITEM", &task.item),
            ("HEARTH_INPUT", &task.input_name),
            ("HEARTH_FILES", &files),
            (ATTEMPT_VARIABLE, &attempt),
        ] {
            if let Some(value) = value {
                variables.push(Variable::new(name.as_bytes(), value.as_bytes())?);
            }
        }
        for (name, value) in resource_variables(&stage.resources, resource_ids) {
            variables.push(Variable::new(name.as_bytes(), value.as_bytes())?);
        }
        for (name, value) in &task.fields {
            variables.push(Variable::new(item::field_variable(name).as_bytes(), value.as_bytes())?);
        }
        Ok(Self {
            item: task.item.as_ref(),
            fields: &task.fields,
            folder: CString::new(folder).map_err(|_| holds_nul("the folder's name"))?,
            variables,
            temporary: Variable::new(TMPDIR.as_bytes(), folders.temporary().as_os_str().as_bytes())?,
            open_files: stage_setup.open_files,
            has_terminal: false,
        })
    }

    /// PyTorch's two names give way to a step's own `env`, and not to what the submitter happened to have set.
    pub(crate) fn set_rendezvous(&mut self, address: &Address, stage: &StageSpec) -> Result<(), TaskFailure> {
        let (host, port) = (address.host.to_string(), address.port.to_string());
        for (name, value) in [("HEARTH_RENDEZVOUS", address.to_string()), ("MASTER_ADDR", host), ("MASTER_PORT", port)]
        {
            if stage.steps.iter().all(|step| !step.env.0.contains_key(name)) {
                self.variables.push(Variable::new(name.as_bytes(), value.as_bytes())?);
            }
        }
        Ok(())
    }

    fn folder(&self) -> &Path {
        Path::new(OsStr::from_bytes(self.folder.as_bytes()))
    }
}

/// `NAME=value`
struct Variable {
    text: CString,
    name_length: usize,
}

impl Variable {
    fn new(name: &[u8], value: &[u8]) -> Result<Self, TaskFailure> {
        let text =
            CString::new([name, b"=", value].concat()).map_err(|_| holds_nul(&name.escape_ascii().to_string()))?;
        Ok(Self { text, name_length: name.len() })
    }

    fn name(&self) -> &[u8] {
        &self.text.as_bytes()[..self.name_length]
    }
}

fn holds_nul(what: &str) -> TaskFailure {
    TaskFailure::NotStarted(format!("{what} holds a NUL byte, which no program can be given"))
}

pub(crate) struct Step {
    pub name: String,
    pub must_leave_nothing: bool,
    arguments: Vec<OsText>,
    marker: OsText,
    variables: Vec<Variable>,
    names_tmpdir: bool,
    /// Where a program with a bare name is looked for.
    search_path: Vec<PathBuf>,
}

impl Step {
    fn new(spec: &StepSpec, variables: Variables) -> Result<Self, TaskFailure> {
        let path = variables.get(OsStr::new("PATH")).map_or(OsStr::new(DEFAULT_PATH), OsString::as_os_str);
        let texts = variables.iter().map(|(name, value)| Variable::new(name.as_bytes(), value.as_bytes()));
        Ok(Self {
            name: spec.name.clone(),
            must_leave_nothing: spec.must_leave_nothing,
            arguments: spec.arguments.clone(),
            marker: spec.marker.clone(),
            variables: texts.collect::<Result<_, _>>()?,
            names_tmpdir: variables.contains_key(OsStr::new(TMPDIR)),
            search_path: env::split_paths(path).collect(),
        })
    }

    /// Only one that is to be on the PATH: an earlier step may yet write a program that is named by its path.
    pub(crate) fn look_for_program(&self, task: &TaskSetup<'_>) -> Result<(), TaskFailure> {
        self.arguments(task)?.first().map_or(Ok(()), |name| self.search(name, task.folder()).map(drop))
    }

    /// The last three arguments are those of [`Spawn`].
    pub(crate) fn start(
        &self,
        task: &TaskSetup<'_>,
        streams: [BorrowedFd<'_>; 3],
        group: Option<Pid>,
        cgroup: Option<BorrowedFd<'_>>,
    ) -> Result<(Pid, OwnedFd), TaskFailure> {
        let arguments = self.arguments(task)?;
        let name = arguments.first().map_or(c"", CString::as_c_str);
        let found = self.search(name, task.folder())?;
        let is_shared = |variable: &&Variable| task.variables.iter().all(|own| own.name() != variable.name());
        let variables = self
            .variables
            .iter()
            .filter(is_shared)
            .chain(&task.variables)
            .chain((!self.names_tmpdir).then_some(&task.temporary));
        let mut spawn = Spawn {
            program: found.as_deref().unwrap_or(name),
            arguments: arguments.iter().map(CString::as_c_str).collect(),
            environment: variables.map(|variable| variable.text.as_c_str()).collect(),
            folder: &task.folder,
            streams,
            group,
            cgroup,
            open_files: task.open_files,
            has_terminal: task.has_terminal,
        };
        let started = match spawn.start() {
            // A script with no `#!` line, which shells and xargs give to the shell too.
            Err(SpawnError::Program(Errno::NOEXEC)) => {
                spawn.arguments.splice(..1, [SHELL, spawn.program]);
                Spawn { program: SHELL, ..spawn }.start()
            }
            started => started,
        };
        started.map_err(|error| {
            TaskFailure::NotStarted(match error {
                SpawnError::Folder(errno) => format!("cannot enter {}: {errno}", task.folder().display()),
                SpawnError::Program(errno) => cannot_run(name, task.folder(), errno),
                SpawnError::Other(error) => format!("cannot start {}: {error}", name.to_string_lossy()),
            })
        })
    }

    fn arguments(&self, task: &TaskSetup<'_>) -> Result<Vec<CString>, TaskFailure> {
        let fill = |argument: &OsText| match task.item {
            Some(item) => CString::new(item::fill(argument, &self.marker, item, task.fields)),
            None => CString::new(argument.as_bytes()),
        };
        self.arguments.iter().map(fill).collect::<Result<_, _>>().map_err(|_| holds_nul("an argument"))
    }

    /// `None` for a name that is a path already.
    fn search(&self, name: &CStr, folder: &Path) -> Result<Option<CString>, TaskFailure> {
        if name.to_bytes().contains(&b'/') {
            return Ok(None);
        }
        let is_program =
            |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
        let found = self
            .search_path
            .iter()
            .map(|entry| folder.join(entry).join(OsStr::from_bytes(name.to_bytes())))
            .find(is_program);
        match found.and_then(|path| CString::new(path.into_os_string().into_vec()).ok()) {
            None => Err(TaskFailure::NotStarted(cannot_run(name, folder, Errno::NOENT))),
            found => Ok(found),
        }
    }
}

fn cannot_run(name: &CStr, folder: &Path, errno: Errno) -> String {
    program::cannot_run(OsStr::from_bytes(name.to_bytes()), folder, &io::Error::from(errno))
}
