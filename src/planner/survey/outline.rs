//! What is known of a group's new nodes, worked out again only when what it follows from has changed.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::template;
use crate::config::Group;
use crate::model::{GroupKey, Labels, Name, Node, NodeTemplate, Selector, Time};
use crate::planner::Learned;

/// All that an [`Outline`] follows from, but for the time.
#[derive(Clone, Debug, PartialEq)]
pub struct Sources<'a> {
    pub key: GroupKey,
    pub group: Cow<'a, Group>,
    pub pool_selector: Cow<'a, Selector>,
    pub drain_taint: Name,
    /// Of some node of the cluster.
    pub arch: Option<Name>,
    pub remembered: Option<Arc<Learned>>,
    /// What the provider says, if it has been heard from.
    pub provided: Option<Cow<'a, NodeTemplate>>,
    pub varying_labels: Cow<'a, [Name]>,
    pub samples: Vec<Sample<'a>>,
}

/// A live node of the group.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample<'a> {
    pub node: Arc<Node>,
    pub volume_limits: Option<Cow<'a, BTreeMap<Name, u32>>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outline {
    /// The labels that the daemon gives a node that joins without them.
    pub identity: Arc<Labels>,
    /// `None` while too little is known to buy a machine.
    pub template: Option<Arc<NodeTemplate>>,
    /// A node of that template, on which pods are tried.
    pub trial_node: Option<Arc<Node>>,
    /// What to remember for when the group has no node.
    pub learned: Option<Arc<Learned>>,
}

/// Each group's outline with its sources, in the order of the config.
#[derive(Clone, Debug, Default)]
pub struct Outlines(Vec<Option<Arc<(Sources<'static>, Outline)>>>);

/// They change no plan, so memories that differ only in them are the same.
impl PartialEq for Outlines {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Outlines {
    /// Adds the next group's outline, which is taken from `earlier` if its sources are the same.
    pub fn push(&mut self, earlier: &Self, sources: Sources<'_>, now: Time) -> Outline {
        let known = earlier.0.get(self.0.len()).and_then(Option::as_ref).filter(|known| known.0 == sources);
        let entry = known.cloned().unwrap_or_else(|| {
            let outline = template::outline(&sources, now);
            Arc::new((sources.into_owned(), outline))
        });
        let outline = entry.1.clone();
        let depends_on_now = outline.learned.as_ref().is_some_and(|learned| learned.changed == Some(now));
        self.0.push((!depends_on_now).then_some(entry));
        outline
    }
}

impl Sources<'_> {
    fn into_owned(self) -> Sources<'static> {
        let sample = |it: Sample<'_>| Sample { node: it.node, volume_limits: it.volume_limits.map(owned) };
        Sources {
            key: self.key,
            group: owned(self.group),
            pool_selector: owned(self.pool_selector),
            drain_taint: self.drain_taint,
            arch: self.arch,
            remembered: self.remembered,
            provided: self.provided.map(owned),
            varying_labels: owned(self.varying_labels),
            samples: self.samples.into_iter().map(sample).collect(),
        }
    }
}

fn owned<T: ToOwned + ?Sized>(value: Cow<'_, T>) -> Cow<'static, T> {
    Cow::Owned(value.into_owned())
}
