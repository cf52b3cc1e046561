//! Cuts a YAML document into objects by indentation, and parses each by itself.
//!
//! The parser holds all of a document in memory, at many times the size of its text, and refuses outputs that were
//! joined with no `---`. Here a top-level key that comes again begins the next document.

use std::collections::BTreeSet;
use std::io;

use super::collector::Collector;
use super::document::Document;
use super::input::Input;
use super::{MAX_OBJECT_BYTES, too_large};
use crate::text::invalid;
use crate::yaml::{MAX_ALIASED_BYTES, apply_merges, check_limits, too_many_aliases};

pub(super) const LOGS_BEGIN: &[u8] = b"==== START logs";
/// How much of the earlier items is kept for the sake of their anchors.
const MAX_ANCHORED_BYTES: usize = 256 << 10;

/// The fence of a Markdown block counts as one, since dumps are copied out of bug reports.
pub(super) fn is_separator(line: &[u8]) -> bool {
    line.starts_with(b"```")
        || (line.starts_with(b"---") || line.starts_with(b"...")) && line.get(3).is_none_or(u8::is_ascii_whitespace)
}

/// A line with something other than a comment on it.
struct Content<'a> {
    indent: usize,
    text: &'a [u8],
}

impl<'a> Content<'a> {
    fn of(line: &'a [u8]) -> Option<Self> {
        let indent = line.iter().take_while(|byte| **byte == b' ').count();
        let text = line[indent..].trim_ascii_end();
        (!text.is_empty() && !text.starts_with(b"#")).then_some(Self { indent, text })
    }

    fn is_item(&self) -> bool {
        self.text == b"-" || self.text.starts_with(b"- ")
    }

    /// Its key, and what follows the colon.
    fn entry(&self) -> Option<(&'a [u8], &'a [u8])> {
        let (key, value) = self.text.split_at(self.text.iter().position(|byte| *byte == b':')?);
        key.first().is_some_and(u8::is_ascii_alphabetic).then(|| (key, value[1..].trim_ascii()))
    }

    fn ends_document(&self) -> bool {
        is_separator(self.text) || self.text.starts_with(LOGS_BEGIN) || self.text.starts_with("\u{feff}".as_bytes())
    }
}

pub(super) fn read_document(input: &mut Input<'_>, collector: &mut Collector) -> io::Result<()> {
    let first_line = input.line;
    let mut document = Document::new(first_line);
    let first = Content::of(input.peek_line()?);
    let (margin, is_list) = first.map_or((0, false), |first| (first.indent, first.is_item()));
    if is_list {
        read_items(input, margin, &mut document, collector)?;
        return document.finish("{}", collector);
    }
    let mut keys = BTreeSet::new();
    let mut rest = String::new();
    loop {
        let has_begun = input.line > first_line;
        let line = input.peek_line()?;
        let top = Content::of(line).filter(|content| content.indent <= margin);
        let entry = top.as_ref().and_then(Content::entry);
        let is_repeated = entry.is_some_and(|(key, _)| !keys.insert(key.to_vec()));
        let begins_json = top.as_ref().is_some_and(|top| top.text.starts_with(b"{")) && !keys.is_empty();
        let is_over = is_repeated || begins_json || top.as_ref().is_some_and(Content::ends_document);
        if line.is_empty() || is_over && has_begun {
            break;
        }
        let opens_items = matches!(entry, Some((b"items", [] | [b'#', ..])));
        take_line(input, &mut rest)?;
        if opens_items && let Some(indent) = first_item(input)? {
            document.begin_items(&to_json(&rest).unwrap_or_default());
            read_items(input, indent, &mut document, collector)?;
        }
    }
    match to_json(&rest) {
        Ok(json) => document.finish(&json, collector),
        Err(error) => Err(invalid(format!("the document at line {first_line} is not valid YAML: {error}"))),
    }
}

fn take_line(input: &mut Input<'_>, text: &mut String) -> io::Result<()> {
    let line = input.peek_line()?;
    let length = line.len();
    text.push_str(String::from_utf8_lossy(line).trim_end_matches(['\r', '\n', '\u{1a}', '\0']));
    text.push('\n');
    input.consume(length, 1);
    if text.len() > MAX_OBJECT_BYTES { Err(too_large()) } else { Ok(()) }
}

/// The indent of the item that comes next, if one does.
fn first_item(input: &mut Input<'_>) -> io::Result<Option<usize>> {
    loop {
        let line = input.peek_line()?;
        match Content::of(line) {
            None if !line.is_empty() => input.skip_line()?,
            content => return Ok(content.filter(Content::is_item).map(|item| item.indent)),
        }
    }
}

fn read_items(
    input: &mut Input<'_>,
    indent: usize,
    document: &mut Document,
    collector: &mut Collector,
) -> io::Result<()> {
    let (mut anchored, mut bytes_added) = (String::new(), 0);
    while first_item(input)? == Some(indent) {
        let line = input.line;
        let mut item = String::new();
        take_line(input, &mut item)?;
        loop {
            let next = input.peek_line()?;
            if next.is_empty() || Content::of(next).is_some_and(|content| content.indent <= indent) {
                break;
            }
            take_line(input, &mut item)?;
        }
        let placed = |error: io::Error| invalid(format!("line {line}: {error}"));
        check_limits(&item).map_err(placed)?;
        let mut parsed = last_item(&item);
        if parsed.as_ref().is_err_and(|error| error.to_string().contains("unknown anchor")) {
            let with_anchors = format!("{anchored}{item}");
            check_limits(&with_anchors).map_err(placed)?;
            parsed = last_item(&with_anchors);
        }
        // Each item is small, but thousands of items may each repeat one large anchor.
        bytes_added += parsed.as_ref().map_or(0, |json| json.len().saturating_sub(2 * item.len()));
        if bytes_added > MAX_ALIASED_BYTES {
            return Err(placed(too_many_aliases()));
        }
        match parsed {
            Ok(json) => document.item(&json, line, collector)?,
            Err(error) if input.peek_line()?.is_empty() => {
                return Err(invalid(format!(
                    "line {line}: the last item is broken, so the file may be cut short: {error}"
                )));
            }
            Err(error) => collector.lose(line, &item, format_args!("an item that is not valid YAML: {error}")),
        }
        if anchored.len() + item.len() <= MAX_ANCHORED_BYTES && has_anchor(&item) {
            anchored.push_str(&item);
        }
    }
    Ok(())
}

fn has_anchor(yaml: &str) -> bool {
    yaml.contains(": &") || yaml.contains("- &")
}

fn parse(yaml: &str) -> io::Result<serde_yaml::Value> {
    let mut value: serde_yaml::Value = serde_yaml::from_str(yaml).map_err(io::Error::other)?;
    if yaml.contains("<<") {
        apply_merges(&mut value).map_err(io::Error::other)?;
    }
    Ok(value)
}

fn to_json(yaml: &str) -> io::Result<String> {
    check_limits(yaml)?;
    Ok(serde_json::to_string(&parse(yaml)?)?)
}

fn last_item(yaml: &str) -> io::Result<String> {
    Ok(serde_json::to_string(&parse(yaml)?.as_sequence().and_then(|items| items.last()))?)
}
