//! The plans that the loop does without.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ebbtide_controller::{LoopEvent, Observer, PassReport};
use ebbtide_formats::config::parse_config;
use ebbtide_model::{GroupKey, Name, Owner, PodSpec, Resources, Time, keys};
use ebbtide_sim::world::{Action, GroupModel, Job, Settings, World};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

#[derive(Default)]
struct Witness {
    reads_plans: bool,
    plans: Mutex<u32>,
    steps: Mutex<Vec<(Time, LoopEvent)>>,
}

impl Witness {
    fn plans(&self) -> u32 {
        *self.plans.lock().unwrap()
    }
}

impl Observer for Witness {
    fn reads_plans(&self) -> bool {
        self.reads_plans
    }

    fn planned(&self, _: &PassReport<'_>) {
        *self.plans.lock().unwrap() += 1;
    }

    fn happened(&self, at: Time, what: &LoopEvent) {
        self.steps.lock().unwrap().push((at, what.clone()));
    }
}

/// Runs the loop beside a story, in a world with one group of 8-core machines.
async fn play(
    scale_down: &str,
    reads_plans: bool,
    story: impl AsyncFnOnce(&World, &GroupKey, &Witness),
) -> Arc<Witness> {
    let groups = "[{name: g, node: {allocatable: {cpu: 8, memory: 32Gi}}}]";
    let text = format!("pools: [{{name: p, max_nodes: 50, scale_down: {{{scale_down}}}, groups: {groups}}}]");
    let config = parse_config(&text, Path::new("skipping.yaml")).unwrap();
    let (key, pool, group) = config.groups().next().unwrap();
    let world = World::new(Settings::default());
    world.state().add_group(key.clone(), GroupModel::promised(pool, group));
    let witness = Arc::new(Witness { reads_plans, ..Witness::default() });
    let mut parts = world.parts(config.clone(), 0);
    parts.observers.push(witness.clone());
    tokio::select! {
        biased;
        () = story(&world, &key, &witness) => witness.clone(),
        never = world.run() => match never {},
        never = ebbtide_controller::run(parts) => match never {},
    }
}

#[tokio::test(start_paused = true)]
async fn the_same_steps_are_taken_with_fewer_plans_when_nobody_reads_them() {
    let story = async |world: &World, _: &GroupKey, _: &Witness| {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        for number in 0..400 {
            let name = Name::from(format!("job-{number}"));
            let owner = Some(Owner { kind: "Job".into(), name: name.clone() });
            let requests = Resources::new(rng.random_range(1..8) * 100, 1 << 28, 1);
            let spec = PodSpec { namespace: "apps".into(), owner, requests, ..PodSpec::default() }.into();
            let [at, work] = [3_600_000, 1_800_000].map(|most| Duration::from_millis(rng.random_range(1..most)));
            world.state().after(at, Action::Submit(Job { name, spec, work }));
        }
        tokio::time::sleep(Duration::from_hours(2)).await;
    };
    let (read, unread) = (play("empty_only: true", true, story).await, play("empty_only: true", false, story).await);
    let steps = read.steps.lock().unwrap();
    assert_eq!(*steps, *unread.steps.lock().unwrap());
    assert!(steps.iter().any(|(_, what)| matches!(what, LoopEvent::Removed { .. })));
    assert!(unread.plans() < read.plans(), "{} against {}", unread.plans(), read.plans());
}

#[tokio::test(start_paused = true)]
async fn our_own_soft_taint_calls_for_no_plan_but_its_removal_by_someone_else_does() {
    play("", true, async |world, group, witness| {
        let node = world.state().add_machine(group).unwrap();
        world.state().update_node(&node, |node| node.labels.insert(keys::WORKER_TYPE, keys::BURST));
        let is_candidate = || world.state().cluster().nodes[&node].taint(keys::CANDIDATE).is_some();
        tokio::time::sleep(Duration::from_secs(60)).await;
        assert_eq!((is_candidate(), witness.plans()), (true, 1));

        world.state().update_node(&node, |node| node.taints.clear());
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!((is_candidate(), witness.plans()), (true, 2));
    })
    .await;
}
