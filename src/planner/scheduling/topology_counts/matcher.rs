//! Selects the pods that a counter counts.

use std::collections::BTreeMap;

use ebbtide_model::{AffinityTerm, Labels, Name, Namespace, ObjectKey, PodSpec, Selector};

/// The API server gives every namespace this label, with its name.
const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Matcher {
    /// Pods that every one of these terms selects.
    SelectedByAll(Vec<AffinityTerm>),
    /// Pods that have this anti-affinity term, and whose [`own_label`] for it is `label`.
    Holding { strength: Strength, term: AffinityTerm, label: Option<(Name, Name)> },
    /// Pods that a spread constraint counts.
    Spreading { namespace: Name, selector: Option<Selector> },
    /// Pods that use this claim.
    Claiming(ObjectKey),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Strength {
    Required,
    Preferred,
}

impl Strength {
    /// The terms by which a pod keeps others away.
    pub fn terms_of(self, pod: &PodSpec) -> &[AffinityTerm] {
        match self {
            Self::Required => &pod.anti_affinity,
            Self::Preferred => &pod.prefers_apart,
        }
    }
}

impl Matcher {
    pub fn matches(&self, pod: &PodSpec, namespaces: &BTreeMap<Name, Namespace>) -> bool {
        match self {
            Self::SelectedByAll(terms) => terms.iter().all(|term| selects(term, pod, namespaces)),
            Self::Holding { strength, term, label } => {
                strength.terms_of(pod).contains(term) && own_label(term, pod) == *label
            }
            // Unlike everywhere else, the scheduler counts no pod for an empty selector here.
            Self::Spreading { namespace, selector } => {
                pod.namespace == *namespace
                    && selector.as_ref().is_some_and(|selector| !selector.is_empty() && selector.matches(&pod.labels))
            }
            Self::Claiming(claim) => pod.claims.contains(&claim.name) && pod.namespace == claim.namespace,
        }
    }

    pub fn counts_terminating(&self) -> bool {
        !matches!(self, Self::Spreading { .. })
    }

    /// A label that every matching pod has, so that pods without it need not be checked.
    pub fn required_label(&self) -> Option<(Name, Name)> {
        match self {
            Self::SelectedByAll(terms) => terms.iter().find_map(|term| required_label(term.selector.as_ref())),
            Self::Holding { label, .. } => label.clone(),
            Self::Spreading { selector, .. } => required_label(selector.as_ref()),
            Self::Claiming(_) => None,
        }
    }
}

pub fn required_label(selector: Option<&Selector>) -> Option<(Name, Name)> {
    selector?.requirements.iter().find_map(|each| Some((each.key.clone(), each.only_value()?.clone())))
}

/// The label that a term requires, if the pod that has the term has the label too. That is usual, since most
/// anti-affinity selects the pod's own workload.
pub fn own_label(term: &AffinityTerm, holder: &PodSpec) -> Option<(Name, Name)> {
    required_label(term.selector.as_ref()).filter(|(key, value)| holder.labels.has(key, value))
}

pub fn selects(term: &AffinityTerm, pod: &PodSpec, namespaces: &BTreeMap<Name, Namespace>) -> bool {
    let selects_namespace = |selector: &Selector| match namespaces.get(&pod.namespace) {
        Some(namespace) => selector.matches(&namespace.labels),
        None => selector.matches(&Labels::from_iter([(NAMESPACE_NAME, pod.namespace.clone())])),
    };
    term.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
        && (term.namespaces.contains(&pod.namespace) || term.namespace_selector.as_ref().is_some_and(selects_namespace))
}
