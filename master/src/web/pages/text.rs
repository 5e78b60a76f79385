//! Text that needs markup.

use askama::Template;
use askama::filters::HtmlSafe;

/// How many of a name's last characters always show.
const KEPT_CHARS: usize = 10;

/// One of Hearth's own messages, which set commands in backticks.
#[derive(Template)]
#[template(
    ext = "html",
    source = "{% for part in parts %}{% if loop.index0 % 2 == 1 %}<code>{{ part }}</code>{% else %}{{ part }}{% endif %}{% endfor %}"
)]
pub(super) struct Prose {
    parts: Vec<String>,
}

impl HtmlSafe for Prose {}

pub(super) fn prose(message: impl ToString) -> Prose {
    let message = message.to_string();
    let parts = Vec::from_iter(message.split('`').map(str::to_owned));
    // A backtick that has no partner is a user's own.
    Prose { parts: if parts.len() % 2 == 1 { parts } else { vec![message] } }
}

/// A name in a place of fixed width. It is cut in the middle, since names often differ only at the end.
#[derive(Template)]
#[template(
    ext = "html",
    source = r#"<span class="shortened" title="{{ start }}{{ end }}"><span>{{ start }}</span><span>{{ end }}</span></span>"#
)]
pub(super) struct Shortened {
    start: String,
    end: String,
}

impl HtmlSafe for Shortened {}

pub(super) fn shortened(name: impl ToString) -> Shortened {
    let mut start = name.to_string();
    let end = start.split_off(start.char_indices().nth_back(KEPT_CHARS - 1).map_or(0, |(at, _)| at));
    Shortened { start, end }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backticks_become_code_only_in_pairs() {
        assert_eq!(prose("run `a <b>` now").to_string(), "run <code>a &#60;b&#62;</code> now");
        assert_eq!(prose("no `a").to_string(), "no `a");
    }

    #[test]
    fn a_name_is_split_between_characters() {
        let parts = |name| [shortened(name).start, shortened(name).end];
        assert_eq!(parts("é"), ["", "é"]);
        assert_eq!(parts("éé123456789"), ["é", "é123456789"]);
    }
}
