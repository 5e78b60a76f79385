//! A process in the background, and what it printed.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

pub(crate) use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

use super::poll;

pub(crate) struct Process {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Process {
    /// Its output goes to files named after `stem`, so it never waits for the test to read.
    pub(super) fn spawn(command: &mut Command, stem: &Path) -> Self {
        let (stdout, stderr) = (stem.with_extension("out"), stem.with_extension("err"));
        command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        Self { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        send_signal(self.pid(), signal);
    }

    /// `kill -9`, and waits for it to go.
    pub(crate) fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub(crate) fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// So far.
    pub(crate) fn stdout(&self) -> String {
        read_text(&self.stdout)
    }

    /// So far.
    pub(crate) fn stderr(&self) -> String {
        read_text(&self.stderr)
    }

    /// Waits for a whole line that holds `text`, on either stream.
    #[track_caller]
    pub(crate) fn wait_for_line(&self, text: &str) -> String {
        let found = poll(|| {
            let was_alive = is_alive(self.pid());
            let streams = [self.stdout(), self.stderr()];
            let mut lines = streams.iter().flat_map(|stream| stream.split_inclusive('\n'));
            let line = lines.find(|line| line.contains(text) && line.ends_with('\n'));
            (line.is_some() || !was_alive).then(|| line.map(|line| line.trim_end().to_owned()))
        });
        found.flatten().unwrap_or_else(|| panic!("it never printed {text:?}:\n{}{}", self.stdout(), self.stderr()))
    }

    #[track_caller]
    pub(crate) fn wait(&mut self) -> Run {
        let Some(status) = poll(|| self.child.try_wait().unwrap()) else {
            panic!("it never ended:\n{}", self.stderr());
        };
        let code = status.code().or(status.signal().map(|signal| -signal)).unwrap();
        Run { code, stdout: self.stdout(), stdout_bytes: fs::read(&self.stdout).unwrap(), stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A command that has ended.
#[derive(Debug)]
pub(crate) struct Run {
    /// Negative if a signal ended it.
    pub code: i32,
    pub stdout: String,
    pub stdout_bytes: Vec<u8>,
    pub stderr: String,
}

impl Run {
    #[track_caller]
    pub(crate) fn succeeds(self) -> Self {
        self.exits(0, "")
    }

    /// Checks the exit code, and that standard error holds `message`.
    #[track_caller]
    pub(crate) fn exits(self, code: i32, message: &str) -> Self {
        assert!(
            self.code == code && self.stderr.contains(message),
            "expected exit {code} and {message:?}, got exit {} and:\n{}",
            self.code,
            self.stderr
        );
        self
    }

    pub(crate) fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }
}

/// A process that has just gone is no error.
pub(crate) fn send_signal(pid: u32, signal: Signal) {
    _ = kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
}

/// A zombie is not alive.
pub(crate) fn is_alive(pid: u32) -> bool {
    stat_field(pid, 3).is_some_and(|state| !state.starts_with(['Z', 'X']))
}

/// It is 0 under some inits and in containers, on which rustix's `getsid` panics.
pub(crate) fn session_of(pid: u32) -> u32 {
    stat_field(pid, 6).unwrap().parse().unwrap()
}

/// Numbered as in proc_pid_stat(5), from the third on.
fn stat_field(pid: u32, number: usize) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.split(' ').nth(number - 3).map(str::to_owned)
}

pub(super) fn read_text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
