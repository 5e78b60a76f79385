//! The way in for Rust programs.

use std::io::{self, Write};
use std::path::Path;
use std::sync::mpsc::{self, SyncSender};
use std::{fmt, thread};

use anyhow::bail;
use hearth_common::home::Home;
use hearth_common::home::config::Config;
use hearth_common::model::application::{self, ApplicationState};
use hearth_common::model::task::OutputStream;
use hearth_common::protocol::call;

use crate::error::Error;
use crate::event::{Event, Outcome, Report, Translator};
use crate::finding::{Master, no_master};
use crate::job::{Configured, Job, Layer};
use crate::link::Link;
use crate::run::{self, Console, Interrupt, Observer, Update};
use crate::submission;

const MAX_WAITING_UPDATES: usize = 1 << 15;

/// A master to submit to, and the login or the secret that lets us.
///
/// Its methods block. They work on a thread of their own, so they may be called under any async runtime,
/// from where it allows blocking. Jobs take their defaults from the config file and from `HEARTH_SUBMIT_*`
/// variables, as with `hearth submit`.
#[derive(Clone)]
pub struct Cluster {
    inner: run::Cluster,
    defaults: Layer,
}

impl Cluster {
    /// The cluster that the `hearth` command would use: that of `HEARTH_MASTER`, of the config file, the
    /// master that runs from `HEARTH_HOME`, or that of the login there. Nothing is dialled yet.
    pub fn from_env() -> Result<Self, Error> {
        Self::find(Home::from_env(), None).map_err(Error::new)
    }

    /// The master at `hearth://host:port`, with the login or the secret, and the config file in the folder `home`.
    pub fn new(master: &str, home: impl AsRef<Path>) -> Result<Self, Error> {
        Self::find(Home::at(home), Some(master)).map_err(Error::new)
    }

    fn find(home: io::Result<Home>, master: Option<&str>) -> anyhow::Result<Self> {
        let home = home?;
        let config = Config::load(&home)?;
        let Master::At(master) = Master::find(master, &config, &home)?.ok_or_else(|| no_master(&home))? else {
            bail!("only the `hearth` command has an embedded cluster: name a master");
        };
        let defaults = Layer::defaults(&config)?;
        let patience = defaults.settings().application.master_patience.0;
        Ok(Self { inner: submission::cluster_at(master, &home.keys()?, patience), defaults })
    }

    /// Runs a job to its end, with this process as its driver, whatever its `detach` and `master` say.
    ///
    /// What the job prints goes to `output`, and a slow writer slows the job. Its tasks' standard error goes to
    /// this process's. `on_event` should keep up: the driver stops while tens of thousands of events wait, and
    /// a driver that stops for as long as its lease loses the job.
    pub fn run(&self, job: &Job, mut output: impl Write, mut on_event: impl FnMut(Event)) -> Result<Report, Error> {
        let (to_caller, from_driver) = mpsc::sync_channel(MAX_WAITING_UPDATES);
        let mut translator = Translator::default();
        let listen = || {
            for news in from_driver {
                match news {
                    News::Update(update) => translator.events(*update).into_iter().for_each(&mut on_event),
                    News::Over => break,
                    News::Warning(text) => on_event(Event::Notice(text)),
                    News::Printed(bytes, written) => {
                        _ = written.send(output.write_all(&bytes).and_then(|()| output.flush()))
                    }
                }
            }
        };
        let report = self.in_runtime_while(async |link| drive(link, self.configure(job)?, to_caller).await, listen)?;
        Ok(translator.report(report))
    }

    /// Hands a job to the master, as `hearth submit --detach` does, and gives its id.
    pub fn detach(&self, job: &Job) -> Result<String, Error> {
        self.in_runtime(async |link| Ok(submission::detach(link.cluster, &self.configure(job)?).await?.to_string()))
    }

    /// Waits for the end of an application, given its id or its name.
    pub fn wait(&self, app: &str) -> Result<Outcome, Error> {
        self.in_runtime(async |mut link| {
            let view = link.application(app).await?;
            let view = link.wait_for_end(view).await?;
            Ok(match view.state {
                ApplicationState::Finished => Outcome::Finished,
                ApplicationState::Killed => Outcome::Killed,
                _ => Outcome::Failed(view.error.unwrap_or_default()),
            })
        })
    }

    /// Kills an application, given its id or its name. One that has ended stays as it is.
    pub fn kill(&self, app: &str) -> Result<(), Error> {
        let request = call::end(app, application::Outcome::Killed);
        self.in_runtime(async |mut link| Ok(link.call(request).await.map(drop)?))
    }

    fn configure(&self, job: &Job) -> anyhow::Result<Configured> {
        Ok(Configured::new(job.clone(), self.defaults.clone(), &Layer::default())?)
    }

    fn in_runtime<T: Send>(&self, work: impl AsyncFnOnce(Link) -> anyhow::Result<T> + Send) -> Result<T, Error> {
        self.in_runtime_while(work, || ())
    }

    /// Does `work` on a thread with a runtime, and `meanwhile` on this one.
    fn in_runtime_while<T: Send>(
        &self,
        work: impl AsyncFnOnce(Link) -> anyhow::Result<T> + Send,
        meanwhile: impl FnOnce(),
    ) -> Result<T, Error> {
        let ended = thread::scope(|scope| {
            let working = scope.spawn(|| actix_rt::System::new().block_on(work(Link::new(self.inner.clone()))));
            meanwhile();
            working.join()
        });
        ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(Error::new)
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cluster").field(&self.inner.master.url()).finish()
    }
}

/// From the driver's threads to the caller's.
enum News {
    Update(Box<Update>),
    Warning(String),
    Printed(Vec<u8>, SyncSender<io::Result<()>>),
    /// The printer's thread may outlive the run, so the end of the channel cannot stand for this.
    Over,
}

async fn drive(mut link: Link, job: Configured, caller: SyncSender<News>) -> anyhow::Result<run::Report> {
    let mut resolved = submission::resolve(&mut link, &job).await?;
    link.cluster.patience = job.settings.application.master_patience.0;
    let mut warnings = std::mem::take(&mut resolved.warnings);
    let start = submission::prepare(&mut link, resolved, false).await?;
    let (console, interrupt) = (Box::new(CallerConsole(caller.clone())), Interrupt::default());
    let (listener, deserted) = (caller.clone(), interrupt.clone());
    let on_update = Box::new(move |update| {
        let mut news = [News::Update(Box::new(update))].into_iter().chain(warnings.drain(..).map(News::Warning));
        if news.any(|news| listener.send(news).is_err()) {
            deserted.interrupt();
        }
    });
    let report = run::attached(&link.cluster, start, Observer { on_update, console, interrupt }).await;
    _ = caller.send(News::Over);
    Ok(report?)
}

struct CallerConsole(SyncSender<News>);

impl Console for CallerConsole {
    fn write(&mut self, stream: OutputStream, bytes: &[u8]) -> io::Result<()> {
        if stream == OutputStream::Stderr {
            return io::stderr().write_all(bytes);
        }
        let (written, result) = mpsc::sync_channel(1);
        _ = self.0.send(News::Printed(bytes.to_vec(), written));
        result.recv().unwrap_or_else(|_| Err(io::ErrorKind::BrokenPipe.into()))
    }
}
