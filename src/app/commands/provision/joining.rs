//! Waits for ordered machines to become Ready nodes, and marks the nodes as reserved unless a daemon does so first.

use std::time::Duration;

use anyhow::{Context, bail};
use ebbtide_controller::manual::Supply;
use ebbtide_controller::state::{RESERVATION, StateClient};
use ebbtide_model::cluster::Cluster;
use ebbtide_model::snapshot::NodeIndex;
use ebbtide_model::{GroupKey, MachineState, Name, keys};
use tokio::time::{Instant, sleep};

use super::Provisioned;
use crate::commands::session::Live;
use crate::commands::{POLL, Progress, now, span};

/// How long the watch cache may take to show the marks that a daemon has made.
const VIEW_LAG: Duration = Duration::from_secs(30);

struct Sighting {
    marked: usize,
    ready: Vec<Name>,
    /// The reservation is still stored, so more of its machines may yet become marked nodes.
    is_open: bool,
    failure: Option<String>,
}

pub(super) async fn wait(
    live: &Live,
    order: &Provisioned,
    timeout: Option<Duration>,
    progress: Progress<'_>,
) -> anyhow::Result<Vec<Name>> {
    let supply = live.supply(&GroupKey { pool: order.pool.clone(), group: order.group.clone() })?;
    let (timeout, count) = (timeout.unwrap_or(supply.pool.startup_timeout), order.count as usize);
    let (began, mut hoped) = (Instant::now(), Instant::now());
    let stands = "The rest of the order stands, and `ebbtide nodes list` shows it";
    loop {
        let state = match look(live, &supply, &order.reservation).await {
            Ok(Sighting { ready, .. }) if ready.len() >= count => return Ok(ready),
            Ok(Sighting { failure: Some(failure), .. }) => bail!("{failure}. {stands}"),
            Ok(Sighting { marked, ready, is_open, .. }) => {
                if is_open || marked >= count {
                    hoped = Instant::now();
                } else if hoped.elapsed() > VIEW_LAG {
                    bail!("only {marked} of {count} workers joined; the others are gone, or were never made");
                }
                format!("{} of {count} workers are Ready", ready.len())
            }
            Err(error) => format!("{error:#}"),
        };
        if began.elapsed() >= timeout {
            bail!("stopped waiting after {}: {state}. {stands}", span(timeout));
        }
        progress(&state);
        sleep(POLL * 2).await;
    }
}

async fn look(live: &Live, supply: &Supply<'_>, id: &Name) -> anyhow::Result<Sighting> {
    let (cluster, key) = (&*live.cluster, &supply.spec.key);
    // Read the stored state first, so that the listing and the watch cache are no older than any claim in it.
    let mut client = StateClient::read(cluster, &key.pool).await?;
    let listing = supply.provider.list(&supply.spec).await?;
    let view = cluster.view().context("the cluster cannot be read")?.state;
    let marks = {
        let index = NodeIndex::new(&view);
        client.state.follow_reservations(&key.group, &listing, &index, now());
        let own = client.state.manual.reservations.get(id);
        own.map(|own| own.marks(id, supply.pool, &listing, &index)).unwrap_or_default()
    };
    let claimed = client.state.manual.reservations.get(id).map(|own| own.machines.clone());
    if client.write(cluster).await? {
        for (node, edit) in marks {
            cluster.edit_node(&node.reference(), &edit).await?;
        }
    }
    let own = listing.machines.iter().filter(|machine| claimed.iter().flatten().any(|id| *id == machine.id));
    let mut failures = own.filter_map(|machine| match &machine.state {
        MachineState::Failed { message, .. } => Some(format!("the machine {} failed: {message}", machine.id)),
        _ => None,
    });
    let marked = || view.nodes.values().filter(|node| node.annotations.has(RESERVATION, id));
    let ready = marked().filter(|node| node.ready && node.taint(keys::NOT_READY).is_none());
    Ok(Sighting {
        marked: marked().count(),
        ready: ready.map(|node| node.name.clone()).collect(),
        is_open: claimed.is_some(),
        failure: failures.next(),
    })
}
