//! What a worker offers, enforces, keeps and leaves behind.

mod draining;
mod folders;
mod keepers;
mod leaving;
mod offers;
mod restarting;
mod trees;

use std::fs;
use std::path::PathBuf;

use crate::harness::{Cluster, Sandbox, wait_for};

/// A master and one worker of four cores.
fn cluster_with(worker_flags: &[&str]) -> Cluster {
    let mut cluster = Cluster::start_master(Sandbox::new(), &[]);
    cluster.add_worker(&[&["--cores", "4"], worker_flags].concat());
    cluster
}

/// Starts a detached service of one executor of one core, and returns its id.
fn start_service(cluster: &Cluster, flags: &[&str], script: &str) -> String {
    let submit = ["submit", "--service", "--detach", "--executors", "1", "--executor-cores", "1"];
    cluster.run(&[&submit, flags, &["--", "sh", "-c", script]].concat()).succeeds().stdout.trim().to_owned()
}

/// Waits for a whole line in the file.
fn line_in(sandbox: &Sandbox, file: &str) -> String {
    wait_for(file, || {
        sandbox.read(file).lines().next().filter(|_| sandbox.read(file).contains('\n')).map(str::to_owned)
    })
}

fn pid_in(sandbox: &Sandbox, file: &str) -> u32 {
    line_in(sandbox, file).parse().unwrap()
}

/// Where a cgroup beneath this process's own would go, on a machine with the usual mounts.
pub(crate) fn own_cgroup(controller: &str) -> PathBuf {
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap();
    let groups = || memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let v1 = groups().find(|(controllers, _)| controllers.split(',').any(|name| name == controller));
    let (hierarchy, path) = v1.or_else(|| groups().find(|(controllers, _)| controllers.is_empty())).unwrap_or_default();
    format!("/sys/fs/cgroup/{hierarchy}{path}").into()
}

/// The memory cgroups that workers have made for this application.
pub(crate) fn cgroups_of(app: &str) -> Vec<PathBuf> {
    let groups = fs::read_dir(own_cgroup("memory")).into_iter().flatten().flatten().map(|entry| entry.path());
    groups.filter(|path| path.to_string_lossy().contains(app)).collect()
}
