//! Migrations and `max_uptime`, in the real loop.

mod ending;
mod limits;
mod quick_boots;
mod replacing;

use std::time::Duration;

use ebbtide_controller::LoopEvent;
use ebbtide_model::config::{Config, Pool};
use ebbtide_model::{Goal, Migration, MigrationRecord, MigrationStatus, Name, Time};
use ebbtide_planner::{KeepReason, RemoveReason};

use super::bench::{Bench, mins, plain_config, pod, secs};

const OLD: &str = "5.15.0-1034-aws";
const NEW: &str = "6.1.94-99.176.amzn2023.x86_64";
const NAME: &str = "roll";

/// Nodes of the old kernel that three pods of `web` fill, the oldest first. New machines have the new kernel.
async fn old_pool(nodes: u32, change: impl FnOnce(&mut Pool)) -> (Bench, Vec<Name>) {
    let mut config = plain_config();
    change(&mut config.pools[0]);
    filled(config, nodes, 3).await
}

async fn filled(config: Config, nodes: u32, pods_each: u32) -> (Bench, Vec<Name>) {
    let mut bench = Bench::seeded(config, 0, |_, model| model.image.kernel_version = OLD.into());
    // A daemon would take these for someone else's changes of size.
    bench.crash(secs(nodes.into()));
    let mut names = Vec::new();
    for _ in 0..nodes {
        names.push(bench.add_machine("std"));
        bench.place(names.last().unwrap(), &pod("web", 1200), pods_each);
        bench.run(secs(1)).await;
    }
    bench.set_kernel(NEW);
    (bench, names)
}

impl Bench {
    fn set_kernel(&self, kernel: &str) {
        self.world.state().change_group(&self.key("std"), |model| model.image.kernel_version = kernel.into());
    }

    fn ask(&self, name: &str, condition: [&str; 3], selectors: &[String]) {
        let migration = Migration::new(name, "main", Goal::parse(condition, selectors).unwrap(), self.now());
        self.world.state().add_migration(migration);
    }

    fn migrate(&self) {
        self.ask(NAME, ["kernel", "ge", "6.1"], &[]);
    }

    fn change_migration(&self, name: &str, change: impl FnOnce(&mut Migration)) {
        let mut migration = self.world.state().cluster().migrations[name].clone();
        change(&mut migration);
        self.world.state().add_migration(migration);
    }

    fn record(&self, name: &str) -> MigrationRecord {
        self.world.state().cluster().migrations[name].record.clone()
    }

    async fn ends_as(&mut self, status: MigrationStatus, within: Duration) -> MigrationRecord {
        self.until(within, |bench| !bench.record(NAME).status.is_open()).await;
        assert_eq!(self.record(NAME).status, status, "{:?}\n{}", self.record(NAME), self.story());
        self.record(NAME)
    }

    async fn completes(&mut self) -> MigrationRecord {
        let record = self.ends_as(MigrationStatus::Completed, mins(60)).await;
        self.is_left_in_order().await;
        record
    }

    /// A node may be left with the soft taint of one that scale-down has chosen.
    async fn is_left_in_order(&mut self) {
        let is_soft = |what: &String| what.contains("candidate") && !what.contains("terminating");
        self.until(mins(2), |bench| bench.referee.unfinished().iter().all(is_soft)).await;
        assert_eq!(self.referee.harm(), [""; 0], "{}", self.story());
    }

    /// The nodes whose drains a migration or `max_uptime` began, and when.
    fn drains(&self) -> Vec<(Name, Time)> {
        let began = |(at, what): &(Time, LoopEvent)| match what {
            LoopEvent::DrainBegan { node, reason, .. } if RemoveReason::is_rolling(*reason) => {
                Some((node.clone(), *at))
            }
            _ => None,
        };
        self.referee.notes().events.iter().filter_map(began).collect()
    }

    fn drained(&self) -> Vec<Name> {
        self.drains().into_iter().map(|(node, _)| node).collect()
    }

    fn with_kernel(&self, kernel: &str) -> usize {
        self.world.state().cluster().nodes.values().filter(|node| node.info.kernel_version == kernel).count()
    }

    /// Ready nodes that are not draining.
    fn usable(&self) -> usize {
        let nodes = self.world.state().cluster().nodes.clone();
        nodes.values().filter(|node| node.ready && !self.is_draining(&node.name)).count()
    }

    fn longest_wait(&self) -> Duration {
        self.world.state().truth().waits.iter().copied().max().unwrap_or_default()
    }

    fn kept_for(&self, node: &Name) -> Option<KeepReason> {
        self.referee.notes().kept.iter().find(|keep| keep.node == *node).map(|keep| keep.reason)
    }
}
