//! Providers that delete slowly, or that remove by a mark and a decrement, as Cluster API does.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use ebbtide_controller::{Parts, Setup};
use ebbtide_model::config::Config;
use ebbtide_model::provider::{GroupSpec, Order, Provider, ProviderError, Removed};
use ebbtide_model::{BrakeKind, Listing, MachineState, Name, Unsettled};
use ebbtide_sim::world::{PROVIDER, World};
use tokio::sync::watch;

use super::bench::*;

/// The world's group `std` as a MachineDeployment. Any other group is passed through.
struct MachineDeployment {
    world: Arc<World>,
    controller: Mutex<Controller>,
}

#[derive(Default)]
struct Controller {
    replicas: u32,
    is_down: bool,
    is_paused: bool,
    refuses_decrements: bool,
    marked: BTreeSet<Name>,
    lowered_for: BTreeSet<Name>,
    /// Orders that lowered the replicas.
    cancellations: u32,
    removals: u32,
}

impl MachineDeployment {
    fn controller(&self) -> MutexGuard<'_, Controller> {
        self.controller.lock().unwrap()
    }
}

#[async_trait]
impl Provider for MachineDeployment {
    /// Shows the group, and only then lets the controller work, which counts the machines that are being deleted.
    async fn list(&self, group: &GroupSpec) -> Result<Arc<Listing>, ProviderError> {
        let (mut state, mut controller) = (self.world.state(), self.controller());
        let mut listing = Listing::clone(state.listing(&group.key)?);
        if group.key.group != "std" {
            return Ok(Arc::new(listing));
        }
        let missing = controller.replicas.saturating_sub(listing.machines.len() as u32);
        for machine in &mut listing.machines {
            machine.marked = controller.marked.contains(&machine.id);
            if controller.lowered_for.contains(&machine.id) {
                machine.state = MachineState::Deleting;
            }
        }
        if !controller.is_down && !controller.is_paused {
            for machine in std::mem::take(&mut controller.lowered_for) {
                controller.marked.remove(&machine);
                state.remove_machine(&group.key, &machine)?;
            }
            let from = state.listing(&group.key)?.live();
            state.order(&group.key, &Order::Target { from, to: from + missing })?;
        }
        let unsettled = controller.is_paused.then(|| Unsettled { detail: "paused".into(), stops_growth: true });
        Ok(Arc::new(Listing { target: Some(controller.replicas), counts_deleting: true, unsettled, ..listing }))
    }

    async fn order(&self, group: &GroupSpec, order: &Order) -> Result<(), ProviderError> {
        let (Order::Target { from, to }, "std") = (order, group.key.group.as_str()) else {
            return self.world.order(group, order).await;
        };
        let mut controller = self.controller();
        assert_eq!(controller.replicas, *from);
        controller.replicas = *to;
        controller.cancellations += u32::from(to < from);
        Ok(())
    }

    async fn remove(&self, group: &GroupSpec, machine: &Name) -> Result<Removed, ProviderError> {
        let listing = self.world.state().listing(&group.key)?.clone();
        if !listing.machines.iter().any(|it| it.id == *machine && it.state != MachineState::Deleting) {
            return Ok(Removed::Yes);
        }
        let mut controller = self.controller();
        controller.removals += 1;
        controller.marked.insert(machine.clone());
        if controller.refuses_decrements {
            return Err(ProviderError::Unavailable("its webhook is down".into()));
        }
        controller.replicas -= u32::from(controller.lowered_for.insert(machine.clone()));
        Ok(Removed::NotYet)
    }

    async fn unmark(&self, _group: &GroupSpec, machine: &Name) -> Result<(), ProviderError> {
        let mut controller = self.controller();
        if !controller.lowered_for.contains(machine) {
            controller.marked.remove(machine);
        }
        Ok(())
    }
}

/// A bench whose daemon has a [`MachineDeployment`] for its provider.
struct Rig {
    bench: Bench,
    capi: Arc<MachineDeployment>,
    setup: watch::Sender<Arc<Setup>>,
    daemon: tokio::task::JoinHandle<std::convert::Infallible>,
    nodes: Vec<Name>,
}

impl Rig {
    fn new(config: Config, nodes: u32, shutdown: Duration) -> Self {
        let mut bench = Bench::seeded(config, 0, |_, model| model.shutdown = shutdown);
        bench.crash(mins(10_000));
        let controller = Mutex::new(Controller { replicas: nodes, ..Controller::default() });
        let capi = Arc::new(MachineDeployment { world: bench.world.clone(), controller });
        let (config, provider): (_, Arc<dyn Provider>) = (bench.parts().setup.borrow().config.clone(), capi.clone());
        let setup = watch::Sender::new(Arc::new(Setup { config, providers: [(PROVIDER.into(), provider)].into() }));
        let nodes = (0..nodes).map(|_| bench.add_machine("std")).collect();
        let daemon = tokio::spawn(ebbtide_controller::run(Parts { setup: setup.subscribe(), ..bench.parts() }));
        Self { bench, capi, setup, daemon, nodes }
    }

    fn restart(&mut self, change: impl FnOnce(&mut Config)) {
        self.daemon.abort();
        let before = self.setup.borrow().clone();
        let mut config = Config::clone(&before.config);
        change(&mut config);
        self.setup.send_replace(Arc::new(Setup { config: config.into(), providers: before.providers.clone() }));
        self.daemon =
            tokio::spawn(ebbtide_controller::run(Parts { setup: self.setup.subscribe(), ..self.bench.parts() }));
    }

    fn replicas(&self) -> u32 {
        self.capi.controller().replicas
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_decrement_is_written_is_never_reopened() {
    let changes: [fn(&mut Config); 4] = [
        |_| {},
        |config| config.pools[0].mode = ebbtide_model::config::Mode::Observe,
        |config| config.pools[0].groups.clear(),
        |config| config.pools.clear(),
    ];
    for change in changes {
        let mut rig = Rig::new(plain_config(), 1, secs(30));
        rig.capi.controller().is_down = true;
        rig.bench.run(mins(3)).await;
        assert_eq!(rig.replicas(), 0);
        rig.restart(change);
        rig.bench.scale(&pinned(pod("db", 1000)), 1);
        rig.bench.run(mins(60)).await;
        assert!(rig.bench.is_draining(&rig.nodes[0]) && rig.bench.waiting() == 1, "{}", rig.bench.story());
    }
}

#[tokio::test(start_paused = true)]
async fn a_marked_machine_whose_node_someone_put_back_to_work_is_not_removed_again() {
    let mut rig = Rig::new(plain_config(), 1, secs(30));
    let (node, capi) = (rig.nodes[0].clone(), rig.capi.clone());
    capi.controller().is_down = true;
    rig.bench.run(mins(3)).await;
    rig.bench.world.state().update_node(&node, |node| node.taints.clear());
    rig.bench.place(&node, &pinned(pod("db", 1000)), 1);
    rig.bench.run(secs(5)).await;
    let calls = capi.controller().removals;
    rig.bench.run(mins(30)).await;
    assert!(calls > 0 && capi.controller().removals == calls, "{}", rig.bench.story());
}

#[tokio::test(start_paused = true)]
async fn a_mark_with_no_decrement_is_cleared_before_its_node_is_reopened() {
    let mut rig = Rig::new(plain_config(), 1, secs(30));
    let (node, capi) = (rig.nodes[0].clone(), rig.capi.clone());
    capi.controller().refuses_decrements = true;
    rig.bench.until(mins(3), |_| capi.controller().marked.contains(&node)).await;
    rig.bench.until(mins(20), |bench| !bench.is_draining(&node)).await;
    assert_eq!((rig.replicas(), capi.controller().marked.len()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_mark_that_no_record_accounts_for_is_cleared() {
    let mut rig = Rig::new(plain_config(), 1, secs(30));
    rig.bench.place(&rig.nodes[0], &pinned(pod("db", 1000)), 1);
    rig.capi.controller().marked.insert(rig.nodes[0].clone());
    rig.bench.run(secs(30)).await;
    assert_eq!((rig.capi.controller().marked.len(), rig.bench.has_ended(&rig.nodes[0])), (0, false));
}

#[tokio::test(start_paused = true)]
async fn one_pod_costs_one_machine_while_marked_ones_are_live() {
    let mut config = plain_config();
    config.pools[0].max_remove = ebbtide_model::config::CountOrPercent::Count(4);
    let mut rig = Rig::new(config, 6, secs(30));
    rig.nodes[..2].iter().for_each(|node| rig.bench.place(node, &pinned(pod("db", 3000)), 1));
    rig.capi.controller().is_down = true;
    rig.bench.run(mins(3)).await;
    assert_eq!(rig.replicas(), 2);
    rig.bench.scale(&pod("web", 3000), 1);
    rig.bench.run(mins(60)).await;
    assert_eq!(rig.replicas(), 3, "{}", rig.bench.story());
    rig.capi.controller().is_down = false;
    rig.bench.until(mins(3), |bench| bench.waiting() == 0).await;
    assert_eq!((rig.bench.ever_made("std"), rig.capi.controller().cancellations), (7, 0));
}

#[tokio::test(start_paused = true)]
async fn an_order_that_a_stalled_deletion_swallows_is_made_up_for_and_never_cancelled() {
    for (groups, serving) in [(vec![group("std", 1.0)], "std"), (vec![group("std", 1.0), group("dear", 2.0)], "dear")] {
        let mut rig = Rig::new(config(&[pool("main", &groups)]), 1, mins(40));
        let node = rig.nodes[0].clone();
        rig.bench.until(mins(3), |bench| bench.has_ended(&node)).await;
        rig.bench.scale(&pod("web", 3000), 1);
        rig.bench.run(mins(4)).await;
        let home =
            rig.bench.world.state().listing(&rig.bench.key(serving)).unwrap().machines.last().unwrap().id.clone();
        assert_eq!(rig.bench.world.state().cluster().pods_on(&home).len(), 1, "{}", rig.bench.story());

        rig.bench.run(mins(34)).await;
        assert!(rig.bench.is_draining(&node), "the Node stays, and stays closed, while its machine is listed");
        rig.bench.run(mins(10)).await;
        assert_eq!((rig.capi.controller().cancellations, rig.bench.has_ended(&home)), (0, false));
        assert_eq!(rig.replicas(), u32::from(serving == "std"), "{}", rig.bench.story());
    }
}

#[tokio::test(start_paused = true)]
async fn an_order_that_waited_out_a_pause_is_not_cancelled_as_the_pause_ends() {
    let mut rig = Rig::new(plain_config(), 0, secs(30));
    let capi = rig.capi.clone();
    capi.controller().is_down = true;
    rig.bench.scale(&pod("web", 3000), 1);
    rig.bench.until(secs(30), |_| capi.controller().replicas == 1).await;
    *capi.controller() = Controller { replicas: 1, is_paused: true, ..Controller::default() };
    rig.bench.run(mins(30)).await;
    capi.controller().is_paused = false;
    rig.bench.until(mins(2), |bench| bench.waiting() == 0).await;
    assert_eq!((rig.bench.ever_made("std"), capi.controller().cancellations), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_node_is_deleted_only_once_its_machine_is_no_longer_listed_even_across_a_restart() {
    let mut bench =
        Bench::seeded(plain_config(), 0, |_, model| (model.shutdown, model.deletes_nodes) = (mins(40), false));
    let node = bench.add_machine("std");
    bench.until(mins(3), |bench| bench.has_ended(&node)).await;
    bench.run(mins(20)).await;
    bench.crash(secs(5));
    bench.run(mins(19)).await;
    assert!(bench.is_draining(&node) && bench.calls("delete_node") == 0, "{}", bench.story());
    bench.run(mins(2)).await;
    assert_eq!((bench.node(&node), bench.stored("main").removals.len()), (None, 0));
}

#[tokio::test(start_paused = true)]
async fn nodes_that_their_provider_was_seen_to_delete_are_no_loss() {
    let mut bench = Bench::seeded(plain_config(), 0, |_, model| model.shutdown = secs(20));
    let nodes: Vec<_> = (0..5).map(|_| bench.add_machine("std")).collect();
    bench.run(secs(5)).await;
    for node in &nodes[..3] {
        bench.world.state().remove_machine(&bench.key("std"), node).unwrap();
    }
    bench.run(secs(40)).await;
    assert!(bench.node(&nodes[0]).is_none() && !bench.is_braked(BrakeKind::NodeLoss), "{}", bench.story());
}

#[tokio::test(start_paused = true)]
async fn after_a_batch_was_refused_halfway_only_the_rest_is_bought_elsewhere() {
    let config = config(&[pool("main", &[group("std", 1.0), group("dear", 2.0)])]);
    let mut bench = Bench::seeded(config, 0, |name, model| {
        (model.ordering, model.stock) = (ebbtide_sim::world::Ordering::Names, (name == "std").then_some(3));
    });
    for seed in 0..8 {
        bench.faulty.weather.now().rng = rand::SeedableRng::seed_from_u64(seed);
        bench.faulty.weather.now().chances.slow = 1.0;
        let before = bench.ever_made("dear");
        bench.scale(&pod("web", 3000), 5);
        bench.until(mins(5), |bench| bench.machines("std") > 0 && bench.waiting() == 0).await;
        assert_eq!((bench.machines("std"), bench.ever_made("dear") - before), (3, 2), "{}", bench.story());
        bench.scale(&pod("web", 3000), 0);
        bench.run(mins(60)).await;
    }
}
