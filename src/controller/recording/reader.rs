//! Reading a recording: a folder of segments, one segment, or a saved snapshot.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use ebbtide_model::{Time, UsageError};

use super::decode::{Decoder, Opened, text_of};
use super::entry::MAGIC;
use super::{Frame, segments};

/// A pipe is not looked into, since that would use it up.
pub fn is_recording(path: &Path) -> bool {
    if path.is_dir() {
        return segments::list(path).is_ok_and(|segments| !segments.is_empty());
    }
    let mut start = [0; MAGIC.len()];
    path.is_file() && File::open(path).and_then(|file| text_of(file)?.read_exact(&mut start)).is_ok() && start == MAGIC
}

pub fn is_recording_text(start: &[u8]) -> bool {
    start.starts_with(MAGIC)
}

/// Every frame, in order. It ends after an error.
pub struct Frames {
    paths: std::vec::IntoIter<PathBuf>,
    decoder: Option<Decoder<'static>>,
    damaged: usize,
}

pub fn read(path: &Path) -> anyhow::Result<Frames> {
    Ok(Frames { paths: paths_of(path)?.into_iter(), decoder: None, damaged: 0 })
}

impl Frames {
    /// How many of the segments begun so far are damaged. To be cut short is no damage.
    pub fn count_damaged(mut self) -> usize {
        self.close_segment();
        self.damaged
    }

    fn close_segment(&mut self) {
        self.damaged += usize::from(self.decoder.take().is_some_and(Decoder::proves_damaged));
    }

    fn try_next(&mut self) -> anyhow::Result<Option<Frame>> {
        loop {
            if let Some(frame) = self.decoder.as_mut().map(Decoder::next_frame).transpose()?.flatten() {
                return Ok(Some(frame));
            }
            let Some(path) = self.paths.next() else { return Ok(None) };
            self.close_segment();
            match open(&path)? {
                Opened::Readable(decoder) => self.decoder = Some(*decoder),
                Opened::Empty { is_damaged } => self.damaged += usize::from(is_damaged),
            }
        }
    }
}

impl Iterator for Frames {
    type Item = anyhow::Result<Frame>;

    fn next(&mut self) -> Option<Self::Item> {
        self.try_next().inspect_err(|_| (self.paths, self.decoder) = Default::default()).transpose()
    }
}

/// The last frame at or before `now`, or the last of all. Only the segment that holds it is read.
pub fn moment(path: &Path, now: Option<Time>) -> anyhow::Result<Frame> {
    let mut earliest = None;
    for segment in paths_of(path)?.iter().rev() {
        let Some(decoder) = open(segment)?.decoder() else { continue };
        if now.is_some_and(|now| now < decoder.start) {
            earliest = Some(decoder);
        } else if let Some(frame) = last_until(decoder, now)? {
            return Ok(frame);
        }
    }
    before_the_start(earliest, &path.display().to_string())
}

/// As [`moment`], for one segment or snapshot in a stream.
pub fn moment_of(source: impl Read, now: Option<Time>) -> anyhow::Result<Frame> {
    let name = "the recording";
    match Decoder::open(name.to_owned(), source)?.decoder() {
        Some(decoder) if now.is_none_or(|now| decoder.start <= now) => {
            last_until(decoder, now)?.map_or_else(|| before_the_start(None, name), Ok)
        }
        decoder => before_the_start(decoder, name),
    }
}

fn last_until(mut decoder: Decoder<'_>, now: Option<Time>) -> anyhow::Result<Option<Frame>> {
    let mut last = None;
    while let Some(frame) = decoder.next_frame()?.filter(|frame| now.is_none_or(|now| frame.at <= now)) {
        last = Some(frame);
    }
    Ok(last)
}

/// A saved snapshot can be planned for any time, as a dump can. A recording of passes cannot.
fn before_the_start(earliest: Option<Decoder<'_>>, name: &str) -> anyhow::Result<Frame> {
    if let Some(mut decoder) = earliest
        && let Some(first) = decoder.next_frame()?
    {
        if first.plan.is_none() && decoder.next_frame()?.is_none() {
            return Ok(first);
        }
        bail!(UsageError(format!("{name} begins at {}; give a --now from then on", first.at)));
    }
    bail!("{name} ends before its first snapshot is whole; it was cut short, or is still being written")
}

fn paths_of(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let segments = segments::list(path).with_context(|| format!("cannot read {}", path.display()))?;
    anyhow::ensure!(!segments.is_empty(), "{} holds no recording; make one with `ebbtide record`", path.display());
    Ok(segments.into_values().collect())
}

/// `None` if the segment does not say.
pub(super) fn is_hashed(segment: &Path) -> Option<bool> {
    Some(open(segment).ok()?.decoder()?.is_hashed())
}

/// Whether a folder has segments whose names were not hashed.
pub fn holds_real_names(folder: &Path) -> bool {
    segments::list(folder).is_ok_and(|segments| segments.values().any(|path| is_hashed(path) == Some(false)))
}

fn open(path: &Path) -> anyhow::Result<Opened<'static>> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    Decoder::open(path.display().to_string(), file)
}
