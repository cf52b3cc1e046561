//! Groups that discovery stops finding. The loop sees only the configs that result.

use ebbtide_controller::state::{BackOff, OrderId, OrderedMachines, Reservation, StoredOrder};
use ebbtide_model::Listing;
use ebbtide_model::config::Group;
use ebbtide_model::config::provider::{TagValue, Tags};
use ebbtide_planner::AddReason;

use super::bench::{Bench, config, group, mins, pod, pool, secs};
use super::weather::Outage;

/// An entry with `discover` that has found nothing.
const UNRESOLVED: &str = "tagged";
/// A group that the config names itself.
const WRITTEN: &str = "written";

fn leave_only(bench: &Bench, name: &str) {
    let discover = (name == UNRESOLVED).then(|| Tags([("role".into(), TagValue::Any)].into()));
    let found_by = (![UNRESOLVED, WRITTEN].contains(&name)).then(|| UNRESOLVED.into());
    let group = Group { name: name.into(), discover, found_by, ..Group::default() };
    bench.reload(|config| config.pools[0].groups = vec![group]);
}

/// The daemon is down. The group `std` is at zero, and only the stored state knows its size.
async fn taught() -> Bench {
    let mut bench =
        Bench::new(config(&[pool("main", &["std", "other", UNRESOLVED, WRITTEN].map(|it| group(it, 1.0)))]));
    bench.outage(&format!("list {UNRESOLVED}"), Some(Outage::Fails));
    leave_only(&bench, "std");
    bench.add_machine("std");
    bench.run(mins(5)).await;
    assert_eq!(bench.machines("std"), 0);
    bench.crash(secs(1));
    bench
}

/// Stores a back-off, an order and a reservation for `std`.
fn add_records(bench: &Bench) {
    let (mut state, group, now) = (bench.stored("main"), bench.key("std").group, bench.now());
    let back_off = BackOff { failures: 1, since: now, until: now + mins(3000), detail: "sold out".into() };
    state.groups.entry(group.clone()).or_default().back_off = Some(back_off);
    let reservation = Reservation::new(&group, 1, now + mins(60), &Listing::default(), now);
    state.manual.reservations.insert("r".into(), reservation);
    let wanted = OrderedMachines::Target { from: 0, to: 1 };
    state.orders.insert(
        OrderId("o".into()),
        StoredOrder { group, wanted, reason: AddReason::Requested, since: now, closed: true },
    );
    bench.world.state().stored.get_mut("main").unwrap().document = state.document().unwrap();
}

fn records(bench: &Bench) -> [usize; 4] {
    let state = bench.stored("main");
    let histories = usize::from(state.groups.contains_key("std"));
    [state.timers.observed.len(), histories, state.manual.reservations.len(), state.orders.len()]
}

#[tokio::test(start_paused = true)]
async fn a_group_at_zero_is_bought_from_once_it_is_found_again() {
    for meanwhile in [UNRESOLVED, "other"] {
        let mut bench = taught().await;
        leave_only(&bench, meanwhile);
        bench.run(mins(5)).await;
        bench.crash(secs(1));
        bench.run(mins(1)).await;
        leave_only(&bench, "std");
        bench.scale(&pod("web", 3000), 1);
        bench.settles(mins(2)).await;
        assert_eq!((bench.machines("std"), bench.stored("main").missing.len()), (1, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_groups_records_stay_for_a_day_or_while_nothing_is_found() {
    for (meanwhile, soon, next_day) in
        [(UNRESOLVED, [1; 4], [1, 1, 1, 0]), ("other", [1; 4], [0; 4]), (WRITTEN, [0; 4], [0; 4])]
    {
        let mut bench = taught().await;
        add_records(&bench);
        leave_only(&bench, meanwhile);
        bench.run(mins(1)).await;
        assert_eq!(records(&bench), soon, "{meanwhile}");
        bench.crash(mins(24 * 60));
        bench.run(mins(24 * 60 + 10)).await;
        assert_eq!(records(&bench), next_day, "{meanwhile}");
    }
}
