//! Full disks, folders that a worker lacks and a machine out of memory, made with mount namespaces and cgroups.

use std::fs;

use crate::harness::{Cluster, Sandbox, wait_until};
use crate::problems::{expect_no_problem, expect_problem};
use crate::web::http::Web;

fn add_worker_after_mount(cluster: &mut Cluster, mount: &str, flags: &[&str]) {
    let script = format!("mount -t tmpfs {mount}; cd /; exec \"$@\"");
    cluster.add_worker_under(&["unshare", "--mount", "sh", "-ec", &script, "sh"], &[&["--cores", "1"], flags].concat());
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_fails_a_detached_task_and_its_worker_gets_no_work_until_there_is_room() {
    let mut cluster = Cluster::start_master(Sandbox::new(), &[]);
    let disk = cluster.path("disk").display().to_string();
    fs::create_dir(&disk).unwrap();
    add_worker_after_mount(&mut cluster, &format!("-o size=2m none {disk}"), &["--work-dir", &disk]);

    cluster.run(&["submit", "--detach", "--", "seq", "1000000"]).succeeds();
    cluster.run(&["wait", "seq"]).exits(1, &format!("cannot write {disk}/"));
    cluster.run(&["logs", "seq"]).exits(3, "could not be written");
    cluster.wait_for_json(&["status"], |status| status["workers"][0]["disk_full"].is_string());
    expect_problem(
        &cluster,
        &Web::of(&cluster),
        "worker_disk_full",
        &format!("on n0 takes no work: there is no room in {disk}"),
    );
    let mut next = cluster.spawn(&["submit", "--", "echo", "room"]);
    wait_until("the reason", || cluster.run(&["why", "echo"]).stdout.contains(&disk));
    cluster.shell(&format!("nsenter -t {} -m mount -o remount,size=40m {disk}", cluster.workers[0].pid())).succeeds();
    assert_eq!(next.wait().succeeds().stdout, "room\n");
    expect_no_problem(&cluster, &Web::of(&cluster), "worker_disk_full");
}

#[test]
#[ignore = "needs root"]
fn files_written_without_the_submit_folder_are_kept_or_fail_the_task_if_others_see_it() {
    let mut cluster = Cluster::start_master(Sandbox::new(), &[]);
    let shared = cluster.path("shared").display().to_string();
    cluster.write("shared/here/.keep", "");
    add_worker_after_mount(&mut cluster, &format!("none {shared}"), &[]);
    let write = "cd shared/here; $HEARTH_BIN submit --array 1-2 --executors 2 -- sh -c";

    cluster.shell(&format!("{write} 'echo x > r$HEARTH_ITEM.txt'")).exits(0, "tasks left 2 files on the workers");
    cluster.run(&["fetch", "sh", "home"]).succeeds();
    assert_eq!(cluster.shell("cat home/r1.txt home/r2.txt").stdout, "x\nx\n");

    cluster.add_worker(&["--cores", "1"]);
    cluster.run(&["drain", "n1"]).succeeds();
    cluster.shell(&format!("{write} 'echo only prints'")).succeeds();
    let failed =
        cluster.shell(&format!("{write} 'echo x > r$HEARTH_ITEM.txt'")).exits(1, "failed on n0: this node lacks");
    assert!(failed.stderr.contains("(r2.txt)"), "{}", failed.stderr);
}

#[test]
#[ignore = "needs root, and version 1 cgroups"]
fn a_machine_that_runs_out_of_memory_kills_the_task_and_is_named_as_the_cause() {
    let mut cluster = Cluster::start_master(Sandbox::new(), &[]);
    let machine = crate::worker::own_cgroup("memory").join(format!("small-machine-{}", cluster.master.pid()));
    fs::create_dir(&machine).unwrap();
    fs::write(machine.join("memory.limit_in_bytes"), "200m").unwrap();
    fs::write(machine.join("memory.swappiness"), "0").unwrap();
    let enter = format!("echo $$ > {}/cgroup.procs; exec \"$@\"", machine.display());
    cluster.add_worker_under(&["sh", "-ec", &enter, "sh"], &[]);

    for limit in ["0", "1g"] {
        let hog = ["submit", "--task-memory", limit, "--", "sh", "-c", "head -c 500m /dev/zero | tail"];
        cluster.run(&hog).exits(1, "the machine ran out of memory");
    }
    cluster
        .run(&["submit", "--task-memory", "50m", "--", "sh", "-c", "head -c 500m /dev/zero | tail"])
        .exits(1, "limit 50m");
    cluster.wait_for_idle();
    cluster.workers[0].kill();
    wait_until("the cgroup to be empty", || fs::remove_dir(&machine).is_ok());
}
