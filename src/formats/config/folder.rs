//! A config that is a folder: one main file, and files of pools that each succeed or fail by themselves.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ebbtide_model::config::{Config, Pool};

use super::yaml::{self, KeyPath, Problem};
use super::{ConfigError, document, validate};
use crate::price_list::PriceList;

pub const MAIN_FILE: &str = "ebbtide.yaml";
/// In place of a file's name, for the pools that are on their way to a refused file.
const MOVING: &str = "(moving pools)";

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
    let has_main = files.remove(MAIN_FILE).is_some() || last_good.contains_key(MAIN_FILE);
    let (main, pools) = Main::open(folder, has_main, admit)?;
    let mut versions = BTreeMap::from_iter(has_main.then(|| (MAIN_FILE.to_owned(), Version::of(pools))));

    let (mut refused, mut wrong, mut texts) = (Texts::new(), Texts::new(), Texts::new());
    for (name, path) in &files {
        let text = yaml::read_text(path).inspect(|text| _ = texts.insert(name.clone(), text.clone()));
        match text.and_then(|text| main.read(name, last_good.get(name) != Some(&text), text)) {
            Ok(version) => _ = versions.insert(name.clone(), version),
            Err(error) => _ = wrong.insert(name.clone(), error.0),
        }
    }
    // A pool that has left its file may be on its way to a refused one: that file names the pool, or is new and so
    // may be the pool's old file renamed.
    let is_on_its_way = |pool: &Pool, from: &String, to: &String| {
        let mut words =
            texts.get(to).into_iter().flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && !"-_.".contains(c)));
        words.any(|word| pool.name == word)
            || !last_good.contains_key(to) && from != MAIN_FILE && !files.contains_key(from)
    };
    // A file that falls back may take up a name that another file has just been given, so this goes in rounds.
    loop {
        for name in wrong.keys() {
            versions.remove(name);
            if let Some(text) = last_good.get(name) {
                versions.insert(name.clone(), main.read(name, false, text.clone())?);
            }
        }
        refused.append(&mut wrong);
        versions.remove(MOVING);
        let mut moving = Vec::new();
        for (from, text) in last_good.iter().take_while(|_| !refused.is_empty()) {
            let earlier = main.read(from, false, text.clone()).map(|version| version.pools).unwrap_or_default();
            let is_in_a_file = |pool: &Pool| versions.values().flat_map(|it| &it.pools).any(|it| it.name == pool.name);
            let dropped = earlier.into_iter().filter(|pool| !is_in_a_file(pool));
            moving.extend(dropped.filter(|pool| refused.keys().any(|to| is_on_its_way(pool, from, to))));
        }
        versions.extend((!moving.is_empty()).then(|| (MOVING.to_owned(), Version::of(moving))));

        let config = main.with(versions.values());
        let Some(problem) = validate::problems(&config).into_iter().next() else {
            let in_force = versions.into_iter().map(|(name, version)| (name, version.text)).collect();
            return Ok(Composed { config, in_force, refused });
        };
        wrong = main.conflicts(&versions);
        if wrong.is_empty() {
            return Err(ConfigError(format!("{}: {}", folder.display(), problem.message)));
        }
    }
}

impl Version {
    /// For pools that have no file of their own.
    fn of(pools: Vec<Pool>) -> Self {
        Self { text: serde_json::json!({"pools": pools}).to_string(), pools, is_new: false }
    }
}

impl<'a> Main<'a> {
    /// Also returns the main file's own pools.
    fn open(folder: &'a Path, has_file: bool, admit: Admit<'a>) -> Result<(Self, Vec<Pool>), ConfigError> {
        let origin = &folder.join(MAIN_FILE);
        let wrong = |problem: &str| ConfigError(format!("{}: {problem}", origin.display()));
        let text = if has_file { yaml::read_text(origin)? } else { "{}".into() };
        if has_file && yaml::parse_value(&text, origin)?.as_mapping().is_none_or(|keys| keys.is_empty()) {
            return Err(wrong("it has no keys; if that is meant, write `version: 1`"));
        }
        let (mut settings, list) = document::parse_with_prices(&text, origin)?;
        admit(&settings).map_err(|problem| wrong(&problem))?;
        let pools = std::mem::take(&mut settings.pools);
        Ok((Self { folder, settings, list, admit }, pools))
    }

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
