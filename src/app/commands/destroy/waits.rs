//! The waits of `nodes destroy`: for volumes to detach before the machine is removed, and for the machine to go before
//! its Node is deleted.

use std::time::Duration;

use anyhow::bail;
use ebbtide_model::Name;
use ebbtide_model::cluster::Cluster;
use tokio::time::{Instant, sleep};

use crate::commands::session::Supply;
use crate::commands::{POLL, Progress, span};

/// Waits for the volumes that no pod uses to detach, and returns how many are still attached at the timeout. An unready
/// node unmounts nothing, so it is not waited for.
pub(super) async fn for_volumes(
    cluster: &dyn Cluster,
    name: &Name,
    timeout: Duration,
    progress: Progress<'_>,
) -> anyhow::Result<usize> {
    let began = Instant::now();
    loop {
        let (node, pods) = futures::try_join!(cluster.read_node(name), cluster.read_pods_on(name))?;
        let (state, running) =
            (cluster.view().map(|view| view.state).unwrap_or_default(), pods.iter().filter(|pod| pod.occupies()));
        let attached = node.filter(|node| node.ready).map_or(0, |node| state.volumes_not_used_by(&node, running));
        if attached == 0 || began.elapsed() >= timeout {
            return Ok(attached);
        }
        progress(&format!("waiting for the volumes of {name} to detach"));
        sleep(POLL).await;
    }
}

/// Waits until the provider no longer lists the machine. Until then the provider may still need the Node, as Cluster
/// API does to wait for volumes.
pub(super) async fn until_unlisted(
    supply: &Supply<'_>,
    machine: &Name,
    timeout: Duration,
    progress: Progress<'_>,
) -> anyhow::Result<()> {
    let began = Instant::now();
    loop {
        let state = match supply.provider.list(&supply.spec).await {
            Ok(listing) if listing.machines.iter().all(|listed| listed.id != *machine) => return Ok(()),
            Ok(_) => "its provider is still deleting it".to_owned(),
            Err(error) => error.to_string(),
        };
        if began.elapsed() >= timeout {
            bail!(
                "the machine {machine} is not gone after {}, so its Node stays: {state}. Repeat this to finish, as a \
                 daemon would",
                span(timeout)
            );
        }
        progress(&format!("waiting for the machine {machine} to go"));
        sleep(POLL).await;
    }
}
