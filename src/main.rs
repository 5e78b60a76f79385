//! The `hearth` binary: picks the subcommand, and wires master, worker and client together.

mod daemon;
mod embedded;
mod job_check;
mod logging;

use std::process::ExitCode;
use std::{env, io};

use clap::{CommandFactory, Parser};
use hearth_common::protocol::Refusal;
use hearth_common::transport::TransportError;

const BAD_USAGE: u8 = 2;
const MASTER_UNREACHABLE: u8 = 3;

/// Shares machines between commands, pipelines, Spark and Dask
#[derive(Parser)]
#[command(name = "hearth", version, max_term_width = 120)]
// Describing every subcommand's flags would take a fifth of a short command's time.
#[command(defer = true)]
#[command(after_help = "Try it, with no daemons:  hearth submit --array 1-4 -- echo task {}")]
enum Command {
    #[command(flatten)]
    Client(Box<hearth_client::cli::Command>),
    /// Run the master, which grants workers' resources to applications
    Master(Box<daemon::Master>),
    /// Run a worker, which offers this machine to a master
    Worker(Box<daemon::Worker>),
    /// Have a worker take up its new binary and settings, while its work runs on
    RestartWorker(daemon::RestartWorker),
    #[command(flatten)]
    UnderWorker(hearth_worker::Command),
    #[command(hide = true)]
    CheckJobText,
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    hearth_common::files::open_files::raise_limit();
    if env::args_os().nth(1).is_some_and(|subcommand| subcommand == "keep") {
        return run_under_worker(Launched::parse().command);
    }
    run().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        let is_remote = error.chain().any(|cause| cause.is::<TransportError>() || cause.is::<Refusal>());
        ExitCode::from(if is_remote { MASTER_UNREACHABLE } else { BAD_USAGE })
    })
}

/// What a worker starts for each executor and detached job. Even a bare list of the other subcommands would leave each
/// keeper with more memory, for as long as it lives.
#[derive(Parser)]
#[command(name = "hearth")]
struct Launched {
    #[command(subcommand)]
    command: hearth_worker::Command,
}

fn run_under_worker(command: hearth_worker::Command) -> ExitCode {
    logging::start_for_command();
    command.run(hearth_client::cli::drive)
}

/// Not inlined, because its stack frame is large and every keeper would keep those pages.
#[inline(never)]
fn run() -> anyhow::Result<ExitCode> {
    match Command::parse() {
        Command::Client(command) => {
            logging::start_for_command();
            return Ok(hearth_client::cli::run(*command, embedded::start, hearth_master::describe_queue_file));
        }
        Command::UnderWorker(command) => return Ok(run_under_worker(command)),
        Command::Master(master) => master.run()?,
        Command::Worker(worker) => worker.run()?,
        Command::RestartWorker(restart) => restart.run()?,
        Command::CheckJobText => job_check::answer()?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "hearth", &mut script);
            // A reader that closes the pipe early, as `head` does, is no error.
            _ = io::copy(&mut script.as_slice(), &mut io::stdout());
        }
    }
    Ok(ExitCode::SUCCESS)
}
