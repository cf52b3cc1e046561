//! Turns the lines of one segment back into frames.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::Arc;

use anyhow::{Context, ensure};
use ebbtide_model::config::Config;
use ebbtide_model::snapshot::{Object, Snapshot};
use ebbtide_model::{Catalogue, GroupKey, Name, SharedSpec, Time};
use serde::Deserialize;
use serde_json::Value;

use super::Frame;
use super::entry::{Entry, Header, Moment, VERSION};

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// The longest line is a plan, which takes about 100 bytes for each node and each waiting pod.
const LONGEST_LINE: u64 = 256 << 20;

pub struct Decoder<'a> {
    lines: Lines<'a>,
    pub start: Time,
    frame: Frame,
    plan: Option<Arc<Value>>,
    specs: Vec<SharedSpec>,
    catalogues: BTreeMap<GroupKey, Option<Arc<Catalogue>>>,
}

pub enum Opened<'a> {
    Readable(Box<Decoder<'a>>),
    /// Not even the header is there, as after a crash.
    Empty {
        is_damaged: bool,
    },
}

impl<'a> Opened<'a> {
    pub fn decoder(self) -> Option<Decoder<'a>> {
        match self {
            Self::Readable(decoder) => Some(*decoder),
            Self::Empty { .. } => None,
        }
    }
}

/// The text of a segment, compressed or not, and as an editor may have saved it.
pub fn text_of<'a>(source: impl Read + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    let mut source = BufReader::new(source);
    let text: Box<dyn Read> = if source.fill_buf()?.starts_with(&ZSTD_MAGIC) {
        Box::new(zstd::Decoder::with_buffer(source)?)
    } else {
        Box::new(encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(source))
    };
    Ok(Box::new(BufReader::new(text)))
}

impl<'a> Decoder<'a> {
    pub fn open(name: String, source: impl Read + 'a) -> anyhow::Result<Opened<'a>> {
        #[derive(Deserialize)]
        struct Versioned {
            ebbtide_recording: u32,
        }
        let text = text_of(source).with_context(|| format!("cannot read {name}"))?;
        let mut lines = Lines { name, text, number: 0, line: Vec::new(), is_damaged: false };
        if !lines.advance()? {
            return Ok(Opened::Empty { is_damaged: lines.is_damaged });
        }
        let wrong = || format!("{} is not a recording", lines.name);
        let version = serde_json::from_slice::<Versioned>(&lines.line).with_context(wrong)?.ebbtide_recording;
        ensure!(version == VERSION, "{} is a recording of version {version}; use a newer ebbtide", lines.name);
        let Header { start, hashed, .. } = serde_json::from_slice(&lines.line).with_context(wrong)?;
        let frame = Frame { hashed, ..Frame::unplanned(start, Snapshot::default()) };
        Ok(Opened::Readable(Box::new(Self {
            lines,
            start,
            frame,
            plan: None,
            specs: Vec::new(),
            catalogues: BTreeMap::new(),
        })))
    }

    pub fn is_hashed(&self) -> bool {
        self.frame.hashed
    }

    /// Reads on to the end, where the checksum is.
    pub fn proves_damaged(mut self) -> bool {
        while self.lines.advance().unwrap_or(false) {}
        self.lines.is_damaged
    }

    pub fn next_frame(&mut self) -> anyhow::Result<Option<Frame>> {
        while self.lines.advance()? {
            let entry = serde_json::from_slice(&self.lines.line).map_err(anyhow::Error::from);
            let closed = entry.and_then(|entry| self.apply(entry));
            if closed.with_context(|| format!("{}, entry {}", self.lines.name, self.lines.number))? {
                return Ok(Some(self.frame.clone()));
            }
        }
        Ok(None)
    }

    /// Says whether the entry closed a frame.
    fn apply(&mut self, entry: Entry) -> anyhow::Result<bool> {
        let frame = &mut self.frame;
        match entry {
            Entry::Config(config) => frame.config = Some(config),
            Entry::Spec(spec) => self.specs.push(spec),
            Entry::Pod(pod) => {
                let spec = self.specs.get(pod.spec).context("the pod names a spec that is not there")?.clone();
                Arc::make_mut(&mut frame.snapshot.cluster).upsert(Object::Pod(pod.with_spec(spec)));
            }
            Entry::Put(object) => drop(Arc::make_mut(&mut frame.snapshot.cluster).upsert(object)),
            Entry::Remove(id) => drop(Arc::make_mut(&mut frame.snapshot.cluster).remove(&id)),
            Entry::Catalogue { key, catalogue } => drop(self.catalogues.insert(key, catalogue)),
            Entry::Group { key, view: Some(view) } => {
                let view = view.with_catalogue(self.catalogues.get(&key).and_then(Option::as_ref));
                frame.snapshot.groups.insert(key, view);
            }
            Entry::Group { key, view: None } => drop(frame.snapshot.groups.remove(&key)),
            Entry::Memory(memory) => frame.memory = Arc::new(memory.into()),
            Entry::Plan(plan) => self.plan = Some(plan),
            Entry::Happened { .. } => {}
            Entry::Moment(Moment { at, planned, follows, purpose, seed, brakes, discovered }) => {
                if let Some(config) = frame.config.as_mut().filter(|_| !discovered.is_empty()) {
                    mark_discovered(Arc::make_mut(config), discovered);
                }
                let plan = self.plan.clone().filter(|_| planned);
                *frame = Frame { at, follows, purpose, seed, brakes, plan, ..frame.clone() };
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn mark_discovered(config: &mut Config, discovered: Vec<(GroupKey, Name)>) {
    for (key, entry) in discovered {
        let groups = config.pools.iter_mut().filter(|pool| pool.name == key.pool).flat_map(|pool| &mut pool.groups);
        groups.filter(|group| group.name == key.group).for_each(|group| group.found_by = Some(entry.clone()));
    }
}

struct Lines<'a> {
    name: String,
    text: Box<dyn BufRead + 'a>,
    number: usize,
    line: Vec<u8>,
    is_damaged: bool,
}

impl Lines<'_> {
    /// Says whether there was another whole line. A segment that is being written, or whose writer was killed, ends
    /// anywhere.
    fn advance(&mut self) -> anyhow::Result<bool> {
        self.line.clear();
        if self.is_damaged {
            return Ok(false);
        }
        self.number += 1;
        match self.text.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut self.line) {
            Ok(length) => ensure!((length as u64) < LONGEST_LINE, "{}: a line is longer than 256 MiB", self.name),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
            Err(error) => {
                self.is_damaged = true;
                let Self { name, number, .. } = self;
                let _ = writeln!(
                    io::stderr(),
                    "warning: {name} is damaged, and was read only up to entry {number}: {error}"
                );
            }
        }
        Ok(self.line.ends_with(b"\n"))
    }
}
