//! Why a pod has no home.

use ebbtide_model::{GroupKey, Name, Pod, SharedSpec, display_amount};
use rustc_hash::FxHashMap;

use super::Demand;
use crate::draft::Draft;
use crate::fit::{Board, Refusal};
use crate::survey::Survey;
use crate::{Unplaced, UnplacedReason};

/// What each rule says of a pod, on every node as it is and on a new node of every group.
pub struct PodVerdicts {
    pub nodes: Vec<(Name, Vec<Refusal>)>,
    /// `None` where too little is known of a new node.
    pub groups: Vec<(GroupKey, Option<Vec<Refusal>>)>,
}

impl Survey<'_> {
    pub fn verdicts_on(&self, pod: &SharedSpec) -> PodVerdicts {
        let mut board = Board::of(self.cluster, self.input.config.pods.filler_priority_below);
        let probe = board.probe(pod);
        let nodes = board.ids().map(|host| (board[host].node.name.clone(), board.refusals(&probe, host))).collect();
        let mut draft = Draft::new(self);
        let of_group = |at: usize| (self.groups[at].key.clone(), draft.refusals_on_new_node(pod, at));
        PodVerdicts { nodes, groups: (0..self.groups.len()).map(of_group).collect() }
    }
}

type Diagnosis = (Option<usize>, UnplacedReason, String);

impl<'a> Demand<'a> {
    /// Each pod that is demand and has no home, in the order of their names.
    pub fn unplaced(&self, draft: &mut Draft<'_>) -> Vec<(&'a Pod, Unplaced)> {
        let mut known: FxHashMap<_, Diagnosis> = FxHashMap::default();
        let mut unplaced = self.refused.clone();
        for &(id, pod) in &self.pods {
            if draft.promise(id).host.is_none() {
                let (pool, reason, detail) = match self.holds.get(&id) {
                    Some((pool, reason, detail)) => (Some(*pool), *reason, detail.clone()),
                    None => known.entry(pod.spec.id()).or_insert_with(|| diagnose(draft, &pod.spec)).clone(),
                };
                let pool = pool.map(|pool| draft.survey.pools[pool].config.name.clone());
                unplaced.push((pod, Unplaced { pod: pod.key(), reason, detail, pool }));
            }
        }
        unplaced.sort_by(|a, b| a.1.pod.cmp(&b.1.pod));
        unplaced
    }
}

/// Tells of the group that came closest: one that a limit holds, else one that is too small, else any.
fn diagnose(draft: &mut Draft<'_>, pod: &SharedSpec) -> Diagnosis {
    let survey = draft.survey;
    let mut too_small: Option<(usize, Name, i64, i64)> = None;
    let mut refusing = Vec::new();
    for (at, group) in survey.groups.iter().enumerate().filter(|(_, it)| survey.pools[it.pool].config.pods.admits(pod))
    {
        match draft.refusals_on_new_node(pod, at).as_deref() {
            Some([]) => {
                return match draft.may_buy(at) {
                    Err(denial) => (Some(group.pool), denial.reason(), denial.to_string()),
                    Ok(()) => {
                        (Some(group.pool), UnplacedReason::Waiting, "it fits only once other pods have run".into())
                    }
                };
            }
            Some([Refusal::Resource { name, needs, free }]) => {
                let share = |needs: i64, free: i64| free as f64 / needs as f64;
                if too_small.as_ref().is_none_or(|best| share(*needs, *free) > share(best.2, best.3)) {
                    too_small = Some((group.pool, name.clone(), *needs, *free));
                }
            }
            Some(refusals) => {
                let other = refusals.iter().find(|refusal| !matches!(refusal, Refusal::Resource { .. }));
                refusing.extend(other.map(|refusal| (group.pool, format!("on {} it {refusal}", group.key.group))));
            }
            None => refusing.extend(draft.may_buy(at).err().map(|denial| (group.pool, denial.to_string()))),
        }
    }
    if let Some((pool, name, needs, free)) = too_small {
        let hint = if free == 0 { "; state it in node.allocatable if a group has any" } else { "" };
        let (needs, free) = (display_amount(&name, needs), display_amount(&name, free));
        return (
            Some(pool),
            UnplacedReason::TooBig,
            format!("needs {needs} {name}; the largest group offers {free}{hint}"),
        );
    }
    match refusing.as_slice() {
        [] => (None, UnplacedReason::NoPool, "no pool with a group buys for it".into()),
        [(pool, only)] => (Some(*pool), UnplacedReason::NoGroupFits, only.clone()),
        [(pool, first), others @ ..] => {
            (Some(*pool), UnplacedReason::NoGroupFits, format!("{first}, and {} more refuse it", others.len()))
        }
    }
}
