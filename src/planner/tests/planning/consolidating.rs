use super::group;
use super::remembering::{MINUTE, Passes};
use crate::case::Case;

fn with_big(price: f64) -> Case {
    Case::new().another_group(&group("big", 16, &format!("price: {price}")))
}

#[test]
fn a_large_node_with_little_on_it_is_replaced_first() {
    let case = with_big(4.0).node_of("n", "big", 16).running("web-0", "2", "n");
    assert_eq!(case.outcome(), "add 1 g; remove n");
    let pool = case.plan().pools.remove(0);
    assert!(pool.remove[0].waits_for_replacement && pool.steps.evictions.is_empty());
    assert_eq!((pool.add[0].reason.to_string(), case.reason("n")), ("replacement".into(), "replaced".into()));
    assert_eq!(case.pool("scale_down: {replace: false}").outcome(), "nothing");
}

#[test]
fn several_nodes_are_merged_into_one() {
    let with_pods = |name: fn(u32) -> String| {
        let node = |case: Case, at| case.node(&format!("n{at}")).running(&name(at), "3", &format!("n{at}"));
        (0..5).fold(with_big(3.0), node)
    };
    let all_but_one = "add 1 big; remove n0; remove n1; remove n2; remove n3";
    assert_eq!(with_pods(|at| format!("app{at}-0")).outcome(), format!("{all_but_one}; remove n4"));
    let replicas = with_pods(|at| format!("web-{at}"));
    assert_eq!((replicas.outcome(), replicas.reason("n4")), (all_but_one.into(), "last-replica".into()));
}

#[test]
fn a_replacement_needs_a_least_saving() {
    let cheaper = |price: f64| Case::new().another_group(&format!("name: other, price: {price}"));
    let busy = |case: Case| (0..20).fold(case.node("n"), |case, at| case.running(&format!("web-{at}"), "150m", "n"));
    assert_eq!(busy(cheaper(0.95)).outcome(), "nothing");
    assert_eq!(busy(cheaper(0.6)).outcome(), "add 1 other; remove n");
    assert_eq!(busy(cheaper(0.6)).pool("scale_down: {min_saving: 0.5}").outcome(), "nothing");
}

#[test]
fn pods_return_to_the_preferred_group() {
    let case = Case::new().another_group("name: preferred, price: 1.5, priority: 1");
    assert_eq!(case.clone().node("n").running("web-0", "3", "n").outcome(), "add 1 preferred; remove n");
    assert_eq!(case.node_of("n", "preferred", 4).running("web-0", "3", "n").outcome(), "nothing");
}

#[test]
fn where_room_is_short_the_dearer_node_goes() {
    let case = Case::new().another_group("name: dear, price: 3").pool("scale_down: {replace: false}");
    let case = case.permanent("home", 3).node("cheap").running("a-0", "2500m", "cheap");
    assert_eq!(case.node_of("dear", "dear", 4).running("b-0", "3", "dear").outcome(), "remove dear");
}

#[test]
fn a_node_past_its_ttl_is_replaced_before_it_is_drained() {
    let case = Case::new().group("ttl: 1h").node("old").running("web-0", "3", "old");
    assert_eq!(case.outcome(), "add 1 g; remove old");
    assert!(case.plan().pools[0].remove[0].waits_for_replacement);
    assert_eq!(case.pool("max_nodes: 1").reason("old"), "no-home");
}

#[test]
fn a_small_pod_is_steered_away_from_the_room_that_a_large_one_needs() {
    // The scheduler would send the small pod to the emptier node, and the large one, which goes later, needs that.
    let pinned = |case: Case, node: &str, cpu: &str| {
        case.node(node).running(&format!("{node}-0"), cpu, node).annotated("clusterman.com/safe_to_evict", "false")
    };
    let case = pinned(pinned(Case::new().pool("max_remove: 1"), "roomy", "1"), "snug", "3");
    let case = case.draining("first").running("small-0", "1", "first").node("second").running("large-0", "3", "second");
    let pool = case.plan().pools.remove(0);
    let tainted = |node: &str| {
        let adjustments = pool.steps.adjustments.iter().filter(|it| it.node.name == node);
        adjustments.flat_map(|it| &it.edit.add_taints).map(|taint| taint.key.to_string()).collect::<Vec<_>>()
    };
    assert_eq!(tainted("roomy"), ["ebbtide.dev/promised"]);
    assert_eq!(tainted("second"), ["ebbtide.dev/candidate"]);
    assert!(tainted("snug").is_empty());
    assert_eq!(pool.steps.evictions.len(), 1);
}

#[test]
fn a_single_pod_is_moved_to_a_cheaper_machine() {
    let case = Case::new().another_group(&group("small", 1, "price: 0.2")).node("n").running("web-0", "500m", "n");
    assert_eq!(case.outcome(), "add 1 small; remove n");
}

#[test]
fn replacements_that_never_bring_their_saving_are_not_bought_for_ever() {
    let mut passes = Passes::default();
    // Each hour, the node that was bought has joined and someone has cordoned it, so no pod moves there.
    let bought_in = |hour: u64| {
        let joined = format!(
            "metadata: {{creationTimestamp: '2026-06-01T{}:00:00Z'}}, spec: {{unschedulable: true}}",
            12 + hour
        );
        let case = with_big(4.0).evicting_lone_replicas().node_of("n", "big", 16).running("web-0", "1", "n");
        let case = (0..=hour).fold(case, |case, at| case.node(&format!("new-{at}")).and(&joined));
        [0, 15].map(|minute| passes.added((60 * hour + minute) * MINUTE, &case)).into_iter().max().unwrap()
    };
    assert_eq!((0..6).map(bought_in).collect::<Vec<_>>(), [1, 1, 0, 0, 0, 0]);
}
