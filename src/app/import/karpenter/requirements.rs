//! A NodePool's requirements and labels. Karpenter treats the two alike, and what counts is who sets the label.
//!
//! A label that the cloud sets narrows the catalogue. Any other is put on the node, and where Karpenter would let a pod
//! choose among several values, each value gets a group.

use std::collections::BTreeMap;

use ebbtide_model::{Name, Operator, Requirement, UsageError, keys};
use serde_yaml::{Mapping, Value};

use crate::import::manifests::{Field, values};
use crate::import::report::Fate;

pub const POOL_LABEL: &str = "karpenter.sh/nodepool";
pub const CLASS_LABEL: &str = "karpenter.k8s.aws/ec2nodeclass";
const MAX_GROUPS: usize = 32;

const STANDARD: [&str; 6] = [keys::ARCH, keys::OS, keys::ZONE, keys::REGION, keys::INSTANCE_TYPE, keys::CAPACITY_TYPE];
const ALIASES: [(&str, &str); 6] = [
    (keys::BETA_ARCH, keys::ARCH),
    ("beta.kubernetes.io/os", keys::OS),
    (keys::BETA_ZONE, keys::ZONE),
    ("topology.ebs.csi.aws.com/zone", keys::ZONE),
    (keys::BETA_REGION, keys::REGION),
    (keys::BETA_INSTANCE_TYPE, keys::INSTANCE_TYPE),
];
const ZONE_ID: &str = "topology.k8s.aws/zone-id";
/// What follows `karpenter.k8s.aws/instance-` in the labels of the EC2 catalogue.
const OF_EC2: &[&str] = &[
    "category",
    "family",
    "generation",
    "size",
    "cpu",
    "cpu-manufacturer",
    "memory",
    "hypervisor",
    "local-nvme",
    "network-bandwidth",
    "ebs-bandwidth",
    "gpu-name",
    "gpu-manufacturer",
    "gpu-count",
    "gpu-memory",
    "cpu-sustained-clock-speed-mhz",
    "encryption-in-transit-supported",
    "capability-flex",
    "tenancy",
    "accelerator-name",
    "accelerator-manufacturer",
    "accelerator-count",
];

#[derive(Default)]
pub struct Requirements {
    of_offerings: Vec<Requirement>,
    /// The values that each of the pool's own labels may have.
    own: BTreeMap<Name, Vec<Name>>,
}

impl Requirements {
    pub fn read(template: &Field<'_>, is_ec2: bool) -> Result<Self, UsageError> {
        let mut rules = Vec::new();
        for (key, field) in template.get("metadata.labels").entries()? {
            let value = if field.is_set() { field.read(values::label_value)? } else { Some(String::new()) };
            let label = field.parse(&key, values::label_key)?.zip(value);
            rules.extend(label.map(|(key, value)| (Requirement::equals(key, value), field)));
        }
        let list = template.get("spec.requirements");
        for field in list.items()? {
            rules.extend(requirement(&field)?.map(|rule| (rule, field)));
        }
        let mut requirements = Self::default();
        let mut own = Vec::new();
        for (mut rule, field) in rules {
            if let Some((_, key)) = ALIASES.iter().find(|(alias, _)| rule.key == *alias) {
                rule.key = (*key).into();
            }
            if is_in_catalogue(&rule.key, is_ec2) {
                requirements.add(rule, &field);
            } else if rule.key == POOL_LABEL || rule.key == CLASS_LABEL {
                field.left_out("the pool and its provider say as much");
            } else if is_of_a_cloud(&rule.key) {
                field.to_do(format!(
                    "the catalogue has no label {}, so more may be bought; narrow `requirements`",
                    rule.key
                ));
            } else {
                own.push((rule, field));
            }
        }
        own.iter().for_each(|(rule, field)| requirements.add_own(rule, field, &own));
        for (key, what) in [(keys::ARCH, "Arm"), (keys::CAPACITY_TYPE, "spot")] {
            if requirements.of_offerings.iter().all(|rule| rule.key != key) {
                list.manifest.note(
                    key,
                    Fate::Default,
                    format!("nothing narrows it, so `requirements` allows {what} too"),
                );
                requirements.of_offerings.push(Requirement {
                    key: key.into(),
                    operator: Operator::Exists,
                    values: Vec::new(),
                });
            }
        }
        Ok(requirements)
    }

    fn add(&mut self, mut rule: Requirement, field: &Field<'_>) {
        field.carried(format!("requirements, on {}", rule.key));
        let lists = |value: &str| rule.operator == Operator::In && rule.values.iter().any(|it| it == value);
        if rule.key == keys::CAPACITY_TYPE && lists("reserved") && !lists(keys::ON_DEMAND) {
            field
                .to_do("a reserved machine is an on-demand one that is paid for, so more may be bought; set max_nodes");
            rule.values.push(keys::ON_DEMAND.into());
        }
        if rule.key == keys::CAPACITY_TYPE && rule.values.iter().any(|it| it == "reserved") {
            field.to_do("a reserved node is labelled on-demand, so change any pod that selects reserved");
        }
        if !self.of_offerings.contains(&rule) {
            self.of_offerings.push(rule);
        }
    }

    /// `all` are the rules on the pool's own labels, of which several may be for one key.
    fn add_own(&mut self, rule: &Requirement, field: &Field<'_>, all: &[(Requirement, Field<'_>)]) {
        let key = &rule.key;
        let for_key = || all.iter().map(|(other, _)| other).filter(|other| other.key == *key);
        let Some(listing) = for_key().find(|other| other.operator == Operator::In) else {
            return match rule.operator {
                Operator::DoesNotExist => field.carried(format!("its nodes have no label {key}")),
                _ => field.to_do(format!(
                    "a pod cannot choose the value of {key}; add a group for each one that pods select"
                )),
            };
        };
        if !self.own.contains_key(key) {
            let mut allowed = listing.values.clone();
            allowed.retain(|value| for_key().all(|other| other.accepts(Some(value))));
            let room = MAX_GROUPS / self.own.values().map(|values| values.len().max(1)).product::<usize>();
            if allowed.len() > room {
                field.to_do(format!(
                    "only the first {room} values of {key} got groups; add the others that pods select"
                ));
                allowed.truncate(room);
            }
            self.own.insert(key.clone(), allowed);
        }
        match self.own.get(key).map_or(0, Vec::len) {
            0 => field.to_do(format!("no value of {key} meets all that is asked of it, so nodes get no such label")),
            1 => field.carried("node.labels"),
            count => field.carried(format!("a group for each of the {count} values of {key}")),
        }
    }

    pub fn is_for_windows(&self) -> bool {
        self.of_offerings.iter().any(|rule| rule.key == keys::OS && !rule.accepts(Some(&"linux".into())))
    }

    pub fn ask_for_windows(&mut self) {
        if !self.is_for_windows() {
            self.of_offerings.push(Requirement::equals(keys::OS, "windows"));
        }
    }

    /// A group's `requirements`.
    pub fn lines(&self) -> Vec<String> {
        self.of_offerings.iter().map(Requirement::to_string).collect()
    }

    /// The labels of every group.
    pub fn labels(&self) -> Mapping {
        let single = self.own.iter().filter(|(_, values)| values.len() == 1);
        single
            .filter_map(|(key, values)| Some((Value::from(key.as_str()), Value::from(values.first()?.as_str()))))
            .collect()
    }

    /// For each group, the labels that set it apart.
    pub fn variants(&self) -> Vec<Vec<(&Name, &Name)>> {
        let mut variants = vec![Vec::new()];
        for (key, values) in self.own.iter().filter(|(_, values)| values.len() > 1) {
            let mut longer = Vec::new();
            for variant in &variants {
                longer.extend(values.iter().map(|value| [variant.as_slice(), &[(key, value)]].concat()));
            }
            variants = longer;
        }
        variants
    }
}

/// Another cloud's own labels stay requirements, which its present nodes meet.
fn is_in_catalogue(key: &str, is_ec2: bool) -> bool {
    let is_of_ec2 =
        key == ZONE_ID || key.strip_prefix("karpenter.k8s.aws/instance-").is_some_and(|it| OF_EC2.contains(&it));
    STANDARD.contains(&key) || if is_ec2 { is_of_ec2 } else { is_of_a_cloud(key) }
}

fn is_of_a_cloud(key: &str) -> bool {
    let is_of_karpenter = key.starts_with("karpenter.") && key.contains('/') && !key.starts_with("karpenter.sh/");
    let others = ["eks.amazonaws.com/instance-", "node.kubernetes.io/windows-build", ZONE_ID];
    is_of_karpenter || others.iter().any(|start| key.starts_with(start))
}

/// `None` if a placeholder stands for a part that no word can stand in for.
fn requirement(field: &Field<'_>) -> Result<Option<Requirement>, UsageError> {
    let key = field.get("key").required(values::label_key)?;
    let operator = field.get("operator").required(operator)?;
    let list = field.get("values");
    let (Some(key), Some((mut operator, shift))) = (key, operator) else {
        list.mark();
        return Ok(None);
    };
    let mut values = Vec::new();
    match operator {
        Operator::Exists | Operator::DoesNotExist => list.mark(),
        _ if !list.is_set() || list.value.as_sequence().is_some_and(Vec::is_empty) => {
            return match operator {
                Operator::NotIn => {
                    field.left_out("it rules nothing out");
                    Ok(None)
                }
                _ => Err(list.refuse("this operator needs a value; write one")),
            };
        }
        Operator::In | Operator::NotIn => values = list.list(values::label_value)?,
        Operator::Gt | Operator::Lt => match list.list(values::integer)?[..] {
            [] => {}
            // A selector cannot hold -1, and no label holds less than 0.
            [bound] if operator == Operator::Gt && i64::from(bound) + shift < 0 => operator = Operator::Exists,
            [bound] if bound >= 0 => values.push((i64::from(bound) + shift).to_string()),
            _ => return Err(list.refuse("write one whole number, zero or more")),
        },
    }
    let mut distinct: Vec<Name> = Vec::new();
    for value in values.into_iter().map(Name::from) {
        if !distinct.contains(&value) {
            distinct.push(value);
        }
    }
    let is_whole = !distinct.is_empty() || matches!(operator, Operator::Exists | Operator::DoesNotExist);
    Ok(is_whole.then(|| Requirement { key: key.into(), operator, values: distinct }))
}

/// Ours, and what to add to the bound.
fn operator(text: &str) -> Result<(Operator, i64), String> {
    Ok(match text {
        "In" => (Operator::In, 0),
        "NotIn" => (Operator::NotIn, 0),
        "Exists" => (Operator::Exists, 0),
        "DoesNotExist" => (Operator::DoesNotExist, 0),
        "Gt" => (Operator::Gt, 0),
        "Gte" => (Operator::Gt, -1),
        "Lt" => (Operator::Lt, 0),
        "Lte" => (Operator::Lt, 1),
        _ => return Err(format!("found {text:?}; write In, NotIn, Exists, DoesNotExist, Gt, Lt, Gte or Lte")),
    })
}
