//! The worker's port: the way to its executors, and to its blocks, data files and logs.

mod blocks;
mod data;
mod executors;
mod left;
mod locator;
mod logs;

use std::sync::Arc;

use hearth_common::access::{Access, Action, Need, Ownership, Policy, Principal, Privilege};
use hearth_common::files::open_files::{current_limit, processes_within};
use hearth_common::model::ids::AppId;
use hearth_common::protocol::remote::Requests;
use hearth_common::protocol::{Refusal, RefusalKind, WorkerRequest, call};
use hearth_common::transport::{Connection, Listener, Peer, TransportError};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;

pub(crate) use self::executors::tell_executor;
pub(crate) use self::locator::{FindOwner, Locate, Locator};
use crate::daemon::shared::Shared;
use crate::decider::{Presence, ProcessId};
use crate::executor::assignment::Folders;
use crate::storage::area::Area;
use crate::storage::blocks::BlockFolder;
use crate::storage::task_log::TaskLogIndex;

#[derive(Clone)]
struct Port {
    shared: Arc<Shared>,
    locator: Locator,
    policy: watch::Receiver<Arc<Policy>>,
    /// For the connections that wait for their executor's launch, and hold a descriptor meanwhile.
    waiting_room: Arc<Semaphore>,
}

/// What becomes of a request.
enum Verdict {
    /// With the area of its application, or the worker's own if it names none.
    Allowed(Area),
    Refused(Refusal),
    /// The order to launch it never came.
    NoSuchExecutor(ProcessId),
}

/// Runs until it is dropped, which closes every connection.
pub(crate) async fn serve(
    listener: Listener,
    shared: Arc<Shared>,
    locator: Locator,
    policy: watch::Receiver<Arc<Policy>>,
) {
    let port = Port { shared, locator, policy, waiting_room: Semaphore::new(processes_within(current_limit())).into() };
    let mut conversations = JoinSet::new();
    let serving = listener.serve(|request, connection, peer| {
        while conversations.try_join_next().is_some() {}
        conversations.spawn(port.clone().attend(request, connection, peer));
    });
    serving.await;
}

impl Port {
    async fn attend(self, request: WorkerRequest, connection: Connection, peer: Peer) {
        let ending = match self.permit(&peer.principal, Action::Cluster(Privilege::Connect)) {
            Ok(()) => tokio::select! {
                ending = self.converse(request, connection, &peer) => ending,
                () = Policy::revocation(self.policy.clone(), &peer.principal) => {
                    return log::info!("hung up on {peer}, whose login is revoked");
                }
            },
            Err(refusal) => refuse(&refusal, &peer, connection).await,
        };
        match ending {
            Ok(()) | Err(TransportError::Closed) => {}
            Err(error @ TransportError::Io(_)) => log::debug!("lost {peer}: {error}"),
            Err(error) => log::warn!("dropped {peer}: {error}"),
        }
    }

    async fn converse(
        &self,
        mut request: WorkerRequest,
        mut connection: Connection,
        peer: &Peer,
    ) -> Result<(), TransportError> {
        let mut log_index = TaskLogIndex::default();
        loop {
            connection = match self.judge(&peer.principal, &request).await? {
                Verdict::Allowed(area) => {
                    match self.answer(&peer.principal, request, &area, &mut log_index, connection).await? {
                        Some(connection) => connection,
                        None => return Ok(()),
                    }
                }
                Verdict::Refused(refusal) => return refuse(&refusal, peer, connection).await,
                Verdict::NoSuchExecutor(id) => self.say_gone(&id, connection).await?,
            };
            request = connection.reader.receive().await?;
        }
    }

    fn permit(&self, caller: &Principal, action: Action) -> Result<(), Refusal> {
        self.policy.borrow().permit(caller, action)
    }

    async fn judge(&self, caller: &Principal, request: &WorkerRequest) -> Result<Verdict, TransportError> {
        let verdict =
            |permitted: Result<(), Refusal>, area| permitted.map_or_else(Verdict::Refused, |()| Verdict::Allowed(area));
        let own_area = || self.shared.work.own_area().clone();
        let (access, app) = match request.need() {
            Need::Cluster(privilege) => {
                return Ok(verdict(self.permit(caller, Action::Cluster(privilege)), own_area()));
            }
            Need::Application(access, app) => (access, app),
        };
        if let Principal::Application { app: own, .. } = caller
            && own != app
            && let Err(refusal) = self.check_unfinished(own).await?
        {
            return Ok(Verdict::Refused(refusal));
        }
        let mut ownership = self.ownership(app).await?;
        if ownership.is_none() {
            // A peer can hear of an application's first process here before this worker does.
            match request {
                WorkerRequest::Executor { executor, .. } => {
                    let id = ProcessId::executor(app.clone(), *executor);
                    if self.await_launch(&id).await? == Presence::Unknown {
                        return Ok(Verdict::NoSuchExecutor(id));
                    }
                }
                WorkerRequest::ReadLogs { logs, follow: true, .. } => self.await_writer(app, logs).await,
                _ => {}
            }
            ownership = self.ownership(app).await?;
        }
        Ok(match ownership {
            Some(of) => {
                verdict(self.permit(caller, Action::Application(access, &of)), self.shared.work.area_of(&of.owner))
            }
            None => verdict(self.permit_unowned(caller, access, app), own_area()),
        })
    }

    /// A task acts for its owner only while its application is unfinished, and could have left a copy of its login.
    async fn check_unfinished(&self, app: &AppId) -> Result<Result<(), Refusal>, TransportError> {
        if self.locator.owner_of(app).await.is_some() {
            return Ok(Ok(()));
        }
        Requests::new(self.shared.endpoint.clone(), self.shared.master.clone()).call(call::vouch(app.clone())).await
    }

    /// What has no owner on record is gone, or is of a release that knew no users. That is for administrators.
    fn permit_unowned(&self, caller: &Principal, access: Access, app: &AppId) -> Result<(), Refusal> {
        let node = &self.shared.worker.node;
        let what = if access == Access::Read { "no log or file" } else { "no executor or block" };
        self.permit(caller, Action::Cluster(Privilege::Operate)).map_err(|_| {
            let cause = "it never started there, or retention has deleted it";
            RefusalKind::Forbidden.because(format!("{node} has {what} of {app} for you: {cause}"))
        })
    }

    async fn ownership(&self, app: &AppId) -> Result<Option<Ownership>, TransportError> {
        if let Some(ownership) = self.locator.owner_of(app).await {
            return Ok(Some(ownership));
        }
        let file = self.shared.work.ownership(app);
        off_thread(move || file.read()).await
    }

    /// Gives the connection back, unless the request has used it up.
    async fn answer(
        &self,
        caller: &Principal,
        request: WorkerRequest,
        area: &Area,
        log_index: &mut TaskLogIndex,
        mut connection: Connection,
    ) -> Result<Option<Connection>, TransportError> {
        let (writer, blocks_of) = (&mut connection.writer, |app| BlockFolder::new(area.blocks(app)));
        match request {
            WorkerRequest::Executor { app, executor } => return self.relay(area, app, executor, connection).await,
            WorkerRequest::Identify => writer.send(&self.shared.worker.id).await?,
            WorkerRequest::ReadBlock { ref app, block, keep } => {
                blocks::send_block(area, blocks_of(app), block, keep, writer).await?;
            }
            WorkerRequest::ReadShuffle { ref app, blocks, partition } => {
                blocks::send_shuffle(area, blocks_of(app).read_shuffle(blocks, partition), writer).await?;
            }
            WorkerRequest::DropStages { ref app, stages } => {
                let blocks = blocks_of(app);
                within(area, move || blocks.drop_stages(&stages)).await?;
            }
            WorkerRequest::ListData(query) => writer.send(&self.list_data(caller, query).await?).await?,
            WorkerRequest::ReadData { path, size, piece } => self.send_data(caller, path, size, piece, writer).await?,
            WorkerRequest::Sees { files, folders } => writer.send(&self.sees(caller, files, folders).await?).await?,
            WorkerRequest::ReadLeft { app, executor, attempt } => {
                let logs = area.logs(&ProcessId::executor(app, executor));
                left::send(area, logs.clone(), Folders::left_by(&logs, attempt), writer).await?;
            }
            WorkerRequest::ReadLogs { app, logs, stream, follow } => {
                for log in logs {
                    let wanted = logs::Wanted { app: &app, log, stream, follow };
                    self.send_log(area, wanted, log_index, writer).await?;
                }
            }
        }
        Ok(Some(connection))
    }
}

async fn refuse(refusal: &Refusal, peer: &Peer, connection: Connection) -> Result<(), TransportError> {
    log::warn!("refused {peer}: {refusal}");
    connection.forbid(&refusal.message).await
}

/// A slow disk must not hold up the heartbeats, which share this thread.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, TransportError> {
    tokio::task::spawn_blocking(work).await.map_err(|cancelled| TransportError::Local(cancelled.into()))
}

/// The same, with the rights of the area's account.
async fn within<T: Send + 'static>(
    area: &Area,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, TransportError> {
    let area = area.clone();
    off_thread(move || area.enter(work)).await?.map_err(TransportError::Local)
}
