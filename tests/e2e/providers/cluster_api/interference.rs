//! A pause, an order or a manifest that comes between a decrement and the controller.

use ebbtide_model::MachineState;
use ebbtide_model::provider::{Order, ProviderError, Removed};
use futures::future::join_all;
use serde_json::json;

use super::controller::{ClusterApi, size_key};
use crate::harness::{ControlPlane, Options};
use crate::providers::platform::{Platform, Subject, assert_has, names};

#[tokio::test]
async fn only_chosen_machines_go_and_no_mark_outlives_its_removal() {
    for version in ["v1beta1", "v1beta2"] {
        let Some(plane) = ControlPlane::start(Options::API_ONLY).await else { return };
        let Some(capi) = ClusterApi::install(&plane, version).await else { return };
        a_paused_cluster_is_left_alone(&capi).await;
        marked_machines_do_not_fill_an_order(&capi).await;
        a_mark_is_taken_back_unless_its_decrement_stands(&capi).await;
        a_mark_whose_decrement_was_absorbed_takes_no_later_one(&capi).await;
        check_warns_wherever_a_manifest_would_shrink_the_group(&capi).await;
    }
}

async fn a_paused_cluster_is_left_alone(capi: &ClusterApi<'_>) {
    let subject = Subject::new(capi, "paused").await;
    let machines = subject.filled(2).await;
    capi.set_paused("paused", true).await;
    subject.listed(|listing| listing.unsettled.as_ref().is_some_and(|it| it.stops_growth)).await;
    let writes = capi.gate().writes();
    assert!(
        matches!(subject.remove_once(&machines[1]).await, Err(ProviderError::Conflict(it)) if it.contains("paused"))
    );
    assert_eq!(capi.gate().writes(), writes);
    capi.set_paused("paused", false).await;
    subject.alongside(subject.remove(&machines[1])).await.unwrap();
    assert_eq!(subject.truth().await, names(&[&machines[0]]));
}

async fn marked_machines_do_not_fill_an_order(capi: &ClusterApi<'_>) {
    let subject = Subject::new(capi, "behind").await;
    let machines = subject.filled(6).await;
    let outcomes = join_all(machines[2..].iter().map(|machine| subject.remove_once(machine))).await;
    assert_eq!(outcomes, vec![Ok(Removed::NotYet); 4]);
    subject.order(&Order::Target { from: 2, to: 3 }).await.unwrap();
    let listing = subject.listed(|listing| listing.target == Some(3)).await;
    assert_eq!((listing.live(), listing.unfilled(), listing.counts_deleting), (2, 1, true));

    for outcome in subject.alongside(join_all(machines[2..].iter().map(|machine| subject.remove(machine)))).await {
        outcome.unwrap();
    }
    assert_eq!(subject.truth().await, names(&[&machines[0], &machines[1]]), "those being deleted hold the place");
    capi.finish_deletions("behind").await;
    capi.work("behind").await;
    assert_eq!((subject.truth().await.len(), capi.replicas("behind").await), (3, 3));
}

async fn a_mark_is_taken_back_unless_its_decrement_stands(capi: &ClusterApi<'_>) {
    let subject = Subject::new(capi, "recalled").await;
    let machines = subject.filled(2).await;
    let id = machines[1].as_str().into();
    for (writes, state, marks) in [(1, MachineState::Starting, 0), (2, MachineState::Deleting, 1)] {
        capi.gate().cut_after_writes(writes);
        subject.remove_once(&machines[1]).await.unwrap_err();
        capi.gate().mend();
        let subject = subject.restarted();
        subject.listed(|listing| listing.machines[1].marked && listing.machines[1].state == state).await;
        subject.provider.unmark(&subject.spec, &id).await.unwrap();
        assert_eq!((capi.marked("recalled").await.len(), capi.replicas("recalled").await), (marks, 2 - marks));
    }
    subject.order(&Order::Target { from: 1, to: 2 }).await.unwrap();
    subject.provider.unmark(&subject.spec, &id).await.unwrap();
    assert_eq!(capi.marked("recalled").await, names(&[]));
    subject.listed(|listing| listing.live() == 2 && !listing.machines[1].marked).await;
}

async fn a_mark_whose_decrement_was_absorbed_takes_no_later_one(capi: &ClusterApi<'_>) {
    let subject = Subject::new(capi, "outlived").await;
    let machines = subject.filled(3).await;
    assert_eq!(subject.remove_once(&machines[0]).await, Ok(Removed::NotYet));
    subject.order(&Order::Target { from: 2, to: 3 }).await.unwrap();
    subject.alongside(subject.remove(&machines[2])).await.unwrap();
    assert_eq!(subject.truth().await, names(&[&machines[0], &machines[1]]));
    assert_eq!((capi.marked("outlived").await, capi.replicas("outlived").await), (names(&[]), 2));
}

async fn check_warns_wherever_a_manifest_would_shrink_the_group(capi: &ClusterApi<'_>) {
    for (id, min, max, size) in [
        ("neither", None, None, 1),
        ("only-min", Some("0"), None, 1),
        ("only-max", None, Some("9"), 1),
        ("both", Some("0"), Some("9"), 4),
    ] {
        Subject::new(capi, id).await.filled(4).await;
        capi.annotate(&format!("machinedeployments/{id}"), json!({size_key("min"): min, size_key("max"): max})).await;
        let problems = Subject::with(capi, id, json!({})).problems().await;
        let names_it = |bound| problems.contains(&size_key(bound));
        assert_eq!((names_it("min"), names_it("max")), (min.is_none(), max.is_none()), "{problems}");
        capi.leave_replicas_out(id).await;
        assert_eq!(capi.replicas(id).await, size);
        if size == 1 {
            assert_has(&problems, "sets it to 1");
        }
    }
}
