//! An EC2NodeClass, which becomes a provider of kind `ec2`.

use ebbtide_model::UsageError;
use ebbtide_model::config::provider::Ec2Config;
use serde_yaml::{Mapping, Value};

use super::site::Site;
use super::{image, machine};
use crate::import::manifests::placeholders::{self, FILL_IN};
use crate::import::manifests::{Field, Manifest, values};
use crate::import::output::{Keys, Names};

pub struct Class<'a> {
    pub manifest: &'a Manifest,
    /// One that a config takes.
    pub name: String,
    /// `None` for Windows, which no provider launches.
    pub provider: Option<String>,
}

#[derive(Default)]
pub struct Classes<'a> {
    pub all: Vec<Class<'a>>,
    /// The config's `providers`.
    pub providers: Mapping,
    names: Names,
}

impl<'a> Classes<'a> {
    pub fn read(manifests: &[&'a Manifest], site: &Site) -> Result<Self, UsageError> {
        let mut classes = Self::default();
        for manifest in manifests.iter().copied() {
            let name = Field::of(manifest, "metadata.name").required(values::text)?;
            let name = classes.names.take(&name.unwrap_or_default());
            let settings = provider(&Field::of(manifest, "spec"), site)?;
            classes.all.push(Class {
                manifest,
                name: name.clone(),
                provider: settings.is_some().then(|| name.clone()),
            });
            classes.providers.extend(settings.map(|settings| (Value::from(name), Value::from(settings))));
        }
        Ok(classes)
    }

    pub fn get(&self, name: &str) -> Option<&Class<'a>> {
        self.all.iter().find(|class| class.manifest.name() == name)
    }

    /// In v1beta1 the kubelet's settings are the NodePool's, so the pool gets its own copy of the provider.
    pub fn with_kubelet(&mut self, provider: &str, pool: &str, kubelet: &Field<'_>) -> Result<String, UsageError> {
        let mut copy = Keys(self.providers.get(provider).and_then(Value::as_mapping).cloned().unwrap_or_default());
        machine::kubelet(kubelet, &mut copy)?;
        let name = self.names.take(&format!("{provider}-{pool}"));
        self.providers.insert(name.as_str().into(), copy.into());
        Ok(name)
    }
}

fn provider(spec: &Field<'_>, site: &Site) -> Result<Option<Keys>, UsageError> {
    let mut keys = Keys::default();
    keys.set("kind", "ec2");
    keys.set("region", site.region.as_str());
    keys.set("cluster", site.cluster.as_str());
    if image::is_windows(spec) {
        for (_, field) in spec.entries()? {
            field.left_out("the ec2 provider launches only Linux, so this class becomes no provider");
        }
        return Ok(None);
    }
    identity(spec, &mut keys)?;
    for (from, to) in [("subnetSelectorTerms", "subnets"), ("securityGroupSelectorTerms", "security_groups")] {
        let field = spec.get(from);
        let mut terms = Vec::new();
        for term in field.items()? {
            terms.extend(machine::selector(&term, &[("id", "id"), ("name", "name")])?);
        }
        if !terms.is_empty() {
            field.carried(to);
            keys.set(to, terms);
        }
    }
    image::carry(spec, &mut keys)?;
    machine::carry(spec, &mut keys)?;
    tags(&spec.get("tags"), &mut keys)?;
    user_data(spec, &mut keys)?;
    Ok(Some(keys))
}

fn identity(spec: &Field<'_>, keys: &mut Keys) -> Result<(), UsageError> {
    let (role, profile) = (spec.get("role"), spec.get("instanceProfile"));
    if let Some(name) = profile.read(values::text)? {
        profile.carried("instance_profile");
        role.left_out("instanceProfile names the role already");
        keys.set("instance_profile", name);
    } else if let Some(name) = role.read(values::text)? {
        role.carried("role; it needs an instance profile, and Karpenter deletes its own along with the class");
        keys.set("role", name);
    } else {
        role.to_do(format!("neither it nor instanceProfile is given, so the provider has {FILL_IN}-role"));
        keys.set("role", format!("{FILL_IN}-role"));
    }
    Ok(())
}

fn tags(field: &Field<'_>, keys: &mut Keys) -> Result<(), UsageError> {
    for (key, tag) in field.entries()? {
        if Ec2Config::is_reserved_tag(&key) {
            tag.left_out("this tag is for ebbtide, Karpenter or AWS to set");
        }
    }
    let mut tags = machine::tags(field)?;
    tags.retain(|key, _| !key.as_str().is_some_and(Ec2Config::is_reserved_tag));
    if !tags.is_empty() {
        field.carried("tags");
        keys.set("tags", tags);
    }
    Ok(())
}

/// It may hold secrets, so no note and no error quotes any of it.
fn user_data(spec: &Field<'_>, keys: &mut Keys) -> Result<(), UsageError> {
    let field = spec.get("userData");
    field.mark();
    let text = match field.value {
        Value::String(text) if !text.trim().is_empty() => text,
        Value::String(_) | Value::Null => return Ok(()),
        _ => return Err(field.refuse("write it as a block of text, after `userData: |`")),
    };
    keys.set("user_data", text.as_str());
    field.carried("user_data; if it holds a secret, keep that out of the config with user_data_template");
    // A script has `${…}` of its own, so that counts only in a file that has placeholders elsewhere.
    let is_unrendered = spec.entries()?.iter().any(|(key, other)| key != "userData" && has_placeholder(other.value));
    let has_brackets =
        |line: &str| line.contains("${") || line.contains("{{") || line.contains("<<") && line.ends_with(">>");
    let is_one_placeholder = placeholders::find(text.trim()) == Some(0..text.trim().len());
    if is_one_placeholder || is_unrendered && text.lines().any(has_brackets) {
        field.to_do(
            "it is copied as it is, and seems to hold placeholders or escapes; render it as you did for Karpenter",
        );
    }
    Ok(())
}

fn has_placeholder(value: &Value) -> bool {
    match value {
        Value::String(text) => placeholders::find(text).is_some(),
        Value::Sequence(items) => items.iter().any(has_placeholder),
        Value::Mapping(entries) => entries.values().any(has_placeholder),
        _ => false,
    }
}
