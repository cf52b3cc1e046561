//! What every provider must do.

use std::sync::Arc;

use ebbtide_model::provider::{Launch, Order, ProviderError};
use ebbtide_model::{FailureClass, Listing, MachineState, keys, offering_of};
use serde_json::json;

use super::platform::{Names, Platform, Subject};

pub async fn run(platform: &dyn Platform) {
    adds_and_lists_machines_before_they_join(Subject::new(platform, "add").await).await;
    removes_the_chosen_machine_once(Subject::new(platform, "remove").await).await;
    survives_a_crash_in_an_order(platform).await;
    survives_a_crash_in_a_removal(platform).await;
    never_takes_a_failure_for_an_empty_group(Subject::new(platform, "down").await).await;
    leaves_a_strangers_machine_alone(Subject::new(platform, "stranger").await).await;
    if platform.requirements().is_some() {
        describes_every_offering(Subject::new(platform, "catalogue").await).await;
        tells_its_launches_apart(Subject::new(platform, "tokens").await).await;
        keeps_what_a_partial_fill_made(Subject::new(platform, "partial").await).await;
    }
    says_when_it_is_sold_out(Subject::new(platform, "scarce").await).await;
}

/// Both the platform and the listing come to hold exactly these, and the target calls for no more.
async fn assert_settles_on(subject: &Subject<'_>, machines: &Names) {
    let live = |listing: &Listing| {
        listing
            .machines
            .iter()
            .filter(|it| it.state != MachineState::Deleting)
            .map(|it| it.id.to_string())
            .collect::<Names>()
    };
    assert_eq!(subject.truth().await, *machines, "{}", subject.id);
    subject
        .listed(|listing| live(listing) == *machines && listing.target.is_none_or(|it| it as usize == machines.len()))
        .await;
}

/// The machines of a launch are found by its token, and each is of an offering that it named and that has a price.
#[track_caller]
fn assert_launched(listing: &Listing, order: &Order, count: usize) {
    let Order::Launch(launch) = order else { return };
    let machines: Vec<_> = listing.machines.iter().filter(|it| it.token.as_ref() == Some(&launch.token)).collect();
    assert_eq!(machines.len(), count, "{:?}", listing.machines);
    for machine in machines {
        let offering = machine.offering.as_ref().unwrap();
        assert!(launch.offerings.contains(offering), "{offering} was not ordered");
        assert!(listing.catalogue.as_ref().unwrap().entry(offering).unwrap().price().is_some(), "{offering}");
        assert!(!machine.drifted, "{} is new", machine.id);
    }
}

async fn adds_and_lists_machines_before_they_join(subject: Subject<'_>) {
    assert_eq!(subject.list().await.unwrap().machines, []);
    assert!(subject.provider.check(&subject.spec).await.iter().all(|it| it.is_warning), "{}", subject.problems().await);
    assert_eq!(subject.platform.gate().writes(), 0, "listing and checking change nothing");

    let order = subject.first_order(3).await;
    for caller in [&subject, &subject, &subject.restarted()] {
        caller.alongside(caller.order(&order)).await.unwrap();
    }
    let machines = subject.truth().await;
    assert_eq!(machines.len(), 3);
    assert_settles_on(&subject, &machines).await;

    let fresh = subject.restarted();
    let listing = fresh.listed(|listing| listing.machines.len() == 3).await;
    assert!(listing.machines.is_sorted_by_key(|machine| &machine.id));
    assert!(listing.machines.iter().all(|machine| machine.provider_id.is_some() || machine.hostname.is_some()));
    assert_launched(&listing, &order, 3);
    assert!(Arc::ptr_eq(&listing, &fresh.list().await.unwrap()));
}

async fn removes_the_chosen_machine_once(subject: Subject<'_>) {
    let mut machines = subject.filled(3).await;
    let chosen = machines.remove(1);
    for caller in [&subject, &subject, &subject.restarted()] {
        caller.alongside(caller.remove(&chosen)).await.unwrap();
        caller.provider.joined(&caller.spec, &machines[0].as_str().into()).await.unwrap();
    }
    assert_settles_on(&subject, &machines.into_iter().collect()).await;
}

/// A crash between two reads leaves what a crash after the write before them does, so each write is tried.
async fn survives_a_crash_in_an_order(platform: &dyn Platform) {
    // A launch names no machine, so its repeat has to work out how many are missing.
    let count = if platform.requirements().is_some() { 2 } else { 1 };
    for writes in 1.. {
        let subject = Subject::new(platform, &format!("order-{writes}")).await;
        let order = subject.first_order(count).await;
        platform.gate().cut_after_writes(writes);
        let outcome = subject.order(&order).await;
        if !platform.gate().mend() {
            assert!(writes > 1 && outcome.is_ok(), "{outcome:?}");
            return;
        }
        let subject = subject.restarted();
        subject.alongside(subject.order(&order)).await.unwrap();
        let machines = subject.truth().await;
        assert_eq!(machines.len(), count as usize, "after {writes} writes");
        for machine in &machines {
            assert!(platform.node_of(&subject.id, machine).await.is_some(), "{machine} is left half made");
        }
        assert_settles_on(&subject, &machines).await;
        assert_launched(&subject.list().await.unwrap(), &order, machines.len());
    }
}

async fn survives_a_crash_in_a_removal(platform: &dyn Platform) {
    for writes in 1.. {
        let subject = Subject::new(platform, &format!("removal-{writes}")).await;
        let mut machines = subject.filled(2).await;
        let chosen = machines.remove(1);
        platform.gate().cut_after_writes(writes);
        let outcome = subject.remove_once(&chosen).await;
        if !platform.gate().mend() {
            assert!(writes > 1 && outcome.is_ok(), "{outcome:?}");
            return;
        }
        // The platform has had no time to act on the first try when the second comes.
        let subject = subject.restarted();
        subject.remove_once(&chosen).await.unwrap();
        subject.alongside(subject.remove(&chosen)).await.unwrap();
        assert_settles_on(&subject, &machines.into_iter().collect()).await;
    }
}

async fn never_takes_a_failure_for_an_empty_group(subject: Subject<'_>) {
    let machines = subject.filled(1).await;
    subject.platform.gate().cut();
    let fresh = subject.restarted();
    assert!(matches!(fresh.list().await, Err(ProviderError::Unavailable(_))));
    assert!(fresh.remove_once(&machines[0]).await.is_err());
    assert!(subject.list().await.is_ok_and(|listing| listing.live() == 1) || subject.list().await.is_err());
    subject.platform.gate().mend();
    assert_settles_on(&fresh, &machines.into_iter().collect()).await;
}

async fn leaves_a_strangers_machine_alone(subject: Subject<'_>) {
    let machines = subject.filled(1).await;
    let stranger = subject.platform.add_stranger(&subject.id).await;
    let (subject, writes) = (subject.restarted(), subject.platform.gate().writes());
    let listing = subject.list().await.unwrap();
    assert_eq!(listing.machines.iter().map(|it| it.id.to_string()).collect::<Vec<_>>(), machines);
    assert!(matches!(subject.remove_once(&stranger).await, Err(ProviderError::Refused(_))));
    assert_eq!(subject.platform.gate().writes(), writes);
    if listing.target.is_none() {
        assert!(matches!(subject.order(&super::platform::by_name(&[&stranger])).await, Err(ProviderError::Refused(_))));
    }
    assert!(subject.platform.has_stranger(&subject.id, &stranger).await);
}

async fn describes_every_offering(subject: Subject<'_>) {
    let listing = subject.list().await.unwrap();
    let catalogue = listing.catalogue.as_ref().unwrap();
    assert_eq!((listing.target, catalogue.entries().is_empty()), (None, false));
    for entry in catalogue.entries() {
        let (labels, room) = (&entry.template.labels, &entry.template.allocatable);
        assert_eq!(offering_of(labels).as_ref(), Some(&entry.name));
        for key in [keys::INSTANCE_TYPE, keys::ZONE, keys::CAPACITY_TYPE, keys::ARCH] {
            assert!(labels.contains(key), "{} lacks {key}", entry.name);
        }
        assert!(room.cpu() > 0 && room.pods() > 0, "{}: {room:?}", entry.name);
        // `price()` hides a price of zero, so this reads what the provider put there.
        assert!(json!(entry)["price"].as_f64().is_none_or(|price| price > 0.0), "{} is free", entry.name);
    }
    subject.filled(1).await;
    assert!(Arc::ptr_eq(catalogue, subject.list().await.unwrap().catalogue.as_ref().unwrap()));

    let writes = subject.platform.gate().writes();
    let unknown = super::platform::launch("unknown", 1, &["no-such-type/nowhere/on-demand"]);
    assert!(subject.order(&unknown).await.is_err());
    assert_eq!(subject.platform.gate().writes(), writes, "what has no price is not bought");
}

async fn tells_its_launches_apart(subject: Subject<'_>) {
    let first = subject.first_order(2).await;
    let Order::Launch(launch) = first.clone() else { panic!("{first:?} is no launch") };
    let second = Order::Launch(Launch { token: format!("{}-2", launch.token).into(), count: 1, ..launch });
    for order in [&first, &second, &first, &second] {
        subject.alongside(subject.order(order)).await.unwrap();
    }
    assert_eq!(subject.truth().await.len(), 3);
    let listing = subject.restarted().listed(|listing| listing.live() == 3).await;
    assert_launched(&listing, &first, 2);
    assert_launched(&listing, &second, 1);
}

async fn keeps_what_a_partial_fill_made(subject: Subject<'_>) {
    let order = subject.first_order(3).await;
    subject.platform.leave_stock(&subject.id, 1).await;
    for caller in [&subject, &subject.restarted()] {
        let outcome = caller.alongside(caller.order(&order)).await;
        assert!(matches!(outcome, Err(ProviderError::SoldOut(_))), "{outcome:?}");
        assert_eq!(caller.truth().await.len(), 1);
        assert_launched(&*caller.listed(|listing| listing.live() == 1).await, &order, 1);
    }
}

async fn says_when_it_is_sold_out(subject: Subject<'_>) {
    subject.platform.sell_out(&subject.id).await;
    let subject = subject.restarted();
    match subject.alongside(subject.order(&subject.first_order(1).await)).await {
        Err(ProviderError::SoldOut(_)) => assert_eq!(subject.list().await.unwrap().machines, []),
        Err(other) => panic!("{other:?}"),
        Ok(()) => {
            let is_sold_out =
                |state: &MachineState| matches!(state, MachineState::Failed { class: FailureClass::SoldOut, .. });
            let shows_it = |listing: &Listing| {
                matches!(listing.launch_failure, Some((FailureClass::SoldOut, _)))
                    || listing.machines.iter().any(|it| is_sold_out(&it.state))
            };
            subject.listed(shows_it).await;
        }
    }
}
