//! From a template to a response.

use actix_web::http::{StatusCode, header};
use actix_web::{HttpResponse, HttpResponseBuilder};
use askama::Template;
use hearth_common::model::ids::random_hex;

use super::text;

pub(super) const STYLE: &str = include_str!("../../../assets/style.css");

pub(super) fn render(page: &impl Template) -> HttpResponse {
    respond(HttpResponse::Ok(), page)
}

/// It carries its own style and script, since a visitor who has not logged in gets no assets.
#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage<'a> {
    status: StatusCode,
    message: &'a str,
    /// Where logging in leads.
    next: &'a str,
    nonce: &'a str,
}

pub(in crate::web) fn error_page(status: StatusCode, message: &str, next: &str) -> HttpResponse {
    let nonce = &random_hex(16);
    let policy = format!(
        "default-src 'none'; style-src 'nonce-{nonce}'; script-src 'nonce-{nonce}'; form-action 'self'; frame-ancestors 'none'"
    );
    let mut response = HttpResponse::build(status);
    response.insert_header((header::CONTENT_SECURITY_POLICY, policy));
    respond(response, &ErrorPage { status, message, next, nonce })
}

fn respond(mut response: HttpResponseBuilder, page: &impl Template) -> HttpResponse {
    let html = page.render().expect("the templates call nothing that can fail");
    response.content_type(header::ContentType::html()).body(show_controls(&html))
}

/// Templates escape markup. This spells out what would hide or reorder text, wherever on the page it stands.
fn show_controls(html: &str) -> String {
    let is_hidden = |c: char| {
        c.is_control() && !matches!(c, '\n' | '\t') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let mut shown = String::with_capacity(html.len());
    let mut copied = 0;
    for (at, control) in html.match_indices(is_hidden) {
        shown.push_str(&html[copied..at]);
        copied = at + control.len();
        if !html[at..].starts_with("\r\n") {
            shown.extend(control.escape_default());
        }
    }
    shown + &html[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out_and_lines_stay_lines() {
        assert_eq!(show_controls("é\x1b[2J\0\ta\rb\r\n\u{202e}c\n"), "é\\u{1b}[2J\\u{0}\ta\\rb\n\\u{202e}c\n");
    }
}
