//! What `ebbtide check` finds out about an Auto Scaling group.

use ebbtide_model::keys;
use ebbtide_model::provider::{Finding, GroupSpec};

use super::AwsAsg;
use super::client::Clients;
use super::fleet::Fleet;
use super::management::{NODE_GROUP_TAG, NodeGroup};
use super::template::Described;
use crate::providers::shared::aws::notices::check_queue;

impl AwsAsg {
    pub(super) async fn inspect(&self, group: &GroupSpec, clients: &Clients, fleet: &Fleet) -> Vec<Finding> {
        let (name, node_group) = (fleet.name(), self.managements.node_group(fleet).await);
        let described =
            Described::new(&self.config, &group.config, fleet, node_group.as_ref().unwrap_or(&NodeGroup::default()));
        let unreadable = described.unreadable.iter().map(|key| format!("cannot read the tag {key} of {name}"));
        let mut findings: Vec<_> = unreadable.map(|it| Finding::failure(it, "correct the tag, or remove it")).collect();
        if let Err(error) = clients.activities(name).await {
            findings.push(Finding::failure(error.to_string(), "allow autoscaling:DescribeScalingActivities"));
        }
        if let Err(error) = clients.is_refreshing(name).await {
            let problem = format!("an instance refresh of {name} would go unnoticed: {error}");
            findings.push(Finding::warning(problem, "allow autoscaling:DescribeInstanceRefreshes"));
        }
        if let Err(error) = node_group {
            let problem = format!("EKS manages {name}, whose labels, taints and updates cannot be read: {error}");
            findings.push(Finding::warning(problem, "allow eks:DescribeNodegroup"));
        }
        // EKS relies on both kinds of rebalancing, and drains the nodes itself.
        let is_self_managed = fleet.tag(NODE_GROUP_TAG).is_none();
        if is_self_managed && fleet.group.availability_zones().len() > 1 && !fleet.is_suspended("AZRebalance") {
            findings.push(Finding::warning(
                format!("{name} spans several zones, and AWS will terminate undrained instances to rebalance them"),
                format!("run `aws autoscaling suspend-processes --auto-scaling-group-name {name} --scaling-processes AZRebalance`"),
            ));
        }
        if fleet.group.max_instance_lifetime().is_some_and(|seconds| seconds > 0) {
            let problem = format!("{name} has a MaxInstanceLifetime, so AWS replaces old instances without a drain");
            findings.push(Finding::warning(problem, "set it to 0, and set the pool's `max_uptime`"));
        }
        if is_self_managed && fleet.group.capacity_rebalance() == Some(true) {
            let problem = format!("{name} has Capacity Rebalancing on, so AWS replaces spot instances without a drain");
            findings.push(Finding::warning(problem, "turn it off, and set the provider's `queue_url`"));
        }
        let is_mixed = described.varying_labels.iter().any(|key| key == keys::INSTANCE_TYPE);
        let is_unsized = described.template.allocatable.is_empty() && group.config.promised().allocatable.is_empty();
        let is_untyped = !is_mixed && !described.template.labels.contains(keys::INSTANCE_TYPE);
        if is_unsized && is_untyped && !self.config.instance_types.is_empty() {
            findings.push(Finding::warning(
                format!(
                    "the instance type of {name} is only in its launch template, so `instance_types` cannot size it"
                ),
                format!("state {} under the group's `node.labels`", keys::INSTANCE_TYPE),
            ));
        }
        if is_unsized && is_mixed {
            findings.push(Finding::warning(
                format!("{name} mixes instance types, and only its live nodes tell how small the smallest is"),
                "state that under the group's `node.allocatable`, or each type under the provider's `instance_types`",
            ));
        }
        findings.extend(check_queue(&clients.0, self.config.queue_url.as_deref()).await);
        findings
    }
}
