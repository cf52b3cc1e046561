//! Groups that buy from a provider's catalogue.

use std::sync::Arc;

use ebbtide_model::snapshot::GroupView;
use ebbtide_model::{
    Catalogue, CatalogueEntry, Labels, Listing, Machine, MachineState, NodeTemplate, Resources, keys, offering_of,
};
use ebbtide_planner::{Plan, Purpose, RemoveReason};

use crate::case::{Case, audited_plan};

/// Name, architecture, cores and price.
const TYPES: [(&str, &str, i64, Option<f64>); 6] = [
    ("small", "amd64", 2, Some(1.0)),
    ("large", "amd64", 8, Some(3.0)),
    ("large2", "amd64", 8, Some(3.2)),
    ("dear", "amd64", 8, Some(6.0)),
    ("arm", "arm64", 8, Some(2.0)),
    ("unpriced", "amd64", 64, Some(0.0)),
];

fn catalogue() -> Catalogue {
    let mut entries = Vec::new();
    for (name, arch, cores, price) in TYPES {
        for (zone, capacity_type, share) in [("a", "on-demand", 1.0), ("b", "on-demand", 1.0), ("a", "spot", 0.25)] {
            let keys = [keys::INSTANCE_TYPE, keys::ARCH, keys::ZONE, keys::CAPACITY_TYPE];
            let labels: Labels = keys.into_iter().zip([name, arch, zone, capacity_type]).collect();
            let allocatable = Resources::new(1000 * cores, cores << 32, 110);
            let template = NodeTemplate { allocatable, labels, ..NodeTemplate::default() };
            entries.extend(CatalogueEntry::new(template, price.map(|price| price * share)));
        }
    }
    Catalogue::new(entries, Vec::new())
}

fn requiring(requirements: &str) -> Case {
    Case::new().group(&format!("price: null, node: null, requirements: [{requirements}]"))
}

impl Case {
    fn node_of_type(self, name: &str, instance_type: &str, cpu: &str) -> Self {
        let labels = format!("{}: {instance_type}, {}: a, {}: amd64", keys::INSTANCE_TYPE, keys::ZONE, keys::ARCH);
        let allocatable = format!("cpu: '{cpu}', memory: 32Gi, pods: '110'");
        self.node(name).and(&format!("metadata: {{labels: {{{labels}}}}}, status: {{allocatable: {{{allocatable}}}}}"))
    }

    /// With a provider that lists each node's machine.
    fn plan_with(&self, change: impl FnOnce(&mut GroupView, &mut Vec<Machine>)) -> Plan {
        let (config, mut snapshot) = self.read();
        let machines = snapshot.cluster.nodes.values().map(|node| Machine {
            id: node.name.clone(),
            node_ref: Some(node.name.clone()),
            state: MachineState::Running,
            offering: offering_of(&node.labels),
            ..Machine::default()
        });
        let (mut view, mut machines) = (GroupView::listed(Listing::default()), machines.collect());
        change(&mut view, &mut machines);
        let listing = Listing { machines, catalogue: Some(Arc::new(catalogue())), ..Listing::default() };
        let view = GroupView { answer: GroupView::listed(listing).answer, ..view };
        snapshot.groups.insert(config.groups().next().unwrap().0, view);
        audited_plan(&config, &snapshot, Purpose::Preview)
    }

    fn bought(&self) -> String {
        bought(&self.plan_with(|_, _| {}))
    }
}

fn bought(plan: &Plan) -> String {
    let names =
        |add: &ebbtide_planner::Addition| add.offerings.iter().map(|it| it.as_str()).collect::<Vec<_>>().join("|");
    plan.pools[0].add.iter().map(|add| format!("{} {}", add.count, names(add))).collect::<Vec<_>>().join(", ")
}

#[test]
fn arm_and_spot_machines_are_bought_only_if_the_requirements_say_so() {
    for (requirements, expected) in [
        ("", "1 large/a/on-demand"),
        ("kubernetes.io/arch", "1 arm/a/on-demand"),
        ("node.kubernetes.io/instance-type=arm", "1 arm/a/on-demand"),
        ("'topology.kubernetes.io/zone=b', 'node.kubernetes.io/instance-type notin (large)'", "1 large2/b/on-demand"),
    ] {
        assert_eq!(requiring(requirements).waiting(8, "web", "1", "").bought(), expected, "{requirements}");
    }
}

#[test]
fn a_pod_gets_the_offering_that_it_selects() {
    let selector = "nodeSelector: {node.kubernetes.io/instance-type: dear, topology.kubernetes.io/zone: b}";
    assert_eq!(requiring("").waiting(1, "web", "1", selector).bought(), "1 dear/b/on-demand");
}

#[test]
fn an_offering_with_no_price_is_never_bought() {
    let plan = requiring("").waiting(1, "web", "32", "").plan_with(|_, _| {});
    assert_eq!((bought(&plan), plan.unplaced[0].reason.to_string()), (String::new(), "too-big".into()));
    let plan = requiring("node.kubernetes.io/instance-type=unpriced").waiting(1, "web", "1", "").plan_with(|_, _| {});
    assert!(plan.pools[0].add.is_empty() && plan.unplaced[0].detail.contains("no offering with a price"), "{plan:?}");
}

#[test]
fn a_spot_order_names_the_types_that_hold_its_pods_for_about_the_same_price() {
    let case = requiring("karpenter.sh/capacity-type=spot");
    assert_eq!(case.clone().waiting(8, "web", "1", "").bought(), "1 large/a/spot|large2/a/spot");
    let choosy = "nodeSelector: {node.kubernetes.io/instance-type: large}";
    assert_eq!(case.waiting(8, "web", "1", choosy).bought(), "1 large/a/spot");
}

#[test]
fn only_the_offering_that_is_sold_out_is_passed_over() {
    let plan = requiring("")
        .waiting(8, "web", "1", "")
        .plan_with(|view, _| view.sold_out = ["large/a/on-demand".into()].into());
    assert_eq!(bought(&plan), "1 large/b/on-demand");
}

#[test]
fn a_machine_on_order_has_the_room_of_its_offering() {
    let launching = |name: &'static str| {
        let case = requiring("").waiting(4, "web", "1", "");
        bought(&case.plan_with(|view, _| (view.ordered, view.launching) = (1, [(name.into(), 1)].into())))
    };
    assert_eq!(launching("large/a/on-demand"), "");
    assert_eq!(launching("small/a/on-demand"), "1 small/b/on-demand");
}

#[test]
fn a_real_node_corrects_the_allocatable_of_its_type_in_every_zone() {
    let case = requiring("").node_of_type("n", "large", "7").running("db-0", "7", "n").waiting(1, "web", "7500m", "");
    assert_eq!(case.bought(), "1 large2/b/on-demand");
}

#[test]
fn a_node_is_priced_by_its_offering_and_replaced_by_a_cheaper_one() {
    let case = requiring("").evicting_lone_replicas().node_of_type("n", "dear", "8").running("web-0", "1", "n");
    let plan = case.plan_with(|_, _| {});
    assert_eq!((plan.pools[0].price, plan.pools[0].remove[0].reason), (Some(6.0), RemoveReason::Replaced));
    assert!(bought(&plan).starts_with("1 small/"), "{plan:?}");
}

#[test]
fn with_no_provider_the_kinds_of_the_live_nodes_are_the_catalogue() {
    let case = requiring("").node_of_type("n", "large", "8").running("db-0", "8", "n").waiting(2, "web", "5", "");
    assert_eq!(bought(&case.plan()), "2 large/a/on-demand");
    assert_eq!(requiring("").waiting(1, "web", "1", "").outcome(), "unplaced web-0 no-group-fits");
}

#[test]
fn drifted_nodes_are_replaced_at_the_pace_of_a_migration() {
    let mut case = requiring("").evicting_lone_replicas();
    for node in ["m", "n"] {
        case = case.node_of_type(node, "large", "8").running(&format!("{node}-0"), "8", node);
    }
    let drifted = |case: &Case| case.plan_with(|_, machines| machines.iter_mut().for_each(|it| it.drifted = true));
    let plan = drifted(&case);
    let removals: Vec<_> = plan.pools[0].remove.iter().map(|it| (it.reason, it.waits_for_replacement)).collect();
    assert_eq!((bought(&plan), removals), ("1 large/a/on-demand".into(), vec![(RemoveReason::Drifted, true)]));
    assert_eq!((&*plan.migrations[0].name, plan.migrations[0].left), ("image_drift", 2));

    let plan = drifted(&case.pool("disruption_budgets: [{nodes: 0, reasons: [drifted]}]"));
    assert_eq!((bought(&plan), plan.pools[0].remove.len()), (String::new(), 0));
}

#[test]
fn a_pool_may_have_a_catalogue_and_a_group_of_one_kind() {
    let case = requiring("").another_group("name: own, price: 0.1, max_nodes: 1").waiting(12, "web", "1", "");
    assert_eq!(bought(&case.plan_with(|_, _| {})), "1 large/a/on-demand, 1 ");
}

#[test]
fn a_budget_that_stops_drift_lets_an_empty_drifted_node_go() {
    let case =
        requiring("").pool("disruption_budgets: [{nodes: 0, reasons: [drifted]}]").node_of_type("n", "large", "8");
    let plan = case.plan_with(|_, machines| machines[0].drifted = true);
    let removed: Vec<_> = plan.pools[0].remove.iter().map(|it| it.reason).collect();
    assert_eq!((bought(&plan), removed), (String::new(), vec![RemoveReason::Underused]));
}

#[test]
fn a_node_that_joined_while_the_daemon_was_down_still_gets_its_offerings_labels() {
    let case = requiring("").node_of_type("n", "large", "8").running("web-0", "8", "n");
    let plan = case.plan_with(|_, _| {});
    let added = plan.pools[0]
        .steps
        .adjustments
        .iter()
        .flat_map(|it| &it.edit.labels)
        .find(|(key, _)| *key == keys::CAPACITY_TYPE);
    assert_eq!(added.and_then(|(_, value)| value.as_deref()), Some(keys::ON_DEMAND));
}

#[test]
fn pods_that_spread_over_zones_get_each_zone_of_a_catalogue() {
    let spread = crate::case::spread_over("web", &[keys::ZONE]);
    assert_eq!(requiring("").waiting(4, "web", "1", &spread).bought(), "1 small/a/on-demand, 1 small/b/on-demand");
}
