//! Where log lines go, and what a panic does.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{panic, process};

use anyhow::Context;
use env_logger::{Builder, Env, Target};

const MAX_LOG_BYTES: u64 = 10 << 20;

pub(crate) fn start_for_daemon(file: Option<PathBuf>) -> anyhow::Result<()> {
    // openraft warns of each call that fails. The master says once that a fellow is unreachable.
    let mut logger = logger("warn,hearth=info,openraft=off");
    if let Some(path) = file {
        let log = RotatingLog::open(&path, MAX_LOG_BYTES).with_context(|| format!("cannot log to {}", path.display()));
        logger.target(Target::Pipe(Box::new(log?)));
    }
    logger.format_timestamp_millis().format_target(false).init();
    Ok(())
}

pub(crate) fn start_for_command() {
    logger("warn").format(|line, record| writeln!(line, "hearth: {}", record.args())).init();
}

fn logger(default_filter: &str) -> Builder {
    // A panic is a broken invariant. Left alone, it would end one actor and leave the process up without it.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::abort();
    }));
    Builder::from_env(Env::new().filter_or("HEARTH_LOG", default_filter))
}

/// A log that keeps itself and one predecessor within a size.
struct RotatingLog {
    path: PathBuf,
    file: File,
    max_bytes: u64,
}

impl RotatingLog {
    fn open(path: &Path, max_bytes: u64) -> io::Result<Self> {
        Ok(Self { path: path.to_owned(), file: File::options().create(true).append(true).open(path)?, max_bytes })
    }
}

impl Write for RotatingLog {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.file.metadata()?.len() >= self.max_bytes {
            // Copied, not renamed: the start scripts point standard error at this same file.
            let copied = fs::copy(&self.path, self.path.with_added_extension("1"));
            self.file.set_len(0).and(copied)?;
        }
        self.file.write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_log_keeps_one_predecessor() {
        let folder = tempfile::tempdir().unwrap();
        let mut log = RotatingLog::open(&folder.path().join("log"), 4).unwrap();
        for line in ["a\n", "b\n", "c\n", "d\n", "e\n"] {
            log.write_all(line.as_bytes()).unwrap();
        }
        let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
        assert_eq!((read("log.1").as_str(), read("log").as_str()), ("c\nd\n", "e\n"));
    }
}
