//! Sending an application's blocks.

use hearth_common::model::task::{BlockId, BlockKind};
use hearth_common::transport::{Chunk, FrameWriter, TransportError};

use super::within;
use crate::storage::area::Area;
use crate::storage::blocks::{BlockFolder, ShuffleSegments};

/// Answers `ReadBlock`.
pub(super) async fn send_block(
    area: &Area,
    folder: BlockFolder,
    block: BlockId,
    keep: bool,
    writer: &mut FrameWriter,
) -> Result<(), TransportError> {
    let (opened, folder) = within(area, move || (folder.open(block), folder)).await?;
    match opened {
        Ok(file) => writer.send_stream(file).await?,
        Err(error) => return writer.send(&Chunk::Failed(error.to_string())).await,
    };
    if !keep && matches!(block.kind, BlockKind::Stdout | BlockKind::Stderr) {
        let area = area.clone();
        tokio::task::spawn_blocking(move || area.enter(|| folder.remove(block)));
    }
    Ok(())
}

/// Answers `ReadShuffle`.
pub(super) async fn send_shuffle(
    area: &Area,
    mut segments: ShuffleSegments,
    writer: &mut FrameWriter,
) -> Result<(), TransportError> {
    while !segments.is_finished() {
        let batch;
        (batch, segments) = within(area, move || (segments.next_batch(), segments)).await?;
        batch.iter().try_for_each(|chunk| writer.queue(chunk))?;
        writer.flush().await?;
    }
    Ok(())
}
