//! The scenario file: a load, the world that it runs in, and a config to start from.

mod builtin;
mod catalogue;
pub mod generate;
mod load;
mod pod;
mod workloads;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ebbtide_formats::config::parse_yaml;
pub use ebbtide_formats::sheet::Sheet;
use ebbtide_formats::text;
use ebbtide_model::config::{Config, values};
use ebbtide_model::{Labels, Name, Resources, Selector, Taint, Time, UsageError};
use serde::Deserialize;

use crate::world::{GroupModel, Image, Ordering};

pub use builtin::BUILTIN;
pub use catalogue::CatalogueSpec;
pub use load::{Load, MAX_NODES, Offer};
pub use pod::{PodTemplate, gang_member, pod_group};
pub use workloads::{Jobs, Service};

const VERSION: u32 = 1;
const MAX_BYTES: usize = 16 << 20;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    /// It is checked before the rest is parsed.
    pub version: Option<u32>,
    pub name: Option<String>,
    pub description: String,
    #[serde(with = "humantime_serde")]
    pub duration: Option<Duration>,
    #[serde(with = "humantime_serde")]
    pub step: Option<Duration>,
    pub start: Option<Time>,
    pub seed: u64,
    /// Parsed only so that a mistake in it is reported with its line. `config_document` is what is used.
    config: Option<Config>,
    #[serde(skip)]
    pub config_document: Option<serde_yaml::Value>,
    /// Where relative paths start, and what errors name.
    #[serde(skip)]
    pub origin: PathBuf,
    pub world: WorldSpec,
    /// A saved cluster or a recording.
    pub from: Vec<PathBuf>,
    pub trace: Option<Sheet>,
    pub machine_types: Vec<Sheet>,
    pub permanent_nodes: Vec<PermanentNodes>,
    pub daemon_sets: Vec<DaemonSetSpec>,
    pub services: Vec<Service>,
    pub jobs: Vec<Jobs>,
    pub events: Vec<Incident>,
    pub migrations: Vec<MigrationSpec>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorldSpec {
    #[serde(with = "humantime_serde")]
    pub pod_start: Option<Duration>,
    #[serde(with = "humantime_serde")]
    pub pod_ready: Option<Duration>,
    #[serde(with = "humantime_serde")]
    pub pod_stop: Option<Duration>,
    pub catalogue: CatalogueSpec,
    /// For every group.
    pub machines: MachineSpec,
    /// For the groups of one name, over `machines`.
    pub groups: BTreeMap<Name, MachineSpec>,
}

/// Changes to a [`GroupModel`].
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MachineSpec {
    /// How many are Ready at the start.
    pub initial: Option<u32>,
    ordering: Option<Ordering>,
    image: Image,
    zones: Option<Vec<Name>>,
    #[serde(with = "humantime_serde")]
    pub boot: Option<Duration>,
    #[serde(with = "humantime_serde")]
    boot_jitter: Option<Duration>,
    #[serde(with = "humantime_serde")]
    not_ready: Option<Duration>,
    #[serde(with = "humantime_serde")]
    shutdown: Option<Duration>,
    #[serde(with = "humantime_serde")]
    billing_period: Option<Duration>,
    stock: Option<u32>,
    never_joins: Option<Share>,
    #[serde(with = "humantime_serde")]
    interrupted_after: Option<Duration>,
    #[serde(with = "humantime_serde")]
    notice: Option<Duration>,
}

impl MachineSpec {
    pub fn apply(&self, model: &mut GroupModel) {
        self.image.apply(&mut model.image);
        if let Some(zones) = &self.zones {
            model.span_zones(zones);
        }
        model.ordering = self.ordering.unwrap_or(model.ordering);
        model.boot = self.boot.unwrap_or(model.boot);
        model.boot_jitter = self.boot_jitter.unwrap_or(model.boot_jitter);
        model.not_ready = self.not_ready.unwrap_or(model.not_ready);
        model.shutdown = self.shutdown.unwrap_or(model.shutdown);
        model.billing_period = self.billing_period.unwrap_or(model.billing_period);
        model.stock = self.stock.or(model.stock);
        model.never_joins = self.never_joins.map_or(model.never_joins, |share| share.0);
        model.interrupted_after = self.interrupted_after.or(model.interrupted_after);
        model.notice = self.notice.unwrap_or(model.notice);
    }
}

/// A number from 0 to 1.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(try_from = "f64")]
pub struct Share(pub f64);

impl TryFrom<f64> for Share {
    type Error = String;

    fn try_from(share: f64) -> Result<Self, String> {
        (0.0..=1.0).contains(&share).then_some(Self(share)).ok_or_else(|| format!("{share} is not between 0 and 1"))
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PermanentNodes {
    pub name: Name,
    #[serde(default = "one")]
    pub count: u32,
    #[serde(with = "values::quantities")]
    pub allocatable: Resources,
    #[serde(default)]
    pub labels: Labels,
    #[serde(default)]
    pub taints: Vec<Taint>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DaemonSetSpec {
    pub name: Name,
    pub pod: PodTemplate,
}

/// Something that befalls the groups of one name, or a zone.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Incident {
    #[serde(with = "humantime_serde")]
    pub at: Duration,
    #[serde(default)]
    pub group: Option<Name>,
    #[serde(default)]
    pub sold_out: Option<bool>,
    /// The labels of the offerings that `sold_out` is about, if not all of the group's catalogue.
    #[serde(default, with = "values::optional_selector")]
    pub offerings: Option<Selector>,
    #[serde(default)]
    pub kill_nodes: u32,
    #[serde(default)]
    pub interrupt: u32,
    /// How many nodes get a bound volume on their own disk.
    #[serde(default)]
    pub local_volumes: u32,
    /// For the machines that are made from then on.
    #[serde(default)]
    pub image: Option<Image>,
    /// The zone that falls silent.
    #[serde(default)]
    pub zone_outage: Option<Name>,
    /// How long until that zone is back, if it ever is.
    #[serde(default, with = "humantime_serde")]
    pub lasts: Option<Duration>,
}

impl Incident {
    pub fn check(&self) -> Result<(), &'static str> {
        let counts = [self.kill_nodes, self.interrupt, self.local_volumes];
        let befalls_a_group = self.sold_out.is_some() || self.image.is_some() || counts != [0; 3];
        match (&self.group, &self.zone_outage) {
            (None, None) => Err("it befalls nothing; give it a `group` or a `zone_outage`"),
            (_, Some(_)) if self.group.is_some() || befalls_a_group => {
                Err("a `zone_outage` befalls every group in the zone; make it an event of its own")
            }
            (_, None) if self.lasts.is_some() => Err("only a `zone_outage` has `lasts`; remove it"),
            _ if self.offerings.is_some() && self.sold_out.is_none() => {
                Err("`offerings` goes with `sold_out`; add that")
            }
            _ => Ok(()),
        }
    }
}

/// A NodeMigration that someone creates.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MigrationSpec {
    #[serde(with = "humantime_serde")]
    pub at: Duration,
    pub pool: Name,
    /// The trait, the operator and the target, as `ebbtide migrate start` takes them.
    pub condition: String,
    #[serde(default)]
    pub label_selectors: Vec<String>,
}

fn one() -> u32 {
    1
}

impl Scenario {
    /// A file, or else the built-in scenario of that name.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        if let Some((_, text)) = BUILTIN.iter().find(|(name, _)| path == Path::new(name) && !path.is_file()) {
            return Self::parse(text, path);
        }
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("csv")) {
            return Err(
                UsageError(format!("{} is not a scenario; pass a CSV file with --trace", path.display())).into()
            );
        }
        let text = text::read_file(path, MAX_BYTES).map_err(|error| {
            let names = BUILTIN.map(|(name, _)| name).join(", ");
            UsageError(format!("{}: {error}; name a scenario file, or one of {names}", path.display()))
        })?;
        Self::parse(&text, path)
    }

    /// Its name, or else that of the file that its load comes from.
    pub fn title(&self) -> String {
        let files = self.trace.iter().map(|sheet| &sheet.csv).chain(&self.from);
        let file = [&self.origin]
            .into_iter()
            .chain(files)
            .find_map(|path| if path.is_dir() { path.file_name() } else { path.file_stem() });
        self.name.clone().unwrap_or_else(|| file.unwrap_or_default().to_string_lossy().into_owned())
    }

    pub fn parse(text: &str, origin: &Path) -> anyhow::Result<Self> {
        let mut document: serde_yaml::Value = parse_yaml(text, origin)?;
        if let Some(version) = document["version"].as_u64().filter(|version| *version != u64::from(VERSION)) {
            let problem = format!("it is of version {version}, and this release reads version {VERSION}");
            return Err(UsageError(format!("{}: {problem}", origin.display())).into());
        }
        let mut scenario: Self = parse_yaml(text, origin)?;
        document.apply_merge()?;
        scenario.config_document = scenario.config.take().map(|_| document["config"].clone());
        scenario.origin = origin.to_owned();
        let sheets = scenario.trace.iter_mut().chain(&mut scenario.machine_types).map(|sheet| &mut sheet.csv);
        for path in sheets.chain(&mut scenario.from) {
            *path = origin.parent().unwrap_or(origin).join(&*path);
        }
        Ok(scenario)
    }
}
