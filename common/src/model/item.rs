//! How a task's item reaches its command: as variables, and in the place of markers in its arguments.

use crate::text::OsText;

/// Before a field's name in its variable.
pub const FIELD_PREFIX: &str = "HEARTH_ITEM_";
pub const MAX_NAME_BYTES: usize = 128;

/// A column of a sheet or an axis of a grid, by its [`field_name`], and the task's value of it.
pub type Field = (String, OsText);

/// `Read 1` becomes `read_1`, which a shell can name. It is empty if the title has no ASCII letter or digit.
pub fn field_name(title: &str) -> String {
    let words = title.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    Vec::from_iter(words).join("_").to_ascii_lowercase()
}

pub fn field_variable(name: &str) -> String {
    format!("{FIELD_PREFIX}{}", name.to_ascii_uppercase())
}

/// The name in the `{name}` that starts at `at`, which is as long as the text between the braces. `${name}` is a
/// shell's own.
pub fn placeholder(text: &[u8], at: usize) -> Option<String> {
    let rest = text[at..].strip_prefix(b"{").filter(|_| !text[..at].ends_with(b"$"))?;
    let inner = &rest[..rest.iter().take(MAX_NAME_BYTES + 1).position(|byte| *byte == b'}')?];
    let name = field_name(str::from_utf8(inner).ok()?);
    (!name.is_empty() && name.len() == inner.len()).then_some(name)
}

/// `argument` with the item for each `marker`, and a field's value for each `{name}`. What is put in is not searched
/// again. An empty marker leaves it as it is.
pub fn fill(argument: &OsText, marker: &OsText, item: &OsText, fields: &[Field]) -> Vec<u8> {
    let (text, marker) = (argument.as_bytes(), marker.as_bytes());
    if marker.is_empty() {
        return text.to_vec();
    }
    let field = |at| placeholder(text, at).and_then(|name| fields.iter().find(|(known, _)| *known == name));
    let (mut filled, mut at) = (Vec::with_capacity(text.len()), 0);
    while at < text.len() {
        let (value, length) = if text[at..].starts_with(marker) {
            (item.as_bytes(), marker.len())
        } else if let Some((name, value)) = field(at) {
            (value.as_bytes(), name.len() + "{}".len())
        } else {
            (&text[at..=at], 1)
        };
        filled.extend_from_slice(value);
        at += length;
    }
    filled
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markers_and_names_are_filled_once() {
        let fields = [("lr".to_owned(), "{}{read_1}".into()), ("read_1".to_owned(), "a b".into())];
        for (argument, marker, expected) in [
            ("{}-{}.x", "{}", "i{lr}-i{lr}.x"),
            ("--lr={lr}", "{}", "--lr={}{read_1}"),
            ("{READ_1},{Read 1},{{read-1}}", "{}", "a b,a b,{a b}"),
            ("${lr} {other} { lr } {\"lr\"} {lr", "{}", "${lr} {other} { lr } {\"lr\"} {lr"),
            ("% {} {read_1}", "%", "i{lr} {} a b"),
            ("{} {lr}", "", "{} {lr}"),
        ] {
            assert_eq!(fill(&argument.into(), &marker.into(), &"i{lr}".into(), &fields), expected.as_bytes());
        }
    }
}
