//! The commands that users type. The `hearth` binary calls [`run`], and lends it what other crates provide.

mod attended;
mod backup;
mod check;
mod context;
mod deferred;
mod embedded;
mod executor_logs;
mod exit;
mod fetch;
mod interactive;
mod kept;
mod logs;
mod masters;
mod narrator;
mod nodes;
mod output;
mod progress;
mod queues;
mod resume;
mod signals;
mod spark_submit;
mod status;
mod steering;
mod submit;
mod summary;
mod task_logs;
mod tasks;
mod usage;
mod users;

use std::process::ExitCode;
use std::sync::Arc;

pub use embedded::{Embedded, Embedder};
use hearth_common::protocol::{DialLocal, DriverAssignment};
pub use queues::QueueReader;

use self::context::Context;
use self::exit::Exit;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Run a command, many copies of one, a job file or a service
    Submit(submit::Submit),
    /// Run one command, or a shell, on a worker with this terminal
    Run(interactive::Run),
    /// Run a Spark program: spark-submit, with the master, the plugin, queues and cluster mode
    SparkSubmit(spark_submit::SparkSubmit),
    /// Show the cluster, or one application
    Status(status::Status),
    /// Say why an application waits, and what would let it run
    Why(status::Why),
    /// List every attempt of an application's tasks
    Tasks(tasks::Tasks),
    /// Print what an application, one of its tasks or one of its executors wrote
    Logs(logs::Logs),
    /// Copy home the files that an application left in Hearth's folders; overwrites nothing
    Fetch(fetch::Fetch),
    /// Wait for applications to end, and exit 0 if all finished well
    Wait(steering::Wait),
    /// Kill applications, or some executors of one
    Kill(steering::Kill),
    /// Give an application a fixed number of executors
    Scale(steering::Scale),
    /// Change an unfinished application's time limit, priority or queue
    Update(steering::Update),
    /// Run what an application did not finish, and what has changed in it
    Resume(resume::Resume),
    /// Give a node no new work, and let its running work finish
    Drain(nodes::Drain),
    /// Give a drained node work again
    Undrain(nodes::Undrain),
    /// Drop a lost or stopped worker from the lists
    Forget(nodes::Forget),
    /// List the masters, hand the lead over, or remove one
    Masters(masters::Masters),
    /// Copy the master's state folder while it runs
    Backup(backup::Backup),
    /// Show the live queues, or what a queue file means
    Queues(queues::Queues),
    /// Show who has used how much of the cluster
    Usage(usage::Usage),
    /// Check a job file, and show its stages
    Check(check::Check),
    /// Print a link that logs in to the web page
    Ui(status::Ui),
    /// Add, list and revoke logins
    #[command(subcommand)]
    User(users::User),
    /// Put a login into this HEARTH_HOME
    Login(users::LogIn),
    /// Say who the master takes you to be
    Whoami(users::WhoAmI),
}

/// Runs a command to its end, and reports any error. It must be called outside of any runtime.
pub fn run(command: Command, embed: Embedder, read_queues: QueueReader) -> ExitCode {
    let context = || Context::new(embed);
    let running = async {
        match command {
            Command::Submit(submit) => submit.run(&context()?).await,
            Command::Run(run) => run.run(&context()?).await,
            Command::SparkSubmit(submit) => submit.run(&context()?).await,
            Command::Status(status) => status.run(&context()?).await,
            Command::Why(why) => why.run(&context()?).await,
            Command::Tasks(tasks) => tasks.run(&context()?).await,
            Command::Logs(logs) => logs.run(&context()?).await,
            Command::Fetch(fetch) => fetch.run(&context()?).await,
            Command::Wait(wait) => wait.run(&context()?).await,
            Command::Kill(kill) => kill.run(&context()?).await,
            Command::Scale(scale) => scale.run(&context()?).await,
            Command::Update(update) => update.run(&context()?).await,
            Command::Resume(resume) => resume.run(&context()?).await,
            Command::Drain(drain) => drain.run(&context()?).await,
            Command::Undrain(undrain) => undrain.run(&context()?).await,
            Command::Forget(forget) => forget.run(&context()?).await,
            Command::Masters(masters) => masters.run(&context()?).await,
            Command::Backup(backup) => backup.run(&context()?).await,
            Command::Queues(queues) => queues.run(&context()?, read_queues).await,
            Command::Usage(usage) => usage.run(&context()?).await,
            Command::Check(check) => check.run(&context()?).await,
            Command::Ui(ui) => ui.run(&context()?).await,
            Command::User(user) => user.run(&context()?).await,
            Command::Login(login) => login.run(&context()?),
            Command::Whoami(whoami) => whoami.run(&context()?).await,
        }
    };
    // Boxed, since it is large, and each copy on the way to the runtime would touch new pages of the stack.
    to_the_end(Box::pin(running)).into()
}

/// Is the driver of a detached application, in a process that a worker has started for it. Gives the exit status. The
/// process can then drive another.
pub fn drive(assignment: DriverAssignment, dial_local: DialLocal) -> u8 {
    to_the_end(async { crate::detached::drive(assignment, dial_local).await.map(|()| Exit::Success) }).code()
}

fn to_the_end(running: impl Future<Output = anyhow::Result<Exit>>) -> Exit {
    let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => Arc::new(runtime),
        Err(error) => return Exit::report(error.into()),
    };
    let exit = actix_rt::System::with_tokio_rt(|| runtime.clone()).block_on(running).unwrap_or_else(Exit::report);
    // Dropping it would wait for a write to a reader that has stalled.
    Arc::into_inner(runtime).expect("the system is gone").shutdown_background();
    exit
}
