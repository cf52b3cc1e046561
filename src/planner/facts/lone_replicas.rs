//! Decides how the only replica of a service may be moved.

use ebbtide_model::config::LoneReplicas;
use ebbtide_model::{Budget, Name, ObjectKey, Pod, PodSpec, keys};

use super::ClusterFacts;
use crate::Purpose;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoneMove {
    /// The pod's successor starts first.
    Surge,
    /// The pod is evicted like any other.
    Evict,
    /// The pod is evicted only if its node has to go. Holds the reason, to follow "and".
    Keep(&'static str),
    /// The pod's Deployment is not known, perhaps only for a moment, so no drain may decide on a gap.
    Unknown,
}

impl LoneMove {
    /// `None` unless the pod is a lone replica that has yet to be moved.
    pub fn of(facts: &ClusterFacts<'_>, pod: &Pod) -> Option<Self> {
        facts.workloads().is_lone(pod).then_some(())?;
        let pool = facts.nodes[facts.node_named(pod.node.as_ref()?)?].pool?;
        let stated = pod.spec.annotations.get(keys::LONE_REPLICA).map(|value| value.trim().parse());
        let accepts_a_gap = stated.is_none() && facts.input.config.pods.is_safe_to_evict(&pod.spec);
        let keep = |why| if accepts_a_gap { Self::Evict } else { Self::Keep(why) };
        Some(match stated.unwrap_or(Ok(facts.pools[pool].config.scale_down.lone_replicas)) {
            Ok(LoneReplicas::Evict) => Self::Evict,
            Ok(LoneReplicas::Keep) => keep("is set to be kept"),
            Err(_) => keep("its ebbtide.dev/lone-replica is none of surge, evict and keep"),
            Ok(LoneReplicas::Surge) if is_deployment_unknown(facts, &pod.spec) && !accepts_a_gap => Self::Unknown,
            Ok(LoneReplicas::Surge) => match why_no_second_copy(facts, &pod.spec) {
                Some(why) => keep(why),
                // An unready pod serves nobody, and its successor might never be Ready either.
                None if !pod.ready || pod.spec.deployment().is_none() => Self::Evict,
                None => Self::Surge,
            },
        })
    }
}

/// A saved cluster often lacks the owners, and is planned as for the default strategy. The daemon assumes nothing.
fn is_deployment_unknown(facts: &ClusterFacts<'_>, spec: &PodSpec) -> bool {
    facts.input.purpose == Purpose::Loop
        && spec.deployment().is_some_and(|key| !facts.cluster.deployments.contains_key(&key))
}

fn why_no_second_copy(facts: &ClusterFacts<'_>, spec: &PodSpec) -> Option<&'static str> {
    let cluster = facts.cluster;
    let is_shareable = |name: &Name| {
        let claim = cluster.claims.get(&ObjectKey::new(spec.namespace.clone(), name.clone()));
        claim.is_some_and(|claim| claim.many_nodes || claim.ephemeral)
    };
    if !spec.inline_disks.is_empty() || !spec.claims.iter().all(is_shareable) {
        return Some("has a volume that a second copy could not mount");
    }
    if spec.shared_device_claims().any(|key| cluster.device_claims.get(&key).is_none_or(|it| it.only_node().is_some()))
    {
        return Some("has a resource claim that ties a second copy to the same node");
    }
    let may_assume = facts.input.purpose == Purpose::Preview;
    let Some(key) = spec.deployment() else {
        let may_have_one =
            spec.is_of_a_replica_set() && spec.template_hash().is_none() && cluster.deployments.is_empty();
        return (!(may_assume && may_have_one)).then_some("only a Deployment can start a second copy");
    };
    let pdbs = cluster.budgets.range(ObjectKey::new(spec.namespace.clone(), "")..).map(|(_, pdb)| pdb);
    let mut own = pdbs.take_while(|pdb| pdb.key.namespace == spec.namespace);
    match cluster.deployments.get(&key) {
        None if !may_assume => Some("its Deployment cannot be read"),
        Some(deployment) if !deployment.may_surge => Some("its Deployment's strategy allows no second copy"),
        Some(deployment) if deployment.replicas != 1 => Some("its Deployment asks for another number of replicas"),
        _ if own.any(|pdb| selects_on_the_hash(pdb) && pdb.covers(spec)) => {
            Some("its budget selects on pod-template-hash")
        }
        _ => None,
    }
}

/// A surge removes that label, and the PDB would lose sight of the pod.
fn selects_on_the_hash(pdb: &Budget) -> bool {
    pdb.selector.iter().flat_map(|selector| &selector.requirements).any(|it| it.key == keys::POD_TEMPLATE_HASH)
}
