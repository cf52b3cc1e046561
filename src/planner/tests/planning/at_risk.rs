//! A provider's advice that a machine is at risk starts an ordinary replacement, and lifts no protection.

use ebbtide_model::snapshot::GroupView;
use ebbtide_model::{Listing, Machine, MachineState, Name};
use ebbtide_planner::{KeepReason, PoolPlan, Purpose, RemoveReason};

use crate::case::{Case, audited_plan};

fn with_all_at_risk(case: &Case) -> PoolPlan {
    let (config, mut snapshot) = case.read();
    let machine = |name: &Name| Machine { id: name.clone(), node_ref: Some(name.clone()), ..Machine::default() };
    let machines = snapshot.cluster.nodes.keys().map(|name| Machine {
        state: MachineState::Running,
        at_risk: true,
        ..machine(name)
    });
    let listing = Listing { machines: machines.collect(), ..Listing::default() };
    snapshot.groups.insert(config.groups().next().unwrap().0, GroupView::listed(listing));
    audited_plan(&config, &snapshot, Purpose::Preview).pools.remove(0)
}

#[test]
fn the_nodes_go_at_the_pace_of_max_remove_once_their_replacements_are_ready() {
    let case =
        Case::new().pool("max_remove: 1").node("a").running("web-0", "3", "a").node("b").running("api-0", "3", "b");
    let plan = with_all_at_risk(&case);
    let removals = Vec::from_iter(plan.remove.iter().map(|removal| (removal.reason, removal.waits_for_replacement)));
    assert_eq!((removals, plan.add[0].count), (vec![(RemoveReason::AtRisk, true)], 1));
}

#[test]
fn a_pin_keeps_the_node() {
    let case = Case::new().node("a").running("web-0", "3", "a").annotated("karpenter.sh/do-not-disrupt", "true");
    let plan = with_all_at_risk(&case);
    assert_eq!((plan.keep[0].reason, plan.add.len()), (KeepReason::PodPinned, 0));
}
