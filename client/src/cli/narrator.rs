//! Decides which of a run's updates its user should hear about.

use std::mem::{Discriminant, discriminant};

use hearth_common::model::executor::{ExecutorStatus, ExitCause};
use hearth_common::model::history::{Event, StageOutline};
use hearth_common::model::resources::ResourceKind;
use hearth_common::view::waiting::{WaitReason, Waiting};

use super::progress::Screen;
use crate::run::{Interrupt, Update};

pub(super) struct Narrator {
    screen: Screen,
    is_service: bool,
    /// Ends a run on an embedded cluster, which no larger worker will ever join.
    embedded: Option<Interrupt>,
    has_run: bool,
    stages: Vec<StageOutline>,
    /// The reasons for waiting that were told last. Their figures change all the time, so only kinds are compared.
    told: Vec<Discriminant<WaitReason>>,
}

impl Narrator {
    pub(super) fn new(screen: Screen, is_service: bool, embedded: Option<Interrupt>) -> Self {
        Self { screen, is_service, embedded, has_run: false, stages: Vec::new(), told: Vec::new() }
    }

    pub(super) fn stages(&self) -> &[StageOutline] {
        &self.stages
    }

    pub(super) fn hear(&mut self, update: Update) {
        match update {
            Update::Registered(app) => self.screen.notice(&format!("started {app}")),
            Update::Event(Event::Planned(stages)) => {
                self.screen.show_stages(&stages);
                self.stages = stages;
            }
            Update::Event(Event::StageChanged { stage, progress }) => self.screen.show_progress(stage, progress),
            Update::Event(Event::Notice { text, .. }) => self.screen.notice(&text),
            Update::Executor { status: ExecutorStatus::Running, .. } => self.has_run = true,
            // If none ever starts, the closing line gives the cause, once.
            Update::Executor { status: ExecutorStatus::Ended(ExitCause::LaunchFailed(_)), .. } if !self.has_run => {}
            Update::Executor { executor, status: ExecutorStatus::Ended(cause) }
                if self.is_service && cause.blames_application() =>
            {
                self.screen.notice(&format!("executor {executor} failed: {cause}"));
            }
            Update::Waiting(waiting) => match self.embedded.as_ref().zip(beyond_embedded(&waiting)) {
                Some((run, why)) => {
                    self.screen.notice(&why);
                    run.interrupt();
                }
                None => self.explain(&waiting),
            },
            Update::MasterAway => self.screen.notice("lost the master; the work goes on while it is redialled"),
            Update::MasterBack => self.screen.notice("the master is back"),
            Update::Event(_) | Update::Executor { .. } | Update::TerminalWanted { .. } => {}
        }
    }

    /// A job that runs, and could only use more executors, is not waiting in any sense that its user cares about.
    fn explain(&mut self, waiting: &[Waiting]) {
        let is_stuck = |why: &&Waiting| why.held == 0 || why.is_hopeless() || self.is_service && why.missing.is_some();
        let stuck: Vec<_> = waiting.iter().filter(is_stuck).collect();
        let kinds: Vec<_> = stuck.iter().flat_map(|why| &why.reasons).map(discriminant).collect();
        if !kinds.is_empty() && kinds != self.told {
            for why in stuck {
                let remedies: String = why.remedies().iter().map(|remedy| format!("; {remedy}")).collect();
                self.screen.notice(&format!("waiting: {why}{remedies}"));
            }
            self.told = kinds;
        }
    }
}

/// What is wanted that an embedded cluster does not have, and how to give it that.
fn beyond_embedded(waiting: &[Waiting]) -> Option<String> {
    waiting.iter().flat_map(|why| &why.reasons).find_map(|reason| {
        let WaitReason::TooLarge { resource, needed, .. } = reason else { return None };
        let means = match resource {
            ResourceKind::Cores => format!("with --master local:{needed}"),
            _ => "under [worker] in $HEARTH_HOME/hearth.toml".to_owned(),
        };
        Some(format!("too large for the embedded cluster: {reason}; ask for less, or offer more {means}"))
    })
}
