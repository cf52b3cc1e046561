//! The EC2 provider, against moto behind a front.

mod catalogue;
mod cloud;
mod front;
mod launching;

use std::collections::BTreeSet;

use ebbtide_formats::config::load_config;
use ebbtide_model::config::provider::ProviderConfig;
use serde_json::{Value, json};

use self::cloud::Cloud;
use self::front::texts;
use super::{FAKE_KEY, SPOT_WARNING};
use crate::harness::{ControlPlane, Options, repository, wait_until};
use crate::providers::conformance;
use crate::providers::platform::{Platform, Subject, assert_has};
use crate::providers::under_daemon::{Scenario, config, grows_through_a_crash_and_shrinks};

fn own_template() -> Value {
    json!({"role": null, "launch_template": {"name": "mine"}})
}

#[tokio::test]
async fn ec2_conforms() {
    let Some(cloud) = Cloud::start().await else { return };
    conformance::run(&cloud).await;
}

#[tokio::test]
async fn ec2_copes_with_what_aws_does_and_needs_just_its_policy() {
    let Some(cloud) = Cloud::start().await else { return };
    catalogue::run(&cloud).await;
    launching::run(&cloud).await;
    check_names_each_missing_right_and_buys_nothing(&cloud).await;

    let policy = std::fs::read_to_string(repository("config/providers/ec2-policy.json")).unwrap();
    let policy: Value = serde_json::from_str(&policy).unwrap();
    let actions = policy["Statement"].as_array().unwrap().iter().flat_map(|it| it["Action"].as_array().unwrap());
    let granted: BTreeSet<String> = actions.map(|action| action.as_str().unwrap().to_owned()).collect();
    // A launch needs the first two without calling them. The rest are for the daemon's reading of the queue.
    let implied = ["ec2:CreateTags", "iam:PassRole", "sqs:ReceiveMessage", "sqs:DeleteMessage"].map(str::to_owned);
    assert_eq!(granted, cloud.script().calls.iter().map(|(right, _)| right.clone()).chain(implied).collect());
}

async fn check_names_each_missing_right_and_buys_nothing(cloud: &Cloud) {
    let subject = Subject::with(cloud, "checked", json!({"queue_url": cloud.moto.queue_url()}));
    assert_has(&subject.problems().await, "cannot be tried until the group has one");
    let (machines, writes) = (subject.filled(1).await, cloud.gate().writes());
    let unpriced = "2 of 8 offerings have no price and are never bought, such as r5.large/us-east-1a/on-demand\n";
    assert_eq!(subject.problems().await, unpriced);
    for action in
        ["DescribeLaunchTemplates", "CreateLaunchTemplate", "RunInstances", "CreateFleet", "TerminateInstances"]
    {
        cloud.script().errors.insert(action, "UnauthorizedOperation");
        let findings = subject.provider.check(&subject.spec).await;
        let failures = Vec::from_iter(findings.into_iter().filter(|it| !it.is_warning).map(|it| it.problem));
        assert_eq!(failures, [format!("a dry run of {action} failed with UnauthorizedOperation: refused ***")]);
        cloud.script().errors.clear();
    }
    let untagged = Subject::with(cloud, "checked", json!({"security_groups": [{"name": "none"}]}));
    assert_has(&untagged.problems().await, "`security_groups` find no security group");
    assert_eq!((Vec::from_iter(subject.truth().await), cloud.gate().writes()), (machines, writes));
}

/// With the user's launch template, the write whose reply is lost is `CreateFleet`.
#[tokio::test]
async fn ec2_grows_through_a_crash_and_shrinks() {
    let Some(plane) = ControlPlane::start(Options::default()).await else { return };
    let Some(mut cloud) = Cloud::start().await else { return };
    cloud.settings = own_template();
    assert!(!grows_through_a_crash_and_shrinks(&plane, "ec2", &cloud).await.contains(FAKE_KEY));
}

#[tokio::test]
async fn ec2_gets_around_a_stock_out_and_replaces_an_interrupted_instance() {
    let Some(plane) = ControlPlane::start(Options::default()).await else { return };
    let Some(mut cloud) = Cloud::start().await else { return };
    cloud.settings = json!({"queue_url": cloud.moto.queue_url()});
    cloud.script().sold_out.insert("t3.medium", "InsufficientInstanceCapacity");
    let mut scenario = Scenario::new(&plane, "ec2", &cloud).await;
    let config = config(&plane, std::slice::from_ref(&scenario), json!({"ec2": cloud.config()}));
    let _kubelets = plane.swarm(None, &[]).await;
    let mut daemon = plane.daemon(&config, &[]);
    scenario.grow().await;
    assert_eq!(texts(&cloud.running("tag:ebbtide.dev/group", "ec2").await, "instanceType"), ["c5.large"; 2]);
    scenario.shrink().await;

    let doomed = cloud.machines("ec2").await.pop_first().unwrap();
    cloud.moto.give_notice(SPOT_WARNING, &doomed).await;
    wait_until("the interrupted instance is gone", async || {
        scenario.play().await;
        !cloud.machines("ec2").await.contains(&doomed)
    })
    .await;
    scenario.settle_on(1).await;
    assert!(!daemon.stop().await.stderr.contains(FAKE_KEY));
}

#[test]
fn the_ec2_example_loads_and_a_setting_that_cannot_work_is_named() {
    let example = load_config(&repository("config/providers/ec2.yaml")).unwrap();
    for (key, value, named) in [
        ("role", json!(null), "role"),
        ("instance_profile", json!("node"), "role"),
        ("launch_template", json!({"name": "mine"}), "role"),
        ("image_family", json!("custom"), "images"),
        ("images", json!([{"owner": "amazon"}]), "images"),
        ("subnets", json!([{}]), "subnets"),
        ("tags", json!({"karpenter.sh/nodepool": "default"}), "tags"),
        ("tags", json!({"ebbtide.dev/owner": "other"}), "tags"),
        ("disks", json!([{"device": "/dev/xvda"}]), "disks"),
        ("on_demand_prices", json!({"m5.large": 0}), "on_demand_prices"),
        ("kubelet", json!({"eviction_hard": {"memory.available": "some"}}), "kubelet.eviction_hard"),
        ("endpoint", json!("http://ec2.example"), "endpoint"),
    ] {
        let mut provider = json!(example.providers["aws"]);
        provider[key] = value;
        assert_eq!(serde_json::from_value::<ProviderConfig>(provider).unwrap().validate().unwrap_err().key, named);
    }
}
