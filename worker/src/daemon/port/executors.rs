//! Relaying a connection to an executor, or answering for one that has exited.

use std::io;
use std::time::Duration;

use hearth_common::model::ids::{AppId, ExecutorId};
use hearth_common::protocol::ExecutorHello;
use hearth_common::transport::{Connection, QuietStream, TransportError};

use super::{Port, within};
use crate::decider::{Presence, ProcessId};
use crate::storage::area::Area;
use crate::storage::blocks::BlockFolder;
use crate::system::socket;

/// For the order to launch an executor that its driver is dialling. It can be late by a whole reconnection to the
/// master, and the driver has its own lease to go by.
const LAUNCH_ORDER_PATIENCE: Duration = Duration::from_secs(60);

impl Port {
    /// Gives the connection back if the executor is gone, and the peer has been told so.
    pub(super) async fn relay(
        &self,
        area: &Area,
        app: AppId,
        executor: ExecutorId,
        mut connection: Connection,
    ) -> Result<Option<Connection>, TransportError> {
        let farewell = async || {
            let blocks = BlockFolder::new(area.blocks(&app));
            // An area that is still to be made holds none.
            within(area, move || blocks.read_farewell(executor)).await.ok().flatten()
        };
        let id = ProcessId::executor(app.clone(), executor);
        // The worker may have forgotten an executor that left long ago, and would wait for its launch.
        if self.locator.locate(&id).await == Presence::Unknown
            && let Some(frames) = farewell().await
        {
            return send_farewell(frames, connection).await.map(|()| None);
        }
        if let Some(stream) = self.reach(area, &id).await? {
            connection.writer.send(&Ok::<(), String>(())).await?;
            return connection.relay(Connection::over(stream)).await.map(|()| None);
        }
        match farewell().await {
            Some(frames) => send_farewell(frames, connection).await.map(|()| None),
            None => self.say_gone(&id, connection).await.map(Some),
        }
    }

    pub(super) async fn say_gone(
        &self,
        id: &ProcessId,
        mut connection: Connection,
    ) -> Result<Connection, TransportError> {
        let gone = format!("{id} is not running on {}", self.shared.worker.id);
        connection.writer.send(&Err::<(), String>(gone)).await.map(|()| connection)
    }

    /// A driver that finds the waiting room full is dropped. It dials again, at the latest when it hears that the
    /// executor runs.
    pub(super) async fn await_launch(&self, id: &ProcessId) -> Result<Presence, TransportError> {
        let seat = self.waiting_room.try_acquire();
        if seat.is_err() && matches!(self.locator.locate(id).await, Presence::Unknown | Presence::Launching) {
            return Err(TransportError::Closed);
        }
        Ok(self.locator.settle(id, LAUNCH_ORDER_PATIENCE).await)
    }

    /// `None` says that the executor is gone with all its tasks, so the driver may run them elsewhere. Where that is not
    /// certain, the connection is dropped instead.
    async fn reach(&self, area: &Area, id: &ProcessId) -> Result<Option<QuietStream>, TransportError> {
        if self.await_launch(id).await? != Presence::Running {
            return Ok(None);
        }
        let path = area.socket(id);
        match within(area, move || socket::connect(&path)).await?.and_then(QuietStream::new) {
            Ok(stream) => Ok(Some(stream)),
            Err(error) if matches!(error.kind(), io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound) => {
                let dying = self.locator.wait_until(id, |presence| presence != Presence::Running);
                tokio::time::timeout(LAUNCH_ORDER_PATIENCE, dying).await.map_err(|_| TransportError::TimedOut)?;
                Ok(None)
            }
            Err(error) => Err(TransportError::Local(error)),
        }
    }
}

/// The worker's own word to a running executor.
pub(crate) async fn tell_executor(area: Area, id: &ProcessId, hello: &ExecutorHello) -> Result<(), TransportError> {
    let path = area.socket(id);
    let stream = within(&area, move || socket::connect(&path)).await?.and_then(QuietStream::new)?;
    Connection::over(stream).writer.send(hello).await
}

async fn send_farewell(frames: Vec<u8>, mut connection: Connection) -> Result<(), TransportError> {
    let ExecutorHello::Driver { .. } = connection.call(&Ok::<(), String>(())).await? else { return Ok(()) };
    connection.relay(Connection::over(tokio::io::join(io::Cursor::new(frames), tokio::io::sink()))).await
}
