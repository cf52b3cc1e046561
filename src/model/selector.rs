//! Label selectors and node selectors.

mod parse;

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Labels, Name, keys};

pub use parse::SelectorError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Requirement {
    pub key: Name,
    pub operator: Operator,
    pub values: Vec<Name>,
}

impl Requirement {
    pub fn equals(key: impl Into<Name>, value: impl Into<Name>) -> Self {
        Self { key: key.into(), operator: Operator::In, values: vec![value.into()] }
    }

    /// Whether a label with this value, or its absence, meets the requirement.
    pub fn accepts(&self, value: Option<&Name>) -> bool {
        let listed = || value.is_some_and(|value| self.values.contains(value));
        let numbers = || match self.values.as_slice() {
            [bound] => Some((value?.parse::<i64>().ok()?, bound.parse::<i64>().ok()?)),
            _ => None,
        };
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => numbers().is_some_and(|(value, bound)| value > bound),
            Operator::Lt => numbers().is_some_and(|(value, bound)| value < bound),
        }
    }

    /// The one value that this requirement allows, if it is an equality.
    pub fn only_value(&self) -> Option<&Name> {
        match (self.operator, self.values.as_slice()) {
            (Operator::In, [value]) => Some(value),
            _ => None,
        }
    }
}

/// Requirements that must all hold. An empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Selector {
    pub requirements: Vec<Requirement>,
}

impl Selector {
    pub fn from_labels(labels: &Labels) -> Self {
        labels.iter().map(|(key, value)| Requirement::equals(key.clone(), value.clone())).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.requirements.is_empty()
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.first_unmet(labels).is_none()
    }

    pub fn first_unmet(&self, labels: &Labels) -> Option<&Requirement> {
        self.requirements.iter().find(|requirement| !requirement.accepts(labels.get(&requirement.key)))
    }

    /// The labels that everything matched by this selector has.
    pub fn equalities(&self) -> Labels {
        let pairs = self.requirements.iter().filter_map(|each| Some((each.key.clone(), each.only_value()?.clone())));
        pairs.collect()
    }

    /// The CPU architectures that the selector asks for by name.
    pub fn architectures(&self) -> impl Iterator<Item = &Name> {
        let names_some = |each: &&Requirement| {
            each.operator == Operator::In && [keys::ARCH, keys::BETA_ARCH].contains(&each.key.as_str())
        };
        self.requirements.iter().filter(names_some).flat_map(|each| &each.values)
    }
}

impl FromIterator<Requirement> for Selector {
    fn from_iter<I: IntoIterator<Item = Requirement>>(requirements: I) -> Self {
        Self { requirements: requirements.into_iter().collect() }
    }
}

/// One alternative of a node selector. A term with no requirements matches nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeTerm {
    pub labels: Selector,
    /// `matchFields`. The only field is `metadata.name`.
    pub fields: Selector,
}

/// Terms of which one must match.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct NodeSelector {
    pub terms: Vec<NodeTerm>,
}

impl NodeSelector {
    /// The node that the selector names by `metadata.name`, if it matches no other.
    pub fn only_node(&self) -> Option<&Name> {
        let [term] = self.terms.as_slice() else { return None };
        term.fields.requirements.iter().find_map(Requirement::only_value)
    }

    pub fn matches(&self, node: &Name, labels: &Labels) -> bool {
        self.terms.iter().any(|term| {
            !(term.labels.is_empty() && term.fields.is_empty())
                && term.labels.matches(labels)
                && term.fields.requirements.iter().all(|field| field.accepts(Some(node)))
        })
    }
}

fn write_joined(f: &mut fmt::Formatter<'_>, parts: &[impl fmt::Display], separator: &str) -> fmt::Result {
    parts.iter().enumerate().try_for_each(|(at, part)| write!(f, "{}{part}", if at == 0 { "" } else { separator }))
}

/// In kubectl's syntax.
impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (before, between, after) = match (self.operator, self.values.len()) {
            (Operator::In, 1) => ("", "=", ""),
            (Operator::NotIn, 1) => ("", "!=", ""),
            (Operator::In, _) => ("", " in (", ")"),
            (Operator::NotIn, _) => ("", " notin (", ")"),
            (Operator::Exists, _) => ("", "", ""),
            (Operator::DoesNotExist, _) => ("!", "", ""),
            (Operator::Gt, _) => ("", ">", ""),
            (Operator::Lt, _) => ("", "<", ""),
        };
        write!(f, "{before}{}{between}", self.key)?;
        write_joined(f, &self.values, ",")?;
        f.write_str(after)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_joined(f, &self.requirements, ",")
    }
}

impl fmt::Display for NodeTerm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all: Vec<_> = self.labels.requirements.iter().chain(&self.fields.requirements).collect();
        write_joined(f, &all, ",")
    }
}

impl fmt::Display for NodeSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_joined(f, &self.terms, " or ")
    }
}
