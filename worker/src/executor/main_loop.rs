//! The executor's main thread: it feeds the decider, and carries out its effects.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::pending;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hearth_common::files::open_files::current_limit;
use hearth_common::model::ids::AttemptId;
use hearth_common::model::task::{BlockId, StageSpec, TaskFailure};
use hearth_common::protocol::session::Frame;
use hearth_common::protocol::{DriverToExecutor, ExecutorHello, ExecutorToDriver};
use hearth_common::time::Timestamp;
use hearth_common::transport::{Chunk, Connection, FrameReader, FrameWriter, Outbox, QuietStream, TransportError};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{spawn_blocking, spawn_local};
use tokio::time::{Instant, sleep};

use super::control::{Control, Notice, Orders, Relay};
use super::decider::{Effect, Executor, Launch, Settings, TaskEvent};
use super::input::remote::Remote;
use super::processes::setup::StageSetup;
use super::rendezvous::Ports;
use super::shared::Shared;
use super::task::Task;
use super::task_folders::FolderPool;
use crate::executor::assignment::{Assignment, Ending, RenewLease};
use crate::storage::task_log::TaskLog;
use crate::system::process::start;

/// Accepting fails for as long as the process is out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(super) async fn serve(
    assignment: Assignment,
    listener: UnixListener,
    renew_lease: RenewLease<'_>,
) -> io::Result<Ending> {
    let mut terminations = signal(SignalKind::terminate())?;
    let (notices, mut noticed) = mpsc::unbounded_channel();
    let (callers, mut called) = mpsc::channel(1);
    spawn_local(accept(listener, callers));
    let mut main = MainLoop::new(assignment, renew_lease, notices);
    main.decider.limit_open_files(current_limit());
    let mut timer = pin!(sleep(Duration::ZERO));
    let mut timer_deadline = Some(Timestamp::now());
    loop {
        tokio::select! {
            biased;
            _ = terminations.recv() => main.decider.handle_terminate(Timestamp::now()),
            () = &mut timer, if timer_deadline.is_some() => {
                timer_deadline = None;
                main.decider.handle_deadline(Timestamp::now());
            }
            frame = receive(&mut main.driver) => main.handle_frame(frame),
            Some((attempt, notice)) = noticed.recv() => main.handle_notice(attempt, notice),
            Some((hello, connection)) = called.recv() => main.handle_caller(hello, connection),
        }
        let ending = main.carry_out();
        let now = Timestamp::now();
        main.send_frames(now);
        if let Some(ending) = ending {
            main.log.borrow_mut().flush();
            // Lets the last frames out.
            tokio::task::yield_now().await;
            return Ok(ending);
        }
        // A timer that fires early costs less than setting it again for each task.
        if let Some(deadline) = main.decider.next_deadline()
            && timer_deadline.is_none_or(|set| deadline < set)
        {
            timer_deadline = Some(deadline);
            timer.as_mut().reset(Instant::now() + deadline.since(now));
        }
    }
}

async fn accept(listener: UnixListener, callers: mpsc::Sender<(ExecutorHello, Connection)>) {
    loop {
        match listener.accept().await.and_then(|(stream, _)| QuietStream::new(stream.into_std()?)) {
            Ok(stream) => {
                let (mut connection, callers) = (Connection::over(stream), callers.clone());
                spawn_local(async move {
                    if let Ok(hello) = connection.reader.receive().await {
                        _ = callers.send((hello, connection)).await;
                    }
                });
            }
            Err(error) => {
                log::warn!("cannot accept a connection: {error}");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

async fn receive(driver: &mut Option<Driver>) -> Result<Frame<DriverToExecutor>, TransportError> {
    match driver {
        Some(driver) => driver.reader.receive().await,
        None => pending().await,
    }
}

struct Driver {
    reader: FrameReader,
    outbox: Outbox<Frame<ExecutorToDriver>>,
}

struct MainLoop<'a> {
    decider: Executor,
    shared: Arc<Shared>,
    renew_lease: RenewLease<'a>,
    log: Rc<RefCell<TaskLog>>,
    driver: Option<Driver>,
    tasks: BTreeMap<AttemptId, TaskHandle>,
    notices: mpsc::UnboundedSender<(AttemptId, Notice)>,
    /// The last task's, since the next is nearly always of the same stage.
    stage_setup: Option<Rc<StageSetup>>,
    folders: Rc<FolderPool>,
    ports: Ports,
    is_folder_seen: watch::Sender<Option<bool>>,
}

struct TaskHandle {
    orders: watch::Sender<Orders>,
    input: Option<oneshot::Sender<Connection>>,
    at_barrier: Vec<FrameWriter>,
}

impl<'a> MainLoop<'a> {
    fn new(
        assignment: Assignment,
        renew_lease: RenewLease<'a>,
        notices: mpsc::UnboundedSender<(AttemptId, Notice)>,
    ) -> Self {
        let settings = Settings {
            epoch: assignment.epoch,
            lease: assignment.lease,
            kill_grace: assignment.kill_grace,
            resources: assignment.resources.clone(),
            resource_ids: assignment.resource_ids.clone(),
        };
        Self {
            decider: Executor::new(settings, Timestamp::now()),
            log: Rc::new(TaskLog::new(assignment.folders.logs.clone(), assignment.log_cap).into()),
            folders: FolderPool::new(assignment.folders.clone()).into(),
            is_folder_seen: watch::Sender::new(None),
            shared: Shared::new(assignment).into(),
            renew_lease,
            driver: None,
            tasks: BTreeMap::new(),
            notices,
            stage_setup: None,
            ports: Ports::default(),
        }
    }

    fn handle_frame(&mut self, frame: Result<Frame<DriverToExecutor>, TransportError>) {
        match frame {
            Ok(frame) => self.decider.handle_frame(frame, Timestamp::now()),
            Err(error) => {
                log::debug!("the driver's connection ended: {error}");
                self.driver = None;
                self.decider.handle_disconnected();
            }
        }
    }

    fn handle_notice(&mut self, attempt: AttemptId, notice: Notice) {
        match notice {
            Notice::AwaitsInput(sender) => {
                if let Some(task) = self.tasks.get_mut(&attempt) {
                    task.input = Some(sender);
                }
            }
            Notice::Relay(relay) => self.order(attempt, |orders| orders.relay(relay)),
            Notice::Event(event) => {
                if let TaskEvent::Ended(_) = event {
                    self.tasks.remove(&attempt);
                }
                self.decider.handle_task(attempt, event, Timestamp::now());
            }
        }
    }

    fn handle_caller(&mut self, hello: ExecutorHello, Connection { reader, mut writer }: Connection) {
        match hello {
            ExecutorHello::Driver { epoch } => {
                if self.decider.handle_connected(epoch, Timestamp::now()) {
                    self.driver = Some(Driver { reader, outbox: Outbox::spawn(writer) });
                }
            }
            ExecutorHello::Input(attempt) => {
                if let Some(input) = self.tasks.get_mut(&attempt).and_then(|task| task.input.take()) {
                    _ = input.send(Connection { reader, writer });
                }
            }
            ExecutorHello::ReadCached(block) => {
                let cached = self.shared.cache.get(block);
                spawn_local(async move {
                    match cached {
                        Ok(bytes) => writer.send_bytes(bytes).await,
                        Err(cause) => writer.send(&Chunk::Failed(cause)).await,
                    }
                });
            }
            ExecutorHello::Warn(warning, threat) => self.decider.handle_warning(warning, threat),
            ExecutorHello::Rendezvous(stage, launched) => {
                let port = self.ports.of_gang(stage, launched).map_err(|error| error.to_string());
                spawn_local(async move { writer.send(&port).await });
            }
            ExecutorHello::Barrier(attempt) => {
                if let Some(task) = self.tasks.get_mut(&attempt) {
                    task.at_barrier.push(writer);
                    self.decider.handle_task(attempt, TaskEvent::BarrierReached, Timestamp::now());
                }
            }
        }
    }

    fn carry_out(&mut self) -> Option<Ending> {
        while let Some(effect) = self.decider.poll_effect() {
            match effect {
                Effect::Start(launch) => self.start(launch),
                Effect::Signal(attempt, signal) => self.order(attempt, |orders| orders.signal = Some(signal)),
                Effect::Warn(attempt, signal) => {
                    self.order(attempt, |orders| orders.relay(Relay::Warning(signal.into())))
                }
                Effect::PauseOutput(attempt) => self.order(attempt, |orders| orders.is_output_paused = true),
                Effect::ResumeOutput(attempt) => self.order(attempt, |orders| orders.is_output_paused = false),
                Effect::PassBarrier(attempt) => {
                    for mut caller in
                        self.tasks.get_mut(&attempt).into_iter().flat_map(|task| task.at_barrier.drain(..))
                    {
                        spawn_local(async move { caller.send(&()).await });
                    }
                }
                Effect::Uncache(stage) => self.shared.cache.remove(|block| block.attempt.stage == stage),
                Effect::DropBlocks(blocks) => self.drop_blocks(blocks),
                Effect::SubmitFolderSeen(is_seen) => _ = self.is_folder_seen.send_replace(Some(is_seen)),
                Effect::RenewLease(remaining) => (self.renew_lease)(remaining),
                Effect::LeaveFarewell(frames) => {
                    if let Err(error) = self.shared.blocks.write_farewell(self.shared.assignment.executor, &frames) {
                        log::warn!("the tasks whose ends the driver has missed will run again: {error}");
                    }
                }
                Effect::Exit(ending) => return Some(ending),
            }
        }
        None
    }

    /// The outbox writes after the tasks that were just started have run, so no report delays a start.
    fn send_frames(&mut self, now: Timestamp) {
        let Some(driver) = &self.driver else { return };
        while let Some(frame) = self.decider.poll_frame(now) {
            self.log.borrow_mut().flush();
            driver.outbox.send(&frame);
        }
    }

    fn start(&mut self, launch: Launch) {
        let (attempt, (orders, ordered)) = (launch.task.id, watch::channel(Orders::default()));
        self.tasks.insert(attempt, TaskHandle { orders, input: None, at_barrier: Vec::new() });
        let control = Control { attempt, orders: ordered, notices: self.notices.clone() };
        let remote = Remote { shared: Arc::clone(&self.shared), control, received_bytes: Arc::default() };
        let (log, folders, is_folder_seen) = (self.log.clone(), self.folders.clone(), self.is_folder_seen.subscribe());
        spawn_local(
            Task { stage_setup: self.stage_setup(&launch.stage), launch, remote, log, folders, is_folder_seen }.run(),
        );
    }

    fn stage_setup(&mut self, stage: &Arc<StageSpec>) -> Result<Rc<StageSetup>, TaskFailure> {
        let stage_setup = match self.stage_setup.take() {
            Some(stage_setup) if Arc::ptr_eq(&stage_setup.stage, stage) => stage_setup,
            _ => {
                // The parts that it stages must have the submitter's modes too.
                start::adopt_umask(&stage.inheritance);
                StageSetup::new(Arc::clone(stage), &self.shared.assignment)?.into()
            }
        };
        Ok(Rc::clone(self.stage_setup.insert(stage_setup)))
    }

    fn order(&self, attempt: AttemptId, change: impl FnOnce(&mut Orders)) {
        if let Some(task) = self.tasks.get(&attempt) {
            task.orders.send_modify(change);
        }
    }

    fn drop_blocks(&self, mut blocks: Vec<BlockId>) {
        let shared = Arc::clone(&self.shared);
        spawn_blocking(move || {
            blocks.sort_unstable();
            shared.cache.remove(|block| blocks.binary_search(block).is_ok());
            blocks.into_iter().for_each(|block| shared.blocks.remove(block));
        });
    }
}
