//! Random jobs, and the output that each must give.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use hearth_client::plan::{Allocation, Command, Items, PLAN_VERSION, Plan, Printing, Scheduling, Source, Step};
use hearth_common::model::application::{ApplicationDescription, Workload};
use hearth_common::model::resources::Resources;

use crate::folder::Folder;
use crate::names::{QUEUES, node_name};
use crate::world::Runs;

pub(crate) struct Job {
    pub description: ApplicationDescription,
    pub plan: Plan,
    /// For the last step, if that has an `output`.
    pub folder: Folder,
    pub printed: Vec<u64>,
    pub is_acknowledged: bool,
    pub was_resumed: bool,
    pub runs: Runs,
    /// One of its executors has left while its driver was silent.
    pub has_had_a_farewell: bool,
}

/// What a task of `step` makes of its input. Small enough to be summed.
pub(crate) fn compute(step: &str, index: u32, input: u64) -> u64 {
    let mut hasher = DefaultHasher::new();
    (step, index, input).hash(&mut hasher);
    hasher.finish() >> 16
}

pub(crate) fn line(value: u64) -> Bytes {
    format!("{value}\n").into()
}

pub(crate) fn parse_line(line: &[u8]) -> u64 {
    str::from_utf8(line).unwrap().trim_end().parse().unwrap()
}

impl Job {
    /// `name` is its position among the world's jobs.
    pub(crate) fn random(name: usize, rng: &mut Rng) -> Self {
        let (is_detached, runs_at_most_once) = (rng.bool(), rng.u8(..4) == 0);
        let mut steps = random_steps(rng);
        steps.last_mut().unwrap().output = (is_detached || rng.bool()).then(|| "/out".into());
        let plan = Plan {
            version: PLAN_VERSION,
            is_interactive: false,
            recipe: None,
            descent: Default::default(),
            steps,
            only: None,
            inheritance: Default::default(),
            cwd: Default::default(),
            printing: if rng.bool() { Printing::Grouped } else { Printing::Ordered },
            overwrite: false,
            allocation: Allocation {
                executor_cores: (rng.u8(..4) == 0).then_some(2),
                fixed: (rng.u8(..4) == 0).then(|| rng.u32(2..=4)),
                ..Allocation::default()
            },
            // However often a storm strikes a task, that must not excuse a failed job, unless it may not run again.
            scheduling: Scheduling {
                speculate: !runs_at_most_once && rng.u8(..4) == 0,
                max_losses: if runs_at_most_once { 0 } else { u32::MAX },
                max_stage_attempts: u32::MAX,
                barrier_wait: Duration::from_secs(3_600),
                ..Scheduling::default()
            },
        };
        let description = ApplicationDescription {
            queue: rng.choice(QUEUES).map(str::to_owned),
            workload: if is_detached {
                Workload::DetachedJob { nodes: BTreeSet::new() }
            } else {
                Workload::AttachedJob
            },
            ships_files: rng.u8(..4) == 0,
            ..ApplicationDescription::new(name.to_string(), Workload::AttachedJob)
        };
        let (folder, printed, runs) = Default::default();
        Self {
            description,
            plan,
            folder,
            printed,
            is_acknowledged: false,
            was_resumed: false,
            runs,
            has_had_a_farewell: false,
        }
    }

    pub(crate) fn runs_at_most_once(&self) -> bool {
        self.plan.scheduling.max_losses == 0
    }

    /// Whether two attempts of a task may run at once on purpose.
    pub(crate) fn may_overlap(&self) -> bool {
        self.plan.scheduling.speculate
    }

    pub(crate) fn check_output(&self) {
        let (name, mut expected) = (&self.description.name, self.expected());
        if self.plan.steps.last().unwrap().output.is_some() {
            assert!(self.folder.is_sealed, "job {name} finished without _SUCCESS");
            return assert_eq!(Vec::from_iter(self.folder.parts.values().copied()), expected, "job {name}");
        }
        let mut printed = self.printed.clone();
        if self.was_resumed || self.plan.printing == Printing::Grouped {
            printed.sort_unstable();
            expected.sort_unstable();
        }
        // A client can die between printing a task's output and having that recorded.
        if self.was_resumed {
            printed.dedup();
        }
        assert_eq!(printed, expected, "job {name}");
    }

    /// The last step's partitions, computed in one place.
    fn expected(&self) -> Vec<u64> {
        let mut outputs: Vec<Vec<u64>> = Vec::new();
        for step in &self.plan.steps {
            let inputs = match &step.source {
                Source::Items(items) => vec![0; items.count() as usize],
                Source::From(parent) => outputs[*parent].clone(),
                Source::Shuffle { parents, partitions, .. } => {
                    vec![parents.iter().flat_map(|&parent| &outputs[parent]).sum(); *partitions as usize]
                }
                other => unreachable!("no random job reads {other:?}"),
            };
            outputs.push((0..).zip(inputs).map(|(index, input)| compute(&step.name, index, input)).collect());
        }
        outputs.pop().unwrap()
    }
}

/// Each step reads the one before, and some an earlier one too. So the last step is the only job.
fn random_steps(rng: &mut Rng) -> Vec<Step> {
    let step = |position: usize| {
        // The smallest cluster holds two of the largest executors.
        let barrier = rng.u8(..8) == 0;
        let width = rng.u32(1..=if barrier { 2 } else { 6 });
        let shuffle = |parents| Source::Shuffle { parents, partitions: width, combine: None };
        let source = match (position, rng.u8(..3)) {
            (0, _) => Source::Items(Items::List(vec!["item".into(); width as usize])),
            (_, 0) if !barrier => Source::From(position - 1),
            (2.., 1) => shuffle(vec![rng.usize(..position - 1), position - 1]),
            _ => shuffle(vec![position - 1]),
        };
        Step {
            name: format!("s{position}"),
            command: Command::Script(String::new()),
            source,
            after: Vec::new(),
            output: None,
            cache: rng.u8(..4) == 0,
            barrier,
            prefer: if rng.u8(..4) == 0 { vec![node_name(rng.usize(..4))] } else { Vec::new() },
            resources: Resources::new(if rng.u8(..5) == 0 { 2 } else { 1 }, 0),
            constraints: Default::default(),
            retries: 0,
            timeout: None,
            env: Default::default(),
            warning: None,
            weight: 1.0,
        }
    };
    let mut steps: Vec<_> = (0..4).map(step).collect();
    steps.truncate(rng.usize(1..=4));
    steps
}
