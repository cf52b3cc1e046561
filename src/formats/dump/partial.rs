//! Judges whether a dump holds a whole cluster. Most of what can be missing makes nodes look easier to remove.

use std::fmt;

use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{ObjectKey, Pod};
use serde::Serialize;

pub const WHOLE_DUMP: &str = "kubectl get nodes,pods,daemonsets,deployments,pdb,namespaces,pvc,pv,storageclasses,csinodes -A -o json > cluster.json";

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Partial {
    /// Of `nodes`, `pods`, `kube-system`, `volumes` and `budgets`.
    pub missing: Vec<&'static str>,
    pub detail: String,
    /// Saves a whole cluster.
    pub command: &'static str,
}

impl Partial {
    pub(super) fn of(state: &ClusterState) -> Option<Self> {
        // A finished pod may outlive its node.
        let in_use = state.bound_pods.iter().filter(|(_, pods)| pods.iter().any(Pod::occupies));
        let absent: Vec<_> = in_use.map(|(node, _)| node).filter(|node| !state.nodes.contains_key(*node)).collect();
        let running = state.pods().filter(|pod| pod.occupies() && pod.node.is_some()).map(|pod| &pod.spec);
        let mut claims =
            running.flat_map(|spec| spec.claims.iter().map(|it| ObjectKey::new(spec.namespace.clone(), it.clone())));
        let claim = claims.find(|key| !state.claims.contains_key(key));
        let lacks_nodes = |first| format!("{} of the nodes that its pods name, such as {first}", absent.len());
        // OpenShift runs the system's pods in namespaces of its own.
        let is_system = |namespace: &str| namespace == "kube-system" || namespace.starts_with("openshift-");
        let (has_pods, has_system) = (state.pod_count() > 0, state.pods().any(|pod| is_system(&pod.spec.namespace)));
        let gaps = [
            ("nodes", absent.first().map(lacks_nodes).or_else(|| state.nodes.is_empty().then(|| "nodes".into()))),
            ("pods", (!has_pods).then(|| "pods, so every node looks empty".into())),
            (
                "kube-system",
                (has_pods && !has_system).then(|| "the pods of kube-system, and perhaps of other namespaces".into()),
            ),
            (
                "volumes",
                claim.map(|key| format!("claims that its pods mount, such as {key}, so those pods cannot move")),
            ),
            ("budgets", state.budgets.is_empty().then(|| "PodDisruptionBudgets, unless the cluster has none".into())),
        ];
        let (missing, details): (Vec<_>, Vec<String>) =
            gaps.into_iter().filter_map(|(what, detail)| Some((what, detail?))).unzip();
        (!missing.is_empty()).then(|| Self {
            missing,
            detail: format!("It lacks {}.", details.join(". It lacks ")),
            command: WHOLE_DUMP,
        })
    }
}

impl fmt::Display for Partial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "The dump seems partial. {} Save a whole one with: {}", self.detail, self.command)
    }
}
