//! Where a plan comes from: how it was asked for, and what it takes over from the job that it revises.

use std::collections::BTreeMap;

use hearth_common::files::split::Fingerprint;
use hearth_common::model::environment::Environment;
use hearth_common::model::ids::AppId;
use hearth_common::text::OsText;
use serde::{Deserialize, Serialize};

use super::StepIndex;

/// What `resume` needs to plan a job again with changes. It outlives the job's variables, so it holds no value of one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    pub(crate) job_file: Option<Fingerprint>,
    /// The sheets and lists that gave the items.
    pub(crate) item_files: Vec<Fingerprint>,
    /// Keys of `submit`, each with its value as it was typed, but for paths, which are absolute.
    pub(crate) flags: Vec<(String, OsText)>,
    /// From the flags, the job and the defaults: the settings that the steps do not spell out.
    pub(crate) settings: Vec<(String, OsText)>,
    /// The [`digest`] of each step's variables.
    pub(crate) variables: Vec<u64>,
}

/// The work of earlier applications that a plan builds on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Descent {
    /// Each revised the one before it, and this plan revises the last. It may replace their output.
    pub(crate) predecessors: Vec<AppId>,
    /// The tasks that have finished already, in order, by the last step of their stage.
    pub(crate) kept: BTreeMap<StepIndex, Vec<KeptTask>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KeptTask {
    pub index: u32,
    /// Its index in the last predecessor.
    pub was: u32,
    /// Of what it gave its readers, which shows whether a rerun gives the same.
    pub checksum: Option<u64>,
}

impl Recipe {
    pub(crate) fn setting(&self, key: &str) -> Option<&OsText> {
        self.settings.iter().find(|(other, _)| other == key).map(|(_, value)| value)
    }
}

impl Descent {
    pub(crate) fn kept(&self, step: StepIndex) -> &[KeptTask] {
        self.kept.get(&step).map_or(&[], Vec::as_slice)
    }
}

/// Leaves out what a shuffle's reader is given in the place of its submitter's `LC_ALL`, which is then empty.
pub(crate) fn digest(env: &Environment) -> u64 {
    let mut hasher = blake3::Hasher::new();
    let has_spread_locale = env.0.get("LC_ALL").is_some_and(|all| all.as_bytes().is_empty());
    let is_submitters = |name: &str| has_spread_locale && name.starts_with("LC_") && name != "LC_COLLATE";
    for (name, value) in env.0.iter().filter(|(name, _)| !is_submitters(name)) {
        hasher.update(name.as_bytes()).update(b"=").update(value.as_bytes()).update(b"\0");
    }
    let [a, b, c, d, e, f, g, h, ..] = *hasher.finalize().as_bytes();
    u64::from_le_bytes([a, b, c, d, e, f, g, h])
}
