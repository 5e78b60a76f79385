use insta::assert_snapshot;

use super::*;
use crate::job::origin::Origin;

#[test]
fn every_mistake_of_a_file_is_shown_at_its_line() {
    let job = "retrys = 2\n\n[steps.a]\nrun = 'true'\nmemory = 512\ncommand = 'x'\n";
    assert_snapshot!(Folder::with(&[]).mistakes(job, &[]), @r#"
    error: unknown key `retrys`
     --> job.toml:1:1
      |
    1 | retrys = 2
      | ^^^^^^
      |
      = help: did you mean `retries`?

    error: bad `memory`
     --> job.toml:5:10
      |
    5 | memory = 512
      |          ^^^
      |
      = help: "512" is not a size: write a number and a unit, such as 512m, 2g or 1.5GiB

    error: unknown key `command`
     --> job.toml:6:1
      |
    6 | command = 'x'
      | ^^^^^^^
      |
      = help: did you mean `run`?
    "#);
}

#[test]
fn a_cycle_is_named_in_full() {
    let job =
        "[steps.a]\nrun = 'x'\nfrom = 'c'\n[steps.b]\nrun = 'x'\nafter = ['a']\n[steps.c]\nrun = 'x'\nshuffle = 'b'";
    assert_snapshot!(Folder::with(&[]).mistakes(job, &[]), @r"
    error: the steps form a cycle: a needs c needs b needs a
     --> job.toml:6:10
      |
    6 | after = ['a']
      |          ^^^
      |
      = help: none of them could start, so remove one of the links
    ");
}

#[test]
fn mistakes_of_a_step_name_their_line_and_their_fix() {
    let folder = Folder::with(&[("in/a", "1"), ("full/part-00000", ""), ("nul", "a\nb\0")]);
    for (key, problem, fix) in [
        ("from = 'word'", "unknown step `word`", "did you mean `words`?"),
        ("from = ['words']", "expected a single value", "`shuffle` can read several"),
        ("shuffle = ['words', 'words']", "named twice", ""),
        ("after = 'b'", "cycle: b needs b", "remove one"),
        ("input = '*.txt'", "no file matches `*.txt`", "there is no /job/*.txt"),
        ("input = 'in'", "not the finished output", "write \"in/*\""),
        ("input = '~/a'", "no file matches", "not expanded"),
        ("input = 'in/[a'", "is not a glob", ""),
        ("input = ['in/a', 'data:a']", "both `data:` files and others", "two steps"),
        ("output = 'full'", "/job/full is not empty", "--overwrite"),
        ("output = 'in/a'", "cannot write output into /job/in/a", ""),
        ("output = 'out'", "`words` and `b` both write", "of its own"),
        ("output = 'out/b'", "inside the output of step `words`", "of its own"),
        ("each = 100", "a range in quotes", "\"1-100\""),
        ("each = '9-1'", "bad `each`", "write 1-9"),
        ("each = '0-18446744073709551615'", "bad `each`", "limit of 10000000 tasks"),
        ("each_line = 'missing'", "cannot read items from /job/missing", ""),
        ("each_line = 'nul'", "line 2 holds a NUL byte", "UTF-8"),
        ("partitions = 2", "only to a step with `shuffle`", "remove it"),
        ("combine = 'x'", "only to a step with `shuffle`", "remove it"),
        ("split = '1m'", "only to a step with `input`", "remove it"),
        ("cores = 0", "bad `cores`", "at least 1"),
        ("retries = -1", "bad `retries`", "whole number"),
        ("timeout = 30", "bad `timeout`", "30s"),
        ("weight = nan", "bad `weight`", "0.001"),
        ("cache = 'yes'", "bad `cache`", "true or false"),
        ("resources = { gpu = 'two' }", "bad `resources`", "gpu=1"),
        ("env = ['NEVER_SET_ANYWHERE']", "is not set here", "NEVER_SET_ANYWHERE=VALUE"),
        ("queue = 'etl'", "unknown key `queue`", "above the first step"),
        ("prefer = \"\\d\"", "escape", "single quotes"),
        ("prefer = “a”", "", "straight quotes"),
    ] {
        let job = format!("[steps.words]\nrun = 'x'\noutput = 'out'\n[steps.b]\nrun = 'x'\n{key}\n");
        let told = folder.mistakes(&job, &[]);
        assert!([problem, fix, "job.toml:6:"].iter().all(|part| told.contains(part)), "{key} gave\n{told}");
    }
}

#[test]
fn mistakes_of_a_whole_job() {
    let folder = Folder::with(&[("a/f", "1"), ("b/f", "2")]);
    let one = |top: &str| format!("{top}\n[steps.s]\nrun = 'x'\n");
    for (job, flags, told) in [
        (String::new(), &[][..], "the job has no steps"),
        ("[steps.s]".to_owned(), &[], "step `s` has no command"),
        ("[[steps]]\nrun = 'x'".to_owned(), &[], "start each with [steps.NAME]"),
        ("[step.s]\nrun = 'x'".to_owned(), &[], "did you mean `steps`?"),
        ("[steps.'a:b']\nrun = 'x'".to_owned(), &[], "no colon"),
        (one("") + "each = '1'\ninput = 'a/f'", &[], "has `each` already"),
        (one("") + "input = 'a/f'\noutput = 'a'", &["--overwrite"], "put the input /job/a/f at risk"),
        (one("") + "cores = 4", &["--total-cores=2"], "needs 4 cores, and the job may hold 2"),
        (one("") + "[steps.t]\nrun = 'x'", &["--output=o"], "--output is for a job with one last step"),
        (one("") + "[steps.t]\nrun = 'x'", &["--array=1"], "--array needs a job of one step"),
        (one("run = 'x'"), &[], "it belongs to a step"),
        (one("timeout = '1s'"), &[], "write `task_timeout`"),
        (one("detach = 'perhaps'"), &[], "write true or false"),
        (one("file = ['a/f', 'b/f']"), &[], "/job/a/f has the same name"),
        (one("file = 'missing'"), &[], "cannot ship /job/missing"),
        (one("executors = 2\nmax_executors = 4"), &[], "`executors` and `max_executors` rule each other out"),
        (one("min_executors = 3"), &["--max-executors=2"], "`min_executors` is 3, more than the 2 of --max-executors"),
        (one(""), &["--task-memory=2g", "--executor-memory=1g"], "--task-memory is 2g, more than the 1g"),
        (one(""), &["--service", "--retries=1"], "--retries is for tasks"),
        (one(""), &["--only=ss"], "did you mean `s`?"),
        (one(""), &["--only=s:0-1"], "has no partition 1: it has 1 partition"),
        (format!("a = {}", "[".repeat(100_000)), &[], "recurs"),
        (one("").replace('\n', "\r"), &[], "Unix or Windows line ends"),
        (one("name\u{a0}= 'a'"), &[], "no-break space"),
        (one("") + "each = '1-9999999'\n[steps.t]\nrun = 'x'\nshuffle = 's'", &[], "limit of 10000000 tasks"),
        (" ".repeat(17 << 20), &[], "limit of 16m"),
    ] {
        let mistakes = folder.mistakes(&job, flags);
        assert!(mistakes.contains(told), "{job:.200} with {flags:?} gave\n{mistakes:.1000}");
    }
}

#[test]
fn a_caller_of_the_api_gets_nothing_of_the_workers_own() {
    for (top, step, told) in [
        ("export_env = true", "", "the exported environment would be the worker's own"),
        ("env = ['PATH']", "", "the variable PATH would be the worker's own"),
        ("", "env = ['PATH']", "the variable PATH would be the worker's own"),
        ("", "each_line = '-'", "standard input would be the worker's own"),
        ("", "each_line = '/dev/stdin'", "/dev/stdin would be the worker's own"),
        ("file = '/proc/self/environ'", "", "/proc/self/environ would be the worker's own"),
        ("", "input = 'Cargo.toml'", "Cargo.toml is relative, and the job has no folder"),
    ] {
        let job = Job::from_text("job", &format!("{top}\n[steps.s]\nrun = 'x'\n{step}")).unwrap();
        let job =
            Configured::new(job.with_origin(Origin::Caller { folder: None }), Layer::default(), &Layer::default());
        let error = resolve(&job.unwrap(), &DataListing::new()).err().unwrap().to_string();
        assert!(error.contains(told) && error.starts_with("job, line "), "{error}");
    }
}

#[test]
fn control_characters_in_a_file_do_not_reach_the_terminal() {
    for job in ["\"\\u001b[2J\" = 1", "a = '\x1b[2J'", "[steps.s]\nrun = 'x'\nfrom = \"\\u001b[2J\""] {
        assert!(!check_text(job).unwrap_err().contains('\x1b'), "{job:?}");
    }
    assert!(check_text("a = '\u{9b}2J'").unwrap_err().contains("a = '¿2J'"));
}

#[test]
fn a_script_given_as_a_job_file_is_told_how_to_run() {
    let folder = Folder::with(&[("train.sh", "#!/bin/sh\necho hello\n"), ("job.toml", "echo hello\n")]);
    for (name, is_command) in [("train.sh", true), ("absent", true), ("job.toml", false)] {
        let error = Job::load(folder.0.path().join(name)).unwrap_err().to_string();
        assert_eq!(error.contains("put -- before it"), is_command, "{error}");
    }
}
