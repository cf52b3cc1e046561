//! Charts as inline SVG. No text from outside goes into one: names stand in a legend, which the page escapes.

use plotters::coord::Shift;
use plotters::prelude::*;

use super::format::span;
use super::{Comparison, Report, rounded};

const SIZE: (u32, u32) = (560, 200);
/// Each shows on a light page and on a dark one.
const PALETTE: [RGBColor; 8] = [
    RGBColor(0x2f, 0x8f, 0xd8),
    RGBColor(0xe8, 0x83, 0x2a),
    RGBColor(0x2c, 0xa8, 0x7f),
    RGBColor(0xc8, 0x64, 0xb4),
    RGBColor(0xc9, 0xa8, 0x1c),
    RGBColor(0x86, 0x78, 0xe0),
    RGBColor(0xdd, 0x55, 0x55),
    RGBColor(0x88, 0x90, 0x98),
];
const GRID: RGBAColor = RGBAColor(0x88, 0x90, 0x98, 0.25);
const FONT: (&str, u32) = ("sans-serif", 14);

pub struct Chart {
    pub title: String,
    pub svg: String,
    /// Names and CSS colours.
    pub legend: Vec<(String, String)>,
}

type Series = (String, Vec<f64>);

pub fn of_report(report: &Report) -> anyhow::Result<Vec<Chart>> {
    let timeline = &report.timeline;
    let mut charts = Vec::new();
    let is_asked_for = |values: &[f64]| values.iter().any(|value| *value > 0.0);
    for (name, series) in
        timeline.resources.iter().filter(|(_, r)| is_asked_for(&r.requested) || is_asked_for(&r.waiting))
    {
        let (title, unit) = match name.as_str() {
            "cpu" => ("cores", 1.0),
            "memory" => ("GiB of memory", f64::from(1 << 30)),
            other => (other, 1.0),
        };
        let scaled =
            |label: &str, values: &[f64]| (label.to_owned(), values.iter().map(|value| value / unit).collect());
        let areas = [scaled("requested", &series.requested), scaled("waiting", &series.waiting)];
        let title = format!("Demand against capacity, in {title}");
        charts.push(over_time(report, title, &areas, Some(scaled("capacity", &series.capacity)))?);
    }
    let (bound, price) =
        (("lower bound".into(), timeline.lower_bound.clone()), ("price".into(), timeline.price.clone()));
    charts.push(over_time(report, "Machines by group".into(), &machines(report), None)?);
    charts.push(over_time(report, "Price an hour, against its lower bound".into(), &[bound], Some(price))?);
    let waiting = [("pods".into(), timeline.waiting_pods.clone())];
    charts.push(over_time(report, "Pods waiting for a node".into(), &waiting, None)?);
    Ok(charts)
}

/// The groups that ran longest, and the rest as one if there are more than colours.
fn machines(report: &Report) -> Vec<Series> {
    let mut used: Vec<_> =
        report.groups.iter().zip(&report.timeline.machines).filter(|(g, _)| g.machine_hours > 0.0).collect();
    used.sort_by(|(left, _), (right, _)| right.machine_hours.total_cmp(&left.machine_hours));
    let mut series: Vec<Series> =
        used.iter().map(|(g, values)| (format!("{}/{}", g.pool, g.name), (*values).clone())).collect();
    if series.len() > PALETTE.len() {
        let rest = series.split_off(PALETTE.len() - 1);
        let sums = (0..report.timeline.price.len()).map(|step| rest.iter().map(|(_, values)| values[step]).sum());
        series.push((format!("{} other groups", rest.len()), sums.collect()));
    }
    series
}

/// `areas` are stacked, and `line` is drawn over them.
fn over_time(report: &Report, title: String, areas: &[Series], line: Option<Series>) -> anyhow::Result<Chart> {
    let (unit, suffix) = match report.seconds as u64 {
        0..=10_800 => (60.0, "m"),
        10_801..=259_200 => (3600.0, "h"),
        _ => (86_400.0, "d"),
    };
    let step = report.timeline.step_seconds / unit;
    let points =
        |values: &[f64]| values.iter().enumerate().map(|(at, y)| ((at as f64 + 0.5) * step, *y)).collect::<Vec<_>>();
    let mut levels = vec![vec![0.0; report.timeline.price.len()]];
    for (at, (_, values)) in areas.iter().enumerate() {
        levels.push(levels[at].iter().zip(values).map(|(below, value)| below + value).collect());
    }
    let top = levels.iter().chain(line.iter().map(|(_, values)| values)).flatten().copied().fold(0.0, f64::max);
    let mut svg = String::new();
    {
        let root = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        let mut chart = frame(&root).build_cartesian_2d(0.0..report.seconds / unit, 0.0..headroom(top))?;
        let x_label = |x: &f64| format!("{}{suffix}", short(x));
        let mut mesh = chart.configure_mesh();
        mesh.max_light_lines(0).bold_line_style(GRID).axis_style(GRID).label_style(FONT).x_labels(13).y_labels(7);
        mesh.x_label_formatter(&x_label).y_label_formatter(&short).draw()?;
        for (band, colour) in levels.windows(2).zip(PALETTE) {
            let outline: Vec<_> = points(&band[1]).into_iter().chain(points(&band[0]).into_iter().rev()).collect();
            chart.draw_series([Polygon::new(outline, colour.mix(0.8))])?;
        }
        if let Some((_, values)) = &line {
            chart.draw_series([PathElement::new(points(values), PALETTE[areas.len()].stroke_width(2))])?;
        }
        root.present()?;
    }
    Ok(Chart { title, svg, legend: legend(areas.iter().chain(&line).map(|(name, _)| name.as_str())) })
}

/// Each run is a point, with its number in the table.
pub fn cost_against_wait(comparison: &Comparison) -> anyhow::Result<Chart> {
    let percentile = comparison.goal.map(|goal| goal.percentile).unwrap_or_default();
    let points: Vec<_> = comparison.runs.iter().map(|run| (percentile.of(&run.wait), run.cost.total)).collect();
    let limit = comparison.goal.map(|goal| goal.max_wait_seconds);
    let right = headroom(points.iter().map(|(x, _)| *x).chain(limit).fold(10.0, f64::max));
    let top = headroom(points.iter().map(|(_, y)| *y).fold(0.0, f64::max));
    let mut svg = String::new();
    {
        let root = SVGBackend::with_string(&mut svg, (2 * SIZE.0, 380)).into_drawing_area();
        let mut chart = frame(&root).build_cartesian_2d(0.0..right, 0.0..top)?;
        let x_label = |x: &f64| span(*x);
        let mut mesh = chart.configure_mesh();
        mesh.max_light_lines(0).bold_line_style(GRID).axis_style(GRID).label_style(FONT);
        mesh.x_label_formatter(&x_label).y_label_formatter(&short).draw()?;
        chart.draw_series(limit.map(|x| PathElement::new([(x, 0.0), (x, top)], PALETTE[2].stroke_width(2))))?;
        chart.draw_series(points.iter().enumerate().map(|(at, point)| {
            let dot = Circle::new((0, 0), 5, PALETTE[usize::from(comparison.best == Some(at))].filled());
            EmptyElement::at(*point) + dot + Text::new((at + 1).to_string(), (8, -12), FONT)
        }))?;
        root.present()?;
    }
    let names = ["a run", "the cheapest that meets the goal", "the goal"].into_iter().filter(|_| limit.is_some());
    Ok(Chart { title: format!("Cost, against the {} wait", percentile.name()), svg, legend: legend(names) })
}

fn frame<'a, 'b>(root: &'a DrawingArea<SVGBackend<'b>, Shift>) -> ChartBuilder<'a, 'static, SVGBackend<'b>> {
    let mut builder = ChartBuilder::on(root);
    builder.margin_top(8).margin_right(18).x_label_area_size(24).y_label_area_size(46);
    builder
}

fn headroom(top: f64) -> f64 {
    if top > 0.0 { top * 1.08 } else { 1.0 }
}

fn short(value: &f64) -> String {
    match *value {
        value if value >= 1e6 => format!("{}M", rounded(value / 1e6)),
        value if value >= 1e3 => format!("{}k", rounded(value / 1e3)),
        value => rounded(value).to_string(),
    }
}

fn legend<'a>(names: impl Iterator<Item = &'a str>) -> Vec<(String, String)> {
    names.zip(PALETTE).map(|(name, RGBColor(r, g, b))| (name.to_owned(), format!("#{r:02x}{g:02x}{b:02x}"))).collect()
}
