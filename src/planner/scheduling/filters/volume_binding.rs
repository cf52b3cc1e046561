//! `VolumeBinding` and `VolumeZone`: the node must be able to reach each volume, or to have it made.

use std::collections::BTreeMap;

use ebbtide_model::{Name, Node, NodeSelector, NodeTerm, PodSpec, Requirement, SharedSpec, keys};

use crate::scheduling::framework::{Filter, FilterInput, FilterScope};
use crate::scheduling::storage::Storage;
use crate::scheduling::{FitError, NodeInfo, SchedulerState};

/// Where each claim of the pod can be used, or why no node at all would do.
pub struct VolumeBinding(Result<Vec<VolumeReach>, FitError>);

/// Where one claim can be used.
#[derive(Default)]
struct VolumeReach {
    claim: Name,
    nodes: Option<NodeSelector>,
    zones: BTreeMap<Name, Vec<Name>>,
    only_node: Option<Name>,
    /// The driver's own topology keys in `nodes`, each with the standard label that it repeats.
    standard_keys: BTreeMap<Name, &'static str>,
}

impl Filter for VolumeBinding {
    const SCOPE: FilterScope = FilterScope::Node;
    type CycleState = ();

    fn pre_filter(pod: &SharedSpec, scheduler: &mut SchedulerState) -> Self {
        let reach = |name: &Name| {
            let reach = VolumeReach::of(pod, name, &scheduler.storage);
            let mut reach = reach.map_err(|problem| FitError::Claim { claim: name.clone(), problem })?;
            let required = reach.nodes.iter().flat_map(|nodes| &nodes.terms).flat_map(|term| &term.labels.requirements);
            reach.standard_keys =
                required.filter_map(|it| Some((it.key.clone(), scheduler.storage.standard_key(&it.key)?))).collect();
            Ok(reach)
        };
        Self(pod.claims.iter().map(reach).collect())
    }

    #[inline]
    fn filter(&self, _: &(), input: FilterInput<'_>) -> Result<(), FitError> {
        let claims = self.0.as_ref().map_err(FitError::clone)?;
        let unreachable = claims.iter().find(|reach| !reach.includes(input.node_info));
        unreachable.map_or(Ok(()), |reach| Err(FitError::VolumeTopology { claim: reach.claim.clone() }))
    }
}

impl VolumeReach {
    fn of(pod: &PodSpec, name: &Name, storage: &Storage) -> Result<Self, &'static str> {
        let claim = storage.claim(pod, name).ok_or("was not found")?;
        let anywhere = Self { claim: name.clone(), ..Self::default() };
        if claim.deleting {
            return Err("is being deleted");
        }
        if claim.volume.is_some() {
            let volume = storage.volume(&claim).ok_or("is bound to a volume that was not found")?;
            return Ok(Self { nodes: volume.node_affinity.clone(), zones: volume.zones.clone(), ..anywhere });
        }
        let class = storage.class(&claim).filter(|class| class.waits_for_consumer).ok_or("is not bound yet")?;
        if class.driver.is_none() {
            return Err("waits for a volume that someone must make");
        }
        Ok(Self { nodes: class.allowed_topologies.clone(), only_node: claim.selected_node.clone(), ..anywhere })
    }

    fn includes(&self, NodeInfo { node, template, .. }: &NodeInfo) -> bool {
        // The driver labels a new node only once it runs there.
        let expected = |key: &Name| node.labels.get(self.standard_keys.get(key).filter(|_| template.is_some())?);
        let holds = |it: &Requirement| it.accepts(expected(&it.key).or_else(|| node.labels.get(&it.key)));
        // For a volume the scheduler looks only at the node's labels, and takes any `matchFields` as met.
        let is_met = |term: &NodeTerm| {
            !(term.labels.is_empty() && term.fields.is_empty()) && term.labels.requirements.iter().all(holds)
        };
        self.only_node.as_ref().is_none_or(|only| *only == node.name)
            && self.nodes.as_ref().is_none_or(|nodes| nodes.terms.iter().any(is_met))
            && self.is_in_zone(node)
    }

    /// A node with no zone or region label at all is taken to be in a cluster of one zone.
    fn is_in_zone(&self, node: &Node) -> bool {
        let value = |key: &str| {
            node.labels.get(key).or_else(|| match key {
                keys::BETA_ZONE => node.labels.get(keys::ZONE),
                keys::BETA_REGION => node.labels.get(keys::REGION),
                _ => None,
            })
        };
        self.zones.iter().all(|(key, allowed)| value(key).is_some_and(|value| allowed.contains(value)))
            || [keys::BETA_ZONE, keys::BETA_REGION].into_iter().all(|key| value(key).is_none())
    }
}
