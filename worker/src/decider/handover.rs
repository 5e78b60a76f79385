//! What the decider passes on to the next program when the worker restarts in place.
//!
//! Launches and downloads that have not begun or ended are left out. The master repeats the launches once the worker
//! has registered again.

use std::sync::Arc;

use hearth_common::access::Policy;
use hearth_common::model::ids::AppId;
use hearth_common::model::resources::Resources;
use hearth_common::protocol::{ProcessEnd, Timers};
use hearth_common::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::applications::Application;
use super::inventory::{Inventory, SharedIds};
use super::processes::{Process, Tree, TreeRecord, aged};
use super::shutdown::Shutdown;
use super::{ProcessId, ResourceIds, Settings, WorkerDecider};

#[derive(Debug, Serialize, Deserialize)]
pub struct Handover {
    /// The master's, if it has ever answered.
    timers: Option<Timers>,
    policy: Arc<Policy>,
    running: Vec<(ProcessId, TreeRecord)>,
    shared_ids: SharedIds,
    /// Those whose end the master has yet to store.
    ended: Vec<(ProcessId, ProcessEnd)>,
    applications: Vec<(AppId, Application)>,
    disk_problem: Option<String>,
}

impl Handover {
    /// Whether a worker that offers these can keep all that runs. The error says what it would lack.
    pub fn check_offer(&self, offered: &Resources, offered_ids: &ResourceIds) -> Result<(), String> {
        self.inventory(offered, offered_ids).map(drop)
    }

    fn inventory(&self, offered: &Resources, offered_ids: &ResourceIds) -> Result<Inventory, String> {
        let holdings = self.running.iter().map(|(_, tree)| &tree.holding);
        Inventory::new(offered.clone(), offered_ids).restore(&self.shared_ids, holdings)
    }
}

impl WorkerDecider {
    /// Changes nothing, so this decider can go on if the restart fails.
    pub fn hand_over(&self, now: Timestamp) -> Result<Handover, String> {
        if self.shutdown != Shutdown::NotAsked {
            return Err("it is stopping".to_owned());
        }
        let (mut running, mut ended) = (Vec::new(), Vec::new());
        for (id, process) in &self.processes {
            match process {
                Process::Waiting(_) => {}
                Process::Launched(tree) => running.push((id.clone(), tree.record(now))),
                Process::Ended(at, end) => ended.push((id.clone(), aged(end, *at, now))),
            }
        }
        Ok(Handover {
            timers: self.link.has_ever_registered().then_some(self.timers),
            policy: self.policy.clone(),
            running,
            shared_ids: self.inventory.shared_ids(),
            ended,
            applications: self.applications.iter().map(|(app, held)| (app.clone(), held.handed_over())).collect(),
            disk_problem: self.disk_problem.clone(),
        })
    }

    /// Its first effect is to dial. It also repeats each TERM and KILL, which may not have reached the keeper.
    pub fn take_over(settings: Settings, handover: Handover, now: Timestamp) -> Result<Self, String> {
        let inventory = handover.inventory(&settings.worker.resources, &settings.resource_ids)?;
        let mut decider = Self { inventory, policy: handover.policy, ..Self::new(settings) };
        if let Some(timers) = handover.timers {
            decider.timers = timers;
            decider.link.recall_registration(timers.worker_timeout);
        }
        for (id, record) in handover.running {
            let tree = Tree::from_record(record, now);
            decider.effects.extend(tree.last_signal(&id));
            decider.processes.insert(id, Process::Launched(tree));
        }
        decider.processes.extend(handover.ended.into_iter().map(|(id, end)| (id, Process::Ended(now, end))));
        decider.applications.extend(handover.applications);
        decider.disk_problem = handover.disk_problem;
        Ok(decider)
    }
}
