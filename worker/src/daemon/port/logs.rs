//! Sending a log, and following it as it grows.

use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use hearth_common::model::ids::AppId;
use hearth_common::model::task::OutputStream;
use hearth_common::protocol::LogId;
use hearth_common::transport::{Chunk, FrameWriter, TransportError};

use super::{Port, within};
use crate::decider::{Presence, ProcessId};
use crate::storage::area::Area;
use crate::storage::logs::{self, CappedReader, LogSource};
use crate::storage::task_log::{TaskLogIndex, TaskLogReader};

const CHUNK_BYTES: u64 = 128 << 10;
/// The writer is another process, on a file system that may have no change notices.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(50);
/// Every so many idle rounds an empty piece is sent, which finds out a reader that has left.
const ROUNDS_PER_PROBE: u64 = 100;
/// For the order to launch a process that the master has already named to a reader.
const LAUNCH_ORDER_PATIENCE: Duration = Duration::from_secs(1);

/// The parts of one log, in the order in which they are shown.
struct Parts(Vec<Box<dyn LogSource>>);

impl Parts {
    fn of(log: LogId, folder: &Path, stream: OutputStream, index: &mut TaskLogIndex) -> io::Result<Self> {
        let own = || Box::new(CappedReader::new(logs::path_of(folder, stream)));
        Ok(Self(match log {
            LogId::Executor(_) => vec![own(), Box::new(TaskLogReader::of_all(folder, stream))],
            LogId::Attempt(_, attempt) => vec![Box::new(TaskLogReader::of_attempt(folder, attempt, stream, index)?)],
            LogId::Driver(_) => vec![own()],
        }))
    }

    /// The next piece, and whether all was written before it was read.
    fn read(&mut self) -> io::Result<(Vec<u8>, bool)> {
        let is_complete = self.0.iter().all(|part| part.is_complete());
        let mut bytes = Vec::new();
        for part in &mut self.0 {
            part.take(CHUNK_BYTES - bytes.len() as u64).read_to_end(&mut bytes)?;
        }
        Ok((bytes, is_complete))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Wanted<'a> {
    pub app: &'a AppId,
    pub log: LogId,
    pub stream: OutputStream,
    pub follow: bool,
}

impl Port {
    /// For a reader who follows logs of an application that this worker does not know yet.
    pub(super) async fn await_writer(&self, app: &AppId, logs: &[LogId]) {
        if let Some(log) = logs.first() {
            self.locator.settle(&writer_of(app, *log), LAUNCH_ORDER_PATIENCE).await;
        }
    }

    pub(super) async fn send_log(
        &self,
        area: &Area,
        Wanted { app, log, stream, follow }: Wanted<'_>,
        index: &mut TaskLogIndex,
        writer: &mut FrameWriter,
    ) -> Result<(), TransportError> {
        let id = writer_of(app, log);
        let folder = area.logs(&id);
        if !self.has_log(area, &id, follow).await {
            let node = &self.shared.worker.node;
            let cause = format!("{node} has no log of {id}: it never started there, or retention has deleted it");
            return writer.send(&Chunk::Failed(cause)).await;
        }
        // The area of an account's first process is still to be made.
        if area.account().is_some() && !within(area, || true).await.unwrap_or(false) {
            if !follow {
                return writer.send(&Chunk::End).await;
            }
            self.locator.settle(&id, LAUNCH_ORDER_PATIENCE).await;
        }
        let unreadable = |error| Chunk::Failed(format!("{}: {error}", folder.display()));
        let (path, mut lent) = (folder.clone(), std::mem::take(index));
        let opened;
        (opened, *index) = within(area, move || (Parts::of(log, &path, stream, &mut lent), lent)).await?;
        let (mut parts, mut idle_rounds) = match opened {
            Ok(parts) => (parts, 0),
            Err(error) => return writer.send(&unreadable(error)).await,
        };
        loop {
            // Asked before reading, so that the last read comes after the last write.
            let may_grow = follow && is_live(self.locator.locate(&id).await);
            let read;
            (read, parts) = within(area, move || (parts.read(), parts)).await?;
            let (bytes, is_complete) = match read {
                Ok(read) => read,
                Err(error) => return writer.send(&unreadable(error)).await,
            };
            let is_at_end = (bytes.len() as u64) < CHUNK_BYTES;
            if is_at_end && (is_complete || !may_grow) {
                let gap = within(area, move || parts.0.iter().find_map(|part| part.gap()));
                let Some(gap) = gap.await? else { return writer.send_bytes(bytes.into()).await };
                writer.send(&Chunk::Data(bytes.into())).await?;
                return writer.send(&Chunk::Failed(gap.to_string())).await;
            }
            if !bytes.is_empty() || idle_rounds % ROUNDS_PER_PROBE == 0 {
                writer.send(&Chunk::Data(bytes.into())).await?;
            }
            if is_at_end {
                idle_rounds += 1;
                let ending = self.locator.wait_until(&id, |presence| !is_live(presence));
                _ = tokio::time::timeout(FOLLOW_INTERVAL, ending).await;
            }
        }
    }

    async fn has_log(&self, area: &Area, id: &ProcessId, follow: bool) -> bool {
        let exists = async || {
            let folder = area.logs(id);
            within(area, move || folder.is_dir()).await.unwrap_or(false)
        };
        if is_live(self.locator.locate(id).await) || exists().await {
            return true;
        }
        follow && (is_live(self.locator.settle(id, LAUNCH_ORDER_PATIENCE).await) || exists().await)
    }
}

fn writer_of(app: &AppId, log: LogId) -> ProcessId {
    match log {
        LogId::Executor(executor) | LogId::Attempt(executor, _) => ProcessId::executor(app.clone(), executor),
        LogId::Driver(epoch) => ProcessId::driver(app.clone(), epoch),
    }
}

fn is_live(presence: Presence) -> bool {
    matches!(presence, Presence::Launching | Presence::Running)
}
