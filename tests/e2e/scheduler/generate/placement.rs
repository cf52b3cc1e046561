//! Selectors, tolerations, ports, affinity and spread.

use serde_json::{Value, json};

use super::{APPS, Dice, EFFECTS, HOSTNAME, NODES, TAINT_KEYS, ZONE, ZONES};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

pub fn add_constraints(dice: &mut Dice, spec: &mut Value, has_fillers: bool) {
    if dice.chance(60) {
        spec["tolerations"] = dice.some(3, toleration).into();
    }
    if dice.chance(8) {
        spec["nodeSelector"] = dice.pick(&[json!({"disk": "ssd"}), json!({"disk": ""}), json!({ZONE: "a"})]);
    }
    if dice.chance(22) {
        spec["affinity"]["nodeAffinity"][REQUIRED] = node_selector(dice);
    }
    if dice.chance(14) {
        spec["affinity"]["podAffinity"] = pod_terms(dice, has_fillers);
    }
    if dice.chance(28) {
        let keys = dice.pick(&[&[ZONE][..], &[ZONE], &[HOSTNAME], &["rack"], &[ZONE, HOSTNAME], &["rack", ZONE]]);
        spec["topologySpreadConstraints"] = keys.iter().map(|key| spread(dice, key)).collect();
    }
}

fn toleration(dice: &mut Dice) -> Value {
    let key = dice.pick(&TAINT_KEYS);
    let mut toleration = match dice.below(6) {
        0 => json!({"operator": "Exists"}),
        1 => json!({"operator": "Exists", "key": "node.kubernetes.io/unschedulable"}),
        2 | 3 => json!({"operator": "Exists", "key": key}),
        _ => json!({"operator": dice.pick(&["Equal", ""]), "key": key, "value": dice.pick(&["", "yes"])}),
    };
    if dice.chance(40) {
        toleration["effect"] = dice.pick(&EFFECTS).into();
    }
    toleration
}

fn expression(dice: &mut Dice, key: &str, values: &[&str]) -> Value {
    match dice.pick(&["In", "In", "NotIn", "NotIn", "Exists", "DoesNotExist"]) {
        operator @ ("In" | "NotIn") => {
            json!({"key": key, "operator": operator, "values": dice.some(2, |dice| dice.pick(values))})
        }
        operator => json!({"key": key, "operator": operator}),
    }
}

pub fn node_selector(dice: &mut Dice) -> Value {
    let on_labels = |dice: &mut Dice| match dice.below(4) {
        0 => {
            json!({"key": "rack", "operator": dice.pick(&["Gt", "Lt"]), "values": [dice.pick(&["1", "2", "03", "x"])]})
        }
        1 => expression(dice, "disk", &["ssd", ""]),
        _ => expression(dice, ZONE, &ZONES),
    };
    let on_name = |dice: &mut Dice| {
        let node = format!("n{}", dice.below(NODES));
        json!({"key": "metadata.name", "operator": dice.pick(&["In", "NotIn"]), "values": [node]})
    };
    let term = |dice: &mut Dice| match dice.below(12) {
        0 => json!({}),
        1 | 2 => json!({"matchFields": dice.some(2, on_name)}),
        3 => json!({"matchFields": [on_name(dice)], "matchExpressions": [on_labels(dice)]}),
        _ => json!({"matchExpressions": dice.some(2, on_labels)}),
    };
    json!({"nodeSelectorTerms": dice.some(3, term)})
}

/// Sets `labelSelector`, or leaves it out, and at times one of `label_keys`.
fn select_pods(dice: &mut Dice, rule: &mut Value, label_keys: &[&str]) {
    rule["labelSelector"] = match dice.below(16) {
        0 => return,
        1 => json!({}),
        2..=4 => json!({"matchExpressions": [expression(dice, "tier", &["front", "back"])]}),
        5..=7 => json!({"matchExpressions": [expression(dice, "app", &APPS)]}),
        8 => json!({"matchLabels": {"app": dice.pick(&APPS), "tier": "front"}}),
        _ => json!({"matchLabels": {"app": dice.pick(&APPS)}}),
    };
    if dice.chance(25) {
        rule[dice.pick(label_keys)] = json!(["revision"]);
    }
}

pub fn pod_terms(dice: &mut Dice, has_fillers: bool) -> Value {
    let term = |dice: &mut Dice| {
        let mut term = json!({"topologyKey": dice.pick(&[HOSTNAME, HOSTNAME, ZONE, "rack"])});
        select_pods(dice, &mut term, &["matchLabelKeys", "mismatchLabelKeys"]);
        if dice.chance(20) {
            term["namespaces"] = dice.some(2, |dice| dice.pick(&["red", "blue"])).into();
        }
        match dice.below(12) {
            0 if !has_fillers => term["namespaceSelector"] = json!({}),
            1 | 2 => term["namespaceSelector"] = json!({"matchLabels": {"team": dice.pick(&["one", "two", "none"])}}),
            _ => {}
        }
        term
    };
    json!({REQUIRED: dice.some(2, term)})
}

fn spread(dice: &mut Dice, key: &str) -> Value {
    let is_hard = dice.chance(90);
    let when = if is_hard { "DoNotSchedule" } else { "ScheduleAnyway" };
    let mut constraint = json!({"topologyKey": key, "maxSkew": dice.pick(&[1, 1, 2]), "whenUnsatisfiable": when});
    select_pods(dice, &mut constraint, &["matchLabelKeys"]);
    if is_hard && dice.chance(30) {
        constraint["minDomains"] = dice.pick(&[2, 3, 4, 20]).into();
    }
    for policy in ["nodeAffinityPolicy", "nodeTaintsPolicy"] {
        if dice.chance(50) {
            constraint[policy] = dice.pick(&["Honor", "Ignore"]).into();
        }
    }
    constraint
}

pub fn add_host_ports(dice: &mut Dice, spec: &mut Value) {
    if !dice.chance(30) {
        return;
    }
    let number = dice.pick(&[80, 80, 443]);
    let mut port = json!({"containerPort": number, "protocol": dice.pick(&["TCP", "TCP", "TCP", "UDP", "SCTP"])});
    if dice.chance(15) {
        spec["hostNetwork"] = true.into();
    } else {
        port["hostPort"] = number.into();
        port["hostIP"] = dice.pick(&["", "", "0.0.0.0", "192.0.2.1", "192.0.2.2", "::"]).into();
    }
    let list = if spec["initContainers"][0].is_object() && dice.chance(50) { "initContainers" } else { "containers" };
    spec[list][0]["ports"] = json!([port]);
}
