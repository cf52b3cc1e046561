//! What the provider lists as on sale, and what it does when it cannot find out.

use std::collections::BTreeSet;
use std::sync::Arc;

use ebbtide_model::provider::ProviderError;
use ebbtide_model::{Catalogue, EPHEMERAL_STORAGE, Listing};
use serde_json::json;

use super::super::FAKE_KEY;
use super::cloud::Cloud;
use super::front::texts;
use crate::harness::wait_until;
use crate::providers::platform::{Platform, Subject, assert_has, launch};

pub async fn run(cloud: &Cloud) {
    describes_and_prices_what_can_be_launched(cloud).await;
    says_why_it_has_nothing_to_sell(cloud).await;
    follows_prices_and_keeps_the_last_ones(cloud).await;
    counts_the_reserved_places_that_are_ours_to_fill(cloud).await;
    keeps_an_entry_for_an_instance_that_is_no_longer_sold(cloud).await;
}

pub async fn catalogue_of(subject: &Subject<'_>) -> Arc<Catalogue> {
    subject.list().await.unwrap().catalogue.clone().unwrap()
}

async fn describes_and_prices_what_can_be_launched(cloud: &Cloud) {
    let subject = Subject::with(cloud, "shapes", json!({"on_demand_prices": {"c5.large": 0.05}}));
    let catalogue = catalogue_of(&subject).await;
    // EKS has no image for AMD's GPUs, and Amazon Linux 2023 does not boot on A1.
    let types = BTreeSet::from_iter(catalogue.entries().iter().map(|entry| entry.instance_type()));
    let sold = ["c5.large", "g4dn.xlarge", "m5.large", "m5.metal", "m5.xlarge", "m6g.large", "r5.large", "t3.medium"];
    assert_eq!((types, catalogue.entries().len()), (sold.into(), sold.len() * 2 * 2));
    for (offering, price) in [
        ("m5.large/us-east-1a/on-demand", Some(0.096)),
        ("m5.large/us-east-1a/spot", Some(0.048)),
        ("m5.metal/us-east-1b/on-demand", Some(4.608)),
        ("c5.large/us-east-1b/on-demand", Some(0.05)),
        ("r5.large/us-east-1a/on-demand", None),
    ] {
        assert_eq!(catalogue.entry(offering).unwrap().price(), price, "{offering}");
    }
    let writes = cloud.gate().writes();
    assert!(subject.order(&launch("free", 1, &["r5.large/us-east-1a/on-demand"])).await.is_err());
    assert_eq!(cloud.gate().writes(), writes);

    let gpu = &catalogue.entry("g4dn.xlarge/us-east-1b/spot").unwrap().template;
    let room = &gpu.allocatable;
    assert_eq!((room.cpu(), room.memory() >> 20, room.pods(), room.get("nvidia.com/gpu")), (3920, 14481, 29, 1));
    assert_eq!(gpu.volume_limits["ebs.csi.aws.com"], 23);
    assert!(
        gpu.labels.has("topology.ebs.csi.aws.com/zone", "us-east-1b")
            && gpu.labels.contains("topology.k8s.aws/zone-id")
    );
    for (key, value) in [
        ("category", "g"),
        ("family", "g4dn"),
        ("generation", "4"),
        ("size", "xlarge"),
        ("cpu-manufacturer", "intel"),
        ("memory", "16384"),
        ("local-nvme", "125"),
        ("network-bandwidth", "5000"),
        ("gpu-name", "t4"),
        ("gpu-memory", "16384"),
    ] {
        assert!(gpu.labels.has(&format!("karpenter.k8s.aws/instance-{key}"), value), "{key}: {:?}", gpu.labels);
    }

    let templated = catalogue_of(&Subject::with(cloud, "shapes", super::own_template())).await;
    assert!(templated.entry("m6g.large/us-east-1a/spot").is_none(), "the template's image is for x86");
    assert_eq!(templated.entries()[0].template.allocatable.get(EPHEMERAL_STORAGE), 44 << 30);
}

async fn says_why_it_has_nothing_to_sell(cloud: &Cloud) {
    let problem = async |settings| {
        let error = Subject::with(cloud, "nothing", settings).list().await.unwrap_err();
        let mut script = cloud.script();
        script.errors.clear();
        script.empty.clear();
        assert!(!error.to_string().contains(FAKE_KEY));
        error
    };
    cloud.script().errors.insert("DescribeInstanceTypes", "AuthFailure");
    assert!(matches!(problem(json!({})).await, ProviderError::Refused(it) if it.contains("check the credentials")));
    cloud.script().errors.insert("DescribeInstances", "RequestLimitExceeded");
    assert!(matches!(problem(json!({})).await, ProviderError::Unavailable(_)));
    cloud.script().errors.insert("GetProducts", "AccessDeniedException");
    assert_has(
        &problem(json!({})).await.to_string(),
        "on-demand prices are missing: GetProducts failed with AccessDenied",
    );
    for (action, said) in [
        ("GetProducts", "has no price for us-east-1"),
        ("DescribeInstanceTypeOfferings", "the catalogue is empty"),
        ("DescribeSubnets", "has the tag karpenter.sh/discovery=prod"),
        (
            "GetParameters",
            "publishes no image as /aws/service/eks/optimized-ami/1.34/amazon-linux-2023/x86_64/standard/",
        ),
    ] {
        cloud.script().empty.insert(action);
        assert_has(&problem(json!({})).await.to_string(), said);
    }
    let elsewhere = json!({"cluster": "other", "subnets": [{"tags": {"karpenter.sh/discovery": "pro*"}}]});
    assert_has(&problem(elsewhere).await.to_string(), "check the provider's `cluster`");

    cloud.script().errors.extend([("GetProducts", "AccessDeniedException"), ("DescribeSpotPriceHistory", "Blocked")]);
    let subject = Subject::with(cloud, "stated", json!({"on_demand_prices": {"m5.large": 0.1}}));
    let catalogue = catalogue_of(&subject).await;
    assert_eq!(Vec::from_iter(catalogue.entries().iter().filter_map(|entry| entry.price())), [0.1, 0.1]);
    assert_has(&subject.problems().await, "no spot instance is bought");
    cloud.script().errors.clear();
}

async fn follows_prices_and_keeps_the_last_ones(cloud: &Cloud) {
    let subject = Subject::with(cloud, "prices", json!({"refresh": "0s", "catalogue_refresh": "0s"}));
    let price =
        |listing: &Listing| listing.catalogue.as_ref().unwrap().entry("m5.large/us-east-1a/spot").unwrap().price();
    assert_eq!(price(&subject.list().await.unwrap()), Some(0.048));
    cloud.script().spot_surcharge = 0.002;
    let dearer = subject.listed(|listing| price(listing) == Some(0.05)).await;

    cloud.script().errors.extend([("DescribeSpotPriceHistory", "Blocked"), ("DescribeSubnets", "Blocked")]);
    wait_until("a refresh has failed", async || subject.problems().await.contains("DescribeSpotPriceHistory")).await;
    assert!(Arc::ptr_eq(&catalogue_of(&subject).await, dearer.catalogue.as_ref().unwrap()));
    cloud.script().errors.clear();
    cloud.script().spot_surcharge = 0.0;
    subject.listed(|listing| price(listing) == Some(0.048)).await;
}

async fn counts_the_reserved_places_that_are_ours_to_fill(cloud: &Cloud) {
    let reservation = |id: &str, criteria: &str, free: u32| {
        format!(
            "<item><capacityReservationId>{id}</capacityReservationId><instanceType>m5.large</instanceType>\
             <instancePlatform>Linux/UNIX</instancePlatform><availabilityZone>us-east-1a</availabilityZone>\
             <tenancy>default</tenancy><totalInstanceCount>9</totalInstanceCount><state>active</state>\
             <availableInstanceCount>{free}</availableInstanceCount>\
             <instanceMatchCriteria>{criteria}</instanceMatchCriteria></item>"
        )
    };
    let subject = Subject::with(cloud, "reserved", json!({"owner": "reserving"}));
    subject.order(&launch("reserved", 2, &["m5.large/us-east-1a/on-demand"])).await.unwrap();
    let all = [reservation("cr-1", "open", 3), reservation("cr-2", "targeted", 3), reservation("cr-3", "open", 0)];
    cloud.script().reservations = all.concat();
    cloud.script().rewrite = Some(("<imageId>", "<capacityReservationId>cr-1</capacityReservationId><imageId>"));
    let catalogue = catalogue_of(&Subject::with(cloud, "any", json!({"owner": "reserving"}))).await;
    let [paid] = catalogue.commitments.as_slice() else { panic!("{:?}", catalogue.commitments) };
    assert_eq!((paid.name.as_str(), paid.count, paid.marginal_share), ("cr-1", Some(5), 0.0));
    let covered = catalogue.entries().iter().filter(|it| paid.covers.as_ref().unwrap().matches(&it.template.labels));
    let covered = Vec::from_iter(covered.filter(|it| !it.is_spot()).map(|it| it.name.as_str()));
    assert_eq!(covered, ["m5.large/us-east-1a/on-demand"]);
    cloud.script().reservations.clear();
    cloud.script().rewrite = None;
}

async fn keeps_an_entry_for_an_instance_that_is_no_longer_sold(cloud: &Cloud) {
    let offering = "m5.large/us-east-1b/spot";
    Subject::new(cloud, "moved").await.order(&launch("moved", 1, &[offering])).await.unwrap();
    let subnet = cloud.call("ec2", "DescribeSubnets&Filter.1.Name=availability-zone&Filter.1.Value.1=us-east-1a").await;
    let subject = Subject::with(cloud, "moved", json!({"subnets": [{"id": texts(&subnet, "subnetId")[0]}]}));
    let catalogue = catalogue_of(&subject).await;
    let elsewhere = catalogue.entries().iter().filter(|entry| *entry.zone().unwrap() != "us-east-1a");
    let elsewhere = Vec::from_iter(elsewhere.map(|entry| (entry.name.as_str(), entry.is_available, entry.price())));
    assert_eq!(elsewhere, [(offering, false, Some(0.048))]);
}
