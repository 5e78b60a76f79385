//! What a worker offers: its settings, filled in from the machine.

use std::collections::BTreeMap;
use std::env;

use anyhow::{anyhow, ensure};
use hearth_common::model::constraints::Labels;
use hearth_common::model::resources::Resources;
use serde::{Deserialize, Serialize};

use crate::daemon::shuffle_service;
use crate::decider::{Handover, ResourceIds};
use crate::options::WorkerOptions;
use crate::system::machine;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Offer {
    pub resources: Resources,
    pub ids: ResourceIds,
    pub labels: Labels,
}

impl Offer {
    pub(crate) fn new(options: &WorkerOptions) -> anyhow::Result<Self> {
        let (mut named, mut ids) = (BTreeMap::new(), ResourceIds::new());
        for resource in &options.resource {
            let name = &resource.name;
            ensure!(
                named.insert(name.clone(), resource.count.into()).is_none(),
                "--resource {name} is given twice: give it once"
            );
            let own_ids = resource.ids(env::var("CUDA_VISIBLE_DEVICES").ok().as_deref()).map_err(anyhow::Error::msg)?;
            if !own_ids.is_empty() {
                ids.insert(name.clone(), own_ids);
            }
        }
        let mut labels = Labels::new();
        for (key, value) in &options.label {
            let is_new = labels.insert(key.clone(), value.clone()).is_none();
            ensure!(is_new, "--label {key} is given twice: a key has one value");
        }
        if options.spark_shuffle_service {
            labels.insert(shuffle_service::LABEL.to_owned(), options.spark_shuffle_port.to_string());
        }
        let cores = options.cores.unwrap_or_else(machine::cores);
        let memory = options.memory.map_or_else(machine::memory, |size| size.0);
        Ok(Self { resources: Resources { cores, memory, named }, ids, labels })
    }

    /// Whether it has room for all that runs.
    pub(crate) fn check_keeps(&self, work: &Handover) -> anyhow::Result<()> {
        let kept = work.check_offer(&self.resources, &self.ids);
        kept.map_err(|problem| anyhow!("{problem}: offer more, or drain the worker first"))
    }
}
