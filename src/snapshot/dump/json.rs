//! Cuts a JSON document into objects, without parsing them.

use std::io;

use super::collector::Collector;
use super::document::Document;
use super::source::Input;
use super::{MAX_DEPTH, MAX_OBJECT_BYTES, invalid, too_deep, too_large};

/// Tells JSON from YAML's flow style, whose keys have no quotes.
pub(super) fn begins(head: &[u8]) -> bool {
    let mut marks = head.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!(
        (marks.next(), marks.next(), marks.next()),
        (Some(b'{'), Some(b'"' | b'}'), _)
            | (Some(b'['), Some(b']' | b'['), _)
            | (Some(b'['), Some(b'{'), Some(b'"' | b'}'))
    )
}

pub(super) fn read_document(input: &mut Input<'_>, collector: &mut Collector) -> io::Result<()> {
    read_top(input, collector).map_err(|error| invalid(format!("line {}: {error}", input.line)))
}

fn read_top(input: &mut Input<'_>, collector: &mut Collector) -> io::Result<()> {
    let mut document = Document::new(input.line);
    if next_mark(input)? == b'[' {
        read_items(input, &mut document, collector)?;
        return document.finish("{}", collector);
    }
    expect(input, b'{')?;
    // Every member but the items, each followed by a comma.
    let mut rest = vec![b'{'];
    while !take(input, b'}')? {
        let start = rest.len();
        copy_value(input, &mut rest)?;
        expect(input, b':')?;
        if rest[start..] == *b"\"items\"" && next_mark(input)? == b'[' {
            rest.truncate(start);
            document.begin_items(&closed(&rest));
            read_items(input, &mut document, collector)?;
        } else {
            rest.push(b':');
            copy_value(input, &mut rest)?;
            rest.push(b',');
        }
        if next_mark(input)? != b'}' {
            expect(input, b',')?;
        }
    }
    document.finish(&closed(&rest), collector)
}

fn closed(members: &[u8]) -> String {
    format!("{}}}", String::from_utf8_lossy(members.strip_suffix(b",").unwrap_or(members)))
}

fn read_items(input: &mut Input<'_>, document: &mut Document, collector: &mut Collector) -> io::Result<()> {
    expect(input, b'[')?;
    let mut item = Vec::new();
    while !take(input, b']')? {
        let line = input.line;
        item.clear();
        copy_value(input, &mut item)?;
        match str::from_utf8(&item) {
            Ok(json) => document.item(json, line, collector)?,
            Err(_) => document.item(&String::from_utf8_lossy(&item), line, collector)?,
        }
        if next_mark(input)? != b']' {
            expect(input, b',')?;
        }
    }
    Ok(())
}

fn cut_short() -> io::Error {
    invalid("the JSON ends in the middle of an object; the file was cut short, so save it again")
}

/// Skips white space, and leaves the byte after it unread.
fn next_mark(input: &mut Input<'_>) -> io::Result<u8> {
    loop {
        match *input.peek(1)?.first().ok_or_else(cut_short)? {
            byte if byte.is_ascii_whitespace() => input.consume(1, usize::from(byte == b'\n')),
            byte => return Ok(byte),
        }
    }
}

fn take(input: &mut Input<'_>, mark: u8) -> io::Result<bool> {
    let is_next = next_mark(input)? == mark;
    input.consume(usize::from(is_next), 0);
    Ok(is_next)
}

fn expect(input: &mut Input<'_>, mark: u8) -> io::Result<()> {
    if take(input, mark)? {
        return Ok(());
    }
    let found = next_mark(input)?.escape_ascii();
    Err(invalid(format!("it is not valid JSON: `{}` should stand where `{found}` does", char::from(mark))))
}

/// Appends one value without its white space, which is more than half of what kubectl prints.
fn copy_value(input: &mut Input<'_>, out: &mut Vec<u8>) -> io::Result<()> {
    let start = out.len();
    let mut scanner = Scanner::default();
    loop {
        let chunk = input.peek(2)?;
        if chunk.is_empty() || chunk == b"\\" {
            return Err(cut_short());
        }
        let (used, ended) = scanner.scan(chunk, out)?;
        input.consume(used, std::mem::take(&mut scanner.lines));
        if out.len() > MAX_OBJECT_BYTES {
            return Err(too_large());
        }
        if ended {
            return if out.len() > start { Ok(()) } else { Err(invalid("it is not valid JSON: a value is missing")) };
        }
    }
}

#[derive(Default)]
struct Scanner {
    depth: usize,
    in_string: bool,
    lines: usize,
}

impl Scanner {
    /// How much of the chunk was used, and whether the value ended there.
    fn scan(&mut self, chunk: &[u8], out: &mut Vec<u8>) -> io::Result<(usize, bool)> {
        let mut at = 0;
        while let Some(&byte) = chunk.get(at) {
            if self.in_string {
                let rest = &chunk[at..];
                let plain = rest.iter().position(|byte| matches!(byte, b'"' | b'\\')).unwrap_or(rest.len());
                let (closing, is_split) = match rest[plain..] {
                    [b'"', ..] => (1, false),
                    [_, _, ..] => (2, false),
                    _ => (0, true),
                };
                out.extend_from_slice(&rest[..plain + closing]);
                at += plain + closing;
                self.in_string = closing != 1;
                if is_split || !self.in_string && self.depth == 0 {
                    return Ok((at, !is_split));
                }
                continue;
            }
            match byte {
                b' ' | b'\t' | b'\r' | b'\n' => {
                    self.lines += usize::from(byte == b'\n');
                    at += 1;
                    while chunk[at..].starts_with(b"    ") {
                        at += 4;
                    }
                    continue;
                }
                b',' | b'}' | b']' if self.depth == 0 => return Ok((at, true)),
                b'{' | b'[' if self.depth == MAX_DEPTH => return Err(too_deep()),
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth -= 1,
                b'"' => self.in_string = true,
                _ => {}
            }
            out.push(byte);
            at += 1;
            if self.depth == 0 && matches!(byte, b'}' | b']') {
                return Ok((at, true));
            }
        }
        Ok((at, false))
    }
}
