//! The labels, annotations and taints that ebbtide reads or writes.

/// The prefix of every key of ours.
pub const OWN_PREFIX: &str = "ebbtide.dev/";

// Node labels.
pub const POOL: &str = "clusterman.com/pool";
pub const GROUP: &str = "ebbtide.dev/group";
pub const WORKER_TYPE: &str = "worker-type";
pub const BURST: &str = "burst";
pub const PERMANENT: &str = "permanent";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const OS: &str = "kubernetes.io/os";
pub const ARCH: &str = "kubernetes.io/arch";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const REGION: &str = "topology.kubernetes.io/region";
pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
/// Karpenter's key, since that is the one that pods select on.
pub const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";
pub const SPOT: &str = "spot";
pub const ON_DEMAND: &str = "on-demand";
pub const BETA_ARCH: &str = "beta.kubernetes.io/arch";
pub const BETA_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";
pub const BETA_REGION: &str = "failure-domain.beta.kubernetes.io/region";
pub const BETA_INSTANCE_TYPE: &str = "beta.kubernetes.io/instance-type";
pub const CONTROL_PLANE_ROLES: [&str; 4] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/controlplane",
    "node-role.kubernetes.io/master",
    "node-role.kubernetes.io/etcd",
];
pub const LEGACY_ROLE: &str = "kubernetes.io/role";
pub const EXCLUDE_FROM_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// What marks the nodes of virtual-kubelet, of EKS Fargate and of Liqo.
pub const VIRTUAL_NODE_LABELS: [(&str, &str); 3] =
    [("type", "virtual-kubelet"), ("eks.amazonaws.com/compute-type", "fargate"), ("liqo.io/type", "virtual-node")];
pub const VIRTUAL_NODE_TAINTS: [&str; 2] = ["virtual-kubelet.io/provider", "virtual-node.liqo.io/not-allowed"];
/// A topology key with one of these words names a place that nodes share.
const SHARED_PLACES: [&str; 6] = ["zone", "region", "location", "datacenter", "domain", "rack"];

/// The zone of a planned node whose provider will choose among several. Not a valid label value, so no selector can
/// name it.
pub const SOME_ZONE: &str = "(any)";

// Node annotations.
pub const WORKER_TTL: &str = "worker-ttl";
pub const RESERVED: &str = "ebbtide.dev/reserved";
pub const DRAIN_REASON: &str = "ebbtide.dev/drain-reason";
/// An annotation that exists only in a snapshot. It says what could not be read of a node, which is then pinned.
pub const UNREADABLE: &str = "ebbtide.dev/unreadable";
pub const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
pub const DELAY_DELETION_PREFIX: &str = "delay-deletion.cluster-autoscaler.kubernetes.io/";
/// Also a pod annotation.
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

// Pod labels.
pub const POD_TEMPLATE_HASH: &str = "pod-template-hash";
/// The labels whose value a Deployment or an Argo Rollout appends to the names of its ReplicaSets.
pub const TEMPLATE_HASHES: [&str; 2] = [POD_TEMPLATE_HASH, "rollouts-pod-template-hash"];
/// The revision of a StatefulSet's pod.
pub const REVISION_HASH: &str = "controller-revision-hash";
/// Names the OpenShift DeploymentConfig of a pod whose ReplicationController is one of its revisions.
pub const DEPLOYMENT_CONFIG: &str = "deploymentconfig";
pub const COSCHEDULING_GROUP: &str = "scheduling.x-k8s.io/pod-group";

// Pod annotations.
pub const VOLCANO_GROUP: [&str; 2] = ["scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"];
pub const VOLCANO_TASK: &str = "volcano.sh/task-spec";
/// The second is deprecated.
pub const CONSUMED_REQUEST: [&str; 2] = [
    "autoscaling.x-k8s.io/consume-provisioning-request",
    "cluster-autoscaler.kubernetes.io/consume-provisioning-request",
];
pub const SAFE_TO_EVICT: [&str; 2] = ["clusterman.com/safe_to_evict", "cluster-autoscaler.kubernetes.io/safe-to-evict"];
pub const SAFE_LOCAL_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
pub const SCALE_UP_DELAY: &str = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay";
pub const DAEMONSET_POD: &str = "cluster-autoscaler.kubernetes.io/daemonset-pod";
/// Holds the node that we wrote to `status.nominatedNodeName`, which tells our nominations from the scheduler's.
pub const NOMINATED: &str = "ebbtide.dev/nominated";
/// A label. Cluster API's own drain lets a pod with the value `wait-completed` finish.
pub const CLUSTER_API_DRAIN: &str = "cluster.x-k8s.io/drain";
/// Overrides `scale_down.lone_replicas` for one workload.
pub const LONE_REPLICA: &str = "ebbtide.dev/lone-replica";
/// On a pod that we took out of its ReplicaSet. Holds the ReplicaSet's name, which ends in the label that we removed.
pub const SURGE: &str = "ebbtide.dev/surge";
pub const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
/// Repeats the deletion cost that we set, which tells that cost from one that someone else set.
pub const OUR_DELETION_COST: &str = "ebbtide.dev/deletion-cost";

// Labels and the annotation of a NodeMigration.
pub const MIGRATION_STATUS: &str = "clusterman.yelp.com/migration_status";
pub const MIGRATION_ATTEMPTS: &str = "clusterman.yelp.com/attempts";
pub const MIGRATION_PROGRESS: &str = "ebbtide.dev/progress";

// Taints.
pub const TERMINATING: &str = "ebbtide.dev/terminating";
pub const CANDIDATE: &str = "ebbtide.dev/candidate";
/// On the nodes that should empty first while the pool's load is moving.
pub const EMPTYING: &str = "ebbtide.dev/emptying";
pub const STARTING: &str = "ebbtide.dev/starting";
/// On a node whose free capacity is set aside for pods that have yet to be evicted.
pub const PROMISED: &str = "ebbtide.dev/promised";
/// On a node that must be removed, while it waits for pods that run to completion.
pub const FINISHING: &str = "ebbtide.dev/finishing";
/// The taints that a plan's adjustments set and lift.
pub const STEERING_TAINTS: [&str; 5] = [CANDIDATE, EMPTYING, STARTING, PROMISED, FINISHING];
pub const NOT_READY: &str = "node.kubernetes.io/not-ready";
pub const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
pub const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";
/// What other autoscalers put on a node that they are draining.
pub const FOREIGN_DRAIN_TAINTS: [&str; 4] = [
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "clusterman.yelp.com/terminating",
    "atlassian.com/escalator",
];
/// What termination handlers put on a node whose machine is about to be taken away.
pub const TERMINATION_TAINT_PREFIXES: [&str; 2] =
    ["aws-node-termination-handler/", "cloud.google.com/impending-node-termination"];
/// Taints that an agent removes once a new node is set up. Keys with one of [`STARTUP_TAINT_WORDS`] count too.
pub const STARTUP_TAINT_PREFIXES: [&str; 6] = [
    UNREACHABLE,
    "nidhogg.uswitch.com/",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "karpenter.sh/unregistered",
    "readiness.k8s.io/",
];
/// Each network, storage or mesh agent has a key of its own, such as `efs.csi.aws.com/agent-not-ready`,
/// `cni.istio.io/not-ready` or Kuma's `NodeReadiness`. No list of keys could be complete, so these words are matched
/// anywhere in the key.
const STARTUP_TAINT_WORDS: [&str; 8] = [
    "network-unavailable",
    "not-ready",
    "notready",
    "NotReady",
    "unready",
    "uninitialized",
    "not-initialized",
    "NodeReadiness",
];
/// Taints that describe one node's condition, and so say nothing about the next node of its group.
pub const STATUS_TAINT_PREFIXES: [&str; 6] = [
    OWN_PREFIX,
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cluster.x-k8s.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "DeletionCandidateOfClusterAutoscaler",
];

/// How annotations spell yes and no, in any case.
pub const TRUE: [&str; 6] = ["true", "t", "yes", "y", "on", "1"];
pub const FALSE: [&str; 6] = ["false", "f", "no", "n", "off", "0"];

pub fn is_one_of(value: &str, words: &[&str]) -> bool {
    words.iter().any(|word| value.eq_ignore_ascii_case(word))
}

/// Whether a storage driver's topology key names a place that nodes share, and not one node.
pub fn is_shared_place(key: &str) -> bool {
    SHARED_PLACES.iter().any(|word| key.contains(word))
}

/// Whether this is the key of a taint that an agent removes once a new node is set up.
pub fn is_startup_taint(key: &str) -> bool {
    STARTUP_TAINT_PREFIXES.iter().any(|prefix| key.starts_with(prefix)) || startup_taint_word(key).is_some()
}

/// The word that makes this the key of a startup taint, if one does.
pub fn startup_taint_word(key: &str) -> Option<&'static str> {
    STARTUP_TAINT_WORDS.into_iter().find(|word| key.contains(word))
}

/// Whether the API server accepts this as the key of a label, an annotation or a taint.
pub fn is_label_key(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name));
    !name.is_empty() && is_label_value(name) && prefix.is_none_or(is_dns_subdomain)
}

pub fn is_label_value(value: &str) -> bool {
    value.is_empty() || value.len() <= 63 && is_word(value, u8::is_ascii_alphanumeric, b"-_.")
}

pub fn is_dns_subdomain(text: &str) -> bool {
    let lower_alphanumeric = |c: &u8| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 253 && text.split('.').all(|part| is_word(part, lower_alphanumeric, b"-"))
}

fn is_word(text: &str, anywhere: impl Fn(&u8) -> bool, inside: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(&anywhere)
        && bytes.last().is_some_and(&anywhere)
        && bytes.iter().all(|c| anywhere(c) || inside.contains(c))
}
