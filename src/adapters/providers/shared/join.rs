//! The user data that makes a new machine join the cluster, for providers that offer both Talos and cloud-init.

use ebbtide_model::config::provider::SecretRef;
use ebbtide_model::provider::{GroupSpec, NewMachine, ProviderError};

use super::secrets::Secrets;
use super::{talos, user_data};

pub struct Join<'a> {
    pub talos: Option<&'a SecretRef>,
    pub cloud_init: Option<&'a SecretRef>,
}

impl Join<'_> {
    /// `None` if neither way is set.
    pub async fn user_data(
        self,
        secrets: &Secrets,
        group: &GroupSpec,
        machine: &NewMachine,
    ) -> Result<Option<String>, ProviderError> {
        if let Some(worker) = secrets.read_optional(self.talos).await? {
            return talos::patch(worker.text(), machine).map(Some);
        }
        let template = secrets.read_optional(self.cloud_init).await?;
        template.map(|template| user_data::render(template.text(), group, machine)).transpose()
    }
}
