use std::sync::Arc;

use ebbtide::model::{Listing, Machine, MachineState};
use ebbtide::planner::Purpose;
use ebbtide::snapshot::{Answer, GroupView};

use crate::decisions::case::{Case, audited_plan};

fn weighted(limits: &str) -> Case {
    Case::new().pool(&format!("limits_in: weight, {limits}")).group("weight: 4")
}

fn idle(case: Case, nodes: usize) -> Case {
    (0..nodes).fold(case, |case, at| case.node(&format!("n{at}")))
}

#[test]
fn growth_is_limited_by_weight() {
    let added = |limits: &str| {
        weighted(limits).waiting(9, "web", "3", "").plan().pools[0].add.iter().map(|it| it.count).sum::<u32>()
    };
    assert_eq!(["max_nodes: 15", "max_nodes: 3", "max_add: 9", "max_add: 1", "max_add: 0"].map(added), [3, 0, 2, 1, 0]);
    assert_eq!(weighted("min_nodes: 9").outcome(), "add 3 g");
    assert_eq!(Case::new().pool("min_nodes: 9").group("weight: 4").outcome(), "add 9 g");
}

#[test]
fn shrinking_is_limited_by_weight() {
    let removed = |limits: &str| idle(weighted(limits), 6).plan().pools[0].remove.len();
    let limits = ["min_nodes: 17", "max_remove: 11", "max_remove: 50%", "max_remove: 1", "max_remove: 0"];
    assert_eq!(limits.map(removed), [1, 2, 3, 1, 0]);
}

#[test]
fn the_providers_weights_come_before_the_configs() {
    let (config, mut snapshot) = weighted("min_nodes: 21").node("n").read();
    let machine = |id: &str, weight| Machine { id: id.into(), weight: Some(weight), ..Machine::default() };
    let joined = Machine { node_ref: Some("n".into()), state: MachineState::Running, ..machine("a", 8) };
    let machines = vec![joined, machine("b", 5)];
    // One more is on order, so 8 + 5 + 2 is there. The booting one is planned on as the least that it could be.
    let listing = Listing { machines, target: Some(3), weight: Some(2), ..Listing::default() };
    let view = GroupView { answer: Answer::Listed(Arc::new(listing)), ordered: 0, failed_lately: false };
    snapshot.groups.insert(config.groups().next().unwrap().0, view);
    let added = |max_nodes| {
        let mut config = config.clone();
        config.pools[0].max_nodes = max_nodes;
        audited_plan(&config, &snapshot, Purpose::Preview).pools[0].add[0].count
    };
    assert_eq!((added(50), added(21)), (5, 3));
}
