//! A master and one worker on a thread of the client's own process.

use std::path::Path;
use std::sync::mpsc;
use std::thread;

use anyhow::Context;
use hearth_client::cli::Embedded;
use hearth_common::home::Home;
use hearth_common::transport::Masters;
use hearth_master::RunningMaster;
use hearth_worker::{RunningWorker, WorkerOptions};
use tokio::sync::oneshot;

use crate::daemon;

/// Returns once the worker has registered.
pub(crate) fn start(home: &Home, folder: &Path, cores: Option<u32>) -> anyhow::Result<Embedded> {
    let (home, folder) = (home.clone(), folder.to_owned());
    let (report, started) = mpsc::channel();
    let (stop, stopped) = oneshot::channel::<()>();
    let serving = async move {
        match start_daemons(&home, &folder, cores).await {
            Err(error) => _ = report.send(Err(error)),
            Ok((master, worker)) => {
                _ = report.send(Ok(master.address()));
                _ = stopped.await;
                worker.stop().await;
                _ = master.serve_until(async {}).await;
            }
        }
    };
    let thread = thread::Builder::new().name("cluster".into()).spawn(|| actix_rt::System::new().block_on(serving))?;
    let master = started.recv().context("the embedded cluster ended as it started")??;
    let stop = move || {
        drop(stop);
        _ = thread.join();
    };
    Ok(Embedded { master, stop: Box::new(stop) })
}

async fn start_daemons(
    home: &Home,
    folder: &Path,
    cores: Option<u32>,
) -> anyhow::Result<(RunningMaster, RunningWorker)> {
    let options = worker_options(home, folder, cores)?;
    let (secret, folder) = (home.provide_secret()?, Home::at(folder)?);
    let (address, starting) = hearth_master::start_embedded(&folder, &secret).await?;
    let masters = Masters::from(address).with_sockets_in(folder.run_dir());
    let worker = hearth_worker::start_embedded(masters, options, home, &secret).await?;
    let master = match starting.await {
        Ok(master) => master,
        Err(error) => {
            worker.stop().await;
            return Err(error);
        }
    };
    tokio::select! {
        biased;
        ended = worker.ended() => ended?,
        () = worker.registered() => {}
    }
    Ok((master, worker))
}

/// The embedded worker offers what this machine's worker would, such as its GPUs and data folders, but only on loopback.
fn worker_options(home: &Home, folder: &Path, cores: Option<u32>) -> anyhow::Result<WorkerOptions> {
    let mut options = daemon::configured_worker(home)?;
    (options.host, options.advertise, options.port) = ("127.0.0.1".to_owned(), None, 0);
    options.work_dir = Some(folder.join("work"));
    options.cores = cores.or(options.cores);
    Ok(options)
}
