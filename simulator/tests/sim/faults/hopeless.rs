//! Pods that no purchase can help: the config promises a label that the machines of their group turn out to lack.

use ebbtide_model::{PodSpec, SpreadConstraint, Toleration};
use ebbtide_sim::world::GroupModel;

use super::bench::pod;

pub const HOPELESS: &str = "hopeless";
const RACK: &str = "example.com/rack";

/// The group `lab`, in YAML. Its taint keeps other pods off, so each of its machines was bought for a hopeless pod.
pub fn lab() -> String {
    format!(
        "{{name: lab, price: 1, node: {{allocatable: {{cpu: 4, memory: 16Gi}}, labels: {{{RACK}: one}}, \
         taints: [{{key: lab, effect: NoSchedule}}]}}}}"
    )
}

pub fn break_promise(model: &mut GroupModel) {
    model.node.labels.remove(RACK);
}

/// The scheduler refuses one by its node selector, and the other by its topology spread.
pub fn hopeless_pods() -> [PodSpec; 2] {
    let tolerations = vec![Toleration { key: Some("lab".into()), ..Toleration::default() }];
    let plain = PodSpec { tolerations, ..pod(HOPELESS, 500) };
    let selector = Some(format!("app={HOPELESS}").parse().unwrap());
    let spread =
        SpreadConstraint { topology_key: RACK.into(), max_skew: 1, min_domains: 1, selector, ..Default::default() };
    [PodSpec { node_selector: RACK.parse().unwrap(), ..plain.clone() }, PodSpec { spread: vec![spread], ..plain }]
}
