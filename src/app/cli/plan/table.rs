//! A plan as an operator reads it. Its length follows the number of reasons, not the size of the cluster.

use std::collections::BTreeMap;
use std::fmt::Display;

use comfy_table::{Table, presets};
use ebbtide_formats::text::printable;
use ebbtide_model::{CPU, MEMORY, PODS, display_amount};
use ebbtide_planner::{KeepReason, MigrationPlan, Plan, PoolPlan, Usage};

/// How many rows are shown for one reason to act, and for one reason not to.
const SHOWN_CHANGES: usize = 10;
const SHOWN_OTHERS: usize = 3;

pub type Row = Vec<String>;

pub fn render(plan: &Plan, all: bool, is_partial: bool) -> String {
    let mut text = format!("Read {} and {}.\n", count(plan.read.nodes, "node"), count(plan.read.pods, "pod"));
    for pool in &plan.pools {
        text += &format!("\n{}\n", headline(pool));
        text += &table(&["RESOURCE", "TOTAL", "ALLOCATED", "USED", "DAEMONSETS", "PENDING"], usage(pool));
        text += &table(&["ACTION", "WHAT", "REASON", "DETAIL"], decisions(pool, all));
    }
    let unplaced = plan.unplaced.iter().map(|each| row("unplaced", &each.pod, each.reason, &each.detail));
    let ignored = plan.ignored.iter().map(|each| row("ignored", &each.pod, each.reason, ""));
    let waiting = abridged(unplaced.chain(ignored), SHOWN_OTHERS, all);
    if !waiting.is_empty() {
        text += "\nPods that nothing is bought for\n";
        text += &table(&["STATE", "POD", "REASON", "DETAIL"], waiting);
    }
    let requests = plan.requests.iter().map(|each| row(each.kind, &each.object, &each.reason, &each.detail));
    if !plan.requests.is_empty() {
        text += "\nRequests for room\n";
        text += &table(&["KIND", "OBJECT", "REASON", "DETAIL"], abridged(requests, SHOWN_CHANGES, all));
    }
    text += &migrations(&plan.migrations);
    let brakes = plan.brakes.iter().map(|brake| {
        let until = brake.until.map(|time| format!(" (until {time})")).unwrap_or_default();
        let scope = brake.node.as_ref().or(brake.group.as_ref()).map_or("the whole pool", |name| name.as_str());
        row(&brake.pool, scope, brake.kind, format!("{}{until}", brake.detail))
    });
    if !plan.brakes.is_empty() {
        text += "\nBrakes that are on\n";
        text += &table(&["POOL", "ON", "BRAKE", "DETAIL"], abridged(brakes, SHOWN_OTHERS, all));
    }
    format!("{text}\nPlan{}: {}.\n", if is_partial { ", if the dump is whole" } else { "" }, summary(plan))
}

/// Empty if there is none.
pub fn migrations<'a>(all: impl IntoIterator<Item = &'a MigrationPlan>) -> String {
    let cells = |it: &MigrationPlan| {
        let progress = format!("{}/{}", it.done, it.done.saturating_add(it.left));
        [&*it.pool, &it.name, &it.condition, it.status.into(), &progress, &it.detail].map(str::to_owned).into()
    };
    let rows =
        table(&["POOL", "MIGRATION", "WANTS", "STATUS", "REPLACED", "DETAIL"], all.into_iter().map(cells).collect());
    if rows.is_empty() { rows } else { format!("\nMigrations\n{rows}") }
}

fn headline(pool: &PoolPlan) -> String {
    let nodes = count(pool.reclaim.len() + pool.remove.len() + pool.keep.len(), "node");
    let price = pool.price.map(|price| format!(", {} an hour", rounded(price))).unwrap_or_default();
    format!("Pool {} ({}): {nodes}{price}; {} after this plan", printable(&pool.name), pool.mode, pool.target)
}

fn usage(pool: &PoolPlan) -> Vec<Row> {
    let mut resources: Vec<_> = pool.resources.iter().filter(|(name, usage)| is_of_interest(name, usage)).collect();
    resources.sort_by_key(|(name, _)| ![CPU, MEMORY, PODS].contains(&name.as_str()));
    let rows = resources.into_iter().map(|(name, usage)| {
        let amount =
            |natural: f64| display_amount(name, (natural * if name == CPU { 1e3 } else { 1.0 }).round() as i64);
        let used =
            if usage.total > 0.0 { format!("{:.0}%", 100.0 * usage.allocated / usage.total) } else { "-".into() };
        let Usage { total, allocated, pending, daemonsets } = *usage;
        vec![name.to_string(), amount(total), amount(allocated), used, amount(daemonsets), amount(pending)]
    });
    rows.collect()
}

/// Most nodes offer storage and huge pages that no pod asks for. An idle GPU is worth seeing.
fn is_of_interest(name: &str, usage: &Usage) -> bool {
    usage.allocated + usage.pending > 0.0
        || usage.total > 0.0 && ([CPU, MEMORY, PODS].contains(&name) || name.contains('/'))
}

fn decisions(pool: &PoolPlan, all: bool) -> Vec<Row> {
    let add = pool.add.iter().map(|each| {
        let price = pool.groups.iter().find(|group| group.name == each.group).and_then(|group| group.price);
        let cost = each.price.or(price).map(|price| format!("{} an hour", rounded(price * f64::from(each.count))));
        let paid = each.commitment.as_ref().map(|name| format!("under the commitment {name}"));
        let detail: Vec<String> = cost.into_iter().chain(paid).collect();
        let what = each.offerings.first().unwrap_or(&each.group);
        row("add", format!("{} x {what}", each.count), each.reason, detail.join(", "))
    });
    let reclaim = pool.reclaim.iter().map(|each| row("reclaim", &each.node, each.reason, &each.detail));
    let remove = pool.remove.iter().map(|each| {
        let wait = if each.waits_for_replacement { ", once its replacement is Ready" } else { "" };
        let detail = format!("score {}; moves {}{wait}", rounded(each.score), count(each.moves.len(), "pod"));
        row("remove", &each.node, each.reason, detail)
    });
    let destroy = pool.destroy.iter().map(|each| row("destroy", &each.machine, each.reason, &each.detail));
    let mut kept: Vec<_> = pool.keep.iter().collect();
    kept.sort_by_key(|each| (each.reason == KeepReason::Permanent, each.reason));
    let keep = kept.into_iter().map(|each| row("keep", &each.node, each.reason, &each.detail));
    let mut rows: Vec<_> = add.collect();
    rows.extend(abridged(reclaim.chain(remove).chain(destroy), SHOWN_CHANGES, all));
    rows.extend(abridged(keep, SHOWN_OTHERS, all));
    rows
}

pub fn row(action: impl Display, what: impl Display, reason: impl Display, detail: impl Display) -> Row {
    vec![action.to_string(), what.to_string(), reason.to_string(), detail.to_string()]
}

/// The first rows of each action and reason, in their order, and one row in the place of the others.
pub fn abridged(rows: impl Iterator<Item = Row>, shown: usize, all: bool) -> Vec<Row> {
    let rows: Vec<_> = rows.collect();
    let mut tallies = BTreeMap::<(&str, &str), (usize, usize)>::new();
    for each in &rows {
        tallies.entry((&each[0], &each[2])).or_default().0 += 1;
    }
    let mut kept = Vec::new();
    for each in &rows {
        let (total, seen) = tallies.entry((&each[0], &each[2])).or_default();
        *seen += 1;
        if all || *seen <= shown || *total == shown + 1 {
            kept.push(each.clone());
        } else if *seen == shown + 1 {
            kept.push(row(&each[0], format!("and {} more", *total - shown), &each[2], "--all lists them"));
        }
    }
    kept
}

fn summary(plan: &Plan) -> String {
    let total = |of: fn(&PoolPlan) -> usize| plan.pools.iter().map(of).sum::<usize>();
    let changes = [
        ("add", total(|pool| pool.add.iter().map(|each| each.count as usize).sum()), "machine"),
        ("reclaim", total(|pool| pool.reclaim.len()), "node"),
        ("remove", total(|pool| pool.remove.len()), "node"),
        ("destroy", total(|pool| pool.destroy.len()), "machine"),
    ];
    let changes = changes.iter().filter(|(_, number, _)| *number > 0);
    let changes: Vec<_> = changes.map(|(verb, number, noun)| format!("{verb} {}", count(*number, noun))).collect();
    if changes.is_empty() { "no change".into() } else { changes.join(", ") }
}

pub fn table(header: &[&str], rows: Vec<Row>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.iter().map(|cells| cells.iter().map(|cell| printable(cell)).collect::<Vec<_>>()));
    table.lines().fold("\n".into(), |text: String, line| text + " " + line.trim_end() + "\n")
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn rounded(number: f64) -> f64 {
    (number * 1000.0).round() / 1000.0
}

#[cfg(test)]
mod tests {
    use super::*;
    use ebbtide_planner::Keep;

    fn keeping(nodes: impl Iterator<Item = String>) -> Plan {
        let keep = |node: String| Keep {
            node: node.into(),
            reason: KeepReason::NoHome,
            detail: "full".into(),
            is_due: false,
            score: 1.0,
        };
        Plan { pools: vec![PoolPlan { keep: nodes.map(keep).collect(), ..PoolPlan::default() }], ..Plan::default() }
    }

    #[test]
    fn five_thousand_nodes_fit_on_one_screen() {
        let plan = keeping((0..5000).map(|index| format!("n{index}")));
        let text = render(&plan, false, false);
        assert!(text.lines().count() < 20 && text.contains("and 4997 more"), "{text}");
        assert!(render(&plan, true, false).contains("n4999"));
    }

    #[test]
    fn a_name_cannot_steer_the_terminal_or_forge_a_row() {
        let text = render(&keeping(["a\u{1b}[2J\nb\u{9b}".to_owned()].into_iter()), false, false);
        assert!(text.contains(r"a\u{1b}[2J\nb\u{9b}"), "{text}");
    }
}
