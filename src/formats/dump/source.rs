//! Folders, archives and compressed files, down to streams of text.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use walkdir::WalkDir;

use super::collector::Collector;
use super::input::Input;
use super::{DumpError, json, yaml};
use crate::text::{decoded, invalid, read_head};

/// Compression and archives inside one another.
const MAX_LAYERS: usize = 6;
const HEAD_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
enum Found {
    /// The user named it, so it has to be readable.
    Named,
    /// It lies in a folder or an archive, maybe among logs and other unrelated files.
    Inside,
}

pub(super) fn read_path(path: &Path, collector: &mut Collector) -> Result<(), DumpError> {
    if path == Path::new("-") {
        return read_named("standard input", &mut io::stdin().lock(), collector);
    }
    let open = |path: &Path| File::open(path).map_err(|error| DumpError(format!("{}: {error}", path.display())));
    if !path.is_dir() {
        return read_named(&path.display().to_string(), &mut open(path)?, collector);
    }
    let entries = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
    for entry in entries.filter_entry(|entry| entry.file_name() != ".git") {
        match entry {
            Ok(entry) if entry.file_type().is_file() => {
                let origin = entry.path().display().to_string();
                read_file(&origin, &mut open(entry.path())?, Found::Inside, 0, collector)?;
            }
            Ok(_) => {}
            Err(error) => collector.warnings.push(error.to_string()),
        }
    }
    Ok(())
}

pub(super) fn read_named(origin: &str, stream: &mut dyn Read, collector: &mut Collector) -> Result<(), DumpError> {
    let documents = collector.documents;
    read_file(origin, stream, Found::Named, 0, collector)?;
    if collector.documents == documents {
        collector.warnings.push(format!("{origin}: it holds no Kubernetes object"));
    }
    Ok(())
}

/// A broken file stops the reading unless it may be unrelated: with half of the pods, nodes would look idle.
fn read_file(
    origin: &str,
    stream: &mut dyn Read,
    found: Found,
    layers: usize,
    collector: &mut Collector,
) -> Result<(), DumpError> {
    let (copies, documents) = (collector.copies, collector.documents);
    let Err(error) = read_layer(origin, stream, found, layers, collector) else {
        if found == Found::Inside && is_vital(origin) && collector.documents == documents {
            collector.warnings.push(format!("{origin}: it holds no Kubernetes object"));
        }
        return Ok(());
    };
    match error.downcast::<DumpError>() {
        Ok(of_a_member) => Err(of_a_member),
        Err(error) if found == Found::Named || collector.copies > copies || is_vital(origin) => {
            Err(DumpError(format!("{origin}: {error}")))
        }
        Err(error) => {
            collector.warnings.push(format!("{origin}: left out: {error}"));
            Ok(())
        }
    }
}

/// Whether its name, or that of a folder it lies in, says that it holds what a plan cannot do without.
fn is_vital(origin: &str) -> bool {
    let mut parts = origin.rsplit(['/', '\\', ':']);
    let name = parts.next().unwrap_or(origin);
    let is_kind = |word: &str| matches!(word, "pods" | "nodes" | "daemonsets" | "poddisruptionbudgets" | "pdb");
    may_hold_objects(name, "")
        && (name.split('.').next().is_some_and(is_kind) || parts.take(2).any(|part| part == "pods"))
}

fn read_layer(
    origin: &str,
    stream: &mut dyn Read,
    found: Found,
    layers: usize,
    collector: &mut Collector,
) -> io::Result<()> {
    if layers > MAX_LAYERS {
        return Err(invalid(format!("it has more than {MAX_LAYERS} layers of compression and archives")));
    }
    let head = read_head(stream, HEAD_BYTES)?;
    let mut whole = head.as_slice().chain(stream);
    match head[..] {
        [0x1F, 0x8B, ..] => {
            read_layer(origin, &mut flate2::read::MultiGzDecoder::new(whole), found, layers + 1, collector)
        }
        [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => {
            read_layer(origin, &mut zstd::Decoder::new(whole)?, found, layers + 1, collector)
        }
        [b'P', b'K', 3, 4, ..] | [0xFD, b'7', b'z', b'X', b'Z', ..] | [b'B', b'Z', b'h', b'1'..=b'9', ..] => {
            Err(invalid("zip, xz and bzip2 are not read; unpack it first"))
        }
        _ if head.get(257..262) == Some(b"ustar") => read_archive(origin, &mut whole, layers, collector),
        _ => read_text(origin, &mut decoded(whole)?, found, collector),
    }
}

fn read_archive(origin: &str, stream: &mut dyn Read, layers: usize, collector: &mut Collector) -> io::Result<()> {
    for entry in tar::Archive::new(stream).entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() {
            let member = format!("{origin}:{}", String::from_utf8_lossy(&entry.path_bytes()));
            read_file(&member, &mut entry, Found::Inside, layers + 1, collector).map_err(io::Error::other)?;
        }
    }
    Ok(())
}

fn read_text(origin: &str, stream: &mut dyn Read, found: Found, collector: &mut Collector) -> io::Result<()> {
    let head = read_head(stream, HEAD_BYTES)?;
    if found == Found::Inside && !may_hold_objects(origin, &String::from_utf8_lossy(&head)) {
        return Ok(());
    }
    if head.iter().take(16).any(|byte| *byte == 0) {
        return Err(invalid("it is not JSON or YAML"));
    }
    collector.origin = origin.to_owned();
    let mut stream = Cursor::new(head).chain(stream);
    let mut input = Input::new(&mut stream);
    while skip_to_document(&mut input)? {
        if json::begins(input.peek(HEAD_BYTES)?) {
            json::read_document(&mut input, collector)?;
        } else {
            yaml::read_document(&mut input, collector)?;
        }
    }
    Ok(())
}

/// Goes by the name, and for a name that tells nothing by the first lines.
fn may_hold_objects(origin: &str, head: &str) -> bool {
    let name = origin.rsplit(['/', '\\', ':']).next().unwrap_or(origin).to_ascii_lowercase();
    let name = name.trim_end_matches(".gz").trim_end_matches(".zst");
    // macOS puts a `._` file of attributes beside each file in an archive.
    if name.starts_with("._") || name == "logs.txt" || name.ends_with(".log") {
        return false;
    }
    [".json", ".jsonl", ".ndjson", ".yaml", ".yml"].iter().any(|ending| name.ends_with(ending))
        || head.lines().any(|line| line.starts_with("apiVersion:"))
        || json::begins(head.as_bytes()) && head.contains("\"apiVersion\"")
}

/// Skips blank lines, comments, separators and the logs in a `kubectl cluster-info dump`. False at the end.
fn skip_to_document(input: &mut Input<'_>) -> io::Result<bool> {
    loop {
        let head = input.peek(HEAD_BYTES)?;
        let blanks = head.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
        match &head[blanks..] {
            [] if blanks == 0 => return Ok(false),
            // Files that were joined may each begin with a byte order mark.
            [0xEF, 0xBB, 0xBF, ..] => input.consume(blanks + 3, 0),
            [b'-', b'-', b'-', b' ', ..] => input.consume(blanks + 4, 0),
            [] | [b'\n' | b'\r' | b'#' | b'%' | 0x1A | 0, ..] => input.skip_line()?,
            rest if yaml::is_separator(rest) => input.skip_line()?,
            rest if rest.starts_with(yaml::LOGS_BEGIN) => skip_logs(input)?,
            _ => return Ok(true),
        }
    }
}

fn skip_logs(input: &mut Input<'_>) -> io::Result<()> {
    loop {
        let line = input.peek_line()?;
        if line.is_empty() {
            return Err(invalid("it ends inside a log, so it was cut short; save it again"));
        }
        // A log whose last line is unfinished shares that line with the marker.
        let is_last =
            line.trim_ascii_end().ends_with(b"====") && String::from_utf8_lossy(line).contains("==== END logs");
        input.skip_line()?;
        if is_last {
            return Ok(());
        }
    }
}
