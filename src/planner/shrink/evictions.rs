//! Which pods to evict next, so that they land where the plan has room for them.
//!
//! The scheduler sends a pod to the emptiest node, and so small pods take the room meant for large ones. Where a
//! forecast shows that, pods go in waves, one for each destination, while a soft taint wards them off the others.

use std::time::Duration;

use ebbtide_model::{Pod, Resources};

use super::Budgets;
use super::blockers::Blockers;
use crate::draft::{Draft, Moves, Need, PromiseId, State};
use crate::fit::HostId;
use crate::memory::{Funnel, PoolHints};
use crate::survey::Survey;
use crate::verdict::{Verdict, Verdicts};
use crate::{Eviction, RemoveReason};

/// The longest that the next wave waits for the successors of the last to be bound where they should.
const LANDING: Duration = Duration::from_secs(3);
/// A pod being bound does not wake the loop, so it looks after this long, and then ever less often.
const LOOK_AGAIN: Duration = Duration::from_millis(150);
/// With more pods times nodes than this, there is room enough without steering.
const LONGEST_FORECAST: usize = 20_000;
/// Scores this close may come out either way.
const NEAR_TIE: i64 = 2;

#[derive(Default)]
pub struct Wave {
    pub evictions: Vec<Eviction>,
    /// The nodes whose room is promised to later waves.
    pub warded: Vec<HostId>,
}

struct Leaver<'a> {
    pod: &'a Pod,
    from: HostId,
    reason: RemoveReason,
    /// Its promise and its home, if it is worth steering.
    home: Option<(PromiseId, HostId)>,
}

pub fn next_wave<'a>(
    draft: &mut Draft<'a>,
    pool: usize,
    moves: &Moves,
    verdicts: &Verdicts,
    budgets: &mut Budgets<'a>,
    hints: &mut PoolHints,
) -> Wave {
    let survey = draft.survey;
    let mut leavers = leavers(draft, pool, moves, verdicts);
    leavers.retain(|leaver| budgets.replicas.may_evict(leaver.pod, leaver.reason));
    let mut is_free = |leaver: &Leaver<'a>| budgets.exhausted(std::slice::from_ref(leaver.pod)).is_none();
    let destinations: Vec<HostId> = leavers.iter().filter(|it| is_free(it)).filter_map(|it| Some(it.home?.1)).collect();
    let name = |host: HostId| survey.members[host.index()].node.name.clone();

    if !destinations.is_empty() {
        hints.evicted = Some(survey.input.now);
    }

    let mut funnel = hints.funnel.take().and_then(|earlier| follow(survey, earlier, &destinations));
    if funnel.is_none() && survey.pools[pool].config.scale_down.steer && !would_land_well(draft, &leavers) {
        let fresh = |host: &HostId| Funnel { node: name(*host), expected: 0, emptied: None };
        funnel = destinations.first().and_then(|host| follow(survey, fresh(host), &destinations));
    }

    let mut wave = Wave::default();
    if let Some((target, funnel)) = funnel {
        leavers.retain(|leaver| leaver.home.is_none_or(|(_, home)| home == target));
        let is_promised = |host: HostId| draft.promises_on(host).any(|it| matches!(it.need, Need::Moving { .. }));
        let others = draft.members_of(pool).filter(|(host, member)| *host != target && member.is_burst);
        wave.warded = others.map(|(host, _)| host).filter(|host| is_promised(*host)).collect();
        hints.funnel = Some(funnel);
    }
    leavers.retain(|leaver| budgets.replicas.evict(leaver.pod, pool, leaver.reason));
    wave.evictions = leavers.iter().map(|it| Eviction { pod: it.pod.reference(), node: name(it.from) }).collect();
    wave
}

/// Brings a funnel up to date. `None` once its wave has landed, or has had its time.
fn follow(survey: &Survey<'_>, mut funnel: Funnel, destinations: &[HostId]) -> Option<(HostId, Funnel)> {
    let (at, now) = (survey.member_named(&funnel.node)?, survey.input.now);
    let landed = survey.members[at].totals.workloads.pods();
    let to_come = destinations.iter().filter(|host| host.index() == at).count() as i64;
    funnel.expected = funnel.expected.max(landed + to_come);
    funnel.emptied = (to_come == 0).then(|| funnel.emptied.map_or(now, |emptied| emptied.min(now)));
    if let Some(emptied) = funnel.emptied {
        if landed >= funnel.expected || survey.has_passed(emptied + LANDING) {
            return None;
        }
        survey.wake_at(now + LOOK_AGAIN.max(now.since(emptied)));
    }
    Some((HostId::at(at), funnel))
}

/// The pods that may be evicted now, largest first.
fn leavers<'a>(draft: &Draft<'a>, pool: usize, moves: &Moves, verdicts: &Verdicts) -> Vec<Leaver<'a>> {
    let (input, config) = (draft.survey.input, draft.survey.pools[pool].config);
    let blockers = Blockers::new(input.config, config, input.now);
    let mut leavers = Vec::new();
    for &from in verdicts.removals.iter().filter(|host| draft.site(**host).pool == Some(pool)) {
        let Some(&Verdict::Remove { reason, waits: false }) = verdicts.of(from) else { continue };
        if reason == RemoveReason::Dead || config.drain.passive && !reason.is_forced() {
            continue;
        }
        for pod in draft.member(from).iter().flat_map(|member| member.pods) {
            if pod.must_leave() && !pod.terminating && (reason.is_forced() || !blockers.is_finishing(&pod.spec)) {
                let is_its = |id: &&PromiseId| draft.promise(**id).need.pod().is_some_and(|it| std::ptr::eq(it, pod));
                let promise = moves.from(from).iter().find(is_its).filter(|_| !reason.is_forced());
                leavers.push(Leaver {
                    pod,
                    from,
                    reason,
                    home: promise.and_then(|id| Some((*id, draft.promise(*id).host?))),
                });
            }
        }
    }
    leavers.sort_by(|a, b| b.pod.spec.requests.score().total_cmp(&a.pod.spec.requests.score()));
    leavers
}

/// Whether each pod, evicted in this order, would go to its home or to room that no other pod is promised.
fn would_land_well(draft: &mut Draft<'_>, leavers: &[Leaver<'_>]) -> bool {
    let moves: Vec<(PromiseId, HostId)> = leavers.iter().filter_map(|leaver| leaver.home).collect();
    if moves.is_empty() {
        return true;
    }
    let is_usable = |host: &HostId| draft.site(*host).state == State::Open && draft.is_ready(*host);
    let hosts: Vec<HostId> = draft.board.ids().filter(is_usable).collect();
    if hosts.len() * moves.len() > LONGEST_FORECAST {
        return true;
    }
    let mut spare: Vec<Resources> = draft.board.ids().map(|host| draft.board[host].free_of_fillers()).collect();
    let mark = draft.mark();
    // The scheduler sees the nodes as they are, without our promises.
    let unseen = draft.promises().filter(|(_, it)| matches!(it.need, Need::Moving { .. } | Need::Headroom));
    unseen.map(|(id, _)| id).collect::<Vec<_>>().into_iter().for_each(|id| draft.assign(id, None));
    let lands_well = moves.into_iter().all(|(id, home)| {
        let probe = draft.probe(id);
        let requests = &probe.spec().requests;
        let fitting: Vec<HostId> = hosts.iter().copied().filter(|host| draft.board.fits(&probe, *host)).collect();
        let scores = draft.board.scores(probe.spec(), &fitting);
        let Some((&top, &likeliest)) = scores.iter().zip(&fitting).max() else { return false };
        spare[home.index()] += requests;
        let mut likely = scores.iter().zip(&fitting).filter(|(score, _)| **score >= top - NEAR_TIE);
        let is_harmless = likely.all(|(_, host)| requests.fits_in(&spare[host.index()]));
        spare[likeliest.index()] -= requests;
        draft.assign(id, Some(likeliest));
        is_harmless
    });
    draft.roll_back(mark);
    lands_well
}
