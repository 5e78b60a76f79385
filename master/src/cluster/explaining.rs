//! Why an application waits, and when its client is told.

use hearth_common::application::{ApplicationKind, ApplicationState, Owner};
use hearth_common::ids::AppId;
use hearth_common::protocol::MasterToClient;
use hearth_common::time::Timestamp;
use hearth_common::view::WhyView;
use hearth_common::waiting::{DriverWait, WaitReason, Waiting};

use super::Cluster;
use super::application::Application;
use super::timers::Timer;

impl Cluster {
    pub(super) fn why(&self, id: &AppId) -> WhyView {
        let app = &self.applications[id];
        let lacks_driver = self.driver_wait(app);
        WhyView { id: id.clone(), state: app.record.state(), lacks_driver, waiting: self.waiting(app) }
    }

    fn driver_wait(&self, app: &Application) -> Option<DriverWait> {
        match &app.record.description.owner {
            Owner::Detached { driver_nodes } if self.driverless.contains(&app.record.id) => {
                let suitable: Vec<_> = self.workers.values().filter(|worker| worker.is_on_any(driver_nodes)).collect();
                Some(if self.workers.is_empty() {
                    DriverWait::NoWorkers
                } else if suitable.is_empty() {
                    DriverWait::NoSuitableNode
                } else if suitable.iter().all(|worker| worker.drain.is_some()) {
                    DriverWait::Draining
                } else {
                    DriverWait::WorkersNotReady
                })
            }
            _ if app.kind() != ApplicationKind::Tasks || app.is_over() => None,
            _ => {
                let record = &app.record;
                let has_never_asked = record.state() == ApplicationState::Waiting
                    && record.scaled != Some(0)
                    && record.demand.iter().all(|demand| demand.total == 0);
                (has_never_asked || record.demand.is_empty()).then_some(DriverWait::Starting)
            }
        }
    }

    /// The scheduler's reasons, and the decider's own. This looks at every worker.
    fn waiting(&self, app: &Application) -> Vec<Waiting> {
        if app.is_over() {
            return Vec::new();
        }
        let id = &app.record.id;
        let mut waiting = self.scheduler.why(id);
        let unconfirmed = self.workers.values().filter(|worker| !worker.is_confirmed).count() as u32;
        for entry in &mut waiting {
            if self.timers.is_set(&Timer::Backoff(id.clone(), entry.profile)) {
                entry.reasons.push(WaitReason::BackingOff { failures: app.executor_failures.max(1) });
            }
            if unconfirmed > 0 {
                entry.reasons.push(WaitReason::Recovering { workers: unconfirmed });
            }
        }
        let Some(executors) = app.record.scaled else { return waiting };
        for (profile, demand) in app.profiles().zip(app.record.demand.iter()) {
            let held = app.active[profile.index()];
            // Scaling lowers the demand too, but with no executors it stands still whatever it asks for.
            if executors == 0 || (demand.total > held && held >= executors) {
                let missing = (demand.total > held && demand.total != u32::MAX).then(|| demand.total - held);
                let (resources, reasons) = (demand.profile.resources.clone(), vec![WaitReason::ScaledTo { executors }]);
                waiting.push(Waiting { profile, held, missing, resources, reasons });
            }
        }
        waiting
    }

    /// After a scheduling pass, for an application that has changed.
    pub(super) fn review_waiting(&mut self, id: &AppId, now: Timestamp) {
        let app = self.applications.get_mut(id).expect("it is touched while it is remembered");
        let timer = Timer::Explain(id.clone());
        if !app.is_short() {
            app.wanting_since = None;
            self.timers.cancel(&timer);
            if !std::mem::take(&mut app.explained).is_empty() {
                self.journal.tell_client(app.client, MasterToClient::Waiting(Vec::new()));
            }
            return;
        }
        app.wanting_since.get_or_insert(now);
        if app.client.is_none() {
            return;
        }
        if !app.explained.iter().any(Waiting::is_hopeless) && self.scheduler.is_hopeless(id) {
            self.explain(id, now);
        } else if !self.timers.is_set(&timer) {
            self.timers.set(timer, now + self.options.explain_after.0);
        }
    }

    /// Repeats while the application waits, since the reasons change with what others do.
    pub(super) fn explain(&mut self, id: &AppId, now: Timestamp) {
        if self.applications[id].client.is_none() {
            return;
        }
        let waiting = self.waiting(&self.applications[id]);
        let app = self.applications.get_mut(id).expect("it was just read");
        if waiting != app.explained {
            app.explained.clone_from(&waiting);
            self.journal.tell_client(app.client, MasterToClient::Waiting(waiting));
        }
        self.timers.set(Timer::Explain(id.clone()), now + self.options.explain_after.0);
    }
}
