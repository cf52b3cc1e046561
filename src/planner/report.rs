//! Writes a finished draft out as a plan.

use std::collections::BTreeMap;

use ebbtide_model::{CPU, MEMORY, Name, Pod, Resources, natural_amount};
use rustc_hash::FxHashMap;

use super::draft::{Draft, Moves, Need, Origin, Promise};
use super::fit::HostId;
use super::survey::PoolFacts;
use super::verdict::{Verdict, Verdicts};
use super::{
    AddReason, Addition, GroupSummary, Home, Keep, Move, NodeCounts, Placement, PoolPlan, Reclaim, Removal, Unplaced,
    Usage,
};

pub struct Report<'d, 'a> {
    draft: &'d Draft<'a>,
    /// The hosts with no Node that exist or stand in `add`.
    planned: FxHashMap<HostId, Home>,
    /// By group and reason.
    additions: BTreeMap<(usize, AddReason), u32>,
}

impl<'d, 'a> Report<'d, 'a> {
    pub fn new(draft: &'d Draft<'a>, verdicts: &Verdicts) -> Self {
        let mut report = Self { draft, planned: FxHashMap::default(), additions: BTreeMap::new() };
        let mut counters: BTreeMap<(usize, bool), u32> = BTreeMap::new();
        for (host, site) in draft.planned() {
            let Some(at) = site.group else { continue };
            // A replacement is ordered only once a node that needs it is in `remove`.
            let is_due = |need: Need<'_>| matches!(need, Need::Moving { from, .. } if verdicts.is_removed(from));
            let reason = match site.origin {
                Origin::New(AddReason::Replacement) if !draft.promises_on(host).any(|it| is_due(it.need)) => continue,
                // A later packing may have taken all its pods elsewhere.
                Origin::New(AddReason::PendingPods) if site.promises.is_empty() => continue,
                Origin::New(reason) => Some(reason),
                _ => None,
            };
            let counter = counters.entry((at, reason.is_some())).or_default();
            let (group, index) = (draft.survey.groups[at].key.clone(), std::mem::replace(counter, *counter + 1));
            report.planned.insert(
                host,
                if reason.is_some() { Home::New { group, index } } else { Home::Ordered { group, index } },
            );
            if let Some(reason) = reason {
                *report.additions.entry((at, reason)).or_default() += 1;
            }
        }
        report
    }

    pub fn home(&self, host: HostId) -> Option<Home> {
        let node = self.draft.member(host).map(|member| Home::Node(member.node.name.clone()));
        node.or_else(|| self.planned.get(&host).cloned())
    }

    pub fn placements(&self) -> Vec<Placement> {
        let placement = |(_, promise): (_, &Promise<'_>)| match promise.need {
            Need::Pending(pod) => Some(Placement { pod: pod.key(), home: self.home(promise.host?)? }),
            _ => None,
        };
        self.draft.promises().filter_map(placement).collect()
    }

    /// Everything but `destroy` and the steps.
    pub fn pool(&self, at: usize, moves: &Moves, verdicts: &mut Verdicts, unplaced: &[(&Pod, Unplaced)]) -> PoolPlan {
        let survey = self.draft.survey;
        let pool = &survey.pools[at];
        let mut plan = PoolPlan { name: pool.config.name.clone(), mode: pool.config.mode, ..PoolPlan::default() };
        plan.resources = self.usage(at, unplaced);
        (plan.price, plan.idle_price) = self.prices(at).unzip();
        // By group: how many nodes and machines come or go.
        let mut change = vec![0_i64; survey.groups.len()];
        for (&(group, reason), &count) in self.additions.iter().filter(|((group, _), _)| pool.groups.contains(group)) {
            plan.add.push(Addition { group: survey.groups[group].key.group.clone(), count, reason });
            change[group] += i64::from(count);
        }
        plan.remove = verdicts.removals.iter().filter_map(|host| self.removal(at, *host, moves, verdicts)).collect();
        plan.keep.reserve(pool.members.len());
        for (host, member) in self.draft.members_of(at) {
            let (node, was_leaving) = (member.node.name.clone(), member.standing.has_our_taint());
            let gained = match verdicts.take(host) {
                Some(Verdict::Keep(hold)) => {
                    plan.keep.push(Keep {
                        node,
                        reason: hold.reason,
                        detail: hold.detail,
                        score: rounded(member.score),
                    });
                    0
                }
                Some(Verdict::Reclaim(reason, detail)) => {
                    plan.reclaim.push(Reclaim { node, reason, detail });
                    1
                }
                Some(Verdict::Remove { .. }) | None => -i64::from(!was_leaving),
            };
            member.group.into_iter().for_each(|group| change[group] += gained);
        }
        let target =
            |counts: NodeCounts, change: i64| (i64::from(counts.total() - counts.leaving) + change).max(0) as u32;
        plan.target = target(pool.counts, change.iter().sum());
        plan.groups = (pool.groups.clone().map(|at| (&survey.groups[at], change[at])))
            .map(|(group, change)| GroupSummary {
                name: group.key.group.clone(),
                nodes: group.counts,
                target: target(group.counts, change),
                price: group.price,
                template: group.template().cloned(),
            })
            .collect();
        plan
    }

    fn removal(&self, pool: usize, host: HostId, moves: &Moves, verdicts: &Verdicts) -> Option<Removal> {
        let member = self.draft.member(host).filter(|member| member.pool == Some(pool))?;
        let &Verdict::Remove { reason, waits } = verdicts.of(host)? else { return None };
        let promises = moves.from(host).iter().map(|id| self.draft.promise(*id));
        Some(Removal {
            node: member.node.name.clone(),
            reason,
            score: rounded(member.score),
            waits_for_replacement: waits,
            group: self.draft.survey.groups[member.group?].key.group.clone(),
            machine: member.machine.map(|machine| machine.id.clone()),
            moves: promises
                .filter_map(|it| Some(Move { pod: it.need.pod()?.key(), to: self.home(it.host?)? }))
                .collect(),
        })
    }

    fn usage(&self, pool: usize, unplaced: &[(&Pod, Unplaced)]) -> BTreeMap<Name, Usage> {
        let PoolFacts { allocatable: total, allocated, daemons, .. } = &self.draft.survey.pools[pool];
        let mut pending = Resources::default();
        for (_, promise) in self.draft.promises().filter(|(_, promise)| matches!(promise.need, Need::Pending(_))) {
            if promise.host.is_some_and(|host| self.draft.site(host).pool == Some(pool)) {
                pending += &promise.spec.requests;
            }
        }
        let pools = &self.draft.survey.pools;
        for (pod, entry) in unplaced {
            let first_to_admit =
                || pools.iter().map(|it| it.config).find(|it| it.pods.admits(&pod.spec)).map(|it| &it.name);
            if entry.pool.as_ref().or_else(first_to_admit) == Some(&pools[pool].config.name) {
                pending += &pod.spec.requests;
            }
        }
        let named = [total, allocated, &pending].into_iter().flat_map(|all| all.iter().map(|(name, _)| name));
        let usage = |name: &str| {
            let [total, allocated, pending, daemonsets] =
                [total, allocated, &pending, daemons].map(|all| natural_amount(name, all.get(name)));
            (name.into(), Usage { total, allocated, pending, daemonsets })
        };
        named.chain([CPU, MEMORY]).map(usage).collect()
    }

    /// The price of the pool's machines, and the part of it that no pod uses.
    fn prices(&self, pool: usize) -> Option<(f64, f64)> {
        let survey = self.draft.survey;
        let groups = &survey.groups[survey.pools[pool].groups.clone()];
        let price =
            groups.iter().filter_map(|it| Some(it.price? * f64::from(it.counts.total()))).reduce(|a, b| a + b)?;
        let used = groups.iter().filter_map(|group| Some(group.price? * group.nodes_in_use));
        Some((rounded(price), rounded((price - used.sum::<f64>()).max(0.0))))
    }
}

/// Drops the noise that sums of binary fractions leave.
fn rounded(value: f64) -> f64 {
    (value * 1e9).round() / 1e9
}
