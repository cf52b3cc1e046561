//! Which image each instance type boots, and with which disks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ebbtide_model::config::provider::{Bytes, Ec2Config, Ec2Disk, ImageFamily, ImageSelector, LaunchTemplateRef};
use ebbtide_model::provider::ProviderError;
use ebbtide_model::{Name, Time};
use serde_json::json;

use super::api::Api;
use super::instance_type::{Arch, BOOT_MODES, Drivers, InstanceType};
use super::instances::Instance;
use super::setup::{control_plane, filters};
use crate::providers::shared::aws::signed::Service;
use crate::providers::shared::aws::xml::Xml;
use crate::providers::shared::now;

/// An instance that is not this much older than the lookup may have a newer image than the lookup found.
const SETTLED: Duration = Duration::from_secs(600);
pub const USUAL_DISK: Bytes = Bytes::gib(20);

#[derive(Clone)]
pub struct Image {
    pub id: Name,
    root_device: String,
    /// `None` if it boots in either mode.
    boot_mode: Option<&'static str>,
    /// In GiB, by device. Empty if they were not looked up.
    sizes: BTreeMap<String, u32>,
}

pub struct Images {
    by_hardware: ByHardware,
    /// Nodes of the first Graviton generation cannot boot Amazon Linux 2023.
    boots_a1: bool,
    /// Of the user's launch template. Launches name it, so that they get the image that was looked up.
    pub template_version: Option<u32>,
    looked_up: Time,
}

impl Images {
    pub async fn look_up(api: &Api) -> Result<Self, ProviderError> {
        let (config, looked_up) = (&api.config, now());
        let (by_hardware, template_version) = match &config.launch_template {
            Some(template) => of_template(api, template).await?,
            None if config.images.is_empty() => (of_eks(api).await?, None),
            None => (selected(api, &config.images).await?, None),
        };
        let boots_a1 = config.image_family != ImageFamily::Al2023;
        Ok(Self { by_hardware, boots_a1, template_version, looked_up })
    }

    pub fn of(&self, kind: &InstanceType) -> Option<&Image> {
        let image = self.by_hardware.get(&(kind.arch, kind.drivers))?;
        let boots = image.boot_mode.is_none_or(|mode| kind.boot_modes.contains(&mode));
        (boots && (self.boots_a1 || !kind.name.starts_with("a1."))).then_some(image)
    }

    pub fn has_drifted(&self, instance: &Instance, kind: &InstanceType) -> bool {
        let is_settled = instance.launched.is_some_and(|launched| self.looked_up.since(launched) > SETTLED);
        is_settled && !instance.image.is_empty() && self.of(kind).is_some_and(|image| image.id != instance.image)
    }
}

impl Image {
    fn pod_device(&self, config: &Ec2Config) -> &str {
        if config.image_family == ImageFamily::Bottlerocket { "/dev/xvdb" } else { &self.root_device }
    }

    /// The config's disks, and an encrypted one for each device of the image that the config leaves out.
    pub fn disks(&self, config: &Ec2Config) -> Vec<Ec2Disk> {
        let mut disks = config.disks.clone();
        for (device, usual) in [(self.pod_device(config), USUAL_DISK), (self.root_device.as_str(), Bytes::gib(4))] {
            let size = match self.sizes.get(device).map(|size| Bytes::gib(i64::from(*size))) {
                Some(own) if own.0 > usual.0 || config.launch_template.is_some() => own,
                _ => usual,
            };
            if disks.iter().all(|disk| disk.device != device) {
                disks.push(Ec2Disk::new(device, size));
            }
        }
        disks
    }

    /// The size of the disk that holds the kubelet's folder.
    pub fn room_for_pods(&self, config: &Ec2Config) -> Bytes {
        let disks = self.disks(config);
        let usual = disks.iter().find(|disk| disk.device == self.pod_device(config));
        disks.iter().find(|disk| disk.holds_pods).or(usual).and_then(|disk| disk.size).unwrap_or(USUAL_DISK)
    }
}

type ByHardware = BTreeMap<(Arch, Drivers), Image>;

async fn of_eks(api: &Api) -> Result<ByHardware, ProviderError> {
    let kubernetes = control_plane(api).await?.version;
    let mut wanted = Vec::new();
    for arch in Arch::ALL {
        let name_for = |drivers| Some(((arch, drivers), eks_parameter(&api.config, &kubernetes, arch, drivers)?));
        wanted.extend(Drivers::ALL.into_iter().filter_map(name_for));
    }
    let names: Vec<&str> = wanted.iter().map(|(_, name)| name.as_str()).collect();
    let ids = parameters(api, &names).await?;
    let image =
        |id: &Name| Image { id: id.clone(), root_device: "/dev/xvda".into(), boot_mode: None, sizes: BTreeMap::new() };
    let found: ByHardware = wanted.iter().filter_map(|(key, name)| Some((*key, image(ids.get(name)?)))).collect();
    let example = names.first().copied().unwrap_or_default();
    let missing = format!("AWS publishes no image as {example}; check the provider's `image_version`, or set `images`");
    if found.is_empty() { Err(ProviderError::Refused(missing)) } else { Ok(found) }
}

/// `None` for devices that EKS has no image for.
fn eks_parameter(config: &Ec2Config, kubernetes: &str, arch: Arch, drivers: Drivers) -> Option<String> {
    let (arch, version) = (arch.at_aws(), config.image_version.as_deref().filter(|version| *version != "latest"));
    let variant = match drivers {
        Drivers::Standard => "standard",
        Drivers::Nvidia => "nvidia",
        Drivers::Neuron => "neuron",
        Drivers::Other => return None,
    };
    Some(if config.image_family == ImageFamily::Bottlerocket {
        let flavour = if drivers == Drivers::Nvidia { "-nvidia" } else { "" };
        let version = version.map_or("latest", |version| version.trim_start_matches('v'));
        format!("/aws/service/bottlerocket/aws-k8s-{kubernetes}{flavour}/{arch}/{version}/image_id")
    } else {
        let release = version.map(|version| format!("amazon-eks-node-al2023-{arch}-{variant}-{kubernetes}-{version}"));
        let release = release.as_deref().unwrap_or("recommended");
        format!("/aws/service/eks/optimized-ami/{kubernetes}/amazon-linux-2023/{arch}/{variant}/{release}/image_id")
    })
}

/// The values of those that exist. SSM takes ten names at most.
async fn parameters(api: &Api, names: &[&str]) -> Result<BTreeMap<String, Name>, ProviderError> {
    let names = BTreeSet::from_iter(names.iter().copied());
    let answer = api.json(Service::Ssm, "AmazonSSM.GetParameters", &json!({"Names": names})).await?;
    let found = answer["Parameters"].as_array().into_iter().flatten();
    Ok(found.filter_map(|it| Some((it["Name"].as_str()?.into(), it["Value"].as_str()?.into()))).collect())
}

async fn selected(api: &Api, selectors: &[ImageSelector]) -> Result<ByHardware, ProviderError> {
    let mut found = Vec::new();
    for selector in selectors {
        let mut id = selector.id.clone();
        if let Some(name) = &selector.ssm_parameter {
            let missing = ProviderError::Refused(format!("there is no SSM parameter {name}"));
            id = Some(parameters(api, &[name.as_str()]).await?.into_values().next().ok_or(missing)?.to_string());
        }
        let owners = match &selector.owner {
            Some(owner) => vec![owner.as_str()],
            None if id.is_none() && selector.name.is_some() => vec!["self", "amazon"],
            None => Vec::new(),
        };
        let filters = filters(&[("image-id", &id), ("name", &selector.name)], &selector.tags);
        let request = json!({"Filter": filters, "Owner": owners, "IncludeDeprecated": true});
        found.extend(api.describe("DescribeImages", request, "imagesSet", read_image).await?);
    }
    // Of the images for one architecture, the last stays.
    found.sort_by(|a, b| (&a.0, &a.2.id).cmp(&(&b.0, &b.2.id)));
    let for_any_device = |(_, arch, image): (String, Arch, Image)| Drivers::ALL.map(|it| ((arch, it), image.clone()));
    let found: ByHardware = found.into_iter().flat_map(for_any_device).collect();
    let missing = format!("no Linux image in {} matches; check `images`, or the launch template's", api.config.region);
    if found.is_empty() { Err(ProviderError::Refused(missing)) } else { Ok(found) }
}

/// With its date, in a form that sorts.
fn read_image(item: &Xml) -> Option<(String, Arch, Image)> {
    let arch = Arch::ALL.into_iter().find(|arch| arch.at_aws() == item.text("architecture"))?;
    let image = Image {
        id: item.text("imageId").into(),
        root_device: item.text("rootDeviceName").into(),
        boot_mode: BOOT_MODES.into_iter().find(|mode| *mode == item.text("bootMode")),
        sizes: sizes(item.items("blockDeviceMapping")),
    };
    let is_usable = item.text("imageState") == "available" && !item.text("platform").eq_ignore_ascii_case("windows");
    is_usable.then(|| (item.text("creationDate").into(), arch, image))
}

fn sizes(mappings: &[Xml]) -> BTreeMap<String, u32> {
    mappings.iter().filter_map(|it| Some((it.text("deviceName").into(), it.value("ebs/volumeSize")?))).collect()
}

/// With Karpenter's tags, a running Karpenter would terminate the instances.
fn reserved_tag(specifications: &[Xml]) -> Option<String> {
    let for_instances = specifications.iter().filter(|it| it.text("resourceType") == "instance");
    for_instances.flat_map(|it| it.tags().into_keys()).find(|key| Ec2Config::is_reserved_tag(key))
}

async fn of_template(api: &Api, template: &LaunchTemplateRef) -> Result<(ByHardware, Option<u32>), ProviderError> {
    let (name, version) = (&template.name, template.version.map_or("$Default".into(), |it| it.to_string()));
    let request = json!({"LaunchTemplateName": name, "LaunchTemplateVersion": [version], "ResolveAlias": true});
    let answer = api.ec2("DescribeLaunchTemplateVersions", &request).await?;
    let refused = |problem: &str| ProviderError::Refused(format!("the launch template {name} {problem}"));
    let found = answer.items("launchTemplateVersionSet").first().ok_or_else(|| refused("has no such version"))?;
    if let Some(key) = reserved_tag(found.items("launchTemplateData/tagSpecificationSet")) {
        return Err(refused(&format!("sets the tag {key}, which is for ebbtide or Karpenter to set; remove it")));
    }
    let id = found.value::<String>("launchTemplateData/imageId").ok_or_else(|| refused("names no image; add one"))?;
    let mut images = selected(api, &[ImageSelector { id: Some(id), ..ImageSelector::default() }]).await?;
    for image in images.values_mut() {
        image.sizes.extend(sizes(found.items("launchTemplateData/blockDeviceMappingSet")));
    }
    Ok((images, Some(found.value("versionNumber").ok_or_else(|| refused("has no such version"))?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_only_for_the_types_that_have_its_boot_mode() {
        let xml = |text: String| Xml::parse(format!("<item>{text}</item>").as_bytes()).unwrap();
        let boots = |of_image: &str, of_type: &str| {
            let image = xml(format!(
                "<architecture>x86_64</architecture><imageState>available</imageState><bootMode>{of_image}</bootMode>"
            ));
            let kind = xml(format!(
                "<instanceType>t2.small</instanceType><vCpuInfo><defaultVCpus>1</defaultVCpus></vCpuInfo>\
                 <processorInfo><supportedArchitectures><item>x86_64</item></supportedArchitectures></processorInfo>\
                 <memoryInfo><sizeInMiB>2048</sizeInMiB></memoryInfo>\
                 <networkInfo><maximumNetworkInterfaces>3</maximumNetworkInterfaces>\
                 <ipv4AddressesPerInterface>4</ipv4AddressesPerInterface></networkInfo>\
                 <supportedBootModes><item>{of_type}</item></supportedBootModes>"
            ));
            let by_hardware = [((Arch::Amd64, Drivers::Standard), read_image(&image).unwrap().2)].into();
            let images = Images { by_hardware, boots_a1: true, template_version: None, looked_up: Time::default() };
            images.of(&InstanceType::read(&kind).unwrap()).is_some()
        };
        assert!(boots("uefi", "uefi") && boots("uefi-preferred", "legacy-bios") && boots("", "legacy-bios"));
        assert!(!boots("uefi", "legacy-bios") && !boots("legacy-bios", "uefi"));
    }
}
