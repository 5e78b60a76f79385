//! Masters that are wiped, moved, left over or out of room.

use std::array;
use std::ops::Deref;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use serde_json::Value;

use crate::harness::{Process, Proxy, Sandbox, free_port, wait_until};

/// Masters with no proxy before them, so that the port of one that is down refuses. All share one home.
struct Site {
    ports: [u16; 4],
    sandbox: Sandbox,
}

impl Site {
    /// The masters are on the first ports, each with its position as its state folder.
    fn start<const N: usize>() -> (Self, [Process; N]) {
        let site = Self { ports: array::from_fn(|_| free_port()), sandbox: Sandbox::new() };
        let masters = array::from_fn(|at| match at {
            0 => site.start_master(0, "0", &[]),
            _ => site.start_master(at, &at.to_string(), &["--join", &site.address(0)]),
        });
        (site, masters)
    }

    fn address(&self, at: usize) -> String {
        format!("127.0.0.1:{}", self.ports[at])
    }

    fn spawn_master(&self, at: usize, folder: &str, flags: &[&str]) -> Process {
        let port = self.ports[at].to_string();
        self.spawn(&[&["master", "--port", &port, "--webui-port", "0", "--state-dir", folder], flags].concat())
    }

    #[track_caller]
    fn start_master(&self, at: usize, folder: &str, flags: &[&str]) -> Process {
        let master = self.spawn_master(at, folder, flags);
        master.wait_for_line("is ready");
        master
    }

    /// The roles that a command finds by way of that address, in order. None if it finds no leader.
    fn roles(&self, at: usize) -> Vec<String> {
        let listing = self.run(&["masters", "--json", "--master", &self.address(at)]);
        let masters: Vec<Value> =
            if listing.code == 0 { serde_json::from_str(&listing.stdout).unwrap() } else { vec![] };
        let mut roles = Vec::from_iter(masters.iter().map(|master| master["role"].as_str().unwrap().to_owned()));
        roles.sort();
        roles
    }

    #[track_caller]
    fn wait_for_roles(&self, at: usize, roles: &[&str]) {
        wait_until(&format!("the roles {roles:?}"), || self.roles(at) == roles);
    }

    #[track_caller]
    fn recover(&self, folder: &str) {
        self.run(&["master", "--recover", "--state-dir", folder]).succeeds();
    }
}

impl Deref for Site {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

#[test]
fn a_wiped_master_that_starts_while_the_others_are_down_costs_no_work() {
    let (site, mut masters) = Site::start::<3>();
    let worker = site.spawn(&["worker", &site.address(0), "--port", "0", "--cores", "2"]);
    worker.wait_for_line("is ready");
    let task = "echo started >> starts; until [ -e gate ]; do sleep 0.1; done";
    site.run(&["submit", "--detach", "--name", "long", "--", "sh", "-c", task]).succeeds();
    wait_until("the task's start", || !site.read("starts").is_empty());
    site.run(&["restart-worker", &worker.pid().to_string()]).succeeds();

    masters.iter_mut().for_each(Process::kill);
    let mut wiped = site.start_master(0, "wiped", &[]);
    worker.wait_for_line("has lost its state folder");
    // A command has no work to lose, and takes the only master that there is.
    assert_eq!(site.json(&["status", "--master", &site.address(0)])["workers"], Value::Array(Vec::new()));

    let _others = [site.start_master(1, "1", &[]), site.start_master(2, "2", &[])];
    wiped.wait().exits(2, "start with --join");
    site.write("gate", "");
    site.run(&["wait", "long", "--master", &site.address(0)]).succeeds();
    assert_eq!(site.read("starts"), "started\n");
}

#[test]
fn a_command_passes_over_a_stranger_while_its_own_cluster_answers() {
    let (site, mut masters) = Site::start::<3>();
    let alias = Proxy::start(&site.address(0));
    let count = || site.json(&["masters", "--master", &alias.address]).as_array().unwrap().len();
    assert_eq!(count(), 3);

    // Once that address is not the cluster's, no leader tells the stranger there to go.
    let listed = site.json(&["masters"]);
    let first = listed.as_array().unwrap().iter().find(|master| master["address"] == site.address(0)).unwrap();
    site.run(&["masters", "remove", first["id"].as_str().unwrap()]).exits(0, "delete its state folder");
    masters[0].wait().exits(2, "delete its state folder");
    let mut stranger = site.start_master(0, "wiped", &[]);
    assert_eq!(count(), 2);
    stranger.kill();
    assert_eq!(count(), 2);
}

#[test]
fn a_follower_that_cannot_store_a_file_stops_with_the_cause() {
    let (site, _masters) = Site::start::<2>();
    let limited = format!(
        "ulimit -f 3000; exec $HEARTH_BIN master --port {} --webui-port 0 --state-dir 2 --join {}",
        site.ports[2],
        site.address(0)
    );
    let mut follower = site.spawn_command(site.command("sh").args(["-c", &limited]));
    follower.wait_for_line("is ready");
    site.write("shipped", Vec::from_iter((0..6_000_000).map(|_| fastrand::u8(..))));
    site.run(&["submit", "--master", &site.address(0), "--detach", "--file", "shipped", "--", "true"]).succeeds();
    follower.wait().exits(2, "File too large");
    site.wait_for_roles(0, &["follower", "leader", "unreachable"]);
}

#[test]
fn an_old_master_without_a_majority_does_not_stop_a_restored_one() {
    let (site, mut masters) = Site::start::<3>();
    site.run(&["backup", "restored"]).succeeds();
    masters.iter_mut().for_each(Process::kill);
    let mut restored = site.start_master(1, "restored", &[]);
    assert_eq!(site.roles(1), ["leader"]);

    // It led last, so it dials the others at once, and all through the time that a command waits for a leader.
    let _old = site.start_master(0, "0", &[]);
    site.run(&["masters", "--master", &site.address(0)]).exits(3, "missing");
    assert!(!restored.has_exited(), "{}", restored.stderr());
    assert_eq!(site.roles(1), ["leader"]);
}

#[test]
fn a_master_can_move_although_the_majority_needs_it() {
    let (site, mut masters) = Site::start::<2>();
    masters[1].kill();
    // The leader's log is then the longer one, so the other cannot be elected.
    let _submit = site.spawn(&["submit", "--master", &site.address(0), "--detach", "--", "true"]);
    masters[0].wait_for_line("no longer leads");
    let _moved = site.start_master(3, "1", &[]);
    site.wait_for_roles(0, &["follower", "leader"]);
    wait_until("the new address", || site.run(&["masters"]).stdout.contains(&site.address(3)));
}

#[test]
fn the_last_master_ignores_its_join_flag_unless_its_cluster_has_another_leader() {
    let (site, mut masters) = Site::start::<3>();
    masters.iter_mut().for_each(Process::kill);
    site.recover("1");
    site.recover("2");
    // As a crash leaves it while the folder becomes a single master's.
    let log = site.write("1/log.db", "variables");
    let last = site.start_master(1, "1", &["--join", &site.address(0)]);
    assert!(last.stderr().contains("is ignored") && !log.exists());

    let mut second = site.start_master(2, "2", &[]);
    site.run(&["user", "add", "watcher", "--role", "viewer", "--master", &site.address(2)]).succeeds();
    second.kill();
    site.spawn_master(2, "2", &["--join", &site.address(1)]).wait().exits(2, "which joining would lose");
}

#[test]
fn a_join_outlasts_a_failed_dial() {
    let (site, _masters) = Site::start::<1>();
    let is_first = AtomicBool::new(true);
    let proxy = Proxy::start_for(&site.address(1), move |_| !is_first.swap(false, SeqCst));
    let joining = site.spawn_master(1, "1", &["--join", &site.address(0), "--advertise", &proxy.address]);
    wait_until("the failed dial", || {
        proxy.heal();
        joining.stderr().contains("the leader cannot reach this master")
    });
    joining.wait_for_line("is ready");
}
