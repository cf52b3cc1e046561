//! Prices by instance type, from a CSV file.

use std::collections::BTreeMap;

use ebbtide_model::config::{Config, Group};
use ebbtide_model::{Name, keys};

use super::yaml::{KeyPath, Problem, nearest};
use crate::spreadsheet::{self, CURRENCY_SIGNS, DecimalMark, NumberError, Row, SEPARATORS, Table};
use crate::text;

const MAX_BYTES: usize = 64 << 20;
/// Headings, in lower case and with only their letters. An earlier one is preferred.
const TYPE_HEADINGS: [&str; 8] =
    ["instancetype", "apiname", "machinetype", "vmsize", "instance", "type", "sku", "name"];

/// Gives each group that states no price the one in its row.
pub(super) fn fill_from_csv(config: &mut Config) -> Result<(), Problem> {
    let Some(path) = config.prices.csv.clone() else {
        return Ok(());
    };
    let file = path.display();
    let of_file = |message| Problem { path: KeyPath::default().dotted("prices.csv"), message };
    let text = text::read_file(&path, MAX_BYTES).map_err(|error| of_file(format!("{file}: {error}")))?;
    let list = PriceList::of(&text).map_err(|cause| of_file(format!("{file}:{cause}")))?;
    let has_rates = config.prices.has_rates();
    for (pool_index, pool) in config.pools.iter_mut().enumerate() {
        for (index, group) in pool
            .groups
            .iter_mut()
            .enumerate()
            .filter(|(_, group)| group.price.is_none() && group.requirements.is_none())
        {
            let wanted = instance_type(group);
            group.price = list.price(&wanted).map_err(|cause| of_file(format!("{file}:{cause}")))?;
            if group.price.is_none() && !has_rates {
                let known: Vec<_> = list.rows.keys().map(String::as_str).collect();
                let guess =
                    nearest(&wanted, &known).map(|near| format!(" (the nearest is {near})")).unwrap_or_default();
                return Err(Problem {
                    path: KeyPath::default().key("pools").index(pool_index).key("groups").index(index),
                    message: format!(
                        "{file} has no row for {wanted}{guess}; add one, or set `instance_type` or `price`"
                    ),
                });
            }
        }
    }
    Ok(())
}

fn instance_type(group: &Group) -> Name {
    let mut labels = group.selector().equalities();
    labels.overlay(&group.node.labels);
    let label = labels.get(keys::INSTANCE_TYPE).or_else(|| labels.get(keys::BETA_INSTANCE_TYPE));
    group.instance_type.as_ref().or(label).unwrap_or(&group.name).clone()
}

/// Only the rows that a group needs are judged, since a provider's whole list has gaps. Errors begin with a line.
struct PriceList {
    mark: Option<DecimalMark>,
    price_column: usize,
    /// How many cells the header has.
    width: usize,
    /// By instance type, in lower case.
    rows: BTreeMap<String, Vec<Row>>,
}

impl PriceList {
    fn of(text: &str) -> Result<Self, String> {
        let recognise = |at: usize, row: &Row| match columns(row) {
            Some(columns) => (2, Some(columns)),
            None => (usize::from(at == 0 && is_bare(row)), None),
        };
        let table = Table::read(text, |row| row.cell(0).starts_with('#'), recognise);
        let table = table.map_err(|quote| format!("{}: {quote}", quote.line))?;
        let Some(mut table) = table.filter(|it| it.columns.is_some() || is_bare(&it.header)) else {
            return Err("1: found no header; name one column instance_type and one price".into());
        };
        if table.columns.is_none() {
            table.rows.insert(0, table.header.clone());
        }
        let columns = table.columns.clone().unwrap_or(Ok((0, 1)));
        let (type_column, price_column) = columns.map_err(|cause| format!("{}: {cause}", table.header.line))?;
        let mark = table.decimal_mark(table.rows.iter().map(|row| without_code(row.cell(price_column))));
        let mut rows = BTreeMap::<_, Vec<_>>::new();
        for row in table.rows {
            rows.entry(row.cell(type_column).to_lowercase()).or_default().push(row);
        }
        Ok(Self { mark, price_column, width: table.header.width(), rows })
    }

    fn price(&self, instance_type: &str) -> Result<Option<f64>, String> {
        let mut found: Option<(usize, f64)> = None;
        for row in self.rows.get(&instance_type.to_lowercase()).into_iter().flatten() {
            let line = row.line;
            if row.is_wider_than(self.width) {
                return Err(format!("{line}: this row has more cells than the header; quote any cell with a comma"));
            }
            let (own, next) = (row.cell(self.price_column), row.cell(self.price_column + 1));
            if own == "0" && !next.is_empty() && next.bytes().all(|byte| byte.is_ascii_digit()) {
                return Err(format!("{line}: this may be the price 0,{next}; write 0.{next}, or 0.0 if it is free"));
            }
            let price = amount(own, self.mark).map_err(|error| match error {
                NumberError::Ambiguous => {
                    format!("{line}: {own:?} {error}; write it with no thousands mark and with two or four decimals")
                }
                _ => format!("{line}: {own:?} {error}"),
            })?;
            if let Some((first, _)) = found.filter(|(_, known)| *known != price) {
                return Err(format!("{line}: {instance_type} has another price at line {first}; keep one row"));
            }
            found = Some((line, price));
        }
        Ok(found.map(|(_, price)| price))
    }
}

/// Whether the row is an instance type and a price, as the first row of a file with no header is.
fn is_bare(row: &Row) -> bool {
    row.width() == 2
        && !row.cell(0).bytes().any(|byte| SEPARATORS.contains(&byte))
        && amount(row.cell(1), None) != Err(NumberError::Other)
}

/// Drops the letters of `USD 1`, `US$1` or `R$ 1`.
fn without_code(cell: &str) -> &str {
    let rest = cell.trim_start_matches(|c: char| c.is_ascii_uppercase());
    if cell.len() - rest.len() > 1 || rest.starts_with(CURRENCY_SIGNS) { rest } else { cell }
}

/// A currency may follow it. One letter alone, as in `5K`, is something else.
fn amount(cell: &str, mark: Option<DecimalMark>) -> Result<f64, NumberError> {
    let (digits, unit) = spreadsheet::split_unit(without_code(cell));
    let is_currency = unit.len() != 1 && unit.bytes().all(|byte| byte.is_ascii_uppercase());
    if is_currency { spreadsheet::number(&digits, mark) } else { Err(NumberError::Other) }
}

const NOT_HOURLY: [&str; 9] = ["month", "year", "annual", "daily", "perday", "week", "minute", "second", "cents"];

/// The columns of the instance type and of the price, if this row is the header.
fn columns(row: &Row) -> Option<Result<(usize, usize), String>> {
    let letters = |cell: &str| cell.to_lowercase().replace(|c: char| !c.is_alphabetic(), "");
    let headings: Vec<_> = row.cells().map(letters).collect();
    let position = |wanted: &str| headings.iter().position(|heading| heading == wanted);
    let type_column = TYPE_HEADINGS.into_iter().find_map(position)?;
    let holding = |words: &[&str], at: usize| words.iter().any(|word| headings[at].contains(word));
    let mut prices: Vec<_> = (0..headings.len()).filter(|at| holding(&["price", "cost", "hourly"], *at)).collect();
    if prices.iter().any(|at| headings[*at] == "price") {
        prices.retain(|at| headings[*at] == "price");
    }
    match prices[..] {
        [] => None,
        [at] if holding(&NOT_HOURLY, at) || headings[at].ends_with("mo") => {
            Some(Err(format!("the column {:?} is not for an hour; give prices for an hour", row.cell(at))))
        }
        [at] => Some(Ok((type_column, at))),
        _ => Some(Err("several columns hold prices; name only the one to use `price`".into())),
    }
}
