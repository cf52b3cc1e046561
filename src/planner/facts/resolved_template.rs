//! Caches each group's node template, so that it is resolved again only when its sources change.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::config::{Group, Pool};
use ebbtide_model::{Labels, Listing, Name, Node, NodeTemplate, Time};

use super::hardware::Hardware;
use super::template;
use crate::ObservedTemplate;
use crate::scheduling::Pools;

/// Everything that a [`ResolvedTemplate`] depends on, except the time.
pub struct Sources<'a> {
    pub pool: &'a Pool,
    pub group: &'a Group,
    pub drain_taint: &'a Name,
    /// The CPU architecture of the cluster's first node that states one.
    pub arch: Option<&'a Name>,
    pub remembered: Option<&'a Arc<ObservedTemplate>>,
    /// `None` if the group's provider has not answered yet.
    pub listing: Option<&'a Arc<Listing>>,
    pub samples: Vec<Sample<'a>>,
}

/// A live node of the group.
pub struct Sample<'a> {
    pub node: &'a Arc<Node>,
    pub volume_limits: Option<&'a VolumeLimits>,
    pub hardware: Hardware,
}

type VolumeLimits = BTreeMap<Name, u32>;

#[derive(Debug)]
pub struct ResolvedTemplate {
    /// The labels that ebbtide adds to a node that joins without them.
    pub identity: Labels,
    /// `None` while too little is known to buy a machine.
    pub template: Option<Arc<NodeTemplate>>,
    /// A node of that template, on which pods are tried.
    pub template_node: Option<Arc<Node>>,
    /// The devices of such a node.
    pub devices: Pools,
    /// What to remember for when the group has no node.
    pub observed: Option<Arc<ObservedTemplate>>,
}

/// A resolved template, with the sources that do not come from the config.
#[derive(Debug)]
pub struct CachedTemplate {
    pub resolved: Arc<ResolvedTemplate>,
    depends_on_time: bool,
    arch: Option<Name>,
    pub remembered: Option<Arc<ObservedTemplate>>,
    listing: Option<Arc<Listing>>,
    samples: Vec<(Arc<Node>, Option<VolumeLimits>, Hardware)>,
}

impl CachedTemplate {
    pub fn new(sources: &Sources<'_>, now: Time) -> Self {
        let resolved = template::resolved(sources, now);
        Self {
            depends_on_time: resolved.observed.as_ref().is_some_and(|observed| observed.changed == Some(now)),
            resolved: Arc::new(resolved),
            arch: sources.arch.cloned(),
            remembered: sources.remembered.cloned(),
            listing: sources.listing.cloned(),
            samples: sources
                .samples
                .iter()
                .map(|it| (it.node.clone(), it.volume_limits.cloned(), it.hardware.clone()))
                .collect(),
        }
    }

    /// Whether these sources would give the same template. The caller checks that the config is unchanged.
    pub fn follows_from(&self, sources: &Sources<'_>) -> bool {
        let is_listing_alike = match (&self.listing, sources.listing) {
            (Some(own), Some(other)) if !Arc::ptr_eq(own, other) => {
                own.template == other.template && own.varying_labels == other.varying_labels
            }
            (own, other) => own.is_some() == other.is_some(),
        };
        let samples = self.samples.iter().map(|(node, limits, hardware)| (node, limits.as_ref(), hardware));
        !self.depends_on_time
            && is_listing_alike
            && self.arch.as_ref() == sources.arch
            && self.remembered.as_ref() == sources.remembered
            && samples.eq(sources.samples.iter().map(|it| (it.node, it.volume_limits, &it.hardware)))
    }
}
