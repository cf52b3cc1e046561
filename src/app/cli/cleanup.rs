//! `ebbtide cleanup`.

use anyhow::bail;
use ebbtide_adapters::kubernetes::{Kubernetes, load_kinds};
use ebbtide_controller::manual::cleanup::{unmark_nodes, unmark_pods};
use ebbtide_formats::wire::{Kind, Reducer};
use ebbtide_model::{Name, Pod};

use super::ClusterArgs;
use super::plan::print;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let client = args.cluster.connect().await?;
    let state = load_kinds(&client, &[Kind::Node, Kind::Pod], &mut Reducer::default()).await?;
    let cluster = Kubernetes::direct(client, Name::default());
    let surges = unmark_pods(&cluster, state.pods().filter(|pod| pod.surging)).await;
    let with_costs = state.pods().filter(|pod| pod.deletion_cost.ours().is_some());
    let with_costs: Vec<Pod> = with_costs.map(|pod| Pod { surging: false, ..pod.clone() }).collect();
    let (costs, nodes) = (unmark_pods(&cluster, with_costs.iter()).await, unmark_nodes(&cluster, &state).await);
    let [undone, removed, lifted] = [&surges, &costs, &nodes].map(|results| results.iter().flatten().count());
    print(&format!("surges undone: {undone}\ndeletion costs removed: {removed}\nnodes untainted: {lifted}\n"))?;
    let mut failures = [surges, costs, nodes].into_iter().flatten().filter_map(Result::err);
    match failures.next() {
        Some(first) => bail!("{first}; writes that failed: {}", failures.count() + 1),
        None => Ok(()),
    }
}
