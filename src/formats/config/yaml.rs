//! Reads YAML that people write, with errors that name the file, the line, the key and the fix.

use std::fmt;
use std::path::Path;

use serde::de::{self, DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_yaml::Value;

use crate::text;

const MAX_BYTES: usize = 8 << 20;

/// A config that cannot be used. The program exits with 2.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.lines().map(text::printable).collect::<Vec<_>>().join("\n"))]
pub struct ConfigError(pub(super) String);

/// The way from the top of a document to one value.
#[derive(Clone, Debug, Default)]
pub struct KeyPath(Vec<Step>);

#[derive(Clone, Debug)]
enum Step {
    Key(String),
    Index(usize),
}

impl KeyPath {
    /// One key, which may hold dots.
    pub fn key(&self, key: &str) -> Self {
        Self([self.0.as_slice(), &[Step::Key(key.into())]].concat())
    }

    /// Keys with dots between them.
    pub fn dotted(&self, keys: &str) -> Self {
        keys.split('.').filter(|key| !key.is_empty()).fold(self.clone(), |path, key| path.key(key))
    }

    pub fn index(&self, index: usize) -> Self {
        Self([self.0.as_slice(), &[Step::Index(index)]].concat())
    }

    fn last_key(&self) -> Option<&str> {
        if let Some(Step::Key(key)) = self.0.last() { Some(key) } else { None }
    }

    fn find<'a>(&self, root: &'a mut Value) -> Option<&'a mut Value> {
        self.0.iter().try_fold(root, |value, step| match step {
            Step::Key(key) => value.get_mut(key),
            Step::Index(index) => value.get_mut(index),
        })
    }
}

impl fmt::Display for KeyPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(at, step)| match step {
            Step::Key(key) => write!(f, "{}{key}", if at == 0 { "" } else { "." }),
            Step::Index(index) => write!(f, "[{index}]"),
        })
    }
}

/// What is wrong with one value, and how to put it right.
pub struct Problem {
    pub path: KeyPath,
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.path, if self.path.0.is_empty() { "" } else { ": " }, self.message)
    }
}

impl Problem {
    pub fn into_error(self, yaml: &str, origin: &Path) -> ConfigError {
        ConfigError(text::printable(&self.placed(yaml, origin)).into_owned())
    }

    /// A key that is not in the text is placed at the nearest one above it that is.
    pub fn placed(&self, yaml: &str, origin: &Path) -> String {
        let line = (1..=self.path.0.len()).rev().find_map(|length| {
            let error = Seek(&self.path.0[..length]).deserialize(first_document(yaml)?).err()?;
            error.to_string().contains(FOUND).then(|| error.location())?
        });
        format!("{}:{}: {self}", origin.display(), line.map_or(1, |location| location.line()))
    }
}

pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    text::read_file(path, MAX_BYTES).map_err(|error| ConfigError(format!("{}: {error}", path.display())))
}

pub fn read_yaml<T: DeserializeOwned>(path: &Path) -> Result<T, ConfigError> {
    parse_yaml(&read_text(path)?, path)
}

/// `origin` names the text in errors.
pub fn parse_yaml<T: DeserializeOwned>(yaml: &str, origin: &Path) -> Result<T, ConfigError> {
    let written = parse_value(yaml, origin)?;
    let mut merged = written.clone();
    crate::yaml::apply_merges(&mut merged).map_err(|error| ConfigError(format!("{}: {error}", origin.display())))?;
    // Only the text knows that a label was written 1.30 and not 1.3, and only a value can be merged.
    let result = match first_document(yaml) {
        Some(document) if merged == written => serde_path_to_error::deserialize(document),
        _ => serde_path_to_error::deserialize(merged.clone()),
    };
    result.map_err(|error| ConfigError(explain::<T>(&error, &mut merged).placed(yaml, origin)))
}

fn first_document(yaml: &str) -> Option<serde_yaml::Deserializer<'_>> {
    serde_yaml::Deserializer::from_str(yaml).next()
}

/// Finds bad syntax, a key that stands twice in any map, and a second document.
pub(super) fn parse_value(yaml: &str, origin: &Path) -> Result<Value, ConfigError> {
    let file = origin.display();
    crate::yaml::check_limits(yaml).map_err(|error| ConfigError(format!("{file}: {error}")))?;
    let mut first = None;
    for document in serde_yaml::Deserializer::from_str(yaml) {
        let value = Value::deserialize(document).map_err(|error| {
            let line = error.location().map_or(1, |location| location.line());
            let has_tab = yaml.lines().skip(line.saturating_sub(1)).take(2).any(|text| text.starts_with('\t'));
            let fix = match error.to_string() {
                cause if cause.contains("duplicate entry") => "keep only one of them",
                _ if yaml.contains('\u{a0}') => "replace the no-break spaces with plain ones",
                _ if yaml.starts_with("```") => "remove the Markdown fence around it",
                _ if has_tab => "indent with spaces, not tabs",
                _ => "check the indentation and the quotes",
            };
            ConfigError(format!("{file}:{line}: {error}; {fix}"))
        })?;
        if first.is_some() && !value.is_null() {
            return Err(ConfigError(format!("{file}: it holds several documents; remove the `---` and join them")));
        }
        first.get_or_insert(value);
    }
    Ok(first.unwrap_or_default())
}

fn explain<T: DeserializeOwned>(error: &serde_path_to_error::Error<serde_yaml::Error>, root: &mut Value) -> Problem {
    use serde_path_to_error::Segment;
    let mut path = error.path().iter().fold(KeyPath::default(), |path, segment| match segment {
        Segment::Seq { index } => path.index(*index),
        Segment::Map { key } => path.key(key),
        Segment::Enum { .. } | Segment::Unknown => path,
    });
    let cause = bare_cause(error.inner(), &path);
    if !cause.starts_with("missing field") {
        path = narrow::<T>(path, root);
    }
    // Odd places in the text hold the names that serde put between backticks.
    let mut names = cause.split('`').skip(1).step_by(2);
    let subject = names.next().unwrap_or_default();
    let known: Vec<_> = names.collect();
    let message = if cause.starts_with("unknown field") {
        format!("unknown key; {}", fix_for_key(subject, &known))
    } else if cause.starts_with("unknown variant") {
        let guess = nearest(subject, &known).map(|near| format!("did you mean `{near}`? ")).unwrap_or_default();
        format!("unknown value `{subject}`; {guess}write one of {}", known.join(", "))
    } else if cause.starts_with("missing field") {
        format!("the key `{subject}` is missing; add it")
    } else if cause.contains("socket address") {
        "write an IP address and a port, such as 0.0.0.0:8080".to_owned()
    } else if let Some((found, wanted)) = cause.rsplit_once(", expected ") {
        let found = found.split_once(": ").map_or(found, |(_, found)| found);
        if path.last_key().is_some_and(is_secret) {
            format!("{NO_SECRETS}; write {}", in_plain_words(wanted))
        } else {
            // Text in the place of a whole block may be anything, such as a key file that was named by mistake.
            let found = if found.starts_with("string") && wanted.starts_with("struct") { "text" } else { found };
            format!("found {found}; write {}", in_plain_words(wanted))
        }
    } else {
        cause
    };
    Problem { path, message }
}

/// The parser's message without the path and the position that it adds.
fn bare_cause(error: &serde_yaml::Error, path: &KeyPath) -> String {
    let message = error.to_string();
    let message = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
    let prefixes = (1..=path.0.len()).rev().map(|length| format!("{}: ", KeyPath(path.0[..length].to_vec())));
    prefixes.into_iter().find_map(|prefix| message.strip_prefix(&prefix)).unwrap_or(message).to_owned()
}

/// serde buffers a block that is tagged by `kind`, and blames all of it. The key at fault is the one without which
/// the error changes.
fn narrow<T: DeserializeOwned>(mut path: KeyPath, root: &mut Value) -> KeyPath {
    let error_of = |value: Value| serde_yaml::from_value::<T>(value).err().map(|error| error.to_string());
    if path.0.is_empty() || path.find(root).is_none_or(|block| block.get("kind").is_none()) {
        return path;
    }
    let error = error_of(root.clone());
    while let Some(Value::Mapping(block)) = path.find(root).cloned() {
        let culprit = block.keys().filter_map(Value::as_str).filter(|key| *key != "kind").find(|key| {
            let mut without = root.clone();
            path.find(&mut without).and_then(Value::as_mapping_mut).map(|block| block.shift_remove(*key));
            error_of(without) != error
        });
        let Some(key) = culprit else { break };
        path = path.key(key);
        if error.as_ref().is_some_and(|error| error.starts_with(&format!("unknown field `{key}`"))) {
            break;
        }
    }
    path
}

const NO_SECRETS: &str = "a secret is never written in the config, but named by file or variable";

fn is_secret(key: &str) -> bool {
    ["token", "secret", "password", "access_key", "api_key"].iter().any(|word| key.to_lowercase().contains(word))
}

fn fix_for_key(key: &str, known: &[&str]) -> String {
    let secrets = if is_secret(key) { format!("{NO_SECRETS}; ") } else { String::new() };
    match nearest(key, known) {
        Some(near) => format!("{secrets}did you mean `{near}`?"),
        None => format!("{secrets}remove it, or use one of {}", known.join(", ")),
    }
}

pub fn nearest<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    let folded = |text: &str| text.to_lowercase().replace(['_', '-'], "");
    let scored = known.iter().map(|each| (strsim::jaro_winkler(&folded(word), &folded(each)), *each));
    scored.filter(|(score, _)| *score > 0.78).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, each)| each)
}

fn in_plain_words(wanted: &str) -> &str {
    match wanted {
        "u8" | "u16" | "u32" | "u64" | "usize" => "a whole number, zero or more",
        "i32" | "i64" => "a whole number",
        "f64" => "a number, such as 0.7",
        "a boolean" => "true or false",
        "a sequence" => "a list",
        "a string" => "text, in quotes",
        _ if wanted.starts_with("struct ") || wanted.starts_with("internally tagged") => "keys with values",
        _ => wanted,
    }
}

const FOUND: &str = "the sought value";

/// Walks a document to a value and fails there, since the parser gives positions only with errors.
struct Seek<'a>(&'a [Step]);

impl<'de> DeserializeSeed<'de> for Seek<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Seek<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_empty() { FOUND } else { "a map or a list" })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let [Step::Index(index), rest @ ..] = self.0 else {
            return Err(de::Error::invalid_type(de::Unexpected::Seq, &self));
        };
        for _ in 0..*index {
            items.next_element::<IgnoredAny>()?;
        }
        items.next_element_seed(Seek(rest)).map(drop)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let [Step::Key(key), rest @ ..] = self.0 else {
            return Err(de::Error::invalid_type(de::Unexpected::Map, &self));
        };
        while let Some(is_on_the_way) = entries.next_key_seed(SeekKey { key, is_last: rest.is_empty() })? {
            if is_on_the_way {
                return entries.next_value_seed(Seek(rest));
            }
            entries.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }
}

struct SeekKey<'a> {
    key: &'a str,
    is_last: bool,
}

impl<'de> DeserializeSeed<'de> for SeekKey<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for SeekKey<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<bool, E> {
        if key == self.key && self.is_last { Err(E::custom(FOUND)) } else { Ok(key == self.key) }
    }
}
