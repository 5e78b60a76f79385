//! A worker that runs, and the handle on it.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Addr};
use anyhow::{Context, anyhow};
use hearth_common::home::Home;
use hearth_common::protocol::RefusalKind;
use hearth_common::transport::{Listener, Masters};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use crate::daemon::actor::{Request, Status, Worker};
use crate::daemon::keeper::Keeper;
use crate::daemon::port::{self, Locator};
use crate::daemon::restart;
use crate::daemon::shared::Shared;
use crate::daemon::shuffle_service::ShuffleService;
use crate::daemon::supervisor::KeeperRecord;
use crate::decider::{ProcessId, WorkerDecider};
use crate::storage::retention::Retention;
use crate::system::memory::Delegation;

const MIN_RETENTION_INTERVAL: Duration = Duration::from_millis(10);
/// A restart is complete without the master, but whoever waits for it will next ask the master about it.
const REGISTRATION_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Parts {
    pub shared: Shared,
    pub listener: Listener,
    pub delegation: Option<Delegation>,
    pub retention: Retention,
    pub retention_interval: Duration,
    pub shuffle_service: Option<ShuffleService>,
}

/// A worker that runs in the current actix system.
pub struct RunningWorker {
    actor: Addr<Worker>,
    status: watch::Receiver<Status>,
    /// Closes once the worker has cleared up after itself.
    cleared_up: watch::Receiver<()>,
    node: String,
    master: Masters,
    home: Home,
    /// What a restart runs.
    program: io::Result<PathBuf>,
}

impl RunningWorker {
    pub(super) fn run(parts: Parts, decider: WorkerDecider, keepers: Vec<(ProcessId, Keeper, KeeperRecord)>) -> Self {
        let Parts { shared, listener, delegation, retention, retention_interval, shuffle_service } = parts;
        let node = shared.worker.node.clone();
        let (master, home, shared) = (shared.master.clone(), shared.home.clone(), Arc::new(shared));
        let ((status_sender, status), (changes_sender, changes)) =
            (watch::channel(Status::Starting), watch::channel(()));
        let (policy_sender, policy) = watch::channel(decider.policy().clone());
        let actor = Worker::create(|context| {
            let mut worker = Worker::new(decider, shared.clone(), status_sender, changes_sender, policy_sender);
            worker.adopt(keepers, context);
            worker
        });
        let locator = Locator { worker: actor.clone(), changes };
        let (clearing_up, cleared_up) = watch::channel(());
        let mut exit = status.clone();
        actix_rt::spawn(async move {
            tokio::select! {
                            () = port::serve(listener, shared.clone(), locator, policy) => {}
                            () = retain(shared.clone(), retention, retention_interval) => {}
                            () = serve_shuffles(&shared, shuffle_service) => {}
            _ = exit.wait_for(|status| matches!(status, Status::Exited(_))) => {}
                        }
            _ = spawn_blocking(move || shared.work.vacate()).await;
            drop((delegation, clearing_up));
        });
        Self { actor, status, cleared_up, node, master, home, program: restart::own_program() }
    }

    pub fn node(&self) -> &str {
        &self.node
    }

    /// Replaces this process's program, which must be `hearth worker`. Returns only if the work could not be kept,
    /// and has then said why and changed nothing.
    pub async fn restart(&self) {
        let Err(cause) = match &self.program {
            Ok(program) => restart::restart(&self.actor, program.clone(), &self.home).await,
            Err(error) => Err(anyhow!("it cannot find its own program: {error}")),
        };
        let refusal = format!("the worker cannot restart in place, and goes on as it was: {cause:#}");
        log::error!("{refusal}");
        restart::tell(&self.home, &Err(refusal)).await;
    }

    /// For a worker that has taken over: says so, to whoever asked for the restart too.
    pub async fn confirm_restart(&self) {
        let words = match tokio::time::timeout(REGISTRATION_PATIENCE, self.registered()).await {
            Ok(()) => "the worker has restarted in place".to_owned(),
            Err(_) => format!("the worker has restarted in place, and is still dialling the master at {}", self.master),
        };
        log::info!("{words}");
        restart::tell(&self.home, &Ok(words)).await;
    }

    /// Returns once the master has accepted it, and never if it ends first.
    pub async fn registered(&self) {
        if self.status.clone().wait_for(|status| *status == Status::Registered).await.is_err() {
            std::future::pending().await
        }
    }

    /// Starts a short drain. Called again, it kills whatever still runs.
    pub fn leave(&self) {
        self.actor.do_send(Request::Leave);
    }

    /// Returns once it has left, or with an error once the master has refused it.
    pub async fn ended(&self) -> anyhow::Result<()> {
        _ = self.cleared_up.clone().changed().await;
        match &*self.status.borrow() {
            Status::Exited(Err(reason)) => Err(RefusalKind::Invalid.because(reason))
                .with_context(|| format!("the master at {} refused this worker", self.master)),
            _ => Ok(()),
        }
    }

    /// Kills all that it runs, and returns once that is gone.
    pub async fn stop(self) {
        self.actor.do_send(Request::Stop);
        _ = self.ended().await;
    }
}

async fn serve_shuffles(shared: &Shared, service: Option<ShuffleService>) {
    match service {
        Some(service) => service.supervise(&shared.work.own_area().folder_of(&shared.worker.id)).await,
        None => std::future::pending().await,
    }
}

async fn retain(shared: Arc<Shared>, retention: Retention, interval: Duration) {
    loop {
        let shared = shared.clone();
        _ = spawn_blocking(move || retention.apply(&shared.work, &shared.memory)).await;
        tokio::time::sleep(interval.max(MIN_RETENTION_INTERVAL)).await;
    }
}
