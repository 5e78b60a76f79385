//! `--after` and `--after-any`. An application is *held* until its dependencies are met: it has a record and a demand,
//! but the scheduler does not know of it. If one can no longer be met, the application fails.
//!
//! Each review is a timer's, so a failure runs down a chain of any length without recursion.

use std::collections::{BTreeMap, BTreeSet};

use hearth_common::model::application::{ApplicationState, Outcome};
use hearth_common::model::ids::AppId;

use super::applications::{Application, Applications};
use super::context::Context;
use super::reads::{Reader, Reads};
use super::timers::Timer;
use crate::records::{Found, Query};

#[derive(Default)]
pub(super) struct Dependencies {
    /// For each unfinished application, those that are held for it.
    dependents: BTreeMap<String, BTreeSet<AppId>>,
}

/// How one dependency has ended, or `None` if the master has no record of it.
pub(super) type End = (String, Option<ApplicationState>);

impl Dependencies {
    /// Returns those that have ended. The store is asked for any that is not in memory, and so is not unfinished.
    pub(super) fn review(
        &mut self,
        app: &Application,
        applications: &Applications,
        reads: &mut Reads,
        cx: &mut Context,
    ) -> Vec<End> {
        let mut ended = Vec::new();
        for name in app.awaits().iter().map(|dependency| dependency.app.clone()) {
            match name.parse().ok().and_then(|id| applications.get(&id)) {
                Some(known) if known.is_over() => ended.push((name, Some(known.state()))),
                Some(_) => _ = self.dependents.entry(name).or_default().insert(app.id().clone()),
                None => {
                    let query = Query::Application { name: name.clone(), caller: None };
                    reads.begin(query, Reader::Dependency { dependent: app.id().clone(), name }, &mut cx.journal);
                }
            }
        }
        ended
    }

    pub(super) fn handle_end(&mut self, app: &Application, cx: &mut Context) {
        for dependency in &app.spec().description.after {
            if let Some(dependents) = self.dependents.get_mut(&dependency.app) {
                dependents.remove(app.id());
            }
        }
        for dependent in self.dependents.remove(app.id().as_str()).into_iter().flatten() {
            cx.timers.set(Timer::Dependencies(dependent), cx.now());
        }
    }
}

/// What the store has said of a dependency. `None` calls for another review, later.
pub(super) fn end_in_store(name: String, found: Result<Found, impl Sized>) -> Option<End> {
    match found.ok()? {
        Found::Application(stored) if stored.spec.id.as_str() == name => {
            Some(stored.status.life.state()).filter(|state| state.is_over()).map(|state| (name, Some(state)))
        }
        _ => Some((name, None)),
    }
}

/// The outcome of a held application, if one of these ends leaves it no way to start.
pub(super) fn judge(app: &Application, ends: &[End]) -> Option<Outcome> {
    let cause = ends.iter().find_map(|(name, state)| {
        let mut on_it = app.awaits().iter().filter(|dependency| dependency.app == *name);
        on_it.find(|dependency| !state.is_some_and(|state| dependency.is_met_by(state)))?;
        Some(match state {
            None => format!("the master has no record of {name}"),
            Some(ApplicationState::Killed) => format!("{name} was killed"),
            Some(state) => format!("{name} {state}"),
        })
    })?;
    Some(Outcome::Failed(format!("it never started, because {cause}")))
}
