//! Limits on XML, checked before the parser sees it: the parser recurses for each level, and compares each pair of
//! an element's attributes.

use super::draft::Problem;

const MAX_DEPTH: usize = 32;
const MAX_TAG_BYTES: usize = 1024;
/// What starts and ends the markup that opens no element.
const PASSAGES: [(&str, &str); 4] = [("<!--", "-->"), ("<![CDATA[", "]]>"), ("<?", "?>"), ("<!", ">")];

/// Markup that is not well-formed passes, since the parser stops there.
pub(super) fn check(text: &str) -> Result<(), Problem> {
    let (mut depth, mut next) = (0_usize, 0);
    while let Some(at) = text[next..].find('<').map(|skipped| next + skipped) {
        let rest = &text[at..];
        if let Some((start, end)) = PASSAGES.iter().find(|(start, _)| rest.starts_with(start)) {
            let Some(inside) = rest[start.len()..].find(end) else { break };
            next = at + start.len() + inside + end.len();
            continue;
        }
        let tag = &rest[..tag_length(rest)];
        if tag.len() > MAX_TAG_BYTES {
            return Err(Problem::new(
                at,
                format!("this tag is longer than {MAX_TAG_BYTES} bytes: is a quote or > missing?"),
            ));
        }
        depth = if tag.starts_with("</") { depth.saturating_sub(1) } else { depth + usize::from(!tag.ends_with("/>")) };
        if depth > MAX_DEPTH {
            return Err(Problem::new(
                at,
                format!("elements may nest at most {MAX_DEPTH} deep: is a closing tag missing?"),
            ));
        }
        next = at + tag.len();
    }
    Ok(())
}

/// Up to and including the first `>` outside quotes, or all of `text`.
fn tag_length(text: &str) -> usize {
    let mut quote = None;
    for (at, byte) in text.bytes().enumerate() {
        match (quote, byte) {
            (None, b'>') => return at + 1,
            (None, b'"' | b'\'') => quote = Some(byte),
            (Some(open), _) if open == byte => quote = None,
            _ => {}
        }
    }
    text.len()
}
