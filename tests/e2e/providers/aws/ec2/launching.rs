//! What a launch asks of EC2, and how the provider takes its answers.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ebbtide_model::provider::ProviderError;
use ebbtide_model::{Listing, MachineState};
use serde_json::json;
use tempfile::TempDir;

use super::catalogue::catalogue_of;
use super::cloud::{Cloud, OWN_IMAGE};
use super::front::{Form, image, texts};
use crate::providers::platform::{Platform, Subject, assert_has, launch, write};

const ONE: [&str; 1] = ["m5.large/us-east-1a/on-demand"];
/// Makes every instance a thousand years old.
const AGED: Option<(&str, &str)> = Some(("<launchTime>2", "<launchTime>1"));

pub async fn run(cloud: &Cloud) {
    launches_with_safe_defaults_and_none_of_karpenters_tags(cloud).await;
    never_uses_an_instance_profile_that_karpenter_will_delete(cloud).await;
    gives_each_family_its_image_and_user_data(cloud).await;
    spreads_a_spot_order_over_its_types(cloud).await;
    withdraws_what_a_quota_or_a_full_subnet_rules_out(cloud).await;
    lists_and_removes_what_ec2_does_not_list_yet(cloud).await;
    never_launches_twice_though_the_image_changed_or_the_token_ran_out(cloud).await;
    sees_drift_only_on_firm_evidence(cloud).await;
}

fn user_data(template: &Form) -> String {
    String::from_utf8(STANDARD.decode(&template["LaunchTemplateData.UserData"]).unwrap()).unwrap()
}

async fn launches_with_safe_defaults_and_none_of_karpenters_tags(cloud: &Cloud) {
    let subject = Subject::with(cloud, "defaults", json!({"tags": {"team": "a&b=c"}}));
    subject.order(&launch("defaults", 1, &ONE)).await.unwrap();
    let template = cloud.latest("CreateLaunchTemplate");
    for (key, value) in [
        ("MetadataOptions.HttpTokens", "required"),
        ("MetadataOptions.HttpPutResponseHopLimit", "1"),
        ("BlockDeviceMapping.1.DeviceName", "/dev/xvda"),
        ("BlockDeviceMapping.1.Ebs.Encrypted", "true"),
        ("BlockDeviceMapping.1.Ebs.VolumeSize", "20"),
        ("IamInstanceProfile.Name", "node-profile"),
    ] {
        assert_eq!(template[&format!("LaunchTemplateData.{key}")], value);
    }
    for part in [
        "--node-labels=karpenter.sh/capacity-type=on-demand,worker-type=burst",
        "NoSchedule",
        ".eks.amazonaws.com",
        "\"cidr\":\"",
    ] {
        assert_has(&user_data(&template), part);
    }
    let instance = cloud.running("tag:ebbtide.dev/token", "defaults").await;
    assert!(texts(&instance, "key").contains(&"kubernetes.io/cluster/prod") && !instance.contains("karpenter"));
    assert!(texts(&instance, "value").contains(&"a&amp;b=c"));

    let writes = cloud.gate().writes();
    subject.order(&launch("defaults-2", 1, &["m6g.large/us-east-1b/on-demand"])).await.unwrap();
    assert_eq!(cloud.gate().writes(), writes + 1, "one template serves every type");
    cloud.call("ec2", &format!("DeleteLaunchTemplate&LaunchTemplateName={}", template["LaunchTemplateName"])).await;
    subject.order(&launch("defaults-3", 1, &ONE)).await.unwrap();
    assert_eq!(subject.truth().await.len(), 3);
}

async fn never_uses_an_instance_profile_that_karpenter_will_delete(cloud: &Cloud) {
    cloud.call("iam", "CreateRole&RoleName=shared&AssumeRolePolicyDocument={}").await;
    for (name, path) in [("a", "/karpenter/us-east-1/prod/"), ("prod_1234", "/"), ("workers", "/")] {
        cloud.call("iam", &format!("CreateInstanceProfile&InstanceProfileName={name}&Path={path}")).await;
        cloud.call("iam", &format!("AddRoleToInstanceProfile&InstanceProfileName={name}&RoleName=shared")).await;
        let outcome = Subject::with(cloud, "shared", json!({"role": "shared"})).order(&launch("shared", 1, &ONE)).await;
        assert_eq!(outcome.is_ok(), name == "workers", "{name}: {outcome:?}");
    }
    assert_eq!(cloud.latest("CreateLaunchTemplate")["LaunchTemplateData.IamInstanceProfile.Name"], "workers");
}

async fn gives_each_family_its_image_and_user_data(cloud: &Cloud) {
    let folder = TempDir::new().unwrap();
    let join = json!({"file": write(folder.path(), "join", "join --labels={{ node_labels | safe }}")});
    let al2023 = "/aws/service/eks/optimized-ami/1.34/amazon-linux-2023/x86_64/nvidia";
    for (id, settings, booted, part) in [
        (
            "pinned",
            json!({"image_version": "v20260807", "user_data": "#!/bin/sh\necho ${#A}"}),
            image(&format!("{al2023}/amazon-eks-node-al2023-x86_64-nvidia-1.34-v20260807/image_id"), 0),
            "echo ${#A}",
        ),
        (
            "bottlerocket",
            json!({"image_family": "bottlerocket", "use_instance_store": true}),
            image("/aws/service/bottlerocket/aws-k8s-1.34-nvidia/x86_64/latest/image_id", 0),
            "[settings.bootstrap-commands.000-mount-instance-storage]",
        ),
        (
            "custom",
            json!({"image_family": "custom", "images": [{"id": OWN_IMAGE}], "user_data_template": join}),
            OWN_IMAGE.to_owned(),
            "join --labels=karpenter.sh/capacity-type=on-demand,worker-type=burst",
        ),
    ] {
        Subject::with(cloud, id, settings).order(&launch(id, 1, &["g4dn.xlarge/us-east-1a/on-demand"])).await.unwrap();
        assert_eq!(texts(&cloud.running("tag:ebbtide.dev/group", id).await, "imageId"), [booted]);
        assert_has(&user_data(&cloud.latest("CreateLaunchTemplate")), part);
    }
    let verbose = Subject::with(cloud, "verbose", json!({"user_data": "#".repeat(16_000)}));
    assert_has(&verbose.order(&launch("verbose", 1, &ONE)).await.unwrap_err().to_string(), "EC2 takes 16384");

    let tag = "LaunchTemplateData.TagSpecification.1";
    let tag = format!("{tag}.ResourceType=instance&{tag}.Tag.1.Key=karpenter.sh/nodepool&{tag}.Tag.1.Value=a");
    cloud.call("ec2", &format!("CreateLaunchTemplate&LaunchTemplateName=theirs&{tag}")).await;
    let theirs = Subject::with(cloud, "theirs", json!({"role": null, "launch_template": {"name": "theirs"}}));
    assert_has(&theirs.list().await.unwrap_err().to_string(), "sets the tag karpenter.sh/nodepool");
}

async fn spreads_a_spot_order_over_its_types(cloud: &Cloud) {
    let subject = Subject::new(cloud, "spread").await;
    cloud.script().sold_out.insert("c5.large", "InsufficientInstanceCapacity");
    let offerings = ["c5.large/us-east-1b/spot", "r5.large/us-east-1b/spot", "m5.large/us-east-1b/spot"];
    subject.order(&launch("spread", 2, &offerings)).await.unwrap();
    assert_eq!(cloud.latest("CreateFleet")["SpotOptions.AllocationStrategy"], "price-capacity-optimized");
    for listing in [subject.list().await.unwrap(), subject.restarted().list().await.unwrap()] {
        let bought = Vec::from_iter(listing.machines.iter().map(|machine| machine.offering.clone().unwrap()));
        assert_eq!(bought, [offerings[2]; 2], "the second has no price");
    }
    cloud.script().sold_out.clear();
}

async fn withdraws_what_a_quota_or_a_full_subnet_rules_out(cloud: &Cloud) {
    type Rule = fn(&str) -> bool;
    let rules: [(&str, &str, Rule); 4] = [
        ("InsufficientInstanceCapacity", "spot", |_| false),
        ("InsufficientFreeAddressesInSubnet", "spot", |it| it.contains("us-east-1a")),
        ("AuthFailure.ServiceLinkedRoleCreationNotPermitted", "spot", |it| it.ends_with("spot")),
        ("VcpuLimitExceeded", "on-demand", |it| {
            it.ends_with("on-demand") && (it.starts_with("m5.xlarge") || it.starts_with("m5.metal"))
        }),
    ];
    for (serial, (code, capacity, is_ruled_out)) in rules.into_iter().enumerate() {
        let subject = Subject::with(cloud, "short", json!({"refresh": "1h"}));
        subject.list().await.unwrap();
        cloud.script().sold_out.insert("m5.xlarge", code);
        let order = launch(&format!("short-{serial}"), 1, &[format!("m5.xlarge/us-east-1a/{capacity}").as_str()]);
        assert!(matches!(subject.order(&order).await, Err(ProviderError::SoldOut(it)) if it.contains(code)));
        for entry in catalogue_of(&subject).await.entries() {
            assert_eq!(!entry.is_available, is_ruled_out(&entry.name), "{} after {code}", entry.name);
        }
    }
    cloud.script().sold_out.insert("m5.large", "UnauthorizedOperation");
    let outcome = Subject::new(cloud, "short").await.order(&launch("denied", 1, &ONE)).await;
    assert!(matches!(outcome, Err(ProviderError::Refused(_))), "{outcome:?}");
    cloud.script().sold_out.clear();
}

async fn lists_and_removes_what_ec2_does_not_list_yet(cloud: &Cloud) {
    let (subject, order) = (Subject::with(cloud, "lag", json!({"refresh": "1h"})), launch("lag", 2, &ONE));
    cloud.script().empty.insert("DescribeInstances");
    for caller in [&subject, &subject.restarted()] {
        assert_eq!(caller.list().await.unwrap().machines, []);
        caller.order(&order).await.unwrap();
        let listed = caller.list().await.unwrap().machines.iter().map(|it| it.id.to_string()).collect();
        assert_eq!((caller.truth().await.len(), caller.truth().await), (2, listed));
    }
    let doomed = subject.truth().await.pop_first().unwrap();
    subject.remove(&doomed).await.unwrap();
    assert!(!subject.truth().await.contains(&doomed));

    cloud.script().empty.clear();
    cloud.script().rewrite = Some(("<name>terminated<", "<name>running<"));
    let states = Vec::from_iter(subject.list().await.unwrap().machines.iter().map(|it| it.state.clone()));
    assert_eq!(states, [MachineState::Deleting, MachineState::Running]);
    cloud.script().rewrite = None;
}

async fn never_launches_twice_though_the_image_changed_or_the_token_ran_out(cloud: &Cloud) {
    let (subject, order) = (Subject::new(cloud, "twice").await, launch("twice", 2, &ONE));
    subject.order(&order).await.unwrap();
    cloud.script().release += 1;
    cloud.script().empty.insert("DescribeInstances");
    let successor = subject.restarted();
    assert!(matches!(successor.order(&order).await, Err(ProviderError::Unavailable(_))));
    cloud.script().empty.clear();
    successor.order(&order).await.unwrap();
    assert_eq!(subject.truth().await.len(), 2);

    cloud.leave_stock("twice", 1).await;
    let partial = launch("partial", 2, &ONE);
    assert!(matches!(successor.order(&partial).await, Err(ProviderError::SoldOut(_))));
    cloud.script().rewrite = AGED;
    let writes = cloud.gate().writes();
    assert!(matches!(subject.restarted().order(&partial).await, Err(ProviderError::SoldOut(_))));
    assert_eq!(cloud.gate().writes(), writes);
    cloud.script().rewrite = None;
}

async fn sees_drift_only_on_firm_evidence(cloud: &Cloud) {
    let drifted = |listing: &Listing| listing.machines.iter().filter(|machine| machine.drifted).count();
    let subject = Subject::with(cloud, "drift", json!({"refresh": "0s", "catalogue_refresh": "0s"}));
    subject.order(&launch("old", 1, &ONE)).await.unwrap();
    cloud.script().release += 1;
    let successor = subject.restarted();
    successor.order(&launch("new", 1, &["m6g.large/us-east-1a/spot"])).await.unwrap();
    assert_eq!(drifted(&successor.list().await.unwrap()), 0, "both are fresh");

    cloud.script().rewrite = AGED;
    let is_old = |listing: &Listing| listing.machines.iter().all(|it| it.drifted == (it.token == Some("old".into())));
    subject.listed(is_old).await;
    cloud.script().errors.insert("GetParameters", "AccessDeniedException");
    subject.listed(|listing| drifted(listing) == 0).await;
    cloud.script().errors.clear();
    cloud.script().rewrite = None;
}
