//! What `savings` finds, and that the change it names for a blocker saves what it says.

use std::collections::BTreeSet;

use ebbtide_planner::savings::BlockerKind::{self, *};
use strum::VariantArray;

use super::group;
use crate::case::{Case, one_a_host, rather_apart, spread_over};

const SAFE: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// The permanent node has room for every pod, so that with no blocker nothing is paid.
fn base() -> Case {
    Case::new().permanent("home", 16).running("web-0", "100m", "home").running("web-1", "100m", "home")
}

/// With one more pod of `web`, on a node of its own.
fn with_pod(patch: &str) -> Case {
    base().node("n1").running("web-2", "1", "n1").and(patch)
}

/// Three nodes, each with a small pod of this spec.
fn apart(spec: &str) -> Case {
    let add = |case: Case, node: &str| {
        case.node(node).running(&format!("api-{node}"), "500m", node).and(&format!("spec: {{{spec}}}"))
    };
    ["n1", "n2", "n3"].into_iter().fold(Case::new(), add)
}

/// A cluster with the blocker, its subject, and the same cluster after a user has made the change.
fn before_and_after(kind: BlockerKind) -> (Case, &'static str, Case) {
    let (web, plain) = ("ReplicaSet apps/web", with_pod(""));
    let pool = |patch: &str| (apart("").pool(patch), "Pool p", apart(""));
    let made_safe = |case: Case, subject| (case.clone(), subject, case.annotated(SAFE, "true"));
    match kind {
        Budget => (plain.clone().budget("web", 0), "PodDisruptionBudget apps/web", plain.budget("web", 1)),
        PodPinned => (plain.clone().annotated(SAFE, "false"), web, plain),
        PodFinishing => made_safe(
            with_pod("metadata: {ownerReferences: [{kind: Job}]}, spec: {restartPolicy: Never}"),
            "Job apps/web",
        ),
        BarePod => made_safe(with_pod("metadata: {ownerReferences: null}"), "Pod apps/web-2"),
        LocalStorage => {
            let case = with_pod("spec: {volumes: [{name: cache, emptyDir: {}}]}");
            (case.clone(), web, case.annotated(&format!("{SAFE}-local-volumes"), "cache"))
        }
        ToleratesDrain => (
            with_pod("spec: {tolerations: [{operator: Exists}]}"),
            web,
            with_pod("spec: {tolerations: [{key: a, operator: Exists}]}"),
        ),
        NotModelled => {
            let case = with_pod("spec: {schedulerName: other}");
            (case.clone(), web, case.config("pods: {schedulers: [other]}"))
        }
        LoneReplica => {
            let case = with_pod("metadata: {ownerReferences: [{kind: StatefulSet, name: db}]}");
            (case.clone(), "StatefulSet apps/db", case.annotated("ebbtide.dev/lone-replica", "evict"))
        }
        LastReplica => {
            let case = base().node("n1").running("api-0", "1", "n1").running("api-1", "1", "home");
            (case.clone().and("status: {conditions: null}"), "ReplicaSet apps/api", case)
        }
        Gang => {
            let group = "apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {namespace: apps, name: g}, spec: {minMember: 2}";
            let member = "metadata: {labels: {scheduling.x-k8s.io/pod-group: g}}";
            (
                with_pod(member).running("web-3", "1", "n1").and(member).object(group),
                web,
                plain.running("web-3", "1", "n1"),
            )
        }
        Spread => {
            let rule =
                spread_over("api", &["kubernetes.io/hostname"]).replace("\"maxSkew\"", "\"minDomains\":3,\"maxSkew\"");
            (apart(&rule), "ReplicaSet apps/api", apart(""))
        }
        AntiAffinity => (apart(&one_a_host("api")), "ReplicaSet apps/api", apart("")),
        KeptApart => (apart(&rather_apart("api", "kubernetes.io/hostname")), "ReplicaSet apps/api", apart("")),
        HostPort => (apart("containers: [{ports: [{hostPort: 80}]}]"), "ReplicaSet apps/api", apart("")),
        NodeSelector => (with_pod("spec: {nodeSelector: {ebbtide.dev/group: g}}"), web, plain),
        NodePinned => {
            (base().node("n1").annotated("karpenter.sh/do-not-disrupt", "true"), "Node n1", base().node("n1"))
        }
        Cordoned => (base().node("n1").and("spec: {unschedulable: true}"), "Node n1", base().node("n1")),
        LocalVolume => {
            (plain.clone().local_volume("disk", "n1"), "PersistentVolume disk", plain.bound_claim("disk", ""))
        }
        MinNodes => pool("min_nodes: 2"),
        Setpoint => pool("setpoint: 0.2"),
        Headroom => pool("headroom: [{count: 1, requests: {cpu: 4}}]"),
        OnDemandFloor => {
            let case = apart("").another_group(&group("cheap", 4, "price: 0.25, spot: true"));
            (case.clone().pool("spot: {on_demand_floor: 1}"), "Pool p", case)
        }
        InUse => pool("scale_down: {empty_only: true}"),
        MaxRemove => pool("disruption_budgets: [{nodes: 0}]"),
        GrowOnly => pool("mode: grow-only"),
        NoReplacing => {
            let case = apart("").another_group(&group("small", 2, "price: 0.5"));
            (case.clone().pool("scale_down: {replace: false}"), "Pool p", case)
        }
        Architecture => {
            let on = |arch: &str| format!("metadata: {{labels: {{kubernetes.io/arch: {arch}}}}}");
            let case = Case::new().permanent("home", 16).and(&on("arm64")).node("n1").and(&on("amd64"));
            let case = case.running("web-1", "1", "n1").running("web-2", "1", "n1");
            (case.clone(), "Config pods", case.config("pods: {any_architecture: true}"))
        }
    }
}

#[test]
fn each_kind_of_blocker_holds_what_a_second_run_without_it_saves() {
    for &kind in BlockerKind::VARIANTS {
        let (before, subject, after) = before_and_after(kind);
        let (before, after) = (before.savings(), after.savings());
        let saved = before.whole.settled.price.price - after.whole.settled.price.price;
        let found = Vec::from_iter(
            before.ranking.blockers.iter().map(|it| (it.kind, it.subject.as_str(), it.saving.saving, it.overlaps)),
        );
        assert_eq!(found, [(kind, subject, saved, false)]);
        assert!(saved > 0.0 && after.ranking.blockers.is_empty(), "{kind}");
        let by_kind = Vec::from_iter(before.ranking.blocker_kinds.iter().map(|it| (it.kind, it.saving.saving)));
        assert_eq!(by_kind, [(kind, saved)]);
    }
}

#[test]
fn blockers_of_one_node_save_only_together_and_say_so() {
    let case = with_pod("spec: {volumes: [{name: cache, emptyDir: {}}]}").annotated(SAFE, "false");
    let ranking = case.savings().ranking;
    assert_eq!(BTreeSet::from_iter(ranking.blockers.iter().map(|it| it.kind)), [PodPinned, LocalStorage].into());
    for blocker in &ranking.blockers {
        let together = blocker.together.as_ref().unwrap();
        assert_eq!(
            (blocker.saving.saving, together.saving.saving, together.with.len(), blocker.overlaps),
            (0.0, 1.0, 1, true)
        );
    }
    assert_eq!(ranking.all_blockers.saving, 1.0);
}

#[test]
fn blockers_that_would_use_the_same_room_overlap() {
    let pinned = |case: Case, node: &str| case.node(node).running(node, "1", node).annotated(SAFE, "false");
    let ranking = pinned(pinned(Case::new().evicting_lone_replicas(), "a"), "b").savings().ranking;
    let found = Vec::from_iter(ranking.blockers.iter().map(|it| (it.saving.saving, it.overlaps)));
    assert_eq!((found, ranking.all_blockers.saving), (vec![(1.0, true); 2], 1.0));
}

#[test]
fn the_dearest_blocker_comes_first() {
    let case = with_pod("").annotated(SAFE, "false").budget("db", 0);
    let case = case.node("n2").running("db-1", "1", "n2").node("n3").running("db-2", "1", "n3");
    let found =
        Vec::from_iter(case.savings().ranking.blockers.iter().map(|it| (it.kind, it.saving.saving, it.overlaps)));
    assert_eq!(found, [(Budget, 2.0, false), (PodPinned, 1.0, false)]);
}

#[test]
fn what_only_slows_removals_down_holds_no_money() {
    let windows = "windows: [{cron: 0 1 * * 0, duration: 1h}]";
    let case = apart("").budget("api", 1).pool(&format!("max_remove: 1, scale_down: {{min_age: 1000h, {windows}}}"));
    let savings = case.savings();
    assert_eq!((savings.whole.now.price.price, savings.whole.settled.price.price, savings.evictions), (3.0, 1.0, 2));
    assert_eq!((savings.whole.lower_bound.price, savings.whole.saving.monthly_saving), (0.375, 1460.0));
}

#[test]
fn pods_that_wait_are_bought_for_with_their_daemons() {
    let savings = Case::new().daemon_set("agent", "1", "").waiting(4, "web", "2", "").savings();
    assert_eq!((savings.whole.settled.nodes, savings.placed_pods, savings.whole.saving.saving), (4, 4, -4.0));
}

#[test]
fn a_large_cluster_has_its_blockers_measured_too() {
    let mut case = Case::new().budget("db", 0);
    for at in 0..80 {
        let (node, app) = (format!("n{at}"), if at < 50 { "db" } else { "web" });
        case = case.node(&node).running(&format!("{app}-{at}"), "1", &node);
    }
    let savings = case.savings();
    assert_eq!((savings.whole.settled.nodes, savings.ranking.blockers[0].saving.saving), (50, 30.0));
}

#[test]
fn the_pods_of_a_dead_node_still_need_room() {
    let case =
        Case::new().node("n1").running("web-1", "3", "n1").node("n2").and("status: {conditions: [{status: Unknown}]}");
    let savings = case.running("web-2", "3", "n2").savings();
    assert_eq!((savings.whole.settled.nodes, savings.whole.saving.saving), (2, 0.0));
    assert!(savings.whole.settled.all.iter().all(|node| node.name != "n2"));
}

#[test]
fn pods_that_get_no_node_are_counted() {
    let savings = Case::new().pool("max_nodes: 1").waiting(3, "web", "3", "").savings();
    assert_eq!((savings.placed_pods, savings.unplaced_pods), (1, [(ebbtide_planner::UnplacedReason::Limit, 2)].into()));
}
