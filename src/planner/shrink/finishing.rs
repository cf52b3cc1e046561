//! Closes a node that has to go to new pods, so that the pods which run to completion on it can finish.
//!
//! Without that, a steady stream of Jobs would keep a node past its TTL, or from its migration, for ever.

use super::Budgets;
use super::barriers::Barriers;
use crate::draft::{Draft, State};
use crate::fit::HostId;
use crate::survey::{Member, Standing};
use crate::verdict::Verdicts;
use crate::{KeepReason, RemoveReason};

/// Closes at most `max_remove` nodes. A node stays closed after its last such pod, until its drain begins.
pub fn close_to_finish<'a>(draft: &mut Draft<'a>, pool: usize, budgets: &mut Budgets<'a>, verdicts: &mut Verdicts) {
    let survey = draft.survey;
    let barriers = Barriers::new(survey, pool);
    let rolling = survey.migrations.roll(pool).map_or(&[][..], |roll| &roll.due);
    let rolling = rolling.iter().map(|&(at, reason)| (HostId::at(at), &survey.members[at], reason));
    let due = draft.members_of(pool).filter_map(|(host, member)| Some((host, member, barriers.due(member)?)));
    let mut is_worth_closing = |host: HostId, member: &'a Member<'a>, reason: RemoveReason| {
        member.standing == Standing::Ready
            && !member.is_interrupted()
            && draft.site(host).promises.is_empty()
            && barriers.ownership(member).or_else(|| barriers.brake(member, reason)).is_none()
            && match barriers.contents(member, reason, budgets) {
                Some(hold) => hold.reason == KeepReason::PodFinishing,
                None => member.is_closed_to_finish(),
            }
    };
    let wanted = due.chain(rolling).filter(|&(host, member, reason)| is_worth_closing(host, member, reason));
    let mut wanted: Vec<_> =
        wanted.map(|(host, member, _)| (!member.is_closed_to_finish(), member.born(), host)).collect();
    wanted.sort_unstable();
    wanted.dedup();
    let most = survey.pools[pool].config.max_remove.of(draft.fleets[pool].before.total);
    for (.., host) in wanted.into_iter().take(most as usize) {
        draft.set_state(host, State::Closed);
        verdicts.closed.insert(host);
    }
}
