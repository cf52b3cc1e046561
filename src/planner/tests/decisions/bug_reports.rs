//! Wrong decisions that users of other autoscalers have reported, each with the address of its report.

use ebbtide_model::keys::{HOSTNAME, ZONE};
use ebbtide_planner::UnplacedReason;

use crate::case::{Case, REQUIRED, spread_over, uses_claim};

/// <https://github.com/YelpArchive/clusterman/pull/286>
#[test]
fn memory_in_thousandths_of_a_byte_is_not_read_as_megabytes() {
    let megabyte = "containers: [{resources: {requests: {memory: 1000000000m}}}]";
    assert_eq!(Case::new().permanent("home", 4).waiting(4, "web", "100m", megabyte).outcome(), "nothing");
}

/// <https://github.com/YelpArchive/clusterman/pull/67>
#[test]
fn a_bound_pod_holds_its_room_before_it_runs() {
    let case = Case::new().node("n1").running("stuck", "3500m", "n1").and("status: {phase: Pending, conditions: null}");
    assert_eq!(case.waiting(1, "web", "1", "").outcome(), "add 1 g");
}

/// <https://github.com/atlassian/escalator/issues/224>
#[test]
fn room_in_fragments_is_no_room() {
    let mut case = Case::new().pool("setpoint: 0.9").group("node: {allocatable: {cpu: '1'}}");
    for node in ["n1", "n2", "n3", "n4", "n5"] {
        case = case.node(node).running(&format!("big-{node}"), "850m", node);
    }
    assert_eq!(case.waiting(1, "web", "200m", "").outcome(), "add 1 g");
}

/// <https://github.com/atlassian/escalator/issues/154>
#[test]
fn daemons_take_room_on_existing_and_planned_nodes() {
    let case = Case::new().group("node: {allocatable: {cpu: '1'}}").daemon_set("agent", "450m", "").node("n1");
    let case = case.daemon("agent-1", "450m", "n1").running("app-1", "200m", "n1").running("app-2", "200m", "n1");
    assert_eq!(case.waiting(4, "web", "200m", "").outcome(), "add 2 g");
}

/// <https://github.com/kubernetes/autoscaler/pull/6225>
#[test]
fn an_init_container_counts_towards_usage() {
    let case = Case::new().pool("scale_down: {usage_threshold: 0.5}").group("node: {allocatable: {cpu: '8'}}");
    let case = case.permanent("home", 32).node("n1").running("app", "1", "n1");
    assert_eq!(case.outcome(), "remove n1");
    let case = case.and("spec: {initContainers: [{name: init, resources: {requests: {cpu: '7'}}}]}");
    assert_eq!(case.reason("n1"), "in-use");
}

/// <https://github.com/atlassian/escalator/issues/107>
#[test]
fn draining_nodes_are_reclaimed_whatever_the_gap_to_the_maximum() {
    let mut case = Case::new().pool("max_nodes: 10").waiting(3, "web", "4", "");
    for at in 0..9 {
        let node = format!("n{at}");
        case = if at < 5 { case.draining(&node) } else { case.node(&node).running(&format!("big-{at}"), "4", &node) };
    }
    let pool = case.plan().pools.remove(0);
    assert_eq!((pool.reclaim.len(), pool.remove.len(), pool.add.len()), (3, 2, 0));
}

/// <https://github.com/kubernetes/autoscaler/issues/894>
#[test]
fn daemons_do_not_keep_a_node() {
    let case = Case::new().pool("scale_down: {usage_threshold: 0.5}").permanent("home", 4).node("n1");
    assert_eq!(case.daemon("agent", "2520m", "n1").running("web", "100m", "n1").outcome(), "remove n1");
}

/// <https://github.com/kubernetes/autoscaler/issues/5337>
#[test]
fn an_empty_node_goes_at_a_threshold_of_zero() {
    let case = Case::new().pool("scale_down: {usage_threshold: 0}").node("n1").node("n2");
    assert_eq!(case.daemon("agent", "1", "n1").running("web", "100m", "n2").outcome(), "remove n1");
}

/// <https://github.com/kubernetes/autoscaler/issues/4517>
#[test]
fn migrated_volumes_count_against_the_attach_limit() {
    let limit = "spec: {drivers: [{name: ebs.csi.aws.com, allocatable: {count: 25}}]}";
    let mut case = Case::new().node("n1").object("apiVersion: storage.k8s.io/v1, kind: CSINode, metadata: {name: n1}");
    case = case.and(limit);
    for at in 0..26 {
        let claim = format!("data-{at}");
        case = case.bound_claim(&claim, &format!("awsElasticBlockStore: {{volumeID: 'aws://a/vol-{at}'}}"));
        if at < 25 {
            case = case.running(&format!("db-{at}"), "10m", "n1").and(&format!("spec: {{{}}}", uses_claim(&claim)));
        }
    }
    assert_eq!(case.waiting(1, "last", "10m", &uses_claim("data-25")).outcome(), "add 1 g");
}

/// <https://github.com/kubernetes/autoscaler/issues/6227>
#[test]
fn a_fillers_room_is_free_only_to_pods_that_may_preempt() {
    let case = |filler: &str, waiting: &str| {
        let case = Case::new().permanent("home", 4).running("filler", "4", "home");
        case.and(&format!("spec: {{priority: -15, {filler}}}")).waiting(1, "web", "2", waiting).outcome()
    };
    assert_eq!(case("", "preemptionPolicy: Never"), "add 1 g");
    assert_eq!(case("preemptionPolicy: Never", ""), "nothing");
}

/// <https://github.com/kubernetes/autoscaler/issues/4129>
#[test]
fn combined_spread_rules_buy_no_node_without_a_pod() {
    let spread = spread_over("web", &[ZONE, HOSTNAME]);
    let in_zone = |zone: &str| format!("node: {{labels: {{{ZONE}: {zone}}}}}");
    let mut case = Case::new().pool("max_nodes: 200").group(&in_zone("g"));
    for group in ["g", "h", "i"] {
        if group != "g" {
            case = case.another_group(&format!("name: {group}, {}", in_zone(group)));
        }
        case = case.node(group).and(&format!("metadata: {{labels: {{ebbtide.dev/group: {group}, {ZONE}: {group}}}}}"));
        case = case.running(&format!("web-{group}"), "3", group).and(&format!("spec: {{{spread}}}"));
    }
    let mut case = case.waiting(47, "web", "3", &spread);
    let bought = |case: &Case| {
        let plan = case.plan();
        assert_eq!(plan.unplaced, []);
        plan.pools[0].add.iter().map(|add| add.count).sum::<u32>()
    };
    assert_eq!(bought(&case), 47);
    for at in 0..10 {
        case = case.node(&format!("booting-{at}")).and(&format!(
            "metadata: {{creationTimestamp: '2026-06-01T11:59:00Z', labels: {{{ZONE}: g}}}}, status: {{conditions: null}}"
        ));
    }
    assert_eq!(bought(&case), 37);
}

/// <https://github.com/kubernetes/autoscaler/issues/581>
#[test]
fn spare_room_is_promised_once() {
    let case = Case::new().node("n1").node("n2").node("n3");
    let case = case.running("web-1", "1500m", "n1").running("web-2", "1500m", "n2").running("web-3", "1500m", "n3");
    assert_eq!(case.plan().pools[0].remove.len(), 1);
}

/// <https://github.com/kubernetes/autoscaler/issues/1949>
#[test]
fn a_young_node_without_its_gpu_is_still_starting() {
    let case = Case::new().node("n1").and("metadata: {creationTimestamp: '2026-06-01T11:58:00Z'}");
    let case = case.group("node: {allocatable: {nvidia.com/gpu: 1}, labels: {accelerator: t4}}");
    let wants_gpu = "nodeSelector: {accelerator: t4}, containers: [{resources: {limits: {nvidia.com/gpu: '1'}}}]";
    let case = case.waiting(1, "train", "1", wants_gpu);
    assert_eq!((case.outcome(), case.reason("n1")), ("nothing".into(), "starting".into()));
}

/// <https://github.com/kubernetes-sigs/karpenter/issues/2083>
#[test]
fn nothing_is_bought_for_a_host_port_that_a_daemon_holds() {
    let port = "containers: [{ports: [{containerPort: 80, hostPort: 8080}]}]";
    let case = Case::new().daemon_set("proxy", "100m", port).waiting(1, "web", "1", port);
    assert_eq!(case.outcome(), "unplaced web-0 no-group-fits");
    assert!(case.plan().unplaced[0].detail.contains("8080"));
}

/// <https://github.com/kubernetes-sigs/karpenter/issues/1337>
#[test]
fn any_affinity_term_of_a_daemon_set_counts() {
    let term = |tier: &str| format!("{{matchExpressions: [{{key: tier, operator: In, values: [{tier}]}}]}}");
    for (first, second, outcome) in [("web", "gpu", "add 2 g"), ("gpu", "web", "add 2 g"), ("web", "db", "add 1 g")] {
        let terms = format!("nodeSelectorTerms: [{}, {}]", term(first), term(second));
        let affinity = format!("affinity: {{nodeAffinity: {{{REQUIRED}: {{{terms}}}}}}}");
        let case = Case::new().group("node: {labels: {tier: gpu}}").daemon_set("agent", "1", &affinity);
        assert_eq!(case.waiting(2, "train", "2", "").outcome(), outcome);
    }
}

/// <https://github.com/aws/karpenter-provider-aws/issues/3199>
#[test]
fn a_daemon_set_is_sized_by_its_live_pods_and_placed_by_its_template() {
    let on_home = "nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [home]}]}]";
    let case = Case::new().group("node: {allocatable: {cpu: '16'}}");
    let case = case.another_group("name: large, price: 2, node: {allocatable: {cpu: '32'}}").permanent("home", 2);
    let case = case.daemon_set("agent", "630m", "").daemon("agent-1", "1630m", "home");
    let case = case.and(&format!("spec: {{affinity: {{nodeAffinity: {{{REQUIRED}: {{{on_home}}}}}}}}}"));
    assert_eq!(case.waiting(1, "big", "15", "").outcome(), "add 1 large");
}

/// <https://github.com/kubernetes-sigs/karpenter/issues/2742>
#[test]
fn any_topology_term_of_a_volume_or_a_class_will_do() {
    let terms =
        |field: &str| ["a", "b", "c"].map(|z| format!("{{{field}: [{{key: {ZONE}, operator: In, values: [{z}]}}]}}"));
    let case = Case::new().group(&format!("node: {{labels: {{{ZONE}: c}}}}"));
    let case = case.another_group(&format!("name: cheap, price: 0.5, node: {{labels: {{{ZONE}: d}}}}"));
    let case = case.waiting(1, "db", "1", &uses_claim("data"));

    let affinity =
        format!("nodeAffinity: {{required: {{nodeSelectorTerms: [{}]}}}}", terms("matchExpressions").join(","));
    assert_eq!(case.clone().bound_claim("data", &affinity).outcome(), "add 1 g");

    let case = case.object("apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: apps, name: data}");
    let case = case.and("spec: {storageClassName: zonal}").object("apiVersion: storage.k8s.io/v1, kind: StorageClass");
    let case = case.and("metadata: {name: zonal}, provisioner: example.com, volumeBindingMode: WaitForFirstConsumer");
    assert_eq!(
        case.and(&format!("allowedTopologies: [{}]", terms("matchLabelExpressions").join(","))).outcome(),
        "add 1 g"
    );
}

/// <https://github.com/kubernetes-sigs/karpenter/issues/2915>
#[test]
fn one_batch_does_not_pass_the_limit() {
    let case = Case::new().pool("max_nodes: 4").node("n1").running("big", "4", "n1").waiting(100, "web", "3", "");
    let plan = case.plan();
    assert_eq!(plan.pools[0].add.iter().map(|add| add.count).sum::<u32>(), 3);
    assert_eq!(plan.unplaced.iter().filter(|each| each.reason == UnplacedReason::Limit).count(), 97);
}
