use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;

use hearth_common::model::resources::ResourceKind::{self, Cores, Memory};
use hearth_common::units::{Size, Span};
use hearth_common::view::{Amount, QueueResource};

use super::*;
use crate::scheduler::Limit::{self, Amount as Exactly, Percent};

const TOML: &str = include_str!("samples/teams.toml");
const XML: &str = include_str!("samples/teams.xml");
const CLUSTER: &Resources = &Resources { cores: 100, memory: 1000 << 30, named: BTreeMap::new() };

/// One line for each queue: weight, policy, minimum, maximum, steady share of cores, and the rest.
fn describe(text: &str) -> Vec<String> {
    let describe = |queue: &QueueView| {
        let amount = |amount: Amount| format!("{}/{}", amount.cores, Size(amount.memory));
        let QueueView { name, weight, policy, .. } = queue;
        let mut line =
            format!("{name} {weight} {policy} {} {} {}", amount(queue.min), amount(queue.max), queue.fair_share.cores);
        line.extend(queue.max_running_apps.map(|most| format!(" apps={most}")));
        line.extend(queue.preempt_after_seconds.map(|seconds| format!(" preempt={seconds}")));
        line + if queue.open { " open" } else { "" }
    };
    steady_queues(&parse(text).unwrap().config, CLUSTER).iter().map(describe).collect()
}

fn in_queue(elements: &str) -> String {
    format!("<allocations>\n<queue name='a'>\n{elements}\n</queue>\n</allocations>")
}

fn policy(rules: &str) -> String {
    format!("<allocations>\n<queuePlacementPolicy>\n{rules}</queuePlacementPolicy></allocations>")
}

#[test]
fn the_toml_sample() {
    let expected = [
        "default 1 drf 0/0 100/1000g 0",
        "etl 3 drf 8/0 100/1000g 75 preempt=30 open",
        "research 1 drf 0/0 50/256g 25 apps=10",
        "research.staff 2.5 drf 0/0 50/256g 17 open",
        "research.students 1 fifo 0/0 50/256g 7 open",
        "spare 0 drf 0/0 100/1000g 0 open",
    ];
    assert_eq!(describe(TOML), expected);
    assert_eq!(parse(TOML).unwrap().warnings, [""; 0]);
}

#[test]
fn the_yarn_sample() {
    let expected = [
        "default 1 fifo 0/0 0/0 0 apps=20",
        "etl 3 fifo 8/8g 100/87.9g 75 apps=20 preempt=30 open",
        "guests 1 fifo 0/0 100/1000g 0 apps=20",
        "research 1 drf 0/0 50/400g 25 apps=20",
        "research.etl 1 fifo 0/0 50/400g 12 apps=20 open",
        "research.students 1 fifo 0/0 50/400g 12 apps=2 open",
    ];
    assert_eq!(describe(XML), expected);
    let warnings = [
        "line 10: a maximum of 0 vcores beside some memory is read as no limit on cores",
        "line 14: <queueMaxAppsDefault> is ignored: it counts only directly under <allocations>",
        "line 22: queue guests is closed",
    ];
    let given = parse(XML).unwrap().warnings;
    assert_eq!(given.len(), warnings.len(), "{given:#?}");
    assert!(given.iter().zip(warnings).all(|(given, start)| given.starts_with(start)), "{given:#?}");
}

#[test]
fn the_top_of_a_toml_file_holds_for_every_queue() {
    let text = "policy = 'fifo'\npreempt_after = '1m'\n[queues.a.queues.b]\n[queues.c]\npolicy = 'drf'\nmax.cores = 0";
    let expected = [
        "a 1 fair 0/0 100/1000g 50 preempt=60",
        "a.b 1 fifo 0/0 100/1000g 50 preempt=60 open",
        "c 1 drf 0/0 0/1000g 0 preempt=60",
        "default 1 fifo 0/0 100/1000g 50 preempt=60 open",
    ];
    assert_eq!(describe(text), expected);
    assert_eq!(describe(""), ["default 1 drf 0/0 100/1000g 100 open"]);
}

#[test]
fn a_queue_that_may_run_no_applications_is_closed() {
    let expected = ["a 1 drf 0/0 100/1000g 0 apps=0", "a.b 1 drf 0/0 100/1000g 0"];
    assert_eq!(describe("[queues.a]\nmax_running_apps = 0\n[queues.a.queues.b]")[..2], expected);
    assert_eq!(describe(&in_queue("<maxRunningApps>0</maxRunningApps>"))[0], expected[0]);
}

#[test]
fn limits_on_named_resources_are_shown_with_the_least_maximum_above() {
    let config = parse("[queues.a]\nmax.gpu = '50%'\n[queues.a.queues.b]\nmin.gpu = 1\nmax.gpu = 6").unwrap().config;
    let gpus = |min: u32, max: u32| {
        Some(QueueResource { min: min.into(), max: Some(max.into()), used: 0.into(), demand: 0.into() })
    };
    let shown = |cluster: &Resources| -> Vec<_> {
        steady_queues(&config, cluster).iter().map(|queue| queue.resources.get("gpu").copied()).collect()
    };
    assert_eq!(
        shown(&Resources { named: [("gpu".to_owned(), 8.into())].into(), ..CLUSTER.clone() }),
        [gpus(0, 4), gpus(1, 4), None]
    );
    assert_eq!(shown(CLUSTER), [gpus(0, 50), gpus(1, 6), None]);
}

fn view_of(text: &str, cluster: &Resources, name: &str) -> QueueView {
    steady_queues(&parse(text).unwrap().config, cluster).into_iter().find(|queue| queue.name == name).unwrap()
}

#[test]
fn yarns_two_timeouts_are_inherited_separately() {
    const MINIMUM: &str = "<minResources>1 mb, 1 vcores</minResources>";
    let tag = |name: &str, seconds: u64| format!("<{name}PreemptionTimeout>{seconds}</{name}PreemptionTimeout>");
    let (none, never) = (String::new, 9_223_372_036_854_775);
    // Inside the root, inside its queue, and after both; then the waits below the minimum and below the share.
    let cases = [
        (none(), none(), tag("defaultMinShare", 30), (None, None)),
        (none(), MINIMUM.to_owned(), tag("defaultMinShare", 30), (Some(30.0), None)),
        (none(), tag("fairShare", never), tag("defaultFairShare", 30), (None, None)),
        (none(), tag("minShare", 600) + MINIMUM, tag("defaultFairShare", 10), (Some(600.0), Some(10.0))),
        (tag("fairShare", 5), none(), tag("defaultFairShare", 30), (None, Some(5.0))),
        (tag("fairShare", never), none(), tag("defaultFairShare", 30), (None, None)),
        (none(), none(), tag("defaultFairShare", 30) + &tag("fairShare", 7), (None, Some(30.0))),
        (none(), none(), tag("fairShare", 7), (None, Some(7.0))),
    ];
    for (root, own, last, expected) in cases {
        let text =
            format!("<allocations><queue name='root'>{root}<queue name='a'>{own}</queue></queue>{last}</allocations>");
        let queue = view_of(&text, CLUSTER, "a");
        assert_eq!((queue.preempt_below_minimum_seconds, queue.preempt_below_share_seconds), expected, "{text}");
    }
    let text = "preempt_after = '1s'\n[queues.a]\npreempt_after = 'never'";
    assert_eq!(view_of(text, CLUSTER, "a").preempt_after_seconds, None);
}

#[test]
fn a_queue_that_is_not_preemptible_covers_those_inside_it() {
    let xml = in_queue("<allowPreemptionFrom>FALSE</allowPreemptionFrom><queue name='b'/>");
    for text in [&xml, "[queues.a]\npreemptible = false\n[queues.a.queues.b]\npreemptible = true"] {
        assert_eq!(["a", "a.b", "default"].map(|name| view_of(text, CLUSTER, name).preemptible), [false, false, true]);
    }
    let slip = in_queue("<allowPreemptionFrom>yes</allowPreemptionFrom>");
    assert!(!view_of(&slip, CLUSTER, "a").preemptible && parse(&slip).unwrap().warnings[0].contains("read as false"));
}

#[test]
fn a_yarn_maximum_bounds_named_resources_as_hadoop_does() {
    let cluster = Resources {
        named: [("gpu".to_owned(), 10.into()), ("resourceA".to_owned(), 4.into())].into(),
        ..CLUSTER.clone()
    };
    for (max, expected) in [
        ("25%", "gpu=2 resourceA=1"),
        ("40% memory, 60% cpu", "gpu=0 resourceA=0"),
        ("1024 mb, 2 vcores", "gpu=0 resourceA=0"),
        ("vcores=2, memory-mb=1024", ""),
        ("vcores=2, resourceA=1", "resourceA=1"),
        ("yarn.io/gpu=50%", "gpu=5"),
    ] {
        let queue = view_of(&in_queue(&format!("<maxResources>{max}</maxResources>")), &cluster, "a");
        let bounds = queue.resources.iter().map(|(name, amounts)| format!("{name}={}", amounts.max.unwrap()));
        assert_eq!(bounds.collect::<Vec<_>>().join(" "), expected, "{max}");
    }
    let max = view_of("queues.a.max.gpu = 1.5", &cluster, "a").resources["gpu"].max;
    assert_eq!(max, "1.5".parse().ok());
}

#[test]
fn a_toml_list_of_submitters_replaces_the_parents_and_admins_add_up() {
    let text = "admin = ['@ops']\nmax_per_user = { cores = 30, gpu = 1 }\n\
                [queues.a]\nsubmit = ['loader', '@data']\nadmin = ['lead']\nmax_running_apps_per_user = 2\n\
                max_per_user = { cores = '20%', memory = '1k' }\n\
                queues = { heir.max_running_apps_per_user = 5, own.submit = ['analyst'], all.submit = ['*'], none.submit = [] }";
    for (name, submit, admin) in [
        ("default", "*", "@ops"),
        ("a.heir", "loader @data", "lead @ops"),
        ("a.own", "analyst", "lead @ops"),
        ("a.all", "*", "lead @ops"),
        ("a.none", "", "lead @ops"),
    ] {
        let queue = view_of(text, CLUSTER, name);
        assert_eq!([queue.submit.join(" "), queue.admin.join(" ")], [submit, admin], "{name}");
    }
    let heir = view_of(text, CLUSTER, "a.heir");
    let maximums = Vec::from_iter(heir.max_per_user.iter().map(|(kind, max)| format!("{kind}={max}")));
    assert_eq!((heir.max_running_apps_per_user, maximums.join(" ").as_str()), (Some(2), "cores=20 gpu=1 memory=1024"));
}

#[test]
fn a_yarn_access_list_is_users_then_groups_and_adds_to_those_above() {
    // The root's list and its queue's; then who may submit to the queue, and the start of a warning.
    let cases = [
        (Some(" "), "loader,analyst data,ops", "analyst loader @data @ops", None),
        (Some(" "), " data", "@data", None),
        (Some(""), "loader ", "loader", None),
        (Some(" "), "* ", "*", None),
        (Some(" "), "loader *", "*", None),
        (Some("lead ops"), "loader", "lead loader @ops", None),
        (Some("lead"), " ", "lead", None),
        (Some(" "), "loader, analyst", "loader @analyst", Some("in <aclSubmitApps>, what follows the first space")),
        (Some(" "), "loader,a/b", "loader", Some("\"a/b\" in <aclSubmitApps> is ignored")),
        (None, "loader", "*", Some("<aclSubmitApps> keeps nobody out")),
    ];
    for (root, own, expected, warning) in cases {
        let list = |text: &str| format!("<aclSubmitApps>{text}</aclSubmitApps>");
        let (root, own) = (root.map(list).unwrap_or_default(), list(own));
        let text = format!(
            "<allocations><queue name='root'><queue name='a'>{own}<queue name='b'/></queue>{root}</queue></allocations>"
        );
        assert_eq!(view_of(&text, CLUSTER, "a.b").submit.join(" "), expected, "{text}");
        let warnings = parse(&text).unwrap().warnings;
        assert_eq!(warnings.len(), usize::from(warning.is_some()), "{warnings:?}");
        assert!(warning.is_none_or(|start| warnings[0].starts_with(&format!("line 1: {start}"))), "{warnings:?}");
    }
}

#[test]
fn everybody_administers_a_yarn_queue_only_where_the_file_says_so_and_is_warned() {
    assert_eq!(view_of(&in_queue(""), CLUSTER, "a").admin, [""; 0]);
    let text = in_queue("<aclAdministerApps>*</aclAdministerApps>");
    assert_eq!(view_of(&text, CLUSTER, "a").admin, ["*"]);
    assert!(parse(&text).unwrap().warnings[0].contains("lets every user read and kill"));
}

#[test]
fn yarns_root_may_hold_a_queue_named_root() {
    let text = "<allocations><queue name='root'><queue name='root'><weight>3</weight></queue></queue></allocations>";
    let queue = view_of(text, CLUSTER, "root");
    assert_eq!((queue.weight, queue.open), (3.0, true));
}

#[test]
fn xml_is_read_in_the_encoding_that_it_declares() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let body = b"<allocations><queue name='\xe9t\xe9'/></allocations>";
    fs::write(&file, [&b"<?xml version='1.0' encoding='ISO-8859-1'?>\n"[..], body].concat()).unwrap();
    assert_eq!(read(file.path()).unwrap().config, parse("[queues.'été']").unwrap().config);
    fs::write(&file, body).unwrap();
    assert!(read(file.path()).unwrap_err().to_string().contains("line 1 is not UTF-8"));
}

#[test]
fn a_misspelt_resource_or_another_systems_element_gets_the_right_hint() {
    let max = |amounts: &str| in_queue(&format!("<maxResources>{amounts}</maxResources>"));
    for (text, hint) in [
        ("queues.a.max.gpus = 2".to_owned(), "did you mean `gpu`?"),
        ("queues.a.min.GPU = 2".to_owned(), "did you mean `gpu`?"),
        (max("vcore=2"), "did you mean `vcores`?"),
        (max("cores=2"), "did you mean `vcores`?"),
        (max("memory_mb=2"), "did you mean `memory-mb`?"),
        (max("yarn.io/gpus=2"), "did you mean `gpu`?"),
        (in_queue("<minShare>2</minShare>"), "a queue's minimum is <minResources>"),
    ] {
        let warnings = parse(&text).unwrap().warnings;
        assert!(warnings.len() == 1 && warnings[0].ends_with(hint), "{text}: {warnings:?}");
    }
    assert_eq!(parse("queues.a.max = { gpu = 1, tpu = 1, fpga = 1, licence = 1 }").unwrap().warnings, [""; 0]);
}

#[test]
fn yarn_amounts_in_every_form() {
    let gpu = || ResourceKind::Named("gpu".to_owned());
    let cases: [(&str, &[(ResourceKind, Limit)]); 9] = [
        ("512mb,1vcores", &[(Cores, Exactly(1)), (Memory, Exactly(512 << 20))]),
        ("4 VCores , 1024 MB", &[(Cores, Exactly(4)), (Memory, Exactly(1 << 30))]),
        ("2048.0 mb 2.0 vcores", &[(Cores, Exactly(2)), (Memory, Exactly(2 << 30))]),
        ("1 gb, 1 vcores, 0.5 disks", &[(Cores, Exactly(1)), (Memory, Exactly(1 << 30))]),
        ("50%", &[(Cores, Percent(50.0)), (Memory, Percent(50.0))]),
        ("40% memory, 60.5 % cpu", &[(Cores, Percent(60.5)), (Memory, Percent(40.0))]),
        ("vcores=10, memory-mb=1024", &[(Cores, Exactly(10)), (Memory, Exactly(1 << 30))]),
        ("vcores = 60%, memory-mb=40%", &[(Cores, Percent(60.0)), (Memory, Percent(40.0))]),
        ("memory-mb=2Gi,yarn.io/gpu=2", &[(Memory, Exactly(2 << 30)), (gpu(), Exactly(2_000))]),
    ];
    for (text, expected) in cases {
        assert_eq!(yarn_amounts::parse(text).unwrap().limits.0, expected.iter().cloned().collect(), "{text}");
    }
    for text in ["", "1024", "mb", "-1 mb", "1,024 mb", "150%", "50% disk", "vcores=two", "vcores=2mb", "1 mb,, x"] {
        assert!(yarn_amounts::parse(text).is_err(), "{text}");
    }
}

#[test]
fn mistakes_give_the_line_and_the_fix() {
    let cases = [
        ("[queues.a]\nwieght = 2".to_owned(), "line 2: unknown key `wieght`: did you mean `weight`?"),
        ("[queue.a]".to_owned(), "line 1: unknown key `queue`: did you mean `queues`?"),
        ("[queues.a]\n\n[queues.a.b]".to_owned(), "line 3: unknown key `b`: for a queue, write [queues.a.queues.b]"),
        ("weight = 1".to_owned(), "line 1: unknown key `weight`: it belongs under a queue"),
        ("[[queues]]".to_owned(), "line 1: each queue is a table: write [queues.NAME]"),
        ("[queues.'a.b']".to_owned(), "line 1: \"a.b\" cannot name a queue: a name has no dots"),
        ("[queues.root]".to_owned(), "line 1: \"root\" cannot name a queue"),
        ("[queues.a]\nweight = -1".to_owned(), "line 2: `weight`: write 0, or a number"),
        ("[queues.a]\nweight = nan".to_owned(), "line 2: `weight`: write 0, or a number"),
        ("[queues.a]\npolicy = 'lifo'".to_owned(), "line 2: `policy`: \"lifo\" is not one of: fair, drf, fifo"),
        ("[queues.a]\nmin = 8".to_owned(), "line 2: `min`: write a table, such as min = { cores = 8"),
        ("[queues.a.max]\n\ncpu = 8".to_owned(), "line 3: `max.cpu`: did you mean `cores`?"),
        ("[queues.a]\nmax.memroy = '8g'".to_owned(), "line 2: `max.memroy`: did you mean `memory`?"),
        ("[queues.a]\nmax.cores = 1.5".to_owned(), "line 2: `max.cores`: write a whole number"),
        ("[queues.a]\nmax.cores = '120%'".to_owned(), "line 2: `max.cores`: a percentage runs from 0% to 100%"),
        ("[queues.a]\nmax.memory = 512".to_owned(), "line 2: `max.memory`: \"512\" is not a size"),
        ("[queues.a]\npreempt_after = 30".to_owned(), "line 2: `preempt_after`: \"30\" is not a duration"),
        ("[queues.a]\nsubmit = 'loader'".to_owned(), "line 2: `submit`: write a list of users and groups"),
        ("[queues.a]\nadmin = ['a, b']".to_owned(), "line 2: `admin`: \"a, b\" is not a name"),
        ("[queues.a]\nadmin = ['@']".to_owned(), "line 2: `admin`: \"@\" is not a name"),
        ("[queues.a]\nadmins = []".to_owned(), "line 2: unknown key `admins`: did you mean `admin`?"),
        ("[queues.a]\nmax_per_user = 4".to_owned(), "line 2: `max_per_user`: write a table"),
        ("max_running_apps_per_user = -1".to_owned(), "line 1: `max_running_apps_per_user`: write a whole number"),
        (policy(""), "line 2: <queuePlacementPolicy> has 0 rules"),
        (policy("<rule name='primarygroup'/>"), "line 3: there is no placement rule \"primarygroup\": did you mean"),
        (policy("<rule name='nestedUserQueue'/>"), "line 3: the rule nestedUserQueue takes one rule inside it"),
        (policy("<rule name='default'><rule name='user'/></rule>"), "line 3: the rule default takes no rule"),
        (policy("<rule name='user'><rule name='reject'/></rule>"), "line 3: reject names no queue"),
        (policy("<rule name='default' queue='a..b'/>"), "line 3: \"a..b\" cannot name a queue"),
        ("<allocations>\n<user/></allocations>".to_owned(), "line 2: a user needs a name"),
        ("[queues.a]\n[queues.a]".to_owned(), "line 2: duplicate key"),
        (in_queue("<weight>heavy</weight>"), "line 3: <weight> cannot be \"heavy\": write 0, or a number"),
        (in_queue("<maxResources>8</maxResources>"), "line 3: <maxResources> cannot be \"8\": write an amount"),
        (in_queue("<queue/>"), "line 3: a queue needs a name"),
        (in_queue("<weight>1</wieght>"), "line 3: this is not well-formed XML"),
        (in_queue("<!-- one <!-- in another -->"), "line 3: this is not well-formed XML"),
        ("<allocations>\n<queue name='a'>\n".to_owned(), "line 2: this is not well-formed XML"),
        ("\n<configuration/>".to_owned(), "line 2: a fair-scheduler.xml starts with <allocations>"),
        (
            "\n<!DOCTYPE a [<!ENTITY b 'c'>]><a/>".to_owned(),
            "line 2: this is not well-formed XML: remove the <!DOCTYPE>",
        ),
    ];
    for (text, expected) in cases {
        let problem = parse(&text).unwrap_err();
        assert!(problem.starts_with(expected), "{text:?} gave {problem}");
    }
}

#[test]
fn xml_that_is_not_well_formed_is_refused_at_its_line() {
    let inside_a_queue = [
        "<queue name='b' name='c'/>",
        "<queue name=b/>",
        "<queue name='<'/>",
        "<queue name='&b;'/>",
        "<weight>&one;</weight>",
        "<weight>1 & 2</weight>",
        "< weight>1</weight>",
        "<1st/>",
        "<yarn:weight>1</yarn:weight>",
        "<weight>\u{1}</weight>",
    ];
    let around_the_top = ["<allocations/>\n\n<allocations/>", "<allocations/>\n\ntext", "<allocations/>\n\n</queue>"];
    for text in inside_a_queue.map(in_queue).into_iter().chain(around_the_top.map(str::to_owned)) {
        let problem = parse(&text).unwrap_err();
        assert!(problem.starts_with("line 3: this is not well-formed XML: "), "{text:?} gave {problem}");
    }
}

#[test]
fn an_xml_value_reads_alike_however_it_is_spelled() {
    let plain = parse(&in_queue("<weight>12</weight>")).unwrap().config;
    for weight in ["1<!-- and -->2", "<![CDATA[12]]>", "&#49;&#x32;", "\n 12\n"] {
        assert_eq!(parse(&in_queue(&format!("<weight>{weight}</weight>"))).unwrap().config, plain, "{weight}");
    }
    let text = "<!-- first -->\n<?xml version='1.0'?><y:allocations xmlns:y='urn:y'>\
                <y:queue name='&#97;'><weight>12</weight></y:queue></y:allocations>";
    assert_eq!(parse(text).unwrap().config, plain);
}

#[test]
fn what_cannot_hold_is_warned_of() {
    let warnings = |text: &str| parse(text).unwrap().warnings;
    assert_eq!(
        warnings("\n[queues.a]\nmin.cores = 9\nmax.cores = 8"),
        ["line 2: queue a has a minimum of cores above its maximum, which wins"]
    );
    assert!(warnings("[queues.a]\npolicy = 'fifo'\n[queues.a-b]\n[queues.a.queues.b]")[0].contains("uses fair"));
    assert!(warnings(&policy("<rule name='user'/><rule name='default'/>"))[0].contains("never reached"));
    assert!(warnings(&in_queue("<maxChildResources>50%</maxChildResources>"))[0].contains("no placement rule makes"));
    let empty_parent = "<allocations><queuePlacementPolicy><rule name='default' queue='b'/></queuePlacementPolicy>\
                        <queue name='a' type='parent'/><queue name='b'/></allocations>";
    assert!(warnings(empty_parent)[0].contains("queue a is closed"));
    assert!(warnings(&in_queue("<maxResource>1 mb</maxResource>"))[0].contains("<maxResources>"));
    let many: String = (0..500).fold(String::new(), |text, number| text + &format!("<e{number}/>"));
    assert_eq!(warnings(&in_queue(&many)).last().unwrap(), "400 more warnings are not shown");
}

#[test]
fn size_and_nesting_have_limits() {
    let queues = (0..2_000).fold(String::new(), |text, number| text + &format!("[queues.q{number}]\n"));
    let cases = [
        (queues, "at most 2000 queues"),
        (
            format!("submit = {:?}", Vec::from_iter((0..=1_000).map(|number| format!("u{number}")))),
            "may have 1000 names",
        ),
        (policy(&"<rule name='specified'/>".repeat(101)), "1 to 100 rules"),
        (format!("[{}]", ["queues.a"; 17].join(".")), "at most 16 deep"),
        (format!("[{}]", ["queues.a"; 5_000].join(".")), "max recursion depth"),
        (format!("a = {}", "[".repeat(20_000)), "line 1"),
        (in_queue(&("<queue name='a'>".repeat(16) + &"</queue>".repeat(16))), "at most 16 deep"),
        ("<a>".repeat(100_000), "at most 32 deep"),
        ("<a b='/>'>".repeat(100_000), "at most 32 deep"),
        (format!("<a {}/>", "b='' ".repeat(100_000)), "longer than 1024 bytes"),
        (format!("<a b='{}", "<c/>".repeat(1_000)), "longer than 1024 bytes"),
    ];
    for (text, expected) in cases {
        let problem = parse(&text).unwrap_err();
        assert!(problem.contains(expected), "{text:.40} gave {problem}");
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "#".repeat(MAX_BYTES as usize + 1)).unwrap();
    assert!(read(file.path()).unwrap_err().to_string().contains("limit of 1m"));
}

#[test]
fn a_file_reads_alike_however_it_was_saved() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for sample in [TOML, XML] {
        let utf16 = format!("\u{feff}{sample}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = [sample.replace('\n', "\r\n"), format!("\u{feff}{sample}"), format!("\n\n{}", sample.trim_end())];
        for saved in texts.map(String::into_bytes).into_iter().chain([utf16]) {
            fs::write(&file, saved).unwrap();
            assert_eq!(read(file.path()).unwrap().config, parse(sample).unwrap().config);
        }
    }
}

/// Writes the same random queues in both formats.
fn write_queues(random: &mut fastrand::Rng, header: &str, depth: u32, toml: &mut String, xml: &mut String) {
    for number in 0..random.u32(0..4 - depth) {
        let header = format!("{header}queues.q{number}");
        let (weight, cores, megabytes) = (f64::from(random.u8(..)) / 4.0, random.u32(1..64), random.u64(1..9999));
        let (percent, apps, seconds) = (random.u32(1..=100), random.u32(..50), random.u64(..60));
        let after = Span(std::time::Duration::from_secs(seconds));
        _ = write!(toml, "[{header}]\nweight = {weight}\nmin = {{ cores = {cores}, memory = '{megabytes}m' }}\n");
        _ = write!(toml, "max.cores = '{percent}%'\nmax_running_apps = {apps}\npreempt_after = '{after}'\n");
        _ = write!(xml, "<queue name='q{number}'><weight>{weight}</weight><maxRunningApps>{apps}</maxRunningApps>");
        _ = write!(
            xml,
            "<minResources>{megabytes} mb, {cores} vcores</minResources><maxResources>{percent}% cpu</maxResources>"
        );
        _ = write!(xml, "<fairSharePreemptionTimeout>{seconds}</fairSharePreemptionTimeout>");
        _ = write!(xml, "<minSharePreemptionTimeout>{seconds}</minSharePreemptionTimeout>");
        let preemptible = random.bool();
        _ = writeln!(toml, "preemptible = {preemptible}");
        _ = write!(xml, "<allowPreemptionFrom>{preemptible}</allowPreemptionFrom>");
        write_queues(random, &format!("{header}."), depth + 1, toml, xml);
        xml.push_str("</queue>");
    }
}

#[test]
fn both_formats_mean_the_same() {
    for seed in 0..50 {
        let (mut toml, mut xml) = (String::new(), "<allocations>".to_owned());
        write_queues(&mut fastrand::Rng::with_seed(seed), "", 0, &mut toml, &mut xml);
        assert_eq!(parse(&toml).unwrap().config, parse(&(xml + "</allocations>")).unwrap().config, "seed {seed}");
    }
}

#[test]
fn a_damaged_file_loads_or_gives_one_line() {
    let splinters =
        ["<", ">", "/", "\"", "[", "]", ".", "=", "%", "\n", "-", "é", "\0", "1e999", "99999999999999999999"];
    for seed in 0..600 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut text = if random.bool() { TOML } else { XML }.to_owned();
        for _ in 0..random.u32(1..4) {
            let start = text.floor_char_boundary(random.usize(..text.len()));
            let end = text.floor_char_boundary(start + random.usize(..6));
            text.replace_range(start..end, random.choice(splinters).unwrap());
        }
        match parse(&text) {
            Ok(file) => {
                let top = steady_queues(&file.config, CLUSTER).into_iter().filter(|queue| !queue.name.contains('.'));
                assert!(top.map(|queue| queue.fair_share.cores).sum::<u32>() <= CLUSTER.cores, "seed {seed}");
            }
            Err(problem) => assert!(problem.starts_with("line ") && !problem.contains('\n'), "seed {seed}: {problem}"),
        }
    }
}
