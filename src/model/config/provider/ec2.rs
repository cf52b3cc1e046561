//! The settings of the `ec2` provider.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AwsCredentials, Bytes, Invalid, SecretRef, default_owner, require, require_url, require_word};
use crate::config::values;
use crate::{Name, Quantity, keys};

/// Buys EC2 instances of any type, with no Auto Scaling group. Each of its groups needs `requirements`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ec2Config {
    /// Such as `eu-west-1`.
    pub region: String,
    /// The name of the cluster that new nodes join.
    pub cluster: String,
    /// The IAM role of new nodes. An instance profile that holds it must exist.
    pub role: Option<String>,
    /// In place of `role`: the name of the instance profile.
    pub instance_profile: Option<String>,
    /// Any subnet that one of these finds may be used. The default is the tag `karpenter.sh/discovery: <cluster>`.
    #[serde(default)]
    pub subnets: Vec<Ec2Selector>,
    /// Nodes get every security group that one of these finds. The default is as for `subnets`.
    #[serde(default)]
    pub security_groups: Vec<Ec2Selector>,
    /// The operating system, which decides the default image and the form of the user data.
    #[serde(default)]
    pub image_family: ImageFamily,
    /// A release of the family's EKS image, such as `v20260807` or `v1.44.0`. The default is the latest.
    pub image_version: Option<String>,
    /// In place of the family's EKS image: the newest image that one of these finds, for each architecture.
    #[serde(default)]
    pub images: Vec<ImageSelector>,
    /// Text that is merged with ebbtide's user data: a script, a NodeConfig or MIME parts, or Bottlerocket's TOML.
    pub user_data: Option<String>,
    /// In place of `user_data`: a template, which may hold secrets and is given the node's labels and taints.
    pub user_data_template: Option<SecretRef>,
    /// The kubelet's settings that decide how much of a node is left for pods.
    #[serde(default)]
    pub kubelet: Ec2Kubelet,
    /// EBS volumes. The default is an encrypted gp3 volume of 20Gi, and on Bottlerocket one of 4Gi for the system.
    #[serde(default)]
    pub disks: Vec<Ec2Disk>,
    /// Keep pods' ephemeral storage on a RAID 0 of the instance's local disks, if it has any.
    #[serde(default)]
    pub use_instance_store: bool,
    /// Access to the instance metadata service.
    #[serde(default)]
    pub metadata: Ec2Metadata,
    /// Whether instances get a public IPv4 address. The default is the subnet's setting.
    pub public_ip: Option<bool>,
    /// Whether CloudWatch gets instances' metrics every minute, at a charge.
    #[serde(default)]
    pub detailed_monitoring: bool,
    /// More tags for instances and their volumes.
    #[serde(default)]
    pub tags: BTreeMap<String, String>,
    /// A launch template of your own, in place of ebbtide's. Only the type, the subnet and the tags are added to it.
    pub launch_template: Option<LaunchTemplateRef>,
    /// How nodes reach the cluster. The default is to ask EKS.
    pub control_plane: Option<Ec2ControlPlane>,
    /// Hourly on-demand prices by instance type. They go before AWS's price list, and stand in where there is none.
    #[serde(default)]
    pub on_demand_prices: BTreeMap<String, f64>,
    /// Marks the instances of this installation. Give each installation in one cluster its own.
    #[serde(default = "default_owner")]
    pub owner: String,
    /// The default is the AWS SDK's chain: variables, profile, web identity, pod identity, instance role.
    pub credentials: Option<AwsCredentials>,
    /// An SQS queue that gets spot interruption warnings and rebalance recommendations.
    pub queue_url: Option<String>,
    /// A URL to call in place of AWS's own, for every service.
    pub endpoint: Option<String>,
    /// How long a listing is reused.
    #[serde(default = "default_refresh", with = "values::duration")]
    #[schemars(with = "String")]
    pub refresh: Duration,
    /// How long spot prices, reservations, subnets and images are reused. Types and list prices last 12 hours.
    #[serde(default = "default_catalogue_refresh", with = "values::duration")]
    #[schemars(with = "String")]
    pub catalogue_refresh: Duration,
}

/// The rate limit is shared by the whole account.
fn default_refresh() -> Duration {
    Duration::from_secs(30)
}

fn default_catalogue_refresh() -> Duration {
    Duration::from_secs(300)
}

/// Finds subnets or security groups. Everything that is given must match, and `*` in a value matches any text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Ec2Selector {
    /// Such as `subnet-0a1b2c3d` or `sg-0a1b2c3d`.
    pub id: Option<String>,
    /// The name of a security group, or the `Name` tag of a subnet.
    pub name: Option<String>,
    /// Values by key.
    pub tags: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ImageFamily {
    /// Amazon Linux 2023.
    #[default]
    Al2023,
    /// Bottlerocket.
    Bottlerocket,
    /// Any other Linux. It needs `images`, and gets your user data alone.
    Custom,
}

/// Finds images. Everything that is given must match, and `*` in a value matches any text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ImageSelector {
    /// Such as `ami-0a1b2c3d`.
    pub id: Option<String>,
    /// The image's name.
    pub name: Option<String>,
    /// An account's id, `self` or `amazon`. Anyone can publish an image of any name, so `name` defaults it to those two.
    pub owner: Option<String>,
    /// Values by key.
    pub tags: BTreeMap<String, String>,
    /// An SSM parameter that holds the image's id.
    pub ssm_parameter: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Ec2Kubelet {
    /// The default is as many pods as the type's network interfaces have addresses for.
    pub max_pods: Option<u32>,
    /// Lowers `max_pods` on small types. Bottlerocket has no such setting.
    pub pods_per_core: Option<u32>,
    /// `cpu`, `memory` or `ephemeral-storage`, each in place of what EKS reserves.
    #[serde(with = "values::limits")]
    #[schemars(with = "BTreeMap<String, values::QuantitySchema>")]
    pub kube_reserved: BTreeMap<Name, i64>,
    /// What is reserved beside `kube_reserved`.
    #[serde(with = "values::limits")]
    #[schemars(with = "BTreeMap<String, values::QuantitySchema>")]
    pub system_reserved: BTreeMap<Name, i64>,
    /// A quantity or a percentage for each signal, such as `{memory.available: 5%}`.
    pub eviction_hard: BTreeMap<String, String>,
    /// The addresses of the cluster's DNS. The default follows from the service CIDR.
    pub cluster_dns: Vec<IpAddr>,
}

impl Ec2Kubelet {
    /// How much of `capacity` a threshold of `eviction_hard` holds back. `None` if it is not a threshold.
    pub fn margin(threshold: &str, capacity: i64) -> Option<i64> {
        let Some(percent) = threshold.strip_suffix('%') else {
            return threshold.parse::<Quantity>().ok().map(|it| it.units()).filter(|bytes| *bytes >= 0);
        };
        let percent = percent.parse::<f64>().ok().filter(|it| (0.0..=100.0).contains(it))?;
        // To the kubelet, 100% turns the signal off.
        Some(if percent < 100.0 { (capacity as f64 / 100.0 * percent).ceil() as i64 } else { 0 })
    }
}

/// An EBS volume, which is deleted with its instance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ec2Disk {
    /// Such as `/dev/xvda`. Bottlerocket keeps pods' data on `/dev/xvdb`.
    pub device: String,
    /// Rounded up to whole GiB. The default is the size of the snapshot.
    pub size: Option<Bytes>,
    /// The volume type.
    #[serde(default = "default_volume_type", rename = "type")]
    pub volume_type: String,
    /// Provisioned operations a second.
    pub iops: Option<u32>,
    /// In MiB a second.
    pub throughput: Option<u32>,
    /// Whether the volume is encrypted.
    #[serde(default = "default_encrypted")]
    pub encrypted: bool,
    /// The default is the account's key for EBS.
    pub kms_key: Option<String>,
    /// The id of a snapshot to start from.
    pub snapshot: Option<String>,
    /// The kubelet's folder is on this volume, and not on the image family's usual one.
    #[serde(default)]
    pub holds_pods: bool,
}

fn default_volume_type() -> String {
    "gp3".into()
}

fn default_encrypted() -> bool {
    true
}

impl Ec2Disk {
    pub fn new(device: &str, size: Bytes) -> Self {
        Self {
            device: device.into(),
            size: Some(size),
            volume_type: default_volume_type(),
            iops: None,
            throughput: None,
            encrypted: default_encrypted(),
            kms_key: None,
            snapshot: None,
            holds_pods: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Ec2Metadata {
    /// Whether the service answers at all. EKS's images need it.
    pub enabled: bool,
    /// Whether it also answers over IPv6.
    pub ipv6: bool,
    /// Whether only IMDSv2 is allowed.
    pub require_tokens: bool,
    /// With 1, only pods on the host's network can get the node's credentials.
    pub hop_limit: u8,
}

impl Default for Ec2Metadata {
    fn default() -> Self {
        Self { enabled: true, ipv6: false, require_tokens: true, hop_limit: 1 }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LaunchTemplateRef {
    /// The template's name.
    pub name: String,
    /// A version's number. The default is the template's default version.
    pub version: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ec2ControlPlane {
    /// The API server's URL.
    pub url: String,
    /// The cluster's CA certificate in base64, as a kubeconfig has it.
    pub certificate_authority: String,
    /// The range of Service addresses, such as `10.100.0.0/16`.
    pub service_cidr: String,
    /// The Kubernetes version whose EKS image new nodes get, such as `"1.34"`.
    pub version: String,
}

/// A running Karpenter terminates an instance with its tags that it has no NodeClaim for.
const RESERVED_TAG_PREFIXES: [&str; 6] = [
    keys::OWN_PREFIX,
    "aws:",
    "karpenter.sh/nodepool",
    "karpenter.sh/nodeclaim",
    "karpenter.sh/provisioner-name",
    "karpenter.k8s.aws/ec2nodeclass",
];

impl Ec2Config {
    /// Whether `tags` may not hold this key.
    pub fn is_reserved_tag(key: &str) -> bool {
        RESERVED_TAG_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
    }

    pub(super) fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let keys = self.credentials.iter_mut().flat_map(|keys| {
            [Some(&mut keys.access_key_id), Some(&mut keys.secret_access_key), keys.session_token.as_mut()]
        });
        SecretRef::files(keys.chain([self.user_data_template.as_mut()]))
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        require_word(&self.region, "region")?;
        require_word(&self.owner, "owner")?;
        require(!self.cluster.is_empty(), "cluster", "write the name of the cluster")?;
        self.queue_url.iter().try_for_each(|url| require_url(url, "queue_url"))?;
        self.endpoint.iter().try_for_each(|url| require_url(url, "endpoint"))?;
        self.control_plane.iter().try_for_each(|it| require_url(&it.url, "control_plane.url"))?;
        for (key, selectors) in [("subnets", &self.subnets), ("security_groups", &self.security_groups)] {
            let message = "an empty selector would find everything; give an `id`, a `name` or `tags`";
            require(!selectors.contains(&Ec2Selector::default()), key, message)?;
        }
        if let Some(key) = self.tags.keys().find(|key| Self::is_reserved_tag(key)) {
            return require(false, "tags", format!("{key} is for ebbtide, Karpenter or AWS to set; remove it"));
        }
        let are_prices = self.on_demand_prices.values().all(|price| price.is_finite() && *price > 0.0);
        require(are_prices, "on_demand_prices", "write prices above zero")?;
        let mut thresholds = self.kubelet.eviction_hard.values();
        let message = "write a quantity such as 200Mi, or a percentage such as 5%";
        require(thresholds.all(|it| Ec2Kubelet::margin(it, 0).is_some()), "kubelet.eviction_hard", message)?;
        require(self.kubelet.max_pods != Some(0), "kubelet.max_pods", "write at least 1")?;
        if self.launch_template.is_some() { self.validate_beside_template() } else { self.validate_template() }
    }

    /// These settings would be ignored. `kubelet`, `disks` and `use_instance_store` still say what a node will hold.
    fn validate_beside_template(&self) -> Result<(), Invalid> {
        let settings = [
            ("role", self.role.is_some()),
            ("instance_profile", self.instance_profile.is_some()),
            ("security_groups", !self.security_groups.is_empty()),
            ("image_version", self.image_version.is_some()),
            ("images", !self.images.is_empty()),
            ("user_data", self.user_data.is_some()),
            ("user_data_template", self.user_data_template.is_some()),
            ("metadata", self.metadata != Ec2Metadata::default()),
            ("public_ip", self.public_ip.is_some()),
            ("detailed_monitoring", self.detailed_monitoring),
            ("control_plane", self.control_plane.is_some()),
        ];
        let message = "your `launch_template` decides this; set it there, and remove this key";
        settings.into_iter().try_for_each(|(key, is_set)| require(!is_set, key, message))
    }

    fn validate_template(&self) -> Result<(), Invalid> {
        let is_custom = self.image_family == ImageFamily::Custom;
        let has_both = self.role.is_some() && self.instance_profile.is_some();
        require(!has_both, "role", "write either `role` or `instance_profile`")?;
        let message = "a node needs a role to join; write `role`, `instance_profile` or `launch_template`";
        require(is_custom || self.role.is_some() || self.instance_profile.is_some(), "role", message)?;
        require(!is_custom || !self.images.is_empty(), "images", "a custom family has no default image; name one")?;
        let message = "`images` names the image already; remove one of the two";
        require(self.images.is_empty() || self.image_version.is_none(), "image_version", message)?;
        self.image_version.iter().try_for_each(|version| require_word(version, "image_version"))?;
        let is_narrow = |it: &ImageSelector| {
            it.id.is_some() || it.name.is_some() || it.ssm_parameter.is_some() || !it.tags.is_empty()
        };
        require(self.images.iter().all(is_narrow), "images", "give an `id`, a `name`, `tags` or an `ssm_parameter`")?;
        let has_both = self.user_data.is_some() && self.user_data_template.is_some();
        require(!has_both, "user_data", "write either `user_data` or `user_data_template`")?;
        let has_size = |disk: &Ec2Disk| disk.size.is_some_and(|size| size.0 > 0) || disk.snapshot.is_some();
        require(self.disks.iter().all(has_size), "disks", "give each disk a `size` or a `snapshot`")?;
        require((1..=64).contains(&self.metadata.hop_limit), "metadata.hop_limit", "write a number from 1 to 64")
    }
}
