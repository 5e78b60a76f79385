//! A team's day, by the commands.

use std::fs;

use hearth_common::home::Home;
use hearth_common::model::ids::ExecutorId;
use hearth_common::protocol::WorkerRequest;
use hearth_common::transport::Endpoint;
use hearth_common::transport::address::Address;
use serde_json::json;

use super::{Member, start_shared_worker, unprivileged_worker};
use crate::harness::{Cluster, Sandbox, wait_until};
use crate::web::http::Web;

fn master() -> Cluster {
    Cluster::start_master(Sandbox::new(), &[])
}

#[test]
fn a_login_names_its_user_and_its_master_however_its_file_was_saved() {
    let cluster = master();
    let login = cluster.run(&["user", "add", "loader", "--group", "data", "--group", "ops"]).succeeds().stdout;
    let elsewhere = Sandbox::new();
    elsewhere.run(&["submit", "--", "true"]).exits(0, "embedded cluster");
    elsewhere.write("login", format!("\u{feff}\r\n{}\r\n\r\n", login.trim()));
    elsewhere.shell("$HEARTH_BIN login - <login").exits(0, "the login of loader");
    let caller = elsewhere.json(&["whoami"]);
    assert_eq!(
        [&caller["name"], &caller["role"], &caller["groups"]],
        [&json!("loader"), &json!("user"), &json!(["data", "ops"])]
    );
    elsewhere.run(&["submit", "--master", "local", "--", "true"]).succeeds();
    let token = fs::read_to_string(elsewhere.home().join("token")).unwrap().trim().to_owned();
    assert_ne!(cluster.shell(&format!("grep -rqa {token} $HEARTH_HOME")).code, 0, "the store holds a token");
    assert_eq!(Web { address: cluster.web_address.clone(), token }.get("/whoami").json(), caller);

    for (text, cause) in [(login.replace("loader", "leader"), "damaged"), (login[..99].to_owned(), "not a login")] {
        elsewhere.write("login", text);
        elsewhere.run(&["login", "login"]).exits(2, cause);
    }
    assert_eq!(elsewhere.json(&["whoami"]), caller);
    cluster.write("login", login);
    cluster.run(&["login", "login"]).exits(2, "holds the secret");

    cluster.run(&["user", "add", "loader", "--role", "admin"]).exits(2, "hearth user revoke loader");
    assert_eq!(Member::add(&cluster, "loader", &[]).json(&["whoami"]), caller);
    assert_eq!(cluster.json(&["user", "list"])[0]["logins"], 2);
    cluster.run(&["user", "revoke", "loader"]).succeeds();
    assert_eq!(Member::add(&cluster, "loader", &[]).json(&["whoami"]), caller);
    cluster.run(&["user", "add", "other", "--account", "root"]).exits(2, "system account");
    Member::add(&cluster, "guest", &[]).run(&["user", "add", "friend"]).exits(3, "an administrator may");
    elsewhere.run(&["worker", "--port", "0"]).exits(2, "may not register as a worker");
}

#[test]
fn a_name_is_the_callers_own_and_others_see_no_more_than_that_it_exists() {
    let cluster = master();
    let _worker = start_shared_worker(&cluster, 2);
    let [loader, analyst] = ["loader", "analyst"].map(|name| Member::add(&cluster, name, &[]));
    let loaders = loader.detach(&["--name", "train"], "sleep 600");
    analyst.run(&["kill", "train"]).exits(3, "its owner loader");
    cluster.run(&["kill", "train"]).exits(3, &format!("give its id, {loaders}"));
    let analysts = analyst.detach(&["--name", "train"], "sleep 600");
    loader.run(&["kill", "train"]).succeeds();
    let ended_by = |app: &str| analyst.json(&["status", app])["ended_by"].clone();
    assert_eq!((ended_by(&loaders), ended_by(&analysts)), (json!("loader"), json!(null)));
    cluster.run(&["kill", &analysts]).succeeds();
    assert_eq!(ended_by("train"), cluster.json(&["whoami"])["name"]);
    cluster.run(&["resume", &analysts]).exits(3, "add --detach");
    for line in [format!("loader submitted application {loaders}"), format!("loader killed application {loaders}")] {
        cluster.master.wait_for_line(&line);
    }

    loader.run(&["submit", "--name", "private", "--", "sh", "-c", "echo hush >&2; exit 7"]).exits(1, "hush");
    assert!(loader.json(&["status", "private"])["error"].is_string());
    let seen = analyst.json(&["status", "private"]);
    assert_eq!([&seen["user"], &seen["state"], &seen["error"]], [&json!("loader"), &json!("failed"), &json!(null)]);
    assert!(analyst.run(&["status", "private"]).succeeds().stdout.contains("loader"));
    assert!(!analyst.run(&["wait", "private"]).exits(1, "failed").stderr.contains("hush"));
    assert!(!analyst.web().page("/applications/private").text().contains("hush"));
    for command in ["logs", "tasks", "fetch", "resume"] {
        analyst.run(&[command, "private"]).exits(3, "its owner loader");
    }
}

#[test]
fn a_task_submits_as_its_owner_for_as_long_as_its_application_runs() {
    let cluster = master();
    let _worker = start_shared_worker(&cluster, 2);
    let loader = Member::add(&cluster, "loader", &[]);
    let nested = r#"$HEARTH_BIN submit --name inner -- echo nested; cp -r "$HEARTH_HOME" kept; chmod -R a+rX kept"#;
    assert_eq!(loader.run(&["submit", "--", "sh", "-ec", nested]).succeeds().stdout, "nested\n");
    assert_eq!(cluster.json(&["status", "inner"])["user"], "loader");
    let kept = Member { cluster: &cluster, home: cluster.path("kept") };
    kept.run(&["submit", "--", "true"]).exits(3, "is over, and so is its login");
    kept.web().get("/cluster").is(401);

    cluster.wait_for_json(&["status"], |status| status["workers"][0]["cores_used"] == 0);
    let worker = Address::parse(cluster.json(&["status"])["workers"][0]["address"].as_str().unwrap(), 0).unwrap();
    let endpoint = Endpoint::new(&Home::at(&kept.home).unwrap().keys().unwrap());
    let app = cluster.json(&["status", "inner"])["id"].as_str().unwrap().parse().unwrap();
    let request = WorkerRequest::ReadLeft { app, executor: ExecutorId(0), attempt: None };
    let runtime = actix_rt::System::new();
    wait_until("the worker to refuse it", || {
        let answer = runtime.block_on(async { endpoint.dial_worker(&worker).await?.call::<()>(&request).await });
        answer.is_err_and(|error| error.to_string().contains("is over"))
    });
}

#[test]
fn only_a_worker_that_is_told_to_shares_its_account() {
    let cluster = master();
    let own = cluster.spawn_command(&mut unprivileged_worker(&cluster, "own", &[]));
    own.wait_for_line("is ready");
    Member::add(&cluster, "ops", &["--role", "admin"]).run(&["submit", "--", "true"]).succeeds();
    let loader = Member::add(&cluster, "loader", &[]);
    let (mut attached, detached) = (loader.spawn(&["submit", "--", "true"]), loader.detach(&[], "true"));
    for app in ["true", &detached] {
        wait_until("the reason", || loader.run(&["why", app]).stdout.contains("administrators' work alone"));
    }

    let mut careless = unprivileged_worker(&cluster, "careless", &["--shared-account"]);
    cluster.write("home-of-careless/secret", fs::read(cluster.home().join("secret")).unwrap());
    cluster.spawn_command(&mut careless).wait().exits(2, "read the secret");
    let _shared = start_shared_worker(&cluster, 1);
    attached.wait().succeeds();
    loader.run(&["wait", &detached]).succeeds();
}

#[test]
fn a_revoked_login_is_cut_off_everywhere_and_stays_so_while_its_detached_work_goes_on() {
    let mut cluster = master();
    let mut worker = start_shared_worker(&cluster, 2);
    let loader = Member::add(&cluster, "loader", &[]);
    let app = loader.detach(&[], "echo started; until test -e go; do sleep 0.05; done");
    let mut following = loader.spawn(&["logs", "--follow", &app]);
    following.wait_for_line("started");
    let mut attached = loader.spawn(&["submit", "--", "sh", "-c", "echo started; sleep 600"]);
    attached.wait_for_line("started");
    let (web, home) = (loader.web(), loader.home);
    let cookie = web.send(&format!("GET /login?token={}", web.token), &[], "").is(303).header("set-cookie").to_owned();
    let cookie = format!("Cookie: {}", cookie.split(';').next().unwrap());
    assert_eq!(web.send("GET /api/v1/whoami", &[&cookie], "").json()["name"], "loader");

    cluster.run(&["user", "revoke", "loader"]).exits(0, &format!("hearth kill {app}"));
    worker.wait_for_line("whose login is revoked");
    following.wait().exits(3, "revoked");
    attached.wait().exits(3, "revoked");
    cluster.restart_master();
    Member { cluster: &cluster, home }.run(&["status"]).exits(3, "revoked");
    web.get("/cluster").fails(401, "unauthorized", "revoked");
    web.send("GET /", &[&cookie], "").is(401);
    cluster.write("go", "");
    cluster.run(&["wait", &app]).succeeds();

    cluster.run(&["user", "revoke", "shared"]).succeeds();
    worker.wait().exits(3, "revoked");
}

#[test]
fn after_one_users_many_jobs_anothers_only_one_runs_next_and_usage_names_both() {
    let mut cluster = master();
    let [busy, other] = ["busy", "other"].map(|name| Member::add(&cluster, name, &[]).home);
    let worker = start_shared_worker(&cluster, 1);
    let submit = |cluster: &Cluster, home: &std::path::Path, script: &str| {
        Member { cluster, home: home.to_owned() }.detach(&[], script)
    };
    cluster.run(&["wait", &submit(&cluster, &busy, "sleep 0.2")]).succeeds();
    // What they have used outlasts the master.
    cluster.run(&["drain", "shared", "--wait"]).succeeds();
    cluster.restart_master();
    let mut jobs = Vec::from_iter((0..5).map(|_| submit(&cluster, &busy, "echo busy >> order")));
    jobs.push(submit(&cluster, &other, "echo other >> order"));
    cluster.run(&["undrain", "shared"]).succeeds();
    for job in jobs {
        cluster.run(&["wait", &job]).succeeds();
    }
    assert_eq!(cluster.read("order"), format!("other\n{}", "busy\n".repeat(5)));
    let usage = cluster.json(&["usage", "--by", "user"]);
    let mut counts =
        Vec::from_iter(usage.as_array().unwrap().iter().map(|row| format!("{} {}", row["name"], row["applications"])));
    counts.sort();
    assert_eq!(counts, ["\"busy\" 6", "\"other\" 1"]);
    drop(worker);
}

#[test]
fn a_queue_takes_only_those_on_its_list_and_its_admins_follow_the_file() {
    let sandbox = Sandbox::new();
    let queues = sandbox.write("queues.toml", "[queues.etl]\nsubmit = ['@data']\nadmin = ['analyst']");
    let cluster = Cluster::start_master(sandbox, &["--queues", queues.to_str().unwrap(), "--queues-interval", "50ms"]);
    let _worker = start_shared_worker(&cluster, 1);
    let loader = Member::add(&cluster, "loader", &["--group", "data"]);
    let [analyst, guest] = ["analyst", "guest"].map(|name| Member::add(&cluster, name, &[]));
    guest.run(&["submit", "--queue", "etl", "--", "true"]).exits(3, "@data");
    let app = loader.detach(&["--queue", "etl"], "echo loaded");
    analyst.run(&["wait", &app]).succeeds();
    assert_eq!(analyst.run(&["logs", &app]).succeeds().stdout, "loaded\n");

    cluster.write("queues.toml", "[queues.etl]\nadmin = ['guest']");
    wait_until("the new admin", || guest.run(&["logs", &app]).stdout == "loaded\n");
    analyst.run(&["logs", &app]).exits(3, "an admin of queue etl (guest)");
}

#[test]
fn fetching_follows_no_link_that_another_task_has_left() {
    let cluster = Cluster::start(1, 1);
    cluster.write("outside/.keep", "");
    cluster.write("shipped", "");
    let outside = cluster.path("outside").display().to_string();
    let script = format!("if test $HEARTH_ITEM = 1; then ln -s {outside} a; else mkdir a; echo x > a/planted; fi");
    cluster.run(&["submit", "--file", "shipped", "--array", "1-2", "--", "sh", "-c", &script]).succeeds();
    let fetched = cluster.run(&["fetch", "sh", "home"]);
    assert!(fetched.code != 0 && fetched.stderr.contains("leads out of the folder"), "{}", fetched.stderr);
    assert!(!cluster.path("outside/planted").exists());
}
