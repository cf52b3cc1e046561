//! Zone outages. The machines run on and their provider lists them, but none of them reaches the API server.

use std::collections::BTreeMap;

use ebbtide_model::Name;

use super::State;

#[derive(Default)]
pub struct SilentZones(BTreeMap<Name, Silence>);

#[derive(Default)]
struct Silence {
    /// Outages of one zone may overlap, and the zone is back when the last has ended.
    outages: u32,
    /// The nodes that were alive when it began. One that had died before does not come back with the zone.
    nodes: Vec<Name>,
    /// The machines that have booted meanwhile, by their place in `Truth::machines`.
    joining: Vec<usize>,
}

impl SilentZones {
    /// Says whether the zone is silent. If it is, the machine joins when the zone is back.
    pub fn hold_back(&mut self, zone: &Name, machine: usize) -> bool {
        self.0.get_mut(zone).map(|silence| silence.joining.push(machine)).is_some()
    }
}

impl State {
    /// Cuts off every node of the zone, permanent ones included.
    pub fn silence_zone(&mut self, zone: &Name) {
        let in_zone = self.cluster.nodes.values().filter(|node| node.zone() == Some(zone));
        let nodes: Vec<Name> = in_zone.map(|node| node.name.clone()).filter(|name| self.is_alive(name)).collect();
        nodes.iter().for_each(|node| self.kill_node(node));
        let silence = self.silent_zones.0.entry(zone.clone()).or_default();
        silence.outages += 1;
        silence.nodes.extend(nodes);
    }

    /// The nodes that still exist come back, with their disks and with the pods that were not deleted meanwhile.
    pub fn restore_zone(&mut self, zone: &Name) {
        let Some(mut silence) = self.silent_zones.0.remove(zone) else { return };
        silence.outages -= 1;
        if silence.outages > 0 {
            self.silent_zones.0.insert(zone.clone(), silence);
            return;
        }
        silence.nodes.iter().for_each(|node| self.revive_node(node));
        silence.joining.into_iter().for_each(|machine| self.join(machine));
    }
}
