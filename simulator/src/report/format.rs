//! Figures and tables as people read them, for the terminal and for the page alike.

use std::borrow::Borrow;

use super::{Comparison, Cost, Decision, HOUR, Report, Step, Summary};

const WITH_NODES: &str = "with dead or interrupted nodes";

/// Text that is not escaped yet.
pub struct Grid {
    pub headers: Vec<&'static str>,
    /// The columns that hold words. The others hold figures.
    wordy: &'static [usize],
    pub rows: Vec<Vec<String>>,
}

impl Grid {
    fn new<const N: usize>(
        headers: [&'static str; N],
        wordy: &'static [usize],
        rows: impl Iterator<Item = [String; N]>,
    ) -> Self {
        Self { headers: headers.into(), wordy, rows: rows.map(Vec::from).collect() }
    }

    pub fn is_wordy(&self, column: impl Borrow<usize>) -> bool {
        self.wordy.contains(column.borrow())
    }
}

/// In its two largest units, such as `3m 20s`.
pub fn span(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    let (large, small) = match whole {
        0..60 => return format!("{whole}s"),
        60..3600 => (format!("{}m", whole / 60), format!(" {}s", whole % 60)),
        3600..=86_400 => (format!("{}h", whole / 3600), format!(" {}m", whole / 60 % 60)),
        _ => (format!("{}d", whole / 86_400), format!(" {}h", whole / 3600 % 24)),
    };
    if small.starts_with(" 0") { large } else { large + &small }
}

/// The time since the start, such as `2d 07:30:00`.
fn clock(seconds: f64) -> String {
    let whole = seconds as u64;
    let days = if whole >= 86_400 { format!("{}d ", whole / 86_400) } else { String::new() };
    format!("{days}{:02}:{:02}:{:02}", whole / 3600 % 24, whole / 60 % 60, whole % 60)
}

fn money(amount: f64) -> String {
    format!("{amount:.*}", if amount > 0.0 && amount < 1.0 { 3 } else { 2 })
}

fn over_bound(cost: &Cost) -> Option<String> {
    (cost.lower_bound > 0.0).then(|| format!("{:.2}×", cost.total / cost.lower_bound))
}

impl Step {
    fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// A label, a figure, and what goes with it.
pub type Headline = (&'static str, String, String);

pub fn headlines(report: &Report) -> [Headline; 6] {
    let (cost, wait, pods) = (&report.summary.cost, &report.summary.wait, &report.summary.pods);
    let drains = report.decisions.iter().filter(|decision| decision.step == Step::Drain).count();
    let removed: usize = report.groups.iter().map(|group| group.removed).sum();
    let mut ends = format!("{drains} drained, {removed} removed");
    let interrupted: usize = report.groups.iter().map(|group| group.interrupted).sum();
    if interrupted > 0 {
        ends += &format!(", {interrupted} interrupted");
    }
    let never_ready: usize = report.groups.iter().map(|group| group.never_ready).sum();
    if never_ready > 0 {
        ends += &format!(", {never_ready} never became Ready");
    }
    let against_bound = over_bound(cost).map(|ratio| format!("{ratio} the lower bound of {}", money(cost.lower_bound)));
    let mut waits = format!("95th {}, 99th {}", span(wait.p95), span(wait.p99));
    if wait.still_waiting > 0 {
        waits += &format!("; {} still waiting", wait.still_waiting);
    }
    let mut harm = format!("{} refused by a budget", pods.evictions_refused);
    for (count, what) in [(pods.preempted, "preempted"), (pods.lost_with_node, "lost with a node")] {
        if count > 0 {
            harm += &format!(", {count} {what}");
        }
    }
    [
        ("Paid", money(cost.total), against_bound.unwrap_or_else(|| "the lower bound is 0".into())),
        ("Machines bought", cost.machines_bought.to_string(), ends),
        ("Median pod wait", span(wait.median), waits),
        ("Evictions", pods.evicted.to_string(), harm),
        lost_work(&report.summary),
        outage(&report.summary),
    ]
}

fn lost_work(Summary { lost_work: lost, pods, .. }: &Summary) -> Headline {
    let mut detail = format!("{} running jobs stopped", lost.pods);
    let preempted = pods.lost_work_hours - lost.hours - lost.hours_with_node;
    for (hours, cause) in [(lost.hours_with_node, WITH_NODES), (preempted, "by preemption")] {
        if hours * HOUR >= 1.0 {
            detail += &format!("; another {} {cause}", span(hours * HOUR));
        }
    }
    ("Lost work", span(lost.hours * HOUR), detail)
}

fn outage(Summary { outage, .. }: &Summary) -> Headline {
    let mut detail = format!("{} of it of lone replicas", span(outage.of_lone_replicas_seconds));
    if outage.seconds_with_node > 0.0 {
        detail += &format!("; another {} {WITH_NODES}", span(outage.seconds_with_node));
    }
    ("Outage", span(outage.seconds), detail)
}

/// The groups that had a machine.
pub fn groups(report: &Report) -> Grid {
    let rows = report.groups.iter().filter(|group| group.initial + group.bought > 0).map(|group| {
        let [initial, bought, removed, interrupted] =
            [group.initial, group.bought, group.removed, group.interrupted].map(|count| count.to_string());
        let (name, hours) = (format!("{}/{}", group.pool, group.name), format!("{:.1}", group.machine_hours));
        [name, money(group.price), initial, bought, removed, interrupted, hours, money(group.cost)]
    });
    Grid::new(["Group", "An hour", "At first", "Bought", "Removed", "Interrupted", "Hours", "Paid"], &[0], rows)
}

pub fn reasons(report: &Report) -> Grid {
    let rows =
        report.reasons().into_iter().map(|((step, reason), count)| [step.word(), reason.into(), count.to_string()]);
    Grid::new(["Step", "Reason", "Count"], &[0, 1], rows)
}

pub fn unplaced(report: &Report) -> Grid {
    let rows = report
        .unplaced
        .iter()
        .map(|it| [it.reason.to_string(), it.pods.to_string(), format!("{}: {}", it.example, it.detail)]);
    Grid::new(["Unplaced at the end", "Pods", "Such as"], &[0, 2], rows)
}

pub fn decisions<'a>(decisions: impl Iterator<Item = &'a Decision>) -> Grid {
    let rows = decisions.map(|decision| {
        let count = if decision.step == Step::Buy { format!("{} × ", decision.count) } else { String::new() };
        let what = format!("{count}{}", decision.subject);
        [clock(decision.seconds), decision.pool.to_string(), decision.step.word(), what, decision.reason.clone()]
    });
    Grid::new(["Time", "Pool", "Step", "What", "Reason"], &[0, 1, 2, 3, 4], rows)
}

pub fn runs(comparison: &Comparison) -> Grid {
    let rows = comparison.runs.iter().enumerate().map(|(at, run)| {
        let [median, p95, p99] = [run.wait.median, run.wait.p95, run.wait.p99].map(span);
        let [number, waiting, evicted, bought] =
            [at + 1, run.wait.still_waiting, run.pods.evicted, run.cost.machines_bought].map(|count| count.to_string());
        let ratio = over_bound(&run.cost).unwrap_or_default();
        let [lost, outage, lone] =
            [run.lost_work.hours * HOUR, run.outage.seconds, run.outage.of_lone_replicas_seconds].map(span);
        let (policy, paid) = (run.policy.clone(), money(run.cost.total));
        [number, policy, paid, ratio, median, p95, p99, waiting, evicted, bought, lost, outage, lone]
    });
    let headers = [
        "#",
        "Policy",
        "Paid",
        "Of bound",
        "Median wait",
        "95th",
        "99th",
        "Still waiting",
        "Evicted",
        "Bought",
        "Lost work",
        "Outage",
        "Of lone",
    ];
    Grid::new(headers, &[1], rows)
}
