//! Explanations as an operator reads them: the answer, the evidence, and what to change.

use ebbtide_formats::text::printable;
use ebbtide_model::{CPU, Name, PODS, display_amount};
use ebbtide_planner::explain::{
    Action, GroupVerdict, NodeExplanation, NodeVerdict, Objection, Place, PodExplanation, PodState,
};

use crate::cli::plan::table::{abridged, count, rounded, row, table};

/// How many nodes are shown for each verdict, and how many of the pods that come to a node.
const SHOWN: usize = 3;

/// The lines that are not empty, each kept to one line whatever the names in it hold.
fn paragraph(lines: &[&str]) -> String {
    lines.iter().filter(|line| !line.is_empty()).map(|line| format!("{}\n", printable(line))).collect()
}

fn labelled(label: &str, text: Option<&str>) -> String {
    text.filter(|text| !text.is_empty()).map(|text| format!("{label}: {text}")).unwrap_or_default()
}

/// The advice, with the one rule that stands between the pod and a group or a node, if some is that close.
fn way_to_run(pod: &PodExplanation) -> String {
    let groups = pod
        .groups
        .iter()
        .map(|it| (format!("a new node of {}/{}", it.pool, it.group), &it.refusals, it.note.is_some()));
    let nodes = pod.nodes.iter().map(|it| (format!("node {}", it.node), &it.refusals, it.note.is_some()));
    let is_refused = matches!(pod.reason, Some("too-big" | "no-group-fits" | "no-pool"));
    let closest = groups.chain(nodes).find_map(|(place, refusals, has_note)| match refusals.as_slice() {
        [only] if is_refused && !has_note => Some(format!(" Only this keeps it off {place}: {}.", only.detail)),
        _ => None,
    });
    let line = format!("What would let it run: {}{}", pod.advice.unwrap_or_default(), closest.unwrap_or_default());
    format!("\n{}", paragraph(&[&line]))
}

pub fn pod(pod: &PodExplanation, all: bool) -> String {
    let amount = |(name, natural): (&Name, &f64)| {
        format!("{} {name}", display_amount(name, (natural * if name == CPU { 1e3 } else { 1.0 }).round() as i64))
    };
    let requests: Vec<_> = pod.requests.iter().filter(|(name, _)| *name != PODS).map(amount).collect();
    let requests = if requests.is_empty() { "none".to_owned() } else { requests.join(", ") };
    let size = format!("Requests: {requests} (score {})", rounded(pod.score));
    let headline = format!("Pod {} {} {}", pod.pod, fate(pod), pod.meaning.as_deref().unwrap_or_default());
    let nodes = abridged(pod.nodes.iter().map(node_row), SHOWN, all).into_iter().map(|cells| cells[1..].to_vec());
    paragraph(&[headline.trim_end(), &labelled("Detail", pod.detail.as_deref()), &size])
        + &table(&["NEW NODE OF", "PRICE", "VERDICT", "DETAIL"], pod.groups.iter().map(group_row).collect())
        + &table(&["NODE AS IT IS", "VERDICT", "DETAIL"], nodes.collect())
        + &pod.advice.map(|_| way_to_run(pod)).unwrap_or_default()
}

fn fate(pod: &PodExplanation) -> String {
    let (node, reason) = (pod.node.as_deref().unwrap_or("none"), pod.reason.unwrap_or_default());
    match (pod.state, &pod.home) {
        (PodState::Placed, Some(home @ Place::New { .. })) => format!("waits, and {home} is bought for it."),
        (PodState::Placed, Some(home)) => format!("waits, and is expected on {home}. Nothing is bought for it."),
        (PodState::Placed | PodState::Unplaced, _) => format!("waits, and nothing is bought for it ({reason})."),
        (PodState::Ignored, _) => format!("is not demand ({reason})."),
        (PodState::Bound, _) => format!("is bound to node {node}, which this plan does not remove."),
        (PodState::Leaving, Some(home)) => {
            format!("is on node {node}, which goes ({reason}). It is expected on {home}.")
        }
        (PodState::Leaving, None) => format!("is on node {node}, which goes ({reason}). No home is sought for it."),
        (PodState::Finished, _) => "has finished, and takes no room.".to_owned(),
    }
}

/// The first rule that refuses, and the words of all that do.
fn verdict(refusals: &[Objection], note: Option<&str>) -> (&'static str, String) {
    let words: Vec<_> = refusals.iter().map(|refusal| refusal.detail.as_str()).chain(note).collect();
    let verdict = refusals.first().map_or(if note.is_some() { "unavailable" } else { "fits" }, |first| first.rule);
    (verdict, words.join("; "))
}

fn group_row(group: &GroupVerdict) -> Vec<String> {
    let (verdict, mut detail) = verdict(&group.refusals, group.note.as_deref());
    if detail.is_empty() && group.added > 0 {
        detail = format!("the plan buys {}", count(group.added as usize, "machine"));
    }
    let price = group.price.map_or("-".to_owned(), |price| rounded(price).to_string());
    let offering = group.offering.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
    row(format!("{}/{}{offering}", group.pool, group.group), price, verdict, detail)
}

fn node_row(node: &NodeVerdict) -> Vec<String> {
    let (verdict, detail) = verdict(&node.refusals, node.note.map(|note| format!("the node {note}")).as_deref());
    row("", &node.node, verdict, detail)
}

pub fn node(node: &NodeExplanation, all: bool) -> String {
    let pool = node.pool.as_ref().map(|pool| format!(" of pool {pool}")).unwrap_or_default();
    let (verb, column) = match node.action {
        Action::Keep => ("stays", "WOULD LAND ON"),
        Action::Reclaim => ("is reclaimed", "WOULD LAND ON"),
        Action::Remove => ("goes", "LANDS ON"),
    };
    let headline = format!("Node {}{pool} {verb} ({}). {}", node.node, node.reason, node.meaning);
    let rank = node.rank.map(|rank| format!(" (rank {rank} of {} for removal)", node.ranked)).unwrap_or_default();
    let shown = if all { node.arriving.len() } else { SHOWN };
    let mut arriving: Vec<_> = node.arriving.iter().take(shown).map(ToString::to_string).collect();
    if node.arriving.len() > shown {
        arriving.push(format!("and {} more", node.arriving.len() - shown));
    }
    let pods = node.pods.iter().map(|tenant| {
        let home = tenant.home.as_ref().map_or("-".to_owned(), Place::to_string);
        row(&tenant.pod, rounded(tenant.score), home, tenant.detail.as_deref().unwrap_or_default())
    });
    paragraph(&[
        &headline,
        &labelled("Detail", Some(&node.detail)),
        &format!("Score: {}{rank}", rounded(node.score)),
        &labelled("Promised to", Some(&arriving.join(", "))),
    ]) + &table(&["POD", "SCORE", column, "DETAIL"], pods.collect())
        + &node.advice.map(|advice| format!("\nWhat to change: {advice}\n")).unwrap_or_default()
}
