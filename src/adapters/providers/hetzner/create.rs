//! Orders servers. A name is unique in a project, so a repeated order makes no second server.

use ebbtide_model::provider::{GroupSpec, Launch, NewMachine, ProviderError};
use ebbtide_model::{CatalogueEntry, keys};
use reqwest::Method;
use serde_json::{Value, json};

use super::images::{self, Images};
use super::market::Market;
use super::wire::Created;
use super::{Hetzner, servers};
use crate::providers::shared::join::Join;
use crate::providers::shared::launches;

const LARGEST_USER_DATA: usize = 32 << 10;

impl Hetzner {
    pub(super) async fn launch(&self, group: &GroupSpec, launch: &Launch) -> Result<(), ProviderError> {
        // A project at its limit would refuse the repeat of an order that has been filled.
        let made = self.servers(group).await?;
        let missing: Vec<_> = launch.machines().filter(|new| !made.iter().any(|it| it.name == new.name)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let market = self.market().await?;
        // A server of an image that has just been superseded would soon be replaced again.
        let images = images::find(&self.client, &self.config.image).await?;
        let create = |entry, machine| self.create(group, &market, &images, entry, machine);
        launches::fill(launch, &market.catalogue, missing, create).await
    }

    async fn create(
        &self,
        group: &GroupSpec,
        market: &Market,
        images: &Images,
        entry: CatalogueEntry,
        machine: NewMachine,
    ) -> Result<(), ProviderError> {
        let (config, node_labels) = (&self.config, &entry.template.labels);
        let Some(image) = images.get(if node_labels.has(keys::ARCH, "arm64") { "arm" } else { "x86" }) else {
            return Err(ProviderError::SoldOut(format!("`image` has none for the architecture of {}", entry.name)));
        };
        let mut labels = config.server_labels.clone();
        labels.extend(self.owner(group).labels(&machine.name, image.id));
        let firewalls: Vec<Value> = market.firewalls.iter().map(|id| json!({"firewall": id})).collect();
        let user_data = self.user_data(group, &machine).await?;
        let body = json!({
            "name": machine.name,
            "server_type": entry.instance_type(),
            "location": node_labels.get(keys::REGION),
            "image": image.id.to_string(),
            "labels": labels,
            "networks": market.network.as_slice(),
            "firewalls": firewalls,
            "ssh_keys": config.ssh_keys,
            "public_net": {"enable_ipv4": config.public_ipv4, "enable_ipv6": config.public_ipv6},
            "user_data": user_data,
        });
        match self.client.call(Method::POST, "servers", &[], Some(&body)).await {
            Ok(answer) => {
                let Created { server, action } = self.client.decode("servers", &answer).await?;
                self.creations.add(group, action.id, servers::machine(&server, market));
                Ok(())
            }
            // An earlier call whose reply was lost may have got through only now.
            Err(failure) if failure.code == "uniqueness_error" => match self.find(group, &machine.name).await? {
                Some(_) => Ok(()),
                None => Err(ProviderError::Unavailable(failure.error.to_string())),
            },
            Err(failure) => Err(failure.error),
        }
    }

    pub(super) async fn user_data(&self, group: &GroupSpec, machine: &NewMachine) -> Result<String, ProviderError> {
        let join = Join { talos: self.config.join.talos.as_ref(), cloud_init: self.config.join.cloud_init.as_ref() };
        let user_data = join.user_data(&self.client.secrets, group, machine).await?.unwrap_or_default();
        if user_data.len() > LARGEST_USER_DATA {
            let size = user_data.len();
            return Err(ProviderError::Refused(format!("the user data has {size} bytes, and Hetzner takes 32 KiB")));
        }
        Ok(user_data)
    }
}
