//! Pods with resource claims: what is bought for them, and when they move.

use super::remembering::{MINUTE, Passes};
use crate::case::{Case, NOW};

const API: &str = "apiVersion: resource.k8s.io/v1";
const OWN: &str = "resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}]";
const SHARED: &str = "resourceClaims: [{name: gpu, resourceClaimName: shared}]";
const ONE_GPU: &str = "{name: gpu, exactly: {deviceClassName: gpu}}";

fn selecting(expression: &str) -> String {
    format!("{{name: gpu, exactly: {{deviceClassName: gpu, selectors: [{{cel: {{expression: {expression:?}}}}}]}}}}")
}

fn gpus(count: u32, model: &str) -> String {
    format!("node: {{devices: [{{driver: gpu.example.com, count: {count}, attributes: {{model: {model}}}}}]}}")
}

/// The class `gpu`, and the template `gpu` with this request.
fn asking(request: &str) -> Case {
    let class = "spec: {selectors: [{cel: {expression: \"device.driver == 'gpu.example.com'\"}}]}";
    let template = format!("spec: {{spec: {{devices: {{requests: [{request}]}}}}}}");
    Case::new()
        .object(&format!("{API}, kind: DeviceClass, metadata: {{name: gpu}}, {class}"))
        .object(&format!("{API}, kind: ResourceClaimTemplate, metadata: {{namespace: apps, name: gpu}}, {template}"))
}

impl Case {
    fn slice(self, node: &str, count: u32) -> Self {
        let device =
            |at| format!("{{name: gpu-{at}, attributes: {{model: {{string: a}}, uuid: {{string: {node}{at}}}}}}}");
        let devices = Vec::from_iter((0..count).map(device)).join(", ");
        let pool = format!("pool: {{name: {node}, generation: 1, resourceSliceCount: 1}}");
        let spec = format!("driver: gpu.example.com, nodeName: {node}, {pool}, devices: [{devices}]");
        self.object(&format!("{API}, kind: ResourceSlice, metadata: {{name: {node}}}, spec: {{{spec}}}"))
    }

    fn gpu_node(self, node: &str, count: u32) -> Self {
        self.node(node).slice(node, count)
    }

    fn unallocated(self, claim: &str) -> Self {
        let spec = format!("spec: {{devices: {{requests: [{ONE_GPU}]}}}}");
        self.object(&format!("{API}, kind: ResourceClaim, metadata: {{namespace: apps, name: {claim}}}, {spec}"))
    }

    fn allocated(self, claim: &str, (node, device): (&str, u32), users: &[&str]) -> Self {
        let result = format!("request: gpu, driver: gpu.example.com, pool: {node}, device: gpu-{device}");
        let here =
            format!("nodeSelectorTerms: [{{matchFields: [{{key: metadata.name, operator: In, values: [{node}]}}]}}]");
        let users =
            Vec::from_iter(users.iter().map(|it| format!("{{resource: pods, name: {it}, uid: {it}}}"))).join(", ");
        let allocation = format!("allocation: {{devices: {{results: [{{{result}}}]}}, nodeSelector: {{{here}}}}}");
        self.unallocated(claim).and(&format!("status: {{{allocation}, reservedFor: [{users}]}}"))
    }

    fn on_gpu(self, pod: &str, node: &str, device: u32) -> Self {
        self.running(pod, "100m", node).and(&format!("spec: {{{OWN}}}")).allocated(pod, (node, device), &[pod])
    }
}

#[test]
fn claims_are_bought_for_from_zero_with_the_cheapest_mix_that_has_the_devices() {
    let case = asking(ONE_GPU).another_group(&format!("name: one, price: 3, {}", gpus(1, "a")));
    let case = case.another_group(&format!("name: four, price: 8, {}", gpus(4, "a")));
    assert_eq!(case.waiting(9, "train", "100m", OWN).outcome(), "add 2 four; add 1 one");
}

#[test]
fn a_selector_picks_the_group_and_is_named_where_none_matches() {
    let case = |model: &str| {
        let case = asking(&selecting(&format!("device.attributes['gpu.example.com'].model == '{model}'")));
        case.group(&gpus(2, "a"))
            .another_group(&format!("name: b, price: 9, {}", gpus(2, "b")))
            .waiting(1, "train", "1", OWN)
    };
    assert_eq!((case("a").outcome(), case("b").outcome()), ("add 1 g".into(), "add 1 b".into()));
    let unplaced = case("c").plan().unplaced.remove(0);
    assert!(unplaced.detail.contains("model == 'c'"), "{}", unplaced.detail);
}

#[test]
fn the_devices_of_live_nodes_are_remembered_at_zero_without_what_identifies_them() {
    let (mut passes, any) = (Passes::default(), asking(ONE_GPU).waiting(3, "train", "100m", OWN));
    assert_eq!(passes.added(0, &any), 0);
    passes.at(MINUTE, &asking(ONE_GPU).gpu_node("n", 2));
    passes.restart();
    let by_uuid = asking(&selecting("device.attributes['gpu.example.com'].uuid == 'n0'")).waiting(1, "train", "1", OWN);
    assert_eq!(passes.added(2 * MINUTE, &by_uuid), 0);
    assert_eq!(passes.added(3 * MINUTE, &any), 2);
}

#[test]
fn a_new_node_is_starting_until_its_driver_has_published() {
    let joined = asking(ONE_GPU).group(&gpus(2, "a")).waiting(2, "train", "100m", OWN).node("n");
    let joined = joined.and(&format!("metadata: {{creationTimestamp: '{NOW}'}}"));
    assert_eq!((joined.outcome(), joined.reason("n")), ("nothing".into(), "starting".into()));
    assert_eq!(joined.slice("n", 2).reason("n"), "needed");
}

#[test]
fn a_node_that_has_yet_to_publish_does_not_erase_what_is_remembered() {
    let mut passes = Passes::default();
    passes.at(0, &asking(ONE_GPU).gpu_node("old", 2));
    let joined = asking(ONE_GPU).waiting(4, "train", "100m", OWN).node("n");
    let joined = joined.and(&format!("metadata: {{creationTimestamp: '{NOW}'}}"));
    assert_eq!(passes.added(MINUTE, &joined), 1);
}

#[test]
fn it_takes_two_nodes_to_show_that_a_group_has_fewer_devices_than_stated() {
    let both = "{name: gpu, exactly: {deviceClassName: gpu, count: 2}}";
    let one_short = asking(both).group(&gpus(2, "a")).waiting(1, "train", "1", OWN).gpu_node("a", 1);
    let added = |case: &Case| Passes::default().added(0, case);
    assert_eq!((added(&one_short), added(&one_short.clone().gpu_node("b", 1))), (1, 0));
}

#[test]
fn a_node_whose_devices_are_split_does_not_stand_for_its_group() {
    let whole = asking(&selecting("device.attributes['gpu.example.com'].model == 'a'")).group(&gpus(1, "a"));
    let part = "{attributes: {model: {string: part}}}";
    let case = whole.gpu_node("whole", 1).gpu_node("split", 2).and(&format!("spec: {{devices: [{part}, {part}]}}"));
    assert_eq!(Passes::default().added(0, &case.waiting(2, "train", "1", OWN)), 1);
}

#[test]
fn one_faulty_node_neither_taints_nor_erases_the_devices_of_its_group() {
    let waiting = asking(ONE_GPU).waiting(1, "train", "1", OWN);
    let tainted = waiting.clone().gpu_node("a", 1).and("spec: {devices: [{taints: [{key: xid, effect: NoSchedule}]}]}");
    let mut passes = Passes::default();
    assert_eq!((passes.added(0, &tainted), passes.added(MINUTE, &waiting.node("a"))), (1, 1));
}

#[test]
fn device_users_are_gathered_only_onto_free_devices() {
    let two = |each| {
        asking(ONE_GPU).gpu_node("a", each).gpu_node("b", each).on_gpu("serve-0", "a", 0).on_gpu("serve-1", "b", 0)
    };
    assert_eq!(two(2).outcome(), "remove a");
    assert_eq!((two(1).outcome(), two(1).reason("a")), ("nothing".into(), "no-home".into()));
}

#[test]
fn a_device_whose_claim_is_missing_from_the_dump_is_not_given_away() {
    let case = asking(ONE_GPU).gpu_node("a", 1).gpu_node("b", 1).on_gpu("serve-0", "a", 0);
    assert_eq!(case.running("serve-1", "100m", "b").and(&format!("spec: {{{OWN}}}")).outcome(), "nothing");
}

#[test]
fn the_users_of_a_shared_claim_get_one_node_and_one_device() {
    let case = asking(ONE_GPU).group(&gpus(1, "a")).unallocated("shared").waiting(3, "serve", "1", SHARED);
    assert_eq!(case.outcome(), "add 1 g");
}

#[test]
fn the_users_of_a_shared_claim_move_together_or_not_at_all() {
    let user = |case: Case, name: &str| case.running(name, "1", "n").and(&format!("spec: {{{SHARED}}}"));
    let pair = |cores| {
        let case = asking(ONE_GPU).gpu_node("n", 1).permanent("home", cores).slice("home", 1);
        user(user(case, "serve-0"), "serve-1").allocated("shared", ("n", 0), &["serve-0", "serve-1"])
    };
    let with_a_third = |cores| pair(cores).running("serve-2", "1", "home");
    let removal = with_a_third(8).plan().pools.remove(0).remove.remove(0);
    assert_eq!((removal.moves.len(), &removal.moves[0].to), (2, &removal.moves[1].to));
    assert_eq!(pair(8).reason("n"), "shared-claim", "no replica would be Ready");
    assert_eq!(with_a_third(8).budget("serve", 1).reason("n"), "shared-claim");
    assert_eq!(with_a_third(8).permanent("small", 1).slice("small", 1).reason("n"), "shared-claim");
}

#[test]
fn a_class_serves_a_plain_request_on_nodes_that_do_not_list_the_resource() {
    let case = Case::new().object(&format!("{API}, kind: DeviceClass, metadata: {{name: gpu}}"));
    let case = case.and("spec: {extendedResourceName: example.com/gpu}").group(&gpus(2, "a"));
    let wants = "containers: [{resources: {requests: {example.com/gpu: 1}}}]";
    assert_eq!(case.waiting(3, "train", "100m", wants).outcome(), "add 2 g");
}

#[test]
fn what_cannot_be_evaluated_buys_nothing_and_keeps_its_node() {
    let nested = "[0,1,2,3,4,5,6,7,8,9].all(x, ".repeat(12) + "true" + &")".repeat(12);
    for expression in [nested.as_str(), "device.attributes[", "noSuchFunction(device)"] {
        let case = asking(&selecting(expression)).group(&gpus(2, "a"));
        let plan = case.clone().waiting(1, "train", "1", OWN).plan();
        assert_eq!((plan.pools[0].add.len(), plan.unplaced.len()), (0, 1), "{expression}");
        let running = case.gpu_node("a", 2).gpu_node("b", 2).on_gpu("serve-0", "a", 0).on_gpu("serve-1", "b", 0);
        assert_eq!(running.outcome(), "nothing", "{expression}");
    }
    assert_eq!(Case::new().waiting(1, "train", "1", OWN).outcome(), "unplaced train-0 not-modelled");
}

#[test]
fn a_claim_with_no_solution_among_very_many_tries_ends() {
    let request = |at| format!("{{name: r{at}, exactly: {{deviceClassName: gpu, count: 4}}}}");
    let case = asking(&Vec::from_iter((0..8).map(request)).join(", ")).group(&gpus(31, "a"));
    let plan = case.waiting(1, "train", "1", OWN).plan();
    assert_eq!((plan.pools[0].add.len(), plan.unplaced.len()), (0, 1));
}

#[test]
fn settling_remembers_the_devices_of_pods_that_it_has_moved_or_placed() {
    let with_node = |case: Case, node: &str| case.gpu_node(node, 2).on_gpu(&format!("train-{node}"), node, 0);
    let half_used = ["n1", "n2", "n3", "n4", "n5"].into_iter().fold(asking(ONE_GPU).group(&gpus(2, "a")), with_node);
    assert_eq!(half_used.savings().whole.settled.nodes, 3);
    let from_zero = asking(ONE_GPU).group(&gpus(2, "a")).waiting(5, "train", "100m", OWN);
    assert_eq!(from_zero.savings().whole.settled.nodes, 3);
}
