//! The taints of a NodePool's nodes.

use std::collections::BTreeSet;

use ebbtide_model::{Effect, UsageError};

use crate::import::manifests::{Field, values};
use crate::import::output::Keys;

/// The keys `taints` and `startup_taints` of a group's `node`.
pub fn taints(template: &Field<'_>) -> Result<Keys, UsageError> {
    let (mut taints, mut lasting, mut at_startup) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for (from, is_lifted) in [("spec.taints", false), ("spec.startupTaints", true)] {
        for field in template.get(from).items()? {
            let key = field.get("key").required(values::label_key)?;
            let value = field.get("value").read(values::label_value)?.filter(|value| !value.is_empty());
            let (Some(key), Some(effect)) = (key, field.get("effect").required(effect)?) else { continue };
            // ebbtide knows a startup taint by its key alone, and would take the lasting one for it.
            if is_lifted && lasting.contains(&key) {
                field.left_out("a lasting taint has the same key");
                continue;
            }
            let mut taint = Keys::default();
            taint.set("key", key.as_str());
            value.into_iter().for_each(|value| taint.set("value", value));
            taint.set("effect", effect.to_string());
            taints.push(taint);
            field.carried(if is_lifted { "node.taints and node.startup_taints" } else { "node.taints" });
            let keys = if is_lifted { &mut at_startup } else { &mut lasting };
            keys.insert(key);
        }
    }
    let mut node = Keys::default();
    node.set("taints", taints);
    if !at_startup.is_empty() {
        node.set("startup_taints", Vec::from_iter(at_startup));
    }
    Ok(node)
}

fn effect(text: &str) -> Result<Effect, String> {
    text.parse().map_err(|_| format!("found {text:?}; write NoSchedule, PreferNoSchedule or NoExecute"))
}
