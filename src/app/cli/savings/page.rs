//! The answer as one page that needs no script and no other file.

use askama::Template;
use ebbtide_formats::dump::Partial;
use ebbtide_planner::savings::{Fleet, FleetNode};

use super::sections::{self, Section, money};
use crate::cli::plan::table::count;
use crate::commands::savings::Report;

/// The area, in square pixels, that the nodes of the dearer fleet share. A small cluster's nodes take less.
const AREA: f64 = 60_000.0;
const SIDES: (f64, f64) = (4.0, 72.0);

#[derive(Template)]
#[template(path = "cli/savings/page.html", config = "src/app/askama.toml")]
struct Page<'a> {
    headline: String,
    partial: Option<&'a Partial>,
    notes: &'a [String],
    pictures: [Picture; 2],
    sections: [Section; 5],
}

struct Picture {
    caption: String,
    tiles: Vec<Tile>,
}

/// One node. Its area is its price, and its coloured part is what pods request.
struct Tile {
    side: String,
    percent: String,
    /// `stays`, `goes` or `new`.
    fate: &'static str,
    about: String,
}

pub fn render(report: &Report, partial: Option<&Partial>) -> anyhow::Result<String> {
    let (now, settled) = (&report.savings.whole.now, &report.savings.whole.settled);
    let dearest = now.all.iter().chain(&settled.all).map(|node| node.price).fold(f64::EPSILON, f64::max);
    let scale = (AREA / now.price.price.max(settled.price.price)).min(SIDES.1.powi(2) / dearest);
    let pictures = [picture("Now", (now, settled, "goes"), scale), picture("Settled", (settled, now, "new"), scale)];
    let (headline, sections) = (sections::headline(report), sections::all(report, true));
    Ok(Page { headline, partial, notes: &report.prices.notes, pictures, sections }.render()?)
}

/// A node that `other` lacks has the fate `alone`. Both fleets are sorted by name.
fn picture(title: &str, (fleet, other, alone): (&Fleet, &Fleet, &'static str), scale: f64) -> Picture {
    let tile = |node: &FleetNode| {
        let (percent, pool) = (format!("{:.0}", 100.0 * node.fullness), node.pool.as_deref().unwrap_or("no pool"));
        let kept = node.kept.filter(|_| alone == "new").map(|reason| format!("; stays: {reason}")).unwrap_or_default();
        Tile {
            side: format!("{:.1}", (node.price * scale).sqrt().max(SIDES.0)),
            fate: other.all.binary_search_by(|it| it.name.cmp(&node.name)).map_or(alone, |_| "stays"),
            about: format!(
                "{} ({}, {pool}): {} an hour, {percent}% requested{kept}",
                node.name,
                node.kind,
                money(node.price)
            ),
            percent,
        }
    };
    let mut nodes: Vec<&FleetNode> = fleet.all.iter().collect();
    nodes.sort_by(|a, b| b.price.total_cmp(&a.price).then(b.fullness.total_cmp(&a.fullness)));
    let nodes_and_price = format!("{}, {} a month", count(fleet.nodes, "node"), money(fleet.price.monthly_price));
    Picture { caption: format!("{title}: {nodes_and_price}"), tiles: nodes.into_iter().map(tile).collect() }
}
