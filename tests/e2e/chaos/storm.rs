//! Deals faults from a shuffled deck, so that each kind comes equally often, and mends each after a random time.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{fs, thread};

use fastrand::Rng;
use hearth_common::time::Timestamp;

use super::testbed::{Testbed, WORKERS};
use crate::harness::{Proxy, Signal, send_signal, wait_until};

/// Hearth promises to survive one failure at a time. A second one keeps hitting it while it recovers.
const MAX_OUTAGES: usize = 2;

pub(super) const FAULTS: [Fault; 17] = [
    Fault::Kill(Role::Master),
    Fault::Kill(Role::Worker),
    Fault::Kill(Role::Keeper),
    Fault::Kill(Role::Executor),
    Fault::Kill(Role::Driver),
    Fault::Kill(Role::Client),
    Fault::Freeze(Role::Master),
    Fault::Freeze(Role::Worker),
    Fault::Freeze(Role::Keeper),
    Fault::Freeze(Role::Executor),
    Fault::Freeze(Role::Driver),
    Fault::Freeze(Role::Client),
    Fault::Cut(Link::ClientToMaster),
    Fault::Cut(Link::WorkerToMaster),
    Fault::Cut(Link::ToWorker),
    Fault::Cut(Link::AllOfWorker),
    Fault::Cut(Link::AllOfMaster),
];

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    Kill(Role),
    Freeze(Role),
    Cut(Link),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Role {
    Master,
    Worker,
    Keeper,
    Executor,
    Driver,
    /// Of an attached job.
    Client,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Link {
    ClientToMaster,
    WorkerToMaster,
    ToWorker,
    AllOfWorker,
    AllOfMaster,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    /// By its position in the testbed.
    Daemon(usize),
    Pid(u32),
    ClientLink,
    LinksOfWorker(usize),
    LinksOfMaster,
}

struct Outage {
    fault: Fault,
    victim: Victim,
    until: Instant,
}

/// Dropping it mends all that is broken, and raises `is_calm`.
pub(super) struct Storm<'a, 'b> {
    testbed: &'a mut Testbed<'b>,
    is_calm: &'a AtomicBool,
    random: Rng,
    deck: Vec<Fault>,
    outages: Vec<Outage>,
}

impl<'a, 'b> Storm<'a, 'b> {
    pub(super) fn new(testbed: &'a mut Testbed<'b>, seed: u64, is_calm: &'a AtomicBool) -> Self {
        Self { testbed, is_calm, random: Rng::with_seed(seed), deck: Vec::new(), outages: Vec::new() }
    }

    /// Returns once the next fault has hit something.
    pub(super) fn strike(&mut self) {
        if self.deck.is_empty() {
            self.deck = FAULTS.to_vec();
            self.random.shuffle(&mut self.deck);
        }
        let fault = self.deck.pop().unwrap();
        // Half end well within the lease. The others end about when the timers run out, or after that.
        let length = if self.random.bool() { self.random.u64(..600) } else { self.random.u64(1_500..3_500) };
        let due = Instant::now() + Duration::from_millis(self.random.u64(..1_400));
        let choice = self.random.u32(..) as usize;

        let mut victims = Vec::new();
        wait_until(&format!("a chance to {fault:?}"), || {
            self.mend(|outage| outage.until <= Instant::now());
            if due <= Instant::now() && self.outages.len() < MAX_OUTAGES {
                victims = self.victims(fault);
            }
            !victims.is_empty()
        });
        let victim = victims[choice % victims.len()];
        println!("{} {fault:?} {victim:?} for {length}ms", Timestamp::now());
        match (fault, victim) {
            (Fault::Kill(_), Victim::Pid(pid)) => return send_signal(pid, Signal::KILL),
            (Fault::Kill(_), Victim::Daemon(daemon)) => {
                self.testbed.daemons[daemon].assert_is_running();
                self.testbed.daemons[daemon].process.kill();
            }
            (Fault::Cut(link), _) => self.proxies(link, victim).into_iter().for_each(Proxy::cut),
            _ => self.signal(victim, Signal::STOP),
        }
        self.outages.push(Outage { fault, victim, until: Instant::now() + Duration::from_millis(length) });
    }

    fn mend(&mut self, is_over: impl Fn(&Outage) -> bool) {
        let over: Vec<_> = self.outages.extract_if(.., |outage| is_over(outage)).collect();
        for Outage { fault, victim, .. } in over {
            println!("{} mended {victim:?}", Timestamp::now());
            match (fault, victim) {
                (Fault::Kill(_), Victim::Daemon(daemon)) => self.testbed.daemons[daemon].restart(),
                (Fault::Cut(link), _) => self.proxies(link, victim).into_iter().for_each(Proxy::heal),
                _ => self.signal(victim, Signal::CONT),
            }
        }
    }

    /// Those that the fault could hit, and that are not out already.
    fn victims(&self, fault: Fault) -> Vec<Victim> {
        let mut victims = match fault {
            Fault::Cut(Link::ClientToMaster) => vec![Victim::ClientLink],
            Fault::Cut(Link::AllOfMaster) => vec![Victim::LinksOfMaster],
            Fault::Cut(_) => (0..self.testbed.worker_links.len()).map(Victim::LinksOfWorker).collect(),
            Fault::Kill(role) | Fault::Freeze(role) => match role {
                Role::Master => vec![Victim::Daemon(WORKERS)],
                Role::Worker => (0..WORKERS).map(Victim::Daemon).collect(),
                Role::Keeper => self.processes(|name, _| name == "hearth-keeper"),
                Role::Executor => self.processes(|name, _| name == "hearth-executor"),
                Role::Driver => self.processes(|name, _| name == "hearth-driver"),
                Role::Client => {
                    self.processes(|_, line| line.contains(" submit job.toml") && !line.contains("--detach"))
                }
            },
        };
        victims.retain(|victim| self.outages.iter().all(|outage| outage.victim != *victim));
        victims
    }

    fn processes(&self, is_wanted: fn(name: &str, command_line: &str) -> bool) -> Vec<Victim> {
        let name = |pid| fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
        let all = self.testbed.sandbox.processes().into_iter();
        all.filter(|(pid, line)| is_wanted(name(*pid).trim_end(), line)).map(|(pid, _)| Victim::Pid(pid)).collect()
    }

    fn signal(&self, victim: Victim, signal: Signal) {
        match victim {
            Victim::Daemon(daemon) => self.testbed.daemons[daemon].process.signal(signal),
            // Hearth kills what freezes, and the pid may be a stranger's by now.
            Victim::Pid(pid) if self.processes(|_, _| true).contains(&victim) => send_signal(pid, signal),
            _ => {}
        }
    }

    fn proxies(&self, link: Link, victim: Victim) -> Vec<&Proxy> {
        if victim == Victim::LinksOfMaster {
            return self.testbed.master_links().collect();
        }
        let Victim::LinksOfWorker(worker) = victim else { return vec![&self.testbed.client_link] };
        let links = &self.testbed.worker_links[worker];
        match link {
            Link::WorkerToMaster => vec![&links.to_master],
            Link::ToWorker => vec![&links.to_worker],
            _ => vec![&links.to_master, &links.to_worker],
        }
    }
}

impl Drop for Storm<'_, '_> {
    fn drop(&mut self) {
        // The last faults get their full length too.
        while let Some(next) = self.outages.iter().map(|outage| outage.until).min() {
            thread::sleep(next.saturating_duration_since(Instant::now()));
            self.mend(|outage| outage.until <= next);
        }
        self.is_calm.store(true, SeqCst);
    }
}
