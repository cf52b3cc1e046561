//! Growth: homes for the pods that wait, and the spare room that a pool wants.

mod demand;
mod diagnosis;
mod entangled;
mod futility;
mod purchase;
mod spare;

use ebbtide_model::SpecId;
use rustc_hash::FxHashSet;

use super::draft::{Bookings, Draft, PromiseId, Reach, State, Target};
use super::fit::HostId;
use super::survey::Standing;
use super::verdict::Verdicts;
use super::{AddReason, ReclaimReason, UnplacedReason};

pub use demand::Demand;
pub use diagnosis::PodVerdicts;
pub use futility::{is_judging_purchases, remember_attempts};
pub use purchase::{Purchase, purchase};
pub use spare::keep_spare;

/// Places demand, highest score first: on free room, on machines that are starting, on nodes that we were draining
/// for lack of use, and only then on new machines.
pub fn place_demand<'a>(
    draft: &mut Draft<'a>,
    demand: &mut Demand<'a>,
    booked: &Bookings<'a>,
    verdicts: &mut Verdicts,
) {
    honour_earlier_homes(draft, demand, booked);
    let mut homeless = demand.homeless(draft);
    first_fit_all(draft, &mut homeless, Reach::Any);

    let pools = draft.survey.pool_order();
    for &pool in &pools {
        let due = demand.due_in(draft, pool);
        reclaim_for(draft, pool, due, verdicts);
    }
    for &pool in &pools {
        let due = demand.due_in(draft, pool);
        let only_full = !due.is_empty() && demand.is_arriving(draft, pool);
        let order = Purchase { pool, reason: AddReason::PendingPods, only_full };
        for id in purchase(draft, order, &due) {
            demand.hold(id, pool, UnplacedReason::Waiting, "more pods are arriving, and may share its machine".into());
        }
    }
    // Pods that no pool buys for may still run on what was bought for others.
    let mut homeless = demand.homeless(draft);
    first_fit_all(draft, &mut homeless, Reach::Any);

    // A Job may run for days, so a node that was closed for its sake takes the pods that nothing can be bought for.
    homeless.retain(|id| !demand.holds.contains_key(id));
    let members = draft.board.ids().zip(&draft.survey.members).take_while(|_| !homeless.is_empty());
    let closed =
        members.filter(|(_, it)| it.standing == Standing::Ready && it.is_closed_to_finish() && !it.is_interrupted());
    reopen_for(draft, closed.map(|(host, _)| host).collect(), &homeless);
    for id in homeless {
        let pod = draft.promise(id).need.pod().filter(|_| draft.promise(id).host.is_none());
        if let Some((pool, detail)) = pod.and_then(|pod| futility::why_refused(draft, pod)) {
            demand.hold(id, pool, UnplacedReason::PurchasesDidNotHelp, detail);
        }
    }
}

fn honour_earlier_homes<'a>(draft: &mut Draft<'a>, demand: &Demand<'a>, booked: &Bookings<'a>) {
    for &(id, pod) in &demand.pods {
        if let Some(member) = pod.nomination().and_then(|nomination| draft.survey.member_named(&nomination.node)) {
            draft.try_assign(id, HostId::at(member));
        }
    }
    for &(id, pod) in &demand.pods {
        if let (None, Some(Target::Host(host))) = (draft.promise(id).host, booked.of(pod)) {
            draft.try_assign(id, host);
        }
    }
}

/// Gives each promise the first host that it fits on, and leaves in the list those that fit on none.
fn first_fit_all(draft: &mut Draft<'_>, homeless: &mut Vec<PromiseId>, reach: Reach) {
    // Until something is placed, a pod fits no better than its twin did.
    let mut refused: FxHashSet<SpecId> = FxHashSet::default();
    homeless.retain(|&id| {
        let spec = draft.promise(id).spec.id();
        if refused.contains(&spec) || !draft.first_fit(id, reach) {
            refused.insert(spec);
            return true;
        }
        refused.clear();
        false
    });
}

fn reclaim_for(draft: &mut Draft<'_>, pool: usize, homeless: Vec<PromiseId>, verdicts: &mut Verdicts) {
    let draining = if homeless.is_empty() { Vec::new() } else { draft.reclaimable(pool) };
    for host in reopen_for(draft, draining, &homeless) {
        let detail = format!("{} would run on it", pods(draft.site(host).promises.len()));
        verdicts.reclaim(host, ReclaimReason::PendingPods, detail);
    }
}

/// Opens as few of the `closed` hosts as the homeless need, and returns those that it opened.
fn reopen_for(draft: &mut Draft<'_>, mut closed: Vec<HostId>, homeless: &[PromiseId]) -> Vec<HostId> {
    let mut opened: Vec<HostId> = Vec::new();
    for &id in homeless {
        if opened.iter().any(|host| draft.try_assign(id, *host)) {
            continue;
        }
        let takes_it = |host: &HostId| {
            let mark = draft.mark();
            draft.set_state(*host, State::Open);
            let fits = draft.try_assign(id, *host);
            if !fits {
                draft.roll_back(mark);
            }
            fits
        };
        opened.extend(closed.iter().position(takes_it).map(|at| closed.remove(at)));
    }
    opened
}

fn pods(count: usize) -> String {
    if count == 1 { "1 pod".into() } else { format!("{count} pods") }
}
