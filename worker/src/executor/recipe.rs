//! From a stage's description to programs, arguments and environments. What its tasks share is worked out once.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::os::fd::BorrowedFd;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, io};

use hearth_common::application::{Environment, WorkingDirectory};
use hearth_common::task::{Command, StageSpec, TaskFailure};
use hearth_common::text::OsText;
use rustix::io::Errno;
use rustix::process::Pid;

use super::barrier::{ATTEMPT_VARIABLE, SOCKET_VARIABLE};
use super::decider::Launch;
use super::spawn::{Spawn, SpawnError};
use crate::assignment::{Assignment, resource_variables};
use crate::process::program;

const SHELL: &CStr = c"/bin/sh";
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// The worker set these, and a job's own variables do not replace them.
const FIXED_VARIABLES: [&str; 5] =
    ["HEARTH_APP_ID", "HEARTH_EXECUTOR_ID", "HEARTH_NODE", "HEARTH_FILES", "HEARTH_KEEPER"];

pub(super) struct Recipe {
    pub stage: Arc<StageSpec>,
    pub steps: Vec<Step>,
    /// One for each of the stage's shuffles.
    pub combines: Vec<Option<Step>>,
    /// The submit folder is missing here, so the executor's stands in.
    pub lacks_folder: bool,
}

impl Recipe {
    pub(super) fn new(stage: Arc<StageSpec>, assignment: &Assignment) -> Result<Self, TaskFailure> {
        let folders = &assignment.folders;
        let (folder, lacks_folder) = match &stage.cwd {
            WorkingDirectory::Executor => (folders.work.as_path(), false),
            WorkingDirectory::Files => (folders.files.as_deref().unwrap_or(&folders.work), false),
            // The dot makes it a test of entering the folder, which another user's home fails.
            WorkingDirectory::Preferred(path) if !path.as_path().join(".").is_dir() => (folders.work.as_path(), true),
            WorkingDirectory::Preferred(path) | WorkingDirectory::Required(path) => (path.as_path(), false),
        };
        let step = |name: &str, command: &Command, own: &Environment| {
            Step::new(name, command, folder, stage_variables(&stage, assignment, folder, name, own))
        };
        let steps = stage.steps.iter().map(|spec| step(&spec.name, &spec.command, &spec.env));
        let combines = stage
            .shuffles
            .iter()
            .map(|shuffle| shuffle.combine.as_ref().map(|spec| step(&spec.step, &spec.command, &spec.env)).transpose());
        let (steps, combines) = (steps.collect::<Result<_, _>>()?, combines.collect::<Result<_, _>>()?);
        Ok(Self { stage, steps, combines, lacks_folder })
    }
}

fn stage_variables(
    stage: &StageSpec,
    assignment: &Assignment,
    folder: &Path,
    step: &str,
    own: &Environment,
) -> BTreeMap<OsString, OsString> {
    let mut variables: BTreeMap<_, _> = env::vars_os().collect();
    let own = own.0.iter().filter(|(name, _)| !FIXED_VARIABLES.contains(&name.as_str()));
    variables.extend(own.map(|(name, value)| (name.into(), value.as_os_str().to_owned())));
    variables.insert("PWD".into(), folder.into());
    variables.insert("HEARTH_STEP".into(), step.into());
    variables.insert("HEARTH_CORES".into(), stage.resources.cores.to_string().into());
    variables.insert("HEARTH_TASK_COUNT".into(), stage.task_count.to_string().into());
    if let Some(peers) = &stage.peers {
        variables.insert("HEARTH_PEERS".into(), peers.join(",").into());
        variables.insert(SOCKET_VARIABLE.into(), assignment.socket.clone().into());
        // So that `hearth barrier` works where Hearth is not installed on the path.
        if let Some(own_folder) = env::current_exe().ok().as_deref().and_then(Path::parent) {
            let path = variables.entry("PATH".into()).or_insert(DEFAULT_PATH.into());
            path.extend([OsStr::new(":"), own_folder.as_os_str()]);
        }
    }
    variables
}

/// What sets one task apart from the others of its stage.
pub(super) struct Particulars {
    item: Option<OsText>,
    variables: Vec<Variable>,
}

impl Particulars {
    pub(super) fn of(Launch { stage, task, resource_ids }: &Launch) -> Result<Self, TaskFailure> {
        let mut variables = vec![
            Variable::new(b"HEARTH_TASK_INDEX", task.id.index.to_string().as_bytes())?,
            Variable::new(b"HEARTH_ATTEMPT", task.id.attempt.to_string().as_bytes())?,
        ];
        let attempt = stage.peers.as_ref().map(|_| task.id.to_string().into());
        for (name, value) in
            [("HEARTH_ITEM", &task.item), ("HEARTH_INPUT", &task.input_name), (ATTEMPT_VARIABLE, &attempt)]
        {
            if let Some(value) = value {
                variables.push(Variable::new(name.as_bytes(), value.as_bytes())?);
            }
        }
        for (name, value) in resource_variables(&stage.resources, resource_ids) {
            variables.push(Variable::new(name.as_bytes(), value.as_bytes())?);
        }
        Ok(Self { item: task.item.clone(), variables })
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

pub(super) struct Step {
    pub name: String,
    command: Command,
    folder: CString,
    variables: Vec<Variable>,
    /// Where a program with a bare name is looked for.
    search_path: Vec<PathBuf>,
}

impl Step {
    fn new(
        name: &str,
        command: &Command,
        folder: &Path,
        variables: BTreeMap<OsString, OsString>,
    ) -> Result<Self, TaskFailure> {
        let path = variables.get(OsStr::new("PATH")).map_or(OsStr::new(DEFAULT_PATH), OsString::as_os_str);
        let search_path = env::split_paths(path).map(|entry| folder.join(entry)).collect();
        let variables = variables.iter().map(|(name, value)| Variable::new(name.as_bytes(), value.as_bytes()));
        Ok(Self {
            name: name.to_owned(),
            command: command.clone(),
            folder: CString::new(folder.as_os_str().as_bytes()).map_err(|_| holds_nul("the folder's name"))?,
            variables: variables.collect::<Result<_, _>>()?,
            search_path,
        })
    }

    /// The last three arguments are those of [`Spawn`].
    pub(super) fn start(
        &self,
        task: &Particulars,
        streams: [BorrowedFd<'_>; 3],
        group: Option<Pid>,
        cgroup: Option<BorrowedFd<'_>>,
    ) -> Result<(Pid, OwnedFd), TaskFailure> {
        let arguments = self.arguments(task)?;
        let name = arguments.first().map_or(c"", CString::as_c_str);
        let found = self.search(name)?;
        let is_shared = |variable: &&Variable| task.variables.iter().all(|own| own.name() != variable.name());
        let variables = self.variables.iter().filter(is_shared).chain(&task.variables);
        let mut spawn = Spawn {
            program: found.as_deref().unwrap_or(name),
            arguments: arguments.iter().map(CString::as_c_str).collect(),
            environment: variables.map(|variable| variable.text.as_c_str()).collect(),
            folder: &self.folder,
            streams,
            group,
            cgroup,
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
                SpawnError::Folder(errno) => format!("cannot enter {}: {errno}", self.folder.to_string_lossy()),
                SpawnError::Program(errno) => self.cannot_run(name, errno),
                SpawnError::Other(error) => format!("cannot start {}: {error}", name.to_string_lossy()),
            })
        })
    }

    fn arguments(&self, task: &Particulars) -> Result<Vec<CString>, TaskFailure> {
        let arguments = match &self.command {
            Command::Shell(script) => {
                CString::new(script.as_str()).map(|script| vec![SHELL.into(), c"-c".into(), script])
            }
            Command::Arguments { arguments, marker } => {
                let fill = |argument: &OsText| match &task.item {
                    Some(item) => CString::new(argument.replace(marker.as_bytes(), item.as_bytes()).as_bytes()),
                    None => CString::new(argument.as_bytes()),
                };
                arguments.iter().map(fill).collect()
            }
        };
        arguments.map_err(|_| holds_nul("an argument"))
    }

    /// `None` for a name that is a path already.
    fn search(&self, name: &CStr) -> Result<Option<CString>, TaskFailure> {
        if name.to_bytes().contains(&b'/') {
            return Ok(None);
        }
        let is_program =
            |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
        let found =
            self.search_path.iter().map(|folder| folder.join(OsStr::from_bytes(name.to_bytes()))).find(is_program);
        match found.and_then(|path| CString::new(path.into_os_string().into_vec()).ok()) {
            None => Err(TaskFailure::NotStarted(self.cannot_run(name, Errno::NOENT))),
            found => Ok(found),
        }
    }

    fn cannot_run(&self, name: &CStr, errno: Errno) -> String {
        let [name, folder] = [name, &self.folder].map(|text| OsStr::from_bytes(text.to_bytes()));
        program::cannot_run(name, Path::new(folder), &io::Error::from(errno))
    }
}
