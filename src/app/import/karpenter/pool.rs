//! A NodePool, which becomes a pool.

use std::time::Duration;

use ebbtide_model::config::Pool;
use ebbtide_model::{CPU, EPHEMERAL_STORAGE, MEMORY, PODS, UsageError, keys};
use serde_yaml::Mapping;

use super::class::{Class, Classes};
use super::requirements::{CLASS_LABEL, POOL_LABEL, Requirements};
use super::{CLASS, budgets, node};
use crate::import::manifests::{Field, Manifest, placeholders, values};
use crate::import::output::{Keys, MOST_NODES, Names, duration};
use crate::import::report::Fate;

const DEFAULT_EXPIRY: Duration = Duration::from_hours(720);

pub fn import(manifest: &Manifest, classes: &mut Classes<'_>, group_names: &mut Names) -> Result<Keys, UsageError> {
    let name_field = Field::of(manifest, "metadata.name");
    let name = name_field.required(values::label_value)?.filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| name_field.refuse("write a name that a label can hold"))?;
    let spec = Field::of(manifest, "spec");
    let template = spec.get("template");
    if !template.get("spec").value.is_mapping() {
        return Err(template.get("spec").refuse("it is missing; import a whole NodePool, and not a patch for one"));
    }
    let selector = format!("{POOL_LABEL}={name}");
    let mut pool = observing(&name, &selector);
    size(&spec, &mut pool)?;
    budgets::carry(&spec, &mut pool)?;
    lifetime(&spec, &mut pool)?;

    let reference = template.get("spec.nodeClassRef");
    let is_ec2 = reference.value["kind"].as_str().is_none_or(|kind| kind == CLASS);
    let mut requirements = Requirements::read(&template, is_ec2)?;
    let mut provider = provider(&reference, is_ec2, classes, &mut requirements);
    let kubelet = template.get("spec.kubelet");
    if let Some(shared) = provider.as_ref().filter(|_| kubelet.is_set()) {
        provider = Some(classes.with_kubelet(shared, &name, &kubelet)?);
    }
    let taints = node::taints(&template)?;
    let mut groups = Vec::new();
    for variant in requirements.variants() {
        let mut group = Keys::default();
        let suffix: String = variant.iter().map(|(_, value)| format!("-{value}")).collect();
        group.set("name", group_names.take(&format!("{name}{suffix}")));
        provider.iter().for_each(|provider| group.set("provider", provider.as_str()));
        let narrowing: String = variant.iter().map(|(key, value)| format!(",{key}={value}")).collect();
        group.set("selector", format!("{selector}{narrowing}"));
        group.set("requirements", requirements.lines());
        let mut node = Keys::default();
        if !requirements.labels().is_empty() {
            node.set("labels", requirements.labels());
        }
        node.0.extend(taints.0.clone());
        group.set("node", node);
        groups.push(group);
    }
    pool.set("groups", groups);
    Ok(pool)
}

/// A config needs a pool, so a class that comes with no NodePool gets one for its present nodes.
pub fn stand_in(class: &Class<'_>) -> Keys {
    let text = format!(
        "none was given, so the pool {} only watches this class's nodes; import the NodePools too before a pool acts",
        class.name
    );
    class.manifest.note("NodePool", Fate::ToDo, text);
    let selector = format!("{CLASS_LABEL}={}", class.name);
    let mut pool = observing(&class.name, &selector);
    pool.set("max_nodes", MOST_NODES);
    let mut group = Keys::default();
    group.set("name", class.name.as_str());
    class.provider.iter().for_each(|provider| group.set("provider", provider.as_str()));
    group.set("selector", selector);
    group.set("requirements", vec![keys::ARCH, keys::CAPACITY_TYPE]);
    pool.set("groups", vec![group]);
    pool
}

fn observing(name: &str, selector: &str) -> Keys {
    let mut pool = Keys::default();
    pool.set("name", name);
    pool.set("selector", selector);
    pool.set("mode", "observe");
    pool
}

fn provider(
    reference: &Field<'_>,
    is_ec2: bool,
    classes: &Classes<'_>,
    requirements: &mut Requirements,
) -> Option<String> {
    reference.mark();
    let name = reference.value["name"].as_str().unwrap_or_default();
    let class = classes.get(name).filter(|_| is_ec2);
    if class.is_some_and(|class| class.provider.is_none()) {
        requirements.ask_for_windows();
    }
    let lack = match class.and_then(|class| class.provider.as_ref()) {
        _ if requirements.is_for_windows() => {
            "the ec2 provider launches only Linux; leave this pool to Karpenter".into()
        }
        Some(provider) => {
            reference.carried(format!("the provider {provider}"));
            return Some(provider.clone());
        }
        None if !is_ec2 => "only an EC2NodeClass becomes one; add one, and check the labels in `requirements`".into(),
        None if placeholders::find(name).is_some() => format!("fill in {name}, and import that EC2NodeClass too"),
        None => format!("import the EC2NodeClass {name:?} too, or add one of kind ec2"),
    };
    reference.to_do(format!("the pool has no provider: {lack}"));
    None
}

fn size(spec: &Field<'_>, pool: &mut Keys) -> Result<(), UsageError> {
    let weight = spec.get("weight");
    if let Some(priority) = weight.read(values::integer)? {
        weight.carried("priority");
        pool.set("priority", priority);
    }
    let (replicas, nodes) = (spec.get("replicas"), spec.get("limits.nodes"));
    if let Some(count) = replicas.read(values::count)? {
        replicas.carried("min_nodes and max_nodes; raise the latter to let a node be replaced before it goes");
        nodes.left_out("replicas fixes the size");
        pool.set("min_nodes", count);
        pool.set("max_nodes", count);
    } else {
        let most = nodes.read(values::count)?.unwrap_or(MOST_NODES);
        nodes.carried_or_default(format!("max_nodes is {most}"));
        pool.set("max_nodes", most);
    }
    let mut limits = Mapping::new();
    for (name, field) in spec.get("limits").entries()?.into_iter().filter(|(name, _)| name != "nodes") {
        let is_extended = name.starts_with("hugepages-") || name.contains('/') && keys::is_label_key(&name);
        if !is_extended && ![CPU, MEMORY, PODS, EPHEMERAL_STORAGE].contains(&name.as_str()) {
            field.left_out("no node has such a resource");
        } else if let Some(amount) = field.read(values::quantity)? {
            field.carried("max_resources; it counts what is allocatable, which is a little less than the capacity");
            limits.insert(name.into(), amount.into());
        }
    }
    if !limits.is_empty() {
        pool.set("max_resources", limits);
    }
    Ok(())
}

fn lifetime(spec: &Field<'_>, pool: &mut Keys) -> Result<(), UsageError> {
    let is_beta = spec.manifest.api_version().ends_with("v1beta1");
    let expiry = spec.get(if is_beta { "disruption.expireAfter" } else { "template.spec.expireAfter" });
    let age = if expiry.is_set() { expiry.read(budgets::span_or_never)? } else { Some(Some(DEFAULT_EXPIRY)) };
    match age {
        Some(Some(age)) if age.as_secs() <= Pool::new("", 0).startup_timeout.as_secs() => {
            expiry.to_do("it is not carried over, since max_uptime must be longer than startup_timeout; set both");
        }
        Some(Some(age)) => {
            expiry.carried_or_default(format!(
                "max_uptime is {}; old nodes go at the pace of migration.rate",
                duration(age)
            ));
            pool.set("max_uptime", duration(age));
        }
        Some(None) => expiry.carried("there is no max_uptime"),
        None => {}
    }
    let grace = spec.get("template.spec.terminationGracePeriod");
    if let Some(timeout) = grace.read(values::span)? {
        grace.carried("drain.timeout with drain.force; a pod with do-not-disrupt still keeps its node");
        pool.set("drain.timeout", duration(timeout));
        pool.set("drain.force", true);
    }
    Ok(())
}
