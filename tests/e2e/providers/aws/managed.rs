//! What an Auto Scaling group's own description leaves out.

use aws_sdk_autoscaling::types::Tag;
use ebbtide_model::{Effect, Resources, Taint, keys};
use serde_json::json;

use super::Moto;
use crate::providers::platform::{Platform, Subject, assert_has};

#[tokio::test]
async fn a_group_is_known_by_its_stated_type_its_refresh_and_its_eks_node_group() {
    let Some(moto) = Moto::start().await else { return };
    sizes_a_plain_group_by_the_type_that_it_states(&moto).await;
    removes_nothing_during_an_instance_refresh(&moto).await;
    reads_a_managed_group_from_eks(&moto).await;
}

fn sized<'a>(moto: &'a Moto, id: &str) -> Subject<'a> {
    let mut subject = Subject::with(moto, id, json!({"refresh": "0s", "instance_types": {"t3.medium": {"cpu": 2}}}));
    (subject.spec.config.size, subject.spec.config.node) = Default::default();
    subject
}

async fn sizes_a_plain_group_by_the_type_that_it_states(moto: &Moto) {
    moto.add_group("plain").await;
    let mut subject = sized(moto, "plain");
    assert_has(&subject.problems().await, "only in its launch template");
    subject.spec.config.node.labels.insert(keys::INSTANCE_TYPE, "t3.medium");
    assert_eq!(subject.list().await.unwrap().template.allocatable, Resources::new(2000, 0, 110));
    assert_eq!(subject.problems().await, "");
}

async fn removes_nothing_during_an_instance_refresh(moto: &Moto) {
    moto.new_group("refreshed").desired_capacity(1).send().await.unwrap();
    let subject = sized(moto, "refreshed");
    for (status, stops_growth) in [("InProgress", Some(false)), ("Successful", None)] {
        moto.faults().refresh_status = Some(status);
        assert_eq!(subject.list().await.unwrap().unsettled.as_ref().map(|it| it.stops_growth), stops_growth);
    }
    moto.faults().errors.insert("DescribeInstanceRefreshes", vec!["AccessDenied"; 2]);
    assert_eq!(subject.restarted().list().await.unwrap().live(), 1);
    moto.faults().rewrite = Some(("<MinSize>", "<MaxInstanceLifetime>86400</MaxInstanceLifetime><MinSize>"));
    let problems = subject.problems().await;
    assert_has(&problems, "would go unnoticed");
    assert_has(&problems, "has a MaxInstanceLifetime");
    moto.faults().rewrite = None;
}

async fn reads_a_managed_group_from_eks(moto: &Moto) {
    let tag = |key: &str, value: &str| Tag::builder().key(key).value(value).propagate_at_launch(true).build();
    let group = moto.new_group("eks-workers").availability_zones("us-east-1b");
    group.tags(tag("eks:cluster-name", "prod")).tags(tag("eks:nodegroup-name", "workers")).send().await.unwrap();
    let subject = sized(moto, "eks-workers");
    assert_eq!(subject.list().await.unwrap().template.taints, []);
    assert_has(&subject.problems().await, "EKS manages eks-workers");

    moto.faults().node_group = Some(json!({
        "status": "UPDATING", "instanceTypes": ["t3.medium"], "labels": {"team": "ml"},
        "taints": [{"key": "gpu", "effect": "NO_SCHEDULE"}],
    }));
    let listing = subject.list().await.unwrap();
    let template = &listing.template;
    assert!(template.labels.has("team", "ml") && template.labels.has("eks.amazonaws.com/nodegroup", "workers"));
    assert_eq!(
        (&template.taints[..], template.allocatable.cpu()),
        (&[Taint::new("gpu", "", Effect::NoSchedule)][..], 2000)
    );
    assert!(listing.unsettled.as_ref().is_some_and(|it| it.stops_growth && it.detail.contains("EKS update")));
    assert_eq!(subject.problems().await, "", "it is not told to suspend AZRebalance");
}
