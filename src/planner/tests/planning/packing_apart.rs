//! Pods with inter-pod constraints get as cheap a mix of machines as plain pods do.

use ebbtide_model::keys;
use ebbtide_planner::Plan;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::group;
use crate::case::{Case, REQUIRED, one_a_host, spread_over};

/// Each in three zones. Returns the cores and the price of each type too.
fn with_types(count: usize, rng: &mut ChaCha8Rng) -> (Case, Vec<(u32, f64)>) {
    let mut case = Case::new().pool("max_nodes: 1000");
    case.config["pools"][0]["groups"] = serde_json::json!([]);
    let mut types = Vec::new();
    for at in 0..count {
        let cores = [2, 4, 6, 8, 12, 16, 24, 32][at % 8];
        let price = f64::from(cores) * f64::from(rng.random_range(35..55)) / 1000.0;
        for zone in ["a", "b", "c"] {
            let node = format!("allocatable: {{cpu: '{cores}', memory: {}Gi}}, {}", 4 * cores, super::zone(zone));
            case = case.another_group(&format!("name: t{at}{zone}, price: {price}, node: {{{node}}}"));
        }
        types.push((cores, price));
    }
    (case.daemon_set("agent", "200m", ""), types)
}

fn paid(plan: &Plan) -> f64 {
    assert!(plan.unplaced.is_empty(), "{:?}", plan.unplaced[0]);
    let price = |group| plan.pools[0].groups.iter().find(|it| it.name == group).unwrap().price.unwrap();
    plan.pools[0].add.iter().map(|add| price(add.group.clone()) * f64::from(add.count)).sum()
}

#[test]
fn pods_that_keep_apart_cost_no_more_than_on_the_best_single_type() {
    const REPLICAS: u32 = 18;
    type Rule = fn(usize, &str) -> String;
    let rules: [Rule; 3] = [
        |_, app| one_a_host(app),
        |at, _| format!("containers: [{{ports: [{{containerPort: 80, hostPort: {}}}]}}]", 8000 + at),
        |_, app| format!("{}, {}", one_a_host(app), spread_over(app, &[keys::ZONE])),
    ];
    for (seed, rule) in (0..6).zip(rules.iter().cycle()) {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let ((mut case, types), apps, millicores) =
            (with_types(16, rng), rng.random_range(4..12), 100 * rng.random_range(3..12));
        for at in 0..apps {
            let app = format!("app{at}");
            case = case.waiting(REPLICAS as usize, &app, &format!("{millicores}m"), &rule(at as usize, &app));
        }
        let alone = |&(cores, price): &(u32, f64)| {
            let each = ((1000 * cores - 200) / millicores).min(apps);
            3.0 * f64::from((apps * REPLICAS / 3).div_ceil(each)) * price
        };
        let (paid, best) = (paid(&case.plan()), types.iter().map(alone).fold(f64::MAX, f64::min));
        assert!(paid <= 1.02 * best, "seed {seed}: {paid} against {best}");
    }
}

#[test]
fn pods_that_spread_over_zones_get_each_zone_once_they_need_several_machines() {
    let (case, _) = with_types(2, &mut ChaCha8Rng::seed_from_u64(0));
    let plan = case.waiting(9, "web", "1", &spread_over("web", &[keys::ZONE])).plan();
    let mut zones: Vec<char> = plan.pools[0].add.iter().filter_map(|add| add.group.chars().last()).collect();
    zones.sort_unstable();
    assert_eq!((zones, plan.unplaced.len()), (vec!['a', 'b', 'c'], 0));
}

#[test]
fn pods_of_different_workloads_that_share_a_port_get_a_small_machine_each() {
    let port = "containers: [{ports: [{containerPort: 80, hostPort: 80}]}]";
    let case = Case::new().another_group(&group("small", 1, "price: 0.4"));
    assert_eq!(case.waiting(2, "web", "1", port).waiting(2, "api", "1", port).outcome(), "add 4 small");
}

#[test]
fn a_machine_is_sized_for_a_pod_and_for_those_that_must_join_it() {
    let term = "topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}";
    let near_web = format!("affinity: {{podAffinity: {{{REQUIRED}: [{{{term}}}]}}}}");
    let case = Case::new().another_group(&group("small", 1, "price: 0.2"));
    assert_eq!(case.waiting(1, "web", "1", "").waiting(2, "cache", "1", &near_web).outcome(), "add 1 g");
}

#[test]
fn a_machine_is_not_bought_for_more_disks_than_it_can_attach() {
    let case = Case::new().group("node: {volume_limits: {csi: 2}}");
    let mut case =
        case.another_group("name: small, price: 0.6, node: {allocatable: {cpu: '2'}, volume_limits: {csi: 2}}");
    for name in ["a", "b", "c", "d"] {
        case = case.bound_claim(name, &format!("csi: {{driver: csi, volumeHandle: {name}}}"));
        case = case.waiting(1, name, "1", &crate::case::uses_claim(name));
    }
    assert_eq!(case.outcome(), "add 2 small");
}

#[test]
fn pods_spread_over_the_zones_although_one_dear_machine_could_hold_them_all() {
    let huge =
        format!("name: huge, price: 99, node: {{allocatable: {{cpu: '99', memory: 99Gi}}, {}}}", super::zone("a"));
    let case = with_types(2, &mut ChaCha8Rng::seed_from_u64(0)).0.another_group(&huge);
    let plan = case.waiting(9, "web", "1", &spread_over("web", &[keys::ZONE])).plan();
    let zones: Vec<char> = plan.pools[0].add.iter().filter_map(|add| add.group.chars().last()).collect();
    assert!(['a', 'b', 'c'].iter().all(|zone| zones.contains(zone)), "{zones:?}");
}
