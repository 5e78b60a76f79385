//! Usage over HTTP and on the page.

use super::http::Web;
use crate::harness::Cluster;

#[test]
fn the_api_and_the_page_show_what_the_commands_do() {
    let cluster = Cluster::start(1, 1);
    let web = Web::of(&cluster);
    cluster.run(&["submit", "--name", "brief", "--", "true"]).succeeds();
    cluster.wait_for_idle();

    let usage = web.get("/usage?by=application&since=2d").json();
    assert_eq!(usage[0]["name"], "brief");
    assert_eq!(usage, cluster.json(&["usage", "--by", "application"]));
    assert_eq!(web.get("/usage?until=2020-01-31").json(), serde_json::json!([]));
    web.get("/usage?since=yesterday").fails(400, "invalid", "a date such as");
    web.get("/usage?since=1d&until=3d").fails(400, "invalid", "swap them");
    web.get("/usage?by=node").fails(400, "invalid", "queue");

    let peak = cluster.json(&["tasks", "brief"])[0]["peak_memory"].as_u64().unwrap();
    let cell = format!("data-label=\"Memory\">{}</td>", hearth_common::units::Size(peak));
    assert!(web.page("/applications/brief/tasks").text().contains(&cell));
}
