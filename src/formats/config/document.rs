//! From the text of one file to a valid config.

use std::path::Path;

use ebbtide_model::config::Config;
use ebbtide_model::config::provider::ProviderConfig;

use super::yaml::{self, KeyPath, Problem};
use super::{ConfigError, parse_yaml, prices, validate};
use crate::price_list::PriceList;

const VERSION: u32 = 1;

/// `origin` names the text in errors, and is where relative paths start.
pub fn parse_config(text: &str, origin: &Path) -> Result<Config, ConfigError> {
    parse_with_prices(text, origin).map(|(config, _)| config)
}

pub(super) fn parse_with_prices(text: &str, origin: &Path) -> Result<(Config, Option<PriceList>), ConfigError> {
    let mut config = parse_unchecked(text, origin)?;
    let folder = origin.parent().unwrap_or(Path::new(""));
    for provider in config.providers.values_mut() {
        provider.resolve_paths(folder);
    }
    config.prices.csv = config.prices.csv.map(|path| folder.join(path));
    let list = prices::read(&mut config).map_err(|problem| problem.into_error(text, origin))?;
    Ok((complete(config, list.as_ref(), text, origin)?, list))
}

pub(super) fn parse_unchecked(text: &str, origin: &Path) -> Result<Config, ConfigError> {
    // A later version will have keys that this one does not know, and they are not the cause.
    if let Some(version) = yaml::parse_value(text, origin)?["version"].as_u64()
        && version != u64::from(VERSION)
    {
        let message = format!("this ebbtide reads version {VERSION}, not {version}; write {VERSION}, or upgrade");
        return Err(Problem { path: KeyPath::default().key("version"), message }.into_error(text, origin));
    }
    parse_yaml(text, origin)
}

/// Fills in what the groups take from their providers and from the price list, and validates. The pools are `text`'s.
pub(super) fn complete(
    mut config: Config,
    list: Option<&PriceList>,
    text: &str,
    origin: &Path,
) -> Result<Config, ConfigError> {
    for group in config.pools.iter_mut().flat_map(|pool| &mut pool.groups) {
        let provider = group.provider.as_ref().and_then(|name| config.providers.get(name));
        group.billing_period = group.billing_period.or(provider.and_then(ProviderConfig::billing_period));
    }
    list.map_or(Ok(()), |list| prices::fill(&mut config, list)).map_err(|problem| problem.into_error(text, origin))?;
    let problems = validate::problems(&config);
    if problems.is_empty() { Ok(config) } else { Err(join(problems.iter().map(|it| it.placed(text, origin)))) }
}

pub(super) fn join(lines: impl Iterator<Item = String>) -> ConfigError {
    const SHOWN: usize = 10;
    ConfigError(lines.take(SHOWN).collect::<Vec<_>>().join("\n"))
}
