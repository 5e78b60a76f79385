//! Work under real Unix accounts, on workers that are root. The accounts are made on first use, and stay.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;
use std::sync::Once;

use serde_json::json;

use super::{Member, public_binary};
use crate::harness::{Cluster, Sandbox, Signal, wait_for, wait_until};

const FIRST: &str = "hearth-test-a";
const SECOND: &str = "hearth-test-b";
/// Of the first alone.
const GROUP: &str = "hearth-test-lab";

fn make_accounts() {
    static MADE: Once = Once::new();
    MADE.call_once(|| {
        let script = format!(
            "groupadd --force {GROUP}; id {FIRST} || useradd --create-home --groups {GROUP} {FIRST}; \
             id {SECOND} || useradd --create-home {SECOND}"
        );
        let made = Command::new("sh").args(["-ec", &script]).output().unwrap();
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
    });
}

/// Each worker has a variable and a descriptor that no user may get. The home is open to all, so its files' own modes count.
fn cluster(workers: usize, flags: &[&str]) -> Cluster {
    make_accounts();
    let mut cluster = Cluster::start_master(Sandbox::new(), &[]);
    let binary = format!("HEARTH_BIN={}", public_binary(&cluster).display());
    let careless =
        ["env", "OF_THE_WORKER=hush-hush", &binary, "sh", "-c", r#"exec "$@" 7<"$HEARTH_HOME/secret""#, "sh"];
    for _ in 0..workers {
        cluster.add_worker_under(&careless, &[&["--cores", "3"], flags].concat());
    }
    cluster
}

#[track_caller]
fn output_of(member: &Member, flags: &[&str], script: &str) -> String {
    member.run(&[&["submit"], flags, &["--", "bash", "-c", script]].concat()).succeeds().stdout
}

#[test]
#[ignore = "needs root"]
fn tasks_services_and_drivers_run_under_their_users_account_with_its_groups_and_home() {
    let cluster = cluster(1, &[]);
    let member = Member::add(&cluster, "loader", &["--account", FIRST]);
    let report = r#"echo "$(id -un) $(id -run) $(id -Gn) $USER $HOME" > /dev/stdout"#;
    let expected = format!("{FIRST} {FIRST} {FIRST} {GROUP} {FIRST} /home/{FIRST}\n");
    for flags in [&[][..], &["--task-memory", "50m"], &["--export-env=false"]] {
        assert_eq!(output_of(&member, flags, report), expected, "{flags:?}");
    }
    let service = member.detach(&["--service", "--executors", "1", "--executor-memory", "50m"], report);
    member.run(&["wait", &service]).succeeds();
    assert_eq!(member.run(&["logs", &service]).succeeds().stdout, expected);
    let hog = ["submit", "--task-memory", "50m", "--", "sh", "-c", "head -c 500m /dev/zero | tail"];
    member.run(&hog).exits(1, "limit 50m");

    cluster
        .shell(&format!("install -d -o {FIRST} -m 700 own; install -d -m 700 closed; seq 3 > closed/input"))
        .succeeds();
    let submit = |job: &str| member.web().submit(&json!({"kind": "tasks", "job": job, "folder": cluster.path("")}));
    let writing = submit("[steps.a]\nrun = 'echo x'\noutput = 'own/out'");
    member.web().wait_for(&writing, |app| app["state"] == "finished");
    assert_eq!(cluster.shell("stat -c %U own/out own/out/* | sort -u").stdout, format!("{FIRST}\n"));
    let reading = submit("[steps.a]\nrun = 'cat'\ninput = 'closed/input'");
    member.web().wait_for(&reading, |app| app["state"] == "failed");

    assert_eq!(cluster.run(&["submit", "--", "id", "-un"]).succeeds().stdout, "root\n");
    Member::add(&cluster, "unknown", &[]).run(&["submit", "--", "true"]).exits(1, "has no Unix account unknown");
    cluster.wait_for_idle();
}

#[test]
#[ignore = "needs root"]
fn a_task_reads_nothing_of_the_clusters_or_of_another_users() {
    let cluster = cluster(2, &[]);
    let [first, second] = [FIRST, SECOND].map(|name| Member::add(&cluster, name, &[]));
    cluster.write("closed/shipped", "hush-hush\n");
    let job = r#"
        file = ["shipped"]
        env = { OF_THE_JOB = "hush-hush" }
        [steps.map]
        each = "1-4"
        run = "cat shipped; cat shipped >&2"
        [steps.reduce]
        shuffle = "map"
        partitions = 1
        run = "cat >&2; cp shipped $TMPDIR/; echo reduced; sleep 600"
    "#;
    let job = cluster.write("closed/job.toml", job);
    cluster.shell("chmod 700 closed").succeeds();
    let app = first.run(&["submit", "--detach", job.to_str().unwrap()]).succeeds().stdout.trim().to_owned();
    wait_until("the last step", || first.run(&["logs", &app, "--task", "reduce:0"]).stdout.contains("reduced"));

    let (root, secret) = (cluster.path(".."), fs::read_to_string(cluster.home().join("secret")).unwrap());
    let prying = format!(
        r#"grep -rlas -e "$(echo hush)-hush" {root}/home /tmp/hearth-*-*/ /proc/[0-9]*/environ
           find {root}/home /proc/[0-9]*/fd/7 -type f -readable ! -path '*/accounts/{SECOND}/*' 2>/dev/null
           for process in $$ $PPID; do ls -l /proc/$process/fd | grep -e secret -e cgroup | grep -v /task-; done
           kill -0 "$(cut -d ' ' -f 4 /proc/$PPID/stat)" 2>/dev/null && echo the keeper takes signals
           true"#,
        root = root.display()
    );
    let everywhere = ["--array", "1-2", "--executors", "2", "--per-node", "1", "--task-memory", "200m"];
    assert_eq!(output_of(&second, &everywhere, &prying), "");
    assert!(cluster.shell(&prying).stdout.contains("/shipped"), "root finds what the user does not");

    // Nor does an executor's memory, which is a copy of its keeper's, hold anything that leads to the secret.
    for executor in cluster.wait_for_json(&["status", &app], |app| app["cores"] != 0)["executors"].as_array().unwrap() {
        if let Some(pid) = executor["pid"].as_u64().filter(|_| executor["state"] == "running") {
            assert!(!memory_of(pid).windows(32).any(|window| window == &secret.as_bytes()[..32]));
        }
    }
    second.run(&["logs", &app]).exits(3, &format!("its owner {FIRST}"));
}

#[test]
#[ignore = "needs root"]
fn an_executor_stays_for_its_own_user_alone() {
    let cluster = cluster(1, &[]);
    let members = [FIRST, SECOND].map(|name| (name, Member::add(&cluster, name, &[])));
    let mut users_of_executors = BTreeMap::new();
    // A slow machine can miss the moment for which an executor stays.
    wait_until("an executor to be used again", || {
        let mut is_used_again = false;
        for (name, member) in [0, 0, 1, 1].map(|position| &members[position]) {
            let report = output_of(member, &[], r#"echo $PPID $(id -un) $(stat -c %U "$TMPDIR" "$HEARTH_HOME/login")"#);
            let (executor, owners) = report.trim().split_once(' ').unwrap();
            assert_eq!(owners, [*name; 3].join(" "));
            let earlier = users_of_executors.insert(executor.to_owned(), name);
            assert!(earlier.is_none_or(|earlier| earlier == name));
            is_used_again |= earlier.is_some();
        }
        is_used_again
    });
    cluster.wait_for_no_process_but(&[cluster.master.pid(), cluster.workers[0].pid()]);
}

fn memory_of(pid: u64) -> Vec<u8> {
    let (mut all, memory) = (Vec::new(), fs::File::open(format!("/proc/{pid}/mem")));
    for line in
        fs::read_to_string(format!("/proc/{pid}/maps")).unwrap_or_default().lines().filter(|line| line.contains(" rw"))
    {
        let mut bounds = line.split(['-', ' ']).map(|number| u64::from_str_radix(number, 16).unwrap());
        let (start, end) = (bounds.next().unwrap(), bounds.next().unwrap());
        let mut bytes = vec![0; (end - start) as usize];
        if memory
            .as_ref()
            .is_ok_and(|memory| std::os::unix::fs::FileExt::read_exact_at(memory, &mut bytes, start).is_ok())
        {
            all.append(&mut bytes);
        }
    }
    all
}

#[test]
#[ignore = "needs root"]
fn data_is_read_with_the_users_own_rights() {
    let data = Sandbox::new();
    make_accounts();
    data.write("of-the-lab", "results\n");
    data.shell(&format!("chgrp {GROUP} of-the-lab; chmod 640 of-the-lab; chmod 755 . ..")).succeeds();
    let mut cluster = cluster(1, &[]);
    cluster.add_worker(&["--data", data.path("").to_str().unwrap()]);
    cluster.run(&["drain", "n1"]).succeeds();
    let [first, second] = [FIRST, SECOND].map(|name| Member::add(&cluster, name, &[]));
    cluster.write("job.toml", "[steps.a]\ninput = 'data:of-the-lab'\nrun = 'cat'");
    assert_eq!(first.run(&["submit", "job.toml"]).succeeds().stdout, "results\n");
    assert_eq!(second.run(&["submit", "job.toml"]).exits(1, "Permission denied").stdout, "");
}

#[test]
#[ignore = "needs root"]
fn links_that_a_task_leaves_lead_the_worker_nowhere() {
    let mut cluster = cluster(1, &["--retention-interval", "50ms"]);
    let member = Member::add(&cluster, FIRST, &[]);
    let (victim, secret) = (cluster.path("victim"), cluster.home().join("secret"));
    for name in ["stdout", "work/file", "executor-0/stdout", "app/executor-0/stdout"] {
        cluster.write(victim.join(name), "hush-hush\n");
    }
    cluster.shell("chmod 700 victim").succeeds();
    let listing = "find victim -printf '%p %m %U %s\n' | sort";
    let before = cluster.shell(listing).stdout;

    let (victim, secret) = (victim.display(), secret.display());
    let service = |script: &str| {
        let app =
            member.detach(&["--service", "--executors", "1", "--cwd", "/"], &format!("cd {{work_dir}}; {script}"));
        member.run(&["wait", &app]).succeeds();
        app
    };
    for script in [
        format!("ln -sf {secret} ../stdout; ln -s {secret} file"),
        "ln -sf /proc/self/fd/7 ../stdout; mkfifo ../stderr pipe".to_owned(),
        "mkfifo ../stdout; echo more than the keeper can write".to_owned(),
        format!("cd ..; rm -r work; ln -s {victim}/work work"),
        format!("cd ../..; rm -r executor-0; ln -s {victim} executor-0"),
        format!("cd ../../..; rm -r $HEARTH_APP_ID; ln -s {victim} $HEARTH_APP_ID"),
        format!(
            "cd {{scratch_dir}}/../..; rm -r $HEARTH_APP_ID; ln -s {victim} $HEARTH_APP_ID; rmdir $TMPDIR; ln -s {victim} $TMPDIR"
        ),
    ] {
        let app = service(&script);
        for command in [&["logs", &app][..], &["logs", &app, "--stderr"], &["fetch", &app, "fetched"]] {
            assert_eq!(cluster.run(command).stdout, "", "{script}");
        }
    }
    assert_eq!(cluster.shell("find fetched -type f").stdout, "");

    // Its successor clears up after it, and deletes all that retention may.
    let app = member.detach(&["--service", "--executors", "1"], "sleep 600");
    cluster.wait_for_executors(&app, 1);
    member.run(&["kill", &app]).succeeds();
    cluster.workers[0].kill();
    let work = cluster.home().join("work-n0");
    cluster.add_worker(&[
        "--work-dir",
        work.to_str().unwrap(),
        "--retention-size",
        "0",
        "--retention-interval",
        "50ms",
    ]);
    let left = format!("find {} -name 'executor-*' -type d -o -name ownership.json -path '*{app}*'", work.display());
    wait_until("retention", || cluster.shell(&left).stdout.is_empty());
    assert_eq!(cluster.shell(listing).stdout, before);
}

#[test]
#[ignore = "needs root"]
fn a_worker_in_a_closed_home_needs_no_setting_and_keeps_its_users_work_through_a_restart() {
    let mut cluster = cluster(0, &[]);
    let home = Member::add(&cluster, "machines", &["--role", "worker"]).home;
    let worker = cluster.spawn_command(cluster.hearth(&["worker", "--port", "0"]).env("HEARTH_HOME", &home));
    worker.wait_for_line("is ready");
    assert!(!home.join("secret").exists());
    let member = Member::add(&cluster, FIRST, &[]);
    let mut job = member.spawn(&[
        "submit",
        "--",
        "sh",
        "-c",
        "echo $HEARTH_HOME; until test -e go; do sleep 0.05; done; echo done",
    ]);
    let area = wait_for("the task", || Some(job.stdout().split_once(&format!("/{FIRST}/"))?.0.to_owned()));
    assert!(area.starts_with("/var/lib/hearth-accounts/"), "{area}");

    cluster.master.kill();
    worker.signal(Signal::USR2);
    worker.wait_for_line("has restarted in place");
    cluster.write("go", "");
    job.wait_for_line("done");
    cluster.restart_master();
    job.wait().succeeds();
    drop(worker);
    fs::remove_dir_all(area).unwrap();
}
