//! Plans, written briefly.

use hearth_common::model::application::WorkingDirectory;
use hearth_common::model::environment::Environment;
use hearth_common::model::resources::Resources;

use crate::plan::{
    Allocation, Command, Items, NumberRange, PLAN_VERSION, Plan, Printing, Scheduling, Source, Step, StepIndex,
};

pub(crate) fn plan(steps: impl IntoIterator<Item = Step>) -> Plan {
    Plan {
        version: PLAN_VERSION,
        is_interactive: false,
        recipe: None,
        descent: Default::default(),
        steps: steps.into_iter().collect(),
        only: None,
        inheritance: Default::default(),
        cwd: WorkingDirectory::Executor,
        printing: Printing::Grouped,
        overwrite: false,
        allocation: Allocation::default(),
        scheduling: Scheduling::default(),
    }
}

pub(crate) fn each(name: &str, count: u32) -> Step {
    step(name, Source::Items(Items::Numbers(vec![NumberRange { first: 0, stride: 1, count, width: 0 }])))
}

pub(crate) fn after_each(name: &str, followed: StepIndex) -> Step {
    step(name, Source::AfterEach(followed))
}

pub(crate) fn from(name: &str, parent: StepIndex) -> Step {
    step(name, Source::From(parent))
}

pub(crate) fn shuffle(name: &str, parents: &[StepIndex], partitions: u32) -> Step {
    step(name, Source::Shuffle { parents: parents.to_vec(), partitions, combine: None })
}

pub(crate) fn step(name: &str, source: Source) -> Step {
    Step {
        name: name.to_owned(),
        command: Command::Script(String::new()),
        source,
        after: Vec::new(),
        output: None,
        cache: false,
        barrier: false,
        prefer: Vec::new(),
        resources: Resources::new(1, 0),
        constraints: Default::default(),
        retries: 0,
        timeout: None,
        env: Environment::default(),
        warning: None,
        weight: 1.0,
    }
}

/// With an output folder named after it.
pub(crate) fn stored(step: Step) -> Step {
    Step { output: Some(format!("/{}", step.name).into()), ..step }
}

pub(crate) fn with_cores(cores: u32, step: Step) -> Step {
    Step { resources: Resources::new(cores, 0), ..step }
}
