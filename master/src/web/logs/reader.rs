//! Reading one log after another from their workers, over connections that are kept.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use actix_web::http::StatusCode;
use bytes::Bytes;
use hearth_common::model::ids::{AppId, ExecutorId};
use hearth_common::model::task::OutputStream;
use hearth_common::protocol::remote::LogReader;
use hearth_common::protocol::{LogId, call};
use hearth_common::transport::TransportError;
use hearth_common::transport::address::Address;
use tokio::time::timeout;

use super::choice::LogQuery;
use super::gaps::not_whole;
use crate::web::context::Caller;
use crate::web::error::{HttpError, HttpResult};

/// How many workers' connections one reader keeps for its later logs. A worker indexes its logs once for each.
const MAX_IDLE_CONNECTIONS: usize = 256;
/// How long a partial reading waits for a worker's next word. A frozen worker accepts connections, and says nothing.
const PARTIAL_PATIENCE: Duration = Duration::from_secs(2);

/// The workers of which one may have a log.
type Holders = Vec<Address>;

pub(super) struct Reader {
    caller: Caller,
    app: AppId,
    stream: OutputStream,
    follow: bool,
    patience: Duration,
    holders: BTreeMap<ExecutorId, Holders>,
    reading: Option<(Holders, LogReader)>,
    idle: BTreeMap<Holders, LogReader>,
    /// These are not waited for again.
    silent: BTreeSet<Holders>,
}

impl Reader {
    pub(super) fn new(caller: Caller, app: AppId, query: &LogQuery) -> Self {
        let patience = if query.partial && !query.follow { PARTIAL_PATIENCE } else { Duration::MAX };
        let (holders, reading, idle, silent) = Default::default();
        Self {
            caller,
            app,
            stream: query.stream.into(),
            follow: query.follow,
            patience,
            holders,
            reading,
            idle,
            silent,
        }
    }

    /// Call it once the log before has ended or failed.
    pub(super) async fn open(&mut self, log: LogId) -> HttpResult<()> {
        let holders = self.locate(log).await?;
        if self.silent.contains(&holders) {
            return Err(unreadable(TransportError::TimedOut));
        }
        match timeout(self.patience, self.connect(&holders, log)).await.unwrap_or(Err(TransportError::TimedOut)) {
            Ok(reader) => self.reading = Some((holders, reader)),
            Err(error) => return Err(self.give_up(holders, error)),
        }
        Ok(())
    }

    /// The next piece of the open log, or `None` if it has ended.
    pub(super) async fn next(&mut self) -> HttpResult<Option<Bytes>> {
        let Some((holders, mut reader)) = self.reading.take() else { return Ok(None) };
        match timeout(self.patience, reader.next()).await.unwrap_or(Err(TransportError::TimedOut)) {
            Ok(Some(chunk)) => {
                self.reading = Some((holders, reader));
                Ok(Some(chunk))
            }
            Ok(None) => {
                if self.idle.len() < MAX_IDLE_CONNECTIONS {
                    self.idle.insert(holders, reader);
                }
                Ok(None)
            }
            // The answer is under way by now, and the logs after this one are still wanted.
            Err(TransportError::StreamFailed(gap)) => Ok(Some(not_whole(&gap).into())),
            Err(error) => Err(self.give_up(holders, error)),
        }
    }

    /// Asks the master once for all attempts of an executor.
    async fn locate(&mut self, log: LogId) -> HttpResult<Holders> {
        let LogId::Attempt(executor, _) = log else {
            return Ok(self.caller.call(call::locate_log(&self.app, log)).await?.holders);
        };
        Ok(match self.holders.entry(executor) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(slot) => {
                slot.insert(self.caller.call(call::locate_log(&self.app, log)).await?.holders).clone()
            }
        })
    }

    async fn connect(&mut self, holders: &Holders, log: LogId) -> Result<LogReader, TransportError> {
        if let Some(mut reader) = self.idle.remove(holders)
            && reader.turn_to(&self.app, log, self.stream).await.is_ok()
        {
            return Ok(reader);
        }
        LogReader::open(&self.caller.endpoint(), holders, &self.app, log, self.stream, self.follow).await
    }

    fn give_up(&mut self, holders: Holders, error: TransportError) -> HttpError {
        if matches!(error, TransportError::TimedOut) {
            self.silent.insert(holders);
        }
        unreadable(error)
    }
}

fn unreadable(error: TransportError) -> HttpError {
    match error {
        // The master has allowed it, so a worker that refuses has nothing of the application left.
        TransportError::StreamFailed(cause) | TransportError::Forbidden(cause) => HttpError::not_found(cause),
        other => {
            HttpError::new(StatusCode::SERVICE_UNAVAILABLE, format!("cannot read the log from its worker: {other}"))
        }
    }
}
