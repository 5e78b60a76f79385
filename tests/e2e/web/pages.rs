//! What the pages show, and what they never do.

use serde_json::json;

use super::http::Web;
use crate::harness::Cluster;

/// Every view of these applications and of the cluster, each with its path.
fn all_views(web: &Web, apps: &[&str]) -> Vec<(String, String)> {
    let of_cluster = [
        "/",
        "/applications",
        "/queues",
        "/usage?by=application",
        "/masters",
        "/applications?name=%3Cxmp%3E",
        "/metrics",
        "/api/v1/cluster",
        "/api/v1/applications",
    ];
    let pages = ["", "/tasks", "/logs", "/logs?stream=stderr", "/logs?executor=0"];
    let routes = ["", "/tasks", "/why", "/progress", "/executors", "/events?wait=0"];
    let mut paths = of_cluster.map(str::to_owned).to_vec();
    for app in apps {
        paths.extend(pages.map(|page| format!("{app}{page}")));
        paths.extend(routes.map(|route| format!("/api/v1{app}{route}")));
    }
    paths.into_iter().map(|path| (path.clone(), web.page(&path).text())).collect()
}

#[test]
fn an_empty_cluster_says_what_to_do_next() {
    let cluster = Cluster::start(0, 0);
    let web = Web::of(&cluster);
    assert!(web.page("/").text().contains(&format!("hearth worker hearth://{}", cluster.address)));
    assert!(web.page("/applications?state=failed").text().contains("There are no failed applications."));
    assert!(web.page("/queues").text().contains("<b>default</b>"));
    assert!(web.page("/applications/gone").is(404).header("content-type").starts_with("text/html"));
}

#[test]
fn markup_and_control_characters_stay_text() {
    const MARKUP: &str = "<xmp a=\"b\">&lt;";
    const ESCAPED: &str = "&#60;xmp a=&#34;b&#34;&#62;&#38;lt;";
    let text = format!("{MARKUP}\x1b[2J\u{202e}");
    let mut cluster = Cluster::start(0, 0);
    cluster.add_worker(&["--cores", "1", "--node", MARKUP, "--rack", MARKUP]);
    let web = Web::of(&cluster);
    let script = r#"printf '%s\0\377' "$1"; printf %s "$1" >&2; exit 1"#;
    cluster.write("items", &text);
    let submit = ["submit", "--name", &text, "--each-line", "items", "--", "sh", "-c", script, "sh", "{}"];
    cluster.run(&submit).exits(1, "");
    let job = format!("/applications/{}", web.get("/applications").json()[0]["id"].as_str().unwrap());
    let service = web.submit(&json!({"kind": "service", "name": text, "profiles": [{"command": ["sleep", "600"]}]}));
    web.wait_for(&service, |app| app["executors"][0]["state"] == "running");

    let is_page = |path: &str| !path.starts_with("/api") && path != "/metrics";
    let missing = String::from_utf8(web.page("/applications/%3Cxmp%3E%1B").is(404).body).unwrap();
    let views = all_views(&web, &[&job, &service]).into_iter().chain([("/missing".to_owned(), missing)]);
    for (path, html) in views.filter(|(path, _)| is_page(path)) {
        assert!(!html.contains("<xmp") && !html.contains(['\x1b', '\0', '\u{202e}']), "{path}: {html}");
    }
    let shown = format!("{ESCAPED}\\u{{1b}}[2J\\u{{202e}}");
    assert!(web.page(&job).text().contains(&format!("<pre>{shown}</pre>")), "the failure's error output");
    assert!(web.page(&format!("{job}/logs?task=0")).text().contains(&format!("{shown}\\u{{0}}\u{fffd}</pre>")));
    assert_eq!(web.get(&job).json()["name"], text);

    let raw = web.get(&format!("{job}/logs?task=0&stream=stderr"));
    assert!(raw.header("content-type").starts_with("text/plain") && raw.header("x-content-type-options") == "nosniff");
    assert_eq!(raw.text(), text);
}

#[test]
fn environment_values_are_never_shown() {
    const VALUE: &str = "a-value-that-is-secret";
    let cluster = Cluster::start(1, 2);
    let web = Web::of(&cluster);
    let check = "test ${#PASSWORD} = 22";
    let job = format!("env = {{ PASSWORD = '{VALUE}' }}\n[steps.a]\nrun = '{check}'");
    let job = web.submit(&json!({"kind": "tasks", "job": job}));
    let profile = json!({"command": ["sh", "-c", check], "cores": 1, "total": 1, "env": {"PASSWORD": VALUE}});
    let service = web.submit(&json!({"kind": "service", "name": "s", "profiles": [profile]}));
    for app in [&job, &service] {
        web.wait_for(app, |app| app["state"] == "finished");
    }

    for (path, text) in all_views(&web, &[&job, &service]).into_iter().chain([("log".into(), cluster.master.stderr())])
    {
        assert!(!text.contains(VALUE), "{path}: {text}");
    }
}
