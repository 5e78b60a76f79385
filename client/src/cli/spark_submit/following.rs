//! Staying with an application in cluster mode until its end. Leaving does not end it.

use hearth_common::model::application::ApplicationState;
use hearth_common::model::executor::ExecutorState;
use hearth_common::model::ids::{AppId, ExecutorId};
use hearth_common::model::task::OutputStream;
use hearth_common::protocol::call;
use hearth_common::view::ApplicationView;

use crate::cli::{executor_logs, output};
use crate::link::{Link, WATCH_WAIT};

/// Prints what each of its drivers writes, and returns the application once it is over.
pub(super) async fn follow(link: &mut Link, app: &AppId) -> anyhow::Result<ApplicationView> {
    link.ride_out_restarts();
    link.announce_waiting(app).await?;
    let (mut printed, mut explained) = (None, String::new());
    loop {
        let view = link.application(app.as_str()).await?;
        let next = view.driver_executors().find(|driver| Some(driver.id) > printed);
        if let Some(driver) = next {
            output::notice(&format!("the driver of {app} is executor {}, on {}", driver.id, driver.node));
            printed = Some(driver.id);
            print_driver(link, &view, driver.id).await?;
        } else if view.state.is_over() {
            return Ok(view);
        } else if link.watch(&view, WATCH_WAIT).await?.state == ApplicationState::Waiting {
            let waiting = link.call(call::why(app)).await?.waiting;
            let why = waiting.first().map(|waiting| format!("{app} {waiting}")).filter(|why| *why != explained);
            if let Some(why) = why {
                output::notice(&why);
                explained = why;
            }
        }
    }
}

/// A log that cannot be read or printed does not decide how the command ends.
async fn print_driver(link: &mut Link, view: &ApplicationView, driver: ExecutorId) -> anyhow::Result<()> {
    let mut reading = Link::new(link.cluster.clone());
    reading.ride_out_restarts();
    let routes = [OutputStream::Stdout, OutputStream::Stderr].map(|stream| (stream, stream));
    // The log of a driver whose worker is lost may never end.
    let giving_up = async {
        let mut view = view.clone();
        while !view.executors.iter().any(|it| it.id == driver && it.finished.is_some()) && !view.state.is_over() {
            view = link.watch(&view, WATCH_WAIT).await?;
        }
        let is_lost = view.executors.iter().any(|it| it.id == driver && it.state == ExecutorState::Lost);
        if !is_lost {
            std::future::pending::<()>().await;
        }
        Ok(())
    };
    tokio::select! {
        _ = executor_logs::follow(&mut reading, view.clone(), Some(driver), &routes) => Ok(()),
        given_up = giving_up => given_up,
    }
}
