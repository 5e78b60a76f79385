//! A client or a detached driver: its decider, its connections, and what it prints and commits.

use std::collections::BTreeMap;
use std::time::Duration;

use hearth_client::driver::{Abort, Delivery, DeliveryError, Driver, Effect, LinkFailure, Role, Update};
use hearth_client::plan::{Plan, Printing};
use hearth_common::model::executor::ExitCause;
use hearth_common::model::history::TaskRecord;
use hearth_common::model::ids::{AppId, Epoch, ExecutorId, StageId};
use hearth_common::model::task::{BlockId, BlockKind, Payload};
use hearth_common::protocol::session::Frame;
use hearth_common::protocol::{Answer, Attachment, ClientToMaster, Envelope, ExecutorToDriver, RefusalKind, call};
use hearth_common::time::Timestamp;
use hearth_master::records::Content;
use hearth_worker::decider::{Presence, ProcessId};

use super::World;
use super::executor::ExecutorProcess;
use crate::job::parse_line;
use crate::kernel::{DialError, Host, Pid, Socket};
use crate::names::{host_at, owner, peer_id};

const MASTER_PATIENCE: Duration = Duration::from_secs(300);
/// How long a worker lets a dial wait for an executor of which it has not heard.
const UNKNOWN_PATIENCE: Duration = Duration::from_secs(60);
const LAUNCH_POLL: Duration = Duration::from_millis(100);

pub(super) struct DriverProcess {
    pub driver: Driver,
    pub job: usize,
    links: BTreeMap<Peer, Link>,
    /// Printing and committing keep their order.
    disk_busy_until: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Peer {
    Master,
    Executor(ExecutorId),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Link {
    /// A later dial replaces this one.
    Dialling(u64),
    Open(Socket, Pid),
}

impl World {
    pub(super) fn start_driver(&mut self, pid: Pid, job: usize, role: Role) {
        let (driver, now) = (Driver::new(role, MASTER_PATIENCE, self.kernel.now), self.kernel.now);
        self.drivers.insert(pid, DriverProcess { driver, job, links: BTreeMap::new(), disk_busy_until: now });
    }

    pub(super) fn start_detached_driver(&mut self, pid: Pid, app: &AppId, epoch: Epoch) {
        let job = self.job_of(app);
        let plan = Box::new(Plan { printing: Printing::Logged, ..self.jobs[job].plan.clone() });
        self.start_driver(pid, job, Role::TakeOver { app: app.clone(), epoch, plan, is_detached: true });
    }

    pub(super) fn in_driver(&mut self, pid: Pid, handle: impl FnOnce(&mut Driver, Timestamp)) {
        handle(&mut self.drivers.get_mut(&pid).unwrap().driver, self.kernel.now);
    }

    pub(super) fn step_driver(&mut self, pid: Pid) {
        let Some(DriverProcess { driver, .. }) = self.drivers.get_mut(&pid) else { return };
        driver.advance(self.kernel.now);
        driver.check_invariants();
        while let Some(effect) = self.drivers.get_mut(&pid).and_then(|process| process.driver.poll_effect()) {
            self.carry_out_for_driver(pid, effect);
        }
        self.kernel.wake_by(pid, self.drivers.get(&pid).and_then(|process| process.driver.next_deadline()));
    }

    fn carry_out_for_driver(&mut self, pid: Pid, effect: Effect) {
        match &effect {
            Effect::ToMaster(ClientToMaster::Heartbeat) => {}
            Effect::ToExecutor(_, frame) if frame.messages.is_empty() => {}
            effect => self.trace(format_args!("driver {}: {effect:?}", pid.0)),
        }
        let process = &self.drivers[&pid];
        let job = process.job;
        match effect {
            Effect::DialMaster { upload_attachments } => self.dial_master_for_driver(pid, upload_attachments),
            Effect::ToMaster(message) => {
                if let ClientToMaster::KillExecutors { executors, .. } = &message {
                    let app = self.identity(pid).0;
                    let is_released = |it: &&ExecutorProcess| it.app == app && executors.contains(&it.id);
                    for released in self.executors.values().filter(is_released).filter(|it| !it.is_terminated) {
                        self.jobs[job].runs.note_peaceful_end(released.id);
                    }
                }
                let Some(&Link::Open(socket, _)) = process.links.get(&Peer::Master) else { return };
                self.kernel.send(socket, move |world| {
                    let now = world.kernel.now;
                    world.master_decider().handle_client(peer_id(socket), &owner(), message, now);
                });
            }
            Effect::LoadHistory => self.load_history(pid),
            Effect::DialExecutor { executor, worker } => self.dial_executor(pid, executor, host_at(&worker)),
            Effect::ToExecutor(id, frame) => {
                let Some(&Link::Open(socket, far)) = process.links.get(&Peer::Executor(id)) else { return };
                self.kernel.send(socket, move |world| {
                    // The far end is a worker if it answers with an executor's farewell.
                    if let Some(process) = world.executors.get_mut(&far) {
                        process.executor.handle_frame(frame, world.kernel.now);
                    }
                });
            }
            Effect::HangUp(id) => {
                self.jobs[job].runs.note_hang_up(id);
                self.set_link(pid, Peer::Executor(id), None);
            }
            Effect::DropStages { worker, stages } => self.drop_stages(pid, host_at(&worker), stages),
            Effect::Print { attempt, bytes, .. } => self.on_disk(pid, move |world| {
                world.jobs[job].printed.push(parse_line(&bytes));
                world.in_driver(pid, |driver, now| driver.handle_printed(attempt, Ok(bytes.len() as u64), now));
            }),
            Effect::Deliver(delivery) => self.deliver(pid, delivery),
            Effect::Folder { stage, step, .. } => self.on_disk(pid, move |world| {
                let (_, epoch) = world.identity(pid);
                let result = world.jobs[job].folder.take_step(epoch, step);
                world.in_driver(pid, |driver, now| driver.handle_folder_step(stage, result, now));
            }),
            Effect::Update(Update::Registered(_)) => self.jobs[job].is_acknowledged = true,
            Effect::Done(Err(Abort::Unreachable)) => {
                self.end_process(pid, ExitCause::Done);
                self.kernel.after(Duration::from_secs(5), self.user, move |world| world.submit(job));
            }
            Effect::HandedOver | Effect::Done(_) => self.end_process(pid, ExitCause::Done),
            Effect::Update(_) | Effect::PushInput { .. } | Effect::SeekFolder { .. } => {}
        }
    }

    fn identity(&self, pid: Pid) -> (AppId, Epoch) {
        self.drivers[&pid].driver.identity().cloned().expect("the master has answered")
    }

    fn on_disk(&mut self, pid: Pid, work: impl FnOnce(&mut World) + 'static) {
        let busy_until = &mut self.drivers.get_mut(&pid).unwrap().disk_busy_until;
        *busy_until = self.kernel.now.max(*busy_until) + self.kernel.some_time(Duration::from_millis(200));
        self.kernel.after(busy_until.since(self.kernel.now), pid, work);
    }

    fn set_link(&mut self, pid: Pid, peer: Peer, link: Option<Link>) {
        let links = &mut self.drivers.get_mut(&pid).unwrap().links;
        if let Some(Link::Open(socket, _)) = links.remove(&peer) {
            self.kernel.close(socket);
        }
        links.extend(link.map(|link| (peer, link)));
    }

    fn begin_dial(&mut self, pid: Pid, peer: Peer) -> Link {
        let link = Link::Dialling(self.kernel.unique());
        self.set_link(pid, peer, Some(link));
        link
    }

    fn is_current(&self, pid: Pid, peer: Peer, link: Link) -> bool {
        self.drivers[&pid].links.get(&peer) == Some(&link)
    }

    fn fail_link(&mut self, pid: Pid, peer: Peer, link: Link, failure: LinkFailure) {
        if self.is_current(pid, peer, link) {
            self.trace(format_args!("driver {}: the link to {peer:?} failed: {failure:?}", pid.0));
            self.set_link(pid, peer, None);
            self.in_driver(pid, |driver, now| match peer {
                Peer::Master => driver.handle_master_failure(now),
                Peer::Executor(id) => driver.handle_executor_failure(id, failure, now),
            });
        }
    }

    fn open_link(&mut self, pid: Pid, peer: Peer, socket: Socket, far: Pid) {
        let link = Link::Open(socket, far);
        self.set_link(pid, peer, Some(link));
        self.kernel.on_close(socket, move |world| world.fail_link(pid, peer, link, LinkFailure::Broken("cut".into())));
    }

    fn dial_master_for_driver(&mut self, pid: Pid, uploads: bool) {
        let dial = self.begin_dial(pid, Peer::Master);
        self.kernel.dial(pid, Host::Master, move |world, master| match master {
            Ok(master) if world.is_current(pid, Peer::Master, dial) => {
                let socket = world.connect_to_master(pid);
                world.open_link(pid, Peer::Master, socket, master);
                let ships_files = world.jobs[world.drivers[&pid].job].description.ships_files;
                let attachments = [Attachment::Plan].into_iter().chain(ships_files.then_some(Attachment::Files));
                let uploads = attachments.filter(|_| uploads).map(|it| (it, Content::Inline("-".into()))).collect();
                world.kernel.send(socket, move |world| world.master_decider().handle_uploads(peer_id(socket), uploads));
                world.in_driver(pid, Driver::handle_master_connected);
            }
            _ => world.fail_link(pid, Peer::Master, dial, LinkFailure::Refused),
        });
    }

    fn dial_executor(&mut self, pid: Pid, id: ExecutorId, host: Host) {
        let dial = self.begin_dial(pid, Peer::Executor(id));
        self.kernel.dial(pid, host, move |world, worker| match worker {
            Ok(worker) => world.reach_executor(pid, id, dial, worker, world.kernel.now + UNKNOWN_PATIENCE),
            Err(DialError::Refused) => world.fail_link(pid, Peer::Executor(id), dial, LinkFailure::Refused),
            Err(DialError::TimedOut) => {
                world.fail_link(pid, Peer::Executor(id), dial, LinkFailure::Broken("timed out".into()));
            }
        });
    }

    /// What the worker's port does with a dial.
    fn reach_executor(&mut self, pid: Pid, id: ExecutorId, dial: Link, worker: Pid, patience_ends: Timestamp) {
        let ((app, epoch), peer) = (self.identity(pid), Peer::Executor(id));
        let Some(process) = self.workers.get(&worker).filter(|_| self.is_current(pid, peer, dial)) else {
            return self.fail_link(pid, peer, dial, LinkFailure::Broken("cut".into()));
        };
        let child = ProcessId::executor(app.clone(), id);
        let far = match (process.decider.presence(&child), process.children.get(&child)) {
            (Presence::Running, Some(&(far, _))) => far,
            (Presence::Gone, _) => {
                return match process.farewells.get(&(app, id)).cloned() {
                    Some(frames) => self.send_farewell(pid, id, worker, frames),
                    None => self.fail_link(pid, peer, dial, LinkFailure::Gone),
                };
            }
            (Presence::Unknown, _) if patience_ends <= self.kernel.now => {
                return self.fail_link(pid, peer, dial, LinkFailure::Gone);
            }
            _ => {
                let again = move |world: &mut World| world.reach_executor(pid, id, dial, worker, patience_ends);
                return self.kernel.after(LAUNCH_POLL, pid, again);
            }
        };
        let socket = self.kernel.connect(pid, far, Some(worker));
        self.open_link(pid, peer, socket, far);
        self.kernel.on_close(socket.peer(), move |world| {
            let process = world.executors.get_mut(&far).unwrap();
            if process.driver.take_if(|(_, current)| *current == socket.peer()).is_some() {
                process.executor.handle_disconnected();
            }
        });
        self.kernel.send(socket, move |world| {
            let process = world.executors.get_mut(&far).unwrap();
            let is_taken = process.executor.handle_connected(epoch, world.kernel.now);
            let dropped =
                if is_taken { process.driver.replace((pid, socket.peer())) } else { Some((pid, socket.peer())) };
            dropped.into_iter().for_each(|(_, socket)| world.kernel.close(socket));
        });
        self.in_driver(pid, |driver, now| driver.handle_executor_connected(id, now));
    }

    fn send_farewell(&mut self, pid: Pid, id: ExecutorId, worker: Pid, frames: Vec<Frame<ExecutorToDriver>>) {
        let socket = self.kernel.connect(pid, worker, None);
        self.open_link(pid, Peer::Executor(id), socket, worker);
        self.in_driver(pid, |driver, now| driver.handle_executor_connected(id, now));
        for frame in frames {
            self.kernel.send(socket.peer(), move |world| {
                world.trace(format_args!("driver {}: executor {id} left {:?}", pid.0, frame.messages));
                world.in_driver(pid, |driver, now| driver.handle_executor_frame(id, frame, now));
            });
        }
        self.kernel.close(socket.peer());
    }

    fn drop_stages(&mut self, pid: Pid, host: Host, stages: Vec<StageId>) {
        let (app, _) = self.identity(pid);
        self.kernel.dial(pid, host, move |world, worker| {
            let Ok(worker) = worker else { return };
            world.workers.get_mut(&worker).unwrap().blocks.retain(|(owner, block), _| {
                *owner != app || !stages.contains(&block.attempt.stage) || block.kind == BlockKind::Stdout
            });
        });
    }

    fn deliver(&mut self, pid: Pid, delivery: Delivery) {
        match &delivery.stdout {
            Payload::Empty | Payload::Staged => self.hand_over(pid, delivery, None),
            Payload::Inline(bytes) => self.hand_over(pid, delivery.clone(), Some(parse_line(bytes))),
            Payload::Block { .. } => self.kernel.dial(pid, host_at(&delivery.worker), move |world, worker| {
                let Delivery { attempt, executor, .. } = delivery;
                let key = (world.identity(pid).0, BlockId { attempt, executor, kind: BlockKind::Stdout });
                let blocks = worker.ok().and_then(|worker| world.workers.get_mut(&worker)).map(|it| &mut it.blocks);
                let is_kept = world.drivers[&pid].driver.hands_over();
                let value =
                    blocks.and_then(|blocks| if is_kept { blocks.get(&key).copied() } else { blocks.remove(&key) });
                let error = match (value, worker) {
                    (Some(_), _) => return world.hand_over(pid, delivery, value),
                    (None, Err(DialError::TimedOut)) => DeliveryError::Unreachable("timed out".into()),
                    (None, _) => DeliveryError::Unavailable("gone".into()),
                };
                world.in_driver(pid, |driver, now| driver.handle_delivered(attempt, Err(error), now));
            }),
        }
    }

    fn hand_over(&mut self, pid: Pid, delivery: Delivery, value: Option<u64>) {
        self.on_disk(pid, move |world| {
            let (_, epoch) = world.identity(pid);
            let job = &mut world.jobs[world.drivers[&pid].job];
            let result = match delivery.folder {
                Some(_) => job.folder.commit(epoch, &delivery, value),
                None => {
                    job.printed.extend(value);
                    Ok(())
                }
            };
            world.in_driver(pid, |driver, now| driver.handle_delivered(delivery.attempt, result, now));
        });
    }

    fn load_history(&mut self, pid: Pid) {
        self.kernel.dial(pid, Host::Master, move |world, master| {
            let Ok(master) = master else { return world.in_driver(pid, Driver::handle_history_failure) };
            let socket = world.kernel.connect(pid, master, None);
            world.kernel.on_close(socket, move |world| world.in_driver(pid, Driver::handle_history_failure));
            world.request_page(pid, socket, None);
        });
    }

    fn request_page(&mut self, pid: Pid, socket: Socket, after: Option<(StageId, u32)>) {
        let request = call::task_records(self.identity(pid).0, after);
        self.kernel.send(socket, move |world| {
            world.ask(Envelope::new(request), move |world, answer| {
                let page = match answer {
                    Ok(Answer::TaskRecords(page)) => page,
                    Err(refusal) if refusal.kind == RefusalKind::Unavailable => {
                        return world.kernel.close(socket.peer());
                    }
                    other => panic!("{other:?}"),
                };
                world.kernel.send(socket.peer(), move |world| world.take_page(pid, socket, page));
            });
        });
    }

    fn take_page(&mut self, pid: Pid, socket: Socket, page: Vec<TaskRecord>) {
        let (_, epoch) = self.identity(pid);
        let job = &mut self.jobs[self.drivers[&pid].job];
        let stages = hearth_client::driver::outline(&job.plan);
        let (last, outline) = (stages.len() - 1, &stages[stages.len() - 1]);
        let finished = Vec::from_iter(page.iter().filter(|it| it.stage.index() == last && it.finished.is_some()));
        // The tasks of a barrier stage run only together, so those that are recorded run again with any that is not.
        let is_barrier = job.plan.steps.iter().any(|step| step.barrier && outline.steps.contains(&step.name));
        if !is_barrier || finished.len() == outline.tasks as usize {
            finished.iter().for_each(|record| job.folder.expect_no_commit(epoch, record.index));
        }
        match page.last() {
            Some(last) => self.request_page(pid, socket, Some((last.stage, last.index))),
            None => self.kernel.close(socket),
        }
        self.in_driver(pid, |driver, _| driver.handle_task_records(page));
    }
}
