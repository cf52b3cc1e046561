//! Removes what carries the swarm's label, and nothing else.

use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;

use super::install::definition_name;
use super::machine;
use super::queue::CONCURRENCY;
use super::server::{Kind, Object, Server, is_outdated};

pub async fn remove_all(server: &Server) -> anyhow::Result<()> {
    let cluster_api = Kind::OF_CLUSTER_API.into_iter().filter(|_| server.has_cluster_api);
    let slices = server.has_slices.then_some(Kind::ResourceSlice);
    for kind in cluster_api.clone().chain([Kind::Node, Kind::CSINode, Kind::Lease]).chain(slices) {
        remove_kind(server, kind).await?;
    }
    // Deleting a definition deletes all its objects, so ours stay while others use them.
    let mut in_use = false;
    for kind in cluster_api.clone() {
        in_use |= !server.list(kind, None, "").await?.is_empty();
    }
    for kind in cluster_api.filter(|_| !in_use) {
        let definition = server.get(Kind::CustomResourceDefinition, None, &definition_name(kind)).await?;
        if let Some(definition) = definition.filter(|definition| server.owns(definition)) {
            server.delete(Kind::CustomResourceDefinition, &definition).await?;
        }
    }
    Ok(())
}

async fn remove_kind(server: &Server, kind: Kind) -> anyhow::Result<()> {
    // The garbage collector works on the same objects, so a round can lose a race.
    for _ in 0..5 {
        let objects = server.list(kind, None, &server.selector()).await?;
        if objects.is_empty() {
            return Ok(());
        }
        let removals = stream::iter(&objects).map(|object| remove(server, kind, object));
        removals.buffer_unordered(CONCURRENCY).try_collect::<()>().await?;
    }
    let left = server.list(kind, None, &server.selector()).await?;
    left.first().map_or(Ok(()), |object| anyhow::bail!("the {kind:?} {} is held by a finalizer", object.name_any()))
}

async fn remove(server: &Server, kind: Kind, object: &Object) -> anyhow::Result<()> {
    if kind == Kind::Machine {
        machine::release(server, object)
            .await
            .or_else(|error| if is_outdated(&error) { Ok(()) } else { Err(error) })?;
    }
    server.delete(kind, object).await
}
