//! Failures of a launch that rule out more than the offerings that it asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Duration;

use ebbtide_model::Name;
use tokio::time::Instant;

use super::instance_type::InstanceType;
use super::setup::Subnet;
use crate::providers::shared::lock;

const LIFETIME: Duration = Duration::from_secs(180);
const NO_SPOT_ROLE: &str = "AuthFailure.ServiceLinkedRoleCreationNotPermitted";

/// Whether another offering might be had where a launch failed with this code.
pub fn is_lack_of_capacity(code: &str) -> bool {
    const CODES: [&str; 9] = [
        "InstanceLimitExceeded",
        "MaxFleetCountExceeded",
        "MaxSpotInstanceCountExceeded",
        "ReservationCapacityExceeded",
        "SpotMaxPriceTooLow",
        "UnfulfillableCapacity",
        "Unsupported",
        "VcpuLimitExceeded",
        NO_SPOT_ROLE,
    ];
    CODES.contains(&code) || code.starts_with("Insufficient")
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shortage {
    /// The quota has no room for this many more vCPUs. A smaller type may still fit.
    Quota {
        class: String,
        is_spot: bool,
        cpus: i64,
    },
    Addresses {
        subnet: Name,
    },
    /// The account lacks the role that EC2 needs to launch spot instances.
    Spot,
}

impl Shortage {
    pub fn of(code: &str, kind: &InstanceType, is_spot: bool, subnet: &Subnet) -> Option<Self> {
        match code {
            "VcpuLimitExceeded" | "MaxSpotInstanceCountExceeded" | "InstanceLimitExceeded" => {
                Some(Self::Quota { class: kind.quota_class().into(), is_spot, cpus: kind.cpus })
            }
            "InsufficientFreeAddressesInSubnet" => Some(Self::Addresses { subnet: subnet.id.clone() }),
            NO_SPOT_ROLE => Some(Self::Spot),
            _ => None,
        }
    }
}

/// Those in force at one moment.
#[derive(PartialEq)]
pub struct Shortages(BTreeSet<Shortage>);

impl Shortages {
    pub fn rule_out(&self, kind: &InstanceType, spot: bool) -> bool {
        self.0.iter().any(|shortage| match shortage {
            Shortage::Quota { class, is_spot, cpus } => {
                *is_spot == spot && kind.cpus >= *cpus && kind.quota_class() == class
            }
            Shortage::Spot => spot,
            Shortage::Addresses { .. } => false,
        })
    }

    pub fn has_room(&self, subnet: &Subnet) -> bool {
        subnet.free_addresses != Some(0) && !self.0.contains(&Shortage::Addresses { subnet: subnet.id.clone() })
    }

    /// A fleet takes one subnet for each zone.
    pub fn roomiest<'a>(&self, subnets: &'a BTreeSet<Subnet>, zone: &str) -> Option<&'a Subnet> {
        subnets.iter().filter(|it| it.zone == zone).max_by_key(|it| (self.has_room(it), it.free_addresses))
    }
}

#[derive(Default)]
pub struct ShortageLog(Mutex<BTreeMap<Shortage, Instant>>);

impl ShortageLog {
    pub fn note(&self, shortage: Shortage) {
        lock(&self.0).insert(shortage, Instant::now());
    }

    pub fn current(&self) -> Shortages {
        let mut noted = lock(&self.0);
        noted.retain(|_, at| at.elapsed() < LIFETIME);
        Shortages(noted.keys().cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_full_subnet_gives_way_to_another_of_its_zone_for_a_while() {
        let subnet = |id: &str, free| Subnet {
            id: id.into(),
            zone: "a".into(),
            zone_id: "az1".into(),
            free_addresses: Some(free),
        };
        let (subnets, log) = (BTreeSet::from([subnet("large", 900), subnet("small", 9)]), ShortageLog::default());
        let chosen = || log.current().roomiest(&subnets, "a").unwrap().id.clone();
        log.note(Shortage::Addresses { subnet: "large".into() });
        assert_eq!(chosen(), "small");
        tokio::time::advance(LIFETIME).await;
        assert_eq!(chosen(), "large");
    }
}
