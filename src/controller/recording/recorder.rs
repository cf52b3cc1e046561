//! Hands frames to a thread that writes them, so that a slow disk never holds up the loop.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use ebbtide_model::Time;
use ebbtide_model::snapshot::Snapshot;
use ebbtide_planner::{Input, Memory, Plan};

use super::entry::Entry;
use super::segments::Folder;
use super::{Frame, Settings, decisions};
use crate::{LoopEvent, Observer, PassReport};

const QUEUED_MESSAGES: usize = 4096;
/// Each queued frame keeps a state of the cluster alive.
const QUEUED_FRAMES: usize = 16;

pub struct Recorder {
    sender: SyncSender<Message>,
    counts: Arc<Counts>,
    writer: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Default)]
struct Counts {
    queued: AtomicUsize,
    written: AtomicUsize,
    lost: AtomicUsize,
}

enum Message {
    /// With the plan that was made, and what it asked to have remembered.
    Frame(Box<(Frame, Option<(Plan, Memory)>)>),
    Happened(Time, LoopEvent),
    Finish,
}

impl Recorder {
    pub fn start(folder: &Path, settings: &Settings) -> anyhow::Result<Self> {
        let folder = Folder::open(folder, settings)?;
        let (sender, receiver) = mpsc::sync_channel(QUEUED_MESSAGES);
        let counts = Arc::<Counts>::default();
        let shared = counts.clone();
        let writer =
            std::thread::Builder::new().name("recorder".into()).spawn(move || write(folder, &receiver, &shared))?;
        Ok(Self { sender, counts, writer: Mutex::new(Some(writer)) })
    }

    /// Records a moment at which no plan was made.
    pub fn saw(&self, at: Time, snapshot: Snapshot) {
        self.offer(|| (Frame::unplanned(at, snapshot), None));
    }

    /// Waits until all that is queued is on disk. Nothing is recorded after it.
    pub fn finish(&self) {
        if let Some(writer) = self.writer.lock().unwrap_or_else(PoisonError::into_inner).take() {
            // Either fails only if the writer has ended already.
            let _ = self.sender.send(Message::Finish);
            let _ = writer.join();
        }
    }

    /// How many frames were written, and how many were lost to a slow or failing disk.
    pub fn written_and_lost(&self) -> (usize, usize) {
        (self.counts.written.load(Ordering::Relaxed), self.counts.lost.load(Ordering::Relaxed))
    }

    fn offer(&self, frame: impl FnOnce() -> (Frame, Option<(Plan, Memory)>)) {
        let has_room = self.counts.queued.fetch_add(1, Ordering::Relaxed) < QUEUED_FRAMES;
        if !has_room || self.sender.try_send(Message::Frame(Box::new(frame()))).is_err() {
            self.counts.queued.fetch_sub(1, Ordering::Relaxed);
            self.counts.lose(&"the disk does not keep up");
        }
    }
}

impl Observer for Recorder {
    fn planned(&self, pass: &PassReport<'_>) {
        let Input { config, snapshot, memory, brakes, purpose, now, seed } = pass.input;
        self.offer(|| {
            let (config, memory) = (Some(Arc::new(config.clone())), Arc::new(memory.clone()));
            let frame = Frame::unplanned(now, snapshot.clone());
            let frame = Frame { config, memory, brakes: brakes.to_vec(), purpose, seed, ..frame };
            (frame, Some((pass.outcome.plan.clone(), pass.outcome.memory.clone())))
        });
    }

    fn happened(&self, at: Time, what: &LoopEvent) {
        // No frame depends on it.
        let _ = self.sender.try_send(Message::Happened(at, what.clone()));
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.finish();
    }
}

impl Counts {
    fn lose(&self, cause: &dyn std::fmt::Display) {
        let lost = self.lost.fetch_add(1, Ordering::Relaxed) + 1;
        if lost.is_power_of_two() {
            tracing::warn!(lost, %cause, "the recording has lost a pass");
        }
    }
}

fn write(mut folder: Folder, messages: &Receiver<Message>, counts: &Counts) {
    let report = |result: io::Result<()>| result.unwrap_or_else(|error| tracing::warn!(%error, "cannot record"));
    let mut remembered = None;
    for message in messages {
        match message {
            Message::Frame(boxed) => {
                let (mut frame, outcome) = *boxed;
                frame.follows = remembered.as_ref() == Some(&*frame.memory);
                (frame.plan, remembered) = outcome.map(|(plan, memory)| (Arc::new(decisions(&plan)), memory)).unzip();
                match folder.frame(&frame) {
                    Ok(()) => drop(counts.written.fetch_add(1, Ordering::Relaxed)),
                    Err(error) => {
                        remembered = None;
                        counts.lose(&error);
                    }
                }
                counts.queued.fetch_sub(1, Ordering::Relaxed);
            }
            Message::Happened(at, what) => report(folder.note(Entry::happened(at, &what))),
            Message::Finish => break,
        }
    }
    report(folder.close());
}
