//! The labels and taints that make the scheduler follow the plan.
//!
//! A new node is held back while it boots. Once it is Ready, the pods that it was bought for are nominated for it and
//! it is opened, one node after another: the scheduler forgets a nomination each time that it fails to place the pod.

use std::time::Duration;

use ebbtide_model::{Effect, Labels, Name, Node, NodeEdit, PodRef, Taint, keys};

use super::Adjustment;
use super::draft::{Draft, JOIN_SLACK, Need, State};
use super::fit::{HostId, admits};
use super::survey::{Member, Standing};
use super::verdict::{Verdict, Verdicts};

/// A node is never held for longer than this, in case the hold itself keeps it from becoming Ready.
const LONGEST_HOLD: Duration = Duration::from_secs(300);

/// `is_mixed` says that the demand has pods of several sizes, without which any placement is as good as ours.
pub fn adjustments(
    draft: &Draft<'_>,
    pool: usize,
    verdicts: &Verdicts,
    warded: &[HostId],
    is_mixed: bool,
) -> Vec<Adjustment> {
    let steers = is_mixed && draft.survey.pools[pool].config.scale_up.steer;
    let mut adjustments = Vec::new();
    for (host, member) in draft.members_of(pool) {
        let is_chosen = matches!(draft.site(host).state, State::Leaving(_)) && member.standing == Standing::Ready
            || verdicts.emptying.contains(&host);
        let (is_warded, is_closed) = (warded.binary_search(&host).is_ok(), verdicts.closed.contains(&host));
        if member.is_plain && !is_chosen && !is_warded && !is_closed {
            continue;
        }
        let mut edit = NodeEdit::default();
        let mut want = |key: &str, effect: Effect, wanted: bool| match (wanted, member.node.taint(key)) {
            (true, None) => edit.add_taints.push(Taint::new(key, "", effect)),
            (false, Some(_)) => edit.remove_taints.push(key.into()),
            _ => {}
        };
        // A node whose drain begins with this plan gets the drain's taint instead.
        if !(is_chosen && matches!(verdicts.of(host), Some(Verdict::Remove { waits: false, .. }))) {
            want(keys::CANDIDATE, Effect::PreferNoSchedule, is_chosen);
        }
        want(keys::PROMISED, Effect::PreferNoSchedule, is_warded);
        want(keys::FINISHING, Effect::NoSchedule, is_closed);
        let is_held = steers && should_hold(draft, host, member);
        want(keys::STARTING, Effect::NoSchedule, is_held);

        let is_opened = steers && !is_held && member.node.taint(keys::STARTING).is_some() && member.node.ready;
        let nominate = if is_opened { awaited_pods(draft, host).collect() } else { Vec::new() };
        label_newcomer(draft, member, &mut edit);
        if !edit.is_empty() {
            adjustments.push(Adjustment { node: member.node.reference(), nominate, edit });
        }
    }
    // A hold has to land before the node becomes Ready, so it does not queue behind the openings.
    adjustments.sort_by_key(|adjustment| !adjustment.nominate.is_empty());
    adjustments
}

fn awaited_pods(draft: &Draft<'_>, host: HostId) -> impl Iterator<Item = PodRef> {
    draft.promises_on(host).filter_map(|it| if let Need::Pending(pod) = it.need { Some(pod.reference()) } else { None })
}

fn should_hold(draft: &Draft<'_>, host: HostId, member: &Member<'_>) -> bool {
    let survey = draft.survey;
    member.standing == Standing::Starting
        && member.is_burst
        && !member.has_booted(survey)
        && awaited_pods(draft, host).next().is_some()
        && member.node.created.is_some_and(|created| !survey.has_passed(created + LONGEST_HOLD))
        && !would_stall_a_daemon(draft, member)
}

/// A daemon that runs on a node that has not booted, such as the network's, may be what it needs in order to boot.
fn would_stall_a_daemon(draft: &Draft<'_>, member: &Member<'_>) -> bool {
    let mut unheld = Node::clone(member.node);
    unheld.taints.retain(|taint| taint.key != keys::STARTING);
    let mut held = unheld.clone();
    held.taints.push(Taint::new(keys::STARTING, "", Effect::NoSchedule));
    draft.survey.daemons.missing_from(&unheld, member.pods).any(|daemon| admits(daemon, &held).is_err())
}

/// Sets what a young node of a group joined without, and never changes what it has.
fn label_newcomer(draft: &Draft<'_>, member: &Member<'_>, edit: &mut NodeEdit) {
    let (survey, node) = (draft.survey, member.node);
    let Some(group) = member.group.filter(|_| member.machine.is_some() && member.is_burst) else { return };
    let group = &survey.groups[group];
    let end = node.created.zip(group.config.ttl).filter(|_| node.ttl().is_none()).map(|(created, ttl)| created + ttl);
    // A provider with a target cannot label a node. Those that were Ready before we first looked are left as they are.
    let last_look = survey.input.memory.hints.planned;
    let wants_type = || {
        member.standing == Standing::Starting
            || last_look.is_some_and(|planned| node.created >= Some(planned - JOIN_SLACK))
            || group.listing().is_none_or(|listing| listing.target.is_none())
    };
    let is_missing = |key: &Name| !node.labels.contains(key) && (key != keys::WORKER_TYPE || wants_type());
    let missing = || group.identity().into_iter().flat_map(Labels::iter).filter(|(key, _)| is_missing(key));
    if member.is_young_and(survey, || end.is_some() || missing().next().is_some()) {
        edit.labels.extend(missing().map(|(key, value)| (key.clone(), Some(value.clone()))));
        edit.annotations.extend(end.map(|end| (keys::WORKER_TTL.into(), Some(end.to_string().into()))));
    }
}
