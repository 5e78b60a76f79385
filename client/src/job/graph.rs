//! Checks steps on their own and against each other, and puts them in an order that can run.

use std::collections::HashMap;

use hearth_common::files::split::Record;
use hearth_common::model::resources::is_resource_name;

use super::mistake::{Mistake, Mistakes, Placed};
use super::step::{Run, Source, Step};
use super::{grid, values};
use crate::plan::Items;

const MAX_STEPS: usize = 100_000;
const MAX_PARTITIONS: u32 = 10_000;
const MAX_NAME_BYTES: usize = 128;

/// The positions of `steps`, each after all that it reads or waits for, and otherwise as they were written.
pub(super) fn order(steps: &[Step], mistakes: &mut Mistakes) -> Vec<usize> {
    if steps.is_empty() {
        mistakes.add(Mistake::new("the job has no steps").fix("add [steps.NAME], with `run = \"COMMAND\"` under it"));
    } else if steps.len() > MAX_STEPS {
        mistakes.add(Mistake::new(format!("the job has more than the limit of {MAX_STEPS} steps")));
        return Vec::new();
    }
    let mut positions = HashMap::new();
    for (position, step) in steps.iter().enumerate() {
        mistakes.keep(check(step).map_err(|mistake| mistake.at(&step.name.place)));
        if positions.insert(step.name.value.as_str(), position).is_some() {
            mistakes.add(Mistake::new(format!("two steps are named `{}`", step.name.value)));
        }
    }
    let mut find = |name: &Placed<String>| {
        let position = positions.get(name.value.as_str()).copied();
        if position.is_none() && !mistakes.is_full() {
            let known = steps.iter().map(|step| step.name.value.as_str());
            let fix = format!("add [steps.{}], or name a step that is there", name.value);
            mistakes.add(Mistake::unknown("step", &name.value, known).fix(fix).at(&name.place));
        }
        Some(Placed { value: position?, place: name.place.clone() })
    };
    let needs: Vec<Vec<_>> =
        steps.iter().map(|step| step.parents().iter().chain(&step.after).filter_map(&mut find).collect()).collect();
    mistakes.keep(sort(steps, &needs)).unwrap_or_default()
}

/// Depth first, with a stack of its own, since a chain of steps can be longer than the call stack allows.
fn sort(steps: &[Step], needs: &[Vec<Placed<usize>>]) -> Result<Vec<usize>, Mistake> {
    #[derive(Clone, Copy, PartialEq)]
    enum Visit {
        NotYet,
        OnPath,
        Done,
    }
    let mut visits = vec![Visit::NotYet; steps.len()];
    let mut sorted = Vec::with_capacity(steps.len());
    for root in 0..steps.len() {
        if visits[root] == Visit::Done {
            continue;
        }
        let mut path = vec![(root, needs[root].iter())];
        while let Some((step, unvisited)) = path.last_mut() {
            visits[*step] = Visit::OnPath;
            match unvisited.find(|needed| visits[needed.value] != Visit::Done) {
                Some(needed) if visits[needed.value] == Visit::OnPath => {
                    let cycle = path.iter().map(|(step, _)| *step).skip_while(|step| *step != needed.value);
                    let names: Vec<_> = cycle.chain([needed.value]).map(|step| &*steps[step].name.value).collect();
                    let mistake = Mistake::new(format!("the steps form a cycle: {}", names.join(" needs ")));
                    return Err(mistake.fix("none of them could start, so remove one of the links").at(&needed.place));
                }
                Some(needed) => path.push((needed.value, needs[needed.value].iter())),
                None => {
                    visits[*step] = Visit::Done;
                    sorted.push(*step);
                    path.pop();
                }
            }
        }
    }
    Ok(sorted)
}

fn check(step: &Step) -> Result<(), Mistake> {
    let name = &step.name.value;
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(|c: char| c == ':' || c.is_control()) {
        let fix = format!("use 1 to {MAX_NAME_BYTES} bytes, with no colon or control character");
        return Err(Mistake::new(format!("{name:?} cannot be the name of a step")).fix(fix));
    }
    [&step.run].into_iter().chain(&step.combine).try_for_each(|run| check_command(name, run))?;
    check_source(step)?;
    if let Some(Placed { value, place }) = &step.shell {
        values::shell(value).map_err(|cause| Mistake::new("bad `shell`").fix(cause).at(place))?;
    }
    if step.cores.as_ref().is_some_and(|cores| cores.value == 0) {
        return Err(Mistake::new(format!("step `{name}` needs at least 1 core")));
    }
    if let Some(resource) = step.resources.keys().find(|resource| !is_resource_name(resource)) {
        return Err(Mistake::new(format!("{resource:?} cannot be the name of a resource")));
    }
    for (resource, amount) in &step.resources {
        values::resource_amount(*amount)
            .map_err(|cause| Mistake::new(format!("bad amount of {resource}")).fix(cause))?;
    }
    step.constraints.check().map_err(|cause| Mistake::new(format!("bad constraints on step `{name}`")).fix(cause))?;
    values::positive(&step.weight.to_string()).map(drop).map_err(|cause| Mistake::new("bad `weight`").fix(cause))
}

fn check_command(step: &str, run: &Placed<Run>) -> Result<(), Mistake> {
    let (is_empty, has_nul) = match &run.value {
        Run::Shell(script) => (script.trim().is_empty(), script.contains('\0')),
        Run::Arguments(arguments) => (
            arguments.first().is_none_or(|program| program.as_bytes().is_empty()),
            arguments.iter().any(|argument| argument.as_bytes().contains(&0)),
        ),
    };
    if is_empty {
        let fix = "give `run` a string for bash, or a list of arguments";
        return Err(Mistake::new(format!("step `{step}` has no command")).fix(fix).at(&run.place));
    }
    if has_nul {
        return Err(Mistake::new(format!("the command of step `{step}` holds a NUL byte")));
    }
    Ok(())
}

fn check_source(step: &Step) -> Result<(), Mistake> {
    let needs = |key: &str, source: &str| {
        Mistake::new(format!("`{key}` applies only to a step with `{source}`"))
            .fix(format!("remove it, or add `{source}`"))
    };
    let is_shuffle = matches!(step.source, Source::Shuffle(_));
    match step {
        Step { source: Source::Input(names) | Source::Shuffle(names), .. } if names.is_empty() => {
            Err(Mistake::new(format!("step `{}` reads an empty list", step.name.value)))
        }
        Step { source: Source::Each(Items::Grid(axes)), .. } if let Err(cause) = grid::check(axes) => {
            Err(Mistake::new("bad `each`").fix(cause))
        }
        Step { partitions: Some(count), .. } if !is_shuffle => Err(needs("partitions", "shuffle").at(&count.place)),
        Step { combine: Some(combine), .. } if !is_shuffle => Err(needs("combine", "shuffle").at(&combine.place)),
        Step { split: Some(split), source, .. } if !matches!(source, Source::Input(_)) => {
            Err(needs("split", "input").at(&split.place))
        }
        Step { unpack: Some(unpack), source, .. } if !matches!(source, Source::Input(_)) => {
            Err(needs("unpack", "input").at(&unpack.place))
        }
        Step { header: Some(header), split: None, .. } => Err(needs("header", "split").at(&header.place)),
        Step { record: Some(record), split: None, .. } => Err(needs("record", "split").at(&record.place)),
        Step { record: Some(record), .. } if let Err(cause) = record.value.to_ascii_lowercase().parse::<Record>() => {
            Err(Mistake::new("bad `record`").fix(cause).at(&record.place))
        }
        Step { split: Some(Placed { value: 0, place }), .. } => Err(Mistake::new("`split` cannot be 0").at(place)),
        Step { partitions: Some(count), .. } if !(1..=MAX_PARTITIONS).contains(&count.value) => {
            Err(Mistake::new(format!("a shuffle has 1 to {MAX_PARTITIONS} partitions")).at(&count.place))
        }
        _ => {
            let mut seen = std::collections::HashSet::new();
            let repeated = step.parents().iter().find(|parent| !seen.insert(&parent.value));
            repeated.map_or(Ok(()), |it| Err(Mistake::new(format!("`{}` is named twice", it.value)).at(&it.place)))
        }
    }
}
