//! Cuts a JSON document into objects, without parsing them.

use std::io;

use super::collector::Collector;
use super::document::Document;
use super::source::Input;
use super::{MAX_OBJECT_BYTES, too_large};
use crate::text::{MAX_DEPTH, invalid, too_deep};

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

/// Appends one value without its indentation, which is more than half of what kubectl prints.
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
        // Text is copied a line at a time: all from `kept` up to `at` is still to be appended.
        let (mut at, mut kept, mut ended) = (0, 0, false);
        while let Some(&byte) = chunk.get(at).filter(|_| !ended) {
            if self.in_string {
                at += plain_length(&chunk[at..]);
                match chunk[at..] {
                    [b'"', ..] => (at, self.in_string, ended) = (at + 1, false, self.depth == 0),
                    [_, _, ..] => at += 2,
                    _ => break,
                }
                continue;
            }
            match byte {
                b'"' => self.in_string = true,
                b' ' if self.depth > 0 && at > kept && chunk[at - 1] == b':' => {}
                b' ' | b'\t' | b'\r' | b'\n' => {
                    out.extend_from_slice(&chunk[kept..at]);
                    self.lines += usize::from(byte == b'\n');
                    at += 1 + leading_spaces(&chunk[at + 1..]);
                    kept = at;
                    continue;
                }
                b',' | b'}' | b']' if self.depth == 0 => {
                    ended = true;
                    break;
                }
                b'{' | b'[' if self.depth == MAX_DEPTH => return Err(too_deep()),
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => {
                    self.depth -= 1;
                    ended = self.depth == 0;
                }
                _ => {}
            }
            at += 1;
        }
        out.extend_from_slice(&chunk[kept..at]);
        Ok((at, ended))
    }
}

/// It looks at 32 bytes at once, since a loop would be mispredicted on every line. It may count too few.
fn leading_spaces(text: &[u8]) -> usize {
    let [first, second, ..] = text.as_chunks::<16>().0 else { return 0 };
    let spaces = |word: &[u8; 16]| (u128::from_le_bytes(*word) ^ u128::from_le_bytes([b' '; 16])).trailing_zeros() / 8;
    (spaces(first) + spaces(first) / 16 * spaces(second)) as usize
}

/// How many bytes come before the first quote or backslash. It looks at eight at a time.
fn plain_length(text: &[u8]) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let (words, rest) = text.as_chunks::<8>();
    for (at, word) in words.iter().enumerate() {
        // The lowest bit that is set lies in the first byte that equals the mark.
        let equal = |mark: u8| {
            let zeroed = u64::from_le_bytes(*word) ^ (ONES * u64::from(mark));
            zeroed.wrapping_sub(ONES) & !zeroed & (ONES << 7)
        };
        let found = equal(b'"') | equal(b'\\');
        if found != 0 {
            return 8 * at + found.trailing_zeros() as usize / 8;
        }
    }
    8 * words.len() + rest.iter().position(|byte| matches!(byte, b'"' | b'\\')).unwrap_or(rest.len())
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn a_value_is_copied_the_same_wherever_the_chunks_end() {
        let text = "{\r\n\t\"k\u{e9}y: \\\"\": [1 , \"#! a long text ]} \\\\\"],\n        \"b\":  {\"c\": null}\n}, 7";
        let (value, _) = text.rsplit_once(',').unwrap();
        for first_chunk in 0..value.len() {
            let (mut scanner, mut out) = (Scanner::default(), Vec::new());
            let (used, ended) = scanner.scan(&text.as_bytes()[..first_chunk], &mut out).unwrap();
            assert!(!ended);
            assert_eq!(scanner.scan(&text.as_bytes()[used..], &mut out).unwrap(), (value.len() - used, true));
            assert_eq!(serde_json::from_slice::<Value>(&out).unwrap(), serde_json::from_str::<Value>(value).unwrap());
            assert_eq!(scanner.lines, 3);
        }
    }
}
