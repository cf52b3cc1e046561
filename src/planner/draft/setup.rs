//! Puts the survey's nodes and ordered machines on a board.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::{Node, Taint, keys};
use rustc_hash::FxHashMap;

use super::{Draft, Fleet, MoverSpecs, Origin, Site, State};
use crate::fit::{Board, Host, HostId};
use crate::survey::{Member, Standing, Survey, is_startup_taint, planned_node};

impl<'a> Draft<'a> {
    pub fn new(survey: &'a Survey<'a>) -> Self {
        let mut draft = Self {
            survey,
            board: Board::new(survey.cluster, survey.input.config.pods.filler_priority_below),
            sites: Vec::with_capacity(survey.members.len() + survey.groups.len()),
            promises: Vec::new(),
            fleets: vec![Fleet::default(); survey.pools.len()],
            group_fleets: vec![Fleet::default(); survey.groups.len()],
            trials: vec![None; survey.groups.len()],
            room: OnceCell::new(),
            holes: None,
            journal: Vec::new(),
            mover_specs: MoverSpecs::new(survey),
            attempts: vec![BTreeMap::new(); survey.pools.len()],
            unlocated: BTreeMap::new(),
            topology_keys: OnceCell::new(),
            locations: FxHashMap::default(),
        };
        draft.board.reserve(survey.members.len() + survey.groups.len());
        for member in &survey.members {
            draft.add_member(member);
        }
        for pool in 0..survey.pools.len() {
            draft.fleets[pool].before = draft.weigh(pool);
        }
        for (at, group) in survey.groups.iter().enumerate() {
            for _ in 0..group.upcoming.min(survey.pools[group.pool].config.max_nodes) {
                match draft.add_planned(at, Origin::Ordered) {
                    Some(host) => draft.restate(host, State::Open),
                    // Nothing is known of its room, but it counts towards `min_nodes`.
                    None => {
                        draft.fleets[group.pool].staying += 1;
                        draft.fleets[group.pool].staying_weight += draft.weight_in(at, None);
                        draft.group_fleets[at].staying += 1;
                    }
                }
            }
        }
        draft
    }

    fn add_member(&mut self, member: &Member<'a>) {
        let survey = self.survey;
        let name = &member.node.name;
        let template = member.group.and_then(|group| survey.groups[group].template());
        let mut limits = survey.cluster.volume_limits.get(name).map(|limits| limits.by_driver.clone());
        if member.standing == Standing::Starting {
            limits = limits.filter(|own| !own.is_empty()).or(template.map(|template| template.volume_limits.clone()));
        }
        let residents = member.residents.cloned();
        let host = Host::new(as_it_will_be(member, survey))
            .with_volume_limits(limits.unwrap_or_default())
            .with_residents(residents);
        let host = self.board.add(host);
        if member.standing == Standing::Starting {
            let node = self.board[host].node.clone();
            survey.daemons.missing_from(&node, member.pods).for_each(|daemon| self.board.place(daemon, host));
            if let Some(group) = member.group {
                self.note_if_unlocated(host, group);
            }
        }
        let state = match member.standing {
            Standing::Ready | Standing::Starting if member.is_interrupted() => State::Lost,
            Standing::Ready if member.is_closed_to_finish() => State::Closed,
            Standing::Ready | Standing::Starting => State::Open,
            Standing::Cordoned | Standing::Unready => State::Closed,
            Standing::Draining(reason) | Standing::Terminating(reason) => State::Leaving(reason),
            Standing::Dead | Standing::LeavingElsewhere => State::Lost,
        };
        self.sites.push(Site {
            origin: Origin::Member,
            pool: member.pool,
            group: member.group,
            state,
            promises: vec![],
        });
        self.count(host, 1);
        if self.is_being_emptied(host) {
            self.board.set_drained(host, true);
        }
    }

    /// Adds an absent host for a new node of the group, with its daemons.
    pub(super) fn add_planned(&mut self, group: usize, origin: Origin) -> Option<HostId> {
        let facts = &self.survey.groups[group];
        let template = facts.template()?;
        let trial_node = facts.trial_node().cloned().filter(|_| origin == Origin::Trial);
        let node = trial_node.unwrap_or_else(|| Arc::new(planned_node(&facts.key, self.sites.len(), template)));
        let host = self.board.add(Host::new(node).with_volume_limits(template.volume_limits.clone()));
        facts.daemons.iter().for_each(|daemon| self.board.place(daemon, host));
        self.board.set_present(host, false);
        let site = Site { origin, pool: Some(facts.pool), group: Some(group), state: State::Absent, promises: vec![] };
        self.sites.push(site);
        self.note_if_unlocated(host, group);
        self.room.get_mut().into_iter().for_each(|room| room.push(host));
        Some(host)
    }
}

/// A node without the taints that we or its start-up will lift, and with what its group promises while it starts.
fn as_it_will_be(member: &Member<'_>, survey: &Survey<'_>) -> Arc<Node> {
    let is_starting = member.standing == Standing::Starting;
    let group = member.group.map(|group| &survey.groups[group]);
    let is_passing = |taint: &Taint| {
        keys::STEERING_TAINTS.contains(&taint.key.as_str())
            || taint.key == survey.input.config.drain_taint
            || is_starting && is_startup_taint(taint, group.map(|group| group.config))
    };
    if member.is_plain || !is_starting && !member.node.taints.iter().any(is_passing) {
        return member.node.clone();
    }
    let mut node = Node::clone(member.node);
    node.taints.retain(|taint| !is_passing(taint));
    if let Some(template) = group.and_then(|group| group.template()).filter(|_| is_starting) {
        node.labels = template.labels.clone();
        node.labels.overlay(&member.node.labels);
        for (name, amount) in template.allocatable.iter().filter(|(name, _)| member.node.allocatable.get(name) == 0) {
            node.allocatable.set(name, amount);
        }
    }
    Arc::new(node)
}
