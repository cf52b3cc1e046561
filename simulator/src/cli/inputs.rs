//! The options that say what to simulate.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ebbtide_formats::sheet::{DateOrder, DecimalMark};
use ebbtide_model::UsageError;

use crate::input;
use crate::scenario::{BUILTIN, Load, Scenario, Sheet};
use crate::simulation::Policy;

#[derive(clap::Args)]
#[command(next_help_heading = "What to simulate")]
pub struct InputArgs {
    /// A scenario file, or one of: shop, ci, gpu-batch, spot, sold-out, catalogue, homelab, migration
    scenario: Option<PathBuf>,
    /// A saved cluster to start from, or a recording whose workload is run again
    #[arg(long, value_name = "PATH", num_args = 1..)]
    from: Vec<PathBuf>,
    /// A CSV file with one pod a row
    #[arg(long, value_name = "CSV")]
    trace: Option<PathBuf>,
    /// Where a field of the trace stands, such as memory=RAM:GiB
    #[arg(long, value_name = "FIELD=HEADER[:UNIT]", value_parser = key_and_value)]
    column: Vec<(String, String)>,
    /// A CSV file of machine types or of nodes, which become groups of the first pool
    #[arg(long, value_name = "CSV")]
    machines: Vec<PathBuf>,
    /// Where a field of the machines stands, such as price=EUR
    #[arg(long, value_name = "FIELD=HEADER[:UNIT]", value_parser = key_and_value, requires = "machines")]
    machine_column: Vec<(String, String)>,
    /// The decimal mark of the CSV files, where they do not show it
    #[arg(long, value_name = "MARK")]
    decimal: Option<DecimalMark>,
    /// How to read a date such as 01/06/2026, where the trace does not show it
    #[arg(long, value_name = "ORDER")]
    dates: Option<DateOrder>,
    /// How long to simulate [default: as long as the load lasts, or else 24h]
    #[arg(long = "for", value_name = "DURATION", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// How long a machine takes to join [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    boot: Option<Duration>,
    /// The least time between passes, which makes a large run quicker and coarser [default: the scenario's, or else 0s]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    step: Option<Duration>,
    /// Decides every random choice [default: the scenario's, or else 0]
    #[arg(long)]
    seed: Option<u64>,
}

pub fn key_and_value(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

pub struct Inputs {
    scenario: Scenario,
    pub load: Load,
}

impl InputArgs {
    pub fn read(self) -> anyhow::Result<Inputs> {
        let mut scenario = self.scenario.as_deref().map(Scenario::open).transpose()?.unwrap_or_default();
        // `--from` takes every word that follows it.
        let is_scenario = |path: &&PathBuf| !path.exists() && BUILTIN.iter().any(|(name, _)| path.as_os_str() == *name);
        if let Some(name) = self.from.iter().find(is_scenario) {
            return Err(UsageError(format!("{} is a scenario; name it before --from", name.display())).into());
        }
        scenario.from.extend(self.from);
        scenario.duration = self.duration.or(scenario.duration);
        scenario.step = self.step.or(scenario.step);
        scenario.seed = self.seed.unwrap_or(scenario.seed);
        for machines in scenario.world.groups.values_mut().chain([&mut scenario.world.machines]) {
            machines.boot = self.boot.or(machines.boot);
        }
        if let Some(csv) = self.trace {
            scenario.trace.get_or_insert_default().csv = csv;
        }
        match &mut scenario.trace {
            Some(trace) => trace.columns.extend(self.column),
            None if self.column.is_empty() => {}
            None => return Err(UsageError("--column needs a trace; pass one with --trace".into()).into()),
        }
        let columns = self.machine_column.into_iter().collect();
        let sheet = Sheet { columns, ..Sheet::default() };
        scenario.machine_types.extend(self.machines.into_iter().map(|csv| Sheet { csv, ..sheet.clone() }));
        for sheet in scenario.trace.iter_mut().chain(&mut scenario.machine_types) {
            sheet.decimal = self.decimal.or(sheet.decimal);
            sheet.dates = self.dates.or(sheet.dates);
        }
        Inputs::of(scenario)
    }
}

impl Inputs {
    pub fn of(scenario: Scenario) -> anyhow::Result<Self> {
        Ok(Self { load: input::load(&scenario)?, scenario })
    }

    /// The files and folders that the load was read from.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let Scenario { origin, trace, machine_types, from, .. } = &self.scenario;
        let sheets = trace.iter().chain(machine_types).map(|sheet| &sheet.csv);
        [origin].into_iter().chain(sheets).chain(from).map(PathBuf::as_path).filter(|path| path.exists())
    }

    /// That file, or else the config that comes with the input.
    pub fn policy(&self, config: Option<&Path>) -> anyhow::Result<Policy> {
        match config {
            Some(path) => Policy::from_file(path, &self.load),
            None => Policy::of(&self.scenario, &self.load),
        }
    }
}
