//! The loop with a provider that sells from a catalogue.

use std::sync::Arc;

use ebbtide_controller::LoopEvent;
use ebbtide_model::{BrakeKind, Catalogue, CatalogueEntry, Labels, NodeTemplate, Resources, keys};
use ebbtide_planner::RemoveReason;
use ebbtide_sim::world::{GroupModel, Market};

use super::bench::{Bench, config, mins, pod, pool, secs};

/// A group that buys from the catalogue of [`sell_catalogue`], in YAML.
pub fn catalogue_group(name: &str) -> String {
    format!("{{name: {name}, requirements: [karpenter.sh/capacity-type]}}")
}

/// Three types in the zones `a` and `b`, on demand and as spot machines.
pub fn sell_catalogue(model: &mut GroupModel) {
    sell(model, [("m".into(), 4, 1.0), ("n".into(), 4, 1.05), ("big".into(), 8, 2.1)]);
}

/// `types` have a name, cores and a price.
fn sell(model: &mut GroupModel, types: impl IntoIterator<Item = (String, i64, f64)>) {
    let mut entries = Vec::new();
    for (name, cores, price) in types {
        for zone in ["a", "b"] {
            for (capacity_type, share) in [(keys::ON_DEMAND, 1.0), (keys::SPOT, 0.4)] {
                let labels =
                    [(keys::INSTANCE_TYPE, name.as_str()), (keys::ZONE, zone), (keys::CAPACITY_TYPE, capacity_type)];
                let (labels, allocatable) = (Labels::from_iter(labels), Resources::new(1000 * cores, cores << 32, 110));
                let template = NodeTemplate { allocatable, labels, ..NodeTemplate::default() };
                entries.extend(CatalogueEntry::new(template, Some(price * share)));
            }
        }
    }
    model.market = Some(Market { catalogue: Arc::new(Catalogue::new(entries, Vec::new())), ..Market::default() });
}

fn bench() -> Bench {
    Bench::seeded(config(&[pool("main", &[catalogue_group("any")])]), 0, |_, model| sell_catalogue(model))
}

fn made(bench: &Bench) -> Vec<String> {
    bench.world.state().truth().machines.iter().map(|it| it.offering.as_ref().unwrap().to_string()).collect()
}

fn sell_out(bench: &Bench, offerings: &str, sold_out: bool) {
    bench.world.state().set_sold_out(&bench.key("any"), offerings.parse().unwrap(), sold_out);
}

#[tokio::test(start_paused = true)]
async fn a_stock_out_marks_only_its_offerings_and_the_next_are_ordered_in_the_same_second() {
    let mut bench = bench();
    bench.run(secs(5)).await;
    sell_out(&bench, "karpenter.sh/capacity-type=spot,topology.kubernetes.io/zone=a", true);
    bench.scale(&pod("web", 3000), 1);
    bench.until(secs(5), |bench| bench.calls("order") > 0).await;
    bench.until(secs(1), |bench| bench.ever_made("any") > 0).await;
    bench.settles(mins(2)).await;
    assert_eq!((made(&bench), bench.is_braked(BrakeKind::BackOff)), (vec!["m/b/spot".to_owned()], false));
    let sold_out = |bench: &Bench| bench.stored("main").groups.values().map(|it| it.sold_out.len()).sum::<usize>();
    assert_eq!(sold_out(&bench), 2);
    bench.until(mins(5), |bench| sold_out(bench) == 0).await;
}

#[tokio::test(start_paused = true)]
async fn a_stock_out_that_shows_only_in_the_listing_marks_only_its_offering() {
    let mut bench = bench();
    bench.world.state().change_group(&bench.key("any"), |model| model.market.as_mut().unwrap().fails_late = true);
    sell_out(&bench, "karpenter.sh/capacity-type=spot,topology.kubernetes.io/zone=a", true);
    bench.scale(&pod("web", 3000), 1);
    bench.until(secs(30), |bench| bench.ever_made("any") == 2).await;
    assert!(!bench.is_braked(BrakeKind::BackOff), "{}", bench.story());
    bench.settles(mins(20)).await;
    assert_eq!(made(&bench), ["m/a/spot", "m/b/spot"], "{}", bench.story());
}

#[tokio::test(start_paused = true)]
async fn a_lack_of_every_spot_offering_of_a_large_catalogue_does_not_hold_up_the_others() {
    let mut bench = Bench::seeded(config(&[pool("main", &[catalogue_group("any")])]), 0, |_, model| {
        sell(model, (0..300).map(|at| (format!("t{at}"), 4, 1.0 + f64::from(at) / 1e4)));
    });
    sell_out(&bench, "karpenter.sh/capacity-type=spot", true);
    bench.scale(&pod("web", 3000), 1);
    bench.until(secs(30), |bench| bench.ever_made("any") > 0).await;
    assert!(!bench.is_braked(BrakeKind::BackOff) && bench.calls("order") < 10, "{}", bench.story());
}

#[tokio::test(start_paused = true)]
async fn a_spot_order_that_is_filled_with_another_type_is_not_bought_again() {
    let mut bench = bench();
    sell_out(&bench, "node.kubernetes.io/instance-type=m", true);
    bench.scale(&pod("web", 3000), 1);
    bench.run(mins(30)).await;
    assert_eq!((made(&bench), bench.calls("order"), bench.waiting()), (vec!["n/a/spot".to_owned()], 1, 0));
}

#[tokio::test(start_paused = true)]
async fn on_demand_machines_stand_in_for_spot_ones_until_those_are_back() {
    let mut bench = bench();
    sell_out(&bench, "karpenter.sh/capacity-type=spot", true);
    bench.scale(&pod("web", 1500), 2);
    bench.until(mins(2), |bench| bench.ever_made("any") > 0 && bench.waiting() == 0).await;
    assert!(made(&bench)[0].ends_with("on-demand"), "{}", bench.story());
    sell_out(&bench, "karpenter.sh/capacity-type=spot", false);
    bench.until(mins(60), |bench| bench.ever_made("any") == 2 && bench.machines("any") == 1).await;
    bench.settles(mins(5)).await;
    assert!(made(&bench)[1].ends_with("spot"), "{}", bench.story());
}

#[tokio::test(start_paused = true)]
async fn an_image_that_never_joins_backs_the_whole_catalogue_off() {
    let mut bench = bench();
    bench.world.state().change_group(&bench.key("any"), |model| model.never_joins = 1.0);
    bench.scale(&pod("web", 3000), 4);
    bench.run(mins(30)).await;
    assert!(bench.ever_made("any") <= 4 + 8, "{}", bench.story());
    assert_eq!(bench.machines("any").min(1), bench.machines("any"), "one machine is tried at a time");
}

#[tokio::test(start_paused = true)]
async fn a_zone_in_which_no_machine_joins_is_tried_last() {
    let mut bench = bench();
    bench.silence_zone("a");
    bench.scale(&pod("web", 3000), 1);
    bench.until(mins(20), |bench| bench.ever_made("any") > 0 && bench.waiting() == 0).await;
    bench.scale(&pod("web", 3000), 2);
    bench.settles(mins(20)).await;
    assert_eq!(made(&bench), ["m/a/spot", "m/b/spot", "m/b/spot"], "{}", bench.story());
}

#[tokio::test(start_paused = true)]
async fn a_new_image_replaces_each_node_once() {
    let mut bench = bench();
    bench.scale(&pod("web", 3900), 3);
    bench.run(mins(10)).await;
    let before = bench.ever_made("any");
    bench.world.state().change_group(&bench.key("any"), |model| model.image.kernel_version = "6.12".into());
    bench.run(mins(30)).await;
    bench.settles(mins(1)).await;
    let drifted = bench.count(|what| matches!(what, LoopEvent::Removed { reason: RemoveReason::Drifted, .. }));
    assert_eq!((drifted, bench.ever_made("any"), bench.machines("any")), (3, 2 * before, 3), "{}", bench.story());
}
