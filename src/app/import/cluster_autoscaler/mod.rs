//! Turns Cluster Autoscaler's flags and its priority expander's ConfigMap into a config with one pool.

mod flags;
mod groups;
mod left_out;
mod pattern;
mod priorities;
mod provider;
mod settings;
mod workload;

use ebbtide_model::keys;
use kube::Client;

use self::flags::Flags;
use self::provider::Cloud;
use self::workload::Workload;
use super::manifests::{Manifest, Manifests, live, values};
use super::output::{Imported, Keys};
use super::report::Report;

pub const KINDS: [&str; 6] = ["Deployment", "DaemonSet", "StatefulSet", "Pod", "ConfigMap", "Node"];
const PRIORITIES: &str = "cluster-autoscaler-priority-expander";
const STATUS: &str = "cluster-autoscaler-status";
const PREAMBLE: &str = "\
# Imported from Cluster Autoscaler. The pool only observes, so as it stands this config changes nothing.
#
#   1. ebbtide check --config THIS_FILE
#   2. ebbtide run --config THIS_FILE --dry-run, beside Cluster Autoscaler
#   3. Stop Cluster Autoscaler, and set the pool to `mode: grow-only` and then to `mode: active`.
";

pub struct Request {
    /// Which of several to import: `NAME` or `NAMESPACE/NAME`.
    pub deployment: Option<String>,
    pub region: Option<String>,
}

pub async fn read_cluster(client: &Client, request: &Request) -> anyhow::Result<Manifests> {
    let mut manifests = Manifests::default();
    // kOps runs it as a Deployment, some installers as a DaemonSet on the control plane.
    for plural in ["deployments", "daemonsets"] {
        if !manifests.objects.iter().any(workload::runs_the_autoscaler) {
            manifests.objects = live::read(client, plural, &[&format!("/apis/apps/v1/{plural}")]).await?;
        }
    }
    let flags = Flags::of(&Workload::find(&manifests, request.deployment.as_deref())?)?;
    let namespace = namespace(&flags);
    let names = [PRIORITIES.to_owned(), status_name(&flags)];
    for name in names.iter().filter(|name| keys::is_dns_subdomain(name) && keys::is_dns_subdomain(&namespace)) {
        let url = format!("/api/v1/namespaces/{namespace}/configmaps/{name}");
        manifests.objects.extend(live::read(client, &format!("the ConfigMap {name}"), &[&url]).await?);
    }
    manifests.objects.extend(live::node_with_region(client).await);
    Ok(manifests)
}

pub fn import(manifests: &Manifests, request: &Request) -> anyhow::Result<Imported> {
    let workload = Workload::find(manifests, request.deployment.as_deref())?;
    let flags = Flags::of(&workload)?;
    let priorities = config_map(manifests, PRIORITIES, &flags);
    let status = config_map(manifests, &status_name(&flags), &flags);

    let (mut top, mut pool) = (Keys::default(), Keys::default());
    top.set("version", 1);
    pool.set("name", "workers");
    pool.set("selector", "");
    pool.set("mode", "observe");
    settings::carry(&flags, &mut top, &mut pool)?;

    let cloud = Cloud::of(&flags)?;
    let mut groups = groups::read(&flags, cloud, status)?;
    priorities::apply(&flags, priorities, &mut groups)?;
    match cloud {
        Cloud::Aws => {
            let region = provider::region(&workload, request.region.as_deref(), manifests.region())?;
            provider::aws(&flags, &region, &mut groups, &mut top);
        }
        Cloud::ClusterApi => provider::cluster_api(&flags, &mut groups, &mut top),
        Cloud::Hetzner => provider::hetzner(&flags, &mut groups),
        Cloud::Other => provider::none(&flags),
    }
    let mut startup_taints = Vec::new();
    for flag in flags.all("startup-taint").chain(flags.all("ignore-taint")) {
        startup_taints.extend(flag.carry(values::label_key, "each group's node.startup_taints")?);
    }
    groups::write(groups, &startup_taints, &flags, &mut pool)?;
    top.set("pools", vec![pool]);

    flags.report_the_rest();
    workload.report_variables();
    let mut report = Report::new(PREAMBLE, "Cluster Autoscaler".into(), manifests.skipped.clone());
    for object in [Some(workload.manifest), priorities, status].into_iter().flatten() {
        object.report_to(&mut report);
    }
    Imported::new(&top, &report)
}

/// Where it keeps its ConfigMaps.
fn namespace(flags: &Flags<'_>) -> String {
    flags.text("namespace").unwrap_or("kube-system").to_owned()
}

fn status_name(flags: &Flags<'_>) -> String {
    flags.text("status-config-map-name").unwrap_or(STATUS).to_owned()
}

/// A manifest often leaves its namespace to the tool that applies it, so the namespace only decides among several.
fn config_map<'a>(manifests: &'a Manifests, name: &str, flags: &Flags<'_>) -> Option<&'a Manifest> {
    let namespace = namespace(flags);
    let named = manifests.of_kind("ConfigMap").filter(|map| map.name() == name);
    named.min_by_key(|map| map.namespace() != Some(namespace.as_str()))
}
