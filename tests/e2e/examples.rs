//! Everything under examples/, and the Rust API that one of them shows.

#[path = "../../examples/submit.rs"]
mod submit_example;

use std::process::ExitCode;
use std::{env, io};

use hearth_client::{ErrorKind, Event, Job, Outcome, Step};

use crate::harness::{Cluster, Run, Sandbox, free_port, wait_until};

fn example(name: &str) -> String {
    format!("{}/examples/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn output_of(name: &str) -> String {
    let job = example(&format!("{name}/job.toml"));
    Sandbox::new().run(&["submit", "--master", "local:2", &job]).succeeds().stdout
}

#[test]
fn the_word_count_agrees_with_a_local_pipeline() {
    let texts = example("wordcount/texts");
    let pipeline = "tr -cs A-Za-z '\\n' | tr A-Z a-z | grep .... | sort | uniq -c | sort -k1,1nr -k2 | head -10";
    let local = Sandbox::new().shell(&format!("export LC_ALL=C; cat '{texts}'/*.txt | {pipeline}")).succeeds();
    let chart = local.stdout.lines().map(|line| {
        let (count, word) = line.trim().split_once(' ').unwrap();
        format!("{word:8} {count:>3} {}\n", "#".repeat(count.parse().unwrap()))
    });
    assert_eq!(output_of("wordcount"), chart.collect::<String>());
    assert_eq!(local.stdout.lines().count(), 10);
}

#[test]
fn the_join_sums_each_products_orders() {
    assert_eq!(output_of("join"), "kettle\t8\nlamp\t4\npoker\t3\n");
}

#[test]
fn the_sweep_names_its_best_throw() {
    assert_eq!(output_of("sweep"), "best of 17 throws: 92 m, at 40 degrees\n");
}

#[test]
fn the_samples_are_counted_one_by_one() {
    let sandbox = Sandbox::new();
    sandbox.shell(&format!("cp '{}'/*.* .", example("samples"))).succeeds();
    let report = sandbox.run(&["submit", "job.toml"]).succeeds().stdout;
    assert_eq!(report, "s01\tcontrol\t6\ns02\ttreated\t2\ns03\ttreated\t7\n");
}

#[test]
fn the_grid_shares_a_gpu_and_names_its_best_run() {
    let mut cluster = Cluster::start(0, 0);
    cluster.add_worker(&["--cores", "2", "--resource", "gpu=[3]"]);
    let best = cluster.run(&["submit", &example("grid/job.toml")]).succeeds().stdout;
    assert_eq!(best, "0.0010 is the loss of lr 0.5 and seed 2, on GPU 3\n");
}

#[test]
fn the_barrier_jobs_ranks_meet() {
    let printed = output_of("barrier");
    assert!(printed.starts_with("rank 0 of 2 is ready, among "), "{printed}");
    assert!(printed.ends_with("rank 1 knows that every rank is ready\n"), "{printed}");
}

#[test]
fn the_training_job_meets_across_nodes_and_goes_on_from_what_it_saved_before_a_drain() {
    let mut cluster = Cluster::start(2, 2);
    let (job, checkpoint) = (example("training/job.toml"), format!("CHECKPOINT={}", cluster.path("saved").display()));
    // The first attempt is slow, so that the drain always finds it at work.
    let pace = cluster.write("pace", "export EPOCH_SECONDS=$((HEARTH_ATTEMPT == 0 ? 2 : 0))");
    let pace = format!("BASH_ENV={}", pace.display());
    cluster.run(&["submit", "--detach", &job, "--env", &checkpoint, "--env", &pace]).succeeds();
    for rank in ["0", "1"] {
        wait_until("a rank to start", || cluster.run(&["logs", "training", "--task", rank]).stdout.contains("epoch 0"));
    }
    cluster.run(&["drain", "n1", "--deadline", "89s"]).succeeds();
    cluster.add_worker(&["--cores", "2"]);
    cluster.run(&["wait", "training"]).succeeds();
    let printed = cluster.run(&["logs", "training"]).stdout;
    assert_eq!(printed.matches("has learnt the weight 3.000").count(), 2, "{printed}");
    assert!(printed.contains(" on n0") && printed.contains(" on n2") && !printed.contains("epoch 0"), "{printed}");
}

/// The Rust API reads the environment, so a test of it runs itself again in a sandbox, with this variable set.
const INSIDE: &str = "E2E_IS_INSIDE";

fn run_inside(sandbox: &Sandbox, test: &str) -> Run {
    let mut itself = sandbox.command(env::current_exe().unwrap());
    let run = sandbox.spawn_command(itself.env(INSIDE, "").args([test, "--nocapture"])).wait().succeeds();
    assert!(run.stdout.contains(" 1 passed"), "{}", run.stdout);
    run
}

#[test]
fn the_rust_program_submits_and_follows_a_job() {
    if env::var_os(INSIDE).is_some() {
        return assert_eq!(submit_example::main(), ExitCode::SUCCESS);
    }
    let cluster = Cluster::start(1, 2);
    let run = run_inside(&cluster, "the_rust_program_submits_and_follows_a_job").exits(0, "sum:0 ended on n0");
    assert!(run.stdout.contains("385\n"), "{}", run.stdout);
}

#[test]
fn a_program_hears_of_failures_and_can_detach_kill_and_wait() {
    if env::var_os(INSIDE).is_none() {
        run_inside(&Sandbox::new(), "a_program_hears_of_failures_and_can_detach_kill_and_wait");
        return;
    }
    let daemons = Cluster::start(1, 1);
    let cluster = hearth_client::Cluster::new(&daemons.address, daemons.home()).unwrap();
    let job = Job::parse("[steps.s]\neach = ['a', 'b']\nrun = 'test $HEARTH_ITEM = a && echo ok'").unwrap();
    let (mut printed, mut events) = (Vec::new(), Vec::new());
    let report = cluster.run(&job, &mut printed, |event| events.push(event)).unwrap();
    assert!(matches!(report.outcome, Outcome::Failed(_)));
    let failures: Vec<_> = report.failures.iter().map(|failed| (failed.item.as_deref(), failed.exit_code)).collect();
    assert_eq!((failures, printed), (vec![(Some("b"), Some(1))], b"ok\n".to_vec()));
    assert!(matches!(&events[0], Event::Submitted { id, .. } if *id == report.id));
    assert!(events.iter().any(|event| matches!(event, Event::Progress { finished: 1, total: 2, .. })));

    let id = cluster.detach(&Job::new("nap").step(Step::command("nap", ["sleep", "600"]))).unwrap();
    cluster.kill("nap").unwrap();
    assert_eq!(cluster.wait(&id).unwrap(), Outcome::Killed);

    assert_eq!(cluster.run(&Job::new("empty"), io::sink(), drop).unwrap_err().kind(), ErrorKind::Invalid);
    let nowhere = hearth_client::Cluster::new(&format!("127.0.0.1:{}", free_port()), daemons.home()).unwrap();
    assert_eq!(nowhere.wait(&id).unwrap_err().kind(), ErrorKind::Unavailable);
}
