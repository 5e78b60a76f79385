//! Three masters are killed, frozen, cut off and wiped, while users note each change that is acknowledged.
//!
//! `CHAOS_SEED` chooses the faults and their lengths.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{env, thread};

use fastrand::Rng;
use serde_json::Value;

use super::{Group, TAKE_A_CORE};
use crate::harness::{Run, Sandbox, Signal, wait_for};

const ROUNDS: usize = 5;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Freeze,
    Isolate,
    Wipe,
    HandOver,
    /// No majority is left.
    KillTwo,
}

#[test]
#[ignore = "takes about two minutes"]
fn every_acknowledged_change_happens_once() {
    let seed = env::var("CHAOS_SEED").map_or(1, |seed| seed.parse().expect("CHAOS_SEED is a number"));
    let mut group = Group::of_three(&[]);
    group.add_worker();
    let clients = [("attached", &[][..]), ("detached", &["--detach"])];
    let clients = clients.map(|(name, flags)| (name, group.start_long_task(name, flags)));
    group.add_worker();

    let (user, is_calm) = (group.sandbox.clone(), AtomicBool::new(false));
    let (submitted, killed, drains, logs) = thread::scope(|scope| {
        let submitting = scope.spawn(|| repeat(&is_calm, |number| submit(&user, &format!("short-{number}"), "0.2")));
        let killing = scope.spawn(|| repeat(&is_calm, |number| submit_and_kill(&user, &format!("doomed-{number}"))));
        let draining = scope.spawn(|| repeat(&is_calm, |_| drain_and_undrain(&user)));
        let calming = Calming(&is_calm);
        let logs = storm(&mut group, Rng::with_seed(seed));
        drop(calming);
        (submitting.join().unwrap(), killing.join().unwrap(), draining.join().unwrap(), logs)
    });
    println!("seed {seed}: {} submissions, {} kills, {} drains", submitted.len(), killed.len(), drains.len());
    assert!([submitted.len(), killed.len(), drains.len()].iter().all(|count| *count >= ROUNDS));

    for (name, client) in clients {
        group.finish_long_task(name, client);
    }
    check_applications(&group, &submitted, &killed);
    check_leaders(&group, &logs);
}

/// Lets the users end, also if the storm fails.
struct Calming<'a>(&'a AtomicBool);

impl Drop for Calming<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// Returns the logs of the masters' processes that it has replaced.
fn storm(group: &mut Group, mut random: Rng) -> Vec<String> {
    use Fault::{Freeze, HandOver, Isolate, Kill, KillTwo, Wipe};
    let (mut faults, mut logs) = ([Kill, Freeze, Isolate, Wipe, HandOver, KillTwo].repeat(ROUNDS), Vec::new());
    random.shuffle(&mut faults);
    for fault in faults {
        // Mostly the leader. Half of the faults end before an election could.
        let victim = (group.settle(3) + usize::from(random.u8(..4) == 0)) % 3;
        let (other, length) =
            ((victim + 1) % 3, if random.bool() { random.u64(..800) } else { random.u64(2_000..4_000) });
        println!("{fault:?} master {victim} for {length}ms");
        match fault {
            Kill => group.masters[victim].process.kill(),
            KillTwo => [victim, other].into_iter().for_each(|master| group.masters[master].process.kill()),
            Freeze => group.masters[victim].process.signal(Signal::STOP),
            Isolate => group.isolate(victim),
            Wipe => group.lose_with_its_disk(victim),
            HandOver => _ = group.run(&["masters", "hand-over"]),
        }
        thread::sleep(Duration::from_millis(length));
        let join = group.address(other).to_owned();
        match fault {
            Kill | Wipe => logs.push(group.restart(victim, &["--join", &join]).stderr()),
            KillTwo => logs.extend([victim, other].map(|master| group.restart(master, &[]).stderr())),
            Freeze => group.masters[victim].process.signal(Signal::CONT),
            Isolate => group.end_isolation(victim),
            HandOver => {}
        }
    }
    group.settle(3);
    logs
}

/// Returns what was acknowledged.
fn repeat<T>(is_calm: &AtomicBool, act: impl Fn(usize) -> Option<T>) -> Vec<T> {
    let pace = |_: &usize| thread::sleep(Duration::from_millis(300));
    (0..).take_while(|_| !is_calm.load(SeqCst)).inspect(pace).filter_map(act).collect()
}

/// A command may fail only for want of a leader. What it asked for may then have happened or not.
fn acknowledged(run: Run) -> Option<Run> {
    if run.code == 3 { None } else { Some(run.succeeds()) }
}

fn submit(user: &Sandbox, name: &str, seconds: &str) -> Option<String> {
    let task = format!("{TAKE_A_CORE}; echo {name} >> starts; exec sleep {seconds}");
    let run = user.run(&["submit", "--detach", "--name", name, "--", "sh", "-c", &task]);
    acknowledged(run).map(|_| name.to_owned())
}

fn submit_and_kill(user: &Sandbox, name: &str) -> Option<String> {
    let is_acknowledged = submit(user, name, "3600").is_some();
    let killed = wait_for("a leader", || Some(user.run(&["kill", name])).filter(|run| run.code != 3));
    assert!(killed.code == 0 || !is_acknowledged, "{}", killed.stderr);
    (killed.code == 0).then(|| name.to_owned())
}

/// A drain that was lost would show no deadline, and one that happened twice a later one.
fn drain_and_undrain(user: &Sandbox) -> Option<()> {
    let deadline = || {
        let status: Value =
            serde_json::from_str(&wait_for("a leader", || acknowledged(user.run(&["status", "--json"]))).stdout)
                .unwrap();
        let workers = status["workers"].as_array().unwrap();
        assert!(workers.iter().all(|worker| worker["cores_used"].as_u64() <= worker["cores"].as_u64()), "{status}");
        assert_eq!(workers.len(), 3, "{status}");
        workers.iter().find(|worker| worker["node"] == "n2").unwrap()["drain_deadline"].clone()
    };
    let drained = acknowledged(user.run(&["drain", "n2", "--deadline", "1h"])).map(|_| deadline());
    thread::sleep(Duration::from_millis(1_500));
    if let Some(drained) = &drained {
        assert!(drained.is_string());
        assert_eq!(deadline(), *drained);
    }
    wait_for("a leader", || acknowledged(user.run(&["undrain", "n2"])));
    assert!(deadline().is_null());
    drained.map(drop)
}

fn check_applications(group: &Group, submitted: &[String], killed: &[String]) {
    let is_over = |app: &Value| app["finished"].is_string();
    let list = || group.web(0).get("/applications?limit=5000").json().as_array().cloned();
    let applications = wait_for("every job's end", || list().filter(|all| all.iter().all(is_over)));
    let mut states = BTreeMap::new();
    for app in &applications {
        assert_eq!(states.insert(app["name"].as_str().unwrap(), app["state"].as_str().unwrap()), None, "{app}");
    }
    let starts = group.read("starts");
    let starts_of = |name: &str| starts.lines().filter(|started| *started == name).count();
    for name in submitted {
        assert_eq!((states.get(name.as_str()), starts_of(name)), (Some(&"finished"), 1), "{name}");
    }
    for name in killed {
        assert_eq!(states.get(name.as_str()), Some(&"killed"), "{name}");
    }
    assert!(states.keys().all(|name| starts_of(name) <= 1), "{starts}");
    assert!(!group.path("overcommitted").exists());
}

/// No term has two leaders, and no worker goes back to an earlier term.
fn check_leaders(group: &Group, earlier_logs: &[String]) {
    let leads = |log: &str| -> Vec<(u64, String)> {
        let lines = log.lines().filter_map(|line| line.split_once(", which leads in term "));
        let id = |words: &str| words.rsplit(' ').next().unwrap().to_owned();
        lines.map(|(words, term)| (term.parse().unwrap(), id(words))).collect()
    };
    let mut leaders = BTreeMap::new();
    let logs = group.masters.iter().map(|master| master.process.stderr()).chain(earlier_logs.iter().cloned());
    for (term, id) in logs.flat_map(|log| leads(&log)) {
        assert_eq!(*leaders.entry(term).or_insert(id.clone()), id, "term {term}");
    }
    for worker in &group.workers {
        let followed = leads(&worker.stderr());
        assert!(followed.len() > ROUNDS && followed.is_sorted(), "{followed:?}");
        assert!(followed.iter().all(|(term, id)| leaders.get(term) == Some(id)), "{followed:?} against {leaders:?}");
    }
}
