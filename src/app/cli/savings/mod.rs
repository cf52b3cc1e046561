//! `ebbtide savings`.

mod page;
mod sections;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::Context;
use ebbtide_formats::price_list::PriceList;
use ebbtide_formats::text::printable;
use ebbtide_model::UsageError;

use super::operating::Reporter;
use super::plan::table::table;
use super::plan::{OutputArgs, SituationArgs};
use crate::commands::savings::{self, Report, Request};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    situation: SituationArgs,
    /// A CSV file of instance types with their prices for an hour [default: the config's prices, or else default rates]
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,
    /// Tell spending by this label of the pods or of their namespaces [default: by namespace]
    #[arg(long, value_name = "KEY")]
    by_label: Option<String>,
    /// Also write a page with a picture of the nodes, as one HTML file
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    output: OutputArgs,
    /// List every blocker, instance type and spender in the table, not only the largest
    #[arg(long)]
    all: bool,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    args.report.as_deref().map(check_place).transpose()?;
    let prices = args.prices.as_deref().map(PriceList::read).transpose().map_err(UsageError)?;
    let mut situation = args.situation.load().await?;
    let (partial, request) = (situation.partial.take(), Request { prices, label: args.by_label.map(Into::into) });
    let reporter = io::stderr().is_terminal().then(Reporter::start);
    let report = savings::report(situation, request, &|text| reporter.iter().for_each(|it| it.say(text)))?;
    drop(reporter);
    // The page comes first so that a closed pipe does not lose it, and its error last so that it loses nothing else.
    let written = args.report.map_or(Ok(()), |path| {
        let page = page::render(&report, partial.as_ref())?;
        std::fs::write(&path, page).with_context(|| format!("cannot write {}", path.display()))
    });
    args.output.print_qualified((&report, partial.as_ref()), || text(&report, args.all)).and(written)
}

/// A slip such as `--report cluster.json` must not cost the user a file.
fn check_place(path: &Path) -> Result<(), UsageError> {
    let is_page = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("html") || it.eq_ignore_ascii_case("htm"));
    match path.parent().filter(|folder| !folder.as_os_str().is_empty() && !folder.is_dir()) {
        Some(folder) => Err(UsageError(format!("--report: there is no folder {}", folder.display()))),
        None if path.is_dir() || path.is_file() && !is_page => {
            Err(UsageError(format!("--report would replace {}; name a file that ends in .html", path.display())))
        }
        None => Ok(()),
    }
}

fn text(report: &Report, all: bool) -> String {
    let lines = |lines: &[String]| lines.iter().map(|line| format!("{}\n", printable(line))).collect::<String>();
    let mut text = lines(&[sections::headline(report)]) + &lines(&report.prices.notes);
    for section in sections::all(report, all) {
        text += &format!("\n{}\n", printable(&section.title));
        text += &table(section.header, section.rows);
        if !section.notes.is_empty() {
            text += &format!("\n{}", lines(&section.notes));
        }
    }
    text
}
