//! Replacing nodes at the limits.

use ebbtide_model::snapshot::GroupView;
use ebbtide_model::{Brake, BrakeKind, FailureClass, Listing, Machine, MachineState};
use ebbtide_planner::{Input, KeepReason, Memory, Purpose};

use super::remembering::Passes;
use crate::case::{Case, NOW, audited_plan};

/// Two nodes that are too old, and whose pods would fit on one.
fn too_old(pool: &str) -> Case {
    let case = Case::new().pool("max_uptime: 1h, min_nodes: 2").pool(pool);
    case.node("a").node("b").running("web-1", "1", "a").running("web-2", "1", "b")
}

#[test]
fn a_node_drains_first_only_where_no_successor_fits_under_the_limit() {
    for (pool, outcome, waits) in [
        ("max_nodes: 3", "add 1 g; remove a", true),
        ("max_nodes: 2", "remove a", false),
        ("max_nodes: 12, limits_in: weight, min_nodes: 8, groups: [{weight: 4}]", "add 1 g; remove a", true),
        ("max_nodes: 11, limits_in: weight, min_nodes: 8, groups: [{weight: 4}]", "remove a", false),
    ] {
        let case = too_old(pool);
        assert_eq!(case.outcome(), outcome, "{pool}");
        assert_eq!(case.plan().pools[0].remove[0].waits_for_replacement, waits, "{pool}");
    }
}

#[test]
fn no_node_drains_first_where_its_removal_would_make_no_room() {
    for pool in [
        "max_nodes: 9, groups: [{max_nodes: 1}]",
        "max_nodes: 2, groups: [{max_nodes: 1}]",
        "max_nodes: 7, limits_in: weight, min_nodes: 5, groups: [{weight: 4}]",
    ] {
        let plan = too_old(pool).plan();
        assert!(plan.pools[0].remove.is_empty(), "{pool}");
        assert!(plan.migrations[0].detail.contains("no successor"), "{pool}: {:?}", plan.migrations);
    }
    assert_eq!(too_old("max_nodes: 9, groups: [{max_nodes: 2}]").outcome(), "remove a");
}

#[test]
fn no_group_is_taken_below_its_providers_minimum() {
    let (config, mut snapshot) = too_old("max_nodes: 2").read();
    let machine = |name: &str| Machine { id: name.into(), node_ref: Some(name.into()), ..Machine::default() };
    let listing = Listing { machines: ["a", "b"].map(machine).into(), min: 2, ..Listing::default() };
    snapshot.groups.insert(config.groups().next().unwrap().0, GroupView::listed(listing));
    let plan = audited_plan(&config, &snapshot, Purpose::Preview);
    assert_eq!(Vec::from_iter(plan.pools[0].keep.iter().map(|keep| keep.reason)), [KeepReason::MinNodes; 2]);
}

#[test]
fn a_group_that_can_neither_grow_nor_shrink_has_its_provider_replace_each_drained_node() {
    let elastic = too_old("max_nodes: 9").another_group("name: other, price: 9");
    for (case, max, waits) in
        [(too_old("max_nodes: 9"), Some(2), false), (too_old("max_nodes: 2"), None, false), (elastic, Some(2), true)]
    {
        let (config, mut snapshot) = case.read();
        let machine = |name: &str| Machine { id: name.into(), node_ref: Some(name.into()), ..Machine::default() };
        let machines = ["a", "b"].map(machine).into();
        let listing = Listing { machines, target: Some(2), min: 2, max, ..Listing::default() };
        snapshot.groups.insert(config.groups().next().unwrap().0, GroupView::listed(listing));
        let pool = audited_plan(&config, &snapshot, Purpose::Preview).pools.remove(0);
        let removed = Vec::from_iter(pool.remove.iter().map(|it| (it.node.as_str(), it.waits_for_replacement)));
        assert_eq!((removed, pool.add.len()), (vec![("a", waits)], usize::from(waits)), "{:?}", pool.keep);
    }
}

#[test]
fn a_failed_machine_that_its_provider_would_replace_waits_out_the_back_off() {
    let (config, mut snapshot) = Case::new().read();
    let state = MachineState::Failed { class: FailureClass::Other, message: "no image".into() };
    let machines = vec![Machine { id: "m".into(), state, ..Machine::default() }];
    let back_off = [Brake::on_pool(BrakeKind::BackOff, &"p".into(), "m failed")];
    let mut destroyed = |min, brakes: &[Brake]| {
        let listing = Listing { machines: machines.clone(), target: Some(1), min, ..Listing::default() };
        snapshot.groups.insert(config.groups().next().unwrap().0, GroupView::listed(listing));
        let (memory, now, purpose) = (&Memory::default(), NOW.parse().unwrap(), Purpose::Preview);
        let input = Input { config: &config, snapshot: &snapshot, memory, brakes, purpose, now, seed: 0 };
        ebbtide_planner::plan(input).plan.pools[0].destroy.len()
    };
    assert_eq!([destroyed(0, &back_off), destroyed(1, &back_off), destroyed(1, &[])], [1, 0, 1]);
}

#[test]
fn a_node_that_joins_within_the_second_of_its_order_is_the_successor() {
    let (case, mut passes) = (too_old("max_nodes: 9"), Passes::default());
    assert_eq!(passes.added(300, &case), 1);
    let joined = case.node("new").and(&format!("metadata: {{creationTimestamp: '{NOW}'}}"));
    let pool = passes.at(900, &joined).pools.remove(0);
    assert_eq!((pool.add.len(), pool.remove[0].waits_for_replacement), (0, false));
}
