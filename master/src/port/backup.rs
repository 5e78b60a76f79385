//! Sending a state folder that a master can start from, while this one goes on writing.

use std::iter;

use hearth_common::access::Principal;
use hearth_common::protocol::{Refusal, RefusalKind};
use hearth_common::transport::{Chunk, Connection, TransportError};

use super::Port;
use crate::store::{ATTACHMENTS, DATABASE, ImageCopy};

pub(super) async fn send(port: &Port, caller: &Principal, connection: Connection) -> Result<(), TransportError> {
    let mut writer = connection.writer;
    let ImageCopy { database, blobs } = match copy(port).await {
        Ok(copy) => copy,
        Err(cause) => {
            let refusal = RefusalKind::Unavailable.because(format!("the master cannot copy its store: {cause}"));
            return writer.send(&Err::<Vec<String>, _>(refusal)).await;
        }
    };
    log::info!("{caller} takes a backup");
    let paths = iter::once(DATABASE.to_owned()).chain(blobs.iter().map(|file| format!("{ATTACHMENTS}/{}", file.name)));
    writer.send(&Ok::<_, Refusal>(Vec::from_iter(paths))).await?;
    writer.send_stream(database).await?;
    for file in &blobs {
        match port.store.blobs.open(file) {
            Ok(source) => writer.send_stream(source).await?,
            Err(error) => {
                let cause = format!("{ATTACHMENTS}/{} went during the backup ({error}): try again", file.name);
                return writer.send(&Chunk::Failed(cause)).await;
            }
        };
    }
    Ok(())
}

async fn copy(port: &Port) -> anyhow::Result<ImageCopy> {
    anyhow::ensure!(!port.store.writer.is_on_reserve(), "its disk is full");
    Ok(port.store.readers.image()?.copy_for_backup(&port.store.blobs).await?)
}
