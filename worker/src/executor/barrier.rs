//! `hearth barrier`: a task asks its executor to say when all the tasks of its stage have got this far.

use std::env;
use std::path::Path;
use std::process::ExitCode;

use hearth_common::model::ids::{AttemptId, StageId};
use hearth_common::protocol::ExecutorHello;
use hearth_common::transport::{Connection, TransportError};

use crate::system::socket;

pub(super) const SOCKET_VARIABLE: &str = "HEARTH_EXECUTOR_SOCKET";
pub(super) const ATTEMPT_VARIABLE: &str = "HEARTH_ATTEMPT_ID";

pub(crate) fn barrier() -> ExitCode {
    let attempt = env::var(ATTEMPT_VARIABLE).ok().and_then(|text| parse_attempt(&text));
    let Some((socket, attempt)) = env::var_os(SOCKET_VARIABLE).zip(attempt) else {
        eprintln!("hearth: `barrier` works only in a task of a step that has `barrier = true`");
        return ExitCode::from(2);
    };
    match wait(socket.as_ref(), attempt) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("hearth: the barrier was not passed, as the executor is out of reach: {error}");
            ExitCode::FAILURE
        }
    }
}

fn wait(socket: &Path, attempt: AttemptId) -> Result<(), TransportError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    runtime.block_on(async {
        let stream = tokio::net::UnixStream::from_std(socket::connect(socket)?)?;
        Connection::over(stream).call(&ExecutorHello::Barrier(attempt)).await
    })
}

fn parse_attempt(text: &str) -> Option<AttemptId> {
    let numbers: Vec<u32> = text.split('-').map(str::parse).collect::<Result<_, _>>().ok()?;
    let [stage, index, attempt] = numbers.try_into().ok()?;
    Some(AttemptId { stage: StageId(stage), index, attempt })
}
