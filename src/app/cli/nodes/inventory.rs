//! `ebbtide nodes list` and `show`.

use std::collections::BTreeSet;
use std::time::Duration;

use ebbtide_formats::text::printable;
use ebbtide_model::{CPU, MEMORY, Name, Selector, Time, display_amount};

use crate::cli::operating::{columns, or_dash};
use crate::cli::plan::table::table;
use crate::cli::plan::{SituationArgs, WideOutputArgs, tell};
use crate::commands::details::{self, Details};
use crate::commands::inventory::{self, Amounts, Filter, Gpus, Inventory, Status, Worker, WorkerType};

const HEADER: [&str; 19] = [
    "NAME",
    "STATUS",
    "TYPE",
    "POOL",
    "GROUP",
    "CPU",
    "MEMORY",
    "PODS",
    "PINNED",
    "SCORE",
    "AGE",
    "TTL",
    "SCHEDULABLE",
    "GPUS",
    "REGION",
    "ZONE",
    "INSTANCE-TYPE",
    "INTERNAL-IP",
    "MACHINE",
];
const NARROW: usize = 12;

#[derive(clap::Args)]
pub struct ListArgs {
    /// Only nodes of this type
    #[arg(long, value_name = "TYPE")]
    r#type: Option<WorkerType>,
    /// Only nodes of this pool
    #[arg(long, value_name = "NAME")]
    pool: Option<Name>,
    /// Only nodes with these labels, in kubectl's syntax
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<Selector>,
    #[command(flatten)]
    situation: SituationArgs,
    #[command(flatten)]
    output: WideOutputArgs,
}

#[derive(clap::Args)]
pub struct ShowArgs {
    /// A node, or a machine
    name: String,
    #[command(flatten)]
    situation: SituationArgs,
    #[command(flatten)]
    output: WideOutputArgs,
}

pub async fn list(args: ListArgs) -> anyhow::Result<()> {
    let (situation, descriptions) = args.situation.load_described().await?;
    let filter = Filter { r#type: args.r#type, pool: args.pool, selector: args.selector.unwrap_or_default() };
    let found = inventory::list(&situation, &descriptions, &filter)?;
    found.warnings.iter().for_each(|warning| tell("warning", warning));
    if found.nodes.is_empty() && found.on_order.is_empty() {
        tell("note", "no node was found");
    }
    args.output.print(&found, |wide| render_list(&found, situation.now, wide))
}

pub async fn show(args: ShowArgs) -> anyhow::Result<()> {
    let (situation, descriptions) = args.situation.load_described().await?;
    let found = details::show(&situation, &descriptions, &args.name)?;
    args.output.print(&found, |_| render_details(&found, situation.now))
}

fn render_list(found: &Inventory, now: Time, wide: bool) -> String {
    let on_order = found.on_order.iter().map(|order| {
        let (pool, group) = (Some(order.pool.clone()), Some(order.group.clone()));
        let name = format!("({} on order)", order.count).into();
        row(&Worker { name, status: Status::Provisioning, pool, group, ..Worker::default() }, now)
    });
    let rows = found.nodes.iter().map(|worker| row(worker, now)).chain(on_order);
    columns(&HEADER, rows, if wide { HEADER.len() } else { NARROW })
}

fn row(worker: &Worker, now: Time) -> Vec<String> {
    let of_node = |text: String| or_dash(worker.has_node.then_some(text));
    let usage = |name| of_node(format!("{}/{}", amount(&worker.allocated, name), amount(&worker.allocatable, name)));
    let ttl = worker.ttl.map(|end| if end <= now { "expired".into() } else { brief(end.since(now)) });
    vec![
        worker.name.to_string(),
        worker.status.to_string(),
        worker.r#type.to_string(),
        or_dash(worker.pool.as_ref()),
        or_dash(worker.group.as_ref()),
        usage(CPU),
        usage(MEMORY),
        of_node(worker.pods.to_string()),
        of_node(worker.pinned_pods.to_string()),
        of_node(format!("{:.1}", worker.score)),
        or_dash(worker.created.map(|created| brief(now.since(created)))),
        or_dash(ttl),
        (if worker.schedulable { "yes" } else { "no" }).into(),
        gpus(worker.gpus),
        or_dash(worker.region.as_ref()),
        or_dash(worker.zone.as_ref()),
        or_dash(worker.instance_type.as_ref()),
        or_dash(worker.internal_ip.as_ref()),
        or_dash(worker.machine.as_ref()),
    ]
}

fn render_details(found: &Details, now: Time) -> String {
    let Details { worker, description, .. } = found;
    let facts = HEADER.iter().map(|name| name.to_lowercase()).zip(row(worker, now));
    let more = [
        ("ttl-ends", or_dash(worker.ttl)),
        ("reserved", (if worker.reserved { "yes" } else { "no" }).into()),
        ("provider-id", or_dash(found.provider_id.as_ref())),
    ];
    let more = more.into_iter().chain(found.failure.clone().map(|failure| ("failure", failure)));
    let facts = facts.chain(more.map(|(name, value)| (name.to_owned(), value)));
    let mut text: String = facts.map(|(name, value)| format!("{:15}{}\n", name + ":", printable(&value))).collect();

    let all = [&worker.capacity, &worker.allocatable, &worker.allocated];
    let names: BTreeSet<&Name> = all.iter().flat_map(|amounts| amounts.keys()).collect();
    let resource = |name: &Name| [name.to_string()].into_iter().chain(all.map(|each| amount(each, name))).collect();
    text += &table(&["RESOURCE", "CAPACITY", "ALLOCATABLE", "ALLOCATED"], names.into_iter().map(resource).collect());
    let conditions = description
        .conditions
        .iter()
        .map(|each| [&each.r#type, &each.status, &each.since, &each.reason, &each.message].map(String::clone).into());
    text += &table(&["CONDITION", "STATUS", "SINCE", "REASON", "MESSAGE"], conditions.collect());

    let pair = |(key, value): (&Name, &Name)| format!("{key}={value}");
    let lists: [(_, Vec<String>); 5] = [
        ("addresses", description.addresses.iter().map(|each| format!("{}: {}", each.r#type, each.address)).collect()),
        ("pinned pods", found.pins.clone()),
        ("taints", found.taints.clone()),
        ("labels", found.labels.iter().map(pair).collect()),
        ("annotations", description.annotations.iter().map(pair).collect()),
    ];
    for (title, lines) in lists.iter().filter(|(_, lines)| !lines.is_empty()) {
        text += &format!("\n{title}:\n");
        text.extend(lines.iter().map(|line| format!("  {}\n", printable(line))));
    }
    text
}

fn amount(amounts: &Amounts, name: &str) -> String {
    let natural = amounts.get(name).copied().unwrap_or(0.0);
    if name == CPU { natural.to_string() } else { display_amount(name, natural as i64) }
}

fn gpus(gpus: Gpus) -> String {
    let present = [("nvidia", gpus.nvidia), ("amd", gpus.amd)].into_iter().filter(|(_, count)| *count > 0);
    or_dash(Some(present.map(|(vendor, count)| format!("{vendor}={count}")).collect::<Vec<_>>().join(",")))
}

/// The two largest units, as kubectl writes an age.
fn brief(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    match seconds {
        _ if days > 0 => format!("{days}d{}h", hours % 24),
        _ if hours > 0 => format!("{hours}h{}m", minutes % 60),
        _ if minutes > 0 => format!("{minutes}m"),
        _ => format!("{seconds}s"),
    }
}
