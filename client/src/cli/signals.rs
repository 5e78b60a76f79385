//! Ctrl-C, TERM and a closed terminal. They are heard on a thread of their own, so that they work during a blocked
//! read or write.

use std::sync::{Arc, Mutex, PoisonError};
use std::{fs, io, process, thread};

use tokio::signal::unix::{SignalKind, signal};

use super::exit::Exit;
use crate::run::Interrupt;

#[derive(Clone, Default)]
pub(super) struct Signals(Arc<Mutex<Reaction>>);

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
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let (mut interrupt, mut terminate, mut hangup) = {
            let _inside = runtime.enter();
            let hangup = hears_hangups().then(|| signal(SignalKind::hangup())).transpose()?;
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, hangup)
        };
        let this = Self::default();
        let signals = this.clone();
        let listening = async move {
            loop {
                tokio::select! {
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
                    // Only one counts, since both the terminal and its shell may send it.
                    Some(()) = async { hangup.as_mut()?.recv().await } => hangup = None,
                }
                match std::mem::replace(&mut *signals.reaction(), Reaction::Ending) {
                    Reaction::EndRun(run) => run.interrupt(),
                    Reaction::Exit | Reaction::Ending => process::exit(Exit::Interrupted as i32),
                }
            }
        };
        thread::Builder::new().name("signals".into()).spawn(move || runtime.block_on(listening))?;
        Ok(this)
    }

    /// From now on, the first signal ends a run instead of the process.
    pub(super) fn end_run_with(&self, interrupt: Interrupt) {
        *self.reaction() = Reaction::EndRun(interrupt);
    }

    /// Goes back to exiting at once, and says whether a signal ended the run.
    pub(super) fn run_ended(&self) -> bool {
        matches!(std::mem::take(&mut *self.reaction()), Reaction::Ending)
    }

    fn reaction(&self) -> std::sync::MutexGuard<'_, Reaction> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// False under `nohup`, which a handler would undo.
fn hears_hangups() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u128::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & (1 << (SignalKind::hangup().as_raw_value() - 1)) == 0)
}
