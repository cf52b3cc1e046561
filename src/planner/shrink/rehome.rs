//! Finds each pod of a node a new home.

use std::cmp::Reverse;

use ebbtide_model::{Pod, PodSpec};

use crate::draft::{Bookings, Draft, Need, PromiseId, Reach, State, Target};
use crate::fit::HostId;
use crate::verdict::Hold;
use crate::{AddReason, KeepReason, RemoveReason};

/// Booked homes, with the machines that have been bought for them so far.
pub struct Homes<'b, 'a> {
    booked: &'b Bookings<'a>,
    /// By purchase. It is empty if nothing may be bought.
    bought: Vec<Option<HostId>>,
}

impl<'b, 'a> Homes<'b, 'a> {
    pub fn new(booked: &'b Bookings<'a>, may_buy: bool) -> Self {
        Self { booked, bought: vec![None; if may_buy { booked.purchases.len() } else { 0 }] }
    }

    pub fn has_booking(&self, pod: &'a Pod) -> bool {
        self.booked.of(pod).is_some()
    }

    /// Puts a pod where it is booked, and buys that machine if this is the first pod for it.
    fn take(&mut self, draft: &mut Draft<'a>, id: PromiseId) -> bool {
        match draft.promise(id).need.pod().and_then(|pod| self.booked.of(pod)) {
            Some(Target::Host(host)) => draft.try_assign(id, host),
            Some(Target::Purchase(at)) if at < self.bought.len() => {
                if let Some(host) = self.bought[at].filter(|host| draft.site(*host).state == State::Open) {
                    return draft.try_assign(id, host);
                }
                let (mark, group) = (draft.mark(), self.booked.purchases[at]);
                self.bought[at] = draft.may_buy(group).ok().and_then(|()| draft.buy(group, AddReason::Replacement));
                let fits = self.bought[at].is_some_and(|host| draft.try_assign(id, host));
                if !fits {
                    draft.roll_back(mark);
                }
                fits
            }
            _ => false,
        }
    }
}

/// Whether a pod needs room elsewhere when its node goes. A terminating pod's successor is counted by itself.
pub fn needs_home(draft: &Draft<'_>, pod: &Pod) -> bool {
    pod.must_leave() && !pod.terminating && !draft.survey.input.config.pods.is_filler(&pod.spec)
}

/// Marks the host as leaving, and returns what now needs room, largest first: its pods, and what it was promised.
pub fn vacate(draft: &mut Draft<'_>, host: HostId, reason: RemoveReason) -> Vec<PromiseId> {
    let mut movers = draft.site(host).promises.clone();
    movers.reserve(draft.member(host).map_or(0, |member| member.pods.len()));
    movers.iter().for_each(|id| draft.assign(*id, None));
    draft.set_state(host, State::Leaving(reason));
    // The pods of a passive drain need homes too, for the day that they end.
    draft.board.set_drained(host, true);
    let member = &draft.survey.members[host.index()];
    for pod in member.pods {
        if needs_home(draft, pod) && reason != RemoveReason::Dead {
            let spec = draft.mover_specs.of(&pod.spec, member.node);
            movers.push(draft.need(spec, Need::Moving { pod, from: host }));
        }
    }
    movers.sort_by_cached_key(|id| Reverse(draft.promise(*id).spec.requests.score().to_bits()));
    movers
}

/// Gives each mover its booked home, and returns those that have none or no longer fit there.
pub fn take_booked<'a>(draft: &mut Draft<'a>, mut movers: Vec<PromiseId>, homes: &mut Homes<'_, 'a>) -> Vec<PromiseId> {
    movers.retain(|id| !homes.take(draft, *id));
    movers
}

/// Gives each mover a home, and stops at the first that has none.
pub fn find_homes(draft: &mut Draft<'_>, host: HostId, movers: &[PromiseId], reach: Reach) -> Result<(), Hold> {
    for &id in movers {
        let reach = match draft.promise(id).need {
            Need::Headroom => draft.site(host).pool.map_or(reach, Reach::ReadyOrComing),
            _ => reach,
        };
        if !draft.first_fit(id, reach) {
            return Err(unplaceable(draft, host, id));
        }
    }
    Ok(())
}

/// As [`homeless`], but it tells apart a pod that the scheduler could place, though not without harm.
pub fn unplaceable(draft: &mut Draft<'_>, host: HostId, id: PromiseId) -> Hold {
    let spec = draft.promise(id).spec.clone();
    if let Need::Moving { pod, from } = draft.promise(id).need
        && from == host
    {
        if !draft.apart(id).is_empty() && draft.scheduler_could_place(&spec) {
            let detail = format!("{} fits only next to pods that it prefers to be apart from", pod.key());
            return Hold::new(KeepReason::KeptApart, detail);
        }
        let anywhere = || PodSpec { untried_architectures: Vec::new(), ..PodSpec::clone(&spec) }.into();
        if !spec.untried_architectures.is_empty() && draft.scheduler_could_place(&anywhere()) {
            let detail = format!("{} fits only on a CPU architecture that it is not known to run on", pod.key());
            return Hold::new(KeepReason::Architecture, detail);
        }
    }
    homeless(draft, host, id)
}

/// Why a host stays, given a promise that found no other.
pub fn homeless(draft: &Draft<'_>, host: HostId, id: PromiseId) -> Hold {
    match draft.promise(id).need {
        Need::Moving { pod, from } if from == host => no_home(pod),
        Need::Moving { pod, from } => {
            Hold::new(KeepReason::Needed, format!("{} of {} is to move to it", pod.key(), draft.board[from].node.name))
        }
        Need::Pending(pod) => Hold::new(KeepReason::Needed, format!("{} is to run on it", pod.key())),
        Need::Nominated => Hold::new(KeepReason::Needed, "the scheduler is making room on it for a pod"),
        Need::Headroom => Hold::new(KeepReason::Headroom, "the pool's headroom would not fit without it"),
    }
}

pub fn no_home(pod: &Pod) -> Hold {
    Hold::new(KeepReason::NoHome, [&pod.spec.namespace, "/", &pod.name, " fits on no node that stays"].concat())
}

/// A pod that waits for this host, and that the scheduler may bind to it at any moment.
pub fn awaited(draft: &Draft<'_>, host: HostId) -> Option<Hold> {
    let is_imminent = |id: &&PromiseId| matches!(draft.promise(**id).need, Need::Pending(_) | Need::Nominated);
    draft.site(host).promises.iter().find(is_imminent).map(|id| homeless(draft, host, *id))
}
