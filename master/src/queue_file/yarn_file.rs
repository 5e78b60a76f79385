//! YARN's `fair-scheduler.xml`. Every element that Hearth does not apply is named in a warning.

use std::collections::BTreeMap;
use std::time::Duration;

use hearth_common::model::resources::ResourceKind;
use hearth_common::model::user::Name;
use hearth_common::text::closest;
use hearth_common::view::Policy;

use super::draft::{self, Draft, Problem, quoted, shortened};
use super::xml::{self, Element};
use super::yarn_access::{self, SubmitLists};
use super::yarn_amounts::{self, YarnAmounts};
use super::{resource_names, yarn_placement};
use crate::scheduler::{Limits, PlacementPolicy, PlacementRule, PreemptAfter, QueueRules, ROOT_PATH};

const QUEUE_SETTINGS: [&str; 13] = [
    "maxAMShare",
    "aclSubmitApps",
    "aclAdministerApps",
    "maxChildResources",
    "minResources",
    "maxResources",
    "maxRunningApps",
    "weight",
    "schedulingPolicy",
    "schedulingMode",
    "minSharePreemptionTimeout",
    "fairSharePreemptionTimeout",
    "allowPreemptionFrom",
];
const GLOBAL_SETTINGS: [&str; 10] = [
    "queueMaxAMShareDefault",
    "user",
    "userMaxAppsDefault",
    "queuePlacementPolicy",
    "defaultQueueSchedulingPolicy",
    "defaultQueueSchedulingMode",
    "queueMaxAppsDefault",
    "queueMaxResourcesDefault",
    "defaultMinSharePreemptionTimeout",
    "defaultFairSharePreemptionTimeout",
];
/// Files say "never" with a huge number of seconds.
const NEVER_SECONDS: f64 = 100.0 * 365.0 * 86_400.0;

/// What holds for the queues that do not say. It may follow them in the file.
#[derive(Default)]
struct Defaults {
    policy: Option<Policy>,
    max_running_apps: Option<u32>,
    max: Limits,
    /// These two are for the root, from which all others inherit.
    preempt_after: PreemptAfter,
    max_driver_share: Option<f64>,
}

struct Reader<'a> {
    draft: &'a mut Draft,
    defaults: Defaults,
    /// The queues marked `type="parent"`.
    parents: Vec<(String, usize)>,
    submit_lists: SubmitLists,
    placement_rules: Option<Vec<PlacementRule>>,
    /// Each queue's `<maxChildResources>`, with its offset.
    child_maximums: BTreeMap<String, (usize, Limits)>,
}

pub(super) fn read(text: &str, draft: &mut Draft) -> Result<(), Problem> {
    let top = &xml::parse(text)?;
    if top.name != "allocations" {
        let found = shortened(&top.name);
        return Err(problem(top, format!("a fair-scheduler.xml starts with <allocations>, and this has <{found}>")));
    }
    let (defaults, parents, submit_lists, placement_rules, child_maximums) = Default::default();
    let mut reader = Reader { draft, defaults, parents, submit_lists, placement_rules, child_maximums };
    for element in &top.children {
        reader.read_global(element)?;
    }
    reader.finish();
    Ok(())
}

impl Reader<'_> {
    fn read_global(&mut self, element: &Element) -> Result<(), Problem> {
        match element.name.as_str() {
            "queue" | "pool" => self.read_queue(None, element)?,
            "defaultQueueSchedulingPolicy" | "defaultQueueSchedulingMode" => {
                self.defaults.policy = Some(value(element, policy)?);
            }
            "user" => self.read_user(element)?,
            "userMaxAppsDefault" => {
                self.draft.rules(ROOT_PATH).per_user.max_running_apps = Some(value(element, whole_number)?);
            }
            "queuePlacementPolicy" => self.placement_rules = Some(yarn_placement::read(element, self.draft)?),
            "queueMaxAMShareDefault" => self.defaults.max_driver_share = Some(value(element, share)?),
            "queueMaxAppsDefault" => self.defaults.max_running_apps = Some(value(element, whole_number)?),
            "queueMaxResourcesDefault" => self.defaults.max = self.maximum(element)?,
            "defaultMinSharePreemptionTimeout" => {
                self.defaults.preempt_after.below_minimum = Some(value(element, seconds)?)
            }
            "defaultFairSharePreemptionTimeout" => {
                self.defaults.preempt_after.below_share = Some(value(element, seconds)?)
            }
            // The older name of that default, which never replaces one that is set.
            "fairSharePreemptionTimeout" => {
                _ = self.defaults.preempt_after.below_share.get_or_insert(value(element, seconds)?)
            }
            other if QUEUE_SETTINGS.contains(&other) => self.ignore(element, "it counts only inside a queue"),
            _ => self.ignore_unapplied(element),
        }
        Ok(())
    }

    /// `parent` is `None` directly under `<allocations>`, where the root may be written out.
    fn read_queue(&mut self, parent: Option<&str>, queue: &Element) -> Result<(), Problem> {
        let unnamed = || problem(queue, "a queue needs a name: write <queue name=\"NAME\">");
        let path = match (parent, queue.attribute("name").ok_or_else(unnamed)?.trim()) {
            (None, name) if name.eq_ignore_ascii_case("root") => ROOT_PATH.to_owned(),
            (_, name) => self.draft.add(parent.unwrap_or(ROOT_PATH), name, queue.at)?,
        };
        if queue.attribute("type") == Some("parent") && path != ROOT_PATH {
            self.parents.push((path.clone(), queue.at));
        }
        for element in &queue.children {
            match element.name.as_str() {
                "queue" | "pool" => self.read_queue(Some(&path), element)?,
                "minResources" | "weight" if path == ROOT_PATH => {
                    self.ignore(element, "the root has the whole cluster")
                }
                "minResources" => self.draft.rules(&path).min = self.amounts(element)?.limits,
                "maxResources" => self.draft.rules(&path).max = self.maximum(element)?,
                "maxRunningApps" => self.draft.rules(&path).max_running_apps = Some(value(element, whole_number)?),
                "maxAMShare" => self.draft.rules(&path).max_driver_share = Some(value(element, share)?),
                "weight" => self.draft.rules(&path).weight = value(element, |text| draft::weight(text.parse().ok()))?,
                "schedulingPolicy" | "schedulingMode" => self.draft.rules(&path).policy = Some(value(element, policy)?),
                "minSharePreemptionTimeout" => {
                    self.draft.rules(&path).preempt_after.below_minimum = Some(value(element, seconds)?)
                }
                "fairSharePreemptionTimeout" => {
                    self.draft.rules(&path).preempt_after.below_share = Some(value(element, seconds)?)
                }
                "aclSubmitApps" => self.submit_lists.read(&path, element, self.draft)?,
                "aclAdministerApps" => self.draft.rules(&path).admin = yarn_access::admins(element, self.draft)?,
                "maxChildResources" => {
                    let max = self.maximum(element)?;
                    self.child_maximums.insert(path.clone(), (element.at, max));
                }
                "allowPreemptionFrom" => self.draft.rules(&path).preemptible &= self.truth(element),
                other if GLOBAL_SETTINGS.contains(&other) => {
                    self.ignore(element, "it counts only directly under <allocations>");
                }
                _ => self.ignore_unapplied(element),
            }
        }
        Ok(())
    }

    fn read_user(&mut self, user: &Element) -> Result<(), Problem> {
        let unnamed = || problem(user, "a user needs a name: write <user name=\"NAME\">");
        let text = user.attribute("name").ok_or_else(unnamed)?.trim();
        let name: Name = match text.parse() {
            Ok(name) => name,
            Err(error) => {
                self.ignore(user, &format!("{} is {error}", quoted(text)));
                return Ok(());
            }
        };
        for element in &user.children {
            match element.name.as_str() {
                "maxRunningApps" => {
                    let most = value(element, whole_number)?;
                    self.draft.rules(ROOT_PATH).per_user.max_running_apps_by_name.insert(name.clone(), most);
                }
                _ => self.ignore(element, "only <maxRunningApps> counts inside a <user>"),
            }
        }
        Ok(())
    }

    /// Hadoop reads any word but `true` as false.
    fn truth(&mut self, element: &Element) -> bool {
        let word = element.text.trim().to_lowercase();
        if word != "true" && word != "false" {
            self.draft.warn(element.at, format!("<{}> is read as false: write true or false", element.name));
        }
        word == "true"
    }

    fn amounts(&mut self, element: &Element) -> Result<YarnAmounts, Problem> {
        let amounts = value(element, yarn_amounts::parse)?;
        if amounts.has_disks {
            self.draft.warn(element.at, "disks are ignored: Hearth does not count them");
        }
        for name in amounts.limits.names() {
            let meant = match resource_names::meant_by(name) {
                Some(ResourceKind::Cores) => "vcores".to_owned(),
                Some(ResourceKind::Memory) => "memory-mb".to_owned(),
                Some(ResourceKind::Named(meant)) if meant != *name => meant,
                _ => continue,
            };
            self.draft.warn(element.at, resource_names::warning(name, &meant));
        }
        Ok(amounts)
    }

    /// No memory closes a queue. No cores does not, since Hadoop's `fair` policy looks at memory alone.
    fn maximum(&mut self, element: &Element) -> Result<Limits, Problem> {
        let YarnAmounts { limits: mut max, of_named, .. } = self.amounts(element)?;
        if let Some(limit) = of_named {
            max.bound_other_named(limit);
        }
        match [ResourceKind::Cores, ResourceKind::Memory].map(|kind| max.0.get(&kind).copied()) {
            [_, Some(memory)] if memory.is_zero() => {
                max.0.insert(ResourceKind::Cores, memory);
            }
            [Some(cores), Some(_)] if cores.is_zero() => {
                max.0.remove(&ResourceKind::Cores);
                self.draft.warn(element.at, "a maximum of 0 vcores beside some memory is read as no limit on cores");
            }
            _ => {}
        }
        Ok(max)
    }

    fn ignore(&mut self, element: &Element, why: &str) {
        self.draft.warn(element.at, format!("<{}> is ignored: {why}", shortened(&element.name)));
    }

    fn ignore_unapplied(&mut self, element: &Element) {
        let why = match element.name.as_str() {
            "aclSubmitReservations" | "aclAdministerReservations" | "aclListReservations" => {
                "Hearth takes no reservations in advance"
            }
            "userMaxJobsDefault" => "it is Hadoop 1's; write <userMaxAppsDefault> directly under <allocations>",

            "maxContainerAllocation" => "Hearth has no limit on the size of a queue's executors",
            reservation if reservation.starts_with("reservation") => "Hearth takes no reservations in advance",
            "minShare" => "it is Spark's, for the pools inside one application; a queue's minimum is <minResources>",
            "minMaps" | "minReduces" => "it is Hadoop 1's; a queue's minimum is <minResources>",
            "maxMaps" | "maxReduces" => "it is Hadoop 1's; a queue's maximum is <maxResources>",
            "maxRunningJobs" => "it is Hadoop 1's; write <maxRunningApps>",
            "poolMaxJobsDefault" => "it is Hadoop 1's; write <queueMaxAppsDefault>",
            "fairSharePreemptionThreshold" | "defaultFairSharePreemptionThreshold" => {
                "the master's --preemption-threshold sets it for all queues"
            }
            other => {
                let meant = closest(other, QUEUE_SETTINGS.into_iter().chain(GLOBAL_SETTINGS));
                let hint = meant.map(|meant| format!(" (the nearest that it has is <{meant}>)")).unwrap_or_default();
                &format!("Hearth has no such setting{hint}")
            }
        };
        self.ignore(element, why);
    }

    fn finish(self) {
        let Self { draft, defaults, parents, submit_lists, placement_rules, child_maximums } = self;
        submit_lists.finish(draft);
        draft.placement = placement_rules.map(|rules| PlacementPolicy {
            rules: yarn_placement::settle(rules, draft),
            defaults: QueueRules {
                policy: defaults.policy,
                max: defaults.max.clone(),
                max_running_apps: defaults.max_running_apps,
                ..QueueRules::default()
            },
            child_maximums: child_maximums.iter().map(|(path, (_, max))| (path.clone(), max.clone())).collect(),
        });
        let makes_queues = draft.placement.as_ref().is_some_and(PlacementPolicy::makes_queues);
        for (at, _) in child_maximums.values().filter(|_| !makes_queues) {
            draft.warn(*at, "<maxChildResources> is ignored: no placement rule makes queues");
        }
        let root = draft.rules(ROOT_PATH);
        root.preempt_after = root.preempt_after.or(defaults.preempt_after);
        root.max_driver_share = root.max_driver_share.or(defaults.max_driver_share);
        for (path, at) in parents {
            draft.rules(&path).is_parent = true;
            if !makes_queues && !draft.has_children(&path) {
                draft.warn(
                    at,
                    format!("queue {path} is closed: it is an empty parent, and no placement rule makes queues"),
                );
            }
        }
        for (_, rules) in draft.all_rules().filter(|(path, _)| *path != ROOT_PATH) {
            rules.max_running_apps = rules.max_running_apps.or(defaults.max_running_apps);
            if rules.max.0.is_empty() {
                rules.max = defaults.max.clone();
            }
        }
        draft.settle_policies(defaults.policy);
    }
}

fn problem(element: &Element, message: impl Into<String>) -> Problem {
    Problem::new(element.at, message)
}

fn value<T>(element: &Element, parse: impl Fn(&str) -> Result<T, String>) -> Result<T, Problem> {
    let text = element.text.trim();
    parse(text).map_err(|fix| problem(element, format!("<{}> cannot be {}: {fix}", element.name, quoted(text))))
}

/// A policy's name, or that of its Java class.
fn policy(text: &str) -> Result<Policy, String> {
    match text.rsplit('.').next().unwrap_or(text).to_lowercase().as_str() {
        "fair" | "fairsharepolicy" => Ok(Policy::Fair),
        "drf" | "dominantresourcefairnesspolicy" => Ok(Policy::Drf),
        "fifo" | "fifopolicy" => Ok(Policy::Fifo),
        _ => Err("write fair, drf or fifo".to_owned()),
    }
}

fn whole_number(text: &str) -> Result<u32, String> {
    text.parse().map_err(|_| "write a whole number, such as 10".to_owned())
}

/// -1 turns YARN's check off.
fn share(text: &str) -> Result<f64, String> {
    let share = text
        .trim_end_matches(['f', 'F'])
        .parse()
        .ok()
        .map(|share: f64| if share == -1.0 { 1.0 } else { share.min(1.0) });
    share
        .filter(|share| *share >= 0.0)
        .ok_or_else(|| "write a part from 0 to 1, such as 0.5, or -1 for no limit".to_owned())
}

fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| *seconds >= 0.0).ok_or("write a number of seconds, such as 30")?;
    Ok(if seconds < NEVER_SECONDS { Duration::from_secs_f64(seconds) } else { Duration::MAX })
}
