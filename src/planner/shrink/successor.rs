//! The node that takes another's place: one that has joined for it, one on its way, or a new machine.

use super::rehome;
use crate::draft::{Denial, Draft, Origin, State};
use crate::fit::HostId;
use crate::memory::Turn;
use crate::migration::{Fitness, Outcome, Roll, Wanted};
use crate::survey::{Member, Standing, Survey};
use crate::verdict::Hold;
use crate::{AddReason, KeepReason, RemoveReason, UnplacedReason};

pub struct Successors<'a> {
    survey: &'a Survey<'a>,
    pool: usize,
    roll: &'a Roll<'a>,
    /// Each is some turn's already.
    claimed: Vec<HostId>,
}

/// Why there is none.
pub enum Lack {
    /// Every group that would do is at a limit, and one has room once the node is gone.
    Limit(Denial),
    /// The same, but to remove the node would gain no successor. With the groups that would do.
    Stalled(Denial, Vec<usize>),
    Other(Hold),
}

impl<'a> Successors<'a> {
    pub fn new(draft: &Draft<'a>, pool: usize, roll: &'a Roll<'a>) -> Self {
        let survey = draft.survey;
        let named = survey.pools[pool].timers.turns.iter().filter_map(|turn| turn.successor.as_ref());
        Self {
            survey,
            pool,
            roll,
            claimed: named.filter_map(|name| survey.member_named(name)).map(HostId::at).collect(),
        }
    }

    /// What a percentage is taken of. It must not grow with the nodes that it calls for.
    pub fn size_without_them(&self) -> u32 {
        let (survey, facts) = (self.survey, &self.survey.pools[self.pool]);
        let mut free: Vec<_> = facts.members.iter().filter(|at| !self.claimed.contains(&HostId::at(**at))).collect();
        // A successor that has just joined is not yet named in its turn.
        for turn in facts.timers.turns.iter().filter(|turn| turn.successor.is_none()) {
            let is_its = |member: &Member<'_>| {
                turn.may_be_served_by(member.node)
                    && member.group.is_some_and(|group| turn.group.as_ref() == Some(&survey.groups[group].key.group))
            };
            free.iter().position(|at| is_its(&survey.members[**at])).map(|at| free.swap_remove(at));
        }
        free.len().max(1) as u32
    }

    pub fn claim(&mut self, host: Option<HostId>) {
        self.claimed.extend(host);
    }

    fn wanted(&self, reason: RemoveReason) -> Option<&'a Wanted<'a>> {
        self.roll.current.as_ref().filter(|_| reason == RemoveReason::Migration).map(|current| &current.wanted)
    }

    fn fitness(&self, group: usize, reason: RemoveReason) -> Fitness {
        self.wanted(reason).map_or(Fitness::Likely, |wanted| wanted.fitness(group))
    }

    pub fn may_be_of(&self, group: usize, reason: RemoveReason) -> bool {
        self.wanted(reason).is_none_or(|wanted| wanted.is_worth_trying(group))
    }

    /// Whether growth has bought a node that fails the condition. Room that a drain frees could go the same way.
    fn has_relapsed(&self, reason: RemoveReason) -> bool {
        self.wanted(reason).is_some_and(|wanted| {
            let mut due = self.roll.due.iter();
            due.any(|(at, why)| *why == reason && self.survey.members[*at].is_newer_than(wanted.started))
        })
    }

    fn outcome(&self, member: &Member<'_>, reason: RemoveReason) -> Outcome {
        self.wanted(reason).map_or(Outcome::Meets, |wanted| wanted.judge(self.survey, member))
    }

    pub fn is_ready(&self, draft: &Draft<'_>, host: HostId, reason: RemoveReason) -> bool {
        draft
            .member(host)
            .is_some_and(|it| it.standing == Standing::Ready && self.outcome(it, reason) == Outcome::Meets)
    }

    /// A new node that fails the condition is taken all the same, so that the next plan sees whose fault it is.
    fn will_do(&self, draft: &Draft<'_>, host: HostId, reason: RemoveReason) -> bool {
        let may_serve = |member: &Member<'_>| match self.outcome(member, reason) {
            Outcome::Meets | Outcome::Undecided => self.roll.due.iter().all(|(at, _)| *at != host.index()),
            Outcome::Fails | Outcome::Unknown => self.wanted(reason).is_some_and(|it| member.is_newer_than(it.started)),
        };
        draft.site(host).state == State::Open && draft.member(host).is_none_or(may_serve)
    }

    /// The turn's successor. It is like the node `model`, and is bought if need be.
    pub fn find(&self, draft: &mut Draft<'a>, turn: &mut Turn, model: HostId) -> Result<HostId, Lack> {
        if let Some(name) = turn.successor.take() {
            let host =
                self.survey.member_named(&name).map(HostId::at).filter(|it| self.will_do(draft, *it, turn.reason));
            if let Some(host) = host {
                turn.successor = Some(name);
                return Ok(host);
            }
            *turn = Turn { node: turn.node.take(), ..Turn::new(turn.reason, self.survey.input.now) };
        }
        let host = match self.ordered_for(draft, turn) {
            Some(host) => host,
            None => self.procure(draft, turn, model)?,
        };
        turn.group = draft.site(host).group.map(|group| self.survey.groups[group].key.group.clone());
        turn.successor = draft.member(host).map(|member| member.node.name.clone());
        Ok(host)
    }

    /// Names the turn's successor if that has joined, and buys none.
    pub fn recognise(&mut self, draft: &Draft<'_>, turn: &mut Turn) {
        let host = turn.successor.is_none().then(|| self.ordered_for(draft, turn)).flatten();
        if let Some(member) = host.and_then(|host| draft.member(host)) {
            turn.successor = Some(member.node.name.clone());
            self.claim(host);
        }
    }

    fn ordered_for(&self, draft: &Draft<'_>, turn: &Turn) -> Option<HostId> {
        let (name, mut groups) = (turn.group.as_ref()?, self.survey.pools[self.pool].groups.clone());
        self.coming(draft, groups.find(|at| self.survey.groups[*at].key.group == *name)?, turn, true)
    }

    /// A host of the group that is new and no other turn's. Unless it was ordered for this turn, no pod waits for it.
    fn coming(&self, draft: &Draft<'_>, group: usize, turn: &Turn, was_ordered: bool) -> Option<HostId> {
        let is_new = |host: HostId| match draft.member(host) {
            Some(member) => member.standing == Standing::Starting || was_ordered && turn.may_be_served_by(member.node),
            None => draft.site(host).origin == Origin::Ordered,
        };
        let hosts = draft.members_of(self.pool).map(|(host, _)| host).chain(draft.planned().map(|(host, _)| host));
        hosts.filter(|host| draft.site(*host).group == Some(group) && !self.claimed.contains(host)).find(|host| {
            is_new(*host)
                && (was_ordered || draft.site(*host).promises.is_empty())
                && self.will_do(draft, *host, turn.reason)
        })
    }

    fn procure(&self, draft: &mut Draft<'a>, turn: &Turn, model: HostId) -> Result<HostId, Lack> {
        let reason = if turn.node.is_some() { AddReason::Migration } else { AddReason::Prescaling };
        let mut denials = Vec::new();
        let groups = self.groups_for(draft, model, turn.reason);
        for &group in &groups {
            if let Some(host) = self.coming(draft, group, turn, false) {
                return Ok(host);
            }
            match draft.may_buy(group).map(|()| draft.buy(group, reason)) {
                Ok(Some(host)) => return Ok(host),
                Ok(None) => {}
                Err(denial) => denials.push(denial),
            }
        }
        Err(match (denials.iter().find(|denial| denial.reason() != UnplacedReason::Limit), denials.first()) {
            (Some(denial @ Denial::Brake { .. }), _) => Lack::Other(Hold::new(KeepReason::Brake, denial.to_string())),
            (Some(denial), _) => Lack::Other(Hold::new(KeepReason::Queued, denial.to_string())),
            (None, Some(limit)) => {
                let lasting: Option<Vec<_>> =
                    groups.iter().map(|group| draft.may_buy_after(*group, Some(model)).err()).collect();
                match lasting.and_then(|denials| denials.into_iter().next()) {
                    Some(denial) => Lack::Stalled(denial, groups),
                    None if self.has_relapsed(turn.reason) => Lack::Stalled(limit.clone(), groups),
                    None => Lack::Limit(limit.clone()),
                }
            }
            (None, None) => {
                Lack::Other(Hold::new(KeepReason::NoHome, "no group that meets the condition takes its pods"))
            }
        })
    }

    /// Its own group and those that take each of its pods, the best first. Of equally fit ones, its zone's win.
    fn groups_for(&self, draft: &mut Draft<'a>, model: HostId, reason: RemoveReason) -> Vec<usize> {
        let (survey, member) = (self.survey, &self.survey.members[model.index()]);
        let pods: Vec<_> = member.pods.iter().filter(|pod| rehome::needs_home(draft, pod)).collect();
        let specs: Vec<_> = pods.iter().map(|pod| draft.mover_specs.of(&pod.spec, member.node)).collect();
        let mut groups: Vec<usize> = survey.pools[self.pool].groups.clone().collect();
        groups.retain(|&group| {
            self.may_be_of(group, reason)
                && (member.group == Some(group) || specs.iter().all(|spec| draft.fits_new_node(spec, group)))
        });
        let rank = |at: usize| {
            let group = &survey.groups[at];
            let is_too_small = !member.totals.workloads.fits_in(&group.room);
            let zone = group.template().and_then(|template| template.labels.zone());
            let is_elsewhere = zone.zip(member.node.zone()).is_some_and(|(new, old)| new != old);
            (
                self.fitness(at, reason),
                is_elsewhere,
                group.is_likely_to_fail(),
                member.group != Some(at),
                is_too_small,
                group.tier(),
            )
        };
        groups.sort_by(|a, b| rank(*a).cmp(&rank(*b)).then(survey.groups[*a].cost.total_cmp(&survey.groups[*b].cost)));
        groups
    }

    /// Keeps up to `count` spare nodes, as far as the limits allow, and says whether all are Ready.
    ///
    /// With no `model`, no node is about to drain, and nothing is bought.
    pub fn prescale(
        &mut self,
        draft: &mut Draft<'a>,
        mut spares: Vec<Turn>,
        count: u32,
        model: Option<HostId>,
    ) -> (Vec<Turn>, bool) {
        let Some(model) = model else { return (spares, true) };
        let most = count.min(self.survey.pools[self.pool].config.max_nodes) as usize;
        spares.resize(most, Turn::new(RemoveReason::Migration, self.survey.input.now));
        let mut are_ready = true;
        spares.retain_mut(|spare| {
            let host = self.find(draft, spare, model).ok();
            are_ready &= host.is_none_or(|host| self.is_ready(draft, host, spare.reason));
            self.claim(host);
            host.is_some()
        });
        (spares, are_ready)
    }
}
