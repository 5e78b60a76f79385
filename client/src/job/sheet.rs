//! Sample sheets: CSV or TSV with a header, and one item in each row.

use std::cmp::Reverse;

use csv::ByteRecord;
use hearth_common::model::item::{MAX_NAME_BYTES, field_name};
use hearth_common::text::{OsText, apply_byte_order_mark, count};

use super::items;
use super::values::{MAX_TASKS, too_many_tasks};
use crate::plan::Items;

pub(super) const MAX_BYTES: u64 = 64 << 20;
const MAX_COLUMNS: usize = 1000;
const MAX_TITLE_ROWS: usize = 100;
/// Of several that fit alike the first wins, since a value is likeliest to hold a comma.
const SEPARATORS: [u8; 3] = [b'\t', b';', b','];
const TITLE_FIX: &str = "if that line is a title, delete it, so that the header comes first";

pub(super) fn parse(bytes: Vec<u8>) -> Result<Items, String> {
    let text = apply_byte_order_mark(bytes);
    if text.contains(&0) {
        return Err("it is not text: save it as CSV".to_owned());
    }
    let mut records = records(&text, separator(&text)).peekable();
    let header = records.next().ok_or("it is empty, and needs a header that names its columns")?;
    let line = |record: &ByteRecord| line_of(record, &text);
    let columns = columns(&header).map_err(|cause| format!("line {} {cause}", line(&header)))?;
    // Where the header has a space after each separator, that space is no part of a value either.
    let is_spaced = header.iter().skip(1).all(|title| title.starts_with(b" "));
    let mut rows = Vec::new();
    while let Some(record) = records.next() {
        if has_open_quote(&record, &text[start(&record)..records.peek().map_or(text.len(), start)]) {
            return Err(format!(
                "line {} opens a quote that it does not close: write a quote in a value twice",
                line(&record)
            ));
        }
        if record.len() != header.len() {
            let (values, names) = (count(record.len() as u64, "value"), count(header.len() as u64, "column"));
            let fix = match record.len() > header.len() {
                true if rows.is_empty() => TITLE_FIX,
                true => "put a value that holds the separator in \"quotes\"",
                false => "give it a value, or an empty one, for each",
            };
            return Err(format!(
                "line {} has {values}, and line {} names {names}: {fix}",
                line(&record),
                line(&header)
            ));
        }
        let mut row = Vec::with_capacity(columns.len());
        for ((name, value), number) in columns.iter().zip(&record).zip(1..) {
            items::check(value).map_err(|cause| format!("a value in line {} {cause}", line(&record)))?;
            let value = value.strip_prefix(b" ").filter(|_| is_spaced && number > 1).unwrap_or(value);
            match name {
                Some(_) => row.push(OsText::from(value.to_vec())),
                // A spreadsheet also saves the empty columns that were once touched.
                None if value.trim_ascii().is_empty() => {}
                None => {
                    return Err(format!(
                        "line {} gives column {number} no name: name it or, {TITLE_FIX}",
                        line(&header)
                    ));
                }
            }
        }
        if rows.len() == MAX_TASKS as usize {
            return Err(too_many_tasks());
        }
        rows.push(row);
    }
    Ok(Items::Rows { columns: columns.into_iter().flatten().collect(), rows })
}

/// A title that is as wide as the rows passes for the header. It shows when a command names a column, `missing`, that
/// stands in a row further down.
pub(super) fn check_header(rows: &[Vec<OsText>], missing: &str) -> Result<(), String> {
    let is_header = |row: &Vec<OsText>| row.iter().any(|value| field_name(&value.to_string()) == missing);
    match rows.iter().take(MAX_TITLE_ROWS).position(is_header) {
        Some(above) => Err(format!(
            "its header, with `{missing}`, is not first: delete the {} above it",
            count(above as u64 + 1, "row")
        )),
        None => Ok(()),
    }
}

/// The rows that hold anything.
fn records(text: &[u8], separator: u8) -> impl Iterator<Item = ByteRecord> {
    let reader = csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text);
    let records = reader.into_byte_records().map(|record| record.expect("any bytes in memory are flexible records"));
    records.filter(|record| !record.as_slice().trim_ascii().is_empty())
}

/// The one under which the first two rows agree, or else the one that cuts them most.
fn separator(text: &[u8]) -> u8 {
    let fit = |separator: &u8| {
        let mut lengths = records(text, *separator).map(|record| record.len());
        let header = lengths.next().unwrap_or(0);
        let row = lengths.next().unwrap_or(header);
        Reverse((header > 1 && header == row, header, row))
    };
    SEPARATORS.into_iter().min_by_key(fit).expect("there are separators")
}

/// `None` for a column with no title.
fn columns(header: &ByteRecord) -> Result<Vec<Option<String>>, String> {
    if header.len() > MAX_COLUMNS {
        return Err(format!("has more than the limit of {MAX_COLUMNS} columns"));
    }
    let mut columns = Vec::new();
    for (title, number) in header.iter().zip(1..) {
        let title = String::from_utf8_lossy(title.trim_ascii());
        let name = Some(field_name(&title)).filter(|_| !title.is_empty());
        if name.as_ref().is_some_and(|name| !(1..=MAX_NAME_BYTES).contains(&name.len())) {
            return Err(format!("must name column {number} with 1 to {MAX_NAME_BYTES} ASCII letters or digits"));
        }
        if let Some((name, twin)) = name.as_ref().zip(columns.iter().position(|other| *other == name)) {
            return Err(format!("calls both column {} and column {number} `{name}`: rename one", twin + 1));
        }
        columns.push(name);
    }
    Ok(columns)
}

/// A quote that is left open takes in the rows after it, up to any next quote. A value that is meant to hold several
/// lines is `written` whole between two.
fn has_open_quote(record: &ByteRecord, written: &[u8]) -> bool {
    record.iter().filter(|value| value.iter().any(is_line_end)).any(|value| {
        let escaped = Vec::from_iter(value.split(|byte| *byte == b'"')).join(&b"\"\""[..]);
        memchr::memmem::find(written, &[b"\"", &escaped[..], b"\""].concat()).is_none()
    })
}

/// Where the record before it ended.
fn start(record: &ByteRecord) -> usize {
    record.position().map_or(0, |position| position.byte() as usize)
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// The reader's own count goes by where the record before ended, and knows only line feeds.
fn line_of(record: &ByteRecord, text: &[u8]) -> usize {
    let after_last = start(record);
    let start = after_last + text[after_last..].iter().take_while(|byte| is_line_end(byte)).count();
    let line_end = items::line_end(text);
    1 + text[..start].iter().filter(|byte| **byte == line_end).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sheet_reads_alike_however_it_was_saved() {
        let rows = vec![vec!["007".into(), "1,50".into()], vec!["é \"b\"".into(), "".into()]];
        let expected = Items::Rows { columns: vec!["sample".to_owned(), "read_1".to_owned()], rows };
        let tabs = "sample\tread_1\n007\t1,50\né \"b\"\t\n";
        let utf16 = Vec::from_iter(format!("\u{feff}{tabs}").encode_utf16().flat_map(u16::to_le_bytes));
        for saved in [
            "sample,read_1\n007,\"1,50\"\n\"é \"\"b\"\"\",\n".as_bytes(),
            "\u{feff}\"Sample\"; READ 1 \r\n007;1,50\r\n;\r\n\r\né \"b\";".as_bytes(),
            "\n;;\nsample;read-1;\r007;1,50;\ré \"b\";;\r".as_bytes(),
            "sample; read 1\n007; 1,50\né \"b\"; \n".as_bytes(),
            tabs.as_bytes(),
            &utf16,
        ] {
            assert_eq!(parse(saved.to_vec()), Ok(expected.clone()), "{}", saved.escape_ascii());
        }
    }

    #[test]
    fn what_is_ambiguous_gets_its_line() {
        for (saved, cause) in [
            ("Run 3\n\na;b\n1;2\n", "line 3 has 2 values, and line 1 names 1 column: if that line is a title"),
            ("Run 3,,\na,b,c\n1,2,3\n", "line 1 gives column 2 no name"),
            ("a,b\r\n1,2\r\n\r\n3\r\n", "line 4 has 1 value, and line 1 names 2 columns"),
            ("a,b\r1,2\r3,4,5\r", "line 3 has 3 values"),
            ("\nRead 1,x,read_1\n", "line 2 calls both column 1 and column 3 `read_1`"),
            ("a,b\n1,\"2\n3,4\n", "line 2 opens a quote"),
            ("a,b\n1,\"x\ny\"\"\"\n1,\"2\n3,\"4\"\n5,6\n", "line 4 opens a quote"),
            ("a,名\n", "must name column 2"),
            ("PK\0", "save it as CSV"),
            ("\n", "it is empty"),
            (&"a,".repeat(1000), "limit of 1000 columns"),
        ] {
            let error = parse(saved.into()).unwrap_err();
            assert!(error.contains(cause), "{saved:?}: {error}");
        }
    }
}
