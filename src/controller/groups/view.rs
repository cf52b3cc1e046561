//! Builds the `GroupView` that the planner sees: the listing, plus our orders and removals that it does not show yet.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_model::snapshot::{Answer, GroupView};
use ebbtide_model::{Machine, MachineState, Name};

use super::GroupRun;
use crate::context::Context;
use crate::pending_writes::find_node;
use crate::records::PoolRecords;

/// The ordered machines that no listing shows yet.
#[derive(Default)]
pub(crate) struct Unlisted {
    pub ordered: u32,
    /// The part of `ordered` that is from a catalogue, by offering.
    pub launching: BTreeMap<Name, u32>,
    /// The machines of refused orders, which are probably not coming.
    pub in_doubt: u32,
}

pub fn view_of(group: &GroupRun, unlisted: Unlisted, pool: &PoolRecords, cx: &Context) -> GroupView {
    let Unlisted { mut ordered, launching, mut in_doubt } = unlisted;
    let (name, history) = (group.name(), pool.history(group.name()));
    let mut listing = group.boots.dated.as_ref().or(group.lister.latest()).cloned();
    if let Some(listing) = &mut listing {
        let mut unfilled = group.target.unfilled(listing);
        let not_coming = if group.target.is_given_up { unfilled } else { unfilled.min(group.target.stalled) };
        (unfilled, in_doubt) = (unfilled - not_coming, in_doubt + not_coming);
        let removals = pool.state().removals.values();
        let removed: Vec<_> = removals.filter(|own| own.group == *name && own.is_committed()).collect();
        if in_doubt > 0 || !removed.is_empty() || unfilled != listing.unfilled() {
            let listing = Arc::make_mut(listing);
            for removal in removed {
                if let Ok(at) = listing.machines.binary_search_by(|machine| machine.id.cmp(&removal.machine)) {
                    listing.machines[at].state = MachineState::Deleting;
                }
            }
            listing.machines.extend((0..in_doubt).map(Machine::placeholder));
            listing.machines.sort_by(|a, b| a.id.cmp(&b.id));
            listing.target = listing.target.map(|_| listing.live() + unfilled);
        }
    } else {
        // No listing has arrived since the start, so count the machines with no Node from the stored records.
        let removals = pool.state().removals.values().filter(|own| own.group == *name);
        let nodeless =
            removals.filter(|own| own.drain().is_none_or(|drain| find_node(&cx.view.state, &drain.node).is_none()));
        let mut known: BTreeSet<&Name> = nodeless.map(|own| &own.machine).collect();
        known.extend(history.iter().flat_map(|history| history.booting.keys().chain(history.overdue.keys())));
        ordered += in_doubt + known.len() as u32 + history.and_then(|history| history.unfilled).unwrap_or(0);
    }
    let answer = match (group.lister.failure(&cx.timing), listing) {
        (None, Some(listing)) => Answer::Listed(listing),
        (error, last) => Answer::Failed { error: error.unwrap_or_default().into(), last },
    };
    let failed = history.filter(|history| history.back_off.is_some());
    let failed_lately = group.target.stalled > 0 || failed.is_some();
    let sold_out = history.iter().flat_map(|history| history.sold_out.keys()).cloned().collect();
    let failed_zones = history.map(|history| history.failed_zones.clone()).unwrap_or_default();
    let on_trial = failed.is_some_and(|it| it.on_trial);
    GroupView { answer, ordered, failed_lately, on_trial, launching, sold_out, failed_zones }
}
