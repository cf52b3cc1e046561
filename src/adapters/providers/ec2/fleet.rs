//! One call to `CreateFleet`: what is asked for, and what came of it.

use ebbtide_model::config::provider::Ec2Config;
use ebbtide_model::provider::{GroupSpec, Launch, ProviderError};
use ebbtide_model::{Catalogue, CatalogueEntry};
use serde_json::{Value, json};

use super::images::Image;
use super::instance_type::InstanceType;
use super::instances::{Instance, State, Tags, order_tags, tag_specifications};
use super::setup::Subnet;
use super::shortages::{Shortage, Shortages, is_lack_of_capacity};
use super::stock::Stock;
use super::template::{Template, digest};
use crate::providers::shared::aws::Session;
use crate::providers::shared::aws::xml::Xml;
use crate::providers::shared::now;

/// More would add little to the chance of finding spot capacity.
const MOST_TYPES: usize = 60;

/// An offering that the fleet may launch.
#[derive(Clone, Copy)]
pub struct Choice<'a> {
    pub kind: &'a InstanceType,
    pub subnet: &'a Subnet,
    pub image: &'a Image,
}

pub struct Fleet<'a> {
    pub planned: Choice<'a>,
    /// The planned one first.
    choices: Vec<Choice<'a>>,
    pub is_spot: bool,
    count: u32,
    token: String,
    pub tags: Tags,
}

impl<'a> Fleet<'a> {
    /// An offering that is short now is still asked for, since a repeat must be the same request.
    pub fn plan(
        config: &Ec2Config,
        stock: &'a Stock,
        catalogue: &Catalogue,
        shortages: &Shortages,
        group: &GroupSpec,
        launch: &Launch,
    ) -> Result<Self, ProviderError> {
        let (types, subnets, images) = (stock.types.get()?, stock.subnets.get()?, stock.images.get()?);
        let choice = |entry: &CatalogueEntry| {
            let kind = types.get(entry.instance_type()).filter(|_| entry.price().is_some())?;
            Some(Choice { kind, subnet: shortages.roomiest(subnets, entry.zone()?)?, image: images.of(kind)? })
        };
        let name = launch.offerings.first().map_or("an order with no offering", |name| name.as_str());
        let first = catalogue.entry(name).and_then(|entry| Some((choice(entry)?, entry.is_spot())));
        let unsold = || ProviderError::SoldOut(format!("{name} is not on sale, or has no price"));
        let (planned, is_spot) = first.ok_or_else(unsold)?;
        let entries = launch.offerings.iter().filter_map(|name| catalogue.entry(name));
        let mut choices = Vec::<Choice<'a>>::new();
        for it in entries.filter(|entry| entry.is_spot() == is_spot).filter_map(choice).take(MOST_TYPES) {
            // EC2 refuses a fleet that names a type twice in one zone.
            if it.subnet.id == planned.subnet.id && choices.iter().all(|known| known.kind.name != it.kind.name) {
                choices.push(it);
            }
        }
        // Client tokens are shared by the whole account, and may have 64 characters.
        let token = format!("{}-{}", launch.token, digest(&format!("{}/{}", config.cluster, config.owner), 6));
        let tags = order_tags(config, group, &launch.token);
        Ok(Self { planned, choices, is_spot, count: launch.count, token, tags })
    }

    pub fn request(&self, config: &Ec2Config, template: &Template) -> Value {
        let overrides = self.choices.iter().enumerate().map(|(rank, choice)| {
            json!({
                "InstanceType": choice.kind.name,
                "SubnetId": choice.subnet.id,
                "ImageId": template.creation.is_some().then_some(&choice.image.id),
                "Priority": (!self.is_spot).then_some(rank),
            })
        });
        let overrides = Vec::from_iter(overrides);
        let reservations = json!({"UsageStrategy": "use-capacity-reservations-first"});
        let on_demand = json!({"AllocationStrategy": "prioritized", "CapacityReservationOptions": reservations});
        let spot = json!({"AllocationStrategy": "price-capacity-optimized"});
        json!({
            "Type": "instant",
            "ClientToken": self.token,
            "TargetCapacitySpecification": {
                "TotalTargetCapacity": self.count,
                "DefaultTargetCapacityType": if self.is_spot { "spot" } else { "on-demand" },
            },
            "LaunchTemplateConfigs": [{"LaunchTemplateSpecification": template.specification(), "Overrides": overrides}],
            "OnDemandOptions": (!self.is_spot).then_some(on_demand),
            "SpotOptions": self.is_spot.then_some(spot),
            "TagSpecification": tag_specifications(config, &self.tags, &["fleet", "instance", "volume"]),
        })
    }

    fn choice_of(&self, kind: &str) -> Choice<'a> {
        self.choices.iter().copied().find(|choice| choice.kind.name == kind).unwrap_or(self.planned)
    }

    pub fn instances(&self, answer: &Xml) -> Vec<Instance> {
        let mut instances = Vec::new();
        for batch in answer.items("fleetInstanceSet") {
            let Choice { kind, subnet, image } = self.choice_of(batch.text("instanceType"));
            instances.extend(batch.items("instanceIds").iter().map(|id| Instance {
                id: id.text("").into(),
                state: State::Pending,
                kind: kind.name.clone(),
                zone: subnet.zone.clone(),
                is_spot: self.is_spot,
                image: image.id.clone(),
                launched: Some(now()),
                reservation: "".into(),
                tags: self.tags.clone(),
            }));
        }
        instances
    }

    /// `kind` is empty if the error is not of one type.
    pub fn shortage(&self, code: &str, kind: &str) -> Option<Shortage> {
        let choice = self.choice_of(kind);
        Shortage::of(code, choice.kind, self.is_spot, choice.subnet)
    }

    pub fn shortages(&self, answer: &Xml) -> Vec<Shortage> {
        let shortage = |error: &Xml| {
            self.shortage(error.text("errorCode"), error.text("launchTemplateAndOverrides/overrides/instanceType"))
        };
        answer.items("errorSet").iter().filter_map(shortage).collect()
    }

    /// An answer with too few instances is final for its token, so it is never worth a repeat.
    pub fn outcome(&self, answer: &Xml, made: usize, session: &Session) -> Result<(), ProviderError> {
        if made >= self.count as usize {
            return Ok(());
        }
        let call = format!("CreateFleet made {made} of {} instances, and", self.count);
        let errors = answer.items("errorSet");
        let lack = errors.iter().find(|error| is_lack_of_capacity(error.text("errorCode")));
        let Some(error) = lack.or(errors.first()) else {
            return Err(ProviderError::SoldOut(format!("{call} gave no reason")));
        };
        let text = session.refusal(&call, error.text("errorCode"), error.text("errorMessage"), false).to_string();
        Err(if lack.is_some() { ProviderError::SoldOut(text) } else { ProviderError::Refused(text) })
    }
}
