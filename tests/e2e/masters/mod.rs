//! Several masters: joining, failing over, leaving, and the ways back from a loss of the majority.

mod chaos;
mod failover;
mod membership;
mod mishaps;
mod problems;
mod restoring;

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::{fs, mem};

use serde_json::Value;

use crate::harness::{Process, Proxy, Sandbox, dials_from, free_port, wait_for, wait_until};
use crate::web::http::Web;

/// Has a task hold one of its node's two cores by a lock, and say so if there is none.
const TAKE_A_CORE: &str =
    "exec 8> core0.$HEARTH_NODE 9> core1.$HEARTH_NODE; flock -n 8 || flock -n 9 || touch overcommitted";

/// Masters that each advertise a proxy, and workers that are given the first of them alone. All share one home.
struct Group {
    masters: Vec<Master>,
    workers: Vec<Process>,
    /// The process that no proxy lets through, or 0.
    isolated: Arc<AtomicU32>,
    sandbox: Arc<Sandbox>,
}

struct Master {
    process: Process,
    proxy: Proxy,
    web_address: String,
    arguments: Vec<String>,
}

impl Group {
    /// One master and one worker of two cores.
    fn single(flags: &[&str]) -> Self {
        let mut group =
            Self { masters: Vec::new(), workers: Vec::new(), isolated: Arc::default(), sandbox: Sandbox::new().into() };
        group.add_master(flags);
        group.add_worker();
        group
    }

    fn of_three(flags: &[&str]) -> Self {
        let mut group = Self::single(flags);
        group.add_master(flags);
        group.add_master(flags);
        group
    }

    /// Its state folder is `state-` and its position. Each but the first joins the first.
    fn add_master(&mut self, flags: &[&str]) {
        let (port, web_port, isolated) = (free_port(), free_port(), self.isolated.clone());
        let is_let_through = move |from| match isolated.load(SeqCst) {
            0 => true,
            pid => !dials_from([pid], from),
        };
        let proxy = Proxy::start_for(&format!("127.0.0.1:{port}"), is_let_through);
        let (state, address) = (self.masters.len(), &proxy.address);
        let line =
            format!("master --port {port} --webui-port {web_port} --state-dir state-{state} --advertise {address}");
        let arguments = Vec::from_iter(line.split(' ').chain(flags.iter().copied()).map(str::to_owned));
        let join = self.masters.first().map(|first| ["--join", &first.proxy.address]);
        let process = self.spawn_command(self.hearth(&[]).args(&arguments).args(join.into_iter().flatten()));
        process.wait_for_line("is ready");
        self.masters.push(Master { process, proxy, web_address: format!("127.0.0.1:{web_port}"), arguments });
    }

    /// On the node `n` with its position.
    fn add_worker(&mut self) {
        let (first, number, port) = (self.address(0), self.workers.len(), free_port());
        let line =
            format!("worker {first} --port {port} --node n{number} --work-dir work-{number} --cores 2 --memory 4g");
        let worker = self.spawn(&Vec::from_iter(line.split(' ')));
        worker.wait_for_line("is ready");
        self.workers.push(worker);
    }

    fn address(&self, master: usize) -> &str {
        &self.masters[master].proxy.address
    }

    /// `kill -9` if it still runs, then starts it with its own flags and these. Returns the process that it was.
    fn respawn(&mut self, master: usize, flags: &[&str]) -> Process {
        self.masters[master].process.kill();
        let process = self.spawn_command(self.hearth(&[]).args(&self.masters[master].arguments).args(flags));
        mem::replace(&mut self.masters[master].process, process)
    }

    #[track_caller]
    fn restart(&mut self, master: usize, flags: &[&str]) -> Process {
        let earlier = self.respawn(master, flags);
        self.masters[master].process.wait_for_line("is ready");
        earlier
    }

    fn lose_with_its_disk(&mut self, master: usize) {
        self.masters[master].process.kill();
        fs::remove_dir_all(self.path(format!("state-{master}"))).unwrap();
    }

    /// Nothing reaches it, and it reaches no other master. Its peers' connections stay open, and silent.
    fn isolate(&self, master: usize) {
        self.isolated.store(self.masters[master].process.pid(), SeqCst);
        for (other, Master { proxy, .. }) in self.masters.iter().enumerate() {
            if other == master { proxy.cut() } else { proxy.heal() }
        }
    }

    fn end_isolation(&self, master: usize) {
        self.isolated.store(0, SeqCst);
        self.masters[master].proxy.heal();
    }

    /// Waits for a list of the masters that comes from a leader and `holds`.
    #[track_caller]
    fn wait_for_masters(&self, holds: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        wait_for("the masters to be as expected", || {
            let listing = self.run(&["masters", "--json"]);
            serde_json::from_str(&listing.stdout).ok().filter(|masters: &Vec<_>| listing.code == 0 && holds(masters))
        })
    }

    /// Waits until exactly so many masters are listed, and each votes and answers. Returns the leader's position.
    #[track_caller]
    fn settle(&self, count: usize) -> usize {
        let is_up = |master: &Value| master["votes"] == true && master["role"] != "unreachable";
        self.leader_among(&self.wait_for_masters(|masters| masters.len() == count && masters.iter().all(is_up)))
    }

    #[track_caller]
    fn leader(&self) -> usize {
        self.leader_among(&self.wait_for_masters(|_| true))
    }

    fn leader_among(&self, masters: &[Value]) -> usize {
        let leader = masters.iter().find(|master| master["role"] == "leader").unwrap();
        self.masters.iter().position(|master| leader["address"] == master.proxy.address).unwrap()
    }

    #[track_caller]
    fn id(&self, master: usize) -> String {
        let listed = self.wait_for_masters(|_| true).into_iter().find(|it| it["address"] == self.address(master));
        listed.unwrap()["id"].as_str().unwrap().to_owned()
    }

    fn web(&self, master: usize) -> Web {
        let token = fs::read_to_string(self.home().join("token")).unwrap().trim().to_owned();
        Web { address: self.masters[master].web_address.clone(), token }
    }

    /// A task that holds one core until [`Self::finish_long_task`].
    fn start_long_task(&self, name: &str, flags: &[&str]) -> Process {
        let task =
            format!("{TAKE_A_CORE}; echo started >> {name}.starts; until [ -e {name}.gate ]; do sleep 0.1; done");
        let client = self.spawn(&[&["submit", "--name", name], flags, &["--", "sh", "-c", &task]].concat());
        wait_until("the long task's start", || !self.read(format!("{name}.starts")).is_empty());
        client
    }

    #[track_caller]
    fn finish_long_task(&self, name: &str, mut client: Process) {
        self.write(format!("{name}.gate"), "");
        client.wait().succeeds();
        self.run(&["wait", name]).succeeds();
        assert_eq!(self.read(format!("{name}.starts")), "started\n");
    }

    #[track_caller]
    fn assert_runs_a_task(&self) {
        assert_eq!(self.run(&["submit", "--", "echo", "hello"]).succeeds().stdout, "hello\n");
    }
}

impl Deref for Group {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}
