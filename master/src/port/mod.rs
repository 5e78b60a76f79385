//! The master's port: one task for each connection. Any master talks to its `fellows`, and to those who await a
//! leader. Only the leader talks to other `peers`, and gives a `backup`.

mod backup;
mod fellows;
mod peers;

use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use hearth_common::access::{Action, Policy, Principal, Privilege};
use hearth_common::protocol::{MasterHello, Refusal, RefusalKind};
use hearth_common::transport::{Chunk, Connection, Endpoint, Listener, Peer, TransportError};
use tokio::task::JoinSet;

use self::peers::Conversation;
use crate::decider::PeerId;
use crate::file_budget::FileBudget;
use crate::handle::MasterHandle;
use crate::store::Store;

pub(crate) struct Port {
    pub handle: MasterHandle,
    pub endpoint: Endpoint,
    pub store: Store,
    pub budget: FileBudget,
    pub election_timeout: Duration,
}

/// One connection, and how many others were open when it came.
struct Arrival {
    peer: PeerId,
    caller: Principal,
    others: usize,
}

impl Port {
    /// Runs until it is dropped, which ends every connection.
    pub(crate) async fn serve(self, listener: Listener) {
        let (port, mut conversations) = (Arc::new(self), JoinSet::new());
        let mut peers_seen = 0;
        let serving = listener.announcing(port.handle.standing()).serve(|hello, connection, from| {
            while conversations.try_join_next().is_some() {}
            peers_seen += 1;
            let arrival =
                Arrival { peer: PeerId(peers_seen), caller: from.principal.clone(), others: conversations.len() };
            // Boxed like the handshake, so that it leaves no hole in the heap.
            conversations.spawn(Box::pin(port.clone().converse(arrival, hello, connection, from)));
        });
        serving.await;
    }

    async fn converse(self: Arc<Self>, arrival: Arrival, hello: MasterHello, connection: Connection, from: Peer) {
        let mut next = Ok(Some((hello, connection)));
        while let Ok(Some((hello, connection))) = next {
            next = self.follow_hello(&arrival, hello, connection, &from).await;
        }
        match next {
            Ok(_) | Err(TransportError::Closed) => {}
            Err(error) => log::warn!("dropped {from}: {error}"),
        }
    }

    /// Gives the next hello, if the conversation is one that another may follow.
    async fn follow_hello(
        &self,
        arrival: &Arrival,
        hello: MasterHello,
        mut connection: Connection,
        from: &Peer,
    ) -> Result<Option<(MasterHello, Connection)>, TransportError> {
        // A standby has no policy. Neither of these two needs to know the logins.
        match hello {
            MasterHello::Await => {
                self.check_member(arrival)?;
                Box::pin(self.report_standing(&mut connection)).await?;
                return Ok(Some((connection.reader.receive().await?, connection)));
            }
            MasterHello::Fellow => {
                match Policy::default().permit(&arrival.caller, Action::Cluster(Privilege::ActAsMaster)) {
                    Ok(()) => Box::pin(fellows::converse(self, connection)).await?,
                    Err(refusal) => refuse(refusal, from, connection).await?,
                }
                return Ok(None);
            }
            _ => {}
        }
        // The lead has ended since the peer was told of it.
        let lead = self.handle.lead().ok_or(TransportError::Closed)?;
        let conversation = Conversation { port: self, lead: &lead, arrival };
        if let Err(refusal) = conversation.check(&hello).await? {
            return refuse(refusal, from, connection).await.map(|()| None);
        }
        // Boxed, so that the many workers' tasks are not as large as the others.
        match hello {
            MasterHello::Worker => conversation.hold(from, conversation.listen_to_worker(connection)).await,
            MasterHello::Client { attachments } => {
                conversation.hold(from, Box::pin(conversation.listen_to_client(attachments, connection))).await
            }
            MasterHello::Requests => conversation.hold(from, Box::pin(conversation.answer_requests(connection))).await,
            MasterHello::Relay { worker } => {
                conversation.hold(from, Box::pin(conversation.relay(worker, connection))).await
            }
            MasterHello::Download { app, attachment } => {
                let sending = async {
                    conversation.send_attachment(app, attachment, &mut connection).await?;
                    connection.reader.receive().await
                };
                return Ok(Some((conversation.hold(from, Box::pin(sending)).await?, connection)));
            }
            // These two may outlast the lead.
            MasterHello::ChangeMasters(change) => {
                let outcome = Box::pin(fellows::change(self, &arrival.caller, change)).await;
                connection.writer.send(&outcome).await
            }
            MasterHello::Backup => Box::pin(backup::send(self, &arrival.caller, connection)).await,
            MasterHello::Await | MasterHello::Fellow => Ok(()),
        }
        .map(|()| None)
    }

    /// Returns once it has said that this master leads.
    async fn report_standing(&self, connection: &mut Connection) -> Result<(), TransportError> {
        let mut changes = self.handle.standing();
        loop {
            let standing = changes.borrow_and_update().clone();
            connection.writer.send(&standing).await?;
            if standing.leads() {
                return Ok(());
            }
            tokio::select! {
                _ = changes.changed() => {}
                // The peer says nothing until then, so this is its leaving.
                _ = connection.reader.receive::<()>() => return Err(TransportError::Closed),
            }
        }
    }

    /// A worker or a driver is dropped and not refused, so that it dials again and loses no work.
    fn check_member(&self, arrival: &Arrival) -> Result<(), TransportError> {
        if arrival.others < self.budget.for_members() {
            return Ok(());
        }
        Err(TransportError::Local(io::Error::other(self.budget.refusal("stop some workers or clients"))))
    }
}

/// Only a download can be refused for another reason than who asks, and it then fails like any byte stream.
async fn refuse(refusal: Refusal, peer: &impl Display, mut connection: Connection) -> Result<(), TransportError> {
    if refusal.kind != RefusalKind::Forbidden {
        return connection.writer.send(&Chunk::Failed(refusal.message)).await;
    }
    log::warn!("refused {peer}: {refusal}");
    connection.forbid(&refusal.message).await
}
