//! Running totals, for whoever measures the world over time.

use ebbtide_model::{Resources, Time};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gauges {
    /// What workload pods request that are bound to a node.
    pub running: Resources,
    /// What workload pods request that are not.
    pub waiting: Resources,
    /// What would be requested if no pod ever waited or was disrupted. No policy changes this.
    pub wanted: Resources,
    /// What daemons and mirror pods request.
    pub overhead: Resources,
    /// The allocatable of Ready nodes.
    pub capacity: Resources,
    /// The part of `capacity` that belongs to no group, and so costs nothing.
    pub unpaid_capacity: Resources,
    /// Machines from their creation until they are gone, in the order in which the groups were added.
    pub machines: Vec<u32>,
    /// The hourly price of the machines that are from a catalogue.
    pub catalogue_price: f64,
}

pub trait Meter: Send {
    /// The gauges stood still from `from` to `to`. The spans follow each other without a gap.
    fn held(&mut self, from: Time, to: Time, gauges: &Gauges);
}
