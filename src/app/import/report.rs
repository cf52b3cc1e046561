//! What became of each key, for the terminal and as comments in the config.

use std::path::{Path, PathBuf};

use ebbtide_formats::text::printable;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Fate {
    Carried,
    /// It is not in the file, and the config states the other autoscaler's default.
    Default,
    LeftOut,
    Unknown,
    /// The user has to decide or supply something.
    ToDo,
}

/// It never holds a value that may be a secret.
#[derive(PartialEq)]
pub struct Note {
    pub key: String,
    pub fate: Fate,
    pub text: String,
}

pub struct Report {
    /// The comment that opens the config.
    preamble: &'static str,
    /// What the last line sums up.
    subject: String,
    sections: Vec<Section>,
    skipped: Vec<(PathBuf, &'static str)>,
}

struct Section {
    file: PathBuf,
    /// Its kind and name, where a file can hold several.
    object: Option<String>,
    notes: Vec<Note>,
}

impl Report {
    pub fn new(preamble: &'static str, subject: String, skipped: Vec<(PathBuf, &'static str)>) -> Self {
        Self { preamble, subject, sections: Vec::new(), skipped }
    }

    pub fn add(&mut self, file: &Path, notes: Vec<Note>) {
        self.add_object(file, None, notes);
    }

    pub fn add_object(&mut self, file: &Path, object: Option<String>, mut notes: Vec<Note>) {
        notes.sort_by_key(|note| note.fate);
        self.sections.push(Section { file: file.to_owned(), object, notes });
    }

    pub fn text(&self) -> String {
        let mut lines = self.lines(|file| file.display().to_string(), |_| true);
        lines.extend(self.skipped.iter().map(|(file, why)| format!("{} is not read: {why}", file.display())));
        let count = |fate| self.sections.iter().flat_map(|it| &it.notes).filter(|note| note.fate == fate).count();
        let [carried, left_out, unknown, to_do] = [Fate::Carried, Fate::LeftOut, Fate::Unknown, Fate::ToDo].map(count);
        let subject = &self.subject;
        lines.push(format!("{subject}: {carried} carried, {left_out} left out, {unknown} unknown, {to_do} to do."));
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
        format!("{}{}\n{yaml}{}", self.preamble, comments(&[Fate::ToDo]), comments(&[Fate::LeftOut, Fate::Unknown]))
    }

    fn lines(&self, name: impl Fn(&Path) -> String, is_shown: impl Fn(Fate) -> bool) -> Vec<String> {
        let mut lines = Vec::new();
        for Section { file, object, notes } in &self.sections {
            let mut shown = notes.iter().filter(|note| is_shown(note.fate)).peekable();
            let object = object.as_ref().map(|object| format!(", {object}")).unwrap_or_default();
            lines.extend(shown.peek().map(|_| format!("From {}{object}:", name(file))));
            lines.extend(shown.map(|Note { key, fate, text }| format!("  {:8}  {key}: {text}", fate.to_string())));
        }
        lines
    }
}

/// One line, whatever the text holds. YAML has more line ends than `\n`, and refuses some characters even here.
fn comment(text: &str) -> String {
    format!("# {}\n", printable(text).replace(['\u{feff}', '\u{fffe}', '\u{ffff}'], "\u{fffd}"))
}
