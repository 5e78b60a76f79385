//! The settings by which peers and running processes find a worker, and which a restart therefore cannot change.

use std::fmt::Display;
use std::path::{self, Path, PathBuf};

use anyhow::{bail, ensure};
use hearth_common::access::credential::{Keys, PublicKey};
use hearth_common::home::Home;
use hearth_common::transport::Masters;
use hearth_common::transport::address::host_name;
use serde::{Deserialize, Serialize};

use crate::options::WorkerOptions;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Identity {
    master: Masters,
    node: String,
    host: String,
    port: u16,
    advertise: Option<String>,
    work_folder: PathBuf,
    cluster: PublicKey,
}

impl Identity {
    pub(crate) fn new(master: Masters, options: &WorkerOptions, home: &Home, keys: &Keys) -> anyhow::Result<Self> {
        Ok(Self {
            master,
            node: options.node.clone().unwrap_or_else(host_name),
            host: options.host.clone(),
            port: options.port,
            advertise: options.advertise.clone(),
            work_folder: path::absolute(options.work_dir.clone().unwrap_or_else(|| home.work_dir()))?,
            cluster: keys.cluster,
        })
    }

    pub(crate) fn master(&self) -> &Masters {
        &self.master
    }

    pub(crate) fn node(&self) -> &str {
        &self.node
    }

    pub(crate) fn work_folder(&self) -> &Path {
        &self.work_folder
    }

    pub(crate) fn check_unchanged(&self, new: &Self) -> anyhow::Result<()> {
        const FIX: &str = "put that back, or drain the worker and start it anew";
        fn compare<T: Display + PartialEq>(what: &str, old: T, new: T) -> anyhow::Result<()> {
            if old != new {
                bail!("its {what} would change from {old} to {new}: {FIX}");
            }
            Ok(())
        }
        let known = self.master.addresses();
        if !new.master.addresses().iter().any(|master| known.contains(master)) {
            bail!("its master would change from {} to {}: {FIX}", self.master, new.master);
        }
        compare("node", &self.node, &new.node)?;
        compare("host", &self.host, &new.host)?;
        compare("port", self.port, new.port)?;
        let [old_address, new_address] = [self, new].map(|it| it.advertise.as_deref().unwrap_or("the default"));
        compare("advertised address", old_address, new_address)?;
        let [old_folder, new_folder] = [self, new].map(|it| PathBuf::from_iter(&it.work_folder).display().to_string());
        compare("work folder", old_folder, new_folder)?;
        ensure!(self.cluster == new.cluster, "the secret has changed, or the login is of another cluster: {FIX}");
        Ok(())
    }
}
