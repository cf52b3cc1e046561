//! Picks a host with room, and the VMIDs to try.

use std::collections::BTreeMap;

use ebbtide_model::config::provider::{ProxmoxConfig, Size};
use sha2::{Digest, Sha256};

use super::inventory::Inventory;

/// What is left on each host that can take a VM now.
pub struct Room(BTreeMap<String, Free>);

struct Free {
    memory: i64,
    cpus: f64,
    /// No VM may have more CPUs than its host, whatever the overcommit.
    host_cpus: u64,
}

impl Room {
    pub fn new(config: &ProxmoxConfig, inventory: &Inventory) -> Self {
        let usable = inventory
            .sources
            .iter()
            .filter(|(host, source)| inventory.is_online(host) && inventory.is_online(&source.host));
        let free = usable.filter_map(|(name, _)| {
            let host = inventory.hosts.get(name)?;
            let (mut promised, mut not_started, mut cpus) = (0_u64, 0_u64, 0_u64);
            for (vmid, guest) in inventory.guests.iter().filter(|(_, guest)| guest.host == *name && !guest.is_template)
            {
                if guest.is_running || config.vmid_range().contains(vmid) {
                    promised = promised.saturating_add(guest.memory);
                    not_started = not_started.saturating_add(if guest.is_running { 0 } else { guest.memory });
                    cpus = cpus.saturating_add(guest.cpus);
                }
            }
            // What is in use also tells of guests that the token may not see.
            let taken = promised.max(host.used_memory.saturating_add(not_started));
            let memory = (host.memory.saturating_sub(taken) as i64).saturating_sub(config.memory_reserve.0);
            let cpus = host.cpus as f64 * config.cpu_overcommit - cpus as f64;
            Some((name.clone(), Free { memory, cpus, host_cpus: host.cpus }))
        });
        Self(free.collect())
    }

    /// The host with the most free memory, which spreads a group over the hosts.
    pub fn take(&mut self, size: Size) -> Option<String> {
        let fits = |free: &Free| {
            size.memory.0 <= free.memory && f64::from(size.cpus) <= free.cpus && u64::from(size.cpus) <= free.host_cpus
        };
        let (host, free) =
            self.0.iter_mut().rev().filter(|(_, free)| fits(free)).max_by_key(|(_, free)| free.memory)?;
        free.memory -= size.memory.0;
        free.cpus -= f64::from(size.cpus);
        Some(host.clone())
    }
}

/// Every usable VMID, starting from one that the name decides. So a repeated clone collides with the first rather than
/// make a twin, and the VMID and address of a destroyed VM are not the very next to be used.
pub fn vmids(config: &ProxmoxConfig, name: &str) -> impl Iterator<Item = u32> + use<> {
    let (first, last) = config.vmid_range().into_inner();
    let addresses = config.network.addresses.as_ref().map(|it| it.last.to_bits().saturating_sub(it.first.to_bits()));
    let count = last.saturating_sub(first).min(addresses.unwrap_or(u32::MAX)).saturating_add(1);
    let hash = Sha256::digest(name);
    let start = first + u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]) % count;
    (start..first + count).chain(first..start)
}

#[cfg(test)]
mod tests {
    use super::super::inventory::{Guest, Host, Source};
    use super::*;

    const GIB: u64 = 1 << 30;

    fn config(more: &str) -> ProxmoxConfig {
        let base = "endpoints: [], token: {env: T}, vmids: {first: 500, last: 509}, join: {snippet: s}";
        serde_yaml::from_str(&format!("{{{base}, {more}}}")).unwrap()
    }

    /// Where small VMs go until nothing fits, on hosts of these CPUs, GiB of memory and GiB in use.
    fn placed(config: &ProxmoxConfig, hosts: &[(&str, u64, u64, u64)], guests: Vec<(u32, Guest)>) -> String {
        let mut inventory = Inventory { guests: guests.into_iter().collect(), ..Inventory::default() };
        for &(name, cpus, memory, used) in hosts {
            inventory
                .hosts
                .insert(name.into(), Host { is_online: true, cpus, memory: memory * GIB, used_memory: used * GIB });
            inventory.sources.insert(name.into(), Source { vmid: 9000, host: name.into() });
        }
        let mut room = Room::new(config, &inventory);
        std::iter::from_fn(|| room.take(serde_yaml::from_str("small").unwrap())).collect()
    }

    #[test]
    fn vms_spread_by_free_memory_and_leave_the_reserve() {
        assert_eq!(placed(&config("memory_reserve: 4Gi"), &[("a", 32, 16, 0), ("b", 32, 32, 19)], vec![]), "ababa");
    }

    #[test]
    fn overcommit_bounds_the_sum_of_cpus_and_the_host_bounds_each_vm() {
        assert_eq!(placed(&config("cpu_overcommit: 3"), &[("a", 2, 99, 0), ("b", 1, 99, 0)], vec![]), "aaa");
    }

    #[test]
    fn a_stopped_vm_takes_room_only_if_it_is_in_our_range() {
        let stopped = |vmid| vec![(vmid, Guest { host: "a".into(), memory: 4 * GIB, ..Guest::default() })];
        assert_eq!(placed(&config(""), &[("a", 32, 10, 0)], stopped(100)), "aa");
        assert_eq!(placed(&config(""), &[("a", 32, 10, 0)], stopped(500)), "a");
    }

    #[test]
    fn only_vmids_that_have_an_address_are_tried() {
        let config = config("network: {addresses: {first: 10.0.0.5, last: 10.0.0.7, prefix: 24, gateway: 10.0.0.1}}");
        let mut tried: Vec<u32> = vmids(&config, "any").collect();
        tried.sort_unstable();
        assert_eq!(tried, [500, 501, 502]);
        assert_eq!((config.address_of(502), config.address_of(503)), (Some([10, 0, 0, 7].into()), None));
    }
}
