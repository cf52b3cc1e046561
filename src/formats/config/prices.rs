//! The groups' prices, from the file that `prices.csv` names.

use ebbtide_model::config::{Config, Group};
use ebbtide_model::{Labels, keys};

use super::yaml::{KeyPath, Problem, nearest};
use crate::price_list::PriceList;

fn of_file(message: String) -> Problem {
    Problem { path: KeyPath::default().dotted("prices.csv"), message }
}

pub(super) fn read(config: &mut Config) -> Result<Option<PriceList>, Problem> {
    let list = config.prices.csv.as_deref().map(PriceList::read).transpose().map_err(of_file)?;
    config.notes.extend(list.iter().flat_map(PriceList::notes).cloned());
    Ok(list)
}

/// Gives each group that states no price the one in its row.
pub(super) fn fill(config: &mut Config, list: &PriceList) -> Result<(), Problem> {
    let file = config.prices.csv.clone().unwrap_or_default();
    let file = file.display();
    let has_rates = config.prices.has_rates();
    for (pool_index, pool) in config.pools.iter_mut().enumerate() {
        for (index, group) in pool
            .groups
            .iter_mut()
            .enumerate()
            .filter(|(_, group)| group.price.is_none() && group.requirements.is_none())
        {
            let labels = labels(group);
            let label = labels.get(keys::INSTANCE_TYPE).or_else(|| labels.get(keys::BETA_INSTANCE_TYPE));
            let wanted = group.instance_type.as_ref().or(label).unwrap_or(&group.name).clone();
            group.price = list.price_in(&wanted, labels.get(keys::REGION).map(|it| it.as_str())).map_err(of_file)?;
            let lack = match (group.price, list.lists(&wanted)) {
                (Some(_), _) => continue,
                (None, true) if has_rates => {
                    config.notes.push(format!("{file} has no price for {wanted}, so the rates under `prices` count."));
                    continue;
                }
                (None, false) if has_rates => continue,
                (None, true) => format!("price for {wanted}"),
                (None, false) => match nearest(&wanted, &list.names().collect::<Vec<_>>()) {
                    Some(near) => format!("row for {wanted} (the nearest is {near})"),
                    None => format!("row for {wanted}"),
                },
            };
            return Err(Problem {
                path: KeyPath::default().key("pools").index(pool_index).key("groups").index(index),
                message: format!("{file} has no {lack}; add one, or set `instance_type` or `price`"),
            });
        }
    }
    Ok(())
}

fn labels(group: &Group) -> Labels {
    let mut labels = group.selector().equalities();
    labels.overlay(&group.node.labels);
    labels
}
