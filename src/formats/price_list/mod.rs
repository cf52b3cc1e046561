//! A CSV file of machine types and their prices, as someone typed it or as a cloud or a comparison site exports it.
//!
//! A whole export has gaps and oddities, so a bad row is an error only for whoever asks for its type.

mod columns;
mod size;
mod terms;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use ebbtide_model::UsageError;

use crate::sheet::{Row, Sheet, Table, period_of, plain};
use crate::text::printable;

pub use size::MachineType;

/// Every price is for Linux on demand, for an hour. Every error names the file, and the line if there is one.
pub struct PriceList {
    /// In the file's order.
    types: Vec<Type>,
    notes: Vec<String>,
}

struct Type {
    name: String,
    /// The usual region comes first. Empty if no row has a price.
    offers: Vec<Offer>,
    /// `None` if the file gives no price or no size.
    machine: Option<Result<MachineType, String>>,
}

struct Offer {
    region: Option<String>,
    price: Result<f64, String>,
}

/// What a file of machines holds.
pub enum Machines {
    /// It has prices.
    Types(Vec<MachineType>),
    /// It has none, so each row is a node.
    Nodes(Vec<MachineType>),
}

impl PriceList {
    pub fn read(path: &Path) -> Result<Self, String> {
        let sheet = Sheet { csv: path.to_owned(), ..Sheet::default() };
        let mut table = Table::read(&sheet, &columns::LAYOUT).map_err(|error| error.0)?;
        if !table.has("name") || !table.has("price") {
            return Err(table.error("found no header; name one column instance_type and one price").0);
        }
        table.settle_memory_unit(true);
        Self::of(&table, &sheet).map_err(|error| error.0)
    }

    /// What was chosen or left out, in sentences. A list of one price for each type has none.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// `None` if the type has no row, or if its row has no price. Letter case does not matter.
    pub fn price(&self, instance_type: &str) -> Result<Option<f64>, String> {
        self.price_in(instance_type, None)
    }

    /// The price in that region if the list has one, and else in the usual region.
    pub fn price_in(&self, instance_type: &str, region: Option<&str>) -> Result<Option<f64>, String> {
        let offers = self.find(instance_type).map_or(&[][..], |found| &found.offers);
        let is_there = |offer: &&Offer| offer.region.as_deref().zip(region).is_some_and(|(a, b)| plain(a) == plain(b));
        offers.iter().find(is_there).or(offers.first()).map(|offer| offer.price.clone()).transpose()
    }

    /// Whether the type has a row, with or without a price.
    pub fn lists(&self, instance_type: &str) -> bool {
        self.find(instance_type).is_some()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.types.iter().map(|each| each.name.as_str())
    }

    /// The types that have a usable price and a size, each in the usual region.
    pub fn machine_types(&self) -> Vec<MachineType> {
        self.types.iter().filter_map(|each| each.machine.clone()?.ok()).collect()
    }

    /// Sites write Azure's `Standard_D2s_v5` as `D2s v5`.
    fn find(&self, name: &str) -> Option<&Type> {
        let loose = |name: &str| plain(name).trim_start_matches("standard").to_owned();
        self.types.iter().find(|each| each.name.eq_ignore_ascii_case(name)).or_else(|| {
            let wanted = loose(name);
            let mut alike = self.types.iter().filter(|each| !wanted.is_empty() && loose(&each.name) == wanted);
            alike.next().filter(|_| alike.next().is_none())
        })
    }

    fn of(table: &Table, sheet: &Sheet) -> Result<Self, UsageError> {
        let (file, mut notes) = (table.origin(), table.notes.clone());
        if !sheet.columns.contains_key("price") {
            notes.extend(check_price_column(table)?);
        }
        let is_commented_out = |row: &Row<'_>| row.text("name").is_some_and(|name| name.starts_with('#'));
        let mut rows: Vec<_> = table.rows().filter(|row| !is_commented_out(row)).collect();
        let names: BTreeSet<_> = rows.iter().filter_map(|row| row.text("name")).collect();
        // With one row for each type, there is nothing to choose.
        let repeats = names.len() < rows.iter().filter_map(|row| row.text("name")).count();
        if repeats {
            // There, zero stands for a price that is paid in some other way, or for none.
            rows.retain(|row| row.text("name").is_some() && !matches!(row.amount("price"), Ok(Some(0.0))));
            let telling = terms::keep_linux_on_demand(table, &mut rows).join(", ");
            if !telling.is_empty() {
                notes.push(format!("Of {file}, only the rows for Linux on demand are used, going by {telling}."));
            }
        }
        if let Some(row) = rows.iter().find(|row| row.text("price").and_then(period_of).is_some_and(|it| it != 1.0)) {
            let line = row.line();
            notes.push(format!("Prices as at line {line} of {file} are converted to an hour. A month has 730."));
        }
        let regions = terms::regions(&rows);
        if let ([usual, _, ..], true) = (regions.as_slice(), repeats) {
            notes.push(format!(
                "{file} has {} regions. Where none is known, a type has its price in {usual}, or else in the region \
                 with the most types that has it. To use one region, keep only its rows.",
                regions.len()
            ));
        }
        let ranks: BTreeMap<_, _> = regions.into_iter().zip(0..).collect();
        let mut by_type = BTreeMap::<_, Vec<_>>::new();
        for row in rows {
            by_type.entry(row.text("name").map(str::to_lowercase).ok_or(row.line())).or_default().push(row);
        }
        let mut by_type: Vec<_> = by_type.into_values().collect();
        by_type.sort_by_key(|rows| rows.first().map(Row::line));
        let other_period = terms::other_period(table);
        let types = by_type.into_iter().map(|mut rows| {
            rows.sort_by_key(|row| row.text("region").and_then(|region| ranks.get(region)));
            Type::of(&rows, &other_period)
        });
        Ok(Self { types: types.collect(), notes: notes.iter().map(|note| printable(note).into_owned()).collect() })
    }
}

impl Type {
    /// `rows` are sorted by region.
    fn of<'t>(rows: &[Row<'t>], other_period: impl Fn(&Row<'t>) -> Option<&'t str>) -> Self {
        let name = rows.first().and_then(|row| row.text("name")).unwrap_or_default();
        let mut priced: Vec<_> = rows.iter().filter(|row| has_number(row, "price")).collect();
        if priced.iter().any(|row| other_period(row).is_none()) {
            priced.retain(|row| other_period(row).is_none());
        }
        let price = |rows: &[&Row<'t>]| {
            let price = rows[0].required("price")?;
            for row in rows {
                if let Some(period) = other_period(row) {
                    return Err(row.fault(&format!("{period:?} is not for an hour; give prices for an hour")));
                } else if row.required("price")? != price {
                    return Err(
                        row.fault(&format!("{name} has another price at line {}; keep one row", rows[0].line()))
                    );
                }
            }
            Ok(price)
        };
        let by_region: Vec<_> = priced.chunk_by(|a, b| a.text("region") == b.text("region")).collect();
        let has_size = |rows: &&&[&Row<'_>]| has_number(rows[0], "cpu") && has_number(rows[0], "memory");
        let machine = by_region.first().filter(has_size).map(|rows| {
            // Spot prices differ by zone, and the highest promises the least.
            let spot = rows.iter().filter_map(|row| row.amount("spot_price").ok()?).filter(|price| *price > 0.0);
            Ok(MachineType { price: price(rows)?, spot_price: spot.reduce(f64::max), ..size::machine(rows[0])? })
        });
        let offers = by_region.iter().map(|rows| Offer {
            region: rows[0].text("region").map(str::to_owned),
            price: price(rows).map_err(|error| error.0),
        });
        let is_sized = |machine: &Result<MachineType, _>| {
            !machine.as_ref().is_ok_and(|it| it.cpu_millis.min(it.memory_bytes) == 0)
        };
        let machine = machine.filter(is_sized).map(|machine| machine.map_err(|error: UsageError| error.0));
        Self { name: name.to_owned(), offers: offers.collect(), machine }
    }
}

impl Machines {
    /// Reads a file whose every machine is wanted. What was read, chosen and left out is added to `notes`.
    pub fn read(sheet: &Sheet, notes: &mut Vec<String>) -> Result<Self, UsageError> {
        let mut table = Table::read(sheet, &columns::LAYOUT)?;
        table.require("cpu").and(table.require("memory")).and(table.require_rows())?;
        notes.extend(table.describe());
        notes.extend(table.settle_memory_unit(!sheet.columns.contains_key("memory")));
        if !table.has("price") {
            notes.extend(table.notes.iter().cloned());
            return table.rows().map(|row| size::machine(&row)).collect::<Result<_, _>>().map(Self::Nodes);
        }
        let list = PriceList::of(&table, sheet)?;
        notes.extend(list.notes.iter().cloned());
        let faults: Vec<_> = list.types.iter().filter_map(|each| each.machine.as_ref()?.as_ref().err()).collect();
        match faults.first() {
            // A few odd rows in a long export are the exporter's. More are a mistake that the user can mend.
            Some(first) if faults.len() * 20 > list.types.len() => return Err(UsageError((*first).clone())),
            Some(first) => {
                notes.push(format!("Types that cannot be read, and are left out: {}. {first}.", faults.len()))
            }
            None => {}
        }
        let lacking: Vec<_> = list.types.iter().filter(|each| each.machine.is_none()).collect();
        if let Some(first) = lacking.first() {
            let (count, name) = (lacking.len(), printable(&first.name));
            notes.push(format!("Types that have no price or no size, and are left out: {count}, such as \"{name}\"."));
        }
        let types = list.machine_types();
        if types.is_empty() {
            Err(table.error("no row has a size and a price on demand"))
        } else {
            Ok(Self::Types(types))
        }
    }
}

/// A cell with no digit, such as `unavailable` or `shared`, says that there is no figure.
fn has_number(row: &Row<'_>, field: &str) -> bool {
    row.text(field).is_some_and(|cell| cell.contains(char::is_numeric))
}

/// Refuses a guess that may be wrong. Returns a note if there was a choice, or only a price on other terms.
fn check_price_column(table: &Table) -> Result<Option<String>, UsageError> {
    let (header, chosen) = (table.header(), table.header_of("price").unwrap_or_default());
    let best: Vec<_> = columns::on_demand(header).into_iter().map(|at| header.cell(at)).collect();
    if !columns::is_hourly(chosen) {
        return Err(table.error(&format!("the column {chosen:?} is not for an hour; give prices for an hour")));
    } else if best.len() > 1 {
        let best = best.join(", ");
        return Err(table.error(&format!("several columns hold prices ({best}); name only the one to use `price`")));
    }
    let is_notable = columns::prices(header).len() > 1 || !columns::is_linux_on_demand(chosen);
    Ok(is_notable.then(|| format!("The prices of {} are those in the column \"{chosen}\".", table.origin())))
}
