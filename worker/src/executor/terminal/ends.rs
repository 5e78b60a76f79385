//! The executor's ends of a command's three streams: pipes, or a pseudo-terminal.

use std::future::pending;
use std::io;
use std::os::fd::OwnedFd;

use bytes::Bytes;
use hearth_common::protocol::terminal::{CHUNK_BYTES, Streams, Window};
use rustix::buffer::spare_capacity;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, InputModes, OptionalActions, SpecialCodeIndex, Winsize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::executor::processes::spawn::register_for;

pub(super) struct Ends {
    pub stdin: Inlet,
    pub stdout: Outlet,
    pub stderr: Outlet,
    pub terminal: Option<PseudoTerminal>,
}

impl Ends {
    /// With the command's own ends.
    pub(super) fn open(streams: Streams) -> io::Result<(Self, [OwnedFd; 3])> {
        let Streams::Terminal { window, erase, has_stderr } = streams else {
            let ((theirs_in, stdin), (stdout, theirs_out), (stderr, theirs_err)) =
                (io::pipe()?, Outlet::of_pipe()?, Outlet::of_pipe()?);
            let ends = Self { stdin: Inlet::new(stdin.into())?, stdout, stderr, terminal: None };
            return Ok((ends, [theirs_in.into(), theirs_out, theirs_err]));
        };
        let (terminal, theirs) = PseudoTerminal::open(window, erase)?;
        let (stdin, stdout) = (Inlet::new(terminal.0.try_clone()?)?, Outlet::new(terminal.0.try_clone()?)?);
        let (stderr, theirs_err) = if has_stderr { (Outlet(None), theirs.try_clone()?) } else { Outlet::of_pipe()? };
        Ok((Self { stdin, stdout, stderr, terminal: Some(terminal) }, [theirs.try_clone()?, theirs, theirs_err]))
    }
}

/// Its master side.
pub(super) struct PseudoTerminal(OwnedFd);

impl PseudoTerminal {
    fn open(window: Window, erase: u8) -> io::Result<(Self, OwnedFd)> {
        let master = Self(pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?);
        pty::unlockpt(&master.0)?;
        let (path, flags) = (pty::ptsname(&master.0, Vec::new())?, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC);
        let slave = rustix::fs::open(path, flags, Mode::empty())?;
        let mut modes = termios::tcgetattr(&slave)?;
        modes.input_modes |= InputModes::IUTF8;
        modes.special_codes[SpecialCodeIndex::VERASE] = erase;
        termios::tcsetattr(&slave, OptionalActions::Now, &modes)?;
        master.resize(window);
        Ok((master, slave))
    }

    /// The kernel tells the program in the foreground.
    pub(super) fn resize(&self, Window { rows, columns }: Window) {
        _ = termios::tcsetwinsize(&self.0, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 });
    }
}

/// `None` once it is closed.
pub(super) struct Inlet(Option<AsyncFd<OwnedFd>>);

impl Inlet {
    fn new(descriptor: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&descriptor, true)?;
        Ok(Self(Some(register_for(descriptor, Interest::WRITABLE)?)))
    }

    pub(super) async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        let open = self.0.as_ref().ok_or(io::ErrorKind::BrokenPipe)?;
        while !bytes.is_empty() {
            let mut readiness = open.writable().await?;
            // A terminal that nobody has open stays ready for ever, and takes nothing.
            if readiness.ready().is_write_closed() {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            if let Ok(written) = readiness.try_io(|open| Ok(rustix::io::write(open, bytes)?)) {
                bytes = &bytes[written?..];
            }
        }
        Ok(())
    }

    pub(super) fn close(&mut self) {
        self.0 = None;
    }
}

pub(super) struct Outlet(Option<AsyncFd<OwnedFd>>);

impl Outlet {
    fn new(descriptor: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&descriptor, true)?;
        Ok(Self(Some(register_for(descriptor, Interest::READABLE)?)))
    }

    fn of_pipe() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = io::pipe()?;
        Ok((Self::new(ours.into())?, theirs.into()))
    }

    /// After the last bytes it never returns. Loses nothing if it is cancelled.
    pub(super) async fn read(&self) -> Bytes {
        while let Some(open) = &self.0
            && let Ok(mut readiness) = open.readable().await
        {
            match read_chunk(open) {
                Ok(bytes) if !bytes.is_empty() => return bytes,
                Err(Errno::AGAIN) if !readiness.ready().is_read_closed() => readiness.clear_ready(),
                _ => break,
            }
        }
        pending().await
    }

    /// What has been written so far, even if the runtime has not heard of it yet.
    pub(super) fn read_now(&self) -> Option<Bytes> {
        read_chunk(self.0.as_ref()?).ok().filter(|bytes| !bytes.is_empty())
    }
}

fn read_chunk(descriptor: &AsyncFd<OwnedFd>) -> Result<Bytes, Errno> {
    let mut bytes = Vec::with_capacity(CHUNK_BYTES);
    rustix::io::read(descriptor, spare_capacity(&mut bytes))?;
    Ok(bytes.into())
}
