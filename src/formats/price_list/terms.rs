//! A cloud's own list has a row for each system, term, tenancy and region of a type. These choose among them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::columns::is_hourly;
use crate::sheet::{Row, Table, plain};

/// Headers, and whether a cell under one is that of a shared Linux machine on demand. Both are plain.
type Term = (&'static [&'static str], fn(&str) -> bool);

const TERMS: [Term; 9] = [
    (&["termtype", "marketoption", "capacitytype", "lifecycle", "pricetype", "pricingmodel"], is_on_demand),
    (&["type"], |cell| !["reservation", "devtestconsumption"].contains(&cell)),
    (&["operatingsystem", "os"], |cell| ["linux", "linuxunix"].contains(&cell)),
    (&["tenancy"], |cell| ["shared", "default"].contains(&cell)),
    (&["preinstalledsw"], |cell| cell == "na"),
    (&["capacitystatus"], |cell| cell == "used"),
    (&["locationtype"], |cell| !cell.contains("outposts")),
    (&["productname"], |cell| !cell.contains("windows") && !cell.contains("cloudservices")),
    (&["skuname", "metername"], |cell| !cell.contains("spot") && !cell.contains("lowpriority")),
];

fn is_on_demand(cell: &str) -> bool {
    ["ondemand", "consumption", "payasyougo", "payg", "regular"].contains(&cell)
}

/// Leaves the rows for Linux on demand, and returns the headers that told the others apart.
pub(super) fn keep_linux_on_demand<'t>(table: &'t Table, rows: &mut Vec<Row<'t>>) -> Vec<&'t str> {
    let mut telling = Vec::new();
    for (at, header) in table.header().cells().enumerate() {
        let Some((_, is_wanted)) = TERMS.iter().find(|(headers, _)| headers.contains(&plain(header).as_str())) else {
            continue;
        };
        let before = rows.len();
        rows.retain(|row| row.cell(at).is_empty() || is_wanted(&plain(row.cell(at))));
        telling.extend((rows.len() < before).then_some(header));
    }
    telling
}

/// The cell of a column such as `Unit`, if it says that the row's price is not for an hour.
pub(super) fn other_period<'t>(table: &'t Table) -> impl Fn(&Row<'t>) -> Option<&'t str> {
    let is_unit = |header| ["unit", "unitofmeasure", "period", "per"].contains(&plain(header).as_str());
    let column = table.header().cells().position(is_unit);
    move |row| Some(row.cell(column?)).filter(|unit| !is_hourly(unit))
}

/// The region with the most types comes first. Between equals, the one that the file names first does.
pub(super) fn regions<'t>(rows: &[Row<'t>]) -> Vec<&'t str> {
    let mut regions = BTreeMap::new();
    for (region, row) in rows.iter().filter_map(|row| Some((row.text("region")?, row))) {
        regions.entry(region).or_insert((BTreeSet::new(), row.line())).0.insert(row.text("name"));
    }
    let mut ranked: Vec<_> = regions.into_iter().collect();
    ranked.sort_by_key(|(_, (types, line))| (Reverse(types.len()), *line));
    ranked.into_iter().map(|(region, _)| region).collect()
}
