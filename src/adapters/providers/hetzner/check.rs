//! What `ebbtide check` finds out about a Hetzner project.

use ebbtide_model::provider::{Finding, GroupSpec};
use reqwest::Method;
use serde_json::json;

use super::Hetzner;
use super::wire::Resource;
use crate::providers::shared::launches::unpriced;
use crate::providers::shared::user_data::sample;

impl Hetzner {
    pub(super) async fn inspect(&self, group: &GroupSpec) -> Vec<Finding> {
        let mut findings = Vec::new();
        if let Err(error) = self.user_data(group, &sample()).await {
            findings.push(Finding::failure(error.to_string(), "correct what the provider's `join` names"));
        }
        // A failure to read the market fails the listing too, and is reported as that.
        let Ok(market) = self.market().await else { return findings };
        findings.extend(unpriced(&market.catalogue, group));
        if !market.catalogue.entries().iter().any(|entry| entry.is_available) {
            let fix = "see that `image` fits a server type's disk, and that `network` reaches a location with stock";
            findings.push(Finding::warning("no server type can be bought at the moment", fix));
        }
        findings.extend(self.try_writing().await);
        for name in &self.config.ssh_keys {
            if let Err(error) = self.client.named::<Resource>("ssh_keys", name, "ssh_keys").await {
                findings.push(Finding::failure(error.to_string(), "name a key that `hcloud ssh-key list` shows"));
            }
        }
        if self.config.ssh_keys.is_empty() {
            let problem = "with no SSH key, Hetzner makes a root password for each server and sends it by mail";
            findings.push(Finding::warning(problem, "name a key of the project in `ssh_keys`"));
        }
        findings
    }

    /// The API has no dry run. An order with no name, type or image can buy nothing, and only a token that may write
    /// gets as far as being told so. The same permission covers deleting.
    async fn try_writing(&self) -> Option<Finding> {
        let failure = self.client.call(Method::POST, "servers", &[], Some(&json!({}))).await.err()?;
        let finding = Finding::failure(failure.error.to_string(), "give the provider a `token` that may write");
        (failure.code != "invalid_input").then_some(finding)
    }
}
