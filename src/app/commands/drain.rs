//! Cordons nodes and evicts their pods. The machines keep running.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, bail};
use ebbtide_model::cluster::{Cluster, ClusterError, Evicted};
use ebbtide_model::config::{Config, Pool};
use ebbtide_model::{Name, Node, NodeEdit, Pod, PodRef, PodSpec, Time, Unmodelled};
use ebbtide_planner::pins;
use futures::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::{POLL, Progress, Session, Targets, VERSION, now, span};

const EVICTIONS_AT_ONCE: usize = 8;
/// The pause after a round in which a PDB refused an eviction, or the API server was unavailable.
const REFUSED_POLL: Duration = Duration::from_secs(2);
/// The most pods that one message names.
const NAMED: usize = 10;

pub struct Request {
    pub targets: Targets,
    pub force: bool,
    /// Overrides each pod's grace period.
    pub grace: Option<Duration>,
    /// Applies to each node separately.
    pub timeout: Duration,
    /// How long to keep retrying refused evictions while no pod is terminating.
    pub patience: Duration,
    pub dry_run: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Drained {
    pub version: u32,
    pub dry_run: bool,
    pub nodes: Vec<NodeDrain>,
    /// Why it stopped. The nodes stay cordoned.
    pub problem: Option<String>,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct NodeDrain {
    pub node: Name,
    pub drained: bool,
    /// In a dry run, those that would be.
    pub evicted: Vec<String>,
    /// Pods that have yet to leave.
    pub remaining: Vec<String>,
    /// DaemonSet, mirror and finished pods.
    pub skipped: usize,
}

/// Why the loop would refuse to evict the pod, if it would. Blockers that do not apply to a manual drain are ignored: a
/// toleration of the drain taint, and scheduling constraints that the planner cannot model.
pub(super) fn pin_of(config: &Config, pool: Option<&Pool>, pod: &Pod, now: Time) -> Option<String> {
    if !pod.must_leave() || pod.terminating {
        return None;
    }
    let unmodelled = pod.spec.unmodelled.clone().filter(|what| matches!(what, Unmodelled::Unreadable(_)));
    let spec = PodSpec { unmodelled, tolerations: Vec::new(), ..PodSpec::clone(&pod.spec) };
    // Take only the pool's eviction rules, not its drain settings. A passive drain evicts nothing and so has fewer
    // blockers, but this command does evict.
    let mut evicting = Pool::new("", 0);
    pool.inspect(|pool| evicting.scale_down.evict = pool.scale_down.evict.clone());
    pins(config, &evicting, &Node::default(), &[Pod { spec: spec.into(), ..pod.clone() }], now)
}

/// Drains the nodes one after another. A failure before all nodes are cordoned is returned as an error, and a later one
/// in `Drained::problem`.
pub async fn drain(session: &Session, request: &Request, progress: Progress<'_>) -> anyhow::Result<Drained> {
    let (cluster, config) = (session.direct(), session.config_or_default());
    let drainer = Drainer { cluster: &cluster, config: &config, request, progress };
    let nodes = session.nodes(&request.targets).await?;
    let mut reports = Vec::new();
    for node in &nodes {
        let pods = cluster.read_pods_on(&node.name).await?;
        if let Some(objection) = drainer.objection(node, &pods) {
            bail!("{objection}. Nothing was changed");
        }
        let mut report = NodeDrain { node: node.name.clone(), ..NodeDrain::default() };
        report.take_stock(&pods);
        if request.dry_run {
            report.evicted = std::mem::take(&mut report.remaining);
        }
        reports.push(report);
    }
    let mut problem = None;
    if !request.dry_run {
        // Cordon every node first, so that no pod moves to a node that is about to be drained.
        for (earlier, node) in nodes.iter().enumerate() {
            let cordon = NodeEdit { cordoned: Some(true), ..NodeEdit::default() };
            cluster.edit_node(&node.reference(), &cordon).await.with_context(|| {
                format!(
                    "cannot cordon {}; no pod was evicted, and the {earlier} nodes before it stay cordoned",
                    node.name
                )
            })?;
        }
        for (node, report) in nodes.iter().zip(&mut reports) {
            if let Err(error) = drainer.empty(node, report).await {
                let (name, evicted, left) = (&node.name, report.evicted.len(), report.remaining.len());
                let mut text =
                    format!("{name} is not drained: {error:#}. Pods evicted so far: {evicted}; still on it: {left}");
                if !error.is::<Uncordoned>() {
                    text += &format!(". It stays cordoned; drain it again, or run `ebbtide nodes uncordon {name}`");
                }
                problem = Some(text);
                break;
            }
        }
    }
    Ok(Drained { version: VERSION, dry_run: request.dry_run, nodes: reports, problem })
}

impl NodeDrain {
    fn take_stock(&mut self, pods: &[Pod]) {
        self.remaining = pods.iter().filter(|pod| pod.must_leave()).map(|pod| pod.key().to_string()).collect();
        self.skipped = pods.len() - self.remaining.len();
    }
}

#[derive(Debug, thiserror::Error)]
#[error("someone uncordoned it")]
struct Uncordoned;

struct Drainer<'a> {
    cluster: &'a dyn Cluster,
    config: &'a Config,
    request: &'a Request,
    progress: Progress<'a>,
}

impl Drainer<'_> {
    fn objection(&self, node: &Node, pods: &[Pod]) -> Option<String> {
        let (pool, now) = (self.config.pools.iter().find(|pool| pool.selector().matches(&node.labels)), now());
        let pins: Vec<_> = pods.iter().filter_map(|pod| pin_of(self.config, pool, pod, now)).collect();
        (!pins.is_empty() && !self.request.force)
            .then(|| format!("{} has pods that only --force evicts: {}", node.name, some_of(&pins)))
    }

    /// Evicts until the node is empty. Each round rereads the pods, since one may have been bound as we cordoned.
    async fn empty(&self, node: &Node, report: &mut NodeDrain) -> anyhow::Result<()> {
        let (began, mut moved) = (Instant::now(), Instant::now());
        let mut told = BTreeSet::new();
        loop {
            let obstacle = match self.round(node, report, &mut told).await {
                Ok(Round { is_empty: true, .. }) => {
                    report.drained = true;
                    return Ok(());
                }
                Ok(round) => {
                    if round.is_moving {
                        moved = Instant::now();
                    }
                    round.refusal
                }
                Err(error) if matches!(error.downcast_ref(), Some(ClusterError::Unavailable(_))) => {
                    Some(error.to_string())
                }
                Err(error) => return Err(error),
            };
            let waiting = || format!("waiting for {} to stop", some_of(&report.remaining));
            let state = obstacle.clone().unwrap_or_else(waiting);
            if began.elapsed() >= self.request.timeout || moved.elapsed() >= self.request.patience {
                bail!("gave up after {}: {}", span(began.elapsed()), state.trim_end_matches('.'));
            }
            (self.progress)(&format!("{}: {} evicted; {state}", node.name, report.evicted.len()));
            sleep(if obstacle.is_some() { REFUSED_POLL } else { POLL }).await;
        }
    }

    async fn round(&self, node: &Node, report: &mut NodeDrain, told: &mut BTreeSet<PodRef>) -> anyhow::Result<Round> {
        let (fresh, pods) = futures::join!(self.cluster.read_node(&node.name), self.cluster.read_pods_on(&node.name));
        let (fresh, pods) = (fresh?, pods?);
        report.take_stock(&pods);
        if fresh.is_some_and(|fresh| !fresh.cordoned) {
            bail!(Uncordoned);
        }
        if let Some(objection) = self.objection(node, &pods) {
            bail!(objection);
        }
        let left = || pods.iter().filter(|pod| pod.must_leave());
        let due: Vec<_> = left().filter(|pod| !pod.terminating).map(Pod::reference).collect();
        let mut round = Round { is_empty: left().count() == 0, is_moving: due.len() < left().count(), refusal: None };
        let evict = |pod: PodRef| async move { (self.cluster.evict(&pod, self.request.grace).await, pod) };
        let answers: Vec<_> = stream::iter(due).map(evict).buffered(EVICTIONS_AT_ONCE).collect().await;
        let mut failure = None;
        for (answer, pod) in answers {
            match answer {
                Ok(Evicted::Accepted) => {
                    round.is_moving = true;
                    report.evicted.extend(told.insert(pod.clone()).then(|| pod.key.to_string()));
                }
                Ok(Evicted::AlreadyGone) => {}
                Ok(Evicted::Refused(words)) => {
                    round
                        .refusal
                        .get_or_insert_with(|| format!("the API server refused to evict {}: {words}", pod.key));
                }
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        failure.map_or(Ok(round), |error| Err(error.into()))
    }
}

struct Round {
    is_empty: bool,
    /// At least one pod is terminating.
    is_moving: bool,
    refusal: Option<String>,
}

pub(super) fn some_of(all: &[String]) -> String {
    let more = all.len().saturating_sub(NAMED);
    let named = all[..all.len() - more].join("; ");
    if more == 0 { named } else { format!("{named}; and {more} more") }
}
