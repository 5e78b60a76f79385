//! Answering the command line and the HTTP API.
//!
//! A request about an application that is not in memory waits while the store is asked for it. So does one that
//! gives a name, since the latest of that name may be among those.

use std::time::Duration;

use hearth_common::application::{ApplicationDescription, ApplicationKind, ExecutorDemand, Owner};
use hearth_common::ids::{AppId, Epoch, WorkerId};
use hearth_common::protocol::{Answer, LogId, MAX_PAGE, Refusal, RefusalKind, Request};
use hearth_common::time::Timestamp;

use super::Cluster;
use super::admission::Applicant;
use super::application::Application;
use super::effect::{Effect, PeerId, ReadId, Ticket};
use super::timers::Timer;
use super::views::Detail;
use super::worker::Worker;
use crate::records::{Found, Query, StoredApplication};

const MAX_WATCH: Duration = Duration::from_secs(300);
const MAX_WATCHERS: usize = 1_000;

/// Who waits for a read from the store.
pub(super) enum Reader {
    Request(Ticket, Box<Request>),
    Attach { peer: PeerId, app: AppId, epoch: Epoch },
}

enum Step {
    Answer(Answer),
    Read(Query),
    Watching,
}

impl Cluster {
    pub fn handle_request(&mut self, ticket: Ticket, request: Request, now: Timestamp) {
        let step = match subject(&request) {
            None => self.serve_cluster(ticket, &request, now),
            Some(name) => match name.parse().ok().filter(|id| self.applications.contains_key(id)) {
                Some(id) => self.serve_application(ticket, &id, &request, now),
                None => Ok(Step::Read(Query::Application(name.to_owned()))),
            },
        };
        self.proceed(ticket, request, step);
    }

    pub fn handle_read(&mut self, read: ReadId, found: Result<Found, String>, now: Timestamp) {
        let found = found.map_err(|cause| RefusalKind::Unavailable.because(cause));
        match self.reads.remove(&read) {
            Some(Reader::Request(ticket, request)) => {
                let step = found.and_then(|found| self.serve_found(ticket, &request, found, now));
                self.proceed(ticket, *request, step);
            }
            Some(Reader::Attach { peer, app, epoch }) => match found {
                Ok(Found::Application(stored)) if stored.record.id == app => {
                    self.recall(*stored, now);
                    self.attach(peer, &app, epoch, now);
                }
                Ok(_) => self.refuse_client(peer, no_application(app.as_str())),
                Err(refusal) => self.refuse_client(peer, refusal),
            },
            None => {}
        }
        self.evict_finished();
    }

    pub(super) fn read(&mut self, query: Query, reader: Reader) {
        self.reads_made += 1;
        self.reads.insert(ReadId(self.reads_made), reader);
        self.journal.emit(Effect::Read(ReadId(self.reads_made), query));
    }

    fn proceed(&mut self, ticket: Ticket, request: Request, step: Result<Step, Refusal>) {
        match step {
            // The overview acknowledges nothing, and is most wanted when the disk is slow.
            Ok(Step::Answer(view @ Answer::Cluster(_))) => self.journal.emit_at_once(Effect::Answer(ticket, Ok(view))),
            Ok(Step::Answer(answer)) => self.journal.emit(Effect::Answer(ticket, Ok(answer))),
            Ok(Step::Read(query)) => self.read(query, Reader::Request(ticket, Box::new(request))),
            Ok(Step::Watching) => {}
            Err(refusal) => self.journal.emit(Effect::Answer(ticket, Err(refusal))),
        }
    }

    fn serve_cluster(&mut self, ticket: Ticket, request: &Request, now: Timestamp) -> Result<Step, Refusal> {
        Ok(Step::Answer(match request {
            Request::Workers => Answer::Workers(self.workers.values().map(Worker::member).collect()),
            Request::Queues => Answer::Queues(self.scheduler.queues()),
            &Request::Applications { state, offset, limit } => {
                return Ok(Step::Read(Query::Applications { state, offset, limit: limit.min(MAX_PAGE) }));
            }
            Request::Register { description, demand } => {
                let id = self.register_service(ticket, description, demand, now)?;
                self.application_answer(&id, Detail::Everything, now)
            }
            Request::Drain { node, deadline } => self.drain(node, *deadline, now).map(|()| Answer::Done)?,
            Request::Undrain { node } => self.undrain(node, now).map(|()| Answer::Done)?,
            _ => Answer::Cluster(self.cluster_view(now)),
        }))
    }

    fn serve_application(
        &mut self,
        ticket: Ticket,
        id: &AppId,
        request: &Request,
        now: Timestamp,
    ) -> Result<Step, Refusal> {
        let app = id.clone();
        match request {
            &Request::Watch { after, wait, renew, .. } => return self.watch(ticket, id, after, wait, renew, now),
            Request::Why { .. } => return Ok(Step::Answer(Answer::Why(self.why(id)))),
            Request::Timeline { .. } => return Ok(Step::Read(Query::Timeline(app))),
            Request::Progress { .. } => return Ok(Step::Read(Query::Progress(app))),
            &Request::Tasks { ref filter, after, limit, .. } => {
                return Ok(Step::Read(Query::Tasks { app, filter: filter.clone(), after, limit: limit.min(MAX_PAGE) }));
            }
            &Request::TaskRecords { after, .. } => return Ok(Step::Read(Query::TaskRecords { app, after })),
            Request::LocateLog { log, .. } => return self.locate_log(id, *log),
            Request::Stored { .. } => {
                let record = &self.applications[id].record;
                let description = ApplicationDescription::clone(&record.description);
                return Ok(Step::Answer(Answer::Stored { app, state: record.state(), description }));
            }
            Request::Resume { description, .. } => {
                let epoch = self.resume(ticket, id, description.clone(), now)?;
                return Ok(Step::Answer(Answer::Resumed { epoch }));
            }
            Request::Demand { demand, release, .. } => {
                if !self.applications[id].is_polled() {
                    let message = format!("{id} sets its own demand: use `scale` or `kill` to change its executors");
                    return Err(RefusalKind::Conflict.because(message));
                }
                self.renew_lease(id, now);
                self.follow_owner(id, demand.clone(), release, now)?;
            }
            Request::End { outcome, .. } => self.end_application(id, outcome.clone(), now),
            Request::KillExecutors { executors, replace, .. } => self.kill_by_hand(id, executors, *replace, now)?,
            Request::Scale { executors, .. } => self.scale(id, *executors, now)?,
            _ => {}
        }
        Ok(Step::Answer(self.application_answer(id, Detail::Everything, now)))
    }

    fn serve_found(
        &mut self,
        ticket: Ticket,
        request: &Request,
        found: Found,
        now: Timestamp,
    ) -> Result<Step, Refusal> {
        match found {
            Found::Nothing => Err(no_application(subject(request).unwrap_or_default())),
            Found::Application(stored) => {
                let id = stored.record.id.clone();
                self.recall(*stored, now);
                self.serve_application(ticket, &id, request, now)
            }
            Found::Applications(page) => {
                let views = page.into_iter().map(|stored| match self.applications.get(&stored.record.id) {
                    Some(app) => app.view(Detail::LiveExecutors, now),
                    None => Application::new(stored, now).view(Detail::LiveExecutors, now),
                });
                Ok(Step::Answer(Answer::Applications(views.collect())))
            }
            Found::Executor(app, executor) => Ok(self.log_source(app, &executor.worker, &executor.node)),
            Found::Answer(answer) => Ok(Step::Answer(answer)),
        }
    }

    /// What is in memory is never older than what the store has.
    fn recall(&mut self, stored: StoredApplication, now: Timestamp) {
        if !self.applications.contains_key(&stored.record.id) {
            self.remember(Application::new(stored, now));
        }
    }

    fn register_service(
        &mut self,
        ticket: Ticket,
        description: &ApplicationDescription,
        demand: &[ExecutorDemand],
        now: Timestamp,
    ) -> Result<AppId, Refusal> {
        if description.kind != ApplicationKind::Service || description.owner == Owner::Client || description.ships_files
        {
            let message = "only a detached or polled service that ships no files can be registered in one request";
            return Err(RefusalKind::Invalid.because(message));
        }
        self.submit(Applicant::Request(ticket), None, description.clone(), demand.to_vec(), now)
    }

    fn locate_log(&self, id: &AppId, log: LogId) -> Result<Step, Refusal> {
        let app = &self.applications[id];
        match log {
            LogId::Executor(executor) | LogId::Attempt(executor, _) => match app.find_executor(executor) {
                Some(found) => Ok(self.log_source(id.clone(), &found.worker, &found.node)),
                None if executor < app.record.next_executor => Ok(Step::Read(Query::Executor(id.clone(), executor))),
                None => Err(RefusalKind::NotFound.because(format!("{id} has had no executor {executor}"))),
            },
            LogId::Driver(epoch) => match app.record.drivers.iter().find(|driver| driver.epoch == epoch) {
                Some(driver) => Ok(self.log_source(id.clone(), &driver.worker, &driver.node)),
                None => Err(RefusalKind::NotFound.because(format!("{id} has had no detached driver {epoch}"))),
            },
        }
    }

    fn log_source(&self, app: AppId, worker: &WorkerId, node: &str) -> Step {
        let holders: Vec<&Worker> = match self.workers.get(worker) {
            Some(worker) => vec![worker],
            None => self.workers.values().filter(|worker| worker.info.node == node).collect(),
        };
        let addresses = holders.into_iter().map(|worker| worker.info.address.clone()).collect();
        Step::Answer(Answer::LogSource { app, node: node.to_owned(), addresses })
    }

    fn watch(
        &mut self,
        ticket: Ticket,
        id: &AppId,
        after: u64,
        wait: Duration,
        renew: bool,
        now: Timestamp,
    ) -> Result<Step, Refusal> {
        let renews = renew && self.applications[id].is_polled();
        if renews {
            self.renew_lease(id, now);
        }
        let app = self.applications.get_mut(id).expect("it was looked up");
        if app.is_over() || app.record.revision > after || wait.is_zero() {
            return Ok(Step::Answer(self.application_answer(id, Detail::ChangedAfter(after), now)));
        }
        if app.watchers.len() >= MAX_WATCHERS {
            return Err(RefusalKind::Unavailable.because(format!("{MAX_WATCHERS} others are watching {id}: try later")));
        }
        // A poller must have its answer in time to renew its lease again.
        let longest = if renews { self.options.lease.0 / 3 } else { MAX_WATCH };
        app.watchers.insert(ticket, after);
        self.timers.set(Timer::Watch(id.clone(), ticket), now + wait.min(longest));
        Ok(Step::Watching)
    }

    pub(super) fn wake_watchers(&mut self, id: &AppId, now: Timestamp) {
        let app = &self.applications[id];
        let behind = app.watchers.iter().filter(|(_, seen)| app.is_over() || **seen < app.record.revision);
        for ticket in behind.map(|(ticket, _)| *ticket).collect::<Vec<_>>() {
            self.answer_watcher(id, ticket, now);
        }
    }

    pub(super) fn answer_watcher(&mut self, id: &AppId, ticket: Ticket, now: Timestamp) {
        self.timers.cancel(&Timer::Watch(id.clone(), ticket));
        if let Some(after) = self.applications.get_mut(id).and_then(|app| app.watchers.remove(&ticket)) {
            self.journal
                .emit(Effect::Answer(ticket, Ok(self.application_answer(id, Detail::ChangedAfter(after), now))));
        }
    }

    fn application_answer(&self, id: &AppId, detail: Detail, now: Timestamp) -> Answer {
        Answer::Application(Box::new(self.applications[id].view(detail, now)))
    }
}

/// The id or name of the application that a request is about.
fn subject(request: &Request) -> Option<&str> {
    match request {
        Request::Cluster
        | Request::Workers
        | Request::Queues
        | Request::Applications { .. }
        | Request::Register { .. }
        | Request::Drain { .. }
        | Request::Undrain { .. } => None,
        Request::TaskRecords { app, .. } | Request::Resume { app, .. } => Some(app.as_str()),
        Request::Application { app }
        | Request::Watch { app, .. }
        | Request::Why { app }
        | Request::Progress { app }
        | Request::Timeline { app }
        | Request::Tasks { app, .. }
        | Request::LocateLog { app, .. }
        | Request::Stored { app }
        | Request::Demand { app, .. }
        | Request::End { app, .. }
        | Request::KillExecutors { app, .. }
        | Request::Scale { app, .. } => Some(app),
    }
}

fn no_application(name: &str) -> Refusal {
    RefusalKind::NotFound.because(format!("there is no application {name:?}: `hearth status` lists the latest ones"))
}
