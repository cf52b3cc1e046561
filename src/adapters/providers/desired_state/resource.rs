//! One reading of the custom resource, and the patches that change it.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_model::config::provider::Fields;
use ebbtide_model::provider::ProviderError;
use ebbtide_model::{FailureClass, Machine, MachineState, Time};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::providers::shared::secrets::quote;

/// Others may write to the same map, so each name that we add gets an annotation, in the same patch.
const CLAIM_PREFIX: &str = "machine.ebbtide.dev/";
const CLAIM_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Claim {
    version: u32,
    group: String,
    created: Time,
}

pub struct Resource<'a> {
    fields: &'a Fields,
    object: Value,
    pub desired: Map<String, Value>,
    pub current: Map<String, Value>,
    claims: BTreeMap<String, Claim>,
}

impl<'a> Resource<'a> {
    pub fn new(fields: &'a Fields, object: Value) -> Result<Self, ProviderError> {
        // An operator leaves an empty map out.
        let map = |path: &str| match at(&object, path, "") {
            Value::Null => Ok(Map::new()),
            Value::Object(map) => Ok(map.clone()),
            _ => Err(ProviderError::Refused(format!("{path} is not a map; check the provider's `fields`"))),
        };
        let annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
        let claims = annotations.filter_map(|(key, value)| {
            let claim = serde_json::from_str::<Claim>(value.as_str()?).ok().filter(|it| it.version == CLAIM_VERSION)?;
            Some((key.strip_prefix(CLAIM_PREFIX)?.to_owned(), claim))
        });
        Ok(Self {
            fields,
            desired: map(&fields.desired)?,
            current: map(&fields.current)?,
            claims: claims.collect(),
            object,
        })
    }

    pub fn holds(&self, name: &str) -> bool {
        self.desired.contains_key(name) || self.current.contains_key(name)
    }

    pub fn is_ours(&self, group: &str, name: &str) -> bool {
        self.claims.get(name).is_some_and(|claim| claim.group == group)
            && self.desired.get(name).is_none_or(|it| it == group)
    }

    pub fn is_claimed(&self, name: &str) -> bool {
        self.claims.contains_key(name)
    }

    pub fn machines(&self, group: &str) -> Vec<Machine> {
        let ours = self.claims.iter().filter(|(name, _)| self.holds(name) && self.is_ours(group, name));
        ours.map(|(name, claim)| Machine {
            id: name.as_str().into(),
            state: self.state_of(name),
            created: Some(claim.created),
            hostname: Some(name.as_str().into()),
            ..Machine::default()
        })
        .collect()
    }

    fn state_of(&self, name: &str) -> MachineState {
        let state = self.current.get(name).and_then(|status| at(status, &self.fields.state, "").as_str());
        let is_among = |states: &[String]| states.iter().any(|it| Some(it.as_str()) == state);
        if !self.desired.contains_key(name) {
            MachineState::Deleting
        } else if is_among(&self.fields.failed) {
            let message = format!("the operator reports the state {}", state.unwrap_or_default());
            MachineState::Failed { class: FailureClass::Other, message }
        } else if is_among(&self.fields.running) {
            MachineState::Running
        } else {
            MachineState::Starting
        }
    }

    /// Why the operator makes and deletes no machine, if the resource tells.
    pub fn why_idle(&self) -> Option<String> {
        let not_ready = self.fields.ready.as_ref().and_then(|path| {
            let state = at(&self.object, path, "").as_str()?;
            (!self.fields.running.iter().any(|it| it == state)).then(|| format!("{path} is {state}"))
        });
        not_ready.map(|state| format!("the operator is idle while {state}"))
    }

    /// The conditions that tell of a fault, in words.
    pub fn complaints(&self) -> impl Iterator<Item = String> {
        let conditions = self.object["status"]["conditions"].as_array().into_iter().flatten();
        conditions.filter_map(|it| {
            let (kind, message) = (it["type"].as_str()?, it["message"].as_str().filter(|text| !text.is_empty())?);
            (it["status"] == "False" || kind.starts_with("Invalid")).then(|| quote(&format!("{kind}: {message}"), []))
        })
    }

    /// The names that are in only one of the two maps.
    pub fn differences(&self) -> BTreeSet<&String> {
        let wanted: BTreeSet<_> = self.desired.keys().collect();
        &wanted ^ &self.current.keys().collect()
    }

    /// How many more names the group may get. A machine that is still being deleted takes up room.
    pub fn room(&self, group: &str) -> Result<Option<usize>, ProviderError> {
        let limit = |path: &str| at(&self.object, path, group).as_u64().map(|limit| limit as usize);
        let missing =
            |path| ProviderError::Refused(format!("{path} is not a number; correct `fields.max`, or set it to null"));
        let max = self.fields.max.as_ref().map(|path| limit(path).ok_or_else(|| missing(path))).transpose()?;
        let leaving = self.current.keys().filter(|name| !self.desired.contains_key(*name)).count();
        let in_all = max.map(|max| max.saturating_sub(self.desired.len() + leaving));
        let of_group = self.desired.values().filter(|value| *value == group).count();
        let in_group = self.fields.group_max.as_deref().and_then(limit).map(|max| max.saturating_sub(of_group));
        Ok(in_all.into_iter().chain(in_group).min())
    }

    /// Whether the resource lists its kinds of machine, and this is not one of them.
    pub fn lacks_group(&self, group: &str) -> bool {
        let listed =
            self.fields.group_max.as_ref().and_then(|path| at(&self.object, path.split_once(".*")?.0, "").as_object());
        listed.is_some_and(|groups| !groups.contains_key(group))
    }

    pub fn adding(&self, group: &str, names: &[&str], now: Time) -> Value {
        let claim = json!(Claim { version: CLAIM_VERSION, group: group.to_owned(), created: now }).to_string();
        let mut patch = self.patch(names.iter().map(|name| ((*name).to_owned(), group.into())).collect());
        for name in names {
            patch["metadata"]["annotations"][format!("{CLAIM_PREFIX}{name}")] = claim.as_str().into();
        }
        patch
    }

    /// Its claim stays until the machine has left the status too.
    pub fn removing(&self, name: &str) -> Value {
        self.patch(self.desired.keys().filter(|it| *it == name).map(|name| (name.clone(), Value::Null)).collect())
    }

    /// It fails if anyone has written since this reading, and it drops the claims of machines that are gone.
    fn patch(&self, changes: Map<String, Value>) -> Value {
        let spent = self.claims.keys().filter(|name| !self.holds(name));
        let annotations: Map<_, _> = spent.map(|name| (format!("{CLAIM_PREFIX}{name}"), Value::Null)).collect();
        let mut patch =
            self.fields.desired.rsplit('.').fold(Value::Object(changes), |inner, field| json!({field: inner}));
        patch["metadata"] =
            json!({"resourceVersion": self.object["metadata"]["resourceVersion"], "annotations": annotations});
        patch
    }
}

fn at<'a>(value: &'a Value, path: &str, star: &str) -> &'a Value {
    let fields = path.split('.').filter(|field| !field.is_empty());
    fields.fold(value, |value, field| &value[if field == "*" { star } else { field }])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_of_the_first_version_is_still_read() {
        let claim = r#"{"version":1,"group":"worker","created":"2026-06-01T12:00:00Z"}"#;
        let object = json!({
            "metadata": {"annotations": {"machine.ebbtide.dev/a": claim, "machine.ebbtide.dev/retyped": claim}},
            "spec": {"autoscaler_desired_workers": {"a": "worker", "retyped": "gpu", "theirs": "worker"}},
        });
        let fields = Fields::default();
        let machines = Resource::new(&fields, object).unwrap().machines("worker");
        assert_eq!(machines.iter().map(|machine| machine.id.as_str()).collect::<Vec<_>>(), ["a"]);
    }
}
