//! `ebbtide volumes`.

use std::time::Duration;

use ebbtide_model::{MEMORY, Selector, display_amount};

use super::ClusterArgs;
use super::operating::{Reporter, columns, namespace, or_dash, seconds_or_duration};
use super::plan::{WideOutputArgs, tell};
use crate::commands::Session;
use crate::commands::volumes::{ClaimFill, Request, Volumes, volumes};

const HEADER: [&str; 12] = [
    "NAMESPACE",
    "CLAIM",
    "STATUS",
    "USED",
    "CAPACITY",
    "FULL",
    "INODES",
    "AVAILABLE",
    "REQUESTED",
    "CLASS",
    "VOLUME",
    "READ-ON",
];
const NARROW: usize = 7;
/// The most silent kubelets that get a warning each.
const WARNINGS: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// Only the claims of this namespace [default: all]
    #[arg(short, long, value_name = "NAME", value_parser = namespace)]
    namespace: Option<String>,
    /// Only claims with these labels, in kubectl's syntax
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<Selector>,
    /// How long each kubelet may take
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = seconds_or_duration)]
    timeout: Duration,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    output: WideOutputArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let session = Session { client: args.cluster.connect().await?, config: None, state_namespace: None };
    let (namespace, selector) = (args.namespace.map(Into::into), args.selector.unwrap_or_default());
    let reporter = Reporter::start();
    let found =
        volumes(&session, &Request { namespace, selector, timeout: args.timeout }, &|text| reporter.say(text)).await?;
    drop(reporter);
    found.unread.iter().take(WARNINGS).for_each(|unread| tell("warning", &unread.error));
    if found.unread.len() > WARNINGS {
        tell("warning", &format!("{} more kubelets were not read; -o json names them", found.unread.len() - WARNINGS));
    }
    args.output.print(&found, |wide| render(&found, wide))
}

fn render(found: &Volumes, wide: bool) -> String {
    let table = columns(&HEADER, found.claims.iter().map(row), if wide { HEADER.len() } else { NARROW });
    let measured = found.claims.iter().filter(|claim| claim.reading.is_some()).count();
    let Volumes { nodes_read, nodes_total, claims, .. } = found;
    let summary = format!("Read {nodes_read} of {nodes_total} nodes. Measured {measured} of {} claims.", claims.len());
    if table.is_empty() { summary } else { format!("{table}\n{summary}") }
}

fn row(claim: &ClaimFill) -> Vec<String> {
    let size = |bytes: u64| display_amount(MEMORY, i64::try_from(bytes).unwrap_or(i64::MAX));
    // Rounded up as df does, so that only an empty volume shows 0%.
    let percent = |share: f64| format!("{}%", (share * 100.0 - 1e-9).ceil().abs());
    let reading = claim.reading.as_ref();
    vec![
        claim.claim.namespace.to_string(),
        claim.claim.name.to_string(),
        or_dash(claim.phase.as_ref()),
        or_dash(reading.map(|reading| size(reading.used_bytes))),
        or_dash(reading.map(|reading| size(reading.capacity_bytes))),
        reading.map_or("unmeasured".into(), |reading| percent(reading.fill)),
        or_dash(reading.and_then(|reading| reading.inode_fill).map(percent)),
        or_dash(reading.and_then(|reading| reading.available_bytes).map(size)),
        or_dash(claim.requested_bytes.map(|bytes| display_amount(MEMORY, bytes))),
        or_dash(claim.storage_class.as_ref()),
        or_dash(claim.volume.as_ref()),
        or_dash(reading.map(|reading| &reading.node)),
    ]
}
