//! Each test gives the text of a job, perhaps flags and files, and looks at the plan or at what the user is told.

mod mistakes;
mod plans;
mod properties;

use std::fs;

use clap::{Args, Command, FromArgMatches};
use tempfile::TempDir;

use super::*;
use crate::plan::Plan;
use crate::run::Work;

/// A job's folder.
struct Folder(TempDir);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for (name, contents) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, contents).unwrap();
        }
        Self(folder)
    }

    fn resolve(&self, text: &str, flags: &[&str], data: &DataListing) -> Result<Resolved, String> {
        let resolved = Job::from_text("job.toml", text)
            .and_then(|job| Configured::new(job.folder(self.0.path()), Layer::default(), &typed(flags)))
            .and_then(|job| resolve(&job, data));
        resolved.map_err(|error| error.render(false).replace(self.0.path().to_str().unwrap(), "/job"))
    }

    #[track_caller]
    fn plan(&self, text: &str, flags: &[&str]) -> Plan {
        plan_of(self.resolve(text, flags, &DataListing::new()).unwrap_or_else(|mistakes| panic!("{mistakes}")))
    }

    #[track_caller]
    fn mistakes(&self, text: &str, flags: &[&str]) -> String {
        self.resolve(text, flags, &DataListing::new()).err().unwrap_or_else(|| panic!("accepted: {text}"))
    }
}

fn plan_of(resolved: Resolved) -> Plan {
    let Work::Tasks(plan) = resolved.work else { panic!("it is a service") };
    *plan
}

fn typed(flags: &[&str]) -> Layer {
    let command = Layer::augment_args(Command::new("submit").no_binary_name(true));
    Layer::from_arg_matches(&command.try_get_matches_from(flags).unwrap()).unwrap()
}
