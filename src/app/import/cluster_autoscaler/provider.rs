//! The provider that scales the groups.

use ebbtide_model::{UsageError, keys};

use super::flags::Flags;
use super::groups::Group;
use super::workload::Workload;
use crate::import::manifests::placeholders::FILL_IN;
use crate::import::manifests::values;
use crate::import::output::Keys;
use crate::import::report::Fate;

const FLAG: &str = "--cloud-provider";

#[derive(Clone, Copy, PartialEq)]
pub enum Cloud {
    Aws,
    ClusterApi,
    Hetzner,
    Other,
}

impl Cloud {
    pub fn of(flags: &Flags<'_>) -> Result<Self, UsageError> {
        let named = flags.get("cloud-provider").map(|flag| flag.read(values::text)).transpose()?.flatten();
        // A build for one cloud needs no flag.
        let discoverer = flags.text("node-group-auto-discovery").and_then(|text| text.split(':').next());
        Ok(match named.as_deref().or(discoverer) {
            Some("aws" | "asg") => Self::Aws,
            Some("clusterapi") => Self::ClusterApi,
            Some("hetzner") => Self::Hetzner,
            _ => Self::Other,
        })
    }
}

/// The region that the user gave, or else the container's, or else that of a node.
pub fn region(workload: &Workload<'_>, given: Option<&str>, of_a_node: Option<&str>) -> Result<String, UsageError> {
    let variable =
        ["AWS_REGION", "AWS_DEFAULT_REGION"].into_iter().find_map(|name| Some((name, workload.variable(name)?)));
    let mut region = given.map(str::to_owned);
    if let Some((name, text)) = variable.filter(|(_, text)| given.is_none() && !text.is_empty()) {
        let field = workload.container.get("env").named(format!("env {name}"));
        region = field.parse(&text, values::label_value)?;
        field.carried("the provider's region");
    }
    Ok(region.or(of_a_node.map(str::to_owned)).unwrap_or_else(|| {
        let text = format!("nothing names it, so the config has {FILL_IN}-region; import again with --region");
        workload.manifest.note("region", Fate::ToDo, text);
        format!("{FILL_IN}-region")
    }))
}

pub fn aws(flags: &Flags<'_>, region: &str, groups: &mut [Group], top: &mut Keys) {
    top.set("providers.aws.kind", "aws-asg");
    top.set("providers.aws.region", region);
    flags.manifest.note(FLAG, Fate::Carried, "a provider of kind aws-asg");
    for group in groups.iter_mut().filter(|group| group.id.is_some() || group.tags.is_some()) {
        group.keys.set("provider", "aws");
        group.id.iter().for_each(|id| group.keys.set("id", id.as_str()));
    }
}

/// A group's name is `Kind/namespace/name`, and a provider is for one namespace.
pub fn cluster_api(flags: &Flags<'_>, groups: &mut [Group], top: &mut Keys) {
    flags.manifest.note(FLAG, Fate::Carried, "a provider of kind cluster-api for each namespace of the groups");
    for group in groups {
        let Some(id) = &group.id else { continue };
        match Vec::from_iter(id.split('/'))[..] {
            ["MachineDeployment" | "MachineSet", namespace, name] if keys::is_dns_subdomain(namespace) => {
                let provider = format!("capi-{}", namespace.replace('.', "-"));
                top.set(&format!("providers.{provider}.kind"), "cluster-api");
                top.set(&format!("providers.{provider}.namespace"), namespace);
                group.keys.set("provider", provider);
                group.keys.set("id", name);
            }
            _ => flags.manifest.note(
                id,
                Fate::ToDo,
                "it has no provider: ebbtide scales MachineDeployments and MachineSets",
            ),
        }
    }
    for flag in flags.all("cloud-config").chain(flags.all("kubeconfig")) {
        flag.field.to_do("if the Machines are in another cluster than the nodes, set the provider's `kubeconfig`");
    }
}

pub fn hetzner(flags: &Flags<'_>, groups: &mut [Group]) {
    let text = "Hetzner's servers are bought from a catalogue, so the groups have no provider; \
                add one of kind hetzner, and give each group `requirements` for its server type and location";
    flags.manifest.note(FLAG, Fate::ToDo, text);
    for group in groups {
        if let Some(name) = group.id.as_ref().filter(|name| keys::is_label_value(name)) {
            group.keys.set("selector", format!("hcloud/node-group={name}"));
        }
    }
}

pub fn none(flags: &Flags<'_>) {
    let text = "ebbtide has no provider for this cloud, so the groups have none; give them one of kind webhook";
    flags.manifest.note(FLAG, Fate::ToDo, text);
}
