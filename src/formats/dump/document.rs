//! One document, which is a list or a single object, and the kind of each object in it.

use std::io::{self, BufRead, BufReader, Write};

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::MAX_OBJECT_BYTES;
use super::collector::Collector;
use crate::text::invalid;
use crate::wire::Kind;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    api_version: Option<String>,
    kind: Option<String>,
}

impl Header {
    fn of(json: &str) -> serde_json::Result<Self> {
        // kubectl puts these two first, which spares a pass over the rest.
        let leading = || {
            let (api_version, rest) = text_of("apiVersion", json.strip_prefix('{')?)?;
            let (kind, _) = text_of("kind", rest.strip_prefix(',')?)?;
            let is_plain = !api_version.contains('\\') && !kind.contains('\\');
            is_plain.then(|| Self { api_version: Some(api_version.into()), kind: Some(kind.into()) })
        };
        leading().map_or_else(|| serde_json::from_str(json), Ok)
    }

    fn kind(&self) -> &str {
        self.kind.as_deref().unwrap_or_default()
    }

    fn api_version(&self) -> &str {
        self.api_version.as_deref().unwrap_or_default()
    }

    /// The kind of the items of a typed list.
    fn item_kind(&self) -> Option<&str> {
        self.kind().strip_suffix("List").filter(|kind| !kind.is_empty())
    }
}

/// The string value of the member that the JSON begins with, if the member has this key, and the JSON that follows.
fn text_of<'a>(key: &str, json: &'a str) -> Option<(&'a str, &'a str)> {
    let value = json.trim_ascii_start().strip_prefix('"')?.strip_prefix(key)?.strip_prefix("\":")?;
    value.trim_ascii_start().strip_prefix('"')?.split_once('"')
}

pub(super) struct Document {
    line: usize,
    header: Header,
    has_items: bool,
    /// Items with no kind, compressed, while the kind of their list is yet to come. Sorted keys put it last.
    waiting: Option<zstd::Encoder<'static, Vec<u8>>>,
    /// This is a list inside a list.
    is_inner: bool,
}

impl Document {
    pub fn new(line: usize) -> Self {
        Self { line, header: Header::default(), has_items: false, waiting: None, is_inner: false }
    }

    /// `before` is an object of the members that came before the items.
    pub fn begin_items(&mut self, before: &str) {
        self.header = Header::of(before).unwrap_or_default();
        self.has_items = true;
    }

    pub fn item(&mut self, json: &str, line: usize, collector: &mut Collector) -> io::Result<()> {
        if !json.starts_with('{') {
            if self.has_items && json != "null" {
                collector.warn(line, "left out an item that is not an object");
            }
            return Ok(());
        }
        match Header::of(json) {
            Err(error) => collector.lose(line, json, format_args!("an item that cannot be read: {error}")),
            Ok(own) if own.kind().ends_with("List") && self.is_inner => {
                collector.warn(line, "left out a list that lies inside two others");
            }
            Ok(own) if own.kind().ends_with("List") => {
                Self { is_inner: true, ..Self::new(line) }.finish(json, collector)?
            }
            Ok(own) if !own.kind().is_empty() => collector.object(own.api_version(), own.kind(), json, line),
            Ok(_) if self.header.kind.is_some() && self.header.api_version.is_some() => {
                self.item_of_list(json, line, collector);
            }
            Ok(_) => {
                let mut waiting = self.waiting.take().map_or_else(|| zstd::Encoder::new(Vec::new(), 1), Ok)?;
                writeln!(waiting, "{line} {}", json.replace('\n', " "))?;
                if waiting.get_ref().len() > 16 * MAX_OBJECT_BYTES {
                    return Err(invalid("too many items have no kind; put the list's kind before its items"));
                }
                self.waiting = Some(waiting);
            }
        }
        Ok(())
    }

    fn item_of_list(&self, json: &str, line: usize, collector: &mut Collector) {
        match self.header.item_kind() {
            Some(kind) => collector.object(self.header.api_version(), kind, json, line),
            None => by_shape(json, line, collector),
        }
    }

    /// `rest` is the document without the items that were handed over one by one.
    pub fn finish(mut self, rest: &str, collector: &mut Collector) -> io::Result<()> {
        #[derive(Deserialize)]
        struct List<'a> {
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
            #[serde(default)]
            metadata: Value,
        }
        let list = match serde_json::from_str::<Vec<&RawValue>>(rest) {
            Ok(items) => Some(List { items: Some(items), metadata: Value::Null }),
            Err(_) if !rest.starts_with('{') => {
                if rest != "null" {
                    collector.warn(self.line, "left out text that is no Kubernetes object");
                }
                return Ok(());
            }
            Err(_) => {
                self.header = Header::of(rest).map_err(|error| invalid(format!("it is not an object: {error}")))?;
                let is_list = self.has_items || self.header.kind().ends_with("List") || self.header.kind().is_empty();
                let list = is_list.then(|| serde_json::from_str::<List<'_>>(rest)).transpose();
                list.map_err(|error| invalid(format!("the list at line {} cannot be read: {error}", self.line)))?
            }
        };
        let Some(list) = list else {
            collector.object(self.header.api_version(), self.header.kind(), rest, self.line);
            return Ok(());
        };
        if !self.header.kind().is_empty() {
            collector.documents += 1;
        } else if self.has_items && self.header.api_version.is_some() {
            collector.warn(self.line, "this list has no kind, so the file may have been cut short");
        } else if list.items.is_none() && !self.has_items {
            by_shape(rest, self.line, collector);
        }
        if list.metadata["continue"].as_str().is_some_and(|token| !token.is_empty()) {
            collector.warn(self.line, "this list is one page of a longer one; make sure that the others are read too");
        }
        for item in list.items.unwrap_or_default() {
            self.item(item.get(), self.line, collector)?;
        }
        self.release_waiting(collector)
    }

    fn release_waiting(&mut self, collector: &mut Collector) -> io::Result<()> {
        let Some(waiting) = self.waiting.take() else {
            return Ok(());
        };
        for entry in BufReader::new(zstd::Decoder::new(waiting.finish()?.as_slice())?).lines() {
            if let Some((line, json)) = entry?.split_once(' ') {
                self.item_of_list(json, line.parse().unwrap_or(self.line), collector);
            }
        }
        Ok(())
    }
}

/// For an object whose kind nothing states, as in the bare arrays of older support bundles.
fn by_shape(json: &str, line: usize, collector: &mut Collector) {
    const TELLING_FIELDS: [(&str, Kind); 10] = [
        ("/spec/containers", Kind::Pod),
        ("/status/nodeInfo", Kind::Node),
        ("/status/allocatable", Kind::Node),
        ("/status/desiredNumberScheduled", Kind::DaemonSet),
        ("/status/disruptionsAllowed", Kind::PodDisruptionBudget),
        ("/spec/persistentVolumeReclaimPolicy", Kind::PersistentVolume),
        ("/spec/accessModes", Kind::PersistentVolumeClaim),
        ("/provisioner", Kind::StorageClass),
        ("/spec/drivers", Kind::CsiNode),
        ("/spec/finalizers", Kind::Namespace),
    ];
    let value: Value = match serde_json::from_str(json) {
        Ok(value) => value,
        Err(error) => return collector.lose(line, json, format_args!("an object that cannot be read: {error}")),
    };
    if let Some((_, kind)) = TELLING_FIELDS.iter().find(|(field, _)| value.pointer(field).is_some()) {
        collector.object(value["apiVersion"].as_str().unwrap_or_default(), &kind.to_string(), json, line);
    } else if value["type"].is_string() && value["object"].is_object() {
        collector.warn(line, "left out a watch event; save with `kubectl get` and no --watch");
    } else if ["metadata", "spec", "status"].iter().any(|key| value[key].is_object()) {
        collector.warn(line, "left out an object that states no kind");
    }
}
