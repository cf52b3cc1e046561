//! Selectors, tolerations, affinity and spread: what says where a pod may run.

use ebbtide_model::{Labels, Name, NodeTerm, Operator, Preference, Requirement, Selector};
use serde::Deserialize;

use super::Reducer;
use super::metadata::{TextMap, non_empty};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct LabelSelector {
    match_labels: TextMap,
    match_expressions: Vec<Expression>,
}

impl LabelSelector {
    pub fn reduce(&self, reducer: &mut Reducer) -> Selector {
        let mut selector = Selector::from_labels(&reducer.labels(&self.match_labels));
        selector.requirements.extend(self.match_expressions.iter().map(|each| each.reduce(reducer)));
        selector
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Expression {
    pub key: String,
    operator: String,
    pub values: Vec<String>,
}

impl Expression {
    fn reduce(&self, reducer: &mut Reducer) -> Requirement {
        let key = reducer.name(&self.key);
        let operator = match self.operator.as_str() {
            "In" => Operator::In,
            "NotIn" => Operator::NotIn,
            "Exists" => Operator::Exists,
            "DoesNotExist" => Operator::DoesNotExist,
            "Gt" => Operator::Gt,
            "Lt" => Operator::Lt,
            other => {
                reducer.note(format_args!("a selector has the unknown operator {other:?}"));
                return Requirement { key, operator: Operator::In, values: Vec::new() };
            }
        };
        Requirement { key, operator, values: reducer.names(&self.values) }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct NodeSelector {
    node_selector_terms: Vec<NodeSelectorTerm>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeSelectorTerm {
    match_expressions: Vec<Expression>,
    match_fields: Vec<Expression>,
}

impl NodeSelector {
    pub fn reduce(&self, reducer: &mut Reducer) -> ebbtide_model::NodeSelector {
        let mut all = |expressions: &[Expression]| expressions.iter().map(|each| each.reduce(reducer)).collect();
        let terms = self.node_selector_terms.iter();
        let terms =
            terms.map(|term| NodeTerm { labels: all(&term.match_expressions), fields: all(&term.match_fields) });
        ebbtide_model::NodeSelector { terms: terms.collect() }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
}

impl Toleration {
    /// `None` if it has an operator or an effect that is not known, and so is taken to tolerate nothing.
    pub fn reduce(&self, reducer: &mut Reducer) -> Option<ebbtide_model::Toleration> {
        let value = (self.operator != "Exists").then(|| reducer.name(&self.value));
        let comparison = match self.operator.as_str() {
            "Exists" | "Equal" | "" => None,
            "Gt" => Some(Operator::Gt),
            "Lt" => Some(Operator::Lt),
            _ => return None,
        };
        let effect = non_empty(&self.effect).map(str::parse).transpose().ok()?;
        Some(ebbtide_model::Toleration { key: reducer.optional_name(&self.key), value, effect, comparison })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Affinity {
    pub node_affinity: NodeAffinity,
    pub pod_affinity: PodAffinity,
    pub pod_anti_affinity: PodAffinity,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<NodeSelector>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<PreferredNodes>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct PreferredNodes {
    preference: NodeSelectorTerm,
}

impl NodeAffinity {
    pub fn preferred_architectures(&self, reducer: &mut Reducer) -> Vec<Name> {
        let expressions = self.preferred.iter().flat_map(|each| &each.preference.match_expressions);
        expressions.map(|each| each.reduce(reducer)).collect::<Selector>().architectures().cloned().collect()
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct PodAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Vec<AffinityTerm>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<PreferredPods>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PreferredPods {
    weight: i64,
    pod_affinity_term: AffinityTerm,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AffinityTerm {
    topology_key: String,
    label_selector: Option<LabelSelector>,
    namespaces: Vec<String>,
    namespace_selector: Option<LabelSelector>,
    match_label_keys: Vec<String>,
    mismatch_label_keys: Vec<String>,
}

impl PodAffinity {
    pub fn reduce(&self, namespace: &Name, labels: &Labels, reducer: &mut Reducer) -> Vec<ebbtide_model::AffinityTerm> {
        self.required.iter().map(|term| term.reduce(namespace, labels, reducer)).collect()
    }

    pub fn reduce_preferred(
        &self,
        namespace: &Name,
        labels: &Labels,
        reducer: &mut Reducer,
    ) -> Vec<ebbtide_model::AffinityTerm> {
        let term = |each: &PreferredPods| ebbtide_model::AffinityTerm {
            preference: Some(Preference::AntiAffinity { weight: each.weight.clamp(1, 100) as u8 }),
            ..each.pod_affinity_term.reduce(namespace, labels, reducer)
        };
        self.preferred.iter().map(term).collect()
    }
}

impl AffinityTerm {
    fn reduce(&self, namespace: &Name, labels: &Labels, reducer: &mut Reducer) -> ebbtide_model::AffinityTerm {
        let mut selector = self.label_selector.as_ref().map(|selector| selector.reduce(reducer));
        if let Some(selector) = &mut selector {
            merge_label_keys(selector, &self.match_label_keys, Operator::In, labels);
            merge_label_keys(selector, &self.mismatch_label_keys, Operator::NotIn, labels);
        }
        let names_none = self.namespaces.is_empty() && self.namespace_selector.is_none();
        ebbtide_model::AffinityTerm {
            topology_key: reducer.name(&self.topology_key),
            selector,
            namespaces: if names_none { vec![namespace.clone()] } else { reducer.names(&self.namespaces) },
            namespace_selector: self.namespace_selector.as_ref().map(|selector| selector.reduce(reducer)),
            preference: None,
        }
    }
}

/// A recent API server has merged them already, with the values that the labels had when the pod was made.
fn merge_label_keys(selector: &mut Selector, keys: &[String], operator: Operator, labels: &Labels) {
    for key in keys {
        let is_merged =
            |own: &Requirement| own.key == key.as_str() && own.operator == operator && own.values.len() == 1;
        if let Some(value) = labels.get(key)
            && !selector.requirements.iter().any(is_merged)
        {
            selector.requirements.push(Requirement { key: key.as_str().into(), operator, values: vec![value.clone()] });
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SpreadConstraint {
    topology_key: String,
    max_skew: i64,
    min_domains: i64,
    when_unsatisfiable: String,
    label_selector: Option<LabelSelector>,
    match_label_keys: Vec<String>,
    node_affinity_policy: String,
    node_taints_policy: String,
}

impl SpreadConstraint {
    fn is_preference(&self) -> bool {
        self.when_unsatisfiable == "ScheduleAnyway"
    }

    fn selector(&self, labels: &Labels, reducer: &mut Reducer) -> Option<Selector> {
        let mut selector = self.label_selector.as_ref()?.reduce(reducer);
        merge_label_keys(&mut selector, &self.match_label_keys, Operator::In, labels);
        Some(selector)
    }

    /// The pods that it would rather be apart from. `None` if it is more than a preference.
    pub fn reduce_preferred(
        &self,
        namespace: &Name,
        labels: &Labels,
        reducer: &mut Reducer,
    ) -> Option<ebbtide_model::AffinityTerm> {
        self.is_preference().then(|| ebbtide_model::AffinityTerm {
            topology_key: reducer.name(&self.topology_key),
            // For a spread constraint, the scheduler counts no pod under an empty selector.
            selector: self.selector(labels, reducer).filter(|selector| !selector.is_empty()),
            namespaces: vec![namespace.clone()],
            namespace_selector: None,
            preference: Some(Preference::Spread { max_skew: at_least_one(self.max_skew) }),
        })
    }

    /// `None` if it is only a preference.
    pub fn reduce(&self, labels: &Labels, reducer: &mut Reducer) -> Option<ebbtide_model::SpreadConstraint> {
        if self.is_preference() {
            return None;
        }
        let selector = self.selector(labels, reducer);
        Some(ebbtide_model::SpreadConstraint {
            topology_key: reducer.name(&self.topology_key),
            max_skew: at_least_one(self.max_skew),
            min_domains: at_least_one(self.min_domains),
            selector,
            honours_node_affinity: self.node_affinity_policy != "Ignore",
            honours_taints: self.node_taints_policy == "Honor",
        })
    }
}

fn at_least_one(count: i64) -> u32 {
    u32::try_from(count.max(1)).unwrap_or(u32::MAX)
}
