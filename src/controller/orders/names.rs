//! Generates the names, labels and taints of machines that are ordered by name.

use ebbtide_model::provider::{GroupSpec, Launch, NewMachine, Order};
use ebbtide_model::{GroupKey, Name};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::state::OrderedMachines;
use crate::timing::Timing;

/// No vowels, so that a suffix cannot spell a word.
const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const SUFFIX: usize = 8;
const MAX_LABEL: usize = 63;
const MAX_TOKEN: usize = 50;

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

    /// Short enough that a provider can append a machine's number.
    pub fn token(&mut self) -> Name {
        let name = self.next();
        let (prefix, suffix) = name.split_at(name.len() - SUFFIX);
        format!("{}-{suffix}", prefix[..prefix.len().min(MAX_TOKEN - SUFFIX - 1)].trim_end_matches('-')).into()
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
pub(crate) fn order_for(wanted: &OrderedMachines, group: &GroupSpec) -> Order {
    let (labels, taints) = (group.node_labels.clone(), group.config.node.taints.clone().unwrap_or_default());
    match wanted.clone() {
        OrderedMachines::Target { from, to } => Order::Target { from, to },
        OrderedMachines::Names(names) => {
            let machine = |name| NewMachine { name, labels: labels.clone(), taints: taints.clone() };
            Order::Names(names.into_iter().map(machine).collect())
        }
        OrderedMachines::Launch { token, count, offerings } => {
            Order::Launch(Launch { token, count, offerings, labels, taints })
        }
    }
}

#[cfg(test)]
mod tests {
    use ebbtide_model::keys;

    use super::*;

    #[test]
    fn any_pool_and_group_give_a_dns_label() {
        let long = "x".repeat(53);
        for (pool, group) in [("batch", "m5.XLarge"), ("", ""), ("9", "é_"), (&long, "medium")] {
            let prefix = prefix(&GroupKey { pool: pool.into(), group: group.into() });
            let mut namer = Namer { prefix, rng: ChaCha8Rng::seed_from_u64(1) };
            for (name, most) in [(namer.next(), MAX_LABEL), (namer.token(), MAX_TOKEN)] {
                assert!(name.len() <= most && keys::is_dns_subdomain(&name) && !name.contains('.'), "{name}");
            }
        }
    }
}
