//! Looks up where a new node goes and what it joins: subnets, security groups, its role and the control plane.

use std::collections::BTreeSet;

use ebbtide_model::Name;
use ebbtide_model::config::provider::{Ec2ControlPlane, Ec2Selector, ImageFamily};
use ebbtide_model::provider::ProviderError;
use serde_json::{Value, json};

use super::api::{Api, filter};
use super::instances::Tags;
use crate::providers::shared::aws::xml::Xml;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Subnet {
    pub id: Name,
    pub zone: Name,
    pub zone_id: Name,
    /// `None` in a subnet with IPv6 alone.
    pub free_addresses: Option<u32>,
}

/// What a launch template of ours holds beside the config. It is empty if the user has a template.
#[derive(Default)]
pub struct Setup {
    pub security_groups: BTreeSet<String>,
    pub instance_profile: Option<String>,
    /// `None` for a custom image, whose user data says how to join.
    pub control_plane: Option<Ec2ControlPlane>,
}

pub async fn subnets(api: &Api) -> Result<BTreeSet<Subnet>, ProviderError> {
    fn read(item: &Xml) -> Option<Subnet> {
        // An Outpost has types and prices of its own, under the name of its region's zone.
        item.text("outpostArn").is_empty().then(|| Subnet {
            id: item.text("subnetId").into(),
            zone: item.text("availabilityZone").into(),
            zone_id: item.text("availabilityZoneId").into(),
            free_addresses: item.value("availableIpAddressCount").filter(|_| item.text("ipv6Native") != "true"),
        })
    }
    let mut found = BTreeSet::new();
    for request in requests(api, &api.config.subnets, "subnet-id", "tag:Name") {
        found.extend(api.describe("DescribeSubnets", request, "subnetSet", read).await?);
    }
    if found.is_empty() { Err(none_found(api, "subnet", "subnets", &api.config.subnets)) } else { Ok(found) }
}

pub async fn setup(api: &Api) -> Result<Setup, ProviderError> {
    if api.config.launch_template.is_some() {
        return Ok(Setup::default());
    }
    let is_custom = api.config.image_family == ImageFamily::Custom;
    Ok(Setup {
        security_groups: security_groups(api).await?,
        instance_profile: instance_profile(api).await?,
        control_plane: if is_custom { None } else { Some(control_plane(api).await?) },
    })
}

async fn security_groups(api: &Api) -> Result<BTreeSet<String>, ProviderError> {
    let (mut found, selectors) = (BTreeSet::new(), &api.config.security_groups);
    for request in requests(api, selectors, "group-id", "group-name") {
        let ids =
            api.describe("DescribeSecurityGroups", request, "securityGroupInfo", |it| it.value::<String>("groupId"));
        found.extend(ids.await?);
    }
    if found.is_empty() { Err(none_found(api, "security group", "security_groups", selectors)) } else { Ok(found) }
}

const DISCOVERY_TAG: &str = "karpenter.sh/discovery";

/// One for each selector, since EC2 wants all the filters of a request to match.
fn requests(api: &Api, selectors: &[Ec2Selector], by_id: &str, by_name: &str) -> Vec<Value> {
    let tags = Tags::from([(DISCOVERY_TAG.into(), api.config.cluster.clone())]);
    let default = [Ec2Selector { tags, ..Ec2Selector::default() }];
    let selectors = if selectors.is_empty() { &default[..] } else { selectors };
    let request = |it: &Ec2Selector| json!({"Filter": filters(&[(by_id, &it.id), (by_name, &it.name)], &it.tags)});
    selectors.iter().map(request).collect()
}

pub fn filters(fields: &[(&str, &Option<String>)], tags: &Tags) -> Vec<Value> {
    let fields = fields.iter().filter_map(|(name, value)| Some(filter(name, &[value.as_deref()?])));
    fields.chain(tags.iter().map(|(key, value)| filter(&format!("tag:{key}"), &[value.as_str()]))).collect()
}

fn none_found(api: &Api, what: &str, key: &str, selectors: &[Ec2Selector]) -> ProviderError {
    let (region, cluster) = (&api.config.region, &api.config.cluster);
    ProviderError::Refused(if selectors.is_empty() {
        format!("no {what} in {region} has the tag {DISCOVERY_TAG}={cluster}; tag some, or set the provider's `{key}`")
    } else {
        format!("the provider's `{key}` find no {what} in {region}")
    })
}

async fn instance_profile(api: &Api) -> Result<Option<String>, ProviderError> {
    let Some(role) = &api.config.role else { return Ok(api.config.instance_profile.clone()) };
    let answer = api.iam("ListInstanceProfilesForRole", &json!({"RoleName": role})).await?;
    let profiles = answer.items("ListInstanceProfilesForRoleResult/InstanceProfiles").iter();
    // Karpenter deletes its profile along with the EC2NodeClass, and the nodes that use it then lose their credentials.
    // Its older releases leave the path alone, and name the profile after the cluster and a hash.
    let is_karpenters = |profile: &&Xml| {
        let hash = profile.text("InstanceProfileName").strip_prefix(&format!("{}_", api.config.cluster));
        profile.text("Path").starts_with("/karpenter/") || hash.is_some_and(|hash| hash.parse::<u64>().is_ok())
    };
    let chosen = profiles.filter(|it| !is_karpenters(it)).map(|it| it.text("InstanceProfileName")).min();
    let missing =
        format!("no instance profile, other than Karpenter's, holds the role {role}; create one with the role");
    chosen.map(|name| Some(name.to_owned())).ok_or(ProviderError::Refused(missing))
}

pub async fn control_plane(api: &Api) -> Result<Ec2ControlPlane, ProviderError> {
    if let Some(stated) = &api.config.control_plane {
        return Ok(stated.clone());
    }
    let advice = "check the provider's `cluster`, or set its `control_plane`";
    let answer = api.describe_cluster().await.map_err(|fault| match fault.error {
        ProviderError::Refused(problem) => ProviderError::Refused(format!("{problem}; {advice}")),
        other => other,
    })?;
    read_cluster(&answer["cluster"])
        .ok_or_else(|| ProviderError::Unavailable(format!("EKS does not say how to join the cluster; {advice}")))
}

fn read_cluster(cluster: &Value) -> Option<Ec2ControlPlane> {
    let network = &cluster["kubernetesNetworkConfig"];
    Some(Ec2ControlPlane {
        url: cluster["endpoint"].as_str()?.into(),
        certificate_authority: cluster["certificateAuthority"]["data"].as_str()?.into(),
        service_cidr: network["serviceIpv6Cidr"].as_str().or(network["serviceIpv4Cidr"].as_str())?.into(),
        version: cluster["version"].as_str()?.into(),
    })
}
