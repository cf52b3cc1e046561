//! The only replica of a service is moved with no gap, or stays.

use ebbtide_model::cluster::SurgeStep::{self, Begin, Finish};
use ebbtide_planner::{Plan, PodEdit};

use super::remembering::Passes;
use super::zone;
use crate::case::{Case, REQUIRED, uses_claim};

const UNREADY: &str = "status: {conditions: [{status: 'False'}]}";
const SURGING: &str = "metadata: {ownerReferences: null, annotations: {ebbtide.dev/surge: wiki-v1}}";

/// The pod is the last object.
fn lone(deployment: &str) -> Case {
    let case = Case::new().permanent("home", 8).deployment("wiki", deployment);
    case.node("n").running("wiki-0", "1", "n").of_deployment()
}

fn steps(plan: &Plan) -> Vec<(&str, Option<SurgeStep>)> {
    plan.pools[0].steps.evictions.iter().map(|it| (it.pod.key.name.as_str(), it.surge)).collect()
}

/// How the pod leaves, or else why its node stays.
fn fate(case: &Case) -> String {
    match steps(&case.plan())[..] {
        [(_, Some(Begin))] => "surge".into(),
        [(_, None)] => "evict".into(),
        _ => case.reason("n"),
    }
}

#[test]
fn a_second_copy_starts_only_where_the_owner_and_the_volumes_allow_one() {
    for (strategy, expected) in [
        ("", "surge"),
        ("strategy: {rollingUpdate: {maxSurge: 1%}}", "surge"),
        ("strategy: {type: Recreate}", "lone-replica"),
        ("strategy: {rollingUpdate: {maxSurge: 0}}", "lone-replica"),
        ("strategy: {rollingUpdate: {maxSurge: 0%}}", "lone-replica"),
        ("replicas: 2", "lone-replica"),
    ] {
        assert_eq!(fate(&lone(strategy)), expected, "{strategy}");
    }
    for (mode, expected) in
        [("ReadWriteMany", "surge"), ("ReadWriteOnce", "lone-replica"), ("ReadWriteOncePod", "lone-replica")]
    {
        let mut case = lone("").and(&format!("spec: {{{}}}", uses_claim("data"))).bound_claim("data", "");
        let claim = case.objects.iter_mut().find(|it| it["kind"] == "PersistentVolumeClaim").unwrap();
        claim["spec"]["accessModes"] = serde_json::json!([mode]);
        assert_eq!(fate(&case), expected, "{mode}");
    }
    for owner in ["kind: StatefulSet", "kind: Database", "name: bare"] {
        assert_eq!(
            fate(&lone("").and(&format!("metadata: {{ownerReferences: [{{{owner}}}]}}"))),
            "lone-replica",
            "{owner}"
        );
    }
    assert_eq!(fate(&lone("").and(UNREADY)), "evict");
}

#[test]
fn the_pod_overrides_its_pool_and_may_accept_a_gap() {
    let with = |case: Case, pool: &str, pod: &str| {
        let case = case.pool(&format!("scale_down: {{lone_replicas: {pool}}}"));
        fate(&pod.split_once('=').map_or(case.clone(), |(key, value)| case.annotated(key, value)))
    };
    let (safe, recreated) = ("clusterman.com/safe_to_evict=true", || lone("strategy: {type: Recreate}"));
    assert_eq!(with(lone(""), "keep", ""), "lone-replica");
    assert_eq!(with(lone(""), "evict", ""), "evict");
    assert_eq!(with(lone(""), "keep", "ebbtide.dev/lone-replica=Surge"), "surge");
    assert_eq!(with(lone(""), "evict", "ebbtide.dev/lone-replica=keep"), "lone-replica");
    assert_eq!(with(lone(""), "evict", "ebbtide.dev/lone-replica=never"), "lone-replica");
    assert_eq!(with(lone(""), "surge", safe), "surge");
    assert_eq!(with(recreated(), "surge", safe), "evict");
    assert_eq!(with(recreated(), "surge", "ebbtide.dev/lone-replica=evict"), "evict");
    assert_eq!(with(recreated(), "surge", "ebbtide.dev/lone-replica=surge"), "lone-replica");
}

#[test]
fn a_node_that_has_to_go_is_not_kept_by_a_lone_replica() {
    let expired = |case: Case| case.group("ttl: 1h");
    assert_eq!(fate(&expired(lone("strategy: {type: Recreate}"))), "evict");
    assert_eq!(fate(&expired(lone(""))), "surge");
}

#[test]
fn a_saved_cluster_without_owners_is_planned_as_for_the_default_strategy_but_the_daemon_assumes_nothing() {
    let case = Case::new().pool("scale_down: {after: 0s}").permanent("home", 8).node("n");
    let case = case.running("wiki-0", "1", "n").of_deployment();
    assert_eq!(fate(&case), "surge");
    let plan = Passes::default().at(0, &case);
    assert!(plan.pools[0].keep.iter().any(|it| it.detail.ends_with("its Deployment cannot be read")), "{plan:?}");
    assert_eq!(Passes::default().at(0, &case.group("ttl: 1h")).pools[0].remove, []);
}

#[test]
fn a_surge_meets_a_budget_unless_the_budget_says_never() {
    let healthy = "status: {currentHealthy: 1, desiredHealthy: 1}";
    for (spec, expected) in [
        ("minAvailable: 1", "surge"),
        ("minAvailable: 50%", "surge"),
        ("minAvailable: 100%", "budget"),
        ("maxUnavailable: 0", "budget"),
        ("maxUnavailable: 0%", "budget"),
        ("minAvailable: 1, selector: {matchLabels: {pod-template-hash: v1}}", "lone-replica"),
    ] {
        assert_eq!(fate(&lone("").budget("wiki", 0).and(&format!("spec: {{{spec}}}, {healthy}"))), expected, "{spec}");
    }
    let short =
        lone("").budget("wiki", 0).and("spec: {minAvailable: 2}, status: {currentHealthy: 1, desiredHealthy: 2}");
    assert_eq!(fate(&short), "budget");
}

#[test]
fn the_successor_has_to_fit_while_the_old_pod_still_counts() {
    let term = "topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {app: wiki}}";
    let in_zones = |home: &str| {
        let case =
            Case::new().permanent("home", 8).and(&format!("metadata: {{{}}}", zone(home))).deployment("wiki", "");
        let case =
            case.node("n").and(&format!("metadata: {{{}}}", zone("a"))).running("wiki-0", "1", "n").of_deployment();
        fate(&case.and(&format!("spec: {{affinity: {{podAntiAffinity: {{{REQUIRED}: [{{{term}}}]}}}}}}")))
    };
    assert_eq!([in_zones("a"), in_zones("b")], ["no-home", "surge"]);
}

#[test]
fn the_other_pods_of_the_node_wait_until_the_successor_is_available() {
    let rest = Case::new().permanent("home", 8).running("web-0", "1", "home").draining("n").running("web-1", "1", "n");
    let with_old = |case: Case| case.running("wiki-0", "1", "n");
    let (available, unavailable) =
        (rest.clone().deployment("wiki", ""), rest.deployment("wiki", "").and("status: {availableReplicas: 0}"));
    let surging = |case: Case| with_old(case).and(SURGING);
    let succeeded = |case: Case| surging(case).running("wiki-1", "1", "home").of_deployment();
    let next = |case: Case| Passes::default().at(0, &case);
    assert_eq!(steps(&next(with_old(available.clone()).of_deployment())), [("wiki-0", Some(Begin))]);
    assert_eq!(steps(&next(surging(available.clone()))), []);
    assert_eq!(steps(&next(succeeded(available.clone()).and(UNREADY))), []);
    assert_eq!(steps(&next(succeeded(unavailable))), [], "minReadySeconds has not passed");
    assert_eq!(steps(&next(succeeded(available))), [("wiki-0", Some(Finish))]);
}

#[test]
fn a_surge_that_no_drain_needs_is_undone() {
    let undone = |case: Case| {
        let plan = Passes::default().at(0, &case.running("wiki-0", "1", "n").and(SURGING));
        plan.pools[0].steps.pod_adjustments.iter().any(|it| it.edit == PodEdit::UndoSurge)
    };
    let home = || Case::new().permanent("home", 8);
    assert!(!undone(home().deployment("wiki", "").draining("n")));
    assert!(undone(home().deployment("wiki", "").node("n")));
    assert!(undone(home().deployment("wiki", "replicas: 0").draining("n")));
    assert!(undone(home().draining("n")), "the Deployment is gone");
    let in_no_pool = "metadata: {labels: {clusterman.com/pool: other}}";
    assert!(undone(home().deployment("wiki", "").node("n").and(in_no_pool)));
    assert!(!undone(
        home().deployment("wiki", "").node("n").and(in_no_pool).annotated("ebbtide.dev/drain-reason", "underused")
    ));
}

#[test]
fn a_pod_that_was_just_given_back_does_not_count_on_the_copy_that_is_about_to_be_deleted() {
    let with_replicas = |replicas: &str| {
        let case = Case::new()
            .permanent("home", 8)
            .deployment("wiki", replicas)
            .running("wiki-1", "1", "home")
            .of_deployment();
        steps(&Passes::default().at(0, &case.draining("n").running("wiki-0", "1", "n").of_deployment())).len()
    };
    assert_eq!(["replicas: 1", "replicas: 2"].map(with_replicas), [0, 1]);
}

#[test]
fn a_budget_that_comes_to_say_never_cancels_a_surge() {
    let case =
        Case::new().permanent("home", 8).deployment("wiki", "").budget("wiki", 1).and("spec: {maxUnavailable: 0}");
    let case =
        case.running("wiki-1", "1", "home").of_deployment().draining("n").running("wiki-0", "1", "n").and(SURGING);
    let pool = Passes::default().at(0, &case).pools.remove(0);
    assert_eq!((pool.reclaim.len(), pool.steps.evictions.len()), (1, 0));
    assert_eq!(pool.steps.pod_adjustments[0].edit, PodEdit::UndoSurge);
}

#[test]
fn a_surge_whose_successor_took_the_room_of_another_pod_is_finished_before_the_drain_is_cancelled() {
    let case = Case::new().permanent("home", 2).deployment("wiki", "").running("web-0", "1", "home");
    let case = case.running("wiki-1", "1", "home").of_deployment().draining("n").running("web-1", "1", "n");
    assert_eq!(
        steps(&Passes::default().at(0, &case.clone().running("wiki-0", "1", "n").and(SURGING))),
        [("wiki-0", Some(Finish))]
    );
    assert_eq!(Passes::default().at(0, &case).pools[0].reclaim.len(), 1);
}
