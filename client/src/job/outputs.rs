//! Checks that output folders can be written without losing anything.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use hearth_common::text::OsText;

use super::inputs::input_files;
use super::mistake::{Mistake, Mistakes, Place};
use crate::driver::output_folders;
use crate::plan::Plan;

/// `places` has, for each step of the plan, where its `output` was written.
pub(super) fn check(plan: &Plan, places: &[Place], mistakes: &mut Mistakes) {
    let (written, mut writers) = (BTreeSet::from_iter(output_folders(plan)), BTreeMap::new());
    for (step, place) in plan.steps.iter().zip(places) {
        let Some(folder) = step.output.as_ref().filter(|it| written.contains(it)).map(OsText::as_path) else {
            continue;
        };
        mistakes.keep(check_folder(folder, plan.overwrite).map_err(|mistake| mistake.at(place)));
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
    if plan.overwrite && !writers.is_empty() {
        for input in plan.steps.iter().flat_map(input_files).map(|file| file.path.as_path()) {
            if let Some((_, place)) = real_path(input).ancestors().find_map(|above| writers.get(above)) {
                let problem = format!("overwriting this output would put the input {} at risk", input.display());
                return mistakes.add(Mistake::new(problem).fix("write to another folder").at(place));
            }
        }
    }
}

fn check_folder(folder: &Path, overwrite: bool) -> Result<(), Mistake> {
    match fs::read_dir(folder).map(|mut entries| entries.next().is_none()) {
        Ok(is_empty) if is_empty || overwrite => Ok(()),
        Ok(_) => Err(Mistake::new(format!("the output folder {} is not empty", folder.display()))
            .fix("choose another, or pass --overwrite to replace the output in it")),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(Mistake::new(format!("cannot write output into {}: {error}", folder.display()))),
    }
}

/// With links followed, as far as the path exists.
fn real_path(path: &Path) -> PathBuf {
    let real = path.ancestors().find_map(|above| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?)));
    real.unwrap_or_else(|| path.to_owned())
}
