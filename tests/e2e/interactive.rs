//! `hearth run`, at a terminal and between pipes.

use std::fs::File;

use crate::harness::{Cluster, Proxy, Sandbox, Signal, Terminal, free_port, wait_until};

#[test]
fn a_shell_has_the_terminal_its_size_and_ctrl_c() {
    let cluster = Cluster::start(1, 2);
    let mut terminal = Terminal::run(&cluster, &["run", "--task-cores", "2", "--env", "PS1=ready>"]);
    terminal.shows("ready>");
    assert!(terminal.is_raw());
    terminal.press("echo $HEARTH_NODE $HEARTH_CORES $(stty size </dev/tty)\r");
    terminal.shows("n0 2 10 80\r\n");
    terminal.press("sh -c 'echo $HEARTH_NODE sleeps; exec sleep 600'\r");
    terminal.shows("n0 sleeps");
    terminal.press("\x03");
    terminal.shows("ready>");
    terminal.press("echo status $?; sleep 600 & exit 7\r");
    terminal.shows("status 130");
    assert_eq!((terminal.exit_code(), terminal.is_raw()), (Some(7), false));
    cluster.wait_for_idle();
}

#[test]
fn a_full_screen_program_follows_a_resize_on_an_embedded_cluster() {
    let sandbox = Sandbox::new();
    sandbox.write("text", (1..100).map(|number| format!("line {number}.\n")).collect::<String>());
    let mut terminal = Terminal::run(&sandbox, &["run", "--export-env=false", "less", "-Psprompt", "text"]);
    terminal.shows("\x1b[?1049h");
    let screen = terminal.shows("prompt");
    assert!(screen.contains("line 9.") && !screen.contains("line 10."), "{screen:?}");
    terminal.resize(30, 100);
    terminal.shows("line 29.");
    assert!(!terminal.shows("prompt").contains("line 30."));
    terminal.press("q");
    terminal.shows("\x1b[?1049l");
    assert_eq!((terminal.exit_code(), terminal.is_raw()), (Some(0), false));
    sandbox.wait_for_no_process_but(&[]);
    assert_eq!(sandbox.json(&["status", "less"])["state"], "finished");
}

/// Counts its runs, and notes a hangup once: it gets HUP both from its executor and from its terminal's closing.
const COUNTED: &str =
    "echo run >>runs; trap 'trap \"\" HUP; echo hangup >>runs; exit' HUP; trap '' TERM; echo started; sleep 600 & wait";

#[test]
fn it_ends_with_its_terminal_or_its_connection_and_never_runs_again() {
    let mut cluster = Cluster::start_master(Sandbox::new(), &["--lease", "4s"]);
    let port = free_port().to_string();
    let proxy = Proxy::start(&format!("127.0.0.1:{port}"));
    cluster.add_worker(&["--cores", "1", "--port", &port, "--advertise", &proxy.address]);
    let close: &dyn Fn(&mut Terminal) = &Terminal::close;
    for (cause, code) in [(close, 130), (&|_| proxy.heal(), 3), (&|_| proxy.cut(), 3)] {
        cluster.write("runs", "");
        let mut terminal = Terminal::run(&cluster, &["run", "--name", "once", "--", "sh", "-c", COUNTED]);
        terminal.shows("started");
        cause(&mut terminal);
        if code == 3 {
            terminal.shows("the connection to the command is lost");
            assert!(!terminal.is_raw());
        }
        assert_eq!(terminal.exit_code(), Some(code));
        cluster.wait_for_idle();
        assert_eq!(cluster.read("runs"), "run\nhangup\n");
        cluster.run(&["resume", "once"]).exits(2, "hearth run");
    }
}

#[test]
fn neither_a_lost_executor_nor_a_default_of_retries_runs_it_again() {
    let cluster = Cluster::start(2, 1);
    let mut command = cluster.hearth(&["run", "--", "sh", "-c", "echo run >>runs; echo started; exec sleep 600"]);
    let mut run = cluster.spawn_command(command.env("HEARTH_SUBMIT_RETRIES", "3").env("HEARTH_SUBMIT_DETACH", "true"));
    run.wait_for_line("started");
    cluster.run(&["kill", "sh", "--executor", "0"]).succeeds();
    run.wait().exits(1, "killed by hand");
    assert_eq!(cluster.read("runs"), "run\n");
}

#[test]
fn pipes_pass_byte_for_byte_and_so_does_the_exit_code() {
    let cluster = Cluster::start(1, 1);
    let bytes: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(5 << 20).collect();
    let mut command =
        cluster.hearth(&["run", "--", "sh", "-c", "cat; test -t 1 || printf 'no\\nterminal' >&2; exit 42"]);
    let run = cluster.spawn_command(command.stdin(File::open(cluster.write("input", &bytes)).unwrap())).wait();
    assert_eq!((run.code, &*run.stderr), (42, "no\nterminal"));
    assert!(run.stdout_bytes == bytes);

    assert_eq!(cluster.shell("yes | $HEARTH_BIN run -- head -2").succeeds().stdout, "y\ny\n");
    assert_eq!(cluster.shell("$HEARTH_BIN run -- yes | head -1").succeeds().stdout, "y\n");
    assert_eq!(cluster.shell("echo 'echo $HEARTH_NODE' | SHELL=sh $HEARTH_BIN run").succeeds().stdout, "n0\n");
    cluster.run(&["run", "--", "no-such-program"]).exits(127, "no-such-program");
    cluster.run(&["run", "--", "sh", "-c", "kill -USR1 $$"]).exits(138, "");
    cluster.run(&["run", "--time-limit", "200ms", "--", "sleep", "600"]).exits(1, "timed out");
    cluster.run(&["run", "--array", "1-3", "--", "true"]).exits(2, "no --array");
    cluster.wait_for_idle();
}

#[test]
fn without_a_terminal_ctrl_c_reaches_a_command_that_reads_nothing_or_ends_the_wait() {
    let cluster = Cluster::start(1, 1);
    let script = "trap 'echo bye; exit 5' INT; echo started; while :; do sleep 0.1; done";
    let mut command = cluster.hearth(&["run", "--", "sh", "-c", script]);
    let mut first = cluster.spawn_command(command.stdin(File::open("/dev/zero").unwrap()));
    first.wait_for_line("started");

    let mut second = cluster.spawn(&["run", "--name", "second", "--", "touch", "ran"]);
    wait_until("the second to wait", || cluster.run(&["why", "second"]).stdout.contains("wants"));
    second.signal(Signal::INT);
    second.wait().exits(130, "");

    first.signal(Signal::INT);
    assert_eq!(first.wait().exits(5, "").stdout, "started\nbye\n");
    cluster.wait_for_idle();
    assert!(!cluster.path("ran").exists());
}

#[test]
fn its_help_speaks_of_nothing_that_it_cannot_run() {
    let help = Sandbox::new().run(&["run", "--help"]).succeeds().stdout;
    let help = Vec::from_iter(help.split_whitespace()).join(" ");
    assert!(help.contains("--resource") && !help.contains("job file") && !help.contains("service"), "{help}");
}
