//! What a task starts with is the submitter's, embedded and on a cluster alike.

use std::path::Path;

use crate::harness::{Cluster, Sandbox, wait_until};

const EVERYWHERE: [&str; 2] = ["--master local", ""];

/// With a worker that the shell commands `before` have prepared.
fn cluster_after(before: &str, flags: &[&str]) -> Cluster {
    let mut cluster = Cluster::start_master(Sandbox::new(), &[]);
    cluster
        .add_worker_under(&["sh", "-c", &format!("{before}; exec \"$@\""), "sh"], &[&["--cores", "2"], flags].concat());
    cluster
}

#[test]
fn programs_are_found_on_the_submitters_path_and_then_on_the_workers() {
    let cluster = cluster_after("PATH=$PWD/site:$PATH", &[]);
    for (program, says) in [("venv/python3", "venv"), ("site/python3", "site"), ("site/tool", "tool")] {
        cluster.write(program, format!("#!/bin/sh\necho {says}"));
    }
    cluster.shell("chmod +x */*");
    for master in EVERYWHERE {
        let run = cluster.shell(&format!("PATH=$PWD/venv:$PATH $HEARTH_BIN submit {master} -- python3"));
        assert_eq!(run.succeeds().stdout, "venv\n");
    }
    assert_eq!(cluster.run(&["submit", "--", "tool"]).succeeds().stdout, "tool\n");
}

#[test]
fn credentials_and_the_workers_variables_stay_behind_unless_asked_for() {
    let cluster = cluster_after("export CLOUD_KEY=w SSH_AUTH_SOCK=w OTHER=w SITE=w", &["--pass-env", "SITE"]);
    let seen = |flags: &str| {
        let show = "echo ${CLOUD_KEY-.}${SSH_AUTH_SOCK-.}${OTHER-.}${SITE-.} ${MINE-.}${MY_TOKEN-.}${SSH_TTY-.}";
        let submit = format!("MINE=s MY_TOKEN=s SSH_TTY=s $HEARTH_BIN submit {flags} -- sh -c '{show}'");
        cluster.shell(&format!("unset SSH_AUTH_SOCK; {submit}")).succeeds().stdout
    };
    for (flags, expected) in [
        ("", "...w s..\n"),
        ("--service", "...w s..\n"),
        ("--env MY_TOKEN", "...w ss.\n"),
        ("--export-env", "...w sss\n"),
        ("--export-env=false", "...w ...\n"),
        ("--master local", ".... ss.\n"),
        ("--master local --export-env=false", ".... ...\n"),
    ] {
        assert_eq!(seen(flags), expected, "{flags}");
    }
    cluster.shell("MY_TOKEN=s $HEARTH_BIN submit -- false").exits(1, "MY_TOKEN");
    cluster.shell("MY_TOKEN=s $HEARTH_BIN submit --detach -- false; $HEARTH_BIN wait false").exits(1, "MY_TOKEN");
    assert!(!cluster.shell("MY_TOKEN=s $HEARTH_BIN submit --master local -- false").stderr.contains("MY_TOKEN"));
}

#[test]
fn the_store_keeps_variables_for_a_resume_alone_and_never_an_embedded_runs_credentials() {
    let cluster = Cluster::start(1, 1);
    let is_stored = |value: &str| cluster.shell(&format!("grep -rqa {value} $HEARTH_HOME")).code == 0;
    for (nth, master) in EVERYWHERE.into_iter().enumerate() {
        // Twice, since the end of a page of the database can fall inside one.
        let variables =
            format!("MINE=inherited-value,inherited-value MY_TOKEN=secret-value GIVEN=given-value NTH={nth}");
        let task = "sh -c 'test -e ok$NTH && test ${#MINE}${#GIVEN} = 3111'";
        cluster.shell(&format!("{variables} $HEARTH_BIN submit {master} --env GIVEN -- {task}")).exits(1, "failed");
        assert!(is_stored("inherited-value") && !is_stored("secret-value"));
        cluster.shell(&format!("touch ok{nth}; $HEARTH_BIN resume {master} sh")).succeeds();
        wait_until("the variables to be erased", || !is_stored("inherited-value") && !is_stored("given-value"));
    }
}

#[test]
fn files_and_parts_have_the_submitters_modes() {
    let cluster = cluster_after("umask 022", &[]);
    let submit = "umask 002; $HEARTH_BIN submit";
    cluster.shell(&format!("{submit} --output attached -- touch own")).succeeds();
    cluster.shell(&format!("{submit} --detach --output detached -- echo; $HEARTH_BIN wait echo")).succeeds();
    cluster.shell(&format!("{submit} --service -- touch served")).succeeds();
    assert_eq!(cluster.shell("stat -c %a own served */* detached").stdout, "664\n".repeat(6) + "775\n");
}

#[test]
fn thread_counts_follow_the_cores_unless_the_user_has_set_them() {
    let cluster = cluster_after("export OMP_NUM_THREADS=64", &[]);
    let counts = |variables: &str, flags: &str| {
        let show = "sh -c 'echo $OMP_NUM_THREADS $OPENBLAS_NUM_THREADS $MKL_NUM_THREADS $RAYON_NUM_THREADS'";
        let unset = "unset OMP_NUM_THREADS OPENBLAS_NUM_THREADS MKL_NUM_THREADS RAYON_NUM_THREADS";
        cluster.shell(&format!("{unset}; {variables} $HEARTH_BIN submit {flags} -- {show}")).succeeds().stdout
    };
    assert_eq!(counts("", ""), "1 1 1 1\n");
    assert_eq!(counts("MKL_NUM_THREADS=5", "--task-cores 2"), "2 2 5 2\n");
    assert_eq!(counts("", "--task-cores 2 --env OMP_NUM_THREADS=1"), "1 1 1 2\n");
}

#[test]
fn a_tasks_tmpdir_is_its_own_and_short_and_goes_with_it() {
    let cluster = Cluster::start(1, 1);
    let script = "if [ $0 = 1 ]; then mktemp -d > first; touch $(cat first)/x; chmod 500 $(cat first); sleep 600; fi
                  test ! -e $(cat first) && test -z \"$(ls -A $TMPDIR)\" && echo $TMPDIR";
    let run = cluster.run(&["submit", "--array", "1-2", "--task-timeout", "2s", "--", "sh", "-c", script, "{}"]);
    let second = run.exits(1, "1 of 2 tasks failed").stdout;
    assert!((1..std::env::temp_dir().as_os_str().len() + 32).contains(&second.len()), "{second}");
    wait_until("the executor's to go", || !Path::new(second.trim()).parent().unwrap().exists());
    let given = cluster.run(&["submit", "--env", "TMPDIR=/mine", "--", "printenv", "TMPDIR"]);
    assert_eq!(given.succeeds().stdout, "/mine\n");
}

#[test]
fn a_quick_task_leaves_nothing_in_the_next_ones_tmpdir() {
    let cluster = Cluster::start(1, 1);
    let script = r#"ls -A "$TMPDIR"; case $0 in *[05]) touch "$TMPDIR/left";; *3) chmod 500 "$TMPDIR";; esac
                    case $0 in *4) stat -c %A "$TMPDIR" | cut -c 1-4;; esac"#;
    let run = cluster.run(&["submit", "--array", "1-40", "--", "sh", "-c", script, "{}"]);
    assert_eq!(run.succeeds().stdout, "drwx\n".repeat(4));
}

#[test]
fn a_worker_hands_out_the_gpus_that_it_may_see() {
    let cluster = cluster_after("export CUDA_VISIBLE_DEVICES=2,3", &["--resource", "gpu=2"]);
    let run = cluster.run(&["submit", "--resource", "gpu=2", "--", "printenv", "CUDA_VISIBLE_DEVICES"]);
    assert_eq!(run.succeeds().stdout, "2,3\n");
    cluster.shell("CUDA_VISIBLE_DEVICES=2,3 $HEARTH_BIN worker --port 0 --resource gpu=3").exits(2, "more than");
}

#[test]
fn work_starts_with_default_signals_the_given_limit_and_a_higher_score_for_the_oom_killer() {
    let mut cluster = Cluster::start_master(Sandbox::new(), &[]);
    let wrapper = ["sh", "-c", "ulimit -Sn 300; exec env --ignore-signal=USR1,HUP --block-signal=USR2 \"$@\"", "sh"];
    cluster.add_worker_under(&wrapper, &[]);
    let show = [
        "grep",
        "-hE",
        "^(Sig(Blk|Ign)|Max open|[0-9]+$)",
        "/proc/self/status",
        "/proc/self/limits",
        "/proc/self/oom_score_adj",
    ];
    let own_score: i32 = std::fs::read_to_string("/proc/self/oom_score_adj").unwrap().trim().parse().unwrap();
    for kind in ["--service=false", "--service"] {
        let shown = cluster.run(&[&["submit", kind, "--"], &show[..]].concat()).succeeds().stdout;
        let words: Vec<_> = shown.split_whitespace().collect();
        // The C library keeps the signals 32 and 33 for itself.
        let masks = [words[1], words[3]].map(|mask| u64::from_str_radix(mask, 16).unwrap() & !(3 << 31));
        assert_eq!((masks, words[7]), ([0, 0], "300"), "{shown}");
        assert_eq!(words.get(10).map_or(0, |score| score.parse().unwrap()), (own_score + 500).clamp(0, 1000));
    }
}
