//! Text as editors, shells and Windows save it.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// The most maps and lists inside one another in one object.
pub(crate) const MAX_DEPTH: usize = 128;

/// UTF-8 with no byte order mark, from UTF-8 or UTF-16 with or without one. Line ends stay as they are.
pub fn decoded(mut bytes: impl Read) -> io::Result<impl Read> {
    let head = read_head(&mut bytes, 4)?;
    let mark: &[u8] = match head[..] {
        [0xFF, 0xFE, 0, 0] | [0, 0, 0xFE, 0xFF] => return Err(invalid("it is UTF-32; save it as UTF-8")),
        [1..=0x7F, 0, 1..=0xFF, 0] => &[0xFF, 0xFE],
        [0, 1..=0x7F, 0, 1..=0xFF] => &[0xFE, 0xFF],
        _ => &[],
    };
    let marked = mark.chain(Cursor::new(head)).chain(bytes);
    Ok(DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding_rs::UTF_8))
        .bom_override(true)
        .strip_bom(true)
        .build(marked))
}

/// A whole file of at most `max_bytes`, with `\n` for every line end.
///
/// Bytes that are not UTF-8, as in a comment saved in a Windows code page, become U+FFFD.
pub fn read_file(path: &Path, max_bytes: usize) -> io::Result<String> {
    let bytes = read_head(&mut decoded(File::open(path)?)?, max_bytes.saturating_add(1))?;
    if bytes.len() > max_bytes {
        return Err(invalid(format!("it is larger than the limit of {} MiB", max_bytes >> 20)));
    }
    let text = String::from_utf8_lossy(&bytes);
    // DOS tools end a file with Ctrl-Z, and some editors pad it with zeros.
    let text = text.trim_end_matches(['\u{1a}', '\0']);
    if text.contains('\0') {
        return Err(invalid("it is not a text file"));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Escapes whatever a terminal would obey instead of showing.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_obeyed = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_obeyed) {
        return text.into();
    }
    text.chars().map(|c| if is_obeyed(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

pub(crate) fn read_head(stream: &mut dyn Read, length: usize) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    stream.take(length as u64).read_to_end(&mut head)?;
    Ok(head)
}

pub(crate) fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message.into())
}

pub(crate) fn too_deep() -> io::Error {
    invalid(format!("it is nested deeper than the limit of {MAX_DEPTH} levels"))
}
