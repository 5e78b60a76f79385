//! Submits jobs to Hearth from Rust, and follows them.
//!
//! A [`Job`] has the structure of a job file. Build one from [`Step`]s, or read one with [`Job::load`], and give
//! it to a [`Cluster`]:
//!
//! ```no_run
//! use hearth_client::{Cluster, Event, Job, Outcome, Step};
//!
//! let job = Job::new("wordcount")
//!     .step(Step::shell("words", r"tr -cs A-Za-z '\n'").input(["books/*.txt"]))
//!     .step(Step::shell("counts", "uniq -c").shuffle(["words"]).partitions(4))
//!     .set("retries", "2")?;
//!
//! let report = Cluster::from_env()?.run(&job, std::io::stdout(), |event| {
//!     if let Event::Progress { step, finished, total, .. } = event {
//!         eprintln!("{step}: {finished} of {total}");
//!     }
//! })?;
//! assert_eq!(report.outcome, Outcome::Finished);
//! # Ok::<(), hearth_client::Error>(())
//! ```

#[doc(hidden)]
pub mod cli;
mod cluster;
mod detached;
#[doc(hidden)]
pub mod driver;
mod error;
mod event;
mod finding;
mod http_job;
mod job;
mod link;
#[doc(hidden)]
pub mod plan;
mod revision;
mod run;
mod shell;
mod submission;
mod survey;

pub use cluster::Cluster;
pub use error::{Error, ErrorKind};
pub use event::{Attempt, Event, Outcome, Report};
#[doc(hidden)]
pub use http_job::check_job_file;
#[doc(hidden)]
pub use job::check_text;
pub use job::{Job, Step};
