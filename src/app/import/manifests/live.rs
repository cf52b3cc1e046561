//! Objects from a cluster.

use std::path::Path;

use ebbtide_adapters::kubernetes::call;
use ebbtide_model::cluster::ClusterError;
use ebbtide_model::keys;
use kube::Client;
use serde_yaml::Value;

use super::Manifest;

/// The objects at the first of these URLs that the cluster serves.
pub async fn read(client: &Client, what: &str, urls: &[&str]) -> anyhow::Result<Vec<Manifest>> {
    for url in urls {
        let request = http::Request::get(*url).body(Vec::new())?;
        match call("read", what, client.request::<Value>(request)).await {
            Err(ClusterError::NotFound(_)) => {}
            answer => return Ok(Manifest::all_in(answer?, Path::new("the cluster"), None)),
        }
    }
    Ok(Vec::new())
}

/// A Node that names its region. The import goes on without one, and then reports that the region is missing.
pub async fn node_with_region(client: &Client) -> Vec<Manifest> {
    let url = format!("/api/v1/nodes?limit=1&labelSelector={}", keys::REGION);
    read(client, "nodes", &[&url]).await.unwrap_or_default()
}
