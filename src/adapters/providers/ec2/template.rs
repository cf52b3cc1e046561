//! Launch templates. Ours are named by their content and leave the image to the launch, so few are ever made.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ebbtide_model::config::provider::{Ec2Config, Ec2Disk, ImageFamily};
use ebbtide_model::keys;
use ebbtide_model::provider::{GroupSpec, Launch, NewMachine, ProviderError};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::api::Api;
use super::images::Image;
use super::instances::{group_tags, tag_specifications};
use super::setup::Setup;
use super::stock::Stock;
use super::{bottlerocket, nodeadm};
use crate::providers::shared::secrets::Secrets;
use crate::providers::shared::user_data::{kubelet_labels, render};

/// EC2's limit, before base64.
const LARGEST_USER_DATA: usize = 16 << 10;

pub struct Template {
    name: String,
    version: u32,
    /// The request that creates it. `None` for the user's own.
    pub creation: Option<Value>,
}

impl Template {
    /// It makes no call to AWS.
    pub async fn design(
        config: &Ec2Config,
        secrets: &Secrets,
        stock: &Stock,
        (image, is_spot): (&Image, bool),
        group: &GroupSpec,
        launch: &Launch,
    ) -> Result<Self, ProviderError> {
        if let Some((own, version)) = config.launch_template.as_ref().zip(stock.images.get()?.template_version) {
            return Ok(Self { name: own.name.clone(), version, creation: None });
        }
        // One template serves machines of any name and type. The capacity type cannot wait for the daemon to add it,
        // since a pod that avoids spot nodes would be bound to a node that lacks the label.
        let (mut labels, taints) = (launch.labels.clone(), launch.taints.clone());
        labels.insert(keys::CAPACITY_TYPE, if is_spot { keys::SPOT } else { keys::ON_DEMAND });
        let node = NewMachine { name: group.config.id().clone(), labels, taints };
        let own = match secrets.read_optional(config.user_data_template.as_ref()).await? {
            Some(template) => render(template.text(), group, &node)?,
            None => config.user_data.clone().unwrap_or_default(),
        };
        let (setup, tags) = (stock.setup.get()?, group_tags(config, group));
        let mut data = data(config, setup, image, &user_data(config, setup, &node, own)?);
        data["TagSpecification"] = tag_specifications(config, &tags, &["network-interface"]);
        let name = format!("ebbtide-{}", digest(&data.to_string(), 16));
        let tags = tag_specifications(config, &tags, &["launch-template"]);
        let creation = json!({"LaunchTemplateName": name, "LaunchTemplateData": data, "TagSpecification": tags});
        // The first version is the one that the name vouches for, whatever is added later.
        Ok(Self { name, version: 1, creation: Some(creation) })
    }

    pub fn specification(&self) -> Value {
        json!({"LaunchTemplateName": self.name, "Version": self.version})
    }

    /// It looks every time, so that anyone may delete a template that seems unused.
    pub async fn ensure(&self, api: &Api) -> Result<(), ProviderError> {
        let Some(creation) = &self.creation else { return Ok(()) };
        match api.ec2("DescribeLaunchTemplates", &json!({"LaunchTemplateName": [self.name]})).await {
            Ok(found) if !found.items("launchTemplates").is_empty() => return Ok(()),
            Err(fault) if !is_missing(&fault.code) => return Err(fault.error),
            _ => {}
        }
        match api.ec2("CreateLaunchTemplate", creation).await {
            Err(fault) if fault.code != "InvalidLaunchTemplateName.AlreadyExistsException" => Err(fault.error),
            _ => Ok(()),
        }
    }
}

/// Whether this is the code of a launch template that does not exist.
pub fn is_missing(code: &str) -> bool {
    code.starts_with("InvalidLaunchTemplate") && code.contains("NotFound")
}

/// The first bytes of a hash, in hexadecimal.
pub fn digest(text: &str, bytes: usize) -> String {
    Sha256::digest(text).iter().take(bytes).fold(String::new(), |hex, byte| hex + &format!("{byte:02x}"))
}

fn user_data(config: &Ec2Config, setup: &Setup, node: &NewMachine, own: String) -> Result<String, ProviderError> {
    let labels = kubelet_labels(&node.labels);
    let text = match (config.image_family, &setup.control_plane) {
        (ImageFamily::Al2023, Some(plane)) => nodeadm::user_data(config, plane, &labels, &node.taints, &own),
        (ImageFamily::Bottlerocket, Some(plane)) => {
            bottlerocket::user_data(config, plane, &labels, &node.taints, &own)?
        }
        _ => own,
    };
    if text.len() > LARGEST_USER_DATA {
        let problem = format!("the user data comes to {} bytes, and EC2 takes {LARGEST_USER_DATA}", text.len());
        return Err(ProviderError::Refused(format!("{problem}; shorten yours, or have it download the rest")));
    }
    Ok(text)
}

/// `RunInstances` has the same names for all of these.
fn data(config: &Ec2Config, setup: &Setup, image: &Image, user_data: &str) -> Value {
    let switch = |is_on: bool| if is_on { "enabled" } else { "disabled" };
    let is_ipv6 = setup.control_plane.as_ref().is_some_and(|plane| plane.service_cidr.contains(':'));
    json!({
        "UserData": (!user_data.is_empty()).then(|| STANDARD.encode(user_data)),
        "IamInstanceProfile": {"Name": setup.instance_profile},
        "BlockDeviceMapping": Vec::from_iter(image.disks(config).iter().map(mapping)),
        "Monitoring": {"Enabled": config.detailed_monitoring},
        "NetworkInterface": [{
            "DeviceIndex": 0,
            "DeleteOnTermination": true,
            "SecurityGroupId": setup.security_groups,
            "AssociatePublicIpAddress": config.public_ip,
            "Ipv6AddressCount": is_ipv6.then_some(1),
            "PrimaryIpv6": is_ipv6.then_some(true),
        }],
        "MetadataOptions": {
            "HttpEndpoint": switch(config.metadata.enabled),
            "HttpProtocolIpv6": switch(config.metadata.ipv6),
            "HttpTokens": if config.metadata.require_tokens { "required" } else { "optional" },
            "HttpPutResponseHopLimit": config.metadata.hop_limit,
            // An account may turn this on by default, and EC2 then refuses any tag with a slash in its key.
            "InstanceMetadataTags": switch(false),
        },
    })
}

fn mapping(disk: &Ec2Disk) -> Value {
    json!({
        "DeviceName": disk.device,
        "Ebs": {
            "DeleteOnTermination": true,
            "VolumeSize": disk.size.map(|size| size.mib().div_ceil(1024)),
            "VolumeType": disk.volume_type,
            "Iops": disk.iops,
            "Throughput": disk.throughput,
            "Encrypted": disk.encrypted,
            "KmsKeyId": disk.kms_key,
            "SnapshotId": disk.snapshot,
        },
    })
}
