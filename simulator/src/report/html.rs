//! Reports as one page that needs no script and no other file.

use askama::Template;

use super::charts::{self, Chart};
use super::format::{self, Grid, Headline, span};
use super::{Comparison, Report};

/// More make the page slow to open. The JSON has them all.
const MAX_DECISIONS: usize = 2000;

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'a> {
    title: &'a str,
    subtitle: String,
    description: String,
    headlines: Vec<Headline>,
    charts: Vec<Chart>,
    tables: Vec<(String, Grid)>,
    notes: &'a [String],
}

pub fn report(report: &Report) -> anyhow::Result<String> {
    let decisions = match report.decisions.len() {
        count if count > MAX_DECISIONS => format!("The first {MAX_DECISIONS} of {count} decisions"),
        _ => "Decisions".into(),
    };
    let (length, policy) = (span(report.seconds), &report.summary.policy);
    let mut tables = vec![("Groups".into(), format::groups(report)), ("Reasons".into(), format::reasons(report))];
    if !report.unplaced.is_empty() {
        tables.push(("Pods that nothing was bought for".into(), format::unplaced(report)));
    }
    tables.push((decisions, format::decisions(report.decisions.iter().take(MAX_DECISIONS))));
    let page = Page {
        title: &report.scenario,
        subtitle: format!("{length} from {}, under {policy}, seed {}", report.start, report.seed),
        description: report.description.clone(),
        headlines: format::headlines(report).into(),
        charts: charts::of_report(report)?,
        tables,
        notes: &report.notes,
    };
    Ok(page.render()?)
}

pub fn comparison(comparison: &Comparison) -> anyhow::Result<String> {
    let page = Page {
        title: &comparison.scenario,
        subtitle: format!("{} runs of {}, seed {}", comparison.runs.len(), span(comparison.seconds), comparison.seed),
        description: comparison.verdict().unwrap_or_default(),
        headlines: Vec::new(),
        charts: vec![charts::cost_against_wait(comparison)?],
        tables: vec![("Runs".into(), format::runs(comparison))],
        notes: &comparison.notes,
    };
    Ok(page.render()?)
}
