//! Ctrl-C, TERM and a closed terminal. They work during a blocked read or write too.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fs, io, process, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::{flag, iterator};
use tokio::sync::mpsc;

use super::exit::Exit;
use crate::run::Interrupt;

pub(super) struct Signals {
    heard: Vec<c_int>,
    /// Until there is a run to end, the handler itself exits, so most commands need no thread for this.
    exits_in_handler: Arc<AtomicBool>,
    reaction: Arc<Mutex<Reaction>>,
    ctrl_c: Arc<Mutex<Option<mpsc::UnboundedSender<()>>>>,
}

#[derive(Default)]
enum Reaction {
    #[default]
    Exit,
    EndRun(Interrupt),
    /// A run is being ended. Another signal does not wait for that.
    Ending,
}

impl Signals {
    pub(super) fn listen() -> io::Result<Self> {
        let heard = Vec::from_iter([SIGINT, SIGTERM].into_iter().chain(hears_hangups().then_some(SIGHUP)));
        let exits_in_handler = Arc::new(AtomicBool::new(true));
        for signal in &heard {
            flag::register_conditional_shutdown(*signal, Exit::Interrupted.code().into(), exits_in_handler.clone())?;
        }
        Ok(Self { heard, exits_in_handler, reaction: Arc::default(), ctrl_c: Arc::default() })
    }

    /// From now on, the first signal ends a run instead of the process. Call it once.
    pub(super) fn end_run_with(&self, interrupt: Interrupt) -> io::Result<()> {
        *lock(&self.reaction) = Reaction::EndRun(interrupt);
        let (mut signals, reaction) = (iterator::Signals::new(&self.heard)?, self.reaction.clone());
        let ctrl_c = self.ctrl_c.clone();
        thread::Builder::new().name("signals".into()).spawn(move || {
            let mut had_hangup = false;
            for signal in signals.forever() {
                // Only one counts, since both the terminal and its shell may send it.
                if signal == SIGHUP && std::mem::replace(&mut had_hangup, true) {
                    continue;
                }
                if signal == SIGINT && lock(&ctrl_c).as_ref().is_some_and(|taker| taker.send(()).is_ok()) {
                    continue;
                }
                match std::mem::replace(&mut *lock(&reaction), Reaction::Ending) {
                    Reaction::EndRun(run) => run.interrupt(),
                    Reaction::Exit | Reaction::Ending => process::exit(Exit::Interrupted.code().into()),
                }
            }
        })?;
        self.exits_in_handler.store(false, Ordering::SeqCst);
        Ok(())
    }

    /// During a run: Ctrl-C goes here instead of ending it, until the receiver is dropped.
    pub(super) fn take_ctrl_c(&self) -> mpsc::UnboundedReceiver<()> {
        let (sender, receiver) = mpsc::unbounded_channel();
        *lock(&self.ctrl_c) = Some(sender);
        receiver
    }

    /// Goes back to exiting at once, and says whether a signal ended the run.
    pub(super) fn run_ended(&self) -> bool {
        matches!(std::mem::take(&mut *lock(&self.reaction)), Reaction::Ending)
    }
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

/// False under `nohup`, which a handler would undo.
fn hears_hangups() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u128::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & (1 << (SIGHUP - 1)) == 0)
}
