//! Describes a target node as it is, or as it will be once it has started.

use std::borrow::Cow;
use std::collections::BTreeMap;

use ebbtide_model::{DaemonSet, GroupKey, Labels, Name, Node, NodeTemplate, PodSpec, Resources, Role, Taint, keys};
use rustc_hash::FxHashMap;

use crate::audit::facts::{Facts, Fate};
use crate::{Home, KeepReason};

/// No Node can have this name.
const UNNAMED: &str = "(planned)";

#[derive(Clone)]
pub struct Site<'a> {
    pub name: Name,
    /// Set for a node that is planned or starting.
    pub template: Option<&'a NodeTemplate>,
    /// The label sets that the node may end up with. A node that is still being set up has several.
    labels: Vec<Cow<'a, Labels>>,
    taints: Vec<&'a Taint>,
    pub allocatable: Resources,
    /// How many volumes each CSI driver can attach.
    pub volume_limits: Option<&'a BTreeMap<Name, u32>>,
    pub residents: Vec<(&'a PodSpec, Cow<'a, Resources>)>,
    pub is_ready: bool,
}

impl Site<'_> {
    pub fn label(&self, key: &str) -> Option<&Name> {
        self.labels.last()?.get(key)
    }

    pub fn may_have_labels(&self, are_right: impl Fn(&Labels) -> bool) -> bool {
        self.labels.iter().any(|labels| are_right(labels))
    }

    pub fn is_selected_by(&self, spec: &PodSpec) -> bool {
        self.may_have_labels(|labels| {
            spec.node_selector.matches(labels)
                && spec.node_affinity.as_ref().is_none_or(|affinity| affinity.matches(&self.name, labels))
        })
    }

    pub fn untolerated_by(&self, spec: &PodSpec) -> Option<&Taint> {
        self.taints.iter().copied().find(|taint| taint.is_hard() && !taint.is_tolerated_by(&spec.tolerations))
    }
}

pub struct Sites<'f, 'a> {
    facts: &'f Facts<'a>,
    planned: FxHashMap<(GroupKey, Option<Name>), Site<'f>>,
    /// The smallest requests among each DaemonSet's live pods, keyed by namespace and name.
    daemon_sizes: Option<FxHashMap<(&'a str, &'a str), Resources>>,
}

impl<'f, 'a> Sites<'f, 'a> {
    pub fn new(facts: &'f Facts<'a>) -> Self {
        Self { facts, planned: FxHashMap::default(), daemon_sizes: None }
    }

    /// Fails with the reason why no pod may be placed on this target.
    pub fn of(&mut self, home: &Home) -> Result<Site<'f>, &'static str> {
        match home {
            Home::Node(name) => existing(self.facts, self.facts.cluster.nodes.get(name).ok_or("it does not exist")?),
            Home::Ordered { group, offering, .. } | Home::New { group, offering, .. } => {
                let key = (group.clone(), offering.clone());
                if let Some(site) = self.planned.get(&key) {
                    return Ok(site.clone());
                }
                let site = self.plan_site(group, offering.as_ref()).ok_or("nothing is known of its group's nodes")?;
                self.planned.insert(key, site.clone());
                Ok(site)
            }
        }
    }

    fn plan_site(&mut self, key: &GroupKey, offering: Option<&Name>) -> Option<Site<'f>> {
        let facts = self.facts;
        let group = facts.groups.get(key)?;
        let template = group.template(offering)?;
        let mut labels = Labels::from_iter([(keys::HOSTNAME, UNNAMED)]);
        labels.overlay(&template.labels);
        labels.overlay(&group.pool.identity_labels(group.group));
        let mut site = Site {
            name: UNNAMED.into(),
            template: Some(template),
            labels: vec![Cow::Owned(labels)],
            taints: template.taints.iter().collect(),
            allocatable: template.allocatable.clone(),
            volume_limits: Some(&template.volume_limits),
            residents: Vec::new(),
            is_ready: false,
        };
        let sizes = self.daemon_sizes.get_or_insert_with(|| daemon_sizes(facts));
        for set in facts.cluster.daemon_sets.values() {
            let size =
                sizes.get(&(set.key.namespace.as_str(), set.key.name.as_str())).unwrap_or(&set.template.requests);
            let runs = site.is_selected_by(&set.template) && site.untolerated_by(&set.template).is_none();
            if runs && !is_filler(facts, set) && size.fits_in(&site.allocatable) {
                site.residents.push((&set.template, Cow::Owned(size.clone())));
            }
        }
        Some(site)
    }
}

/// By its PriorityClass, or by any of its live pods.
fn is_filler(facts: &Facts<'_>, set: &DaemonSet) -> bool {
    let is_its = |spec: &PodSpec| spec.namespace == set.key.namespace && spec.owner == set.template.owner;
    let with_fillers = facts
        .cluster
        .bound_pods
        .values()
        .filter(|it| it.totals().lowest_priority < Some(facts.config.pods.filler_priority_below));
    facts.config.pods.is_filler(&facts.cluster.admitted(&set.template))
        || with_fillers
            .flat_map(|pods| pods.iter())
            .any(|pod| is_its(&pod.spec) && facts.config.pods.is_filler(&pod.spec))
}

fn daemon_sizes<'a>(facts: &Facts<'a>) -> FxHashMap<(&'a str, &'a str), Resources> {
    let mut sizes: FxHashMap<_, Resources> = FxHashMap::default();
    let bound = facts.cluster.bound_pods.values().flat_map(|pods| pods.iter());
    for pod in bound.filter(|pod| pod.spec.role == Role::Daemon && pod.occupies() && !pod.terminating) {
        let (Some(owner), requests) = (&pod.spec.owner, &pod.spec.requests) else {
            continue;
        };
        let size = sizes.entry((pod.spec.namespace.as_str(), owner.name.as_str())).or_insert_with(|| requests.clone());
        if size != requests {
            *size = size.iter().map(|(name, amount)| (name, amount.min(requests.get(name)))).collect();
        }
    }
    sizes
}

fn existing<'f>(facts: &'f Facts<'_>, node: &'f Node) -> Result<Site<'f>, &'static str> {
    let fate = facts.fate(&node.name);
    let (is_reclaimed, is_starting) = (fate == Some(Fate::Reclaimed), is_starting(facts, node));
    if fate == Some(Fate::Removed) || node.deleting {
        return Err("it does not stay");
    }
    if (node.cordoned && !is_reclaimed) || node.has_foreign_drain_taint(&facts.config.drain_taint) {
        return Err("someone else cordoned it or is draining it");
    }
    if !node.ready && !is_starting {
        return Err("it is unready");
    }
    let will_be_lifted = |taint: &Taint| {
        if taint.key == facts.config.drain_taint {
            return is_reclaimed;
        }
        if taint.key == keys::FINISHING {
            let adjustments = facts.plan.pools.iter().flat_map(|pool| &pool.steps.adjustments);
            return adjustments
                .filter(|it| it.node.name == node.name)
                .any(|it| it.edit.remove_taints.contains(&taint.key));
        }
        let tells_status = keys::STATUS_TAINT_PREFIXES.iter().any(|prefix| taint.key.starts_with(prefix));
        taint.key == keys::CANDIDATE || (is_starting && (tells_status || is_startup_taint(facts, node, taint)))
    };
    let pods = facts.cluster.pods_on(&node.name).iter().filter(|pod| pod.occupies());
    let mut site = Site {
        name: node.name.clone(),
        template: facts.template_of(node).filter(|_| is_starting),
        labels: vec![Cow::Borrowed(&node.labels)],
        taints: node.taints.iter().filter(|taint| taint.key != keys::STARTING && !will_be_lifted(taint)).collect(),
        allocatable: node.allocatable.clone(),
        volume_limits: facts.cluster.volume_limits.get(&node.name).map(|limits| &limits.by_driver),
        residents: pods.map(|pod| (&*pod.spec, Cow::Borrowed(&pod.spec.requests))).collect(),
        is_ready: node.ready,
    };
    if let Some(group) = facts.group_of(&node.name) {
        let mut labels = Labels::default();
        if let Some(template) = facts.template_of(node).filter(|_| is_starting) {
            site.allocatable.raise_to(&template.allocatable);
            labels.overlay(&template.labels);
        }
        labels.overlay(&node.labels);
        labels.overlay(&group.pool.identity_labels(group.group));
        site.labels.push(Cow::Owned(labels));
    }
    Ok(site)
}

fn is_startup_taint(facts: &Facts<'_>, node: &Node, taint: &Taint) -> bool {
    keys::is_startup_taint(&taint.key)
        || facts.group_of(&node.name).is_some_and(|group| group.group.node.startup_taints.contains(&taint.key))
}

fn is_starting(facts: &Facts<'_>, node: &Node) -> bool {
    let Some((pool, fate)) = facts.fates.get(node.name.as_str()) else {
        return false;
    };
    let template = facts.template_of(node);
    let lacks_resource =
        template.is_some_and(|template| template.allocatable.iter().any(|(name, _)| node.allocatable.get(name) == 0));
    let launched = facts.owners.get(node.name.as_str()).and_then(|owner| owner.machine?.created);
    let is_young = node.created.max(launched).is_none_or(|began| facts.input.now <= began + pool.startup_timeout);
    is_young
        && (*fate == Fate::Kept(KeepReason::Starting)
            || !node.ready
            || lacks_resource
            || node.taints.iter().any(|taint| is_startup_taint(facts, node, taint)))
}
