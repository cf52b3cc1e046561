//! Turns Karpenter's NodePools into pools, and its EC2NodeClasses into providers.

mod budgets;
mod class;
mod image;
mod left_out;
mod machine;
mod node;
mod pool;
mod requirements;
mod site;

use ebbtide_model::UsageError;
use kube::Client;

use self::class::Classes;
use self::site::Site;
use super::manifests::{Field, Manifest, Manifests, live};
use super::output::{Imported, Keys, Names};
use super::report::{Fate, Report};

const NODE_POOL: &str = "NodePool";
const CLASS: &str = "EC2NodeClass";
pub const KINDS: [&str; 6] = [NODE_POOL, CLASS, "Node", "NodeOverlay", "Provisioner", "AWSNodeTemplate"];
const PREAMBLE: &str = "\
# Imported from Karpenter. Every pool only observes, so as it stands this config changes nothing.
#
#   1. ebbtide check --config THIS_FILE
#   2. ebbtide run --config THIS_FILE --dry-run, beside Karpenter
#   3. Set one NodePool's limits to zero, and its pool to `mode: grow-only` and then to `mode: active`.
";
const NOT_FOUND: &str = "no NodePool or EC2NodeClass was found";
const TOO_OLD: &str = "Karpenter replaced this kind in version 0.32; turn it into a NodePool or an EC2NodeClass \
                       with karpenter-convert, and import that";

pub struct Request {
    pub cluster: Option<String>,
    pub region: Option<String>,
}

pub async fn read_cluster(client: &Client) -> anyhow::Result<Manifests> {
    let mut manifests = Manifests::default();
    for (group, plural) in [("karpenter.sh", "nodepools"), ("karpenter.k8s.aws", "ec2nodeclasses")] {
        let [new, old] = ["v1", "v1beta1"].map(|version| format!("/apis/{group}/{version}/{plural}"));
        manifests.objects.extend(live::read(client, plural, &[&new, &old]).await?);
    }
    // Overlays are only reported, so the import goes on without the right to list them.
    let overlays = live::read(client, "nodeoverlays", &["/apis/karpenter.sh/v1alpha1/nodeoverlays"]).await;
    manifests.objects.extend(overlays.unwrap_or_default());
    manifests.objects.extend(live::node_with_region(client).await);
    Ok(manifests)
}

pub fn import(manifests: &Manifests, request: &Request) -> anyhow::Result<Imported> {
    let (node_pools, node_classes) = (distinct(manifests, NODE_POOL)?, distinct(manifests, CLASS)?);
    let too_old = Vec::from_iter(manifests.of_kind("Provisioner").chain(manifests.of_kind("AWSNodeTemplate")));
    if node_pools.is_empty() && node_classes.is_empty() {
        let old = too_old.first().map(|object| format!("; there is a {}, but {TOO_OLD}", object.kind));
        return Err(manifests.nothing_found(&format!("{NOT_FOUND}{}", old.unwrap_or_default())).into());
    }
    let site = Site::find(request, manifests, &node_classes);
    let mut classes = Classes::read(&node_classes, &site)?;
    let mut group_names = Names::default();
    let mut pools = Vec::new();
    for node_pool in &node_pools {
        pools.push(pool::import(node_pool, &mut classes, &mut group_names)?);
    }
    if node_pools.is_empty() {
        pools = classes.all.iter().map(pool::stand_in).collect();
    }

    let mut report = Report::new(PREAMBLE, "Karpenter".into(), manifests.skipped.clone());
    for (objects, reasons) in [(&node_pools, left_out::OF_POOL), (&node_classes, left_out::OF_CLASS)] {
        for object in objects {
            left_out::BOOKKEEPING.iter().for_each(|path| Field::of(object, path).mark());
            Field::of(object, "").report_the_rest(reasons);
            object.report_to(&mut report);
        }
    }
    for object in too_old {
        object.note("spec", Fate::ToDo, TOO_OLD);
        object.report_to(&mut report);
    }
    for overlay in manifests.of_kind("NodeOverlay") {
        let text = "there are no overlays; see the provider's on_demand_prices, `commitments`, and node.allocatable";
        overlay.note("spec", Fate::LeftOut, text);
        overlay.report_to(&mut report);
    }
    let mut top = Keys::default();
    top.set("version", 1);
    if !classes.providers.is_empty() {
        top.set("providers", classes.providers);
    }
    top.set("pools", pools);
    Imported::new(&top, &report)
}

/// One object of each name. Other projects have a kind named NodePool too.
fn distinct<'a>(manifests: &'a Manifests, kind: &'a str) -> Result<Vec<&'a Manifest>, UsageError> {
    let is_karpenters =
        |object: &&Manifest| object.api_version().is_empty() || object.api_version().contains("karpenter");
    let mut objects: Vec<&Manifest> = Vec::new();
    for object in manifests.of_kind(kind).filter(is_karpenters) {
        match objects.iter().find(|other| !other.name().is_empty() && other.name() == object.name()) {
            None => objects.push(object),
            Some(same) if same.value["spec"] == object.value["spec"] => {}
            Some(other) => {
                return Err(Field::of(object, "metadata.name").refuse(format!(
                    "{} has another {kind} of this name; name the files of one cluster, \
                     or pipe the output of `kubectl kustomize` to this command with - as FILE",
                    other.file.display()
                )));
            }
        }
    }
    Ok(objects)
}
