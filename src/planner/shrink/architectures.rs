//! Keeps a node whose pod the scheduler would put on a CPU architecture that the pod is not known to run on.
//!
//! That the plan has a home for the pod elsewhere does not bind the scheduler, so its choice is forecast. That is done
//! before a replacement is bought, which would otherwise be paid for in vain, and again just before a drain begins.

use ebbtide_model::{SharedSpec, SpecId};
use rustc_hash::FxHashMap;

use super::rehome::needs_home;
use crate::draft::{Draft, Moves, State};
use crate::fit::HostId;
use crate::verdict::{Hold, Verdict, Verdicts};
use crate::{KeepReason, RemoveReason};

/// The scheduler's likeliest choices. It is valid while the draft stays as it is.
#[derive(Default)]
pub struct Forecast {
    /// By spec: the best two hosts, since one of them may be the host that the pod leaves, and whether each is of an
    /// untried architecture.
    likeliest: FxHashMap<SpecId, Vec<(HostId, bool)>>,
}

impl Forecast {
    /// Among the Ready nodes.
    pub fn hold(&mut self, draft: &mut Draft<'_>, host: HostId) -> Option<Hold> {
        self.hold_beside(draft, host, None)
    }

    /// Among the Ready nodes and a new node like this one, as its replacement would be.
    pub fn hold_if_replaced(draft: &mut Draft<'_>, host: HostId) -> Option<Hold> {
        let group = draft.site(host).group.filter(|_| draft.mover_specs.are_architectures_mixed())?;
        draft.on_new_node(group, |draft, new| Self::default().hold_beside(draft, host, Some(new))).flatten()
    }

    fn hold_beside(&mut self, draft: &mut Draft<'_>, host: HostId, new: Option<HostId>) -> Option<Hold> {
        let member = draft.member(host).filter(|_| draft.mover_specs.are_architectures_mixed())?;
        for pod in member.pods {
            let spec = draft.mover_specs.of(&pod.spec, member.node);
            if !needs_home(draft, pod) || spec.untried_architectures.is_empty() {
                continue;
            }
            let best = self.likeliest.entry(spec.id()).or_insert_with(|| best_two(draft, &pod.spec, &spec, new));
            if best.iter().find(|(other, _)| *other != host).is_some_and(|(_, is_untried)| *is_untried) {
                let detail = format!(
                    "the scheduler would put {} on a CPU architecture that it is not known to run on",
                    pod.key()
                );
                return Some(Hold::new(KeepReason::Architecture, detail));
            }
        }
        None
    }
}

/// `spec` is what the scheduler sees, and `mover` has the architectures that the pod is to avoid.
fn best_two(draft: &mut Draft<'_>, spec: &SharedSpec, mover: &SharedSpec, new: Option<HostId>) -> Vec<(HostId, bool)> {
    let (probe, board) = (draft.board.probe(spec), &draft.board);
    let is_usable =
        |host: &HostId| Some(*host) == new || draft.site(*host).state == State::Open && draft.is_ready(*host);
    let fitting: Vec<HostId> = board.ids().filter(is_usable).filter(|host| board.fits(&probe, *host)).collect();
    let is_untried = |host: HostId| {
        board[host].node.labels.architecture().is_some_and(|it| mover.untried_architectures.contains(it))
    };
    // The scheduler breaks a tie by chance, so an untried architecture counts as winning it.
    let scores = board.scores(spec, &fitting).into_iter().zip(fitting);
    let mut ranked: Vec<_> = scores.map(|(score, host)| (score, is_untried(host), host)).collect();
    ranked.sort_unstable();
    ranked.into_iter().rev().take(2).map(|(_, is_untried, host)| (host, is_untried)).collect()
}

/// Withdraws each drain that is about to begin, if the forecast is against it now that the other drains are known.
pub fn keep_to_architectures(draft: &mut Draft<'_>, moves: &Moves, verdicts: &mut Verdicts) {
    let is_chosen = |reason: RemoveReason| !reason.is_forced() && reason != RemoveReason::Dead;
    for host in verdicts.removals.clone() {
        let begins = matches!(verdicts.of(host), Some(Verdict::Remove { reason, waits: false }) if is_chosen(*reason))
            && draft.member(host).is_some_and(|member| !member.standing.has_our_taint());
        if !begins || !draft.mover_specs.are_architectures_mixed() {
            continue;
        }
        let mark = draft.mark();
        moves.from(host).iter().for_each(|id| draft.assign(*id, None));
        let hold = Forecast::default().hold(draft, host);
        draft.roll_back(mark);
        if let Some(hold) = hold {
            verdicts.removals.retain(|other| *other != host);
            verdicts.keep(host, hold);
        }
    }
}
