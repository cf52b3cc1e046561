//! Why a key that Clusterman reads has no counterpart. A reason also covers the keys below its own.

use crate::import::reasons::{Reasons, find};

const ALERTS: &str = "ebbtide sends no alerts itself; alert on its Prometheus metrics";
const RETRIES: &str = "a pod is evicted as soon as its budget allows, so there is no delay to set";

const OF_EITHER: Reasons = &[
    (&["autoscale_signal.period_minutes"], "a pending pod wakes the loop at once, and a node must be idle for 10m"),
    (
        &["autoscale_signal.parameters.pending_pods_multiplier"],
        "each pending pod is placed on a node and counts once; `headroom` keeps more room",
    ),
    (
        &["autoscale_signal.parameters.v2", "autoscale_signal.parameters.per_pod_resource_requests"],
        "there is one rule: every pod that can be placed is bought for, whatever the margin",
    ),
    (
        &["autoscale_signal.parameters.pending_pods_max_scheduling_seconds"],
        "nothing is bought for a pod that it would not help, however long that pod has waited",
    ),
    (
        &[
            "autoscale_signal.parameters.detect_reason",
            "autoscale_signal.repository",
            "autoscaling.setpoint_margin",
            "pool_owner",
        ],
        "Clusterman 4.22 does not read it either",
    ),
    (
        &[
            "autoscale_signal.internal",
            "autoscale_signal.name",
            "autoscale_signal.namespace",
            "autoscale_signal.branch_or_tag",
            "autoscale_signal.required_metrics",
            "autoscale_signal.parameters",
        ],
        "ebbtide has no signals: it sizes every pool by its pods' requests",
    ),
    (&["sensu_config"], ALERTS),
];

const OF_POOL: Reasons = &[
    (&["resource_groups.asg.aws_api_cache_bucket"], "ebbtide asks Auto Scaling itself, and reuses each answer"),
    (&["resource_groups.sfr"], "ebbtide cannot scale a Spot Fleet"),
    (
        &["autoscaling.prevent_scale_down_after_capacity_loss", "autoscaling.instance_loss_threshold"],
        "Clusterman's guard is off, and ebbtide keeps its default one; brakes.max_lost: 100% turns that off",
    ),
    (&["autoscaling.killable_nodes_prioritizing_v2"], "the node whose largest pod is smallest always goes first"),
    (&["draining_enabled"], "ebbtide always drains a node before it destroys the machine"),
    (&["draining.redraining_delay_seconds"], RETRIES),
    (
        &["node_migration.strategy.bootstrap_wait", "node_migration.health_check_interval"],
        "nodes are watched, not polled",
    ),
    (
        &[
            "node_migration.ignore_pod_health",
            "node_migration.orphan_capacity_tollerance",
            "node_migration.max_uptime_worker_skips",
        ],
        "a drain begins once each of its pods has a home, so there is no pool-wide health check to tune",
    ),
    (&["alert_on_max_capacity"], ALERTS),
];

const OF_SERVICE: Reasons = &[
    (
        &[
            "autoscaling.setpoint",
            "autoscaling.target_capacity_margin",
            "autoscaling.excluded_resources",
            "exclude_daemonset_pods",
        ],
        "every pool has its own",
    ),
    (
        &[
            "autoscaling.prevent_scale_down_after_capacity_loss",
            "autoscaling.instance_loss_threshold",
            "autoscaling.orphan_instance_uptime_threshold_seconds",
        ],
        "Clusterman reads it only from a pool file",
    ),
    (&["autoscaling.default_signal_role", "aws.signals_bucket"], "ebbtide runs no external signal"),
    (&["aws.access_key_file"], "credentials come from the AWS SDK's usual sources, or the provider's `credentials`"),
    (&["aws.endpoint_url"], "it is a pattern for many services; if you need one, set the provider's `endpoint`"),
    (&["aws.state_table"], "state is kept in the cluster; a pause is not carried over, so use `ebbtide pause`"),
    (&["aws.region", "cluster_config_directory"], "Clusterman overwrites it when it starts"),
    (&["batches.node_migration.failed_attemps_margin"], "no pool has a node_migration"),
    (&["batches"], "one process does all the work, and watches where Clusterman polls"),
    (&["global_redraining_delay_seconds"], RETRIES),
    (&["drain_termination_timeout_seconds", "mesos_maintenance_timeout_seconds", "mesos"], "it is for Mesos"),
    (
        &["module_config", "module_env_config", "monitoring_client", "aws.add_entrypoint_info"],
        "it sets up Clusterman's own logs and metrics",
    ),
];

const OF_CLUSTER: Reasons = &[
    (&["kubeconfig_path"], "pass it as --kubeconfig, or run ebbtide in the cluster"),
    (&["aws_account_number"], "the credentials decide the account"),
    (&["drain_queue_url", "termination_queue_url", "always_delay_drain_processing"], "drains need no queue"),
    (&["warning_queue_url"], "no pool with a provider takes spot warnings"),
    (
        &["spot_fleet_resource_groups_cache_seconds", "auto_scaling_resource_groups_cache_seconds"],
        "it is for Clusterman's drainer; the provider's `refresh` says how long a listing is reused",
    ),
    (&["cluster_manager", "mesos_master_fqdn"], "ebbtide scales only Kubernetes"),
    (&["sensu_config"], ALERTS),
];

pub fn of_pool(key: &str) -> Option<&'static str> {
    find(OF_POOL, key).or_else(|| find(OF_EITHER, key))
}

pub fn of_service(key: &str, cluster: &str) -> Option<&'static str> {
    match key.strip_prefix("clusters.").map(|rest| rest.strip_prefix(cluster)?.strip_prefix('.')) {
        Some(Some(own)) => find(OF_CLUSTER, own),
        Some(None) => Some("it is for another cluster"),
        None => find(OF_SERVICE, key).or_else(|| find(OF_EITHER, key)),
    }
}
