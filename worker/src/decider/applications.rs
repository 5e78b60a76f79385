//! What the worker holds for each application apart from its processes: shipped files and blocks.

use std::collections::BTreeSet;
use std::sync::Arc;

use hearth_common::access::Ownership;
use hearth_common::access::credential::Tenant;
use hearth_common::model::executor::ExitCause;
use hearth_common::model::ids::AppId;
use hearth_common::protocol::ProcessEnd;
use hearth_common::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Effect, Launch, Process, ProcessId, Role, WorkerDecider};

/// For a driver that dials an executor which has just ended. It learns of older ends from the master.
const REMEMBERED_ENDS: usize = 1024;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Application {
    ownership: Ownership,
    files: Files,
    /// Its folder outlives its processes, until the master releases it.
    holds_data: bool,
    ended: BTreeSet<Role>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Files {
    Absent,
    Downloading,
    PausedUntil(Timestamp),
    Unpacked,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DownloadError {
    /// The connection failed, so it is worth another try.
    Interrupted,
    Failed(String),
}

impl Application {
    pub(super) fn new(ownership: Ownership) -> Self {
        Self { ownership, files: Files::Absent, holds_data: false, ended: BTreeSet::new() }
    }

    pub(super) fn admit(&mut self, launch: &Launch) {
        // A resumed application may have another queue.
        self.ownership.clone_from(&launch.tenant.ownership);
        self.holds_data |= launch.ships_files || launch.leaves_data();
    }

    pub(super) fn has_files(&self) -> bool {
        self.files == Files::Unpacked
    }

    /// A download does not outlive the program that began it.
    pub(super) fn handed_over(&self) -> Self {
        let files = if self.has_files() { Files::Unpacked } else { Files::Absent };
        Self { ownership: self.ownership.clone(), files, holds_data: self.holds_data, ended: self.ended.clone() }
    }

    pub(super) fn note_end(&mut self, role: Role) {
        self.ended.insert(role);
        if self.ended.len() > REMEMBERED_ENDS {
            self.ended.pop_first();
        }
    }

    pub(super) fn has_seen_end(&self, role: Role) -> bool {
        self.ended.contains(&role)
    }

    pub(super) fn deadline(&self) -> Option<Timestamp> {
        if let Files::PausedUntil(deadline) = self.files { Some(deadline) } else { None }
    }
}

impl WorkerDecider {
    /// Known for as long as anything of the application runs or is held here.
    pub(crate) fn ownership(&self, app: &AppId) -> Option<&Ownership> {
        Some(&self.applications.get(app)?.ownership)
    }

    /// The answer to [`Effect::Download`].
    pub fn handle_downloaded(&mut self, app: &AppId, result: Result<(), DownloadError>, now: Timestamp) {
        let Some(application) = self.applications.get_mut(app) else { return };
        match result {
            Ok(()) => application.files = Files::Unpacked,
            Err(DownloadError::Interrupted) => {
                application.files = Files::PausedUntil(now + self.settings.reconnect_interval);
            }
            Err(DownloadError::Failed(cause)) => {
                application.files = Files::Absent;
                for (id, _) in self.waiting_for_files().into_iter().filter(|(id, _)| id.app == *app) {
                    self.end(&id, ProcessEnd::new(ExitCause::LaunchFailed(cause.clone())), now);
                }
            }
        }
        self.settle(now);
    }

    pub(super) fn download_missing_files(&mut self, now: Timestamp) {
        for application in self.applications.values_mut() {
            if application.deadline().is_some_and(|deadline| deadline <= now) {
                application.files = Files::Absent;
            }
        }
        for (ProcessId { app, .. }, tenant) in self.waiting_for_files() {
            if let Some(application) = self.applications.get_mut(&app)
                && application.files == Files::Absent
                && self.link.is_connected()
            {
                application.files = Files::Downloading;
                self.effects.push_back(Effect::Download(tenant));
            }
        }
    }

    fn waiting_for_files(&self) -> Vec<(ProcessId, Arc<Tenant>)> {
        let waiting = self.processes.values().filter_map(|process| match process {
            Process::Waiting(launch) if launch.ships_files => Some((launch.id.clone(), launch.tenant.clone())),
            _ => None,
        });
        waiting.collect()
    }

    pub(super) fn applications_held(&self) -> Vec<AppId> {
        self.applications.iter().filter(|(_, application)| application.holds_data).map(|(app, _)| app.clone()).collect()
    }

    pub(super) fn release(&mut self, app: &AppId) {
        if let Some(application) = self.applications.get_mut(app) {
            application.holds_data = false;
        }
    }

    pub(super) fn delete_unused_applications(&mut self) {
        self.applications.retain(|app, application| {
            let runs = || self.processes.iter().any(|(id, process)| id.app == *app && !process.has_ended());
            let is_used = application.holds_data || application.files == Files::Downloading || runs();
            if !is_used {
                self.effects.push_back(Effect::Delete(application.ownership.clone()));
            }
            is_used
        });
    }
}
