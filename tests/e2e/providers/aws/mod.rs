//! The AWS providers, against moto with fixed fake keys.

mod ec2;
mod imported;
mod managed;
mod moto;

use aws_sdk_autoscaling::types::Tag;
use ebbtide_model::provider::{Order, ProviderError, Removed};
use ebbtide_model::{Effect, MachineState, Resources, Taint, keys};
use serde_json::json;

pub use self::moto::{FAKE_KEY, Moto};
use super::conformance;
use super::platform::{Platform, Subject, assert_has};
use crate::harness::DEADLINE;

pub const SPOT_WARNING: &str = "EC2 Spot Instance Interruption Warning";

#[tokio::test]
async fn the_aws_provider_conforms_and_copes_with_what_aws_does() {
    let Some(moto) = Moto::start().await else { return };
    conformance::run(&moto).await;
    finds_a_group_by_tags_and_reads_its_template(&moto).await;
    plans_a_mixed_group_on_its_smallest_type(&moto).await;
    cancels_a_failed_launch_but_none_under_way(&moto).await;
    rides_out_throttling_and_never_repeats_a_termination_blindly(&moto).await;
    respects_bounds_protection_and_lifecycle_hooks(&moto).await;
    has_aws_replace_an_instance_at_the_minimum(&moto).await;
    a_write_costs_no_listing_of_another_group(&moto).await;
    a_notice_reaches_a_restarted_provider_too(&moto).await;
}

async fn finds_a_group_by_tags_and_reads_its_template(moto: &Moto) {
    let tag = |key: &str, value: &str| Tag::builder().key(key).value(value).propagate_at_launch(false).build();
    let mut group = moto.new_group("tagged").availability_zones("us-east-1b").tags(tag("pool", "batch"));
    for (key, value) in
        [("label/a/b", "c"), ("taint/spot", "true:NoSchedule"), ("resources/cpu", "2"), ("resources/memory", "lots")]
    {
        group = group.tags(tag(&format!("k8s.io/cluster-autoscaler/node-template/{key}"), value));
    }
    group.send().await.unwrap();
    let subject = Subject::with(moto, "tag:pool=batch", json!({}));
    let listing = subject.list().await.unwrap();
    assert_eq!(listing.template.labels, [("a/b", "c"), (keys::REGION, "us-east-1")].into_iter().collect());
    assert_eq!(listing.template.taints, [Taint::new("spot", "true", Effect::NoSchedule)]);
    assert_eq!(listing.template.allocatable, Resources::new(2000, 0, 110));
    assert!(listing.varying_labels.contains(&keys::ZONE.into()));
    assert_has(&subject.problems().await, "to rebalance them");
    assert_has(&subject.problems().await, "resources/memory");

    moto.new_group("twin").tags(tag("pool", "batch")).send().await.unwrap();
    assert_has(&subject.restarted().list().await.unwrap_err().to_string(), "matches tagged, twin");
}

async fn plans_a_mixed_group_on_its_smallest_type(moto: &Moto) {
    moto.add_group("mixed").await;
    moto.sell_out("mixed").await;
    let policy = "<MixedInstancesPolicy><LaunchTemplate><Overrides>\
        <member><InstanceType>c5.xlarge</InstanceType><WeightedCapacity>4</WeightedCapacity></member>\
        <member><InstanceType>r5.large</InstanceType><WeightedCapacity>2</WeightedCapacity></member>\
        </Overrides></LaunchTemplate></MixedInstancesPolicy><MinSize>";
    moto.faults().rewrite = Some(("<MinSize>", policy));
    let types = json!({"c5.xlarge": {"cpu": 4, "memory": "7Gi"}, "r5.large": {"cpu": 2, "memory": "15Gi"}});
    let subject = Subject::with(moto, "mixed", json!({"instance_types": types}));
    subject.order(&Order::Target { from: 0, to: 2 }).await.unwrap();
    let listing = subject.list().await.unwrap();
    assert_eq!((listing.target, listing.max, moto.faults().unfilled["mixed"].as_str()), (Some(2), Some(2), "4"));
    assert_eq!(listing.max_weight, Some(4));
    assert_eq!((listing.weight, listing.template.allocatable.clone()), (Some(2), Resources::new(2000, 7 << 30, 110)));
    assert!(
        listing.varying_labels.contains(&keys::INSTANCE_TYPE.into())
            && listing.template.labels.has(keys::ZONE, "us-east-1a")
    );
    moto.faults().rewrite = None;
}

async fn cancels_a_failed_launch_but_none_under_way(moto: &Moto) {
    let subject = Subject::new(moto, "failing").await;
    moto.sell_out("failing").await;
    subject.order(&Order::Target { from: 0, to: 2 }).await.unwrap();
    moto.faults().launch_status = Some("PreInService");
    assert_eq!(subject.list().await.unwrap().launch_failure, None);
    assert!(matches!(subject.order(&Order::Target { from: 2, to: 0 }).await, Err(ProviderError::Conflict(_))));
    moto.faults().launch_status = None;
    assert!(subject.restarted().list().await.unwrap().launch_failure.is_some());
    moto.faults().launch_description = Some("Launching a new EC2 instance into warm pool.");
    assert_eq!(subject.restarted().list().await.unwrap().launch_failure, None);
    moto.faults().launch_description = None;
    subject.order(&Order::Target { from: 2, to: 0 }).await.unwrap();
    assert_eq!(subject.list().await.unwrap().target, Some(0));
}

async fn rides_out_throttling_and_never_repeats_a_termination_blindly(moto: &Moto) {
    let subject = Subject::new(moto, "throttled").await;
    let machines = subject.filled(1).await;
    let fail = |action, codes: &[&'static str]| moto.faults().errors.insert(action, codes.to_vec());
    fail("DescribeAutoScalingGroups", &["Throttling"; 2]);
    subject.restarted().list().await.unwrap();
    fail("DescribeAutoScalingGroups", &["AccessDenied"]);
    assert!(matches!(subject.restarted().list().await, Err(ProviderError::Refused(it)) if !it.contains(FAKE_KEY)));

    fail("TerminateInstanceInAutoScalingGroup", &["ScalingActivityInProgress", "Throttling"]);
    assert!(matches!(subject.remove_once(&machines[0]).await, Err(ProviderError::Unavailable(_))));
    assert_eq!(subject.remove_once(&machines[0]).await, Ok(Removed::NotYet));
    assert_eq!(subject.remove_once(&machines[0]).await, Ok(Removed::Yes));
}

async fn respects_bounds_protection_and_lifecycle_hooks(moto: &Moto) {
    moto.new_group("bounded").min_size(1).desired_capacity(1).send().await.unwrap();
    let subject = Subject::with(moto, "bounded", json!({"refresh": "0s"}));
    let (machine, writes) = (subject.truth().await.pop_first().unwrap(), moto.gate().writes());
    assert!(matches!(subject.order(&Order::Target { from: 1, to: 6 }).await, Err(ProviderError::Refused(_))));

    moto.faults().rewrite = Some(("InService", "Pending:Wait"));
    assert_eq!(subject.list().await.unwrap().machines[0].state, MachineState::Starting);
    moto.faults().rewrite = Some(("InService", "Terminating:Wait"));
    assert_eq!(subject.remove_once(&machine).await, Ok(Removed::Yes));
    moto.faults().rewrite = None;

    let protect = moto.scaling.set_instance_protection().auto_scaling_group_name("bounded").instance_ids(&machine);
    protect.protected_from_scale_in(true).send().await.unwrap();
    assert_eq!(subject.list().await.unwrap().machines, []);
    assert_has(&subject.remove_once(&machine).await.unwrap_err().to_string(), "protected from scale-in");
    assert_eq!(moto.gate().writes(), writes);
}

async fn has_aws_replace_an_instance_at_the_minimum(moto: &Moto) {
    moto.new_group("fixed").min_size(2).max_size(2).desired_capacity(2).send().await.unwrap();
    let subject = Subject::with(moto, "fixed", json!({}));
    let before = subject.truth().await;
    let chosen = before.first().unwrap();
    for caller in [&subject, &subject.restarted()] {
        assert_eq!(caller.remove_once(chosen).await, Ok(Removed::Yes));
    }
    let after = subject.truth().await;
    assert_eq!((moto.group("fixed").await.desired_capacity(), after.len()), (Some(2), 2));
    assert_eq!(Vec::from_iter(before.difference(&after)), [chosen]);
}

async fn a_write_costs_no_listing_of_another_group(moto: &Moto) {
    let quiet = Subject::new(moto, "quiet").await.spec;
    moto.add_group("busy").await;
    let busy = Subject::with(moto, "busy", json!({"refresh": "1h"}));
    busy.provider.list(&quiet).await.unwrap();
    let machines = busy.filled(2).await;
    moto.faults().described.clear();
    busy.remove(&machines[0]).await.unwrap();
    busy.provider.list(&quiet).await.unwrap();
    assert_eq!(busy.list().await.unwrap().target, Some(1));
    assert_eq!(moto.faults().described, ["busy", "busy"]);
}

async fn a_notice_reaches_a_restarted_provider_too(moto: &Moto) {
    let machines = Subject::new(moto, "spot").await.filled(3).await;
    moto.sqs.send_message().queue_url(moto.queue_url()).message_body("not JSON").send().await.unwrap();
    moto.give_notice(SPOT_WARNING, "i-of-another-cluster").await;
    moto.give_notice(SPOT_WARNING, &machines[0]).await;
    moto.give_notice("EC2 Instance State-change Notification", &machines[1]).await;
    moto.give_notice("EC2 Instance Rebalance Recommendation", &machines[2]).await;
    for _start in 0..2 {
        let subject = Subject::with(moto, "spot", json!({"refresh": "1h"}));
        let notices = async || {
            Vec::from_iter(subject.list().await.unwrap().machines.iter().map(|it| (it.interrupted, it.at_risk)))
        };
        while notices().await != [(true, false), (false, false), (false, true)] {
            tokio::time::timeout(DEADLINE, subject.provider.changed()).await.unwrap();
        }
    }
}
