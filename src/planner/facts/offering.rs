//! An offering: a kind of machine that can be bought.

use std::sync::Arc;

use ebbtide_model::config::{Commitment, Config};
use ebbtide_model::{Labels, Name, Node, NodeTemplate, Resources, SharedSpec, Time};

use super::resolved_template::ResolvedTemplate;
use super::{Daemons, GroupFacts};
use crate::ObservedTemplate;
use crate::scheduling::Pools;

/// The score of one GPU, which is added to that of cores and memory to cost an offering that has no price.
const GPU_SCORE: f64 = 100.0;
/// A machine that is paid for counts as at least this share of its list price, so that a commitment is not squandered
/// on a machine that is far too large.
const LEAST_SHARE: f64 = 0.001;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct OfferingId(pub(super) usize);

impl OfferingId {
    pub fn index(self) -> usize {
        self.0
    }
}

/// A shape of machine, in some zone or zones, with a capacity type and a price.
#[derive(Clone)]
pub struct Offering {
    pub id: OfferingId,
    /// Its name in the group's catalogue. `None` for a group of one kind.
    pub name: Option<Name>,
    /// The group that such a machine is ordered from.
    pub group: usize,
    pub pool: usize,
    pub(super) resolved: Arc<ResolvedTemplate>,
    /// The offerings of one pool and one zone share this number.
    pub zone_number: usize,
    /// The daemons and mirror pods of a new node.
    pub daemons: Vec<SharedSpec>,
    /// A new node's allocatable, less the requests of those `daemons` that are no fillers.
    pub room: Resources,
    pub is_spot: bool,
    pub priority: i32,
    pub price: Option<f64>,
    /// The price, or the node's size where there are no prices, so that the least cost is the least waste.
    pub cost: f64,
    pub supply: Supply,
    /// The same machine under each commitment that covers it.
    pub twins: Vec<OfferingId>,
    /// Set for such a twin.
    pub paid: Option<Paid>,
    /// The last orders failed, or the zone is partitioned and has no Ready node.
    pub is_likely_to_fail: bool,
    /// When a machine of its catalogue last failed to join in its zone.
    pub zone_failed: Option<Time>,
    /// A new node is less likely than one of another offering to meet the goal of the pool's migration.
    pub is_noncompliant: bool,
    /// Its nodes, and its machines that have no Node.
    pub machines: u32,
    /// Its machines with no Node that are expected to join.
    pub upcoming: u32,
    /// The sum, over its nodes, of the requested share of each node's most used resource.
    pub nodes_in_use: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supply {
    OnOffer,
    SoldOut,
    /// It has no price, or fails the group's requirements. Only the machines that exist are of it.
    Withheld,
}

#[derive(Clone, Copy)]
pub struct Paid {
    /// The offering at list price.
    pub original: OfferingId,
    pub commitment: usize,
    /// What one machine takes of the commitment.
    pub amount: f64,
    pub is_in_full: bool,
}

impl Offering {
    /// `unlisted` are the pods that every node of the group runs and that no DaemonSet accounts for.
    pub(super) fn new(
        (at, group): (usize, &GroupFacts<'_>),
        resolved: Arc<ResolvedTemplate>,
        (daemon_sets, unlisted): (&Daemons<'_>, &[SharedSpec]),
        (price, config): (Option<f64>, &Config),
    ) -> Self {
        let (mut daemons, mut room) = (Vec::new(), Resources::default());
        if let Some(node) = &resolved.template_node {
            daemons = daemon_sets.admitted_by(node).chain(unlisted).cloned().collect();
            room = node.allocatable.clone();
            daemons.iter().filter(|daemon| !config.pods.is_filler(daemon)).for_each(|daemon| room -= &daemon.requests);
        }
        let allocatable = resolved.template.as_ref().map(|template| &template.allocatable);
        let price = price.or_else(|| config.prices.by_rates(allocatable?));
        let gpus = resolved.devices.pools().filter(|pool| pool.driver.contains("gpu")).map(|pool| pool.devices.len());
        let gpus = gpus.sum::<usize>() as i64;
        let size = allocatable.map_or(1.0, |all| all.score() + GPU_SCORE * all.gpus().max(gpus) as f64 + 0.01);
        Self {
            id: OfferingId::default(),
            name: None,
            group: at,
            pool: group.pool,
            resolved,
            zone_number: 0,
            daemons,
            room,
            is_spot: group.config.spot,
            priority: group.config.priority,
            price,
            // The cost is never zero, so that among free machines the smallest total size wins.
            cost: price.unwrap_or(size).max(size * 1e-9),
            supply: Supply::OnOffer,
            twins: Vec::new(),
            paid: None,
            is_likely_to_fail: group.view.is_some_and(|view| view.failed_lately),
            zone_failed: None,
            is_noncompliant: false,
            machines: 0,
            upcoming: 0,
            nodes_in_use: 0.0,
        }
    }

    pub(super) fn twin_under(&self, (at, commitment): (usize, &Commitment)) -> Self {
        let amount = commitment.taken_by(self.price.unwrap_or(0.0));
        Self {
            price: self.price.map(|price| price * commitment.marginal_share),
            cost: self.cost * commitment.marginal_share.max(LEAST_SHARE),
            twins: Vec::new(),
            paid: Some(Paid {
                original: self.id,
                commitment: at,
                amount,
                is_in_full: commitment.marginal_share == 0.0,
            }),
            ..self.clone()
        }
    }

    /// The offering at list price.
    pub fn original(&self) -> OfferingId {
        self.paid.map_or(self.id, |paid| paid.original)
    }

    /// The labels that ebbtide adds to a node that joins without them.
    pub fn identity(&self) -> &Labels {
        &self.resolved.identity
    }

    /// `None` while too little is known to buy a machine.
    pub fn template(&self) -> Option<&Arc<NodeTemplate>> {
        self.resolved.template.as_ref()
    }

    pub fn template_node(&self) -> Option<&Arc<Node>> {
        self.resolved.template_node.as_ref()
    }

    pub fn devices(&self) -> &Pools {
        &self.resolved.devices
    }

    pub fn observed(&self) -> Option<&Arc<ObservedTemplate>> {
        self.resolved.observed.as_ref()
    }

    pub fn zone(&self) -> Option<&Name> {
        self.template()?.labels.zone()
    }

    /// Offerings are tried in this order, whatever their prices. The lowest comes first.
    pub fn tier(&self) -> (bool, bool, Option<Time>, i64) {
        (self.is_noncompliant, self.is_likely_to_fail, self.zone_failed, -i64::from(self.priority))
    }

    /// Whether running such a machine costs nothing more, and nothing speaks against ordering one.
    pub fn is_prepaid(&self) -> bool {
        self.paid.is_some_and(|paid| paid.is_in_full) && !self.is_noncompliant && !self.is_likely_to_fail
    }
}
