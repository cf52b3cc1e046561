//! The text of one file, as the JSON and YAML readers take it.

use std::io::{self, Read};

use super::{MAX_FILE_BYTES, MAX_OBJECT_BYTES, too_large};
use crate::text::invalid;

/// Buffered text that can look ahead, and knows its line.
pub(super) struct Input<'a> {
    stream: &'a mut dyn Read,
    buffer: Vec<u8>,
    at: usize,
    total: u64,
    pub line: usize,
}

impl<'a> Input<'a> {
    const CHUNK_BYTES: usize = 64 << 10;

    pub fn new(stream: &'a mut dyn Read) -> Self {
        Self { stream, buffer: Vec::new(), at: 0, total: 0, line: 1 }
    }

    /// At least `wanted` bytes, unless the text ends first.
    #[inline]
    pub fn peek(&mut self, wanted: usize) -> io::Result<&[u8]> {
        if self.buffer.len() - self.at < wanted {
            self.refill(wanted)?;
        }
        Ok(&self.buffer[self.at..])
    }

    #[cold]
    fn refill(&mut self, wanted: usize) -> io::Result<()> {
        self.buffer.drain(..self.at);
        self.at = 0;
        self.total += self.stream.take(wanted.max(Self::CHUNK_BYTES) as u64).read_to_end(&mut self.buffer)? as u64;
        if self.total > MAX_FILE_BYTES {
            return Err(invalid(format!("it is larger than the limit of {} GiB", MAX_FILE_BYTES >> 30)));
        }
        Ok(())
    }

    /// Moves past bytes that hold this many line ends.
    pub fn consume(&mut self, bytes: usize, lines: usize) {
        self.at += bytes;
        self.line += lines;
    }

    /// The next line with its end, which is empty only at the end of the text.
    pub fn peek_line(&mut self) -> io::Result<&[u8]> {
        let mut wanted = 2;
        let length = loop {
            let bytes = self.peek(wanted)?;
            match bytes.iter().position(|byte| matches!(byte, b'\n' | b'\r')) {
                Some(end) if bytes[end..].starts_with(b"\r\n") => break end + 2,
                Some(end) if bytes[end..] != *b"\r" => break end + 1,
                _ if bytes.len() < wanted => break bytes.len(),
                _ if bytes.len() > MAX_OBJECT_BYTES => return Err(too_large()),
                _ => wanted = 2 * bytes.len(),
            }
        };
        Ok(&self.buffer[self.at..][..length])
    }

    pub fn skip_line(&mut self) -> io::Result<()> {
        let length = self.peek_line()?.len();
        self.consume(length, 1);
        Ok(())
    }
}
