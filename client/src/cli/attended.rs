//! Stays with an application from its start to its end.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

use hearth_common::model::application::Outcome;
use hearth_common::model::ids::AppId;
use hearth_common::model::task::OutputStream;
use tokio::sync::oneshot;

use super::context::{Context, Session};
use super::exit::Exit;
use super::narrator::Narrator;
use super::output::{self, OutputClosed};
use super::progress::Screen;
use super::{executor_logs, summary};
use crate::link::Link;
use crate::run::{self, Cluster, Interrupt, Observer, Start, Update, Work};

pub(super) async fn attend(
    context: &Context,
    mut session: Session,
    mut start: Start,
    quiet: bool,
) -> anyhow::Result<Exit> {
    let began = Instant::now();
    let (Start::New { description, .. } | Start::Resume { description, .. }) = &start;
    let name = description.name.clone();
    // A task application's driver says this itself, so that it is in the history.
    let withheld = match &mut start {
        Start::New { work: work @ Work::Service(_), .. } => {
            work.inheritance_mut().and_then(|it| it.surroundings()?.withheld_notice())
        }
        Start::New { .. } | Start::Resume { .. } => None,
    };
    let plan = match &start {
        Start::New { work: Work::Tasks(plan), .. } | Start::Resume { plan, .. } => Some(plan),
        Start::New { work: Work::Service(_), .. } => None,
    };
    let (is_service, only_prints) =
        (plan.is_none(), plan.iter().flat_map(|plan| &plan.steps).all(|step| step.output.is_none()));

    let mut label = session.embedded.as_mut().map(|run| run.announce(name)).transpose()?;
    let (screen, drawing) = Screen::open()?;
    let interrupt = Interrupt::default();
    let embedded = session.embedded.is_some().then(|| interrupt.clone());
    let narrator = Rc::new(RefCell::new(Narrator::new(screen.clone(), is_service, embedded)));
    let (registered, registration) = oneshot::channel();
    let (mut registered, narrating) = (Some(registered), narrator.clone());
    let on_update = Box::new(move |update| {
        if let Update::Registered(app) = &update {
            _ = registered.take().map(|registered| registered.send(app.clone()));
            _ = label.take().map(|label| label(app));
        }
        narrating.borrow_mut().hear(update);
    });

    let cluster = &session.link.cluster;
    context.signals.end_run_with(interrupt.clone())?;
    let printing = (is_service && !quiet)
        .then(|| actix_rt::spawn(print_service(cluster.clone(), registration, interrupt.clone())));
    let report = run::attached(cluster, start, Observer { on_update, console: Box::new(screen), interrupt }).await;
    let was_interrupted = context.signals.run_ended();
    let printed = match printing {
        Some(printing) if report.is_ok() => printing.await?,
        _ => Ok(Exit::Success),
    };
    drawing.finish();
    let report = match report {
        Err(_) if was_interrupted => return Ok(Exit::Interrupted),
        report => report?,
    };

    // A reader that has had enough is no failure, unless ending early cost more than its output.
    let reader_left = report.output_closed || printed.as_ref().is_err_and(anyhow::Error::is::<OutputClosed>);
    if reader_left && only_prints && report.summary.failed_tasks == 0 && !matches!(report.outcome, Outcome::Failed(_)) {
        return Ok(Exit::Success);
    }
    if let (Outcome::Failed(_), Some(withheld)) = (&report.outcome, withheld) {
        output::notice(&withheld);
    }
    output::tell(&summary::of_run(&report, narrator.borrow().stages(), began.elapsed()));
    match printed {
        _ if was_interrupted && report.outcome != Outcome::Finished => Ok(Exit::Interrupted),
        Err(error) if !reader_left => Err(error),
        Ok(printing) if report.outcome == Outcome::Finished => Ok(printing),
        _ => Ok(Exit::after(report.outcome.state())),
    }
}

/// Prints what a service's executors write, and ends the service once nobody reads that.
async fn print_service(
    cluster: Cluster,
    registration: oneshot::Receiver<AppId>,
    run: Interrupt,
) -> anyhow::Result<Exit> {
    let (app, mut link) = (registration.await?, Link::new(cluster));
    link.ride_out_restarts();
    let view = link.application(app.as_str()).await?;
    let routes = [OutputStream::Stdout, OutputStream::Stderr].map(|stream| (stream, stream));
    executor_logs::follow(&mut link, view, None, &routes).await.inspect_err(|_| run.interrupt())
}
