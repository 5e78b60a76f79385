//! The tasks that `resume` kept, whose output and files are with the application that ran them.

use hearth_common::text::count;
use hearth_common::view::StageView;

use super::output;

pub(super) fn count_kept<'a>(stages: impl IntoIterator<Item = &'a StageView>) -> u64 {
    stages.into_iter().filter_map(|stage| stage.kept.as_ref()).map(|kept| u64::from(kept.count)).sum()
}

pub(super) fn tell_of_kept<'a>(stages: impl IntoIterator<Item = &'a StageView> + Clone, command: &str) {
    if let Some(kept) = stages.clone().into_iter().find_map(|stage| stage.kept.as_ref()) {
        let tasks = count(count_kept(stages), "task");
        output::notice(&format!("it kept {tasks} of an earlier application: see `hearth {command} {}`", kept.from));
    }
}
