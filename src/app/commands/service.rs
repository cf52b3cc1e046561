//! Cordons and uncordons nodes, and extends their TTL.

use std::time::Duration;

use anyhow::{Context, bail};
use ebbtide_adapters::kubernetes::{FindError, find_state};
use ebbtide_controller::manual::marks;
use ebbtide_controller::state::{PoolState, Removal};
use ebbtide_model::cluster::Cluster;
use ebbtide_model::{Name, Node, NodeEdit, Time, UsageError, keys};
use ebbtide_planner::RemoveReason;
use serde::Serialize;

use super::{Session, Targets, VERSION, end_after, now, span};

#[derive(Debug, Serialize)]
pub struct Changes {
    pub version: u32,
    pub dry_run: bool,
    pub nodes: Vec<Change>,
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub node: Name,
    /// False if the node was already in the requested state.
    pub changed: bool,
    /// A drain that the loop had started was cancelled.
    pub drain_called_off: bool,
    /// When the node's TTL ends, after the change.
    pub ttl: Option<Time>,
}

pub enum Extension {
    FromNow(Duration),
    By(Duration),
}

pub async fn cordon(session: &Session, targets: &Targets, dry_run: bool) -> anyhow::Result<Changes> {
    let edit = NodeEdit { cordoned: Some(true), ..NodeEdit::default() };
    let edits = session.nodes(targets).await?.into_iter().map(|node| (node, edit.clone()));
    apply(session, edits.collect(), dry_run).await
}

pub async fn uncordon(session: &Session, targets: &Targets, dry_run: bool) -> anyhow::Result<Changes> {
    let mut edits = Vec::new();
    for node in session.nodes(targets).await? {
        let edit = NodeEdit { cordoned: Some(false), ..calling_off(session, &node).await? };
        edits.push((node, edit));
    }
    apply(session, edits, dry_run).await
}

pub async fn extend(session: &Session, targets: &Targets, how: &Extension, dry_run: bool) -> anyhow::Result<Changes> {
    let (now, most) = (now(), session.config_or_default().provision.max_ttl);
    let mut edits = Vec::new();
    for node in session.nodes(targets).await? {
        let name = &node.name;
        // Never add a TTL to a node that has none, since that could turn a permanent node into a burst node.
        let Some(present) = node.ttl().filter(|_| !node.is_always_permanent()) else {
            bail!("{name} has no TTL to extend; only a burst node with the annotation {} has", keys::WORKER_TTL);
        };
        let present = present.unwrap_or(now);
        let end = match how {
            Extension::FromNow(ttl) => end_after(now, *ttl),
            Extension::By(more) => end_after(present.max(now), *more),
        };
        if end > now + most {
            let most = span(most);
            bail!(UsageError(format!("{name} would live until {end}, and provision.max_ttl allows {most} from now")));
        }
        if end < present {
            bail!("{name} already lives until {present}; to end it sooner, drain and destroy it");
        }
        let is_expiring = node.annotations.has(keys::DRAIN_REASON, RemoveReason::TtlExpired.into());
        let mut edit = if is_expiring { calling_off(session, &node).await? } else { NodeEdit::default() };
        edit.annotations.insert(keys::WORKER_TTL.into(), Some(end.to_string().into()));
        edits.push((node, edit));
    }
    apply(session, edits, dry_run).await
}

/// The edit that cancels our drain of the node, or an empty edit if there is no drain. Removing the taint is enough,
/// because the loop cancels a drain whose taint is gone.
async fn calling_off(session: &Session, node: &Node) -> anyhow::Result<NodeEdit> {
    let mut taint = session.config_or_default().drain_taint;
    if node.taint(&taint).is_none() && !node.annotations.contains(keys::DRAIN_REASON) {
        return Ok(NodeEdit::default());
    }
    let name = &node.name;
    let removal = removal_of(session, node).await;
    if let Some(removal) = removal.with_context(|| format!("cannot tell how far the removal of {name} has gone"))? {
        if removal.is_committed() {
            bail!(
                "it is too late for {name}: its machine is being destroyed; `ebbtide nodes destroy {name}` finishes that"
            );
        }
        taint = removal.drain().map_or(taint, |drain| drain.taint.clone());
    }
    Ok(marks::undo(&taint, Some(node)))
}

async fn removal_of(session: &Session, node: &Node) -> anyhow::Result<Option<Removal>> {
    let installation = match find_state(&session.client, Some(&session.find_state_namespace().await?)).await {
        Err(FindError::None) => return Ok(None),
        other => other?,
    };
    let is_its = |removal: &Removal| removal.drain().is_some_and(|drain| drain.node.uid == node.uid);
    for stored in installation.pools.values() {
        if let Some(removal) = PoolState::parse(&stored.document)?.removals.into_values().find(is_its) {
            return Ok(Some(removal));
        }
    }
    Ok(None)
}

async fn apply(session: &Session, edits: Vec<(Node, NodeEdit)>, dry_run: bool) -> anyhow::Result<Changes> {
    let (cluster, total) = (session.direct(), edits.len());
    let mut nodes = Vec::new();
    for (node, edit) in edits {
        if !dry_run {
            let edited = cluster.edit_node(&node.reference(), &edit).await;
            edited.with_context(|| format!("stopped at {}, with {} of {total} nodes done", node.name, nodes.len()))?;
        }
        let mut after = node.clone();
        edit.apply(&mut after);
        nodes.push(Change {
            changed: after != node,
            drain_called_off: after.taints.len() < node.taints.len(),
            ttl: after.ttl().and_then(Result::ok),
            node: node.name,
        });
    }
    Ok(Changes { version: VERSION, dry_run, nodes })
}
