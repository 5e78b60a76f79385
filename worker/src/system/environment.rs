//! The variables that a task or a service starts with: a few of the worker's, and the submitter's on top.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hearth_common::model::environment::{Inheritance, Surroundings};
use serde::{Deserialize, Serialize};

use crate::system::process::orphans;

pub(crate) type Variables = BTreeMap<OsString, OsString>;

/// The worker's folders come after the submitter's in these.
const SEARCH_PATHS: [&str; 2] = ["PATH", "LD_LIBRARY_PATH"];
const FINDS_PROGRAMS: [&str; 20] = [
    "CLASSPATH",
    "CUDA_HOME",
    "HADOOP_CONF_DIR",
    "HADOOP_HOME",
    "HEARTH_BIN",
    "HEARTH_SPARK_JAR",
    "HEARTH_SPARK_SHUFFLE_SERVICE",
    "JAVA_HOME",
    "LIBRARY_PATH",
    "MODULEPATH",
    "NODE_PATH",
    "PERL5LIB",
    "PYSPARK_PYTHON",
    "PYTHONPATH",
    "R_LIBS",
    "R_LIBS_SITE",
    "R_LIBS_USER",
    "SPARK_CONF_DIR",
    "SPARK_DIST_CLASSPATH",
    "SPARK_HOME",
];
/// Of the account that the work runs under.
const ACCOUNT: [&str; 3] = ["HOME", "USER", "LOGNAME"];
/// For work that brings no surroundings. Without `LANG`, Java would read text as ASCII.
const LOCALE: [&str; 2] = ["LANG", "TZ"];
/// So that a task can use `hearth`, and stays on the GPUs that its worker was confined to.
const OF_THE_CLUSTER: [&str; 3] = ["HEARTH_HOME", "HEARTH_MASTER", "CUDA_VISIBLE_DEVICES"];
/// The worker sets these for each executor, and a job's own variables do not replace them.
pub(crate) const OF_THE_EXECUTOR: [&str; 6] =
    ["HEARTH_APP_ID", "HEARTH_EXECUTOR_ID", "HEARTH_NODE", "HEARTH_CORES", "HEARTH_FILES", orphans::MARK];

/// Libraries start a thread for each core of the machine unless these say otherwise.
const THREAD_COUNTS: [&str; 7] = [
    "OMP_NUM_THREADS",
    "GOMAXPROCS",
    "JULIA_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "RAYON_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
];
/// These libraries fall back on `OMP_NUM_THREADS`, so a user who sets that one has set them too.
const OPENMP_FOLLOWERS: [&str; 4] =
    ["BLIS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS", "OPENBLAS_NUM_THREADS"];

/// Which of a worker's own variables reach the work that it runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Passing {
    /// `--pass-env`
    pub names: Vec<String>,
    /// An embedded worker's variables are the submitter's.
    pub is_embedded: bool,
}

impl Passing {
    /// `own` are this process's variables.
    pub(crate) fn inherit(
        &self,
        inheritance: &Inheritance,
        own: impl Iterator<Item = (OsString, OsString)>,
    ) -> Variables {
        let Inheritance::Submitter(submitter) = inheritance else { return own.collect() };
        let mut variables: Variables =
            own.filter(|(name, _)| name.to_str().is_some_and(|name| self.passes(name, submitter))).collect();
        // Programs write their caches into HOME, which another account's would refuse.
        let is_other_account = submitter.variables.0.get("HOME").is_none_or(|home| !is_own_folder(home.as_path()));
        for (name, value) in &submitter.variables.0 {
            if is_other_account && ACCOUNT.contains(&name.as_str()) && variables.contains_key(OsStr::new(name)) {
                continue;
            }
            let value = match variables.get(OsStr::new(name)) {
                Some(workers) if SEARCH_PATHS.contains(&name.as_str()) => extend_path(value.as_os_str(), workers),
                _ => value.as_os_str().to_owned(),
            };
            variables.insert(name.into(), value);
        }
        variables
    }

    /// Whether any work gets it, however little it takes along.
    pub(crate) fn may_pass(&self, name: &OsStr) -> bool {
        name.to_str().is_some_and(|name| self.passes(name, &Surroundings::default()))
    }

    fn passes(&self, name: &str, submitter: &Surroundings) -> bool {
        let always = [&SEARCH_PATHS[..], &FINDS_PROGRAMS, &ACCOUNT, &OF_THE_CLUSTER, &OF_THE_EXECUTOR];
        always.iter().any(|names| names.contains(&name))
            || self.names.iter().any(|passed| passed == name)
            || (submitter.variables.0.is_empty() && LOCALE.contains(&name))
            || (self.is_embedded && submitter.unstored.contains(name))
    }
}

fn is_own_folder(path: &Path) -> bool {
    path.metadata().is_ok_and(|folder| folder.is_dir() && folder.uid() == rustix::process::geteuid().as_raw())
}

fn extend_path(first: &OsStr, more: &OsStr) -> OsString {
    let mut path = first.to_owned();
    for folder in env::split_paths(more).filter(|folder| env::split_paths(first).all(|known| known != *folder)) {
        if !path.is_empty() {
            path.push(":");
        }
        path.push(folder);
    }
    path
}

/// Sets the thread counts that the user has not.
pub(crate) fn limit_threads(variables: &mut Variables, cores: u32) {
    let cores = OsString::from(cores.to_string());
    let openmp = variables.get(OsStr::new("OMP_NUM_THREADS")).unwrap_or(&cores).clone();
    let counts =
        THREAD_COUNTS.map(|name| (name, &cores)).into_iter().chain(OPENMP_FOLLOWERS.map(|name| (name, &openmp)));
    for (name, count) in counts {
        variables.entry(name.into()).or_insert_with(|| count.clone());
    }
}

#[cfg(test)]
mod tests {
    use hearth_common::model::environment::Environment;

    use super::*;

    fn inherited(passing: &Passing, submitter: &[(&str, &str)]) -> Vec<String> {
        let worker = [("PATH", "/opt/bin:/bin"), ("HOME", "/worker"), ("CLOUD_KEY", "k"), ("SITE", "s"), ("TZ", "UTC")];
        let variables =
            Environment(submitter.iter().map(|(name, value)| (name.to_string(), (*value).into())).collect());
        let surroundings = Surroundings { variables, unstored: ["CLOUD_KEY".into()].into(), ..Surroundings::default() };
        let own = worker.into_iter().map(|(name, value)| (name.into(), value.into()));
        let variables = passing.inherit(&Inheritance::Submitter(surroundings), own);
        variables.iter().map(|(name, value)| format!("{}={}", name.display(), value.display())).collect()
    }

    #[test]
    fn the_submitters_variables_lie_over_the_few_that_the_worker_passes() {
        let (plain, path) = (Passing::default(), [("PATH", "/venv/bin:/bin"), ("HOME", "/no/such/home")]);
        assert_eq!(inherited(&plain, &path), ["HOME=/worker", "PATH=/venv/bin:/bin:/opt/bin"]);
        assert_eq!(inherited(&plain, &[]), ["HOME=/worker", "PATH=/opt/bin:/bin", "TZ=UTC"]);
        assert!(inherited(&Passing { names: vec!["SITE".into()], ..plain }, &path).contains(&"SITE=s".into()));
        assert!(inherited(&Passing { names: Vec::new(), is_embedded: true }, &path).contains(&"CLOUD_KEY=k".into()));
    }
}
