//! The safety checks before an eviction and before a machine is destroyed. They read from the API server, since the
//! watch cache may lag.

use std::collections::BTreeSet;

use ebbtide_model::config::{Config, Pool};
use ebbtide_model::{Name, Node, Pod, Time};
use ebbtide_planner::{RemoveReason, pins, pins_of_the_dead};

use crate::state::Drain;

/// A node and its pods, read directly from the API server.
pub(crate) struct Inspection {
    pub node: Option<Node>,
    pub pods: Vec<Pod>,
}

pub(super) struct Rules<'a> {
    pub config: &'a Config,
    pub pool: &'a Pool,
    pub drain: &'a Drain,
    pub now: Time,
}

impl Inspection {
    /// The reason to cancel the drain, if any. `known` holds the UIDs of the pods that the node had when it was chosen.
    pub(super) fn against_draining(&self, rules: &Rules<'_>, known: &BTreeSet<Name>) -> Option<String> {
        let Some(node) = &self.node else { return Some("its Node is gone".into()) };
        self.against_node(node, rules).or_else(|| {
            let is_going_anyway = matches!(rules.drain.reason, RemoveReason::Dead | RemoveReason::Interrupted);
            let needs_home =
                |pod: &&Pod| pod.must_leave() && !pod.terminating && !rules.config.pods.is_filler(&pod.spec);
            let arrived = self.pods.iter().filter(needs_home).find(|pod| !known.contains(&pod.uid));
            arrived.filter(|_| !is_going_anyway).map(|pod| format!("{} arrived after the node was chosen", pod.key()))
        })
    }

    /// The reason not to destroy the machine, if any. With `is_forced`, pods that are already terminating are ignored.
    pub(super) fn against_destroying(&self, rules: &Rules<'_>, is_forced: bool) -> Option<String> {
        self.node.as_ref().and_then(|node| self.against_node(node, rules)).or_else(|| {
            let left = self.pods.iter().find(|pod| pod.must_leave() && !(is_forced && pod.terminating));
            left.filter(|_| rules.drain.reason != RemoveReason::Dead && !rules.drain.forced)
                .map(|pod| format!("{} is on it", pod.key()))
        })
    }

    fn against_node(&self, node: &Node, rules: &Rules<'_>) -> Option<String> {
        let drain = rules.drain;
        let why = if node.uid != drain.node.uid {
            "it has registered again"
        } else if node.is_always_permanent() {
            "it is now a permanent node"
        } else if node.taint(&drain.taint).is_none() {
            "someone took its taint off"
        } else if drain.reason == RemoveReason::Dead && node.ready {
            "it is Ready again"
        } else if drain.reason.is_forced() {
            // Skip pins: an interrupted machine goes regardless, and `nodes destroy` checks pins itself.
            return None;
        } else if drain.reason == RemoveReason::Dead {
            return pins_of_the_dead(rules.config, rules.pool, node, &self.pods, rules.now);
        } else {
            return pins(rules.config, rules.pool, node, &self.pods, rules.now);
        };
        Some(why.into())
    }
}
