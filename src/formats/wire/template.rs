//! The templates from which pods are made, and the PriorityClasses that they name.

use ebbtide_model::snapshot::Object;
use ebbtide_model::{Effect, NodeSelector, Owner, Role, keys};
use serde::Deserialize;

use super::pod::{DAEMON_SET, Pod, finish, priority};
use super::{Fields, Metadata, Reducer};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DaemonSet {
    metadata: Metadata,
    spec: DaemonSetSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct DaemonSetSpec {
    template: Pod,
}

impl Fields for DaemonSet {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn reduce(&self, reducer: &mut Reducer) -> Object {
        let key = reducer.key(&self.metadata);
        let template = &self.spec.template;
        let mut spec = template.reduce_template(key.namespace.clone(), reducer);
        spec.owner = Some(Owner { kind: reducer.name(DAEMON_SET), name: key.name.clone() });
        spec.role = Role::Daemon;
        for toleration in controller_tolerations(template.spec.host_network) {
            if !spec.tolerations.contains(&toleration) {
                spec.tolerations.push(toleration);
            }
        }
        if let Some(node) = reducer.optional_name(&template.spec.node_name) {
            let affinity = spec.node_affinity.get_or_insert_with(|| NodeSelector { terms: vec![Default::default()] });
            for term in &mut affinity.terms {
                term.fields.requirements.push(ebbtide_model::Requirement::equals("metadata.name", node.clone()));
            }
        }
        Object::DaemonSet(ebbtide_model::DaemonSet { key, template: finish(spec, reducer) })
    }
}

/// What the DaemonSet controller adds to each of its pods.
fn controller_tolerations(host_network: bool) -> impl Iterator<Item = ebbtide_model::Toleration> {
    let always = [
        (keys::NOT_READY, Effect::NoExecute),
        (keys::UNREACHABLE, Effect::NoExecute),
        ("node.kubernetes.io/disk-pressure", Effect::NoSchedule),
        ("node.kubernetes.io/memory-pressure", Effect::NoSchedule),
        ("node.kubernetes.io/pid-pressure", Effect::NoSchedule),
        (keys::UNSCHEDULABLE, Effect::NoSchedule),
    ];
    let network = host_network.then_some(("node.kubernetes.io/network-unavailable", Effect::NoSchedule));
    (always.into_iter().chain(network)).map(|(key, effect)| ebbtide_model::Toleration {
        key: Some(key.into()),
        effect: Some(effect),
        ..Default::default()
    })
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodTemplate {
    metadata: Metadata,
    template: Pod,
}

impl Fields for PodTemplate {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn reduce(&self, reducer: &mut Reducer) -> Object {
        let key = reducer.key(&self.metadata);
        let spec = self.template.reduce_template(key.namespace.clone(), reducer);
        Object::PodTemplate(ebbtide_model::PodTemplate { key, spec: finish(spec, reducer) })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PriorityClass {
    metadata: Metadata,
    value: i64,
    preemption_policy: String,
}

impl Fields for PriorityClass {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn reduce(&self, reducer: &mut Reducer) -> Object {
        Object::PriorityClass(ebbtide_model::PriorityClass {
            name: reducer.name(&self.metadata.name),
            value: priority(self.value),
            never_preempts: self.preemption_policy == "Never",
        })
    }
}
