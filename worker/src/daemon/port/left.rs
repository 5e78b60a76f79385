//! Sending the files that work left in Hearth's folders, for `hearth fetch`.

use std::path::PathBuf;

use hearth_common::protocol::LeftFile;
use hearth_common::transport::{Chunk, FrameWriter, TransportError};

use super::within;
use crate::storage::area::Area;
use crate::storage::workspace::left_in;
use crate::system::account::open_plain_file;

/// `logs` is the executor's folder, and `folder` the one within it that holds the files, if there are any.
pub(super) async fn send(
    area: &Area,
    logs: PathBuf,
    folder: PathBuf,
    writer: &mut FrameWriter,
) -> Result<(), TransportError> {
    let listed = folder.clone();
    let listing: Result<Vec<LeftFile>, String> = within(area, move || match (logs.is_dir(), listed.is_dir()) {
        (false, _) => Err(format!("retention has deleted {}", logs.display())),
        (true, false) => Ok(Vec::new()),
        (true, true) => left_in(&listed).map_err(|error| error.to_string()),
    })
    .await?;
    writer.send(&listing).await?;
    for file in listing.iter().flatten().filter(|file| file.link.is_none()) {
        let path = folder.join(file.path.as_path());
        match within(area, move || open_plain_file(&path)).await? {
            Ok(contents) => _ = writer.send_stream(contents).await?,
            Err(error) => writer.send(&Chunk::Failed(error.to_string())).await?,
        }
    }
    Ok(())
}
