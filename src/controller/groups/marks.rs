//! Asks the provider to clear its delete mark from each machine whose removal was cancelled.
//!
//! A leftover mark would make the provider pick that machine at the next scale-down, although pods have been scheduled
//! on it again. The work is derived from the listing alone, so it also covers a crash or a lost record.

use ebbtide_model::{Listing, Name};

use super::GroupRun;
use crate::context::Context;
use crate::pool::PoolRun;

impl GroupRun {
    pub(super) fn follow_marks(&mut self, listing: &Listing) {
        let mut before = std::mem::take(&mut self.marked);
        let marked = listing.machines.iter().filter(|machine| machine.marked);
        self.marked = marked.map(|it| (it.id.clone(), before.remove(&it.id).unwrap_or_default())).collect();
    }
}

impl PoolRun {
    /// Clears the marks of machines that have no removal record.
    pub(super) fn clear_leftover_marks(&mut self, cx: &mut Context) {
        let marked =
            self.groups.iter().flat_map(|(name, group)| group.marked.keys().map(move |machine| (name, machine)));
        let leftovers = marked.filter(|(group, machine)| !self.has_removal(group, machine));
        for (group, machine) in leftovers.map(|(group, machine)| (group.clone(), machine.clone())).collect::<Vec<_>>() {
            self.unmark(&group, &machine, cx);
        }
    }

    /// Asks the provider to clear a mark. Only a later listing shows whether that worked, so even a successful call is
    /// followed by a back-off.
    pub fn unmark(&mut self, group: &Name, machine: &Name, cx: &mut Context) {
        let Some(run) = self.groups.get_mut(group) else { return };
        if !run.marked.get_mut(machine).is_some_and(|retry| retry.begin(cx)) {
            return;
        }
        let (provider, spec, machine) = (run.provider.clone(), run.spec.clone(), machine.clone());
        let call = async move { (provider.unmark(&spec, &machine).await, spec, machine) };
        cx.call(&self.name, call, |pool, cx, (answer, spec, machine)| {
            // A dry run refuses the call, which is no failure in observe mode.
            if let (Err(error), true) = (answer, pool.acts()) {
                cx.failed(&pool.name, "give-back", &machine, error);
            }
            if let Some(run) = pool.groups.get_mut(&spec.key.group) {
                run.wants_listing = true;
                run.marked.entry(machine).and_modify(|retry| retry.fail(cx));
            }
        });
    }
}
