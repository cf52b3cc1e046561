//! The rights that the daemon needs in the cluster that it scales.

use ebbtide_adapters::kubernetes::migrations;
use ebbtide_adapters::providers::{Kubernetes, Right};
use ebbtide_model::cluster::ClusterError;
use ebbtide_model::config::provider::ApiServer;
use ebbtide_model::config::{Config, LoneReplicas, Pool};
use ebbtide_model::provider::Finding;
use futures::future::join_all;

use crate::daemon::LEASE;

const READ: &[&str] = &["list", "watch"];
/// The API group, the resource and the verbs.
type Rule = (&'static str, &'static str, &'static [&'static str]);

const EVERYWHERE: [Rule; 11] = [
    ("", "nodes", &["get", "list", "watch", "patch", "delete"]),
    ("", "pods", &["get", "list", "watch"]),
    ("", "pods/eviction", &["create"]),
    ("", "namespaces", READ),
    ("", "persistentvolumeclaims", READ),
    ("", "persistentvolumes", READ),
    ("apps", "daemonsets", READ),
    ("policy", "poddisruptionbudgets", READ),
    ("storage.k8s.io", "storageclasses", READ),
    ("storage.k8s.io", "csinodes", READ),
    ("events.k8s.io", "events", &["create"]),
];
/// A surge reads the pod's owners, and checks that nothing selects on the label that it removes. The daemon
/// runs without these rights.
const FOR_SURGES: [Rule; 4] = [
    ("apps", "deployments", READ),
    ("apps", "replicasets", &["get"]),
    ("", "services", &["list"]),
    ("networking.k8s.io", "networkpolicies", &["list"]),
];
/// The daemon runs without these rights too.
const FOR_DEVICES_AND_GANGS: [(&str, &[&str]); 5] = [
    ("resource.k8s.io", &["resourceslices", "deviceclasses", "resourceclaims", "resourceclaimtemplates"]),
    ("storage.k8s.io", &["csidrivers", "csistoragecapacities"]),
    ("scheduling.k8s.io", &["priorityclasses", "podgroups", "workloads"]),
    ("scheduling.x-k8s.io", &["podgroups"]),
    ("scheduling.volcano.sh", &["podgroups"]),
];
const FOR_REQUESTS: [Rule; 3] = [
    ("", "podtemplates", READ),
    ("autoscaling.x-k8s.io", "provisioningrequests", READ),
    ("autoscaling.x-k8s.io", "provisioningrequests/status", &["patch"]),
];
const FOR_BUFFERS: [Rule; 3] = [
    ("", "podtemplates", READ),
    ("autoscaling.x-k8s.io", "capacitybuffers", READ),
    ("autoscaling.x-k8s.io", "capacitybuffers/status", &["patch"]),
];
const IN_STATE_NAMESPACE: [Rule; 2] =
    [("", "configmaps", &["get", "list", "create", "update"]), ("coordination.k8s.io", "leases", &["create"])];
const OUR_LEASE: Rule = ("coordination.k8s.io", "leases", &["get", "update"]);

pub async fn missing(client: &kube::Client, config: &Config) -> Vec<Finding> {
    let api = Kubernetes::new(ApiServer::default(), client);
    let right = |namespace, (group, resource, verbs): Rule| Right { namespace, group, resource, name: None, verbs };
    let rights = EVERYWHERE.map(|rule| right("", rule)).into_iter();
    let rights = rights.chain(IN_STATE_NAMESPACE.map(|rule| right(config.state_namespace.as_str(), rule)));
    let rights = rights.chain([Right { name: Some(LEASE), ..right(config.state_namespace.as_str(), OUR_LEASE) }]);
    let marks_pods = config.pools.iter().any(|Pool { scale_up, scale_down, .. }| {
        scale_up.steer || scale_down.deletion_costs || scale_down.lone_replicas == LoneReplicas::Surge
    });
    let deletes_pods = config.pools.iter().any(|pool| pool.drain.force || pool.drain.delete_pods);
    let rights = rights
        .chain(marks_pods.then(|| right("", ("", "pods/status", &["patch"]))))
        .chain(deletes_pods.then(|| right("", ("", "pods", &["delete"]))))
        .chain(
            FOR_REQUESTS
                .into_iter()
                .filter(|_| config.pools.iter().any(|it| it.provisioning_requests))
                .map(|it| right("", it)),
        )
        .chain(
            FOR_BUFFERS
                .into_iter()
                .filter(|_| config.pools.iter().any(|it| it.capacity_buffers))
                .map(|it| right("", it)),
        )
        .chain([Right { name: Some("cluster-autoscaler-status"), ..right("", ("", "configmaps", &["list"])) }]);
    let mut findings: Vec<_> =
        join_all(rights.map(|right| api.missing_right(right))).await.into_iter().flatten().collect();
    let for_surges = join_all(FOR_SURGES.map(|rule| api.missing_right(right("", rule)))).await.into_iter().flatten();
    findings.extend(for_surges.map(|it| Finding::warning(format!("{}, so lone replicas stay", it.problem), it.fix)));
    let optional =
        FOR_DEVICES_AND_GANGS.into_iter().flat_map(|(group, all)| all.iter().map(move |it| (group, *it, READ)));
    let lacking =
        Vec::from_iter(join_all(optional.map(|rule| api.missing_right(right("", rule)))).await.into_iter().flatten());
    findings.extend(lacking.first().map(|first| {
        let problem =
            format!("{} optional rights are missing, so devices, gangs or storage capacity go unseen", lacking.len());
        Finding::warning(format!("{problem}; the first: {}", first.problem), "apply the roles of the current chart")
    }));
    findings.extend(for_migrations(client, config, &api).await);
    findings.dedup();
    findings
}

/// The daemon runs without this right, and has no use for it where the kind is not defined.
async fn for_migrations(client: &kube::Client, config: &Config, api: &Kubernetes) -> Option<Finding> {
    config.pools.iter().find(|pool| pool.migration.enabled)?;
    if let Err(ClusterError::NotFound(_)) = migrations::probe(client).await {
        return None;
    }
    let (group, resource, verbs) = ("clusterman.yelp.com", "nodemigrations", &["list", "watch", "patch"]);
    let finding = api.missing_right(Right { namespace: "", group, resource, name: None, verbs }).await?;
    Some(Finding::warning(format!("{}, so no migration will run", finding.problem), finding.fix))
}
