//! The `hearth` binary: picks the subcommand, and wires master, worker and client together.

mod daemon;
mod embedded;
mod logging;
mod settings;

use std::process::ExitCode;
use std::{env, io};

use clap::{CommandFactory, FromArgMatches, Parser};
use hearth_common::home::Home;
use hearth_common::protocol::Refusal;
use hearth_common::transport::TransportError;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const BAD_USAGE: u8 = 2;
const MASTER_UNREACHABLE: u8 = 3;

/// Shares machines between commands, pipelines, Spark and Dask
#[derive(Parser)]
#[command(name = "hearth", version, max_term_width = 120)]
#[command(after_help = "Try it, with no daemons:  hearth submit --array 1-4 -- echo task {}")]
enum Command {
    #[command(flatten)]
    Client(Box<hearth_client::cli::Command>),
    /// Run the master, which grants workers' resources to applications
    Master(Box<daemon::Master>),
    /// Run a worker, which offers this machine to a master
    Worker(Box<daemon::Worker>),
    #[command(flatten)]
    UnderWorker(hearth_worker::Command),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        let is_remote = error.chain().any(|cause| cause.is::<TransportError>() || cause.is::<Refusal>());
        ExitCode::from(if is_remote { MASTER_UNREACHABLE } else { BAD_USAGE })
    })
}

fn run() -> anyhow::Result<ExitCode> {
    let mut parser = Command::command();
    if let Some(name @ ("master" | "worker")) = env::args_os().nth(1).as_ref().and_then(|name| name.to_str()) {
        let daemon = parser.find_subcommand_mut(name).expect("both daemons are subcommands");
        *daemon = settings::layer(daemon.clone(), &Home::from_env()?)?;
    }
    let command = Command::from_arg_matches(&parser.get_matches())?;
    raise_open_file_limit();
    match command {
        Command::Client(command) => {
            logging::start_for_command();
            return Ok(hearth_client::cli::run(*command, embedded::start, hearth_master::describe_queue_file));
        }
        Command::UnderWorker(command) => {
            logging::start_for_command();
            return Ok(command.run());
        }
        Command::Master(master) => master.run()?,
        Command::Worker(worker) => worker.run()?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "hearth", &mut script);
            // A closed pipe ends it quietly.
            _ = io::copy(&mut script.as_slice(), &mut io::stdout());
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// A master has a connection for each worker, and a driver one for each executor: more than the usual 1,024.
fn raise_open_file_limit() {
    const ENOUGH: u64 = 65_536;
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.map_or(ENOUGH, |maximum| maximum.min(ENOUGH));
    if limit.current.is_some_and(|current| current < wanted) {
        _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
    }
}
