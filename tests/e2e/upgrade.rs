//! A home that Hearth 0.1.0 left behind opens whole, and its unfinished jobs resume with the meaning that they had.
//! `tests/fixtures/make-home-0.1.0.sh` made it, and shows the jobs.

use std::fs;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use rustix::fs::{XattrFlags, setxattr};
use serde_json::Value;

use crate::harness::{Cluster, Run, Sandbox, wait_until};
use crate::usage::assert_is_rounded;
use crate::web::http::Web;

const ARCHIVE: &[u8] = include_bytes!("../fixtures/home-0.1.0.tar.gz");
/// The folder in which the archive was made, which its stores and listings name.
const OLD_ROOT: &str = "/tmp/hearth-fixture";
/// The fixture grows older with each day, and must not expire. Logs are found by node, and `node` is that of the
/// embedded runs.
const CONFIG: &str = r#"
[master]
retention_age = "36500d"

[worker]
retention_age = "36500d"
node = "embedded"
cores = 4
memory = "4g"
"#;
/// In the environment of today's workers. Those that first ran the jobs had the value `old`.
const WORKER_VARIABLE: (&str, &str) = ("OF_THE_WORKER", "new");

/// A sandbox with the archive's `home`, `job` and `listed` folders, as if the old binary had run in it.
fn old_sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    let root = root_of(&sandbox);
    for entry in tar::Archive::new(GzDecoder::new(ARCHIVE)).entries().unwrap() {
        let mut entry = entry.unwrap();
        assert!(entry.unpack_in(&root).unwrap());
        let path = root.join(entry.path().unwrap());
        for extension in entry.pax_extensions().unwrap().into_iter().flatten().map(Result::unwrap) {
            if extension.key() == Ok("SCHILY.xattr.user.hearth.application") {
                mark_author(&path, extension.value_bytes());
            }
        }
        if path.ends_with("master.db") {
            relocate_store(&path, &root);
        }
    }
    fs::write(sandbox.home().join("hearth.toml"), CONFIG).unwrap();
    sandbox
}

fn root_of(sandbox: &Sandbox) -> PathBuf {
    sandbox.home().parent().unwrap().to_owned()
}

/// As 0.1.0 marks an output folder: in an extended attribute, or in a file where the file system has none.
fn mark_author(folder: &Path, app: &[u8]) {
    if setxattr(folder, "user.hearth.application", app, XattrFlags::empty()).is_err() {
        fs::write(folder.join(".application"), app).unwrap();
    }
}

/// Replaces [`OLD_ROOT`] in each column of the first store version that can hold a path.
fn relocate_store(database: &Path, root: &Path) {
    let database = rusqlite::Connection::open(database).unwrap();
    for statement in [
        "UPDATE applications SET record = replace(record, ?1, ?2)",
        "UPDATE attempts SET item = replace(item, ?1, ?2)",
        "UPDATE attachments SET content = CAST(replace(content, ?1, ?2) AS BLOB) WHERE kind = 'plan'",
    ] {
        database.execute(statement, [OLD_ROOT, root.to_str().unwrap()]).unwrap();
    }
}

/// Today's master on the old state folder, and today's worker on the old work folder of the node `n0`.
fn upgraded_cluster() -> Cluster {
    let mut cluster = Cluster::start_master(old_sandbox(), &[]);
    let work_dir = cluster.home().join("work-n0");
    let mut command = cluster.hearth(&["worker", &cluster.address, "--node", "n0", "--port", "0", "--work-dir"]);
    let worker = cluster.spawn_command(command.arg(work_dir).envs([WORKER_VARIABLE]));
    worker.wait_for_line("is ready");
    cluster.workers.push(worker);
    cluster
}

/// JSON may gain keys, but must keep every value that it had.
#[track_caller]
fn assert_keeps(new: &Value, old: &Value, place: &str) {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            for (key, old) in old {
                let new = new.get(key).unwrap_or_else(|| panic!("{place} has lost {key}"));
                assert_keeps(new, old, &format!("{place}.{key}"));
            }
        }
        (Value::Array(new), Value::Array(old)) => {
            assert_eq!(new.len(), old.len(), "the length of {place}");
            for (index, (new, old)) in new.iter().zip(old).enumerate() {
                assert_keeps(new, old, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(new, old, "{place}"),
    }
}

/// Compares `status`, `tasks` and `logs` with what the old binary printed.
fn assert_shown_as_before(sandbox: &Sandbox, app: &str) {
    let root = root_of(sandbox);
    let listed = |kind: &str| {
        let text = fs::read_to_string(root.join(format!("listed/{app}.{kind}"))).unwrap();
        text.replace(OLD_ROOT, root.to_str().unwrap())
    };
    for command in ["status", "tasks"] {
        let old = serde_json::from_str(&listed(command)).unwrap();
        assert_keeps(&sandbox.json(&[command, app]), &old, &format!("`{command} {app}`"));
    }
    assert_eq!(sandbox.run(&["logs", app]).succeeds().stdout, listed("stdout"), "{app}");
    assert_eq!(sandbox.run(&["logs", app, "--stderr"]).succeeds().stdout, listed("stderr"), "{app}");
}

/// The three unfinished jobs that were submitted in one way, from the folder of that name.
struct OldJobs<'a> {
    sandbox: &'a Sandbox,
    /// `attached`, `detached` or `embedded`.
    submitted: &'a str,
    resume_flags: &'a [&'a str],
}

impl OldJobs<'_> {
    fn assert_all_resume(&self) {
        self.sandbox.write(format!("{}/go", self.submitted), "");
        self.assert_commands_and_inputs_keep_their_meaning();
        self.assert_overwriting_is_completed();
        self.assert_files_are_as_shipped();
    }

    fn assert_commands_and_inputs_keep_their_meaning(&self) {
        // Neither a failing command, nor a failing part of a pipe, nor a variable that is not set stops the script.
        self.resume("meanings", "went on\n");
        // The same goes for `combine`. The step before it had finished, and runs again because its data is gone.
        self.assert_output("sorted", &[b"a\na\nb\nc\n"]);
        // The first line is no header: only the first part has it.
        self.assert_output("split", &[b"name,count\nash,1\n", b"birch,22\ncedar,333\n", b"elm,4444\nfir,5\n", b""]);
        self.assert_output("packed", &[b"from gzip\n", &self.read("b.zst"), &self.read("c.GZ")]);
        self.assert_output("environment", &[b"new file flag\n"]);
        self.assert_output("parts", &[b"0\n", b"1\n", b"2\n", b"3\n"]);
        self.assert_each_item_ran_once("parts", &["0", "1", "2", "3"]);
    }

    /// The parts of before the job stay gone, and its own two stay, whichever way the folder names its author.
    fn assert_overwriting_is_completed(&self) {
        self.resume("overwrite", "");
        for step in ["replaced", "marked"] {
            self.assert_output(step, &[b"0\n", b"1\n", b"2\n"]);
            self.assert_each_item_ran_once(step, &["0", "1", "2"]);
        }
        assert_eq!(self.read("replaced/notes.txt"), b"earlier\n");
    }

    /// The originals are gone, so these come from the store.
    fn assert_files_are_as_shipped(&self) {
        self.resume("shipped", "as shipped\n   4000 a line of the large file\n");
    }

    fn resume(&self, job: &str, printed: &str) {
        let app = format!("{}-{job}", self.submitted);
        let resumed = self.run(&[&["resume", &app], self.resume_flags].concat());
        self.run(&["wait", &app]);
        if self.submitted != "detached" && self.resume_flags.is_empty() {
            assert_eq!(resumed.stdout, printed, "{app}");
        }
        assert_eq!(self.run(&["logs", &app]).stdout, printed, "{app}");
    }

    /// An embedded run's worker has the environment of the command.
    #[track_caller]
    fn run(&self, arguments: &[&str]) -> Run {
        let mut command = self.sandbox.hearth(arguments);
        if self.submitted == "embedded" {
            command.envs([WORKER_VARIABLE]);
        }
        self.sandbox.spawn_command(&mut command).wait().succeeds()
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.sandbox.path(self.submitted).join(relative)
    }

    fn read(&self, relative: &str) -> Vec<u8> {
        fs::read(self.path(relative)).unwrap_or_else(|error| panic!("{relative}: {error}"))
    }

    /// The folder is sealed, and holds these parts and no others.
    #[track_caller]
    fn assert_output(&self, folder: &str, parts: &[&[u8]]) {
        assert!(self.path(folder).join("_SUCCESS").exists(), "{folder} is not sealed");
        let names = fs::read_dir(self.path(folder)).unwrap().map(|entry| entry.unwrap().file_name());
        assert_eq!(names.filter(|name| name.as_encoded_bytes().starts_with(b"part-")).count(), parts.len(), "{folder}");
        for (index, part) in parts.iter().enumerate() {
            let name = format!("{folder}/part-{index:05}");
            assert_eq!(self.read(&name).escape_ascii().to_string(), part.escape_ascii().to_string(), "{name}");
        }
    }

    #[track_caller]
    fn assert_each_item_ran_once(&self, step: &str, items: &[&str]) {
        let ran = String::from_utf8(self.read(&format!("{step}.ran"))).unwrap();
        let mut ran: Vec<_> = ran.lines().collect();
        ran.sort_unstable();
        assert_eq!(ran, items, "{step}");
    }
}

#[test]
fn ended_applications_show_as_they_did() {
    let cluster = upgraded_cluster();
    for app in ["finished", "failed", "killed"] {
        assert_shown_as_before(&cluster, app);
    }
    for submitted in ["attached", "detached"] {
        for job in ["meanings", "overwrite", "shipped"] {
            assert_shown_as_before(&cluster, &format!("{submitted}-{job}"));
        }
    }
}

#[test]
fn a_drained_node_stays_drained() {
    let mut cluster = upgraded_cluster();
    cluster.add_worker(&["--node", "n1"]);
    let has_state = |node: &str, state: &str| {
        let status = cluster.json(&["status"]);
        status["workers"].as_array().unwrap().iter().any(|worker| worker["node"] == node && worker["state"] == state)
    };
    assert!(has_state("n0", "alive") && has_state("n1", "draining"));
    cluster.run(&["undrain", "n1"]).succeeds();
    assert!(has_state("n1", "alive"));
}

#[test]
fn a_service_starts_again_with_its_files_its_variables_and_those_of_its_worker() {
    let cluster = upgraded_cluster();
    assert_eq!(cluster.wait_for_executors("service", 1)[0]["id"], 1);
    let log = |executor| cluster.run(&["logs", "service", "--executor", executor]).succeeds().stdout;
    wait_until("the service to print", || log("1").ends_with('\n'));
    assert_eq!([log("0"), log("1")], ["old flag as shipped\n", "new flag as shipped\n"]);
}

#[test]
fn jobs_resume_attached() {
    let cluster = upgraded_cluster();
    for submitted in ["attached", "detached"] {
        OldJobs { sandbox: &cluster, submitted, resume_flags: &[] }.assert_all_resume();
    }
}

#[test]
fn jobs_resume_detached() {
    let cluster = upgraded_cluster();
    for submitted in ["attached", "detached"] {
        OldJobs { sandbox: &cluster, submitted, resume_flags: &["--detach"] }.assert_all_resume();
    }
}

#[test]
fn embedded_runs_show_as_they_did_and_resume() {
    let sandbox = old_sandbox();
    for job in ["meanings", "overwrite", "shipped"] {
        assert_shown_as_before(&sandbox, &format!("embedded-{job}"));
    }
    OldJobs { sandbox: &sandbox, submitted: "embedded", resume_flags: &[] }.assert_all_resume();
}

#[test]
fn the_page_finds_old_applications_and_shows_their_failures() {
    let cluster = upgraded_cluster();
    let (web, failed) = (Web::of(&cluster), cluster.json(&["status", "failed"]));
    let search = format!("/applications?name=FAIL&queue=default&user={}", failed["user"].as_str().unwrap());
    assert!(web.page(&search).text().contains(failed["id"].as_str().unwrap()));
    let final_failures = web.get("/applications/failed/tasks?failed_for_good=true").json();
    assert_eq!(failed["tasks"]["failed"], final_failures["tasks"].as_array().unwrap().len());
    let page = web.page("/applications/failed").text();
    assert!(page.contains("<h2>Failures</h2>") && page.contains("Its command is not kept."), "{page}");
}

#[test]
fn what_applications_held_is_counted() {
    let cluster = upgraded_cluster();
    let rows = cluster.json(&["usage", "--by", "application"]);
    for app in ["finished", "failed", "killed", "attached-meanings", "detached-shipped"] {
        let row = rows.as_array().unwrap().iter().find(|row| row["name"] == app).unwrap_or_else(|| panic!("{rows}"));
        let held = cluster.json(&["status", app])["core_seconds"].as_f64().unwrap();
        assert!(held > 0.0, "{app}");
        assert_is_rounded(row, "core_seconds", held);
    }
    assert_eq!(cluster.json(&["usage", "--by", "queue"])[0]["name"], "default");
}
