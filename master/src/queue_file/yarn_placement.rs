//! YARN's `<queuePlacementPolicy>`.

use hearth_common::text::closest;

use super::draft::{Draft, Problem, quoted, shortened};
use super::xml::Element;
use crate::scheduler::{DEFAULT_QUEUE, NamedAfter, PlacementRule, check_path, without_root};

const RULES: [&str; 7] =
    ["specified", "user", "primaryGroup", "secondaryGroupExistingQueue", "nestedUserQueue", "default", "reject"];
const MAX_RULES: usize = 100;

/// The rules that an application can reach. `reject` is the end of the list.
pub(super) fn read(policy: &Element, draft: &mut Draft) -> Result<Vec<PlacementRule>, Problem> {
    let elements = rules_in(policy, draft);
    if elements.is_empty() || elements.len() > MAX_RULES {
        let fix = format!("write 1 to {MAX_RULES} rules, such as <rule name=\"default\"/>, or remove it");
        return Err(Problem::new(policy.at, format!("<queuePlacementPolicy> has {} rules: {fix}", elements.len())));
    }
    let (mut rules, mut is_reached) = (Vec::new(), true);
    for element in elements {
        let rule = read_rule(element, draft)?;
        if is_reached {
            is_reached = rule.as_ref().is_some_and(|rule| !rule.is_final());
            rules.extend(rule);
        } else {
            draft.warn(element.at, "this rule is never reached, since one before it decides for every application");
        }
    }
    Ok(rules)
}

fn rules_in<'a>(parent: &'a Element, draft: &mut Draft) -> Vec<&'a Element> {
    let (rules, others): (Vec<_>, Vec<_>) = parent.children.iter().partition(|child| child.name == "rule");
    for other in others {
        draft.warn(other.at, format!("<{}> is ignored: only a <rule> counts here", shortened(&other.name)));
    }
    rules
}

/// `None` is `reject`.
fn read_rule(element: &Element, draft: &mut Draft) -> Result<Option<PlacementRule>, Problem> {
    let name = element.attribute("name").unwrap_or_default().trim();
    let named_after = match name {
        "reject" => return Ok(None),
        "specified" => NamedAfter::Request,
        "user" | "nestedUserQueue" => NamedAfter::User,
        "primaryGroup" => NamedAfter::PrimaryGroup,
        "secondaryGroupExistingQueue" => NamedAfter::GroupWithQueue,
        "default" => NamedAfter::Path(default_path(element)?),
        _ => {
            let fix = closest(name, RULES)
                .map_or(format!("use one of {}", RULES.join(", ")), |meant| format!("did you mean {meant}?"));
            return Err(Problem::new(element.at, format!("there is no placement rule {}: {fix}", quoted(name))));
        }
    };
    let may_nest = !matches!(named_after, NamedAfter::Request | NamedAfter::Path(_));
    let parent = match rules_in(element, draft)[..] {
        [] if name != "nestedUserQueue" => None,
        [inner] if may_nest => {
            let no_queue = || Problem::new(inner.at, "reject names no queue, so it cannot stand inside another rule");
            Some(Box::new(read_rule(inner, draft)?.ok_or_else(no_queue)?))
        }
        _ => {
            let fix = if may_nest {
                "one rule inside it, such as <rule name=\"primaryGroup\"/>"
            } else {
                "no rule inside it"
            };
            return Err(Problem::new(element.at, format!("the rule {name} takes {fix}")));
        }
    };
    let creates = creates(element, draft) && named_after != NamedAfter::GroupWithQueue;
    Ok(Some(PlacementRule { named_after, creates, parent }))
}

/// A `default` rule makes no queue if the file has the one that it names, which is known only at the file's end.
pub(super) fn settle(mut rules: Vec<PlacementRule>, draft: &Draft) -> Vec<PlacementRule> {
    for rule in &mut rules {
        rule.creates &= !matches!(&rule.named_after, NamedAfter::Path(path) if draft.has(path));
    }
    rules
}

fn default_path(element: &Element) -> Result<String, Problem> {
    let path =
        without_root(element.attribute("queue").map(str::trim).filter(|it| !it.is_empty()).unwrap_or(DEFAULT_QUEUE));
    check_path(path).map_err(|fix| Problem::new(element.at, format!("{} cannot name a queue: {fix}", quoted(path))))?;
    Ok(path.to_owned())
}

/// Hadoop reads any word but `true` as false.
fn creates(element: &Element, draft: &mut Draft) -> bool {
    let word = element.attribute("create").unwrap_or("true").trim().to_lowercase();
    if word != "true" && word != "false" {
        draft.warn(element.at, "a rule's create is read as false: write true or false");
    }
    word == "true"
}
