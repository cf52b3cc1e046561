//! Merges another writer's changes into ours.

use serde_json::Value;

use super::PoolState;

/// Keeps what either side changed since `base`. Where both changed one value, ours stands.
pub(crate) fn merge(base: &PoolState, ours: &PoolState, theirs: &PoolState) -> PoolState {
    let merged = || {
        let [base, ours, theirs] = [base, ours, theirs].map(|state| serde_json::to_value(state).ok());
        serde_json::from_value(merge_values(base.as_ref(), ours.as_ref(), theirs.as_ref())?).ok()
    };
    let merged = merged().unwrap_or_else(|| ours.clone());
    PoolState { serial: theirs.serial, written: theirs.written, pause: theirs.pause.clone(), ..merged }
}

fn merge_values(base: Option<&Value>, ours: Option<&Value>, theirs: Option<&Value>) -> Option<Value> {
    match (ours, theirs) {
        _ if ours == base => theirs.cloned(),
        (Some(Value::Object(ours)), Some(Value::Object(theirs))) => {
            let keys = ours.keys().chain(theirs.keys().filter(|key| !ours.contains_key(*key)));
            let entry = |key: &String| {
                let value = merge_values(base.and_then(|base| base.get(key)), ours.get(key), theirs.get(key))?;
                Some((key.clone(), value))
            };
            Some(Value::Object(keys.filter_map(entry).collect()))
        }
        _ => ours.cloned(),
    }
}

#[cfg(test)]
mod tests {
    use super::super::TimedBrake;
    use super::*;
    use ebbtide_model::Time;

    fn sparing(nodes: &[&str]) -> PoolState {
        let hold = TimedBrake { until: Time::from_seconds(1), detail: String::new() };
        PoolState {
            drain_backoff: nodes.iter().map(|node| ((*node).into(), hold.clone())).collect(),
            ..PoolState::default()
        }
    }

    #[test]
    fn what_either_writer_added_or_removed_stays_so() {
        let merged = merge(&sparing(&["a", "b", "c"]), &sparing(&["b", "c", "d"]), &sparing(&["a", "c", "e"]));
        assert_eq!(merged, sparing(&["c", "d", "e"]));
    }
}
