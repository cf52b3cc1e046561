//! The answer in words and rows, which the terminal and the page both show.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use ebbtide_planner::savings::{Bill, Fleet, Price, RankedBlocker, Ranking, Savings};

use crate::cli::plan::table::{Row, count};
use crate::commands::savings::Report;

/// How many blockers and spenders are shown, and how many instance types of one fleet.
const SHOWN: usize = 8;
const SHOWN_TYPES: usize = 3;

pub struct Section {
    pub title: String,
    pub header: &'static [&'static str],
    pub rows: Vec<Row>,
    pub notes: Vec<String>,
}

pub fn headline(Report { savings, prices, .. }: &Report) -> String {
    let Bill { now, settled, saving, .. } = &savings.whole;
    let about = if prices.is_estimate { "about " } else { "" };
    let costs = format!("This cluster costs {about}{} a month.", money(now.price.monthly_price));
    let would = format!("{costs} Once ebbtide had settled, it would cost {}", money(settled.price.monthly_price));
    let evictions = count(savings.evictions, "eviction");
    match saving.saving.partial_cmp(&0.0) {
        Some(std::cmp::Ordering::Greater) => {
            format!("{would}: {} less, for {evictions}.", share(saving.saving, now.price.price))
        }
        Some(std::cmp::Ordering::Less) => format!("{would}, since it would buy room that is lacking now."),
        _ => format!("{costs} ebbtide would not lower that as things stand."),
    }
}

pub fn all(Report { savings, .. }: &Report, all: bool) -> [Section; 5] {
    let shown = if all { usize::MAX } else { SHOWN };
    [
        bills(savings),
        fleets(savings, all),
        blockers(&savings.ranking, shown),
        wider_choice(savings),
        spending(savings, shown),
    ]
}

/// The pools, and the whole cluster unless one pool is all of it.
fn parts(savings: &Savings) -> impl Iterator<Item = (&str, &Bill)> {
    let pools = savings.pools.iter().filter(|pool| pool.bill.now.nodes + pool.bill.settled.nodes > 0);
    let is_one = pools.clone().any(|pool| pool.bill.now.nodes == savings.whole.now.nodes) && pools.clone().count() == 1;
    pools.map(|pool| (pool.name.as_str(), &pool.bill)).chain((!is_one).then_some(("(all)", &savings.whole)))
}

fn bills(savings: &Savings) -> Section {
    let both = |price: Price| format!("{} ({})", money(price.monthly_price), money(price.price));
    let row = |(name, bill): (&str, &Bill)| {
        let saving = Price { price: bill.saving.saving, monthly_price: bill.saving.monthly_saving };
        [name.to_owned()]
            .into_iter()
            .chain([bill.now.price, bill.settled.price, bill.lower_bound, saving].map(both))
            .collect()
    };
    let placed = (savings.placed_pods > 0)
        .then(|| format!("The settled fleet also runs {} now waiting.", count(savings.placed_pods, "pod")));
    let unplaced = savings.unplaced_pods.iter().map(|(reason, pods)| {
        format!(
            "Nothing would be bought for {} ({reason}), so the settled price leaves that out.",
            count(*pods, "waiting pod")
        )
    });
    Section {
        title: "The bill, by the month (and by the hour)".into(),
        header: &["POOL", "NOW", "SETTLED", "LOWER BOUND", "SAVING"],
        rows: parts(savings).map(row).collect(),
        notes: placed.into_iter().chain(unplaced).collect(),
    }
}

fn fleets(savings: &Savings, all: bool) -> Section {
    let machines = |fleet: &Fleet| {
        let mut kinds: Vec<_> = fleet.machines.iter().collect();
        kinds.sort_by_key(|(_, count)| Reverse(**count));
        let rest: usize = kinds
            .drain(if all || kinds.len() <= SHOWN_TYPES + 1 { kinds.len() } else { SHOWN_TYPES }..)
            .map(|(_, count)| count)
            .sum();
        let named = kinds.iter().map(|(kind, count)| format!("{count} x {kind}"));
        let named: Vec<_> = named.chain((rest > 0).then(|| format!("{rest} more"))).collect();
        if named.is_empty() { "none".into() } else { named.join(", ") }
    };
    let row = |(name, Bill { now, settled, .. }): (&str, &Bill)| {
        vec![name.to_owned(), format!("{} -> {}", now.nodes, settled.nodes), machines(now), machines(settled)]
    };
    Section {
        title: "The fleet".into(),
        header: &["POOL", "NODES", "NOW", "SETTLED"],
        rows: parts(savings).map(row).collect(),
        notes: Vec::new(),
    }
}

fn blockers(ranking: &Ranking, shown: usize) -> Section {
    let listed = &ranking.blockers[..shown.min(ranking.blockers.len())];
    let row = |it: &RankedBlocker| {
        let together = it.together.as_ref().map(|together| {
            let others = match together.with.as_slice() {
                [one] => one.clone(),
                several => format!("{} others", several.len()),
            };
            format!(" ({} with {others})", money(together.saving.monthly_saving))
        });
        let saving = format!("{}{}", money(it.saving.monthly_saving), if it.overlaps { " *" } else { "" });
        vec![saving, it.kind.to_string(), format!("{}{}", it.subject, together.unwrap_or_default())]
    };
    let mut notes = Vec::new();
    let mut told = BTreeSet::new();
    notes.extend(listed.iter().filter(|it| told.insert(it.kind)).map(|it| format!("{}: {}", it.kind, it.change)));
    if listed.iter().any(|it| it.overlaps) {
        notes.push("* These figures overlap, so do not add them up.".into());
    }
    let unlisted = ranking.blockers.len() - listed.len() + ranking.untried_blockers;
    let kinds = ranking.blocker_kinds.iter().map(|it| format!("{} {}", it.kind, money(it.saving.monthly_saving)));
    let kinds = Vec::from_iter(kinds).join(", ");
    if unlisted > 0 && !kinds.is_empty() {
        notes.push(format!("With the {unlisted} that are not listed, each kind holds: {kinds}."));
    }
    notes.push(match ranking.all_blockers.monthly_saving {
        0.0 => "Nothing: lifting every blocker would save no more.".into(),
        all if listed.is_empty() => {
            format!("No blocker saves anything alone. Lifting all would save {} a month more.", money(all))
        }
        all => format!("Lifting every blocker would save {} a month more.", money(all)),
    });
    Section {
        title: "What holds the rest".into(),
        header: &["A MONTH", "BLOCKER", "ON"],
        rows: listed.iter().map(row).collect(),
        notes,
    }
}

fn wider_choice(savings: &Savings) -> Section {
    let rows = savings
        .wider_choice
        .iter()
        .map(|it| vec![it.monthly_saving.map_or("-".into(), money), it.kind.to_string(), it.detail.into()]);
    Section {
        title: "What a wider choice would save".into(),
        header: &["A MONTH", "CHOICE", "DETAIL"],
        rows: rows.collect(),
        notes: Vec::new(),
    }
}

fn spending(Savings { spending, whole, .. }: &Savings, shown: usize) -> Section {
    let row =
        |name: &str, monthly: f64| vec![money(monthly), share(monthly, whole.now.price.monthly_price), name.to_owned()];
    let (listed, rest) = spending.spenders.split_at(shown.min(spending.spenders.len()));
    let mut rows: Vec<Row> = listed.iter().map(|it| row(&it.name, it.price.monthly_price)).collect();
    rows.extend(
        (!rest.is_empty())
            .then(|| row(&format!("({} more)", rest.len()), rest.iter().map(|it| it.price.monthly_price).sum())),
    );
    rows.push(row("(idle)", spending.idle.monthly_price));
    let title = format!(
        "Who spends it now, by {}",
        spending.label.as_ref().map_or("namespace".into(), |key| format!("the label {key}"))
    );
    Section { title, header: &["A MONTH", "SHARE", "NAME"], rows, notes: Vec::new() }
}

fn share(part: f64, whole: f64) -> String {
    format!("{:.0}%", if whole > 0.0 { 100.0 * part / whole } else { 0.0 })
}

/// With three significant digits at least, and no currency, since prices may be in any.
pub fn money(amount: f64) -> String {
    let decimals = match amount.abs() {
        0.0 | 100.0.. => 0,
        1.0.. => 2,
        _ => 3,
    };
    format!("{amount:.decimals$}")
}
