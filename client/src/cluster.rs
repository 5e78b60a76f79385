//! The way in for Rust programs.

use std::cell::RefCell;
use std::io::{self, Write};
use std::path::Path;
use std::rc::Rc;
use std::{fmt, thread};

use anyhow::bail;
use hearth_common::application::{self, ApplicationState};
use hearth_common::config::Config;
use hearth_common::home::Home;
use hearth_common::protocol::{Answer, Request};
use hearth_common::task::OutputStream;

use crate::error::Error;
use crate::event::{Event, Outcome, Report, Translator};
use crate::finding::{Master, no_master};
use crate::job::{Configured, Job, Layer};
use crate::link::{Link, ask};
use crate::run::{self, Console, Interrupt, Observer};
use crate::submission;

/// A master to submit to, and the secret that lets us.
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
    /// The cluster that the `hearth` command would use: that of `HEARTH_MASTER`, of the config file, or the
    /// master that runs from `HEARTH_HOME`. Nothing is dialled yet.
    pub fn from_env() -> Result<Self, Error> {
        Self::find(Home::from_env(), None).map_err(Error::new)
    }

    /// The master at `hearth://host:port`, with the secret and the config file in the folder `home`.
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
        Ok(Self { inner: submission::cluster_at(master, &home, patience)?, defaults })
    }

    /// Runs a job to its end, with this process as its driver.
    ///
    /// What the job prints goes to `output`, and a slow writer slows the job. Its tasks' standard error goes to
    /// this process's. `on_event` must return quickly: the driver waits for it, and a driver that is silent for
    /// a lease loses its job.
    pub fn run(
        &self,
        job: &Job,
        output: impl Write + Send + 'static,
        mut on_event: impl FnMut(Event) + Send + 'static,
    ) -> Result<Report, Error> {
        self.in_runtime(async |mut link| {
            let job = self.configure(job)?;
            let mut resolved = submission::resolve(&mut link, &job).await?;
            link.cluster.patience = job.settings.application.master_patience.0;
            let mut warnings = std::mem::take(&mut resolved.warnings);
            let start = submission::prepare(&mut link, resolved, false).await?;
            let translator = Rc::new(RefCell::new(Translator::default()));
            let translating = translator.clone();
            let on_update = Box::new(move |update| {
                let events = translating.borrow_mut().events(update);
                events.into_iter().chain(warnings.drain(..).map(Event::Notice)).for_each(&mut on_event);
            });
            let observer = Observer { on_update, console: Box::new(Writer(output)), interrupt: Interrupt::default() };
            let report = run::attached(&link.cluster, start, observer).await?;
            Ok(translator.borrow().report(report))
        })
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
        let request = Request::End { app: app.to_owned(), outcome: application::Outcome::Killed };
        self.in_runtime(async |mut link| Ok(ask!(link, request, Answer::Application(_) => ())?))
    }

    fn configure(&self, job: &Job) -> anyhow::Result<Configured> {
        Ok(Configured::new(job.clone(), self.defaults.clone(), &Layer::default())?)
    }

    fn in_runtime<T: Send>(&self, work: impl AsyncFnOnce(Link) -> anyhow::Result<T> + Send) -> Result<T, Error> {
        let running = || actix_rt::System::new().block_on(work(Link::new(self.inner.clone())));
        let ended = thread::scope(|scope| scope.spawn(running).join());
        ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(Error::new)
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cluster").field(&self.inner.master.url()).finish()
    }
}

struct Writer<W>(W);

impl<W: Write + Send> Console for Writer<W> {
    fn write(&mut self, stream: OutputStream, bytes: &[u8]) -> io::Result<()> {
        match stream {
            OutputStream::Stdout => self.0.write_all(bytes).and_then(|()| self.0.flush()),
            OutputStream::Stderr => io::stderr().write_all(bytes),
        }
    }
}
