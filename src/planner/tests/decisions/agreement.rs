//! For any cluster, `explain` and `savings` say nothing that the plan contradicts.

use ebbtide_planner::explain::{self, Action, Place, PodState};
use ebbtide_planner::{Home, Input, KeepReason, Memory, Plan, Purpose, UnplacedReason};

use super::properties::{for_each_case, plan_of};
use crate::case::NOW;

fn check_nodes(input: Input<'_>, plan: &Plan) {
    let explained = |node: &str| explain::node(input, plan, node).unwrap();
    for pool in &plan.pools {
        for keep in &pool.keep {
            let node = explained(&keep.node);
            assert_eq!(
                (node.action, node.reason, node.detail.as_str()),
                (Action::Keep, keep.reason.into(), keep.detail.as_str())
            );
            if keep.reason == KeepReason::NoHome {
                let named = node.pods.iter().find(|it| keep.detail.contains(&format!("{} ", it.pod))).unwrap();
                assert_eq!(named.home, None, "{keep:?}");
                let others = explain::pod(input, plan, &named.pod).unwrap().nodes;
                assert!(others.iter().all(|it| !it.refusals.is_empty() || it.note.is_some()), "{keep:?}: {others:?}");
            }
        }
        assert!(pool.reclaim.iter().all(|it| explained(&it.node).action == Action::Reclaim));
        for removal in &pool.remove {
            let node = explained(&removal.node);
            assert_eq!((node.action, node.reason), (Action::Remove, removal.reason.into()));
            for each in &removal.moves {
                let (tenant, pod) =
                    (node.pods.iter().find(|it| it.pod == each.pod), explain::pod(input, plan, &each.pod).unwrap());
                let home = Some(Place::from(&each.to));
                assert_eq!((&tenant.unwrap().home, &pod.home, pod.state), (&home, &home, PodState::Leaving));
            }
        }
    }
}

fn check_waiting_pods(input: Input<'_>, plan: &Plan) {
    for (key, _) in input.snapshot.cluster.unbound_pods.iter().filter(|(_, pod)| pod.occupies()) {
        let pod = explain::pod(input, plan, key).unwrap();
        assert!(pod.advice.is_some(), "{pod:?}");
        let fits_a_node = pod.nodes.iter().any(|it| it.refusals.is_empty() && it.note.is_none());
        let fits_a_group = pod.groups.iter().any(|it| it.refusals.is_empty() && it.note.is_none());
        if let Some(placed) = plan.placed.iter().find(|it| it.pod == *key) {
            assert_eq!((pod.state, &pod.home), (PodState::Placed, &Some(Place::from(&placed.home))));
            match &placed.home {
                Home::Node(node) => {
                    let verdict = pod.nodes.iter().find(|it| it.node == *node).unwrap();
                    assert!(
                        verdict.note.map_or(verdict.refusals.is_empty(), |note| note.starts_with("takes")),
                        "{pod:?}"
                    );
                }
                Home::New { group, .. } => {
                    let verdict =
                        pod.groups.iter().find(|it| (&it.pool, &it.group) == (&group.pool, &group.group)).unwrap();
                    assert!(verdict.added > 0 && !fits_a_node, "{pod:?}");
                    assert!(verdict.refusals.is_empty() || verdict.note.is_some(), "{pod:?}");
                }
                Home::Ordered { .. } => assert!(!fits_a_node, "{pod:?}"),
            }
        } else if let Some(unplaced) = plan.unplaced.iter().find(|it| it.pod == *key) {
            assert_eq!((pod.state, pod.reason), (PodState::Unplaced, Some(unplaced.reason.into())));
            let is_refused = matches!(unplaced.reason, UnplacedReason::TooBig | UnplacedReason::NoGroupFits);
            assert!(!(fits_a_node || is_refused && fits_a_group), "{pod:?}");
        } else {
            let ignored = plan.ignored.iter().find(|it| it.pod == *key).unwrap();
            assert_eq!((pod.state, pod.reason), (PodState::Ignored, Some(ignored.reason.into())));
        }
    }
}

#[test]
fn no_explanation_contradicts_the_plan() {
    for_each_case(80, |case, seed| {
        let ((config, _), (plan, snapshot), memory) = (&case.read(), &plan_of(case, seed), &Memory::default());
        let input = Input {
            config,
            snapshot,
            memory,
            brakes: &[],
            purpose: Purpose::Preview,
            now: NOW.parse().unwrap(),
            seed: 0,
        };
        check_nodes(input, plan);
        check_waiting_pods(input, plan);
    });
}

#[test]
fn savings_starts_from_the_plans_price_and_its_figures_add_up() {
    let mut blocked = 0;
    for_each_case(40, |case, _| {
        let (plan, savings) = (case.plan(), case.savings());
        let is_close = |one: f64, other: f64| (one - other).abs() < 1e-6;
        let (now, settled) = (savings.whole.now.price.price, savings.whole.settled.price.price);
        assert!(is_close(now, plan.pools.iter().filter_map(|pool| pool.price).sum()));
        assert!(is_close(settled, savings.pools.iter().map(|pool| pool.bill.settled.price.price).sum()));
        let spent: f64 = savings.spending.spenders.iter().map(|it| it.price.price).sum();
        assert!(is_close(now, spent + savings.spending.idle.price));
        let all = savings.ranking.all_blockers.saving;
        assert!(savings.ranking.blockers.iter().all(|it| it.saving.saving <= all) && all <= settled + 1e-6);
        assert!(savings.whole.lower_bound.price <= settled + 1e-6);
        blocked += usize::from(all > 0.0);
    });
    assert!(blocked >= 10, "only {blocked} clusters have a blocker");
}
