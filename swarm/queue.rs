//! Calls each object's step when it changes or its timer is due, and again after a failure.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::pin::pin;
use std::time::Duration;

use ebbtide_adapters::kubernetes::root_cause;
use futures::stream::{self, FuturesUnordered, LocalBoxStream};
use futures::{FutureExt, StreamExt};
use kube::runtime::watcher::{self, Event};
use tokio::time::Instant;

use super::cache::Key;
use super::server::{Kind, Object, is_outdated};
use super::{Step, Swarm, deployment, machine, node, pod};

/// How many steps run at once.
pub const CONCURRENCY: usize = 16;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// Longer timers are cut to this, which keeps any wait that a user can write from overflowing the clock.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

#[derive(Default)]
struct Queue {
    due: BTreeSet<(Instant, Key)>,
    due_at: HashMap<Key, Instant>,
    running: HashSet<Key>,
    changed_while_running: HashSet<Key>,
    failures: HashMap<Key, u32>,
}

impl Queue {
    fn add(&mut self, key: Key, wait: Duration) {
        let at = Instant::now() + wait.min(LONGEST_WAIT);
        if self.running.contains(&key) {
            self.changed_while_running.insert(key);
        } else if self.due_at.get(&key).is_none_or(|known| at < *known) {
            if let Some(later) = self.due_at.insert(key.clone(), at) {
                self.due.remove(&(later, key.clone()));
            }
            self.due.insert((at, key));
        }
    }

    fn next_due(&self) -> Option<Instant> {
        self.due.first().map(|(at, _)| *at).filter(|_| self.running.len() < CONCURRENCY)
    }

    fn start_next(&mut self) -> Option<Key> {
        self.next_due().filter(|at| *at <= Instant::now())?;
        let (_, key) = self.due.pop_first()?;
        self.due_at.remove(&key);
        self.running.insert(key.clone());
        Some(key)
    }

    fn finish(&mut self, key: Key, step: Step) {
        self.running.remove(&key);
        let failures = self.failures.remove(&key).unwrap_or(0);
        let wait = step.unwrap_or_else(|error| {
            if !is_outdated(&error) && (failures + 1).is_power_of_two() {
                warn(&format!("{:?} {}: {error:#}; trying again", key.kind, key.name));
            }
            self.failures.insert(key.clone(), failures + 1);
            Some((FIRST_RETRY * (1 << failures.min(10))).min(LONGEST_RETRY))
        });
        if let Some(wait) = self.changed_while_running.remove(&key).then_some(Duration::ZERO).or(wait) {
            self.add(key, wait);
        }
    }
}

/// Plays until `stop`, then lets the running steps end, so that none creates anything behind the clean-up.
pub async fn run(swarm: &Swarm, stop: impl Future<Output = ()>) {
    let kinds = [Kind::Node, Kind::Pod, Kind::MachineDeployment, Kind::Machine];
    let kinds = &kinds[..if swarm.groups.is_empty() { 2 } else { 4 }];
    let mut events = stream::select_all(kinds.iter().map(|kind| watch(swarm, *kind)));
    let (mut queue, mut steps, mut stop) = (Queue::default(), FuturesUnordered::new(), pin!(stop));
    // What a relisting has not shown yet.
    let mut unseen: HashSet<Key> = HashSet::new();
    loop {
        while let Some(key) = queue.start_next() {
            steps.push(async move { (step(swarm, &key).await, key) }.boxed_local());
        }
        let next_due = queue.next_due().unwrap_or_else(|| Instant::now() + LONGEST_WAIT);
        tokio::select! {
            Some((kind, event)) = events.next() => {
                for key in apply(swarm, kind, event, &mut unseen) {
                    queue.add(key, Duration::ZERO);
                }
            }
            Some((step, key)) = steps.next() => queue.finish(key, step),
            () = tokio::time::sleep_until(next_due) => {}
            () = &mut stop => break,
        }
    }
    steps.count().await;
}

async fn step(swarm: &Swarm, key: &Key) -> Step {
    let Some(entry) = swarm.cache.borrow().get(key) else {
        return Ok(None);
    };
    match (key.kind, swarm.groups.iter().find(|group| group.has(&entry.object))) {
        (Kind::MachineDeployment, Some(group)) => deployment::step(swarm, group, &entry.object).await,
        (Kind::Machine, Some(group)) => machine::step(swarm, group, &entry).await,
        (Kind::Node, _) => node::step(swarm, &entry).await,
        (Kind::Pod, _) => pod::step(swarm, &entry).await,
        _ => Ok(None),
    }
}

fn watch(swarm: &Swarm, kind: Kind) -> LocalBoxStream<'static, (Kind, Event<Object>)> {
    let config = match kind {
        Kind::Pod => watcher::Config::default().fields("spec.nodeName!="),
        _ => watcher::Config::default().labels(&swarm.server.selector()),
    };
    let events = watcher::watcher(swarm.server.api(kind, None), config).filter_map(move |event| async move {
        if let Err(error) = &event {
            warn(&format!("watching {kind:?}s: {}; trying again", root_cause(error)));
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Some((kind, event.ok()?))
    });
    events.boxed_local()
}

fn apply(swarm: &Swarm, kind: Kind, event: Event<Object>, unseen: &mut HashSet<Key>) -> Vec<Key> {
    let mut cache = swarm.cache.borrow_mut();
    match event {
        Event::Init => {
            unseen.extend(cache.all(kind).map(|(key, _)| key.clone()));
            Vec::new()
        }
        Event::Apply(object) | Event::InitApply(object) => {
            unseen.remove(&Key::of(kind, &object));
            cache.put(kind, object)
        }
        Event::Delete(object) => cache.remove(&Key::of(kind, &object)),
        Event::InitDone => unseen.extract_if(|key| key.kind == kind).flat_map(|key| cache.remove(&key)).collect(),
    }
}

fn warn(text: &str) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "warning: {}", text.replace(char::is_control, " "));
}
