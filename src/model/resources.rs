//! Amounts of CPU, memory and any other resource.

use std::collections::BTreeMap;
use std::ops::{AddAssign, SubAssign};

use serde::{Deserialize, Serialize, Serializer};

use super::{Name, Quantity};

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const PODS: &str = "pods";
pub const EPHEMERAL_STORAGE: &str = "ephemeral-storage";
const COMMON: [&str; 4] = [CPU, MEMORY, PODS, EPHEMERAL_STORAGE];

/// Amounts by resource name, in the scheduler's units: millicores for CPU, and whole units for the rest.
///
/// A resource that is absent is zero. Arithmetic saturates.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(from = "BTreeMap<Name, i64>")]
pub struct Resources {
    /// In the order of `COMMON`, so that most pods are compared without looking at a name.
    common: [i64; 4],
    /// Sorted by name, with no zeros.
    other: Vec<(Name, i64)>,
}

impl Resources {
    pub fn new(millicores: i64, memory: i64, pods: i64) -> Self {
        Self { common: [millicores, memory, pods, 0], other: Vec::new() }
    }

    /// Millicores.
    pub fn cpu(&self) -> i64 {
        self.common[0]
    }

    /// Bytes.
    pub fn memory(&self) -> i64 {
        self.common[1]
    }

    pub fn pods(&self) -> i64 {
        self.common[2]
    }

    pub fn get(&self, name: &str) -> i64 {
        match COMMON.iter().position(|common| *common == name) {
            Some(at) => self.common[at],
            None => self.get_other(name),
        }
    }

    fn get_other(&self, name: &str) -> i64 {
        self.other.iter().find(|(own, _)| own == name).map_or(0, |(_, amount)| *amount)
    }

    pub fn set(&mut self, name: &str, amount: i64) {
        if let Some(at) = COMMON.iter().position(|common| *common == name) {
            self.common[at] = amount;
        } else {
            self.change_other(&name.into(), |_| amount);
        }
    }

    /// Sets a resource from a quantity, in that resource's unit. A negative quantity counts as zero.
    pub fn set_quantity(&mut self, name: &str, quantity: Quantity) {
        self.set(name, if name == CPU { quantity.millis() } else { quantity.units() }.max(0));
    }

    /// Every resource that is not zero.
    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        let common = COMMON.into_iter().zip(self.common).filter(|(_, amount)| *amount != 0);
        common.chain(self.other.iter().map(|(name, amount)| (name.as_str(), *amount)))
    }

    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    /// Whether these requests fit in `room`. As in the scheduler, an unrequested resource may be overcommitted.
    #[inline]
    pub fn fits_in(&self, room: &Self) -> bool {
        self.common.iter().zip(room.common).all(|(&need, free)| need == 0 || need <= free)
            && self.other.iter().all(|(name, need)| *need <= room.get_other(name))
    }

    /// The score of a pod with these requests: 2 × cores + GB.
    pub fn score(&self) -> f64 {
        self.cpu() as f64 / 500.0 + self.memory() as f64 / 1e9
    }

    /// The number of GPUs, of any vendor.
    pub fn gpus(&self) -> i64 {
        let gpus = self.other.iter().filter(|(name, _)| name.ends_with("/gpu"));
        gpus.fold(0, |sum, (_, amount)| sum.saturating_add(*amount))
    }

    /// The dominant resource: the one of which `self` is the largest share of `total`. Returns its name and that share.
    pub fn largest_share_of<'a>(&self, total: &'a Self) -> Option<(&'a str, f64)> {
        total.iter().map(|(name, all)| (name, self.get(name) as f64 / all as f64)).max_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// The dominant resource's share of `total`, from 0 to 1.
    pub fn fullness_of(&self, total: &Self) -> f64 {
        let common = self.common.into_iter().zip(total.common);
        let amounts = common.chain(total.other.iter().map(|(name, all)| (self.get_other(name), *all)));
        amounts
            .filter(|(_, all)| *all > 0)
            .fold(0.0, |most, (own, all)| f64::max(most, own as f64 / all as f64))
            .min(1.0)
    }

    pub fn less(&self, other: &Self) -> Self {
        let mut rest = self.clone();
        rest -= other;
        rest
    }

    /// Raises each resource to at least its amount in `other`.
    pub fn raise_to(&mut self, other: &Self) {
        self.combine(other, i64::max);
    }

    /// Each amount times `factor`, rounded towards zero. A negative result counts as zero.
    pub fn scaled(&self, factor: f64) -> Self {
        self.iter().map(|(name, amount)| (name, (amount as f64 * factor).max(0.0) as i64)).collect()
    }

    pub fn times(&self, count: i64) -> Self {
        let mut product = Self::default();
        product.combine(self, |_, amount| amount.saturating_mul(count));
        product
    }

    /// Applies `operation` to each resource that `other` may hold.
    #[inline]
    fn combine(&mut self, other: &Self, operation: impl Fn(i64, i64) -> i64) {
        for (own, amount) in self.common.iter_mut().zip(other.common) {
            *own = operation(*own, amount);
        }
        for (name, amount) in &other.other {
            self.change_other(name, |own| operation(own, *amount));
        }
    }

    fn change_other(&mut self, name: &Name, change: impl FnOnce(i64) -> i64) {
        let place = self.other.binary_search_by(|(own, _)| own.cmp(name));
        match (place, change(place.map_or(0, |at| self.other[at].1))) {
            (Ok(at), 0) => drop(self.other.remove(at)),
            (Ok(at), amount) => self.other[at].1 = amount,
            (Err(_), 0) => {}
            (Err(at), amount) => self.other.insert(at, (name.clone(), amount)),
        }
    }
}

impl AddAssign<&Self> for Resources {
    #[inline]
    fn add_assign(&mut self, other: &Self) {
        self.combine(other, i64::saturating_add);
    }
}

impl SubAssign<&Self> for Resources {
    #[inline]
    fn sub_assign(&mut self, other: &Self) {
        self.combine(other, i64::saturating_sub);
    }
}

impl<N: AsRef<str>> FromIterator<(N, i64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (N, i64)>>(amounts: I) -> Self {
        let mut resources = Self::default();
        for (name, amount) in amounts {
            resources.set(name.as_ref(), amount);
        }
        resources
    }
}

impl From<BTreeMap<Name, i64>> for Resources {
    fn from(map: BTreeMap<Name, i64>) -> Self {
        map.iter().map(|(name, amount)| (name.as_str(), *amount)).collect()
    }
}

impl Serialize for Resources {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut amounts: Vec<_> = self.iter().collect();
        amounts.sort_unstable();
        serializer.collect_map(amounts)
    }
}

/// An amount as JSON and metrics give it: cores for CPU, and whole units for the rest.
pub fn natural_amount(resource: &str, amount: i64) -> f64 {
    if resource == CPU { amount as f64 / 1000.0 } else { amount as f64 }
}

/// An amount as people read it, such as `3.92` or `14.3Gi`.
pub fn display_amount(resource: &str, amount: i64) -> String {
    if resource == MEMORY || resource == EPHEMERAL_STORAGE || resource.starts_with("hugepages-") {
        for (suffix, bits) in [("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10)] {
            let scaled = amount as f64 / (1_i64 << bits) as f64;
            if scaled.abs() >= 1.0 {
                return format!("{}{suffix}", (scaled * 100.0).round() / 100.0);
            }
        }
    }
    natural_amount(resource, amount).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_that_is_not_asked_for_may_be_overdrawn() {
        let room = Resources::new(-500, 1 << 30, 5);
        assert!(Resources::new(0, 1 << 20, 1).fits_in(&room));
        assert!(!Resources::new(1, 1 << 20, 1).fits_in(&room));
    }

    #[test]
    fn adding_and_taking_away_leaves_no_trace() {
        let gpu = Resources::from_iter([("nvidia.com/gpu", 1), (CPU, 500)]);
        let mut sum = Resources::new(1, 2, 3);
        sum += &gpu;
        assert_eq!(sum.get("nvidia.com/gpu"), 1);
        sum -= &gpu;
        assert_eq!(sum, Resources::new(1, 2, 3));
    }
}
