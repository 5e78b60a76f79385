//! Workers that speak the real protocol over real connections, and whose executors finish every task at once.
//! They show what the master and the driver can do when no process has to start.
//!
//! Usage: `light_workers MASTER COUNT`, with the master's `HEARTH_HOME`.

use std::env;
use std::time::Duration;

use hearth_common::access::Principal;
use hearth_common::access::credential::Authority;
use hearth_common::files::open_files;
use hearth_common::home::Home;
use hearth_common::model::executor::{ExitCause, MemoryEnforcement, WorkerInfo};
use hearth_common::model::resources::Resources;
use hearth_common::model::task::{Payload, TaskProduct, TaskReport};
use hearth_common::protocol::session::{Frame, Session};
use hearth_common::protocol::{
    DriverToExecutor, ExecutorHello, ExecutorToDriver, MasterHello, MasterToWorker, ProcessState, TaskStatus, Timers,
    WorkerRequest, WorkerToMaster, heartbeat_interval,
};
use hearth_common::time::Timestamp;
use hearth_common::transport::address::{Address, MASTER_PORT};
use hearth_common::transport::{Connection, Endpoint, TransportError};
use tokio::task::JoinSet;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let [_, master, count] = &env::args().collect::<Vec<_>>()[..] else {
        eprintln!("benches/run.sh runs this, as `light_workers MASTER COUNT`");
        return Ok(());
    };
    open_files::raise_limit();
    let master = Address::parse(master, MASTER_PORT)?;
    let endpoint =
        Endpoint::new(&Authority::new(&Home::from_env()?.secret()?).own_keys(Principal::worker_with_secret()));
    let mut workers: JoinSet<_> =
        (0..count.parse()?).map(|number| run_worker(number, endpoint.clone(), master.clone())).collect();
    // A worker only ends by losing its master, which spoils the measurement.
    workers.join_next().await.transpose()?.unwrap_or(Ok(()))
}

async fn run_worker(number: u32, endpoint: Endpoint, master: Address) -> anyhow::Result<()> {
    let listener = endpoint.listen("127.0.0.1", 0).await?;
    let worker = WorkerInfo {
        id: format!("light-{number}").parse()?,
        node: format!("light-{number}"),
        rack: None,
        address: listener.address().into(),
        resources: Resources::new(1, 1 << 30),
        memory_enforcement: MemoryEnforcement::Watch,
        serves_users: true,
        labels: Default::default(),
    };
    tokio::spawn(listener.serve(|request, connection, _| {
        if let WorkerRequest::Executor { .. } = request {
            tokio::spawn(run_executor(connection));
        }
    }));

    // The master cuts off the oldest of too many handshakes, and unlike a real worker this one never dials again.
    tokio::time::sleep(Duration::from_millis(5) * number).await;
    let Connection { mut reader, mut writer } = endpoint.dial_master(&master.into()).await?;
    writer.queue(&MasterHello::Worker)?;
    writer
        .send(&WorkerToMaster::RegisterWorker {
            worker: Box::new(worker),
            executors: vec![],
            drivers: vec![],
            applications: vec![],
        })
        .await?;
    let mut heartbeats = tokio::time::interval(heartbeat_interval(Timers::default().worker_timeout));
    loop {
        let reply = tokio::select! {
            _ = heartbeats.tick() => Some(WorkerToMaster::Heartbeat),
            order = reader.receive() => obey(order?),
        };
        if let Some(reply) = reply {
            writer.send(&reply).await?;
        }
    }
}

fn obey(order: MasterToWorker) -> Option<WorkerToMaster> {
    let (app, executor, state) = match order {
        MasterToWorker::LaunchExecutor(launch) => (launch.app, launch.executor, ProcessState::Running { pid: 0 }),
        MasterToWorker::KillExecutor { app, executor, reason } => {
            (app, executor, ProcessState::ended(ExitCause::Killed(reason)))
        }
        _ => return None,
    };
    Some(WorkerToMaster::ExecutorStateChanged { app, executor, state })
}

async fn run_executor(mut driver: Connection) -> Result<(), TransportError> {
    let _: ExecutorHello = driver.call(&Ok::<(), String>(())).await?;
    let lease = Timers::default().lease;
    let mut session = Session::new(lease, Timestamp::now());
    session.connect(Timestamp::now());
    session.send(ExecutorToDriver::RegisterExecutor);
    let mut heartbeats = tokio::time::interval(heartbeat_interval(lease));
    loop {
        while let Some(frame) = session.poll_frame(Timestamp::now()) {
            driver.writer.queue(&frame)?;
        }
        driver.writer.flush().await?;
        let frame: Frame<DriverToExecutor> = tokio::select! {
            _ = heartbeats.tick() => continue,
            frame = driver.reader.receive() => frame?,
        };
        for message in session.handle_frame(frame, Timestamp::now()) {
            if let DriverToExecutor::LaunchTask(task) = message {
                session.send(ExecutorToDriver::StatusUpdate { attempt: task.id, status: finished_at_once() });
            }
        }
    }
}

fn finished_at_once() -> TaskStatus {
    TaskStatus::Ended(Box::new(TaskReport {
        result: Ok(TaskProduct::default()),
        duration: Duration::ZERO,
        stdout: Payload::Empty,
        stderr: Payload::Empty,
        stderr_tail: String::new(),
        remote_bytes: 0,
        usage: None,
        left: None,
    }))
}
