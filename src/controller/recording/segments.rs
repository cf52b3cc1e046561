//! The files of a recording: writing, rotating and pruning them.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use ebbtide_model::{Time, UsageError};

use super::encode::Encoder;
use super::entry::Entry;
use super::hashing::{Hasher, Salt};
use super::{Frame, Settings, holds_real_names};

const PREFIX: &str = "segment-";
const SUFFIX: &str = ".jsonl.zst";
/// Finding a moment reads one segment, so none covers more than this.
const LONGEST_SEGMENT: Duration = Duration::from_secs(3600);
/// Pruning then takes away about an eighth of a recording at a time.
const SEGMENTS_IN_CAP: u64 = 8;
/// 8 MiB, so that the plan and listings of a large cluster are compressed against those of the pass before.
const WINDOW_LOG: u32 = 23;

/// A folder's segments, by number.
pub fn list(folder: &Path) -> io::Result<BTreeMap<u64, PathBuf>> {
    let number_of = |path: &Path| path.file_name()?.to_str()?.strip_prefix(PREFIX)?.strip_suffix(SUFFIX)?.parse().ok();
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    Ok(paths.into_iter().filter_map(|path| Some((number_of(&path)?, path))).collect())
}

pub struct Folder {
    path: PathBuf,
    _lock: File,
    max_size: u64,
    salt: Option<Salt>,
    last_number: u64,
    /// Oldest first, each with its size.
    closed: VecDeque<(PathBuf, u64)>,
    open: Option<Segment>,
}

struct Segment {
    path: PathBuf,
    out: zstd::Encoder<'static, File>,
    encoder: Encoder,
    start: Time,
    size: u64,
    /// With its first frame, which holds the whole cluster.
    first_size: Option<u64>,
}

impl Folder {
    /// A recording that is there is carried on.
    pub fn open(path: &Path, settings: &Settings) -> anyhow::Result<Self> {
        anyhow::ensure!(
            path != "-",
            UsageError("a recording over time cannot go to standard output; name a folder".into())
        );
        let cannot = || format!("cannot record to the folder {}", path.display());
        fs::create_dir_all(path).with_context(cannot)?;
        let lock = File::create(path.join(".lock")).with_context(cannot)?;
        // Some network file systems have no locks, which is no reason not to record.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            bail!("another process is recording to {}; choose another folder", path.display());
        }
        // To refuse would keep the daemon from starting on a volume that nobody can clean.
        if settings.hash_names && holds_real_names(path) {
            let folder = path.display();
            tracing::warn!(%folder, "older segments hold real names; share only what `ebbtide record --export` gives");
        }
        let segments = list(path).with_context(cannot)?;
        let sized = |path: &PathBuf| (path.clone(), fs::metadata(path).map_or(0, |file| file.len()));
        Ok(Self {
            path: path.to_owned(),
            _lock: lock,
            max_size: settings.max_size,
            salt: settings.hash_names.then(Salt::random).transpose()?,
            last_number: segments.keys().last().copied().unwrap_or(0),
            closed: segments.values().map(sized).collect(),
            open: None,
        })
    }

    /// After a failure, the next frame begins a new segment.
    pub fn frame(&mut self, frame: &Frame) -> io::Result<()> {
        if self.open.as_ref().is_some_and(|segment| self.is_full(segment, frame)) {
            self.close()?;
        }
        let mut segment = match self.open.take() {
            Some(segment) => segment,
            None => self.begin(frame)?,
        };
        let written = segment.encoder.frame(&mut segment.out, frame);
        self.settle(segment, written)
    }

    /// An entry outside any frame. It is dropped if no segment is open.
    pub fn note(&mut self, entry: Entry) -> io::Result<()> {
        let Some(mut segment) = self.open.take() else { return Ok(()) };
        let written = segment.encoder.write(&mut segment.out, entry);
        self.settle(segment, written)
    }

    pub fn close(&mut self) -> io::Result<()> {
        let Some(Segment { path, out, size, .. }) = self.open.take() else { return Ok(()) };
        let finished = out.finish().and_then(|file| file.sync_all());
        self.closed.push_back((path.clone(), fs::metadata(path).map_or(size, |file| file.len())));
        finished
    }

    fn is_full(&self, segment: &Segment, next: &Frame) -> bool {
        // A segment that held little but its first snapshot would waste the cap.
        let share = (self.max_size / SEGMENTS_IN_CAP).max(segment.first_size.unwrap_or(0).saturating_mul(2));
        segment.size >= share.min(self.max_size / 2)
            || next.at.since(segment.start) >= LONGEST_SEGMENT
            // The config decides which names are hashed.
            || self.salt.is_some() && segment.encoder.config() != next.config.as_ref()
    }

    fn begin(&mut self, first: &Frame) -> io::Result<Segment> {
        self.last_number = self.last_number.saturating_add(1);
        let path = self.path.join(format!("{PREFIX}{:06}{SUFFIX}", self.last_number));
        let mut out = zstd::Encoder::new(File::create_new(&path)?, 0)?;
        out.window_log(WINDOW_LOG)?;
        out.long_distance_matching(true)?;
        out.include_checksum(true)?;
        let hasher = self.salt.map(|salt| Hasher::new(salt, first.config.as_deref()));
        let encoder = Encoder::begin(&mut out, first.at, hasher)?;
        Ok(Segment { path, out, encoder, start: first.at, size: 0, first_size: None })
    }

    /// Hands what was written to the kernel, so that it outlives this process, and keeps to the cap.
    fn settle(&mut self, mut segment: Segment, written: io::Result<()>) -> io::Result<()> {
        let flushed = written.and_then(|()| segment.out.flush());
        segment.size = segment.out.get_ref().metadata().map_or(segment.size, |file| file.len());
        if flushed.is_ok() {
            segment.first_size.get_or_insert(segment.size);
            self.open = Some(segment);
        } else if segment.first_size.is_some() {
            self.closed.push_back((segment.path, segment.size));
        } else {
            // On a full disk, each try would leave another empty file.
            let _ = fs::remove_file(segment.path);
        }
        flushed.and_then(|()| self.prune())
    }

    fn prune(&mut self) -> io::Result<()> {
        let mut total = self.closed.iter().map(|(_, size)| size).chain(self.open.iter().map(|s| &s.size)).sum::<u64>();
        while total > self.max_size
            && let Some((path, size)) = self.closed.pop_front()
        {
            total -= size;
            fs::remove_file(path).or_else(|e| if e.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(e) })?;
        }
        Ok(())
    }
}

/// Writes one frame as a file of its own, or to standard output for `-`. A name that ends in `.zst` is compressed.
pub fn save_snapshot(path: &Path, frame: &Frame, hash_names: bool) -> anyhow::Result<()> {
    let salt = hash_names.then(Salt::random).transpose()?;
    let mut text = Vec::new();
    Encoder::begin(&mut text, frame.at, salt.map(|salt| Hasher::new(salt, frame.config.as_deref())))?
        .frame(&mut text, frame)?;
    if path.as_os_str() == "-" {
        return Ok(io::stdout().write_all(&text)?);
    }
    if path.extension().is_some_and(|extension| extension == "zst") {
        text = zstd::encode_all(text.as_slice(), 0)?;
    }
    replace(path, &text).with_context(|| format!("cannot write {}", path.display()))
}

/// A file that is there stays whole until the new one is. A link or a device is written through.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    if fs::symlink_metadata(path).is_ok_and(|existing| !existing.is_file()) {
        return fs::write(path, bytes);
    }
    let draft = path.with_added_extension(format!("{}.part", std::process::id()));
    fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, path)).inspect_err(|_| drop(fs::remove_file(&draft)))
}
