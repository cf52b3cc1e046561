//! What became of each key, for the terminal and as comments in the config.

use std::path::{Path, PathBuf};

use ebbtide_formats::text::printable;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Fate {
    Carried,
    /// It is not in the file, and the config states Clusterman's default.
    Default,
    LeftOut,
    Unknown,
    /// The user has to decide or supply something.
    ToDo,
}

/// It never holds a key's value, which may be a secret.
pub struct Note {
    pub key: String,
    pub fate: Fate,
    pub text: String,
}

pub struct Report {
    cluster: String,
    files: Vec<(PathBuf, Vec<Note>)>,
    skipped: Vec<(PathBuf, &'static str)>,
}

const PREAMBLE: &str = "\
# Imported from Clusterman. Every pool only observes, so as it stands this config changes nothing.
#
#   1. ebbtide check --config THIS_FILE
#   2. ebbtide run --config THIS_FILE --dry-run, beside Clusterman
#   3. Stop Clusterman for one pool, and set that pool to `mode: grow-only` and then to `mode: active`.
";

impl Report {
    pub fn new(cluster: &str, skipped: Vec<(PathBuf, &'static str)>) -> Self {
        Self { cluster: cluster.into(), files: Vec::new(), skipped }
    }

    pub fn add(&mut self, file: &Path, mut notes: Vec<Note>) {
        notes.sort_by_key(|note| note.fate);
        self.files.push((file.to_owned(), notes));
    }

    pub fn text(&self) -> String {
        let mut lines = self.lines(|file| file.display().to_string(), |_| true);
        lines.extend(self.skipped.iter().map(|(file, why)| format!("{} is not read: {why}", file.display())));
        let count = |fate| self.files.iter().flat_map(|(_, notes)| notes).filter(|note| note.fate == fate).count();
        let [carried, left_out, unknown, to_do] = [Fate::Carried, Fate::LeftOut, Fate::Unknown, Fate::ToDo].map(count);
        let cluster = &self.cluster;
        lines.push(format!(
            "Cluster {cluster}: {carried} carried, {left_out} left out, {unknown} unknown, {to_do} to do."
        ));
        lines.iter().map(|line| format!("{}\n", printable(line))).collect()
    }

    /// The config, with what is left to do above it and what was not carried over below.
    pub fn around(&self, yaml: &str) -> String {
        let comments = |fates: &[Fate]| {
            let name = |file: &Path| file.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let lines = self.lines(name, |fate| fates.contains(&fate));
            let comments: String = lines.iter().map(|line| comment(line)).collect();
            if comments.is_empty() { comments } else { format!("\n{comments}") }
        };
        format!("{PREAMBLE}{}\n{yaml}{}", comments(&[Fate::ToDo]), comments(&[Fate::LeftOut, Fate::Unknown]))
    }

    fn lines(&self, name: impl Fn(&Path) -> String, is_shown: impl Fn(Fate) -> bool) -> Vec<String> {
        let mut lines = Vec::new();
        for (file, notes) in &self.files {
            let mut shown = notes.iter().filter(|note| is_shown(note.fate)).peekable();
            lines.extend(shown.peek().map(|_| format!("From {}:", name(file))));
            lines.extend(shown.map(|Note { key, fate, text }| format!("  {:8}  {key}: {text}", fate.to_string())));
        }
        lines
    }
}

/// One line, whatever the text holds. YAML has more line ends than `\n`, and refuses some characters even here.
fn comment(text: &str) -> String {
    format!("# {}\n", printable(text).replace(['\u{feff}', '\u{fffe}', '\u{ffff}'], "\u{fffd}"))
}
