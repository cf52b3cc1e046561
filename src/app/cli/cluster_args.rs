//! The flags of every command that talks to a cluster.

use std::path::PathBuf;

use ebbtide_adapters::kubernetes::Connection;
use ebbtide_model::UsageError;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct ClusterArgs {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

impl ClusterArgs {
    /// Sends nothing, so it succeeds while the API server is down.
    pub async fn open(&self) -> Result<Connection, UsageError> {
        let opened = Connection::open(self.kubeconfig.as_deref(), self.context.as_deref()).await;
        opened.map_err(|error| UsageError(error.to_string()))
    }

    /// A client of an API server that has just answered.
    pub async fn connect(&self) -> anyhow::Result<kube::Client> {
        let connection = self.open().await?;
        connection.probe().await?;
        Ok(connection.client)
    }
}
