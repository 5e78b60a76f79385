//! Answering the command line and the HTTP API.
//!
//! A request about an application that is not in memory waits while the store is asked for it. So does one that
//! gives a name, since the latest of that name may be among those.

use std::sync::Arc;

use hearth_common::access::{Action, Principal, Privilege};
use hearth_common::model::application::{Amendment, ApplicationDescription, ExecutorDemand, Outcome, Waiter, Workload};
use hearth_common::model::ids::{AppId, WorkerId};
use hearth_common::protocol::{
    Answer, ApplicationRequest, Attachment, ClusterRequest, Envelope, LogId, LogSource, MAX_PAGE, NewLogin, Obstacle,
    Refusal, RefusalKind, Request, call,
};
use hearth_common::text::count;
use hearth_common::time::Timestamp;
use hearth_common::view::ClusterView;
use hearth_common::view::users::CallerView;

use super::admissions::Applicant;
use super::applications::{Application, Detail, view};
use super::effect::{Effect, ReadId, Ticket};
use super::reads::Reader;
use super::receipts::ReceiptKey;
use super::rules::{no_application, submitter, with_own_waiter};
use super::timers::Timer;
use super::workers::Workers;
use super::{Asker, MasterDecider, dependencies, problems, why};
use crate::records::{Content, Found, KeptAnswer, Query};

/// How a request that was allowed goes on.
enum Reply {
    Now(Answer),
    /// It acknowledges nothing, and so does not wait for the store.
    AtOnce(Answer),
    /// The store has the answer. With the application's id, if it is about one.
    FromStore(Query, Option<AppId>),
    /// It has been answered, or will be, by other means.
    Arranged,
}

impl MasterDecider {
    pub fn handle_request(
        &mut self,
        ticket: Ticket,
        caller: Principal,
        Envelope { id, request }: Envelope,
        now: Timestamp,
    ) {
        self.cx.clock.advance(now);
        let receipt = id.filter(|_| request.is_change()).map(|id| ReceiptKey::new(&caller, id));
        self.askers.insert(ticket, Asker { caller: caller.clone(), receipt });
        let reply = self.rules().check_store(&request).and_then(|()| match self.answer_again(ticket, &caller) {
            Some(reply) => reply,
            None => self.serve(ticket, caller, request),
        });
        self.reply(ticket, reply);
    }

    pub fn handle_read(&mut self, read: ReadId, found: Result<Found, String>, now: Timestamp) {
        self.cx.clock.advance(now);
        let found = found.map_err(|cause| RefusalKind::Unavailable.because(cause));
        match self.reads.end(read) {
            Some(Reader::Request { ticket, caller, name, request }) => {
                // The same change may have come twice, and been made while this read was under way.
                let reply = self.answer_again(ticket, &caller).unwrap_or_else(|| {
                    let id = self.recall(&name, found?)?;
                    self.serve_application(ticket, &caller, &name, id, *request)
                });
                self.reply(ticket, reply);
            }
            Some(Reader::Answer { ticket, name }) => {
                let answer = found.and_then(|found| self.answer_from(found).ok_or_else(|| no_application(&name)));
                self.reply(ticket, answer.map(Reply::Now));
            }
            Some(Reader::Dependency { dependent, name }) => match dependencies::end_in_store(name, found) {
                Some(end) => self.follow_dependencies(&dependent, &[end]),
                None => self.cx.timers.set(Timer::Dependencies(dependent), now + self.cx.settings.explain_after),
            },
            // A peer that has introduced itself again meanwhile stays what it has become.
            Some(Reader::Attach { peer, .. }) if self.cx.sessions.role(peer).is_some() => {}
            Some(Reader::Attach { peer, caller, app, epoch }) => {
                let recalled = found.and_then(|found| self.recall(app.as_str(), found));
                if let Err(refusal) = recalled.and_then(|_| self.attach(peer, &caller, &app, epoch)) {
                    self.cx.refuse_client(peer, refusal);
                }
            }
            None => {}
        }
        self.applications.evict(&self.cx);
    }

    fn serve(&mut self, ticket: Ticket, caller: Principal, request: Request) -> Result<Reply, Refusal> {
        match request {
            Request::Cluster(request) => self.serve_cluster(ticket, &caller, request),
            Request::Application(name, request) => {
                match name.parse().ok().filter(|id| self.applications.get(id).is_some()) {
                    Some(id) => self.serve_application(ticket, &caller, &name, id, request),
                    None => self.look_up(ticket, caller, name, request),
                }
            }
        }
    }

    /// The reply to a change that has been made already.
    fn answer_again(&mut self, ticket: Ticket, caller: &Principal) -> Option<Result<Reply, Refusal>> {
        let receipt = &mut self.askers.get_mut(&ticket)?.receipt;
        let kept = self.receipts.find(receipt.as_ref()?)?.clone();
        *receipt = None;
        Some(match kept {
            KeptAnswer::Done => Ok(Reply::Now(Answer::Done)),
            KeptAnswer::Resumed(epoch) => Ok(Reply::Now(Answer::Resumed(epoch))),
            KeptAnswer::Issued(credential) => Ok(Reply::Now(Answer::Issued(credential))),
            KeptAnswer::Application(id) => {
                self.admissions.repeat(&id, Applicant::Request(ticket));
                self.serve(ticket, caller.clone(), call::application(id).into())
            }
        })
    }

    fn look_up(
        &mut self,
        ticket: Ticket,
        caller: Principal,
        name: String,
        request: ApplicationRequest,
    ) -> Result<Reply, Refusal> {
        // Whoever may not look must not learn which names there are.
        self.users.policy().permit(&caller, Action::Cluster(Privilege::Look))?;
        let query = Query::Application { name: name.clone(), caller: caller.user().map(|user| user.name.clone()) };
        self.reads.begin(
            query,
            Reader::Request { ticket, caller, name, request: Box::new(request) },
            &mut self.cx.journal,
        );
        Ok(Reply::Arranged)
    }

    fn reply(&mut self, ticket: Ticket, reply: Result<Reply, Refusal>) {
        match reply {
            Ok(Reply::Now(answer)) => {
                if let Some(key) = self.askers.get_mut(&ticket).and_then(|asker| asker.receipt.take()) {
                    self.receipts.keep(key, &answer, &mut self.cx);
                }
                self.cx.answer(ticket, answer);
            }
            Ok(Reply::AtOnce(answer)) => self.cx.journal.emit_at_once(Effect::Answer(ticket, Ok(answer))),
            Ok(Reply::FromStore(query, app)) => {
                let name = app.map(|app| app.to_string()).unwrap_or_default();
                self.reads.begin(query, Reader::Answer { ticket, name }, &mut self.cx.journal);
            }
            Ok(Reply::Arranged) => {}
            Err(refusal) => self.cx.refuse_request(ticket, refusal),
        }
    }

    fn serve_cluster(&mut self, ticket: Ticket, caller: &Principal, request: ClusterRequest) -> Result<Reply, Refusal> {
        self.rules().check_cluster_request(caller, &request)?;
        Ok(match request {
            // `status`, the page and the metrics need these, most of all when the disk is slow or takes nothing.
            ClusterRequest::Overview => Reply::AtOnce(Answer::Cluster(self.overview())),
            ClusterRequest::Masters => Reply::AtOnce(Answer::Masters(self.masters.clone())),
            ClusterRequest::Queues => Reply::AtOnce(Answer::Queues(self.cx.scheduler.queues())),
            ClusterRequest::WhoAmI => Reply::AtOnce(Answer::Caller(self.describe_caller(caller)?)),
            ClusterRequest::Check(_) => Reply::AtOnce(Answer::Done),
            ClusterRequest::Identify(bearer) => Reply::AtOnce(Answer::Identified(self.identify(&bearer)?)),
            ClusterRequest::OfferQueues(offer) => self.take_queues(&offer).map(|()| Reply::Now(Answer::Done))?,
            ClusterRequest::Workers => Reply::Now(Answer::Workers(self.workers.members())),
            ClusterRequest::Applications { filter, offset, limit } => {
                Reply::FromStore(Query::Applications { filter, offset, limit: limit.min(MAX_PAGE) }, None)
            }
            ClusterRequest::Usage(filter) => Reply::FromStore(Query::Usage { filter, now: self.cx.wall() }, None),
            ClusterRequest::DailyUsage(filter) => {
                Reply::FromStore(Query::DailyUsage { filter, now: self.cx.wall() }, None)
            }
            ClusterRequest::Register { description, demand } => {
                let id = self.submit(Applicant::Request(ticket), caller, None, *description, demand)?;
                self.show(&id)?
            }
            ClusterRequest::RegisterJobFile { description, file } => {
                let id = self.submit(Applicant::Request(ticket), caller, None, *description, Vec::new())?;
                self.cx.journal.add_uploads(&id, vec![(Attachment::JobFile, Content::Inline(file))]);
                self.show(&id)?
            }
            ClusterRequest::Drain { target, within } => {
                log::info!("{caller} drained {target}");
                let drained = self.workers.drain(&target, within, &mut self.cx);
                self.review_workers(drained);
                Reply::Now(Answer::Done)
            }
            ClusterRequest::Undrain { target } => {
                log::info!("{caller} undrained {target}");
                let undrained = self.workers.undrain(&target, &mut self.cx);
                self.review_workers(undrained);
                Reply::Now(Answer::Done)
            }
            ClusterRequest::Node { target } => {
                Reply::Now(Answer::Node(self.workers.views(Some(&target), &self.drivers, &self.cx)))
            }
            ClusterRequest::Forget { target } => {
                log::info!("{caller} had {target} forgotten");
                self.forget_workers(&target);
                Reply::Now(Answer::Done)
            }
            ClusterRequest::Vouch(_) => Reply::Now(Answer::Done),
            ClusterRequest::Users => Reply::Now(Answer::Users(self.users.views())),
            ClusterRequest::AddLogin(NewLogin { user, key, token_hash }) => {
                let user = Arc::new(user);
                log::info!("{caller} added a login for {}, with the role {}", user.name, user.role);
                if let Some(membership) = &user.membership {
                    self.users.add(membership.serial, user.clone(), token_hash, &mut self.cx);
                }
                self.announce_policy();
                Reply::Now(Answer::Issued(self.cx.identity.authority.issue(key, Principal::User(user))))
            }
            ClusterRequest::Revoke(name) => {
                log::info!("{caller} revoked the logins of {name}");
                self.users.revoke(&name, &mut self.cx);
                self.announce_policy();
                Reply::Now(Answer::Done)
            }
        })
    }

    fn serve_application(
        &mut self,
        ticket: Ticket,
        caller: &Principal,
        name: &str,
        id: AppId,
        request: ApplicationRequest,
    ) -> Result<Reply, Refusal> {
        let missing = || no_application(id.as_str());
        self.rules().check_application_request(
            caller,
            name,
            self.applications.get(&id).ok_or_else(missing)?,
            &request,
        )?;
        let (app, cx) = (self.applications.get_mut(&id).ok_or_else(missing)?, &mut self.cx);
        let from_store = |query| Ok(Reply::FromStore(query, Some(id.clone())));
        match request {
            ApplicationRequest::Check(_) => Ok(Reply::AtOnce(Answer::Done)),
            ApplicationRequest::Show => self.show(&id),
            ApplicationRequest::Watch { after, wait, renew } => {
                app.watch(ticket, after, wait, renew, cx);
                Ok(Reply::Arranged)
            }
            ApplicationRequest::Why => Ok(Reply::Now(Answer::Why(why::view(app, &self.workers, &self.drivers, cx)))),
            ApplicationRequest::Progress => from_store(Query::Progress(id.clone())),
            ApplicationRequest::Timeline => from_store(Query::Timeline(id.clone())),
            ApplicationRequest::Commands => from_store(Query::Commands(id.clone())),
            ApplicationRequest::Tasks { filter, after, limit } => {
                from_store(Query::Tasks { app: id.clone(), filter, after, limit: limit.min(MAX_PAGE) })
            }
            ApplicationRequest::TaskRecords { after } => from_store(Query::TaskRecords { app: id.clone(), after }),
            ApplicationRequest::LocateLog(log) => locate_log(app, log, &self.workers),
            ApplicationRequest::Description => {
                Ok(Reply::Now(Answer::Description(Box::new((*app.spec().description).clone()))))
            }
            ApplicationRequest::Demand { demand, release } => {
                app.renew_lease(cx);
                app.follow_owner(demand, &release, cx);
                self.show(&id)
            }
            ApplicationRequest::DriverDemand { demand, release, .. } => {
                app.follow_driver(demand, &release, cx);
                self.show(&id)
            }
            ApplicationRequest::Link { link, history_link } => {
                app.set_links(link, history_link, cx);
                self.show(&id)
            }
            ApplicationRequest::AwaitedBy(executor) => {
                if let Principal::Application { app: own, owner } = caller
                    && *own != id
                    && owner.name == app.spec().owner.name
                {
                    app.set_waiter(Waiter { app: own.clone(), executor }, cx);
                }
                Ok(Reply::Now(Answer::Done))
            }
            ApplicationRequest::End(outcome) => {
                self.end_for(caller, &id, outcome);
                self.show(&id)
            }
            ApplicationRequest::KillExecutors { executors, replace } => {
                log::info!("{caller} killed {} of {id}", count(executors.len() as u64, "executor"));
                app.kill_by_hand(&executors, replace, cx);
                self.show(&id)
            }
            ApplicationRequest::Scale(executors) => {
                log::info!("{caller} scaled {id} to {}", count(executors, "executor"));
                app.scale(executors, cx);
                self.show(&id)
            }
            ApplicationRequest::Update(amendment) => self.update(caller, &id, amendment),
            ApplicationRequest::DeclinePlanning(Obstacle::Mistake(cause)) => {
                self.end_application(&id, Outcome::Failed(cause));
                Ok(Reply::Now(Answer::Done))
            }
            ApplicationRequest::DeclinePlanning(Obstacle::FilesMayBeOn(nodes)) => {
                let mut description = (*app.spec().description).clone();
                description.workload = Workload::JobFile { kind: description.workload.kind(), nodes };
                self.follow_planner(caller, &id, description, Vec::new()).map(|()| Reply::Now(Answer::Done))
            }
            ApplicationRequest::Resume { description, demand } => {
                self.resume(ticket, caller, &id, *description, demand)
            }
        }
    }

    fn resume(
        &mut self,
        ticket: Ticket,
        caller: &Principal,
        id: &AppId,
        description: ApplicationDescription,
        demand: Vec<ExecutorDemand>,
    ) -> Result<Reply, Refusal> {
        let description = with_own_waiter(description, caller);
        let (queue, cx) = (self.rules().choose_queue(caller, &description)?, &mut self.cx);
        log::info!("{caller} resumed application {id} in queue {queue}");
        let app =
            self.applications.resume(id, description, demand, queue, cx).ok_or_else(|| no_application(id.as_str()))?;
        self.admissions.begin(id, Applicant::Request(ticket), &cx.journal);
        self.drivers.supervise(app, cx);
        Ok(Reply::Now(Answer::Resumed(app.epoch())))
    }

    fn update(&mut self, caller: &Principal, id: &AppId, amendment: Amendment) -> Result<Reply, Refusal> {
        let choose = |queue: &String| self.cx.scheduler.choose_queue(Some(queue), submitter(caller)?);
        let queue = amendment.queue.as_ref().map(choose).transpose()?;
        log::info!("{caller} updated application {id}");
        if let Some(app) = self.applications.get_mut(id) {
            app.amend(Amendment { queue, ..amendment }, &mut self.cx);
        }
        self.show(id)
    }

    fn show(&self, id: &AppId) -> Result<Reply, Refusal> {
        let app = self.applications.get(id).ok_or_else(|| no_application(id.as_str()))?;
        Ok(Reply::Now(Answer::Application(Box::new(view(app, Detail::Everything, self.cx.wall())))))
    }

    fn describe_caller(&self, caller: &Principal) -> Result<CallerView, Refusal> {
        let user = submitter(caller)?;
        Ok(CallerView {
            name: user.name.clone(),
            role: user.role,
            groups: user.groups.clone(),
            account: user.account().cloned(),
            application: if let Principal::Application { app, .. } = caller { Some(app.clone()) } else { None },
            master: self.cx.identity.address.url(),
            web: self.cx.identity.web.clone(),
        })
    }

    fn overview(&self) -> ClusterView {
        ClusterView {
            master: self.cx.identity.address.url(),
            web: self.cx.identity.web.clone(),
            problems: problems::gather(self.cx.journal.health(), &self.masters, &self.queue_file, &self.workers),
            oldest_wait: self.applications.oldest_wait(self.cx.wall()),
            masters: self.masters.clone(),
            workers: self.workers.views(None, &self.drivers, &self.cx),
            applications: self.applications.overview(self.cx.wall()),
        }
    }

    /// Brings the application that the store has found under `name` into memory.
    fn recall(&mut self, name: &str, found: Found) -> Result<AppId, Refusal> {
        let Found::Application(stored) = found else { return Err(no_application(name)) };
        let id = stored.spec.id.clone();
        // Only what is settled leaves memory. So this one has ended and left while the read was under way.
        let is_at_work = stored.status.life.end.is_none() || stored.executors.iter().any(|it| it.end.is_none());
        if is_at_work && self.applications.get(&id).is_none() {
            return Err(RefusalKind::Unavailable.because(format!("{id} changed while it was read: try again")));
        }
        self.applications.insert(*stored, self.cx.now());
        Ok(id)
    }

    fn answer_from(&self, found: Found) -> Option<Answer> {
        match found {
            Found::Nothing | Found::Application(_) => None,
            Found::Applications(page) => {
                let (now, wall) = (self.cx.now(), self.cx.wall());
                let views = page.into_iter().map(|stored| match self.applications.get(&stored.spec.id) {
                    Some(app) => view(app, Detail::LiveExecutors, wall),
                    None => view(&Application::new(stored, now), Detail::LiveExecutors, wall),
                });
                Some(Answer::Applications(views.collect()))
            }
            Found::Executor(executor) => Some(log_source(&executor.worker, &executor.node, &self.workers)),
            Found::Answer(answer) => Some(answer),
        }
    }
}

fn locate_log(app: &Application, log: LogId, workers: &Workers) -> Result<Reply, Refusal> {
    let id = app.id();
    match log {
        LogId::Executor(executor) | LogId::Attempt(executor, _) => match app.executors().find(executor) {
            Some(found) => Ok(Reply::Now(log_source(&found.worker, &found.node, workers))),
            None if app.executors().has_had(executor) => {
                Ok(Reply::FromStore(Query::Executor(id.clone(), executor), Some(id.clone())))
            }
            None => Err(RefusalKind::NotFound.because(format!("{id} has had no executor {executor}"))),
        },
        LogId::Driver(epoch) => match app.workload().drivers().iter().find(|driver| driver.epoch == epoch) {
            Some(driver) => Ok(Reply::Now(log_source(&driver.worker, &driver.node, workers))),
            None => Err(RefusalKind::NotFound.because(format!("{id} has had no detached driver {epoch}"))),
        },
    }
}

fn log_source(writer: &WorkerId, node: &str, workers: &Workers) -> Answer {
    Answer::LogSource(LogSource { node: node.to_owned(), holders: workers.log_holders(writer, node) })
}
