//! An Auto Scaling group, counted in machines. AWS counts in units, of which an instance has its weight.

use aws_sdk_autoscaling::types::{AutoScalingGroup, Instance, LaunchTemplateOverrides};
use ebbtide_model::provider::ProviderError;
use ebbtide_model::{Machine, MachineState, Unsettled};

pub struct Fleet {
    pub group: AutoScalingGroup,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Starting,
    Running,
    /// Someone protected this one instance from scale-in. It counts towards the desired capacity, but is not ours.
    Pinned,
    Terminating,
    /// On standby, in the warm pool or being detached. It does not count, and is not ours.
    Aside,
}

/// What becomes of the desired capacity when an instance is terminated.
#[derive(Debug, PartialEq)]
pub enum Termination {
    Lowering,
    /// The instances overshoot the desired capacity. At these units, which launch nothing, it can be lowered.
    RaisingFirst(u32),
    /// The rest would be below `MinSize`, so the desired capacity stays and AWS launches another instance.
    Replacing,
}

impl Fleet {
    pub fn new(group: AutoScalingGroup) -> Result<Self, ProviderError> {
        let fleet = Self { group };
        let name = fleet.name();
        match (fleet.group.desired_capacity(), fleet.group.desired_capacity_type().unwrap_or("units")) {
            (Some(_), "units") => Ok(fleet),
            (Some(_), unit) => {
                Err(ProviderError::Refused(format!("{name} counts in {unit}; set its DesiredCapacityType to units")))
            }
            (None, _) => Err(ProviderError::Unavailable(format!("AWS gave no desired capacity for {name}"))),
        }
    }

    pub fn name(&self) -> &str {
        self.group.auto_scaling_group_name().unwrap_or_default()
    }

    pub fn standing(&self, instance: &Instance) -> Standing {
        let state = instance.lifecycle_state().map_or("", |state| state.as_str());
        // Protection for every new instance only keeps AWS from choosing victims, and is meant for autoscalers like us.
        let is_pinned = instance.protected_from_scale_in() == Some(true)
            && self.group.new_instances_protected_from_scale_in() != Some(true);
        match state {
            _ if state.starts_with("Terminat") => Standing::Terminating,
            _ if state.starts_with("Warmed") || state.starts_with("Detach") || state.ends_with("Standby") => {
                Standing::Aside
            }
            _ if is_pinned => Standing::Pinned,
            "InService" => Standing::Running,
            _ => Standing::Starting,
        }
    }

    pub fn instance(&self, id: &str) -> Option<&Instance> {
        self.group.instances().iter().find(|instance| instance.instance_id() == Some(id))
    }

    pub fn machines(&self) -> impl Iterator<Item = Machine> {
        self.group.instances().iter().filter_map(|instance| {
            let state = match self.standing(instance) {
                Standing::Starting => MachineState::Starting,
                Standing::Running => MachineState::Running,
                Standing::Terminating => MachineState::Deleting,
                Standing::Pinned | Standing::Aside => return None,
            };
            let id = instance.instance_id()?;
            let provider_id = instance.availability_zone().map(|zone| format!("aws:///{zone}/{id}").into());
            let weight = instance.weighted_capacity().and_then(|text| text.parse().ok());
            Some(Machine { id: id.into(), state, provider_id, weight, ..Machine::default() })
        })
    }

    pub fn overrides(&self) -> &[LaunchTemplateOverrides] {
        let template = self.group.mixed_instances_policy().and_then(|policy| policy.launch_template());
        template.map_or(&[], |template| template.overrides())
    }

    fn weights(&self, standings: &[Standing]) -> Vec<i64> {
        let instances = self.group.instances().iter().filter(|instance| standings.contains(&self.standing(instance)));
        instances.map(|instance| weight(instance.weighted_capacity())).collect()
    }

    pub fn live(&self) -> u32 {
        self.weights(&[Standing::Starting, Standing::Running]).len() as u32
    }

    fn filled(&self) -> i64 {
        self.weights(&[Standing::Starting, Standing::Running, Standing::Pinned]).iter().sum()
    }

    /// A missing machine is taken to be of the smallest type, and one too many of the largest.
    fn step(&self, is_growth: bool) -> i64 {
        let weights = self.overrides().iter().map(|it| weight(it.weighted_capacity()));
        if is_growth { weights.min() } else { weights.max() }.unwrap_or(1)
    }

    /// Of one more machine, if the group has weights.
    pub fn weight_of_new(&self) -> Option<u16> {
        let has_weights = self.overrides().iter().any(|it| it.weighted_capacity().is_some());
        self.step(true).try_into().ok().filter(|_| has_weights)
    }

    /// Of the heaviest type, if the types differ in weight.
    pub fn max_weight_of_new(&self) -> Option<u16> {
        self.step(false).try_into().ok().filter(|_| self.step(false) > self.step(true))
    }

    /// AWS lowers the desired capacity by the instance's weight, and refuses to go below `MinSize`.
    pub fn termination(&self, instance: &Instance) -> Termination {
        let units = |value: Option<i32>| i64::from(value.unwrap_or(0));
        let needed = units(self.group.min_size()) + weight(instance.weighted_capacity());
        if units(self.group.desired_capacity()) >= needed {
            Termination::Lowering
        } else if self.filled() < needed {
            Termination::Replacing
        } else {
            Termination::RaisingFirst(needed.try_into().unwrap_or(0))
        }
    }

    pub fn tag(&self, key: &str) -> Option<&str> {
        self.group.tags().iter().find(|tag| tag.key() == Some(key))?.value()
    }

    /// How many machines of ours it takes to reach these units.
    fn machines_for(&self, units: Option<i32>, round_up: bool) -> u32 {
        let missing = i64::from(units.unwrap_or(0)) - self.filled();
        let step = self.step(missing > 0);
        let more = (missing + if round_up { step - 1 } else { 0 }).div_euclid(step);
        (i64::from(self.live()) + more).try_into().unwrap_or(0)
    }

    pub fn target(&self) -> u32 {
        self.machines_for(self.group.desired_capacity(), true)
    }

    pub fn min(&self) -> u32 {
        self.machines_for(self.group.min_size(), true)
    }

    pub fn max(&self) -> u32 {
        self.machines_for(self.group.max_size(), false)
    }

    /// The desired capacity at which the target is this many machines.
    pub fn units_for(&self, target: u32) -> u32 {
        let more = i64::from(target) - i64::from(self.live());
        (self.filled() + more * self.step(more > 0)).try_into().unwrap_or(0)
    }

    pub fn is_suspended(&self, process: &str) -> bool {
        self.group.suspended_processes().iter().any(|it| it.process_name() == Some(process))
    }

    pub fn unsettled(&self) -> Option<Unsettled> {
        let detail = match self.group.status() {
            Some(status) if status.starts_with("Delet") => format!("{} is being deleted", self.name()),
            _ if self.is_suspended("Launch") => format!("the Launch process of {} is suspended", self.name()),
            _ => return None,
        };
        Some(Unsettled { detail, stops_growth: true })
    }
}

fn weight(text: Option<&str>) -> i64 {
    text.and_then(|text| text.parse::<u16>().ok()).map_or(1, i64::from).max(1)
}

#[cfg(test)]
mod tests {
    use aws_sdk_autoscaling::types::{LaunchTemplate, MixedInstancesPolicy};

    use super::*;

    /// Of types that weigh 2 and 4, between 2 and 13 units.
    fn fleet(desired: i32, instances: &[(&str, &str, bool)]) -> Fleet {
        let overrides = ["2", "4"].map(|weight| LaunchTemplateOverrides::builder().weighted_capacity(weight).build());
        let template = LaunchTemplate::builder().set_overrides(Some(overrides.into())).build();
        let mut group = AutoScalingGroup::builder().desired_capacity(desired).min_size(2).max_size(13);
        for &(state, weight, is_protected) in instances {
            let instance = Instance::builder().instance_id("i").lifecycle_state(state.into()).weighted_capacity(weight);
            group = group.instances(instance.protected_from_scale_in(is_protected).build());
        }
        Fleet::new(
            group.mixed_instances_policy(MixedInstancesPolicy::builder().launch_template(template).build()).build(),
        )
        .unwrap()
    }

    #[test]
    fn a_new_machine_costs_the_smallest_weight() {
        let fleet = fleet(7, &[("InService", "4", false), ("Terminating:Wait", "4", false), ("Standby", "2", false)]);
        assert_eq!((fleet.live(), fleet.target(), fleet.min(), fleet.max()), (1, 3, 1, 5));
        assert_eq!((fleet.units_for(1), fleet.units_for(4)), (4, 10));
    }

    #[test]
    fn each_machine_has_its_own_weight() {
        let fleet = fleet(6, &[("InService", "4", false), ("Pending", "2", false)]);
        assert_eq!(Vec::from_iter(fleet.machines().map(|machine| machine.weight)), [Some(4), Some(2)]);
    }

    #[test]
    fn every_target_reads_back_as_it_was_written() {
        let instances = [("InService", "4", false), ("Pending:Wait", "2", false), ("InService", "4", true)];
        for target in 0..6 {
            assert_eq!(fleet(fleet(9, &instances).units_for(target) as i32, &instances).target(), target);
        }
    }

    #[test]
    fn an_instance_that_overshoots_the_desired_capacity_is_not_one_too_many() {
        assert_eq!(fleet(2, &[("InService", "4", false)]).target(), 1);
    }

    #[test]
    fn no_termination_takes_the_desired_capacity_below_the_minimum() {
        let instances = [("InService", "4", false), ("InService", "2", false)];
        let of_first = |desired, count| {
            let fleet = fleet(desired, &instances[..count]);
            fleet.termination(&fleet.group.instances()[0])
        };
        assert_eq!(
            [of_first(6, 2), of_first(5, 2), of_first(4, 1), of_first(2, 1)],
            [Termination::Lowering, Termination::RaisingFirst(6), Termination::Replacing, Termination::Replacing]
        );
    }

    #[test]
    fn protection_pins_an_instance_unless_every_new_one_has_it() {
        let mut fleet = fleet(2, &[("InService", "2", true)]);
        assert_eq!((fleet.machines().count(), fleet.target()), (0, 0));
        fleet.group.new_instances_protected_from_scale_in = Some(true);
        assert_eq!((fleet.machines().count(), fleet.target()), (1, 1));
    }
}
