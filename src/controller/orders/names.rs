//! Generates the names, labels and taints of machines that are ordered by name.

use ebbtide_model::config::{Group, Pool};
use ebbtide_model::provider::{NewMachine, Order};
use ebbtide_model::{GroupKey, Name, keys};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::state::OrderedMachines;
use crate::timing::Timing;

/// No vowels, so that a suffix cannot spell a word.
const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const SUFFIX: usize = 8;
const MAX_LABEL: usize = 63;

pub(crate) struct Namer {
    prefix: String,
    rng: ChaCha8Rng,
}

impl Namer {
    /// The time and the stored state's serial keep a restart with the same seed from repeating names.
    pub fn new(group: &GroupKey, serial: u64, timing: &mut Timing) -> Self {
        Self::seeded(group, timing.rng.random::<u64>() ^ timing.now.millis().unsigned_abs() ^ serial.rotate_left(44))
    }

    pub fn seeded(group: &GroupKey, seed: u64) -> Self {
        Self { prefix: prefix(group), rng: ChaCha8Rng::seed_from_u64(seed) }
    }

    pub fn next(&mut self) -> Name {
        let suffix = (0..SUFFIX).map(|_| char::from(ALPHABET[self.rng.random_range(0..ALPHABET.len())]));
        self.prefix.chars().chain(suffix).collect::<String>().into()
    }
}

fn prefix(group: &GroupKey) -> String {
    let lower = group.to_string().to_ascii_lowercase();
    let words: Vec<_> = lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut prefix = words.join("-");
    // Some providers require a name to start with a letter.
    if !prefix.starts_with(|c: char| c.is_ascii_alphabetic()) {
        prefix.insert(0, 'n');
    }
    prefix.truncate(MAX_LABEL - SUFFIX - 1);
    format!("{}-", prefix.trim_end_matches('-'))
}

/// The order as the provider is sent it.
pub(crate) fn order_for(wanted: &OrderedMachines, pool: &Pool, group: &Group) -> Order {
    match wanted {
        OrderedMachines::Target { from, to } => Order::Target { from: *from, to: *to },
        OrderedMachines::Names(names) => Order::Names(new_machines(pool, group, names)),
    }
}

fn new_machines(pool: &Pool, group: &Group, names: &[Name]) -> Vec<NewMachine> {
    let mut labels = group.node.labels.clone();
    labels.overlay(&pool.identity_labels(group));
    if !labels.contains(keys::WORKER_TYPE) {
        labels.insert(keys::WORKER_TYPE, keys::BURST);
    }
    let taints = group.node.taints.clone().unwrap_or_default();
    names.iter().map(|name| NewMachine { name: name.clone(), labels: labels.clone(), taints: taints.clone() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_pool_and_group_give_a_dns_label() {
        let long = "x".repeat(53);
        for (pool, group) in [("batch", "m5.XLarge"), ("", ""), ("9", "é_"), (&long, "medium")] {
            let prefix = prefix(&GroupKey { pool: pool.into(), group: group.into() });
            let name = Namer { prefix, rng: ChaCha8Rng::seed_from_u64(1) }.next();
            assert!(name.len() <= MAX_LABEL && keys::is_dns_subdomain(&name) && !name.contains('.'), "{name}");
        }
    }
}
