//! Finding a task's input: on this machine where it can be, else over the network. All of this blocks the thread.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::ops::Range;

use hearth_common::protocol::WorkerRequest;
use hearth_common::split::{self, Fingerprint};
use hearth_common::task::{BlockId, BlockKind, Holder, StageSpec, TaskFailure, TaskInput, TaskSpec};
use hearth_common::text::OsText;
use hearth_common::transport::TransportError;

use super::feed::Feed;
use super::gather::gather;
use super::remote::{Remote, fetch_failure};

pub(super) fn open(remote: &Remote, stage: &StageSpec, task: &TaskSpec) -> Result<Option<Feed>, TaskFailure> {
    Ok(Some(match &task.input {
        TaskInput::Empty
        | TaskInput::File { file: Fingerprint { size: 0, .. }, .. }
        | TaskInput::Data { size: 0, .. } => {
            return Ok(None);
        }
        TaskInput::File { file, range } => unpack(open_file(remote, file, range)?, &file.path),
        TaskInput::Data { path, size, range, holders } => unpack(open_data(remote, path, *size, range, holders)?, path),
        TaskInput::Block { holder, block } => open_block(remote, holder, *block)?,
        TaskInput::Shuffle => Feed::reader("the shuffle", gather(remote, stage, task.id.index)?),
    }))
}

fn unpack(feed: Feed, path: &OsText) -> Feed {
    if split::is_compressed(path.as_path()) { feed.unpacked() } else { feed }
}

/// The lines that start within `range`, or all of a compressed file.
fn local_split(file: io::Result<File>, path: &OsText, range: &Range<u64>) -> io::Result<Feed> {
    let is_whole = split::is_compressed(path.as_path());
    let part = if is_whole { file?.take(u64::MAX) } else { split::read_lines(file?, range.clone())? };
    Ok(Feed::file(path, part))
}

fn open_file(remote: &Remote, file: &Fingerprint, range: &Range<u64>) -> Result<Feed, TaskFailure> {
    if file.matches()
        && let Ok(feed) = local_split(File::open(file.path.as_path()), &file.path, range)
    {
        return Ok(feed);
    }
    let path = file.path.clone();
    let blame = move |error| TaskFailure::InputUnavailable(format!("cannot get {path} from the driver: {error}"));
    Ok(Feed::reader(&file.path, remote.stream(remote.ask_driver(), blame)?))
}

fn open_data(
    remote: &Remote,
    path: &OsText,
    size: u64,
    range: &Range<u64>,
    holders: &[Holder],
) -> Result<Feed, TaskFailure> {
    let assignment = &remote.site.assignment;
    let mut failure = match local_split(assignment.data.open(path.as_path(), size), path, range) {
        Ok(feed) => return Ok(feed),
        Err(error) => TaskFailure::InputUnavailable(format!("no other worker has data:{path}, and here: {error}")),
    };
    let request = WorkerRequest::ReadData { path: path.clone(), size, range: range.clone() };
    let others: Vec<_> = holders.iter().filter(|holder| holder.worker != assignment.worker).collect();
    // Tasks start at different replicas, to share the load.
    let first = remote.control.attempt.index as usize % others.len().max(1);
    for holder in others[first..].iter().chain(&others[..first]) {
        let source = format!("data:{path} from {} at {}", holder.worker, holder.address);
        let blame = move |error| TaskFailure::InputUnavailable(format!("cannot get {source}: {error}"));
        match remote.stream(remote.ask_worker(holder, &request), blame) {
            Ok(stream) => return Ok(Feed::reader(path, stream)),
            Err(cause) => failure = cause,
        }
    }
    Err(failure)
}

fn open_block(remote: &Remote, holder: &Holder, block: BlockId) -> Result<Feed, TaskFailure> {
    let site = &remote.site;
    let name = format!("the output of task {}", block.attempt);
    let missing = |cause| fetch_failure(holder, Some(block), TransportError::StreamFailed(cause));
    let blamed = holder.clone();
    match block.kind {
        BlockKind::Cached if block.executor == site.assignment.executor => {
            Ok(Feed::reader(name, Cursor::new(site.cache.get(block).map_err(missing)?)))
        }
        // An executor that goes takes its cache with it, but not its worker's blocks.
        BlockKind::Cached => {
            let blame = move |error: TransportError| {
                fetch_failure(&blamed, Some(block), TransportError::StreamFailed(error.to_string()))
            };
            Ok(Feed::reader(name, remote.stream(remote.ask_cache(holder, block), blame)?))
        }
        _ if holder.worker == site.assignment.worker => {
            let file = site.blocks.open(block).map_err(|error| missing(error.to_string()))?;
            Ok(Feed::file(name, file.take(u64::MAX)))
        }
        _ => {
            let request = WorkerRequest::ReadBlock { app: site.assignment.app.clone(), block };
            let blame = move |error| fetch_failure(&blamed, Some(block), error);
            Ok(Feed::reader(name, remote.stream(remote.ask_worker(holder, &request), blame)?))
        }
    }
}
