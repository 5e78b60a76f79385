//! What a task is given, how it is stopped, and what becomes of what it prints.

use std::fs;
use std::io::{self, Read};
use std::path::Path;
use std::process::Stdio;

use crate::harness::{Cluster, Sandbox, is_alive, wait_for, wait_until};

fn cluster_with(worker_flags: &[&str]) -> Cluster {
    let mut cluster = Cluster::start_master(Sandbox::new(), &[]);
    cluster.add_worker(worker_flags);
    cluster
}

fn count_files(folder: &Path) -> usize {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| if entry.path().is_dir() { count_files(&entry.path()) } else { 1 }).sum()
}

/// A figure from one of a process's files in `/proc`.
fn figure(pid: u32, file: &str, name: &str) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

#[test]
fn arguments_arrive_as_given() {
    let cluster = Cluster::start(1, 1);
    assert_eq!(cluster.run(&["submit", "--", "sh", "-c", "echo a && echo b"]).succeeds().stdout, "a\nb\n");
    let run = cluster.run(&["submit", "--", "printf", "[%s]", "", "two words", "$HOME;*", "{}"]).succeeds();
    assert_eq!(run.stdout, "[][two words][$HOME;*][{}]");

    cluster.write("no first line", "echo \"$1\"");
    cluster.shell("chmod +x 'no first line'").succeeds();
    assert_eq!(cluster.run(&["submit", "--", "./no first line", "a b"]).succeeds().stdout, "a b\n");
    cluster.run(&["submit", "--", "no-such-program"]).exits(1, "cannot run no-such-program");
}

#[test]
fn a_task_has_its_variables_and_nothing_of_the_executors() {
    let cluster = cluster_with(&["--cores", "2", "--resource", "gpu=[7]"]);
    let script = "echo $HEARTH_NODE $HEARTH_CORES $HEARTH_TASK_INDEX/$HEARTH_TASK_COUNT $HEARTH_ATTEMPT $HEARTH_ITEM \
                  $HEARTH_RESOURCE_GPU $CUDA_VISIBLE_DEVICES $OWN";
    let flags = ["submit", "--array", "5-6", "--resource", "gpu=1", "--env", "OWN=x"];
    let run = cluster.run(&[&flags[..], &["--", "sh", "-c", script]].concat()).succeeds();
    assert_eq!(run.sorted_lines(), ["n0 1 0/2 0 5 7 7 x", "n0 1 1/2 0 6 7 7 x"]);
    let run = cluster.run(&["submit", "--executor-cores", "2", "--", "printenv", "HEARTH_CORES"]).succeeds();
    assert_eq!(run.stdout, "1\n");

    let inherited = cluster.shell("ls /proc/self/fd").stdout;
    assert_eq!(cluster.run(&["submit", "--", "ls", "/proc/self/fd"]).succeeds().stdout, inherited);
    cluster.run(&["submit", "--", "sh", "-c", "kill -PIPE $$"]).exits(1, "signal 13");
}

#[test]
fn a_tasks_group_dies_with_it_and_a_daemon_does_not_hold_it_up() {
    let cluster = Cluster::start(1, 1);
    let script = "if [ $HEARTH_ITEM = 1 ]; then
                      sleep 1000 & echo $! > child
                      setsid sh -c 'echo $$ > daemon; exec sleep 1000' &
                      until [ -s daemon ]; do sleep 0.01; done
                  else ! kill -0 $(cat child); fi";
    cluster.run(&["submit", "--array", "1-2", "--executors", "1", "--", "sh", "-c", script]).succeeds();
    let daemon = cluster.read("daemon").trim().parse().unwrap();
    wait_until("the daemon to die with the executor", || !is_alive(daemon));
}

#[test]
fn a_timeout_does_not_count_the_time_in_the_queue() {
    let cluster = Cluster::start(1, 1);
    let script = "trap 'echo TERM $HEARTH_ITEM; exit 0' TERM; sleep 1000 & wait";
    let run =
        cluster.run(&["submit", "--array", "1-2", "--task-timeout", "1s", "--name", "slow", "--", "sh", "-c", script]);
    assert_eq!(run.exits(1, "timed out after 1s").sorted_lines(), ["TERM 1", "TERM 2"]);
}

#[test]
fn ten_thousand_silent_tasks_leave_few_files_and_any_can_be_read() {
    let cluster = Cluster::start(1, 2);
    cluster.write("4321", "found\n");
    let items = format!("{}4321\n{}", "/dev/null\n".repeat(4_321), "/dev/null\n".repeat(5_678));
    cluster.write("items", items);
    cluster.run(&["submit", "--each-line", "items", "--quiet", "--name", "many", "--", "cat", "{}"]).succeeds();
    assert!(count_files(&cluster.home()) < 50);
    assert_eq!(cluster.run(&["logs", "many", "--task", "4321"]).succeeds().stdout, "found\n");
    assert_eq!(cluster.run(&["logs", "many", "--task", "9999"]).succeeds().stdout, "");
}

#[test]
fn a_running_tasks_log_can_be_followed_to_its_end() {
    let cluster = Cluster::start(1, 1);
    let script = "echo first; until [ -e go ]; do sleep 0.01; done; seq 50000";
    let mut job = cluster.spawn(&["submit", "--quiet", "--name", "slow", "--", "sh", "-c", script]);
    cluster.wait_for_json(&["tasks", "slow"], |tasks| tasks[0]["state"] == "running");
    let mut follower = cluster.spawn(&["logs", "slow", "--task", "0", "--follow"]);
    follower.wait_for_line("first");
    cluster.write("go", "");
    assert!(follower.wait().succeeds().stdout == cluster.shell("echo first; seq 50000").stdout);
    job.wait().succeeds();
}

#[test]
fn the_log_cap_keeps_head_and_tail_and_never_cuts_data() {
    let cluster = cluster_with(&["--log-cap", "10m"]);
    let print = |size| format!("echo head; head -c {size} /dev/zero; echo tail");
    cluster.run(&["submit", "--quiet", "--name", "loud", "--", "sh", "-c", &print("1G")]).succeeds();
    let log = cluster.run(&["logs", "loud", "--task", "0"]).exits(3, "--log-cap").stdout;
    assert!(log.starts_with("head\n") && log.contains("bytes cut here") && log.ends_with("tail\n"));
    assert!((7 << 20..(10 << 20) + 200).contains(&log.len()), "{} bytes", log.len());

    let job = format!("[steps.a]\nrun = '{}'\noutput = 'out'\n[steps.b]\nfrom = 'a'\nrun = 'wc -c'", print("20M"));
    cluster.write("job.toml", job);
    assert_eq!(cluster.run(&["submit", "job.toml"]).succeeds().stdout.trim(), ((20 << 20) + 10).to_string());
    assert_eq!(cluster.path("out/part-00000").metadata().unwrap().len(), (20 << 20) + 10);
}

#[test]
fn a_task_over_its_memory_is_reported_with_peak_and_limit() {
    let cluster = Cluster::start(1, 1);
    for flag in ["--task-memory", "--executor-memory"] {
        // `tail` holds its one endless line in memory.
        let run = cluster.run(&["submit", flag, "64m", "--", "tail", "/dev/zero"]);
        run.exits(1, "out of memory: peak ").exits(1, "limit 64m");
    }
}

#[test]
fn piped_steps_fail_together_except_by_a_broken_pipe() {
    let cluster = Cluster::start(1, 1);
    let pipe = |first: &str, second: &str| {
        cluster.write("job.toml", format!("[steps.a]\nrun = {first}\n[steps.b]\nfrom = 'a'\nrun = {second}"));
        cluster.run(&["submit", "job.toml"])
    };
    assert_eq!(pipe("['yes']", "'head -1'").succeeds().stdout, "y\n");
    assert_eq!(pipe("'yes | cat'", "'head -1'").succeeds().stdout, "y\n");
    pipe("'echo why >&2; exit 7'", "'cat'").exits(1, "exit status 7").exits(1, "why");
    pipe("['yes']", "'exit 3'").exits(1, "exit status 3");
    pipe("'sleep 1000'", "['no-such-program']").exits(1, "cannot run no-such-program");
}

#[test]
fn no_task_passes_a_barrier_before_all_have_reached_it() {
    let cluster = Cluster::start(2, 2);
    let run = "for round in 1 2; do touch $round-$HEARTH_ITEM; hearth barrier; ls $round-* | wc -l; done";
    cluster.write("job.toml", format!("[steps.all]\neach = '1-4'\nbarrier = true\nrun = '{run}'"));
    assert_eq!(cluster.run(&["submit", "job.toml"]).succeeds().stdout, "4\n".repeat(8));
    cluster.run(&["barrier"]).exits(2, "barrier = true");
}

#[test]
fn a_slow_reader_stalls_the_task_and_grows_no_process() {
    const OUTPUT_BYTES: u64 = 100 << 20;
    let cluster = Cluster::start(1, 1);
    let script = format!("head -c {OUTPUT_BYTES} /dev/zero; until [ -e go ]; do sleep 0.01; done");
    let mut submit = cluster.hearth(&["submit", "--", "sh", "-c", &script]);
    let mut client = submit.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let is_writer = |(_, command): &(u32, String)| command.starts_with("head ");
    let (writer, _) = wait_for("the task", || cluster.processes().into_iter().find(is_writer));

    let mut samples = Vec::new();
    let written = wait_for("the task to stall", || {
        samples.push(figure(writer, "io", "wchar:").expect("the task wrote everything, though nobody read it"));
        samples.last_chunk::<30>().filter(|last| last[0] > 0 && last[0] == last[29]).map(|last| last[0])
    });
    assert!(written < 8 << 20, "{written} bytes are under way");

    let mut output = client.stdout.take().unwrap().take(OUTPUT_BYTES);
    assert_eq!(io::copy(&mut output, &mut io::sink()).unwrap(), OUTPUT_BYTES);
    for (pid, command) in cluster.processes() {
        // Without the binary's own code, which is 50 MiB of a debug build's master.
        let [peak, code] = ["VmHWM:", "RssFile:"].map(|name| figure(pid, "status", name).unwrap_or(0) << 10);
        let peak = peak.saturating_sub(code);
        assert!(peak < OUTPUT_BYTES / 4, "{command} took {peak} bytes");
    }
    cluster.write("go", "");
    assert!(client.wait().unwrap().success());
}

#[test]
fn a_program_that_cannot_start_is_explained_alike_for_tasks_and_services() {
    let cluster = Cluster::start(1, 1);
    cluster.write("windows.sh", "#!/bin/sh\r\ntrue\r\n");
    cluster.write("foreign.sh", "#! /no/such/shell -e\n");
    cluster.shell("chmod +x *.sh").succeeds();
    for (program, cause) in [
        ("./windows.sh", "it has Windows line ends"),
        ("./foreign.sh", "its interpreter /no/such/shell is missing"),
        ("foreign.sh", "not found on the PATH: for the file in its folder, write ./foreign.sh"),
        ("ls -l /", "no such program: no shell splits a command"),
        ("./absent", "No such file"),
    ] {
        for kind in ["--service=false", "--service"] {
            cluster.run(&["submit", kind, "--", program]).exits(1, &format!("cannot run {program}: {cause}"));
        }
    }
}
