//! Ctrl-C and TERM. They are heard on a thread of their own, so that they work during a blocked read or write.

use std::sync::{Arc, Mutex, PoisonError};
use std::{io, process, thread};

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
        let (mut interrupt, mut terminate) = {
            let _inside = runtime.enter();
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
        };
        let this = Self::default();
        let signals = this.clone();
        let listening = async move {
            loop {
                tokio::select! {
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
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
