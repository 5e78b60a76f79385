//! YARN's access lists. Hadoop lets in whoever any queue on the way to the root names.

use std::collections::{BTreeMap, BTreeSet};

use hearth_common::model::user::{AccessList, Name};

use super::draft::{self, Draft, Problem, quoted};
use super::xml::Element;
use crate::scheduler::{ROOT_PATH, parent_path};

/// The `<aclSubmitApps>` read so far, by queue, each with its offset.
#[derive(Default)]
pub(super) struct SubmitLists(BTreeMap<String, (usize, AccessList)>);

impl SubmitLists {
    pub(super) fn read(&mut self, path: &str, element: &Element, draft: &mut Draft) -> Result<(), Problem> {
        self.0.insert(path.to_owned(), (element.at, list(element, draft)?));
        Ok(())
    }

    /// In Hearth a queue's list replaces its parent's, so each is given those above it too.
    pub(super) fn finish(self, draft: &mut Draft) {
        for (path, (at, mut list)) in self.0 {
            let stated_above = std::iter::successors(parent_path(&path), |path| parent_path(path))
                .find_map(|above| draft.rules(above).submit.clone());
            if path != ROOT_PATH {
                let inherited = stated_above.unwrap_or_else(AccessList::everybody);
                if inherited.everybody && !list.everybody {
                    let why = "a queue above it admits everybody, as the root does unless its own list is a space";
                    draft.warn(at, format!("<aclSubmitApps> keeps nobody out, as in YARN: {why}"));
                }
                list.extend(&inherited);
            }
            draft.rules(&path).submit = Some(list);
        }
    }
}

/// Where the root has no list, Hadoop's is everybody. Here it is nobody, or each user could read all others' work.
pub(super) fn admins(element: &Element, draft: &mut Draft) -> Result<AccessList, Problem> {
    let list = list(element, draft)?;
    if list.everybody {
        let effect = "lets every user read and kill all that runs in this queue";
        draft.warn(element.at, format!("<{}>*</{0}> {effect}: name users, or remove it", element.name));
    }
    Ok(list)
}

/// `users groups`, each with commas. So a space at the start means groups alone, and is not trimmed.
fn list(element: &Element, draft: &mut Draft) -> Result<AccessList, Problem> {
    let (users, groups) = element.text.split_once(' ').unwrap_or((&element.text, ""));
    if users.trim() == "*" || groups.trim() == "*" {
        return Ok(AccessList::everybody());
    }
    if users.trim_end().ends_with(',') && !groups.trim().is_empty() {
        let why = "what follows the first space is groups, as in YARN, so write users with no space after a comma";
        draft.warn(element.at, format!("in <{}>, {why}", element.name));
    }
    let list =
        AccessList { everybody: false, users: names(users, element, draft), groups: names(groups, element, draft) };
    draft::bounded(list).map_err(|fix| Problem::new(element.at, format!("<{}>: {fix}", element.name)))
}

fn names(text: &str, element: &Element, draft: &mut Draft) -> BTreeSet<Name> {
    let mut names = BTreeSet::new();
    for name in text.split([',', '\n']).map(str::trim).filter(|name| !name.is_empty()) {
        match name.parse() {
            Ok(name) => _ = names.insert(name),
            Err(error) => {
                draft.warn(element.at, format!("{} in <{}> is ignored, as it is {error}", quoted(name), element.name))
            }
        }
    }
    names
}
