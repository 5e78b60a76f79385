//! `hearth restart-worker`: sends the signal, and hears how it went at a socket that it opens for that.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use hearth_common::files;
use hearth_common::home::Home;
use hearth_common::transport::Connection;
use hearth_common::transport::address::host_name;
use hearth_common::units::Span;
use rustix::process::Signal;
use tokio::net::UnixListener;
use tokio::time::timeout;

use crate::system::process::table::{Process, to_pid};
use crate::system::socket;

/// More than all steps of a restart may take together.
const PATIENCE: Duration = Duration::from_secs(60);
const LIFE_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// Words for the user, either way.
type Outcome = Result<String, String>;

/// Several machines may share a home.
fn socket_of(home: &Home, worker: u32) -> PathBuf {
    home.run_dir().join(format!("restart-{}-{worker}", host_name()))
}

/// The worker's side. After a plain signal, nobody listens.
pub(crate) async fn tell(home: &Home, outcome: &Outcome) {
    if let Ok(stream) = socket::connect(&socket_of(home, std::process::id())).and_then(tokio::net::UnixStream::from_std)
    {
        _ = Connection::over(stream).writer.send(outcome).await;
    }
}

/// Returns the worker's words once it has restarted.
pub(crate) async fn request(pid: u32) -> anyhow::Result<String> {
    let worker = Process::read(pid).with_context(|| format!("there is no process {pid}"))?;
    // The signal would kill any other, such as a worker of release 0.1.0.
    ensure!(is_restartable(pid), "process {pid} is no worker that can restart in place");
    let home = Home::from_env()?;
    let path = socket_of(&home, pid);
    ensure!(
        socket::connect(&path).and_then(tokio::net::UnixStream::from_std).is_err(),
        "another command is restarting process {pid}: wait for it"
    );
    let listener = files::socket::listen(&path).with_context(|| format!("cannot create {}", path.display()))?;
    let outcome = timeout(PATIENCE, signal_and_hear(&worker, listener)).await;
    _ = fs::remove_file(&path);
    let silence =
        || format!("no answer in {}: see the worker's log, and check that it has this HEARTH_HOME", Span(PATIENCE));
    outcome.ok().with_context(silence)?
}

async fn signal_and_hear(worker: &Process, listener: UnixListener) -> anyhow::Result<String> {
    let pid = to_pid(worker.pid).context("that is no process id")?;
    rustix::process::kill_process(pid, Signal::USR2)
        .with_context(|| format!("cannot signal process {}", worker.pid))?;
    loop {
        if let Ok(accepted) = timeout(LIFE_CHECK_INTERVAL, listener.accept()).await {
            let outcome: Outcome = Connection::over(accepted?.0).reader.receive().await?;
            return outcome.map_err(|refusal| anyhow!(refusal));
        }
        if Process::read(worker.pid).is_none_or(|now| now.started != worker.started || now.state == b'Z') {
            bail!("the worker has exited: see its log");
        }
    }
}

/// Whether it is `hearth worker`, and catches the signal or holds it back for the moment.
fn is_restartable(pid: u32) -> bool {
    let read =
        |file| String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).into_owned();
    let status = read("status");
    let masks = status.lines().filter_map(|line| line.strip_prefix("SigCgt:").or(line.strip_prefix("SigBlk:")));
    let mut masks = masks.filter_map(|mask| u128::from_str_radix(mask.trim(), 16).ok());
    read("cmdline").split('\0').nth(1) == Some("worker") && masks.any(|mask| mask & (1 << (libc::SIGUSR2 - 1)) != 0)
}
