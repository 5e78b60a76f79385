//! The pages. Each is rendered whole on the server, and keeps itself current by fetching itself again.

mod application;
mod application_list;
mod chart;
mod cluster;
mod commands;
mod link;
mod log_view;
mod masters;
mod meter;
mod queues;
mod render;
mod rights;
mod stage_graph;
mod task_table;
mod text;
mod timeline;
mod usage;
mod usage_chart;
mod words;
mod worker;
mod worker_card;

use actix_web::HttpResponse;
use actix_web::web::{ServiceConfig, resource};
pub(super) use render::error_page;

const ASSETS: [(&str, &str, &str); 4] = [
    ("/assets/style.css", "text/css; charset=utf-8", render::STYLE),
    ("/assets/live.js", "text/javascript; charset=utf-8", include_str!("../../../assets/live.js")),
    ("/assets/patch.js", "text/javascript; charset=utf-8", include_str!("../../../assets/patch.js")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("../../../assets/icon.svg")),
];

pub(super) fn routes(config: &mut ServiceConfig) {
    config
        .service(resource("/").get(cluster::page))
        .service(resource("/queues").get(queues::page))
        .service(resource("/usage").get(usage::page))
        .service(resource("/masters").get(masters::page))
        .service(resource("/workers/{worker}").get(worker::page))
        .service(resource(["/json", "/json/"]).get(super::spark::overview))
        .service(resource("/applications").get(application_list::page))
        .service(resource("/applications/{app}").get(application::page))
        .service(resource("/applications/{app}/tasks").get(task_table::page))
        .service(resource("/applications/{app}/logs").get(log_view::page));
    for (path, media_type, text) in ASSETS {
        config
            .service(resource(path).get(move || async move { HttpResponse::Ok().content_type(media_type).body(text) }));
    }
}
