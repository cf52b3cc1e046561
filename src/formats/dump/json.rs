//! Streams a JSON document, so that only one item of a list is held as text at a time.

use std::cell::Cell;
use std::{fmt, io};

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::error::Category;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::collector::Collector;
use super::document::Document;
use super::input::Input;
use super::{MAX_OBJECT_BYTES, too_large};
use crate::text::{invalid, too_deep};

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
    let place = Place { line: Cell::new(input.line), object_bytes: Cell::new(0) };
    let mut document = Document::new(input.line);
    let items = Items { document: &mut document, collector, place: &place };
    let rest = serde_json::Deserializer::from_reader(Counted { input, place: &place }).deserialize_any(Members(items));
    input.line = place.line.get();
    let outcome = rest.map_err(in_plain_words).and_then(|rest| document.finish(&rest, collector));
    outcome.map_err(|error| invalid(format!("line {}: {error}", input.line)))
}

fn in_plain_words(error: serde_json::Error) -> io::Error {
    // The parser counts lines from the start of the document, which need not be the start of the file.
    let text = error.to_string();
    let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
    match error.classify() {
        Category::Eof => invalid("the JSON ends in the middle of an object; the file was cut short, so save it again"),
        Category::Syntax if cause.starts_with("recursion limit") => too_deep(),
        Category::Syntax => invalid(format!("it is not valid JSON: {cause}")),
        Category::Io | Category::Data => invalid(cause),
    }
}

/// How far the parser has read.
struct Place {
    line: Cell<usize>,
    /// The bytes since the last item ended.
    object_bytes: Cell<usize>,
}

/// Hands the parser one byte at a time, so that the text after the document stays unread.
struct Counted<'r, 'i> {
    input: &'r mut Input<'i>,
    place: &'r Place,
}

impl io::Read for Counted<'_, '_> {
    #[inline]
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let (Some(into), Some(&byte)) = (into.first_mut(), self.input.peek(1)?.first()) else { return Ok(0) };
        *into = byte;
        self.input.consume(1, 0);
        self.place.line.update(|line| line + usize::from(byte == b'\n'));
        self.place.object_bytes.update(|bytes| bytes + 1);
        if self.place.object_bytes.get() > MAX_OBJECT_BYTES { Err(too_large()) } else { Ok(1) }
    }
}

/// Reads a document, and gives the JSON of all its members but the items.
struct Members<'r>(Items<'r>);

impl<'de> Visitor<'de> for Members<'_> {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object, or a list of them")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, items: A) -> Result<String, A::Error> {
        (&mut self.0).visit_seq(items).map(|()| "{}".into())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<String, A::Error> {
        let mut rest = Map::new();
        while let Some(key) = members.next_key::<String>()? {
            if key == "items" {
                self.0.document.begin_items(&Value::Object(rest.clone()).to_string());
                members.next_value_seed(&mut self.0)?;
            } else {
                rest.insert(key, members.next_value()?);
            }
        }
        Ok(Value::Object(rest).to_string())
    }
}

/// Hands each item of a list to the document as soon as it has been read.
struct Items<'r> {
    document: &'r mut Document,
    collector: &'r mut Collector,
    place: &'r Place,
}

impl<'de> DeserializeSeed<'de> for &mut Items<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, items: D) -> Result<(), D::Error> {
        items.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Items<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of items")
    }

    /// Go writes an empty list as `null`.
    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<Box<RawValue>>()? {
            let first_line = self.place.line.get() - item.get().bytes().filter(|byte| *byte == b'\n').count();
            self.document.item(item.get(), first_line, self.collector).map_err(de::Error::custom)?;
            self.place.object_bytes.set(0);
        }
        Ok(())
    }
}
