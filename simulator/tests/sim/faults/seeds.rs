//! Random days of bad luck. `EBBTIDE_FAULT_SEEDS=0..10000` picks the seeds, and a single seed prints its story.

use std::ops::Range;
use std::panic::catch_unwind;
use std::time::Duration;

use ebbtide_controller::{Inputs, Parts};
use ebbtide_model::config::CountOrPercent;
use ebbtide_model::{AffinityTerm, Effect, Labels, Name, Node, PodSpec, Resources, Taint, keys};
use ebbtide_planner::{Input, Purpose};
use ebbtide_sim::world::{BudgetRule, EndCause, GroupModel, Job, Ordering, Settings};
use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::bench::{Bench, config, group, in_pool, job, mins, pinned, pod, pool, secs};
use super::catalogues::{catalogue_group, sell_catalogue};
use super::hopeless::{break_promise, hopeless_pods, lab};
use super::weather::{Chances, Guard};
use super::wrappers::{LONGEST_LAG, LONGEST_VIEW_LAG};

const QUICK_SEEDS: Range<u64> = 0..40;
const GROUPS: [&str; 3] = ["spot", "std", "worker"];
const ZONES: [&str; 2] = ["a", "b"];
const EVENTS: u32 = 30;
const FOREIGN_TAINT: &str = "example.com/theirs";

struct Day {
    bench: Bench,
    rng: ChaCha8Rng,
    /// With the most replicas of each.
    services: Vec<(PodSpec, u32)>,
    hopeless: PodSpec,
    jobs: u32,
    /// Nodes that someone else tainted.
    tainted: Vec<Name>,
}

struct Outcome {
    violations: Vec<String>,
    story: String,
}

/// Nothing would ever move it from the permanent node.
fn on_burst_nodes(spec: PodSpec) -> PodSpec {
    PodSpec { node_selector: format!("{}!={}", keys::WORKER_TYPE, keys::PERMANENT).parse().unwrap(), ..spec }
}

impl Day {
    fn new(seed: u64, without: Option<Guard>) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let has_catalogue = seed % 5 == 2;
        let mut config = config(&[
            pool(
                "main",
                &[if has_catalogue { catalogue_group("spot") } else { group("spot", 0.4) }, group("std", 1.0), lab()],
            ),
            pool("batch", &[group("worker", 1.0)]),
        ]);
        (config.pools[0].max_nodes, config.pools[1].max_nodes, config.limits.max_nodes) = (8, 3, Some(10));
        config.pools[0].max_remove = CountOrPercent::Count(rng.random_range(1..=3));
        config.pools[0].scale_down.after = secs(rng.random_range(0..60));
        config.pools[0].scale_up.steer = rng.random();
        config.pools[1].drain.passive = rng.random_bool(0.3);
        let (pod_ready, successor_delay) =
            (secs(rng.random_range(0..20)), Duration::from_millis(rng.random_range(20..2000)));
        let settings = Settings { seed, pod_ready, successor_delay, ..Settings::default() };
        let bench = Bench::in_world(config, settings, |group, model| {
            if group == "lab" {
                break_promise(model)
            } else if group == "spot" && has_catalogue {
                sell_catalogue(model)
            } else {
                model.span_zones(&ZONES.map(Name::from))
            }
            model.ordering = if rng.random() { Ordering::Target } else { Ordering::Names };
            (model.boot_jitter, model.notice, model.deletes_nodes) = (secs(20), secs(60), rng.random());
        });
        let mut chance = |most: f64| if rng.random_bool(0.75) { rng.random_range(0.0..most) } else { 0.0 };
        let (crash, error, lost_reply) = (chance(0.01), chance(0.15), chance(0.15));
        bench.faulty.weather.now().chances = Chances { crash, error, lost_reply, slow: chance(0.3), lag: chance(0.4) };
        bench.faulty.weather.now().without = without;

        let labels = Labels::from_iter([(keys::POOL, "main"), (keys::WORKER_TYPE, keys::PERMANENT)]);
        let allocatable = Resources::new(1000, 1 << 32, 110);
        let created = Some(bench.now() - mins(600));
        bench.world.state().add_node(Node {
            name: "base".into(),
            created,
            labels,
            allocatable,
            ready: true,
            ..Node::default()
        });
        bench.budget("web", 1);
        bench.referee.notes().useless_group = Some(bench.key("lab"));
        let selector = Some("app=ingress".parse().unwrap());
        let one_a_pool = AffinityTerm {
            topology_key: keys::POOL.into(),
            selector,
            namespaces: vec!["apps".into()],
            namespace_selector: None,
            preference: None,
        };
        // These pairs have no budget. They run from the start, so that they are mostly at rest when a drain begins.
        let pairs = [
            on_burst_nodes(pod("dns", 300)),
            PodSpec { anti_affinity: vec![one_a_pool], ..on_burst_nodes(pod("ingress", 100)) },
        ];
        pairs.iter().for_each(|pair| bench.scale(pair, 2));
        let mut services = vec![
            (in_pool("main", pod("web", 700)), 8),
            (in_pool("main", pod("api", 2500)), 3),
            (in_pool("main", pinned(pod("db", 300))), 2),
            (in_pool("batch", pod("crunch", 1800)), 4),
        ];
        services.extend(pairs.map(|pair| (pair, 2)));
        // The budget of the second lone replica allows no plain eviction.
        let lone = ["wiki", "queue"].map(|name| on_burst_nodes(pod(name, 200)));
        lone.iter().for_each(|spec| bench.scale(spec, 1));
        bench.budget_of("queue", BudgetRule::MinAvailable(CountOrPercent::Count(1)));
        services.extend(lone.map(|spec| (spec, 1)));
        let hopeless = hopeless_pods().choose(&mut rng).unwrap().clone();
        Self { bench, rng, services, hopeless, jobs: 0, tainted: Vec::new() }
    }

    fn some_node(&mut self) -> Option<Name> {
        let cluster = self.bench.world.state().cluster().clone();
        let burst: Vec<_> = cluster
            .nodes
            .keys()
            .filter(|name| **name != "base" && !cluster.nodes[*name].labels.has(keys::GROUP, "lab"))
            .collect();
        let draining: Vec<_> = burst.iter().copied().filter(|name| self.bench.is_draining(name)).collect();
        draining.choose(&mut self.rng).or(burst.choose(&mut self.rng)).map(|name| (*name).clone())
    }

    async fn something_happens(&mut self) {
        let (node, group) = (self.some_node(), self.bench.key(GROUPS.choose(&mut self.rng).unwrap()));
        let Self { bench, rng, .. } = self;
        let (spec, most) = self.services.choose(rng).unwrap();
        match (rng.random_range(0..34), node) {
            (0, _) => bench.world.state().change_group(&group, |model| model.stock = rng.random_bool(0.7).then_some(1)),
            (1, _) => bench.world.state().change_group(&group, |model| model.never_joins = rng.random()),
            (2, _) => bench.faulty.weather.now().clock_error = rng.random_range(-600..600),
            (3, _) => bench.faulty.freeze_view(secs(rng.random_range(1..180)), true),
            (4, _) => bench.crash(secs(rng.random_range(0..120))),
            (5, _) => bench.pause(&group.pool, secs(rng.random_range(10..120))).await,
            (6, Some(node)) => bench.world.state().kill_node(&node),
            (7, Some(node)) => {
                bench.world.state().interrupt(&node);
                bench.referee.notes().doomed.insert(node);
            }
            (8, Some(node)) if bench.referee.notes().pinned.is_empty() => {
                bench.faulty.freeze_view(LONGEST_VIEW_LAG, false);
                bench.world.state().update_node(&node, |node| node.annotations.insert(keys::DO_NOT_DISRUPT, "true"));
                let now = bench.now();
                bench.referee.notes().pinned.insert(node, now);
            }
            (9, Some(node)) if !self.tainted.contains(&node) => {
                let taint = Taint::new(FOREIGN_TAINT, "", Effect::PreferNoSchedule);
                bench.world.state().update_node(&node, |node| node.taints.push(taint));
                self.tainted.push(node);
            }
            (10..14, _) => {
                bench.faulty.freeze_view(LONGEST_VIEW_LAG, false);
                bench.scale(spec, *most);
            }
            (18, _) => {
                GROUPS.iter().for_each(|group| bench.faulty.freeze_listing(&bench.key(group), LONGEST_LAG));
                bench.scale(spec, *most);
                let usual = std::mem::replace(&mut bench.faulty.weather.now().chances.lost_reply, 0.5);
                bench.run(secs(4)).await;
                bench.faulty.weather.now().chances.lost_reply = usual;
                bench.crash(secs(1));
            }
            (19, _) => {
                // The load comes back unseen, just as its empty nodes are about to be chosen.
                let after = bench.referee.notes().config.pools[0].scale_down.after;
                self.services.iter().for_each(|(spec, _)| bench.scale(spec, 0));
                bench.run(after.max(secs(16)) - secs(5)).await;
                bench.faulty.freeze_view(LONGEST_VIEW_LAG, false);
                bench.scale(spec, *most);
                bench.run(LONGEST_VIEW_LAG).await;
            }
            (24..27, _) => {
                for _ in 0..rng.random_range(1..=3) {
                    self.jobs += 1;
                    let spec = on_burst_nodes(job("encode", rng.random_range(1..=8) * 100));
                    let (name, work) = (format!("encode-{}", self.jobs).into(), secs(rng.random_range(20..400)));
                    bench.world.state().submit(Job { name, spec: spec.into(), work });
                }
            }
            (27, _) => {
                if !bench.restore_zone() {
                    bench.silence_zone(ZONES.choose(rng).unwrap());
                }
            }
            // A volume is made only where a pod could run.
            (28, Some(node))
                if bench.referee.notes().volumes.is_empty()
                    && !bench.is_draining(&node)
                    && bench.world.state().is_alive(&node) =>
            {
                bench.add_volume(&node)
            }
            (29, _) => bench.scale(&self.hopeless, 1),
            (30, _) => {
                // The clock jumps past `startup_timeout` while the machines for this load boot.
                bench.scale(spec, *most);
                bench.run(secs(rng.random_range(5..40))).await;
                let error = &mut bench.faulty.weather.now().clock_error;
                *error = (*error + rng.random_range(200..600)).min(600);
            }
            (31, _) => {
                let not_ready = if rng.random() { mins(6000) } else { GroupModel::default().not_ready };
                bench.world.state().change_group(&group, |model| model.not_ready = not_ready);
            }
            (32, Some(node)) if rng.random() => {
                bench.world.state().kill_node(&node);
                bench.world.state().update_node(&node, |node| node.cordoned = true);
            }
            // A rollout of pods that repel each other can wait for ever, whatever the autoscaler does.
            (33, _) if spec.anti_affinity.is_empty() => bench.world.state().roll_out(spec.labels.get("app").unwrap()),
            (14..18, _) => bench.scale(spec, 0),
            _ => bench.scale(spec, rng.random_range(0..=*most)),
        }
    }

    fn faults_stop(&self) {
        let mut weather = self.bench.faulty.weather.now();
        (weather.chances, weather.clock_error) = (Chances::default(), 0);
        for group in GROUPS.map(|group| self.bench.key(group)) {
            self.bench.world.state().change_group(&group, |model| {
                (model.stock, model.never_joins, model.not_ready) = (None, 0.0, GroupModel::default().not_ready);
            });
        }
        self.bench.restore_zone();
        // Whoever cordoned a node that has come back to life uncordons it. The dead ones stay cordoned.
        let mut state = self.bench.world.state();
        let alive: Vec<Name> = state.cluster().nodes.keys().filter(|name| state.is_alive(name)).cloned().collect();
        alive.iter().for_each(|name| state.update_node(name, |node| node.cordoned = false));
    }

    /// Waits until `unfinished` finds nothing three minutes running, and otherwise returns what it finds.
    async fn calms(&mut self, unfinished: impl Fn(&Bench) -> Vec<String>) -> Vec<String> {
        let mut calm = 0;
        // A group whose nodes have all died together is kept for twelve times `partition_timeout`.
        for _ in 0..60 + 12 * 20 {
            self.bench.run(mins(1)).await;
            calm = if unfinished(&self.bench).is_empty() { calm + 1 } else { 0 };
            if calm == 3 {
                return Vec::new();
            }
        }
        [unfinished(&self.bench), vec!["it did not come to rest".into()]].concat()
    }

    async fn meet_bad_luck(&mut self) {
        for _ in 0..EVENTS {
            self.something_happens().await;
            let pause = secs(self.rng.random_range(1..60));
            self.bench.run(pause).await;
        }
        self.faults_stop();
    }

    async fn live(mut self) -> Outcome {
        self.meet_bad_luck().await;
        let mut violations = self.calms(|bench| bench.referee.unfinished()).await;
        let nodes = self.tainted.iter().filter_map(|name| self.bench.node(name));
        let robbed = nodes.filter(|node| node.taint(FOREIGN_TAINT).is_none());
        violations.extend(robbed.map(|node| format!("{} lost someone else's taint", node.name)));
        violations.extend(self.bench.referee.harm());

        // With no load, no pin and no volume left, any machine that stays has leaked.
        for node in std::mem::take(&mut self.bench.referee.notes().pinned).keys() {
            self.bench.world.state().update_node(node, |node| node.annotations.remove(keys::DO_NOT_DISRUPT));
        }
        self.services.iter().for_each(|(spec, _)| self.bench.scale(spec, 0));
        self.bench.scale(&self.hopeless, 0);
        let volumes = self.bench.referee.notes().volumes.clone();
        volumes.keys().for_each(|node| self.bench.delete_volume(node));
        violations.extend(self.calms(leftovers).await);
        violations.extend(
            self.bench.referee.harm().into_iter().filter(|harm| !violations.contains(harm)).collect::<Vec<_>>(),
        );
        Outcome { violations, story: self.bench.story() }
    }
}

fn leftovers(bench: &Bench) -> Vec<String> {
    let state = bench.world.state();
    let machines = state.truth().machines.iter().filter(|machine| machine.gone.is_none());
    let was_removed = |name: &Name| {
        let machine = state.truth().machines.iter().find(|machine| machine.id == *name);
        machine.and_then(|machine| machine.end.as_ref()).is_some_and(|end| end.cause == EndCause::Removed)
    };
    let nodes = state.cluster().nodes.keys().filter(|name| was_removed(name));
    let leaked = machines.map(|machine| format!("the machine {} has leaked", machine.id));
    leaked.chain(nodes.map(|name| format!("the Node {name} has outlived its machine"))).collect()
}

fn play(seed: u64, without: Option<Guard>) -> Outcome {
    let day = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(async { Day::new(seed, without).live().await })
    };
    catch_unwind(day).unwrap_or_else(|_| Outcome { violations: vec!["it panicked".into()], story: String::new() })
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("EBBTIDE_FAULT_SEEDS") else { return QUICK_SEEDS };
    let number = |text: &str| text.parse::<u64>().expect("EBBTIDE_FAULT_SEEDS is a seed, or a range such as 0..10000");
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to))
}

#[test]
fn no_seed_breaks_an_invariant() {
    let mut failures = Vec::new();
    for seed in seeds() {
        let Outcome { violations, story } = play(seed, None);
        if seeds().count() == 1 {
            eprintln!("{story}\n{violations:#?}");
        }
        failures.extend(violations.first().map(|first| format!("seed {seed}: {first}")));
    }
    assert!(failures.is_empty(), "{} of {} seeds failed:\n{}", failures.len(), seeds().count(), failures.join("\n"));
}

/// Among them are a runaway under a wrong clock, and boots and partitions that a jump of the clock cut short.
#[test]
fn the_seeds_that_once_found_rare_faults_pass() {
    for seed in [
        26, 339, 448, 540, 656, 1079, 1464, 1641, 1672, 1687, 1997, 2408, 2472, 2534, 2801, 3065, 3111, 3360, 4228,
        4361, 5311, 5686, 7039, 7068, 9063, 9727,
    ] {
        assert_eq!(play(seed, None).violations, [""; 0], "seed {seed}");
    }
}

/// `status` prints the stored report, and `plan` plans afresh from the cluster, the providers and the stored timers.
#[tokio::test(start_paused = true)]
async fn after_any_day_status_and_plan_tell_of_the_same_nodes_and_brakes() {
    for seed in 0..12 {
        let mut day = Day::new(seed, None);
        day.meet_bad_luck().await;
        day.calms(|bench| bench.referee.unfinished()).await;
        // A daemon whose clock has jumped corrects its waits from memory, which is no input that `plan` has.
        day.bench.crash(secs(1));
        day.calms(|bench| bench.referee.unfinished()).await;
        day.bench.run(mins(5)).await;
        let Parts { setup, cluster, clock, .. } = day.bench.parts();
        let setup = setup.borrow().clone();
        let Inputs { snapshot, memory, brakes } = &ebbtide_controller::preview(setup.clone(), cluster, clock).await;
        let (config, now) = (&*setup.config, day.bench.now());
        let plan =
            ebbtide_planner::plan(Input { config, snapshot, memory, brakes, purpose: Purpose::Preview, now, seed: 0 })
                .plan;
        for pool in &plan.pools {
            let status = day.bench.stored(&pool.name).report;
            let nodes = (pool.keep.len() + pool.reclaim.len() + pool.remove.len()) as u32;
            assert_eq!((status.nodes, status.target), (nodes, pool.target), "seed {seed}");
            assert!(pool.groups.iter().all(|group| status.groups[&group.name] == group.nodes), "seed {seed}");
            let stored = status.brakes.iter().filter(|it| it.until.is_none_or(|until| now < until));
            let planned = plan.brakes.iter().filter(|it| it.pool == pool.name);
            assert_eq!(
                Vec::from_iter(stored.map(|it| it.kind)),
                Vec::from_iter(planned.map(|it| it.kind)),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn a_seed_replays_exactly() {
    let stories = [0, 1, 2].map(|seed| play(seed, None).story);
    assert_eq!(stories, [0, 1, 2].map(|seed| play(seed, None).story));
    assert!(stories[0] != stories[1] && stories.iter().all(|story| story.contains("Ordered")));
}

fn is_missed(guard: Guard, harms: &[&str]) {
    let is_its_harm = |violation: &String| harms.iter().any(|harm| violation.contains(harm));
    let first =
        (0..200).find_map(|seed| Some((seed, play(seed, Some(guard)).violations.into_iter().find(is_its_harm)?)));
    let (seed, harm) = first.unwrap_or_else(|| panic!("no seed misses {guard:?}"));
    assert_eq!(play(seed, None).violations, [""; 0], "seed {seed} fails with the guard too");
    eprintln!("without {guard:?}, seed {seed}: {harm}");
}

#[test]
fn without_fresh_reads_a_machine_goes_under_its_pods() {
    is_missed(Guard::FreshReads, &["destroyed under"]);
}

#[test]
fn without_stored_intent_a_machine_is_bought_twice() {
    is_missed(Guard::StoredIntent, &["bought twice"]);
}

#[test]
fn without_guarded_orders_a_machine_is_bought_twice() {
    is_missed(Guard::GuardedOrders, &["bought twice"]);
}

#[test]
fn without_the_eviction_api_a_budget_is_broken() {
    is_missed(Guard::EvictionApi, &["budget was broken"]);
}
