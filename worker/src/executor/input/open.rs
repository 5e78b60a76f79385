//! Finding a task's input: on this machine where it can be, else over the network. All of this blocks the thread.

use std::fs::File;
use std::io::Cursor;

use hearth_common::files::split::{Fingerprint, Piece};
use hearth_common::model::task::{BlockId, BlockKind, Holder, StageSpec, TaskFailure, TaskInput, TaskSpec};
use hearth_common::protocol::WorkerRequest;
use hearth_common::text::OsText;
use hearth_common::transport::TransportError;

use super::download::Source;
use super::feed::Feed;
use super::gather::gather;
use super::remote::{Remote, fetch_failure};

pub(crate) fn open(remote: &Remote, stage: &StageSpec, task: &TaskSpec) -> Result<Option<Feed>, TaskFailure> {
    Ok(Some(match &task.input {
        TaskInput::Empty | TaskInput::Terminal => return Ok(None),
        TaskInput::File { piece, .. } | TaskInput::Data { piece, .. }
            if piece.range.is_empty() && piece.packing.is_none() =>
        {
            return Ok(None);
        }
        TaskInput::File { file, piece } => open_file(remote, file, piece)?.packed_as(piece.packing),
        TaskInput::Data { path, size, piece, holders } => {
            open_data(remote, path, *size, piece, holders)?.packed_as(piece.packing)
        }
        TaskInput::Block { holder, block } => open_block(remote, holder, *block)?,
        TaskInput::Shuffle => Feed::reader("the shuffle", gather(remote, stage, task.id.index)?),
    }))
}

fn open_file(remote: &Remote, file: &Fingerprint, piece: &Piece) -> Result<Feed, TaskFailure> {
    if file.matches()
        && let Ok(lines) = File::open(file.path.as_path()).and_then(|file| piece.read(file))
    {
        return Ok(Feed::piece(&file.path, lines));
    }
    let path = file.path.clone();
    let blame = move |error| TaskFailure::InputUnavailable(format!("cannot get {path} from the driver: {error}"));
    Ok(Feed::reader(&file.path, remote.stream(Source::Driver, blame)?))
}

fn open_data(
    remote: &Remote,
    path: &OsText,
    size: u64,
    piece: &Piece,
    holders: &[Holder],
) -> Result<Feed, TaskFailure> {
    let assignment = &remote.shared.assignment;
    let mut failure = match assignment.data.open(path.as_path(), size).and_then(|file| piece.read(file)) {
        Ok(lines) => return Ok(Feed::piece(path, lines)),
        Err(error) => TaskFailure::InputUnavailable(format!("no other worker has data:{path}, and here: {error}")),
    };
    let request = WorkerRequest::ReadData { path: path.clone(), size, piece: piece.clone() };
    let others: Vec<_> = holders.iter().filter(|holder| holder.worker != assignment.worker).collect();
    // Tasks start at different replicas, to share the load.
    let first = remote.control.attempt.index as usize % others.len().max(1);
    for holder in others[first..].iter().chain(&others[..first]) {
        let source = format!("data:{path} from {} at {}", holder.worker, holder.address);
        let blame = move |error| TaskFailure::InputUnavailable(format!("cannot get {source}: {error}"));
        match remote.stream(Source::Worker(Holder::clone(holder), request.clone()), blame) {
            Ok(stream) => return Ok(Feed::reader(path, stream)),
            Err(cause) => failure = cause,
        }
    }
    Err(failure)
}

fn open_block(remote: &Remote, holder: &Holder, block: BlockId) -> Result<Feed, TaskFailure> {
    let shared = &remote.shared;
    let name = format!("the output of task {}", block.attempt);
    let missing = |cause| fetch_failure(holder, Some(block), TransportError::StreamFailed(cause));
    let blamed = holder.clone();
    match block.kind {
        BlockKind::Cached if block.executor == shared.assignment.executor => {
            Ok(Feed::reader(name, Cursor::new(shared.cache.get(block).map_err(missing)?)))
        }
        // An executor that goes takes its cache with it, but not its worker's blocks.
        BlockKind::Cached => {
            let blame = move |error: TransportError| {
                fetch_failure(&blamed, Some(block), TransportError::StreamFailed(error.to_string()))
            };
            Ok(Feed::reader(name, remote.stream(Source::Cache(holder.clone(), block), blame)?))
        }
        _ if holder.worker == shared.assignment.worker => {
            let file = shared.blocks.open(block).map_err(|error| missing(error.to_string()))?;
            Ok(Feed::file(name, file))
        }
        _ => {
            let request = WorkerRequest::ReadBlock { app: shared.assignment.app.clone(), block, keep: true };
            let blame = move |error| fetch_failure(&blamed, Some(block), error);
            Ok(Feed::reader(name, remote.stream(Source::Worker(holder.clone(), request), blame)?))
        }
    }
}
