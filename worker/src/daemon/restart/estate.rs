//! All that one program of a worker leaves to the next, as JSON in a file that exists only in memory.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::path::{Path, PathBuf};
use std::{env, iter};

use anyhow::{Context, ensure};
use hearth_common::model::ids::WorkerId;
use hearth_common::protocol;
use hearth_common::transport::Masters;
use hearth_common::transport::address::Address;
use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};

use super::Identity;
use crate::daemon::supervisor::KeeperRecord;
use crate::decider::{Handover, ProcessId};
use crate::system::memory::DelegationRecord;
use crate::system::process::replace;

/// Names the descriptor of that file.
pub(crate) const VARIABLE: &str = "HEARTH_WORKER_ESTATE";

#[derive(Serialize, Deserialize)]
pub(crate) struct Estate {
    pub fixtures: Fixtures,
    pub decider: Handover,
    pub keepers: Vec<(ProcessId, KeeperRecord)>,
}

/// What a worker gets at its start, and keeps through every restart.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Fixtures {
    pub id: WorkerId,
    pub identity: Identity,
    /// What it advertises.
    pub address: Address,
    pub listener: RawFd,
    pub work_lock: RawFd,
    /// Where other accounts' work lies, if it is root.
    pub accounts: Option<PathBuf>,
    pub delegation: Option<DelegationRecord>,
    /// The soft limit that it was given, which work gets.
    pub open_files: Option<u64>,
}

/// This form stays the same in every release, so that any two can name each other's version.
#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    protocol: u32,
    estate: T,
}

impl Estate {
    pub(super) fn to_file(&self) -> io::Result<File> {
        let mut file = File::from(memfd_create("hearth-estate", MemfdFlags::CLOEXEC)?);
        file.write_all(&serde_json::to_vec(&Versioned { protocol: protocol::VERSION, estate: self })?)?;
        file.rewind()?;
        Ok(file)
    }

    /// Returns only if the program cannot be started.
    pub(super) fn pass_to(&self, program: &Path) -> io::Error {
        let file = match self.to_file() {
            Ok(file) => file,
            Err(error) => return error,
        };
        let sockets = self.keepers.iter().map(|(_, keeper)| keeper.socket());
        let kept = iter::chain(sockets, [self.fixtures.listener, self.fixtures.work_lock, file.as_raw_fd()]);
        replace::exec(program, (VARIABLE, file.as_raw_fd().to_string()), &Vec::from_iter(kept))
    }
}

/// The program that a worker runs before it restarts in place, as the next one knows it.
pub struct Predecessor(pub(crate) Estate);

impl Predecessor {
    /// If this program has replaced a worker's.
    pub fn from_env() -> anyhow::Result<Option<Self>> {
        let Some(number) = env::var_os(VARIABLE) else { return Ok(None) };
        let descriptor = number.to_str().and_then(|number| number.parse().ok());
        let file = descriptor.and_then(|descriptor| replace::inherit(descriptor).ok());
        Self::read(File::from(file.with_context(|| format!("{VARIABLE} is for Hearth's own use: unset it"))?)).map(Some)
    }

    /// For a program that was started with [`TRIAL_FLAG`](super::TRIAL_FLAG).
    pub fn from_stdin() -> anyhow::Result<Self> {
        Self::read(io::stdin())
    }

    pub fn master(&self) -> &Masters {
        self.0.fixtures.identity.master()
    }

    fn read(mut source: impl Read) -> anyhow::Result<Self> {
        const UNREADABLE: &str =
            "the new program cannot read the running one's state: drain the worker, and start it anew";
        let mut json = Vec::new();
        source.read_to_end(&mut json)?;
        let Versioned::<serde_json::Value> { protocol, estate } = serde_json::from_slice(&json).context(UNREADABLE)?;
        ensure!(
            protocol == protocol::VERSION,
            "the new program speaks protocol version {}, and the running executors version {protocol}: \
             drain the worker, and start it anew",
            protocol::VERSION
        );
        serde_json::from_value(estate).map(Self).context(UNREADABLE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_state_of_another_release_is_refused_with_both_versions() {
        let refusal = |json: String| format!("{:#}", Predecessor::read(json.as_bytes()).err().unwrap());
        let older = refusal(r#"{"protocol": 1, "estate": 7}"#.to_owned());
        assert!(older.contains(&format!("version {}, and the running executors version 1", protocol::VERSION)));
        let garbled = refusal(format!(r#"{{"protocol": {}, "estate": 7}}"#, protocol::VERSION));
        assert!(garbled.contains("cannot read the running one's state"), "{garbled}");
    }
}
