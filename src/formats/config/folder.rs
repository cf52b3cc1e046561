//! A config that is a folder: one main file, and files of pools that each succeed or fail by themselves.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ebbtide_model::config::{Config, Pool};

use super::yaml::{self, KeyPath, Problem};
use super::{ConfigError, document, validate};
use crate::price_list::PriceList;

pub const MAIN_FILE: &str = "ebbtide.yaml";

/// By the name of a file.
pub type Texts = BTreeMap<String, String>;
pub type Admit<'a> = &'a dyn Fn(&Config) -> Result<(), String>;

#[derive(Default)]
pub struct Composed {
    pub config: Config,
    /// The text that each file's pools come from.
    pub in_force: Texts,
    /// What is wrong with each file that is refused.
    pub refused: Texts,
}

/// The YAML files of a folder, by name. Hidden ones are an editor's, or the kubelet's links.
pub fn files_in(folder: &Path) -> std::io::Result<BTreeMap<String, PathBuf>> {
    let mut files = BTreeMap::new();
    for entry in folder.read_dir()? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let is_yaml =
            path.extension().is_some_and(|it| it.eq_ignore_ascii_case("yaml") || it.eq_ignore_ascii_case("yml"));
        if is_yaml && !name.starts_with('.') && !path.is_dir() {
            files.insert(name, path);
        }
    }
    Ok(files)
}

/// What a file of pools is read against.
struct Main<'a> {
    folder: &'a Path,
    /// With no pools.
    settings: Config,
    list: Option<PriceList>,
    admit: Admit<'a>,
}

struct Version {
    text: String,
    pools: Vec<Pool>,
    /// It has not been in force, so it gives way in a conflict.
    is_new: bool,
}

/// Fails only if the main file is wrong, or has changed so that pools which were in force are wrong.
pub(super) fn compose(folder: &Path, last_good: &Texts, admit: Admit<'_>) -> Result<Composed, ConfigError> {
    let mut files = files_in(folder).map_err(|error| ConfigError(format!("{}: {error}", folder.display())))?;
    let text = files.remove(MAIN_FILE).map_or(Ok("{}".into()), |path| yaml::read_text(&path))?;
    let (mut settings, list) = document::parse_with_prices(&text, &folder.join(MAIN_FILE))?;
    admit(&settings).map_err(|problem| ConfigError(format!("{}: {problem}", folder.join(MAIN_FILE).display())))?;
    let pools = std::mem::take(&mut settings.pools);
    let main = Main { folder, settings, list, admit };

    let mut versions = BTreeMap::from([(MAIN_FILE.to_owned(), Version { text, pools, is_new: false })]);
    let (mut refused, mut wrong) = (Texts::new(), Texts::new());
    for (name, path) in &files {
        match yaml::read_text(path).and_then(|text| main.read(name, last_good.get(name) != Some(&text), text)) {
            Ok(version) => _ = versions.insert(name.clone(), version),
            Err(error) => _ = wrong.insert(name.clone(), error.0),
        }
    }
    // A file that falls back may take up a name that another file has just been given, so this goes in rounds.
    loop {
        // A wrong file that was never good may be an old one under a new name, whose pools must not be dropped.
        let may_be_renamed = wrong.keys().any(|name| !last_good.contains_key(name));
        let vanished = last_good.keys().filter(|name| may_be_renamed && !files.contains_key(*name));
        wrong.keys().for_each(|name| _ = versions.remove(name));
        for name in wrong.keys().chain(vanished) {
            if let Some(text) = last_good.get(name) {
                versions.insert(name.clone(), main.read(name, false, text.clone())?);
            }
        }
        refused.append(&mut wrong);
        let config = main.with(versions.values());
        let Some(problem) = validate::problems(&config).into_iter().next() else {
            versions.remove(MAIN_FILE);
            let in_force = versions.into_iter().map(|(name, version)| (name, version.text)).collect();
            return Ok(Composed { config, in_force, refused });
        };
        wrong = main.conflicts(&versions);
        if wrong.is_empty() {
            return Err(ConfigError(format!("{}: {}", folder.display(), problem.message)));
        }
    }
}

impl Main<'_> {
    fn read(&self, name: &str, is_new: bool, text: String) -> Result<Version, ConfigError> {
        let origin = &self.folder.join(name);
        let wrong = |key: &str, message: String| {
            Problem { path: KeyPath::default().key(key), message }.into_error(&text, origin)
        };
        let (written, Config { pools, .. }) =
            (yaml::parse_value(&text, origin)?, document::parse_unchecked(&text, origin)?);
        let mut keys = written.as_mapping().into_iter().flat_map(|map| map.keys()).filter_map(|key| key.as_str());
        if let Some(key) = keys.find(|key| !["version", "pools"].contains(key)) {
            return Err(wrong(key, format!("this file may hold only `pools`; move the key to {MAIN_FILE}")));
        }
        // A file that is cut short must not pass for one whose pools were removed.
        if !written["pools"].is_sequence() {
            return Err(wrong(
                "pools",
                "there is no list of pools; to have none, write `pools: []` or delete the file".into(),
            ));
        }
        let config = document::complete(Config { pools, ..self.settings.clone() }, self.list.as_ref(), &text, origin)?;
        (self.admit)(&config).map_err(|problem| wrong("pools", problem))?;
        Ok(Version { text, pools: config.pools, is_new })
    }

    /// The first pool that matches a node has it, so the order must not depend on the files' names.
    fn with<'v>(&self, versions: impl IntoIterator<Item = &'v Version>) -> Config {
        let mut pools: Vec<Pool> = versions.into_iter().flat_map(|version| &version.pools).cloned().collect();
        pools.sort_by_cached_key(|pool| (pool.selector().is_empty(), Reverse(pool.priority), pool.name.clone()));
        Config { pools, ..self.settings.clone() }
    }

    /// The new versions that cannot be in force beside some other file. If both are new, both are refused.
    fn conflicts(&self, versions: &BTreeMap<String, Version>) -> Texts {
        let conflict = |(name, version): (&String, &Version)| {
            let mut others = versions.iter().filter(|(other, _)| *other != name);
            others.find_map(|(other, beside)| {
                let Problem { message, .. } = validate::problems(&self.with([version, beside])).into_iter().next()?;
                Some((name.clone(), format!("{}: beside {other}: {message}", self.folder.join(name).display())))
            })
        };
        versions.iter().filter(|(_, version)| version.is_new).filter_map(conflict).collect()
    }
}
