//! `ebbtide init`.

use ebbtide_formats::wire::Reducer;
use ebbtide_model::config::{Group, Pool};
use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{Node, display_amount};

use super::plan::{SourceArgs, print};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    print(&commented_config(&args.source.read(Reducer::default(), None).await?.snapshot.cluster))
}

const PREAMBLE: &str = "\
# Pools and groups inferred from the labels of the cluster's nodes. As it stands, this config changes nothing.
#
#   1. See what it would do:   ebbtide plan --config THIS_FILE
#   2. Add a provider, and give each group its `provider` and `id`. Then: ebbtide check --config THIS_FILE
#   3. Set one pool at a time to `mode: grow-only`, and then to `mode: active`.
version: 1

# What creates and destroys machines: cluster-api, aws-asg, proxmox, webhook or desired-state.
# providers:
#   capi: {kind: cluster-api, namespace: default}

# A node that matches two pools belongs to the first.
pools:
";

fn commented_config(cluster: &ClusterState) -> String {
    let mut unclaimed: Vec<&Node> = cluster.nodes.values().map(AsRef::as_ref).collect();
    let mut pools = Vec::new();
    for pool in ebbtide_model::infer_config(cluster).pools {
        let selector = pool.selector();
        let nodes: Vec<_> = unclaimed.extract_if(.., |node| selector.matches(&node.labels)).collect();
        pools.push(pool_text(&pool, &nodes));
    }
    format!("{PREAMBLE}{}", pools.join("\n"))
}

fn pool_text(pool: &Pool, nodes: &[&Node]) -> String {
    let Pool { mode, min_nodes, max_nodes, max_remove, .. } = pool;
    let (name, selector) = (quoted(&pool.name), quoted(&pool.selector().to_string()));
    let after = humantime::format_duration(pool.scale_down.after);
    let takes_the_rest = if pool.selector().is_empty() { "  # every node that no pool above has" } else { "" };
    let (size, permanent) = (nodes.len(), nodes.iter().filter(|node| node.is_always_permanent()).count());
    let groups = if pool.groups.is_empty() {
        " []  # it has no workers to take as a pattern\n".to_owned()
    } else {
        pool.groups.iter().fold("\n".to_owned(), |text, group| text + &group_text(group, nodes))
    };
    format!(
        "  # Nodes now: {size}, of which permanent: {permanent}.
  - name: {name}
    selector: {selector}{takes_the_rest}
    mode: {mode}  # plans and reports, and changes nothing
    min_nodes: {min_nodes}
    max_nodes: {max_nodes}  # a guess; set it to what you are willing to pay for
    max_remove: {max_remove}  # nodes leaving at once
    # setpoint: 0.7  # keep spare room, by holding the most used resource at this share
    scale_down:
      after: {after}  # how long a node must have been removable
    groups:{groups}"
    )
}

fn group_text(group: &Group, pool_nodes: &[&Node]) -> String {
    let selector = group.selector();
    let nodes: Vec<_> = pool_nodes.iter().filter(|node| selector.matches(&node.labels)).collect();
    let least = |resource: &str| {
        display_amount(resource, nodes.iter().map(|node| node.allocatable.get(resource)).min().unwrap_or(0))
    };
    let (size, cpu, memory) = (nodes.len(), least("cpu"), least("memory"));
    let (name, selector) = (quoted(&group.name), quoted(&selector.to_string()));
    let spot = if group.spot { "        spot: true\n" } else { "" };
    format!(
        "      # Nodes now: {size}, with {cpu} cpu and {memory} of memory each. A new one is taken to be like them.
      - name: {name}
        selector: {selector}
{spot}        # provider: capi
        # id: {name}  # the provider's name for it
        # price: 0.1  # for an hour; give every group of the pool one, or none
"
    )
}

/// A JSON string is a YAML string, whatever it holds.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
