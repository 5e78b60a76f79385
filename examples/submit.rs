//! Builds a job in Rust, submits it, and follows its events.
//!
//! Start a master and a worker, then: `cargo run --example submit`

use std::io;
use std::process::ExitCode;

use hearth_client::{Cluster, Error, Event, Job, Outcome, Step};

pub(crate) fn main() -> ExitCode {
    match sum_squares() {
        Ok(Outcome::Finished) => return ExitCode::SUCCESS,
        Ok(outcome) => eprintln!("the job did not finish: {outcome:?}"),
        Err(error) => eprintln!("error: {error}"),
    }
    ExitCode::FAILURE
}

fn sum_squares() -> Result<Outcome, Error> {
    let numbers = (1..=10).map(|number| number.to_string());
    let job = Job::new("squares")
        .step(Step::shell("square", "echo $((HEARTH_ITEM * HEARTH_ITEM))").each(numbers))
        .step(Step::command("sum", ["awk", "{ sum += $1 } END { print sum }"]).shuffle(["square"]).partitions(1))
        .set("retries", "1")?;

    let report = Cluster::from_env()?.run(&job, io::stdout(), |event| match event {
        Event::Submitted { id, .. } => eprintln!("submitted {id}"),
        Event::AttemptEnded(attempt) => eprintln!("{}:{} ended on {}", attempt.step, attempt.index, attempt.node),
        Event::Notice(text) => eprintln!("{text}"),
        _ => {}
    })?;
    Ok(report.outcome)
}
