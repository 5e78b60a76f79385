//! The `--data` folders and this machine's other files, as the caller's work would see them.

use std::io;
use std::sync::Arc;

use hearth_common::access::Principal;
use hearth_common::files::split::{Fingerprint, Piece};
use hearth_common::protocol::{DataFile, DataQuery};
use hearth_common::text::OsText;
use hearth_common::transport::{Chunk, FrameWriter, TransportError};

use super::{Port, off_thread};
use crate::daemon::shared::Shared;
use crate::storage::tree::can_enter;
use crate::system::account::{Account, act_as};

impl Port {
    pub(super) async fn list_data(
        &self,
        caller: &Principal,
        query: DataQuery,
    ) -> Result<Result<Vec<DataFile>, String>, TransportError> {
        let listed = self.as_caller(caller, move |shared| shared.data.list(&query)).await?;
        Ok(listed.map_err(|error| error.to_string()).flatten())
    }

    pub(super) async fn send_data(
        &self,
        caller: &Principal,
        path: OsText,
        size: u64,
        piece: Piece,
        writer: &mut FrameWriter,
    ) -> Result<(), TransportError> {
        match self.as_caller(caller, move |shared| piece.read(shared.data.open(path.as_path(), size)?)).await?.flatten()
        {
            Ok(lines) => writer.send_stream(lines).await.map(drop),
            Err(error) => writer.send(&Chunk::Failed(error.to_string())).await,
        }
    }

    /// A worker that runs no work of the caller's sees nothing for them.
    pub(super) async fn sees(
        &self,
        caller: &Principal,
        files: Vec<Fingerprint>,
        folders: Vec<OsText>,
    ) -> Result<bool, TransportError> {
        if !caller.user().is_some_and(|user| self.shared.worker.serves(user)) {
            return Ok(false);
        }
        let sees = move |_: &Shared| {
            files.iter().all(Fingerprint::matches) && folders.iter().all(|folder| can_enter(folder.as_path()))
        };
        Ok(self.as_caller(caller, sees).await?.unwrap_or(false))
    }

    /// With the account's groups too, since these are not its own folders.
    async fn as_caller<T: Send + 'static>(
        &self,
        caller: &Principal,
        work: impl FnOnce(&Shared) -> T + Send + 'static,
    ) -> Result<io::Result<T>, TransportError> {
        let shared = Arc::clone(&self.shared);
        let account = caller.user().and_then(|user| shared.work.area_of(user).account().cloned());
        off_thread(move || {
            let account = account.as_ref().map(Account::find).transpose().map_err(io::Error::other)?;
            act_as(account.as_ref().map(|account| &account.rights), || work(&shared))
        })
        .await
    }
}
