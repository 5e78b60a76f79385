//! Reaching a Unix socket that a task could have replaced.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;

use hearth_common::files::socket;

use crate::system::account::is_another_account;

/// The stream does not block, and nor does connecting. A thread that acts for an account reaches no other's socket.
pub(crate) fn connect(path: &Path) -> io::Result<UnixStream> {
    let stream = socket::connect(path)?;
    if is_another_account(socket::peer_uid(&stream)?.as_raw()) {
        return Err(io::Error::other("a task has put another socket in the place of its executor's"));
    }
    Ok(stream)
}
