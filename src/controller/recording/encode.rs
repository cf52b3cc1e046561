//! Turns the frames of one segment into lines.

use std::io::{self, Write};
use std::sync::Arc;

use ebbtide_model::config::Config;
use ebbtide_model::snapshot::{GroupView, Object, Snapshot};
use ebbtide_model::{SharedSpec, Time};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::Frame;
use super::changes::Changes;
use super::entry::{Entry, Header, Moment, StoredPod, VERSION};
use super::hashing::Hasher;

pub struct Encoder {
    hasher: Option<Hasher>,
    last: Frame,
    specs: FxHashMap<SharedSpec, usize>,
}

impl Encoder {
    pub fn begin(out: &mut dyn Write, start: Time, hasher: Option<Hasher>) -> io::Result<Self> {
        let release = env!("CARGO_PKG_VERSION").to_owned();
        write_line(out, &Header { version: VERSION, release, start, hashed: hasher.is_some() })?;
        Ok(Self { hasher, last: Frame::unplanned(start, Snapshot::default()), specs: FxHashMap::default() })
    }

    pub fn config(&self) -> Option<&Arc<Config>> {
        self.last.config.as_ref()
    }

    pub fn frame(&mut self, out: &mut dyn Write, frame: &Frame) -> io::Result<()> {
        let last = std::mem::replace(&mut self.last, frame.clone());
        let mut discovered = Vec::new();
        if let Some(config) = frame.config.as_ref().filter(|_| frame.config != last.config) {
            discovered.extend(config.groups().filter_map(|(key, _, group)| Some((key, group.found_by.clone()?))));
            let providers = Default::default();
            self.write(out, Entry::Config(Arc::new(Config { providers, ..Config::clone(config) })))?;
        }
        self.snapshot(out, &last.snapshot, &frame.snapshot)?;
        if frame.memory != last.memory {
            self.write(out, Entry::Memory((*frame.memory).clone().into()))?;
        }
        if let Some(plan) = frame.plan.as_ref().filter(|_| frame.plan != last.plan) {
            self.write(out, Entry::Plan(plan.clone()))?;
        }
        let Frame { at, follows, purpose, seed, .. } = *frame;
        let (planned, brakes) = (frame.plan.is_some(), frame.brakes.clone());
        self.write(out, Entry::Moment(Moment { at, planned, follows, purpose, seed, brakes, discovered }))
    }

    fn snapshot(&mut self, out: &mut dyn Write, old: &Snapshot, new: &Snapshot) -> io::Result<()> {
        let changes = Changes::between(&old.cluster, &new.cluster);
        for object in changes.removed {
            self.write(out, Entry::Remove(self.hashed(object).id()))?;
        }
        for object in changes.put {
            let entry = match self.hashed(object) {
                Object::Pod(pod) => {
                    let number = self.number_of(out, &pod.spec)?;
                    Entry::Pod(StoredPod::new(pod, number))
                }
                object => Entry::Put(object),
            };
            self.write(out, entry)?;
        }
        for key in new.groups.keys().chain(old.groups.keys().filter(|key| !new.groups.contains_key(key))) {
            let (view, before) = (new.groups.get(key), old.groups.get(key));
            let catalogue = view.and_then(GroupView::catalogue);
            if catalogue != before.and_then(GroupView::catalogue) {
                self.write(out, Entry::Catalogue { key: key.clone(), catalogue: catalogue.cloned() })?;
            }
            if view != before {
                let view = view.map(|view| view.clone().with_catalogue(None));
                self.write(out, Entry::Group { key: key.clone(), view })?;
            }
        }
        Ok(())
    }

    fn hashed(&self, object: Object) -> Object {
        match &self.hasher {
            Some(hasher) => hasher.object(object),
            None => object,
        }
    }

    fn number_of(&mut self, out: &mut dyn Write, spec: &SharedSpec) -> io::Result<usize> {
        if let Some(number) = self.specs.get(spec) {
            return Ok(*number);
        }
        self.write(out, Entry::Spec(spec.clone()))?;
        let number = self.specs.len();
        self.specs.insert(spec.clone(), number);
        Ok(number)
    }

    /// Objects must have been hashed already.
    pub fn write(&self, out: &mut dyn Write, entry: Entry) -> io::Result<()> {
        let entry = match &self.hasher {
            Some(hasher) => hasher.entry(entry),
            None => Some(entry),
        };
        entry.map_or(Ok(()), |entry| write_line(out, &entry))
    }
}

fn write_line(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    out.write_all(&line)
}
