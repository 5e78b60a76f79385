//! The token, the cookie, and what keeps other sites out.

use serde_json::json;

use super::http::Web;
use crate::harness::{Cluster, Sandbox};

#[test]
fn everything_but_healthz_wants_the_token() {
    let cluster = Cluster::start(0, 0);
    let web = Web::of(&cluster);
    assert_eq!(web.send("GET /healthz", &[], "").text(), "ok\n");

    let document = web.get("/openapi.json").json();
    let mut requests = ["/", "/queues", "/applications/a", "/metrics", "/assets/live.js", "/api/v1/openapi.json", "/x"]
        .map(|path| format!("GET {path}"))
        .to_vec();
    for (path, operations) in document["paths"].as_object().unwrap() {
        let path = path.replace(['{', '}'], "");
        requests.extend(operations.as_object().unwrap().keys().map(|method| method.to_uppercase() + " " + &path));
    }
    let secret = std::fs::read_to_string(cluster.home().join("secret")).unwrap();
    for request in &requests {
        web.send(request, &[], "").fails(401, "unauthorized", "hearth ui");
        web.send(request, &[&format!("Authorization: Bearer {}", secret.trim())], "").fails(
            401,
            "unauthorized",
            "wrong",
        );
    }
    web.send(&format!("GET /api/v1/cluster?token={}", web.token), &[], "").is(401);

    let login_page = web.send("GET /", &["Accept: text/html"], "").is(401);
    assert_eq!(login_page.header("www-authenticate"), "Bearer");
    assert!(String::from_utf8(login_page.body).unwrap().contains("<form action=\"/login\">"));
}

#[test]
fn the_cookie_steers_from_the_page_alone_and_starts_nothing() {
    let cluster = Cluster::start(0, 0);
    let web = Web::of(&cluster);
    assert_eq!(web.send("GET /login?token=guess", &[], "").is(401).header("set-cookie"), "");

    let link = cluster.run(&["ui"]).succeeds().stdout;
    let path = link.trim().strip_prefix(&format!("http://{}", web.address)).unwrap();
    let login = web.send(&format!("GET {path}"), &[], "").is(303);
    let (pair, attributes) = login.header("set-cookie").split_once(';').unwrap();
    assert!(attributes.contains("HttpOnly") && attributes.contains("SameSite=Lax") && !pair.contains(&web.token));
    let cookie = format!("Cookie: another server's; {pair}");
    let page = web.send("GET /", &[&cookie], "").is(200);
    assert!(page.header("content-security-policy").starts_with("default-src 'none'"));
    web.send("GET /", &[&format!("{cookie}0")], "").is(401);

    let service = json!({"kind": "service", "name": "s", "profiles": [{"command": ["true"]}]});
    let app = web.submit(&service);
    let kill = format!("POST /api/v1{app}/kill");
    let elsewhere =
        ["Sec-Fetch-Site: cross-site", "Sec-Fetch-Site: same-site", "Origin: http://127.0.0.1:1", "Origin: null"];
    for origin in elsewhere {
        web.send(&kill, &[&cookie, origin], "").fails(403, "forbidden", "cross-site");
    }
    web.send(&kill, &[&cookie], "").fails(403, "forbidden", "cross-site");
    assert_eq!(web.get(&app).json()["state"], "waiting");

    let own_origin = format!("Origin: http://{}", web.address);
    let from_the_page = [&cookie, &own_origin, "Content-Type: application/json"];
    web.send("POST /api/v1/applications", &from_the_page, &service.to_string()).fails(403, "forbidden", "cookie");
    web.send(&format!("PUT /api/v1{app}/demand"), &from_the_page, "{}").fails(403, "forbidden", "cookie");
    assert_eq!(web.send(&kill, &from_the_page, "").json()["state"], "killed");
    assert!(!cluster.master.stderr().contains(&web.token));
}

#[test]
fn plain_http_beyond_loopback_is_warned_of() {
    assert!(!Cluster::start(0, 0).master.stderr().contains("plain HTTP"));
    let open = Cluster::start_master(Sandbox::new(), &["--webui-host", "0.0.0.0"]);
    assert!(open.master.stderr().contains("plain HTTP beyond loopback"));
}

#[test]
fn a_faulty_certificate_stops_the_master_with_the_cause() {
    let sandbox = Sandbox::new();
    sandbox.write("empty.pem", "");
    let cases = [
        (&["--webui-cert", "empty.pem"][..], "both --webui-cert and --webui-key"),
        (&["--webui-cert", "missing.pem", "--webui-key", "empty.pem"], "cannot read missing.pem"),
        (&["--webui-cert", "empty.pem", "--webui-key", "empty.pem"], "empty.pem holds no certificate"),
    ];
    for (flags, cause) in cases {
        sandbox.run(&[&["master", "--port", "0", "--webui-port", "0"], flags].concat()).exits(2, cause);
    }
}
