//! Logins, and what each may do. These tests need no root, but for those in `accounts`.

mod accounts;
mod commands;
mod permissions;

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::harness::{Cluster, Process, Run, free_port};
use crate::web::http::Web;

/// The account of a worker that must not be root, where the tests are.
const NOBODY: u32 = 65_534;

/// Somebody with a login, in a `HEARTH_HOME` of their own.
struct Member<'a> {
    cluster: &'a Cluster,
    home: PathBuf,
}

impl<'a> Member<'a> {
    /// `flags` are for `hearth user add`.
    #[track_caller]
    fn add(cluster: &'a Cluster, name: &str, flags: &[&str]) -> Self {
        let login = cluster.run(&[&["user", "add", name], flags].concat()).succeeds().stdout;
        let file = cluster.write(format!("{name}.login"), login);
        let member = Self { cluster, home: cluster.path(format!("home-of-{name}")) };
        member.run(&["login", file.to_str().unwrap()]).succeeds();
        fs::remove_file(file).unwrap();
        member
    }

    fn spawn(&self, arguments: &[&str]) -> Process {
        self.cluster.spawn_command(
            self.cluster
                .hearth(arguments)
                .env("HEARTH_HOME", &self.home)
                .env("HEARTH_BIN", public_binary(self.cluster)),
        )
    }

    #[track_caller]
    fn run(&self, arguments: &[&str]) -> Run {
        self.spawn(arguments).wait()
    }

    #[track_caller]
    fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.run(&[arguments, &["--json"]].concat()).succeeds().stdout).unwrap()
    }

    /// The id of a detached job that runs `script`.
    #[track_caller]
    fn detach(&self, flags: &[&str], script: &str) -> String {
        let arguments = [&["submit", "--detach"], flags, &["--", "sh", "-c", script]].concat();
        self.run(&arguments).succeeds().stdout.trim().to_owned()
    }

    fn web(&self) -> Web {
        let token = fs::read_to_string(self.home.join("token")).unwrap().trim().to_owned();
        Web { address: self.cluster.web_address.clone(), token }
    }
}

/// A copy that every account can run, wherever the tests were built.
fn public_binary(cluster: &Cluster) -> PathBuf {
    let copy = cluster.path("hearth");
    if !copy.exists() {
        // By another process, so that no child of a parallel test inherits it open for writing.
        cluster.shell(r#"cp "$HEARTH_BIN" hearth && chmod 755 hearth . .."#).succeeds();
    }
    copy
}

/// `hearth worker` with a worker's login, under an account that is not root. Its home is `home-of-NODE`.
fn unprivileged_worker(cluster: &Cluster, node: &str, flags: &[&str]) -> Command {
    let home = Member::add(cluster, node, &["--role", "worker"]).home;
    let mut worker = cluster.command(public_binary(cluster));
    worker.args(["worker", "--node", node, "--port", &free_port().to_string()]).args(flags);
    worker.env("HEARTH_HOME", &home).env("HEARTH_BIN", public_binary(cluster));
    if rustix::process::getuid().is_root() {
        for path in [home.join("login"), home] {
            chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        fs::set_permissions(cluster.path(""), Permissions::from_mode(0o777)).unwrap();
        worker.uid(NOBODY).gid(NOBODY);
    }
    worker
}

/// One that runs every user's work.
fn start_shared_worker(cluster: &Cluster, cores: u32) -> Process {
    let flags = ["--shared-account", "--cores", &cores.to_string()];
    let worker = cluster.spawn_command(&mut unprivileged_worker(cluster, "shared", &flags));
    worker.wait_for_line("is ready");
    worker
}
