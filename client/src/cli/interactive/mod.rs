//! `hearth run`: one task that has this terminal, or these pipes.
//!
//! It is an attached job like any other, but for its streams, which have a connection of their own to the executor.

mod conversation;
mod flags;
mod local;

use std::cell::RefCell;
use std::ffi::OsString;
use std::pin::pin;
use std::rc::Rc;
use std::{env, io};

use hearth_common::model::application::Outcome;
use hearth_common::model::history::Event;
use hearth_common::model::ids::{AppId, AttemptId, ExecutorId};
use hearth_common::model::task::TaskFailure;
use hearth_common::protocol::{ExecutorHello, Timers, remote};
use hearth_common::transport::TransportError;
use hearth_common::transport::address::Address;
use tokio::sync::oneshot;
use tokio::time::timeout;

use self::conversation::{Break, converse};
use self::flags::Flags;
use super::context::Context;
use super::exit::Exit;
use super::narrator::Narrator;
use super::progress::Screen;
use super::{output, submit, summary};
use crate::job::{Configured, Job, Layer};
use crate::run::{self, Cluster, Interrupt, Observer, Report, RunError, Update, Work};
use crate::submission;

/// As a shell says that it could not start a command.
const NOT_STARTED: u8 = 127;
const AFTER_HELP: &str = "\
It has submit's defaults for these options, and exits as the command did.

Examples:
  hearth run --resource gpu=1 --time-limit 2h
  hearth run --require disk=ssd -- top
  zcat reads.gz | hearth run --task-cores 8 -- ./align > aligned.sam";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Run {
    /// Runs with no shell, exactly as given [default: $SHELL]
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    flags: Flags,
}

/// Where the task waits for its streams.
struct Callback {
    app: AppId,
    attempt: AttemptId,
    executor: ExecutorId,
    worker: Address,
}

type Conversed = Result<Result<(), TaskFailure>, Break>;

impl Run {
    pub(super) async fn run(mut self, context: &Context) -> anyhow::Result<Exit> {
        if self.command.is_empty() {
            self.command.push(env::var_os("SHELL").filter(|shell| !shell.is_empty()).unwrap_or("sh".into()));
        }
        let mut job =
            Configured::new(Job::of_command(&self.command), Layer::defaults(&context.config)?, &self.flags.0)?;
        job.settings.application.detach = false;
        let (mut session, planning) = submit::open(context, &job).await?;
        let mut resolved = planning.finish(context, &mut session.link, &job).await?;
        resolved.make_interactive();
        // It describes the terminal, so it comes along even under --export-env=false.
        if let (Work::Tasks(plan), Some(kind)) = (&mut resolved.work, env::var_os("TERM")) {
            plan.steps[0].env.0.entry("TERM".to_owned()).or_insert(kind.into());
        }
        let name = resolved.description.name.clone();
        let start = submission::prepare(&mut session.link, resolved, false).await?;

        let label = session.embedded.as_mut().map(|run| run.announce(name)).transpose()?;
        let ((screen, drawing), interrupt) = (Screen::open()?, Interrupt::default());
        let narrator = Narrator::new(screen.clone(), false, session.embedded.is_some().then(|| interrupt.clone()));
        let ((calling, called), notices) = (oneshot::channel(), Rc::default());
        let on_update = Box::new(observe(label, narrator, calling, Rc::clone(&notices)));
        context.signals.end_run_with(interrupt.clone())?;

        let cluster = &session.link.cluster;
        let observer = Observer { on_update, console: Box::new(screen), interrupt: interrupt.clone() };
        let attending = async { Some(attend(context, cluster, called.await.ok()?).await) };
        let ending = see_through(context, run::attached(cluster, start, observer), attending, &interrupt).await;
        drawing.finish();
        notices.take().iter().for_each(|text| output::notice(text));
        ending
    }
}

/// Says why the task waits. `notices` are kept for later, since the terminal may be the command's by then.
fn observe(
    mut label: Option<impl FnOnce(&AppId)>,
    mut narrator: Narrator,
    calling: oneshot::Sender<Callback>,
    notices: Rc<RefCell<Vec<String>>>,
) -> impl FnMut(Update) {
    let (mut app, mut calling) = (None, Some(calling));
    move |update| match update {
        Update::Registered(id) => {
            _ = label.take().map(|label| label(&id));
            app = Some(id);
        }
        Update::TerminalWanted { attempt, executor, worker } => {
            if let Some((app, calling)) = app.take().zip(calling.take()) {
                _ = calling.send(Callback { app, attempt, executor, worker });
            }
        }
        Update::Waiting(_) if calling.is_some() => narrator.hear(update),
        Update::Event(Event::Notice { text, .. }) => notices.borrow_mut().push(text),
        _ => {}
    }
}

async fn attend(context: &Context, cluster: &Cluster, callback: Callback) -> Conversed {
    let Callback { app, attempt, executor, worker } = callback;
    let dialling = async {
        let hello = ExecutorHello::Input(attempt);
        let dialled = remote::dial_executor(&cluster.endpoint, &worker, app, executor, &hello).await?;
        let mut connection = dialled.map_err(TransportError::StreamFailed)?;
        connection.reader.receive().await.map(|lease| (connection, lease))
    };
    let (connection, lease) =
        timeout(Timers::default().lease, dialling).await.map_err(|_| TransportError::TimedOut)??;
    converse(connection, context.signals.take_ctrl_c(), lease).await
}

/// Waits for both the application and the conversation, either of which may end first.
async fn see_through(
    context: &Context,
    running: impl Future<Output = Result<Report, RunError>>,
    attending: impl Future<Output = Option<Conversed>>,
    interrupt: &Interrupt,
) -> anyhow::Result<Exit> {
    let (mut running, mut attending) = (pin!(running), Box::pin(attending));
    let (report, conversed) = tokio::select! {
        conversed = &mut attending => {
            if let Some(Err(cause)) = conversed {
                interrupt.interrupt();
                _ = running.await;
                return if context.signals.run_ended() { Ok(Exit::Interrupted) } else { after_break(cause) };
            }
            (running.await, conversed)
        }
        report = &mut running => {
            if context.signals.run_ended() {
                return Ok(Exit::Interrupted);
            }
            // A command that is being killed has its grace, and may have something to say.
            (report, attending.await)
        }
    };
    match conversed {
        _ if context.signals.run_ended() => Ok(Exit::Interrupted),
        Some(Ok(Err(TaskFailure::Exited { status, .. }))) => {
            report.iter().for_each(tell_of_left_files);
            Ok(Exit::Like(status.code() as u8))
        }
        Some(Ok(Err(TaskFailure::NotStarted(cause)))) => {
            output::notice(&cause);
            Ok(Exit::Like(NOT_STARTED))
        }
        // The command's success does not depend on the master's being there to hear of it.
        Some(Ok(Ok(()))) if report.is_err() => Ok(Exit::Success),
        _ => Ok(after_report(&report?)),
    }
}

fn after_break(cause: Break) -> anyhow::Result<Exit> {
    match cause {
        Break::TerminalClosed => Ok(Exit::Interrupted),
        Break::Output(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(Exit::Success),
        Break::Connection(error) => {
            output::notice(&format!("the connection to the command is lost, which ends it: {error}"));
            Ok(Exit::Unavailable)
        }
        cause => Err(cause.into()),
    }
}

/// For an end that was not the command's own choice, or that was a success.
fn after_report(report: &Report) -> Exit {
    let app = &report.app;
    match (&report.outcome, report.summary.failures.first().and_then(|attempt| attempt.error.as_ref())) {
        (Outcome::Finished, _) => {}
        (Outcome::Failed(_), Some(cause)) => output::notice(&format!("{app} failed: {cause}")),
        (Outcome::Killed, _) => output::notice(&format!("{app} was killed")),
        (outcome, _) => output::notice(&format!("{app} {outcome}")),
    }
    tell_of_left_files(report);
    Exit::after(report.outcome.state())
}

fn tell_of_left_files(report: &Report) {
    summary::left_line(&report.app, &report.summary.left).iter().for_each(|line| output::tell(line));
}
