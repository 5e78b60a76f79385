//! `hearth` in the foreground of a pseudo-terminal, at which the test types.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};

use super::{Sandbox, poll};

pub(crate) struct Terminal {
    /// `None` once it is closed.
    master: Option<File>,
    child: Child,
    /// What it has shown since the last text that was waited for.
    unseen: Vec<u8>,
}

impl Terminal {
    /// It has 10 rows and 80 columns.
    pub(crate) fn run(sandbox: &Sandbox, arguments: &[&str]) -> Self {
        let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        pty::unlockpt(&master).unwrap();
        rustix::io::ioctl_fionbio(&master, true).unwrap();
        let (path, flags) =
            (pty::ptsname(&master, Vec::new()).unwrap(), OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC);
        let slave = rustix::fs::open(path, flags, Mode::empty()).unwrap();
        termios::tcsetwinsize(&master, window(10, 80)).unwrap();
        let mut command = sandbox.command("setsid");
        command.args(["--ctty", env!("CARGO_BIN_EXE_hearth")]).args(arguments).env("TERM", "xterm").env("SHELL", "sh");
        command.stdin(slave.try_clone().unwrap()).stdout(slave.try_clone().unwrap()).stderr(slave);
        Self { master: Some(master.into()), child: command.spawn().unwrap(), unseen: Vec::new() }
    }

    fn master(&self) -> &File {
        self.master.as_ref().unwrap()
    }

    pub(crate) fn press(&self, keys: &str) {
        self.master().write_all(keys.as_bytes()).unwrap();
    }

    pub(crate) fn resize(&self, rows: u16, columns: u16) {
        termios::tcsetwinsize(self.master(), window(rows, columns)).unwrap();
    }

    pub(crate) fn is_raw(&self) -> bool {
        !termios::tcgetattr(self.master()).unwrap().local_modes.contains(LocalModes::ICANON)
    }

    /// As when its window is closed.
    pub(crate) fn close(&mut self) {
        self.master = None;
    }

    /// Waits for `text`, and returns what was shown before it.
    #[track_caller]
    pub(crate) fn shows(&mut self, text: &str) -> String {
        let found = poll(|| {
            _ = self.master.as_ref()?.read_to_end(&mut self.unseen);
            self.unseen.windows(text.len()).position(|window| window == text.as_bytes())
        });
        let at = found.unwrap_or_else(|| panic!("it never showed {text:?}:\n{}", self.unseen.escape_ascii()));
        String::from_utf8_lossy(&self.unseen.drain(..at + text.len()).as_slice()[..at]).into_owned()
    }

    #[track_caller]
    pub(crate) fn exit_code(&mut self) -> Option<i32> {
        poll(|| self.child.try_wait().unwrap()).expect("it never ended").code()
    }
}

fn window(rows: u16, columns: u16) -> Winsize {
    Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }
}
