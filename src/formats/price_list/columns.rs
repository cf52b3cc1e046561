//! The columns of a list of machines. An export has dozens of prices, and the one for Linux on demand is wanted.

use std::cmp::Reverse;

use crate::sheet::{self, Field, Layout, Measure, chosen_field, field, plain};
use crate::spreadsheet::{NumberError, Row, SEPARATORS};

pub(super) const LAYOUT: Layout = Layout { fields: &FIELDS, flag: "--machine-column", is_comment, is_bare };

#[rustfmt::skip]
const FIELDS: [Field; 11] = [
    field("name", Measure::Text, &[
        "instancetype", "apiname", "machinetype", "vmsize", "armskuname", "servertype", "instancename", "vmname",
        "name", "instance", "type", "sku", "slug", "flavor", "plan", "size",
    ]),
    chosen_field("price", Measure::Price, |header| on_demand(header).first().copied()),
    chosen_field("spot_price", Measure::Price, spot),
    field("cpu", Measure::Millicores, &[
        "allocatablecpu", "cpu", "cpus", "vcpu", "vcpus", "cores", "numberofcores", "guestcpus", "cpunum", "cpucount",
        "vcpucount",
    ]),
    field("memory", Measure::Bytes, &["allocatablememory", "memory", "instancememory", "mem", "ram", "memorysize"]),
    field("pods", Measure::Number, &["maxpods", "pods"]),
    field("gpu", Measure::Gpus, &[
        "gpus", "gpu", "numgpu", "numgpus", "gpunum", "gpunumber", "gpucount", "acceleratorcount", "nvidiacomgpu",
    ]),
    field("gpu_model", Measure::Text, &["gpumodel", "gputype", "gpuname", "acceleratorname", "acceleratortype", "model"]),
    field("arch", Measure::Text, &["arch", "architecture", "cpuarchitecture", "cpuarchitecturetype"]),
    field("processor", Measure::Text, &["physicalprocessor", "processor", "cpuplatform", "cputype"]),
    field("region", Measure::Text, &["region", "regioncode", "armregionname", "regionid", "regionname", "location"]),
];

// Parts of headers, as `plain` writes them.
const PRICE: [&str; 8] = ["price", "pricing", "cost", "hourly", "perhour", "ondemand", "payasyougo", "payg"];
const HOUR: [&str; 3] = ["h", "hr", "hour"];
#[rustfmt::skip]
const NO_MACHINES_PRICE: [&str; 20] = [
    "description", "currency", "region", "effective", "pricetype", "model", "center", "centre", "surcharge", "emr",
    "ebs", "ipv4", "traffic", "percpu", "pervcpu", "percore", "pergb", "pergib", "pergpu", "performance",
];
const SPOT: [&str; 2] = ["spot", "preemptible"];
#[rustfmt::skip]
const OTHER_TERMS: [&str; 18] = [
    "windows", "mswin", "rhel", "redhat", "sles", "suse", "ubuntupro", "sql", "dedicated", "lowpriority", "reserv",
    "saving", "commit", "cud", "sud", "upfront", "1y", "3y",
];
const NOT_HOURLY: [&str; 9] = ["month", "year", "annual", "daily", "perday", "week", "minute", "second", "cents"];

fn says(header: &str, parts: &[&str]) -> bool {
    parts.iter().any(|part| header.contains(part))
}

/// The columns that hold some price of a machine, with their plain headers.
pub(super) fn prices(header: &Row) -> Vec<(usize, String)> {
    let is_price = |(_, header): &(usize, String)| {
        // As in `$/hr`, `EUR/h` or `hourSpot`.
        let rest = ["usd", "eur", "gbp", "spot"].iter().fold(header.clone(), |rest, word| rest.replace(word, ""));
        (says(header, &PRICE) || HOUR.contains(&rest.as_str())) && !says(header, &NO_MACHINES_PRICE)
    };
    header.cells().map(plain).enumerate().filter(is_price).collect()
}

pub(super) fn is_hourly(header: &str) -> bool {
    let header = plain(header);
    !says(&header, &NOT_HOURLY) && !header.ends_with("mo")
}

pub(super) fn is_linux_on_demand(header: &str) -> bool {
    let header = plain(header);
    !says(&header, &OTHER_TERMS) && !says(&header, &SPOT)
}

/// The columns with the best claim to be the price. More than one is a tie.
pub(super) fn on_demand(header: &Row) -> Vec<usize> {
    let merit = |header: &str| {
        let signs: [&[&str]; 4] =
            [&["ondemand", "payasyougo", "payg"], &["linux"], &["hour", "hr"], &["retail", "net"]];
        (is_linux_on_demand(header), is_hourly(header), header == "price", signs.map(|parts| says(header, parts)))
    };
    let prices = prices(header);
    let best = prices.iter().map(|(_, header)| merit(header)).max();
    // Among prices that are all on other terms, none is better.
    let is_best = |header: &str| best.is_some_and(|best| !best.0 || best == merit(header));
    prices.iter().filter(|(_, header)| is_best(header)).map(|(at, _)| *at).collect()
}

/// An average is nearer to the bill than a minimum.
fn spot(header: &Row) -> Option<usize> {
    let is_spot = |header: &str| says(header, &SPOT) && !says(header, &OTHER_TERMS) && is_hourly(header);
    let columns = prices(header).into_iter().filter(|(_, header)| is_spot(header));
    columns.min_by_key(|(_, header)| Reverse(says(header, &["average", "avg"]))).map(|(at, _)| at)
}

/// A header may begin with `#`, as in `#,name,price`.
fn is_comment(row: &Row) -> bool {
    row.cell(0).starts_with(if row.width() < 3 { "#" } else { "# " })
}

/// Whether the row is an instance type and a price, as the first row of a file with no header is.
fn is_bare(row: &Row) -> bool {
    row.width() == 2
        && !row.cell(0).bytes().any(|byte| SEPARATORS.contains(&byte))
        && sheet::price(row.cell(1), None, None) != Err(NumberError::Other)
}
