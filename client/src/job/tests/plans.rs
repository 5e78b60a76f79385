use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use hearth_common::files::split::Cuts;
use hearth_common::home::Home;
use hearth_common::home::config::Config;
use hearth_common::model::application::{Count, WorkingDirectory};
use hearth_common::protocol::{DataFile, DataQuery};

use super::*;
use crate::plan::{Allocation, Printing, Scheduling, Source};

const ONE_STEP: &str = "[steps.s]\nrun = 'x'\n";

fn items_of(plan: &Plan) -> Vec<String> {
    let Source::Items(items) = &plan.steps[0].source else { panic!("it has no items") };
    (0..items.count()).map(|index| items.get(index).unwrap().to_string()).collect()
}

/// Their recipes say that they were asked for in different ways.
#[track_caller]
fn assert_same_work(one: &Plan, other: Plan) {
    assert_eq!(*one, Plan { recipe: one.recipe.clone(), ..other });
}

#[test]
fn with_no_settings_the_plan_has_its_own_defaults() {
    let folder = Folder::with(&[]);
    let plan = folder.plan(ONE_STEP, &[]);
    assert_eq!((plan.allocation, plan.scheduling), (Allocation::default(), Scheduling::default()));
    assert_eq!(plan.cwd, WorkingDirectory::Preferred(folder.0.path().to_owned().into()));
}

#[test]
fn every_field_of_allocation_and_scheduling_is_a_flag_and_a_key() {
    let settings = "executor_cores=2 executor_memory=1k min_executors=3 initial_executors=4 max_executors=5 \
        allocation_ratio=0.5 backlog_timeout=6s sustained_backlog_timeout=7s idle_timeout=8s cached_idle_timeout=9s \
        fair=true fail_fast=true speculate=true speculation_quantile=0.25 speculation_multiplier=3 locality_wait=10s \
        locality_wait_process=11s locality_wait_rack=12s max_losses=13 max_stage_attempts=14 exclusion_time=15s \
        barrier_wait=16s";
    let pairs = || settings.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    let flags: Vec<_> = pairs().map(|(key, value)| format!("--{}={value}", key.replace('_', "-"))).collect();
    let keys: String = pairs().map(|(key, value)| format!("{key} = '{value}'\n")).collect();
    let folder = Folder::with(&[]);
    let plan = folder.plan(&(keys + ONE_STEP), &[]);
    assert_same_work(&plan, folder.plan(ONE_STEP, &flags.iter().map(String::as_str).collect::<Vec<_>>()));

    let seconds = Duration::from_secs;
    let allocation = Allocation {
        executor_cores: Some(2),
        executor_memory: Some(1024),
        fixed: None,
        min: 3,
        initial: 4,
        max: Count::Exactly(5),
        ratio: 0.5,
        backlog_timeout: seconds(6),
        sustained_backlog_timeout: seconds(7),
        idle_timeout: seconds(8),
        cached_idle_timeout: Some(seconds(9)),
    };
    let scheduling = Scheduling {
        fair: true,
        fail_fast: true,
        speculate: true,
        speculation_quantile: 0.25,
        speculation_multiplier: 3.0,
        process_wait: seconds(11),
        node_wait: seconds(10),
        rack_wait: seconds(12),
        max_losses: 13,
        max_stage_attempts: 14,
        exclusion_time: seconds(15),
        barrier_wait: seconds(16),
    };
    assert_eq!((plan.allocation, plan.scheduling), (allocation, scheduling));
}

#[test]
fn a_flag_beats_a_step_which_beats_the_top_of_the_file() {
    let job = "retries = 1\nkeep_order = true\nexecutors = 8\nenv = { A = 'top', B = 'top', C = 'top' }\n\
        [steps.own]\nrun = 'x'\nretries = 2\ntimeout = '1s'\nenv = { B = 'step', C = 'step' }\n\
        [steps.plain]\nrun = 'x'";
    let folder = Folder::with(&[]);
    let plan = folder.plan(job, &[]);
    assert_eq!((plan.steps[0].retries, plan.steps[1].retries, plan.printing), (2, 1, Printing::Ordered));
    assert_eq!(plan.allocation.fixed, Some(8));

    let flags = ["--retries=3", "--env=C=flag", "--keep-order=false", "--max-executors=2", "--task-timeout=0"];
    let plan = folder.plan(job, &flags);
    assert_eq!((plan.steps[0].retries, plan.steps[0].timeout, plan.printing), (3, None, Printing::Grouped));
    assert_eq!(plan.steps[0].env.0.values().map(ToString::to_string).collect::<Vec<_>>(), ["top", "step", "flag"]);
    assert_eq!((plan.allocation.fixed, plan.allocation.max), (None, Count::Exactly(2)));
}

#[test]
fn the_config_file_is_checked_like_a_job_file() {
    for (section, told) in [("retrys = 1", "did you mean `retries`?"), ("array = '1'", "belongs to one job")] {
        let folder = Folder::with(&[("hearth.toml", &format!("[submit]\n{section}"))]);
        let config = Config::load(&Home::at(folder.0.path()).unwrap()).unwrap();
        let error = Layer::defaults(&config).unwrap_err().to_string();
        assert!(error.contains("hearth.toml: under [submit]") && error.contains(told), "{error}");
    }
}

#[test]
fn a_program_builds_the_same_plan_as_a_file() {
    let folder = Folder::with(&[("in", "1\n2\n"), ("lines", "a\n")]);
    let text = "name = 'j'\nfair = true\n\
        [steps.a]\nrun = 'x'\ninput = 'in'\nsplit = '2b'\ncache = true\nprefer = ['n']\n\
        [steps.b]\nrun = ['y', '{}']\neach = ['i', 2]\nbarrier = true\ncores = 2\nmemory = '1k'\nresources.gpu = 1\n\
        [steps.c]\nrun = 'x'\neach_line = 'lines'\nretries = 1\ntimeout = '1s'\nenv.A = 1\nweight = 2\n\
        [steps.d]\nrun = 'x'\nfrom = 'c'\nafter = ['b']\n\
        [steps.e]\nrun = 'x'\nshuffle = ['a', 'd']\npartitions = 3\ncombine = 'z'\noutput = 'out'";
    let step = |name| Step::shell(name, "x");
    let job = Job::new("j")
        .folder(folder.0.path())
        .step(step("a").input(["in"]).split(2).cache(true).prefer(["n"]))
        .step(Step::command("b", ["y", "{}"]).each(["i", "2"]).barrier(true).cores(2).memory(1024).resource("gpu", 1))
        .step(step("c").each_line("lines").retries(1).timeout(Duration::from_secs(1)).env("A", "1").weight(2.0))
        .step(step("d").from("c").after(["b"]))
        .step(step("e").shuffle(["a", "d"]).partitions(3).combine("z").output("out"));
    let job = Configured::new(job.set("fair", "true").unwrap(), Layer::default(), &Layer::default()).unwrap();
    assert_same_work(&plan_of(resolve(&job, &DataListing::new()).unwrap()), folder.plan(text, &[]));
}

#[test]
fn ranges_of_numbers() {
    for (ranges, items) in [("1-3", "1 2 3"), ("0-25:10", "0 10 20"), ("1, 5,9", "1 5 9"), ("08-10,7", "08 09 10 7")] {
        assert_eq!(items_of(&Folder::with(&[]).plan(ONE_STEP, &["--array", ranges])).join(" "), items);
    }
    for text in ["", "a", "1-", "-1", "1-5:0", "1..5", "1,,2"] {
        assert!(values::numbers(text).is_err(), "{text}");
    }
}

#[test]
fn items_read_alike_however_they_were_saved() {
    let saved: [&[u8]; 6] = [
        b"a b\nc",
        b"a b\r\nc\r\n",
        b"a b\rc\r",
        b"\xef\xbb\xbfa b\nc\n",
        b"\n \na b\n\r\n\nc\n\n",
        b"\xff\xfea\0 \0b\0\r\0\n\0c\0",
    ];
    for bytes in saved {
        assert_eq!(items::parse(bytes.to_vec()).unwrap(), ["a b".into(), "c".into()], "{bytes:?}");
    }
    assert_eq!(items::parse(b" caf\xe9 \n".to_vec()).unwrap(), [b" caf\xe9 ".to_vec().into()]);
    assert!(items::parse(vec![b'a'; 200_000]).unwrap_err().contains("line 1 is longer"));
}

#[test]
fn a_space_at_the_end_of_an_item_is_kept_and_warned_of() {
    let job = format!("{ONE_STEP}each_line = 'items'");
    let resolved = Folder::with(&[("items", "a\nb \n")]).resolve(&job, &[], &DataListing::new()).unwrap();
    assert_eq!(resolved.warnings, ["the item \"b \" ends in white space, which its task gets too"]);
    assert_eq!(items_of(&plan_of(resolved)), ["a", "b "]);
}

#[test]
fn globs_match_as_in_a_shell_and_miss_no_name() {
    let folder =
        Folder::with(&[("b.t", ""), ("a.t", ""), (".hidden.t", ""), ("d/e/c.t", ""), ("d.t/x", ""), ("[1]", "")]);
    fs::write(folder.0.path().join(OsStr::from_bytes(b"\xff.t")), "").unwrap();
    std::os::unix::fs::symlink("..", folder.0.path().join("d/circle")).unwrap();
    for (input, expected) in [
        ("'*.t'", "a.t b.t \u{fffd}.t"),
        ("['b.t', './[ab].t']", "b.t a.t"),
        ("'d/**'", "c.t"),
        ("'**/c.?'", "c.t"),
        ("'[1]'", "[1]"),
    ] {
        let plan = folder.plan(&format!("{ONE_STEP}input = {input}"), &[]);
        let names = input_files(&plan.steps[0]).map(|file| file.path.as_path().file_name().unwrap().to_string_lossy());
        assert_eq!(names.collect::<Vec<_>>().join(" "), expected);
    }
}

#[test]
fn large_plain_files_are_split_and_archives_are_not() {
    let folder = Folder::with(&[("a", "012\n456\n8\n"), ("b.gz", "012\n456\n8\n"), ("c", "")]);
    let plan = folder.plan(&format!("{ONE_STEP}input = '*'\nsplit = '4b'\n[steps.t]\nrun = 'x'\nshuffle = 's'"), &[]);
    let Source::Files(splits) = &plan.steps[0].source else { panic!() };
    assert_eq!(
        splits.iter().map(|split| split.piece.range.clone()).collect::<Vec<_>>(),
        [0..4, 4..8, 8..10, 0..10, 0..0]
    );
    assert!(matches!(plan.steps[1].source, Source::Shuffle { partitions: 5, .. }));
}

#[test]
fn a_split_step_that_names_its_input_file_gets_a_warning() {
    let folder = Folder::with(&[("in", &"line\n".repeat(1_000))]);
    for (split, run, warns) in
        [("1k", "wc $HEARTH_INPUT", true), ("1m", "wc $HEARTH_INPUT", false), ("1k", "wc", false)]
    {
        let job = format!("[steps.s]\ninput = 'in'\nsplit = '{split}'\nrun = '{run}'");
        let warnings = folder.resolve(&job, &[], &DataListing::new()).unwrap().warnings;
        assert_eq!(warnings.iter().any(|warning| warning.contains("the whole file")), warns, "{job}");
    }
}

#[test]
fn by_default_a_file_is_one_partition_and_a_large_one_gets_a_suggestion() {
    for (name, mebibytes, warnings) in [("f", 64, 0), ("f", 66, 1), ("f.XZ", 66, 0)] {
        let file = DataFile { path: name.into(), size: mebibytes << 20, cuts: Cuts::default() };
        let listing = [(everything(), vec![("n0".to_owned(), Ok(vec![file]))])].into();
        let resolved = Folder::with(&[]).resolve(&format!("{ONE_STEP}input = 'data:*'"), &[], &listing).unwrap();
        assert_eq!(resolved.warnings.iter().filter(|warning| warning.contains("add `split")).count(), warnings);
        assert!(matches!(&plan_of(resolved).steps[0].source, Source::Data(splits) if splits.len() == 1));
    }
}

fn everything() -> DataQuery {
    DataQuery { glob: "*".to_owned(), splitting: None }
}

#[test]
fn one_path_on_several_nodes_is_one_file_of_one_size() {
    let resolve = |sizes: &[(&str, u64)]| {
        let listed = |&(node, size): &(&str, u64)| {
            (node.to_owned(), Ok(vec![DataFile { path: "f".into(), size, cuts: Cuts::default() }]))
        };
        let listing = [(everything(), sizes.iter().map(listed).collect())].into();
        Folder::with(&[]).resolve(&format!("{ONE_STEP}input = 'data:*'"), &[], &listing).map(plan_of)
    };
    let Source::Data(splits) = resolve(&[("n0", 5), ("n1", 5), ("n1", 5)]).unwrap().steps.remove(0).source else {
        panic!()
    };
    assert_eq!(splits.iter().map(|split| split.nodes.join(",")).collect::<Vec<_>>(), ["n0,n1"]);
    assert!(resolve(&[("n0", 5), ("n1", 6)]).unwrap_err().contains("f has 5 bytes on n0 and 6 bytes on n1"));
    assert!(resolve(&[]).unwrap_err().contains("no file on any worker matches `data:*`"));
}

#[test]
fn a_marker_in_a_script_is_warned_of() {
    for (run, warns) in [
        ("['sh', '-c', 'echo {}']", true),
        ("['env', '/bin/bash', '-ec', 'echo {}']", true),
        ("'echo {}'", true),
        ("['sh', '-c', 'echo $1', 'sh', '{}']", false),
        ("['wc', '-c', '{}']", false),
        ("'find \"$HEARTH_ITEM\" -exec ls {} +'", false),
    ] {
        let resolved =
            Folder::with(&[]).resolve(&format!("[steps.s]\neach = '1'\nrun = {run}"), &[], &DataListing::new());
        assert_eq!(resolved.unwrap().warnings.iter().any(|warning| warning.contains("$HEARTH_ITEM")), warns, "{run}");
    }
}

#[test]
fn a_chain_of_ten_thousand_steps_plans_on_a_small_stack() {
    let links: String =
        (1..10_000).rev().map(|n| format!("[steps.s{n}]\nrun = 'x'\nshuffle = 's{}'\n", n - 1)).collect();
    let planning = move || crate::driver::outline(&Folder::with(&[]).plan(&(links + "[steps.s0]\nrun = 'x'"), &[]));
    let stages = std::thread::Builder::new().stack_size(512 << 10).spawn(planning).unwrap().join().unwrap();
    assert_eq!((stages.len(), stages[0].name(), stages[9_999].name()), (10_000, "s0", "s9999"));
}

#[test]
fn the_reference_has_every_key() {
    let reference = include_str!("../../../../docs/job-file.md");
    assert_eq!(file::STEP_KEYS.iter().find(|key| !reference.contains(&format!("| `{key}`"))), None);
    let commands = include_str!("../../../../docs/commands.md");
    assert_eq!(Layer::keys().find(|key| !commands.contains(&format!("`--{}", key.replace('_', "-")))), None);
}

#[test]
fn the_jobs_constraints_go_to_the_application_and_a_steps_stay_with_it() {
    let job = "priority = 3\nrequire = { os = 'linux', disk = ['ssd', 'nvme'] }\nexclude_node = ['a']\nper_node = 4\n\
               [steps.s]\nrun = 'x'\nrequire = 'gpu=a100, h100'\nper_node = 1\nresources = { gpu = 0.25 }";
    let resolve = |flags: &[&str]| Folder::with(&[]).resolve(job, flags, &DataListing::new()).unwrap();
    let of_step = "only on gpu=a100,h100; at most 1 executor a node";

    let resolved = resolve(&[]);
    let of_job = "only on disk=nvme,ssd and os=linux; not on a; at most 4 executors a node";
    assert_eq!((resolved.description.priority, resolved.description.constraints.to_string()), (3, of_job.to_owned()));
    let step = &plan_of(resolved).steps[0];
    assert_eq!(step.constraints.to_string(), of_step);
    assert_eq!(step.resources.to_string(), "1 core and 0.25 gpu");

    let flags = ["--priority", "-2", "--require", "disk=hdd", "--exclude-node", "b,c", "--per-node", "0", "--service"];
    let Resolved { description, work: Work::Service(demand), .. } = resolve(&flags) else { panic!("it has tasks") };
    let of_job = "only on disk=hdd and os=linux; not on a, b, c";
    assert_eq!((description.priority, description.constraints.to_string()), (-2, of_job.to_owned()));
    assert_eq!(demand[0].profile.constraints.to_string(), of_step);
}

#[test]
fn constraints_and_amounts_that_cannot_hold_are_mistakes() {
    for (top, key, expected) in [
        ("", "require = 'ssd'", "write a label and its values"),
        ("", "require = 'a=1,b=2'", "give each label on its own"),
        ("", "require = { a = [] }", "a value of `a` has 1 to"),
        ("", "per_node = 0", "at least 1"),
        ("", "exclude_node = 'a'", "it applies to the whole job"),
        ("require = 'a=1'", "require = 'a=2,3'", "agree on no value of `a`"),
        ("", "resources = { gpu = 1.5 }", "1.5 is neither whole nor below 1"),
        ("resource = 'gpu=0.0001'", "", "from 0.001"),
    ] {
        let mistakes = Folder::with(&[]).mistakes(&format!("{top}\n{ONE_STEP}{key}"), &[]);
        assert!(mistakes.contains(expected), "{mistakes}");
    }
}
