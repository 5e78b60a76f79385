//! Checks that output folders can be written without losing anything.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use hearth_common::files::output_folder::{SUCCESS, is_part};
use hearth_common::model::application::WorkingDirectory;
use hearth_common::text::OsText;

use super::inputs::input_files;
use super::mistake::{Mistake, Mistakes, Place};
use crate::driver::output_folders;
use crate::plan::{Plan, Source};
use crate::run::folder;

/// `places` has, for each step of the plan, where its `output` was written.
pub(super) fn check(plan: &Plan, places: &[Place], mistakes: &mut Mistakes) {
    let (written, mut writers) = (BTreeSet::from_iter(output_folders(plan)), BTreeMap::new());
    let replaces = |folder: &Path| plan.overwrite || folder::is_output_of(folder, &plan.descent.predecessors);
    for (step, place) in plan.steps.iter().zip(places) {
        let Some(folder) = step.output.as_ref().filter(|it| written.contains(it)).map(OsText::as_path) else {
            continue;
        };
        mistakes.keep(check_folder(folder, replaces(folder)).map_err(|mistake| mistake.at(place)));
        let is_partial =
            plan.only.as_ref().is_some_and(|only| only.partitions.is_some() && plan.steps[only.step].name == step.name);
        if is_partial && replaces(folder) && folder.join(SUCCESS).exists() {
            let problem = format!("some partitions cannot replace the whole output in {}", folder.display());
            mistakes.add(Mistake::new(problem).fix("write them elsewhere with --output, or run them all").at(place));
        }
        if let Some((other, _)) = writers.insert(real_path(folder), (&step.name, place)) {
            let problem = format!("steps `{other}` and `{}` both write to {}", step.name, folder.display());
            mistakes.add(Mistake::new(problem).fix("give each a folder of its own").at(place));
        }
    }
    for (folder, (inner, place)) in &writers {
        if let Some((outer, _)) = folder.ancestors().skip(1).find_map(|above| writers.get(above)) {
            let problem = format!("step `{inner}` writes inside the output of step `{outer}`");
            mistakes.add(Mistake::new(problem).fix("give each a folder of its own").at(place));
        }
    }
    for (folder, (_, place)) in writers.iter().filter(|(folder, _)| replaces(folder)) {
        if let Some(input) = endangered_input(plan, folder) {
            let problem = format!("overwriting this output would put the input {} at risk", input.display());
            return mistakes.add(Mistake::new(problem).fix("write to another folder").at(place));
        }
    }
}

/// A file that the job reads, and that replacing the output in `folder` could destroy.
fn endangered_input<'a>(plan: &'a Plan, folder: &Path) -> Option<&'a Path> {
    let part_size = |path: &Path| Some(folder.join(path.file_name().filter(|_| is_part(path))?).metadata().ok()?.len());
    let job_folder = match &plan.cwd {
        WorkingDirectory::Preferred(path) | WorkingDirectory::Required(path) => path.as_path(),
        WorkingDirectory::Executor | WorkingDirectory::Files => Path::new("/"),
    };
    // An item names the folder, a part by its path, or a part by a name that a command would complete.
    let names_part = |item: &&Path| {
        let path = job_folder.join(item);
        let is_folder = item.file_name() == folder.file_name() && real_path(&path) == folder;
        is_folder || (part_size(item).is_some() && (!path.exists() || real_path(&path).starts_with(folder)))
    };
    plan.steps.iter().find_map(|step| match &step.source {
        Source::Files(_) => {
            input_files(step).map(|file| file.path.as_path()).find(|path| real_path(path).starts_with(folder))
        }
        // Only workers know where their data folders are, so a part of the same name and size counts as that file.
        Source::Data(splits) => splits
            .iter()
            .find(|split| part_size(split.path.as_path()) == Some(split.size))
            .map(|split| split.path.as_path()),
        Source::Items(items) => items.texts().map(OsText::as_path).find(names_part),
        Source::AfterEach(_) | Source::Nothing | Source::From(_) | Source::Shuffle { .. } => None,
    })
}

fn check_folder(folder: &Path, overwrite: bool) -> Result<(), Mistake> {
    let entries = match fs::read_dir(folder) {
        Ok(entries) => entries.flatten().map(|entry| entry.path()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Err(error) => return Err(Mistake::new(format!("cannot write output into {}: {error}", folder.display()))),
    };
    for entry in entries.filter(|_| !overwrite) {
        if let Some(app) = folder::live_writer(&entry) {
            return Err(Mistake::new(format!("{app} is writing to the output folder {}", folder.display()))
                .fix("wait for it or kill it, or choose another folder"));
        }
        if !folder::is_bookkeeping(&entry) {
            return Err(Mistake::new(format!("the output folder {} is not empty", folder.display()))
                .fix("choose another, or pass --overwrite to replace the output in it"));
        }
    }
    Ok(())
}

/// With links followed, as far as the path exists.
fn real_path(path: &Path) -> PathBuf {
    let real = path.ancestors().find_map(|above| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?)));
    real.unwrap_or_else(|| path.to_owned())
}
