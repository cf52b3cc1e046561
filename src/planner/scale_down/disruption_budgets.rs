//! Applies a pool's `disruption_budgets`, which limit the nodes that leave. PDBs, which limit pods, are in `pdbs.rs`.

use ebbtide_model::config::{Disruption, DisruptionBudget};

use crate::decisions::Kept;
use crate::facts::NodeFacts;
use crate::facts::weights::exceeds_pace;
use crate::simulation::Simulation;
use crate::{KeepReason, RemoveReason};

/// Keeps a node of this `weight` if a budget allows no more than the `leaving` nodes.
pub fn against(
    simulation: &Simulation<'_>,
    (node, reason): (&NodeFacts<'_>, RemoveReason),
    (leaving, weight): (u32, u32),
) -> Option<Kept> {
    let (facts, pool) = (simulation.facts, node.pool?);
    let disruption = match reason {
        RemoveReason::Underused if node.is_empty() => Disruption::Empty,
        RemoveReason::Underused | RemoveReason::Replaced => Disruption::Underused,
        RemoveReason::Migration | RemoveReason::Drifted | RemoveReason::Sick | RemoveReason::DaemonShutOut => {
            Disruption::Drifted
        }
        _ => return None,
    };
    let is_in_force = |budget: &&DisruptionBudget| {
        let Some(window) = &budget.window else { return true };
        window.next_change(facts.input.now).into_iter().for_each(|change| facts.wake_at(change));
        window.is_open(facts.input.now)
    };
    let budgets = facts.pools[pool].config.disruption_budgets.iter();
    let budgets = budgets.filter(|it| it.reasons.is_empty() || it.reasons.contains(&disruption)).filter(is_in_force);
    let most = budgets.map(|budget| budget.nodes.of(simulation.pool_totals[pool].before.total)).min()?;
    exceeds_pace(leaving, weight, most)
        .then(|| Kept::new(KeepReason::MaxRemove, format!("a disruption budget of the pool lets {most} leave at once")))
}
