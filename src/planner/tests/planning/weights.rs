use ebbtide_model::snapshot::{Answer, GroupView};
use ebbtide_model::{Listing, Machine, MachineState};
use ebbtide_planner::{Input, Memory, Plan, Purpose};

use crate::case::{Case, NOW, audited_plan};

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
    let view = GroupView::listed(listing);
    snapshot.groups.insert(config.groups().next().unwrap().0, view);
    let added = |max_nodes| {
        let mut config = config.clone();
        config.pools[0].max_nodes = max_nodes;
        audited_plan(&config, &snapshot, Purpose::Preview).pools[0].add[0].count
    };
    assert_eq!((added(50), added(21)), (5, 3));
}

#[test]
fn mixed_weights_leave_room_for_the_heaviest_machines_that_the_provider_may_choose() {
    // Machines are ordered as 2 each, and may come as 5.
    let added = |max_nodes: u32, groups: u32, unfilled: u32| {
        let case = Case::new().pool(&format!("limits_in: weight, max_nodes: {max_nodes}")).waiting(20, "web", "3", "");
        let (config, mut snapshot) = if groups == 2 { case.another_group("name: a, price: 9") } else { case }.read();
        let listing = Listing { target: Some(unfilled), weight: Some(2), max_weight: Some(5), ..Listing::default() };
        snapshot.groups = config.groups().map(|(key, ..)| (key, GroupView::listed(listing.clone()))).collect();
        bought(&audited_plan(&config, &snapshot, Purpose::Preview))
    };
    // Only the last machine of an order can overshoot: 2 can become 5, and 4 can become 3 + 5.
    assert_eq!([4, 5, 7, 8, 20].map(|max_nodes| added(max_nodes, 1, 0)), [0, 1, 1, 2, 8]);
    assert_eq!([added(20, 1, 3), added(20, 2, 0), added(20, 2, 2)], [5, 8, 2]);
}

/// A pool of at most 20, with more pods waiting than it can hold. The provider weighs every machine as 4.
/// `g` is empty, and the nodes are of the group `a`, which is not in the config if it has no view.
fn beside(a: Option<GroupView>, nodes: usize, memory: &mut Memory) -> Plan {
    let case = Case::new().pool("limits_in: weight, max_nodes: 20").waiting(9, "web", "3", "");
    let case = (0..nodes).fold(case, |case, at| case.permanent(&format!("n{at}"), 1));
    let (config, mut snapshot) = if a.is_some() { case.another_group("name: a, price: 9") } else { case }.read();
    snapshot.groups = config.groups().map(|(key, ..)| key).zip([listed(0)].into_iter().chain(a)).collect();
    let (now, purpose) = (NOW.parse().unwrap(), Purpose::Preview);
    let input = Input { config: &config, snapshot: &snapshot, memory, brakes: &[], purpose, now, seed: 0 };
    let outcome = ebbtide_planner::plan(input);
    assert_eq!(ebbtide_planner::audit::violations(input, &outcome.plan), [""; 0]);
    // Only what is stored outlives a restart.
    memory.timers = outcome.memory.timers;
    outcome.plan
}

fn listed(nodes: usize) -> GroupView {
    let machine = |at| {
        let name = format!("n{at}");
        Machine {
            id: name.as_str().into(),
            node_ref: Some(name.into()),
            state: MachineState::Running,
            ..Machine::default()
        }
    };
    GroupView::listed(Listing { machines: (0..nodes).map(machine).collect(), weight: Some(4), ..Listing::default() })
}

fn never_listed(ordered: u32) -> GroupView {
    GroupView { ordered, ..GroupView::of(Answer::Failed { error: "down".into(), last: None }) }
}

fn bought(plan: &Plan) -> u32 {
    plan.pools[0].add.iter().map(|add| add.count).sum()
}

#[test]
fn a_node_keeps_its_weight_while_its_group_is_unlisted_or_not_found() {
    let mut memory = Memory::default();
    for a in [Some(listed(4)), Some(never_listed(0)), None, None] {
        assert_eq!(bought(&beside(a, 4, &mut memory)), 1);
    }
    assert_eq!(bought(&beside(None, 3, &mut memory)), 2);
    assert_eq!(memory.timers["p"].weights.len(), 3);
}

#[test]
fn nothing_is_bought_while_a_group_may_have_machines_of_unknown_weight() {
    let plan = |ordered, nodes| beside(Some(never_listed(ordered)), nodes, &mut Memory::default());
    assert_eq!([plan(0, 4), plan(1, 0), plan(0, 0)].each_ref().map(bought), [0, 0, 5]);
    let waiting = plan(0, 4).unplaced.remove(0);
    assert!(waiting.reason.to_string() == "brake" && waiting.detail.contains("what the pool weighs"), "{waiting:?}");
}
