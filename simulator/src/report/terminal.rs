//! Reports as plain text.

use comfy_table::{CellAlignment, Table, presets};
use ebbtide_formats::text::printable;

use super::format::{self, Grid, span};
use super::{Comparison, Report, Step};

/// How many of its decisions the story of a run tells.
const STORY_LENGTH: usize = 14;

/// With `story`, some of the decisions are listed as well.
pub fn report(report: &Report, story: bool) -> String {
    let title =
        format!("{}: {} under {}, seed {}", report.scenario, span(report.seconds), report.summary.policy, report.seed);
    let mut parts = vec![lines([title.as_str()].into_iter().chain(report.description.lines()))];
    if story {
        let told: Vec<_> = report.decisions.iter().filter(|decision| decision.step != Step::Remove).collect();
        let sample = format::decisions(told.iter().copied().step_by(told.len().div_ceil(STORY_LENGTH).max(1)));
        parts.push(format!("{} of its {} decisions:\n{}", sample.rows.len(), report.decisions.len(), table(&sample)));
    }
    parts.extend(
        [format::groups(report), format::reasons(report), format::unplaced(report)]
            .iter()
            .filter(|grid| !grid.rows.is_empty())
            .map(table),
    );
    let headlines =
        format::headlines(report).map(|(label, figure, detail)| format!("{label:<16}{figure:>10}  {detail}"));
    parts.push(lines(headlines.iter().map(String::as_str)));
    finish(parts, &report.notes)
}

pub fn comparison(comparison: &Comparison) -> String {
    let title = format!("{}: {}, seed {}", comparison.scenario, span(comparison.seconds), comparison.seed);
    let mut parts = vec![printable(&title).into_owned(), table(&format::runs(comparison))];
    parts.extend(comparison.verdict().map(|verdict| printable(&verdict).into_owned()));
    finish(parts, &comparison.notes)
}

fn finish(mut parts: Vec<String>, notes: &[String]) -> String {
    if !notes.is_empty() {
        parts.push(lines(notes.iter().map(String::as_str)));
    }
    parts.join("\n\n") + "\n"
}

fn lines<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    lines.map(printable).collect::<Vec<_>>().join("\n")
}

fn table(grid: &Grid) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(&grid.headers);
    table.add_rows(grid.rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect::<Vec<_>>()));
    for (at, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if !grid.is_wordy(at) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}
