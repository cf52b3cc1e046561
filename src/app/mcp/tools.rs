//! The tools: what each says of itself, and the operation behind it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use ebbtide_planner::explain;
use rmcp::handler::server::common::{schema_for_output, schema_for_type};
use rmcp::model::{self, CallToolResult, JsonObject, ToolAnnotations};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use strum::EnumMessage;

use super::arguments::{self, TypeFilter};
use crate::commands::capacity::{Capacity, capacity};
use crate::commands::destroy::{self, Destroyed, Destruction};
use crate::commands::details::{self, Descriptions, Details};
use crate::commands::drain::{self, Drained};
use crate::commands::inventory::{self, Filter, Inventory, WorkerType};
use crate::commands::provision::{self, Choice, Provisioned};
use crate::commands::{Progress, Session, Targets, now, savings};

/// What a drain may take beyond its grace period, and for how long a budget may refuse it while nothing moves.
const DRAIN_MARGIN: Duration = Duration::from_secs(60);
const DRAIN_PATIENCE: Duration = Duration::from_secs(20);
const DESTROY_TIMEOUT: Duration = Duration::from_mins(5);

/// Each one's doc comment is its description.
#[derive(Clone, Copy, PartialEq, strum::EnumString, strum::IntoStaticStr, strum::VariantArray, strum::EnumMessage)]
#[strum(serialize_all = "snake_case")]
pub enum Tool {
    /// Lists the cluster's workers, with the status, type, resources, pods and TTL of each.
    ListWorkers,
    /// Shows one worker in full, with its labels, annotations, conditions, addresses and pinned pods.
    GetWorkerDetails,
    /// Shows allocatable, allocated and free resources, and how many more workers each group may be asked for.
    GetCapacity,
    /// Shows what the autoscaler would add, remove and keep now, each with its reason.
    Plan,
    /// Shows what the cluster costs, what it would cost once the autoscaler had settled, what holds the rest of the
    /// money, and who spends it.
    Savings,
    /// Says why a pod waits, or why a node stays or goes.
    Explain,
    /// Orders burst workers, which cost money. They stay until their TTL ends, and are then drained and destroyed.
    /// Each call orders more.
    ProvisionWorkers,
    /// Cordons a worker and evicts its pods, within their disruption budgets. If it stops short, the worker stays
    /// cordoned and the call can be repeated.
    DrainWorker,
    /// Destroys a drained burst worker and its machine for good. It never destroys a permanent worker.
    DestroyWorker,
}

impl Tool {
    pub fn is_read_only(self) -> bool {
        matches!(
            self,
            Self::ListWorkers | Self::GetWorkerDetails | Self::GetCapacity | Self::Plan | Self::Savings | Self::Explain
        )
    }

    pub fn describe(self) -> model::Tool {
        let (input, output) = match self {
            Self::ListWorkers => (schema_for_type::<arguments::ListWorkers>(), schema_for_output::<Inventory>()),
            Self::GetWorkerDetails => {
                (schema_for_type::<arguments::GetWorkerDetails>(), schema_for_output::<Details>())
            }
            Self::GetCapacity => (schema_for_type::<arguments::Nothing>(), schema_for_output::<Capacity>()),
            Self::Savings => (schema_for_type::<arguments::Savings>(), outline(&["pools", "blockers", "wider_choice"])),
            Self::Plan => {
                (schema_for_type::<arguments::Nothing>(), outline(&["pools", "unplaced", "ignored", "brakes"]))
            }
            Self::Explain => (schema_for_type::<arguments::Explain>(), outline(&[])),
            Self::ProvisionWorkers => {
                (schema_for_type::<arguments::ProvisionWorkers>(), schema_for_output::<Provisioned>())
            }
            Self::DrainWorker => (schema_for_type::<arguments::DrainWorker>(), schema_for_output::<Drained>()),
            Self::DestroyWorker => (schema_for_type::<arguments::DestroyWorker>(), schema_for_output::<Destroyed>()),
        };
        // Some clients refuse a tool whose schema has no properties at all.
        let mut input = Arc::unwrap_or_clone(input);
        input.entry("properties").or_insert(json!({}));
        let hints = ToolAnnotations::new()
            .read_only(self.is_read_only())
            .destructive(matches!(self, Self::DrainWorker | Self::DestroyWorker))
            .idempotent(self != Self::ProvisionWorkers)
            .open_world(false);
        let description = self.get_documentation().unwrap_or_default().trim().replace('\n', " ");
        model::Tool::new(<&str>::from(self), description, input).with_raw_output_schema(output).with_annotations(hints)
    }

    pub async fn call(
        self,
        session: &Session,
        given: JsonObject,
        progress: Progress<'_>,
    ) -> anyhow::Result<CallToolResult> {
        match self {
            Self::ListWorkers => {
                let arguments::ListWorkers { type_filter, pool } = parse(given)?;
                let r#type = match type_filter {
                    None | Some(TypeFilter::All) => None,
                    Some(TypeFilter::Permanent) => Some(WorkerType::Permanent),
                    Some(TypeFilter::Burst) => Some(WorkerType::Burst),
                };
                let (situation, descriptions) = (session.situation(now()).await?, Descriptions::read(session).await?);
                answer(&inventory::list(&situation, &descriptions, &Filter { r#type, pool, ..Filter::default() })?)
            }
            Self::GetWorkerDetails => {
                let arguments::GetWorkerDetails { worker_id } = parse(given)?;
                let (situation, descriptions) = (session.situation(now()).await?, Descriptions::read(session).await?);
                answer(&details::show(&situation, &descriptions, &worker_id)?)
            }
            Self::GetCapacity => {
                let arguments::Nothing {} = parse(given)?;
                answer(&capacity(&session.situation(now()).await?))
            }
            Self::Plan => {
                let arguments::Nothing {} = parse(given)?;
                answer(&session.situation(now()).await?.plan())
            }
            Self::Savings => {
                let arguments::Savings { by_label } = parse(given)?;
                let (situation, request) =
                    (session.situation(now()).await?, savings::Request { prices: None, label: by_label });
                progress("Planning until the cluster has settled");
                // This takes seconds, during which the server still has to answer and to hear a cancellation.
                answer(&tokio::task::spawn_blocking(|| savings::report(situation, request, &|_| {})).await??)
            }
            Self::Explain => explain(session, parse(given)?).await,
            Self::ProvisionWorkers => {
                let arguments::ProvisionWorkers { count, ttl, size, group, wait, dry_run } = parse(given)?;
                let ttl =
                    Duration::try_from_secs_f64(ttl * 3600.0).ok().context("ttl must be a number of hours above 0")?;
                let choice = Choice { pool: None, group, size };
                let request = provision::Request { count, ttl, choice, wait, timeout: None, dry_run };
                answer(&provision::provision(session, &request, progress).await?)
            }
            Self::DrainWorker => {
                let arguments::DrainWorker { worker_id, force, grace_period, dry_run } = parse(given)?;
                let (targets, grace) = (Targets::Named(vec![worker_id]), Duration::from_secs(grace_period.into()));
                let (timeout, patience) = (grace + DRAIN_MARGIN, DRAIN_PATIENCE);
                let request = drain::Request { targets, force, grace: Some(grace), timeout, patience, dry_run };
                let drained = drain::drain(session, &request, progress).await?;
                let value = serde_json::to_value(&drained)?;
                Ok(if drained.problem.is_some() {
                    CallToolResult::structured_error(value)
                } else {
                    CallToolResult::structured(value)
                })
            }
            Self::DestroyWorker => {
                let arguments::DestroyWorker { worker_id, force, dry_run } = parse(given)?;
                let request = destroy::Request { name: worker_id, force, timeout: DESTROY_TIMEOUT, dry_run };
                answer(&Destruction::check(session, &request).await?.carry_out(progress).await?)
            }
        }
    }
}

async fn explain(session: &Session, arguments: arguments::Explain) -> anyhow::Result<CallToolResult> {
    let situation = session.situation(now()).await?;
    let (input, plan) = (situation.input(), situation.plan());
    match (arguments.node, arguments.pod) {
        (Some(node), None) => answer(&explain::node(input, &plan, &node)?),
        (None, Some(pod)) => answer(&explain::pod(input, &plan, &pod.into())?),
        _ => bail!("give either node or pod"),
    }
}

fn parse<T: DeserializeOwned>(given: JsonObject) -> anyhow::Result<T> {
    serde_path_to_error::deserialize(Value::Object(given)).context("the arguments are wrong")
}

fn answer(result: &impl Serialize) -> anyhow::Result<CallToolResult> {
    Ok(CallToolResult::structured(serde_json::to_value(result)?))
}

/// The top level of a result that the command of the same name documents.
fn outline(lists: &[&str]) -> Arc<JsonObject> {
    let list = |name: &&str| ((*name).to_owned(), json!({"type": "array", "items": {"type": "object"}}));
    let properties: JsonObject =
        lists.iter().map(list).chain([("version".to_owned(), json!({"type": "integer"}))]).collect();
    let required: Vec<_> = properties.keys().cloned().collect();
    let schema = [("type", json!("object")), ("properties", properties.into()), ("required", required.into())];
    Arc::new(schema.into_iter().map(|(key, value)| (key.to_owned(), value)).collect())
}
