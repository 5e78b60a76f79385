//! What `hearth keep` is at first: a fork server, whose copies are the keepers.
//!
//! A copy starts sooner than the program would, and shares the pages that the loader has written, which are most of a
//! keeper's memory. The server gets no order, so it has nothing of any user's to pass on.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;

use crate::system::process::start;
use crate::system::socket::receive_descriptor;

/// Makes a keeper for each socket that the worker sends, and answers there with its pid. Returns that socket in the
/// keeper, and `None` in the server once the worker has hung up.
pub(super) fn serve() -> io::Result<Option<UnixStream>> {
    let worker = start::take_stdin();
    while let Some(socket) = receive_descriptor(&worker)? {
        match start::fork_sibling() {
            Ok(Some(keeper)) => _ = UnixStream::from(socket).write_all(&keeper.to_be_bytes()),
            Ok(None) => {
                rustix::stdio::dup2_stdin(socket)?;
                return Ok(Some(worker.into()));
            }
            // The worker sees the socket close, and tries once more.
            Err(error) => log::error!("cannot start a keeper: {error}"),
        }
    }
    Ok(None)
}
