//! Access lists, placement rules, and queues that are made on demand.

use hearth_common::model::application::ApplicationDescription;
use hearth_common::protocol::RefusalKind::{self, Forbidden, Invalid, Unavailable};

use super::rig::*;

const LISTS: &str = "admin = ['chief']\n[queues.etl]\nsubmit = ['loader', '@data']\nadmin = ['@ops']\n\
                     queues = { night = {}, adhoc = { submit = ['analyst'], admin = ['lead'] } }";
const QUEUES: &str = "<queue name='loader'/><queue name='data'/><queue name='ops'/><queue name='teams' type='parent'/>";

fn with_rules(queues: &str, rules: &str) -> Rig {
    Rig::new(
        &format!("<allocations>{queues}<queuePlacementPolicy>{rules}</queuePlacementPolicy></allocations>"),
        &[cores(8)],
    )
}

fn choose(rig: &Rig, who: &str, requested: Option<&str>) -> Result<String, RefusalKind> {
    let user = if who == "owner" { owner() } else { user(who) };
    rig.scheduler.choose_queue(requested, &user).map_err(|refusal| refusal.kind)
}

fn names(rig: &Rig) -> Vec<String> {
    rig.scheduler.queues().into_iter().map(|queue| queue.name).collect()
}

#[test]
fn a_queue_takes_its_submitters_its_admins_and_the_clusters() {
    let rig = Rig::new(LISTS, &[]);
    for (who, expected) in [
        ("loader", [true, true, false]),
        ("guest data", [true, true, false]),
        ("data", [true, false, false]),
        ("analyst", [true, false, true]),
        ("lead", [true, false, true]),
        ("guest ops", [true; 3]),
        ("chief", [true; 3]),
        ("owner", [true; 3]),
    ] {
        for (queue, may) in ["default", "etl.night", "etl.adhoc"].into_iter().zip(expected) {
            assert_eq!(
                choose(&rig, who, Some(queue)),
                if may { Ok(queue.to_owned()) } else { Err(Forbidden) },
                "{who}"
            );
        }
    }
    assert_eq!(
        rig.scheduler.choose_queue(Some("etl.night"), &user("analyst")).unwrap_err().message,
        "analyst may not submit to queue etl.night, which is for loader, @data; an administrator can add analyst to its \
         `submit` list in the queue file, or use one of: default, etl.adhoc"
    );
}

#[test]
fn a_queues_admins_include_those_above_it() {
    let lists = |file| {
        Vec::from_iter(
            Rig::new(file, &[]).scheduler.queue_admins().iter().map(|(path, list)| format!("{path}: {list}")),
        )
    };
    let expected =
        [": chief", "default: chief", "etl: chief, @ops", "etl.adhoc: chief, lead, @ops", "etl.night: chief, @ops"];
    assert_eq!(lists(LISTS), expected);
    assert_eq!(lists("<allocations><queue name='a'/></allocations>"), [""; 0]);
}

#[test]
fn a_user_who_may_run_nothing_is_refused_at_once() {
    let file = "<allocations><userMaxAppsDefault>0</userMaxAppsDefault>\
                <user name='loader'><maxRunningApps>1</maxRunningApps></user></allocations>";
    let rig = Rig::new(file, &[]);
    assert_eq!([choose(&rig, "loader", None), choose(&rig, "guest", None)], [Ok("default".to_owned()), Err(Forbidden)]);
}

#[test]
fn a_yarn_file_with_no_policy_makes_no_queues() {
    let rig = Rig::new(&format!("<allocations>{QUEUES}</allocations>"), &[]);
    assert_eq!(choose(&rig, "loader data", None).as_deref(), Ok("default"));
    assert_eq!(
        [choose(&rig, "loader", Some("new")), choose(&rig, "loader", Some("teams"))],
        [Err(Invalid), Err(Invalid)]
    );
}

#[test]
fn placement_rules_are_tried_in_order() {
    let nested = |inner: &str| format!("<rule name='nestedUserQueue'><rule {inner}/></rule><rule name='default'/>");
    let one = |rule: &str| format!("<rule {rule}/><rule name='default'/>");
    let cases = [
        (one("name='specified'"), "guest", Some("root.data"), Ok("data")),
        (one("name='specified'"), "guest", Some("teams.new.one"), Ok("teams.new.one")),
        (one("name='specified'"), "guest", Some("data.new"), Err(Invalid)),
        (one("name='specified'"), "guest", Some("teams"), Err(Invalid)),
        (one("name='specified'"), "guest", Some("a b"), Err(Invalid)),
        (one("name='specified'"), "guest", Some(".a"), Err(Invalid)),
        (one("name='specified'"), "guest", Some(""), Err(Invalid)),
        (one("name='specified' create='false'"), "guest", Some("new"), Ok("default")),
        ("<rule name='specified'/><rule name='user'/>".to_owned(), "guest", Some("default"), Ok("guest")),
        ("<rule name='specified'/><rule name='reject'/>".to_owned(), "guest", None, Err(Forbidden)),
        (one("name='user'"), "a.b@c", Some("data"), Ok("a_dot_b_at_c")),
        (one("name='user'"), "owner", Some("data"), Ok("data")),
        (one("name='user' create='false'"), "loader", None, Ok("loader")),
        (one("name='user' create='false'"), "guest", None, Ok("default")),
        (one("name='primaryGroup'"), "guest apps data", None, Ok("apps")),
        (one("name='primaryGroup'"), "guest", None, Ok("default")),
        (one("name='primaryGroup' create='false'"), "guest apps data", None, Ok("default")),
        (one("name='secondaryGroupExistingQueue'"), "guest data none ops", None, Ok("ops")),
        (one("name='secondaryGroupExistingQueue'"), "guest data", None, Ok("data")),
        (one("name='secondaryGroupExistingQueue'"), "guest none", None, Ok("default")),
        (one("name='default' queue='root.ops'"), "guest", None, Ok("ops")),
        (one("name='default' queue='new' create='false'"), "guest", None, Ok("default")),
        (nested("name='default' queue='teams'"), "guest", None, Ok("teams.guest")),
        (nested("name='primaryGroup'"), "guest apps", None, Ok("apps.guest")),
        (nested("name='primaryGroup' create='false'"), "guest apps", None, Ok("default")),
        (nested("name='primaryGroup'"), "guest data", None, Ok("default")),
    ];
    for (rules, who, requested, expected) in cases {
        let chosen = choose(&with_rules(QUEUES, &rules), who, requested);
        assert_eq!(chosen, expected.map(str::to_owned), "{rules} for {who}, {requested:?}");
    }
}

#[test]
fn a_queue_made_on_demand_has_the_defaults_and_its_parents_lists_and_goes_when_empty() {
    let queues = "<queue name='root'><aclSubmitApps> </aclSubmitApps><queue name='teams' type='parent'>\
                  <aclSubmitApps> data</aclSubmitApps><maxChildResources>vcores=3</maxChildResources></queue></queue>\
                  <queueMaxAppsDefault>1</queueMaxAppsDefault>";
    let mut rig = with_rules(queues, "<rule name='nestedUserQueue'><rule name='default' queue='teams'/></rule>");
    assert_eq!(choose(&rig, "guest", None), Err(Forbidden));
    let description = ApplicationDescription { queue: None, ..service("") };
    rig.admit_as(&user("loader data"), "a", description, &[want(cores(1), ALL)]);
    rig.settle();
    let made = rig.scheduler.queues().pop().unwrap();
    assert_eq!((made.name.as_str(), made.used.cores, made.max_running_apps), ("teams.loader", 3, Some(1)));
    assert!(made.on_demand && made.open);
    rig.finish("a");
    assert_eq!(names(&rig), ["default", "teams"]);
}

#[test]
fn a_queue_made_on_demand_is_a_leaf_or_a_parent_only_while_it_is_in_use() {
    let mut rig = with_rules("", "<rule name='specified'/>");
    for (path, other) in [("new", "new.inner"), ("new.inner", "new"), ("new", "new.inner")] {
        rig.submit("a", service(path), want(cores(1), 1));
        assert_eq!(
            [choose(&rig, "guest", Some(path)), choose(&rig, "guest", Some(other))],
            [Ok(path.to_owned()), Err(Invalid)]
        );
        rig.finish("a");
        assert_eq!(names(&rig), ["default"]);
    }
}

#[test]
fn queues_made_on_demand_are_bounded() {
    let mut rig = with_rules("", "<rule name='specified'/>");
    for number in 0..100 {
        rig.admit(&format!("app{number}"), service(&format!("q{number}{}", ".x".repeat(9))), &[]);
    }
    assert_eq!(choose(&rig, "guest", Some("new")), Err(Unavailable));
    rig.finish("app0");
    assert_eq!(choose(&rig, "guest", Some("new")).as_deref(), Ok("new"));
}
