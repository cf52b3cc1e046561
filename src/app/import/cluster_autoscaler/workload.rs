//! Finds the container that runs Cluster Autoscaler.

use ebbtide_model::UsageError;
use serde_yaml::Value;

use crate::import::manifests::{Field, Manifest, Manifests, values};
use crate::import::report::Fate;

const PROGRAM: &str = "cluster-autoscaler";
const NOT_FOUND: &str = "no Deployment that runs Cluster Autoscaler was found; name the file of its manifest, \
                         or render its chart with `helm template`. GKE and AKS run it where it cannot be read";

pub struct Workload<'a> {
    pub manifest: &'a Manifest,
    pub container: Field<'a>,
}

pub fn runs_the_autoscaler(manifest: &Manifest) -> bool {
    Workload::of(manifest).is_some()
}

impl<'a> Workload<'a> {
    pub fn find(manifests: &'a Manifests, wanted: Option<&str>) -> Result<Self, UsageError> {
        let mut found: Vec<Self> = manifests.objects.iter().filter_map(Self::of).collect();
        // `kubectl get all` lists a Deployment and also its pods.
        if found.iter().any(|it| it.manifest.kind != "Pod") {
            found.retain(|it| it.manifest.kind != "Pod");
        }
        let mut kept: Vec<Self> = Vec::new();
        for one in found {
            if !kept.iter().any(|it| it.container.value == one.container.value) {
                kept.push(one);
            }
        }
        let place = |it: &Self| format!("{} in {}", it.full_name(), it.manifest.file.display());
        let all = Vec::from_iter(kept.iter().map(place)).join(", ");
        kept.retain(|it| wanted.is_none_or(|name| name == it.manifest.name() || name == it.full_name()));
        match (kept.pop(), kept.is_empty()) {
            (Some(only), true) => Ok(only),
            _ if all.is_empty() => Err(manifests.nothing_found(NOT_FOUND)),
            _ => Err(manifests.nothing_found(&format!("name one of these with --deployment, or only its file: {all}"))),
        }
    }

    fn of(manifest: &'a Manifest) -> Option<Self> {
        let path = if manifest.kind == "Pod" { "spec.containers" } else { "spec.template.spec.containers" };
        let containers = Field::of(manifest, path).items().ok()?;
        let container = containers.into_iter().find(|container| is_the_autoscaler(container.value))?;
        Some(Self { manifest, container })
    }

    fn full_name(&self) -> String {
        let name = self.manifest.name();
        self.manifest.namespace().map_or_else(|| name.to_owned(), |namespace| format!("{namespace}/{name}"))
    }

    fn variables(&self) -> impl Iterator<Item = (&'a str, &'a Value)> + use<'a> {
        let all = self.container.value["env"].as_sequence().into_iter().flatten();
        all.filter_map(|variable| Some((variable["name"].as_str()?, variable)))
    }

    /// Only a value that stands in the manifest is known.
    pub fn variable(&self, name: &str) -> Option<String> {
        let (_, variable) = self.variables().filter(|(its_name, _)| *its_name == name).last()?;
        match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
            Some("metadata.namespace") => self.manifest.namespace().map(str::to_owned),
            _ => values::scalar(&variable["value"]),
        }
    }

    /// With `$(NAME)` replaced, as the kubelet does it.
    pub fn expand(&self, argument: &str) -> String {
        self.variables().fold(argument.to_owned(), |text, (name, _)| match self.variable(name) {
            Some(value) if value.len() < 1000 && !value.contains("$(") => text.replace(&format!("$({name})"), &value),
            _ => text,
        })
    }

    /// By name alone, since a variable may hold credentials.
    pub fn report_variables(&self) {
        let named = self.variables().map(|(name, _)| format!("env {name}"));
        let imported = (!self.container.value["envFrom"].is_null()).then(|| "envFrom".to_owned());
        for key in named.chain(imported).filter(|key| !self.manifest.has_note(key)) {
            self.manifest.note(&key, Fate::LeftOut, "a provider's credentials and settings are its own");
        }
    }
}

/// Images are mirrored under all sorts of names, and `cluster-autoscaler-operator` is another program.
fn is_the_autoscaler(container: &Value) -> bool {
    let words = ["command", "args"].map(|key| container[key].as_sequence());
    let mut words = words.into_iter().flatten().flatten().filter_map(Value::as_str).flat_map(str::split_whitespace);
    let image = container["image"].as_str().and_then(|image| image.rsplit('/').next()?.split([':', '@']).next());
    let is_its_name = |name: &str| name.ends_with(PROGRAM);
    [image, container["name"].as_str()].into_iter().flatten().any(is_its_name)
        || words.any(|word| word.ends_with("/cluster-autoscaler") && word.starts_with(['.', '/']))
}
