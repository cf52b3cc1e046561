//! Reports how full each PVC is, from the kubelets' stats summaries.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use ebbtide_adapters::kubernetes::{Source, classify, status_of, within};
use ebbtide_model::cluster::ClusterError;
use ebbtide_model::{Name, ObjectKey, Quantity, Selector, UsageError, keys};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::Client;
use serde::{Deserialize, Serialize};

use super::{Progress, Session, VERSION};

const KUBELETS_AT_ONCE: usize = 16;

pub struct Request {
    pub namespace: Option<Name>,
    /// Selects PVCs by their labels.
    pub selector: Selector,
    /// Applies to each kubelet separately.
    pub timeout: Duration,
}

#[derive(Debug, Serialize)]
pub struct Volumes {
    pub version: u32,
    pub nodes_read: usize,
    pub nodes_total: usize,
    /// Fullest first, then the claims with no reading. Ties are sorted by name.
    pub claims: Vec<ClaimFill>,
    pub unread: Vec<Unread>,
}

#[derive(Debug, Serialize)]
pub struct ClaimFill {
    pub claim: ObjectKey,
    pub phase: Option<String>,
    pub storage_class: Option<String>,
    pub volume: Option<String>,
    pub requested_bytes: Option<i64>,
    /// `None` means that no kubelet measured the volume, not that it is empty.
    pub reading: Option<Reading>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Reading {
    pub node: Name,
    pub used_bytes: u64,
    pub capacity_bytes: u64,
    pub available_bytes: Option<u64>,
    /// Used over capacity, from 0 to 1.
    pub fill: f64,
    pub inode_fill: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Unread {
    pub node: Name,
    pub error: String,
}

#[derive(Deserialize)]
struct Summary {
    /// Required, so that unrelated JSON is not mistaken for a node with no volumes.
    #[serde(rename = "node")]
    _node: serde::de::IgnoredAny,
    pods: Option<Vec<PodStats>>,
}

#[derive(Deserialize)]
struct PodStats {
    volume: Option<Vec<VolumeStats>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VolumeStats {
    pvc_ref: Option<ClaimRef>,
    used_bytes: Option<u64>,
    capacity_bytes: Option<u64>,
    available_bytes: Option<u64>,
    inodes: Option<u64>,
    inodes_used: Option<u64>,
}

#[derive(Deserialize)]
struct ClaimRef {
    namespace: Name,
    name: Name,
}

pub async fn volumes(session: &Session, request: &Request, progress: Progress<'_>) -> anyhow::Result<Volumes> {
    let mut claims = claims(&session.client, request).await?;
    let names: Vec<Name> = session.all_nodes().await?.into_iter().map(|node| node.name).collect();
    let nodes_total = names.len();
    let ask = |node: Name| async move { (summary(&session.client, &node, request.timeout).await, node) };
    let mut answers = stream::iter(names).map(ask).buffer_unordered(KUBELETS_AT_ONCE);
    let (mut largest, mut unread, mut nodes_read) = (BTreeMap::new(), Vec::new(), 0);
    while let Some((answer, node)) = answers.next().await {
        match answer? {
            Ok(summary) => {
                nodes_read += 1;
                keep_largest(&mut largest, summary, &node);
            }
            Err(error) => unread.push(Unread { node, error }),
        }
        progress(&format!(
            "asking {nodes_total} kubelets: {}% done",
            10 * (nodes_read + unread.len()) / nodes_total * 10
        ));
    }
    for claim in &mut claims {
        claim.reading = largest.remove(&claim.claim);
    }
    let fill = |claim: &ClaimFill| claim.reading.as_ref().map_or(-1.0, |reading| reading.fill);
    claims.sort_by(|a, b| fill(b).total_cmp(&fill(a)).then_with(|| a.claim.cmp(&b.claim)));
    unread.sort_by(|a, b| a.node.cmp(&b.node));
    Ok(Volumes { version: VERSION, nodes_read, nodes_total, claims, unread })
}

async fn claims(client: &Client, request: &Request) -> anyhow::Result<Vec<ClaimFill>> {
    let scope = match &request.namespace {
        Some(name) if !keys::is_dns_subdomain(name) => {
            anyhow::bail!(UsageError(format!("{name:?} is not a namespace's name")))
        }
        Some(name) => format!("/namespaces/{name}"),
        None => String::new(),
    };
    let mut source = Source::new(client, format!("/api/v1{scope}/persistentvolumeclaims"));
    source.labels = (!request.selector.is_empty()).then(|| request.selector.to_string());
    let mut claims = Vec::new();
    source.list(&mut |json| claims.push(serde_json::from_str(json).map(unmeasured))).await?;
    claims.into_iter().collect::<Result<_, _>>().context("cannot read a claim")
}

fn unmeasured(claim: PersistentVolumeClaim) -> ClaimFill {
    let (metadata, spec) = (claim.metadata, claim.spec.unwrap_or_default());
    let requested = spec.resources.and_then(|resources| resources.requests?.remove("storage"));
    ClaimFill {
        claim: ObjectKey::new(metadata.namespace.unwrap_or_default(), metadata.name.unwrap_or_default()),
        phase: claim.status.and_then(|status| status.phase),
        storage_class: spec.storage_class_name,
        volume: spec.volume_name,
        requested_bytes: requested.and_then(|quantity| quantity.0.parse::<Quantity>().ok()).map(Quantity::units),
        reading: None,
    }
}

/// Reads one kubelet's summary. The outer error means that we may not use `nodes/proxy`, and ends the command. The
/// inner error loses only this node's readings.
async fn summary(client: &Client, node: &Name, deadline: Duration) -> anyhow::Result<Result<Summary, String>> {
    let request = http::Request::get(format!("/api/v1/nodes/{node}/proxy/stats/summary")).body(Vec::new())?;
    let object = format!("the kubelet of {node}");
    Ok(match within(deadline, "read", &object, client.request_text(request)).await {
        Ok(Ok(json)) => serde_json::from_str(&json).map_err(|error| format!("{object} sent no summary: {error}")),
        // A kubelet that rejects the API server also answers 403, so tell the two apart by the message.
        Ok(Err(error))
            if status_of(&error).is_some_and(|it| it.code == 403 && it.message.contains("\"nodes/proxy\"")) =>
        {
            return Err(classify("read", &object, &error).into());
        }
        Ok(Err(error)) => Err(match (status_of(&error), classify("read", &object, &error)) {
            (Some(status), _) => format!("cannot read {object}: {} {:.300}", status.code, status.message.trim()),
            (None, error) => error.to_string(),
        }),
        Err::<_, ClusterError>(silence) => Err(silence.to_string()),
    })
}

/// Keeps the highest usage reported for each PVC. Kubelets measure a shared volume at different moments, and to
/// understate is the worse mistake.
fn keep_largest(largest: &mut BTreeMap<ObjectKey, Reading>, summary: Summary, node: &Name) {
    let share = |part: Option<u64>, whole: Option<u64>| Some(part? as f64 / whole.filter(|whole| *whole > 0)? as f64);
    for stats in summary.pods.into_iter().flatten().flat_map(|pod| pod.volume).flatten() {
        let VolumeStats {
            pvc_ref: Some(claim),
            used_bytes: Some(used_bytes),
            capacity_bytes: Some(capacity_bytes),
            ..
        } = stats
        else {
            continue;
        };
        let Some(fill) = share(Some(used_bytes), Some(capacity_bytes)) else { continue };
        let (available_bytes, inode_fill) = (stats.available_bytes, share(stats.inodes_used, stats.inodes));
        let reading = Reading { node: node.clone(), used_bytes, capacity_bytes, available_bytes, fill, inode_fill };
        let known = largest.entry(ObjectKey::new(claim.namespace, claim.name)).or_insert_with(|| reading.clone());
        if (reading.used_bytes, &known.node) > (known.used_bytes, &reading.node) {
            *known = reading;
        }
    }
}
