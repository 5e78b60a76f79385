//! A job before its planning, in the form in which it travels to a worker.

use std::path::Path;

use hearth_common::model::environment::Environment;
use hearth_common::protocol::{JobFile, Submitter};

use super::configured::Configured;
use super::definition::Job;
use super::layer::Layer;
use super::mistake::JobError;
use super::origin::Origin;
use super::step::Source;

impl Configured {
    /// The job takes nothing from this process: no defaults, variables, standard input or current folder.
    pub(crate) fn from_job_file(JobFile { text, folder, flags, submitter }: &JobFile) -> Result<Self, JobError> {
        let (job, flags, folder) = (Job::from_text("the job", text)?, Layer::from_texts(flags)?, folder.clone());
        let Some(submitter) = submitter else {
            return Self::new(job.with_origin(Origin::Caller { folder }), Layer::default(), &flags);
        };
        let base = submitter.folder.as_path();
        let defaults = Layer::from_texts(&submitter.defaults)?.with_paths_from(base);
        let origin = Origin::Deferred { folder, submitter: submitter.clone().into() };
        Self::new(job.with_origin(origin), defaults, &flags.with_paths_from(base))
    }

    /// For a job that [`is_from_file`](Self::is_from_file), with the layers that it was configured from.
    pub(crate) fn to_job_file(&self, defaults: &Layer, flags: &Layer) -> Result<JobFile, JobError> {
        let Self { job, settings, .. } = self;
        let of_steps = job.steps.iter().flat_map(|step| &step.env).map(|variable| &variable.value);
        let (mut named, surroundings) =
            (Environment::default(), job.origin.surroundings(settings.surroundings.export_env)?);
        for variable in settings.surroundings.env.iter().chain(of_steps).filter(|variable| variable.value.is_none()) {
            named.0.insert(variable.name.clone(), job.origin.value_of(variable)?);
        }
        // The planner does not learn the file's name.
        let defaults = Layer::from_texts(&[("name".to_owned(), job.name.as_str().into())])?.under(defaults);
        let here = Origin::User { folder: Default::default() }.locate(Path::new("."))?;
        Ok(JobFile {
            text: job.document.iter().map(|document| document.text.as_str()).collect(),
            folder: job.origin.folder()?,
            flags: flags.to_texts(),
            submitter: Some(Submitter { folder: here.into(), defaults: defaults.to_texts(), surroundings, named }),
        })
    }

    pub(crate) fn is_from_file(&self) -> bool {
        self.job.document.is_some()
    }

    /// Whether its plan depends on which files there are, and on their sizes.
    pub(crate) fn has_input_files(&self) -> bool {
        self.job.steps.iter().any(|step| matches!(step.source, Source::Input(_)))
    }
}
