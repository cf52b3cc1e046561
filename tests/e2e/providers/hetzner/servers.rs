//! Ordering, listing and deleting servers, with what Hetzner does meanwhile.

use std::time::{Duration, Instant};

use ebbtide_model::provider::{ProviderError, Removed};
use ebbtide_model::{FailureClass, MachineState};
use serde_json::{Value, json};

use super::fixtures::{FIREWALL, NETWORK, snapshot};
use super::{CX23, Hetzner, JOIN_TOKEN, TOKEN};
use crate::providers::platform::{Platform, Subject, assert_has, launch, names, write};

fn eager(hetzner: &Hetzner) -> Subject<'_> {
    Subject::with(hetzner, "g", json!({"refresh": "0s", "catalogue_refresh": "0s"}))
}

#[tokio::test]
async fn an_order_carries_every_setting_and_the_labels_of_its_offering() {
    let hetzner = Hetzner::start().await;
    let template =
        "name: {{ name }}\nlocation: {{ labels['csi.hetzner.cloud/location'] }}\ntaints: {{ node_taints }}\n";
    let settings = json!({
        "join": {"cloud_init": {"file": write(hetzner.folder.path(), "user-data", template)}}, "image": "ubuntu-24.04",
        "firewalls": ["workers"], "public_ipv4": false, "server_labels": {"role": "worker"}, "owner": "prod",
    });
    let subject = Subject::with(&hetzner, "g", settings);
    subject.order(&launch("t", 1, &["cax11/hel1-dc2/on-demand"])).await.unwrap();
    let expected = json!({
        "name": "t-0", "server_type": "cax11", "location": "hel1", "image": "2",
        "networks": [NETWORK], "firewalls": [{"firewall": FIREWALL}], "ssh_keys": ["admin"],
        "public_net": {"enable_ipv4": false, "enable_ipv6": true},
        "labels": {
            "role": "worker", "ebbtide.dev/owner": "prod", "ebbtide.dev/group": "g", "ebbtide.dev/name": "t-0",
            "ebbtide.dev/image": "2",
        },
        "user_data": "name: \"t-0\"\nlocation: \"hel1\"\ntaints: \"spot=true:NoSchedule\"\n",
    });
    assert_eq!(hetzner.project().orders["t-0"], expected);
    let id = hetzner.project().servers[0]["id"].clone();
    assert_eq!(subject.list().await.unwrap().machines[0].provider_id, Some(format!("hcloud://{id}").into()));

    for other in [Subject::with(&hetzner, "g", json!({})), Subject::with(&hetzner, "h", json!({"owner": "prod"}))] {
        assert_eq!(other.list().await.unwrap().machines, []);
        assert!(matches!(other.remove_once("t-0").await, Err(ProviderError::Refused(_))));
        assert!(matches!(other.order(&launch("t", 1, &[CX23])).await, Err(ProviderError::Refused(_))));
    }
}

#[tokio::test]
async fn a_stock_out_moves_on_to_the_next_offering_and_a_limit_stops_the_order() {
    let hetzner = Hetzner::start().await;
    let subject = Subject::with(&hetzner, "g", json!({}));
    subject.list().await.unwrap();
    hetzner.project().sold_out.insert("cx23/fsn1".into());
    hetzner.project().server_type("cx33")["locations"] = json!([]);
    let order = launch("a", 10, &[CX23, "cx33/fsn1-dc14/on-demand", "cpx22/fsn1-dc14/on-demand"]);
    subject.order(&order).await.unwrap();
    let listing = subject.list().await.unwrap();
    let offerings: Vec<_> = listing.machines.iter().map(|it| it.offering.as_deref().unwrap()).collect();
    assert_eq!(offerings, ["cpx22/fsn1-dc14/on-demand"; 10]);

    hetzner.project().limit = Some(10);
    subject.order(&order).await.unwrap();
    let Err(ProviderError::Refused(text)) = subject.order(&launch("b", 1, &[CX23])).await else { panic!("no refusal") };
    assert_has(&text, "raise the project's limits");
}

#[tokio::test]
async fn a_creation_that_fails_after_its_reply_is_listed_as_failed_until_it_is_removed() {
    let hetzner = Hetzner::start().await;
    let subject = eager(&hetzner);
    for (code, expected) in [("resource_unavailable", FailureClass::SoldOut), ("action_failed", FailureClass::Other)] {
        hetzner.project().late_failure = Some(code);
        subject.order(&launch("a", 1, &[CX23])).await.unwrap();
        for _ in 0..2 {
            let machine = subject.list().await.unwrap().machines[0].clone();
            assert_eq!(
                machine.state,
                MachineState::Failed { class: expected, message: format!("Action failed ({code})") }
            );
            assert_eq!((machine.token.as_deref(), machine.offering.as_deref()), (Some("a"), Some(CX23)));
        }
        assert_eq!(subject.remove_once("a-0").await, Ok(Removed::Yes));
        assert_eq!(subject.list().await.unwrap().machines, []);
    }
    assert_eq!(hetzner.project().calls.iter().filter(|call| call.starts_with("GET actions/")).count(), 2);
}

#[tokio::test]
async fn a_deletion_between_two_pages_hides_no_other_server() {
    for pages in 1..=3 {
        let hetzner = Hetzner::start().await;
        let subject = eager(&hetzner);
        subject.order(&launch("a", 7, &[CX23])).await.unwrap();
        hetzner.project().largest_page = 2;
        hetzner.project().deletion_after_pages = Some(pages);
        let listing = subject.list().await.unwrap();
        let left = subject.truth().await;
        assert_eq!(left.len(), 6);
        assert!(left.iter().all(|name| listing.machine(&name.as_str().into()).is_some()), "after {pages} pages");
    }
}

#[tokio::test]
async fn a_server_drifts_once_a_newer_image_of_its_architecture_is_finished() {
    let hetzner = Hetzner::start().await;
    let subject = eager(&hetzner);
    let drifted = async || {
        let listing = subject.list().await.unwrap();
        Vec::from_iter(listing.machines.iter().filter(|it| it.drifted).map(|it| it.id.to_string()))
    };
    let age = |name: &str| hetzner.project().server(name).unwrap()["created"] = "2024-01-01T00:00:00+00:00".into();
    for (token, offering) in [("old", CX23), ("young", CX23), ("arm", "cax11/fsn1-dc14/on-demand")] {
        subject.order(&launch(token, 1, &[offering])).await.unwrap();
    }
    age("old-0");
    age("arm-0");
    let mut unfinished = snapshot(13, "x86");
    unfinished["status"] = "creating".into();
    hetzner.project().images.push(unfinished);
    assert_eq!(drifted().await, [""; 0]);

    let stale = subject.restarted();
    stale.list().await.unwrap();
    hetzner.project().images.last_mut().unwrap()["status"] = "available".into();
    assert_eq!(drifted().await, ["old-0"]);
    stale.order(&launch("new", 1, &[CX23])).await.unwrap();
    assert_eq!(hetzner.project().orders["new-0"]["image"], "13");
    assert!(stale.list().await.unwrap().machines.iter().all(|it| !it.drifted));
    age("new-0");
    assert_eq!(drifted().await, ["old-0"]);
}

#[tokio::test]
async fn a_locked_server_is_waited_for_and_a_protected_one_is_left() {
    let hetzner = Hetzner::start().await;
    let subject = eager(&hetzner);
    subject.order(&launch("a", 2, &[CX23])).await.unwrap();
    let set = |name: &str, field: &str, value: Value| hetzner.project().server(name).unwrap()[field] = value;
    set("a-0", "protection", json!({"delete": true, "rebuild": true}));
    assert_has(&subject.remove_once("a-0").await.unwrap_err().to_string(), "disable-protection");
    set("a-1", "locked", true.into());
    assert_eq!(subject.remove_once("a-1").await, Ok(Removed::NotYet));
    set("a-1", "locked", false.into());
    assert_eq!(subject.remove_once("a-1").await, Ok(Removed::Yes));
    assert_eq!(subject.truth().await, names(&["a-0"]));
}

#[tokio::test]
async fn a_listing_costs_one_request_and_the_rate_limit_slows_the_next() {
    let hetzner = Hetzner::start().await;
    let subject = Subject::with(&hetzner, "g", json!({"refresh": "0s"}));
    subject.order(&launch("a", 3, &[CX23])).await.unwrap();
    hetzner.project().calls.clear();
    subject.list().await.unwrap();
    assert_eq!(hetzner.project().calls, ["GET servers"]);

    hetzner.project().requests_left = 0;
    let start = Instant::now();
    assert!(matches!(subject.list().await, Err(ProviderError::Unavailable(text)) if text.contains("rate_limit")));
    hetzner.project().requests_left = 10;
    subject.list().await.unwrap();
    subject.list().await.unwrap();
    assert!(start.elapsed() >= Duration::from_secs(4));
}

#[tokio::test]
async fn an_echoed_secret_is_struck_out_and_an_odd_answer_is_an_error() {
    let hetzner = Hetzner::start().await;
    let subject = eager(&hetzner);
    subject.order(&launch("a", 1, &[CX23])).await.unwrap();
    hetzner.project().faults.insert("POST servers".into(), (422, "invalid_input", format!("{JOIN_TOKEN}, {TOKEN}")));
    assert_has(&subject.order(&launch("b", 1, &[CX23])).await.unwrap_err().to_string(), "***, *** (invalid_input)");

    hetzner.project().servers[0]["created"] = TOKEN.into();
    assert!(!subject.list().await.unwrap_err().to_string().contains(TOKEN));
    hetzner.project().faults.insert("GET servers".into(), (200, "", String::new()));
    assert_has(&subject.list().await.unwrap_err().to_string(), "cannot read Hetzner's answer for servers");
    assert!(subject.remove_once("a-0").await.is_err());
    assert_eq!(hetzner.machines("g").await, names(&["a-0"]));
}
