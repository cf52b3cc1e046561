//! Carries out a launch at a provider that creates machines one by one, each under a unique name.

use ebbtide_model::provider::{Finding, GroupSpec, Launch, NewMachine, ProviderError};
use ebbtide_model::{Catalogue, CatalogueEntry, keys};
use futures::future::join_all;

use super::combine;

/// The most machines that a provider is asked for at once.
pub const AT_ONCE: usize = 8;

/// Creates each of `missing` as the first of the launch's offerings that is in stock. `create` gets the machine with the
/// labels and taints of its offering.
pub async fn fill<F>(
    launch: &Launch,
    catalogue: &Catalogue,
    mut missing: Vec<NewMachine>,
    create: impl Fn(CatalogueEntry, NewMachine) -> F,
) -> Result<(), ProviderError>
where
    F: Future<Output = Result<(), ProviderError>>,
{
    let mut failure = ProviderError::Refused("the order names no offering".into());
    for name in &launch.offerings {
        // The catalogue may have changed since the plan. As "sold out", that makes the planner choose again.
        let Some(entry) = catalogue.entry(name).filter(|entry| entry.price().is_some()) else {
            failure = ProviderError::SoldOut(format!("the catalogue has no price for {name}, so it is not bought"));
            continue;
        };
        while !missing.is_empty() {
            let batch: Vec<NewMachine> = missing.drain(..missing.len().min(AT_ONCE)).collect();
            let calls: Vec<F> =
                batch.iter().map(|machine| create(entry.clone(), of_offering(machine, entry))).collect();
            let outcomes = join_all(calls).await;
            missing.extend(batch.into_iter().zip(&outcomes).filter(|(_, it)| it.is_err()).map(|(machine, _)| machine));
            match combine(outcomes) {
                Ok(()) => {}
                Err(sold_out @ ProviderError::SoldOut(_)) => {
                    failure = sold_out;
                    break;
                }
                Err(error) => return Err(error),
            }
        }
    }
    if missing.is_empty() { Ok(()) } else { Err(failure) }
}

/// A node that registers with its offering's labels takes its pods at once, and need not wait for a cloud controller or
/// a CSI driver to set them.
fn of_offering(machine: &NewMachine, entry: &CatalogueEntry) -> NewMachine {
    let mut labels = entry.template.labels.clone();
    // The kubelet knows these best.
    labels.retain(|key, _| key != keys::OS && key != keys::ARCH);
    labels.overlay(&machine.labels);
    let mut taints = machine.taints.clone();
    for taint in &entry.template.taints {
        if !taints.iter().any(|own| own.key == taint.key && own.effect == taint.effect) {
            taints.push(taint.clone());
        }
    }
    NewMachine { name: machine.name.clone(), labels, taints }
}

/// For `check`: the offerings that the group could buy, but for their missing price.
pub fn unpriced(catalogue: &Catalogue, group: &GroupSpec) -> Option<Finding> {
    let requirements = group.config.requirements.as_ref()?;
    let allowed = catalogue.entries().iter().filter(|entry| requirements.matches(&entry.template.labels));
    let names: Vec<&str> = allowed.filter(|entry| entry.price().is_none()).map(|entry| entry.name.as_str()).collect();
    let more = if names.len() > 1 { format!(" and {} more", names.len() - 1) } else { String::new() };
    let problem = format!("the catalogue has no price for {}{more}", names.first()?);
    Some(Finding::warning(problem, "an offering is bought only once the provider lists a price above zero for it"))
}
