//! Waits for a node's volumes to detach, before `nodes destroy` begins its removal.

use std::time::Duration;

use ebbtide_model::Name;
use ebbtide_model::cluster::Cluster;
use tokio::time::{Instant, sleep};

use crate::commands::{POLL, Progress};

/// Waits for the volumes that no pod uses to detach, and returns how many are still attached at the timeout. An unready
/// node unmounts nothing, so it is not waited for.
pub(super) async fn await_detached(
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
