//! Works out why a pending pod could not be placed.

use ebbtide_model::{Name, Pod, SharedSpec, display_amount};
use rustc_hash::FxHashMap;

use super::Demand;
use crate::facts::Supply;
use crate::provisioning::limits::may_buy;
use crate::scheduling::FitError;
use crate::simulation::{PlacementId, Simulation};
use crate::{Unplaced, UnplacedReason};

type Diagnosis = (Option<usize>, UnplacedReason, String);

impl<'a> Demand<'a> {
    /// The pods that are demand and have no node, sorted by name.
    pub fn unplaced(&self, simulation: &mut Simulation<'_>) -> Vec<(&'a Pod, Unplaced)> {
        let mut known: FxHashMap<_, Diagnosis> = FxHashMap::default();
        let mut unplaced = self.refused.clone();
        for &(id, pod) in &self.pods {
            if simulation.placement(id).node_id.is_none() {
                let (pool, reason, detail) = match self.delays.get(&id) {
                    Some((pool, reason, detail)) => (Some(*pool), *reason, detail.clone()),
                    None => {
                        let spec = simulation.placement(id).spec.clone();
                        known.entry(spec.id()).or_insert_with(|| diagnose(simulation, &spec)).clone()
                    }
                };
                let pool = pool.map(|pool| simulation.facts.pools[pool].config.name.clone());
                unplaced.push((pod, Unplaced { pod: pod.key(), reason, detail, pool }));
            }
        }
        unplaced.sort_by(|a, b| a.1.pod.cmp(&b.1.pod));
        unplaced
    }
}

/// Why `left`, out of `count` pods, have no node, in words that follow the name of whatever asks for them. Also returns
/// the pool that came closest.
pub(super) fn why_not_all(
    simulation: &mut Simulation<'_>,
    count: usize,
    left: &[PlacementId],
) -> (Option<usize>, String) {
    let spec = simulation.placement(left[0]).spec.clone();
    let (pool, reason, detail) = diagnose(simulation, &spec);
    let detail = match reason {
        UnplacedReason::TooBig => format!("one {detail}"),
        UnplacedReason::Waiting => {
            "the others fit only once some pod has run, or earlier purchases did not help".into()
        }
        _ => detail,
    };
    (pool, format!("needs room for {count} pods, and only {} can have any: {detail}", count - left.len()))
}

/// Reports on the offering that came closest: one that fits but may not be bought from, else one that is only too small,
/// else any.
fn diagnose(simulation: &mut Simulation<'_>, pod: &SharedSpec) -> Diagnosis {
    let facts = simulation.facts;
    let mut too_small: Option<(usize, Name, i64, i64)> = None;
    let mut refusing = Vec::new();
    let with_supply = |supply| facts.offerings.all().iter().filter(move |it| it.supply == supply && it.paid.is_none());
    let offerings = with_supply(Supply::OnOffer).chain(with_supply(Supply::SoldOut));
    for offering in offerings.filter(|it| facts.pools[it.pool].config.pods.admits(pod)) {
        let group = &facts.groups[offering.group];
        match simulation.fit_errors_on_new_node(pod, offering.id).as_deref() {
            Some([]) => {
                return match may_buy(simulation, offering.id) {
                    Err(limit_error) => (Some(group.pool), limit_error.reason(), limit_error.to_string()),
                    Ok(()) => {
                        (Some(group.pool), UnplacedReason::Waiting, "it fits only once other pods have run".into())
                    }
                };
            }
            Some([FitError::Resource { name, needs, free }]) => {
                let share = |needs: i64, free: i64| free as f64 / needs as f64;
                if too_small.as_ref().is_none_or(|best| share(*needs, *free) > share(best.2, best.3)) {
                    too_small = Some((group.pool, name.clone(), *needs, *free));
                }
            }
            Some(fit_errors) => {
                let other = fit_errors.iter().find(|fit_error| !matches!(fit_error, FitError::Resource { .. }));
                refusing.extend(other.map(|fit_error| {
                    (group.pool, format!("on {} it {fit_error}", offering.name.as_ref().unwrap_or(&group.key.group)))
                }));
            }
            None => refusing.extend(
                may_buy(simulation, offering.id).err().map(|limit_error| (group.pool, limit_error.to_string())),
            ),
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
