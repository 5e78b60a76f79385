//! Where the tasks of a barrier stage meet: the first task's host, and a port that its executor has found free.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, TcpListener};

use hearth_common::model::ids::StageId;
use hearth_common::model::task::{Peers, TaskFailure, TaskSpec};
use hearth_common::protocol::ExecutorHello;
use hearth_common::protocol::remote::reach_executor;
use hearth_common::time::Timestamp;
use hearth_common::transport::TransportError;
use hearth_common::transport::address::Address;
use tokio::time::timeout;

use super::input::remote::Remote;

/// The port of each stage's latest gang, which is known by the time of its launch.
#[derive(Default)]
pub(super) struct Ports(BTreeMap<StageId, (Timestamp, u16)>);

impl Ports {
    /// The port is not kept bound, since not every program could then bind it.
    pub(super) fn of_gang(&mut self, stage: StageId, launched: Timestamp) -> io::Result<u16> {
        if let Some((_, port)) = self.0.get(&stage).filter(|(gang, _)| *gang == launched) {
            return Ok(*port);
        }
        let port = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0))?.local_addr()?.port();
        self.0.insert(stage, (launched, port));
        Ok(port)
    }
}

/// Asks the first task's executor, which may be this one.
pub(super) async fn locate(remote: &Remote, peers: &Peers, task: &TaskSpec) -> Result<Address, TaskFailure> {
    let (Remote { shared, control, .. }, (holder, executor)) = (remote, &peers.first);
    let ask = async || {
        let worker = shared.routes.dial(&shared.endpoint, &shared.assignment.master, holder).await?;
        let hello = ExecutorHello::Rendezvous(task.id.stage, task.provenance.launched);
        let reached = reach_executor(worker, shared.assignment.app.clone(), *executor, &hello).await?;
        let port: Result<u16, String> = reached.map_err(TransportError::StreamFailed)?.reader.receive().await?;
        port.map_err(TransportError::StreamFailed)
    };
    let asking = async {
        match ask().await {
            // Its worker may have restarted in place.
            Err(TransportError::Closed) => ask().await,
            answer => answer,
        }
    };
    let port = tokio::select! {
        answer = timeout(shared.assignment.lease, asking) => answer.unwrap_or(Err(TransportError::TimedOut)),
        () = control.wait_for(|orders| orders.signal.is_some()) => return Err(TaskFailure::Killed),
    };
    let unavailable =
        |error| TaskFailure::InputUnavailable(format!("cannot get a port from {}: {error}", holder.worker));
    Ok(Address { port: port.map_err(unavailable)?, ..holder.address.clone() })
}
