//! Grids: axes, and one item for each combination of their values.

use std::collections::HashSet;

use hearth_common::model::item::{MAX_NAME_BYTES, field_name};
use hearth_common::text::OsText;

use super::values::{self, MAX_TASKS, too_many_tasks};
use crate::plan::{Axis, Items};

/// `lr=0.1,0.01`, or `seed=1-3`.
pub(super) fn axis(text: &str) -> Result<Axis, String> {
    let fix = "write a name and its values, as in lr=0.1,0.01 or seed=1-3";
    let (name, values) = text.split_once('=').ok_or(fix)?;
    Ok(Axis { name: field_name(name), values: axis_values(values)? })
}

/// Ranges of whole numbers, or else values as they are typed, with commas between.
pub(super) fn axis_values(text: &str) -> Result<Items, String> {
    let is_number = |text: &str| !text.trim().is_empty() && text.trim().bytes().all(|byte| byte.is_ascii_digit());
    let is_range = |text: &str| {
        let (bounds, stride) = text.split_once(':').unwrap_or((text, "1"));
        bounds.split_once('-').is_some_and(|(first, last)| [first, last, stride].into_iter().all(is_number))
    };
    let parts = || text.split(',').map(str::trim);
    if parts().any(is_range) {
        let as_list = |cause| format!("{cause}; a job file's list takes values as they are");
        values::numbers(text).map(|numbers| Items::Numbers(numbers.0)).map_err(as_list)
    } else if parts().any(str::is_empty) {
        Err(format!("{text:?} has an empty value"))
    } else {
        Ok(Items::List(parts().map(OsText::from).collect()))
    }
}

pub(super) fn check(axes: &[Axis]) -> Result<(), String> {
    let (mut names, mut combinations) = (HashSet::new(), 1u64);
    for Axis { name, values } in axes {
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(format!("name each axis with 1 to {MAX_NAME_BYTES} ASCII letters or digits"));
        }
        if !names.insert(name) {
            return Err(format!("two axes are named `{name}`: give all its values at once"));
        }
        combinations = combinations.saturating_mul(values.count().into());
    }
    match combinations {
        _ if axes.is_empty() => Err("give it an axis, as in { seed = \"1-3\" }".to_owned()),
        count if count > MAX_TASKS.into() => Err(too_many_tasks()),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn items(axes: &[&str]) -> Result<Vec<String>, String> {
        let axes = axes.iter().map(|text| axis(text)).collect::<Result<Vec<_>, _>>()?;
        check(&axes)?;
        let grid = Items::Grid(axes);
        Ok((0..).map_while(|index| grid.get(index)).map(|item| item.to_string()).collect())
    }

    #[test]
    fn every_combination_keeps_its_values_as_typed() {
        let expected = ["lr=0.10,seed=09", "lr=0.10,seed=10", "lr=1e-3,seed=09", "lr=1e-3,seed=10"];
        assert_eq!(items(&["LR=0.10, 1e-3", "seed=09-10"]).unwrap(), expected);
        assert_eq!(items(&["day=2024-01-02,-1,007"]).unwrap(), ["day=2024-01-02", "day=-1", "day=007"]);
    }

    #[test]
    fn a_grid_that_is_not_meant_is_refused() {
        for (axes, cause) in [
            (&["1-3"][..], "write a name"),
            (&["=1"], "name each axis"),
            (&["a=1,"], "empty value"),
            (&["a=3-1"], "runs backwards"),
            (&["a=1", "A=2"], "two axes are named `a`"),
            (&["a=1-9999", "b=1-9999"], "limit"),
        ] {
            assert!(items(axes).unwrap_err().contains(cause), "{axes:?}");
        }
    }
}
