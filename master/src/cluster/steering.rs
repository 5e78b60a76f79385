//! Changing an application's executors by hand.

use hearth_common::application::{ApplicationKind, ExecutorDemand};
use hearth_common::executor::KillReason;
use hearth_common::ids::{AppId, ExecutorId};
use hearth_common::protocol::{MasterToClient, Refusal, RefusalKind};
use hearth_common::time::Timestamp;

use super::Cluster;
use super::journal::Pace;
use crate::records::Tally;

impl Cluster {
    /// Kills all of them or, if one is not there, none.
    pub(super) fn kill_by_hand(
        &mut self,
        id: &AppId,
        executors: &[ExecutorId],
        replace: bool,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let app = &self.applications[id];
        if let Some(absent) = executors.iter().find(|executor| !app.executors.contains_key(executor)) {
            let (kind, problem) = match *absent < app.record.next_executor {
                true => (RefusalKind::Conflict, format!("executor {absent} of {id} has ended already")),
                false => (RefusalKind::NotFound, format!("{id} has no executor {absent}")),
            };
            return Err(kind.because(format!("{problem}: `hearth status {id}` lists its executors")));
        }
        executors.iter().for_each(|executor| self.kill_executor(id, *executor, KillReason::ByUser, now));
        let app = &self.applications[id];
        if !replace && !executors.is_empty() && !app.is_over() {
            self.scale(id, app.active.iter().copied().max().unwrap_or(0), now)?;
        }
        Ok(())
    }

    /// Fixes the number of executors of each profile, and kills the youngest of any surplus.
    pub(super) fn scale(&mut self, id: &AppId, executors: u32, now: Timestamp) -> Result<(), Refusal> {
        let app = self.applications.get_mut(id).expect("it was looked up");
        if app.is_over() {
            return Err(RefusalKind::Conflict.because(format!("{id} has ended, so it cannot be scaled")));
        }
        app.record.scaled = Some(executors);
        app.record.tallies.fill(Tally::default());
        app.record.revision += 1;
        if app.kind() == ApplicationKind::Service {
            let fixed = app.record.demand.iter().map(|demand| ExecutorDemand { total: executors, ..demand.clone() });
            app.record.demand = fixed.collect();
        }
        let mut kept = vec![0; app.active.len()];
        let surplus = app.active_executors().filter(|executor| {
            kept[executor.profile.index()] += 1;
            kept[executor.profile.index()] > executors
        });
        let surplus: Vec<_> = surplus.map(|executor| executor.id).collect();
        let client = app.client;
        self.apply_demand(id, Pace::Binding, now);
        self.journal.tell_client(client, MasterToClient::Scaled { executors });
        surplus.into_iter().for_each(|executor| self.kill_executor(id, executor, KillReason::ByUser, now));
        Ok(())
    }
}
